package federation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/layout"
)

// maxTries bounds the ways that one download tries before it reports failure.
const maxTries = 8

// sources remembers until when each link is shunned because a download that
// used it failed.
type sources map[[2]peer.ID]time.Time

// way returns a path to one of the holders, over shunned links only as a last resort.
func (e *engine) way(holders []peer.ID) []peer.ID {
	e.lock.Lock()
	defer e.lock.Unlock()
	maps.DeleteFunc(e.sources, func(_ [2]peer.ID, until time.Time) bool { return time.Now().After(until) })
	links, self := e.view.Load().links, e.node.ID()
	shunned := func(p, q peer.ID) bool { _, ok := e.sources[[2]peer.ID{p, q}]; return ok }
	if path := round.Path(links, self, holders, shunned); path != nil {
		return path
	}
	return round.Path(links, self, holders, func(_, _ peer.ID) bool { return false })
}

// download runs use on a session with one holder after another, until it works.
func (e *engine) download(ctx context.Context, holders []peer.ID, r fetch.Request, moved func(int), use func(*fetch.Session) error) error {
	r.Job = e.name
	err := errors.New("no path leads to a peer that stores it")
	var tried [][]peer.ID
	for range maxTries {
		r.Path = e.way(holders)
		if r.Path == nil || slices.ContainsFunc(tried, func(p []peer.ID) bool { return slices.Equal(p, r.Path) }) {
			break
		}
		tried = append(tried, r.Path)
		err = fetch.Do(ctx, e.opener(fetchStream), r, e.timing.Stall, moved, use)
		if _, ours := errors.AsType[store.WriteError](err); err == nil || ours || errors.Is(err, ErrMismatch) {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		holder := r.Path[len(r.Path)-1]
		err = fmt.Errorf("fetching from %s: %w", holder, err)
		if errors.Is(err, store.ErrDamaged) {
			e.log.Warn().Msg(err.Error())
			holders = slices.DeleteFunc(slices.Clone(holders), func(p peer.ID) bool { return p == holder })
		}
		e.lock.Lock()
		for i, from := range slices.Concat([]peer.ID{e.node.ID()}, r.Path[:len(r.Path)-1]) {
			e.sources[[2]peer.ID{from, r.Path[i]}] = time.Now().Add(6 * e.timing.Stall)
		}
		e.lock.Unlock()
	}
	return err
}

// fetchRound stores the round that a task asks for. It refuses a job that does
// not fit mine before it downloads the model, and returns its manifest with ErrMismatch.
func (e *engine) fetchRound(ctx context.Context, task *round.Task, t *transfer, head *round.Manifest, mine *spec.Spec) (*round.Manifest, error) {
	r := fetch.Request{Count: store.MaxHistory, Have: head.ID()}
	var manifests []*round.Manifest
	if p := task.Plan; p != nil && p.Draft != nil {
		r.Count, manifests = 0, []*round.Manifest{p.Draft.Seal(p.Draft.Model)}
	} else if p != nil {
		r.Count, r.Want = 1, p.Adopt
	}

	// With a nil session this succeeds only if every blob is stored already.
	gather := func(s *fetch.Session) error {
		if r.Count > 0 {
			manifests = s.Manifests
		}
		get := func(b store.Blob, limit int) error {
			if b.Hash.IsZero() || t.lease.Hold(b) {
				return nil
			}
			if s == nil {
				return io.EOF
			}
			return s.Copy(b, int64(limit), t.lease)
		}
		m := manifests[0]
		if err := get(store.Blob{Kind: store.Spec, Hash: m.Spec}, spec.MaxSize); err != nil {
			return err
		}
		sp, err := e.store.Spec(m.Spec)
		if err != nil {
			return err
		}
		if err := mine.Diff(sp, "here", "in the job, on "+round.Names(m.Trainers())); err != nil {
			return err
		}
		t.total.Store(t.fetched.Load() + int64(sp.Size()))
		if err := get(store.Blob{Kind: store.Model, Hash: sp.Frozen}, layout.MaxBytes); err != nil {
			return err
		}
		t.total.Store(t.fetched.Load() + int64(sp.StateSize()))
		if err := get(store.Blob{Kind: store.Model, Hash: m.State}, sp.StateSize()); err != nil {
			return err
		}
		t.total.Store(t.fetched.Load() + int64(sp.Size()))
		return get(store.Blob{Kind: store.Model, Hash: m.Model}, len(sp.Header)+sp.Size())
	}
	if r.Count > 0 || gather(nil) != nil {
		if err := e.download(ctx, task.Holders, r, func(n int) { t.fetched.Add(int64(n)) }, gather); errors.Is(err, ErrMismatch) {
			return manifests[0], err
		} else if err != nil {
			return nil, err
		}
	}
	// Oldest first, so that a crash leaves no manifest without its history.
	for _, m := range slices.Backward(manifests) {
		if _, err := t.lease.PutBytes(store.Manifest, m.Encoded()); err != nil {
			return nil, err
		}
		t.stored.Add(1)
	}
	return manifests[0], nil
}

func readSpec(s *fetch.Session, hash round.Hash) (*spec.Spec, error) {
	var data []byte
	err := s.Read(store.Blob{Kind: store.Spec, Hash: hash}, spec.MaxSize, func(r io.Reader, _ int64) (err error) {
		data, err = io.ReadAll(r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return spec.Decode(data)
}
