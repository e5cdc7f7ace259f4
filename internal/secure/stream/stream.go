// Package stream adds the key stream of AES-128 in counter mode to vectors of integers.
// The counter is big-endian and starts at zero, so a key serves one vector only.
package stream

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/p2pnode/p2pnode/internal/mean"
)

// Key is safe for concurrent use.
type Key struct {
	block cipher.Block
	wide  roundKeys
}

// NewKey expands a key.
func NewKey(key [16]byte) *Key {
	block, _ := aes.NewCipher(key[:]) // only a key's size can be wrong
	k := &Key{block: block}
	k.wide.init(&key)
	return k
}

// piece stays within a core's first cache. It bounds the width of an integer.
const piece = 8 << 10

var (
	zeros   [piece]byte
	buffers = sync.Pool{New: func() any { return new([piece]byte) }}
)

// Add adds the stream from byte at on to data, or subtracts it, as [mean.Wrap] does.
func (k *Key) Add(data []byte, at, width int, subtract bool) {
	if width != 4 || at%4 != 0 || len(data)%4 != 0 || !k.wide.add(data, at, subtract) {
		k.add(data, at, width, subtract)
	}
}

func (k *Key) add(data []byte, at, width int, subtract bool) {
	if len(data) == 0 {
		return
	}
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(at/aes.BlockSize))
	ctr := cipher.NewCTR(k.block, counter[:])
	buf := buffers.Get().(*[piece]byte)
	defer buffers.Put(buf)
	ctr.XORKeyStream(buf[:], zeros[:at%aes.BlockSize])
	for part := range slices.Chunk(data, piece/width*width) {
		ctr.XORKeyStream(buf[:], zeros[:len(part)])
		mean.Wrap(part, buf[:len(part)], width, subtract)
	}
}
