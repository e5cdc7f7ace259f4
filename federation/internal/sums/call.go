package sums

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/weights"
)

// ErrMissed is exported by package federation, which says what it means.
var ErrMissed = errors.New("the sum was missed")

// ErrOverflow means that a total is beyond the range of its type.
var ErrOverflow = errors.New("overflow")

// Call is one site's request for a sum.
type Call struct {
	// Base, Round and Count are as in Key.
	Base         codec.Hash
	Round, Count int
	// Roster is that of Round, and Seat this peer's term in it, or 0.
	Roster []peer.ID
	Seat   uint64
	// Sites, if set, must all contribute. They include the roster, and this peer.
	Sites  []peer.ID
	Secure bool
	// Noise is zero for an exact sum.
	Noise Noise
	// Wait and MinPeers are as for a round.
	Wait     time.Duration
	MinPeers int
	// Numbers has passed Check, and is read until Done is called.
	Numbers lanes.Numbers
	// Done is called once, and must not block.
	Done func(Outcome)
}

// Outcome is what a call gave. Nobody changes it.
type Outcome struct {
	Total        lanes.Numbers
	Contributors []peer.ID
	Err          error
	// Counts says that the sum is over for all sites, even if with an error. Otherwise the
	// next call is for the same sum.
	Counts bool
}

// session is the state that lasts while a program holds the job.
type session struct {
	inSession bool
	nonce     nonce
	// reached is the latest sum that it has called, and offered the latest under nonce.
	reached Key
	offered given
	// standing is the contributors of the last sum of every site. While they stay the
	// same, a caller knows the plan without being told.
	standing []caller
}

// call is one pass of a Call.
type call struct {
	*Call
	id          uint64
	key         Key
	terms       terms
	fingerprint fingerprint
	// secret gives the noise for each plan.
	secret [32]byte
	// changed and barred are as in a report.
	changed, barred bool

	leader peer.ID
	// part is for plan, the last one under which this call has given its numbers.
	plan *plan
	part *part
	// due has the large fields of a report that is to be sent.
	due        *report
	reportedAt time.Duration
	waiting    string
}

// Open starts a session, after the last has been closed.
func (m *Machine) Open() {
	m.session = session{inSession: true}
	m.fill(m.nonce[:])
	m.cache.keepFinal()
	if v := m.record.Votes.Accepted; v != nil && !v.Value.Terms.Secure {
		m.record.Votes = votes{}
	}
}

// Close ends the session, and with cause its call.
func (m *Machine) Close(cause error) {
	m.fail(cause)
	m.session = session{}
	m.nextKeep = 0
}

// Begin starts a call, in a session that is in no other.
func (m *Machine) Begin(c *Call) {
	t := terms{Sites: c.Roster, Secure: c.Secure, Layout: c.Numbers.Layout(), Noise: c.Noise}
	if c.Sites != nil {
		t.Sites, t.Every = c.Sites, true
	}
	m.saveFailed = false
	m.pass(c, Key{Base: c.Base, Round: c.Round, Count: c.Count}, t)
}

func (m *Machine) pass(from *Call, k Key, t terms) {
	// Without a secret, the fingerprints of a job that keeps no record outlast a restart.
	var secret []byte
	if t.Secure {
		secret = m.record.Secret[:]
	}
	c := &call{Call: from, id: m.draw(), key: k, terms: t, due: &report{}}
	if t.Noise == (Noise{}) {
		c.fingerprint = fingerprint(keyed(secret, "numbers", k, from.Numbers))
	} else {
		// A fingerprint would tell whether two samples gave the same numbers. A random one
		// also has a repeated call draw a new nonce, as it must for its new noise.
		m.fill(c.fingerprint[:])
		m.fill(c.secret[:])
	}
	m.call, m.reached = c, k
	if r := m.known(k); r != nil {
		m.finish(r)
		return
	}
	this := given{k, c.fingerprint}
	if m.offered != this && m.offered != (given{}) && !m.offered.Key.before(k) {
		m.fill(m.nonce[:])
		m.standing = nil
	}
	m.offered = this
	switch whole := m.record.whole(from); {
	case !t.Secure:
	case t.Every:
		c.changed = !whole && !m.proven || m.record.mayHaveGivenOther(this)
	default:
		c.barred = !whole || m.record.mayHaveVoted(k)
	}
	if p := (&plan{Contributors: m.standing}); t.Every && m.fits(c, p) {
		m.give(c, p)
	}
}

// Cancel cuts a call short, unless it is over.
func (m *Machine) Cancel(c *Call, cause error) {
	if m.call != nil && m.call.Call == c {
		m.fail(cause)
	}
}

// Waiting says what the call under way waits for: after a beat, also for whom.
func (m *Machine) Waiting() string {
	if m.call == nil {
		return ""
	}
	return cmp.Or(m.call.waiting, m.call.key.String())
}

// fail ends the call, if there is one, for this site alone.
func (m *Machine) fail(err error) {
	if c := m.call; c != nil {
		if m.call = nil; c.leader != "" {
			m.answer(c.leader, c.key)
		}
		c.Done(Outcome{Err: err})
	}
}

