//go:build netns

package nstest

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// mesh starts a peer on each of the ends, which may repeat, and links every one to every other.
func mesh(t testing.TB, listen string, ends ...*end) (peers []*peer) {
	args := []string{"--static", "--open"}
	for _, e := range ends {
		p := e.run(t.TempDir(), append(slices.Clip(args), "--listen", fmt.Sprintf(listen, e.ip))...)
		p.Await("peer is running")
		peers, args = append(peers, p), append(args, "--bootstrap", p.addr())
	}
	for _, p := range peers {
		p.until("all are linked", func(s api.Status) bool { return len(s.Links) == len(ends)-1 })
	}
	return peers
}

const overTCP, overQUIC = "/ip4/%s/tcp/0", "/ip4/%s/udp/0/quic-v1"

// roundsOf returns what runs the next round of a job, checks its mean, and gives the time
// from the start of the verbs to the end of the last.
func roundsOf(t testing.TB, peers []*peer, size int, within float32, flags ...string) func() time.Duration {
	var ins []string
	var values []float32
	for i := range peers {
		var in string
		in, values = update(t, size, 1, float32(len(peers)-1-i))
		ins = append(ins, in)
	}
	return func() time.Duration {
		runs, began := map[string]*proctest.Process{}, time.Now()
		for i, p := range peers {
			out := filepath.Join(p.dir, "out")
			runs[out] = p.verb("average", append([]string{"--json", "--job=j", fmt.Sprint("--peers=", len(peers)), "--samples=1", ins[i], "-o", out}, flags...)...)
		}
		for _, run := range runs {
			<-run.Exited()
		}
		took := time.Since(began)
		sameFile(t, runs)
		model, err := weights.ReadFile(filepath.Join(peers[0].dir, "out"))
		if err != nil {
			t.Fatal(err)
		}
		mean, _ := weights.Values[float32](model.Tensors["w"])
		for i, v := range values {
			if miss := mean[i] - v - float32(len(peers)-1)/2; !(max(miss, -miss) <= within) {
				t.Fatalf("value %d of the mean is off by %v", i, miss)
			}
		}
		return took
	}
}

var thinLine = map[string][2]int{"slow site": {4, 1}, "two clusters": {4, 4}}

// across starts peers on both sides of a line.
func across(t testing.TB, l line, sizes [2]int) (near, far *end, peers []*peer) {
	w := &wan{t: t}
	near, far = w.add(line{}), w.add(l)
	return near, far, mesh(t, overTCP, append(slices.Repeat([]*end{near}, sizes[0]), slices.Repeat([]*end{far}, sizes[1])...)...)
}

func TestOneModelCrossesAThinLineEachWay(t *testing.T) {
	const size = 2_000_000
	for name, sizes := range thinLine {
		for _, secure := range []string{"--secure=false", "--secure"} {
			t.Run(name+secure, func(t *testing.T) {
				_, far, peers := across(t, line{megabits: 10, delay: 5 * time.Millisecond}, sizes)
				round := roundsOf(t, peers, size, 1e-5, secure)
				var crossed []float64
				for range 3 {
					sent, received := far.sent.Load(), far.received.Load()
					round()
					crossed = append(crossed, float64(max(far.sent.Load()-sent, far.received.Load()-received))/size)
				}
				// Headers, acknowledgements and announcements come on top.
				if t.Logf("%.2f models cross", crossed); crossed[0] < 1.6 || crossed[2] > 1.45 {
					t.Error("want at least 1.6 in the first round, and about 1 in the third")
				}
			})
		}
	}
}

// BenchmarkAThinLine compares rounds of 20 MB with one model over plain TCP.
func BenchmarkAThinLine(b *testing.B) {
	const size = 20_000_000
	for name, sizes := range thinLine {
		b.Run(name, func(b *testing.B) {
			near, far, peers := across(b, line{megabits: 10, delay: 75 * time.Millisecond}, sizes)
			plain, round := plainTCP(b, far, near, size).Seconds(), roundsOf(b, peers, size, 1e-5)
			first, second := round().Seconds(), round().Seconds()
			var later []float64
			for b.Loop() {
				later = append(later, round().Seconds())
			}
			b.Logf("plain TCP takes %.1f s, and the rounds %.1f, %.1f and %.1f", plain, first, second, later)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slices.Max(later)/plain, "ratio")
		})
	}
}

