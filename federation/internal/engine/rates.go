package engine

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

const (
	// slowSum is how long a sum must take for its links to be worth a word.
	slowSum = time.Second
	// A rate holds until sums have taken so many times as long as its own. A link that plans
	// have avoided is then tried again, which so costs a fiftieth of their time.
	rateLife = 50
)

// rates is what this peer has seen of its links.
type rates struct {
	links map[peer.ID]seenRate
	// now is the time that all sums have taken, and until when the last slow one is forgotten.
	now, until time.Duration
}

type seenRate struct {
	round.Rate
	until, aloneUntil time.Duration
}

func (r *rates) note(seen map[peer.ID]treesum.Rate, took time.Duration) {
	r.now += took
	now := r.now
	if took >= slowSum && len(seen) > 0 {
		r.until = max(r.until, now+rateLife*took)
	}
	maps.DeleteFunc(r.links, func(_ peer.ID, s seenRate) bool { return now >= s.until })
	if now >= r.until {
		return
	}
	if r.links == nil {
		r.links = map[peer.ID]seenRate{}
	}
	for p, rate := range seen {
		s := r.links[p]
		s.Tag, s.Busy, s.Mean, s.Lossy, s.until = round.TagOf(p), kilobytes(rate.Busy), kilobytes(rate.Mean), rate.Lossy, r.until
		if rate.Whole {
			s.Alone, s.aloneUntil = s.Mean, r.until
		} else if now >= s.aloneUntil {
			s.Alone = 0
		}
		r.links[p] = s
	}
}

func kilobytes(bytes float64) uint32 { return uint32(math.Ceil(bytes / 1e3)) }

// list gives the slowest for an offer.
func (r *rates) list() (all []round.Rate) {
	for _, seen := range r.links {
		all = append(all, seen.Rate)
	}
	slices.SortFunc(all, func(a, b round.Rate) int { return cmp.Or(cmp.Compare(a.Busy, b.Busy), cmp.Compare(a.Tag, b.Tag)) })
	return all[:min(len(all), round.MaxRates)]
}
