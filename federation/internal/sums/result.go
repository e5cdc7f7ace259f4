package sums

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// What a site keeps of past results for those who call late or again: in memory, and
// of those that cannot be made again, on disk.
const (
	maxCached   = 64 << 20
	maxRecorded = 256 << 10
)

// result is how a sum has ended, for all its callers.
type result struct {
	Key    Key  `cbor:"1,keyasint"`
	Every  bool `cbor:"2,keyasint,omitempty"`
	Secure bool `cbor:"3,keyasint,omitempty"`
	// Plan is the one that was summed, and Fingerprints has one for each contributor.
	Plan         codec.Hash    `cbor:"4,keyasint,omitzero"`
	Contributors []peer.ID     `cbor:"5,keyasint,omitempty"`
	Fingerprints []fingerprint `cbor:"6,keyasint,omitempty"`
	// Callers has the nonces of those who were waiting for it.
	Callers []nonce `cbor:"7,keyasint,omitempty"`

	// One of these is set. Unfit asks for a second pass in wide lanes, and Mismatch and
	// Overflow say why there is no total.
	Total    lanes.Numbers `cbor:"8,keyasint,omitempty"`
	Unfit    bool          `cbor:"9,keyasint,omitempty"`
	Mismatch string        `cbor:"10,keyasint,omitempty"`
	Overflow string        `cbor:"11,keyasint,omitempty"`
}

// final reports whether the sum was sealed and opened, so that it cannot be made again.
func (r *result) final() bool { return r.Secure && !r.Every && r.Mismatch == "" }

func (r *result) malformed() bool {
	switch {
	case len(r.Fingerprints) != len(r.Contributors), !slices.IsSorted(r.Contributors):
		return true
	case r.Unfit:
		return r.Key.Wide || len(r.Contributors) == 0
	}
	return r.Mismatch == "" && r.Overflow == "" && r.Total.Check() != nil
}

// size is about the number of bytes that r takes.
func (r *result) size() int {
	return 512 + 96*len(r.Contributors) + 16*len(r.Callers) + r.Total.Size() + len(r.Mismatch) + len(r.Overflow)
}

// cache holds the results that came last.
type cache struct {
	byKey map[Key]*result
	order []*result
	size  int
}

func (c *cache) put(r *result) {
	if c.byKey == nil {
		c.byKey = map[Key]*result{}
	}
	c.byKey[r.Key], c.order, c.size = r, append(c.order, r), c.size+r.size()
	for c.size > maxCached {
		oldest := c.order[0]
		if c.byKey[oldest.Key] == oldest {
			delete(c.byKey, oldest.Key)
		}
		c.order[0] = nil
		c.order, c.size = c.order[1:], c.size-oldest.size()
	}
}

// keepFinal drops the results that a new run of all sites would make again.
func (c *cache) keepFinal() {
	all := c.order
	*c = cache{}
	for _, r := range all {
		if r.final() {
			c.put(r)
		}
	}
}

// Totals is the latest results of one round that cannot be made again, for when all sites
// restart. Losing it can cost such a sum, but gives nothing away.
type Totals struct {
	Results []*result `cbor:"2,keyasint"`
}

// add reports whether it has taken a result that was new.
func (t *Totals) add(opened *result) bool {
	size := opened.size()
	if size > maxRecorded || slices.ContainsFunc(t.Results, func(o *result) bool { return o.Key == opened.Key }) {
		return false
	}
	first := len(t.Results)
	for ; first > 0; first-- {
		older := t.Results[first-1]
		if size += older.size(); size > maxRecorded || older.Key.Round < opened.Key.Round {
			break
		}
	}
	t.Results = append(slices.Clone(t.Results[first:]), opened) // a write may be reading the old list
	return true
}

// known returns the result of a sum for some callers, if this peer has one. Once its
// session has ended, it keeps from those who came later a sum that they can make again:
// they may be a new run, with corrected numbers.
func (m *Machine) known(k Key, callers ...nonce) *result {
	r := m.cache.byKey[k]
	if r == nil || r.final() || m.inSession || slices.ContainsFunc(callers, func(n nonce) bool { return slices.Contains(r.Callers, n) }) {
		return r
	}
	return nil
}

func (m *Machine) deliver(r *result, to caller, repeat bool) {
	if to.Peer == m.self && m.call != nil && m.call.key == r.Key && m.nonce == to.Nonce {
		m.finish(r)
		return
	}
	d := &delivery{To: to.Nonce, Result: codec.Marshal(r)}
	if r.Secure {
		box, err := m.party.Box(to.Key, r.Key.context("result"), d.Result, m.random)
		if err != nil {
			return // no site has such a key
		}
		d.From, d.Result = &m.party.Public, box
	}
	m.send(to.Peer, &Message{Key: r.Key, Delivery: d}, repeat)
}

func (m *Machine) receiveDelivery(k Key, d *delivery) {
	g := m.gatherings[k]
	asked, called := g != nil && g.nonce == d.To, m.call != nil && m.call.key == k && m.nonce == d.To
	if !asked && !called {
		return
	}
	var err error
	data, r := d.Result, &result{}
	if d.From != nil {
		data, err = m.party.Unbox(*d.From, k.context("result"), data)
	}
	if err != nil || codec.Unmarshal(data, r) != nil || r.Key != k || r.malformed() {
		return
	}
	if asked {
		m.conclude(g, r)
		m.replaying = true
	} else {
		m.cache.put(r)
		m.finish(r)
	}
}
