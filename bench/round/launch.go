//go:build unix

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	workVariable = "BENCH_WORK"
	warmUp       = 2
	// patience bounds one system's run at one size.
	patience = 20 * time.Minute
)

// work is what a worker finds, as JSON, in its environment. It prints a line with
// its address, reads a list of all the addresses, and prints a line at the end of
// each round. It exits when its standard input ends, and may first print one more
// line, with the memory to report. Any line may hold an error instead.
type work struct {
	System string `json:"system"`
	Rank   int    `json:"rank"`
	Peers  int    `json:"peers"`
	Values int    `json:"values"`
	Rounds int    `json:"rounds"`
	Dir    string `json:"dir"`
	// Dense has every value trained, and the first worker report the result's error.
	Dense bool `json:"dense"`
	// Profile is a file for the first worker's CPU profile.
	Profile string `json:"profile"`
	// The last worker sends itself Fault during round FaultIn.
	Fault   syscall.Signal `json:"fault"`
	FaultIn int            `json:"fault_in"`
	// FaultAt is the part of the round's model that it has by then.
	FaultAt float64 `json:"fault_at"`
}

func (w work) victim() bool { return w.Fault != 0 && w.Rank == w.Peers-1 }

// line is what a worker prints.
type line struct {
	Addr  string `json:"addr,omitempty"`
	Round int    `json:"round,omitempty"`
	Hash  string `json:"hash,omitempty"`
	// Sent counts the bytes so far, which over all workers are all that the system moved.
	Sent      int64    `json:"sent,omitempty"`
	Deviation *float64 `json:"deviation,omitempty"`
	// Version comes with the address, from a system that is not this repository's.
	Version string `json:"version,omitempty"`
	Memory  int64  `json:"memory,omitempty"`
	Error   string `json:"error,omitempty"`
}

type result struct {
	// times holds how long after the round before the last peer ended each round.
	times []time.Duration
	// cpu holds, for each run, the workers' user and system time over their whole
	// lives, divided by the rounds. Other work on the machine sways it less than times.
	cpu     []time.Duration
	memory  int64 // the largest of the workers' peaks, in bytes
	version string
	// sent is the mean of the bytes in a timed round, or 0 if the system does not tell.
	sent      int64
	deviation *float64
}

type worker struct {
	work
	cmd   *exec.Cmd
	stdin *os.File
	lines *json.Decoder
}

func startWorker(ctx context.Context, argv []string, w work) (*worker, error) {
	text, err := json.Marshal(w)
	if err != nil {
		return nil, err
	}
	p := &worker{work: w, cmd: exec.CommandContext(ctx, argv[0], argv[1:]...)}
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), workVariable+"="+string(text)), os.Stderr
	// A group of its own lets the worker's children be ended with it.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.cmd.Cancel = func() error { return syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) }
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	stdin, feed, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	p.cmd.Stdin, p.stdin, p.lines = stdin, feed, json.NewDecoder(stdout)
	return p, p.cmd.Start()
}

func (p *worker) read() (l line, err error) {
	if err = p.lines.Decode(&l); err == nil && l.Error != "" {
		err = errors.New(l.Error)
	}
	return l, err
}

// stop returns the peak memory that the worker reports, or else that of the
// largest among it and its children, and an error if its last words are one.
func (p *worker) stop() (peak int64, err error) {
	_ = p.stdin.Close()
	grace := 15 * time.Second
	if p.victim() {
		grace = 0
	}
	defer time.AfterFunc(grace, func() { _ = p.cmd.Cancel() }).Stop()
	last, _ := p.read()
	if last.Error != "" {
		err = fmt.Errorf("worker %d, after the last round: %s", p.Rank, last.Error)
	}
	_ = p.cmd.Wait()
	_ = p.cmd.Cancel()                                                   // its children
	peak = int64(p.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) //nolint:unconvert // 32 bits on some systems
	if runtime.GOOS != "darwin" {
		peak *= 1024
	}
	return cmp.Or(last.Memory, peak), err
}

func launch(ctx context.Context, argv []string, w work) (r result, err error) {
	dir, err := os.MkdirTemp("", "p2pnode-bench-")
	if err != nil {
		return r, err
	}
	defer os.RemoveAll(dir)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var workers []*worker
	var mu sync.Mutex
	defer func() {
		if err != nil {
			cancel()
		}
		var stopping sync.WaitGroup
		var cpu time.Duration
		for _, p := range workers {
			stopping.Go(func() {
				peak, late := p.stop()
				mu.Lock()
				defer mu.Unlock()
				r.memory, err = max(r.memory, peak), cmp.Or(err, late)
				cpu += p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
			})
		}
		stopping.Wait()
		r.cpu = []time.Duration{cpu / time.Duration(w.Rounds)}
	}()

	for w.Rank = range w.Peers {
		w.Dir = filepath.Join(dir, fmt.Sprint(w.Rank))
		p, err := startWorker(ctx, argv, w)
		if err != nil {
			return r, err
		}
		workers = append(workers, p)
	}
	addrs := make([]string, w.Peers)
	for i, p := range workers {
		l, err := p.read()
		if err != nil {
			return r, fmt.Errorf("worker %d gave no address: %w", i, err)
		}
		addrs[i], r.version = l.Addr, l.Version
	}

	ends, hashes := make([]time.Time, w.Rounds+1), map[int]string{}
	sent := make([]int64, w.Rounds+1)
	ends[0] = time.Now()
	follow := func(p *worker) error {
		if err := json.NewEncoder(p.stdin).Encode(addrs); err != nil {
			return err
		}
		for round := 1; round <= w.Rounds && !p.victim(); round++ {
			l, err := p.read()
			if err != nil {
				return fmt.Errorf("worker %d ended in round %d: %w", p.Rank, round, err)
			}
			mu.Lock()
			other, seen := hashes[round]
			ends[round], hashes[round] = time.Now(), l.Hash
			sent[round], r.deviation = sent[round]+l.Sent, cmp.Or(l.Deviation, r.deviation)
			mu.Unlock()
			if l.Round != round || seen && other != l.Hash {
				return fmt.Errorf("worker %d has round %d with hash %q, where round %d has %q", p.Rank, l.Round, l.Hash, round, other)
			}
		}
		return nil
	}
	group, failed := errgroup.WithContext(ctx)
	for _, p := range workers {
		group.Go(func() error {
			defer context.AfterFunc(failed, cancel)()
			return follow(p)
		})
	}
	if err := group.Wait(); err != nil {
		return r, err
	}
	for round := range w.Rounds {
		r.times = append(r.times, ends[round+1].Sub(ends[round]))
	}
	if w.Rounds > warmUp {
		r.sent = (sent[w.Rounds] - sent[warmUp]) / int64(w.Rounds-warmUp)
	}
	return r, nil
}
