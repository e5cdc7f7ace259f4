package testnet

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/table"
	"github.com/p2pnode/p2pnode/weights"
)

// Config describes a training run.
type Config struct {
	Network
	Data    string // as [table.Open] takes it
	Split   string
	Rounds  int
	Learner learner.Config // what Flags tell the peers, for training alone
	Init    *weights.Model // likewise; may be nil
	Keep    bool           // leave the peers up until the context ends
}

// Check names the first flag whose value is out of range.
func (c Config) Check() error {
	if _, err := parseSplit(c.Split); err != nil {
		return err
	}
	if c.Rounds < 1 {
		return fmt.Errorf("--rounds is %d; give 1 or more", c.Rounds)
	}
	return c.Network.Check()
}

// A Watcher is told how a training run goes.
type Watcher interface {
	Dealt(data string, rows []int)
	// Round has the bytes that all peers sent, and the slowest one's time.
	Round(learner.Round)
	Warning(peer int, text string)
	// Done comes while peers that are kept still run.
	Done(*Result) error
}

// A Result compares the peers' model with those that they get alone, on rows
// that none of them had. It has accuracies for classes, or else RMSEs.
type Result struct {
	Peers         int      `json:"peers"`
	Rounds        int      `json:"rounds"`
	Accuracy      *float64 `json:"accuracy,omitempty"`
	AloneAccuracy *float64 `json:"alone_accuracy,omitempty"` // the mean over the peers
	RMSE          *float64 `json:"rmse,omitempty"`
	AloneRMSE     *float64 `json:"alone_rmse,omitempty"`
	TestRows      int      `json:"test_rows"`
	Hashes        []string `json:"hashes"`         // of the file that each peer wrote
	Seconds       float64  `json:"seconds"`        // from the first peer's start to the last one's file
	Dirs          []string `json:"dirs,omitempty"` // of the peers, if they are kept

	Alone []float64 `json:"-"` // each peer's accuracy or RMSE
	Model string    `json:"-"` // the first peer's file
	Test  string    `json:"-"` // the file of test rows
}

// Train deals a data set to the peers and has them train one model on it.
func Train(ctx context.Context, cfg Config, w Watcher) (err error) {
	if err := cfg.Check(); err != nil {
		return err
	}
	s, _ := parseSplit(cfg.Split)
	net, err := newNetwork(cfg.Network)
	if err != nil {
		return err
	}
	defer func() { err = net.close(ctx, err) }()
	data, err := deal(cfg, s, net)
	if err != nil {
		return err
	}
	w.Dealt(data.name, data.sizes)

	began := time.Now()
	err = net.start(ctx, func(i int) []string {
		return []string{
			"--data=" + data.shares[i], "--task=" + data.cfg.Columns.Task, "--ignore=" + list(data.cfg.Columns.Ignore),
			fmt.Sprint("--rounds=", cfg.Rounds), "--output=" + net.modelFile(i), fmt.Sprint("--stay=", cfg.Keep),
		}
	})
	if err != nil {
		return err
	}
	if err := net.follow(ctx, w); err != nil {
		return err
	}
	result := &Result{Peers: cfg.Peers, Rounds: cfg.Rounds, Seconds: time.Since(began).Seconds(), Model: net.modelFile(0), Test: data.test}
	if err := result.measure(ctx, cfg, net, data); err != nil {
		return err
	}
	for i := 0; cfg.Keep && i < cfg.Peers; i++ {
		result.Dirs = append(result.Dirs, net.peerDir(i))
	}
	if err := w.Done(result); err != nil {
		return err
	}
	for cfg.Keep && ctx.Err() == nil {
		select {
		case <-net.events: // the peers are the user's now, to kill too
		case <-ctx.Done():
		}
	}
	return nil
}

func (n *network) modelFile(i int) string { return filepath.Join(n.peerDir(i), "model.safetensors") }

// list spells the value of a flag that takes several.
func list(items []string) string {
	var text strings.Builder
	_ = csv.NewWriter(&text).WriteAll([][]string{items}) // a Builder never fails
	return strings.TrimSuffix(text.String(), "\n")
}

// follow reports the rounds until every peer has written its model.
func (n *network) follow(ctx context.Context, w Watcher) error {
	type tally struct {
		learner.Round
		reports int
	}
	open := map[int]*tally{}
	shown := 0
	show := func(upTo int) {
		for _, round := range slices.Sorted(maps.Keys(open)) {
			if round <= upTo {
				w.Round(open[round].Round)
				delete(open, round)
			}
		}
		shown = max(shown, upTo)
	}
	done := map[*process]bool{}
	last := 0
	for len(done) < n.Peers || len(open) > 0 {
		var quiet <-chan time.Time
		if len(done) == n.Peers {
			quiet = time.After(time.Second) // a peer's log can lag its result, and one that missed a round never reports it
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-quiet:
			show(last)
		case e := <-n.events:
			switch {
			case e.result != nil:
				done[e.from] = true
			case e.warning != "":
				w.Warning(e.from.index+1, e.warning)
			case e.exited && (e.from.err != nil || !done[e.from]):
				return e.from.failure()
			case e.round != nil && e.round.Round > shown:
				r := e.round
				t := open[r.Round]
				if t == nil {
					t = &tally{Round: *r}
					open[r.Round] = t
				} else {
					t.Sent, t.Seconds = t.Sent+r.Sent, max(t.Seconds, r.Seconds)
				}
				last = max(last, r.Round)
				if t.reports++; t.reports == n.Peers {
					show(r.Round)
				}
				show(last - 3)
			}
		}
	}
	return nil
}

// measure scores the peers' model, and one that each trains here by itself.
func (r *Result) measure(ctx context.Context, cfg Config, net *network, data *dealt) error {
	var file *weights.Model
	for i := range cfg.Peers {
		var err error
		if file, err = weights.ReadFile(net.modelFile(i)); err != nil {
			return err
		}
		if r.Hashes = append(r.Hashes, file.Hash()); r.Hashes[i] != r.Hashes[0] {
			return fmt.Errorf("peers 1 and %d wrote different models, %s and %s", i+1, r.Hashes[0], r.Hashes[i])
		}
	}
	together, err := learner.Open(file)
	if err != nil {
		return err
	}
	t, err := table.Open(data.test, table.Options{})
	if err != nil {
		return err
	}
	test, _, err := together.Schema.Encode(t)
	if err != nil {
		return err
	}
	score := together.Score(test)
	if score.Rows == 0 {
		return fmt.Errorf("%s has no labels to test the model on", data.test)
	}
	r.Accuracy, r.RMSE, r.TestRows = score.Accuracy, score.RMSE, score.Rows

	r.Alone = make([]float64, cfg.Peers)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, path := range data.shares {
		group.Go(func() error {
			site, err := learner.Load(path, data.cfg)
			if err != nil {
				return err
			}
			alone, err := site.Alone(ctx, together.Schema, cfg.Init, cfg.Rounds)
			if err == nil {
				score := alone.Score(test)
				r.Alone[i] = *cmp.Or(score.Accuracy, score.RMSE)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if mean := floats.Sum(r.Alone) / float64(cfg.Peers); r.Accuracy != nil {
		r.AloneAccuracy = &mean
	} else {
		r.AloneRMSE = &mean
	}
	return nil
}
