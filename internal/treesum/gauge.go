package treesum

import (
	"context"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// A sum goes at the pace of its slowest link, so the bytes that a link moves in all say
// little about it. But a fast link takes each chunk in one burst and is then idle, while a
// slow one trickles. So a link's rate is its bytes over the ticks in which any have come.
const (
	gaugeTick = 5 * time.Millisecond
	// worthGauging is the size of a sum, and enough the bytes on one link, that tell a rate.
	worthGauging, enough = 256 << 10, 32 << 10
	// surelyFast is the bytes after which a link that seems fast is watched no more.
	surelyFast = 1 << 20
	// chatter is the most that a tick brings with no weights in it.
	chatter = 1200
	// lossy is the share of its packets from which a link's sender slows down far more than it need.
	lossy = 0.003
)

// Metered is a Stream that knows of the connection under it.
type Metered interface {
	// Link gives the bytes that have come in so far. Of a connection that takes each loss
	// for congestion, it also gives the packets that it has sent, and has lost of those.
	Link() (received, packets, lost uint64)
}

// Rate is how a link has done in a sum.
type Rate struct {
	// Busy is the bytes that came in a second while the link was busy, up to tree.Fast, and
	// Mean those over the whole sum.
	Busy, Mean float64
	// Lossy says that another way may be faster, even over the same line.
	Lossy bool
	// Whole says that it was in every tree.
	Whole bool
}

type gauge struct {
	mu    sync.Mutex
	links map[peer.ID]*gauged
	// begin starts the watch. It is nil if the sum is too small for one.
	begin func()
}

type gauged struct {
	Metered
	first, last, packets, lost uint64
	busy                       int // ticks
}

func (g *gauged) rate() float64 {
	return min(float64(g.last-g.first)/(time.Duration(max(g.busy, 1))*gaugeTick).Seconds(), tree.Fast)
}

func (g *gauged) settled() bool { return g.last-g.first >= surelyFast && g.rate() == tree.Fast }

// add has the link under a stream watched.
func (g *gauge) add(neighbor peer.ID, st Stream) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m, ok := st.(Metered); ok && g.begin != nil && g.links[neighbor] == nil {
		// Every real connection has had a handshake.
		if received, packets, lost := m.Link(); received > 0 {
			g.links[neighbor] = &gauged{Metered: m, first: received, last: received, packets: packets, lost: lost}
			g.begin()
		}
	}
}

// watch returns when ctx ends, or once all the links that there will be are known to be fast.
// A tick that comes late counts as one, so a busy machine takes its links for faster, not slower.
func (g *gauge) watch(ctx context.Context, neighbors int) {
	ticker := time.NewTicker(gaugeTick)
	defer ticker.Stop()
	for settled := 0; settled < neighbors; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		g.mu.Lock()
		settled = 0
		for _, l := range g.links {
			if l.settled() {
				settled++
				continue
			}
			received, _, _ := l.Link()
			if received-l.last > chatter {
				l.busy++
			}
			l.last = received
		}
		g.mu.Unlock()
	}
}

// Rates gives those of the links that have brought enough to tell, for a sum that took so long.
func (s *Sum) Rates(took time.Duration) map[peer.ID]Rate {
	s.gauge.mu.Lock()
	defer s.gauge.mu.Unlock()
	rates, trees := map[peer.ID]Rate{}, s.neighbors()
	for neighbor, l := range s.gauge.links {
		if received, packets, lost := l.Link(); l.last-l.first >= enough {
			rates[neighbor] = Rate{
				Busy: l.rate(), Mean: min(float64(received-l.first)/took.Seconds(), tree.Fast),
				Lossy: lost > l.lost && float64(lost-l.lost) > lossy*float64(packets-l.packets), Whole: trees[neighbor] == len(s.desc.Trees),
			}
		}
	}
	return rates
}

// startGauge watches a sum's links from when the first is there. It returns what stops that.
func (s *Sum) startGauge(ctx context.Context) (stop func()) {
	if s.desc.Size() < worthGauging {
		return func() {}
	}
	ctx, stop = context.WithCancel(ctx)
	s.gauge.links = map[peer.ID]*gauged{}
	s.gauge.begin = sync.OnceFunc(func() { go s.gauge.watch(ctx, len(s.neighbors())) })
	return stop
}

// neighbors counts, for each, the trees that join this peer to it.
func (s *Sum) neighbors() map[peer.ID]int {
	trees := map[peer.ID]int{}
	for _, f := range s.flows {
		if !f.Root() {
			trees[f.Parent]++
		}
		for i := range f.Children {
			trees[f.Children[i].Peer]++
		}
	}
	return trees
}
