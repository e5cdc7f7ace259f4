package treesum_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum"
)

var tiny = []treesum.Run{{Kind: mean.F64, Size: 8}}

// digest hashes all that was written to the streams, in any order of streams.
func (n *network) digest() string {
	var streams [][]byte
	for _, ends := range n.streams {
		streams = append(streams, codec.Marshal([][]byte{ends[0].written.Bytes(), ends[1].written.Bytes()}))
	}
	slices.SortFunc(streams, bytes.Compare)
	return codec.Sum(slices.Concat(streams...)).String()[:16]
}

// roundKey has the form of the key of a round's attempt.
var roundKey = map[int]any{1: codec.Hash{7}, 2: map[int]any{1: 1, 2: []byte("\x00\x05peer0"), 3: 9}}

// The digests were taken from the first release. The second sum starts from the
// results and the residuals of the first.
func TestStreamsCarryTheBytesOfTheFirstRelease(t *testing.T) {
	released := map[string][2]string{
		"mean":           {"f344459526f42ac2", "f344459526f42ac2"},
		"median":         {"a527433bf384b037", "a527433bf384b037"},
		"bf16":           {"7250c46f0adcf3ed", "054cbcd3c867be08"},
		"int8":           {"7803e615d4833e24", "a89bca62a8791e22"},
		"median of int8": {"b91f6e50d913c35c", "69a55e0b654ae00f"},
	}
	for _, m := range modes {
		g := newGroup(topologies[3], m, mixed)
		g.desc.Key = roundKey
		for i, want := range released[m.name] {
			if n, _ := g.runOnPipes(t); n.digest() != want {
				t.Errorf("%s: the streams of sum %d hash to %s, and the release's to %s", m.name, i+1, n.digest(), want)
			}
		}
	}
}

func TestAChildWithAnotherShareIsBlamed(t *testing.T) {
	g := newGroup(topology{roles: "cc", edges: [][2]int{{0, 1}}}, modes[0], tiny)
	other := *g.desc
	other.Contributors = []treesum.Contributor{g.desc.Contributors[0], {Peer: 1, Samples: 1000}}
	n := newNetwork(t, g.desc.Peers)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { _ = n.hubs[1].NewSum(&other, g.locals[1]).Run(ctx, func(peer.ID, error) {}) })

	var blamed peer.ID
	var cause error
	var waits []treesum.Wait
	root := n.hubs[0].NewSum(g.desc, g.locals[0])
	err := root.Run(ctx, func(broken peer.ID, err error) {
		blamed, cause, waits = broken, err, root.Waits()
		cancel()
	})
	if err == nil || blamed != g.desc.Peers[1] || !strings.Contains(cause.Error(), "1000") {
		t.Errorf("Run gave %v, and blamed %q for %v", err, string(blamed), cause)
	}
	if want := []treesum.Wait{{On: g.desc.Peers[1]}, {Down: true, On: g.desc.Peers[0]}}; !slices.Equal(waits, want) {
		t.Errorf("the root waits on %v, and should on %v", waits, want)
	}
}

func TestAStreamThatFailsNamesItsNeighbor(t *testing.T) {
	g := newGroup(topology{roles: "ccc", edges: [][2]int{{0, 1}, {1, 2}}}, modes[0], tiny)
	parent, child := g.desc.Peers[0], g.desc.Peers[2]
	holding := func(n int) *bytes.Buffer { return bytes.NewBuffer(make([]byte, n)) }
	_, closed := io.Pipe()
	_ = closed.Close()
	for name, c := range map[string]struct {
		run    func(*treesum.Flow) error
		blamed peer.ID
		cause  error
	}{
		"a short part":   {func(f *treesum.Flow) error { return f.Up(io.Discard, []io.ReadWriter{holding(7)}) }, child, io.EOF},
		"a lost parent":  {func(f *treesum.Flow) error { return f.Up(closed, []io.ReadWriter{holding(8)}) }, parent, io.ErrClosedPipe},
		"a short result": {func(f *treesum.Flow) error { return f.Down(holding(7), []io.Writer{io.Discard}) }, parent, io.EOF},
		"a lost child":   {func(f *treesum.Flow) error { return f.Down(holding(8), []io.Writer{closed}) }, child, io.ErrClosedPipe},
	} {
		err := c.run(treesum.Flows(g.desc, g.desc.Peers[1], g.locals[1])[0])
		if e, ok := errors.AsType[*treesum.Error](err); !ok || e.Peer != c.blamed || !errors.Is(err, c.cause) {
			t.Errorf("%s gave %#v", name, err)
		}
	}
}

func TestATinySumTakesLittleMemory(t *testing.T) {
	const sums, limit = 100, 16 << 10
	for _, m := range modes {
		g := newGroup(topologies[3], m, tiny)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range sums {
			if err := g.runInTurn(); err != nil {
				t.Fatal(err)
			}
		}
		runtime.ReadMemStats(&after)
		if each := (after.TotalAlloc - before.TotalAlloc) / sums; each > limit {
			t.Errorf("%s: a sum of one number on %d peers allocates %d bytes", m.name, len(g.locals), each)
		}
	}
}
