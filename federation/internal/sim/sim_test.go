package sim

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
)

var (
	seeds  = flag.Uint64("seeds", 300, "how many seeds to run")
	replay = flag.Uint64("seed", 0, "run only this seed, with a transcript")
)

type offered struct {
	*work
	parent round.Hash
}

// record is what really happened, kept apart from the machines.
type record struct {
	offers    map[uint64]offered
	models    map[round.Hash][]float64
	manifests map[round.Hash]*round.Manifest
	handed    map[int]*round.Manifest
	err       error
}

func newRecord() record {
	return record{
		offers: map[uint64]offered{}, models: map[round.Hash][]float64{},
		manifests: map[round.Hash]*round.Manifest{}, handed: map[int]*round.Manifest{},
	}
}

func (w *world) store(values []float64) round.Hash {
	hash := codec.Sum(codec.Marshal(values))
	w.models[hash] = values
	return hash
}

func (w *world) fail(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf(format, args...)
	}
}

// hand checks a model that a trainer is given.
func (w *world) hand(p *simPeer, m *round.Manifest) {
	w.trace("%s commits round %d as %.6s, roster %q", p, m.Round, m.ID(), names(m.Trainers()))
	if other := w.handed[m.Round]; other != nil && other.ID() != m.ID() && w.policy.MinPeers == 0 {
		w.fail("two trainers were handed different models for round %d", m.Round)
	}
	w.handed[m.Round] = m
	if m.Round == 0 {
		return
	}
	counted := map[peer.ID]bool{}
	for _, c := range m.Contributors {
		o := w.offers[c.Offer]
		if counted[c.Peer] || o.work == nil || o.peer != c.Peer || o.parent != m.Parent || o.samples != c.Samples {
			w.fail("round %d counts %q twice, or for an update that it did not offer", m.Round, string(c.Peer))
			return
		}
		counted[c.Peer] = true
	}
	want, within := w.expect(m)
	values := w.models[m.Model]
	if len(values) == 0 || slices.ContainsFunc(values, func(v float64) bool { return !(math.Abs(v-want) < within) }) {
		w.fail("round %d is not exact: it holds %v, and its contributors give %v", m.Round, values, want)
	}
}

// settled reports whether every trainer holds one round past the given one, with
// all of them in its roster.
func (w *world) settled(past int) bool {
	var head *round.Manifest
	for _, p := range w.peers {
		if !p.trainer {
			continue
		}
		if _, seated := p.head.Seat(p.id); !seated || p.head.Round <= past || head != nil && head.ID() != p.head.ID() {
			return false
		}
		head = p.head
	}
	return true
}

func simulate(seed uint64, trace func(string, ...any)) (rounds int, err error) {
	const stormy, recovery = 25 * sec, 10 * time.Minute
	w := newWorld(seed, trace)
	w.faults(stormy)
	w.run(stormy+2*sec, func() bool { return false })
	w.trace("the faults are over")
	past := len(w.handed) + 2
	if !w.run(stormy+recovery, func() bool { return w.settled(past) }) {
		for _, p := range w.peers {
			if p.machine != nil {
				w.trace("%s waits for %q: %+v", p, p.machine.Outlook().Waiting, p.announced)
			}
		}
		w.fail("%v after the last fault, the trainers have not all reached one round past %d", recovery, past)
	}
	return len(w.handed), w.err
}

func TestSeeds(t *testing.T) {
	first, last, trace := uint64(1), *seeds, (func(string, ...any))(nil)
	if *replay != 0 {
		first, last, trace = *replay, *replay, t.Logf
	}
	total := 0
	for seed := first; seed <= last; seed++ {
		rounds, err := simulate(seed, trace)
		if total += rounds; err != nil {
			t.Fatalf("seed %d: %v (replay with -run Seeds -seed %d -v)", seed, err, seed)
		}
	}
	t.Logf("%d seeds passed, with %d rounds", last-first+1, total)
}

func TestASeedReplaysExactly(t *testing.T) {
	transcript := func(seed uint64) (text string) {
		_, _ = simulate(seed, func(format string, args ...any) { text += fmt.Sprintf(format+"\n", args...) })
		return text
	}
	for seed := range uint64(20) {
		if a, b := transcript(seed), transcript(seed); a != b || !strings.Contains(a, "commits round 3") {
			t.Fatalf("seed %d gave two transcripts, or one without rounds:\n%s\n%s", seed, a, b)
		}
	}
}

// Each case builds the simulation against a copy of one file with one rule broken.
func TestTheSimulationCatchesBrokenRules(t *testing.T) {
	for _, c := range []struct{ name, file, right, wrong, caught string }{
		{"overlap check", "../../../internal/treesum/part.go", "if merged[i] == merged[i-1] {", "if false {", "is not exact"},
		{"quorum rule", "../round/quorum.go", "return of/2 + 1", "return (of + 1) / 2", "handed different models"},
		{"selection", "../round/method.go", "f.offers = f.offers[:min(k, len(f.offers))]", "f.offers = filter(trainers, m.offered)", "the job selects"},
		{"adopting a finished model", "../round/lead.go", "case !best.Value.IsZero():", "case false:", "handed different models"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path, _ := filepath.Abs(c.file)
			source, err := os.ReadFile(path)
			if err != nil || strings.Count(string(source), c.right) != 1 {
				t.Fatalf("%s no longer has %q once: %v", c.file, c.right, err)
			}
			broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: broken}})
			for name, data := range map[string]string{broken: strings.Replace(string(source), c.right, c.wrong, 1), overlay: string(replace)} {
				if err := os.WriteFile(name, []byte(data), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			out, err := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-overlay", overlay, "-run", "TestSeeds", ".", "-seeds", "2000").CombinedOutput()
			if err == nil || !strings.Contains(string(out), c.caught) {
				t.Fatalf("want a failure with %q, got:\n%s", c.caught, out)
			}
			t.Logf("%s", out)
		})
	}
}
