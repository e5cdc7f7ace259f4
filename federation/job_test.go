package federation

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func TestANewJobWaitsForItsTrainers(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3))
	cfg := Config{Name: "j", Peers: 3}
	var joined sync.WaitGroup
	joined.Go(func() {
		each(peers[:2], func(i int, p *testPeer) { p.job, _ = Join(nettest.Context(t), p.Node, cfg, vector(float32(i))) })
	})
	for _, p := range peers {
		p.awaitStatus(t, Waiting, "2 of 3")
	}
	peers[0].awaitLog(t, "2 of 3")

	cfg2 := Config{Name: "j", Peers: 3, Init: true}
	join(t, peers[2:], cfg2, vector(42))
	joined.Wait()
	for i, p := range peers {
		if p.job == nil || floats(p.job.Model())[0] != 42 || p.job.Size() != 3 || p.job.Resumed() {
			t.Fatalf("peer %d did not start from the weights given on purpose", i)
		}
	}
	step(t, peers)
}

func TestTimeoutSaysWhatWasMissing(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Full(2))
	// On a busy machine, a call may time out before it has got as far as to wait for others.
	timesOut := func(words string, call func() error) {
		t.Helper()
		nettest.Eventually(t, "a time-out with "+words, func() bool {
			err := call()
			if wantText(t, err, "timed out"); !errors.Is(err, ErrTimeout) {
				t.Fatal(err)
			}
			return strings.Contains(err.Error(), words)
		})
	}
	timesOut("1 of 3", func() error {
		_, err := Join(t.Context(), peers[0].Node, Config{Name: "lonely", Peers: 3, Timeout: 50 * time.Millisecond}, vector(0))
		return err
	})

	join(t, peers, Config{Name: "j"}, vector(0))
	peers[0].job.cfg.Timeout = 50 * time.Millisecond
	timesOut("1 of 2 trainers have offered, not yet "+peers[1].ID().String(), func() error {
		_, err := peers[0].average(t.Context())
		return err
	})
	peers[0].job.cfg.Timeout = 0
	step(t, peers)
}

func TestMinPeersStartsANewJobAfterWait(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j", Peers: 5, MinPeers: 2, Wait: 100 * time.Millisecond}, vector(0))
	if size := peers[0].job.Size(); size != 2 {
		t.Fatalf("the roster has %d trainers", size)
	}
}

func TestTheMajoritysFormWins(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		model    *weights.Model
		settings map[string]string
		want     []string
	}{
		"shape":   {vector(0, 0), nil, []string{`"w" is F32[2]`, "F32[1]"}},
		"setting": {vector(0), map[string]string{"lr": "0.5"}, []string{`setting "lr" is "0.5"`, "not set"}},
		"mask":    {vector(float32(math.Inf(-1))), nil, []string{`"w" has infinities`}},
	} {
		t.Run(name, func(t *testing.T) {
			peers := network(t, 3, nettest.Line(3))
			cfg := Config{Name: "j", Peers: 3}
			odd := background(func() (*Job, error) {
				return Join(nettest.Context(t), peers[0].Node, Config{Name: "j", Peers: 3, Settings: c.settings}, c.model)
			})
			peers[2].awaitStatus(t, Waiting, "1 of 3")
			var others sync.WaitGroup
			others.Go(func() {
				each(peers[1:], func(_ int, p *testPeer) { p.job, _ = Join(nettest.Context(t), p.Node, cfg, vector(0)) })
			})
			_, err := odd()
			if wantText(t, err, append(c.want, peers[0].ID().String(), peers[1].ID().String())...); !errors.Is(err, ErrMismatch) {
				t.Fatal(err)
			}
			join(t, peers[:1], cfg, vector(0))
			others.Wait()
			step(t, peers)
		})
	}
}

