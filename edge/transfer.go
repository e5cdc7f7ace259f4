package edge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	// A transfer must move stallBytes in each stallPatience.
	stallBytes    = 32 << 10
	stallPatience = 30 * time.Second
	// An upload is held in memory until it is whole and checked. As many run at
	// once as fit in uploadMemory, but at least 2, and others wait uploadPatience.
	uploadMemory   = 256 << 20
	maxUploads     = 1024
	uploadPatience = 10 * time.Second
)

// buffers spares weights.Read a buffer of its own, which dwarfs a small update.
var buffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, 64<<10) }}

// intake reads and checks the updates of one job.
type intake struct {
	job             *federation.Job
	trained, frozen layout.Layout
	// maxHeader leaves room for another writer's spacing and metadata.
	maxHeader, maxBody int64
	slots              chan struct{}
}

func newIntake(job *federation.Job, frozen []string, model *weights.Model) (*intake, error) {
	all, err := layout.Describe(model.Tensors, func(t weights.Tensor) (string, []int, []byte) {
		return string(t.DType), t.Shape, t.Data
	})
	if err != nil {
		return nil, err
	}
	in := &intake{job: job, maxHeader: 2*int64(len(all.Header(model.Metadata))) + 64<<10}
	in.maxBody = in.maxHeader + int64(all.Size())
	in.slots = make(chan struct{}, max(2, min(maxUploads, uploadMemory/in.maxBody)))
	for _, e := range all {
		if slices.Contains(frozen, e.Name) {
			in.frozen = append(in.frozen, e)
		} else {
			in.trained = append(in.trained, e)
		}
	}
	return in, nil
}

// read compares the header with the job's before it allocates what that claims.
func (in *intake) read(body io.Reader) (*weights.Model, error) {
	var header bytes.Buffer
	got, _, err := layout.ReadHeader(io.TeeReader(io.LimitReader(body, in.maxHeader), &header))
	switch {
	case err != nil && int64(header.Len()) == in.maxHeader:
		return nil, refuse(http.StatusRequestEntityTooLarge, "too_large", "the update's header is over this job's limit of %d bytes; send only the job's tensors, with little metadata", in.maxHeader)
	case err != nil:
		return nil, refuse(http.StatusBadRequest, "bad_model", "%v", err)
	}
	sent := make(map[string]bool, len(got))
	for _, e := range got {
		sent[e.Name] = true
	}
	frozen := slices.DeleteFunc(slices.Clone(in.frozen), func(e layout.Entry) bool { return !sent[e.Name] })
	if err := got.Diff(slices.Concat(in.trained, frozen), "in this update", "in the job"); err != nil {
		return nil, refuse(http.StatusConflict, "mismatch", "%v", err)
	}
	buffered := buffers.Get().(*bufio.Reader)
	buffered.Reset(io.MultiReader(&header, body))
	update, err := weights.Read(buffered)
	buffered.Reset(nil)
	buffers.Put(buffered)
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "bad_model", "%v", err)
	}
	for _, e := range frozen {
		delete(update.Tensors, e.Name)
	}
	update.Metadata = nil
	if err := in.job.Check(update); err != nil {
		return nil, refuse(http.StatusUnprocessableEntity, "bad_update", "%v", err)
	}
	return update, nil
}

// upload is a request's body that fails once it stalls.
type upload struct {
	body    io.Reader
	control *http.ResponseController
	credit  int
	touched bool
	broken  error
}

func (u *upload) Read(p []byte) (int, error) {
	if u.broken != nil {
		return 0, u.broken
	}
	if u.touched = true; u.credit <= 0 {
		u.credit = stallBytes
		_ = u.control.SetReadDeadline(time.Now().Add(stallPatience))
	}
	n, err := u.body.Read(p)
	if u.credit -= n; !errors.Is(err, io.EOF) {
		u.broken = err
	}
	return n, err
}

// download is a reply that fails once it stalls, or once wanted is false.
type download struct {
	w      http.ResponseWriter
	wanted func() bool
}

func (d download) Write(p []byte) (written int, err error) {
	control := http.NewResponseController(d.w)
	for chunk := range slices.Chunk(p, stallBytes) {
		if !d.wanted() {
			return written, errors.New("the version is long stale")
		}
		_ = control.SetWriteDeadline(time.Now().Add(stallPatience))
		n, err := d.w.Write(chunk)
		if written += n; err != nil {
			return written, err
		}
	}
	return written, control.Flush()
}

// transfer keeps a device available for as long as move runs.
func (g *Gateway) transfer(id string, move func(*device, *intake) error) (err error) {
	var d *device
	var in *intake
	g.locked(func() {
		switch d, err = g.touch(id); {
		case err != nil:
		case g.ledger.newest() == nil:
			err = busy("the job has not started")
		case d.transfers >= maxTransfers:
			err = busy("this device has %d transfers under way, which is the limit", maxTransfers)
		default:
			d.transfers++
			in = g.intake
		}
	})
	if err != nil {
		return err
	}
	defer g.locked(func() { d.transfers, d.seen = d.transfers-1, g.now() })
	return move(d, in)
}

