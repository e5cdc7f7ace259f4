package consortium

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const fileName = "consortium.json"

// file is a View as it is stored.
type file struct {
	Format  int            `json:"format"`
	Founder peer.ID        `json:"founder"`
	Network string         `json:"network,omitempty"`
	Entries []*wire.Signed `json:"entries"`
	Pending []Pending      `json:"invitations,omitempty"`
}

// Read returns the ledger in a peer's folder, whether or not the peer runs. It is empty
// if the peer has neither invited nor been invited.
func Read(dir string) (*View, error) {
	var f file
	err := (&peerdir.Dir{Path: dir}).Load(fileName, &f)
	if errors.Is(err, fs.ErrNotExist) {
		return new(View), nil
	}
	v := (&View{Founder: f.Founder, Network: f.Network, Pending: f.Pending}).draft()
	if err == nil && (f.Founder == "" || slices.ContainsFunc(f.Entries, func(e *wire.Signed) bool { return v.add(e) != nil })) {
		err = fmt.Errorf("%s in %s: %w", fileName, dir, peerdir.ErrDamaged)
	}
	if errors.Is(err, peerdir.ErrDamaged) {
		// To go on without it would let revoked sites in.
		return nil, fmt.Errorf("%w; restore it, or at a site delete it and start with the same `invite`", err)
	}
	return v.settle(), err
}

// Invited reports whether the peer in a folder has joined by invitation. A folder whose
// ledger cannot be read passes for one, and is for Read to refuse.
func Invited(dir string) bool {
	v, err := Read(dir)
	self, _ := peerdir.ID(dir)
	return err != nil || v.Founder != "" && v.Founder != self
}

// Ledger is a running peer's. Its methods are safe for concurrent use.
type Ledger struct {
	// Changed is called after each new view, under no lock. Set it before any other use.
	Changed func()

	dir        *peerdir.Dir
	self       peer.ID
	log        zerolog.Logger
	invitation *Invitation // that the peer was started with, or nil
	view       atomic.Pointer[View]

	mu      sync.Mutex // held from reading the view to storing the next
	unsaved atomic.Bool
}

// Open returns the ledger of the peer in dir. With an invitation, the folder is left as it
// is until that has been used. With a dir that has no path, nothing is stored.
func Open(dir *peerdir.Dir, v *View, inv *Invitation, log zerolog.Logger) (*Ledger, error) {
	self, err := peer.IDFromPrivateKey(dir.Key)
	switch {
	case err != nil:
		return nil, err
	case inv == nil:
	case inv.Inviter.ID == self:
		return nil, errors.New("this peer has made that invitation itself; give the invited site another `dir`")
	case inv.Altered:
		v = new(View)
	case v.Founder != "" && v.Founder != inv.Founder:
		return nil, fmt.Errorf("the peer in this folder is of the consortium of %s, and the invitation is to that of %s; give it another `dir`", v.Founder, inv.Founder)
	default:
		v = v.draft().settle()
		v.Founder, v.Network = inv.Founder, inv.Network
	}
	l := &Ledger{Changed: func() {}, dir: dir, self: self, log: log, invitation: inv}
	l.view.Store(v)
	return l, nil
}

// View returns the ledger as it is now. It never waits.
func (l *Ledger) View() *View { return l.view.Load() }

// Unused returns the invitation that this peer has yet to use, or nil.
func (l *Ledger) Unused() *Invitation {
	if l.invitation == nil {
		return nil
	}
	if user, ok := l.View().userOf(l.invitation); ok && user.ID == l.self {
		return nil
	}
	return l.invitation
}

// InvitationFor returns the invitation that this peer is to show p, or nil.
func (l *Ledger) InvitationFor(p peer.ID) *wire.Signed {
	if inv := l.Unused(); inv != nil && inv.Inviter.ID == p {
		return inv.signed
	}
	return nil
}

// Name returns the one that this peer was invited by, if any.
func (l *Ledger) Name() string {
	if l.invitation != nil {
		return l.invitation.Name
	}
	return l.View().current[l.self].Name
}

// DefaultNetwork is the name of a network that has been given none.
const DefaultNetwork = "p2pnode"

// NetworkOr returns the network that this peer was invited to, unless its user has named one.
func (l *Ledger) NetworkOr(named string) string {
	if named != DefaultNetwork {
		return named
	}
	return cmp.Or(l.View().Network, named)
}

// Invited reports whether this peer is in a consortium that it has not founded.
func (l *Ledger) Invited() bool {
	founder := l.View().Founder
	return founder != "" && founder != l.self
}

// Merge adds those of another peer's entries that hold. They count at once, even if they
// cannot be stored.
func (l *Ledger) Merge(entries []*wire.Signed) {
	if v := l.View(); v.Founder == "" || !slices.ContainsFunc(entries, func(e *wire.Signed) bool { return !v.held[string(e.GetBody())] }) {
		return
	}
	l.mu.Lock()
	old := l.View()
	next := old.draft()
	for _, e := range entries {
		_ = next.add(e) // it may be of a later release
	}
	grown := len(next.Entries) > len(old.Entries)
	if grown {
		l.publish(old, next.settle())
		l.unsaved.Store(true)
	}
	l.mu.Unlock()
	if grown {
		l.Changed()
		_ = l.Flush() // whoever hears of the change flushes too, and tries again
	}
}

// Flush stores what Merge could not.
func (l *Ledger) Flush() error {
	if !l.unsaved.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	v := l.View()
	if _, joined := v.current[l.self]; !joined && v.Founder != l.self {
		return nil
	}
	return l.save(v)
}

// save needs l.mu.
func (l *Ledger) save(v *View) error {
	err := l.dir.Save(fileName, file{peerdir.Format, v.Founder, v.Network, v.Entries, v.Pending})
	if err == nil {
		l.unsaved.Store(false)
	}
	return err
}

// update makes a change of this peer's own, which counts only once it is on disk.
func (l *Ledger) update(change func(old, next *View) error) error {
	l.mu.Lock()
	old := l.View()
	next := old.draft()
	err := change(old, next)
	if err == nil {
		err = l.save(next.settle())
	}
	if err == nil {
		l.publish(old, next)
	}
	l.mu.Unlock()
	if err == nil {
		l.Changed()
	}
	return err
}

// publish needs l.mu.
func (l *Ledger) publish(old, next *View) {
	l.view.Store(next)
	for _, s := range next.Sites[len(old.Sites):] {
		if s.ID == l.self {
			l.log.Info().Str("name", s.Name).Msg("joined by invitation; this folder needs it no more")
		} else if s.InvitedBy == l.self {
			l.log.Info().Str("name", s.Name).Stringer("id", s.ID).Msg("a site has used its invitation")
		}
	}
	for _, s := range old.Admitted() {
		if err := next.Out(s.ID); err != nil {
			l.log.Warn().Stringer("id", s.ID).Str("reason", err.Error()).Msg("a site is out")
		}
	}
}

// sign adds an entry of this peer's to a draft.
func (l *Ledger) sign(next *View, e *wire.LedgerEntry) error {
	e.Version, e.Founder, e.Issuer = entryVersion, []byte(next.Founder), []byte(l.self)
	signed, err := wire.Sign(l.dir.Key, e)
	if err != nil {
		return err
	}
	return next.add(signed)
}
