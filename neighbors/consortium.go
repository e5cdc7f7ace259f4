package neighbors

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// The comment of package consortium says why these few rules are enough.

// applyLedger drops the neighbors that are out, and sends the others of the consortium
// the entries that they have not been sent. It needs m.mu.
func (m *Manager) applyLedger() {
	v := m.cfg.Policy.Ledger.View()
	for p, l := range m.links {
		if err := v.Out(p); err != nil {
			m.sayGoodbye(l, wire.Goodbye_CAUSE_PUT_OUT, err.Error())
		} else if sent, fellow := m.entriesSent[p]; fellow && sent < len(v.Entries) {
			l.SendEntries(v.Entries[sent:])
			m.entriesSent[p] = len(v.Entries)
		}
	}
}

// ledgerReader takes a neighbor's entries, and leaves its other frames to the handler.
type ledgerReader struct {
	link.Handler
	m *Manager
}

func (r ledgerReader) Frame(l *link.Link, f *wire.Frame) error {
	if ledger := f.GetLedger(); ledger != nil {
		r.m.cfg.Policy.Ledger.Merge(ledger.Entries)
		return nil
	}
	return r.Handler.Frame(l, f)
}

// putOutBy takes p's word that this peer is out. It stops the node only if p is one to
// decide that, or else any member could stop any other.
func (m *Manager) putOutBy(p peer.ID, reason string) {
	ledger, err := m.cfg.Policy.Ledger, fmt.Errorf("%w: %s", ErrRefused, reason)
	decides := ledger.View().MayInvite(p) && ledger.Invited()
	if inv := ledger.Unused(); inv != nil {
		decides = p == inv.Inviter.ID
	}
	if decides {
		m.cfg.Expel(err)
	} else {
		m.noisy.Warn().Stringer("peer", p).Err(err).Msg("a member says that this peer is out")
	}
}
