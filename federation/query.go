package federation

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Jobs lists, by name, the jobs that the node trains, stores or hears of.
func Jobs(n *node.Node) []Status {
	jobs := []Status{}
	s, err := serviceOf(n)
	if err != nil {
		return jobs
	}
	s.refresh()
	for _, e := range s.all() {
		if status, known := e.status(); known {
			jobs = append(jobs, status)
		}
	}
	slices.SortFunc(jobs, func(a, b Status) int { return cmp.Compare(a.Job, b.Job) })
	return jobs
}

// Model returns the newest model of a job in the network, fetching it if this
// peer does not store it. The peer need not be a trainer.
func Model(ctx context.Context, n *node.Node, name string) (*weights.Model, Manifest, error) {
	e, head, holders, err := locate(n, name)
	if err != nil {
		return nil, Manifest{}, err
	}
	var model *weights.Model
	if head != nil {
		lease := e.hold(head)
		model, err = e.load(head, nil, &frozen{})
		lease.Release()
	}
	if head == nil || err != nil && len(holders) > 0 {
		t := &transfer{}
		e.lock.Lock()
		e.reads[t] = true
		e.lock.Unlock()
		err = e.download(ctx, holders, fetch.Request{Count: 1}, func(n int) { t.fetched.Add(int64(n)) }, func(s *fetch.Session) (err error) {
			head = s.Manifests[0]
			model, err = fetchModel(s, head, t)
			return err
		})
		e.lock.Lock()
		delete(e.reads, t)
		e.lock.Unlock()
	}
	if err != nil {
		return nil, Manifest{}, fmt.Errorf("job %q: %w", name, err)
	}
	if model == nil {
		return nil, Manifest{}, fmt.Errorf("%w: %q has no model until its first round ends", ErrUnknownJob, name)
	}
	return model, public(head), nil
}

// History returns a job's manifests, oldest first. Peers keep the last 1,000.
func History(ctx context.Context, n *node.Node, name string) ([]Manifest, error) {
	e, head, holders, err := locate(n, name)
	if err != nil {
		return nil, err
	}
	manifests := e.store.History()
	if head == nil {
		err := e.download(ctx, holders, fetch.Request{Count: store.MaxHistory}, func(int) {}, func(s *fetch.Session) error {
			manifests = s.Manifests
			slices.Reverse(manifests)
			return nil
		})
		if err != nil {
			return nil, fmt.Errorf("job %q: %w", name, err)
		}
	}
	history := make([]Manifest, len(manifests))
	for i, m := range manifests {
		history[i] = public(m)
	}
	return history, nil
}

// Forget deletes this peer's copy of a job. The name starts afresh once every
// peer in [Status.Holders] has forgotten it.
func Forget(n *node.Node, name string) error {
	s, err := serviceOf(n)
	if err != nil {
		return err
	}
	e := s.find(name)
	if e == nil {
		return s.unknown(name)
	}
	if _, known := e.status(); !known {
		return s.unknown(name)
	}
	e.lock.Lock()
	t := e.trainer
	busy := t != nil && t.owned
	e.lock.Unlock()
	if busy {
		return fmt.Errorf("%w: stop its trainer first", ErrBusy)
	}
	e.leave(t)
	return e.retire(true)
}

// current returns a job's engine, once it has seen the members as they are now.
func (s *service) current(name string) (*engine, error) {
	s.refresh()
	e, err := s.engine(name, "")
	if err != nil {
		return nil, err
	}
	e.lock.Lock()
	defer e.lock.Unlock()
	e.step()
	return e, nil
}

