package service

import (
	"crypto/rand"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/signing"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/weights"
)

// What a peer keeps of a job's last round for others, with a folder and without.
const maxKeptOnDisk, maxKeptInMemory = 4 << 30, 256 << 20

// Owner is the one goroutine that touches a job's engine. Others send it events.
type Owner struct {
	service *Service
	// introducer is the member that first spoke of the job, if any.
	introducer peer.ID
	stateKey   string
	woken      chan struct{}
	signer     *signing.Signer
	// ended is closed once the engine has stopped, its files are closed or deleted with
	// the result err, and the service has dropped it.
	ended chan struct{}
	err   error

	// mu guards these. Events come from calls and from work under way, each of which
	// has few at a time, so the queues need no bound of their own.
	mu                sync.Mutex
	events, questions []func(*engine.Engine)
	// closed says that the queues are empty for good, and last is how the job stood then.
	closed bool
	last   engine.Snapshot

	// Only the goroutine has these.
	engine *engine.Engine
	adder  *adder
	seen   *view
	// announced has each member's status, as it was last announced.
	announced map[peer.ID][]byte
	// round is that of the latest plan, and offer the ID of the last offer that was recorded.
	round int
	offer uint64
}

// newOwner needs s.mu.
func (s *Service) newOwner(job string, introducer peer.ID, st *store.Store, found store.Contents, stored storedSums) *Owner {
	o := &Owner{service: s, introducer: introducer, stateKey: statePrefix + job, woken: make(chan struct{}, 1), ended: make(chan struct{})}
	cfg := engine.Config{
		Self: s.node.ID(), Job: job, Timing: s.env.Timing, Epoch: uint64(time.Now().UnixMicro()), MaxKept: maxKeptOnDisk,
		Log: s.node.Logger().With().Str("job", job).Logger(), Store: st, Host: host{o}, Entropy: rand.Reader,
	}
	if s.node.Dir() == "" {
		cfg.MaxKept = maxKeptInMemory
	}
	for _, f := range s.forgotten {
		if f.name == job {
			cfg.Forgotten = f.id
		}
	}
	o.engine = engine.New(cfg, found)
	o.adder = newAdder(o, stored)
	o.signer = s.startSigner(o, found.History)
	o.wake()
	go o.run()
	return o
}

// Job is the job's name.
func (o *Owner) Job() string { return o.engine.Job }

// Check is that of the engine, which needs no owner.
func (o *Owner) Check(sp *spec.Spec, update *weights.Model) error { return o.engine.Check(sp, update) }

// Do has the owner run event, after all that were sent before. It does not wait, and
// returns false if the engine has ended.
func (o *Owner) Do(event func(*engine.Engine)) bool { return o.enqueue(&o.events, event) }

// Ask runs question once the engine has seen all that has happened so far, and waits
// for it. It returns false if the engine has ended.
func (o *Owner) Ask(question func(*engine.Engine)) bool {
	answered := make(chan struct{})
	asked := o.enqueue(&o.questions, func(e *engine.Engine) {
		question(e)
		close(answered)
	})
	if asked {
		<-answered
	}
	return asked
}

// Snapshot describes the job. Once the engine has ended, that is as it was last, but
// not Known.
func (o *Owner) Snapshot() (s engine.Snapshot) {
	if !o.Ask(func(e *engine.Engine) {
		s = e.Snapshot()
		if waiting := o.adder.machine.Waiting(); waiting != "" {
			s.Waiting, s.Summing = waiting, true
		}
	}) {
		o.mu.Lock()
		defer o.mu.Unlock()
		s = o.last
	}
	return s
}

// Wait returns once the engine has ended, with the error of closing or deleting its files.
func (o *Owner) Wait() error {
	o.wake()
	<-o.ended
	return o.err
}

func (o *Owner) enqueue(queue *[]func(*engine.Engine), event func(*engine.Engine)) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed {
		*queue = append(*queue, event)
		o.wake()
	}
	return !o.closed
}

func (o *Owner) wake() {
	select {
	case o.woken <- struct{}{}:
	default:
	}
}

func (o *Owner) run() {
	e, s := o.engine, o.service
	tick := time.NewTicker(e.Timing.Beat / engine.TicksPerBeat)
	defer tick.Stop()
	for ticked := false; !o.tryClose(ticked); {
		select {
		case <-o.woken:
			ticked = false
		case <-tick.C:
			ticked = true
		}
		o.mu.Lock()
		events, questions := o.events, o.questions
		o.events, o.questions = nil, nil
		o.mu.Unlock()

		o.applyView()
		for _, event := range events {
			event(e)
		}
		if ticked {
			e.Tick()
		}
		e.Step()
		o.adder.step()
		for _, question := range questions {
			question(e)
		}
	}
	o.adder.close()
	o.signer.Close(!e.IsForgotten())
	o.err = e.Release()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.owners, e.Job)
	close(o.ended)
}

// tryClose closes the queues if the engine has stopped, or may retire. It decides
// under their lock, so that no call can reach an engine that is then deleted.
func (o *Owner) tryClose(mayRetire bool) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.events)+len(o.questions) == 0 && (o.engine.Stopped() || mayRetire && o.engine.Retire()) {
		o.closed, o.last = true, o.engine.Snapshot()
		o.last.Known = false
	}
	return o.closed
}
