package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/stored"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	// CostsCommand takes a job's name as its argument and a first round, and returns Costs.
	CostsCommand = "p2pnode/costs"
	// CostsVersion is that of Costs.
	CostsVersion = 1
	costsTimeout = 2 * time.Second
)

// Round is a manifest, and what one peer has measured of its round.
type Round struct {
	federation.Manifest
	// Time is when this peer got the round, or heard of it, by its own clock.
	Time time.Time `json:"time,omitzero"`
	// Cost is as measured by MeasuredAt.
	Cost       *Cost   `json:"cost,omitempty"`
	MeasuredAt peer.ID `json:"measured_at,omitempty"`
}

// Cost is what one round took of one peer.
type Cost struct {
	Round    int     `json:"round"`
	Sent     int64   `json:"sent"`
	Received int64   `json:"received"`
	Attempts int     `json:"attempts"`
	Transfer float64 `json:"transfer_seconds"`
	// Seconds runs from the commit before, so training and waiting count. Only
	// trainers know it.
	Seconds float64 `json:"seconds,omitempty"`
}

// Costs is the reply to CostsCommand, as JSON.
type Costs struct {
	Version int    `json:"version"`
	Costs   []Cost `json:"costs"`
}

// History returns a job's rounds, oldest first, from a member that holds them or else from
// this peer's record.
func (h *Hub) History(ctx context.Context, job string) ([]Round, error) {
	rounds, err := h.liveRounds(ctx, job)
	if err == nil {
		r, _ := h.archive.read(job) // it adds only what was measured before this peer's start
		return withMeasures(rounds, r.Rounds), nil
	} else if !h.isPast(job) {
		return nil, err
	}
	r, err := h.archive.read(job)
	return r.Rounds, err
}

// Stored returns what the peer in a folder has kept of a job that it carried, and the names
// of that job's peers. If it has nothing, the error is [io/fs.ErrNotExist].
func Stored(dir, job string) ([]Round, map[peer.ID]string, error) {
	r, err := archiveIn(dir).read(job)
	return r.Rounds, r.names(), err
}

// isPast reports whether this peer's record is all that is left of a job.
func (h *Hub) isPast(job string) bool {
	h.mu.Lock()
	_, isKept := h.kept[job]
	h.mu.Unlock()
	return isKept && !slices.ContainsFunc(federation.Jobs(h.node), func(s federation.Status) bool { return s.Job == job && attended(s) })
}

// liveRounds returns at least one round, or an error.
func (h *Hub) liveRounds(ctx context.Context, job string) ([]Round, error) {
	history, err := federation.History(ctx, h.node, job)
	if err != nil {
		return nil, err
	} else if len(history) == 0 {
		return nil, fmt.Errorf("%w: %q has no round yet", federation.ErrUnknownJob, job)
	}
	h.mu.Lock()
	j := h.job(job)
	j.sight(history[len(history)-1].Round, time.Now())
	seen := j.seen
	h.mu.Unlock()
	rounds, times := make([]Round, len(history)), stored.Times(h.node, job)
	for i, m := range history {
		if rounds[i] = (Round{Manifest: m, Time: times[m.Round]}); times == nil {
			rounds[i].Time = timeOf(seen, m.Round)
		}
	}
	return rounds, nil
}

// withMeasures gives rounds the times and costs that an earlier copy has of them.
func withMeasures(rounds, earlier []Round) []Round {
	for _, old := range earlier {
		i := old.Round - rounds[0].Round
		if i < 0 || i >= len(rounds) || rounds[i].JobID != old.JobID || rounds[i].Hash != old.Hash {
			continue
		}
		if rounds[i].Time.IsZero() || !old.Time.IsZero() && old.Time.Before(rounds[i].Time) {
			rounds[i].Time = old.Time
		}
		if rounds[i].Cost == nil {
			rounds[i].Cost, rounds[i].MeasuredAt = old.Cost, old.MeasuredAt
		}
	}
	return rounds
}

// AddCosts asks the first other live trainer that can tell for the costs of the rounds that
// start at from, and reports whether it gave any.
func (h *Hub) AddCosts(ctx context.Context, rounds []Round, from int) bool {
	newest, members := rounds[len(rounds)-1], h.node.Members()
	i := slices.IndexFunc(members, func(m node.Member) bool {
		return m.ID != h.node.ID() && slices.Contains(newest.Roster, m.ID) && slices.Contains(m.Commands, CostsCommand)
	})
	if i < 0 {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, costsTimeout)
	defer cancel()
	data, err := h.node.Call(ctx, members[i].ID, commands.Message{Command: CostsCommand, Args: []string{newest.Job}, Round: from})
	var reply Costs
	if err != nil || json.Unmarshal(data, &reply) != nil || reply.Version != CostsVersion {
		return false
	}
	SetCosts(rounds, reply.Costs, members[i].ID)
	return len(reply.Costs) > 0
}

// SetCosts gives each round its cost, as one peer has measured it.
func SetCosts(rounds []Round, costs []Cost, measuredAt peer.ID) {
	for i, c := range costs {
		if at := c.Round - rounds[0].Round; at >= 0 && at < len(rounds) {
			rounds[at].Cost, rounds[at].MeasuredAt = &costs[i], measuredAt
		}
	}
}

// Model returns the model of one round, or with nil of the newest, from a member that holds
// it or else from this peer's record.
func (h *Hub) Model(ctx context.Context, job string, round *int) (m *weights.Model, of federation.Manifest, err error) {
	if round == nil {
		m, of, err = federation.Model(ctx, h.node, job)
	} else {
		m, of, err = federation.ModelAt(ctx, h.node, job, *round)
	}
	if err == nil || !h.isPast(job) {
		return m, of, err
	}
	r, err := h.archive.read(job)
	if err != nil {
		return nil, of, err
	}
	switch of = r.Rounds[len(r.Rounds)-1].Manifest; {
	case r.Status.Secure:
		return nil, of, fmt.Errorf("%w, and this peer is none; ask a site of %q", federation.ErrPrivate, job)
	case r.ModelBytes == 0:
		return nil, of, fmt.Errorf("%w: no site of %q is running, and this peer has only its history; start one of its sites", federation.ErrNotKept, job)
	case round != nil && *round != of.Round:
		return nil, of, fmt.Errorf("%w: no site of %q is running, and this peer has only its last model, of round %d", federation.ErrNotKept, job, of.Round)
	}
	path := h.archive.path(job, ".safetensors")
	if m, err = weights.ReadFile(path); err == nil && m.Hash() != r.ModelHash {
		err = errors.New("its content does not match its hash")
	}
	if err != nil {
		return nil, of, fmt.Errorf("this peer's copy of the model, %s, is damaged, so get it from a site: %w", path, err)
	}
	return m, of, nil
}
