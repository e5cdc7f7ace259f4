package federation

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
)

// unconfirming is the context of a call whose result never arrives.
func unconfirming(t *testing.T) context.Context {
	ctx, _ := receipt.Ask(nettest.Context(t))
	return ctx
}

// wantRound checks the results of a call, given as the arguments of what it returns.
func wantRound(t *testing.T, round int, value float64, included, stale bool) func(Result, error) {
	return func(r Result, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		if got := floats(r.Model)[0]; r.Round != round || math.Abs(float64(got)-value) > 1e-5 || r.Included != included || r.Stale != stale {
			t.Fatalf("got round %d with %v, included %v, stale %v; want %d with %v, %v, %v", r.Round, got, r.Included, r.Stale, round, value, included, stale)
		}
	}
}

func TestAnUpdateCountsAgainOnlyAfterItsResultWasConfirmed(t *testing.T) {
	for name, cfg := range map[string]Config{"synchronous": {}, "asynchronous": {Buffer: 1}, "selecting": {Select: 1}} {
		for _, single := range []bool{false, true} {
			t.Run(name+map[bool]string{true: ", single"}[single], func(t *testing.T) {
				peers := network(t, 1, nil)
				cfg.Name, cfg.Peers, cfg.Rounds = "j", 1, 2
				average := func(ctx context.Context) (Result, error) {
					return Average(ctx, peers[0].Node, cfg, vector(0), vector(5), 1)
				}
				if !single {
					join(t, peers, cfg, vector(0))
					average = func(ctx context.Context) (Result, error) { return peers[0].job.Average(ctx, vector(5), 1) }
				}
				for round := 1; round <= 2; round++ {
					wantRound(t, round, 5, true, false)(average(unconfirming(t)))
					wantRound(t, round, 5, true, false)(average(unconfirming(t)))
					ctx, delivery := receipt.Ask(nettest.Context(t))
					wantRound(t, round, 5, true, false)(average(ctx))
					delivery.Confirm()
				}
				if _, err := average(nettest.Context(t)); !errors.Is(err, ErrFinished) {
					t.Fatalf("after the last round was confirmed: %v", err)
				}
			})
		}
	}
}

func TestARepeatGetsTheFirstResultThoughTheJobHasMovedOn(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j", Buffer: 1}, vector(0))
	a, b := peers[0], peers[1]
	b.awaitRound(t, a.add(t, 1, 1).Hash)
	first := 1 + 10/math.Sqrt2
	wantRound(t, 2, first, true, false)(b.job.Average(unconfirming(t), vector(10), 1))
	for range 4 {
		b.awaitRound(t, a.add(t, 1, 1).Hash)
	}
	wantRound(t, 2, first, true, false)(b.job.Average(unconfirming(t), vector(10), 1))
	newest := float64(floats(a.job.Model())[0])
	wantRound(t, 6, newest, false, true)(b.job.Average(nettest.Context(t), vector(10), 2))
	wantRound(t, 7, newest+1, true, false)(b.add(t, 1, 1), nil)
}

func TestAnotherUpdateAfterAnUnconfirmedSynchronousRound(t *testing.T) {
	peers := network(t, 1, nil)
	cfg := Config{Name: "single", Peers: 1}
	wantRound(t, 1, 5, true, false)(Average(unconfirming(t), peers[0].Node, cfg, nil, vector(5), 1))
	wantRound(t, 2, 6, true, false)(Average(nettest.Context(t), peers[0].Node, cfg, nil, vector(6), 1))

	join(t, peers, Config{Name: "joined", Peers: 1}, vector(0))
	wantRound(t, 1, 5, true, false)(peers[0].job.Average(unconfirming(t), vector(5), 1))
	wantRound(t, 1, 5, false, false)(peers[0].job.Average(nettest.Context(t), vector(6), 1))
}

func TestAModelThatWasNotConfirmedIsHandedAgain(t *testing.T) {
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j", Buffer: 1}, vector(0))
	peers[0].add(t, 1, 1)
	wantRound(t, 1, 1, false, false)(peers[1].job.Follow(unconfirming(t)))
	wantRound(t, 1, 1, false, false)(peers[1].job.Follow(nettest.Context(t)))

	join(t, peers[:1], Config{Name: "turns", Peers: 1, Select: 1}, vector(0))
	job := peers[0].job
	wantRound(t, 1, 5, true, false)(job.Average(unconfirming(t), vector(5), 1))
	for i, want := range []bool{false, false, true} {
		ctx, delivery := receipt.Ask(nettest.Context(t))
		if train, err := job.Turn(ctx); err != nil || train != want || floats(job.Model())[0] != 5 {
			t.Fatalf("turn %d gave %v, %v, and round %d", i, train, err, job.Round())
		}
		if i > 0 {
			delivery.Confirm()
		}
	}
}
