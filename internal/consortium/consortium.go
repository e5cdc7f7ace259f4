// Package consortium keeps a ledger of who has been invited and who has been revoked. It
// leaves showing and passing on the entries to package neighbors.
//
// The first peer to invite is the founder, and the consortium is known by its ID. A site
// learns that ID from its invitation. Every entry is signed by the founder, or by an
// inviter, which is a peer whose credential from the founder says that it may invite.
//
// A credential cannot be passed on. It names a peer's ID, and TLS has proved the key of
// that ID before a credential is looked at. It has no date and needs only the founder's
// ID to check, so members admit one another with no hub and with any clock.
//
// An invitation is used once. Only the peer that signed it takes it, so two hubs need not
// agree. That peer checks it and signs the credential under one lock, and the credential,
// which names the invitation, is on its disk before anyone sees it. So a second peer finds
// it used, in a race and after a restart. The first may come again, in case the answer was
// lost. Expiry is judged there too, so one clock sets the date and reads it.
//
// A revocation reaches every member. Entries are only ever added, and who is in follows
// from the set of them, in whatever order they came. Members store all entries, send each
// new one to their neighbors, and swap all that they have before a link is made. So a peer
// that was away drops a revoked site before its first link to any peer that knows. Until
// then it may link to that site, which is the price of needing no hub.
//
// A revoked inviter's word is void, whenever it was given, since it could sign more and
// give it any date. The sites that it admitted are out until they are invited again. Those
// that it revoked stay out, because the founder names them in the same entry that revokes
// the inviter. It can name only those that it has heard of, and its list of sites shows any
// other as still in. Only the founder makes or revokes an inviter, and nobody revokes it.
package consortium

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const entryVersion = 1

// Each issuer has room of its own, so that none can keep another's revocation out. All of
// it fits one frame beside a digest, and each has room to revoke all whom it may invite.
const (
	founderSites, inviterSites = 512, 64
	founderBytes, inviterBytes = 384 << 10, 64 << 10
	maxInviters                = 8
)

// Refusal says why a peer is out, or what the rules forbid. Trying again cannot change it.
type Refusal struct{ reason string }

func (r *Refusal) Error() string { return r.reason }

func refusef(format string, args ...any) error { return &Refusal{fmt.Sprintf(format, args...)} }

// Site is a peer that has used an invitation.
type Site struct {
	Name      string
	ID        peer.ID
	InvitedBy peer.ID
	MayInvite bool

	signed *wire.Signed
	serial []byte
}

// Pending is an invitation of this peer's that has been neither used nor taken back.
type Pending struct {
	Name      string    `json:"name"`
	Expires   time.Time `json:"expires"`
	MayInvite bool      `json:"may_invite,omitempty"`
	Serial    []byte    `json:"serial"`
	// Namesakes counts the credentials of that name when it was made. Another one, from
	// any inviter, voids it.
	Namesakes int `json:"namesakes,omitempty"`
}

// View is a ledger at one moment. It never changes once it is shared.
type View struct {
	// Founder is empty for a peer that has neither invited nor been invited.
	Founder peer.ID
	// Network is the name that this peer's invitation gave.
	Network string
	// Entries only grows from one view to the next.
	Entries []*wire.Signed
	// Sites has one for each credential, whether or not it still counts.
	Sites   []Site
	Pending []Pending

	revocations []revocation
	inviters    map[peer.ID]*wire.Signed // with their credentials, revoked or not
	held        map[string]bool          // the entries' bodies
	used        map[peer.ID]int          // bytes, by issuer

	// settle works these out.
	revokedBy map[peer.ID]peer.ID
	current   map[peer.ID]Site // a credential that counts, or else the last
}

type revocation struct{ by, peer peer.ID }

// draft returns a copy to add to.
func (v *View) draft() *View {
	d := &View{
		Founder: v.Founder, Network: v.Network, Entries: slices.Clip(v.Entries), Sites: slices.Clip(v.Sites), Pending: slices.Clone(v.Pending),
		revocations: slices.Clip(v.revocations), inviters: map[peer.ID]*wire.Signed{}, held: map[string]bool{}, used: map[peer.ID]int{},
	}
	maps.Copy(d.inviters, v.inviters)
	maps.Copy(d.held, v.held)
	maps.Copy(d.used, v.used)
	return d
}

var (
	errBadEntry = errors.New("not an entry of this consortium")
	errNoRoom   = errors.New("this peer has signed as many entries as it may")
)

