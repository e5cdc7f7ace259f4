package federation

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/multiformats/go-multiaddr"

	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

const (
	childVariable = "FEDERATION_TEST_CHILD"
	childValues   = 1 << 19
)

// hookedFolder calls write before each write to a file.
type hookedFolder struct {
	store.Folder
	write func(size int) error
}

type hookedDraft struct {
	store.Draft
	write func(int) error
}

func (f hookedFolder) Create() (store.Draft, error) {
	d, err := f.Folder.Create()
	return hookedDraft{d, f.write}, err
}

func (d hookedDraft) WriteAt(p []byte, at int64) (int, error) {
	if err := d.write(len(p)); err != nil {
		return 0, err
	}
	return d.Draft.WriteAt(p, at)
}

type childConfig struct {
	Dir       string
	Bootstrap []string
	Rounds    int
	// StopIn is a round in which the child stops for good half way through
	// writing its checkpoint, and says so.
	StopIn int
	// StopAt, if set, is another point of that round.
	StopAt string
	// Secure is the job's setting. Tap, if set, is a folder that gets a copy of each stream
	// that the child opens and of what it sends in sums, and keeps it from making more links.
	Secure bool
	Tap    string
}

type childLine struct {
	Addr    string
	Stopped bool
	Result  Result
	Total   int64
}

// childMain is a trainer in a process of its own, which a test can kill.
func childMain() {
	var cfg childConfig
	check := func(err error) {
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	check(json.Unmarshal([]byte(os.Getenv(childVariable)), &cfg))
	orders := make(chan sumOrder)
	go func() {
		var order sumOrder
		for in := json.NewDecoder(os.Stdin); in.Decode(&order) == nil; { // ends with the test
			orders <- order
		}
		os.Exit(0)
	}()
	ctx, out := context.Background(), json.NewEncoder(os.Stdout)
	n, err := node.New(ctx, node.Config{Dir: cfg.Dir, Bootstrap: cfg.Bootstrap, Static: cfg.Tap != ""})
	check(err)
	var armed atomic.Bool
	var pieces atomic.Int32
	env := service.Default(n)
	env.Folder = func(dir string) store.Folder {
		return hookedFolder{store.Dir(dir), func(size int) error {
			if armed.Load() && cfg.StopAt == "" && size >= codec.Block && pieces.Add(1) == 2 {
				check(out.Encode(childLine{Stopped: true}))
				select {}
			}
			return nil
		}}
	}
	if cfg.StopAt != "" {
		stopAt(cfg.StopAt, &env, &armed, sync.OnceFunc(func() {
			check(out.Encode(childLine{Stopped: true}))
			select {}
		}))
	}
	if cfg.Tap != "" {
		copyStreams(&env, cfg.Tap)
		copySums(&env, cfg.Tap)
	}
	_, err = service.Attach(n, env)
	check(err)
	check(out.Encode(childLine{Addr: n.Addrs()[0].String()}))
	p := &testPeer{Node: n}
	p.job, err = Join(ctx, n, Config{Name: "j", Peers: 3, Secure: cfg.Secure}, filled(childValues, 0))
	check(err)
	check(out.Encode(childLine{Result: Result{Manifest: p.job.Manifest()}}))
	for p.job.Round() < cfg.Rounds {
		armed.Store(p.job.Round()+1 == cfg.StopIn)
		r, err := p.average(ctx)
		check(err)
		check(out.Encode(childLine{Result: r}))
	}
	for order := range orders {
		total, err := order.run(ctx, p.job)
		check(err)
		check(out.Encode(childLine{Total: countOf(total)}))
	}
}

type child struct {
	t    *testing.T
	cmd  *exec.Cmd
	in   *json.Encoder
	out  *json.Decoder
	addr string
}

func startChild(t *testing.T, cfg childConfig) *child {
	t.Helper()
	text, _ := json.Marshal(cfg)
	c := &child{t: t, cmd: exec.CommandContext(nettest.Context(t), os.Args[0])}
	c.cmd.Env, c.cmd.Stderr = append(os.Environ(), childVariable+"="+string(text)), os.Stderr
	stdin, _ := c.cmd.StdinPipe()
	stdout, _ := c.cmd.StdoutPipe()
	if err := c.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.kill)
	c.in, c.out = json.NewEncoder(stdin), json.NewDecoder(bufio.NewReader(stdout))
	c.addr = c.until(func(l childLine) bool { return l.Addr != "" }).Addr
	return c
}

