// Package proctest runs the real p2pnode program for tests. Each test has a
// data folder of its own, sees none of the user's P2PNODE_ variables, and
// leaves no process behind.
package proctest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/api"
)

// patience is generous, since tests must pass on a loaded machine.
const patience = 2 * time.Minute

// build puts the program beside the test binary, where go test cleans up.
var build = sync.OnceValues(func() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	path := filepath.Join(filepath.Dir(self), "p2pnode")
	if runtime.GOOS == "windows" {
		path += ".exe"
	}
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", path, "github.com/p2pnode/p2pnode/cmd/p2pnode").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return path, nil
})

// Binary builds p2pnode, once for each test process, and returns its path.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatalf("building p2pnode: %v", err)
	}
	return path
}

var dataFolders sync.Map // testing.TB to string

// Command prepares a run of p2pnode, for tests that set its environment or
// input before they Launch it.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	folder, ok := dataFolders.Load(t)
	if !ok {
		folder, _ = dataFolders.LoadOrStore(t, t.TempDir())
		t.Cleanup(func() { dataFolders.Delete(t) })
	}
	cmd := exec.Command(Binary(t), args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "P2PNODE_") })
	cmd.Env = append(cmd.Env, fmt.Sprint("XDG_DATA_HOME=", folder))
	return cmd
}

// Process is a run of p2pnode. It is killed when the test ends, and its log is
// shown if the test has failed.
type Process struct {
	*os.Process
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr buffer
	exited         chan struct{}
}

// Launch starts a Command.
func Launch(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	p.Process = cmd.Process
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.Kill()
		<-p.exited
		if t.Failed() && p.Stderr() != "" {
			t.Logf("p2pnode %s:\n%s", strings.Join(cmd.Args[1:], " "), p.Stderr())
		}
	})
	return p
}

// Spawn starts p2pnode with these arguments.
func Spawn(t testing.TB, args ...string) *Process {
	t.Helper()
	return Launch(t, Command(t, args...))
}

// Run runs p2pnode, requires that it succeeds, and returns its standard output.
func Run(t testing.TB, args ...string) string {
	t.Helper()
	return Spawn(t, args...).Output()
}

// Stdout is the standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is the standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Exited is closed at the end, for a benchmark that may take longer than Wait allows.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Wait waits for the end, and returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("p2pnode %v has not ended in %v", p.cmd.Args[1:], patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Output waits for the end, requires success, and returns the standard output.
func (p *Process) Output() string {
	p.t.Helper()
	if status := p.Wait(); status != 0 {
		p.t.Fatalf("p2pnode %v: exit status %d", p.cmd.Args[1:], status)
	}
	return p.Stdout()
}

// Await waits until the process has printed text, on either stream.
func (p *Process) Await(text string) {
	p.t.Helper()
	p.while(fmt.Sprintf("it prints %q", text), func() bool {
		return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
	})
}

// while is Eventually, but gives up when the process ends.
func (p *Process) while(what string, cond func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		select {
		case <-p.exited:
			if !cond() {
				p.t.Fatalf("p2pnode %v ended before %s", p.cmd.Args[1:], what)
			}
			return true
		default:
			return cond()
		}
	})
}

// Peer is a running peer.
type Peer struct {
	*Process
	api.Identity
	Client *api.Client
}

// Start runs a peer, in a new folder unless args name one with --dir, and
// returns once its API answers.
func Start(t testing.TB, args ...string) *Peer {
	t.Helper()
	return StartProgram(t, Binary(t), args...)
}

// StartProgram is Start with another build of p2pnode.
func StartProgram(t testing.TB, program string, args ...string) *Peer {
	t.Helper()
	if !slices.Contains(args, "--dir") {
		args = append([]string{"--dir", t.TempDir()}, args...)
	}
	dir := args[slices.Index(args, "--dir")+1]
	cmd := Command(t, append([]string{"--stop-with-stdin"}, args...)...)
	cmd.Path = program
	// The pipe closes even if this process is killed, and that stops the peer.
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	p := &Peer{Process: Launch(t, cmd)}
	p.while("its API answers", func() bool {
		var err error
		if p.Client, err = api.Dial(t.Context(), dir); err != nil && !errors.Is(err, api.ErrNotRunning) {
			t.Fatal(err)
		}
		return err == nil
	})
	t.Cleanup(p.Client.Close)
	p.Identity = p.Client.Identity()
	return p
}

// Addr is the address to bootstrap from.
func (p *Peer) Addr() string { return p.Addrs[0] }

// Status asks the peer for its status.
func (p *Peer) Status() api.Status {
	p.t.Helper()
	status, err := p.Client.Status(p.t.Context())
	if err != nil {
		p.t.Fatal(err)
	}
	return status
}

// Verb starts a verb that talks to this peer.
func (p *Peer) Verb(verb string, args ...string) *Process {
	p.t.Helper()
	return Spawn(p.t, append([]string{verb, "--dir=" + p.Dir}, args...)...)
}

// Eventually waits until cond holds.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}
