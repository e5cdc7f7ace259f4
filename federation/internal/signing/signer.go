package signing

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/tunnel"
	"github.com/p2pnode/p2pnode/node"
)

// Command carries a Message each way.
const Command = "p2pnode/signatures"

const (
	// A pass comes a moment after a commit, by when the others have theirs, and at most one
	// in passEvery. While a member's signature is missing, the pauses double up to maxPause.
	moment, passEvery, maxPause = 100 * time.Millisecond, time.Second, 30 * time.Second
	// While rounds follow each other closely, the file is written once in saveEvery.
	saveEvery = 5 * time.Second
	// Every peer swaps with the same few, so that the traffic grows with the peers and not
	// with their square. The last pass asks more, since those may have gone.
	partners, lastPartners = 4, 16
	callTimeout            = 2 * time.Second
	maxTrips               = 16
)

// Config is what a Signer needs.
type Config struct {
	Node     *node.Node
	Identity *tunnel.Identity
	Job      string
	// Dir is the job's folder, or empty on a node that has none.
	Dir string
	// Members lists those that serve federation. Each that has the job announces it under StateKey.
	Members  func() []node.Member
	StateKey string
	Egress   *egress.Log
	Log      zerolog.Logger
}

// Signer signs and collects for one job. It is safe for concurrent use.
type Signer struct {
	cfg  Config
	book book
	// direct has the partners of the last pass. Their signatures come from them, unchecked.
	direct atomic.Pointer[[]peer.ID]
	// commits counts those since the start.
	commits atomic.Int64

	woken chan struct{}
	stop  context.CancelFunc
	ended chan struct{}
	// Only the goroutine has these, and Close after it.
	// signs says of each peer that has been a member whether its release does.
	signs   map[peer.ID]bool
	savedAt time.Time
	warned  bool
}

