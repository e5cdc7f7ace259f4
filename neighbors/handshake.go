package neighbors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/admission"
	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	linkProtocol     = link.Protocol
	handshakeTimeout = 20 * time.Second
	strayAge         = handshakeTimeout + 5*time.Second
)

// refusal is a Goodbye in place of a handshake's next frame.
type refusal struct {
	cause  wire.Goodbye_Cause
	reason string
	theirs bool
	// uninvited marks admission.ErrUninvited.
	uninvited bool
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
	fellow  bool // the peer is of this one's consortium
}

// errTried ends a handshake that was only a trial.
var errTried = errors.New("the trial is over")

// accept answers a handshake that another peer opens.
func (m *Manager) accept(s network.Stream) {
	if !m.holdOpen() {
		_ = s.Reset()
		return
	}
	defer m.wg.Done()
	err := m.makeLink(m.ctx, s, false, 0)
	r, _ := errors.AsType[*refusal](err)
	log, p := &m.noisy, s.Conn().RemotePeer()
	switch causeOf(err) {
	case wire.Goodbye_CAUSE_PUT_OUT:
		log = &m.putOut
	case wire.Goodbye_CAUSE_INCOMPATIBLE, wire.Goodbye_CAUSE_NOT_ADMITTED:
	default:
		return
	}
	if r.uninvited && find(m.handler.Members(), p) != nil {
		return // it has joined, and the two talk through the hub
	}
	m.cfg.Counters.Dropped.Add(1)
	log.Warn().Stringer("peer", p).Stringer("addr", s.Conn().RemoteMultiaddr()).Err(err).Msg("a peer could not join")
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

// makeLink makes s a link, or closes it and any connection that is left without one.
func (m *Manager) makeLink(ctx context.Context, s network.Stream, dialer bool, purpose wire.Hello_Purpose) error {
	h := &handshake{Manager: m, stream: s, peer: s.Conn().RemotePeer(), dialer: dialer}
	h.ours = m.cfg.Hello(h.peer, purpose)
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
	_ = s.SetDeadline(time.Now().Add(link.Linger))
	switch {
	case refused && r.theirs && r.cause == wire.Goodbye_CAUSE_PUT_OUT:
		m.putOutBy(h.peer, r.reason)
	case errors.Is(err, errTried), refused && !r.theirs && h.send(&wire.Frame{Kind: &wire.Frame_Goodbye{Goodbye: &wire.Goodbye{Cause: r.cause, Reason: r.reason}}}) == nil:
		_, _ = io.CopyN(io.Discard, s, wire.MaxFrame) // until they have read the last frame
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
	proof := h.cfg.Policy.Show(h.peer, h.ours, h.theirs)
	if h.theirs.Trial {
		proof.Release = link.Release()
	}
	if err := h.exchange(h.dialer, &wire.Frame{Kind: &wire.Frame_Proof{Proof: proof}}, h.checkProof); err != nil {
		return err
	}
	if h.theirs.Trial {
		return errTried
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
	case len(t.Nonce) != link.NonceSize:
		return fmt.Errorf("%w: a nonce of %d bytes", wire.ErrMalformed, len(t.Nonce))
	case t.Network != h.cfg.Network:
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "%s is in another network than %q; give both peers the same `network`", h.self, wire.Text(t.Network))
	case barredBy != "" && !t.Invited:
		return refuse(wire.Goodbye_CAUSE_NOT_ADMITTED, "%s", notListed(h.peer, barredBy))
	}
	if _, err := h.peer.ExtractPublicKey(); err != nil {
		return refuse(wire.Goodbye_CAUSE_INCOMPATIBLE, "the ID of %s does not hold its public key; use an Ed25519 identity", h.peer)
	}
	if h.theirs.Trial {
		h.ours.ClockMs = time.Now().UnixMilli()
	}
	return nil
}

func (h *handshake) checkProof(f *wire.Frame) error {
	if f.GetProof() == nil {
		return fmt.Errorf("%w: no proof", wire.ErrMalformed)
	}
	var err error
	h.fellow, err = h.cfg.Policy.Judge(h.peer, f.GetProof(), h.ours, h.theirs)
	if _, out := errors.AsType[*consortium.Refusal](err); out {
		return refuse(wire.Goodbye_CAUSE_PUT_OUT, "%v", err)
	} else if err != nil {
		return &refusal{cause: wire.Goodbye_CAUSE_NOT_ADMITTED, reason: err.Error(), uninvited: errors.Is(err, admission.ErrUninvited)}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if by := h.barredBy(h.peer); by != "" && (!h.theirs.Trial || f.GetProof().Invitation == nil) {
		return refuse(wire.Goodbye_CAUSE_NOT_ADMITTED, "%s", notListed(h.peer, by))
	}
	if h.theirs.Trial {
		return nil
	}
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
	ledger := h.cfg.Policy.Ledger
	if h.fellow {
		ours.GetReady().Ledger = &wire.Ledger{Entries: ledger.View().Entries}
	}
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
	ledger.Merge(theirs.Ledger.GetEntries())

	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return refuse(wire.Goodbye_CAUSE_STOPPING, "%s is stopping", h.self)
	}
	if err := ledger.View().Out(h.peer); err != nil {
		return refuse(wire.Goodbye_CAUSE_PUT_OUT, "%v", err)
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
	if h.fellow {
		h.entriesSent[h.peer] = len(ours.GetReady().Ledger.Entries)
		h.applyLedger()
	}
	return nil
}
