package federation

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func TestSecureSumsAreExactAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	checkExactSums(t, Config{Secure: true}, 2000, network(t, 4, nettest.Star(4))[1:]) // more than one piece
	checkRepeatsAfterARestart(t, Config{Secure: true})
}

// sumTap keeps the parts and the totals that sites send.
type sumTap struct {
	mu            sync.Mutex
	parts, totals [][]byte
}

func (w *sumTap) install(_ int, _ *node.Config, env *environment) {
	env.Tap = func(out sums.Envelope) {
		w.mu.Lock()
		defer w.mu.Unlock()
		// A message that is sent again has the same part.
		if r := out.Message.Report; r != nil && r.Part != nil && !slices.ContainsFunc(w.parts, func(p []byte) bool { return &p[0] == &r.Part.Data[0] }) {
			w.parts = append(w.parts, r.Part.Data)
		} else if d := out.Message.Delivery; d != nil {
			w.totals = append(w.totals, d.Result)
		}
	}
}

// take waits for some parts, and returns all that has been sent since it last did.
func (w *sumTap) take(t *testing.T, want int) (parts, totals [][]byte) {
	t.Helper()
	nettest.Eventually(t, "the parts are sent", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		if len(w.parts) < want {
			return false
		}
		parts, totals, w.parts, w.totals = w.parts, w.totals, nil, nil
		return true
	})
	return parts, totals
}

func TestThePartsOfASumAndTheirTotalAreNoiseToTheHub(t *testing.T) {
	t.Parallel()
	constant := func(int) numbers { return numbers{"n": weights.Of(slices.Repeat([]int64{7}, 8<<10))} }
	for _, secure := range []bool{true, false} {
		t.Run(fmt.Sprint("secure ", secure), func(t *testing.T) {
			t.Parallel()
			var tap sumTap
			s := newSpokes(t, 3, Config{Secure: secure}, tap.install)
			var seen [][]byte
			check := func(what string, carried ...[]byte) {
				t.Helper()
				for _, data := range carried {
					if err := checkNoise(data); (err == nil) != secure {
						t.Fatalf("%s: %v", what, err)
					}
					if secure && slices.ContainsFunc(seen, func(earlier []byte) bool { return checkNoise(difference(data, earlier)) != nil }) {
						t.Fatalf("%s shares a mask with something earlier", what)
					}
					seen = append(seen, data)
				}
			}
			for _, opts := range bothKindsOfSum {
				sumAll(t, s.sites, constant, opts...)
				// Where leaders change, the hub may carry the leader's part too.
				parts, totals := tap.take(t, 3)
				added := make([]byte, len(parts[0]))
				for _, part := range parts {
					mean.Wrap(added, part, 8, false)
				}
				if len(parts) != 3 || len(totals) < 2 {
					t.Fatalf("tapped %d parts and %d totals", len(parts), len(totals))
				}
				check("a part", parts...)
				check("the sum of the parts", added)
				check("a total", totals...)
			}

			// A site gives its part, restarts and repeats all its sums.
			cut := background(func() (Total, error) { return s.sites[2].job.Sum(t.Context(), constant(0), EverySite()) })
			parts, _ := tap.take(t, 1)
			check("the part before the restart", parts...)
			s.restart(func() { _, _ = cut() }, 2)
			for _, opts := range bothKindsOfSum {
				if total, err := s.sites[2].job.Sum(nettest.Context(t), constant(0), opts...); err != nil || countOf(total) != 21 {
					t.Fatal(total.Contributors, err)
				}
			}
			sumAll(t, s.sites, constant, EverySite())
			parts, totals := tap.take(t, 3)
			check("a part after the restart", parts...)
			check("a total after the restart", totals...)
		})
	}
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
