package transport

import (
	"context"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
)

// Yamux sends frames in the order in which they are written, and takes a whole window from
// each stream at once. On a thin line, seconds of weights would so lie ahead of each vote
// and heartbeat. So would the updates of the other direction's windows, and the two
// directions would take turns. Weights therefore wait with their writer while the line is busy.
const (
	// maxBacklog is the bytes in yamux's queue from which a large write waits.
	maxBacklog = 128 << 10
	// maxUnsent is the same for the system's buffer, besides what is on the line.
	maxUnsent = 128 << 10
	// recheck is how soon a write that waits sees a deadline or a reset.
	recheck = 50 * time.Millisecond

	yamuxHeader, yamuxData = 12, 0
)

// backlog is a connection under yamux, which counts what that has yet to write to it.
type backlog struct {
	net.Conn
	bytes atomic.Int64

	mu sync.Mutex
	// waiting has a channel for each write that waits, in their order.
	waiting []chan struct{}
}

func (b *backlog) Write(frame []byte) (int, error) {
	n, err := b.Conn.Write(frame)
	if len(frame) > yamuxHeader && frame[1] == yamuxData {
		b.bytes.Add(int64(yamuxHeader - len(frame)))
		b.mu.Lock()
		defer b.mu.Unlock()
		b.wakeFirst()
	}
	return n, err
}

// wakeFirst needs mu.
func (b *backlog) wakeFirst() {
	if len(b.waiting) > 0 {
		select {
		case b.waiting[0] <- struct{}{}:
		default:
		}
	}
}

// admits reports whether there is room for the write that waits on turn, which it lines up if not.
func (b *backlog) admits(turn chan struct{}) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes.Load() < maxBacklog && (len(b.waiting) == 0 || b.waiting[0] == turn) {
		return true
	}
	if !slices.Contains(b.waiting, turn) {
		b.waiting = append(b.waiting, turn)
	}
	return false
}

func (b *backlog) leave(turn chan struct{}) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(other chan struct{}) bool { return other == turn })
	b.wakeFirst()
}

// patientConn gives streams that mind its backlog.
type patientConn struct {
	network.MuxedConn
	backlog *backlog
}

func (c patientConn) OpenStream(ctx context.Context) (network.MuxedStream, error) {
	return c.wrap(c.MuxedConn.OpenStream(ctx))
}

func (c patientConn) AcceptStream() (network.MuxedStream, error) {
	return c.wrap(c.MuxedConn.AcceptStream())
}

func (c patientConn) wrap(s network.MuxedStream, err error) (network.MuxedStream, error) {
	if err != nil {
		return nil, err
	}
	return &patientStream{MuxedStream: s, conn: c}, nil
}

type patientStream struct {
	network.MuxedStream
	conn     patientConn
	deadline atomic.Pointer[time.Time]
	reset    atomic.Bool
}

func (s *patientStream) Write(p []byte) (written int, err error) {
	for part := range slices.Chunk(p, maxFrame-yamuxHeader) {
		if len(p) > tlsRecord {
			if err := s.awaitRoom(); err != nil {
				return written, err
			}
		}
		n, err := s.MuxedStream.Write(part)
		s.conn.backlog.bytes.Add(int64(n))
		if written += n; err != nil {
			return written, err
		}
	}
	return written, nil
}

// awaitRoom also returns if the stream has ended, which the write then tells.
func (s *patientStream) awaitRoom() error {
	turn := make(chan struct{}, 1)
	defer s.conn.backlog.leave(turn)
	for {
		if s.conn.backlog.admits(turn) || s.reset.Load() || s.conn.IsClosed() {
			return nil
		}
		if at := s.deadline.Load(); at != nil && !at.IsZero() && time.Now().After(*at) {
			return os.ErrDeadlineExceeded
		}
		select {
		case <-turn:
		case <-time.After(recheck):
		}
	}
}

func (s *patientStream) SetDeadline(at time.Time) error {
	s.deadline.Store(&at)
	return s.MuxedStream.SetDeadline(at)
}

func (s *patientStream) SetWriteDeadline(at time.Time) error {
	s.deadline.Store(&at)
	return s.MuxedStream.SetWriteDeadline(at)
}

func (s *patientStream) Reset() error {
	s.reset.Store(true)
	return s.MuxedStream.Reset()
}

func (s *patientStream) ResetWithError(code network.StreamErrorCode) error {
	s.reset.Store(true)
	return s.MuxedStream.ResetWithError(code)
}
