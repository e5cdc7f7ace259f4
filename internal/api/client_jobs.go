package api

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api/byfile"
)

// copyBuffer stays in a core's cache between the read and the write.
const copyBuffer = 512 << 10

// confirmTimeout outlasts a disk that stalls, since a lost receipt can cost an update.
const confirmTimeout = 2 * time.Minute

// Jobs lists the jobs that the peer trains, stores or hears of.
func (c *Client) Jobs(ctx context.Context) ([]federation.Status, error) {
	return roundTrip[[]federation.Status](ctx, c, http.MethodGet, "/v1/jobs", nil)
}

// Job asks for one job's state.
func (c *Client) Job(ctx context.Context, job string) (federation.Status, error) {
	return roundTrip[federation.Status](ctx, c, http.MethodGet, jobPath(job), nil)
}

// Forget drops the peer's copy of a job.
func (c *Client) Forget(ctx context.Context, job string) (Forgotten, error) {
	return roundTrip[Forgotten](ctx, c, http.MethodDelete, jobPath(job), nil)
}

// History returns a job's manifests, oldest first.
func (c *Client) History(ctx context.Context, job string) ([]federation.Manifest, error) {
	return roundTrip[[]federation.Manifest](ctx, c, http.MethodGet, jobPath(job)+"/history", nil)
}

// Rounds is History, with the times at which the peer got them.
func (c *Client) Rounds(ctx context.Context, job string) ([]Round, error) {
	return roundTrip[[]Round](ctx, c, http.MethodGet, jobPath(job)+"/history?times=true", nil)
}

// Model writes the network's newest model of a job to out, as safetensors.
func (c *Client) Model(ctx context.Context, job string, out io.Writer) (Report, error) {
	return c.download(ctx, http.MethodGet, jobPath(job)+"/model?report=true", nil, File{}, out)
}

// ModelAt is Model for one round.
func (c *Client) ModelAt(ctx context.Context, job string, round int, out io.Writer) (Report, error) {
	return c.download(ctx, http.MethodGet, jobPath(job)+"/model?report=true&round="+strconv.Itoa(round), nil, File{}, out)
}

// File is a safetensors file to upload. Size is -1 where it is not known.
type File struct {
	Data io.Reader
	Size int64
	// Again gives Data from its start. Starting weights need it beside an update that is Open.
	Again func() io.Reader
	// Open, if set, is the files that hold Data's tensors, for a peer that can read them itself.
	Open []*os.File
}

// Splitter is a writer that takes a model better from a file. check says, once it has read
// that, whether to trust what it has read.
type Splitter interface {
	Split(model *os.File, check func() error) error
}

// Offer is one update for one round.
type Offer struct {
	// Config's Name is used, and those of its fields that are job flags.
	Config federation.Config
	// Init is the job's starting weights, if there are any. It needs a Size.
	Init    File
	Update  File
	Samples int64
	Metrics map[string]float64
}

// Average takes part in one round, and writes its model to out. Until Confirm, the
// peer takes the call for cut short, and answers the same offer with the same model.
func (c *Client) Average(ctx context.Context, o Offer, out io.Writer) (Report, error) {
	q := settingsQuery(o.Config)
	q.Set("report", "true")
	q.Set("samples", fmt.Sprint(o.Samples))
	q.Set("init_size", fmt.Sprint(o.Init.Size))
	for name, value := range o.Metrics {
		q.Set(metricPrefix+name, strconv.FormatFloat(value, 'g', -1, 64))
	}
	path, header := jobPath(o.Config.Name)+"/average?"+q.Encode(), http.Header{receiptHeader: {askReceipt}}
	if named := c.name(o.Update.Open); named != "" {
		report, err := c.download(ctx, http.MethodPost, path+"&"+named, header, o.Init, out)
		// An older peer knows no such parameter. Either refusal comes before the offer.
		if e, ok := errors.AsType[*Error](err); !ok || e.Code != unreachableFile && e.Code != "bad_request" {
			return report, err
		}
		if o.Init.Data != nil {
			o.Init.Data = o.Init.Again()
		}
	}
	// A body that is a bare *os.File goes out by sendfile, with no copy here.
	body := o.Update
	if o.Init.Data != nil {
		body.Data = io.MultiReader(o.Init.Data, o.Update.Data)
		if body.Size >= 0 {
			body.Size += o.Init.Size
		}
	}
	return c.download(ctx, http.MethodPost, path, header, body, out)
}

