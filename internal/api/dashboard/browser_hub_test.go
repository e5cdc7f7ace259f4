//go:build browser

package dashboard_test

import (
	"encoding/json"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func pageOf(p *proctest.Peer) string { return strings.TrimSpace(p.Verb("dashboard").Output()) }

func vector(values ...float32) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}
}

func TestBrowserWatchesFromAHub(t *testing.T) {
	hub, in := proctest.Start(t), filepath.Join(t.TempDir(), "in")
	must(t, vector(1).WriteFile(in))
	b := openTab(t, pageOf(hub))

	// Two of three sites are killed, and then the third.
	var sites []*proctest.Peer
	var calls []*proctest.Process
	for _, name := range []string{"basel", "bern", "zurich"} {
		site := proctest.Start(t, "--name", name, "--bootstrap", hub.Addr())
		sites, calls = append(sites, site), append(calls, site.Verb("average", "--job=abandoned", "--peers=3", "--rounds=9000", "--samples=5", in, "-o", in+name))
	}
	for _, call := range calls {
		call.Output()
	}
	b.await(`text("#job-state") === "running" && count("#rounds tr") === 1 && ["basel", "bern", "zurich"].every((name) => text("#waiting").includes(name))`)
	must(t, sites[1].Kill())
	must(t, sites[2].Kill())
	b.await(`text("#job-state") === "waiting" && /a quorum: 1 of 2 .* without (bern, zurich|zurich, bern)/.test(text("#waiting")) && !text("#figures").includes("to go")`)
	said := func(p *proctest.Peer) string {
		_, job, _ := strings.Cut(p.Verb("status").Output(), "abandoned: ")
		return strings.Join(strings.Fields(job), " ")
	}
	if got, want := said(hub), said(sites[0]); got != want || !strings.HasPrefix(got, "waiting, round 1, 3 trainers waiting for a quorum") {
		t.Errorf("the hub says %q, and a trainer %q", got, want)
	}
	b.look("quorum")
	proctest.Eventually(t, "the hub has a record", func() bool {
		records, _ := filepath.Glob(filepath.Join(hub.Dir, "carried", "*.json"))
		return len(records) == 1
	})
	must(t, sites[0].Kill())
	b.await(`text("#waiting").includes("none is running") && count("#rounds tr") === 1`)

	// Another job starts beside it, and waits for its second site.
	out := filepath.Join(t.TempDir(), "model")
	learn := []string{"--bootstrap", hub.Addr(), "--job=digits", "--rounds=20", "--hidden=0", "--epochs=1", "-o", out}
	site := proctest.Start(t, append([]string{"--name=geneva"}, learn...)...)
	b.await(`text("h1") === "digits" && count("#jobs button") === 2`)
	b.do(chromedp.Navigate("about:blank"), chromedp.Navigate(pageOf(hub)))
	b.await(`text("h1") === "digits"`)
	b.do(chromedp.Click(chromedp.CSS(`#jobs [data-key="abandoned"]`)), chromedp.Reload())
	b.await(`text("h1") === "abandoned" && count("#jobs button") === 2`)

	// It finishes while that site's own page is open, and both sites exit.
	const finished = `text("#job-state") === "finished" && text("#job-round") === "20 of 20 rounds done" && count("#rounds tr") === 20 && count(".chart") >= 4`
	b.do(chromedp.Navigate(pageOf(site)))
	b.await(`text("h1") === "digits"`)
	proctest.Run(t, append([]string{"--name=lugano", "--dir", t.TempDir()}, learn...)...)
	site.Output()
	b.await(finished + ` && text("#connection") === "stopped" && document.title.startsWith("digits: finished") && document.querySelector("#download").disabled`)

	b.do(chromedp.Navigate(pageOf(hub)))
	b.await(finished + ` && text("#network-size").startsWith("1 member") && text("#round-detail").includes("lugano")`)
	b.look("finished")
	want, err := weights.ReadFile(out)
	must(t, err)
	if got := b.download(); got.Hash() != want.Hash() {
		t.Error("the hub has another model than the sites")
	}

	// A download fails, and the next one works.
	kept, _ := filepath.Glob(filepath.Join(hub.Dir, "carried", "*.safetensors"))
	must(t, os.Rename(kept[0], out))
	b.do(chromedp.Click(chromedp.CSS("#download")))
	b.await(`text("#job-error").includes("Cannot download")`)
	b.do(chromedp.KeyEvent(kb.Escape))
	b.await(`text("#job-error") === ""`)
}

