package round

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A status must fit on an announcement, and a sentence on a screen.
const (
	maxReason   = 600 // bytes
	maxRefusals = 4
)

// Refusal says why a trainer did not fit the job.
type Refusal struct {
	Peer   peer.ID
	Reason string
}

func (r Refusal) String() string { return fmt.Sprintf("%s was refused: %s", r.Peer, r.Reason) }

// Refuse is Leave for a trainer that does not fit the job. The reason goes to the
// others, who would otherwise wait for it without knowing why.
func (m *Machine) Refuse(reason string) {
	m.Leave()
	m.me.Refused = oneLine(reason)
	m.noteRefusal(&m.me)
}

func oneLine(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	return strings.ToValidUTF8(text[:min(len(text), maxReason)], "")
}

// noteRefusal remembers a refusal past the exit of its peer, until that peer tries
// again or a round is committed.
func (m *Machine) noteRefusal(s *Status) {
	if m.noteExclusion(s); s.Refused == "" && (s.Role != Trainer || m.refusals == nil) {
		return
	}
	r := Refusal{s.Peer, oneLine(s.Refused)}
	if slices.Contains(m.refusals, r) {
		return
	}
	m.refusals = slices.DeleteFunc(m.refusals, func(old Refusal) bool { return old.Peer == s.Peer })
	if s.Refused == "" {
		return
	}
	m.refusals = append(m.refusals[max(0, len(m.refusals)+1-maxRefusals):], r)
	if m.me.Role == Trainer {
		m.out.Refusals = append(m.out.Refusals, r)
	}
}
