package round

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// barredAt is the number of strikes at which a culprit is left out even if
	// that costs a trainer its round. With fewer it is only routed around.
	barredAt = 2
	// maxSentence bounds how long a culprit is left out.
	maxSentence = 5 * time.Minute
	// probation is how long strikes are remembered after the sentence.
	probation   = 20 * time.Second
	maxSuspects = 256
)

// Suspect is a peer, or with B a link, that has spoiled attempts. Plans carry
// the list, because the proposer changes with each round.
type Suspect struct {
	A       peer.ID `cbor:"1,keyasint"`
	B       peer.ID `cbor:"2,keyasint,omitempty"`
	Strikes int     `cbor:"3,keyasint"`
	// For is how much longer it is left out. It is negative during probation.
	For time.Duration `cbor:"4,keyasint"`
}

type culprit struct{ a, b peer.ID }

func link(p, q peer.ID) culprit { return culprit{min(p, q), max(p, q)} }

type record struct {
	strikes int
	until   time.Duration
}

type suspects map[culprit]record

// strike leaves c out for base, doubled for each strike beyond the first.
func (s *suspects) strike(c culprit, strikes int, base, now time.Duration) {
	strikes = max(strikes, (*s)[c].strikes+1)
	s.set(c, record{strikes, now + min(base<<min(strikes-1, 10), maxSentence)})
}

func (s *suspects) set(c culprit, r record) {
	if *s == nil {
		*s = suspects{}
	}
	if _, known := (*s)[c]; known || len(*s) < maxSuspects {
		(*s)[c] = r
	}
}

func (s *suspects) merge(list []Suspect, now time.Duration) {
	for _, x := range list {
		if c := (culprit{x.A, x.B}); x.Strikes > (*s)[c].strikes {
			s.set(c, record{x.Strikes, now + min(x.For, maxSentence)})
		}
	}
}

func (s *suspects) expire(now time.Duration) {
	maps.DeleteFunc(*s, func(_ culprit, r record) bool { return now > r.until+probation })
}

func (s *suspects) avoided(c culprit, now time.Duration) bool {
	r, ok := (*s)[c]
	return ok && now < r.until
}

func (s *suspects) barred(c culprit, now time.Duration) bool {
	return s.avoided(c, now) && (*s)[c].strikes >= barredAt
}

func (s *suspects) list(now time.Duration) []Suspect {
	var list []Suspect
	for c, r := range *s {
		list = append(list, Suspect{A: c.a, B: c.b, Strikes: r.strikes, For: r.until - now})
	}
	slices.SortFunc(list, func(x, y Suspect) int { return cmp.Or(cmp.Compare(x.A, y.A), cmp.Compare(x.B, y.B)) })
	return list
}
