package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/hub"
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
	Cost       *hub.Cost `json:"cost,omitempty"`
	MeasuredAt peer.ID   `json:"measured_at,omitempty"`
}

// Rounds returns a job's rounds, starting at from. A peer that stores nothing
// fetches the manifests, and shows the bytes and times of one of the trainers.
func (d *Dashboard) Rounds(ctx context.Context, job string, from int) (Rounds, error) {
	history, err := d.hub.History(ctx, job)
	if err != nil {
		return Rounds{}, err
	}
	newest, own := history[len(history)-1], d.costs(job, from)
	told := (len(own) == 0 || !slices.Contains(newest.Roster, d.node.ID())) && d.hub.AddCosts(ctx, history, from)
	if !told && newest.Cost == nil {
		hub.SetCosts(history, own, d.node.ID())
	}

	out, index := Rounds{JobID: newest.JobID, Peers: []peer.ID{}, Rounds: []round{}}, map[peer.ID]int{}
	for _, m := range history {
		if m.Round < max(from, 1) {
			continue
		}
		r := round{
			Round: m.Round, Hash: m.Hash, Samples: m.Samples, Metrics: m.Metrics, Evaluation: m.Evaluation, Contributors: [][2]int64{},
			Cost: m.Cost, MeasuredAt: m.MeasuredAt,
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

func (d *Dashboard) costs(job string, from int) []hub.Cost {
	costs, took := []hub.Cost{}, d.journal.durations(job)
	for _, c := range federation.Costs(d.node, job) {
		if c.Round >= from {
			costs = append(costs, hub.Cost{
				Round: c.Round, Sent: c.Sent, Received: c.Received, Attempts: c.Attempts, Transfer: c.Elapsed.Seconds(), Seconds: took[c.Round].Seconds(),
			})
		}
	}
	return costs
}

func (d *Dashboard) serveCosts(_ context.Context, m commands.Message) ([]byte, error) {
	if len(m.Args) != 1 {
		return nil, errors.New("give one argument, the job's name")
	}
	return json.Marshal(hub.Costs{Version: hub.CostsVersion, Costs: d.costs(m.Args[0], m.Round)})
}
