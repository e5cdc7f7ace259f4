package link

import (
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/wire"
)

func TestPulse(t *testing.T) {
	const liveness, limit, never = 8 * time.Second, 32, 0
	for name, c := range map[string]struct {
		starved bool
		// What has come in at each beat: bytes in all, and perhaps a heartbeat.
		input func(beat uint64) (uint64, *wire.Heartbeat)
		at    int
		fault string
	}{
		"silent":                  {false, func(uint64) (uint64, *wire.Heartbeat) { return 0, nil }, limit, "silent"},
		"silent while we starve":  {true, func(uint64) (uint64, *wire.Heartbeat) { return 0, nil }, 4 * limit, "silent"},
		"heartbeats behind bulk":  {false, func(b uint64) (uint64, *wire.Heartbeat) { return b, nil }, never, ""},
		"healthy":                 {false, func(b uint64) (uint64, *wire.Heartbeat) { return b, &wire.Heartbeat{Read: b} }, never, ""},
		"busy receiving our bulk": {false, func(b uint64) (uint64, *wire.Heartbeat) { return b, &wire.Heartbeat{Received: b << 10} }, never, ""},
		"not reading":             {false, func(b uint64) (uint64, *wire.Heartbeat) { return b, &wire.Heartbeat{Received: b * 60} }, limit, "stopped reading"},
	} {
		p := newPulse(liveness, 8000)
		at, fault := never, ""
		for beat := 1; beat <= 10*limit && fault == ""; beat++ {
			heard, h := c.input(uint64(beat))
			if h != nil {
				p.report(h)
			}
			if _, fault = p.beat(heard, c.starved); fault != "" {
				at = beat
			}
		}
		if at != c.at || !strings.Contains(fault, c.fault) {
			t.Errorf("%s: %q at beat %d, want %q at %d", name, fault, at, c.fault, c.at)
		}
	}
}

func TestHeartbeatsSuitTheLessPatientEnd(t *testing.T) {
	for theirsMs, want := range map[uint64]int{8000: 8, 1 << 63: 8, 2000: 32, 0: 32} {
		p, sent := newPulse(8*time.Second, theirsMs), 0
		for beat := range uint64(32) {
			if due, _ := p.beat(beat+1, false); due {
				sent++
			}
		}
		if sent != want {
			t.Errorf("a neighbor that waits %d ms got %d heartbeats in 8 s, want %d", theirsMs, sent, want)
		}
	}
}

// A process that was stopped for an hour wakes to one late beat.
func TestAPeerThatWasFrozenBlamesNoOne(t *testing.T) {
	var s Starvation
	p, now := newPulse(8*time.Second, 8000), time.Now()
	for beat, gap := range []time.Duration{0, 250 * time.Millisecond, time.Hour, 250 * time.Millisecond} {
		now = now.Add(gap)
		starved := s.Beat(now, 8*time.Second)
		if _, fault := p.beat(0, starved); fault != "" || starved != (beat >= 2) {
			t.Errorf("beat %d: starved %v, fault %q", beat, starved, fault)
		}
	}
}
