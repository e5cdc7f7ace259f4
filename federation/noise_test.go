package federation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// tappedStream copies each direction to a file.
type tappedStream struct {
	node.Stream
	sent, received io.Writer
}

func (s tappedStream) Write(p []byte) (int, error) {
	_, _ = s.sent.Write(p)
	return s.Stream.Write(p)
}

func (s tappedStream) Read(p []byte) (int, error) { return io.TeeReader(s.Stream, s.received).Read(p) }

type appending string

func (a appending) Write(p []byte) (int, error) {
	f, err := os.OpenFile(string(a), os.O_APPEND|os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	return f.Write(p)
}

// copyStreams has a peer copy the streams that it opens to dir.
func copyStreams(env *environment, dir string) {
	open := env.Open
	env.Open = func(ctx context.Context, to peer.ID, name string) (node.Stream, error) {
		s, err := open(ctx, to, name)
		if err != nil {
			return nil, err
		}
		folder, err := os.MkdirTemp(dir, path.Base(name))
		return tappedStream{s, appending(filepath.Join(folder, "sent")), appending(filepath.Join(folder, "received"))}, err
	}
}

// copySums has a peer copy the parts and totals that it sends to dir.
func copySums(env *environment, dir string) {
	tapSums(env, func(kind string, data []byte) {
		if f, err := os.CreateTemp(dir, "draft"); err == nil {
			_, _ = f.Write(data)
			_ = f.Close()
			_ = os.Rename(f.Name(), f.Name()+"."+kind)
		}
	})
}

// takeCopies waits for some parts or totals, and removes all that there are.
func takeCopies(t *testing.T, dir, kind string, want int) (copies [][]byte) {
	t.Helper()
	var names []string
	nettest.Eventually(t, "each "+kind+" is sent", func() bool {
		names, _ = filepath.Glob(filepath.Join(dir, "*."+kind))
		return len(names) >= want
	})
	for _, name := range names {
		data, err := os.ReadFile(name)
		if err = errors.Join(err, os.Remove(name)); err != nil {
			t.Fatal(err)
		}
		copies = append(copies, data)
	}
	return copies
}

// bulk returns the middle of each direction of the tapped streams of a kind that carried
// a shard or more.
func bulk(t *testing.T, dir, kind string) (streams [][]byte) {
	t.Helper()
	const edge, least = 8 << 10, 128 << 10
	names, _ := filepath.Glob(filepath.Join(dir, kind+"*", "*"))
	for _, name := range names {
		if data, _ := os.ReadFile(name); len(data) > least+2*edge {
			streams = append(streams, data[edge:len(data)-edge])
		}
	}
	if len(streams) == 0 {
		t.Fatalf("no %s stream has been tapped", kind)
	}
	return streams
}

// checkNoise tests each of the four bytes of a lane by chi-squared. Uniform noise fails
// about once in 10^9 times.
func checkNoise(data []byte) error {
	for place := range 4 {
		var counts [256]float64
		for i := range len(data) / 4 {
			counts[data[4*i+place]]++
		}
		chi2, want := 0.0, float64(len(data)/4)/256
		for _, n := range counts {
			chi2 += (n - want) * (n - want) / want
		}
		if math.Abs(chi2-255) > 180 {
			return fmt.Errorf("chi-squared is %.0f, with 255 degrees of freedom", chi2)
		}
	}
	return nil
}

// Each trainer brings one constant update, round after round, and so changes nothing
// after the first.
func TestWhatAHubCarriesIsNoise(t *testing.T) {
	t.Parallel()
	for _, secure := range []bool{true, false} {
		t.Run(fmt.Sprint("secure ", secure), func(t *testing.T) {
			t.Parallel()
			const rounds = 3
			hub, dir := startPeer(t, 0, node.Config{Static: true}), t.TempDir()
			var children []*child
			for range 3 {
				children = append(children, startChild(t, childConfig{Dir: t.TempDir(), Bootstrap: []string{hub.Addrs()[0].String()}, Rounds: rounds, Secure: secure, Tap: dir}))
			}
			for _, c := range children {
				c.round(rounds)
			}

			// A result comes down to two spokes alike, and no other stretch may repeat.
			streams, seen := bulk(t, dir, "sum"), map[string]int{}
			for _, data := range streams {
				if err := checkNoise(data); (err == nil) != secure {
					t.Fatalf("a stream of %d bytes: %v", len(data), err)
				}
				seen[string(data[:16])]++
			}
			if want := rounds * 3 * 3; secure && (len(streams) < rounds*3*4 || len(seen) < want) {
				t.Errorf("%d streams had %d contents; want %d, as each shard of each round has two parts and a result", len(streams), len(seen), want)
			}
			for i, a := range streams {
				for _, b := range streams[:i] {
					if secure && !bytes.Equal(a, b) && checkNoise(difference(a, b)) != nil {
						t.Fatal("two streams share a mask")
					}
				}
			}
		})
	}
}

// sumOrder has a child give sevens to a sum.
type sumOrder struct{ EverySite bool }

func (o sumOrder) run(ctx context.Context, job *Job) (Total, error) {
	sevens := numbers{"n": weights.Of(slices.Repeat([]int64{7}, 8<<10))}
	if o.EverySite {
		return job.Sum(ctx, sevens, EverySite())
	}
	return job.Sum(ctx, sevens)
}

func (o sumOrder) give(children ...*child) {
	for _, c := range children {
		if err := c.in.Encode(o); err != nil {
			c.t.Fatal(err)
		}
	}
}

func (o sumOrder) complete(children ...*child) {
	o.give(children...)
	for _, c := range children {
		if total := c.until(func(l childLine) bool { return l.Total != 0 }).Total; total != 21 {
			c.t.Fatalf("the total is %d", total)
		}
	}
}

func TestThePartsOfASumAndTheirTotalAreNoiseToTheHub(t *testing.T) {
	t.Parallel()
	for _, secure := range []bool{true, false} {
		t.Run(fmt.Sprint("secure ", secure), func(t *testing.T) {
			t.Parallel()
			hub, dir := startPeer(t, 0, node.Config{Static: true}), t.TempDir()
			cfg := childConfig{Bootstrap: []string{hub.Addrs()[0].String()}, Secure: secure, Tap: dir}
			var sites []*child
			for range 3 {
				cfg.Dir = t.TempDir()
				sites = append(sites, startChild(t, cfg))
			}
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
			dropOuts, everySite := sumOrder{}, sumOrder{EverySite: true}
			for _, order := range []sumOrder{dropOuts, everySite} {
				order.complete(sites...)
				// Where leaders change, the hub may carry the leader's part too.
				parts := takeCopies(t, dir, "part", 3)
				added := make([]byte, len(parts[0]))
				for _, part := range parts {
					mean.Wrap(added, part, 8, false)
				}
				check("a part", parts...)
				check("the sum of the parts", added)
				check("a total", takeCopies(t, dir, "total", 2)...)
			}

			// A site gives its part, is killed, and repeats all its sums.
			everySite.give(sites[2])
			check("the part before the restart", takeCopies(t, dir, "part", 1)...)
			sites[2].kill()
			sites[2] = startChild(t, cfg)
			dropOuts.complete(sites[2])
			everySite.complete(sites[2])
			everySite.complete(sites...)
			check("a part after the restart", takeCopies(t, dir, "part", 3)...)
			check("a total after the restart", takeCopies(t, dir, "total", 2)...)
		})
	}
}

func difference(a, b []byte) []byte {
	d := make([]byte, min(len(a), len(b), 128<<10))
	for i := range d {
		d[i] = a[i] - b[i]
	}
	return d
}
