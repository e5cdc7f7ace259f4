// Package round decides, for one job on one peer, when a round starts, who is
// in it and which manifest it commits. It is single-decree Paxos for each round,
// with the plan as the ballot.
//
// A Machine does no I/O and reads no clock or randomness. Its driver reports
// events through its methods, then calls Advance and carries out the Actions.
// Moving weights and storing them is left to the driver.
package round

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Timing holds the two durations from which all time-outs follow.
type Timing struct {
	// Beat is how often a message that still matters is repeated.
	Beat time.Duration
	// Stall is how long an attempt may go without any progress on any peer.
	Stall time.Duration
}

// Saved is what a machine needs again after a restart.
type Saved struct {
	Head Hash   `cbor:"1,keyasint,omitzero"`
	Vote Vote   `cbor:"2,keyasint,omitzero"`
	Life uint64 `cbor:"3,keyasint,omitempty"`
	Left bool   `cbor:"4,keyasint,omitempty"`
	Boot uint64 `cbor:"5,keyasint"`
	// Forgot is one more than the last round in which votes may have been lost.
	Forgot int `cbor:"6,keyasint,omitempty"`
	// Goodbyes holds the last status of each peer that gave up a seat.
	Goodbyes []Status `cbor:"7,keyasint,omitempty"`
	// Last is the last round that this peer's trainer asked for.
	Last int `cbor:"8,keyasint,omitempty"`
	// Parent is the head's, to fall back on if the head is damaged.
	Parent Hash `cbor:"9,keyasint,omitzero"`
	// Anchor is set if the head is not confirmed.
	Anchor *Anchor `cbor:"10,keyasint,omitempty"`
	// Lost says that the trainer has yet to learn that it lost rounds in a fork.
	Lost bool `cbor:"11,keyasint,omitempty"`
}

// Actions is what the driver must do, in the order of the fields.
type Actions struct {
	// Save must be written before anything else is done. If it cannot be, the
	// driver drops the other actions, and calls Revert and Halt.
	Save *Saved
	// Commit is the new head. It ends this peer's offer, counted or not.
	Commit *Manifest
	// Dropped is the old head, if the new one's history does not lead through it.
	Dropped *Manifest
	// Announce replaces the status that rides on this peer's announcement.
	Announce *Status
	Send     []Envelope
	// Stop lists tasks to cancel. Whatever they still report is ignored.
	Stop  []*Task
	Start []*Task
	// Void says that this peer's offer ended because nobody had samples.
	Void bool
	// Barrier is a next roster for which the driver runs the user's barrier,
	// and then calls Clear.
	Barrier []peer.ID
	// Outvoted says that a new job will not start in this trainer's form.
	Outvoted *Outvoted
}

// Envelope is a message for one peer, or with no To for all.
type Envelope struct {
	To      peer.ID
	Message Message
}

// Outvoted names the form that won, and who holds which.
type Outvoted struct {
	Spec            Hash
	Winners, Losers []peer.ID
}

// Machine is one peer's state in one job. It is not safe for concurrent use.
type Machine struct {
	job    string
	timing Timing
	now    time.Duration
	out    Actions

	me       Status // Seq lags until Advance publishes it
	lineage  lineage
	head     *Manifest // of lineage
	lost     bool
	accepted *Manifest // me.Vote.Value
	method   Method
	forgot   int
	// witnessed is set once this process has committed a head itself, which
	// proves that no earlier process used that head's first attempt.
	witnessed bool
	// spent says that a goodbye may have been sent for this life.
	spent bool

	links    map[peer.ID][]peer.ID
	statuses map[peer.ID]*Status
	peers    []peer.ID        // the sorted keys of statuses
	absent   map[peer.ID]bool // members that no longer announce the job
	foreign  []string         // IDs of other jobs of this name, which do not fit this one
	suspects suspects

	slot    slot
	work    *Task // this peer's part in the newest plan that it follows
	catchUp *Task
	// retryFetch holds back the next catch-up after one that failed.
	retryFetch time.Duration

	published Status
	told      peer.ID // the proposer that has been sent the published status
	nextBeat  time.Duration
	unsaved   bool
	loud      bool // the next status is for everyone, not just the proposer
}

// slot is the state that ends with the round.
type slot struct {
	attempt  *attempt
	failures int
	retry    time.Duration
	// quiet is since when a round could have started, with no word from its proposer.
	quiet since
	// quorum is since when a quorum has offered, and barrier since when the
	// round has waited for barriers.
	quorum, barrier since
	// split is since when this founder has been on the losing side of a tie.
	split  since
	void   []Contributor
	notice Hash // the next roster that was last passed to a barrier
	// idle is since when no selected trainer has offered, and widened how often
	// that has lasted a Wait. called are those that the proposer last called on.
	idle    since
	widened int
	called  []peer.ID
	// full is since when enough updates for an asynchronous round are in.
	full since
	// unheard is since when a seat's peer has been a member that says nothing.
	unheard since
}