// Start takes up a job with the history that was found in its folder, if any.
func Start(cfg Config, found round.History) *Signer {
	s := &Signer{cfg: cfg, woken: make(chan struct{}, 1), ended: make(chan struct{})}
	s.book.self, s.book.identity = cfg.Node.ID(), cfg.Identity
	s.direct.Store(new([]peer.ID))
	if found != nil {
		s.load()
		s.book.follow(found, time.Time{})
		s.wake()
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stop = stop
	go s.run(ctx)
	return s
}

func (s *Signer) load() {
	pages, err := Read(s.cfg.Dir, s.book.self)
	switch {
	case errors.Is(err, errLaterFormat):
		s.cfg.Log.Warn().Msg("no signature is stored: " + err.Error())
		s.cfg.Dir = ""
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		s.cfg.Log.Warn().Msg("the signatures of the job's rounds must come from the other sites again: " + err.Error())
	}
	s.book.byID = map[codec.Hash]*Page{}
	for _, p := range pages {
		s.book.byID[p.ID] = p
	}
}

// Commit takes a history that has just been saved. It does not wait.
func (s *Signer) Commit(history round.History) {
	s.book.follow(history, time.Now())
	s.commits.Add(1)
	s.wake()
}

// Times gives, by round, when this peer got it.
func (s *Signer) Times() map[int]time.Time { return s.book.times() }

func (s *Signer) wake() {
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

func (s *Signer) run(ctx context.Context) {
	defer close(s.ended)
	sleep := func(d time.Duration) bool {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
	var again <-chan time.Time
	for pause := passEvery; ; {
		select {
		case <-s.woken:
			pause = passEvery
		case <-again:
			pause = min(2*pause, maxPause)
		case <-ctx.Done():
			return
		}
		if s.noteReleases(); !sleep(moment) {
			return
		}
		before := s.commits.Load()
		s.pass(ctx, pause == passEvery, false)
		if time.Since(s.savedAt) >= saveEvery {
			s.save()
		}
		if !sleep(passEvery) {
			return
		}
		if s.commits.Load() == before {
			s.save()
		}
		// A signer that is away may come back, and a pass with nobody to ask sends nothing.
		if again = nil; len(s.book.wants(func(peer.ID) bool { return true })) > 0 {
			again = time.After(pause)
		}
	}
}

// Close swaps a last time and, unless the job's files are to go, writes the file.
func (s *Signer) Close(keep bool) {
	s.stop()
	<-s.ended
	if s.commits.Load() > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
		defer cancel()
		s.pass(ctx, true, true)
	}
	if keep {
		s.save()
	}
}

func (s *Signer) noteReleases() {
	if s.signs == nil || len(s.signs) > 4*round.MaxPeers {
		s.signs = map[peer.ID]bool{}
	}
	for _, m := range s.cfg.Members() {
		_, s.signs[m.ID] = slices.BinarySearch(m.Commands, Command)
	}
}

// pass swaps with some members, if any signature may be had or this is the last chance.
// fresh says that something has happened since the pass before.
func (s *Signer) pass(ctx context.Context, fresh, last bool) {
	s.noteReleases()
	members := map[peer.ID]bool{}
	var with []peer.ID
	most := partners
	if last {
		most = lastPartners
	}
	for _, m := range s.cfg.Members() {
		if members[m.ID] = true; s.signs[m.ID] && m.State[s.cfg.StateKey] != nil && m.ID != s.book.self && len(with) < most {
			with = append(with, m.ID)
		}
	}
	awaited := slices.DeleteFunc(s.book.awaited(s.signs), func(p peer.ID) bool { return !members[p] })
	// Partners may hold the signatures of those who have gone, so a new one is asked anyway.
	if len(awaited) == 0 && !fresh && slices.Equal(with, *s.direct.Load()) {
		return
	}
	for _, p := range awaited {
		if !slices.Contains(with, p) && len(with) < 2*most && (last || len(awaited) <= partners) {
			with = append(with, p)
		}
	}
	s.direct.Store(&with)
	var swaps sync.WaitGroup
	for _, p := range with {
		swaps.Go(func() { s.swap(ctx, p, last) })
	}
	swaps.Wait()
}

// wantsOf lists what to ask one peer for: all that no other partner is to give itself.
func (s *Signer) wantsOf(p peer.ID, all bool) []want {
	direct := *s.direct.Load()
	return s.book.wants(func(signer peer.ID) bool { return all || signer == p || !slices.Contains(direct, signer) })
}

func (s *Signer) swap(ctx context.Context, with peer.ID, last bool) {
	out := Message{Version: version, Job: s.cfg.Job, Wants: s.wantsOf(with, last), Last: last}
	for trip := 0; trip < maxTrips && (len(out.Wants)+len(out.Gives) > 0 || last && trip == 0); trip++ {
		data := codec.Marshal(out)
		s.cfg.Egress.Job(s.cfg.Job).Control(len(data))
		calling, cancel := context.WithTimeout(ctx, callTimeout)
		data, err := s.cfg.Node.Call(calling, with, commands.Message{Command: Command, Payload: data})
		cancel()
		var in Message
		if err != nil || codec.Unmarshal(data, &in) != nil {
			return
		}
		if out.Wants = nil; s.book.take(with, in.Gives) == maxGiven {
			out.Wants = s.wantsOf(with, last)
		}
		out.Gives = s.book.gives(in.Wants)
	}
}

// Answer is the other end of a swap.
func (s *Signer) Answer(from peer.ID, in Message) []byte {
	if s.book.take(from, in.Gives) > 0 {
		s.wake()
	}
	data := codec.Marshal(Message{Version: version, Job: s.cfg.Job, Gives: s.book.gives(in.Wants), Wants: s.wantsOf(from, in.Last)})
	s.cfg.Egress.Job(s.cfg.Job).Control(len(data))
	return data
}

func (s *Signer) save() {
	data, jobID, last := s.book.encode()
	if data == nil || s.cfg.Dir == "" {
		return
	}
	s.savedAt = time.Now()
	if err := disk.WriteFile(filepath.Join(s.cfg.Dir, fileName), data, 0o600); err != nil {
		defer s.book.lock()()
		if s.book.unsaved = true; !s.warned {
			s.warned = true
			s.cfg.Log.Warn().Msg("the signatures of the latest rounds are not stored: " + err.Error())
		}
		return
	}
	s.cfg.Egress.Job(s.cfg.Job).Signed(jobID, last)
}
