package link

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"

	"github.com/p2pnode/p2pnode/internal/transport"
	"github.com/p2pnode/p2pnode/internal/wire"
)

// Linger is how long a goodbye may take before the connection is closed anyway.
const Linger = time.Second

// maxFrameRate is how many frames a second are read from one link. The rest wait.
const maxFrameRate = 50_000

// Link is the stream to one neighbor. Nothing that queues a frame ever blocks:
// the origins' credit bounds the queues.
type Link struct {
	Peer     peer.ID
	Instance uint64 // of the neighbor's process
	Conn     network.Conn
	Started  time.Time
	Punched  bool // the connection came of hole punching

	host     *transport.Host
	received func() uint64 // bytes of Conn
	counters *Counters
	stream   network.Stream
	read     atomic.Uint64 // bytes of stream

	wake   chan struct{}
	ending chan struct{} // closed by Part or Drop
	done   chan struct{}

	mu       sync.Mutex
	out      outbox
	ackTimer *time.Timer
	pulse    pulse
	holding  uint64 // copies read and not yet answered
	reason   string // why the link ends; empty until then
	bye      *wire.Goodbye
}

// New wraps a stream whose handshake is done. theirs is the neighbor's Hello.
func New(cfg Config, s network.Stream, theirs *wire.Hello) *Link {
	return &Link{
		Peer:     s.Conn().RemotePeer(),
		Instance: theirs.Instance,
		Conn:     s.Conn(),
		Started:  time.Now(),
		host:     cfg.Host,
		received: cfg.Host.Receiver(s.Conn()),
		counters: cfg.Counters,
		stream:   s,
		wake:     make(chan struct{}, 1),
		ending:   make(chan struct{}),
		done:     make(chan struct{}),
		pulse:    newPulse(cfg.Liveness, theirs.LivenessMs),
	}
}

// Heard reports whether the neighbor has used the link, and so has it too.
func (l *Link) Heard() bool { return l.read.Load() > 0 }

// Done is closed once the connection is.
func (l *Link) Done() <-chan struct{} { return l.done }

// Drop ends the link at once.
func (l *Link) Drop(reason string) { l.end(reason, nil) }

// Part ends the link after the urgent frames and a goodbye have gone out.
func (l *Link) Part(bye *wire.Goodbye) { l.end(bye.Reason, bye) }

func (l *Link) end(reason string, bye *wire.Goodbye) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.endLocked(reason, bye)
}

func (l *Link) endLocked(reason string, bye *wire.Goodbye) {
	if l.reason == "" {
		l.reason, l.bye = reason, bye
		close(l.ending)
	}
}

// Serve runs the link until it ends. It calls ended once, before it closes the
// connection, with the neighbor's goodbye if there was one.
func (l *Link) Serve(h Handler, ended func(reason string, theirs *wire.Goodbye)) {
	defer close(l.done)
	var (
		wg     sync.WaitGroup
		theirs atomic.Pointer[wire.Goodbye]
		eof    = make(chan struct{})
	)
	wg.Go(l.writeLoop)
	wg.Go(func() {
		defer close(eof)
		bye, err := l.readLoop(h)
		theirs.Store(bye)
		if errors.Is(err, wire.ErrMalformed) {
			l.counters.Dropped.Add(1)
			l.Drop(fmt.Sprintf("it sent a %v", err))
		} else {
			l.Drop("the connection was lost")
		}
	})
	<-l.ending
	if l.bye != nil {
		// The neighbor hangs up when it has read the goodbye. To close first would
		// reset the connection, and throw away what it has not read.
		select {
		case <-eof:
		case <-time.After(Linger):
		}
	}
	ended(l.reason, theirs.Load())
	l.host.Hangup(l.Conn)
	wg.Wait()
}

func (l *Link) readLoop(h Handler) (*wire.Goodbye, error) {
	r := bufio.NewReaderSize(countingReader{l.stream, &l.read}, 16<<10)
	pace := rate.NewLimiter(maxFrameRate, maxFrameRate)
	for {
		if wait := pace.Reserve().Delay(); wait > time.Millisecond {
			time.Sleep(wait)
		}
		f := new(wire.Frame)
		if err := wire.Read(r, f, wire.MaxFrame); err != nil {
			return nil, err
		}
		if bye := f.GetGoodbye(); bye != nil {
			return bye, nil
		}
		l.mu.Lock()
		switch f := f.Kind.(type) {
		case *wire.Frame_Heartbeat:
			l.pulse.report(f.Heartbeat)
		case *wire.Frame_Copy:
			l.holding++
		case *wire.Frame_Acks:
			l.pulse.answers += uint64(countAcks(f.Acks))
		}
		l.mu.Unlock()
		if err := h.Frame(l, f); err != nil {
			return nil, err
		}
	}
}

// writeLoop sends whatever has gathered since its last write, so a lone frame
// leaves at once and a burst leaves in few writes. It leaves a failed write to
// the reader, which may still have a goodbye to read.
func (l *Link) writeLoop() {
	var frames []*wire.Frame
	var sent position
	for {
		l.mu.Lock()
		l.pulse.sent = sent
		frames = l.out.take(frames[:0])
		last := l.reason != ""
		if l.bye != nil {
			frames = append(frames, &wire.Frame{Kind: &wire.Frame_Goodbye{Goodbye: l.bye}})
		}
		l.mu.Unlock()
		if len(frames) > 0 && l.write(frames, &sent) != nil || last {
			return
		}
		if clear(frames); len(frames) == 0 {
			select {
			case <-l.wake:
			case <-l.ending:
			}
		}
	}
}

// batches holds the buffers that frames are encoded in, so that an idle link has none.
var batches = sync.Pool{New: func() any { return new([]byte) }}

func (l *Link) write(frames []*wire.Frame, sent *position) (err error) {
	pooled := batches.Get().(*[]byte)
	buf := (*pooled)[:0]
	for i, f := range frames {
		before := len(buf)
		if buf, err = wire.Append(buf, f); err != nil {
			l.Drop(fmt.Sprintf("a frame could not be encoded: %v", err))
			return err
		}
		if f.GetReady() == nil { // which the neighbor reads before it starts to count
			sent.bytes += uint64(len(buf) - before)
		}
		if f.GetCopy() != nil {
			sent.copies++
		}
		if len(buf) >= batchSize || i == len(frames)-1 {
			if _, err := l.stream.Write(buf); err != nil {
				return err // the stream may still hold buf
			}
			buf = buf[:0]
		}
	}
	*pooled = buf
	batches.Put(pooled)
	return nil
}

// Beat is called once each BeatInterval. It sends heartbeats, and drops a
// neighbor that has gone silent, or has stopped reading or answering.
func (l *Link) Beat(view uint64, starved bool) {
	read, received := l.read.Load(), l.received()
	l.queue(func(o *outbox) {
		due, fault := l.pulse.beat(read+received, starved)
		if fault != "" {
			l.endLocked(fault, nil)
		} else if due {
			o.heartbeat = &wire.Heartbeat{Read: read, Received: received, View: view, Holding: l.holding}
		}
	})
}

type countingReader struct {
	io.Reader
	total *atomic.Uint64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.total.Add(uint64(n))
	return n, err
}