// since measures how long a condition has held without a break.
type since struct {
	held bool
	from time.Duration
}

func (s *since) track(holds bool, now time.Duration) time.Duration {
	if !holds || !s.held {
		*s = since{held: holds, from: now}
	}
	return now - s.from
}

// New returns a machine that only serves and carries, until Join. The head of
// history and accepted are the manifests that saved names, whose models must be stored.
// boot should exceed that of any earlier process, even one whose state is lost.
func New(self peer.ID, job string, timing Timing, boot uint64, saved Saved, history History, accepted *Manifest) *Machine {
	m := &Machine{
		job: job, timing: timing, accepted: accepted, forgot: saved.Forgot, lost: saved.Lost,
		me: Status{
			Peer: self, Boot: max(boot, saved.Boot+1), Life: saved.Life,
			Vote: saved.Vote, Policy: Policy{Last: saved.Last},
		},
		links:    map[peer.ID][]peer.ID{self: nil},
		statuses: map[peer.ID]*Status{},
		absent:   map[peer.ID]bool{},
		// No status may be sent under a boot number that a restart could fall below.
		unsaved: history != nil || saved.Life != 0,
	}
	m.setLineage(lineage{slices.Clip(history), saved.Anchor})
	if saved.Left {
		m.me.Role, m.spent = Left, true
	}
	m.put(&m.me)
	for _, s := range saved.Goodbyes {
		m.put(&s)
	}
	return m
}

// Head is the newest committed manifest whose model this peer stores, or nil.
func (m *Machine) Head() *Manifest { return m.head }

// History is the rounds that lead to the head.
func (m *Machine) History() History { return m.lineage.History }

// Accepted is the manifest that this peer has acknowledged since, or nil.
func (m *Machine) Accepted() *Manifest { return m.accepted }

// Role is this peer's part in the job.
func (m *Machine) Role() Role { return m.me.Role }

// Join makes this peer a trainer. founder counts only if the job is new.
func (m *Machine) Join(policy Policy, founder Founder, method Method) {
	if m.spent || m.me.Life == 0 {
		m.me.Life, m.spent = max(m.me.Life+1, m.me.Boot), false
	}
	m.me.Role, m.me.Policy, m.method = Trainer, policy, method
	if m.head == nil {
		for _, s := range m.statuses {
			if s.Founder != nil && s != &m.me {
				founder.Arrival = max(founder.Arrival, s.Founder.Arrival+1)
			}
		}
		m.me.Founder, m.slot.split = &founder, since{}
	}
	m.unsaved = true
	m.hail()
}

// Leave says goodbye. When a whole job has finished the seats stay as they are,
// so that any majority can resume it.
func (m *Machine) Leave() {
	if m.me.Role != Trainer {
		return
	}
	over := m.finished(&m.me) && !slices.ContainsFunc(m.trainers(), func(s *Status) bool { return !m.finished(s) })
	m.Halt()
	if m.unsaved = true; !over {
		m.me.Role, m.spent, m.loud = Left, true, true
	}
}

// Halt stops training and voting without a goodbye, as a crash would. It is for
// a peer that can no longer store anything.
func (m *Machine) Halt() {
	m.Withdraw()
	if m.work != nil && m.work.Receives {
		m.abandon(m.work)
	}
	m.stop(m.catchUp)
	m.me.Role, m.me.Founder, m.me.Holding, m.slot.attempt, m.catchUp = Holder, nil, false, nil, nil
	m.unsaved = false
	m.hail()
}

// Revert goes back to what was last saved, so that no peer counts on a vote or a
// head that a restart would not find.
func (m *Machine) Revert(saved Saved, history History, accepted *Manifest) {
	m.setLineage(lineage{slices.Clip(history), saved.Anchor})
	m.accepted, m.slot, m.witnessed = accepted, slot{}, false
	m.me.Vote, m.me.Decided, m.me.DecidedByFew = saved.Vote, Hash{}, false
}

// Shun ignores the peers of another job that has this one's name and a longer
// history, but a layout or settings that this job's trainers cannot adopt.
func (m *Machine) Shun(jobID string) {
	const remembered = 16
	if jobID != m.me.Head.JobID {
		m.foreign = append(m.foreign[max(0, len(m.foreign)-remembered):], jobID)
	}
}

// Offer says that the driver holds an update to the head's model.
func (m *Machine) Offer(o Offer) {
	m.me.Offer, m.slot.notice = &o, Hash{}
}