// locate finds a job's newest round. head is set if this peer stores it, and
// holders lists the other members that do.
func locate(n *node.Node, name string) (e *engine, head *round.Manifest, holders []peer.ID, err error) {
	s, err := serviceOf(n)
	if err != nil {
		return nil, nil, nil, err
	}
	s.refresh()
	if e = s.find(name); e == nil {
		return nil, nil, nil, s.unknown(name)
	}
	e.lock.Lock()
	e.step()
	o := e.machine.Outlook()
	if head = e.machine.Head(); head.Ref() != o.Newest {
		head = nil
	}
	e.lock.Unlock()
	if o.Newest.IsZero() && o.Known {
		return nil, nil, nil, fmt.Errorf("%w: %q has not started, and waits for %s", ErrUnknownJob, name, o.Waiting)
	} else if o.Newest.IsZero() {
		return nil, nil, nil, s.unknown(name)
	}
	return e, head, slices.DeleteFunc(o.Freshest, func(p peer.ID) bool { return p == n.ID() }), nil
}

func (s *service) unknown(name string) error {
	var names []string
	for _, status := range Jobs(s.node) {
		names = append(names, status.Job)
	}
	if len(names) == 0 {
		return fmt.Errorf("%w %q: no member has any job", ErrUnknownJob, name)
	}
	return fmt.Errorf("%w %q: the members have %q", ErrUnknownJob, name, names)
}

// status also reports whether any member has a part in the job.
func (e *engine) status() (Status, bool) {
	e.lock.Lock()
	defer e.lock.Unlock()
	e.step()
	o, history := e.machine.Outlook(), e.store.History()
	s := Status{
		Job: e.name, State: Running, Round: o.Newest.Round, LastRound: o.Last, Trainer: e.trainer != nil, Waiting: o.Waiting,
		Roster: []peer.ID{}, Holders: append([]peer.ID{}, o.Holders...),
		Contributed: Counts{}, Absent: e.absences(),
		Trainers: append([]peer.ID{}, o.Trainers...), Offered: append([]peer.ID{}, o.Offered...),
		Selected: append([]peer.ID{}, e.machine.Selected()...), Rounds: e.ledger.rounds, Retries: e.ledger.retries,
	}
	switch {
	case o.Finished:
		s.State = Finished
	case o.Blocked:
		s.State = Waiting
	case o.Scaling:
		s.State = Scaling
	}
	if head := e.machine.Head(); head != nil {
		s.Hash, s.Roster = head.Model.String(), head.Trainers()
	}
	for _, p := range s.Roster {
		s.Contributed[p] = 0
	}
	for _, m := range history {
		for _, c := range m.Contributors {
			s.Contributed[c.Peer]++
		}
	}
	for _, t := range slices.AppendSeq(slices.Collect(maps.Keys(e.reads)), maps.Values(e.transfers)) {
		if moved, total := t.extent(); total > s.Total {
			s.Moved, s.Total = moved, total
		}
	}
	return s, o.Known && !e.retired
}

// absences counts the latest rounds that each trainer of the roster has missed,
// in a job where every round expects them all.
func (e *engine) absences() Counts {
	missed, history := Counts{}, e.store.History()
	if len(history) == 0 {
		return missed
	}
	if sp, err := e.store.Spec(history[len(history)-1].Spec); err != nil || sp.Mode.Buffer > 0 || sp.Mode.Select > 0 {
		return missed
	}
	for _, p := range history[len(history)-1].Trainers() {
		for _, m := range slices.Backward(history) {
			_, seated := m.Seat(p)
			if _, contributed := m.Contribution(p); contributed || !seated || m.Round == 0 {
				break
			}
			missed[p]++
		}
	}
	return missed
}

func public(m *round.Manifest) Manifest {
	p := Manifest{
		Job: m.Job, JobID: m.JobID, Round: m.Round, Hash: m.Model.String(), Parent: m.Base.String(),
		Contributors: []weights.Contributor{}, Roster: m.Trainers(),
	}
	if len(m.Metrics) > 0 {
		p.Metrics = maps.Clone(m.Metrics)
	}
	for _, c := range m.Contributors {
		p.Contributors = append(p.Contributors, weights.Contributor{ID: c.Peer, Samples: c.Samples})
		p.Samples += c.Samples
	}
	for _, b := range m.Bases {
		p.Bases = append(p.Bases, Base{ID: b.Peer, Round: b.Round, Samples: b.Samples, Updates: b.Updates})
	}
	return p
}
