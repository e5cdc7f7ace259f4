package stream

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/mean"
)

func TestAnyPartIsThatOfGosCounterMode(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	for range 300 {
		var key [16]byte
		width, subtract := []int{4, 4, 8, 272}[random.IntN(4)], random.IntN(2) == 0
		at, data := 4*random.IntN(3000), make([]byte, width*random.IntN(20000/width))
		_, _ = source.Read(key[:])
		_, _ = source.Read(data)

		block, _ := aes.NewCipher(key[:])
		whole, want := make([]byte, at+len(data)), slices.Clone(data)
		cipher.NewCTR(block, make([]byte, 16)).XORKeyStream(whole, whole)
		mean.Wrap(want, slices.Clone(whole[at:]), width, subtract)
		portable := slices.Clone(data)
		NewKey(key).add(portable, at, width, subtract)
		if NewKey(key).Add(data, at, width, subtract); !bytes.Equal(data, want) || !bytes.Equal(portable, want) {
			t.Fatalf("%d bytes of width %d from %d differ", len(data), width, at)
		}
	}
}

func BenchmarkAdd(b *testing.B) {
	key, data := NewKey([16]byte{1}), make([]byte, 125<<10)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		key.Add(data, 4000, 4, false)
	}
}
