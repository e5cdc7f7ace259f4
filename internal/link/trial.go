package link

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"runtime/debug"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// Protocol has no version: the handshake settles that, and so can say which
	// versions would work.
	Protocol = "/p2pnode/link"
	// NonceSize is that of a Hello.
	NonceSize = 32
)

// Release returns the version of this module in the running program.
var Release = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == "github.com/p2pnode/p2pnode" && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})

// Hello returns a new one, for a handshake with p.
func (c Config) Hello(p peer.ID, purpose wire.Hello_Purpose) *wire.Hello {
	nonce := make([]byte, NonceSize)
	rand.Read(nonce)
	return &wire.Hello{
		MinVersion: wire.MinVersion,
		MaxVersion: wire.MaxVersion,
		Network:    c.Network,
		Nonce:      nonce,
		Instance:   c.Instance,
		LivenessMs: uint64(c.Liveness.Milliseconds()),
		Purpose:    purpose,
		Invited:    c.Policy.Ledger.InvitationFor(p) != nil,
	}
}

// Trial is what another peer has said in a handshake that stopped short of a link.
type Trial struct {
	// Refusal is its reason, or empty if it would admit this peer.
	Refusal string
	// RoundTrip is the time that its Hello took.
	RoundTrip time.Duration
	// Ahead is how far its clock is ahead of this machine's, if HasClock.
	Ahead    time.Duration
	HasClock bool
	// Release is its version, which it tells only those whom it admits. The first did not.
	Release string
}

// Try asks p whether it would admit this peer. It makes no link, and uses up no
// invitation. Of c it needs the host, the policy and the network.
func (c Config) Try(ctx context.Context, p peer.AddrInfo) (t Trial, err error) {
	err = c.Host.Visit(ctx, p, Protocol, func(s io.ReadWriter) error {
		ask := func(f *wire.Frame) (*wire.Frame, error) {
			answer, err := new(wire.Frame), wire.Write(s, f)
			if err == nil {
				err = wire.Read(s, answer, wire.MaxGreeting)
			}
			t.Refusal = wire.Text(answer.GetGoodbye().GetReason())
			return answer, err
		}
		ours, began := c.Hello(p.ID, wire.Hello_PURPOSE_NEEDED), time.Now()
		ours.Trial = true
		answer, err := ask(&wire.Frame{Kind: &wire.Frame_Hello{Hello: ours}})
		theirs := answer.GetHello()
		if t.RoundTrip = time.Since(began); err != nil || t.Refusal != "" {
			return err
		} else if theirs == nil {
			return fmt.Errorf("%w: no hello", wire.ErrMalformed)
		}
		t.Ahead, t.HasClock = time.UnixMilli(theirs.ClockMs).Sub(began.Add(t.RoundTrip/2)), theirs.ClockMs != 0
		answer, err = ask(&wire.Frame{Kind: &wire.Frame_Proof{Proof: c.Policy.Show(p.ID, ours, theirs)}})
		if t.Release = wire.Text(answer.GetProof().GetRelease()); err == nil && t.Refusal == "" && answer.GetProof() == nil {
			return fmt.Errorf("%w: no proof", wire.ErrMalformed)
		}
		return err
	})
	return t, err
}
