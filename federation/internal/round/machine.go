package round

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/secure"
)

// Timing holds the two durations from which all time-outs follow.
type Timing struct {
	// Beat is how often a message that still matters is repeated.
	Beat time.Duration
	// Stall is how long an attempt may go without any progress on any peer.
	Stall time.Duration
}

// Actions is what the engine must do.
type Actions struct {
	// Stop lists tasks to cancel. Whatever they still report is ignored.
	Stop []*Task
	// Save must be written before anything below is done and before the next Advance,
	// and the vote in it must be on stable storage. If that fails, the engine drops
	// the other actions, and calls Revert and Halt.
	Save *Record

	// Announce replaces the status that rides on this peer's announcement.
	Announce *Status
	Send     []Envelope
	// Commit is the new head. It ends this peer's offer, counted or not.
	Commit *Manifest
	// Dropped is the old head, if the new one's history does not lead through it.
	Dropped *Manifest
	// Start lists tasks to run, unless they are Over by then.
	Start []*Task
	// Void says that this peer's offer ended because nobody had samples.
	Void bool
	// Barrier is a next roster for which the engine runs the user's barrier,
	// and then calls Clear.
	Barrier []peer.ID
	// Outvoted says that a new job will not start in this trainer's form.
	Outvoted *Outvoted
	// Refusals are those of other trainers that this one has just learned of.
	Refusals []Refusal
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
	now    time.Duration // never decreases
	out    Actions       // gathered since the last Advance
	method Method

	// me is this peer's status. Its Seq lags until Advance publishes it.
	me Status
	// lineage ends in head, which me.Head names. Only setLineage changes the three.
	lineage lineage
	head    *Manifest
	// accepted is the manifest that me.Vote names. Its parent is head.
	accepted *Manifest
	// These are as in Saved.
	forgotBefore int
	left, lost   bool
	keptFor      Peers
	// keeper says that this peer has fetched head only for keptFor.
	keeper bool
	// unsaved says that something which Record holds has changed since the last Save.
	unsaved bool
	// voteUnsaved says that me.Vote is among that. Until it is on disk, not even this
	// peer may count it.
	voteUnsaved bool
	// doubted says that me must not be shown in full: see Doubt.
	doubted bool
	// firstUnused is a round from which on this peer has never used the first attempt,
	// in this process or any other. It only grows.
	firstUnused int
	// resumed says that this process found the job on disk, so a seat may be long gone.
	resumed bool

	links  map[peer.ID][]peer.ID
	levels map[peer.ID]Level
	reach  int // caches how many of them links lead to, or is 0
	// statuses has the newest of each peer, me included, and peers the same in order.
	statuses map[peer.ID]*Status
	peers    []*Status
	absent   map[peer.ID]bool // members that no longer announce the job
	foreign  []string         // IDs of other jobs of this name, which do not fit this one
	refusals []Refusal
	// settled has those of peers whose announcements are known to have caught up: one has
	// mentioned the job, or the peer has ceased to be a member.
	settled map[peer.ID]bool
	// exclusions is replaced, and never changed.
	exclusions []Exclusion
	// outsiders has the newest status of each member that the job's sites leave out.
	outsiders map[peer.ID]*Status
	rivalry   rivalry
	// unserved lists former trainers that are not known to have the job's last round.
	unserved Peers
	leaving  bool
	declined string // the ID of a job
	suspects suspects

	open openRound
	// work is this peer's part in the newest plan that it follows, and catchUp a fetch
	// that no plan asks for. retryFetch holds that back after one that failed.
	work, catchUp *Task
	retryFetch    time.Duration
	// key is as in Saved. opening opens accepted, once that is chosen, and retryOpening
	// holds it back after one that failed.
	key          secure.PrivateKey
	party        *secure.Party
	opening      *Task
	retryOpening time.Duration

	published Status
	sentTo    peer.ID // the proposer that has been sent the published status
	toAll     bool    // the next status is for everyone, not just the proposer
	nextBeat  time.Duration
}

