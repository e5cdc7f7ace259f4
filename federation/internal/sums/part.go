package sums

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/weights"
)

// MinSecure is the fewest contributors to a secure sum. Of two, each could read the
// other's numbers from the total.
const MinSecure = 3

func peersOf(callers []caller) []peer.ID {
	peers := make([]peer.ID, len(callers))
	for i, c := range callers {
		peers[i] = c.Peer
	}
	return peers
}

// fits reports whether this site may give its numbers under a plan.
func (m *Machine) fits(c *call, p *plan) bool {
	peers, sites := peersOf(p.Contributors), c.terms.Sites
	switch {
	case !slices.Contains(p.Contributors, m.caller()), c.terms.tooFew(), c.terms.tooMany():
		return false
	case c.terms.Every:
		return slices.Equal(peers, sites) && p.Ballot == ballot{} && p.Holders == nil
	case c.terms.Secure && (len(p.Holders) != len(sites) || len(peers) < max(MinSecure, quorum.Majority(len(sites)))):
		return false
	}
	return !slices.ContainsFunc(peers, func(p peer.ID) bool { return !has(sites, p) })
}

func (m *Machine) receivePlan(c *call, p *plan) {
	switch {
	case c.terms.Every:
		if !m.fits(c, p) {
			return
		}
		for i, other := range p.Contributors {
			// Either plan may be the later one, since messages overtake one another.
			if c.plan != nil && c.plan.Contributors[i] != other && (has(p.Changed, other.Peer) || has(c.plan.Changed, other.Peer)) {
				m.standing = nil
				m.fail(fmt.Errorf("%w: %s has called %s again, perhaps with other numbers, and a second total would give away the difference; to accept that, call it again",
					weights.ErrMismatch, round.Names([]peer.ID{other.Peer}), c.key))
				return
			}
		}
		m.give(c, p)
	case !m.promise(c, p.Ballot):
	case m.record.Votes.Accepted != nil:
		c.reply().Vote = m.record.Votes.Accepted
	case m.fits(c, p):
		m.give(c, p)
	}
}

// promise reports whether this site may vote under a ballot, and then rules out all lower.
func (m *Machine) promise(c *call, b ballot) bool {
	v := &m.record.Votes
	if c.barred || c.terms.Every || b.Attempt == 0 || !has(c.terms.Sites, m.self) {
		return false
	}
	if v.Key != c.key {
		*v = votes{Key: c.key}
	}
	if c.reply(); v.Promised != b && !v.Promised.rulesOut(b) {
		binding := b.Attempt > firstAttempt || c.terms.Sites[0] == m.self
		v.Promised, m.unsaved = b, m.unsaved || c.terms.Secure && binding
	}
	return v.Promised == b
}

func (m *Machine) receiveAccept(c *call, proposed *vote) {
	if v := &m.record.Votes; m.promise(c, proposed.Ballot) && (v.Accepted == nil || v.Accepted.Ballot != proposed.Ballot) {
		v.Accepted, m.unsaved = proposed, m.unsaved || c.terms.Secure
	}
}

func (m *Machine) receiveOpen(c *call, o *open) {
	v := m.record.Votes
	if v.Key != c.key || v.Accepted == nil {
		return
	}
	a := v.Accepted.Value.attempt(c.key)
	if a.ID != o.Plan {
		return
	}
	// There are none if the leader did not know this site's key when it made the plan.
	held, err := a.Shares(m.party, v.Accepted.Value.Envelopes)
	if err == nil {
		held, err = m.party.Box(o.For, c.key.context("shares"), held, m.random)
	}
	if err == nil {
		c.reply().Shares = &shares{o.Plan, held}
	}
}

// give has the call send its numbers under a plan that fits.
func (m *Machine) give(c *call, p *plan) {
	if id := p.id(c.key, &c.terms); c.part == nil || c.part.Plan != id {
		made, err := m.encode(c, p.attempt(id))
		if err != nil {
			m.fail(err)
			return
		}
		c.plan, c.part = p, made
	}
	if c.terms.Secure && c.terms.Every && m.record.give(given{c.key, c.fingerprint}, c.changed) {
		m.unsaved = true
	}
	c.reply().Part = c.part
}

func (m *Machine) encode(c *call, a *secure.Attempt) (*part, error) {
	f, numbers := c.terms.format(c.key), c.Numbers
	if c.Noise != (Noise{}) {
		numbers = c.Noise.addTo(numbers, len(a.Contributors), [32]byte(keyed(c.secret[:], "noise", a.ID)))
	}
	data, err := f.Encode(numbers, m.random)
	p := &part{Plan: a.ID, Data: data}
	if err != nil || !c.terms.Secure {
		return p, err
	}
	mask, err := a.Masks(m.party, "sum")
	if err != nil {
		return nil, err
	}
	var cover secure.Mask
	if c.terms.Every {
		p.Envelope = make([]byte, a.VeilSize())
		cover, err = a.Veil(m.party, p.Envelope, m.random)
	} else {
		all := make([]byte, a.EnvelopesSize())
		cover, err = m.seal(a, m.party, all, m.random)
		p.Envelope = slices.Clone(envelopeOf(a, slices.Index(a.Contributors, m.party.Public), all))
	}
	if cover == nil {
		p.Envelope = nil
	}
	apply(f, append(mask, cover...), p.Data)
	return p, err
}

// envelopeOf returns a contributor's place among the envelopes, which is empty unless it seals.
func envelopeOf(a *secure.Attempt, contributor int, all []byte) []byte {
	sealers := a.Sealers()
	at, size := slices.Index(sealers, contributor), len(all)/len(sealers)
	if at < 0 {
		return nil
	}
	return all[at*size:][:size]
}

func apply(f lanes.Format, mask secure.Mask, data []byte) {
	f.Runs(func(from, to, width int) { mask.Apply(data[from:to], from, width) })
}
