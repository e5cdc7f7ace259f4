package edge

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func vector(values ...float32) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}
}

func encode(m *weights.Model) []byte {
	var file bytes.Buffer
	if _, err := m.WriteTo(&file); err != nil {
		panic(err)
	}
	return file.Bytes()
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantVector(t *testing.T, m *weights.Model, want ...float32) {
	t.Helper()
	if got := must(weights.Values[float32](m.Tensors["w"])); !slices.Equal(got, want) {
		t.Errorf("the model is %v, want %v", got, want)
	}
}

// running is a gateway whose Run is under way.
type running struct {
	*Gateway
	t      *testing.T
	client *http.Client
	done   chan struct{}
	result federation.Result
	err    error
}

func start(t *testing.T, n *node.Node, cfg Config, initial *weights.Model) *running {
	t.Helper()
	cfg.Job.Name = "fleet"
	g, err := Listen(n, cfg)
	if err != nil {
		t.Fatal(err)
	}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}, Timeout: nettest.Timeout}
	r := &running{Gateway: g, t: t, client: client, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.result, r.err = g.Run(context.Background(), initial)
	}()
	t.Cleanup(func() {
		client.CloseIdleConnections()
		_ = g.Close()
	})
	return r
}

// alone starts a job that has one gateway, with the model [0 0].
func alone(t *testing.T, cfg Config) *running {
	t.Helper()
	cfg.Job.Peers = 1
	g := start(t, nettest.Start(t, node.Config{}), cfg, vector(0, 0))
	g.await(0)
	return g
}

// end waits for Run.
func (g *running) end() (federation.Result, error) {
	g.t.Helper()
	select {
	case <-g.done:
	case <-nettest.Context(g.t).Done():
		g.t.Fatalf("the gateway is still running: %+v", g.Status())
	}
	return g.result, g.err
}

func (g *running) last() federation.Result {
	g.t.Helper()
	result, err := g.end()
	if err != nil {
		g.t.Fatal(err)
	}
	return result
}

func (g *running) await(round int) {
	g.t.Helper()
	nettest.Eventually(g.t, fmt.Sprint("the gateway has version ", round), func() bool { return g.Status().Round >= round })
}

// sim is a device that is driven one request at a time.
type sim struct {
	*running
	credential string
	task       task
}

func (g *running) device(id string) *sim {
	return &sim{running: g, credential: must(g.Keyring().Issue(id))}
}

// called returns so many devices that have asked for a task.
func (g *running) called(n int) []*sim {
	devices := make([]*sim, n)
	for i := range devices {
		devices[i] = g.device(fmt.Sprint("device-", i))
		devices[i].ask(0)
	}
	return devices
}

type answer struct {
	status int
	header http.Header
	body   []byte
	Error  refusal
	receipt
}

// do may run in any goroutine. A request that fails gives the status 0.
func (d *sim) do(method, path string, body []byte, headers ...string) (a answer) {
	req := must(http.NewRequest(method, d.URL()+path, bytes.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+d.credential)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	reply, err := d.client.Do(req)
	if err == nil {
		defer reply.Body.Close()
		a.body, err = io.ReadAll(reply.Body)
	}
	if err != nil {
		a.Error.Message = err.Error()
		return a
	}
	a.status, a.header = reply.StatusCode, reply.Header
	_ = json.Unmarshal(a.body, &a) // not every body is JSON
	return a
}

// ask reports whether the device was given a new task.
func (d *sim) ask(wait float64) bool {
	a := d.do("GET", fmt.Sprintf("/v1/task?version=%s&wait=%v", d.task.Version, wait), nil)
	if a.status != http.StatusNoContent && (a.status != http.StatusOK || json.Unmarshal(a.body, &d.task) != nil) {
		d.t.Errorf("asking for a task gave %d: %s", a.status, a.Error.Message)
	}
	return a.status == http.StatusOK
}

// on waits until the device is selected for a round's version.
func (d *sim) on(round int) *sim {
	d.t.Helper()
	nettest.Eventually(d.t, fmt.Sprint("a device is selected for version ", round), func() bool {
		return d.task.Version != "" && d.task.Round == round || d.ask(1) && d.task.Round == round
	})
	return d
}

func (d *sim) put(samples int64, body []byte) answer {
	return d.do("PUT", fmt.Sprintf("/v1/update?version=%s&samples=%d", d.task.Version, samples), body)
}

func (d *sim) report(samples int64, values ...float32) {
	d.t.Helper()
	if a := d.put(samples, encode(vector(values...))); a.status != http.StatusOK || a.Repeated {
		d.t.Fatalf("a report gave %d: %s%s", a.status, a.body, a.Error.Message)
	}
}

func (d *sim) newest() *weights.Model {
	return must(weights.Read(bytes.NewReader(d.do("GET", "/v1/model", nil).body)))
}

func (a answer) want(t *testing.T, status int, code string, words ...string) {
	t.Helper()
	if a.status != status || a.Error.Code != code {
		t.Errorf("got %d %q (%s), want %d %q", a.status, a.Error.Code, a.Error.Message, status, code)
	}
	for _, word := range words {
		if !bytes.Contains([]byte(a.Error.Message), []byte(word)) {
			t.Errorf("%q does not say %q", a.Error.Message, word)
		}
	}
}

// selected returns those of the devices that have a task, once so many do.
func selected(t *testing.T, devices []*sim, round, n int) (chosen []*sim) {
	t.Helper()
	nettest.Eventually(t, fmt.Sprintf("%d devices are selected for version %d", n, round), func() bool {
		chosen = slices.DeleteFunc(slices.Clone(devices), func(d *sim) bool {
			d.ask(0)
			return d.task.Version == "" || d.task.Round != round
		})
		return len(chosen) >= n
	})
	if len(chosen) != n {
		t.Fatalf("%d devices are selected for version %d, want %d", len(chosen), round, n)
	}
	return chosen
}
