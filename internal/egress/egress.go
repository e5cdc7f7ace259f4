// Package egress keeps a site's record of what it has sent in each job: when, to whom, and
// how it was protected. It outlasts the job's own files.
//
// Whoever sends says what. Noting it waits for no disk: a goroutine writes each entry at
// once, and syncs every few seconds. The record shows what the program did, and is no
// defense against someone who can write to the folder.
package egress

import (
	"io"
	"maps"
	"path/filepath"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
)

// What is a kind of content. docs/audit.md says what each holds.
type What string

// These come from the site's own rows.
const (
	Update   What = "update"
	Scales   What = "scales"
	Integers What = "integers"
	Offer    What = "offer"
	Numbers  What = "numbers"
	Summary  What = "table summary"
)

// These are the job's, or another site's.
const (
	Result    What = "result"
	Total     What = "total"
	Shares    What = "key shares"
	Model     What = "model"
	Manifests What = "manifests"
	Study     What = "study file"
	Relayed   What = "relayed"
	Control   What = "control"
)

// Own reports whether content comes from this site's rows alone.
func (w What) Own() bool {
	return w == Update || w == Scales || w == Integers || w == Offer || w == Numbers || w == Summary
}

// Joint reports whether content is a sum over the sites. The site that makes one sends its own
// part in no other form.
func (w What) Joint() bool { return w == Result || w == Total }

// Protection is what keeps content from the peers that get it or pass it on. Every link is
// encrypted besides.
type Protection string

// The protections.
const (
	Clear Protection = "clear"
	// Masked content can be read by nobody, but as a part of a sum.
	Masked Protection = "masked"
	// Encrypted content can be read only by the peer that it is for.
	Encrypted Protection = "encrypted"
)

// Item is what went to one peer.
type Item struct {
	What What `json:"what"`
	// To is empty for what any member may get.
	To         peer.ID    `json:"to,omitempty"`
	Protection Protection `json:"protection"`
	Noised     bool       `json:"noised,omitempty"`
	Bytes      int64      `json:"bytes"`
	// Detail is for people, and at most maxDetail bytes of it are kept.
	Detail string `json:"detail,omitempty"`
}

const (
	syncEvery = 5 * time.Second
	// Control messages alone earn a line only this often, so that a long wait fills no record.
	idleEvery = time.Minute
	maxQueued = 1 << 14
	maxDetail = 1 << 10
	maxNames  = 1024
)

// Log is a node's records. It is safe for concurrent use. That of a node without a folder
// records nothing.
type Log struct {
	node         *node.Node
	dir          string
	woken        chan struct{}
	stop, closed chan struct{}

	mu sync.Mutex
	// jobs may have one record under several names.
	jobs map[string]*Record
	// counted is what the transport had sent at the last tick. Only the goroutine has it.
	counted uint64
}

// Of returns a node's log. It is closed after all that is attached to the node later.
func Of(n *node.Node) *Log {
	l, err := n.Attach("p2pnode/egress", func() (io.Closer, error) {
		l := &Log{node: n, woken: make(chan struct{}, 1), stop: make(chan struct{}), closed: make(chan struct{}), jobs: map[string]*Record{}}
		if n.Dir() != "" {
			l.dir, l.counted = filepath.Join(n.Dir(), folder), n.Stats().BytesSent
			go l.run()
		}
		return l, nil
	})
	if err != nil {
		return &Log{} // the node has closed
	}
	return l.(*Log)
}

// Open has a job recorded from now on. Only the node's own user starts that, so that no
// member can crowd a record out.
func (l *Log) Open(job string) { l.OpenWithin(job, job) }

// OpenWithin is Open for a job that only serves another, in whose record it stands.
func (l *Log) OpenWithin(job, within string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.dir == "" || l.jobs[job] != nil {
		return
	}
	if l.jobs[within] == nil {
		l.jobs[within] = &Record{log: l, file: file{dir: l.dir, job: within}}
	}
	l.jobs[job] = l.jobs[within]
}

// Job returns a job's record, or nil if it is not open.
func (l *Log) Job(name string) *Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.jobs[name]
}

// Close writes all that has been noted.
func (l *Log) Close() error {
	if l.dir != "" {
		close(l.stop)
		<-l.closed
	}
	return nil
}

func (l *Log) run() {
	defer close(l.closed)
	for ticks := time.Tick(syncEvery); ; {
		select {
		case <-l.woken:
			for r := range l.records() {
				r.flush()
			}
		case <-ticks:
			l.settle(false)
		case <-l.stop:
			l.settle(true)
			return
		}
	}
}

func (l *Log) records() map[*Record]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	all := make(map[*Record]bool, len(l.jobs))
	for _, r := range l.jobs {
		all[r] = true
	}
	return all
}

