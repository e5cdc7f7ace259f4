// Package service runs the engines of one node. It gives each a goroutine that owns
// it, and the node's members, messages and streams. What a job does is left to
// package engine.
package service

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/signing"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/tunnel"
	"github.com/p2pnode/p2pnode/node"
)

// Names on the wire.
const (
	JobCommand  = "p2pnode/job"
	SumsCommand = "p2pnode/sums"
	SumStream   = "p2pnode/sum"
	FetchStream = "p2pnode/fetch"
	statePrefix = "p2pnode/job/"
	levelKey    = "p2pnode/level"
)

const (
	// maxHeard bounds the jobs that a peer only hears of. No one member can bring more
	// than engine.MaxJobs.
	maxHeard = 256
	// MaxName bounds a job's name, in bytes.
	MaxName = 128
)

// CheckName refuses a name that no job can have.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%w: the name %.140q must be 1 to %d bytes of text, with no control characters", engine.ErrInvalid, name, MaxName)
	}
	return nil
}

// Environment is what tests replace to make faults.
type Environment struct {
	Timing round.Timing
	Level  round.Level
	Open   func(ctx context.Context, neighbor peer.ID, name string) (node.Stream, error)
	Folder func(dir string) store.Folder
	// Carry gives the messages that are sent for one that is posted.
	Carry func(round.Envelope) []round.Envelope
	// Tap, if set, sees each message about a sum as it is sent.
	Tap func(sums.Envelope)
}

// Default is the environment of all but tests.
func Default(n *node.Node) Environment {
	return Environment{
		Timing: round.Timing{Beat: time.Second, Stall: 10 * time.Second},
		Level:  round.Latest,
		Open:   n.OpenStream,
		Folder: func(dir string) store.Folder { return store.Dir(dir) },
		Carry:  func(out round.Envelope) []round.Envelope { return []round.Envelope{out} },
	}
}

// Service is the federation's state on one node. It is safe for concurrent use.
type Service struct {
	env     Environment
	node    *node.Node
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time
	hub     *treesum.Hub
	server  *fetch.Server
	egress  *egress.Log
	outbox  chan round.Envelope
	running sync.WaitGroup

	viewing sync.Mutex // orders updates of view
	view    atomic.Pointer[view]

	mu      sync.Mutex
	closing bool
	// owners has a job until its files are closed or deleted, so that no two engines
	// ever share a folder.
	owners map[string]*Owner
	// forgotten has the last jobs that the user has had this peer forget, oldest first.
	forgotten []forgottenJob
}

// Of returns a node's service, and starts it if need be.
func Of(n *node.Node) (*Service, error) { return Attach(n, Default(n)) }

// Attach is Of in another environment.
func Attach(n *node.Node, env Environment) (*Service, error) {
	s, err := n.Attach(JobCommand, func() (io.Closer, error) { return start(n, env) })
	if errors.Is(err, node.ErrClosed) {
		return nil, fmt.Errorf("%w: %w", engine.ErrClosed, err)
	} else if err != nil {
		return nil, err
	}
	return s.(*Service), nil
}