// openRound is the state that ends with the round being decided.
type openRound struct {
	// attempt is set while this peer proposes. Its ballot is the one promised.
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
	// unheard is since when word of a seat has been on its way.
	unheard since
	// masked is the last ballot under which this peer has masked an update.
	masked Ballot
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

// New returns a machine that only serves and carries, until Join. epoch should exceed
// that of any earlier process, even one whose record is lost.
func New(self peer.ID, job string, timing Timing, epoch uint64, r Record) *Machine {
	m := &Machine{
		job: job, timing: timing, forgotBefore: r.Saved.ForgotBefore, lost: r.Saved.Lost,
		me:       Status{Peer: self, Epoch: max(epoch, r.Saved.Epoch+1), Policy: Policy{Last: r.Saved.Last}},
		links:    map[peer.ID][]peer.ID{self: nil},
		statuses: map[peer.ID]*Status{},
		absent:   map[peer.ID]bool{},
		settled:  map[peer.ID]bool{},
		resumed:  r.History != nil,
		// An earlier process may have committed the round that it last voted in, and
		// proposed the next.
		firstUnused: max(r.Reached()+1, r.Saved.ForgotBefore) + 1,
		// No status may be sent under an epoch that a restart could fall below.
		unsaved: r.History != nil || r.Saved.Term != 0,
	}
	if m.Revert(r); m.left {
		m.me.Role = Left
	}
	m.put(&m.me)
	for _, s := range r.Saved.Goodbyes {
		m.put(&s)
	}
	return m
}

// Head is the newest committed manifest whose model this peer stores, or nil.
func (m *Machine) Head() *Manifest { return m.head }

// History is the rounds that lead to the head.
func (m *Machine) History() History { return m.lineage.History }

// Accepted is the manifest that this peer has voted for since, or nil.
func (m *Machine) Accepted() *Manifest { return m.accepted }

// Seated reports whether the head's roster has this peer, in its present term.
func (m *Machine) Seated() bool { return m.seated(&m.me) }

// Join makes this peer a trainer. founder counts only if the job is new.
func (m *Machine) Join(policy Policy, founder Founder, method Method) {
	if m.left || m.me.Term == 0 {
		m.me.Term, m.left = max(m.me.Term+1, m.me.Epoch), false
	}
	m.me.Role, m.me.Policy, m.me.Refused, m.method, m.keptFor = Trainer, policy, "", method, nil
	m.me.Ended, m.me.Disk = nil, ""
	m.noteRefusal(&m.me)
	m.expelOutsiders()
	if t := m.catchUp; t != nil && t.KeepFor != nil {
		m.stop(t)
		m.catchUp = nil
	}
	if m.head == nil {
		for _, s := range m.peers {
			if s.Founder != nil && s != &m.me {
				founder.Arrival = max(founder.Arrival, s.Founder.Arrival+1)
			}
		}
		m.me.Founder, m.open.split = &founder, since{}
	}
	m.unsaved = true
	m.tellAllIfCheap()
}

// Leave says goodbye. When a whole job has finished the seats stay as they are,
// so that any majority can resume it.
func (m *Machine) Leave() {
	if m.me.Role != Trainer {
		return
	}
	over := m.finished(&m.me) && m.allFinished()
	m.Halt()
	if m.unsaved = true; !over && m.maySayGoodbye() {
		m.me.Role, m.left, m.toAll = Left, true, true
	}
}

// Halt stops training and voting without a goodbye, as a crash would.
func (m *Machine) Halt() {
	m.Withdraw()
	if m.work != nil && m.work.Receives {
		m.abandon(m.work)
	}
	m.stop(m.catchUp)
	m.stopOpening()
	m.me.Role, m.me.Founder, m.me.Holding, m.open.attempt, m.catchUp = Holder, nil, false, nil, nil
	if m.left {
		m.me.Role = Left
	}
	if m.me.Term == 0 {
		m.retryFetch = m.now + m.timing.Stall // its disk has failed to keep a round
	}
	m.tellAllIfCheap()
}

// Offer says that the engine holds an update to the head's model.
func (m *Machine) Offer(o Offer) {
	m.me.Offer, m.open.notice = &o, Hash{}
}

// Withdraw takes the offer back, and stops any task that reads its update. The round
// may still count it, if the sum has got far enough.
func (m *Machine) Withdraw() {
	if m.me.Offer != nil && m.work != nil && m.work.Contributes {
		m.abandon(m.work)
	}
	m.me.Offer = nil
}

// Clear says that the user's barrier has run for the next roster.
func (m *Machine) Clear(next []peer.ID) {
	if hash := rosterHash(next); hash == m.open.notice {
		m.me.Cleared = hash
	}
}

// Receive takes a message that has passed Check.
func (m *Machine) Receive(from peer.ID, msg Message) {
	switch {
	case msg.Status != nil:
		m.receiveStatus(from, msg.Status)
	case msg.Plan != nil && m.method.Admits(from) && from == msg.Plan.Ballot.Proposer:
		m.receivePlan(msg.Plan)
	case msg.Report != nil:
		m.receiveReport(from, msg.Report)
	case msg.Notice != nil && m.method.Admits(from):
		m.receiveNotice(msg.Notice)
	}
}

// Advance applies the rules at time now, which never decreases, and returns
// what is to be done. Call it after each batch of events and each Save, and a few
// times a Beat.
func (m *Machine) Advance(now time.Duration) Actions {
	m.setClock(now)
	beat := now >= m.nextBeat
	if beat {
		m.nextBeat = now + m.timing.Beat
		m.suspects.expire(now)
		m.prune()
	}
	m.updateAnchor()
	m.hearOfFinal()
	if m.me.Role == Trainer {
		m.learn()
		m.fetchNewer()
		m.promise()
		m.lead(beat)
	} else if m.me.Term == 0 {
		m.keepForMissed()
		m.noteEnded()
	}
	m.superviseWork(beat)
	m.publish(beat)
	out := m.out
	m.out = Actions{}
	return out
}

// setClock moves the time on. A peer that was itself frozen or starved has heard
// nothing through no fault of the others, so its time-outs start afresh.
func (m *Machine) setClock(now time.Duration) {
	if now-m.now > 2*m.timing.Beat {
		m.open.quiet = since{}
		if a := m.open.attempt; a != nil {
			a.progress = now
		}
		if m.work != nil {
			m.work.progress = now
		}
	}
	m.now = now
}

func sortedKeys[K cmp.Ordered, V any](set map[K]V) []K { return slices.Sorted(maps.Keys(set)) }
