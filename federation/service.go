package federation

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

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation/internal/fetch"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/node"
)

// Names on the wire.
const (
	jobCommand  = "p2pnode/job"
	statePrefix = "p2pnode/job/"
	sumStream   = "p2pnode/sum"
	fetchStream = "p2pnode/fetch"
)

const (
	// maxJobs bounds the jobs that a peer trains or stores, and maxHeard those
	// that it only hears of besides. No one member can bring more than maxJobs.
	maxJobs  = 64
	maxHeard = 256
	// maxQueued bounds each queue of control messages. Any beyond it are
	// dropped, and repeated by their senders.
	maxQueued      = 2 * round.MaxPeers
	maxQueuedBytes = 16 << 20
)

// Serve makes a node carry and sum for the jobs of others, and serve the models
// that it stores. A node that lies between trainers must call it. Every other
// function of this package implies it, and closing the node ends it.
func Serve(n *node.Node) error {
	_, err := serviceOf(n)
	return err
}

// service is the federation's state on one node.
type service struct {
	environment
	node    *node.Node
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time
	hub     *treesum.Hub
	server  *fetch.Server
	outbox  chan round.Envelope
	running sync.WaitGroup

	viewing sync.Mutex // orders updates of view
	view    atomic.Pointer[view]

	mu      sync.Mutex
	closing bool
	engines map[string]*engine
}

// environment is what tests replace to make faults.
type environment struct {
	timing round.Timing
	open   func(ctx context.Context, neighbor peer.ID, name string) (node.Stream, error)
	folder func(dir string) store.Folder
	// carry gives the messages that are sent for one that is posted.
	carry func(round.Envelope) []round.Envelope
}

func defaultEnvironment(n *node.Node) environment {
	return environment{
		timing: round.Timing{Beat: time.Second, Stall: 10 * time.Second},
		open:   n.OpenStream,
		folder: func(dir string) store.Folder { return store.Dir(dir) },
		carry:  func(out round.Envelope) []round.Envelope { return []round.Envelope{out} },
	}
}

// view is the members that serve federation, at one moment.
type view struct {
	members []node.Member
	links   map[peer.ID][]peer.ID
}

func serviceOf(n *node.Node) (*service, error) { return attach(n, defaultEnvironment(n)) }

func attach(n *node.Node, env environment) (*service, error) {
	s, err := n.Attach(jobCommand, func() (io.Closer, error) { return start(n, env) })
	if errors.Is(err, node.ErrClosed) {
		return nil, fmt.Errorf("%w: %w", ErrClosed, err)
	} else if err != nil {
		return nil, err
	}
	return s.(*service), nil
}

