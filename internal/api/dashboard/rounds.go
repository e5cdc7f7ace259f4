package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
)

const (
	// costsCommand takes a job's name as its argument and a first round, and
	// returns a costsReply.
	costsCommand = "p2pnode/costs"
	costsVersion = 1
	costsTimeout = 2 * time.Second
)

// Rounds is a stretch of a job's history.
type Rounds struct {
	JobID string `json:"job_id"`
	// Peers spells each contributor's ID once, for rounds to refer to.
	Peers  []peer.ID `json:"peers"`
	Rounds []round   `json:"rounds"`
}

type round struct {
	Round        int                `json:"round"`
	Hash         string             `json:"hash"`
	Samples      int64              `json:"samples"`
	Contributors [][2]int64         `json:"contributors"` // an index into Peers, and samples
	Metrics      map[string]float64 `json:"metrics,omitempty"`
	Evaluation   map[string]float64 `json:"evaluation,omitempty"`
	// Cost is as measured by MeasuredAt.
	Cost       *cost   `json:"cost,omitempty"`
	MeasuredAt peer.ID `json:"measured_at,omitempty"`
}

// cost is what one round took of one peer.
type cost struct {
	Round    int     `json:"round"`
	Sent     int64   `json:"sent"`
	Received int64   `json:"received"`
	Attempts int     `json:"attempts"`
	Transfer float64 `json:"transfer_seconds"`
	// Seconds runs from the commit before, so training and waiting count. Only
	// trainers know it.
	Seconds float64 `json:"seconds,omitempty"`
}

type costsReply struct {
	Version int    `json:"version"`
	Costs   []cost `json:"costs"`
}

// Rounds returns a job's rounds, starting at from. A peer that stores nothing
// fetches the manifests, and shows the bytes and times of one of the trainers.
func (d *Dashboard) Rounds(ctx context.Context, job string, from int) (Rounds, error) {
	history, err := federation.History(ctx, d.node, job)
	if err != nil || len(history) == 0 {
		return Rounds{}, err
	}
	newest := history[len(history)-1]
	witness, costs := d.node.ID(), d.costs(job, from)
	if len(costs) == 0 || !slices.Contains(newest.Roster, witness) {
		if trainer, theirs := d.askTrainer(ctx, newest, from); len(theirs) > 0 {
			witness, costs = trainer, theirs
		}
	}
	costOf := make(map[int]*cost, len(costs))
	for i, c := range costs {
		costOf[c.Round] = &costs[i]
	}

	out, index := Rounds{JobID: newest.JobID, Peers: []peer.ID{}, Rounds: []round{}}, map[peer.ID]int{}
	for _, m := range history {
		if m.Round < max(from, 1) {
			continue
		}
		r := round{Round: m.Round, Hash: m.Hash, Samples: m.Samples, Metrics: m.Metrics, Evaluation: m.Evaluation, Contributors: [][2]int64{}}
		if r.Cost = costOf[m.Round]; r.Cost != nil {
			r.MeasuredAt = witness
		}
		for _, c := range m.Contributors {
			if _, ok := index[c.ID]; !ok {
				index[c.ID], out.Peers = len(out.Peers), append(out.Peers, c.ID)
			}
			r.Contributors = append(r.Contributors, [2]int64{int64(index[c.ID]), c.Samples})
		}
		out.Rounds = append(out.Rounds, r)
	}
	return out, nil
}

func (d *Dashboard) costs(job string, from int) []cost {
	costs, took := []cost{}, d.journal.durations(job)
	for _, c := range federation.Costs(d.node, job) {
		if c.Round >= from {
			costs = append(costs, cost{c.Round, c.Sent, c.Received, c.Attempts, c.Elapsed.Seconds(), took[c.Round].Seconds()})
		}
	}
	return costs
}

func (d *Dashboard) serveCosts(_ context.Context, m commands.Message) ([]byte, error) {
	if len(m.Args) != 1 {
		return nil, errors.New("give one argument, the job's name")
	}
	return json.Marshal(costsReply{costsVersion, d.costs(m.Args[0], m.Round)})
}

// askTrainer asks the first other live trainer that can tell. The page does without
// costs if that one does not answer.
func (d *Dashboard) askTrainer(ctx context.Context, newest federation.Manifest, from int) (peer.ID, []cost) {
	members := d.node.Members()
	i := slices.IndexFunc(members, func(m node.Member) bool {
		return m.ID != d.node.ID() && slices.Contains(newest.Roster, m.ID) && slices.Contains(m.Commands, costsCommand)
	})
	if i < 0 {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, costsTimeout)
	defer cancel()
	data, err := d.node.Call(ctx, members[i].ID, commands.Message{Command: costsCommand, Args: []string{newest.Job}, Round: from})
	var reply costsReply
	if err != nil || json.Unmarshal(data, &reply) != nil || reply.Version != costsVersion {
		return "", nil
	}
	return members[i].ID, reply.Costs
}
