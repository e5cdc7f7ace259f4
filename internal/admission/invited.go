package admission

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// ErrUninvited marks a refusal between an invited peer and one that is not. Both may be
// members all the same, through a hub that takes either kind.
var ErrUninvited = errors.New("only one of the two peers has an invitation to this consortium")

// ReadInvitation takes the path of an invitation, or the invitation itself. No error cites
// the latter, which is a secret.
func ReadInvitation(source string) (*consortium.Invitation, error) {
	if IsInvitation(source) {
		return consortium.Parse(source)
	}
	data, err := readFile(source)
	if missing, ok := errors.AsType[*fs.PathError](err); ok && len(source) > 128 && !strings.ContainsAny(source, `/\`) {
		return nil, fmt.Errorf("`invite` is neither a file (%w) nor a whole invitation, which starts with %s", missing.Err, consortium.Prefix)
	} else if err != nil {
		return nil, fmt.Errorf("read the invitation: %w", err)
	}
	inv, err := consortium.Parse(string(data))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return inv, nil
}

// IsInvitation tells an invitation from the path of one.
func IsInvitation(source string) bool {
	_, rest, ok := strings.Cut(source, consortium.Prefix)
	return ok && strings.Contains(rest, ":")
}

// Join adds a consortium to the ways in. With invitedOnly it is the only one, as it is for
// an invited peer that has neither a key nor a list and is not open.
func (p *Policy) Join(self peer.ID, ledger *consortium.Ledger, invitedOnly, open bool) {
	p.self, p.Ledger = self, ledger
	p.invitedOnly = invitedOnly || ledger.Invited() && !open && p.key == nil && p.allowPath == ""
}

// Show returns all that this peer has to show other in a handshake.
func (p *Policy) Show(other peer.ID, ours, theirs *wire.Hello) *wire.Proof {
	v := p.Ledger.View()
	return &wire.Proof{
		Mac:     p.Prove(p.self, other, ours.Nonce, theirs.Nonce),
		Founder: []byte(v.Founder), Credential: v.Credential(p.self), Invitation: p.Ledger.InvitationFor(other),
	}
}

// Judge says why what other has shown does not admit it, or else whether it is of this
// peer's consortium. It uses up an invitation, unless the handshake is a trial. The allow
// list is left to Allows.
func (p *Policy) Judge(other peer.ID, shown *wire.Proof, ours, theirs *wire.Hello) (fellow bool, err error) {
	if shown.Invitation != nil {
		if err := p.Ledger.Redeem(shown.Invitation, other, theirs.Trial); err != nil || theirs.Trial {
			return err == nil, err
		}
	}
	same := len(shown.Founder) > 0 && peer.ID(shown.Founder) == p.Ledger.View().Founder
	if same {
		p.Ledger.Merge(shown.Credential)
	}
	v := p.Ledger.View()
	switch err := v.Out(other); {
	case err != nil:
		return false, err
	case same && v.Admits(other):
		return true, nil
	case p.invitedOnly:
		return false, fmt.Errorf("%w, and %s admits no others; ask the coordinator for one, and start with `invite` FILE", ErrUninvited, p.self)
	case p.key != nil && len(shown.Mac) == 0 && len(shown.Founder) > 0:
		return false, fmt.Errorf("%w, and only %s has the network key", ErrUninvited, p.self)
	}
	return false, Check(shown.Mac, p.Prove(other, p.self, theirs.Nonce, ours.Nonce))
}
