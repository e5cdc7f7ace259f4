//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/pprof"
	"slices"
	"syscall"
	"time"

	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// averager is a system that runs within this program.
type averager interface {
	io.Closer
	addr() string
	connect(ctx context.Context, addrs []string) error
	average(ctx context.Context) (line, error)
}

// serve is the main function of a worker in Go.
func serve() error {
	var w work
	if err := json.Unmarshal([]byte(os.Getenv(workVariable)), &w); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	start := newTrainer
	if w.System == "floor" {
		start = newFloor
	}
	a, err := start(ctx, w)
	if err != nil {
		return err
	}
	defer a.Close()
	out := json.NewEncoder(os.Stdout)
	var addrs []string
	if err := out.Encode(line{Addr: a.addr()}); err != nil {
		return err
	}
	if err := json.NewDecoder(os.Stdin).Decode(&addrs); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()
	if err := a.connect(ctx, addrs); err != nil {
		return err
	}
	if w.Profile != "" && w.Rank == 0 {
		f, err := os.Create(w.Profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	for round := 1; round <= w.Rounds; round++ {
		l, err := a.average(ctx)
		if err != nil {
			return err
		}
		l.Round = round
		if err := out.Encode(l); err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// trainer averages through the Go API, with checkpoints on disk.
type trainer struct {
	work
	*node.Node
	job *federation.Job
}

func newTrainer(ctx context.Context, w work) (averager, error) {
	heap.BeFrugal() // as the p2pnode program is
	// connect makes a full mesh, which the node's own search for neighbors would race with.
	n, err := node.New(ctx, node.Config{Dir: w.Dir, Static: true})
	return &trainer{work: w, Node: n}, err
}

func (t *trainer) addr() string { return t.Addrs()[0].String() }

func (t *trainer) connect(ctx context.Context, addrs []string) (err error) {
	for _, addr := range addrs[:t.Rank] {
		if err := t.Connect(ctx, multiaddr.StringCast(addr)); err != nil {
			return err
		}
	}
	initial := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(slices.Repeat([]float32{1}, t.Values))}}
	t.job, err = federation.Join(ctx, t.Node, federation.Config{Name: "bench", Peers: t.Peers, Rounds: t.Rounds, Secure: t.System == "secure"}, initial)
	return err
}

// average trains a few values spread over all the shards, so that each round's
// model is new and can be checked at no cost worth timing.
func (t *trainer) average(ctx context.Context) (line, error) {
	const marks = 256
	round, model, samples := t.job.Round()+1, t.job.Model(), int64(1+t.Rank)
	values, err := weights.Values[float32](model.Tensors["w"])
	if err != nil {
		return line{}, err
	}
	if t.Dense {
		return t.averageDense(ctx, model, values)
	}
	for i := 0; i < len(values); i += 1 + len(values)/marks {
		values[i] = float32(samples) * float32(round)
	}
	if t.victim() && round == t.FaultIn {
		go t.fail()
	}
	r, err := t.job.Average(ctx, model, samples)
	if err != nil {
		return line{}, err
	}
	if !r.Included {
		return line{}, fmt.Errorf("round %d went on without peer %d", round, t.Rank)
	}
	want := 0.0
	for _, c := range r.Contributors {
		want += float64(c.Samples*c.Samples) * float64(round) / float64(r.Samples)
	}
	values, err = weights.Values[float32](r.Model.Tensors["w"])
	for i := 0; i < len(values); i += 1 + len(values)/marks {
		if math.Abs(float64(values[i])-want) > 1e-6*float64(t.Peers*round) {
			return line{}, fmt.Errorf("round %d holds %v at %d, and its contributors' mean is %v", round, values[i], i, want)
		}
	}
	return line{Hash: r.Hash, Sent: int64(t.Stats().BytesSent)}, err
}

// fail strikes once part of the round's model has arrived.
func (t *trainer) fail() {
	for range time.Tick(time.Millisecond) {
		if s := t.job.Status(); float64(s.Moved) > t.FaultAt*float64(s.Total) {
			_ = syscall.Kill(os.Getpid(), t.Fault)
			return
		}
	}
}