// finish ends a pass with the result of its sum.
func (m *Machine) finish(r *result) {
	c := m.call
	m.call = nil
	if r.final() {
		m.unkept = m.totals.add(r) || m.unkept
	}
	if c.terms.Every && c.part != nil && c.part.Plan == r.Plan {
		m.standing, m.proven, m.record.Given = c.plan.Contributors, true, &given{c.key, c.fingerprint}
	}
	switch at, included := slices.BinarySearch(r.Contributors, m.self); {
	case r.Mismatch != "":
		c.Done(Outcome{Err: fmt.Errorf("%w: %s", weights.ErrMismatch, printable(r.Mismatch)), Counts: true})
	case included && r.Fingerprints[at] != c.fingerprint && c.Noise == Noise{}:
		c.Done(Outcome{Err: fmt.Errorf("%w: %s was made with other numbers from this site, or the site has lost the job's folder since; %s", weights.ErrMismatch, c.key, remedyForOtherNumbers(r))})
	case r.Every != c.terms.Every:
		c.Done(Outcome{Err: fmt.Errorf("%w: %w", weights.ErrMismatch, c.terms.diff(&terms{Every: r.Every}, "here", "on the others")), Counts: true})
	case r.Overflow != "":
		c.Done(Outcome{Err: fmt.Errorf("%w: %s", ErrOverflow, printable(r.Overflow)), Counts: true})
	case r.Unfit:
		// The same contributors, or whoever made the first total useless to the others
		// could subtract it from the second.
		k, t := c.key, c.terms
		k.Wide, t.Sites, t.Every = true, r.Contributors, true
		m.pass(c.Call, k, t)
	default:
		if err := c.terms.Layout.Diff(r.Total.Layout(), "here", "on "+round.Names(r.Contributors)); err != nil {
			c.Done(Outcome{Err: fmt.Errorf("%w: %w", weights.ErrMismatch, err), Counts: true})
			return
		}
		c.Done(Outcome{Total: r.Total, Contributors: r.Contributors, Counts: true})
	}
}

func remedyForOtherNumbers(r *result) string {
	if r.final() {
		return "a second total would give away the difference, so give the same numbers or use another job name"
	}
	return "give the same numbers, or stop every site and then start them again"
}

// String names the sum for people.
func (k Key) String() string { return fmt.Sprintf("sum %d after round %d", k.Count+1, k.Round) }

// diff names the first thing in which t, which is here, differs from o, which is there.
func (t *terms) diff(o *terms, here, there string) error {
	switch {
	case t.Every && !o.Every:
		return fmt.Errorf("the sum requires every site %s, and not %s", here, there)
	case o.Every && !t.Every:
		return o.diff(t, there, here)
	case t.Noise.Clip != o.Noise.Clip:
		return fmt.Errorf("the clip is %v %s and %v %s", t.Noise.Clip, here, o.Noise.Clip, there)
	case t.Noise != o.Noise:
		return fmt.Errorf("the noise is %v %s and %v %s", t.Noise.Multiplier, here, o.Noise.Multiplier, there)
	case t.Secure != o.Secure || !slices.Equal(t.Sites, o.Sites):
		return fmt.Errorf("the job is another %s than %s", here, there)
	}
	return t.Layout.Diff(o.Layout, here, there)
}

func (m *Machine) caller() caller { return caller{m.self, m.party.Public, m.nonce} }

// report keeps the leader up to date with the call.
func (m *Machine) report() {
	c := m.call
	if c == nil {
		return
	}
	if old := slices.DeleteFunc(slices.Clone(m.view.Outdated), func(p peer.ID) bool { return !has(c.terms.Sites, p) }); len(old) > 0 {
		m.fail(fmt.Errorf("%w: upgrade %s, whose p2pnode is too old for sums", weights.ErrMismatch, round.Names(old)))
		return
	}
	leader := m.self
	if i := slices.IndexFunc(c.Roster, func(p peer.ID) bool { return has(m.view.Trainers, p) && has(c.terms.Sites, p) }); i >= 0 {
		leader = c.Roster[i]
	}
	if leader != c.leader {
		if c.leader != "" {
			c.due = &report{} // shares are boxed for one leader
		}
		c.leader = leader
	}
	if c.due == nil && m.now-c.reportedAt >= m.timing.Beat {
		if c.due = (&report{Repeat: true}); c.waiting == "" {
			c.waiting = fmt.Sprintf("%s: word from %s", c.key, round.Names([]peer.ID{leader}))
		}
	}
	if c.due == nil || m.unsaved || m.saving {
		return
	}
	r := c.due
	r.Caller, r.Terms, r.Fingerprint, r.Wait, r.MinPeers = m.caller(), c.terms, c.fingerprint, c.Wait, c.MinPeers
	r.Changed, r.Barred, r.Call = c.changed, c.barred, c.id
	if v := m.record.Votes; v.Key == c.key && !c.barred && !c.terms.Every {
		if r.Promised = v.Promised; v.Accepted != nil {
			r.Accepted = v.Accepted.Ballot
		}
	}
	c.due, c.reportedAt = nil, m.now
	m.send(leader, &Message{Key: c.key, Report: r}, r.Repeat)
}

// reply is the report that is to be sent next.
func (c *call) reply() *report {
	if c.due == nil {
		c.due = &report{}
	}
	c.due.Repeat = false
	return c.due
}

func (m *Machine) receiveAsk(k Key, a *ask) {
	if r := m.known(k, a.For...); r != nil {
		m.deliver(r, a.Leader, true)
	} else if c := m.call; c != nil && c.key == k && c.leader == a.Leader.Peer {
		c.reply()
	} else {
		m.answer(a.Leader.Peer, k)
	}
}

func (m *Machine) answer(to peer.ID, k Key) {
	passed := k.Round < m.view.Past || m.inSession && k.before(m.reached)
	m.send(to, &Message{Key: k, Answer: &answer{m.party.Public, has(m.view.Trainers, m.self), passed}}, false)
}

func (m *Machine) receiveNotice(c *call, n *notice) {
	if n.Missed {
		m.fail(fmt.Errorf("%w: %s", ErrMissed, printable(n.Text)))
	} else {
		c.waiting = printable(n.Text)
	}
}