// name returns the parameters that name files to the peer, or "" if there are none.
func (c *Client) name(files []*os.File) string {
	q := url.Values{}
	for _, f := range files {
		q.Add(fileParameter, byfile.Name(f))
	}
	// The result will lie in the peer's own folder, of which this may be a stand-in.
	if _, err := os.Stat(filepath.Join(c.dir, "identity.json")); err != nil || slices.Contains(q[fileParameter], "") {
		return ""
	}
	return q.Encode()
}

// copyStored writes the model that a report names to out.
func (c *Client) copyStored(ctx context.Context, name string, out io.Writer) error {
	path := filepath.Join(c.dir, name)
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("cannot read the round's model: %s; run the same command again", err.Error())
	}
	defer f.Close()
	// A peer renames a model that it is done with before it writes over it.
	check := func() error {
		if _, err := os.Stat(path); err != nil {
			return errors.New("the peer has dropped the round's model before it was copied; run the same command again")
		}
		return context.Cause(ctx)
	}
	if s, ok := out.(Splitter); ok {
		return s.Split(f, check)
	}
	if r, ok := out.(interface{ Reserve(size int64) }); ok {
		if info, err := f.Stat(); err == nil {
			r.Reserve(info.Size())
		}
	}
	// The system's own copy is slower, as it leaves the new file in smaller pages.
	for buf := make([]byte, copyBuffer); ctx.Err() == nil; {
		n, err := f.Read(buf)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return fmt.Errorf("cannot read the round's model: %s", err.Error())
		}
		if _, err := out.Write(buf[:n]); err != nil {
			return err
		}
	}
	return check()
}

// Confirm tells the peer that the model which came with a report is in place.
func (c *Client) Confirm(ctx context.Context, r Report) error {
	if r.receipt == "" {
		return nil // the peer is of a version that gives none
	}
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	_, err := roundTrip[struct{}](ctx, c, http.MethodPost, "/v1/receipts/"+url.PathEscape(r.receipt), nil)
	return err
}

func (c *Client) download(ctx context.Context, method, path string, header http.Header, upload File, out io.Writer) (Report, error) {
	resp, err := c.do(ctx, method, path, header, upload.Data, upload.Size)
	if err != nil {
		return Report{}, err
	}
	defer resp.Body.Close()
	r := bufio.NewReader(resp.Body)
	line, err := r.ReadBytes('\n')
	if err != nil {
		return Report{}, c.lost(ctx, err)
	}
	report := Report{receipt: resp.Header.Get(receiptHeader)}
	if err := json.Unmarshal(line, &report); err != nil {
		return Report{}, err
	}
	if report.File != "" {
		return report, c.copyStored(ctx, report.File, out)
	}
	// Not io.Copy, whose error does not say whether the peer or the disk failed.
	for buf := make([]byte, copyBuffer); ; {
		n, readErr := r.Read(buf)
		if _, err := out.Write(buf[:n]); err != nil {
			return Report{}, err
		}
		if readErr == io.EOF {
			return report, nil
		} else if readErr != nil {
			return Report{}, c.lost(ctx, readErr)
		}
	}
}

// jobPath escapes dots too, or a name such as ".." would be read as a path.
func jobPath(job string) string {
	return "/v1/jobs/" + strings.ReplaceAll(url.PathEscape(job), ".", "%2E")
}
