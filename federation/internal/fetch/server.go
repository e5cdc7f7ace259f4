package fetch

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/tunnel"
	"github.com/p2pnode/p2pnode/node"
)

// maxSessions bounds the sessions that a peer serves or relays at once.
const maxSessions = 128

// Server answers and relays sessions.
type Server struct {
	Open     Opener
	Identity *tunnel.Identity
	// Store returns a job's store, or nil.
	Store func(job string) *store.Store
	// Egress is told of all that a session sends.
	Egress *egress.Log
	// Idle is how long a session may go without progress.
	Idle time.Duration

	// Sessions counts those under way, and Moved the bytes of all so far.
	Sessions, Moved atomic.Int64
}

func (s *Server) watch(ctx context.Context, stream node.Stream) *patient {
	return watch(ctx, stream, s.Idle, func(n int) { s.Moved.Add(int64(n)) })
}

// Accept takes over a stream that a neighbor has opened.
func (s *Server) Accept(ctx context.Context, from peer.ID, stream node.Stream) {
	client := s.watch(ctx, stream)
	busy := s.Sessions.Add(1) > maxSessions
	defer s.Sessions.Add(-1)
	var r Request
	err := codec.ReadFrame(client, maxRequest, &r)
	sent := &tally{record: s.Egress.Job(r.Job), stream: client, item: egress.Item{To: from, Protection: egress.Clear}}
	defer sent.close()
	switch {
	case err != nil:
	case busy:
		err = refuse(client, errors.New("too many fetches are under way"))
	case len(r.Path) > 0:
		if st := s.Store(r.Job); st != nil && st.Private() != nil && r.Reader == Trainer {
			sent.item.Protection = egress.Encrypted
		}
		err = sent.as(egress.Relayed, func() error { return s.relay(ctx, client, r) })
	default:
		err = s.serve(ctx, client, r, sent)
	}
	client.end(err)
}

func refuse(client io.Writer, why error) error {
	_, err := client.Write(codec.Frame(reply{Error: why.Error()}))
	return err
}

func (s *Server) relay(ctx context.Context, client *patient, r Request) (err error) {
	opening, cancel := context.WithTimeout(ctx, s.Idle)
	stream, err := s.Open(opening, r.Path[0])
	cancel()
	if err != nil {
		return refuse(client, err)
	}
	holder := s.watch(ctx, stream)
	defer func() { holder.end(err) }()
	r.Path = r.Path[1:]
	if _, err := holder.Write(codec.Frame(r)); err != nil {
		return refuse(client, err)
	}
	questions := make(chan struct{})
	go func() {
		defer close(questions)
		if pump(holder, client, 1024) == nil {
			_ = holder.CloseWrite()
		} else {
			_ = holder.Reset()
		}
	}()
	if err = pump(client, holder, bufferSize); err == nil {
		err = client.CloseWrite()
	} else {
		_ = client.Reset()
	}
	<-questions
	return err
}

// enter takes a trainer of a secure job into a tunnel, and returns what it asks there.
func (s *Server) enter(ctx context.Context, stream io.ReadWriter) (client io.ReadWriter, from peer.ID, r Request, err error) {
	if _, err = stream.Write(codec.Frame(reply{Tunnel: true})); err == nil {
		client, from, err = s.Identity.Accept(ctx, stream)
	}
	if err == nil {
		err = codec.ReadFrame(client, maxRequest, &r)
	}
	return client, from, r, err
}

func (s *Server) serve(ctx context.Context, client io.ReadWriter, r Request, sent *tally) (err error) {
	st := s.Store(r.Job)
	if st == nil {
		return refuse(client, errors.New("it stores no such job"))
	}
	var from peer.ID // known only within a tunnel
	if st.Private() != nil && r.Reader == Trainer {
		if client, from, r, err = s.enter(ctx, client); err != nil {
			return err
		}
		sent.item.To, sent.item.Protection = from, egress.Encrypted
	}
	// This is asked again for each blob, as the job may become a secure one meanwhile.
	mayRead := func() bool {
		sp := st.Private()
		return sp == nil || from != "" && sp.Method().Admits(from)
	}
	manifests, lease, err := Answer(st, r)
	if err != nil {
		return refuse(client, err)
	}
	defer lease.Release()
	answer := reply{Outlines: !mayRead() || from == "" && len(manifests) > 0 && manifests[0].Secure()}
	if answer.Outlines && r.Reader != Onlooker {
		return refuse(client, ErrPrivate)
	}
	// A client that says nothing of itself has a lower limit on the reply.
	if !answer.Outlines && r.Count > 1 && r.Have.IsZero() && r.Reader != 0 {
		answer.Scores = st.Scores()
	}
	for _, m := range manifests {
		if answer.Outlines {
			m = m.Outline()
		}
		answer.Manifests = append(answer.Manifests, m.Encoded())
	}
	if len(manifests) > 0 {
		sent.round = manifests[0].Round
	}
	err = sent.as(egress.Manifests, func() error {
		_, err := client.Write(codec.Frame(answer))
		return err
	})
	if err != nil {
		return err
	}
	for {
		var b wanted
		if err := codec.ReadFrame(client, maxRequest, &b); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if lease.Hold(b.Blob); answer.Outlines || !mayRead() {
			return refuse(client, ErrPrivate)
		}
		body, part, err := s.open(ctx, lease, b, r.Coming)
		if err != nil {
			return refuse(client, errors.New("it no longer stores that"))
		} else if !mayRead() { // it may have waited
			return errors.Join(refuse(client, ErrPrivate), body.Close())
		}
		what := egress.Manifests
		if b.Kind == store.Model {
			what = egress.Model
		}
		err = sent.as(what, func() error {
			if _, err := client.Write(codec.Frame(part)); err != nil {
				return err
			}
			return pump(client, io.LimitReader(body, part.Size), part.Size)
		})
		if err := errors.Join(err, body.Close()); err != nil {
			return err
		}
	}
}

// open returns what is wanted, and the reply that goes before it.
func (s *Server) open(ctx context.Context, lease *store.Lease, b wanted, coming bool) (io.ReadCloser, reply, error) {
	var wait time.Duration
	if coming {
		wait = s.Idle / 6 // the client waits twice as long
	}
	start, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	body, size, err := lease.Await(ctx, start, b.Blob)
	switch {
	case err != nil || b.Size == 0:
		return body, reply{Size: size}, err
	case b.From < 0 || b.From >= size || b.Size < 0 || store.Skip(body, b.From) != nil:
		return nil, reply{}, errors.Join(errors.New("no such piece"), body.Close())
	}
	return body, reply{Size: min(b.Size, size-b.From), Whole: size}, nil
}

// Answer returns the manifests that r asks for, and a lease on the first one's checkpoint.
func Answer(st *store.Store, r Request) (manifests []*round.Manifest, _ *store.Lease, _ error) {
	if r.Count <= 0 {
		return nil, st.Lease(), nil
	}
	if r.Round != nil {
		if m, lease := st.HoldAt(*r.Round); m != nil {
			return []*round.Manifest{m}, lease, nil
		}
	}
	history := st.History()
	if !r.Want.IsZero() {
		m, err := st.Manifest(r.Want)
		if err != nil {
			return nil, nil, errors.New("it no longer stores that round")
		}
		history = round.History{m}
	}
	if len(history) == 0 {
		return nil, nil, errors.New("it stores no round of the job")
	}
	for _, m := range slices.Backward(history) {
		if len(manifests) == r.Count || len(manifests) > 0 && m.ID() == r.Have {
			break
		}
		manifests = append(manifests, m)
	}
	return manifests, st.HoldRound(history.Head()), nil
}