func TestBrowserShowsWhatAPrivateJobHasSpent(t *testing.T) {
	ctx, hub := nettest.Context(t), proctest.Start(t)
	jobs := make([]*federation.Job, 3)
	var sites errgroup.Group
	for i := range jobs {
		n := nettest.Start(t, node.Config{Dir: t.TempDir(), Bootstrap: []string{hub.Addr()}})
		sites.Go(func() (err error) {
			if jobs[i], err = federation.Join(ctx, n, federation.Config{Name: "j", Epsilon: 2, SamplingRate: 1, Steps: 4}, vector(0)); err == nil {
				_, err = jobs[i].NoisySum(ctx, vector(1).Tensors, 1)
			}
			return err
		})
	}
	must(t, sites.Wait())
	openTab(t, pageOf(hub)).await(`text("#job-epsilon") === "ε = 2, δ = 0.00001; spent %v"`, math.Ceil(1000*jobs[0].Status().Privacy.Epsilon)/1000)
}

func TestBrowserShowsWhyASiteIsOutAndHowAJobIsProtected(t *testing.T) {
	ctx, hub := nettest.Context(t), proctest.Start(t)
	n := nettest.Start(t, node.Config{Bootstrap: []string{hub.Addr()}})
	job, err := federation.Join(ctx, n, federation.Config{Name: "j", Peers: 1}, vector(0))
	must(t, err)
	jobnote.Set(n, "j", jobnote.Note{Step: markup, Done: 1, Total: 3})
	b := openTab(t, pageOf(hub))
	b.await(`text("#job-round") === "1 of 3 steps done" && text("#waiting").includes(%q) && document.querySelector("#download").hidden`, markup)
	b.look("analysis")
	jobnote.Set(n, "j", jobnote.Note{Epsilon: 1.5, Delta: 1e-5})
	b.await(`text("#job-epsilon") === "ε = 1.5, δ = 0.00001"`)

	in := filepath.Join(t.TempDir(), "in")
	must(t, vector(1, 2).WriteFile(in))
	misfit := proctest.Start(t, "--name=bern", "--bootstrap", hub.Addr())
	misfit.Verb("average", "--job=j", "--samples=1", in, "-o", in).Wait()
	b.awaitState(misfit.ID.String(), "refused")
	must(t, misfit.Signal(os.Interrupt))
	b.await(`/bern was refused: .*"w"/.test(text("#changes")) && /bern was refused: .*"w"/.test(text("#excluded"))`)

	// This site finds a file where its jobs' folder should be.
	broken := proctest.Start(t, "--name=basel", "--bootstrap", hub.Addr())
	must(t, os.WriteFile(filepath.Join(broken.Dir, "jobs"), nil, 0o600))
	must(t, vector(1).WriteFile(in))
	broken.Verb("average", "--job=j", "--samples=1", in, "-o", in).Wait()
	wantMetric(t, broken, `p2pnode_job_excluded{cause="disk",job_name="j"} 1`)
	b.awaitState(broken.ID.String(), "out")

	advance := func(rounds int) {
		for range rounds {
			_, err := job.Average(ctx, vector(1), 1)
			must(t, err)
		}
		b.await(`text("#rounds tr button") === "%d"`, job.Round())
	}
	advance(60)
	b.awaitState(misfit.ID.String(), "refused")
	b.look("refused")
	b.do(chromedp.Focus(chromedp.CSS("#rounds tr:first-child button")), chromedp.KeyEvent(kb.End))
	advance(3)
	b.await(`document.activeElement.textContent === "11"`)

	b.do(chromedp.EmulateViewport(narrow, 600))
	const inView = `(({ top, bottom, height }) => height > 0 && top >= 0 && bottom <= innerHeight)(document.querySelector(%q).getBoundingClientRect())`
	b.do(chromedp.Click(chromedp.CSS(`#members [data-state="refused"] td`)))
	b.await(inView+` && text("#member-detail").includes("refused: ")`, "#member-detail")
	b.do(chromedp.Click(chromedp.CSS(`#rounds [data-key="62"] td`)))
	b.await(inView, "#round-detail")

	b.do(chromedp.Navigate(pageOf(broken)))
	b.await(`text("#excluded").includes("basel is out: it cannot write to its disk")`)
	must(t, broken.Kill())
	b.await(`document.title === "j: offline · p2pnode" && text("#job-state") === "unknown"`)
}

func wantMetric(t *testing.T, p *proctest.Peer, line string) {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(p.Dir, "api.json"))
	must(t, err)
	var e struct{ Token string }
	must(t, json.Unmarshal(data, &e))
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, p.API+"/metrics", nil)
	must(t, err)
	req.Header.Set("Authorization", "Bearer "+e.Token)
	resp, err := http.DefaultClient.Do(req)
	must(t, err)
	defer resp.Body.Close()
	if body, err := io.ReadAll(resp.Body); err != nil || !strings.Contains(string(body), line) {
		t.Errorf("the metrics lack %s (%v)", line, err)
	}
}