// add checks an entry, and puts it in a draft.
func (v *View) add(signed *wire.Signed) error {
	if v.held[string(signed.GetBody())] {
		return nil
	}
	e := new(wire.LedgerEntry)
	if proto.Unmarshal(signed.GetBody(), e) != nil || e.Version != entryVersion || e.Kind == nil || peer.ID(e.Founder) != v.Founder {
		return errBadEntry
	}
	issuer, room, c := peer.ID(e.Issuer), founderBytes, e.GetCredential()
	if issuer != v.Founder {
		room = inviterBytes
	}
	switch {
	case issuer != v.Founder && (v.inviters[issuer] == nil || c.GetMayInvite()), !signed.Verify(issuer, e):
		return errBadEntry
	case c != nil && (names.Check(c.Name) != nil || !isID(c.Peer) || peer.ID(c.Peer) == v.Founder):
		return errBadEntry
	case v.used[issuer]+proto.Size(signed) > room, c.GetMayInvite() && len(v.inviters) >= maxInviters:
		return errNoRoom
	}
	v.Entries, v.held[string(signed.Body)] = append(v.Entries, signed), true
	v.used[issuer] += proto.Size(signed)
	if c != nil {
		v.Sites = append(v.Sites, Site{c.Name, peer.ID(c.Peer), issuer, c.MayInvite, signed, c.Serial})
	}
	if c.GetMayInvite() {
		v.inviters[peer.ID(c.Peer)] = signed
	}
	for _, p := range e.GetRevocation().GetPeers() {
		if isID(p) && peer.ID(p) != v.Founder {
			v.revocations = append(v.revocations, revocation{issuer, peer.ID(p)})
		}
	}
	return nil
}

func isID(raw []byte) bool {
	_, err := peer.IDFromBytes(raw)
	return err == nil
}

// settle works out who is in, and so makes a view of a draft.
func (v *View) settle() *View {
	v.revokedBy, v.current = map[peer.ID]peer.ID{}, map[peer.ID]Site{}
	for _, r := range v.revocations {
		if r.by == v.Founder {
			v.revokedBy[r.peer] = r.by
		}
	}
	for _, r := range v.revocations {
		if v.revokedBy[r.by] == "" && v.inviters[r.peer] == nil {
			v.revokedBy[r.peer] = cmp.Or(v.revokedBy[r.peer], r.by)
		}
	}
	for _, s := range v.Sites {
		// The founder's word on a peer stands above an inviter's.
		if other, ok := v.current[s.ID]; !ok || v.revokedBy[other.InvitedBy] != "" || s.InvitedBy == v.Founder {
			v.current[s.ID] = s
		}
	}
	return v
}

// Out says why p has been put out, as a *Refusal, or returns nil. A stranger has not been.
func (v *View) Out(p peer.ID) error {
	s := v.current[p]
	if by := v.revokedBy[p]; by != "" {
		return refusef("%s has been revoked by %s; to come back it needs a new invitation and a new `dir`", cmp.Or(s.Name, p.String()), by)
	}
	if v.revokedBy[s.InvitedBy] != "" {
		return refusef("%s was invited by %s, which has been revoked; it needs a new invitation", s.Name, v.current[s.InvitedBy].Name)
	}
	return nil
}

// Site returns the credential of p, if it has one that counts.
func (v *View) Site(p peer.ID) (Site, bool) {
	s, ok := v.current[p]
	return s, ok && v.Out(p) == nil
}

// Admitted lists the sites that are in, by name.
func (v *View) Admitted() []Site {
	sites := slices.DeleteFunc(slices.Collect(maps.Values(v.current)), func(s Site) bool { return v.Out(s.ID) != nil })
	slices.SortFunc(sites, func(a, b Site) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return sites
}

// Admits reports whether p is the founder, or has a credential that counts.
func (v *View) Admits(p peer.ID) bool {
	_, ok := v.Site(p)
	return ok || p == v.Founder
}

// MayInvite reports whether p is the founder, or an inviter that has not been revoked.
func (v *View) MayInvite(p peer.ID) bool {
	return p == v.Founder || v.inviters[p] != nil && v.revokedBy[p] == ""
}

// Credential returns what shows p to be in, to a peer that knows only the founder.
func (v *View) Credential(p peer.ID) []*wire.Signed {
	s, ok := v.current[p]
	switch {
	case !ok:
		return nil
	case s.InvitedBy == v.Founder:
		return []*wire.Signed{s.signed}
	}
	return []*wire.Signed{v.inviters[s.InvitedBy], s.signed}
}

// userOf returns the credential that was given for an invitation.
func (v *View) userOf(inv *Invitation) (Site, bool) {
	i := slices.IndexFunc(v.Sites, func(s Site) bool { return s.InvitedBy == inv.Inviter.ID && bytes.Equal(s.serial, inv.serial) })
	if i < 0 {
		return Site{}, false
	}
	return v.Sites[i], true
}