func TestATieRefusesTheLaterFounderAndARunningJobALatecomer(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3), fast)
	first := background(func() (*Job, error) { return Join(nettest.Context(t), peers[0].Node, Config{Name: "j"}, vector(0)) })
	peers[1].awaitStatus(t, Waiting, "1 of 2")
	_, err := Join(nettest.Context(t), peers[1].Node, Config{Name: "j"}, vector(0, 0))
	wantText(t, err, `"w" is F32[2]`)

	join(t, peers[1:2], Config{Name: "j"}, vector(0))
	if peers[0].job, err = first(); err != nil {
		t.Fatal(err)
	}
	_, err = Join(nettest.Context(t), peers[2].Node, Config{Name: "j"}, model(tensors{"v": weights.Of([]float32{0})}))
	wantText(t, err, `"v" is F32[1]`, `"w" is missing`, "here")
	if r := step(t, peers[:2]); len(r.Roster) != 2 {
		t.Fatalf("the roster is %v", r.Roster)
	}
}

func TestFrozenTensorsTravelOnceAndMetricsAreAveraged(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Line(3))
	trainers := peers[:2]
	backbone := func(v float32) weights.Tensor { return filled(1<<18, v).Tensors["w"] }
	must(t, trainers, func(i int, p *testPeer) (err error) {
		initial := model(tensors{"w": weights.Of([]float32{0}), "backbone": backbone(float32(i))})
		initial.Metadata = map[string]string{"from": fmt.Sprint(i)}
		p.job, err = Join(nettest.Context(t), p.Node, Config{Name: "j", Init: i == 1, Frozen: []string{"backbone"}}, initial)
		return err
	})
	want := &weights.Model{Tensors: tensors{"w": weights.Of([]float32{3}), "backbone": backbone(1)}, Metadata: map[string]string{"from": "1"}}
	must(t, trainers, func(i int, p *testPeer) error {
		metrics := []map[string]float64{{"loss": 2, "own": 7}, {"loss": 6}}[i]
		r, err := p.job.Average(nettest.Context(t), vector(float32(4*i)), int64(10+20*i), Metrics(metrics))
		if err == nil && (!reflect.DeepEqual(r.Model, want) || r.Sent != 4 || !reflect.DeepEqual(r.Metrics, map[string]float64{"loss": 5, "own": 7})) {
			return fmt.Errorf("sent %d bytes for %v with metrics %v", r.Sent, floats(r.Model), r.Metrics)
		}
		return err
	})
	nettest.Eventually(t, "round 1 is heard of", func() bool { return Jobs(peers[2].Node)[0].Round == 1 })
	if got, _, err := Model(nettest.Context(t), peers[2].Node, "j"); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("a peer outside the job fetched another model, or failed: %v", err)
	}
}

func TestHistoryEventsFinishAndForget(t *testing.T) {
	t.Parallel()
	peers := network(t, 4, nettest.Line(4))
	trainers, far := peers[:2], peers[3]
	var started, committed atomic.Int32
	defer peers[0].Subscribe(func(e node.Event) {
		switch {
		case e.Kind == node.RoundStarted && e.Name == "../j":
			started.Add(int32(e.Round))
		case e.Kind == node.RoundCommitted && e.Name == "../j":
			committed.Add(int32(e.Round))
		}
	})()
	cfg := Config{Name: "../j", Rounds: 3}
	join(t, trainers, cfg, vector(0))
	if _, err := Join(t.Context(), peers[0].Node, cfg, vector(0)); !errors.Is(err, ErrBusy) {
		t.Fatalf("a second trainer on one peer: %v", err)
	}
	var last Result
	for range 3 {
		last = step(t, trainers)
	}
	if _, err := peers[0].average(t.Context()); !errors.Is(err, ErrFinished) {
		t.Fatalf("a fourth round of three: %v", err)
	}
	nettest.Eventually(t, "events for rounds 1 to 3", func() bool { return started.Load() == 6 && committed.Load() == 6 })
	far.awaitStatus(t, Finished, "")
	history, err := History(nettest.Context(t), far.Node, "../j")
	if err != nil || len(history) != 4 || !reflect.DeepEqual(history[3], last.Manifest) || history[3].Parent != history[2].Hash {
		t.Fatalf("the history is %+v, %v", history, err)
	}
	_, _, err = Model(t.Context(), far.Node, "k")
	wantText(t, err, "unknown job", "../j")

	must(t, trainers, func(_ int, p *testPeer) error { return errors.Join(p.job.Leave(), Forget(p.Node, "../j")) })
	for _, p := range peers {
		nettest.Eventually(t, "the job is forgotten", func() bool { return len(Jobs(p.Node)) == 0 })
	}
	join(t, trainers, cfg, vector(0, 0))
	if r := step(t, trainers); r.Round != 1 || r.JobID == last.JobID {
		t.Fatalf("the name did not start afresh: %+v", r.Manifest)
	}
}

