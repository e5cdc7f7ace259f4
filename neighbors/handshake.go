package neighbors

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// linkProtocol has no version: the handshake settles that, and so can say
	// which versions would work.
	linkProtocol     = "/p2pnode/link"
	handshakeTimeout = 20 * time.Second
	strayAge         = handshakeTimeout + 5*time.Second
	nonceSize        = 32
)

// refusal is a Goodbye in place of a handshake's next frame.
type refusal struct {
	cause  wire.Goodbye_Cause
	reason string
	theirs bool
}

func (r *refusal) Error() string { return fmt.Sprintf("%v: %s", ErrRefused, r.reason) }
func (r *refusal) Unwrap() error { return ErrRefused }

func refuse(cause wire.Goodbye_Cause, format string, args ...any) error {
	return &refusal{cause: cause, reason: fmt.Sprintf(format, args...)}
}

func causeOf(err error) wire.Goodbye_Cause {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.cause
	}
	return wire.Goodbye_CAUSE_UNSPECIFIED
}

func notListed(p, by peer.ID) string {
	return fmt.Sprintf("%s is not in the `allow` file of %s; add it there", p, by)
}

// handshake is one attempt to make a link of a stream.
type handshake struct {
	*Manager
	stream       network.Stream
	peer         peer.ID
	dialer       bool
	ours, theirs *wire.Hello
	// known is the link that both sides had before this handshake began.
	known   *link.Link
	punched bool
}

// accept answers a handshake that another peer opens.
func (m *Manager) accept(s network.Stream) {
	if !m.holdOpen() {
		_ = s.Reset()
		return
	}
	defer m.wg.Done()
	err := m.makeLink(m.ctx, s, false, 0)
	if cause := causeOf(err); cause == wire.Goodbye_CAUSE_INCOMPATIBLE || cause == wire.Goodbye_CAUSE_NOT_ADMITTED {
		m.cfg.Counters.Dropped.Add(1)
		m.noisy.Warn().Stringer("peer", s.Conn().RemotePeer()).Stringer("addr", s.Conn().RemoteMultiaddr()).Err(err).Msg("a peer could not join")
	}
}

// holdOpen makes Close wait for the caller, unless it is too late.
func (m *Manager) holdOpen() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed {
		m.wg.Add(1)
	}
	return !m.closed
}

func (m *Manager) hello(purpose wire.Hello_Purpose) *wire.Hello {
	nonce := make([]byte, nonceSize)
	rand.Read(nonce)
	return &wire.Hello{
		MinVersion: wire.MinVersion,
		MaxVersion: wire.MaxVersion,
		Network:    m.cfg.Network,
		Nonce:      nonce,
		Instance:   m.cfg.Instance,
		LivenessMs: uint64(m.cfg.Liveness.Milliseconds()),
		Purpose:    purpose,
	}
}

// makeLink makes s a link, or closes it and any connection that is left without one.
func (m *Manager) makeLink(ctx context.Context, s network.Stream, dialer bool, purpose wire.Hello_Purpose) error {
	h := &handshake{Manager: m, stream: s, peer: s.Conn().RemotePeer(), dialer: dialer, ours: m.hello(purpose)}
	h.punched = transport.Name(s.Conn().RemoteMultiaddr()) == "quic" && m.cfg.Host.HasCircuit(h.peer)
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { m.closeUnlessLinked(s.Conn()) })()
	_ = s.SetDeadline(time.Now().Add(handshakeTimeout))

	err := h.run(ctx)
	if err == nil {
		return nil
	}
	r, refused := errors.AsType[*refusal](err)
	if refused && !r.theirs {
		_ = s.SetDeadline(time.Now().Add(link.Linger))
		if h.send(&wire.Frame{Kind: &wire.Frame_Goodbye{Goodbye: &wire.Goodbye{Cause: r.cause, Reason: r.reason}}}) == nil {
			_, _ = io.CopyN(io.Discard, s, wire.MaxFrame) // until they have read it
		}
	}
	_ = s.Reset()
	// The handshake that won may be on this same connection, with its last frame
	// still on the way. The side that chose it knows, and closes the other.
	if !refused || !r.theirs || r.cause != wire.Goodbye_CAUSE_DUPLICATE {
		m.closeUnlessLinked(s.Conn())
	}
	if !refused && ctx.Err() != nil {
		return fmt.Errorf("no answer to the handshake: %w", ctx.Err())
	}
	return err
}

func (h *handshake) run(ctx context.Context) error {
	err := h.await(ctx, func() bool {
		if l := h.links[h.peer]; l != nil && l.Heard() {
			h.known = l
		}
		return h.handler != nil
	})
	if err != nil {
		return err
	}
	// The dialer speaks first each time, so an outsider that dials is shown nothing.
	if err := h.exchange(h.dialer, &wire.Frame{Kind: &wire.Frame_Hello{Hello: h.ours}}, h.checkHello); err != nil {
		return err
	}
	proof := &wire.Proof{Mac: h.cfg.Policy.Prove(h.self, h.peer, h.ours.Nonce, h.theirs.Nonce)}
	if err := h.exchange(h.dialer, &wire.Frame{Kind: &wire.Frame_Proof{Proof: proof}}, h.checkProof); err != nil {
		return err
	}
	return h.exchangeReady()
}

