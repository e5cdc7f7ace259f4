package testnet

import (
	"cmp"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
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
	Alone   bool           // also train each share by itself
	// Private says that Flags make the job so. Learner is then for the comparison without.
	Private bool
	Trial   Trial
	// Verb gives the arguments that make the binary a trainer with the part's hooks.
	Verb func(Part) []string
}

// Check names the first flag whose value is out of range.
func (c Config) Check() error {
	if _, err := parseSplit(c.Split); err != nil {
		return err
	}
	if c.Rounds < 1 {
		return fmt.Errorf("`rounds` is %d; give 1 or more", c.Rounds)
	}
	if err := c.checkNetwork(); err != nil {
		return err
	}
	if t := c.Trial; c.Private && (t.Slow > 0 || t.Pace > 0 || t.Poisoned > 0) {
		return errors.New("`slow`, `pace` and `poisoned` change a peer's own training, and with `epsilon` all take the same steps; leave them out")
	}
	return c.Trial.check(c.Peers)
}

// A Watcher is told how a training run goes.
type Watcher interface {
	Dealt(data string, rows []int)
	// Started comes once every peer runs, and has the first one's folder.
	Started(dir string)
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
	Hashes        []string `json:"hashes"`            // of the file that each peer wrote
	Seconds       float64  `json:"seconds"`           // from the first peer's start to the last one's file
	BytesSent     uint64   `json:"bytes_sent"`        // by all peers, at the transport
	Reached       *Reached `json:"reached,omitempty"` // nil if no model had the trial's target
	Dirs          []string `json:"dirs,omitempty"`    // of the peers, if they are kept

	// A private run has what the job spent, and the score that the shares get without privacy.
	*federation.Privacy
	PlainAccuracy *float64 `json:"no_privacy_accuracy,omitempty"`
	PlainRMSE     *float64 `json:"no_privacy_rmse,omitempty"`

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
	if cfg.Trial.Target > 0 && data.cfg.Columns.Task != schema.Classification {
		return errors.New("`target` is an accuracy, and the label is a quantity; leave it out")
	}
	if cfg.Private {
		if net.columns, err = privateColumns(cfg); err != nil {
			return err
		}
	}
	w.Dealt(data.name, data.sizes)

	began := time.Now()
	err = net.start(ctx, func(i int) []string {
		var verb []string
		if part := cfg.Trial.part(i, cfg.Peers, data.test); part != (Part{}) {
			verb = cfg.Verb(part)
		}
		return append(verb,
			"--data="+data.shares[i], "--task="+data.cfg.Columns.Task, "--ignore="+list(data.cfg.Columns.Ignore),
			fmt.Sprint("--rounds=", cfg.Rounds), "--output="+net.modelFile(i), fmt.Sprint("--stay=", cfg.Keep),
		)
	})
	if err != nil {
		return err
	}
	w.Started(net.peerDir(0))
	result := &Result{Peers: cfg.Peers, Rounds: cfg.Rounds, Test: data.test}
	done, err := net.follow(ctx, w, cfg.Keep, result)
	if err != nil {
		return err
	}
	result.Seconds, result.Model = time.Since(began).Seconds(), net.modelFile(done[0])
	if err := result.measure(ctx, cfg, net, data, done); err != nil {
		return err
	}
	for i := 0; cfg.Keep && i < len(done); i++ {
		result.Dirs = append(result.Dirs, net.peerDir(done[i]))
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

// measure scores the model of the peers that are done, and one that each share
// trains here by itself.
func (r *Result) measure(ctx context.Context, cfg Config, net *network, data *dealt, done []int) error {
	var file *weights.Model
	for i, peer := range done {
		var err error
		if file, err = weights.ReadFile(net.modelFile(peer)); err != nil {
			return err
		}
		if r.Hashes = append(r.Hashes, file.Hash()); r.Hashes[i] != r.Hashes[0] {
			return fmt.Errorf("peers %d and %d wrote different models, %s and %s", done[0]+1, peer+1, r.Hashes[0], r.Hashes[i])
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
	if cfg.Private {
		if together, err = withoutPrivacy(ctx, cfg, data); err != nil {
			return err
		}
		if test, _, err = together.Schema.Encode(t); err != nil {
			return err
		}
		score = together.Score(test)
		r.PlainAccuracy, r.PlainRMSE = score.Accuracy, score.RMSE
	}
	if !cfg.Alone {
		return nil
	}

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
