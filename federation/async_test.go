package federation

import (
	"context"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func (p *testPeer) add(t *testing.T, change float32, samples int64, opts ...Option) Result {
	t.Helper()
	r, err := p.job.Average(nettest.Context(t), vector(floats(p.job.Model())[0]+change), samples, opts...)
	if err != nil {
		t.Error(err)
	}
	return r
}

func (p *testPeer) awaitRound(t *testing.T, hash string) {
	t.Helper()
	nettest.Eventually(t, "the round is stored", func() bool { return Jobs(p.Node)[0].Hash == hash })
}

func TestAsynchronousRoundsDiscountAndDropStaleUpdates(t *testing.T) {
	peers := network(t, 4, nettest.Ring(4))
	join(t, peers, Config{Name: "j", Peers: 4, Buffer: 2, MaxStaleness: new(3)}, vector(0))
	var r Result
	pair := func(a, b *testPeer, change float32, samples int64) (second Result) {
		each([]*testPeer{a, b}, func(i int, p *testPeer) {
			if i == 0 {
				r = p.add(t, 1, 1)
			} else {
				second = p.add(t, change, samples)
			}
		})
		return second
	}
	for range 3 {
		pair(peers[0], peers[1], 1, 1)
	}
	slow := pair(peers[0], peers[2], 8, 3)
	near(t, "the model", floats(r.Model)[0], 3+(1*1+3*8/math.Sqrt(1+3))/4, 0)
	if !slow.Included || slow.Hash != r.Hash || !slices.Contains(r.Bases, Base{peers[2].ID(), 0, 3, 1}) || !slices.Contains(r.Bases, Base{peers[0].ID(), 3, 1, 1}) {
		t.Fatalf("the slow trainer got %+v", slow)
	}
	peers[3].awaitRound(t, r.Hash)
	if late := peers[3].add(t, 100, 1); late.Included || !late.Stale || late.Hash != r.Hash {
		t.Fatalf("an update of 4 rounds ago got %+v", late)
	}
	peers[3].awaitLog(t, "too stale")
	if over := peers[1].add(t, 1, 1, Until(4)); over.Included || over.Stale || over.Hash != r.Hash {
		t.Fatalf("an update for rounds up to 4 got %+v", over)
	}
}

func TestNoUpdateIsLostOrCountedTwiceWhenCallsAreCutShort(t *testing.T) {
	const updates = 25
	peers := network(t, 3, nettest.Full(3), fast)
	join(t, peers, Config{Name: "j", Peers: 3, Buffer: 1}, vector(0))
	must(t, peers, func(i int, p *testPeer) error {
		rng := rand.New(rand.NewPCG(uint64(i), 0))
		for samples := int64(1); samples <= updates; samples++ {
			for patience := time.Duration(rng.IntN(4000)) * time.Microsecond; ; patience = 2*patience + time.Millisecond {
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				r, err := p.job.Average(ctx, vector(1), samples)
				if cancel(); err == nil && r.Included {
					break
				} else if !errors.Is(err, context.DeadlineExceeded) || patience > time.Minute {
					return errors.Join(err, errors.New("not included"))
				}
			}
		}
		return nil
	})
	var history []Manifest
	for _, p := range peers {
		if h, _ := History(nettest.Context(t), p.Node, "j"); len(h) > len(history) {
			history = h
		}
	}
	counted := map[weights.Contributor]int{}
	for _, m := range history {
		for _, c := range m.Contributors {
			if counted[c]++; counted[c] > 1 {
				t.Fatalf("%v is counted again in round %d", c, m.Round)
			}
		}
	}
	if len(counted) != 3*updates {
		t.Fatalf("%d updates were counted, want %d", len(counted), 3*updates)
	}
}

func TestSeveralUpdatesMakeOneContribution(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j", Buffer: 5}, vector(10))
	gateway, first := peers[0].job, peers[0].job.Model()
	followed := background(func() (Result, error) { return peers[1].job.Follow(nettest.Context(t)) })
	if _, err := gateway.AverageAll(nettest.Context(t), []Update{{Model: vector(12), Samples: 1, Count: 5}}); err != nil {
		t.Fatal(err)
	}
	if r, err := followed(); err != nil || r.Round != 1 || floats(r.Model)[0] != 12 {
		t.Fatalf("Follow gave %+v, %v", r, err)
	}
	updates := []Update{{Model: vector(14), Samples: 1, Count: 2}, {Model: vector(16), Samples: 3, Count: 3, Round: 1}}
	_, err := gateway.AverageAll(nettest.Context(t), updates)
	wantText(t, err, "round 0", "Base")
	wantText(t, gateway.Check(vector(float32(math.NaN()))), `"w"`, "NaN")
	updates[0].Base = first
	r, err := gateway.AverageAll(nettest.Context(t), updates)
	if err != nil || len(r.Bases) != 2 || r.Samples != 4 {
		t.Fatalf("got %+v, %v", r, err)
	}
	near(t, "the model", floats(r.Model)[0], 12+(1*4/math.Sqrt2+3*4)/4, 1e-6)
}

func TestAFirstCallThatKnowsNoModelUndoesNothing(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	cfg := Config{Name: "j", Peers: 1, Buffer: 1}
	join(t, peers[:1], cfg, vector(0))
	last := peers[0].add(t, 50, 1)
	nettest.Eventually(t, "the round is known", func() bool { j := Jobs(peers[1].Node); return len(j) > 0 && j[0].Round == 1 })
	if r, err := Average(nettest.Context(t), peers[1].Node, cfg, vector(0), vector(1), 1); err != nil || !r.Stale || r.Included || r.Model.Hash() != last.Hash {
		t.Fatalf("the first call gave %+v, %v", r, err)
	}
	if r, err := Average(nettest.Context(t), peers[1].Node, cfg, vector(0), vector(51), 1); err != nil || !r.Included || floats(r.Model)[0] != 51 {
		t.Fatalf("the second call gave %+v, %v", r, err)
	}
}

type slowDisk struct{ store.Folder }

func (s slowDisk) Open(name string) (io.ReadCloser, int64, error) {
	if strings.HasSuffix(name, string(store.Model)) {
		time.Sleep(100 * time.Millisecond)
	}
	return s.Folder.Open(name)
}

func TestATrainerThatIsSlowToCarryItsUpdateOverIsNotStarved(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	peers := network(t, 3, nettest.Full(3), inDirs(dirs), func(i int, _ *node.Config, env *environment) {
		if i == 2 {
			env.Folder = func(dir string) store.Folder { return slowDisk{store.Dir(dir)} }
		}
	})
	const rounds = 60
	join(t, peers, Config{Name: "j", Peers: 3, Buffer: 1, Rounds: rounds}, vector(0))
	peers[2].awaitRound(t, peers[0].add(t, 1, 1).Hash)
	slow := background(func() (Result, error) { return peers[2].add(t, 1, 1), nil })
	for counted := false; !counted && peers[0].job.Round() < rounds && !t.Failed(); {
		peers[0].add(t, 1, 1)
		counted = peers[0].job.Status().Contributed[peers[2].ID()] > 0
	}
	if r, _ := slow(); !r.Included {
		t.Fatalf("the slow trainer got %+v", r)
	}
}
