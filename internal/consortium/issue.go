package consortium

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/internal/wire"
)

// Terms are what an invitation offers.
type Terms struct {
	Name      string // that has passed names.Check
	Network   string
	Addrs     []multiaddr.Multiaddr // without the peer's ID
	Expires   time.Time
	MayInvite bool
}

// Invite returns a new invitation, which takes the place of any unused one of that name.
// A peer that is in no consortium founds one.
func (l *Ledger) Invite(t Terms) (line string, err error) {
	err = l.update(func(old, next *View) error {
		next.Founder = cmp.Or(old.Founder, l.self)
		now := time.Now()
		next.Pending = slices.DeleteFunc(next.Pending, func(o Pending) bool { return strings.EqualFold(o.Name, t.Name) || now.After(o.Expires) })
		if err := l.checkTerms(next.settle(), t); err != nil {
			return err
		}
		w := &wire.Invitation{
			Inviter: []byte(l.self), Network: t.Network, Name: t.Name, MayInvite: t.MayInvite,
			Expires: t.Expires.Add(time.Second - 1).Unix(), Secret: make([]byte, secretSize),
		}
		rand.Read(w.Secret)
		if next.Founder != l.self {
			w.Founder = []byte(next.Founder)
		}
		for _, addr := range t.Addrs[:min(len(t.Addrs), maxAddrs)] {
			w.Addrs = append(w.Addrs, addr.Bytes())
		}
		signed, err := wire.Sign(l.dir.Key, w)
		if err != nil {
			return err
		}
		inv, err := decode(signed)
		if err != nil {
			return err
		}
		next.Pending = append(next.Pending, Pending{t.Name, inv.Expires, t.MayInvite, inv.serial, len(next.named(t.Name))})
		line, err = inv.line()
		return err
	})
	if err != nil {
		return "", err
	}
	return line, nil
}

func (l *Ledger) checkRight(v *View) error {
	if v.Founder == "" {
		return refusef("this peer has invited nobody; to put out a peer that came in another way, take it off the `allow` list, or change the `network-key`")
	} else if !v.MayInvite(l.self) {
		return refusef("this peer has no right to invite or revoke; do it at %s, which founded the consortium", v.Founder)
	}
	return nil
}

func (l *Ledger) checkTerms(v *View, t Terms) error {
	if err := l.checkRight(v); err != nil {
		return err
	}
	sites, inviters, limit := len(v.Pending), len(v.inviters), founderSites
	for _, s := range v.Sites {
		if s.InvitedBy == l.self {
			sites++
		}
	}
	for _, o := range v.Pending {
		if o.MayInvite {
			inviters++
		}
	}
	if v.Founder != l.self {
		limit = inviterSites
	}
	switch {
	case slices.ContainsFunc(v.Admitted(), func(s Site) bool { return strings.EqualFold(s.Name, t.Name) }):
		return refusef("a site called %q is in already; choose another name, or revoke that site first, as when it has lost its folder", t.Name)
	case t.MayInvite && v.Founder != l.self:
		return refusef("only %s, which founded the consortium, can give the right to invite", v.Founder)
	case t.MayInvite && inviters >= maxInviters:
		return refusef("%d peers have been given the right to invite, which is the limit", maxInviters)
	case sites >= limit:
		return refusef("this peer has invited %d sites, which is its limit; invite at another hub", limit)
	}
	return nil
}

// named lists the credentials of a name, whether or not they count.
func (v *View) named(name string) []Site {
	return slices.DeleteFunc(slices.Clone(v.Sites), func(s Site) bool { return !strings.EqualFold(s.Name, name) })
}

var errUnchanged = errors.New("there is nothing to store")

