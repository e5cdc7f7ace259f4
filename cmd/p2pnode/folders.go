package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/node"
)

const (
	maxSlots = 1000
	// runningFolder has a file for each of the user's running peers, wherever
	// its folder is, and the file holds that folder's path.
	runningFolder = "running-v1"
)

// dataFolder is where the system keeps a user's data for this program.
func dataFolder() (string, error) {
	base := os.Getenv("XDG_DATA_HOME")
	if base == "" && runtime.GOOS == "windows" {
		base = os.Getenv("LocalAppData")
	}
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("no data folder, since %w; name a folder with --dir", err)
		}
		base = filepath.Join(home, ".local", "share")
		if runtime.GOOS == "darwin" {
			base = filepath.Join(home, "Library", "Application Support")
		}
	}
	return filepath.Join(base, "p2pnode"), nil
}

// slot is one of the folders of peers that are given none.
func slot(number int) (string, error) {
	data, err := dataFolder()
	return filepath.Join(data, fmt.Sprintf("peer-%d", number)), err
}

// openNode starts a node in its folder, or else in the first free slot.
func openNode(ctx context.Context, cfg node.Config) (*node.Node, error) {
	if cfg.Dir != "" {
		return node.New(ctx, cfg)
	}
	for number := 1; number <= maxSlots; number++ {
		var err error
		if cfg.Dir, err = slot(number); err != nil {
			return nil, err
		}
		if n, err := node.New(ctx, cfg); !errors.Is(err, node.ErrDirInUse) {
			return n, err
		}
	}
	return nil, fmt.Errorf("all %d slots in %s are in use; name a folder with --dir", maxSlots, filepath.Dir(cfg.Dir))
}

// listRunning lets findPeer find the peer in dir, until unlist is called.
func listRunning(dir string) (unlist func(), err error) {
	data, err := dataFolder()
	if err != nil {
		return func() {}, err
	}
	path := filepath.Join(data, runningFolder, rand.Text())
	if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
		err = disk.WriteFile(path, []byte(dir), 0o600)
	}
	return func() { _ = os.Remove(path) }, err
}

// findPeer dials the peer in dir, or else the user's only running peer.
func findPeer(ctx context.Context, dir string) (*api.Client, error) {
	if dir != "" {
		c, err := api.Dial(ctx, dir)
		if errors.Is(err, api.ErrNotRunning) {
			err = fmt.Errorf("%w; start one with `p2pnode --dir %s`", err, shellWord(dir))
		}
		return c, err
	}
	running, err := runningPeers(ctx)
	if err != nil {
		return nil, err
	}
	dirs := slices.Sorted(maps.Keys(running))
	switch len(dirs) {
	case 0:
		return nil, fmt.Errorf("%w; start one with `p2pnode`, or name its folder with --dir", api.ErrNotRunning)
	case 1:
		return running[dirs[0]].client, running[dirs[0]].err
	}
	var choices strings.Builder
	for _, dir := range dirs {
		fmt.Fprintf(&choices, "\n  --dir %s", shellWord(dir))
	}
	return nil, usagef("%d peers are running; choose one:%s", len(dirs), &choices)
}

type dialed struct {
	client *api.Client
	err    error
}

// runningPeers dials the listed peers, and unlists those that were killed. One
// that is there but does not answer still counts.
func runningPeers(ctx context.Context) (map[string]dialed, error) {
	data, err := dataFolder()
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(filepath.Join(data, runningFolder)) // absent until a peer has run
	running := map[string]dialed{}
	for _, entry := range entries {
		path := filepath.Join(data, runningFolder, entry.Name())
		dir, err := os.ReadFile(path)
		if _, seen := running[string(dir)]; seen || err != nil || strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		c, err := api.Dial(ctx, string(dir))
		if errors.Is(err, api.ErrNotRunning) {
			_ = os.Remove(path)
			continue
		}
		running[string(dir)] = dialed{c, err}
	}
	return running, context.Cause(ctx)
}
