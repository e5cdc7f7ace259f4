// Package codec encodes the messages and records of jobs and sums as CBOR with
// integer keys. Equal values give equal bytes, so that they can be hashed, and
// unknown keys are skipped, so that later versions can add some.
package codec

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"

	"github.com/fxamacker/cbor/v2"
	"lukechampine.com/blake3"
)

// The options are constant and valid, so building the modes cannot fail.
var (
	encoder, _ = cbor.CoreDetEncOptions().EncMode()
	decoder, _ = cbor.DecOptions{MaxArrayElements: 1 << 18, MaxMapPairs: 1 << 18}.DecMode()
)

// Marshal encodes v, which holds only types that CBOR can encode.
func Marshal(v any) []byte {
	b, err := encoder.Marshal(v)
	if err != nil {
		panic(fmt.Sprintf("codec: cannot encode %T: %v", v, err))
	}
	return b
}

// Unmarshal decodes b into v.
func Unmarshal(b []byte, v any) error { return decoder.Unmarshal(b, v) }

// Raw is a value that is encoded already. It passes through both ways unchanged.
type Raw = cbor.RawMessage

// Frame encodes v after its length, for a stream.
func Frame(v any) []byte {
	b := Marshal(v)
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(b)), uint32(len(b))), b...)
}

// ReadFrame reads one frame of at most limit bytes, and not a byte beyond it.
func ReadFrame(r io.Reader, limit int, v any) error {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(head[:])
	if int64(size) > int64(limit) {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	b := make([]byte, size)
	if _, err := io.ReadFull(r, b); err != nil {
		return err
	}
	return Unmarshal(b, v)
}

// Hash is a BLAKE3 hash. The zero Hash names nothing.
type Hash [32]byte

// Sum hashes b.
func Sum(b []byte) Hash { return blake3.Sum256(b) }

// IsZero reports whether h names nothing.
func (h Hash) IsZero() bool { return h == Hash{} }

// String is h in hexadecimal, or "" for the zero Hash.
func (h Hash) String() string {
	if h.IsZero() {
		return ""
	}
	return hex.EncodeToString(h[:])
}

// ParseHash is the inverse of String. Anything else gives the zero Hash.
func ParseHash(s string) Hash {
	b, err := hex.DecodeString(s)
	if err != nil || len(b) != len(Hash{}) {
		return Hash{}
	}
	return Hash(b)
}
