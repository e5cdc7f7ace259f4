package dashboard

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

// State is the network at one moment. Times are ages in seconds, since the
// browser may be at the far end of a tunnel, with a clock of its own.
type State struct {
	Self     peer.ID             `json:"self"`
	Version  string              `json:"version"`
	Uptime   float64             `json:"uptime"`
	Sent     uint64              `json:"sent"`
	Received uint64              `json:"received"`
	Members  []member            `json:"members"`
	Names    names.Shown         `json:"names"`
	Links    [][2]int            `json:"links"` // indices into Members
	Departed []change            `json:"departed"`
	Changes  []change            `json:"changes"` // oldest first
	Jobs     []federation.Status `json:"jobs"`
	// Closing says that the peer is about to stop, once the page has said Seen.
	Closing bool `json:"closing,omitempty"`
}

type member struct {
	ID   peer.ID `json:"id"`
	Role string  `json:"role,omitempty"`
	Addr string  `json:"addr,omitempty"`
	// Transport is set for this peer's neighbors.
	Transport string `json:"transport,omitempty"`
}

type change struct {
	ID     peer.ID        `json:"id"`
	Kind   node.EventKind `json:"kind"`
	Role   string         `json:"role,omitempty"`
	Reason string         `json:"reason,omitempty"`
	Age    float64        `json:"age"`
}

// State waits for the network only as the list of jobs does.
func (d *Dashboard) State(page string) State {
	closing := d.readers.note(page, time.Now())
	jobs := d.jobs()
	now, stats, members := time.Now(), d.node.Stats(), d.node.Members()
	s := State{
		Self: d.node.ID(), Version: d.version, Uptime: now.Sub(d.started).Seconds(),
		Sent: stats.BytesSent, Received: stats.BytesReceived,
		Members: make([]member, len(members)), Links: [][2]int{}, Jobs: jobs, Names: d.hub.Names(), Closing: closing,
	}
	index := make(map[peer.ID]int, len(members))
	for i, m := range members {
		index[m.ID], s.Members[i] = i, member{ID: m.ID, Role: m.Role}
		if len(m.Addrs) > 0 {
			if addr, _ := peer.SplitAddr(m.Addrs[0]); addr != nil {
				s.Members[i].Addr = addr.String()
			}
		}
		for _, id := range m.Neighbors {
			if earlier, ok := index[id]; ok {
				s.Links = append(s.Links, [2]int{earlier, i})
			}
		}
	}
	for _, link := range d.node.Links() {
		if i, ok := index[link.Peer]; ok {
			s.Members[i].Transport = link.Transport
		}
	}
	entries, departed := d.journal.read(now)
	// The journal hears of a return a moment after Members shows it.
	departed = slices.DeleteFunc(departed, func(gone entry) bool { _, back := index[gone.Peer]; return back })
	s.Changes, s.Departed = changes(entries, now), changes(departed, now)
	return s
}

func changes(entries []entry, now time.Time) []change {
	out := make([]change, len(entries))
	for i, e := range entries {
		out[i] = change{e.Peer, e.Kind, e.role, e.Reason, now.Sub(e.at).Seconds()}
	}
	return out
}
