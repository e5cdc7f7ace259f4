package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/errno"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/weights"
)

// maxJSON bounds a JSON request. The largest real ones carry a command's
// payload, or the names of a large model's frozen tensors.
const maxJSON = 16 << 20

func readJSON(w http.ResponseWriter, r *http.Request, v any) error {
	return decodeJSON(http.MaxBytesReader(w, r.Body, maxJSON), v)
}

func decodeJSON(body io.Reader, v any) error {
	dec := json.NewDecoder(body)
	dec.DisallowUnknownFields()
	err := dec.Decode(v)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return errorf(http.StatusRequestEntityTooLarge, "too_large", "the request is over the limit of %d MiB", maxJSON>>20)
	}
	if err != nil {
		return badRequest("the body is not the JSON object that this route takes: %v", err)
	}
	// net/http notices that a client has gone only once its body has been read
	// to the end.
	if _, err := dec.Token(); !errors.Is(err, io.EOF) {
		return badRequest("the body goes on after its JSON object")
	}
	return nil
}

func writeJSON(w http.ResponseWriter, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(append(data, '\n')) // a client that has gone needs no answer
	return nil
}

func writeError(w http.ResponseWriter, err error) {
	e := asError(err)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	_ = json.NewEncoder(w).Encode(errorBody{e})
}

// lines is a reply that stays open, and carries one JSON value a line.
type lines struct{ w http.ResponseWriter }

func openLines(w http.ResponseWriter) lines {
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = http.NewResponseController(w).Flush()
	return lines{w}
}

// send need report no error: a failed write ends the request's context.
func (l lines) send(v any) {
	_ = json.NewEncoder(l.w).Encode(v)
	_ = http.NewResponseController(l.w).Flush()
}

// readModel reads a model straight from the socket into its tensors. The size
// is that of the model's file, or -1.
func readModel(ctx context.Context, r io.Reader, size int64, what string) (*weights.Model, error) {
	if size >= 0 {
		r = io.LimitReader(r, size)
	}
	loan := heap.Borrowed(ctx)
	body := &heap.Reader{Reader: r, Size: size, Spill: loan != nil}
	m, err := weights.Read(body)
	if errno.DiskFull(err) {
		return nil, err
	} else if err != nil {
		return nil, errorf(http.StatusBadRequest, "bad_model", "%s: %v", what, err)
	}
	loan.Hold(body.Block)
	return m, nil
}

// writeModel sends a model straight from its tensors. If the client asked for
// it, the report goes first, as one line: a manifest can be too long for a
// header.
func writeModel(w http.ResponseWriter, m *weights.Model, report Report, withReport bool) error {
	_, err := deliverModel(w, m, report, withReport)
	return err
}

// deliverModel is writeModel, and also says whether the whole reply went out.
func deliverModel(w http.ResponseWriter, m *weights.Model, report Report, withReport bool) (whole bool, err error) {
	var line []byte
	if withReport {
		data, err := json.Marshal(report)
		if err != nil {
			return false, err
		}
		line = append(data, '\n')
	}
	h := w.Header()
	h.Set("Content-Type", "application/octet-stream")
	h.Set("Content-Length", strconv.FormatInt(int64(len(line))+m.Size(), 10))
	describeModel(h, report)
	// The client sees a failed write as a body shorter than its length.
	if _, err = w.Write(line); err == nil {
		_, err = m.WriteTo(w)
	}
	return err == nil && http.NewResponseController(w).Flush() == nil, nil
}

func describeModel(h http.Header, report Report) {
	h.Set("P2pnode-Round", strconv.Itoa(report.Manifest.Round))
	h.Set("P2pnode-Hash", report.Manifest.Hash)
	if report.Outcome != nil {
		h.Set("P2pnode-Included", strconv.FormatBool(report.Included))
		h.Set("P2pnode-Stale", strconv.FormatBool(report.Stale))
		h.Set("P2pnode-Forked", strconv.FormatBool(report.Forked))
	}
}

// list makes JSON show an empty list as [] and not as null.
func list[T any](s []T) []T {
	if s == nil {
		return []T{}
	}
	return s
}
