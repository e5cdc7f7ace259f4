// Package wire defines what peers send one another: the protobuf messages, their
// framing, their signatures and their limits. It decides nothing about when to
// send them.
package wire

//go:generate go run ./protogen wire.proto group.proto

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// The versions of the link protocol that this release speaks.
const (
	MinVersion = 1
	MaxVersion = 1
)

// Limits that every peer enforces on what it receives.
const (
	MaxPayload      = 1 << 20              // a message's payload, or a reply
	MaxMessage      = MaxPayload + 256<<10 // with its arguments and contributors
	MaxFrame        = MaxMessage + 64<<10  // with its envelope
	MaxGreeting     = 4 << 10              // a frame from a peer not yet admitted
	MaxAnnouncement = 512 << 10            // one peer's, encoded
	MaxName         = 128                  // a command, role, stream or state key
	MaxArgs         = 64 << 10             // a message's arguments, each counted as at least a byte
	MaxCommands     = 1024                 // that one peer serves
	MaxValue        = 4 << 10              // in a peer's state
	MaxState        = 64 << 10             // all its keys and values
	MaxMembers      = 8192
	MaxRemoved      = 256       // peers that an announcement shuts out
	MaxTTL          = 1<<16 - 1 // more hops than there can be members
	MaxSlots        = 1024      // an origin's messages in flight in a lane
	MaxInFlight     = 8 << 20   // and their bytes
	Lanes           = int(Lane_LANE_REPLY) + 1
)

// ErrMalformed marks bytes that break the protocol.
var ErrMalformed = errors.New("malformed message")

// Append adds m to buf, after its length.
func Append(buf []byte, m proto.Message) ([]byte, error) {
	return proto.MarshalOptions{}.MarshalAppend(binary.AppendUvarint(buf, uint64(proto.Size(m))), m)
}

// Write sends m, after its length, in one call of w.Write.
func Write(w io.Writer, m proto.Message) error {
	buf, err := Append(nil, m)
	if err != nil {
		return err
	}
	_, err = w.Write(buf)
	return err
}

// Read fills m from r, and consumes nothing past it. It refuses a length over
// limit before it allocates anything.
func Read(r io.Reader, m proto.Message, limit int) error {
	br, ok := r.(io.ByteReader)
	if !ok {
		br = byteReader{r}
	}
	size, err := binary.ReadUvarint(br)
	if err != nil {
		return err
	}
	if size > uint64(limit) {
		return fmt.Errorf("%w: %d bytes, where the limit is %d", ErrMalformed, size, limit)
	}
	buf := make([]byte, size)
	if _, err := io.ReadFull(r, buf); err != nil {
		return err
	}
	return unmarshal(buf, m)
}

// maxParts bounds the strings and nested messages in one message. Each may take two
// bytes on the wire, and a hundred once decoded.
const maxParts = 1 << 17

// parts counts them without allocating. It leaves bad encodings to the decoder.
func parts(buf []byte, kind protoreflect.MessageDescriptor) (count int) {
	for len(buf) > 0 && count <= maxParts {
		number, typ, size := protowire.ConsumeField(buf)
		if size < 0 {
			break
		}
		if typ == protowire.BytesType {
			count++
			if field := kind.Fields().ByNumber(number); field != nil && field.Message() != nil {
				_, _, tag := protowire.ConsumeTag(buf)
				inner, _ := protowire.ConsumeBytes(buf[tag:])
				count += parts(inner, field.Message())
			}
		}
		buf = buf[size:]
	}
	return count
}

func unmarshal(buf []byte, m proto.Message) error {
	if len(buf) > 2*maxParts && parts(buf, m.ProtoReflect().Descriptor()) > maxParts {
		return fmt.Errorf("%w: more than %d parts", ErrMalformed, maxParts)
	}
	if err := proto.Unmarshal(buf, m); err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	return nil
}

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r, b[:])
	return b[0], err
}

// CheckName says why s cannot name a command, role, stream, event or state key.
// Names reach terminals, so they hold only what prints.
func CheckName(s string) error {
	switch {
	case s == "":
		return errors.New("the name is empty")
	case len(s) > MaxName:
		return fmt.Errorf("the name has %d bytes, and the limit is %d", len(s), MaxName)
	case strings.ContainsFunc(s, unprintable):
		return fmt.Errorf("the name %q holds characters that do not print", s)
	}
	return nil
}

func unprintable(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }

// Text makes another peer's words safe to show: short, on one line, and free of
// terminal codes.
func Text(s string) string {
	const limit = 1024
	var b strings.Builder
	for _, r := range s {
		if b.Len() >= limit {
			return b.String() + "..."
		}
		if unprintable(r) {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

// Names lists peers for an error or a log line, and counts those past the first few.
func Names(ids []peer.ID) string {
	const limit = 10
	var names []string
	for _, id := range ids[:min(len(ids), limit)] {
		names = append(names, id.String())
	}
	if len(ids) > limit {
		names = append(names, fmt.Sprintf("and %d more", len(ids)-limit))
	}
	return strings.Join(names, ", ")
}