func start(n *node.Node, env environment) (*service, error) {
	s := &service{environment: env, node: n, started: time.Now(), outbox: make(chan round.Envelope, maxQueued), engines: map[string]*engine{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.hub = treesum.NewHub(n.ID(), s.opener(sumStream), 3*env.timing.Stall)
	s.server = &fetch.Server{Open: s.opener(fetchStream), Store: s.storeOf, Idle: 3 * env.timing.Stall}
	s.view.Store(&view{})
	s.running.Go(s.sendAll)
	n.HandleStream(sumStream, limitEach(maxEarlySumsEach, func(from peer.ID, st node.Stream) { s.hub.Accept(s.ctx, from, st) }))
	n.HandleStream(fetchStream, limitEach(maxFetchesEach, func(_ peer.ID, st node.Stream) { s.server.Accept(s.ctx, st) }))
	err := s.load()
	if err == nil {
		err = n.Register(commands.Func(jobCommand, s.receive))
	}
	if err != nil {
		return nil, errors.Join(err, s.Close())
	}
	s.running.Go(func() {
		for {
			changed := n.Changed()
			s.refresh()
			select {
			case <-changed:
			case <-s.ctx.Done():
				return
			}
		}
	})
	return s, nil
}

func (s *service) opener(name string) fetch.Opener {
	return func(ctx context.Context, p peer.ID) (node.Stream, error) { return s.open(ctx, p, name) }
}

// folderOf names a job's folder by a hash, so that no name can lead out of it.
func (s *service) folderOf(job string) store.Folder {
	if s.node.Dir() == "" {
		return &store.Memory{}
	}
	return s.folder(filepath.Join(s.node.Dir(), "jobs", codec.Sum([]byte(job)).String()[:32]))
}

func (s *service) warn(err error) { s.node.Logger().Warn().Msg(err.Error()) }

// load resumes the jobs in the node's folder.
func (s *service) load() error {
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
		st, found, err := store.Open(s.folder(filepath.Join(root, entry.Name())), s.warn)
		if err != nil {
			return err
		}
		if found.Job == "" || found.Head == nil && found.Accepted == nil && found.Saved.Forgot == 0 {
			_ = st.Destroy() // a job that never started
			continue
		}
		s.mu.Lock()
		s.engines[found.Job] = s.newEngine(found.Job, st, found)
		s.mu.Unlock()
	}
	return nil
}

// refresh takes a new view of the members, and passes it to each job.
func (s *service) refresh() {
	s.viewing.Lock()
	defer s.viewing.Unlock()
	v := &view{links: map[peer.ID][]peer.ID{}}
	for _, m := range s.node.Members() {
		if _, serves := slices.BinarySearch(m.Commands, jobCommand); serves || m.ID == s.node.ID() {
			v.members, v.links[m.ID] = append(v.members, m), m.Neighbors
		}
	}
	names := map[string]peer.ID{}
	outside := func(p peer.ID) bool { _, ok := v.links[p]; return !ok }
	for _, m := range v.members {
		if slices.ContainsFunc(m.Neighbors, outside) {
			v.links[m.ID] = slices.DeleteFunc(slices.Clone(m.Neighbors), outside)
		}
		for key := range m.State {
			if name, ok := strings.CutPrefix(key, statePrefix); ok && m.ID != s.node.ID() {
				names[name] = m.ID
			}
		}
	}
	s.view.Store(v)
	for name, from := range names {
		_, _ = s.engine(name, from) // past the limit, the job goes unheard
	}
	for _, e := range s.all() {
		e.wake()
	}
}

// engine returns the state of a job, making it if need be. from is the member that
// speaks of it, or empty for this peer's user, whom no member can crowd out.
func (s *service) engine(name string, from peer.ID) (*engine, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.engines[name]; e != nil {
		return e, nil
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	if s.closing {
		return nil, ErrClosed
	}
	brought := 0
	for _, e := range s.engines {
		if e.introducer == from {
			brought++
		}
	}
	if from != "" && (len(s.engines) >= maxJobs+maxHeard || brought >= maxJobs) {
		return nil, fmt.Errorf("a peer follows up to %d jobs, and %d of any one member; forget some", maxJobs+maxHeard, maxJobs)
	}
	e := s.newEngine(name, store.New(s.folderOf(name), s.warn), store.Found{})
	e.introducer = from
	s.engines[name] = e
	return e, nil
}

func (s *service) find(name string) *engine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.engines[name]
}

func (s *service) all() []*engine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.engines))
}

func (s *service) storeOf(job string) *store.Store {
	if e := s.find(job); e != nil {
		return e.store
	}
	return nil
}

func (s *service) receive(_ context.Context, m commands.Message) ([]byte, error) {
	var msg round.Message
	if err := codec.Unmarshal(m.Payload, &msg); err != nil {
		return nil, err
	}
	if err := msg.Check(); err != nil {
		return nil, err
	}
	e, err := s.engine(msg.Job, m.Source)
	if err == nil {
		e.post(m.Source, msg, len(m.Payload))
	} else if errors.Is(err, ErrClosed) {
		return nil, nil // its sender learns of the goodbye
	}
	return nil, err
}

func (s *service) post(out round.Envelope) {
	for _, out := range s.carry(out) {
		select {
		case s.outbox <- out:
		default:
		}
	}
}

// sendAll empties the outbox until it is closed. A message that cannot be sent
// is repeated by its machine.
func (s *service) sendAll() {
	for out := range s.outbox {
		ctx, cancel := context.WithTimeout(context.Background(), s.timing.Beat)
		m := commands.Message{Command: jobCommand, Round: out.Message.Round(), Payload: codec.Marshal(out.Message)}
		var err error
		if out.To == "" {
			err = s.node.Broadcast(ctx, m)
		} else {
			err = s.node.Send(ctx, out.To, m)
		}
		cancel()
		if err != nil {
			s.node.Logger().Debug().Err(err).Str("job", out.Message.Job).Msg("a control message was not sent")
			if s.ctx.Err() != nil && errors.Is(err, context.DeadlineExceeded) {
				return
			}
		}
	}
}

// Close leaves every job, and waits for all of the service's work.
func (s *service) Close() error {
	s.mu.Lock()
	s.closing = true
	s.mu.Unlock()
	var leaving sync.WaitGroup
	for _, e := range s.all() {
		leaving.Go(func() {
			e.leave(nil)
			e.linger()
			_ = e.retire(false)
		})
	}
	leaving.Wait()
	s.node.Unregister(jobCommand)
	s.node.HandleStream(sumStream, nil)
	s.node.HandleStream(fetchStream, nil)
	s.cancel()
	close(s.outbox)
	s.running.Wait()
	return nil
}
