package signing

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/tunnel"
)

// The file has the pages, and then its peer's signature of their hash. So nothing can be
// taken out of it without that peer's key.
const (
	fileName = "signatures"
	ofFile   = "signatures 1"
	version  = 1
)

// ErrAltered means that a file of signatures is not as its peer wrote it.
var ErrAltered = errors.New("it is not as this peer wrote it")

var errLaterFormat = errors.New("a later p2pnode has written it; upgrade this one")

type versioned struct {
	Version int `cbor:"1,keyasint"`
}

type file struct {
	versioned
	Pages []*Page `cbor:"2,keyasint"`
}

// Read returns the pages in a job's folder, oldest first. self is the peer whose folder it is.
func Read(dir string, self peer.ID) ([]*Page, error) {
	path := filepath.Join(dir, fileName)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	end := max(len(data)-signatureSize, 0)
	var f file
	switch hash := codec.Sum(data[:end]); {
	case !tunnel.Verify(self, ofFile, hash[:], data[end:]):
		err = ErrAltered
	case codec.Unmarshal(data[:end], &f.versioned) != nil || f.Version != version:
		err = errLaterFormat
	default:
		err = codec.Unmarshal(data[:end], &f)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return f.Pages, nil
}

// encode returns the file and its last round, or nil if there is nothing new to write.
func (b *book) encode() (data []byte, jobID string, last int) {
	defer b.lock()()
	if !b.unsaved || len(b.pages) == 0 {
		return nil, "", 0
	}
	b.unsaved, data = false, codec.Marshal(file{versioned{version}, b.pages})
	hash := codec.Sum(data)
	return append(data, b.identity.Sign(ofFile, hash[:])...), b.jobID, b.pages[len(b.pages)-1].Round
}
