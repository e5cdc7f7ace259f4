package sim

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// node is a machine, with all that outlasts a process.
type node struct {
	*world
	name string
	id   peer.ID
	disk *disk
	// client is nil on a peer that only carries, and process while the machine is down.
	client  *client
	process *process

	wires []*node
	cut   map[*node]int         // how many faults hold each link down
	truth map[peer.ID][]peer.ID // caches members
	// announcement is the newest.
	announcement announcement
	stored
}

func (n *node) String() string { return n.name }

// process is one run of a peer. It is the engine's Host and its owner, as package
// service is on a real node.
type process struct {
	*node
	engine *engine.Engine
	mount  *mount
	// onDeath is what happens when the mount's fuse has burnt down, and onExit when the
	// engine has closed.
	onDeath, onExit func()

	frozen, timedOut bool
	deferred         []func()

	view       map[peer.ID][]peer.ID
	heard      map[*node]int // the version of each announcement
	announcing bool
	sums       []*sum
	early      []piece
}

// boot starts a process on what the disk holds.
func (n *node) boot() {
	if n.process != nil {
		return
	}
	n.trace("%s starts", n)
	p := &process{node: n, mount: &mount{disk: n.disk}}
	st, found, err := store.Open(p.mount, func(err error) { p.warn(err.Error()) })
	if err != nil {
		n.fail("%s cannot open its folder: %v", n, err)
		return
	}
	n.checkFound(n, found)
	if found.Job == "" || !engine.Worth(found.Record) {
		_ = st.Destroy()
		st, found = store.New(p.mount), store.Contents{}
	}
	n.process, n.announcement = p, announcement{version: n.announcement.version + 1}
	p.startEngine(st, found)
	n.rewire()
	var tick func()
	tick = func() {
		if p.engine.Tick(); p.engine.Retire() {
			p.trace("%s drops the job", p)
		}
		p.later(timing.Beat/2, tick)
	}
	p.later(p.latency(), tick)
	if n.client != nil {
		n.client.peerIsUp()
	}
}

func (p *process) startEngine(st *store.Store, found store.Contents) {
	log := zerolog.Nop()
	if p.out != nil {
		log = zerolog.New(p).Level(zerolog.WarnLevel)
	}
	// Where the record is there, it must be enough to order the processes.
	epoch := uint64(p.now + time.Hour)
	if found.Saved.Epoch > 0 && p.disk.losses == 0 {
		epoch = 1
	} else if p.steady {
		epoch = uint64(p.now/ms) + 1
	}
	p.engine = engine.New(engine.Config{Self: p.id, Job: "job", Timing: timing, Epoch: epoch, MaxKept: 1 << 20, Log: log, Store: st, Host: p, Entropy: &p.secrets}, found)
	p.view, p.heard = map[peer.ID][]peer.ID{p.id: nil}, map[*node]int{}
	p.engine.SetMembers(round.Members{Links: p.view, Levels: p.levels})
}

// Write takes a line of the engine's log.
func (p *process) Write(line []byte) (int, error) {
	var entry struct{ Message string }
	err := json.Unmarshal(line, &entry)
	p.warn(entry.Message)
	return len(line), err
}

func (p *process) warn(text string) {
	if p.out != nil {
		p.trace("%s warns: %s", p, hashes.ReplaceAllString(text, "HASH"))
	}
}

// later has this process run do, if it is still alive then.
func (p *process) later(d time.Duration, do func()) { p.schedule(d, p, do) }

func (p *process) handle(do func()) {
	switch {
	case p.process != p:
		return
	case p.frozen:
		p.deferred = append(p.deferred, do)
		return
	}
	if do(); !p.mount.dead {
		p.engine.Step()
	}
	if !p.mount.dead && p.engine.Stopped() {
		_ = p.engine.Release()
		p.checkReleased(p)
		if p.onExit != nil && !p.mount.dead {
			p.kill("exits")
			p.onExit()
			return
		}
		p.startEngine(store.New(p.mount), store.Contents{})
		p.refresh()
	}
	if p.mount.dead {
		p.onDeath()
	}
}

