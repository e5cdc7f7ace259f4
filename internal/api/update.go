package api

import (
	"context"
	"errors"
	"io"
	"net/http"
	"path/filepath"

	"github.com/p2pnode/p2pnode/internal/api/byfile"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	// fileParameter names a file that the client has open, in place of an update in the body.
	fileParameter = "file"
	// unreachableFile is the code with which the client learns to send that in the body after all.
	unreachableFile = "unreachable_file"
	maxFiles        = 1024
)

// files takes the names of the update's files, if it is in any.
func (q *query) files() []string {
	names := q.left[fileParameter]
	if q.left.Del(fileParameter); len(names) > maxFiles {
		q.fail("%d files are more than the limit of %d; send the update as the body", len(names), maxFiles)
	}
	return names
}

// withUpdate reads an update from the files, or with none from the rest of the body, and
// runs offer on it. With files, the receipt in ctx asks for the result's file too.
func withUpdate(ctx context.Context, files []string, kept *byfile.Kept, body io.Reader, size int64, offer func(context.Context, *weights.Model) error) error {
	if files == nil {
		update, err := readModel(ctx, body, size, "the update")
		if err != nil {
			return err
		}
		return offer(ctx, update)
	}
	if n, _ := io.CopyN(io.Discard, body, 1); n > 0 {
		return badRequest("the update is both in a file and in the body; give one")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	open := byfile.Files{Spoiled: cancel, Loan: heap.Borrowed(ctx), Kept: kept}
	defer open.Close()
	update, err := open.Read(files)
	if errors.Is(err, byfile.ErrUnreachable) {
		return errorf(http.StatusBadRequest, unreachableFile, "%v; send the update as the body", err)
	} else if err != nil {
		return errorf(http.StatusBadRequest, "bad_model", "the update: %v", err)
	}
	receipt.Asked(ctx).WantsFile = true
	return offer(ctx, update)
}

// deliverResult is deliverModel for a call that may have given a file. The reply is then
// the report alone, which names that.
func (s *Server) deliverResult(w http.ResponseWriter, m *weights.Model, delivery *receipt.Receipt, report Report, withReport bool) (whole bool, err error) {
	if delivery.File == "" {
		return deliverModel(w, m, report, withReport)
	}
	if report.File, err = filepath.Rel(s.node.Dir(), delivery.File); err != nil {
		return false, err
	}
	describeModel(w.Header(), report)
	if err := writeJSON(w, report); err != nil {
		return false, err
	}
	return http.NewResponseController(w).Flush() == nil, nil
}
