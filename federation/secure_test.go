package federation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

func TestSecureRoundsOnEveryTopology(t *testing.T) {
	t.Parallel()
	for name, edges := range map[string][]nettest.Edge{"full": nettest.Full(5), "line": nettest.Line(5), "ring": nettest.Ring(5), "star": nettest.Star(5)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			peers := network(t, 5, edges)
			join(t, peers, Config{Name: "j", Peers: 5, Secure: true}, filled(20_000, 1))
			step(t, peers)
			if r := step(t, peers); r.Round != 2 || r.Parent == "" {
				t.Errorf("got %+v", r.Manifest)
			}
		})
	}
}

func TestOnlyTrainersReadASecureJob(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	peers := network(t, 5, nettest.Star(5), func(i int, _ *node.Config, env *environment) {
		if i == 0 {
			copyStreams(env, dir)
		}
	})
	hub, founders, late, ctx := peers[0], peers[1:4], peers[4], nettest.Context(t)
	momentum, _ := strategy.Parse("fedavgm")
	cfg, start := Config{Name: "j", Secure: true, Frozen: []string{"base"}, Strategy: momentum}, filled(100_000, 0)
	start.Tensors["base"] = weights.Of(slices.Repeat([]float32{7}, 100_000))
	join(t, founders, cfg, start)
	var last Result
	must(t, founders, func(i int, p *testPeer) error {
		metrics := map[string]float64{"loss": float64(i)}
		if i > 0 {
			metrics["of two"] = 1
		}
		r, err := p.job.Average(ctx, filled(100_000, 3), int64(1+i), Metrics(metrics))
		if i == 0 {
			last = r
		}
		return err
	})
	if len(last.Metrics) != 1 || math.Abs(last.Metrics["loss"]-8.0/6) > 1e-15 {
		t.Errorf("the metrics are %v", last.Metrics)
	}
	founders[1].awaitLog(t, "only those that three trainers report")

	var history []Manifest
	nettest.Eventually(t, "the hub's history", func() bool {
		history, _ = History(ctx, hub.Node, "j")
		return len(history) == 2
	})
	if m := history[1]; m.Hash != "" || m.Parent != "" || m.Metrics != nil || len(m.Contributors) != 3 || m.Samples != 6 {
		t.Errorf("the hub sees %+v", m)
	}
	if _, _, err := Model(ctx, hub.Node, "j"); !errors.Is(err, ErrPrivate) {
		t.Errorf("the hub asks for the model: %v", err)
	}

	if m, _, err := Model(joining.With(ctx), late.Node, "j"); err != nil || len(m.Tensors) != 2 {
		t.Errorf("a peer that is about to join: %v", err)
	}
	join(t, peers[4:], cfg, start)
	if late.job.Manifest().Hash != last.Hash || late.job.Model().Hash() != last.Model.Hash() {
		t.Error("the late trainer has another model")
	}
	for _, data := range bulk(t, dir, "fetch") {
		if err := checkNoise(data[len(data)-16_000:]); err != nil {
			t.Errorf("what the hub relays: %v", err)
		}
	}
	must(t, peers[1:], func(_ int, p *testPeer) error {
		_, err := p.job.Average(ctx, filled(100_000, 4), 1)
		return err
	})
}

func TestASecureJobServesOnlyItsSites(t *testing.T) {
	t.Parallel()
	peers, sites, ctx := network(t, 4, nettest.Star(4)), map[string]peer.ID{}, nettest.Context(t)
	for i, p := range peers[1:] {
		sites[fmt.Sprint("site", i)] = p.ID()
	}
	join(t, peers[1:], Config{Name: "j", Secure: true, Sites: sites}, vector(0))
	step(t, peers[1:])
	peers[0].awaitStatus(t, Running, "")
	_, _, err := Model(joining.With(ctx), peers[0].Node, "j")
	wantText(t, err, ErrPrivate.Error())
}

func TestWhatASecureJobRefuses(t *testing.T) {
	t.Parallel()
	p := startPeer(t, 0, node.Config{})
	median, _ := strategy.Parse("median")
	trimmed, _ := strategy.Parse("trimmed-mean")
	for want, cfg := range map[string]Config{
		"`buffer` do not go together": {Buffer: 2}, "`select` do not go together": {Select: 3}, "do not compress": {Compress: "int8"},
		`"median"`: {Strategy: median}, "see each update": {Strategy: trimmed},
		"needs three": {Peers: 2}, "needs a majority": {Peers: 6, MinPeers: 3}, "at most 1024": {Peers: 1025},
	} {
		cfg.Name, cfg.Secure = "j", true
		_, err := Join(t.Context(), p.Node, cfg, vector(0))
		if wantText(t, err, want); !errors.Is(err, ErrInvalid) {
			t.Errorf("%v is not ErrInvalid", err)
		}
	}
}

func TestAPlainTrainerIsToldThatTheJobIsSecure(t *testing.T) {
	t.Parallel()
	peers := network(t, 4, nettest.Line(4))
	join(t, peers[:3], Config{Name: "j", Secure: true}, vector(0))
	_, err := Join(nettest.Context(t), peers[3].Node, Config{Name: "j", Peers: 3}, vector(0))
	wantText(t, err, `"secure" is "false"`, `but "true"`)
}

