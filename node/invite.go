package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/names"
)

const (
	defaultExpiry = 7 * 24 * time.Hour
	// reportTimeout bounds the attempt to show an altered invitation to its inviter.
	reportTimeout = 5 * time.Second
)

// InviteOptions are the terms of an invitation. The zero value is for a site.
type InviteOptions struct {
	// Expires is the time within which it must be used. The default is a week. The
	// credential that it gives does not expire.
	Expires time.Duration
	// MayInvite makes the invited peer a second hub, which can invite and revoke sites.
	// Only the first peer to invite can give that right.
	MayInvite bool
}

// Invite returns a line for Config.Invite, which admits one peer, once, under this name.
// It is a secret until then. It holds this node's addresses, and replaces any unused
// invitation of that name from this node.
func (n *Node) Invite(name string, o InviteOptions) (string, error) {
	if err := names.Check(name); err != nil {
		return "", invalid{err}
	} else if o.Expires < 0 {
		return "", invalid{fmt.Errorf("`expires` is %v; give a time to come, such as 48h", o.Expires)}
	} else if n.ctx.Err() != nil {
		return "", ErrClosed
	}
	var addrs []multiaddr.Multiaddr
	for _, addr := range n.Addrs() {
		addr, _ = peer.SplitAddr(addr)
		addrs = append(addrs, addr)
	}
	if slices.ContainsFunc(addrs, notLoopback) {
		addrs = slices.DeleteFunc(addrs, manet.IsIPLoopback)
	}
	expires := time.Now().Add(cmp.Or(o.Expires, defaultExpiry))
	line, err := n.ledger.Invite(consortium.Terms{Name: name, Network: n.network, Addrs: addrs, Expires: expires, MayInvite: o.MayInvite})
	if err != nil {
		return "", err
	}
	n.log.Info().Str("name", name).Str("until", expires.Format(time.RFC3339)).Bool("may_invite", o.MayInvite).Msg("made an invitation")
	if n.admitsAnyone {
		n.log.Warn().Msg("this peer also admits those who have no invitation; to keep them out, start it with `invited-only`")
	}
	return line, nil
}

// Revoke puts an invited site out for good, by its name or ID, at every member that hears
// of it now or later. It also takes back this node's unused invitation of that name. It
// returns the names that are out: with a second hub go the sites that it has invited.
func (n *Node) Revoke(site string) ([]string, error) {
	if n.ctx.Err() != nil {
		return nil, ErrClosed
	}
	out, err := n.ledger.Revoke(site)
	if err == nil {
		n.log.Info().Strs("names", out).Msg("revoked")
	}
	return out, err
}

// reportAltered shows the inviter an invitation that has been tampered with, if it still
// leads there, so that the coordinator's log tells of it too.
func reportAltered(ctx context.Context, cfg link.Config, inv *consortium.Invitation) error {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	// One address that is silent must not keep the others from their turn.
	tried := make(chan error)
	for _, addr := range inv.Inviter.Addrs {
		go func() {
			_, err := cfg.Try(ctx, peer.AddrInfo{ID: inv.Inviter.ID, Addrs: []multiaddr.Multiaddr{addr}})
			tried <- err
		}()
	}
	for range inv.Inviter.Addrs {
		if <-tried == nil {
			cancel()
		}
	}
	return refused{consortium.ErrAltered}
}

// refused marks an error as ErrRefused, and leaves its text alone.
type refused struct{ error }

func (e refused) Unwrap() []error { return []error{e.error, ErrRefused} }

// markAltered gives an invitation that is too damaged to read the error of one that is not.
func markAltered(err error) error {
	if errors.Is(err, consortium.ErrAltered) {
		return refused{err}
	}
	return err
}
