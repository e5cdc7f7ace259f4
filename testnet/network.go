// Package testnet runs many peers on one machine, each a process of the real
// binary on loopback. [Train] has them train on shares of one data set, and
// [Chaos] checks their rounds while it kills and freezes them. Flags and
// printing are left to the command.
//
// Use it through the verb "p2pnode testnet", which run.sh builds and runs. It is
// not meant for other modules: its settings hold types from internal packages,
// and its peers need hidden verbs of the p2pnode program.
package testnet

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/internal/peerdir"
)

const (
	// maxPeers is about as many processes as a laptop runs.
	maxPeers = 128
	// startLimit includes the time that a peer takes to read its share.
	startLimit = 5 * time.Minute
	stopLimit  = 5 * time.Second
)

// One seed drives these streams, so that no choice shifts another.
const (
	topologyStream = iota + 1
	splitStream
	faultStream
	pauseStream
)

// Network says which peers to run and how they are linked.
type Network struct {
	Binary   string // p2pnode
	Peers    int
	Topology string
	Seed     uint64
	Job      string
	// Secure makes the job so, with the peers as its listed sites.
	Secure bool
	Flags  []string // for every peer
}

func (c Network) checkNetwork() error {
	if c.Peers < 1 || c.Peers > maxPeers {
		return fmt.Errorf("`peers` is %d; a testnet has 1 to %d", c.Peers, maxPeers)
	}
	if c.Secure && c.Peers < 3 {
		return fmt.Errorf("`secure` needs three trainers, and `peers` is %d", c.Peers)
	}
	_, err := dials(c.Topology, c.Peers, c.Seed)
	return err
}

// A network is the processes of one run. One goroutine uses it.
type network struct {
	Network
	dir     string
	columns string // the section of the study file, if any
	peers   []*process
	events  chan event
	closed  chan struct{}
}

func newNetwork(cfg Network) (*network, error) {
	if err := cfg.checkNetwork(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "p2pnode-testnet-")
	if err != nil {
		return nil, err
	}
	return &network{Network: cfg, dir: dir, events: make(chan event, 4096), closed: make(chan struct{})}, nil
}

func (n *network) peerDir(i int) string { return filepath.Join(n.dir, fmt.Sprintf("peer%d", i+1)) }

// writeStudy gives each peer its identity, and returns a study file that lists them.
func (n *network) writeStudy() (path string, err error) {
	text := n.columns + "sites:\n"
	for i := range n.Peers {
		id, err := peerdir.MakeID(n.peerDir(i))
		if err != nil {
			return "", err
		}
		text += fmt.Sprintf("  peer%d: %s\n", i+1, id)
	}
	path = filepath.Join(n.dir, "study.yaml")
	return path, os.WriteFile(path, []byte(text), 0o600)
}

// start starts the peers in turn. The verb, if any, and each peer's own flags
// come from args.
func (n *network) start(ctx context.Context, args func(i int) []string) error {
	links, err := dials(n.Topology, n.Peers, n.Seed)
	if err != nil {
		return err
	}
	flags := n.Flags
	if n.Secure {
		study, err := n.writeStudy()
		if err != nil {
			return err
		}
		flags = append(slices.Clip(flags), "--secure", "--study="+study)
	}
	var addrs []string
	for i := range n.Peers {
		all := slices.Concat(args(i), flags, []string{
			"--job=" + n.Job, fmt.Sprint("--peers=", n.Peers), "--dir=" + n.peerDir(i),
			"--static", "--stop-with-stdin", "--json", "--log-format=json",
		})
		for _, j := range links[i] {
			all = append(all, "--bootstrap="+addrs[j])
		}
		p, err := n.spawn(i, all)
		if err != nil {
			return err
		}
		n.peers = append(n.peers, p)
		select {
		case addr := <-p.addr:
			addrs = append(addrs, addr)
		case <-p.exited:
			if p.err != nil || n.Peers > 1 { // a peer with nobody to wait for may be done already
				return p.failure()
			}
		case <-time.After(startLimit):
			return fmt.Errorf("peer %d did not start within %v", i+1, startLimit)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// close ends every process and waits for it. It removes the folder too, unless
// the peers failed: their logs then say why.
func (n *network) close(ctx context.Context, err error) error {
	close(n.closed)
	for _, p := range n.peers {
		p.stop()
	}
	limit, cancel := context.WithTimeout(context.Background(), stopLimit)
	defer cancel()
	for _, p := range n.peers {
		select {
		case <-p.exited:
		case <-limit.Done():
			p.kill()
			<-p.exited
		}
	}
	if err != nil && ctx.Err() == nil && len(n.peers) > 0 {
		return fmt.Errorf("%w\nThe peers' folders and logs are in %s", err, n.dir)
	}
	if removal := os.RemoveAll(n.dir); err == nil {
		return removal
	}
	return err
}