func (l *Log) settle(last bool) {
	sent := l.node.Stats().BytesSent
	// A connection that closes takes its count over to the total a moment later.
	onWire := int64(max(sent, l.counted) - l.counted)
	l.counted = max(sent, l.counted)
	for r := range l.records() {
		r.settle(onWire, last)
	}
}

// Record is one job's. Its methods never wait, and do nothing if it is nil.
type Record struct {
	log *Log

	mu    sync.Mutex
	queue []line
	// lost counts the lines that were not written, and control the bytes that are in none yet.
	lost    int
	control int64
	// begun numbers the transfers, of which underWay have not ended. busy says that there
	// has been a line since the last tick.
	begun    uint64
	underWay int
	busy     bool

	// Only the log's goroutine has these. onWire is what the transport has counted that is
	// in no line yet, and names what the file says that peers are called.
	file      file
	onWire    int64
	settledAt time.Time
	names     map[peer.ID]string
	warned    bool
}

// Sent notes items that have been handed to the network.
func (r *Record) Sent(round int, items ...Item) { r.add(line{Round: round, Items: items}) }

// Begin notes items before they are sent, so that they show even if the process is killed.
// end then takes what was sent in fact.
func (r *Record) Begin(round int, items ...Item) (end func(sent ...Item)) {
	if r == nil {
		return func(...Item) {}
	}
	r.mu.Lock()
	r.begun++
	r.underWay++
	transfer := r.begun
	r.mu.Unlock()
	r.add(line{Round: round, Begins: transfer, Items: items})
	return func(sent ...Item) {
		r.add(line{Round: round, Ends: transfer, Items: sent})
	}
}

// Control counts the bytes of the messages that steer a job.
func (r *Record) Control(bytes int) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.control += int64(bytes)
	}
}

// Signed notes that the file of signatures has the rounds up to this one, so that its loss shows.
func (r *Record) Signed(jobID string, round int) {
	r.add(line{Event: signed, JobID: jobID, Round: round})
}

func (r *Record) add(l line) {
	if r == nil {
		return
	}
	l.Time = time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.busy = true; l.Ends != 0 {
		r.underWay--
	}
	if len(r.queue) == maxQueued {
		r.lost++
		return
	}
	r.queue = append(r.queue, l)
	select {
	case r.log.woken <- struct{}{}:
	default:
	}
}

func (r *Record) flush(more ...line) {
	r.mu.Lock()
	lines, lost := append(r.queue, more...), r.lost
	if r.queue = nil; len(lines) > 0 {
		r.lost = 0
	}
	r.mu.Unlock()
	if len(lines) == 0 {
		return
	}
	lines[0].Lost = lost
	lines[0].Names = r.newNames()
	err := r.file.append(lines, func(text string) { r.log.node.Logger().Warn().Msg(text) })
	if err != nil {
		r.names = nil
		r.mu.Lock()
		r.lost += lost + len(lines)
		r.mu.Unlock()
	}
	r.warnOnce(err)
}

func (r *Record) warnOnce(err error) {
	if err != nil && !r.warned {
		r.warned = true
		r.log.node.Logger().Warn().Str("job", r.file.job).Msg("the record of what this site sends has a gap: " + err.Error())
	}
}

// newNames returns those that the file lacks.
func (r *Record) newNames() (fresh map[string]string) {
	shown := r.log.node.Names()
	if len(shown) > maxNames || maps.Equal(shown, r.names) {
		return nil
	}
	fresh = map[string]string{}
	for id, name := range shown {
		if r.names[id] != name {
			fresh[id.String()] = name
		}
	}
	r.names = shown
	return fresh
}

// settle writes what has only been counted, and syncs.
func (r *Record) settle(onWire int64, last bool) {
	now := time.Now()
	r.mu.Lock()
	busy, control := r.busy || r.underWay > 0, r.control
	due := busy || control > 0 && (last || now.Sub(r.settledAt) >= idleEvery)
	if r.busy = false; due {
		r.control = 0
	}
	r.mu.Unlock()
	// Bytes that were noted before the last tick may have left after it.
	if busy || control > 0 || now.Sub(r.settledAt) < 2*syncEvery {
		r.onWire += onWire
	}
	var lines []line
	if due || last && r.onWire > 0 {
		counts := line{Time: now, OnWire: r.onWire}
		if control > 0 {
			counts.Items = []Item{{What: Control, Protection: Clear, Bytes: control}}
		}
		lines, r.onWire, r.settledAt = append(lines, counts), 0, now
	}
	if last && (len(lines) > 0 || r.file.started) {
		lines = append(lines, line{Time: now, Event: stopped})
	}
	r.flush(lines...)
	r.warnOnce(r.file.rest())
}