// BenchmarkALongLine compares rounds of 40 MB among four sites, each with 100 Mbit/s and
// 100 ms from the others, with gloo's all-reduce. TORCH_PYTHON names an interpreter with PyTorch.
func BenchmarkALongLine(b *testing.B) {
	const size = 40_000_000
	w := &wan{t: b}
	for range 4 {
		w.add(line{megabits: 100, delay: 25 * time.Millisecond})
	}
	gloo := allReduce(b, w.ends, size)
	b.ReportMetric(0, "ns/op")
	for _, c := range []struct {
		compress string
		within   float32
	}{{"none", 1e-5}, {"int8", 0.1}} {
		round := roundsOf(b, mesh(b, overTCP, w.ends...), size, c.within, "--compress", c.compress)
		round()
		round()
		var seconds []float64
		for range 5 {
			seconds = append(seconds, round().Seconds())
		}
		b.Logf("gloo takes %.2f s, and rounds with compression %s %.2f", gloo, c.compress, seconds)
		b.ReportMetric(gloo/median(seconds), "gloo/"+c.compress)
	}
}

// allReduce gives the median seconds of gloo's.
func allReduce(b *testing.B, ends []*end, size int) float64 {
	python := os.Getenv("TORCH_PYTHON")
	if python == "" {
		b.Skip("set TORCH_PYTHON to an interpreter that has PyTorch")
	}
	const script = `
import sys, time, torch, torch.distributed as dist
torch.set_num_threads(1)
rank, ranks, size = map(int, sys.argv[2:])
dist.init_process_group("gloo", init_method="file://" + sys.argv[1], rank=rank, world_size=ranks)
ends = []
for _ in range(5):
    tensor = torch.ones(size // 4)
    dist.all_reduce(tensor)
    ends.append(time.monotonic())
    assert tensor.eq(ranks).all()
print([b - a for a, b in zip(ends[1:], ends[2:])], flush=True)
dist.barrier()
dist.destroy_process_group()`
	meeting := filepath.Join(b.TempDir(), "meeting")
	var runs []*proctest.Process
	for rank, e := range ends {
		cmd := exec.Command(python, "-c", script, meeting, fmt.Sprint(rank), fmt.Sprint(len(ends)), fmt.Sprint(size))
		cmd.Env = append(os.Environ(), "GLOO_SOCKET_IFNAME=wan")
		runs = append(runs, e.hold(cmd))
	}
	var seconds []float64
	for _, run := range runs {
		<-run.Exited()
		if err := json.Unmarshal([]byte(run.Output()), &seconds); err != nil {
			b.Fatal(err)
		}
	}
	return median(seconds)
}

// lossyTriangle has two sites that reach each other by QUIC alone, and a hub by TCP.
func lossyTriangle(t testing.TB, l line) (w *wan, sites []*peer) {
	w = &wan{t: t}
	sites = mesh(t, overQUIC, w.add(l), w.add(line{}))
	hub := mesh(t, overTCP, w.add(line{}))[0]
	for _, site := range sites {
		site.verb("connect", hub.addr()).Output()
	}
	return w, sites
}

func TestALossyLinkOverQUICGivesWayToAHub(t *testing.T) {
	const size = 2_000_000
	w, sites := lossyTriangle(t, line{megabits: 100, delay: 10 * time.Millisecond, loss: 0.02})
	round, hub := roundsOf(t, sites, size, 1e-5), w.ends[2]
	if round(); hub.sent.Load() > size/2 {
		t.Fatal("the first round went through the hub")
	}
	if round(); hub.sent.Load() < 2*size {
		t.Errorf("the hub has carried %d bytes", hub.sent.Load())
	}
}

// BenchmarkALossyLine compares rounds of 20 MB with one model over plain TCP, where 1% of
// the packets are lost.
func BenchmarkALossyLine(b *testing.B) {
	const size = 20_000_000
	w, sites := lossyTriangle(b, line{megabits: 100, delay: 20 * time.Millisecond, loss: 0.01})
	plain, round := plainTCP(b, w.ends[0], w.ends[1], size).Seconds(), roundsOf(b, sites, size, 1e-5)
	first := round().Seconds()
	var later []float64
	for b.Loop() {
		later = append(later, round().Seconds())
	}
	b.Logf("plain TCP takes %.1f s, the round over QUIC %.1f, and the later ones %.1f", plain, first, later)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(later)/plain, "ratio")
}
