package engine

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
)

// maxTries bounds the ways that one download tries before it reports failure.
const maxTries = 8

// download is a session that is tried with one holder after another, until it works.
type download struct {
	ctx      context.Context
	holders  []peer.ID
	request  fetch.Request
	progress *progress
	// use is work for the background, and done is for the owner.
	use  func(fetch.Session) error
	done func(error)

	tried [][]peer.ID
	err   error // of the last try
}

func (e *Engine) download(d download) {
	r, host := d.request, e.Host
	r.Job, r.Path = e.Job, e.pathTo(d.holders)
	if r.Path == nil || len(d.tried) == maxTries || slices.ContainsFunc(d.tried, func(p []peer.ID) bool { return slices.Equal(p, r.Path) }) {
		if d.err == nil {
			d.err = errors.New("no path leads to a peer that stores it")
		}
		d.done(d.err)
		return
	}
	if holder := r.Path[len(r.Path)-1]; d.tried == nil && e.levels[holder] >= round.Shaping {
		for _, p := range d.holders {
			if _, near := slices.BinarySearch(e.links[e.Self], p); near && p != holder && e.levels[p] >= round.Shaping && len(r.Helpers) < fetch.MaxHelpers {
				r.Helpers = append(r.Helpers, p)
			}
		}
	}
	d.tried = append(d.tried, r.Path)
	e.background(func() func() {
		err := host.Fetch(d.ctx, r, d.progress.addFetched, d.use)
		return func() { e.retryOrEnd(d, r.Path, err) }
	})
}

// mayRetry reports whether a download has failed, and might work with another holder.
func mayRetry(err error) bool {
	_, unstorable := errors.AsType[store.WriteError](err)
	_, unable := errors.AsType[unfit](err)
	return err != nil && !unstorable && !unable && !errors.Is(err, ErrMismatch) && !errors.Is(err, ErrPrivate)
}

func (e *Engine) retryOrEnd(d download, path []peer.ID, err error) {
	switch {
	case !mayRetry(err):
		d.done(err)
		return
	case d.ctx.Err() != nil:
		d.done(context.Cause(d.ctx))
		return
	}
	holder := path[len(path)-1]
	if d.err = fmt.Errorf("fetching from %s: %w", holder, err); errors.Is(err, store.ErrDamaged) {
		e.Log.Warn().Msg(d.err.Error())
		d.holders = slices.DeleteFunc(slices.Clone(d.holders), func(p peer.ID) bool { return p == holder })
	}
	for i, from := range slices.Concat([]peer.ID{e.Self}, path[:len(path)-1]) {
		e.shunned[[2]peer.ID{from, path[i]}] = e.Host.Now() + 6*e.Timing.Stall
	}
	e.download(d)
}

// pathTo returns a way to one of the holders, over shunned links only as a last resort.
func (e *Engine) pathTo(holders []peer.ID) []peer.ID {
	now := e.Host.Now()
	maps.DeleteFunc(e.shunned, func(_ [2]peer.ID, until time.Duration) bool { return now > until })
	shunned := func(p, q peer.ID) bool { _, ok := e.shunned[[2]peer.ID{p, q}]; return ok }
	if path := round.Path(e.links, e.Self, holders, shunned); path != nil {
		return path
	}
	return round.Path(e.links, e.Self, holders, func(_, _ peer.ID) bool { return false })
}

func readSpec(s fetch.Session, hash round.Hash) (*spec.Spec, error) {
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
