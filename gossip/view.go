package gossip

import (
	"cmp"
	"encoding/binary"
	"hash/fnv"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/link"
)

// view is the membership that the table implies. A member is a peer that can be
// reached over links that both ends announce, so nobody need vote on a death:
// when a peer's neighbors drop it, it is gone.
type view struct {
	members []link.Member // in order of ID; replaced, never changed
	hash    uint64
	stale   bool
	changed chan struct{}
}

// Members lists the members in order of ID, this peer included.
func (r *Router) Members() []link.Member {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refresh()
	return r.view.members
}

// Member returns p, or nil if it is not a member.
func (r *Router) Member(p peer.ID) *link.Member { return find(r.Members(), p) }

// Greeted reports whether p is a neighbor that has spoken on its link, and a member.
func (r *Router) Greeted(p peer.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refresh()
	n, m := r.links[p], find(r.view.members, p)
	return n != nil && n.greeted && m != nil && m.Hops == 1
}

// Changed returns a channel that is closed when Members next changes.
func (r *Router) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refresh()
	return r.view.changed
}

// Beat gives up on overdue copies, and announces any change in who has been taken off
// the allow list. It returns a hash of the versions of the members' announcements.
func (r linkHandler) Beat() uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expireCopies(time.Now())
	if removed := r.cfg.Policy.Removed(); !slices.Equal(removed, r.own.removed) {
		r.own.removed = removed
		r.changed(true)
	}
	return r.view.hash
}

func find(members []link.Member, p peer.ID) *link.Member {
	i, ok := slices.BinarySearchFunc(members, p, func(m link.Member, p peer.ID) int { return cmp.Compare(m.ID, p) })
	if !ok {
		return nil
	}
	return &members[i]
}

func (r *Router) invalidate() {
	r.view.stale = true
	signal(r.stale)
}

// viewLoop works the view out for those who only wait for it to change. In a
// large network that takes long enough to be worth doing for many changes at once.
func (r *Router) viewLoop() {
	for {
		select {
		case <-r.stale:
		case <-r.ctx.Done():
			return
		}
		if n := len(r.Members()); n > smallNetwork {
			select {
			case <-time.After(time.Duration(n) * 200 * time.Microsecond):
			case <-r.ctx.Done():
				return
			}
		}
	}
}

// refresh brings the view up to date, and reports what has changed.
func (r *Router) refresh() {
	if !r.view.stale {
		return
	}
	old := r.view
	r.view = view{members: r.walkGraph(), changed: make(chan struct{})}
	now := time.Now()
	for _, m := range old.members {
		if current := find(r.view.members, m.ID); current != nil && current.Instance == m.Instance {
			continue
		}
		rec := r.records[m.ID]
		rec.member, rec.touched = false, now
		switch {
		case r.own.leaving:
		case rec.Instance != m.Instance:
			r.sink.Changed(link.MemberFailed, m.ID, m.Instance, "it has started again")
		case rec.Leaving:
			r.sink.Changed(link.MemberLeft, m.ID, m.Instance, "it has stopped")
		default:
			r.sink.Changed(link.MemberFailed, m.ID, m.Instance, cmp.Or(rec.reason, "no path leads to it"))
		}
	}
	for _, m := range r.view.members {
		rec := r.records[m.ID]
		rec.member, rec.reason = true, ""
		h := fnv.New64a()
		h.Write([]byte(m.ID))
		h.Write(binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, rec.Epoch), rec.Version))
		r.view.hash += h.Sum64()
		if was := find(old.members, m.ID); m.ID != r.self && (was == nil || was.Instance != m.Instance) {
			r.sink.Changed(link.MemberJoined, m.ID, m.Instance, "")
			r.sendOwed(m, rec)
		}
	}
	r.prune()
	close(old.changed)
	r.sink.MembersChanged()
}

// walkGraph walks the graph breadth first from this peer.
func (r *Router) walkGraph() []link.Member {
	// This peer knows its own links and state first-hand, announced or not.
	self := describe(r.self, r.records[r.self])
	self.Commands, self.State = r.own.Commands, r.own.state
	for p, n := range r.links {
		if rec := r.records[p]; rec != nil && rec.Instance == n.Instance && !rec.Leaving {
			self.Neighbors = append(self.Neighbors, p)
		}
	}
	slices.Sort(self.Neighbors)

	members := append(make([]link.Member, 0, len(r.view.members)+1), self)
	seen := make(map[peer.ID]bool, cap(members))
	seen[r.self] = true
	for i := 0; i < len(members); i++ {
		from := members[i]
		for _, p := range from.Neighbors {
			if seen[p] {
				continue
			}
			seen[p] = true
			rec := r.records[p]
			m := describe(p, rec)
			m.Hops, m.Via = from.Hops+1, cmp.Or(from.Via, p)
			m.Neighbors = make([]peer.ID, 0, len(rec.neighbors)+1)
			for j, q := range rec.neighbors {
				other := r.records[q]
				if q != r.self && q != p && other != nil && !other.Leaving && other.Instance == rec.instances[j] && other.lists(p, rec.Instance) {
					m.Neighbors = append(m.Neighbors, q)
				}
			}
			if m.Hops == 1 {
				at, _ := slices.BinarySearch(m.Neighbors, r.self)
				m.Neighbors = slices.Insert(m.Neighbors, at, r.self)
			}
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b link.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

func describe(p peer.ID, rec *record) link.Member {
	return link.Member{ID: p, Instance: rec.Instance, Role: rec.Role, Addrs: rec.addrs, Commands: rec.Commands, State: rec.State, Static: rec.Static, Machine: rec.Machine, Removed: rec.Removed}
}
