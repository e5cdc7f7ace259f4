package consortium

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// Prefix starts an invitation of any format.
	Prefix     = "p2pnode-invite-"
	lineFormat = Prefix + "1:"

	secretSize, serialSize = 16, 16
	// maxAddrs, and the length of a host's name, keep an invitation within a greeting.
	maxAddrs = 8
)

var encoding = base64.RawURLEncoding.Strict()

// ErrAltered means that an invitation is not as its inviter has signed it.
var ErrAltered error = &Refusal{"the invitation has been altered or damaged since it was made; copy it again, all of it, or ask for a new one"}

// Invitation is a wire.Invitation made ready for use.
type Invitation struct {
	Inviter   peer.AddrInfo
	Founder   peer.ID
	Network   string
	Name      string
	Expires   time.Time
	MayInvite bool
	// Altered says that nothing here is to be believed. It may still lead to the
	// inviter, which should hear of it.
	Altered bool

	signed *wire.Signed
	serial []byte
}

// Parse finds an invitation in text. Mail may have wrapped it, and marked its lines as quoted.
func Parse(text string) (*Invitation, error) {
	line := strings.Trim(strings.Join(strings.Fields(strings.ReplaceAll(text, ">", "")), ""), `"'`)
	digits, ok := strings.CutPrefix(line, lineFormat)
	switch {
	case !strings.HasPrefix(line, Prefix):
		return nil, fmt.Errorf("it is not an invitation, which is one line that starts with %s and has no other words around it", lineFormat)
	case !ok:
		return nil, errors.New("the invitation is of a newer format, or has been altered; upgrade p2pnode, or copy it again")
	}
	signed := new(wire.Signed)
	if raw, err := encoding.DecodeString(digits); err != nil || len(raw) > wire.MaxGreeting || proto.Unmarshal(raw, signed) != nil {
		return nil, ErrAltered
	}
	return decode(signed)
}

func decode(signed *wire.Signed) (*Invitation, error) {
	w := new(wire.Invitation)
	if proto.Unmarshal(signed.GetBody(), w) != nil || !isID(w.Inviter) {
		return nil, ErrAltered
	}
	inviter, serial := peer.ID(w.Inviter), sha256.Sum256(signed.Body)
	inv := &Invitation{
		Inviter: peer.AddrInfo{ID: inviter}, Founder: cmp.Or(peer.ID(w.Founder), inviter), Network: w.Network,
		Name: wire.Text(w.Name), Expires: time.Unix(w.Expires, 0).UTC(), MayInvite: w.MayInvite,
		Altered: !signed.Verify(inviter, w), signed: signed, serial: serial[:serialSize],
	}
	for _, raw := range w.Addrs[:min(len(w.Addrs), maxAddrs)] {
		if addr, err := multiaddr.NewMultiaddrBytes(raw); err == nil && wire.Text(addr.String()) == addr.String() {
			inv.Inviter.Addrs = append(inv.Inviter.Addrs, addr)
		}
	}
	if len(inv.Inviter.Addrs) == 0 {
		return nil, ErrAltered
	}
	return inv, nil
}

func (inv *Invitation) line() (string, error) {
	raw, err := proto.Marshal(inv.signed)
	return lineFormat + encoding.EncodeToString(raw), err
}
