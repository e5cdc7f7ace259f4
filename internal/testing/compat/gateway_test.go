//go:build compat

package compat

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

const fleet = "fleet"

type gateway struct {
	*peer
	url string
}

func (v values) save(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "model.safetensors")
	check(t, os.WriteFile(path, v.file(t), 0o600))
	return path
}

func (v version) startGateway(t testing.TB, args ...string) gateway {
	t.Helper()
	p := v.start(t, append(args, "--job", fleet, "--init", startingValues().save(t), "--gateway", "127.0.0.1:0", "--gateway-tls")...)
	address := regexp.MustCompile(`https://127\.0\.0\.1:\d+\s`)
	proctest.Eventually(t, "the gateway logs its URL", func() bool { return address.MatchString(p.Stderr()) })
	return gateway{p, strings.TrimSpace(address.FindString(p.Stderr()))}
}

// device is a client of a gateway, which trusts one certificate.
type device struct {
	server
	version string // that it last trained on
}

func (g gateway) issue(t testing.TB, id string) *device {
	t.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(readFile(t, g.Dir, "gateway.crt"))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "p2pnode-gateway"}}}
	t.Cleanup(client.CloseIdleConnections)
	credential := strings.TrimSpace(g.version.run(t, "device", "issue", "--dir", g.Dir, id))
	return &device{server: server{g.url, credential, client}}
}

// task waits until the device is selected for a new version.
func (d *device) task(ctx context.Context) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for err == nil && r.status != http.StatusOK {
		r, err = d.call(ctx, "GET", "/v1/task?wait=10&version="+url.QueryEscape(d.version), nil)
	}
	return r, err
}

// deviceRound requires that each device is handed want as the model of that
// round, has it report, and returns the model that must follow.
func deviceRound(t testing.TB, round int, want values, devices ...*device) values {
	t.Helper()
	tasks := make([]reply, len(devices))
	together(t, len(devices), func(ctx context.Context, i int) (err error) {
		tasks[i], err = devices[i].task(ctx)
		return err
	})
	var head values
	var updates []update
	for i, d := range devices {
		task := decode[struct {
			Version string
			Round   int
		}](t, tasks[i].body)
		if task.Round != round {
			t.Fatalf("a device is to train on round %d, want %d", task.Round, round)
		}
		d.version = task.Version
		query := "?version=" + url.QueryEscape(d.version)
		model := handed{file: d.must(t, "GET", "/v1/model"+query, nil).body}.model(t)
		want.requireClose(t, model, 0)
		head = firstPeriod(model)
		u := update{trained: head.train(5*round + i), base: head, samples: 10 + 25*i}
		d.must(t, "PUT", fmt.Sprint("/v1/update", query, "&samples=", u.samples), u.trained.file(t))
		updates = append(updates, u)
	}
	return newReference(mode{}).next(head, updates)
}

func TestGatewaysOfBothVersionsShareAJob(t *testing.T) {
	t.Parallel()
	// Neither starts the job before it has read the other's count of devices.
	old := release.startGateway(t, "--min-devices", "2")
	now := current.startGateway(t, "--min-devices", "2", "--bootstrap", old.Addr())
	devices := []*device{old.issue(t, "a"), now.issue(t, "b")}
	want := startingValues()
	for round := range 4 {
		want = deviceRound(t, round, want, devices...)
	}
}
