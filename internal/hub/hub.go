// Package hub lets a peer that does not train a job say of it what a trainer would, and
// keeps the job's history and last model once its sites have gone.
//
// It asks only what any member may. What it keeps is apart from the federation's own files,
// and is served to no other peer: a hub never brings back a job that its sites have forgotten.
package hub

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/handover"
	"github.com/p2pnode/p2pnode/node"
)

const (
	// An account serves for freshFor, and for trustFor while no newer one comes. Whoever
	// wants one waits up to askWait, and the question itself up to askTimeout.
	freshFor   = 200 * time.Millisecond
	trustFor   = 5 * time.Second
	askWait    = time.Second
	askTimeout = 3 * time.Second
)

type account = handover.Account[federation.Status]

// Hub is safe for concurrent use.
type Hub struct {
	node    *node.Node
	archive archive
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// live has the jobs that members now have a part in, and kept those in the archive.
	live map[string]*liveJob
	kept map[string]summary
}

// liveJob is guarded by the Hub's lock.
type liveJob struct {
	// heard is the last account, which came at heardAt. asked is closed when the question
	// under way has ended, and failures counts those that failed, to pick another peer.
	heard    account
	heardAt  time.Time
	asked    chan struct{}
	failures int

	// seen has the times at which this peer first heard of rounds, oldest first.
	seen []sighting
	// leaving has the trainers that have handed the job over since its last round.
	leaving []peer.ID
	// copying says that a copy is under way, and none is to start before nextCopy.
	copying  bool
	nextCopy time.Time
	// forgotten says that the user wants no copy.
	forgotten bool
}

// Start follows the node's jobs until Close. It keeps its files in dir, the node's folder.
func Start(n *node.Node, dir string) *Hub {
	h := &Hub{node: n, archive: archiveIn(dir), live: map[string]*liveJob{}}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.kept = h.archive.list(func(err error) { n.Logger().Warn().Msg(err.Error()) })
	handover.Accept(n, h.takeOver)
	h.running.Go(h.follow)
	return h
}

// Close returns once nothing writes to the folder.
func (h *Hub) Close() {
	handover.Accept(h.node, nil)
	h.mu.Lock()
	h.cancel()
	h.mu.Unlock()
	h.running.Wait()
}

// spawn needs h.mu, and reports whether work has started.
func (h *Hub) spawn(work func()) bool {
	if h.ctx.Err() == nil {
		h.running.Go(work)
	}
	return h.ctx.Err() == nil
}

// job needs h.mu.
func (h *Hub) job(name string) *liveJob {
	if h.live[name] == nil {
		h.live[name] = &liveJob{}
	}
	return h.live[name]
}

// ours reports whether this peer trains a job, or has trained in what it stores of it.
func (h *Hub) ours(own federation.Status) bool {
	_, seated := own.Contributed[h.node.ID()]
	return own.Trainer || seated
}

// attended reports whether any member can speak for a job.
func attended(s federation.Status) bool { return len(s.Trainers)+len(s.Holders) > 0 }

