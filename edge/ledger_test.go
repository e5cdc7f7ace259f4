package edge

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"
)

func TestNoOrderOfEventsCountsADeviceTwiceOrMiscountsTheSeats(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := newLedger(func(*device) {})
		l.open(0, nil, 0, 1)
		staleness, limit, seats := rapid.IntRange(0, 3).Draw(t, "staleness"), rapid.IntRange(1, 3).Draw(t, "limit"), rapid.IntRange(1, 3).Draw(t, "seats")
		names, counted, now := []string{l.newest().name}, map[[2]string]bool{}, time.Duration(0)
		caller := func(t *rapid.T) (string, *device) {
			id := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "device")
			now++
			return id, l.touch(id, now)
		}
		open := func(round int) {
			l.open(round, nil, staleness, limit)
			names = append(names, l.newest().name)
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask":    func(t *rapid.T) { _, d := caller(t); l.place(d) },
			"leave":  func(t *rapid.T) { _, d := caller(t); l.retire(d) },
			"pass":   func(t *rapid.T) { _, d := caller(t); l.freeSeat(d, l.newest()) },
			"expire": func(t *rapid.T) { l.expire(now - time.Duration(rapid.IntRange(-1, 3).Draw(t, "age"))) },
			"steer":  func(*rapid.T) { l.fill(seats); l.dropUnused() },
			"round":  func(*rapid.T) { open(l.newest().round + 1) },
			"fork":   func(*rapid.T) { round := l.newest().round; l.restart(); open(round) },
			"offer": func(*rapid.T) {
				for _, v := range l.versions {
					v.reports = 0
				}
			},
			"report": func(t *rapid.T) {
				id, d := caller(t)
				name := rapid.SampledFrom(names[max(0, len(names)-3):]).Draw(t, "version")
				v, err := l.judge(d, name)
				if before := counted[[2]string{id, name}]; v != nil && before || v == nil && err == nil && !before {
					t.Fatalf("a report that was counted before (%v) is taken (%v)", before, v != nil)
				}
				if v != nil {
					l.count(d, v)
					counted[[2]string{id, name}] = true
				}
			},
			"": func(t *rapid.T) {
				available, training := 0, map[int]int{}
				for _, d := range l.devices {
					if d.available {
						available++
					}
					if d.seat != none {
						training[d.seat]++
					}
				}
				for _, v := range l.versions {
					reported := 0
					for report := range counted {
						if report[1] == v.name {
							reported++
						}
					}
					if v.training != training[v.round] || v.taken != v.training+reported || v.taken > seats {
						t.Fatalf("%+v has %d devices training and %d reports, in %d seats", *v, training[v.round], reported, seats)
					}
					delete(training, v.round)
				}
				if available != l.available || len(training) > 0 || len(l.versions) > limit {
					t.Fatalf("%d devices are available, %v train on dropped versions, and the ledger is %+v", available, training, *l)
				}
			},
		})
	})
}

func TestASilentDeviceIsForgottenOnceItsReportCannotBeRepeated(t *testing.T) {
	l := newLedger(func(*device) {})
	l.open(0, nil, 0, 1)
	l.touch("idle", 0)
	l.touch("busy", 0).transfers++
	l.count(l.touch("done", 0), l.newest())
	if l.expire(1); len(l.devices) != 2 || l.available != 1 {
		t.Errorf("the ledger is %+v", *l)
	}
	l.open(1, nil, 0, 1)
	if l.expire(1); len(l.devices) != 1 || l.devices["busy"] == nil {
		t.Errorf("the ledger is %+v", *l)
	}
}

func sharesOf(devices, round int, available ...int) []int {
	var notes []note
	for i, n := range available {
		notes = append(notes, note{id: peer.ID(fmt.Sprint(i)), Devices: devices, Round: round, Available: n})
	}
	shares := make([]int, len(notes))
	for i, own := range notes {
		shares[i] = quota(own, slices.Delete(slices.Clone(notes), i, i+1))
		notes[i].Taken = shares[i]
	}
	return shares
}

func TestSharesAddUpExactlyAndFollowAvailability(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		available := rapid.SliceOfN(rapid.IntRange(0, maxDevices), 1, 12).Draw(t, "available")
		devices, total, sum := rapid.IntRange(1, 1<<30).Draw(t, "devices"), 0, 0
		for _, n := range available {
			total += n
		}
		seats := min(devices, total)
		for i, share := range sharesOf(devices, rapid.IntRange(0, 1000).Draw(t, "round"), available...) {
			if sum += share; share > available[i] || math.Abs(float64(share)-float64(seats)*float64(available[i])/float64(max(total, 1))) >= 1 {
				t.Fatalf("gateway %d has %d of %d seats", i, share, seats)
			}
		}
		if sum != seats {
			t.Fatalf("the shares add up to %d, want %d", sum, seats)
		}
	})
}

func TestASmallGatewayGetsItsTurns(t *testing.T) {
	turns := 0
	for round := range 2000 {
		turns += sharesOf(10, round, 990, 10)[1]
	}
	if turns < 150 || turns > 250 {
		t.Errorf("a hundredth of the devices got %d of 20000 seats", turns)
	}
}

func TestSeatsThatAreTakenElsewhereAreNotGivenAgain(t *testing.T) {
	own := note{id: "b", Devices: 10, Round: 4, Available: 50}
	if got := quota(own, []note{{id: "a", Round: 4, Available: 50, Taken: 8}}); got != 2 {
		t.Errorf("got %d seats, want the 2 that are left", got)
	}
	if got := quota(own, []note{{id: "a", Round: 3, Available: 50, Taken: 8}}); got != 5 {
		t.Errorf("got %d seats of a new version, want 5", got)
	}
}

func TestWhenAnAsynchronousJobIsDue(t *testing.T) {
	busy, done := note{id: "me", Round: 4, Pending: 2, Training: true}, note{id: "me", Round: 4, Pending: 2}
	for name, c := range map[string]struct {
		own, other note
		offered    []peer.ID
		want       bool
	}{
		"too few":                    {busy, note{Round: 4, Pending: 1}, nil, false},
		"enough together":            {busy, note{Round: 4, Pending: 2}, nil, true},
		"enough with a trainer":      {busy, note{Round: 4, Pending: 1}, []peer.ID{"trainer"}, true},
		"an offer counts once":       {busy, note{Round: 4, Pending: 1}, []peer.ID{"other"}, false},
		"asked to":                   {busy, note{Round: 4, Due: true}, nil, true},
		"an old note":                {done, note{Round: 3, Pending: 9, Due: true}, nil, false},
		"an offer that carried over": {busy, note{Round: 3, Pending: 2}, []peer.ID{"other"}, true},
		"more are coming":            {done, note{Round: 4, Training: true}, nil, false},
		"no more are coming":         {done, note{Round: 4}, nil, true},
		"nothing at all":             {note{Round: 4}, note{Round: 4}, nil, false},
	} {
		if c.other.id = "other"; bufferDue(c.own, []note{c.other}, 4, c.offered) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}
