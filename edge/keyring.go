package edge

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/p2pnode/p2pnode/internal/disk"
)

const (
	keyringFormat   = 1
	keyringFile     = "gateway.json"
	keyringLock     = "gateway.lock"
	certificateFile = "gateway.crt" // a copy, for clients that cannot check a fingerprint
	certificateName = "p2pnode-gateway"
	// credentialPrefix carries the version of a credential's format.
	credentialPrefix = "p2pd1."

	secretSize = 32
	maxID      = 64
	idLetters  = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:@"
)

var errCredential = errors.New("the credential is missing, is of another gateway or has been revoked; get one with `p2pnode device issue`")

// Keyring issues and revokes the credentials of one gateway's devices. A
// credential is a MAC of the device's ID, so nothing is stored for a device until
// it is revoked. Several processes may use one keyring at once.
type Keyring struct {
	dir string // empty for a node that has no folder

	mu   sync.Mutex
	keys *keys       // never changed, only replaced
	file fs.FileInfo // that keys was read from
}

type keys struct {
	Format      int    `json:"format"`
	Secret      []byte `json:"secret"`
	Key         []byte `json:"key"`         // PKCS #8
	Certificate []byte `json:"certificate"` // DER
	// Revoked counts each device's revocations. The count is part of the MAC.
	Revoked map[string]int `json:"revoked,omitempty"`
}

// OpenKeyring opens the keyring in the folder of a peer that has been a gateway,
// whether or not it runs now.
func OpenKeyring(dir string) (*Keyring, error) {
	if dir == "" {
		return nil, invalid("the gateway's folder is not named")
	}
	k := &Keyring{dir: dir}
	if _, err := k.current(); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("no gateway has run in %s; start it once with `gateway-address`, or name its folder with `dir`", dir)
	} else if err != nil {
		return nil, err
	}
	return k, nil
}

// ensureKeyring opens the keyring in dir, and makes it if there is none.
func ensureKeyring(dir string) (*Keyring, error) {
	k := &Keyring{dir: dir}
	if dir == "" {
		var err error
		k.keys, err = newKeys()
		return k, err
	}
	return k, k.exclusively(func() error {
		own, err := k.read()
		if errors.Is(err, fs.ErrNotExist) {
			if own, err = newKeys(); err == nil {
				err = k.write(own)
			}
		}
		if err != nil {
			return err
		}
		text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate})
		return disk.WriteFile(filepath.Join(dir, certificateFile), text, 0o644)
	})
}

func newKeys() (*keys, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// It is valid whatever a device's clock says, since credentials pin it for good.
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: certificateName}, DNSNames: []string{certificateName},
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	k := &keys{Format: keyringFormat, Secret: make([]byte, secretSize)}
	_, _ = rand.Read(k.Secret) // never fails
	if k.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return nil, err
	}
	k.Key, err = x509.MarshalPKCS8PrivateKey(key)
	return k, err
}

// Issue returns the credential of a device. An ID is 1 to 64 letters, digits and
// characters of "-_.:@". It gives the same credential until it is revoked.
func (k *Keyring) Issue(id string) (string, error) {
	if err := checkID(id); err != nil {
		return "", err
	}
	own, err := k.current()
	if err != nil {
		return "", err
	}
	return own.credential(id), nil
}

// Revoke voids the credentials that have been issued for these devices. A running
// gateway refuses their next request. Issue then gives new ones.
func (k *Keyring) Revoke(ids ...string) error {
	for _, id := range ids {
		if err := checkID(id); err != nil {
			return err
		}
	}
	return k.exclusively(func() error {
		k.file = nil
		old, err := k.read()
		if err != nil {
			return err
		}
		next := *old
		next.Revoked = map[string]int{}
		maps.Copy(next.Revoked, old.Revoked)
		for _, id := range ids {
			next.Revoked[id] = old.Revoked[id] + 1
		}
		return k.write(&next)
	})
}

func checkID(id string) error {
	if id == "" || len(id) > maxID || strings.Trim(id, idLetters) != "" {
		return invalid("the device ID %.80q must be 1 to %d letters, digits and characters of -_.:@", id, maxID)
	}
	return nil
}

func (k *keys) credential(id string) string {
	mac := hmac.New(sha256.New, k.Secret)
	fmt.Fprintf(mac, "%s%s/%d", credentialPrefix, id, k.Revoked[id])
	return fmt.Sprintf("%s%s.%x.%x", credentialPrefix, id, mac.Sum(nil)[:16], sha256.Sum256(k.Certificate))
}

// identify returns the ID that a credential was issued for.
func (k *Keyring) identify(credential string) (string, error) {
	own, err := k.current()
	if err != nil {
		return "", err
	}
	const tail = 1 + 2*16 + 1 + 2*sha256.Size
	id := strings.TrimPrefix(credential[:max(len(credential)-tail, 0)], credentialPrefix)
	if checkID(id) != nil || !hmac.Equal([]byte(credential), []byte(own.credential(id))) {
		return "", errCredential
	}
	return strings.Clone(id), nil // the ID is kept, and the request must not be
}

func (k *Keyring) tlsConfig() (*tls.Config, error) {
	own, err := k.current()
	if err != nil {
		return nil, err
	}
	key, err := x509.ParsePKCS8PrivateKey(own.Key)
	if err != nil {
		return nil, k.damaged()
	}
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{own.Certificate}, PrivateKey: key}}}, nil
}

// exclusively keeps other goroutines and processes from changing the keyring.
func (k *Keyring) exclusively(change func() error) error {
	if k.dir != "" {
		lock := flock.New(filepath.Join(k.dir, keyringLock))
		if err := lock.Lock(); err != nil {
			return fmt.Errorf("lock the gateway's keyring: %w", err)
		}
		defer lock.Close()
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return change()
}

func (k *Keyring) current() (*keys, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.read()
}

func (k *Keyring) path() string { return filepath.Join(k.dir, keyringFile) }

// read looks at the file every time, so that a revocation holds at once.
func (k *Keyring) read() (*keys, error) {
	if k.dir == "" {
		return k.keys, nil
	}
	info, err := os.Stat(k.path())
	if err != nil {
		return nil, err
	}
	if old := k.file; old != nil && os.SameFile(old, info) && old.ModTime().Equal(info.ModTime()) && old.Size() == info.Size() {
		return k.keys, nil
	}
	data, err := os.ReadFile(k.path())
	if err != nil {
		return nil, err
	}
	var own keys
	err = json.Unmarshal(data, &own)
	switch {
	case own.Format > keyringFormat:
		return nil, fmt.Errorf("%s has format %d, and this release reads up to %d; upgrade p2pnode", k.path(), own.Format, keyringFormat)
	case err != nil || own.Format < 1 || len(own.Secret) != secretSize || len(own.Certificate) == 0:
		return nil, k.damaged()
	}
	k.keys, k.file = &own, info
	return k.keys, nil
}

func (k *Keyring) write(own *keys) error {
	if k.dir == "" {
		k.keys = own
		return nil
	}
	data, err := json.MarshalIndent(own, "", "  ")
	if err != nil {
		return err
	}
	k.file = nil
	return disk.WriteFile(k.path(), append(data, '\n'), 0o600)
}

func (k *Keyring) damaged() error {
	return fmt.Errorf("%s is damaged; restore it, or delete it and issue every credential anew", k.path())
}
