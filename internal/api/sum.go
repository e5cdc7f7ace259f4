package api

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/receipt"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	// sumHeader numbers the replies to a session's sums. In a request it names the last
	// that the client has read.
	sumHeader = "P2pnode-Sum"
	// maxSumBody is more than the largest sum takes.
	maxSumBody = 16 << 20
)

// maySum checks the headers of a request that makes a sum.
func (ses *session) maySum(q *query, r *http.Request) {
	ses.mustHold(q, r)
	read := r.Header.Get(sumHeader)
	if _, err := strconv.ParseUint(read, 10, 64); read != "" && err != nil {
		q.fail("the header %s is %.100q; send that of the last reply to a sum that you have read, or 0", sumHeader, read)
	}
}

// sum has do make one sum and reply with it, and counts that once it has arrived.
func (ses *session) sum(ctx context.Context, w http.ResponseWriter, r *http.Request, do func(context.Context) (whole bool, err error)) error {
	read := r.Header.Get(sumHeader)
	if ses.summed != nil && read == strconv.Itoa(ses.sums) {
		ses.summed.Confirm()
	}
	ctx, ses.summed = receipt.Ask(ctx)
	ses.sums++
	w.Header().Set(sumHeader, strconv.Itoa(ses.sums))
	whole, err := do(ctx)
	// An error that all sites get counts as a sum, and is too short to be cut.
	if whole && read == "" || err != nil && r.Context().Err() == nil {
		ses.summed.Confirm()
	}
	if err != nil {
		return ses.whyCanceled(err)
	}
	return nil
}

func sumSession(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	ses.maySum(q, r)
	var opts []federation.SumOption
	if q.bool("every_site") {
		opts = append(opts, federation.EverySite())
	}
	return ses.add(ctx, w, r, q, func(ctx context.Context, values map[string]weights.Tensor) (federation.Total, error) {
		return ses.job.Sum(ctx, values, opts...)
	})
}

func noisySumSession(ctx context.Context, ses *session, w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r)
	ses.maySum(q, r)
	clip, err := strconv.ParseFloat(q.text("clip"), 64)
	if err != nil {
		q.fail("clip is missing or no number; give the norm that each row's term is clipped to")
	}
	return ses.add(ctx, w, r, q, func(ctx context.Context, values map[string]weights.Tensor) (federation.Total, error) {
		return ses.job.NoisySum(ctx, values, clip)
	})
}

// add has sum add the numbers in a request's body, and replies with the total.
func (ses *session) add(ctx context.Context, w http.ResponseWriter, r *http.Request, q *query,
	sum func(context.Context, map[string]weights.Tensor) (federation.Total, error),
) error {
	withReport := q.bool("report")
	if err := q.done(); err != nil {
		return err
	}
	if r.ContentLength > maxSumBody {
		return errorf(http.StatusRequestEntityTooLarge, "too_large", "the numbers are over the limit of %d MiB; split the sum", maxSumBody>>20)
	}
	numbers, err := readModel(ctx, http.MaxBytesReader(w, r.Body, maxSumBody), r.ContentLength, "the numbers")
	if err != nil {
		return err
	}
	return ses.sum(ctx, w, r, func(ctx context.Context) (bool, error) {
		total, err := sum(ctx, numbers.Tensors)
		return err == nil && writeTotal(w, total, withReport), err
	})
}

// writeTotal reports whether the whole reply went out.
func writeTotal(w http.ResponseWriter, total federation.Total, withReport bool) bool {
	var line []byte
	if withReport {
		line, _ = json.Marshal(total) // it has only IDs and a bool
		line = append(line, '\n')
	}
	values := &weights.Model{Tensors: total.Values}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(int64(len(line))+values.Size(), 10))
	w.Header().Set("P2pnode-Included", strconv.FormatBool(total.Included))
	_, err := w.Write(line)
	if err == nil {
		_, err = values.WriteTo(w)
	}
	return err == nil && http.NewResponseController(w).Flush() == nil
}
