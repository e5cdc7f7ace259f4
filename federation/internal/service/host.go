package service

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/wire"
	"github.com/p2pnode/p2pnode/node"
)

// host is the real world, for one job's engine. An engine does not stop before its
// work has reported, so no event from here is ever refused.
type host struct{ *Owner }

func (h host) Now() time.Duration { return time.Since(h.service.started) }

func (h host) Random() uint64 { return rand.Uint64() }

func (h host) Go(work func() (then func())) {
	h.service.running.Go(func() {
		then := work()
		h.Do(func(*engine.Engine) { then() })
	})
}

func (h host) Send(out round.Envelope) {
	h.recordShares(out)
	h.service.send(out)
}

func (h host) Announce(s *round.Status) {
	var data []byte
	if s != nil {
		data = codec.Marshal(s)
		if h.recordOffer(s); len(data) > wire.MaxValue && s.Offer != nil {
			less, offer := *s, *s.Offer
			less.Offer, offer.Rates = &offer, nil // the proposer is sent them too
			data = codec.Marshal(less)
		}
	}
	if err := h.service.node.SetState(h.stateKey, data); err != nil {
		h.engine.Log.Debug().Err(err).Msg("the job's status was not announced")
	}
}

func (h host) RoundStarted(round int, proposer peer.ID) {
	h.round = round
	h.service.node.Notify(node.Event{Kind: node.RoundStarted, Peer: proposer, Name: h.Job(), Round: round})
}

func (h host) RoundCommitted(round int) {
	h.signer.Commit(h.engine.Store.History())
	h.service.node.Notify(node.Event{Kind: node.RoundCommitted, Name: h.Job(), Round: round})
}

func (h host) Sum(desc *treesum.Description, local treesum.Local, broke func(peer.ID, error), done func(error)) engine.Sum {
	ctx, cancel := context.WithCancel(context.Background())
	sum := h.service.hub.NewSum(desc, local)
	recorded := h.recordSum(desc, sum)
	h.service.running.Go(func() {
		defer cancel()
		err := sum.Run(ctx, func(neighbor peer.ID, err error) {
			h.Do(func(*engine.Engine) { broke(neighbor, err) })
		})
		h.Do(func(*engine.Engine) { done(err) })
		sum.Close(err == nil)
		recorded()
	})
	return runningSum{sum, cancel}
}

type runningSum struct {
	sum    *treesum.Sum
	cancel context.CancelFunc
}

func (s runningSum) Cancel()                                           { s.cancel() }
func (s runningSum) Counters() *treesum.Counters                       { return s.sum.Counters }
func (s runningSum) Rates(took time.Duration) map[peer.ID]treesum.Rate { return s.sum.Rates(took) }
func (s runningSum) Waits() []round.Wait                               { return s.sum.Waits() }

func (h host) Fetch(ctx context.Context, r fetch.Request, moved func(int), use func(fetch.Session) error) error {
	return fetch.Do(ctx, h.service.opener(FetchStream), h.service.server.Identity, r, h.service.env.Timing.Stall, moved, use)
}

func (h host) Serving() (sessions, moved int64) { return h.service.Serving() }

// Serving counts the fetches that the node now answers, and the bytes of all so far.
func (s *Service) Serving() (sessions, moved int64) {
	return s.server.Sessions.Load(), s.server.Moved.Load()
}

func (h host) StoredJobs() (n int) {
	for _, o := range h.service.All() {
		if len(o.engine.Store.History()) > 0 {
			n++
		}
	}
	return n
}
