package gossip

import (
	"sync"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
)

// mesh is the neighbors to which GossipSub forwards. It tells that only to a tracer.
type mesh struct{ peers sync.Map }

func (m *mesh) has(p peer.ID) bool {
	_, ok := m.peers.Load(p)
	return ok
}

func (m *mesh) Graft(p peer.ID, _ string)        { m.peers.Store(p, true) }
func (m *mesh) Prune(p peer.ID, _ string)        { m.peers.Delete(p) }
func (m *mesh) OnClosedOutboundStream(p peer.ID) { m.peers.Delete(p) }

func (*mesh) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (*mesh) Join(string)                                          {}
func (*mesh) Leave(string)                                         {}
func (*mesh) ValidateMessage(*pubsub.Message)                      {}
func (*mesh) DeliverMessage(*pubsub.Message)                       {}
func (*mesh) RejectMessage(*pubsub.Message, string)                {}
func (*mesh) DuplicateMessage(*pubsub.Message)                     {}
func (*mesh) ThrottlePeer(peer.ID)                                 {}
func (*mesh) RecvRPC(*pubsub.RPC)                                  {}
func (*mesh) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (*mesh) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (*mesh) DropRPC(*pubsub.RPC, peer.ID)                         {}
func (*mesh) UndeliverableMessage(*pubsub.Message)                 {}