func (n *node) kill(how string) {
	p := n.process
	if p == nil {
		return
	}
	n.trace("%s %s", n, how)
	for _, s := range p.sums {
		s.reset()
	}
	n.process = nil
	if n.client != nil {
		n.client.peerIsDown()
	}
	n.rewire()
}

func (n *node) losePower(keep float64) {
	n.kill("loses power")
	n.disk.losePower(keep)
}

// close ends the process as a signal would, and then calls exited.
func (p *process) close(exited func()) {
	p.onExit = exited
	p.later(0, p.engine.Close)
}

func (p *process) freeze(length time.Duration) {
	p.trace("%s is stopped for %v", p, length.Round(ms))
	p.frozen = true
	if length > liveness {
		p.after(liveness, func() {
			p.timedOut = true
			p.rewire()
		})
	}
	p.after(length, func() {
		for _, do := range p.deferred {
			p.later(0, do)
		}
		p.frozen, p.timedOut, p.deferred = false, false, nil
		p.rewire()
	})
}

func (n *node) stallDisk(length time.Duration) {
	n.trace("%s's disk stalls for %v", n, length.Round(ms))
	n.disk.stalledUntil = max(n.disk.stalledUntil, n.now+length)
}

func (p *process) Now() time.Duration { return p.now }

func (p *process) Random() uint64 {
	if p.steady {
		p.counter++
		return p.counter << 32
	}
	return p.rng.Uint64()
}

// Go runs work in one piece, but a process can die in the middle of it.
func (p *process) Go(work func() (then func())) {
	delay := ms
	if !p.steady {
		delay = p.between(0, pick(&p.clock, ms, ms, 30*ms))
	}
	var run func()
	run = func() {
		if p.now < p.disk.stalledUntil {
			p.later(p.disk.stalledUntil-p.now, run)
			return
		}
		syncs, failed := p.disk.folderSyncs, p.disk.failed
		then := work()
		if p.mount.dead {
			return
		}
		if p.disk.folderSyncs > syncs && p.disk.failed == failed {
			p.noteSync(p)
		}
		if !p.steady && p.chance(0.2) {
			p.later(delay, then)
		} else {
			then()
		}
	}
	p.later(delay, run)
}

func (p *process) RoundStarted(int, peer.ID) {}

func (p *process) RoundCommitted(int) { p.checkCommit(p, p.engine.Store.History()) }

func (p *process) Serving() (sessions, moved int64) { return 0, 0 }

func (p *process) StoredJobs() int { return 0 }

func (p *process) Fetch(ctx context.Context, r fetch.Request, moved func(int), use func(fetch.Session) error) error {
	holder := p.node
	for _, id := range r.Path {
		next := p.byID[id]
		if !linked(holder, next) || next.process.frozen || p.chance(p.swallow) {
			return errors.New("the stream was reset")
		}
		holder = next
	}
	if ctx.Err() != nil || p.now < holder.disk.stalledUntil {
		return errors.New("the holder did not answer")
	}
	st := holder.process.engine.Store
	if st.Private() != nil && (r.Reader != fetch.Trainer || p.client == nil) {
		p.fail("%s, which does not train, asks for a secure job's model", p)
	}
	manifests, lease, err := fetch.Answer(st, r)
	if err != nil {
		return err
	}
	defer lease.Release()
	return use(session{st, manifests, moved})
}

type session struct {
	holder    *store.Store
	manifests []*round.Manifest
	moved     func(int)
}

func (s session) Manifests() []*round.Manifest { return s.manifests }

func (s session) Scores() store.Scores { return s.holder.Scores() }

func (s session) Read(b store.Blob, limit int64, use func(io.Reader, int64) error) error {
	r, size, err := s.holder.Open(b)
	if err != nil {
		return err
	}
	if s.moved(int(size)); size > limit {
		return errors.New("the blob is too large")
	}
	return store.Verify(r, b.Hash, func(r io.Reader) error { return use(r, size) })
}
