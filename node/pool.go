package node

import (
	"context"
	"sync"
	"time"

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
//
// A handler is known by its context. [sender] deals with one that sends with another.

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

	workers int

	mu      sync.Mutex
	queue   []*task
	running map[*task]time.Time // since when; each has a goroutine
	lent    int
	closed  bool
}

type poolKey struct{}

func (p *pool) init(n *Node, workers int) {
	p.node, p.workers, p.ctx = n, workers, context.WithValue(n.ctx, poolKey{}, p)
	p.running = map[*task]time.Time{}
}

func (p *pool) submit(t *task) {
	p.mu.Lock()
	closed := p.closed
	if !closed {
		p.queue = append(p.queue, t)
		p.startWorker()
	}
	p.mu.Unlock()
	if closed {
		t.batch.take()
	}
}

// startWorker starts a worker if there is room and work for one. It needs p.mu.
func (p *pool) startWorker() {
	if len(p.queue) > 0 && len(p.running) < p.workers+p.lent {
		p.node.handlers.add(1)
		go p.work(p.pop())
	}
}

func (p *pool) pop() *task {
	t := p.queue[0]
	p.queue[0] = nil
	p.queue = p.queue[1:]
	p.running[t] = time.Now()
	return t
}

func (p *pool) work(t *task) {
	defer p.node.handlers.add(-1)
	defer func() {
		if t != nil { // the handler called runtime.Goexit
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.running, t)
			p.startWorker()
		}
	}()
	for t != nil {
		t.batch.take()
		p.node.run(t)
		p.mu.Lock()
		delete(p.running, t)
		if t = nil; len(p.queue) > 0 && len(p.running) < p.workers+p.lent {
			t = p.pop()
		}
		p.mu.Unlock()
	}
}

// lend adds a worker until reclaim.
func (p *pool) lend() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lent >= maxLent {
		return ErrBusy
	}
	p.lent++
	p.startWorker()
	return nil
}

func (p *pool) reclaim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lent--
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

// lender is the pool that a handler of p must lend a worker while it waits, or nil.
func (p *pool) lender() *pool {
	if p == &p.node.pools.user {
		return nil
	}
	return p
}

// busy counts the handlers that run.
func (p *pool) busy() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.running)
}

// runsSince reports whether a handler that ran at that time still does.
func (p *pool) runsSince(then time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, began := range p.running {
		if !began.After(then) {
			return true
		}
	}
	return false
}