// Withdraw takes the offer back, and stops any task that reads its update.
func (m *Machine) Withdraw() {
	if m.me.Offer != nil && m.work != nil && m.work.Contributes {
		m.abandon(m.work)
	}
	m.me.Offer = nil
}

// Clear says that the user's barrier has run for the next roster.
func (m *Machine) Clear(next []peer.ID) {
	if hash := rosterHash(next); hash == m.slot.notice {
		m.me.Cleared = hash
	}
}

// hail sends the next status to everyone at once, where that is cheap. If every
// peer of a large network did, the traffic would grow with its square, so there
// the status waits for the announcement.
func (m *Machine) hail() {
	const small = 32
	m.loud = m.loud || len(m.links) <= small
}

// SetLinks gives the members that take part in federation, and the neighbors of
// each among them. The machine keeps the map, and does not change it.
func (m *Machine) SetLinks(links map[peer.ID][]peer.ID) { m.links = links }

// Dropped says that a member's announcement no longer mentions the job.
func (m *Machine) Dropped(p peer.ID) {
	if m.statuses[p] != nil {
		m.absent[p] = true
	}
}

// Announced takes the status on a member's announcement. The node orders those
// across restarts, even where a clock that jumped back has lowered Boot.
func (m *Machine) Announced(s *Status) {
	if old := m.statuses[s.Peer]; old != nil && old != &m.me && old.Boot != s.Boot {
		m.put(&Status{Peer: s.Peer})
	}
	m.hear(s.Peer, s)
}

// Receive takes a message that has passed Check.
func (m *Machine) Receive(from peer.ID, msg Message) {
	switch {
	case msg.Status != nil:
		m.hear(from, msg.Status)
	case msg.Plan != nil && from == msg.Plan.Ballot.Proposer:
		m.follow(msg.Plan)
	case msg.Report != nil:
		m.noteReport(from, msg.Report)
	case msg.Notice != nil:
		m.heed(msg.Notice)
	}
}

func (m *Machine) hear(from peer.ID, s *Status) {
	old := m.statuses[s.Peer]
	// Only a goodbye is passed on by others, as its author may be gone.
	if s.Peer == m.me.Peer || from != s.Peer && !m.vacated(s) || old != nil && old.newer(s) {
		return
	}
	if from == s.Peer {
		delete(m.absent, s.Peer)
	}
	if old != nil && !s.newer(old) {
		return
	}
	m.put(s)
	if m.me.Role != Trainer {
		return
	}
	if m.vacated(s) && (old == nil || !m.vacated(old)) {
		m.unsaved = true
	}
	if m.slot.quiet.held && s.Leading && m.current(s) && s.Peer == m.proposer() {
		m.slot.quiet = since{}
	}
}

func (m *Machine) put(s *Status) {
	if i, ok := slices.BinarySearch(m.peers, s.Peer); !ok {
		m.peers = slices.Insert(m.peers, i, s.Peer)
	}
	m.statuses[s.Peer] = s
}

// Advance applies the rules at time now, which never decreases, and returns
// what is to be done. Call it after each batch of events, and a few times a Beat.
func (m *Machine) Advance(now time.Duration) Actions {
	m.resume(now)
	beat := now >= m.nextBeat
	if beat {
		m.nextBeat = now + m.timing.Beat
		m.suspects.expire(now)
		m.prune()
	}
	m.updateAnchor()
	if m.me.Role == Trainer {
		m.learn()
		m.fetchNewer()
		m.promise()
		m.lead(beat)
		m.learn() // a quorum of one needs no further event
	}
	m.tend(beat)
	m.publish(beat)
	out := m.out
	m.out = Actions{}
	return out
}

// resume moves the clock. A peer that was itself frozen or starved has heard
// nothing through no fault of the others, so its time-outs start afresh.
func (m *Machine) resume(now time.Duration) {
	if now-m.now > 2*m.timing.Beat {
		m.slot.quiet = since{}
		if a := m.slot.attempt; a != nil {
			a.progress = now
		}
		if m.work != nil {
			m.work.progress = now
		}
	}
	m.now = now
}

// prune forgets peers that are neither members nor in the roster.
func (m *Machine) prune() {
	m.peers = slices.DeleteFunc(m.peers, func(p peer.ID) bool {
		_, member := m.links[p]
		if _, seated := m.head.Seat(p); member || seated || p == m.me.Peer {
			return false
		}
		if _, seated := m.accepted.Seat(p); seated {
			return false
		}
		delete(m.statuses, p)
		delete(m.absent, p)
		return true
	})
}

func sortedKeys[K cmp.Ordered, V any](set map[K]V) []K { return slices.Sorted(maps.Keys(set)) }
