package dashboard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/node"
)

const (
	maxEntries  = 100
	maxDeparted = 256
	// keepDeparted is how long a peer that has gone stays on the page.
	keepDeparted = 24 * time.Hour
	// maxRounds is as many rounds as peers keep manifests of, and maxJobs as
	// many jobs as a peer trains.
	maxRounds = 1000
	maxJobs   = 64
)

// A journal holds what a node announces once and then forgets.
type journal struct {
	mu       sync.Mutex
	roles    map[peer.ID]string // of members, since one that has gone announces nothing
	entries  []entry            // oldest first
	departed []entry            // oldest first, one for each peer
	commits  map[string][]commit
}

// An entry is a member's coming or going.
type entry struct {
	node.Event
	role string
	at   time.Time
}

type commit struct {
	round int
	at    time.Time
}

func newJournal() *journal {
	return &journal{roles: map[peer.ID]string{}, commits: map[string][]commit{}}
}

func (j *journal) learnRoles(members []node.Member) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, m := range members {
		j.roles[m.ID] = m.Role
	}
}

func (j *journal) note(e node.Event, members []node.Member, now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	switch e.Kind {
	case node.RoundCommitted:
		j.noteCommit(e.Name, commit{e.Round, now})
	case node.MemberJoined, node.MemberLeft, node.MemberFailed:
		latest := entry{e, j.roles[e.Peer], now}
		j.entries = last(append(j.entries, latest), maxEntries)
		j.departed = slices.DeleteFunc(j.departed, func(gone entry) bool { return gone.Peer == e.Peer })
		delete(j.roles, e.Peer)
		if e.Kind != node.MemberJoined {
			j.departed = last(append(j.departed, latest), maxDeparted)
		} else if i := slices.IndexFunc(members, func(m node.Member) bool { return m.ID == e.Peer }); i >= 0 {
			j.roles[e.Peer] = members[i].Role
		}
	}
}

func (j *journal) noteCommit(job string, c commit) {
	// After a fork, or when a name starts afresh, round numbers come again.
	earlier := slices.DeleteFunc(j.commits[job], func(old commit) bool { return old.round >= c.round })
	j.commits[job] = last(append(earlier, c), maxRounds+1)
	if len(j.commits) > maxJobs {
		delete(j.commits, slices.MinFunc(slices.Collect(maps.Keys(j.commits)), func(a, b string) int {
			return last(j.commits[a], 1)[0].at.Compare(last(j.commits[b], 1)[0].at)
		}))
	}
}

func (j *journal) read(now time.Time) (entries, departed []entry) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.departed = slices.DeleteFunc(j.departed, func(gone entry) bool { return now.Sub(gone.at) > keepDeparted })
	return slices.Clone(j.entries), slices.Clone(j.departed)
}

// durations gives, by round, the time from the commit before to its own.
func (j *journal) durations(job string) map[int]time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	commits, took := j.commits[job], map[int]time.Duration{}
	for i := 1; i < len(commits); i++ {
		if c, before := commits[i], commits[i-1]; c.round == before.round+1 {
			took[c.round] = c.at.Sub(before.at)
		}
	}
	return took
}

func last[T any](s []T, n int) []T { return s[max(len(s)-n, 0):] }