func start(n *node.Node, env Environment) (*Service, error) {
	identity, err := n.Attach(tunnel.Attachment, nil) // every node has one
	if err != nil {
		return nil, err
	}
	s := &Service{env: env, node: n, started: time.Now(), outbox: make(chan round.Envelope, engine.MaxQueued), owners: map[string]*Owner{}}
	s.egress = egress.Of(n)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.hub = treesum.NewHub(n.ID(), s.opener(SumStream), 3*env.Timing.Stall)
	s.server = &fetch.Server{Open: s.opener(FetchStream), Identity: identity.(*tunnel.Identity), Store: s.storeOf, Egress: s.egress, Idle: 3 * env.Timing.Stall}
	s.running.Go(s.sendAll)
	n.HandleStream(SumStream, limitEach(maxEarlySumsEach, func(from peer.ID, st node.Stream) { s.hub.Accept(s.ctx, from, st) }))
	n.HandleStream(FetchStream, limitEach(MaxFetchesEach, func(from peer.ID, st node.Stream) { s.server.Accept(s.ctx, from, st) }))
	// The level goes first, so that no member that sees the command takes this peer for older.
	err = n.SetState(levelKey, codec.Marshal(env.Level))
	if err == nil {
		err = s.load()
	}
	if err == nil {
		err = n.Register(commands.Func(SumsCommand, s.receivePiece))
	}
	if err == nil {
		err = n.Register(commands.Func(signing.Command, s.swapSignatures))
	}
	if err == nil {
		err = n.Register(commands.Func(JobCommand, s.Receive))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.running.Go(func() {
		for {
			changed := n.Changed()
			s.Refresh()
			select {
			case <-changed:
			case <-s.ctx.Done():
				return
			}
		}
	})
	return s, nil
}

func (s *Service) opener(name string) fetch.Opener {
	return func(ctx context.Context, p peer.ID) (node.Stream, error) { return s.env.Open(ctx, p, name) }
}

// JobDir names a job's folder by a hash, so that no name can lead out of the peer's. It is
// empty for a peer that has none.
func JobDir(peerDir, job string) string {
	if peerDir == "" {
		return ""
	}
	return filepath.Join(peerDir, "jobs", codec.Sum([]byte(job)).String()[:32])
}

func (s *Service) folderOf(job string) store.Folder {
	if s.node.Dir() == "" {
		return &store.Memory{}
	}
	return s.env.Folder(JobDir(s.node.Dir(), job))
}

// load resumes the jobs in the node's folder.
func (s *Service) load() error {
	if s.node.Dir() == "" {
		return nil
	}
	root := filepath.Join(s.node.Dir(), "jobs")
	entries, err := os.ReadDir(root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if !entry.IsDir() || len(entry.Name()) != 32 {
			continue
		}
		st, found, err := store.Open(s.env.Folder(filepath.Join(root, entry.Name())), func(err error) { s.node.Logger().Warn().Msg(err.Error()) })
		if err != nil {
			return err
		}
		if found.Job == "" || !engine.Worth(found.Record) {
			_ = st.Destroy() // a job that never started
			continue
		}
		if s.listSites(st, found); found.Saved.Term != 0 {
			s.egress.Open(found.Job)
		}
		stored, err := s.loadSums(found)
		if err != nil {
			return errors.Join(err, st.Close())
		}
		s.mu.Lock()
		s.owners[found.Job] = s.newOwner(found.Job, "", st, found, stored)
		s.mu.Unlock()
	}
	return nil
}

// Do has a job's owner run event, once it has seen the members as they are now. It
// makes the job's engine if there is none. No member can crowd this peer's user out.
func (s *Service) Do(job string, event func(*engine.Engine)) (*Owner, error) {
	s.Refresh()
	if CheckName(job) == nil {
		s.egress.Open(job)
	}
	for {
		o, err := s.owner(job, "")
		if err != nil || o.Do(event) {
			return o, err
		}
		<-o.ended // it has just retired
	}
}

// owner returns that of a job, making it if need be. from is the member that speaks
// of it, or empty for this peer's user.
func (s *Service) owner(job string, from peer.ID) (*Owner, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o := s.owners[job]; o != nil {
		return o, nil
	}
	if err := CheckName(job); err != nil {
		return nil, err
	}
	if s.closing {
		return nil, engine.ErrClosed
	}
	brought := 0
	for _, o := range s.owners {
		if o.introducer == from {
			brought++
		}
	}
	if from != "" && (len(s.owners) >= engine.MaxJobs+maxHeard || brought >= engine.MaxJobs) {
		return nil, fmt.Errorf("a peer follows up to %d jobs, and %d of any one member; forget some", engine.MaxJobs+maxHeard, engine.MaxJobs)
	}
	s.owners[job] = s.newOwner(job, from, store.New(s.folderOf(job)), store.Contents{}, storedSums{})
	return s.owners[job], nil
}

type forgottenJob struct{ name, id string }

// Forget deletes this peer's copy of a job, and keeps it from coming back for the sake
// of a trainer that missed its end.
func (s *Service) Forget(job string) error {
	var id string
	err := engine.ErrNoPart
	o := s.Find(job)
	if o != nil {
		o.Ask(func(e *engine.Engine) {
			if id, err = e.Forget(); err == nil {
				s.mu.Lock()
				defer s.mu.Unlock()
				s.forgotten = append(s.forgotten[max(0, len(s.forgotten)+1-engine.MaxJobs):], forgottenJob{job, id})
			}
		})
	}
	if err != nil {
		return err
	}
	_ = s.node.ListNames(NamesKey(job), nil) // an empty list has nothing to refuse
	return o.Wait()
}

// Find returns the owner of a job, or nil.
func (s *Service) Find(job string) *Owner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.owners[job]
}

// All returns the owner of every job.
func (s *Service) All() []*Owner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.owners))
}

func (s *Service) storeOf(job string) *store.Store {
	if o := s.Find(job); o != nil {
		return o.engine.Store
	}
	return nil
}

// Close leaves every job, and waits for all of the service's work.
func (s *Service) Close() error {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	owners := s.All()
	for _, o := range owners {
		o.Do((*engine.Engine).Close)
	}
	for _, o := range owners {
		if err := o.Wait(); err != nil {
			o.engine.Log.Warn().Msg(err.Error())
		}
	}
	s.node.Unregister(JobCommand)
	s.node.Unregister(SumsCommand)
	s.node.Unregister(signing.Command)
	s.node.HandleStream(SumStream, nil)
	s.node.HandleStream(FetchStream, nil)
	s.cancel()
	close(s.outbox)
	s.running.Wait()
	return nil
}
