package node

import (
	"context"
	"reflect"
	"runtime"
	"sync"

	"github.com/p2pnode/p2pnode/internal/wire"
)

// Why handlers that send cannot deadlock the network:
//
// What a handler sends travels in the nested lane and runs in the nested pool, so
// a handler of the user pool waits only on those, and may keep its worker while
// it does. That is what carries push-back through it to the first sender.
//
// A handler of any other pool lends that pool a worker for as long as it waits.
// Those pools therefore always drain, and their lanes with them.

// maxLent bounds the handlers that wait in one pool.
const maxLent = 4096

type pools struct {
	user, nested pool
	// These run one handler at a time, which keeps messages in the order they came.
	control, service pool
}

func (p *pools) init(n *Node, workers int) {
	p.user.init(n, workers)
	p.nested.init(n, workers)
	p.control.init(n, 1)
	p.service.init(n, 1)
}

func (p *pools) pick(lane wire.Lane, req *wire.Request) *pool {
	switch own := laneOf(req.Command, false); {
	case own == wire.Lane_LANE_CONTROL && req.Weights == nil:
		return &p.control
	case own == wire.Lane_LANE_SERVICE && req.Weights == nil:
		return &p.service
	case lane == wire.Lane_LANE_USER:
		return &p.user
	}
	return &p.nested
}

func (p *pools) close() {
	for _, pool := range []*pool{&p.user, &p.nested, &p.control, &p.service} {
		pool.close()
	}
}

// pool runs tasks on a bounded number of goroutines, and has none while idle. The
// origins' credit bounds its queue.
type pool struct {
	node *Node
	ctx  context.Context // the node's, marked as a handler's

	mu                     sync.Mutex
	queue                  []*task
	workers, running, lent int
	closed                 bool
}

type poolKey struct{}

func (p *pool) init(n *Node, workers int) {
	p.node, p.workers, p.ctx = n, workers, context.WithValue(n.ctx, poolKey{}, p)
}

func (p *pool) submit(t *task) {
	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.queue = append(p.queue, t)
		p.hire()
	}
	p.mu.Unlock()
	if closed {
		t.batch.take()
	}
}

// hire starts a worker if there is room and work for one. It needs p.mu.
func (p *pool) hire() {
	if len(p.queue) > 0 && p.running < p.workers+p.lent {
		p.running++
		p.node.handlers.add(1)
		go p.work(p.pop())
	}
}

func (p *pool) pop() *task {
	t := p.queue[0]
	p.queue[0] = nil
	p.queue = p.queue[1:]
	return t
}

//go:noinline
func (p *pool) work(t *task) {
	defer p.node.handlers.add(-1)
	defer func() {
		if t != nil { // the handler called runtime.Goexit
			p.mu.Lock()
			defer p.mu.Unlock()
			p.running--
			p.hire()
		}
	}()
	for t != nil {
		t.batch.take()
		p.node.run(t)
		p.mu.Lock()
		if len(p.queue) > 0 && p.running <= p.workers+p.lent {
			t = p.pop()
		} else {
			t = nil
			p.running--
		}
		p.mu.Unlock()
	}
}

// lend adds a worker until reclaim. A nil pool lends nothing.
func (p *pool) lend() error {
	if p == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent >= maxLent {
		return ErrBusy
	}
	p.lent++
	p.hire()
	return nil
}

func (p *pool) reclaim() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.lent--
	}
}

// close drops the queue, and returns its credit so that no origin waits for it.
func (p *pool) close() {
	p.mu.Lock()
	queue := p.queue
	p.queue, p.closed = nil, true
	p.mu.Unlock()
	for _, t := range queue {
		t.batch.take()
	}
}

// sender says whether the caller is a handler, and which pool it must lend a
// worker while it waits.
func (n *Node) sender(ctx context.Context) (nested bool, lender *pool) {
	if p, ok := ctx.Value(poolKey{}).(*pool); ok {
		return true, p.lender()
	}
	if insideHandler() {
		return true, &n.pools.nested
	}
	return false, nil
}

func (p *pool) lender() *pool {
	if p == &p.node.pools.user {
		return nil
	}
	return p
}

// insideHandler reports whether this goroutine is a pool's worker. It catches
// the handler that sends with a context of its own, a slip that would otherwise
// show only under load, as a deadlock.
func insideHandler() bool {
	var stack [128]uintptr
	callers := stack[:runtime.Callers(2, stack[:])]
	work := reflect.ValueOf((*pool).work).Pointer()
	// The goroutine's first function is at the bottom, above the runtime's own.
	for _, pc := range callers[max(0, len(callers)-3):] {
		if f := runtime.FuncForPC(pc - 1); f != nil && f.Entry() == work {
			return true
		}
	}
	return false
}
