package sums

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// View is the job as its rounds see it. Its lists are sorted.
type View struct {
	// Admitted are the peers that may take part in sums, alive or not.
	Admitted []peer.ID
	// Members are those of them that are alive and know of sums, and Trainers those that
	// train too. Outdated are the trainers that do not know of sums.
	Members, Trainers, Outdated []peer.ID
	// Left are those that have said goodbye.
	Left []peer.ID
	// Past is the first round whose sums this peer may still call.
	Past int
}

// Actions is what the owner must do.
type Actions struct {
	Send []Envelope
	// Save must go to stable storage, and then Saved be called. Nobody changes it.
	Save *Record
	// Keep is to be written too, but nothing waits for it.
	Keep *Totals
}

// Envelope is a message for one peer, which may be this one.
type Envelope struct {
	To      peer.ID
	Message *Message
	// Repeat says that it is of no use while earlier ones to that peer are on their way.
	Repeat bool
}

// Machine is one peer's part in the sums of one job. It is not safe for concurrent use.
type Machine struct {
	self   peer.ID
	timing round.Timing
	random io.Reader
	party  *secure.Party
	// seal is Attempt.Seal, but for the test that takes it out.
	seal func(*secure.Attempt, *secure.Party, []byte, io.Reader) (secure.Mask, error)

	view         View
	now          time.Duration
	out          Actions
	process, seq uint64

	// No report is sent while record is unsaved or being saved. After saveFailed, the
	// next try waits for the next call.
	record                      Record
	unsaved, saving, saveFailed bool

	cache  cache
	totals Totals
	// unkept says that totals has changed. It is written at most once a beat.
	unkept   bool
	nextKeep time.Duration

	session
	call *call
	// proven says that every site has given to a sum together with this process. None of
	// them can then be in a call that has met parts of which the record knows nothing.
	proven bool

	gatherings map[Key]*gathering
	heard      map[peer.ID]heard
	// missed has the notice that ended each peer's last call, whose reports may still come.
	missed map[peer.ID]*notice
	// replaying says that the last sum led here had been made before.
	replaying bool
}

// heard is what a leader remembers of a peer from sum to sum.
type heard struct {
	process, seq uint64
	key          secure.PublicKey
}

// New returns a machine with no session. Reading from random never fails.
func New(self peer.ID, timing round.Timing, random io.Reader, record Record, totals Totals) *Machine {
	m := &Machine{
		self: self, timing: timing, random: random, record: record, totals: totals, seal: (*secure.Attempt).Seal,
		gatherings: map[Key]*gathering{}, heard: map[peer.ID]heard{}, missed: map[peer.ID]*notice{},
	}
	if m.process = m.draw(); record.Secret == [32]byte{} {
		m.fill(m.record.Secret[:])
	}
	// With the peer's ID in it, a copy of the folder on another peer has another key.
	m.party = secure.NewParty(secure.PrivateKey(keyed(m.record.Secret[:], "key", self)))
	for _, r := range totals.Results {
		m.cache.put(r)
	}
	return m
}

func (m *Machine) fill(b []byte) {
	if _, err := io.ReadFull(m.random, b); err != nil {
		panic(err)
	}
}

func (m *Machine) draw() uint64 {
	var b [8]byte
	m.fill(b[:])
	return binary.LittleEndian.Uint64(b[:])
}

func keyed(secret []byte, purpose string, content ...any) []byte {
	h := hmac.New(sha256.New, secret)
	h.Write(codec.Marshal([]any{purpose, content}))
	return h.Sum(nil)
}

// SetView replaces the view. It must be current whenever Busy, and for each event.
func (m *Machine) SetView(v View) {
	m.view = v
	maps.DeleteFunc(m.heard, func(p peer.ID, _ heard) bool { return !has(v.Admitted, p) })
	maps.DeleteFunc(m.missed, func(p peer.ID, _ *notice) bool { return !has(v.Admitted, p) })
}

// SetSeat says that a secure job's roster has this peer, in its present term.
func (m *Machine) SetSeat(term uint64) {
	if m.record.Seat != term {
		m.record.Seat, m.unsaved = term, true
	}
}

// Busy reports whether this peer calls or leads a sum.
func (m *Machine) Busy() bool { return m.call != nil || len(m.gatherings) > 0 }

// Saved reports the end of a Save.
func (m *Machine) Saved(err error) {
	if m.saving = false; err != nil {
		m.unsaved, m.saveFailed = true, true
		m.fail(err)
	}
}

// Receive takes a message that has passed Check.
func (m *Machine) Receive(from peer.ID, msg *Message) {
	if from != m.self && !has(m.view.Admitted, from) {
		return
	}
	switch c := m.call; {
	case msg.Report != nil, msg.Answer != nil:
		m.gather(from, msg)
	case msg.Ask != nil && msg.Ask.Leader.Peer == from:
		m.receiveAsk(msg.Key, msg.Ask)
	case msg.Delivery != nil:
		m.receiveDelivery(msg.Key, msg.Delivery)
	case c == nil || c.key != msg.Key || c.leader != from:
	case msg.Plan != nil:
		m.receivePlan(c, msg.Plan)
	case msg.Accept != nil:
		m.receiveAccept(c, msg.Accept)
	case msg.Open != nil:
		m.receiveOpen(c, msg.Open)
	case msg.Notice != nil && msg.Notice.Call == c.id:
		m.receiveNotice(c, msg.Notice)
	}
}

// Advance applies the rules at time now, which never decreases, and returns what is to
// be done. Call it after each batch of events, and a few times a beat.
func (m *Machine) Advance(now time.Duration) Actions {
	m.now = now
	m.lead()
	m.report()
	if m.unsaved && !m.saving && !m.saveFailed {
		m.out.Save, m.unsaved, m.saving = new(m.record), false, true
	}
	if m.unkept && now >= m.nextKeep {
		m.out.Keep, m.unkept, m.nextKeep = new(m.totals), false, now+m.timing.Beat
	}
	out := m.out
	m.out = Actions{}
	return out
}

func (m *Machine) send(to peer.ID, msg *Message, repeat bool) {
	m.seq++
	msg.Process, msg.Seq = m.process, m.seq
	m.out.Send = append(m.out.Send, Envelope{to, msg, repeat})
}
