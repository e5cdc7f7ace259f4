// Package fetch copies manifests and blobs from a peer that stores them, through
// the peers between if it is no neighbor. Choosing the peer is left to the caller.
package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/tunnel"
	"github.com/p2pnode/p2pnode/node"
)

const (
	maxRequest = 256 << 10
	maxReply   = round.MaxHistoryBytes + 5<<20
	bufferSize = 256 << 10
)

// Request opens a session. The holder answers with manifests, and keeps the
// checkpoint of the first until the session ends. The client then asks for blobs
// one at a time, each of which comes as a reply and Size bytes.
type Request struct {
	Job string `cbor:"1,keyasint"`
	// Path lists the peers still to pass through. The last is the holder.
	Path []peer.ID `cbor:"2,keyasint,omitempty"`
	// Count is the most manifests wanted. They run backward from Want, or if that
	// is zero from the holder's head, and stop before Have.
	Count int        `cbor:"3,keyasint,omitempty"`
	Want  codec.Hash `cbor:"4,keyasint,omitzero"`
	Have  codec.Hash `cbor:"5,keyasint,omitzero"`
	// Reader says what the client takes from a secure job.
	Reader Reader `cbor:"6,keyasint,omitempty"`
	// Round asks for that round in place of the head, if the holder has its model.
	Round *int `cbor:"7,keyasint,omitempty"`
	// Coming says that the holder may itself still be getting the blobs.
	Coming bool `cbor:"8,keyasint,omitempty"`
	// Helpers are neighbors that may store the blobs too. They, and the holder, send pieces.
	Helpers []peer.ID `cbor:"-"`
	// Rival, with Coming, is the path to a peer that stores them.
	Rival []peer.ID `cbor:"-"`
}

// wanted asks for a blob or, with a Size, for a piece of it.
type wanted struct {
	store.Blob
	From int64 `cbor:"3,keyasint,omitempty"`
	Size int64 `cbor:"4,keyasint,omitempty"`
}

// Reader is a kind of client. A secure job refuses one that says nothing of it.
type Reader uint8

// The readers.
const (
	// Onlooker gets the outlines of manifests, and no blob.
	Onlooker Reader = iota + 1
	// Trainer gets everything, through a tunnel, if the job admits it.
	Trainer
)

// ErrPrivate means that a peer which does not train has asked for a secure job's model.
var ErrPrivate = errors.New("only the trainers of a secure job can read its model")

type reply struct {
	Error     string   `cbor:"1,keyasint,omitempty"`
	Manifests [][]byte `cbor:"2,keyasint,omitempty"`
	Size      int64    `cbor:"3,keyasint,omitempty"`
	// Tunnel says that the job is secure, and that the client is to start a tunnel and
	// ask again within it. Outlines says that Manifests are only those.
	Tunnel   bool `cbor:"4,keyasint,omitempty"`
	Outlines bool `cbor:"5,keyasint,omitempty"`
	// Scores comes with a history, unless that is of outlines.
	Scores store.Scores `cbor:"6,keyasint,omitempty"`
	// Whole is the size of the blob that a piece is of.
	Whole int64 `cbor:"7,keyasint,omitempty"`
}

// Opener opens a stream to a neighbor's Server.
type Opener func(context.Context, peer.ID) (node.Stream, error)

// patient is a stream that fails after a time without progress, or with its context.
type patient struct {
	node.Stream
	ctx   context.Context
	idle  time.Duration
	moved func(int)
	stop  func() bool
	// written counts bytes. There is one writer at a time.
	written int64
}

func watch(ctx context.Context, s node.Stream, idle time.Duration, moved func(int)) *patient {
	return &patient{s, ctx, idle, moved, context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Now()) }), 0}
}

func (p *patient) Read(b []byte) (int, error) { return p.move(p.Stream.Read, b) }

func (p *patient) Write(b []byte) (int, error) {
	written := 0
	for written < len(b) {
		n, err := p.move(p.Stream.Write, b[written:min(len(b), written+64<<10)])
		if written, p.written = written+n, p.written+int64(n); err != nil {
			return written, err
		}
	}
	return written, nil
}

// move extends both deadlines, since a relay's one direction is silent for as
// long as the other is busy.
func (p *patient) move(do func([]byte) (int, error), b []byte) (int, error) {
	_ = p.SetDeadline(time.Now().Add(p.idle))
	if err := p.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := do(b)
	p.moved(n)
	return n, err
}

func (p *patient) end(err error) {
	if p.stop(); err == nil {
		_ = p.Close()
	} else {
		_ = p.Reset()
	}
}

// Session is the client's end.
type Session interface {
	// Manifests are newest first, each the parent of the one before.
	Manifests() []*round.Manifest
	// Scores has the holder's evaluations of them.
	Scores() store.Scores
	// Read passes a blob of at most limit bytes to use, and then checks its hash.
	Read(b store.Blob, limit int64, use func(r io.Reader, size int64) error) error
}

