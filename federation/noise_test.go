package federation

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"path"
	"path/filepath"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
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

func difference(a, b []byte) []byte {
	d := make([]byte, min(len(a), len(b), 128<<10))
	for i := range d {
		d[i] = a[i] - b[i]
	}
	return d
}