func TestASecureJobShrinksToThreeAndNoFurther(t *testing.T) {
	t.Parallel()
	peers := network(t, 7, nettest.Full(7), fast)
	cfg := Config{Name: "j", Peers: 7, Secure: true}
	join(t, peers, cfg, vector(0))
	step(t, peers)
	must(t, peers[3:], func(_ int, p *testPeer) error { return p.job.Leave() })
	step(t, peers[:3])

	must(t, peers[2:3], func(_ int, p *testPeer) error { return p.job.Leave() })
	waiting := background(func() (Result, error) { return peers[0].average(nettest.Context(t)) })
	other := background(func() (Result, error) { return peers[1].average(nettest.Context(t)) })
	peers[0].awaitStatus(t, Waiting, "needs three")
	join(t, peers[6:], cfg, vector(0))
	step(t, peers[6:])
	if _, err := other(); err != nil {
		t.Fatal(err)
	}
	if r, err := waiting(); err != nil || r.Round != 3 || len(r.Contributors) != 3 {
		t.Fatalf("got %+v, %v", r.Manifest, err)
	}
}

func TestATrainerThatHasLostItsDiskRepeatsNoUpdate(t *testing.T) {
	t.Parallel()
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	peers := network(t, 3, nettest.Full(3), inDirs(dirs))
	once := func(p *testPeer, v float32) (Result, error) {
		return Average(nettest.Context(t), p.Node, Config{Name: "j", Secure: true}, nil, vector(v), 1)
	}
	must(t, peers, func(i int, p *testPeer) error { _, err := once(p, float32(i)); return err })
	_ = peers[2].Close()
	if err := os.RemoveAll(filepath.Join(dirs[2], "jobs")); err != nil {
		t.Fatal(err)
	}
	peers[2] = startPeer(t, 2, node.Config{Static: true, Dir: dirs[2]})
	nettest.Connect(t, peers[2].Node, peers[0].Node)
	if r, err := once(peers[2], 2); err != nil || !r.Stale || r.Round != 1 || floats(r.Model)[0] != 1 {
		t.Fatalf("got %+v, %v", r, err)
	}
	must(t, peers, func(_ int, p *testPeer) error {
		r, err := once(p, 5)
		if err == nil && (!r.Included || r.Round != 2) {
			err = fmt.Errorf("got %+v", r)
		}
		return err
	})
}

func TestATrainerThatMissedTheEndIsToldWhoHoldsTheModel(t *testing.T) {
	t.Parallel()
	peers := network(t, 5, nettest.Star(5), fast)
	hub, away, cfg := peers[0], peers[4], Config{Name: "j", Peers: 4, Rounds: 2, Secure: true}
	join(t, peers[1:], cfg, vector(0))
	step(t, peers[1:])
	away.job.Abandon()
	step(t, peers[1:4])
	must(t, peers[1:4], func(_ int, p *testPeer) error { return p.Close() })
	nettest.Eventually(t, "the others are gone", func() bool { return len(away.Members()) == 2 })

	_, err := Join(nettest.Context(t), away.Node, cfg, vector(0))
	if wantText(t, err, "ended at round 2", "held by"); !errors.Is(err, ErrFinished) {
		t.Errorf("%v is not ErrFinished", err)
	}
	if jobs := Jobs(hub.Node); len(jobs) != 1 || jobs[0].State != Finished || slices.Contains(jobs[0].Holders, hub.ID()) {
		t.Errorf("the hub has %+v", jobs)
	}
}

// With seats of its own in the roster, a hub would get shares.
func TestAHubCannotPassOffAMadeUpHistory(t *testing.T) {
	t.Parallel()
	peers, cfg := network(t, 5, nettest.Star(5), fast), Config{Name: "j", Secure: true}
	join(t, peers[1:4], cfg, vector(0))
	step(t, peers[1:4])
	genuine := peers[1].job.latest().Round
	ctx, cancel := context.WithCancel(nettest.Context(t))
	defer cancel()
	asked := make(chan struct{}, 100)
	peers[0].HandleStream(service.FetchStream, func(_ peer.ID, s node.Stream) {
		defer s.Close()
		forged := round.Manifest{Version: 1, Job: "j", JobID: genuine.JobID, Spec: genuine.Spec, Roster: []round.Seat{{Peer: peers[0].ID(), Term: 1}}}
		var history [][]byte
		for ; forged.Round < 9; forged.Round++ {
			history, forged.Parent = slices.Insert(history, 0, forged.Seal(round.Hash{}).Encoded()), forged.Seal(round.Hash{}).ID()
		}
		_ = codec.ReadFrame(s, 1<<20, &fetch.Request{})
		_, _ = s.Write(codec.Frame(map[int]any{2: history}))
		_, _ = io.Copy(io.Discard, s)
		if asked <- struct{}{}; len(asked) == 8 {
			cancel()
		}
	})
	_, err := Join(ctx, peers[4].Node, cfg, vector(0))
	if jobs := Jobs(peers[4].Node); err == nil || slices.Contains(jobs[0].Holders, peers[4].ID()) {
		t.Fatalf("the late trainer has joined: %+v", jobs)
	}
}

func TestACopyOfAnotherSitesFolderGetsAKeyOfItsOwn(t *testing.T) {
	t.Parallel()
	dirs, cfg := []string{t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()}, Config{Name: "j", Secure: true}
	peers := network(t, 3, nettest.Full(3), inDirs(dirs))
	join(t, peers, cfg, vector(0))
	step(t, peers)
	each(peers, func(_ int, p *testPeer) { p.job.Abandon() })
	each(peers, func(_ int, p *testPeer) { _ = p.Close() })
	if err := os.CopyFS(filepath.Join(dirs[3], "jobs"), os.DirFS(filepath.Join(dirs[0], "jobs"))); err != nil {
		t.Fatal(err)
	}
	peers = network(t, 4, nettest.Full(4), inDirs(dirs))
	join(t, peers, cfg, vector(0))
	nettest.Eventually(t, "four trainers", func() bool {
		return !slices.ContainsFunc(peers, func(p *testPeer) bool { return len(p.job.Status().Trainers) < 4 })
	})
	step(t, peers)
}