type session struct {
	manifests []*round.Manifest
	stream    io.ReadWriter
	outlines  bool
	scores    store.Scores
	ctx       context.Context
	cancel    context.CancelCauseFunc
	idle      time.Duration
	helpers   []beside
	rival     beside // or nil
}

// beside runs a session with another holder.
type beside func(context.Context, func(*session) error) error

func (s *session) Manifests() []*round.Manifest { return s.manifests }

func (s *session) Scores() store.Scores { return s.scores }

// Do runs a session along r.Path. It fails after idle without progress, and
// tells moved of all bytes.
func Do(ctx context.Context, open Opener, id *tunnel.Identity, r Request, idle time.Duration, moved func(int), use func(Session) error) (err error) {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	opening, cancel := context.WithTimeout(ctx, idle)
	stream, err := open(opening, r.Path[0])
	cancel()
	if err != nil {
		return err
	}
	watched, holder := watch(ctx, stream, idle, moved), r.Path[len(r.Path)-1]
	defer func() { watched.end(err) }()
	s := &session{stream: watched, ctx: ctx, cancel: end, idle: idle}
	r.Path = r.Path[1:]
	answer, err := s.ask(r)
	tunneled := err == nil && answer.Tunnel && r.Reader == Trainer
	if tunneled {
		if s.stream, err = id.Dial(ctx, watched, holder); err == nil {
			answer, err = s.ask(r)
		}
	}
	if err != nil {
		return err
	}
	s.outlines, s.scores = answer.Outlines && r.Reader == Onlooker, answer.Scores
	next := r.Want
	for i, data := range answer.Manifests {
		m, err := round.DecodeManifest(data)
		if err != nil {
			return err
		}
		if m.Secure() && !tunneled && !s.outlines {
			return errors.New("a secure job's manifest came in the clear, so a peer between may have made it up")
		}
		if m.Job != r.Job || m.ID() != next && (i > 0 || !next.IsZero()) && !s.outlines {
			return errors.New("the holder sent a manifest that was not asked for")
		}
		s.manifests, next = append(s.manifests, m), m.Parent
	}
	if r.Count > 0 && len(s.manifests) == 0 {
		return errors.New("the holder sent no manifest")
	}
	along := func(path ...peer.ID) beside {
		other := Request{Job: r.Job, Path: path, Reader: r.Reader}
		if len(s.manifests) > 0 {
			other.Count, other.Want = 1, s.manifests[0].ID()
		}
		return func(ctx context.Context, use func(*session) error) error {
			return Do(ctx, open, id, other, idle, moved, func(h Session) error { return use(h.(*session)) })
		}
	}
	for _, helper := range r.Helpers {
		s.helpers = append(s.helpers, along(helper))
	}
	if r.Rival != nil {
		s.rival = along(r.Rival...)
	}
	return use(s)
}

func (s *session) ask(question any) (reply, error) {
	var r reply
	if _, err := s.stream.Write(codec.Frame(question)); err != nil {
		return r, err
	}
	if err := codec.ReadFrame(s.stream, maxReply, &r); err != nil {
		return r, err
	}
	if r.Error != "" {
		return r, fmt.Errorf("the holder says %.200q", r.Error)
	}
	return r, nil
}

func (s *session) Read(b store.Blob, limit int64, use func(r io.Reader, size int64) error) error {
	if s.outlines {
		return ErrPrivate
	}
	answer, err := s.ask(b)
	if err != nil {
		return err
	}
	if answer.Size < 0 || answer.Size > min(limit, layout.MaxBytes) {
		return fmt.Errorf("the holder offers %d bytes where at most %d are expected", answer.Size, limit)
	}
	body := &io.LimitedReader{R: s.stream, N: answer.Size}
	err = store.Verify(body, b.Hash, func(r io.Reader) error { return use(r, answer.Size) })
	if body.N > 0 && errors.Is(err, store.ErrDamaged) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// Copy stores a blob under lease. One that comes damaged or in part is not stored.
// Where it comes from several holders, writing may outlast them, and stored is told of each piece written.
func Copy(from Session, b store.Blob, limit int64, lease *store.Lease, stored func(int)) error {
	s, _ := from.(*session)
	if s != nil && s.helpers != nil && b.Kind == store.Model && limit >= worthStriping {
		if err := s.copyStriped(b, limit, lease, stored); !errors.Is(err, errMixed) {
			return err
		}
	}
	var written atomic.Int64
	return lease.Receive(b, func(n int) { written.Add(int64(n)) }, func(begin func(size int64) io.Writer) error {
		return from.Read(b, limit, func(r io.Reader, size int64) error {
			if s != nil && s.rival != nil {
				ctx, cancel := context.WithCancel(s.ctx)
				var watching sync.WaitGroup
				watching.Go(func() { s.watchPace(ctx, b, size, written.Load) })
				defer watching.Wait()
				defer cancel()
			}
			return pump(begin(size), r, size)
		})
	})
}

func pump(w io.Writer, r io.Reader, size int64) error {
	// Hiding WriteTo keeps the buffer in use.
	_, err := io.CopyBuffer(w, struct{ io.Reader }{r}, make([]byte, min(max(size, 1), bufferSize)))
	return err
}
