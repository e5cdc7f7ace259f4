package reduce

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/strategy"
)

// ErrNaN means that the Combiner gave NaN.
var ErrNaN = errors.New("the strategy computed NaN")

// Local is what a peer brings to a sum. One that only carries brings nothing.
type Local struct {
	// Update is nil for a peer that contributes nothing.
	Update *Update
	// Result is filled with the model's data. For a plan that packs, it starts as
	// the last model's, and Residual has what earlier packing lost of each element.
	Result   []byte
	Residual []float32
	// Filled, if not nil, is told of each part of Result once that is final.
	Filled func(at, size int)
	// Combiner is needed for a plan that gathers.
	Combiner strategy.Combiner
}

// Sum is one peer's part in one attempt.
type Sum struct {
	Local
	// Sent and Received count bytes on streams, and Finished those of the result.
	Sent, Received, Finished atomic.Int64

	hub     *Hub
	job     string
	plan    *round.Plan
	samples float64 // of all contributors
	flows   []*flow
	// followed ends once a child has opened its stream, and so has the plan.
	followed context.Context
	follow   context.CancelFunc

	mu      sync.Mutex
	streams []node.Stream
}

// NewSum prepares a sum.
func (h *Hub) NewSum(job string, plan *round.Plan, local Local) *Sum {
	s := &Sum{Local: local, hub: h, job: job, plan: plan}
	for _, c := range plan.Draft.Contributors {
		s.samples += float64(c.Samples)
	}
	for _, p := range Parts(plan, h.self) {
		s.flows = append(s.flows, &flow{Part: p, Sum: s})
	}
	return s
}

// Waits says whom the sum is blocked on.
func (s *Sum) Waits() []round.Wait {
	var waits []round.Wait
	for _, f := range s.flows {
		if on := f.up.Load(); on != nil {
			waits = append(waits, round.Wait{Shard: f.Shard, On: *on})
		}
		if on := f.down.Load(); on != nil {
			waits = append(waits, round.Wait{Shard: f.Shard, Down: true, On: *on})
		}
	}
	return waits
}

// Run returns nil once the result is whole and has been passed on.
//
// At the first error it calls failed with the neighbor concerned, but keeps its
// streams open until ctx ends, so that its other neighbors do not blame it. It
// touches neither the update nor the result after it returns.
func (s *Sum) Run(ctx context.Context, failed func(broken peer.ID, err error)) error {
	var once sync.Once
	var broke atomic.Bool
	fail := func(on *atomic.Pointer[peer.ID], err error) {
		if broke.Store(true); ctx.Err() == nil {
			once.Do(func() { failed(*on.Load(), err) })
		}
	}
	// A reset can queue behind data on a slow link, and a deadline acts at once.
	defer context.AfterFunc(ctx, func() { s.each(func(st node.Stream) { _ = st.SetDeadline(time.Now()) }) })()

	s.followed, s.follow = context.WithTimeout(ctx, s.hub.patience/10)
	defer s.follow()
	if !s.mayOvertakePlan() {
		s.follow()
	}

	var wg sync.WaitGroup
	for _, f := range s.flows {
		wg.Go(func() {
			if err := f.connect(ctx); err != nil {
				fail(&f.up, err)
				return
			}
			if f.Parent != "" {
				wg.Go(func() {
					if err := f.descend(); err != nil {
						fail(&f.down, err)
					}
				})
			}
			<-s.followed.Done()
			if on, err := f.ascend(); err != nil {
				fail(on, err)
			}
		})
	}
	wg.Wait()
	if broke.Load() {
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

// mayOvertakePlan reports whether this peer's weights should wait for a sign that
// the plan is out. On a slow link, a proposer's plan would otherwise queue behind
// them for so long that the others take it for silent.
func (s *Sum) mayOvertakePlan() bool {
	const small = 256 << 10
	return s.plan.Ballot.Proposer == s.hub.self && s.plan.Size() > small &&
		slices.ContainsFunc(s.flows, func(f *flow) bool { return len(f.Children) > 0 })
}

// Close ends the streams: cleanly if Run succeeded, so that what is still on its
// way arrives.
func (s *Sum) Close(succeeded bool) {
	s.each(func(st node.Stream) {
		if succeeded {
			_ = st.Close()
		} else {
			_ = st.Reset()
		}
	})
}

func (s *Sum) each(do func(node.Stream)) {
	s.mu.Lock()
	streams := s.streams
	s.mu.Unlock()
	for _, st := range streams {
		do(st)
	}
}

// own makes st one of the sum's streams.
func (s *Sum) own(ctx context.Context, st node.Stream) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, st)
	return ctx.Err()
}
