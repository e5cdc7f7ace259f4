// Package learner is the built-in trainer: it reads a site's table, agrees with
// the other sites on a schema, and trains a multilayer perceptron with them.
// Rounds are left to package federation, and flags and printing to the command.
package learner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/learner/mlp"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/weights"
)

// Limits on the network, far above what it trains in a useful time.
const (
	maxLayers  = 8
	maxWidth   = 8192
	maxWeights = 1 << 28
)

// Config says how a site reads its table and trains on it.
type Config struct {
	Read    table.Options
	Columns schema.Options
	Study   *study.Study // may be nil
	Holdout float64      // the share of the rows that scores the model and never trains it
	Hidden  []int        // the width of each hidden layer; none gives a linear model
	Rate    float64
	Epochs  int // passes over the rows in a round; zero goes by the sites' size
	Batch   int
	Prox    float64 // FedProx's mu: how hard training is pulled back to the round's model
	Seed    uint64
	// Patience, if set, ends the job after so many rounds with no better score, and makes
	// the best round its result.
	Patience int
	// Private is set for a job with differential privacy.
	Private *Plan
}

// Defaults returns the settings that a site has unless its user gives others.
func Defaults() Config {
	return Config{
		Columns: schema.Options{MinCount: schema.DefaultMinCount},
		Holdout: 0.1, Hidden: []int{128}, Rate: 0.1, Batch: 32, Seed: 1,
	}
}

// Check names the first flag whose value is out of range.
func (c Config) Check() error {
	switch task := c.Columns.Task; {
	case !(c.Holdout >= 0 && c.Holdout < 1):
		return fmt.Errorf("`holdout` is %v; give a share from 0 to below 1, such as 0.1", c.Holdout)
	case len(c.Hidden) > maxLayers || slices.ContainsFunc(c.Hidden, func(w int) bool { return w < 1 || w > maxWidth }):
		return fmt.Errorf("`hidden` is %v; give up to %d widths from 1 to %d, or 0 alone for a linear model", c.Hidden, maxLayers, maxWidth)
	case !(c.Rate > 0) || math.IsInf(c.Rate, 0):
		return fmt.Errorf("`lr` is %v; give a rate above 0, such as 0.1", c.Rate)
	case !(c.Prox >= 0 && c.Prox*c.Rate <= 1):
		// A stronger pull would step past the weights that it pulls towards.
		return fmt.Errorf("`prox` is %v; with `lr` %v give 0 to %.4g, such as 0.01", c.Prox, c.Rate, 1/c.Rate)
	case c.Epochs < 0:
		return fmt.Errorf("`epochs` is %d; give 1 or more, or leave it out", c.Epochs)
	case c.Patience < 0:
		return fmt.Errorf("`patience` is %d; give 1 or more, or leave it out", c.Patience)
	case c.Patience > 0 && c.Holdout == 0:
		return errors.New("`patience` goes by the score on held-out rows, and `holdout` is 0; raise it")
	case c.Batch < 1:
		return fmt.Errorf("`batch` is %d; give 1 or more", c.Batch)
	case c.Columns.MinCount < 1:
		return fmt.Errorf("`min-count` is %d; give 1 or more", c.Columns.MinCount)
	case task != "" && task != schema.Classification && task != schema.Regression:
		return fmt.Errorf("`task` is %s or %s, not %q", schema.Classification, schema.Regression, task)
	}
	return cmp.Or(c.checkPrivate(), c.Read.Check())
}

// A Site is one trainer's table, read and described. It is not safe for
// concurrent use.
type Site struct {
	Table     *table.Table
	Findings  []schema.Finding
	Profile   *schema.Profile
	Warnings  []string // of what may make the model wrong; training adds to them
	Hooks     Hooks
	cfg       Config
	logged    int             // of the Warnings
	explained map[string]bool // the columns that a warning says some site to lack
}

