package gossip

import (
	"context"
	"errors"
	"log/slog"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"google.golang.org/protobuf/proto"
	"lukechampine.com/blake3"

	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	topicName = "p2pnode/announcements/1"
	// meshDelay is how long GossipSub may take to bring a new link into its mesh.
	meshDelay = 3 * time.Second
	// A peer that has meshLow neighbors in its mesh may leave any other link out. One with
	// more than meshHigh also turns away those that have no other way in.
	meshLow, meshHigh = 5, 12
	pubsubQueue       = 256
	linkWait          = 30 * time.Second
)

func (r *Router) startPubSub() error {
	bus := eventbus.NewBus()
	var err error
	if r.linked, err = bus.Emitter(new(event.EvtPeerProtocolsUpdated)); err != nil {
		return err
	}
	ps, err := pubsub.NewGossipSub(r.ctx, linkedHost{r.cfg.Host, r, bus},
		pubsub.WithGossipSubProtocols([]protocol.ID{pubsub.GossipSubID_v11}, pubsub.GossipSubDefaultFeatures),
		// An announcement has its own signature and version, which hold on links too.
		pubsub.WithMessageSignaturePolicy(pubsub.StrictNoSign),
		pubsub.WithNoAuthor(),
		pubsub.WithMessageIdFn(func(m *pb.Message) string {
			sum := blake3.Sum256(m.Data)
			return string(sum[:16])
		}),
		pubsub.WithFloodPublish(true),
		pubsub.WithSubscriptionFilter(pubsub.NewAllowlistSubscriptionFilter(topicName)),
		pubsub.WithPeerOutboundQueueSize(pubsubQueue),
		pubsub.WithValidateQueueSize(pubsubQueue),
		pubsub.WithRawTracer(&r.mesh),
		pubsub.WithValidateWorkers(1),
		pubsub.WithLogger(slog.New(slog.DiscardHandler)),
	)
	if err != nil {
		return err
	}
	if err := ps.RegisterTopicValidator(topicName, r.validate, pubsub.WithValidatorInline(true)); err != nil {
		return err
	}
	topic, err := ps.Join(topicName)
	if err != nil {
		return err
	}
	// The validator takes each message in, so there is nothing to subscribe for.
	if _, err := topic.Relay(); err != nil {
		return err
	}
	r.wg.Go(func() {
		for {
			select {
			case signed := <-r.publish:
				if data, err := proto.Marshal(signed); err == nil {
					_ = topic.Publish(r.ctx, data) // digests repair a loss
				}
			case <-r.ctx.Done():
				return
			}
		}
	})
	return nil
}

// validate merges an announcement, and lets GossipSub forward it only if it is
// news and some neighbor is not the origin's too.
func (r *Router) validate(_ context.Context, from peer.ID, m *pubsub.Message) pubsub.ValidationResult {
	if from == r.self {
		return pubsub.ValidationAccept
	}
	signed := new(wire.Signed)
	if proto.Unmarshal(m.Data, signed) != nil {
		return pubsub.ValidationReject
	}
	a, err := signed.Announcement()
	if err != nil {
		return pubsub.ValidationReject
	}
	result := pubsub.ValidationIgnore
	err = r.merge(a, signed, func(origin peer.ID, rec *record, first bool) {
		if first {
			r.flood(origin, signed, nil, nil)
			return
		}
		r.sendOutsideMesh(origin, signed, from)
		for p := range r.links {
			if p != origin && !has(rec.neighbors, p) {
				result = pubsub.ValidationAccept
			}
		}
	})
	if err != nil {
		return pubsub.ValidationReject
	}
	return result
}

// sendOutsideMesh sends an announcement over the links that GossipSub's mesh may not
// cover, and reports whether that was all of them.
func (r *Router) sendOutsideMesh(origin peer.ID, signed *wire.Signed, from peer.ID) bool {
	var outside []*neighbor
	for p, n := range r.links {
		rec := r.records[p]
		// The origin reaches all its own neighbors. Beyond those, a link that the mesh has
		// left out may be the only way on. A large network cannot afford to try them all.
		leftOut := len(r.view.members) <= smallNetwork && origin != r.self && !r.mesh.has(p) && !has(r.records[origin].neighbors, p)
		if p != from && p != origin && (leftOut || time.Since(n.Started) < meshDelay || rec == nil || len(r.links) > meshHigh && len(rec.neighbors) < meshLow) {
			outside = append(outside, n)
		}
	}
	news := &wire.News{Announcement: signed}
	all := len(outside) == len(r.links)
	if all {
		news.Links = r.own.links
	}
	for _, n := range outside {
		r.sendAnnouncement(n, origin, news)
	}
	return all
}

// linkedHost lets GossipSub speak to neighbors, and to no one else.
type linkedHost struct {
	host.Host
	router *Router
	bus    event.Bus
}

// EventBus tells GossipSub of links. The host's own would tell it of those peers alone
// that identify has reached, which gives up on a handshake after 5 s.
func (h linkedHost) EventBus() event.Bus { return h.bus }

// offerToPubSub has GossipSub start on a new link.
func (r *Router) offerToPubSub(p peer.ID) {
	r.wg.Go(func() {
		_ = r.linked.Emit(event.EvtPeerProtocolsUpdated{Peer: p, Added: []protocol.ID{pubsub.GossipSubID_v11}})
	})
}

var errNoLink = errors.New("GossipSub may use only the links of neighbors")

func (linkedHost) Connect(context.Context, peer.AddrInfo) error { return errNoLink }

// NewStream waits for the handshake, which GossipSub may be ahead of.
func (h linkedHost) NewStream(ctx context.Context, p peer.ID, ids ...protocol.ID) (network.Stream, error) {
	ctx, cancel := context.WithTimeout(ctx, linkWait)
	defer cancel()
	for h.Network().Connectedness(p) == network.Connected {
		h.router.mu.Lock()
		n, changed := h.router.links[p], h.router.view.changed
		h.router.mu.Unlock()
		if n != nil {
			return transport.Open(ctx, n.Conn, ids[0])
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, errNoLink
		}
	}
	return nil, errNoLink
}
