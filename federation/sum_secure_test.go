package federation

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestSecureSumsAreExactAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	checkExactSums(t, Config{Secure: true}, 2000, network(t, 4, nettest.Star(4))[1:]) // more than one piece
	checkRepeatsAfterARestart(t, Config{Secure: true})
}

// tapSums tells keep of each "part" and "total" that a site sends.
func tapSums(env *environment, keep func(kind string, data []byte)) {
	var parts sync.Map // a message that is sent again has the same part
	env.Tap = func(out sums.Envelope) {
		if r := out.Message.Report; r != nil && r.Part != nil {
			if _, again := parts.LoadOrStore(&r.Part.Data[0], nil); !again {
				keep("part", r.Part.Data)
			}
		} else if d := out.Message.Delivery; d != nil {
			keep("total", d.Result)
		}
	}
}

// sumTap counts the parts that sites send.
type sumTap struct{ parts atomic.Int32 }

func (w *sumTap) install(_ int, _ *node.Config, env *environment) {
	tapSums(env, func(kind string, _ []byte) {
		if kind == "part" {
			w.parts.Add(1)
		}
	})
}

// take waits for some parts since it last did.
func (w *sumTap) take(t *testing.T, want int32) {
	t.Helper()
	nettest.Eventually(t, "the parts are sent", func() bool { return w.parts.Load() >= want })
	w.parts.Store(0)
}

func TestCorrectedNumbersTakeANewCallFromEverySite(t *testing.T) {
	t.Parallel()
	var tap sumTap
	s := newSpokes(t, 3, Config{Secure: true}, tap.install)
	countAll(t, s.sites, EverySite())
	tap.take(t, 3)
	call := func(i int, n int64) func() (Total, error) {
		job := s.sites[i].job
		return background(func() (Total, error) { return job.Sum(nettest.Context(t), count(n), EverySite()) })
	}
	for i, given := range []int64{100, 200} {
		waiting, crashed := call(0, 1), call(2, 100)
		tap.take(t, 2)
		s.restart(func() { _, _ = crashed() }, 2)
		for range i + 1 {
			if _, err := call(2, 100)(); err != nil {
				t.Fatal(err)
			}
		}
		others := []func() (Total, error){call(2, given), call(1, 10)}
		if given != 100 {
			_, err := waiting()
			wantText(t, err, s.sites[2].ID().String()+" has called sum 3 after round 0 again, perhaps with other numbers")
			_, err = others[1]()
			wantText(t, err, "to accept that, call it again")
			waiting, others[1] = call(0, 1), call(1, 10)
		}
		for _, wait := range append(others, waiting) {
			if total, err := wait(); err != nil || countOf(total) != given+11 {
				t.Fatal(total, err)
			}
		}
		tap.take(t, 0)
	}
}

func TestASumThatAllowsDropOutsIsOpenedOnceThoughAllSitesRestart(t *testing.T) {
	t.Parallel()
	s := newSpokes(t, 3, Config{Secure: true})
	countAll(t, s.sites)
	countAll(t, s.sites)
	s.restart(nil, 0, 1, 2)
	failAll(t, s.sites, ErrMismatch, "a second total would give away the difference", func(_ int, j *Job) (Total, error) {
		return j.Sum(nettest.Context(t), count(5))
	})
	for range 3 {
		countAll(t, s.sites)
	}

	// A site whose record is lost gives to no such sum until the next round.
	paths, _ := filepath.Glob(filepath.Join(s.sites[1].Dir(), "jobs", "*", "sums"))
	for _, lose := range []func(string) error{os.Remove, func(path string) error { return os.Truncate(path, 10) }} {
		step(t, s.sites)
		s.restart(func() {
			if err := lose(paths[0]); err != nil {
				t.Fatal(err)
			}
		}, 1)
		failAll(t, s.sites, ErrMissed, s.sites[1].ID().String()+" no longer knows how it voted", func(_ int, j *Job) (Total, error) {
			return j.Sum(nettest.Context(t), count(1))
		})
		// Nor can it vouch for its numbers, so those who have masked theirs must call again.
		must(t, s.sites, func(_ int, p *testPeer) error {
			total, err := p.job.Sum(nettest.Context(t), count(1), EverySite())
			if errors.Is(err, ErrMismatch) {
				total, err = p.job.Sum(nettest.Context(t), count(1), EverySite())
			}
			if err == nil && countOf(total) != 3 {
				err = fmt.Errorf("the total is %d", countOf(total))
			}
			return err
		})
	}
	s.sites[1].awaitLog(t, "takes part only in sums that require every site")
	step(t, s.sites)
	countAll(t, s.sites)
}
