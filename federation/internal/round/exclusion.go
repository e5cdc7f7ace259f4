package round

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
)

const maxExclusions = 16

// Exclusion is why a peer that meant to train does not. No rule rests on it. Unlike a
// refusal it outlasts rounds, and ends only when its peer trains.
type Exclusion struct {
	Peer peer.ID
	// Disk says that the cause is the peer's own disk, and not that it was refused.
	Disk   bool
	Reason string
}

// DiskFailed says that this peer cannot train for its disk, until it next joins. Every
// member reads the reason.
func (m *Machine) DiskFailed(reason string) {
	m.me.Disk = reason
	m.noteExclusion(&m.me)
	m.tellAllIfCheap()
}

func (m *Machine) noteExclusion(s *Status) {
	e := Exclusion{s.Peer, false, s.Refused}
	if s.Disk != "" {
		e = Exclusion{s.Peer, true, s.Disk}
	}
	if e.Reason == "" && (s.Role != Trainer || len(m.exclusions) == 0) {
		return
	}
	// Outlooks share the list.
	m.exclusions = slices.DeleteFunc(slices.Clone(m.exclusions), func(old Exclusion) bool { return old.Peer == s.Peer })
	if e.Reason = oneLine(e.Reason); e.Reason != "" {
		m.exclusions = append(m.exclusions[max(0, len(m.exclusions)+1-maxExclusions):], e)
	}
}