// exchange sends ours and checks theirs, or the other way round.
func (h *handshake) exchange(first bool, ours *wire.Frame, check func(*wire.Frame) error) error {
	if first {
		if err := h.send(ours); err != nil {
			return err
		}
	}
	theirs, err := h.receive(wire.MaxGreeting)
	if err == nil {
		err = check(theirs)
	}
	if err == nil && !first {
		err = h.send(ours)
	}
	return err
}

func (h *handshake) send(f *wire.Frame) error { return wire.Write(h.stream, f) }

func (h *handshake) receive(limit int) (*wire.Frame, error) {
	f := new(wire.Frame)
	if err := wire.Read(h.stream, f, limit); err != nil {
		return nil, fmt.Errorf("%w: %w", errBrokeOff, err)
	}
	if bye := f.GetGoodbye(); bye != nil {
		return nil, &refusal{cause: bye.Cause, reason: wire.Text(bye.Reason), theirs: true}
	}
	return f, nil
}

func (h *handshake) checkHello(f *wire.Frame) error {
	h.theirs = f.GetHello()
	h.mu.Lock()
	barredBy := h.barredBy(h.peer)
	h.mu.Unlock()
	switch t := h.theirs; {
	case t == nil:
		return fmt.Errorf("%w: no hello", wire.ErrMalformed)
	case h.peer == h.self && t.Instance == h.cfg.Instance:
		return refuse(wire.Goodbye_CAUSE_DUPLICATE, "%s", ownAddress)
	case h.peer == h.self:
		h.noisy.Error().Msg(link.TwinWarning)
		return refuse(wire.Goodbye_CAUSE_REPLACED, "%s", ownAddress)
	case t.MinVersion > wire.MaxVersion || t.MaxVersion < wire.MinVersion:
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "%s speaks protocol versions %d to %d, and %s speaks %d to %d; upgrade the older one",
			h.self, wire.MinVersion, wire.MaxVersion, h.peer, t.MinVersion, t.MaxVersion)
	case len(t.Nonce) != nonceSize:
		return fmt.Errorf("%w: a nonce of %d bytes", wire.ErrMalformed, len(t.Nonce))
	case t.Network != h.cfg.Network:
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "%s is in another network than %q; give both peers the same `network`", h.self, wire.Text(t.Network))
	case barredBy != "":
		return refuse(wire.Goodbye_CAUSE_NOT_ADMITTED, "%s", notListed(h.peer, barredBy))
	}
	if _, err := h.peer.ExtractPublicKey(); err != nil {
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "the ID of %s does not hold its public key; use an Ed25519 identity", h.peer)
	}
	return nil
}

func (h *handshake) checkProof(f *wire.Frame) error {
	if f.GetProof() == nil {
		return fmt.Errorf("%w: no proof", wire.ErrMalformed)
	}
	if err := admission.Check(f.GetProof().Mac, h.cfg.Policy.Prove(h.peer, h.self, h.theirs.Nonce, h.ours.Nonce)); err != nil {
		return refuse(wire.Goodbye_CAUSE_NOT_ADMITTED, "%v", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.proven[h.stream.Conn()] = true; h.dialer {
		return nil
	}
	if c := h.contacts[h.peer]; c != nil && c.parted && h.theirs.Purpose != wire.Hello_PURPOSE_NAMED {
		return refuse(wire.Goodbye_CAUSE_DISCONNECTED, "the two peers were disconnected on request; connect them again")
	}
	if h.theirs.Purpose == wire.Hello_PURPOSE_SPARE && !h.cfg.Static && len(h.links) >= maxNeighbors {
		return refuse(wire.Goodbye_CAUSE_FULL, "%s has enough neighbors", h.self)
	}
	return nil
}

// exchangeReady swaps Ready frames. The lower ID answers, and keeps the first of two
// handshakes that cross. The higher ID takes whichever is answered.
func (h *handshake) exchangeReady() error {
	decides := h.self < h.peer
	ours := &wire.Frame{Kind: &wire.Frame_Ready{Ready: &wire.Ready{Digest: h.handler.Digest()}}}
	if !decides {
		h.mu.Lock()
		ours.GetReady().Linked = h.links[h.peer] != nil
		h.mu.Unlock()
		if err := h.send(ours); err != nil {
			return err
		}
	}
	f, err := h.receive(wire.MaxFrame)
	if err != nil {
		return err
	}
	theirs := f.GetReady()
	if theirs == nil {
		return fmt.Errorf("%w: not ready", wire.ErrMalformed)
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return refuse(wire.Goodbye_CAUSE_STOPPING, "%s is stopping", h.self)
	}
	l := link.New(h.cfg, h.stream, h.theirs)
	l.Punched = h.punched
	if decides {
		old := h.links[h.peer]
		if lost := old == h.known && !theirs.Linked; old != nil && old.Instance == l.Instance && !lost {
			return refuse(wire.Goodbye_CAUSE_DUPLICATE, "the two peers have a link already")
		}
		l.SendFirst(ours)
	}
	_ = h.stream.SetDeadline(time.Time{})
	h.install(l, theirs.Digest)
	return nil
}
