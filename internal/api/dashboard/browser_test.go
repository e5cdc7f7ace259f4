//go:build browser

// These tests drive a real Chromium:
//
//	go test -tags browser -run Browser ./internal/api/dashboard
package dashboard_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const markup = `<img src=x onerror="document.title='run'"><b>&amp;</b>`

// endpoint is a peer's api.json.
type endpoint struct {
	ID  string
	PID int
}

func (e endpoint) signal(t *testing.T, s os.Signal) {
	p, err := os.FindProcess(e.PID)
	must(t, err)
	must(t, p.Signal(s))
}

func (b *tab) awaitState(id, state string) {
	b.t.Helper()
	b.await(`text('#members [data-key="%s"] .state') === %q && count('#nodes [data-key="%[1]s"] .mark.%[2]s')`, id, state)
}

// download presses the button, and returns the model that the browser saves.
func (b *tab) download() *weights.Model {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS("#download")))
	var files []string
	proctest.Eventually(b.t, "the model is saved", func() bool {
		files, _ = filepath.Glob(filepath.Join(b.downloads, "*-round-*.safetensors"))
		if len(files) == 0 {
			return false
		}
		// The browser holds the name with an empty file, until it renames the download to it.
		info, err := os.Stat(files[0])
		return err == nil && info.Size() > 0
	})
	m, err := weights.ReadFile(files[0])
	must(b.t, err)
	must(b.t, os.Remove(files[0]))
	return m
}

func TestBrowserWatchesATestnet(t *testing.T) {
	temp := t.TempDir()
	cmd := proctest.Command(t, "testnet", "--keep", "--peers=5", "--rounds=100000", "--pace=300ms", "--job", markup)
	cmd.Env = append(cmd.Env, "TMPDIR="+temp)
	testnet := proctest.Launch(t, cmd)
	t.Cleanup(func() {
		_ = testnet.Signal(os.Interrupt) // so that its peers are gone before their folders
		testnet.Wait()
	})
	testnet.Await("#token=")
	b := openTab(t, regexp.MustCompile(`http://\S+`).FindString(testnet.Stdout()))

	const newest = `Number(text("#rounds tr button"))`
	const contributors = `text("#rounds tr td:nth-child(2)")`
	b.await(newest + ` >= 5 && ` + contributors + ` === "5" && text("#network-size") === "5 members, 10 links"`)
	b.await(`[...document.querySelectorAll(".chart h2")].map((h) => h.textContent).join() === "Loss,Accuracy,Round time,Sent"`)
	b.await(`/^Round \d+ waits for \w/.test(text("#waiting")) && /kB.*\d m?s$/.test(text("#rounds tr"))`)
	var from, to float64
	label := eval[string](b, `document.querySelector(".plot").ariaLabel`)
	if _, err := fmt.Sscanf(label, "Loss by round, from %g to %g", &from, &to); err != nil || to >= from {
		t.Errorf("the chart shows no training: %q", label)
	}
	if url := eval[string](b, "location.href"); strings.Contains(url, "token") {
		t.Errorf("the token stays in the address bar: %s", url)
	}

	dirs, _ := filepath.Glob(filepath.Join(temp, "*", "peer?"))
	peers := make([]endpoint, len(dirs))
	for i, dir := range dirs {
		data, err := os.ReadFile(filepath.Join(dir, "api.json"))
		must(t, err)
		must(t, json.Unmarshal(data, &peers[i]))
	}
	c, err := api.Dial(t.Context(), dirs[0])
	must(t, err)
	defer c.Close()
	watcher := proctest.Start(t, "--role", markup, "--bootstrap", c.Identity().Addrs[0])
	b.await(`text("h1") === %q && text('#members [data-key="%s"] bdi') === %[1]q`, markup, watcher.ID)
	b.await(`count("main img, main b") === 0 && document.title.startsWith(%q)`, markup)

	peers[4].signal(t, os.Kill)
	b.awaitState(peers[4].ID, "failed")
	peers[3].signal(t, syscall.SIGTERM)
	b.awaitState(peers[3].ID, "left")
	b.await(contributors + ` === "3" && text("#figures").includes("1 failed, 1 left, 3 trainers")`)
	b.look("testnet")

	// By keyboard alone: from the filter to the first row, and on to the second.
	b.do(chromedp.Focus(chromedp.CSS("#filter")), chromedp.KeyEvent(kb.Tab+kb.ArrowDown+kb.Enter))
	b.await(`text("#member-detail code") === %q`, peers[0].ID)
	b.await(newest+` > %d`, eval[int](b, newest)+1)
	if focused := eval[string](b, `document.activeElement.closest("tr")?.dataset.key ?? ""`); focused != peers[0].ID {
		t.Errorf("an update moved the focus to %q", focused)
	}

	wantModelOfJob := func() {
		t.Helper()
		hash := b.download().Hash()
		history, err := c.History(t.Context(), markup)
		must(t, err)
		if !slices.ContainsFunc(history, func(m federation.Manifest) bool { return m.Hash == hash }) {
			t.Errorf("the model %s is of no round", hash)
		}
	}
	wantModelOfJob()

	// A peer that trains nothing shows it all too, though its page opens late.
	b.do(chromedp.Navigate(strings.TrimSpace(watcher.Verb("dashboard").Output())))
	b.awaitState(peers[4].ID, "failed")
	b.await(contributors + ` === "3" && /kB.*\d m?s$/.test(text("#rounds tr")) && count(".chart") === 4`)
	b.await(`/^Round \d+ waits for \w/.test(text("#waiting"))`)
	wantModelOfJob()
}

