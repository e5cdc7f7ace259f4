package gossip

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/p2pnode/p2pnode/internal/wire"
)

// What a peer takes each second. A second's worth may come at once.
const (
	// From one origin, in one lane. The origin sends what was refused again.
	messageRate, controlRate = 100_000, 10_000
	// From one origin, which may save up for ten seconds. Digests mend a refusal.
	announcementRate = 100
	// From one neighbor, which asks again.
	digestRate = 20
)

// partCost is about the memory of an argument or a contributor, beyond its bytes.
const partCost = 64

// budget is what one origin may cost this peer. It outlasts the origin's restarts.
type budget struct {
	lanes [wire.Lanes]struct {
		held load // not yet answered
		pace *rate.Limiter
	}
	announcements *rate.Limiter
}

func newBudget() *budget {
	return &budget{announcements: rate.NewLimiter(announcementRate, 10*announcementRate)}
}

// admit charges an envelope to its origin, or reports that it must wait.
func (b *budget) admit(lane wire.Lane, size load) bool {
	l := &b.lanes[lane]
	if l.pace == nil {
		limit := messageRate
		if lane == wire.Lane_LANE_CONTROL {
			limit = controlRate
		}
		l.pace = rate.NewLimiter(rate.Limit(limit), limit)
	}
	// An origin that keeps to its window holds this much only when links broke and
	// left this peer with what the origin has written off.
	if l.held.messages >= 2*wire.MaxSlots || l.held.bytes >= 3*wire.MaxInFlight || !l.pace.AllowN(time.Now(), size.messages) {
		return false
	}
	l.held.add(size, +1)
	return true
}

func (b *budget) refund(lane wire.Lane, size load) { b.lanes[lane].held.add(size, -1) }

// costOf returns what it takes to hold an envelope.
func costOf(e *wire.Envelope, signed *wire.Signed) load {
	size := load{max(1, len(e.Messages)), len(signed.Body)}
	for _, m := range e.Messages {
		req := m.GetRequest()
		size.bytes += partCost * (len(req.GetArgs()) + len(req.GetWeights().GetContributors()))
	}
	return size
}
