// Package admission decides who may become a neighbor: whoever holds the
// network key, whoever is on the allow list, and whoever has been invited. It
// leaves the exchange of proofs to package neighbors.
package admission

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/p2pnode/p2pnode/internal/consortium"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	keyPrefix = "p2pnode-key-"
	keyFormat = keyPrefix + "1:"
	keySize   = 32
	maxFile   = 1 << 20
)

// Policy holds a peer's rules. With both a key and a list, a peer must pass both. A
// credential stands for the key, and for a place on the list of the peer that gave it.
type Policy struct {
	// Ledger is set by Join.
	Ledger *consortium.Ledger

	self        peer.ID
	invitedOnly bool
	key         []byte
	allowPath   string

	mu      sync.Mutex
	raw     []byte // what allowed was parsed from
	last    []byte // what the last Reload read
	allowed map[peer.ID]bool
	removed []peer.ID // oldest first; replaced, never changed
}

// Load reads the key file and the allow file. Either path may be empty.
func Load(keyPath, allowPath string) (*Policy, error) {
	p := &Policy{allowPath: allowPath}
	if keyPath != "" {
		var err error
		if p.key, err = readKey(keyPath); err != nil {
			return nil, err
		}
	}
	return p, p.Reload()
}

// WriteKey makes a new network key in a file that only its owner can read.
func WriteKey(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s: %w, and a key is never overwritten; name another file", path, fs.ErrExist)
	} else if err != nil {
		return err
	}
	key := make([]byte, keySize)
	rand.Read(key)
	_, err = fmt.Fprintf(f, "%s%x\n", keyFormat, key)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		os.Remove(path)
	}
	return err
}

func readKey(path string) ([]byte, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the network key: %w; copy it from another site, or make one with `p2pnode keygen FILE`", err)
	}
	text := strings.TrimSpace(string(data))
	digits, ok := strings.CutPrefix(text, keyFormat)
	if !ok && strings.HasPrefix(text, keyPrefix) {
		return nil, fmt.Errorf("%s is a network key of a newer format; upgrade p2pnode", path)
	}
	key, err := hex.DecodeString(digits)
	if !ok || err != nil || len(key) != keySize {
		return nil, fmt.Errorf("%s is not a network key; make one with `p2pnode keygen FILE`", path)
	}
	return key, nil
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return nil, fmt.Errorf("%s is larger than 1 MiB", path)
	}
	if err != nil {
		return nil, err
	}
	// Editors and shells on Windows write a byte order mark, and often UTF-16.
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// Reload reads the allow file again. After an error the old list stays. A change
// counts once it has been read twice, since an editor may be halfway through.
func (p *Policy) Reload() error {
	if p.allowPath == "" {
		return nil
	}
	data, err := readFile(p.allowPath)
	if err != nil {
		return fmt.Errorf("read the allow list: %w", err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	steady := bytes.Equal(data, p.last)
	if p.last = data; p.allowed != nil && (!steady || bytes.Equal(data, p.raw)) {
		return nil
	}
	allowed := map[peer.ID]bool{}
	for i, line := range strings.Split(string(data), "\n") {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line == "" {
			continue
		}
		id, err := peer.Decode(line[strings.LastIndex(line, "/")+1:]) // a whole address will do
		if err != nil {
			return fmt.Errorf("%s, line %d: not a peer ID; list one a line, as `p2pnode status` prints it", p.allowPath, i+1)
		}
		allowed[id] = true
	}
	removed := slices.AppendSeq(slices.Clone(p.removed), maps.Keys(p.allowed))
	removed = slices.DeleteFunc(removed, func(id peer.ID) bool { return allowed[id] })
	p.raw, p.allowed, p.removed = data, allowed, removed[max(0, len(removed)-wire.MaxRemoved):]
	return nil
}

// Removed lists the last peers to be taken off the allow list since Load.
func (p *Policy) Removed() []peer.ID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.removed
}

// Allows reports whether id passes the allow list, if there is one.
func (p *Policy) Allows(id peer.ID) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.allowPath == "" || p.allowed[id] {
		return true
	}
	site, _ := p.Ledger.View().Site(id)
	return site.InvitedBy == p.self
}

// Prove returns what prover shows verifier, or nil without a key. It is bound to
// both peers and both nonces, so it is of no use in any other handshake.
func (p *Policy) Prove(prover, verifier peer.ID, proverNonce, verifierNonce []byte) []byte {
	if p.key == nil {
		return nil
	}
	mac := hmac.New(sha256.New, p.key)
	for _, part := range [][]byte{[]byte("p2pnode admission"), []byte(prover), []byte(verifier), proverNonce, verifierNonce} {
		mac.Write(binary.AppendUvarint(nil, uint64(len(part))))
		mac.Write(part)
	}
	return mac.Sum(nil)
}

// Check says why a proof is not the one that Prove gave as want. The words suit
// both ends.
func Check(got, want []byte) error {
	switch {
	case hmac.Equal(got, want):
		return nil
	case len(got) == 0 || len(want) == 0:
		return errors.New("only one of the two peers has a network key; start both with the same `network-key` FILE")
	}
	return errors.New("the two peers have different network keys; start both with the same `network-key` FILE")
}
