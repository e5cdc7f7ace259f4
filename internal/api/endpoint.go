package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/disk"
)

const (
	endpointFile    = "api.json"
	endpointVersion = 1
)

// ErrNotRunning means that no peer runs in a folder.
var ErrNotRunning = errors.New("no peer is running")

// endpoint is the file that tells the folder's owner how to reach its peer.
type endpoint struct {
	Version int     `json:"version"`
	URL     string  `json:"url"`
	Token   string  `json:"token"`
	ID      peer.ID `json:"id"`
	PID     int     `json:"pid"`
	// Dashboard is a URL that holds the dashboard's own, read-only token.
	Dashboard string `json:"dashboard"`
}

// DashboardURL returns the address of the dashboard of the peer in dir, without
// asking whether that still runs. It holds a secret, so keep it out of logs.
func DashboardURL(dir string) (string, error) {
	e, err := readEndpoint(dir)
	if err == nil && e.Dashboard == "" {
		err = fmt.Errorf("the peer in %s serves no dashboard; restart it with this p2pnode", dir)
	}
	return e.Dashboard, err
}

func (e endpoint) write(dir string) error {
	data, err := json.MarshalIndent(e, "", "  ")
	if err != nil {
		return err
	}
	return disk.WriteFile(filepath.Join(dir, endpointFile), append(data, '\n'), 0o600)
}

// remove leaves the file alone if a later peer has replaced it.
func (e endpoint) remove(dir string) error {
	if current, _ := readEndpoint(dir); current.Token != e.Token {
		return nil
	}
	return os.Remove(filepath.Join(dir, endpointFile))
}

func readEndpoint(dir string) (endpoint, error) {
	path := filepath.Join(dir, endpointFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return endpoint{}, fmt.Errorf("%w in %s", ErrNotRunning, dir)
	case errors.Is(err, fs.ErrPermission):
		return endpoint{}, fmt.Errorf("%w; only the user who runs a peer may talk to it", err)
	case err != nil:
		return endpoint{}, err
	}
	var e endpoint
	err = json.Unmarshal(data, &e)
	switch {
	case e.Version > endpointVersion:
		return endpoint{}, fmt.Errorf("%s has version %d and this p2pnode reads version %d; use the p2pnode that runs the peer", path, e.Version, endpointVersion)
	case err != nil || e.Version < 1:
		return endpoint{}, fmt.Errorf("%s is damaged; restart the peer to have it written again", path)
	}
	return e, nil
}
