package sim

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sealed"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/tree"
)

// secrets is all that the peers of a secure job have seen. A peer never forgets, even
// when its disk does. Plans, and each contributor's whole part from the moment that its
// sum starts, count as seen by everyone.
type secrets struct {
	entropy *rand.ChaCha8
	// drawn has the last random values that could be keys, and parties the holder of each key.
	drawn   []secure.PrivateKey
	parties map[secure.PublicKey]*secure.Party
	// attempts is in the order of their plans.
	attempts []*sealedAttempt
	// masks has the first lane of each part, which is nothing but mask.
	masks map[uint64]bool
	// rivals counts the pairs of whole sums that share an update.
	rivals int
}

type sealedAttempt struct {
	secure.Attempt
	plan *round.Plan
	// total is the sum of so many parts.
	total []byte
	parts int
	// sharesOf has, for each holder, the peers that have been sent its shares, and seeds
	// those that have been sent the seeds. Both are sets of nodes, as bits.
	sharesOf map[int]uint
	seeds    uint
	// opens says for some sets of holders whether their shares open the sum.
	opens map[uint]bool
}

func (w *world) bit(id peer.ID) uint { return 1 << slices.Index(w.nodes, w.byID[id]) }

// Read is the engine's Entropy.
func (s *secrets) Read(p []byte) (int, error) {
	n, err := s.entropy.Read(p)
	if n == len(secure.PrivateKey{}) {
		s.drawn = append(s.drawn, secure.PrivateKey(p))
	}
	return n, err
}

func (w *world) observeSecrets(p *process, s *round.Status) {
	for i := len(w.drawn) - 1; s.Key != (secure.PublicKey{}) && w.parties[s.Key] == nil; i-- {
		if party := round.PartyOf(p.id, w.drawn[i]); party.Public == s.Key {
			w.parties[s.Key] = party
		}
	}
	if s.Offer != nil && s.Offer.Metrics["loss"] != 0 {
		w.fail("%s has told everyone its loss", p)
	}
	if s.Role == round.Left {
		p.leftIn = append(p.leftIn, s.Term)
	}
}

func (w *world) observeSealing(p *process, plan *round.Plan) {
	d := plan.Draft
	if d.Sealing == nil || !d.Base.IsZero() || d.Metrics != nil || len(d.Contributors) < 3 {
		w.fail("%s plans a sum that gives updates or a model away", p)
		return
	}
	for _, seat := range w.rounds[d.Parent].Roster {
		if _, holds := d.Sealing.Holder(seat.Peer); !holds && w.byID[seat.Peer].said.Term == seat.Term && !slices.Contains(w.byID[seat.Peer].leftIn, seat.Term) {
			w.fail("%s plans a sum that fewer than a majority of the seats could open", p)
		}
	}
	w.attempts = append(w.attempts, &sealedAttempt{Attempt: sealed.AttemptOf(d), plan: plan, sharesOf: map[int]uint{}, opens: map[uint]bool{}})
}

// observePart adds a contributor's part to its attempt's total.
func (w *world) observePart(p *process, desc *treesum.Description, update *treesum.Update) {
	i := slices.IndexFunc(w.attempts, func(a *sealedAttempt) bool { return a.plan.Key() == desc.Key })
	if i < 0 || update == nil {
		return
	}
	a, part := w.attempts[i], make([]byte, desc.Size())
	alone := treesum.Description{
		Peers: []peer.ID{p.id}, Trees: tree.Build([][]int{nil}, []bool{true}, len(part)),
		Contributors: []treesum.Contributor{{Samples: 1}}, Runs: desc.Runs,
	}
	_ = treesum.Flows(&alone, p.id, treesum.Local{Update: update, Result: part})[0].Up(io.Discard, nil)
	if mask := binary.LittleEndian.Uint64(part); w.masks[mask] || mask == 0 {
		w.fail("%s sends an update under no mask, or one that it has used before", p)
	} else {
		w.masks[mask] = true
	}
	if a.parts++; a.total == nil {
		a.total = make([]byte, len(part))
	}
	at := 0
	for _, r := range desc.Runs {
		mean.Wrap(a.total[at:][:r.Size], part[at:][:r.Size], r.Kind.Width(), false)
		at += r.Size
	}
}

// observeOpening takes shares and seeds to have arrived once they are sent.
func (w *world) observeOpening(p *process, to peer.ID, o *round.Opening) {
	a := w.sealedAs[o.Of]
	if a == nil {
		m, err := p.engine.Store.Manifest(o.Of)
		if err != nil {
			w.fail("%s opens a sum that it does not store: %v", p, err)
			return
		}
		id := sealed.AttemptOf(m).ID
		a = w.attempts[slices.IndexFunc(w.attempts, func(a *sealedAttempt) bool { return a.ID == id })]
		w.sealedAs[o.Of] = a
	}
	if holder, _ := a.plan.Draft.Sealing.Holder(p.id); o.Seeds {
		a.seeds |= w.bit(to)
	} else {
		w.trace("%s gives %s its shares of %s", p, w.byID[to], w.label(o.Of))
		a.sharesOf[holder] |= w.bit(to)
	}
}