func TestBrowserSaysWhyNothingHappens(t *testing.T) {
	hub := proctest.Start(t)
	b := openTab(t, hub.API)
	b.await(`text("#notice").includes("token") && text("main") === ""`)
	url := strings.TrimSpace(hub.Verb("dashboard").Output())
	eval[string](b, "location.href = %q", url)
	b.await(`text("h1") === "No job yet" && text("#notice") === ""`)
	b.look("alone")

	long := strings.Repeat("WWWWWWW_", 8)
	site := proctest.Start(t, "--bootstrap", hub.Addr(), "--job", "study", "--peers", "3", "--name", long)
	b.await(`text('#members [data-key="%s"] .peer') === %q && text("#changes").includes(%[2]q)`, site.ID, long)
	b.await(`text("#job-state") === "waiting" && text("#waiting").includes("1 of 3") && document.querySelector("#download").disabled`)
	// A browser would read this name as a step in a path.
	proctest.Start(t, "--bootstrap", hub.Addr(), "--job", "..", "--peers", "1", "--rounds", "3", "--stay", "--name", "zurich")
	b.await(`count("#jobs button") === 2`)
	b.look("waiting")
	b.do(chromedp.Click(chromedp.CSS(`#jobs [data-key=".."]`)))
	b.await(`text("#job-state") === "finished" && count("#rounds tr") === 3 && text("#nodes").includes("zurich")`)

	must(t, hub.Kill())
	b.await(`text("#connection") === "offline" && text("#notice").includes("does not answer") && text("h1") === ".."`)
}

func TestBrowserShowsAHubNothingOfASecureJob(t *testing.T) {
	hub := proctest.Start(t)
	in := filepath.Join(t.TempDir(), "in")
	must(t, (&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{1})}}).WriteFile(in))
	var site *proctest.Peer
	for _, name := range []string{"basel", "bern", "zurich"} {
		site = proctest.Start(t, "--name", name, "--bootstrap", hub.Addr())
		site.Verb("average", "--secure", "--job=heart", "--samples=5", "--metric=loss=0.25", in, "-o", in+name)
	}
	b := openTab(t, strings.TrimSpace(hub.Verb("dashboard").Output()))
	b.await(`count("#rounds tr") === 1 && text("#round-detail").includes("zurich") && !document.querySelector("#job-private").hidden`)
	b.await(`document.querySelector("#download").hidden && !/Loss|0\.25/.test(text("main")) && !text("#round-detail").includes("model")`)
	b.look("secure")

	b = openTab(t, strings.TrimSpace(site.Verb("dashboard").Output()))
	b.await(`!document.querySelector("#job-secure").hidden && text("#figures").includes("0.25") && document.querySelector("#job-private").hidden`)
	b.download()
}

