package tunnel

import "github.com/libp2p/go-libp2p/core/peer"

// statement keeps a signature for one purpose from serving any other.
func statement(purpose string, content []byte) []byte {
	return append([]byte("p2pnode "+purpose+"\x00"), content...)
}

// Sign signs content as this peer.
func (id *Identity) Sign(purpose string, content []byte) []byte {
	signature, _ := id.key.Sign(statement(purpose, content)) // Ed25519 cannot fail
	return signature
}

// Verify reports whether a signature is one that Sign gave on that peer.
func Verify(signer peer.ID, purpose string, content, signature []byte) bool {
	key, err := signer.ExtractPublicKey()
	if err != nil {
		return false
	}
	valid, err := key.Verify(statement(purpose, content), signature)
	return valid && err == nil
}