// checkSecrecy has every coalition try to open each two sums that share an update.
func (w *world) checkSecrecy() {
	whole := slices.DeleteFunc(slices.Clone(w.attempts), func(a *sealedAttempt) bool { return a.parts < len(a.Contributors) })
	for i, a := range whole {
		for _, b := range whole[:i] {
			if !slices.ContainsFunc(a.plan.Draft.Contributors, func(c round.Contributor) bool {
				// A peer that has lost all word of a job cannot keep an update out of another.
				other, _ := b.plan.Draft.Contribution(c.Peer)
				return other.Samples == c.Samples && (a.plan.Base.JobID == b.plan.Base.JobID || !w.byID[c.Peer].lostFiles)
			}) {
				continue
			}
			w.rivals++
			for coalition := range uint(1) << len(w.nodes) {
				if w.isMinority(coalition, a) && w.isMinority(coalition, b) && w.canOpen(coalition, a) && w.canOpen(coalition, b) {
					w.fail("the peers %b hold the keys to two sums that share an update: attempt %d at round %d, and %d at %d", coalition,
						b.plan.Ballot.Attempt, b.plan.Draft.Round, a.plan.Ballot.Attempt, a.plan.Draft.Round)
					return
				}
			}
		}
	}
}

func (w *world) isMinority(coalition uint, a *sealedAttempt) bool {
	var holders uint
	for _, holder := range a.plan.Draft.Sealing.Holders {
		holders |= w.bit(holder.Peer)
	}
	return 2*bits.OnesCount(coalition&holders) <= len(a.Holders)
}

func (w *world) canOpen(coalition uint, a *sealedAttempt) bool {
	d := a.plan.Draft
	outside := func(contributor int) bool { return coalition&w.bit(d.Contributors[contributor].Peer) == 0 }
	switch {
	case bytes.HasPrefix(a.total, make([]byte, 8)), coalition&a.seeds != 0:
		return true
	case !slices.ContainsFunc(a.Sealers(), outside):
		// If it has every contributor, the sum has no update that it lacks.
		return slices.ContainsFunc(d.Contributors, func(c round.Contributor) bool { return coalition&w.bit(c.Peer) == 0 })
	}
	var known uint
	for i, holder := range d.Sealing.Holders {
		if coalition&(w.bit(holder.Peer)|a.sharesOf[i]) != 0 {
			known |= 1 << i
		}
	}
	if opens, tried := a.opens[known]; tried {
		return opens
	}
	envelopes, shares := w.specs[w.weights].Sealed().Lay(d).Envelopes(a.total), map[int][]byte{}
	for i, key := range a.Holders {
		if known&(1<<i) != 0 {
			shares[i], _ = a.Shares(w.parties[key], envelopes)
		}
	}
	seeds, err := a.Combine(shares)
	if err == nil {
		_, err = a.Unseal(seeds, envelopes)
	}
	a.opens[known] = err == nil
	return err == nil
}

// drawSecureMode is drawMode for a secure job.
func (s *storm) drawSecureMode() {
	s.note("mode: secure")
	s.makeSecure()
	if s.draws(0.2, "mode: secure, with an outer optimizer") {
		s.setStrategy(fedavgm)
		s.diverges = s.draws(0.3, "fault: an optimizer that differs by machine")
	}
}

func (w *world) makeSecure() {
	w.mode.Others, w.needs = map[string]string{"secure": "true"}, round.Secure
	w.secrets = secrets{entropy: rand.NewChaCha8([32]byte{1}), parties: map[secure.PublicKey]*secure.Party{}, masks: map[uint64]bool{}}
	w.sealedAs = map[round.Hash]*sealedAttempt{}
}

// loseDisk gives a machine a new disk, as if it were new itself.
func (n *node) loseDisk() {
	n.kill("is killed, and its disk lost")
	clear(n.disk.names)
	clear(n.disk.safeNames)
	n.disk.placed, n.damaged, n.lostFiles = false, true, true
	n.disk.losses++
	n.head, n.safe = nil, nil
}

// beyondRepair reports whether so many peers have lost files that a secure job may
// rightly stand still: half of those that any of the last two rounds depends on.
func (s *storm) beyondRepair() bool {
	// A goodbye shrinks a quorum, but not the number that it takes to open a sum.
	halfLost := func(seats []round.Seat, shrinks bool) bool {
		var lost, left int
		for _, seat := range seats {
			n := s.byID[seat.Peer]
			spoiled := n.lostFiles || n.disk.failed > 0 && n.disk.losses > 0
			if spoiled && (n.said.Amnesia || n.said.Key != seat.Key) {
				lost++
			} else if slices.Contains(n.leftIn, seat.Term) {
				left++
			}
		}
		return lost > 0 && (2*lost >= len(seats)-left || !shrinks && 2*(lost+left) >= len(seats))
	}
	for _, c := range s.rounds {
		if c.Round >= s.newest-1 && halfLost(c.Roster, true) {
			return true
		}
	}
	return slices.ContainsFunc(s.attempts, func(a *sealedAttempt) bool {
		return a.plan.Draft.Round >= s.newest && halfLost(a.plan.Draft.Sealing.Holders, false)
	})
}
