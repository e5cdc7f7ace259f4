package wire

import (
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"lukechampine.com/blake3"
)

// Sign encodes and signs a message.
func Sign(key crypto.PrivKey, m proto.Message) (*Signed, error) {
	body, err := proto.Marshal(m)
	if err != nil {
		return nil, err
	}
	signature, err := key.Sign(statement(m, body))
	return &Signed{Body: body, Signature: signature}, err
}

// Verify reports whether origin signed s as a message of the same type as m.
func (s *Signed) Verify(origin peer.ID, m proto.Message) bool {
	key, err := origin.ExtractPublicKey()
	if err != nil {
		return false
	}
	ok, err := key.Verify(statement(m, s.GetBody()), s.GetSignature())
	return ok && err == nil
}

// statement is what a signature covers. The type's name keeps a signature from
// passing for one on another kind of message.
func statement(m proto.Message, body []byte) []byte {
	sum := blake3.Sum256(body)
	return append([]byte(proto.MessageName(m)+"\x00"), sum[:]...)
}

// Envelope decodes s and checks its limits, but not its signature.
func (s *Signed) Envelope() (*Envelope, error) {
	// A forwarder's frame is a little longer than the origin's, and must still fit.
	if size := proto.Size(s); size > (MaxMessage+MaxFrame)/2 {
		return nil, fmt.Errorf("%w: an envelope of %d bytes", ErrMalformed, size)
	}
	e := new(Envelope)
	if err := unmarshal(s.GetBody(), e); err != nil {
		return nil, err
	}
	if e.Lane < 0 || int(e.Lane) >= Lanes || e.Slot >= MaxSlots || e.Ttl > MaxTTL || len(e.Messages) > MaxSlots {
		return nil, fmt.Errorf("%w: an envelope's lane, slot, TTL or count is out of range", ErrMalformed)
	}
	for _, m := range e.Messages {
		req, args := m.GetRequest(), 0
		for _, arg := range req.GetArgs() {
			args += max(1, len(arg))
		}
		if len(req.GetCommand()) > MaxName || args > MaxArgs || len(req.GetPayload()) > MaxPayload || len(m.GetReply().GetPayload()) > MaxPayload {
			return nil, fmt.Errorf("%w: a command's name, arguments, payload or reply is over its limit", ErrMalformed)
		}
	}
	return e, nil
}

// Announcement decodes s and checks its limits, but not its signature.
func (s *Signed) Announcement() (*Announcement, error) {
	if size := proto.Size(s); size > MaxAnnouncement {
		return nil, fmt.Errorf("%w: an announcement of %d bytes", ErrMalformed, size)
	}
	a := new(Announcement)
	if err := unmarshal(s.GetBody(), a); err != nil {
		return nil, err
	}
	names := append([]string(nil), a.Commands...)
	if a.Role != "" {
		names = append(names, a.Role)
	}
	state, largest := 0, 0
	for key, value := range a.State {
		names = append(names, key)
		state, largest = state+len(key)+len(value), max(largest, len(value))
	}
	if state > MaxState || largest > MaxValue || len(a.Commands) > MaxCommands || len(a.Neighbors) > MaxMembers || len(a.Removed) > MaxRemoved {
		return nil, fmt.Errorf("%w: an announcement's state or lists are over their limit", ErrMalformed)
	}
	for _, name := range names {
		if err := CheckName(name); err != nil {
			return nil, fmt.Errorf("%w: in an announcement, %w", ErrMalformed, err)
		}
	}
	return a, nil
}
