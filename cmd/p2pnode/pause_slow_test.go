//go:build slow && unix

package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// A busyTrainer averages through one peer without end, and keeps the last manifest.
type busyTrainer struct {
	mu   sync.Mutex
	last federation.Manifest
}

func (b *busyTrainer) round() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last.Round
}

func (b *busyTrainer) run(ctx context.Context, c *api.Client, cfg federation.Config, update []byte) error {
	for {
		offer := api.Offer{Config: cfg, Update: api.File{Data: bytes.NewReader(update), Size: int64(len(update))}, Samples: 1}
		report, err := c.Average(ctx, offer, io.Discard)
		if err == nil {
			err = c.Confirm(ctx, report)
		}
		if err != nil {
			return err
		}
		b.mu.Lock()
		last, m := b.last, report.Manifest
		b.last = m
		b.mu.Unlock()
		if last.Round > 0 && (m.JobID != last.JobID || m.Round <= last.Round) {
			return fmt.Errorf("after round %d of job ID %s came round %d of %s", last.Round, last.JobID, m.Round, m.JobID)
		}
	}
}

// beginRequest leaves a request to p half sent, as a pause may find one. end wants its answer.
func beginRequest(t *testing.T, p *proctest.Peer) (end func()) {
	t.Helper()
	file := decoded[struct{ URL string }](t, string(bytesOf(t, filepath.Join(p.Dir, "api.json"))))
	addr := strings.TrimPrefix(file.URL, "http://")
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\n")
	return func() {
		p.Status() // by now the peer has seen what time it is
		fmt.Fprintf(conn, "Host: %s\r\nConnection: close\r\n\r\n", addr)
		if reply, err := io.ReadAll(conn); !bytes.HasPrefix(reply, []byte("HTTP/1.1 200")) {
			t.Errorf("a request that the pause had cut in two got %q (%v)", reply, err)
		}
	}
}

func TestEveryJobGoesOnAfterAllPeersWerePausedForOverAMinute(t *testing.T) {
	const jobs, pause = 8, 63 * time.Second
	peers, update := startStatic(t, 4, asMesh), bytesOf(t, savedModel(t, f32s(1)))
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	trainers := make([]busyTrainer, jobs*len(peers))
	for i := range trainers {
		cfg := federation.Config{Name: fmt.Sprint("job-", i%jobs), Peers: len(peers)}
		running.Go(func() {
			if err := trainers[i].run(ctx, peers[i/jobs].Client, cfg, update); ctx.Err() == nil {
				t.Errorf("%s on peer %d: %v", cfg.Name, i/jobs, err)
			}
		})
	}
	awaitRounds := func(more int) {
		var wanted []int
		for i := range trainers {
			wanted = append(wanted, trainers[i].round()+more)
		}
		for i, want := range wanted {
			proctest.Eventually(t, fmt.Sprintf("trainer %d has round %d", i, want), func() bool { return t.Failed() || trainers[i].round() >= want })
		}
	}
	signalAll := func(s syscall.Signal) {
		for _, p := range peers {
			if err := p.Signal(s); err != nil {
				t.Fatal(err)
			}
		}
	}
	endRequest := beginRequest(t, peers[0])
	awaitRounds(3)
	signalAll(syscall.SIGSTOP)
	time.Sleep(pause) // the fault itself
	signalAll(syscall.SIGCONT)
	endRequest()
	awaitRounds(3)
}
