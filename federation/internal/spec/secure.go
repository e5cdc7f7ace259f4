package spec

import (
	"github.com/p2pnode/p2pnode/federation/internal/sealed"
)

// Secure reports whether the job's sums are masked.
func (m Mode) Secure() bool { return m.Others["secure"] != "" }

// Sealed is the model's form in a secure round.
func (s *Spec) Sealed() sealed.Form {
	form := make(sealed.Form, len(s.layout))
	for i, e := range s.layout {
		form[i] = sealed.Tensor{Kind: e.Kind, Size: e.Size(), Infinite: !s.Masks[e.Name].IsZero(), Wide: s.Mode.keepsPlain(e.Name)}
	}
	return form
}

// Unhidden names the tensors that a secure round sends as they are, other than counters.
func (s *Spec) Unhidden() (names []string) {
	for _, e := range s.layout {
		if !e.Kind.Float() && e.Size() > e.Kind.Width() {
			names = append(names, e.Name)
		}
	}
	return names
}
