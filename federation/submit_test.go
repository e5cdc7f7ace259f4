package federation

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/weights"
)

func TestProgressDuringARoundStaysOnTopOfIt(t *testing.T) {
	t.Parallel()
	masked := float32(math.Inf(-1))
	net := func(w, variance float32) *weights.Model {
		return model(map[string]weights.Tensor{"w": weights.Of([]float32{w, masked}), "running_var": weights.Of([]float32{variance}), "base": weights.Of([]float32{3})})
	}
	peers := network(t, 2, nettest.Star(2))
	join(t, peers, Config{Name: "j", Rounds: 2, Frozen: []string{"base"}}, net(0, 1))
	ctx, job := nettest.Context(t), peers[0].job

	for round, want := range []*weights.Model{net(7, 0.5), net(6, 5)} {
		update := net(2, 9)
		pending, err := job.Submit(ctx, update, 1)
		if err != nil {
			t.Fatal(err)
		}
		floats(update)[0]++
		update.Tensors["running_var"] = weights.Of([]float32{0.5})
		other, err := peers[1].job.Average(ctx, net(10, 1), 1)
		if err != nil || other.Model.Hash() != net(6, 5).Hash() {
			t.Fatalf("the round gave %v, %v", other.Model, err)
		}

		<-pending.Done()
		if _, err := job.Average(ctx, update, 1); !errors.Is(err, ErrBusy) || job.Round() != round {
			t.Fatalf("before the result was taken: round %d, %v", job.Round(), err)
		}
		if round == 0 {
			if _, err := pending.Result(vector(1)); !errors.Is(err, ErrBadUpdate) {
				t.Fatalf("another model: %v", err)
			}
		}
		r, err := pending.Result(update)
		if err != nil || r.Model.Hash() != want.Hash() || job.Model() != r.Model || r.Hash != other.Hash {
			t.Fatalf("round %d: %v, %v; want %v", round+1, r.Model, err, want)
		}
		if _, err := pending.Result(update); err == nil || !slices.Equal(floats(update), []float32{3, masked}) {
			t.Fatalf("a second result: %v, with %v", err, floats(update))
		}
	}
}
