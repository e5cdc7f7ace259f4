package testnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/internal/learner"
)

// follow reports the rounds until every peer has written its model, and returns
// those peers. Kept peers are the user's to end, and the rest go on without them.
func (n *network) follow(ctx context.Context, w Watcher, keep bool, result *Result) (done []int, err error) {
	rounds := roundReports{show: w.Round, open: map[int]*roundTotal{}}
	for live := n.Peers; len(done) < live || len(rounds.open) > 0; {
		var quiet <-chan time.Time
		if len(done) == live {
			quiet = time.After(time.Second) // a peer's log can lag its result, and one that missed a round never reports it
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-quiet:
			rounds.close(rounds.newest)
		case e := <-n.events:
			peer := e.from.index
			switch finished := slices.Contains(done, peer); {
			case e.result != nil:
				var o outcome
				if err := json.Unmarshal(e.result, &o); err != nil {
					return nil, fmt.Errorf("peer %d printed %q: %w", peer+1, e.result, err)
				}
				if result.BytesSent += o.BytesSent; o.Reached != nil {
					result.Reached = o.Reached
				} else {
					done = append(done, peer)
				}
				if o.Privacy != nil && (result.Privacy == nil || o.Steps > result.Steps) {
					result.Privacy = o.Privacy
				}
			case e.warning != "":
				w.Warning(peer+1, e.warning)
			case e.round != nil:
				rounds.add(*e.round, live)
			case !keep && (e.from.err != nil || !finished):
				return nil, e.from.failure()
			case !finished:
				w.Warning(peer+1, fmt.Sprintf("ended (%v). The rest go on if they have a quorum.", e.from.cmd.ProcessState))
				live--
			}
		}
	}
	if len(done) == 0 {
		return nil, errors.New("every peer ended before the last round")
	}
	slices.Sort(done)
	return done, nil
}

// roundReports joins the peers' reports into one for each round.
type roundReports struct {
	show          func(learner.Round)
	open          map[int]*roundTotal
	shown, newest int
	lateBytes     int64 // that slow peers reported for rounds already shown
}

type roundTotal struct {
	learner.Round
	reports int
}

func (rs *roundReports) add(r learner.Round, peers int) {
	// A peer that skips a round never reports it, so none is waited for long.
	const lag = 3
	if r.Round <= rs.shown {
		rs.lateBytes += r.Sent
		return
	}
	t := rs.open[r.Round]
	if t == nil {
		t = &roundTotal{Round: r}
		rs.open[r.Round] = t
	} else {
		t.Sent, t.Seconds = t.Sent+r.Sent, max(t.Seconds, r.Seconds)
	}
	t.Sent, rs.lateBytes = t.Sent+rs.lateBytes, 0
	rs.newest = max(rs.newest, r.Round)
	if t.reports++; t.reports >= peers {
		rs.close(r.Round)
	}
	rs.close(rs.newest - lag)
}

func (rs *roundReports) close(upTo int) {
	for _, round := range slices.Sorted(maps.Keys(rs.open)) {
		if round <= upTo {
			rs.show(rs.open[round].Round)
			delete(rs.open, round)
		}
	}
	rs.shown = max(rs.shown, upTo)
}
