// Package secure is the cryptography of secure sums: masks that cancel in a sum, seals
// that only a majority can take off it, and boxes between two parties. docs/security.md
// is its specification.
//
// It is made of X25519, HKDF-SHA256, AES in counter mode, AES-GCM and Shamir's secret
// sharing, and has had no outside audit. Whose keys are whose, how bytes travel, and
// above all that only one attempt at a sum is ever opened, are left to the caller.
// Randomness comes from the caller too, so that a simulation can be replayed.
package secure

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
)

// PublicKey and PrivateKey are X25519 keys. Any 32 random bytes are a private one.
type (
	PublicKey  [32]byte
	PrivateKey [32]byte
)

// maxShared bounds the pairs' secrets that a party remembers.
const maxShared = 4096

// Party is the holder of a private key. It is safe for concurrent use.
type Party struct {
	Public  PublicKey
	private *ecdh.PrivateKey

	mu     sync.Mutex
	shared map[PublicKey][]byte
}

// NewParty returns the party that has key.
func NewParty(key PrivateKey) *Party {
	private := must(ecdh.X25519().NewPrivateKey(key[:]))
	return &Party{Public: PublicKey(private.PublicKey().Bytes()), private: private, shared: map[PublicKey][]byte{}}
}

// sharedWith returns the secret that only p and other can work out.
func (p *Party) sharedWith(other PublicKey) ([]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if secret, ok := p.shared[other]; ok {
		return secret, nil
	}
	secret, err := p.private.ECDH(must(ecdh.X25519().NewPublicKey(other[:])))
	if err != nil {
		return nil, fmt.Errorf("a site's key is unusable: %w", err)
	}
	if len(p.shared) == maxShared {
		clear(p.shared)
	}
	p.shared[other] = secret
	return secret, nil
}

// derive gives a secret a key of its own for each purpose and context. No purpose holds
// a zero byte, and all but the last part of a context have a fixed size.
func derive(secret []byte, size int, purpose string, context ...[]byte) []byte {
	info := "p2pnode secure 1 " + purpose + "\x00" + string(slices.Concat(context...))
	return must(hkdf.Key(sha256.New, secret, nil, info, size))
}

const (
	nonceSize = 12
	// BoxOverhead is how much longer a box is than its content.
	BoxOverhead = nonceSize + 16
)

func (p *Party) boxKey(other, from, to PublicKey, context []byte) (cipher.AEAD, error) {
	secret, err := p.sharedWith(other)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCM(must(aes.NewCipher(derive(secret, 32, "box", from[:], to[:], context))))
}

// Box encrypts content so that only to can read it, and only as p's and in this context.
func (p *Party) Box(to PublicKey, context, content []byte, random io.Reader) ([]byte, error) {
	key, err := p.boxKey(to, p.Public, to, context)
	if err != nil {
		return nil, err
	}
	nonce := make([]byte, nonceSize, len(content)+BoxOverhead)
	if _, err := io.ReadFull(random, nonce); err != nil {
		return nil, err
	}
	return key.Seal(nonce, nonce, content, nil), nil
}

var errBox = errors.New("an encrypted message is damaged, or was made for another key")

// Unbox is the inverse of Box.
func (p *Party) Unbox(from PublicKey, context, box []byte) ([]byte, error) {
	key, err := p.boxKey(from, from, p.Public, context)
	if err != nil {
		return nil, err
	}
	if len(box) < BoxOverhead {
		return nil, errBox
	}
	content, err := key.Open(nil, box[:nonceSize], box[nonceSize:], nil)
	if err != nil {
		return nil, errBox
	}
	return content, nil
}

// must is for calls that fail only on an argument of the wrong size.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