// Jobs lists, by name, the jobs that members have a part in, and those of which only this
// peer's record is left. Of any that it does not train, it gives a trainer's account, for
// which it waits up to a second.
func (h *Hub) Jobs() (live, past []federation.Status) {
	own := federation.Jobs(h.node)
	var asked []chan struct{}
	for _, s := range own {
		if !s.Trainer && (len(s.Trainers) > 0 || !h.ours(s)) {
			asked = append(asked, h.ask(s))
		}
	}
	ctx, cancel := context.WithTimeout(h.ctx, askWait)
	defer cancel()
	for _, answered := range asked {
		if answered != nil {
			select {
			case <-answered:
			case <-ctx.Done():
			}
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	gone := maps.Clone(h.kept)
	for _, s := range own {
		kept, isKept := gone[s.Job]
		if isKept && !attended(s) && !h.ours(s) && len(s.Excluded) == 0 {
			continue
		}
		delete(gone, s.Job)
		if j := h.live[s.Job]; j != nil && !s.Trainer && attended(s) && time.Since(j.heardAt) < trustFor {
			s = told(s, kept.settle(j.heard).Status)
		}
		live = append(live, s)
	}
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		past = append(past, gone[name].past(h.node.ID()))
	}
	return live, past
}

// told is a trainer's status, but for what only this peer's own can say.
func told(own, theirs federation.Status) federation.Status {
	s := theirs
	s.Job, s.Trainer, s.Hash, s.Kept, s.Holders = own.Job, own.Trainer, own.Hash, own.Kept, own.Holders
	s.Moved, s.Total, s.Rounds, s.Retries, s.Secure = own.Moved, own.Total, own.Rounds, own.Retries, own.Secure || theirs.Secure
	s.Excluded = slices.Clone(own.Excluded)
	for _, e := range theirs.Excluded {
		if !slices.ContainsFunc(s.Excluded, func(known federation.Exclusion) bool { return known.ID == e.ID }) {
			s.Excluded = append(s.Excluded, e)
		}
	}
	return s
}

// ask has a job's account brought up to date. It returns nil if there is nothing to wait for.
func (h *Hub) ask(own federation.Status) chan struct{} {
	witnesses := h.witnesses(own)
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.job(own.Job)
	if len(witnesses) == 0 {
		j.heardAt = time.Time{}
	}
	if j.asked != nil || len(witnesses) == 0 || time.Since(j.heardAt) < freshFor {
		return j.asked
	}
	whom := witnesses[j.failures%len(witnesses)]
	started := h.spawn(func() {
		_, err := h.hear(whom, own.Job)
		h.mu.Lock()
		defer h.mu.Unlock()
		if err != nil {
			j.failures++
		}
		close(j.asked)
		j.asked = nil
	})
	if started {
		j.asked = make(chan struct{})
	}
	return j.asked
}

// witnesses lists the members that can give an account: the trainers that hold a round, or
// else any trainers, or else the holders.
func (h *Hub) witnesses(own federation.Status) []peer.ID {
	var found []peer.ID
	best := 1
	for _, m := range h.node.Members() {
		worth := 0
		if _, trains := slices.BinarySearch(own.Trainers, m.ID); trains {
			worth += 2
		}
		if _, holds := slices.BinarySearch(own.Holders, m.ID); holds {
			worth++
		}
		// Where only a trainer of the first release could tell, this peer's own view is better
		// than that of a holder.
		if worth > best {
			best, found = worth, nil
		}
		if worth == best && m.ID != h.node.ID() && slices.Contains(m.Commands, handover.Command) {
			found = append(found, m.ID)
		}
	}
	return found
}

func (h *Hub) hear(whom peer.ID, job string) (account, error) {
	ctx, cancel := context.WithTimeout(h.ctx, askTimeout)
	defer cancel()
	a, err := handover.Ask[federation.Status](ctx, h.node, whom, job)
	if err != nil {
		return a, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	j := h.job(job)
	j.heard, j.heardAt = a, time.Now()
	j.sight(a.Status.Round, j.heardAt)
	return a, nil
}

// Names adds to the node's names those of the peers of past jobs, unless a name is taken.
func (h *Hub) Names() map[peer.ID]string {
	shown, taken := map[peer.ID]string{}, map[string]bool{}
	add := func(names map[peer.ID]string) {
		for id, name := range names {
			if shown[id] == "" && !taken[name] {
				shown[id], taken[name] = name, true
			}
		}
	}
	add(h.node.Names())
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, s := range slices.SortedFunc(maps.Values(h.kept), func(a, b summary) int { return cmp.Compare(a.Status.Job, b.Status.Job) }) {
		add(s.names())
	}
	return shown
}

// Forget deletes what is kept of a job, and reports whether there was anything. No copy is
// made again for as long as any member has the job.
func (h *Hub) Forget(job string) (was bool, err error) {
	h.archive.writing.Lock()
	defer h.archive.writing.Unlock()
	h.mu.Lock()
	_, was = h.kept[job]
	delete(h.kept, job)
	h.job(job).forgotten = true
	h.mu.Unlock()
	return was, h.archive.remove(job)
}
