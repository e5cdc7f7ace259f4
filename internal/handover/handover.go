// Package handover is how a member that does not train, such as a hub, learns what only
// trainers know of a job. It may ask one at any time. And a trainer that is about to stop
// tells its neighbors, and waits while they take what they want to keep.
//
// What a status holds is left to package federation, and what is kept to package hub.
package handover

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

// Command takes a job's name as its argument, and returns an Account as JSON.
const Command = "p2pnode/account"

const (
	version = 1
	// stream carries a job's name in a frame, and back a byte for each pulse until the
	// neighbor has all that it wants.
	stream   = "p2pnode/handover"
	pulse    = 500 * time.Millisecond
	silence  = 4 * pulse
	maxWait  = 2 * time.Minute
	maxFrame = 1 << 10
	// maxAtOnce bounds the handovers that a peer takes at a time.
	maxAtOnce = 64
)

// Account is one peer's word on a job.
type Account[Status any] struct {
	Version int    `json:"version"`
	Known   bool   `json:"known"`
	JobID   string `json:"job_id"`
	Status  Status `json:"status"`
	// ModelBytes is the size of the model, or 0 if no other peer may have it.
	ModelBytes int64 `json:"model_bytes"`
}

// Job is one that a peer has had a part in since it started. Its Trainers need no telling.
type Job struct {
	Name     string
	Trainers []peer.ID
}

type closer func()

func (c closer) Close() error {
	c()
	return nil
}

// Offer has a node give accounts, and hand its jobs over as it closes. That comes before
// the end of whatever has been attached to it so far. Only the first call counts.
func Offer[Status any](n *node.Node, account func(job string) Account[Status], jobs func() []Job) error {
	_, err := n.Attach(Command, func() (io.Closer, error) {
		return closer(func() { handOver(n, jobs()) }), n.Register(commands.Func(Command, func(_ context.Context, m commands.Message) ([]byte, error) {
			if len(m.Args) != 1 {
				return nil, errors.New("give one argument, the job's name")
			}
			a := account(m.Args[0])
			a.Version = version
			return json.Marshal(a)
		}))
	})
	return err
}

// Ask gets a member's account of a job that it knows.
func Ask[Status any](ctx context.Context, n *node.Node, whom peer.ID, job string) (a Account[Status], err error) {
	data, err := n.Call(ctx, whom, commands.Message{Command: Command, Args: []string{job}})
	if err == nil {
		err = json.Unmarshal(data, &a)
	}
	if err == nil && (a.Version != version || !a.Known) {
		err = fmt.Errorf("%s has no account of job %q that this peer can read", whom, job)
	}
	return a, err
}

func handOver(n *node.Node, jobs []Job) {
	ctx, cancel := context.WithTimeout(context.Background(), maxWait)
	defer cancel()
	defer time.AfterFunc(silence+pulse, func() {
		n.Logger().Info().Msg("waiting for a neighbor to take its copy of the job before leaving")
	}).Stop()
	var told sync.WaitGroup
	for _, neighbor := range n.Neighbors() {
		told.Go(func() {
			for _, job := range jobs {
				if !slices.Contains(job.Trainers, neighbor) && tell(ctx, n, neighbor, job.Name) != nil {
					return // it keeps nothing, or is gone
				}
			}
		})
	}
	told.Wait()
}

func tell(ctx context.Context, n *node.Node, neighbor peer.ID, job string) error {
	opening, cancel := context.WithTimeout(ctx, silence)
	defer cancel()
	s, err := n.OpenStream(opening, neighbor, stream)
	if err != nil {
		return err
	}
	defer func() { _ = s.Reset() }() // nothing is left to deliver
	_ = s.SetDeadline(time.Now().Add(silence))
	for _, err = s.Write(codec.Frame(job)); err == nil; err = errors.Join(err, ctx.Err()) {
		_ = s.SetDeadline(time.Now().Add(silence))
		_, err = s.Read(make([]byte, 1))
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// Accept has take run when a neighbor is about to stop, which waits for it. A nil take
// ends that.
func Accept(n *node.Node, take func(from peer.ID, job string)) {
	if take == nil {
		n.HandleStream(stream, nil)
		return
	}
	turns := make(chan struct{}, maxAtOnce)
	n.HandleStream(stream, func(from peer.ID, s node.Stream) {
		defer s.Close()
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		default:
			return
		}
		var job string
		if _ = s.SetReadDeadline(time.Now().Add(silence)); codec.ReadFrame(s, maxFrame, &job) != nil {
			return
		}
		taken := make(chan struct{})
		go func() {
			defer close(taken)
			take(from, job)
		}()
		for pulses := time.Tick(pulse); ; {
			select {
			case <-taken:
				return
			case <-pulses:
				_ = s.SetWriteDeadline(time.Now().Add(pulse))
				_, _ = s.Write([]byte{0}) // if the neighbor has gone, another may serve
			}
		}
	})
}
