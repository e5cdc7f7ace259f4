package sums

import (
	"bytes"
	"maps"
	"math/bits"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
)

// observed is all that any site has sent, even to itself or in vain. A coalition is taken
// to have all of it, as it would with the hub, and every key that its sites ever had.
type observed struct {
	parties map[peer.ID][]*secure.Party
	plans   map[codec.Hash]*observedPlan
	byKey   map[Key][]*observedPlan

	totals   map[Key][]int64
	outcomes map[string]int
	messages int
}

type observedPlan struct {
	key     Key
	terms   terms
	plan    *plan
	attempt *secure.Attempt
	parts   map[peer.ID]observedPart
	shares  []observedShares
}

type observedPart struct {
	*part
	call    *Call
	version int64
}

type observedShares struct {
	from secure.PublicKey
	box  []byte
}

func newObserved() observed {
	return observed{
		parties: map[peer.ID][]*secure.Party{}, plans: map[codec.Hash]*observedPlan{}, byKey: map[Key][]*observedPlan{},
		totals: map[Key][]int64{}, outcomes: map[string]int{},
	}
}

func (w *world) observe(s *site, out Envelope) {
	if out.To != s.id {
		w.seen.messages++
	}
	r, k := out.Message.Report, out.Message.Key
	if r == nil || !w.secure {
		return
	}
	if r.Shares != nil {
		p := w.seen.plans[r.Shares.Plan]
		p.shares = append(p.shares, observedShares{r.Caller.Key, r.Shares.Box})
	}
	if r.Part == nil {
		return
	}
	c, p := s.machine.call, w.seen.plans[r.Part.Plan]
	if p == nil {
		p = &observedPlan{key: k, terms: c.terms, plan: c.plan, attempt: c.plan.attempt(r.Part.Plan), parts: map[peer.ID]observedPart{}}
		w.seen.plans[r.Part.Plan], w.seen.byKey[k] = p, append(w.seen.byKey[k], p)
	}
	if old, ok := p.parts[s.id]; ok && old.version != s.version {
		w.failf("one mask twice: %s has given two sets of numbers to %v", nameOf(s.id), k)
	} else if !ok || !c.terms.Every {
		p.parts[s.id] = observedPart{r.Part, c.Call, s.version}
	}
}

// audit looks at each sum that has had more than one plan.
func (w *world) audit() {
	for k, plans := range w.seen.byKey {
		switch {
		case len(plans) < 2:
		case plans[0].terms.Every:
			w.auditEvery(k, plans)
		default:
			w.seen.outcomes["sum with rival plans"]++
			w.auditSealed(k, plans)
		}
	}
}

// auditEvery finds two totals of different numbers, of which a site gave to both in one call.
func (w *world) auditEvery(k Key, plans []*observedPlan) {
	whole := slices.DeleteFunc(slices.Clone(plans), func(p *observedPlan) bool { return len(p.parts) < len(p.plan.Contributors) })
	for i, p := range whole {
		for _, q := range whole[:i] {
			differ := !maps.EqualFunc(p.parts, q.parts, func(a, b observedPart) bool { return a.version == b.version })
			for id, given := range p.parts {
				if differ && given.call == q.parts[id].call {
					w.failf("a second total: %s gave to two totals of %v in one call", nameOf(id), k)
				}
			}
			if differ {
				w.seen.outcomes["second total that all called"]++
			}
		}
	}
}

// auditSealed has each of the largest coalitions that are short of a majority try each plan.
func (w *world) auditSealed(k Key, plans []*observedPlan) {
	for set := uint(0); set < 1<<len(w.sites); set++ {
		if bits.OnesCount(set) != len(w.sites)/2 {
			continue
		}
		keys, colludes := map[secure.PublicKey]*secure.Party{}, map[peer.ID]bool{}
		for at, id := range w.ids {
			for _, party := range w.seen.parties[id] {
				if set>>at&1 == 1 {
					keys[party.Public], colludes[id] = party, true
				}
			}
		}
		exposed := map[peer.ID]bool{}
		for _, p := range plans {
			if !w.opens(p, keys, colludes) {
				continue
			}
			w.seen.outcomes["plan that a coalition opened"]++
			for _, c := range p.plan.Contributors {
				if exposed[c.Peer] && !colludes[c.Peer] {
					w.failf("two sums opened: coalition %b has two sums of %v with the part of %s", set, k, nameOf(c.Peer))
				}
				exposed[c.Peer] = true
			}
		}
	}
}

// opens reports whether a coalition can work out the sum of the others' parts of a plan.
func (w *world) opens(p *observedPlan, keys map[secure.PublicKey]*secure.Party, colludes map[peer.ID]bool) bool {
	a, f := p.attempt, p.terms.format(p.key)
	// others lacks the coalition's numbers and seals, and all has every part.
	others, all, envelopes := make([]byte, f.Size()), make([]byte, f.Size()), make([]byte, a.EnvelopesSize())
	if slices.ContainsFunc(p.plan.Contributors, func(c caller) bool { return !colludes[c.Peer] && p.parts[c.Peer].part == nil }) {
		return false
	}
	for i, c := range p.plan.Contributors {
		given := p.parts[c.Peer]
		if given.part != nil {
			f.Add(all, given.Data)
			copy(envelopeOf(a, i, envelopes), given.Envelope)
		}
		if colludes[c.Peer] {
			mask, _ := a.Masks(keys[c.Key], "sum")
			apply(f, mask, others)
		} else {
			f.Add(others, given.Data)
		}
	}
	if w.readable(p, others, colludes) {
		return true
	}
	held := map[int][]byte{}
	for _, s := range p.shares {
		for _, party := range keys {
			if content, err := party.Unbox(s.from, p.key.context("shares"), s.box); err == nil {
				held[slices.Index(a.Holders, s.from)] = content
			}
		}
	}
	if len(held)+len(keys) < a.Threshold() {
		return false
	}
	for _, party := range keys {
		if content, err := a.Shares(party, envelopes); err == nil {
			held[slices.Index(a.Holders, party.Public)] = content
		}
	}
	seeds, err := a.Combine(held)
	if err != nil {
		return false
	}
	unseal, err := a.Unseal(seeds, envelopes)
	apply(f, unseal, all)
	return err == nil && w.readable(p, all, nil)
}

// readable reports whether sum shows the numbers of the contributors that are not left out.
func (w *world) readable(p *observedPlan, sum []byte, leftOut map[peer.ID]bool) bool {
	want := make([]int64, len(w.sites))
	for id, given := range p.parts {
		if !leftOut[id] {
			want[slices.Index(w.ids, id)] = given.version
		}
	}
	if !lanes.Fits(sum) {
		return false
	}
	total, err := p.terms.format(p.key).Decode(sum)
	return err == nil && bytes.Equal(total[0].Data, mean.Bytes(want))
}