// Load reads and describes the data at path, as [table.Open] takes it.
func Load(path string, cfg Config) (*Site, error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	if cfg.Columns.Private = cfg.Private != nil; cfg.Study != nil {
		cfg.Columns.Codebook, cfg.Columns.MinCount = cfg.Study.Columns, max(cfg.Study.MinCount, cfg.Columns.MinCount)
	}
	book, err := cfg.Columns.Codebook.At(cfg.Columns.Site)
	if err != nil {
		return nil, err
	}
	cfg.Read.Names = book.Header()
	t, err := table.Open(path, cfg.Read)
	if err != nil {
		return nil, err
	}
	s := &Site{Table: t, cfg: cfg}
	if s.Profile, s.Findings, err = schema.Describe(t, cfg.Columns); err != nil {
		return nil, err
	}
	s.cfg.Columns.Codebook = s.Profile.Codebook
	if repeated := t.RepeatedPeople(); repeated != "" {
		if cfg.Private != nil {
			repeated += ". The guarantee is for a row, so a patient with k rows has k times the ε, and a far larger δ"
		}
		s.Warnings = append(s.Warnings, repeated)
	}
	for _, f := range s.Findings {
		s.Warnings = append(s.Warnings, f.Warnings...)
	}
	return s, nil
}

// Settings returns what shapes the result, and so must be equal at every site.
func (s *Site) Settings() map[string]string {
	epochs := "auto"
	if s.cfg.Epochs > 0 {
		epochs = strconv.Itoa(s.cfg.Epochs)
	}
	hidden := strings.ReplaceAll(strings.Trim(fmt.Sprint(s.cfg.Hidden), "[]"), " ", ",")
	settings := map[string]string{
		"label":  s.Profile.Label.Name,
		"hidden": cmp.Or(hidden, "0"),
		"lr":     fmt.Sprint(s.cfg.Rate),
		"epochs": epochs,
		"batch":  strconv.Itoa(s.cfg.Batch),
		"prox":   fmt.Sprint(s.cfg.Prox),
		"seed":   strconv.FormatUint(s.cfg.Seed, 10),
	}
	if s.cfg.Patience > 0 {
		settings["patience"] = strconv.Itoa(s.cfg.Patience)
	}
	if p := s.cfg.Private; p != nil {
		delete(settings, "epochs")
		delete(settings, "batch")
		delete(settings, "prox")
		settings["rounds"] = strconv.Itoa(p.Rounds)
	}
	return settings
}

// start returns a starting model for the schema: the given weights, or else
// random ones. Given weights that have a schema keep it, since they mean nothing
// under another.
func (s *Site) start(agreed *schema.Schema, given *weights.Model) (*weights.Model, error) {
	if given == nil {
		widths := slices.Concat([]int{agreed.Inputs()}, s.cfg.Hidden, []int{agreed.Outputs()})
		for i := range len(widths) - 1 {
			if widths[i]*widths[i+1] > maxWeights {
				return nil, fmt.Errorf("layers of %v are too large to train; lower `hidden`, or leave columns out with `ignore`", widths)
			}
		}
		given = mlp.New(widths, s.cfg.Seed)
	}
	m := &weights.Model{Tensors: given.Tensors, Metadata: map[string]string{schema.MetadataKey: agreed.String()}}
	maps.Copy(m.Metadata, given.Metadata)
	delete(m.Metadata, PrivacyKey) // it would not hold for what is learned from here on
	opened, err := Open(m)
	if err != nil {
		return nil, fmt.Errorf("the weights in `init` do not fit: %w", err)
	}
	if p := s.cfg.Private; p != nil {
		if size := opened.net.Size(); size > maxPrivateWeights {
			return nil, fmt.Errorf("the model has %d weights, and a private job takes %d; lower `hidden`", size, maxPrivateWeights)
		}
		opened.Schema.ScaleByRange(s.Table.Images())
		m.Metadata[PrivacyKey] = p.String()
	}
	// How files are read is the study's to say, and not an earlier one's.
	if book := s.cfg.Columns.Codebook; book != nil {
		opened.Schema.Codebook = book
		m.Metadata[schema.MetadataKey] = opened.Schema.String()
	}
	return m, nil
}