// awaitSeen waits until all of peers know that each of them stores the job.
func awaitSeen(t *testing.T, peers []*testPeer) {
	t.Helper()
	for _, p := range peers {
		nettest.Eventually(t, "all trainers are known", func() bool {
			holders := p.job.Status().Holders
			return !slices.ContainsFunc(peers, func(q *testPeer) bool { return !slices.Contains(holders, q.ID()) })
		})
	}
}

func TestTheQuorumFollowsTheRoster(t *testing.T) {
	t.Parallel()
	peers := network(t, 8, nettest.Full(8))
	cfg := Config{Name: "j", Peers: 3}
	join(t, peers[:3], cfg, vector(0))
	step(t, peers[:3])
	size := 3
	for _, next := range []int{6, 8, 7, 2} {
		if next > size {
			join(t, peers[size:next], cfg, vector(0))
			awaitSeen(t, peers[:next])
		} else {
			must(t, peers[next:size], func(_ int, p *testPeer) error { return p.Close() })
		}
		size = next
		r := step(t, peers[:size])
		var ranks []int
		for _, p := range peers[:size] {
			ranks = append(ranks, p.job.Rank())
		}
		if slices.Sort(ranks); len(r.Roster) != size || len(slices.Compact(ranks)) != size || ranks[size-1] != size-1 {
			t.Fatalf("with %d trainers the roster is %v and the ranks %v", size, r.Roster, ranks)
		}
	}
}

func TestTheBarrierHoldsAChangeOfRoster(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3))
	entered, release, after := make(chan Change, 1), make(chan struct{}), make(chan Change, 1)
	cfg := Config{Name: "j"}
	hooked := cfg
	hooked.AfterScale = func(c Change) { after <- c }
	hooked.BeforeScale = func(ctx context.Context, c Change) error {
		entered <- c
		select {
		case <-release:
		case <-ctx.Done():
		}
		return ctx.Err()
	}
	must(t, peers[:2], func(i int, p *testPeer) (err error) {
		p.job, err = Join(nettest.Context(t), p.Node, []Config{hooked, cfg}[i], vector(0))
		return err
	})
	step(t, peers[:2])
	join(t, peers[2:], cfg, vector(0))
	awaitSeen(t, peers)

	var round sync.WaitGroup
	round.Go(func() { each(peers, func(_ int, p *testPeer) { _, _ = p.average(nettest.Context(t)) }) })
	before := <-entered
	peers[1].awaitStatus(t, Scaling, "barriers")
	if !reflect.DeepEqual(before.Joined, []peer.ID{peers[2].ID()}) || peers[1].job.Round() != 1 || peers[0].job.Size() != 2 || len(after) > 0 {
		t.Fatalf("the change took effect before the barrier returned, or is wrong: %+v", before)
	}
	close(release)
	round.Wait()
	if c := <-after; !reflect.DeepEqual(c, before) || peers[0].job.Size() != 3 {
		t.Fatalf("before: %+v, after: %+v", before, c)
	}

	if err := peers[1].job.Leave(); err != nil {
		t.Fatal(err)
	}
	step(t, []*testPeer{peers[0], peers[2]})
	if c := <-after; !reflect.DeepEqual(c, <-entered) || !reflect.DeepEqual(c.Left, []peer.ID{peers[1].ID()}) {
		t.Fatalf("after a goodbye: %+v", c)
	}
}

