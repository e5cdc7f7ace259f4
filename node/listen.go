package node

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/transport"
)

// listen opens the listeners, and returns the addresses that others should dial.
func (n *Node) listen(s settings) ([]multiaddr.Multiaddr, error) {
	if s.TLSCert != "" {
		if err := n.host.UseCertificate(s.TLSCert, s.TLSKey); err != nil {
			return nil, err
		}
	}
	for _, addr := range s.listen {
		if err := n.listenOn(addr); err != nil {
			return nil, err
		}
	}
	if len(s.listen) == 0 {
		if err := n.listenOnKeptPort(); err != nil {
			return nil, err
		}
	}
	if len(s.announce) > 0 {
		return s.announce, nil
	}
	addrs, err := n.host.Network().InterfaceListenAddresses()
	if err != nil {
		// Some sandboxes hide the interfaces.
		addrs = n.host.Network().ListenAddresses()
	}
	addrs = slices.DeleteFunc(slices.Clone(addrs), manet.IsIP6LinkLocal)
	// The first is the one that people paste, so it should be the farthest reaching,
	// and TCP.
	order := map[string]int{"tcp": 0, "websocket": 1, "quic": 2}
	slices.SortFunc(addrs, func(a, b multiaddr.Multiaddr) int {
		return cmp.Or(reach(b)-reach(a), order[transport.Name(a)]-order[transport.Name(b)], a.Compare(b))
	})
	return addrs, nil
}

func reach(addr multiaddr.Multiaddr) int {
	switch {
	case manet.IsIPLoopback(addr):
		return 0
	case manet.IsPublicAddr(addr):
		return 2
	}
	return 1
}

func (n *Node) listenOn(addr multiaddr.Multiaddr) error {
	listen := func(addr multiaddr.Multiaddr) error { return n.host.Network().Listen(addr) }
	if s, ok := n.host.Network().(*swarm.Swarm); ok {
		listen = s.AddListenAddr // keeps the cause
	}
	err := listen(addr)
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errno.AddrInUse):
		return fmt.Errorf("listen on %s: port %d: %w; stop what holds it, or give `listen` another port", addr, transport.Port(addr), errno.AddrInUse)
	case errors.Is(err, fs.ErrPermission) && transport.Port(addr) < 1024:
		return fmt.Errorf("listen on %s: %w; a port below 1024 takes a right, which on Linux `sudo setcap cap_net_bind_service=+ep PROGRAM` gives", addr, fs.ErrPermission)
	case errors.Is(err, errno.AddrNotAvail):
		return fmt.Errorf("listen on %s: this machine has no such address; listen on /ip4/0.0.0.0%s, and give a public address to `announce`", addr, addr[1:])
	}
	return fmt.Errorf("listen on %s: %w", addr, err)
}

// listenOnKeptPort keeps a peer's address the same from one start to the next.
func (n *Node) listenOnKeptPort() error {
	loopback := func(port int) multiaddr.Multiaddr {
		return multiaddr.StringCast("/ip4/127.0.0.1/tcp/" + strconv.Itoa(port))
	}
	if kept := n.dir.Port(); kept > 0 && kept < 1<<16 {
		if n.listenOn(loopback(kept)) == nil {
			return nil
		}
		n.log.Warn().Int("port", kept).Msg("the port from the last start is taken, so this peer has a new address")
	}
	if err := n.listenOn(loopback(0)); err != nil {
		return err
	}
	return n.dir.SetPort(transport.Port(n.host.Network().ListenAddresses()[0]))
}
