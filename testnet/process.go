package testnet

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/p2pnode/p2pnode/internal/learner"
)

var invitation = regexp.MustCompile(`^others join with: .*--bootstrap (\S+)`)

// A process is one life of a peer.
type process struct {
	index  int
	args   []string
	cmd    *exec.Cmd
	stdin  io.Closer
	addr   chan string
	doomed bool // the testnet has asked for its end

	exited    chan struct{} // the fields below can be read once it is closed
	err       error
	lastError string
}

// An event is one thing that a process did. Just one of the other fields is set.
type event struct {
	from    *process
	result  []byte // a line of standard output
	round   *learner.Round
	warning string
	step    string // of a study
	exited  bool
}

// spawn starts a process that cannot outlive this one: it stops when its
// standard input closes, and on Linux the kernel kills it even if it is frozen.
func (n *network) spawn(index int, args []string) (*process, error) {
	log, err := os.OpenFile(n.peerDir(index)+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	p := &process{index: index, args: args, cmd: exec.Command(n.Binary, args...), addr: make(chan string, 1), exited: make(chan struct{})}
	p.cmd.SysProcAttr = attributes()
	// The variables were meant for the testnet, which passes on what applies.
	p.cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "P2PNODE_") && !strings.HasPrefix(v, "P2PNODE_LOG_LEVEL=debug")
	})
	started := make(chan error)
	go func() {
		// The kernel ties the child to this thread, not to the process.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer log.Close()
		stdout, stderr, err := p.start()
		if started <- err; err != nil {
			return
		}
		var readers sync.WaitGroup
		readers.Go(func() { eachLine(stdout, func(line []byte) { n.send(event{from: p, result: line}) }) })
		readers.Go(func() { eachLine(io.TeeReader(stderr, log), func(line []byte) { n.readLog(p, line) }) })
		readers.Wait()
		p.err = p.cmd.Wait()
		close(p.exited)
		n.send(event{from: p, exited: true})
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("cannot start peer %d: %w", index+1, err)
	}
	return p, nil
}

func (p *process) start() (stdout, stderr io.Reader, err error) {
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, nil, err
	}
	if stdout, err = p.cmd.StdoutPipe(); err != nil {
		return nil, nil, err
	}
	if stderr, err = p.cmd.StderrPipe(); err != nil {
		return nil, nil, err
	}
	return stdout, stderr, p.cmd.Start()
}

// eachLine drops a last line that a kill has cut short.
func eachLine(r io.Reader, use func([]byte)) {
	for lines := bufio.NewReader(r); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		use(line)
	}
}

func (n *network) readLog(p *process, line []byte) {
	var entry struct{ Level, Message, Job, Analysis string }
	if json.Unmarshal(line, &entry) != nil {
		if text := string(line); strings.HasPrefix(text, "panic:") || strings.HasPrefix(text, "fatal error:") {
			p.lastError = strings.TrimSpace(text)
		}
		return
	}
	var round learner.Round
	switch match := invitation.FindStringSubmatch(entry.Message); {
	case match != nil && len(p.addr) == 0:
		p.addr <- match[1]
	case entry.Message == learner.RoundMessage && json.Unmarshal(line, &round) == nil:
		n.send(event{from: p, round: &round})
	case entry.Level == "info" && strings.HasPrefix(entry.Message, "analysis "):
		n.send(event{from: p, step: entry.Message})
	case entry.Level == "warn" && entry.Job != "" && entry.Analysis == "": // the results say why one has failed
		n.send(event{from: p, warning: entry.Message})
	case entry.Level == "error":
		p.lastError = entry.Message
	}
}

func (n *network) send(e event) {
	select {
	case n.events <- e:
	case <-n.closed:
	}
}

// stop asks the peer to say its goodbyes and exit.
func (p *process) stop() {
	p.doomed = true
	_ = p.stdin.Close()     // fails if it has exited
	_ = thaw(p.cmd.Process) // likewise
}

func (p *process) kill() {
	p.doomed = true
	_ = p.cmd.Process.Kill() // fails if it has exited
}

func (p *process) failure() error {
	return fmt.Errorf("peer %d ended (%v): %s", p.index+1, p.cmd.ProcessState, cmp.Or(p.lastError, "see its log"))
}
