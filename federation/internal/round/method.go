package round

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/treesum/pack"
)

// Method is what a job's spec says about its rounds.
type Method struct {
	Runs []Run
	// Gather and Pack are passed on in each plan.
	Gather bool
	Pack   pack.Format
	// Needs is the level of every peer in a plan.
	Needs Level
	// Sites lists, sorted, the peers that may train and vote. If it is nil, anyone may.
	Sites []peer.ID
	// AsyncUpdates, if set, is how many updates start a round.
	AsyncUpdates int
	// Select, if set, is how many trainers a round takes updates from.
	Select int
	// Sealed is set in a secure job, and gives the Runs and Scales of a draft's plan.
	Sealed func(draft *Manifest) (runs []Run, scales int)
}

// MaxBases bounds the rounds that one offer's updates were trained from.
const MaxBases = 64

// Base says how much of an offer was trained from one round's model.
type Base struct {
	// Peer is set in manifests only.
	Peer    peer.ID `cbor:"1,keyasint,omitempty"`
	Round   int     `cbor:"2,keyasint"`
	Samples int64   `cbor:"3,keyasint"`
	Updates int     `cbor:"4,keyasint"`
}

func (b Base) malformed() bool {
	return b.Round < 0 || b.Samples <= 0 || b.Updates <= 0 || b.Updates > math.MaxInt32
}

// SetMethod replaces the method that Join gave with that of the job's own spec.
func (m *Machine) SetMethod(method Method) { m.method = method }

// updates counts the updates in some offers of an asynchronous job.
func updates(offers []*Status) int {
	n := 0
	for _, s := range offers {
		for _, b := range s.Offer.Bases {
			n += b.Updates
		}
	}
	return n
}

// Hold says whether the engine has an update for an asynchronous job, offered or not.
func (m *Machine) Hold(holding bool) { m.me.Holding = holding }

// buffered reports whether an asynchronous round has its updates. It gives those
// that are only being carried over a moment, or a trainer that is slower at that
// than the others are at training would miss every round.
func (m *Machine) buffered(f roll) bool {
	full := updates(f.offers) >= m.method.AsyncUpdates
	waited := m.open.full.track(full, m.now)
	return full && (waited >= m.timing.Stall || !slices.ContainsFunc(f.missing, func(s *Status) bool {
		_, counted := m.head.Contribution(s.Peer)
		return s.Holding && (m.current(s) || s.Head.ID == m.head.Parent && !counted)
	}))
}

// draw returns the first k of the trainers, in the order that the last manifest
// gives them for this round. Newcomers come last, and one that has offered
// no samples passes its turn.
func (m *Machine) draw(trainers []*Status, k int) []*Status {
	drawn := filter(trainers, func(s *Status) bool {
		return !m.finished(s) && m.awaited(s) && (!m.offered(s) || s.Offer.Samples > 0)
	})
	// Proposers are ranked by the same hash, so this takes its other end.
	slices.SortFunc(drawn, func(a, b *Status) int {
		if x, y := m.seated(a), m.seated(b); x && !y {
			return -1
		} else if y && !x {
			return 1
		}
		return cmp.Compare(m.priority(b.Peer), m.priority(a.Peer))
	})
	return drawn[:min(k, len(drawn))]
}

// narrow keeps to the selected trainers a roll that has all the usable ones.
// For each Wait in which none of them offers, as many again are called on.
func (m *Machine) narrow(f *roll, trainers []*Status, wait time.Duration) {
	k := m.method.Select
	drawn := m.draw(trainers, k*(1+m.open.widened))
	if len(drawn) == 0 {
		return // nobody has samples, which the plain rule tells them
	}
	f.offers = filter(drawn, m.offered)
	f.offers = f.offers[:min(k, len(f.offers))]
	slices.SortFunc(f.offers, func(a, b *Status) int { return cmp.Compare(a.Peer, b.Peer) })
	if f.missing = nil; len(f.offers) < k {
		f.missing = filter(drawn, func(s *Status) bool { return !m.offered(s) })
	}
	if m.open.idle.track(len(f.offers) == 0 && len(drawn) < len(trainers), m.now) >= wait {
		m.open.widened, m.open.idle = min(m.open.widened+1, len(trainers)), since{}
	}
	if !slices.Equal(drawn, m.draw(m.trainers(), k)) {
		f.called = idsOf(drawn)
	}
}

// Selected lists the trainers that are to train for the next round, as far as
// this peer knows, or nil if the job selects none.
func (m *Machine) Selected() []peer.ID {
	if m.method.Select == 0 || m.head == nil {
		return nil
	}
	selected := slices.Concat(idsOf(m.draw(m.trainers(), m.method.Select)), m.open.called)
	slices.Sort(selected)
	return slices.Compact(selected)
}
