package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// maxJobsToKeep is the number of stored jobs from which a peer keeps no more rounds
// for others, so that those never crowd out its own.
const maxJobsToKeep = 16

// worthPassing is the size of a model that takes a holder longer to send than a hop does.
const worthPassing = 1 << 20

var errNotStored = errors.New("a blob must be fetched")

// copying brings one round into the store. Its methods are work for the background.
type copying struct {
	store    *store.Store
	lease    *store.Lease
	progress *progress
	// fits refuses a job before its model is downloaded.
	fits func(*round.Manifest, *spec.Spec) error
	// founding is the manifest if the plan has brought it, and no peer stores it yet.
	founding *round.Manifest
	// withHistory asks for the rounds before, too.
	withHistory bool
	// result ends in the round.
	result round.History
}

// fetchRound stores the round that a task asks for.
func (e *Engine) fetchRound(t *transfer) {
	c := &copying{store: e.Store, lease: t.lease, progress: &t.progress}
	d := download{
		ctx: t.ctx, holders: t.task.Holders, progress: &t.progress, use: c.copyFrom,
		done: func(err error) { e.endTransfer(t, c.result, nil, err) },
	}
	if t.task.KeepFor == nil {
		mine, self := t.trainer.Spec, e.Self
		d.request.Reader = fetch.Trainer
		c.fits = func(m *round.Manifest, sp *spec.Spec) error {
			return compare(func(here, there string) error { return mine.Diff(sp, here, there) }, "here", onlyPeer(self), inJob(m))
		}
	} else if err := e.limitKept(c, t); err != nil {
		d.done(err)
		return
	}

	switch plan := t.task.Plan; {
	case plan == nil:
		d.request.Count, d.request.Have, c.withHistory = round.MaxHistory, t.head.ID(), true
	case plan.Draft == nil:
		d.request.Count, d.request.Want = 1, plan.Adopt
	default:
		// This peer may be among those that have brought the starting model.
		c.founding = plan.Draft.Seal(plan.Draft.Model)
		e.background(func() func() {
			err := c.copyFrom(nil)
			return func() {
				if errors.Is(err, errNotStored) {
					e.download(e.alongTree(d, t))
				} else {
					d.done(err)
				}
			}
		})
		return
	}
	e.download(d)
}

// alongTree has the download of a starting model try a peer that passes it on, before the holders.
func (e *Engine) alongTree(d download, t *transfer) download {
	if sp := t.trainer.Spec; sp.Size()+sp.FrozenSize() < worthPassing {
		return d
	}
	source := t.task.Plan.Source(round.Members{Links: e.links, Levels: e.levels}, e.Self)
	if source == "" {
		return d
	}
	first := d
	if !slices.Contains(d.holders, source) {
		first.request.Rival = e.pathTo(d.holders)
	}
	first.holders, first.request.Coming, first.done = []peer.ID{source}, true, func(err error) {
		if mayRetry(err) && d.ctx.Err() == nil {
			e.download(d)
		} else {
			d.done(err)
		}
	}
	return first
}

// limitKept bounds what is stored for the sake of trainers that have missed it.
func (e *Engine) limitKept(c *copying, t *transfer) error {
	if e.keepsNothing {
		return errors.New("this peer has no room to keep the round")
	}
	if t.head == nil && e.Host.StoredJobs() >= maxJobsToKeep {
		return unfit{fmt.Errorf("this peer stores %d jobs already; forget some", maxJobsToKeep)}
	}
	limit := e.MaxKept
	c.fits = func(m *round.Manifest, sp *spec.Spec) error {
		if slices.ContainsFunc(t.task.Holders, func(p peer.ID) bool { return !sp.Method().Admits(p) }) {
			return errors.New("a peer that offers the round is not among the job's sites")
		}
		size := int64(sp.Size() + sp.FrozenSize())
		if !m.State.IsZero() {
			size += int64(sp.StateSize())
		}
		if size > limit {
			return unfit{fmt.Errorf("it takes %d MiB, and the limit is %d", size>>20, limit>>20)}
		}
		return nil
	}
	return nil
}

// copyFrom gets what is not stored from s. With nil it fails if there is any such thing.
func (c *copying) copyFrom(s fetch.Session) error {
	manifests := []*round.Manifest{c.founding}
	if c.founding == nil {
		manifests = s.Manifests()
	}
	m := manifests[0]
	c.result = round.History{m}
	get := func(b store.Blob, limit int64) error {
		switch {
		case b.Hash.IsZero() || c.lease.Hold(b):
			return nil
		case s == nil:
			return errNotStored
		}
		return fetch.Copy(s, b, limit, c.lease, c.progress.addStored)
	}

	if err := get(store.Blob{Kind: store.Spec, Hash: m.Spec}, spec.MaxSize); err != nil {
		return err
	}
	sp, err := c.store.LoadSpec(m.Spec)
	if err != nil {
		return err
	}
	if err := c.fits(m, sp); err != nil {
		return err
	}
	// Only a manifest that is secure must come through a tunnel, and only a sealed one is
	// voted on there.
	if votedOn := !c.withHistory && m.Round > 0; m.Secure() != sp.Mode.Secure() || (m.Sealing != nil) != (m.Secure() && votedOn) {
		return errors.New("the manifest is not of the kind that its job has")
	}
	header, size := sp.Header, sp.Size()
	if m.Sealing != nil {
		v := sp.Sealed().Lay(m)
		header, size = v.Header(), v.Size()
	}
	for _, model := range []struct {
		hash        round.Hash
		size, limit int64
	}{
		{sp.Frozen, int64(sp.FrozenSize()), int64(len(sp.FrozenHeader) + sp.FrozenSize())},
		{m.State, int64(sp.StateSize()), int64(sp.StateSize())},
		{m.Model, int64(size), int64(len(header) + size)},
	} {
		c.progress.total.Store(c.progress.fetched.Load() + model.size)
		if err := get(store.Blob{Kind: store.Model, Hash: model.hash}, model.limit); err != nil {
			return err
		}
	}
	// Oldest first, so that a crash leaves no manifest without its history.
	for _, m := range slices.Backward(manifests) {
		if _, err := c.lease.PutBytes(store.Manifest, m.Encoded()); err != nil {
			return err
		}
		c.progress.addStored(1)
	}
	if c.withHistory {
		c.result = c.store.Ancestry(m)
	}
	return nil
}
