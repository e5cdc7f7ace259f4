package sums

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// attempt is a leader's try at a sum that allows drop-outs.
type attempt struct {
	terms *terms
	plan  *plan
	id    codec.Hash
	began time.Duration

	// proposal is set once the promises are in, and sealed is its value's attempt.
	proposal *vote
	sealed   *secure.Attempt
	accepted map[peer.ID]bool
	chosen   bool
	// shares is by the holder's place among the sites.
	shares map[int][]byte
}

// leadVote leads a sum that allows drop-outs. The package's comment says why it is safe.
func (m *Machine) leadVote(g *gathering, r *roll) {
	if g.attempt != nil && m.spoiled(g, r) {
		g.attempt = nil
	}
	if g.attempt == nil && (!r.ready || !m.propose(g, r)) {
		return
	}
	a := g.attempt
	if a.proposal == nil {
		a.settleOnValue(g, r)
	}
	for _, e := range r.voters {
		if a.proposal != nil && e.Accepted == a.plan.Ballot {
			a.accepted[e.Caller.Peer] = true
		}
	}
	if a.chosen = a.chosen || len(a.accepted) >= r.need; a.chosen {
		if unseal, ok := m.unseal(g, r); ok {
			m.conclude(g, g.decode(a.proposal.Value, a.sealed.ID, unseal))
			return
		}
		if lost := a.keyless(g, r); len(r.awaited) == 0 && len(r.terms.Sites)-len(lost) < a.sealed.Threshold() {
			m.giveUp(g, r, fmt.Sprintf("%s is sealed, and cannot be opened without keys that %s cannot give; go on to the next round, or use another job name", g.key, round.Names(lost)))
			return
		}
	}
	for _, e := range r.voters {
		switch {
		case a.proposal == nil && a.lacks(e):
			m.tell(g, e, order{"plan", a.id}, Message{Plan: a.plan})
		case a.proposal != nil && e.Accepted != a.plan.Ballot:
			m.tell(g, e, order{"accept", a.id}, Message{Accept: a.proposal})
		case a.chosen && (e.Shares == nil || e.Shares.Plan != a.sealed.ID) && slices.Contains(a.sealed.Holders, e.Caller.Key):
			m.tell(g, e, order{"open", a.id}, Message{Open: &open{a.sealed.ID, m.party.Public}})
		}
	}
}

func (e *entry) voted() bool { return e.Accepted != ballot{} }

// spoiled reports whether the attempt cannot succeed, or should wait no longer.
func (m *Machine) spoiled(g *gathering, r *roll) bool {
	a := g.attempt
	switch {
	case slices.ContainsFunc(r.voters, func(e *entry) bool { return e.Promised.rulesOut(a.plan.Ballot) }):
		return true
	case a.proposal != nil:
		return false
	case a.plan.Contributors == nil:
		return !slices.ContainsFunc(r.voters, (*entry).voted)
	}
	spoiled := len(a.plan.Contributors) < r.need
	for _, c := range a.plan.Contributors {
		if e := g.callers[c.Peer]; e == nil || e.Caller != c || e.Terms.Every {
			spoiled = true
		} else if a.lacks(e) && m.now-a.began >= max(r.wait, m.timing.Stall) && len(a.plan.Contributors) > r.enough {
			spoiled, g.late[c.Peer] = true, true
		}
	}
	return spoiled
}

// propose starts an attempt, unless the callers disagree.
func (m *Machine) propose(g *gathering, r *roll) bool {
	p := &plan{}
	if !slices.ContainsFunc(r.voters, (*entry).voted) {
		if !m.agreed(g, r) {
			return false
		}
		prompt := slices.DeleteFunc(slices.Clone(r.voters), func(e *entry) bool { return g.late[e.Caller.Peer] })
		if len(prompt) < r.enough {
			prompt = r.voters
		}
		if p = planOf(prompt); r.terms.Secure {
			p.Holders = m.keysOf(r.terms.Sites)
		}
	}
	p.Ballot.Attempt = firstAttempt
	if len(p.Contributors) == 0 || p.Contributors[0].Peer != m.self || r.terms.Sites[0] != m.self {
		p.Ballot.Attempt++
	}
	for _, e := range r.voters {
		p.Ballot.Attempt = max(p.Ballot.Attempt, e.Promised.Attempt+1)
	}
	p.Ballot.Draw = m.draw()
	g.attempt = &attempt{terms: r.terms, plan: p, id: p.id(g.key, r.terms), began: m.now, accepted: map[peer.ID]bool{}, shares: map[int][]byte{}}
	return true
}

// keysOf gives a site that this peer has not heard from a key whose secret nobody
// knows. Its share is then lost, but still counts toward the threshold.
func (m *Machine) keysOf(sites []peer.ID) (keys []secure.PublicKey) {
	for _, p := range sites {
		h, ok := m.heard[p]
		if !ok {
			h.key = sha256.Sum256([]byte("p2pnode sum 1 nobody " + p))
		}
		keys = append(keys, h.key)
	}
	return keys
}

// lacks reports whether a caller has yet to answer the plan in full.
func (a *attempt) lacks(e *entry) bool {
	switch {
	case e.Promised != a.plan.Ballot:
		return true
	case e.voted():
		return e.Vote == nil || e.Vote.Ballot != e.Accepted
	}
	return slices.Contains(a.plan.Contributors, e.Caller) && (e.Part == nil || e.Part.Plan != a.id)
}

// settleOnValue picks the latest vote of a quorum, or if it has cast none the sum of the parts.
func (a *attempt) settleOnValue(g *gathering, r *roll) {
	var latest *vote
	promises := 0
	for _, e := range r.voters {
		if !a.lacks(e) {
			if promises++; e.voted() && (latest == nil || latest.Ballot.less(e.Accepted)) {
				latest = e.Vote
			}
		}
	}
	var v *value
	switch {
	case promises < r.need:
	case latest != nil:
		v = latest.Value
	case a.plan.Contributors != nil:
		v = add(g, a.terms, a.plan, a.id)
	}
	if v != nil {
		a.proposal, a.sealed = &vote{a.plan.Ballot, v}, v.attempt(g.key)
	}
}

// unseal returns the mask that opens the chosen value, once enough shares are in.
func (m *Machine) unseal(g *gathering, r *roll) (secure.Mask, bool) {
	a, v := g.attempt, g.attempt.proposal.Value
	if !v.Terms.Secure {
		return nil, true
	}
	for _, e := range r.voters {
		if at := slices.Index(a.sealed.Holders, e.Caller.Key); at >= 0 && a.shares[at] == nil && e.Shares != nil && e.Shares.Plan == a.sealed.ID {
			if held, err := m.party.Unbox(e.Caller.Key, g.key.context("shares"), e.Shares.Box); err == nil {
				a.shares[at] = held
			} else {
				e.Shares = nil // it was boxed for this peer before it lost its key
			}
		}
	}
	if len(a.shares) < a.sealed.Threshold() {
		return nil, false
	}
	seeds, err := a.sealed.Combine(a.shares)
	if err != nil {
		return nil, false
	}
	mask, err := a.sealed.Unseal(seeds, v.Envelopes)
	return mask, err == nil
}

// keyless lists the sites whose shares of the chosen value will never come.
func (a *attempt) keyless(g *gathering, r *roll) (lost []peer.ID) {
	for at, p := range r.terms.Sites {
		e := g.callers[p]
		if a.shares[at] == nil && (has(r.passed, p) || e != nil && (e.Barred || !slices.Contains(a.sealed.Holders, e.Caller.Key))) {
			lost = append(lost, p)
		}
	}
	return lost
}
