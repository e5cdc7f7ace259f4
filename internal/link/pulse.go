package link

import (
	"fmt"
	"time"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// heartbeats is how many a neighbor should get within its liveness time-out.
	heartbeats = 8
	// maxBeat lets a patient peer keep up with an impatient neighbor.
	maxBeat = 250 * time.Millisecond
	// trickle is more than heartbeats alone put on a connection in one time-out.
	trickle = 8 << 10
	// starvedPatience is how many times longer a starved peer waits.
	starvedPatience = 4
)

// BeatInterval is how often a peer must call Link.Beat.
func BeatInterval(liveness time.Duration) time.Duration { return min(liveness/heartbeats, maxBeat) }

// Starvation tells from the times of a peer's beats whether it is short of CPU.
type Starvation struct {
	last  time.Time
	beats int // for which the last delay still counts
}

// Beat reports whether a recent beat came a whole heartbeat late.
func (s *Starvation) Beat(now time.Time, liveness time.Duration) bool {
	if !s.last.IsZero() && now.Sub(s.last) > BeatInterval(liveness)+liveness/heartbeats {
		s.beats = heartbeats
	} else if s.beats > 0 {
		s.beats--
	}
	s.last = now
	return s.beats > 0
}

// pulse judges a neighbor's health. It reads no clock and counts only beats.
type pulse struct {
	liveness time.Duration
	limit    int // beats in liveness
	every    int // beats from one heartbeat to the next
	beats    int
	clock    int // beats, less those forgiven

	// Any byte that arrives is a sign of life, since on a slow link heartbeats can
	// wait a long time behind weights.
	heard   uint64
	heardAt int

	// The neighbor's own account of what it has taken in.
	read, received uint64
	progressAt     int
	stale          int // heartbeats since progressAt

	// It must answer each copy that it has read, or own to holding it.
	sent, owed position
	answers    uint64
	evasions   int // heartbeats in a row that did neither
	evadedAt   int // the first of them
}

// position is a point in what has been written to a link.
type position struct{ bytes, copies uint64 }

func newPulse(ours time.Duration, theirsMs uint64) pulse {
	beat := BeatInterval(ours)
	shortest := time.Duration(min(theirsMs, uint64(ours.Milliseconds()))) * time.Millisecond
	return pulse{liveness: ours, limit: int(ours / beat), every: max(1, int(shortest/heartbeats/beat))}
}

// beat takes the bytes heard so far. It says whether a heartbeat is due, and why
// the link should end if it should. A starved peer may be slow to read, or share
// its machine with the neighbor, so it grows more patient.
func (p *pulse) beat(heard uint64, starved bool) (due bool, fault string) {
	if p.beats++; !starved || p.beats%starvedPatience == 0 {
		p.clock++
	}
	if heard != p.heard {
		p.heard, p.heardAt = heard, p.clock
	}
	switch {
	case p.clock-p.heardAt >= p.limit:
		return false, fmt.Sprintf("it has been silent for %v", p.liveness)
	case p.clock-p.progressAt >= p.limit && p.stale >= heartbeats:
		return false, fmt.Sprintf("it has stopped reading for %v", p.liveness)
	case p.evasions >= heartbeats && p.clock-p.evadedAt >= p.limit:
		return false, fmt.Sprintf("it has read messages and left them unanswered for %v", p.liveness)
	}
	return starved || p.beats%p.every == 0, ""
}

// report takes a heartbeat. Our own heartbeats give the neighbor something to
// read, so one that reports no progress has stopped, unless its connection is
// busy with what was queued before them.
func (p *pulse) report(h *wire.Heartbeat) {
	if h.Read > p.read || h.Received > p.received+trickle {
		p.read, p.received, p.progressAt, p.stale = h.Read, h.Received, p.clock, 0
	} else {
		p.stale++
	}
	switch {
	case h.Read < p.owed.bytes:
	case p.answers+h.Holding >= p.owed.copies:
		p.owed, p.evasions = p.sent, 0
	default:
		if p.evasions++; p.evasions == 1 {
			p.evadedAt = p.clock
		}
	}
}
