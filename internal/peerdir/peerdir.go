// Package peerdir keeps what a node must remember between starts: its identity,
// its epoch, its port and the peers that it knows. Other packages keep their own
// files in the same folder.
package peerdir

import (
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/disk"
)

// Format is the version of every file here.
const Format = 1

const (
	lockFile      = "lock"
	identityFile  = "identity.json"
	lastStartFile = "run.json"
	peersFile     = "peers.json"
)

var (
	// ErrInUse means that another node holds the folder.
	ErrInUse = errors.New("the folder is in use by another peer")
	// ErrDamaged means that a file cannot be parsed.
	ErrDamaged = errors.New("the file is damaged")
)

// Peer is a peer worth dialing after a restart.
type Peer struct {
	ID    peer.ID  `json:"id"`
	Addrs []string `json:"addrs"`
	// Neighbor says that there was a link, and no one disconnected it.
	Neighbor bool `json:"neighbor,omitempty"`
	// Named says that the user gave these addresses.
	Named bool `json:"named,omitempty"`
}

type identity struct {
	Format int    `json:"format"`
	Key    []byte `json:"key"`
}

type lastStart struct {
	Format int    `json:"format"`
	Epoch  uint64 `json:"epoch"`
	Port   int    `json:"port,omitempty"`
}

type peers struct {
	Format int    `json:"format"`
	Peers  []Peer `json:"peers"`
}

// Dir is a locked folder. One with no path keeps everything in memory.
type Dir struct {
	Path  string
	Key   crypto.PrivKey
	Peers []Peer // as they were at Open
	// Damaged lists files that were unreadable, and that a peer can do without.
	Damaged []error

	lock      *flock.Flock
	mu        sync.Mutex
	lastStart lastStart
}

// Open locks the folder, creating it and an identity if need be, and starts a
// new epoch.
func Open(path string) (_ *Dir, err error) {
	d := &Dir{Path: path}
	if path != "" {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return nil, fmt.Errorf("create the peer's folder: %w", err)
		}
		d.lock = flock.New(filepath.Join(path, lockFile))
		if ok, err := d.lock.TryLock(); err != nil {
			return nil, fmt.Errorf("lock the peer's folder: %w", err)
		} else if !ok {
			return nil, fmt.Errorf("%s: %w; stop that peer or name another folder", path, ErrInUse)
		}
	}
	defer func() {
		if err != nil {
			d.Close()
		}
	}()
	if err := d.loadIdentity(); err != nil {
		return nil, err
	}
	var known peers
	for name, into := range map[string]any{lastStartFile: &d.lastStart, peersFile: &known} {
		if err := d.Load(name, into); errors.Is(err, ErrDamaged) {
			d.Damaged = append(d.Damaged, err)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	d.Peers = known.Peers
	// The count survives a clock that jumps back, and the clock survives a folder
	// restored from a backup.
	return d, d.SetEpoch(max(d.lastStart.Epoch+1, uint64(max(time.Now().UnixMilli(), 0))))
}

// ID returns that of the folder's peer, which may be running, or fs.ErrNotExist.
func ID(path string) (peer.ID, error) {
	d := &Dir{Path: path}
	if err := d.readIdentity(); err != nil {
		return "", err
	}
	return peer.IDFromPrivateKey(d.Key)
}

// Secret returns a key for some purpose, which lasts as long as the identity of the folder's peer.
func Secret(path, purpose string) ([]byte, error) {
	d := &Dir{Path: path}
	if err := d.readIdentity(); err != nil {
		return nil, err
	}
	private, err := d.Key.Raw()
	if err != nil {
		return nil, err
	}
	return hkdf.Key(sha256.New, private, nil, "p2pnode/"+purpose, sha256.Size)
}

// Peek returns what a folder holds, without locking or changing it. It has no path, so
// nothing is stored. Its key is a new one if the folder has none.
func Peek(path string) (*Dir, error) {
	d := &Dir{Path: path}
	err := d.readIdentity()
	var known peers
	_ = d.Load(peersFile, &known) // a peer can do without
	if d.Path, d.Peers = "", known.Peers; errors.Is(err, fs.ErrNotExist) {
		err = d.loadIdentity()
	}
	return d, err
}

// MakeID is ID, but gives a new folder its identity.
func MakeID(path string) (peer.ID, error) {
	if id, err := ID(path); !errors.Is(err, fs.ErrNotExist) {
		return id, err
	}
	d, err := Open(path)
	if err == nil {
		err = d.Close()
	}
	if err != nil {
		return "", err
	}
	return peer.IDFromPrivateKey(d.Key)
}

func (d *Dir) loadIdentity() error {
	err := d.readIdentity()
	if errors.Is(err, fs.ErrNotExist) {
		if d.Key, _, err = crypto.GenerateEd25519Key(rand.Reader); err != nil {
			return err
		}
		raw, err := crypto.MarshalPrivateKey(d.Key)
		if err != nil {
			return err
		}
		return d.Save(identityFile, identity{Format, raw})
	}
	return err
}

func (d *Dir) readIdentity() error {
	var id identity
	err := d.Load(identityFile, &id)
	if err == nil {
		if d.Key, err = crypto.UnmarshalPrivateKey(id.Key); err != nil || d.Key.Type() != crypto.Ed25519 {
			err = fmt.Errorf("%s: %w", filepath.Join(d.Path, identityFile), ErrDamaged)
		}
	}
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("%w; restore it, or delete it to become a new peer", err)
	}
	return err
}

// Close unlocks the folder.
func (d *Dir) Close() error {
	if d.lock == nil {
		return nil
	}
	return d.lock.Close()
}

// Epoch returns a number greater than that of any earlier start.
func (d *Dir) Epoch() uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lastStart.Epoch
}

// SetEpoch records the epoch in use.
func (d *Dir) SetEpoch(epoch uint64) error {
	return d.update(func(r *lastStart) { r.Epoch = max(r.Epoch, epoch) })
}

// Port returns the port kept from an earlier start, or 0.
func (d *Dir) Port() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lastStart.Port
}

// SetPort keeps the port for later starts.
func (d *Dir) SetPort(port int) error {
	return d.update(func(r *lastStart) { r.Port = port })
}

func (d *Dir) update(change func(*lastStart)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastStart.Format = Format
	change(&d.lastStart)
	return d.Save(lastStartFile, d.lastStart)
}

// SetPeers replaces the known peers.
func (d *Dir) SetPeers(known []Peer) error { return d.Save(peersFile, peers{Format, known}) }

// Load reads a JSON file of the folder, whose field "format" it checks.
func (d *Dir) Load(name string, into any) error {
	if d.Path == "" {
		return fs.ErrNotExist
	}
	path := filepath.Join(d.Path, name)
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct {
		Format int `json:"format"`
	}
	if json.Unmarshal(data, &head) == nil && head.Format > Format {
		return fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade p2pnode or name another folder", path, head.Format, Format)
	}
	if head.Format < 1 || json.Unmarshal(data, into) != nil {
		return fmt.Errorf("%s: %w", path, ErrDamaged)
	}
	return nil
}

// Save replaces a JSON file of the folder, and returns once it is on stable storage.
func (d *Dir) Save(name string, v any) error {
	if d.Path == "" {
		return nil
	}
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(d.Path, name), append(data, '\n'), 0o600)
}