// Redeem gives p a credential for an invitation, or says why not. A trial only says so.
func (l *Ledger) Redeem(signed *wire.Signed, p peer.ID, trial bool) error {
	inv, err := decode(signed)
	if err != nil || inv.Altered || inv.Inviter.ID != l.self {
		return ErrAltered
	}
	err = l.update(func(old, next *View) error {
		if user, used := old.userOf(inv); used && user.ID == p {
			return cmp.Or(old.Out(p), errUnchanged)
		} else if used && old.Out(user.ID) != nil {
			return refusef("the invitation for %s has been used, and then revoked; ask for a new one", inv.Name)
		} else if used {
			return refusef("the invitation for %s has been used already, by the peer whose ID ends in %s; start with that peer's `dir`, or have it revoked and ask for a new one", inv.Name, tail(user.ID))
		}
		at := slices.IndexFunc(old.Pending, func(o Pending) bool { return bytes.Equal(o.Serial, inv.serial) })
		site, admitted := old.Site(p)
		switch {
		case time.Now().After(inv.Expires):
			return refusef("the invitation for %s expired on %s; ask for a new one", inv.Name, inv.Expires.Format("2006-01-02 at 15:04:05 MST"))
		case at < 0 || !old.MayInvite(l.self):
			return refusef("the invitation for %s has been revoked, or replaced by a later one; ask for a new one", inv.Name)
		case len(old.named(inv.Name)) > old.Pending[at].Namesakes:
			return refusef("the invitation for %s is void, since a site has used another one of that name; ask for a new one", inv.Name)
		case old.revokedBy[p] != "":
			return old.Out(p)
		case admitted || p == old.Founder:
			return refusef("the peer in that folder is in already, as %s; give %s another `dir`, and its invitation is still good", cmp.Or(site.Name, "the founder"), inv.Name)
		case trial:
			return errUnchanged
		}
		next.Pending = slices.Delete(next.Pending, at, at+1)
		return l.sign(next, &wire.LedgerEntry{Kind: &wire.LedgerEntry_Credential_{
			Credential: &wire.LedgerEntry_Credential{Peer: []byte(p), Name: inv.Name, MayInvite: inv.MayInvite, Serial: inv.serial},
		}})
	})
	if errors.Is(err, errUnchanged) {
		return nil
	}
	return err
}

func tail(p peer.ID) string { return p.String()[max(0, len(p.String())-6):] }

// Revoke puts out the sites of a name, or the one with that ID, and takes back this peer's
// unused invitation of that name. It returns the names of all that are out by this, which
// for an inviter are also those of its sites.
func (l *Ledger) Revoke(who string) (out []string, err error) {
	err = l.update(func(old, next *View) error {
		if err := l.checkRight(old); err != nil {
			return err
		}
		next.Pending = slices.DeleteFunc(next.Pending, func(o Pending) bool {
			if strings.EqualFold(o.Name, who) {
				out = append(out, o.Name)
			}
			return strings.EqualFold(o.Name, who)
		})
		peers := map[peer.ID]bool{}
		for _, s := range old.current {
			if !strings.EqualFold(s.Name, who) && s.ID.String() != who {
				continue
			}
			out = append(out, s.Name)
			if by := old.revokedBy[s.ID]; by == l.self || by == old.Founder {
				continue
			}
			if peers[s.ID] = true; old.inviters[s.ID] == nil {
				continue
			}
			if l.self != old.Founder {
				return refusef("%s may invite, so only %s, which founded the consortium, can revoke it", s.Name, old.Founder)
			}
			for _, r := range old.revocations {
				if _, known := old.current[r.peer]; known && r.by == s.ID && old.inviters[r.peer] == nil && old.revokedBy[r.peer] != l.self {
					peers[r.peer] = true
				}
			}
		}
		if len(out) == 0 {
			return refusef("no site or unused invitation here is called %q; `p2pnode sites` lists them, and an unused one is revoked at the hub that made it", who)
		} else if len(peers) == 0 {
			return nil
		}
		r := new(wire.LedgerEntry_Revocation)
		for _, p := range slices.Sorted(maps.Keys(peers)) {
			r.Peers = append(r.Peers, []byte(p))
		}
		if err := l.sign(next, &wire.LedgerEntry{Kind: &wire.LedgerEntry_Revocation_{Revocation: r}}); err != nil {
			return err
		}
		next.settle()
		for _, s := range old.Admitted() {
			if next.Out(s.ID) != nil {
				out = append(out, s.Name)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(out)
	return slices.Compact(out), nil
}
