package node_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const loopbackTCP, loopbackQUIC, loopbackWeb = "/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1", "/ip4/127.0.0.1/tcp/0/tls/ws"

func TestBootstrapInEveryForm(t *testing.T) {
	key := newKey(t)
	hub := nettest.Start(t, node.Config{NetworkKey: key, Static: true, Listen: []string{loopbackQUIC, loopbackWeb, loopbackTCP}})
	tcp, web, quic := hub.Addrs()[0], hub.Addrs()[1], hub.Addrs()[2]
	port := tcp[1].Value()
	for _, c := range []struct {
		addrs []string
		want  string
	}{
		{[]string{"127.0.0.1:" + port}, "tcp"},
		{[]string{" localhost:" + port + "/p2p/" + hub.ID().String() + "\r"}, "tcp"},
		{[]string{"/dns4/localhost/tcp/" + port}, "tcp"},
		{[]string{quic.String()}, "quic"},
		{[]string{quic[:3].String()}, "quic"},
		{[]string{quic.String(), web.String(), tcp.String()}, "tcp"},
		{[]string{web.String()}, "websocket"},
		{[]string{"/dns4/localhost/tcp/" + web[1].Value() + "/wss"}, "websocket"},
	} {
		n := nettest.Start(t, node.Config{NetworkKey: key, Static: true, Bootstrap: c.addrs})
		nettest.Converge(t, []*node.Node{hub, n}, 1)
		ours, theirs := n.Links()[0], hub.Links()[0]
		if ours.Peer != hub.ID() || ours.Transport != c.want || ours.Inbound || ours.Punched || !theirs.Inbound || theirs.Transport != c.want {
			t.Errorf("%q made the link %+v, and at the hub %+v", c.addrs, ours, theirs)
		}
		must(t, n.Close())
	}

	var log journal
	nettest.Start(t, node.Config{Bootstrap: []string{"localhost:" + port}, Logger: log.logger()})
	log.await(t, "waiting for the bootstrap peer", "network key")
}

func TestADialToSomethingElseSaysSo(t *testing.T) {
	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	addr, err := manet.FromNetAddr(web.Listener.Addr().(*net.TCPAddr))
	must(t, err)
	id := multiaddr.StringCast("/p2p/" + nettest.Start(t, node.Config{}).ID().String())
	wantError(t, nettest.Start(t, node.Config{}).Connect(nettest.Context(t), addr.Encapsulate(id)), addr.String(), "no peer answers")
	n := nettest.Start(t, node.Config{})
	wantError(t, n.Connect(nettest.Context(t), addr.Encapsulate(multiaddr.StringCast("/ws")).Encapsulate(id)), "answers 404 Not Found, and passes no WebSocket")
	wantError(t, n.Connect(nettest.Context(t), addr.Encapsulate(multiaddr.StringCast("/tls/ws")).Encapsulate(id)), "no WebSocket starts")
	web.Close()
	wantError(t, n.Connect(nettest.Context(t), addr.Encapsulate(id)), "connection refused", "works on one machine only", "`listen` /ip4/0.0.0.0")
}

// A sum leaves some streams unread while it waits on others, in both directions.
func TestUnreadStreamsHoldUpNoOthers(t *testing.T) {
	t.Parallel()
	for _, listen := range []string{loopbackTCP, loopbackQUIC, loopbackWeb} {
		nodes := nettest.Network(t, 2, nettest.Line(2), node.Config{Listen: []string{listen}})
		for i, from := range nodes {
			to, before := nodes[1-i], nodes[1-i].Stats().BytesReceived
			to.HandleStream("unread", func(peer.ID, node.Stream) {})
			to.HandleStream("echo", func(_ peer.ID, s node.Stream) {
				_, _ = io.Copy(s, s)
				s.Close()
			})
			// More streams, and more bytes, than libp2p's QUIC would allow.
			const streams, size = 300, 64 << 10
			for j := range streams + 1 {
				s, err := from.OpenStream(nettest.Context(t), to.ID(), map[bool]string{true: "unread", false: "echo"}[j < streams])
				must(t, err)
				must(t, s.SetDeadline(time.Now().Add(nettest.Timeout)))
				_, err = s.Write(make([]byte, size))
				if must(t, err); j == streams {
					_, err = io.ReadFull(s, make([]byte, size))
					must(t, errors.Join(err, s.Close()))
				}
			}
			nettest.Eventually(t, fmt.Sprint("the bytes to be counted over ", listen), func() bool { return to.Stats().BytesReceived-before > streams*size })
		}
	}
}

func TestMessagesAreCounted(t *testing.T) {
	nodes := nettest.Network(t, 4, nettest.Ring(4), node.Config{})
	must(t, nodes[0].Broadcast(nettest.Context(t), ping))
	// The ring's two arms meet somewhere.
	nettest.Eventually(t, "three runs and a duplicate", func() bool {
		var sum node.Stats
		for _, n := range nodes {
			s := n.Stats()
			sum.MessagesSent, sum.MessagesReceived = sum.MessagesSent+s.MessagesSent, sum.MessagesReceived+s.MessagesReceived
			sum.Duplicates, sum.Dropped = sum.Duplicates+s.Duplicates, sum.Dropped+s.Dropped
		}
		return sum.MessagesSent == 1 && sum.MessagesReceived == 3 && sum.Duplicates > 0 && sum.Dropped == 0
	})

	model := &weights.Model{Tensors: map[string]weights.Tensor{"w": {DType: weights.F32, Shape: []int{1}, Data: make([]byte, 4)}}}
	_, err := nodes[0].Call(nettest.Context(t), nodes[1].ID(), commands.Message{Command: "ping", Weights: &weights.Partial{Model: model}})
	if wantError(t, err, "takes no weights"); nodes[1].Stats().Dropped != 1 {
		t.Errorf("counted %+v", nodes[1].Stats())
	}
}