func TestBrowserAndVerbsShowAnEvaluatedRound(t *testing.T) {
	hub, ctx := proctest.Start(t), nettest.Context(t)
	model := func(v float32) *weights.Model {
		return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{v})}}
	}
	job, err := federation.Join(ctx, nettest.Start(t, node.Config{Bootstrap: []string{hub.Addr()}}), federation.Config{Name: "j", Peers: 1}, model(0))
	must(t, err)
	_, err = job.Average(ctx, model(1), 1)
	must(t, err)
	b := openTab(t, strings.TrimSpace(hub.Verb("dashboard").Output()))
	b.await(`count("#rounds tr") === 1`)
	_, err = job.Evaluate(ctx, map[string]float64{"auc": 0.875}, 4)
	must(t, err)
	b.await(`text("#figures").toLowerCase().includes("evaluated auc") && text("#rounds").includes("0.875")`)
	if history := hub.Verb("history", "--job=j").Output(); !strings.Contains(history, "EVALUATION") || !strings.Contains(history, "auc=0.875") {
		t.Errorf("the history is:\n%s", history)
	}

	must(t, job.Keep(ctx, 1))
	_, err = job.Average(ctx, model(2), 1)
	must(t, err)
	out := filepath.Join(t.TempDir(), "out")
	hub.Verb("model", "--job=j", "--round=1", "-o", out).Output()
	if got, err := weights.ReadFile(out); err != nil || got.Hash() != model(1).Hash() {
		t.Errorf("round 1 is %v, %v", got, err)
	}
}

var crowd = flag.Int("crowd", 25, "the number of members in a crowd, 25 or more")

func TestBrowserShowsACrowd(t *testing.T) {
	const trainers, rounds, late = 25, 1, 5
	members := *crowd
	nodes := []*node.Node{nettest.Start(t, node.Config{Static: true, Dir: t.TempDir()})}
	for len(nodes) < members {
		nodes = append(nodes, nettest.Start(t, node.Config{Static: true}))
	}
	for _, n := range nodes {
		must(t, federation.Serve(n))
	}
	links := nettest.Regular(members, 4, 1)
	for _, link := range links {
		nettest.Connect(t, nodes[link[0]], nodes[link[1]])
	}
	nettest.Converge(t, nodes, len(links))
	l, err := api.Listen("127.0.0.1:0")
	must(t, err)
	server, err := api.Serve(nodes[0], l, "test")
	must(t, err)
	defer server.Close()

	// All but a few trainers offer for one more round, which then waits for those.
	var trained, waiting errgroup.Group
	for i, n := range nodes[:trainers] {
		trained.Go(func() error {
			model := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{float32(i)})}}
			job, err := federation.Join(t.Context(), n, federation.Config{Name: "crowd", Peers: trainers}, model)
			for err == nil && job.Round() < rounds {
				_, err = job.Average(t.Context(), model, int64(100+i), federation.Metrics(map[string]float64{"loss": 1 / float64(1+job.Round())}))
			}
			if err == nil && i < trainers-late {
				waiting.Go(func() error { _, err := job.Average(t.Context(), model, 1); return err })
			}
			return err
		})
	}
	must(t, trained.Wait())
	t.Cleanup(func() { _ = waiting.Wait() }) // they end with the test's context

	url, err := api.DashboardURL(nodes[0].Dir())
	must(t, err)
	b := openTab(t, url)
	b.await(`text("#network-size") === "%d members, %d links" && text("#waiting").includes("%d of %d")`, members, len(links), trainers-late, trainers)
	b.await(`count("#nodes .training") === %d && count("#members tr") === %d && count("#round-detail li") === %d`, late, members, trainers)
	b.look("crowd")
	const overlaps = `const marks = [...document.querySelectorAll("#nodes .mark")].map((e) => e.getBoundingClientRect());
		marks.filter((a) => marks.some((b) => a !== b && Math.hypot(a.x - b.x, a.y - b.y) < a.width)).length`
	if n := eval[int](b, overlaps); n > 0 {
		t.Errorf("%d members overlap in the graph", n)
	}
	b.do(chromedp.SendKeys(chromedp.CSS("#filter"), "training"))
	b.await(`count("#members tr") === %d`, late)
}