// A share is a site's rows, encoded and split.
type share struct {
	schema      *schema.Schema
	train, held *schema.Dataset
	counts      schema.Counts
	sgd         mlp.SGD
	seed        uint64
}

func (s *Site) share(agreed *schema.Schema) (*share, error) {
	if label := s.Profile.Label.Name; agreed.Label.Name != label {
		return nil, fmt.Errorf("the model predicts %q, not %q; change `label`, or start another `job`", agreed.Label.Name, label)
	}
	for _, name := range s.cfg.Columns.Ignore {
		if agreed.Has(name) {
			return nil, fmt.Errorf("`ignore` names %q, which the model already takes; empty the column, or start another `job`", name)
		}
	}
	own, err := agreed.At(s.cfg.Columns.Site)
	if err != nil {
		return nil, err
	}
	rows, counts, err := own.Encode(s.Table)
	if err != nil {
		return nil, err
	}
	rows.KeepLabeled()
	held := int(s.cfg.Holdout * float64(rows.Len()))
	if held < s.cfg.Columns.MinCount {
		held = 0 // their score leaves the site too
	}
	h := fnv.New64a()
	h.Write(s.Profile.Bytes())
	data := &share{
		schema: agreed,
		counts: counts,
		sgd:    mlp.SGD{Rate: s.cfg.Rate, Batch: s.cfg.Batch, Epochs: s.epochs(agreed), Prox: s.cfg.Prox},
		seed:   s.cfg.Seed ^ h.Sum64(),
	}
	// The same file holds out the same rows at every start, or a resumed job
	// would be scored on rows that it has trained on.
	data.held, data.train = rows.Split(rand.New(rand.NewPCG(s.cfg.Seed, 0)), held)
	return data, nil
}

// epochs gives small sites enough steps in a round to get somewhere. It goes by
// the mean site, since a site that made more passes would count for more.
func (s *Site) epochs(agreed *schema.Schema) int {
	const rowsInRound, most = 1500, 5
	if s.cfg.Epochs > 0 {
		return s.cfg.Epochs
	} else if agreed.Rows == 0 {
		return 1
	}
	return int(min((rowsInRound*int64(agreed.Sites)+agreed.Rows-1)/agreed.Rows, most))
}

// round scores m on the held-out rows and then trains it in place. It returns
// the metrics that go with the update. Scoring comes first because only then is
// m the model that all sites share.
func (s *share) round(ctx context.Context, m *weights.Model, round int) (map[string]float64, error) {
	net, err := mlp.Open(m, s.schema.Inputs(), s.schema.Outputs())
	if err != nil {
		return nil, err
	}
	metrics := metricsOf(s.held.Score(net.Predict(s.held)))
	metrics["loss"], err = net.Train(ctx, s.train, s.sgd, rand.New(rand.NewPCG(s.seed, uint64(round))))
	return metrics, err
}

// Fits reports whether the site could train the given weights, as far as that
// can be known before the sites have met. It adds to the site's Warnings.
func (s *Site) Fits(given *weights.Model) error {
	if s.cfg.Private != nil {
		return errPrivateInit
	}
	m, err := Open(given)
	if errors.Is(err, schema.ErrNoSchema) {
		return nil
	} else if err != nil {
		return err
	}
	if book := s.cfg.Columns.Codebook; book != nil {
		m.Schema.Codebook = book
	}
	if _, err = s.share(m.Schema); err == nil {
		s.compare(m.Schema)
	}
	return err
}

// compare adds the warnings that the figures of all sites give rise to.
func (s *Site) compare(agreed *schema.Schema) {
	if !s.Table.Images() && agreed.Rows > 0 { // or else its scales are not those of any rows
		s.warn(agreed.Compare(s.Findings, s.cfg.Columns.Site)...)
	}
}

func (s *Site) warn(warnings ...string) {
	for _, w := range warnings {
		if !slices.Contains(s.Warnings, w) {
			s.Warnings = append(s.Warnings, w)
		}
	}
}
