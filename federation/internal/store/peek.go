package store

import "github.com/p2pnode/p2pnode/internal/codec"

// Glimpse is what a folder's small files say of its rounds.
type Glimpse struct {
	Head codec.Hash
	// Trained says that the peer has, and Signs that the last release to run there signs.
	Trained, Signs bool
	Kept           []codec.Hash
	Scores         Scores
}

// Peek reads those files. Unlike Open it mends nothing and deletes nothing, so the folder
// may be in use.
func Peek(folder Folder) (Glimpse, error) {
	s := New(folder)
	st, err := s.readState()
	if err != nil {
		return Glimpse{}, err
	}
	n, err := s.readNotes()
	return Glimpse{st.Saved.Head, st.Saved.Term != 0, st.Signs, n.Kept, n.Scores}, err
}