func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func (c *child) until(done func(childLine) bool) childLine {
	c.t.Helper()
	for {
		var line struct {
			childLine
			Result struct{ Manifest }
		}
		if err := c.out.Decode(&line); err != nil {
			c.t.Fatalf("the child ended: %v", err)
		}
		if line.childLine.Result.Manifest = line.Result.Manifest; done(line.childLine) {
			return line.childLine
		}
	}
}

func (c *child) round(n int) Manifest {
	c.t.Helper()
	return c.until(func(l childLine) bool { return l.Result.Job != "" && l.Result.Round >= n }).Result.Manifest
}

func TestEveryPeerIsKilledOneWhileWriting(t *testing.T) {
	t.Parallel()
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	first := startChild(t, childConfig{Dir: dirs[0], Rounds: 3})
	children := []*child{first,
		startChild(t, childConfig{Dir: dirs[1], Bootstrap: []string{first.addr}, Rounds: 3}),
		startChild(t, childConfig{Dir: dirs[2], Bootstrap: []string{first.addr}, Rounds: 3, StopIn: 3})}
	children[2].until(func(l childLine) bool { return l.Stopped })
	last := first.round(3)
	for _, c := range children {
		c.kill()
	}
	if drafts, _ := filepath.Glob(filepath.Join(dirs[2], "jobs", "*", "*.tmp")); len(drafts) == 0 {
		t.Fatal("no checkpoint was half written")
	}

	// The bootstrap stays away, and the others find each other by themselves.
	children = []*child{startChild(t, childConfig{Dir: dirs[1], Rounds: 5}), startChild(t, childConfig{Dir: dirs[2], Rounds: 5})}
	a, b := children[0].round(5), children[1].round(5)
	if a.Hash != b.Hash || a.JobID != last.JobID {
		t.Fatalf("after the restart: %+v and %+v", a, b)
	}
	observer := startPeer(t, 3, node.Config{})
	if err := observer.Connect(t.Context(), multiaddr.StringCast(children[1].addr)); err != nil {
		t.Fatal(err)
	}
	var history []Manifest
	nettest.Eventually(t, "the history", func() bool {
		history, _ = History(t.Context(), observer.Node, "j")
		return len(history) == 6
	})
	if !slices.Equal(history[3].Contributors, last.Contributors) || len(last.Contributors) != 3 {
		t.Fatalf("round 3 was %+v, and is now %+v", last, history[3])
	}
}

func TestAPeerRestartsAtOnceUnderItsIdentity(t *testing.T) {
	t.Parallel()
	peers := []*testPeer{startPeer(t, 0, node.Config{}), startPeer(t, 1, node.Config{})}
	nettest.Connect(t, peers[0].Node, peers[1].Node)
	cfg := childConfig{Dir: t.TempDir(), Bootstrap: []string{peers[0].Addrs()[0].String()}, Rounds: 1 << 30}
	c := startChild(t, cfg)
	join(t, peers, Config{Name: "j", Peers: 3}, filled(childValues, 0))
	c.round(0)
	for range 3 {
		c.kill()
		c = startChild(t, cfg)
		// The old process may have left its update in one more round.
		step(t, peers)
		r := step(t, peers)
		for len(r.Contributors) < 3 {
			r = step(t, peers)
		}
		if got := c.round(r.Round); len(r.Contributors) != 3 || len(r.Roster) != 3 || got.Hash != r.Hash {
			t.Fatalf("the restarted peer has %+v, and the others %+v", got, r.Manifest)
		}
	}
}
