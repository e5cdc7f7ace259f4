package engine

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// A warning about a run of rounds comes again after so many.
const warnEvery = 30

// reportCommit tells the node of a new head, and the user of what is odd about it.
func (e *Engine) reportCommit(m, dropped *round.Manifest) {
	e.Log.Debug().Int("round", m.Round).Stringer("hash", m.Model).Int("contributors", len(m.Contributors)).Msg("round committed")
	e.Host.RoundCommitted(m.Round)
	if dropped != nil && !dropped.Opens.IsZero() && e.disk.saved.History.At(dropped.Round).Voted() == dropped.Opens {
		e.Log.Error().Int("round", dropped.Round).Msg("this peer made another model than the others of the same sum, and goes on from theirs; a strategy must give the same bits on every peer")
	} else if dropped != nil {
		e.Log.Warn().Int("round", m.Round).Int("lost_round", dropped.Round).
			Msg("the network was split, and this side's history lost; going on from the other side's model")
	}
	if e.trainer == nil || !e.expectsAll(m) {
		return
	}
	history := e.disk.saved.History
	if e.alone++; len(m.Contributors) != 1 {
		e.alone = 0
	}
	if before := history.At(m.Round - 1); e.alone%warnEvery == 1 && (e.trainer.Policy.Peers > 1 || before != nil && len(before.Roster) > 1) {
		e.Log.Warn().Stringer("trainer", m.Contributors[0].Peer).Msgf("round %d has one contributor, so its model learned from one trainer's data alone", m.Round)
	}
	const several = 3
	for _, seat := range m.Roster {
		if missed := Missed(history, seat.Peer); missed == several || missed > 0 && missed%warnEvery == 0 {
			e.Log.Warn().Stringer("trainer", seat.Peer).Msgf("a trainer has missed %d rounds in a row, so the model is not learning from its data", missed)
		}
	}
}

func (e *Engine) expectsAll(m *round.Manifest) bool {
	mode := e.Store.Spec(m.Spec).Mode
	return mode.AsyncUpdates == 0 && mode.Select == 0
}

// Missed counts the latest rounds in a row in which p had a seat and did not contribute.
func Missed(history round.History, p peer.ID) (rounds int) {
	for _, m := range slices.Backward(history) {
		_, seated := m.Seat(p)
		if _, contributed := m.Contribution(p); contributed || !seated || m.Round == 0 {
			break
		}
		rounds++
	}
	return rounds
}
