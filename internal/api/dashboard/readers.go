package dashboard

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/p2pnode/p2pnode/federation"
)

const (
	// An open page asks every second. One that has been quiet for readerGone is not waited for.
	readerGone   = 3 * time.Second
	maxLastLook  = 5 * time.Second
	maxReaders   = 16
	maxPageToken = 64
)

// readers are the open pages, each known by a token that it draws.
type readers struct {
	mu    sync.Mutex
	asked map[string]time.Time
	// done is set once the peer is closing, and is closed when no page is left.
	done chan struct{}
}

// note reports whether the peer is closing.
func (r *readers) note(page string, now time.Time) (closing bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done != nil {
		return true
	}
	r.prune(now)
	if r.asked == nil {
		r.asked = map[string]time.Time{}
	}
	if _, known := r.asked[page]; page != "" && len(page) <= maxPageToken && (known || len(r.asked) < maxReaders) {
		r.asked[page] = now
	}
	return false
}

func (r *readers) prune(now time.Time) {
	maps.DeleteFunc(r.asked, func(_ string, at time.Time) bool { return now.Sub(at) > readerGone })
}

// Seen says that a page has all that it wants of a peer that is closing.
func (d *Dashboard) Seen(page string) {
	r := &d.readers
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, awaited := r.asked[page]; awaited && r.done != nil {
		if delete(r.asked, page); len(r.asked) == 0 {
			close(r.done)
		}
	}
}

// AwaitReaders gives the open pages a last look, if a job has finished. A site exits as
// soon as it has, and its page would stop a few rounds short.
func (d *Dashboard) AwaitReaders() {
	r := &d.readers
	r.mu.Lock()
	r.prune(time.Now())
	read := len(r.asked) > 0 && r.done == nil
	if read {
		r.done = make(chan struct{})
	}
	done := r.done
	r.mu.Unlock()
	if read && slices.ContainsFunc(federation.Jobs(d.node), func(s federation.Status) bool { return s.State == federation.Finished && s.Hash != "" }) {
		select {
		case <-done:
		case <-time.After(maxLastLook):
		}
	}
}