func TestAStragglerIsToldAndEveryoneIsWarned(t *testing.T) {
	t.Parallel()
	peers := network(t, 3, nettest.Full(3))
	join(t, peers, Config{Name: "j", Peers: 3, Wait: 50 * time.Millisecond}, vector(0))
	var last Result
	for range 4 {
		last = step(t, peers[:2])
	}
	slow := peers[2]
	for _, p := range peers {
		p.awaitLog(t, "missed 3 rounds in a row")
	}
	nettest.Eventually(t, "the straggler's peer has round 4", func() bool { return slow.job.Status().Hash == last.Hash && slow.job.Status().Absent[slow.ID()] == 4 })
	r, err := slow.average(nettest.Context(t))
	if err != nil || r.Included || r.Forked || r.Round != 4 {
		t.Fatalf("the straggler got %+v, %v", r, err)
	}
	slow.awaitLog(t, "went on without this trainer")
	want := Counts{peers[0].ID(): 4, peers[1].ID(): 4, slow.ID(): 0}
	if got := peers[0].job.Status().Contributed; !reflect.DeepEqual(got, want) {
		t.Fatalf("the summary is %v", got)
	}
}

func TestLongTrainingCostsNoMembership(t *testing.T) {
	t.Parallel()
	const liveness = 500 * time.Millisecond
	peers := network(t, 3, nettest.Full(3), fast, func(_ int, cfg *node.Config, _ *environment) { cfg.Liveness = liveness })
	join(t, peers, Config{Name: "j", Peers: 3}, vector(0))
	must(t, peers, func(i int, p *testPeer) error {
		if i == 0 {
			<-time.After(10 * liveness) // the training
		}
		r, err := p.average(nettest.Context(t))
		if err == nil && len(r.Contributors) != 3 {
			return fmt.Errorf("the contributors are %v", r.Contributors)
		}
		return err
	})
}

func TestAPanicInTheBarrierWithdrawsTheOffer(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Full(2))
	var calls atomic.Int32
	join(t, peers[:1], Config{Name: "j", Peers: 1, BeforeScale: func(context.Context, Change) error {
		if calls.Add(1) == 1 {
			panic("the user's own")
		}
		return nil
	}}, vector(0))
	peers[1].awaitStatus(t, Running, "")
	join(t, peers[1:], Config{Name: "j"}, vector(0))
	awaitSeen(t, peers)
	other := background(func() (Result, error) { return peers[1].average(nettest.Context(t)) })
	func() {
		defer func() { _ = recover() }()
		_, err := peers[0].average(nettest.Context(t))
		t.Errorf("the panic was swallowed, and Average gave %v", err)
	}()
	peers[1].awaitStatus(t, Scaling, "not yet "+peers[0].ID().String())
	step(t, peers[:1])
	if r, err := other(); err != nil || len(r.Contributors) != 2 {
		t.Fatalf("got %+v, %v", r, err)
	}
}

func TestALateGoodbyeDoesNotKeepAForgottenJobAlive(t *testing.T) {
	t.Parallel()
	goodbyes := make(chan round.Envelope, 100)
	peers := network(t, 2, nettest.Full(2), func(i int, _ *node.Config, env *environment) {
		env.Carry = func(out round.Envelope) []round.Envelope {
			if s := out.Message.Status; i == 1 && s != nil && s.Role == round.Left {
				goodbyes <- out
				return nil
			}
			return []round.Envelope{out}
		}
	})
	join(t, peers, Config{Name: "j"}, vector(0))
	must(t, peers, func(_ int, p *testPeer) error { return errors.Join(p.job.Leave(), Forget(p.Node, "j")) })
	nettest.Eventually(t, "the job is forgotten", func() bool { return len(Jobs(peers[0].Node)) == 0 })
	s, _ := service.Of(peers[0].Node)
	if _, err := s.Receive(t.Context(), commands.Message{Source: peers[1].ID(), Payload: codec.Marshal((<-goodbyes).Message)}); err != nil {
		t.Fatal(err)
	}
	if jobs := Jobs(peers[0].Node); len(jobs) > 0 {
		t.Fatalf("the job is back: %+v", jobs)
	}
}
