package api

import (
	"context"
	"crypto/rand"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/p2pnode/p2pnode/internal/receipt"
)

const (
	// receiptHeader is askReceipt in a request, and the receipt's ID in the reply.
	receiptHeader = "P2pnode-Receipt"
	askReceipt    = "ask"
	// holdsHeader names the model that a session's client holds.
	holdsHeader = "P2pnode-Holds"

	maxReceipts = 256
)

var holdsForm = regexp.MustCompile(`^[0-9]+:[0-9a-f]*$`)

// receipts follows the results of average, outside sessions, until they are
// known to have arrived.
type receipts struct {
	mu sync.Mutex
	// kept holds those that their clients will confirm, oldest first, one for each job.
	kept []keptReceipt
	// replies holds those on their way to clients that confirm nothing, by job.
	replies map[string]*reply
}

type keptReceipt struct {
	id, job string
	*receipt.Receipt
}

type reply struct {
	control *http.ResponseController
	ended   chan struct{}
}

// keep returns the ID by which a client confirms r.
func (all *receipts) keep(job string, r *receipt.Receipt) string {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.kept = slices.DeleteFunc(all.kept, func(k keptReceipt) bool { return k.job == job })
	if len(all.kept) == maxReceipts {
		all.kept = slices.Delete(all.kept, 0, 1)
	}
	id := rand.Text()
	all.kept = append(all.kept, keptReceipt{id, job, r})
	return id
}

func (all *receipts) find(id string) *receipt.Receipt {
	all.mu.Lock()
	defer all.mu.Unlock()
	if i := slices.IndexFunc(all.kept, func(k keptReceipt) bool { return k.id == id }); i >= 0 {
		return all.kept[i].Receipt
	}
	return nil
}

func (s *Server) confirm(w http.ResponseWriter, r *http.Request) error {
	found := s.receipts.find(r.PathValue("id"))
	if found == nil {
		return errorf(http.StatusNotFound, "unknown_receipt", "no such receipt: confirm a result before the job's next average, and to the peer that gave it")
	}
	found.Confirm()
	return writeJSON(w, struct{}{})
}

// beginReply makes awaitReply wait until end is called.
func (all *receipts) beginReply(job string, w http.ResponseWriter) (end func()) {
	r := &reply{http.NewResponseController(w), make(chan struct{})}
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.replies == nil {
		all.replies = map[string]*reply{}
	}
	all.replies[job] = r
	return func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if all.replies[job] == r {
			delete(all.replies, job)
		}
		close(r.ended)
	}
}

// awaitReply waits until the job's last reply is confirmed or has failed. A client
// can read the last byte, and call again, before the write of it has returned.
func (all *receipts) awaitReply(ctx context.Context, job string) error {
	all.mu.Lock()
	r := all.replies[job]
	if r != nil {
		_ = r.control.SetWriteDeadline(time.Now().Add(closeGrace))
	}
	all.mu.Unlock()
	if r == nil {
		return nil
	}
	select {
	case <-r.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