func (g *Gateway) getModel(w http.ResponseWriter, r *http.Request, id string) error {
	name := r.URL.Query().Get("version")
	return g.transfer(id, func(d *device, _ *intake) error {
		g.mu.Lock()
		v := g.ledger.newest()
		if name != "" {
			v = g.ledger.named(name)
		}
		last := g.finished && v == g.ledger.newest()
		g.mu.Unlock()
		if v == nil {
			return stale(name)
		}

		h, tag := w.Header(), `"`+v.name+`"`
		h.Set("ETag", tag)
		h.Set("P2pnode-Round", strconv.Itoa(v.round))
		if strings.Contains(r.Header.Get("If-None-Match"), tag) {
			w.WriteHeader(http.StatusNotModified)
			_ = http.NewResponseController(w).Flush()
		} else {
			h.Set("Content-Type", "application/octet-stream")
			h.Set("Content-Length", strconv.FormatInt(v.model.Size(), 10))
			// A download holds its model in memory, so it is cut once it falls far behind.
			wanted := func() bool { return g.round.Load()-int64(v.round) < maxVersions }
			if _, err := v.model.WriteTo(download{w, wanted}); err != nil {
				return nil // the device sees a body that is shorter than its length
			}
		}
		if last {
			g.locked(func() { g.ledger.retire(d) })
		}
		return nil
	})
}

// receipt is the answer to a report that was taken, now or before.
type receipt struct {
	Repeated bool `json:"repeated"`
	// Samples is what this request added to the aggregate.
	Samples int64 `json:"samples"`
}

func (g *Gateway) putUpdate(w http.ResponseWriter, r *http.Request, id string) error {
	body := &upload{body: r.Body, control: http.NewResponseController(w)}
	taken, err := g.report(r, id, body)
	// Most clients read no answer until they have sent all, unless they asked first.
	if body.touched || r.Header.Get("Expect") == "" {
		g.mu.Lock()
		in := g.intake
		g.mu.Unlock()
		if in != nil {
			_, _ = io.CopyN(io.Discard, body, in.maxBody)
		}
	}
	if err == nil {
		writeJSON(w, http.StatusOK, taken)
	}
	return err
}

func (g *Gateway) report(r *http.Request, id string, body *upload) (taken receipt, err error) {
	query := r.URL.Query()
	name := query.Get("version")
	samples, err := strconv.ParseInt(query.Get("samples"), 10, 64)
	switch {
	case name == "":
		return taken, badRequest("version is missing; give that of the task")
	case err != nil || samples < 0:
		return taken, badRequest("samples is %.40q; give the number of examples that were trained on, or 0 to pass", query.Get("samples"))
	}
	samples = min(samples, g.cfg.MaxSamples)

	err = g.transfer(id, func(d *device, in *intake) (err error) {
		// Judging first spares the work on a report that could not count.
		var v *version
		g.locked(func() {
			if v, err = g.judge(d, name); v != nil && samples == 0 {
				g.ledger.freeSeat(d, v)
			}
		})
		if v == nil || samples == 0 {
			taken.Repeated = v == nil
			return err
		}
		select {
		case in.slots <- struct{}{}:
			defer func() { <-in.slots }()
		case <-time.After(uploadPatience):
			return busy("this gateway is receiving %d updates, which is the limit", cap(in.slots))
		case <-r.Context().Done():
			return busy("the gateway is stopping")
		}

		update, err := in.read(body)
		switch {
		case body.broken != nil:
			return refuse(http.StatusRequestTimeout, "incomplete", "the upload broke off or stalled; send it again")
		case err != nil:
			g.refusals.Do(func() { g.log.Warn().Str("device", id).Err(err).Msg("refused a device's update") })
			g.locked(func() { g.ledger.freeSeat(d, v) })
			return err
		}
		taken, err = g.add(d, id, name, update, samples)
		return err
	})
	return taken, err
}

// judge is ledger.judge for a gateway that may have closed its books. It needs mu.
func (g *Gateway) judge(d *device, name string) (*version, error) {
	v, err := g.ledger.judge(d, name)
	if repeated := v == nil && err == nil; g.sealed && !repeated {
		return nil, stale(name)
	}
	return v, err
}

// add puts a whole, checked update into its version's aggregate.
func (g *Gateway) add(d *device, id, name string, update *weights.Model, samples int64) (_ receipt, err error) {
	g.summing.Lock()
	defer g.summing.Unlock()
	var v *version
	g.locked(func() {
		if v, err = g.judge(d, name); v != nil {
			g.ledger.count(d, v)
		}
	})
	if v == nil {
		return receipt{Repeated: true}, err
	}
	if v.sum == nil {
		v.sum = new(weights.Sum)
	}
	contributor := weights.Contributor{ID: peer.ID(id), Samples: samples}
	// The sum refuses nothing that the ledger and the intake let through.
	return receipt{Samples: samples}, v.sum.Add(weights.Partial{Model: update, Contributors: []weights.Contributor{contributor}})
}
