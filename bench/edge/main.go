// Command edge measures what a gateway holds in memory, as its devices and the
// versions that it keeps grow in number. The devices are simulated over loopback
// HTTP and keep no state, so the live heap is the gateway's and its peer's.
//
//	go run ./bench/edge
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"runtime"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/edge"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const workers = 8

func main() {
	most := flag.Int("devices", 100_000, "the most devices")
	flag.Parse()
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(out, "model bytes\tdevices\theap growth\tbytes a device\t")
	for _, c := range [][2]int{{4_000, *most / 100}, {4_000, *most / 10}, {4_000, *most}, {400_000, *most / 100}, {400_000, *most / 10}} {
		grown, err := byDevices(c[0], c[1])
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintf(out, "%d\t%d\t%d\t%d\t\n", c[0], c[1], grown, grown/int64(c[1]))
	}
	fmt.Fprintln(out, "\nmodel bytes\tversions\theap growth\tmodels a version\t")
	const size = 2_000_000
	for _, versions := range []int{1, 4, 16} {
		grown, err := byVersions(size, versions)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Fprintf(out, "%d\t%d\t%d\t%.2f\t\n", size, versions, grown, float64(grown)/size/float64(versions))
	}
	out.Flush()
}

// byDevices is the growth once so many more devices have reported on one version.
func byDevices(size, devices int) (grown int64, err error) {
	err = withGateway(size, 0, func(f *fleet) error {
		// One device keeps the round open, and another starts the aggregate.
		if _, err := f.task("late"); err != nil {
			return err
		}
		if err := f.train("first"); err != nil {
			return err
		}
		before := f.heap()
		var group errgroup.Group
		group.SetLimit(workers)
		for i := range devices {
			group.Go(func() error { return f.train(fmt.Sprintf("device-%09d", i)) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
		grown = f.heap() - before
		return f.holds(1, devices+1)
	})
	return grown, err
}

// byVersions is the growth once so many old versions are kept, each with a report
// in its aggregate.
func byVersions(size, versions int) (grown int64, err error) {
	buffer := versions + 1
	err = withGateway(size, buffer, func(f *fleet) error {
		before := f.heap()
		var late []string
		for round := range versions {
			version, err := f.task(fmt.Sprint("late-", round))
			if err != nil {
				return err
			}
			late = append(late, version)
			for i := range buffer {
				if err := f.train(fmt.Sprint("quick-", i)); err != nil {
					return err
				}
			}
			if err := f.await(round + 1); err != nil {
				return err
			}
		}
		for round, version := range late {
			if err := f.report(fmt.Sprint("late-", round), version); err != nil {
				return err
			}
		}
		grown = f.heap() - before
		return f.holds(versions+1, versions)
	})
	return grown, err
}

// fleet plays the devices of one gateway.
type fleet struct {
	ctx     context.Context
	gateway *edge.Gateway
	client  *http.Client
	update  []byte
}

func withGateway(size, buffer int, measure func(*fleet) error) error {
	dir, err := os.MkdirTemp("", "p2pnode-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	n, err := node.New(ctx, node.Config{Dir: dir})
	if err != nil {
		return err
	}
	defer n.Close()
	job := federation.Config{Name: "bench", Peers: 1, Buffer: buffer}
	g, err := edge.Listen(n, edge.Config{Job: job, Wait: time.Hour, Liveness: time.Hour, Versions: 64})
	if err != nil {
		return err
	}
	defer g.Close()

	model := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(make([]float32, size/4))}}
	var file bytes.Buffer
	if _, err := model.WriteTo(&file); err != nil {
		return err
	}
	go func() {
		_, err := g.Run(ctx, model)
		stop(err)
	}()
	f := &fleet{ctx, g, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}, file.Bytes()}
	if err := f.await(0); err != nil {
		return err
	}
	// What a baseline counts must not be collected before the next reading.
	defer runtime.KeepAlive(model)
	defer runtime.KeepAlive(f)
	return measure(f)
}

func (f *fleet) await(round int) error {
	for f.gateway.Status().Round < round && f.ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	return context.Cause(f.ctx)
}

func (f *fleet) holds(versions, reports int) error {
	if s := f.gateway.Status(); s.Versions != versions || s.Reports != reports {
		return fmt.Errorf("the gateway holds %+v, and should have %d reports on %d versions", s, reports, versions)
	}
	return nil
}

func (f *fleet) heap() int64 {
	f.client.CloseIdleConnections()
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func (f *fleet) train(id string) error {
	version, err := f.task(id)
	if err != nil {
		return err
	}
	return f.report(id, version)
}

func (f *fleet) task(id string) (version string, err error) {
	var task struct{ Version string }
	body, err := f.call(id, http.MethodGet, "/v1/task?wait=600", nil)
	if err == nil {
		err = json.Unmarshal(body, &task)
	}
	return task.Version, err
}

func (f *fleet) report(id, version string) error {
	_, err := f.call(id, http.MethodPut, "/v1/update?samples=10&version="+version, f.update)
	return err
}

func (f *fleet) call(id, method, path string, body []byte) ([]byte, error) {
	credential, err := f.gateway.Keyring().Issue(id)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(f.ctx, method, f.gateway.URL()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Authorization", "Bearer "+credential)
	reply, err := f.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if body, err = io.ReadAll(reply.Body); err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s %s", method, path, reply.Status, body)
	}
	return body, err
}
