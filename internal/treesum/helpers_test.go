package treesum_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// topology has a letter for each peer: c contributes, r only receives, and - carries.
type topology struct {
	name, roles string
	edges       [][2]int
}

var topologies = []topology{
	{"alone", "c", nil},
	{"line", "c-crc", [][2]int{{0, 1}, {1, 2}, {2, 3}, {3, 4}}},
	{"star", "-cccc", [][2]int{{0, 1}, {0, 2}, {0, 3}, {0, 4}}},
	{"ring with a fork", "cc-cr-cc", [][2]int{{0, 1}, {1, 2}, {2, 3}, {3, 4}, {4, 0}, {4, 5}, {5, 6}, {5, 7}}},
	{"one contributor", "r-c-", [][2]int{{0, 1}, {1, 2}, {2, 3}}},
}

type mode struct {
	name   string
	gather bool
	pack   pack.Format
}

var modes = []mode{
	{"mean", false, pack.None},
	{"median", true, pack.None},
	{"bf16", false, pack.BF16},
	{"int8", false, pack.Int8},
	{"median of int8", true, pack.Int8},
}

// mixed has runs that end within shards, and shards of several chunks.
var mixed = []treesum.Run{
	{Kind: mean.F64, Size: 8 * 1001}, {Kind: mean.F32, Size: 4 * 170_003}, {Kind: mean.F32, Size: 4 * 301, Plain: true},
	{Kind: mean.F16, Size: 2 * 777}, {Kind: mean.BF16, Size: 2 * 555}, {Kind: mean.U8, Size: 99},
}

// maxChange bounds how far an update is from the base, before rounding.
const maxChange = 0.125

type median struct{}

func (median) Combine(values []float64) float64 {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// group is the peers of one sum, with what each brings.
type group struct {
	desc   *treesum.Description
	locals []treesum.Local
	// updates has an entry for each contributor.
	updates [][]byte
}

// newGroup gives equal groups for equal arguments.
func newGroup(top topology, m mode, runs []treesum.Run) *group {
	n := len(top.roles)
	d := &treesum.Description{Name: "test", Key: 1, Runs: runs, Gather: m.gather, Pack: m.pack}
	g := &group{desc: d, locals: make([]treesum.Local, n)}
	rng := rand.New(rand.NewPCG(1, 2))
	base := scatter(rng, runs, make([]byte, d.Size()), 1)
	links, receives := make([][]int, n), make([]bool, n)
	for _, e := range top.edges {
		links[e[0]], links[e[1]] = append(links[e[0]], e[1]), append(links[e[1]], e[0])
	}
	for p, role := range top.roles {
		slices.Sort(links[p])
		d.Peers = append(d.Peers, peer.ID(fmt.Sprint("\x00\x05peer", p))) // a valid multihash
		if receives[p] = role != '-'; receives[p] {
			g.locals[p] = treesum.Local{Result: slices.Clone(base), Residual: make([]float32, treesum.Elements(runs)), Combiner: median{}}
		}
		if role == 'c' {
			u := scatter(rng, runs, base, maxChange)
			cut := min(len(u), 8*1001+4*50)
			g.locals[p].Update = treesum.NewUpdate([][]byte{u[:cut], nil, u[cut:]})
			g.updates = append(g.updates, u)
			d.Contributors = append(d.Contributors, treesum.Contributor{Peer: p, Samples: int64(1 + 3*p*p)})
		}
	}
	d.Proposer, d.Trees = d.Peers[0], tree.Build(links, receives, d.Size())
	return g
}

// scatter returns data whose floats are within spread of those of center.
func scatter(rng *rand.Rand, runs []treesum.Run, center []byte, spread float64) []byte {
	data, at := make([]byte, len(center)), 0
	for _, r := range runs {
		if r.Kind.Float() {
			values := mean.Load(nil, r.Kind, center[at:at+r.Size])
			for i := range values {
				values[i] += spread * (2*rng.Float64() - 1)
			}
			mean.Store(data[at:at+r.Size], r.Kind, values)
		} else {
			for i := range r.Size {
				data[at+i] = byte(rng.Uint32())
			}
		}
		at += r.Size
	}
	return data
}

// pipe is an end of a stream. It has no buffer, so a sum that needs one hangs.
type pipe struct {
	net.Conn
	written bytes.Buffer
}

func (p *pipe) Reset() error { return p.Close() }

func (p *pipe) Write(data []byte) (int, error) {
	p.written.Write(data)
	return p.Conn.Write(data)
}

// network joins the hubs of a group with pipes.
type network struct {
	hubs []*treesum.Hub

	mu sync.Mutex
	// streams has the child's end of each, and then the parent's.
	streams [][2]*pipe
}

func newNetwork(t testing.TB, peers []peer.ID) *network {
	n := &network{}
	for _, self := range peers {
		n.hubs = append(n.hubs, treesum.NewHub(self, func(_ context.Context, to peer.ID) (*pipe, error) {
			a, b := net.Pipe()
			ends := [2]*pipe{{Conn: a}, {Conn: b}}
			n.mu.Lock()
			defer n.mu.Unlock()
			n.streams = append(n.streams, ends)
			go n.hubs[slices.Index(peers, to)].Accept(t.Context(), self, ends[1])
			return ends[0], nil
		}, time.Minute))
	}
	return n
}

// runOnPipes runs every peer's Sum at once.
func (g *group) runOnPipes(t testing.TB) (*network, []*treesum.Sum) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	n := newNetwork(t, g.desc.Peers)
	var sums []*treesum.Sum
	var wg sync.WaitGroup
	for p, hub := range n.hubs {
		sum := hub.NewSum(g.desc, g.locals[p])
		sums = append(sums, sum)
		wg.Go(func() {
			err := sum.Run(ctx, func(broken peer.ID, err error) {
				t.Errorf("peer %d blames %q: %v", p, string(broken), err)
				cancel()
			})
			if sum.Close(err == nil); err != nil {
				t.Errorf("peer %d: %v", p, err)
			}
		})
	}
	if wg.Wait(); t.Failed() {
		t.FailNow()
	}
	return n, sums
}

// runInTurn runs one flow at a time, on buffers that hold all of its input.
func (g *group) runInTurn() error {
	type place struct {
		peer  peer.ID
		shard int
	}
	flows, wires := map[place]*treesum.Flow{}, map[place]*bytes.Buffer{}
	var roots []place
	for p, id := range g.desc.Peers {
		for _, f := range treesum.Flows(g.desc, id, g.locals[p]) {
			at := place{id, f.Shard}
			if flows[at], wires[at] = f, new(bytes.Buffer); f.Root() {
				roots = append(roots, at)
			}
		}
	}
	var up, down func(place) error
	up = func(at place) error {
		var children []io.ReadWriter
		for _, c := range flows[at].Children {
			below := place{c.Peer, at.shard}
			if err := c.Check(flows[below].Total); err != nil {
				return err
			}
			if err := up(below); err != nil {
				return err
			}
			children = append(children, wires[below])
		}
		return flows[at].Up(wires[at], children)
	}
	down = func(at place) error {
		var children []io.Writer
		for _, c := range flows[at].Children {
			children = append(children, wires[place{c.Peer, at.shard}])
		}
		if !flows[at].Root() {
			if err := flows[at].Down(wires[at], children); err != nil {
				return err
			}
		}
		for _, c := range flows[at].Children {
			if err := down(place{c.Peer, at.shard}); err != nil {
				return err
			}
		}
		return nil
	}
	for _, root := range roots {
		if err := up(root); err != nil {
			return err
		}
		if err := down(root); err != nil {
			return err
		}
	}
	return nil
}
