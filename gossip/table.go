package gossip

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/p2pnode/p2pnode/internal/link"
	"github.com/p2pnode/p2pnode/internal/wire"
)

const (
	// maxGone is how many former members keep their record. It is what refuses a
	// replay of their messages.
	maxGone = 1024
	// arriving is how long a record may wait for the links that make it a member.
	arriving = 30 * time.Second
)

// record is all that is known of another peer.
type record struct {
	announcement
	touched time.Time // when it last announced, or was a member
	member  bool
	reason  string // why our link to it ended
	inbound [wire.Lanes]inbound
	budget  *budget

	owed []*wire.Message // for the replies and cancellations that found no path to it
}

// receiveNews takes an announcement that came over a link, and floods it if it is news.
func (r *Router) receiveNews(from *link.Link, news *wire.News) error {
	if r.holds(news.GetAnnouncement(), from) {
		return nil
	}
	a, err := news.GetAnnouncement().Announcement()
	if err != nil {
		return err
	}
	if peer.ID(a.Peer) == from.Peer {
		defer r.greet(from)
	}
	return r.merge(a, news.Announcement, func(origin peer.ID, rec *record, first bool) {
		var covered []peer.ID
		// A peer's first announcement must come before its messages on every path,
		// and its last before word of its lost links. So those two skip no one.
		if !first && !rec.Leaving {
			covered = r.covered(from, news.Links)
		}
		r.flood(origin, rec.signed, from, covered)
	})
}

// holds reports whether signed is the very announcement that is in the table, and
// not from's own. Most that arrive are: they need not be decoded, nor sent to from.
func (r *Router) holds(signed *wire.Signed, from *link.Link) bool {
	// The origin is the first field.
	_, _, tag := protowire.ConsumeTag(signed.GetBody())
	origin, _ := protowire.ConsumeBytes(signed.GetBody()[max(tag, 0):])
	r.mu.Lock()
	defer r.mu.Unlock()
	rec := r.records[peer.ID(origin)]
	if rec == nil || rec.id == from.Peer || !bytes.Equal(rec.signed.Body, signed.Body) {
		return false
	}
	if rec.id != r.self { // this peer's own is its greeting
		from.DropNews(rec.id)
	}
	return true
}

func (r *Router) greet(l *link.Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := r.links[l.Peer]; n != nil && n.Link == l && !n.greeted {
		n.greeted = true
		r.invalidate()
	}
}

// merge puts an announcement in the table if it is newer than the one there, and
// then calls spread under the lock. first says that its epoch is new.
func (r *Router) merge(a *wire.Announcement, signed *wire.Signed, spread func(origin peer.ID, rec *record, first bool)) error {
	origin := peer.ID(a.Peer)
	wanted := func() bool {
		rec := r.records[origin]
		if origin == r.self {
			return a.Instance != r.cfg.Instance && (a.Epoch >= r.own.epoch || a.Rival == r.cfg.Instance)
		}
		if rec != nil && !rec.before(a.Epoch, a.Version) {
			return false
		}
		if rec == nil && len(r.records) >= wire.MaxMembers || rec != nil && rec.budget.announcements.Tokens() < 1 {
			r.cfg.Counters.Dropped.Add(1)
			return false
		}
		return true
	}
	r.mu.Lock()
	ok := wanted()
	r.mu.Unlock()
	if !ok {
		return nil
	}
	if !signed.Verify(origin, a) {
		return fmt.Errorf("%w: an announcement with a false signature", wire.ErrMalformed)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if !wanted() {
		return nil
	}
	if origin == r.self {
		r.handleRival(a)
		return nil
	}
	rec := r.records[origin]
	first := rec == nil || rec.Epoch != a.Epoch
	if rec == nil {
		rec = &record{budget: newBudget()}
	} else if first {
		rec = &record{budget: rec.budget}
	}
	rec.budget.announcements.Allow()
	rec.announcement, rec.touched = r.parse(a, signed), time.Now()
	r.records[rec.id] = rec
	r.invalidate()
	spread(rec.id, rec, first)
	return nil
}

// handleRival takes an announcement of another instance with this peer's identity. That
// instance may be long over. If it names ours it is not, and since only the holder of
// our key can say so, no other peer can make this one stop.
func (r *Router) handleRival(a *wire.Announcement) {
	// Of two that name each other, one must stay.
	if a.Rival == r.cfg.Instance && (r.rival != a.Instance || r.cfg.Instance < a.Instance) {
		r.cfg.Yield()
		return
	}
	if r.rival != a.Instance {
		r.rival = a.Instance
		r.noisy.Error().Msg(link.TwinWarning)
	}
	r.refute(a)
}

// Digest lists the announcements in the table.
func (r linkHandler) Digest() *wire.Digest {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.digest()
}

func (r *Router) digest() *wire.Digest {
	d := &wire.Digest{Entries: make([]*wire.Digest_Entry, 0, len(r.records))}
	for id, rec := range r.records {
		d.Entries = append(d.Entries, &wire.Digest_Entry{Peer: []byte(id), Epoch: rec.Epoch, Version: rec.Version})
	}
	return d
}

// sendMissing sends n the announcements that are newer than those in its digest. Of
// peers that are gone it sends only what corrects n's own records.
func (r *Router) sendMissing(n *neighbor, d *wire.Digest, ours bool) {
	r.refresh()
	theirs := make(map[peer.ID]*wire.Digest_Entry, len(d.GetEntries()))
	for _, e := range d.GetEntries() {
		theirs[peer.ID(e.Peer)] = e
	}
	for id, rec := range r.records {
		var send bool
		switch e := theirs[id]; {
		case id == r.self && !ours:
		case id == n.Peer:
			send = rec.Instance != n.Instance && rec.Epoch >= e.GetEpoch() // for it to refute
		case e == nil:
			send = rec.member || !rec.Leaving && time.Since(rec.touched) < arriving
		default:
			send = e.Epoch < rec.Epoch || e.Epoch == rec.Epoch && e.Version < rec.Version
		}
		if send {
			n.SendNews(id, &wire.News{Announcement: rec.signed})
		}
	}
}

// compareView asks a neighbor for what is missing once its view has differed from ours for
// longer than an announcement takes to spread. Digests grow with the network, so
// a large one waits longer.
func (r *Router) compareView(n *neighbor, theirs uint64) {
	if theirs == r.view.hash {
		n.disagreed = 0
	} else if n.disagreed++; n.disagreed >= 2+len(r.records)/smallNetwork {
		n.disagreed = 0
		n.SendDigest(r.digest())
	}
}

// prune forgets the former members that have been gone longest.
func (r *Router) prune() {
	if len(r.records)-len(r.view.members) <= maxGone {
		return
	}
	var gone []peer.ID
	for id, rec := range r.records {
		if !rec.member && time.Since(rec.touched) > arriving {
			gone = append(gone, id)
		}
	}
	slices.SortFunc(gone, func(a, b peer.ID) int { return r.records[a].touched.Compare(r.records[b].touched) })
	for _, id := range gone[:max(0, len(gone)-maxGone*7/8)] {
		delete(r.records, id)
	}
}
