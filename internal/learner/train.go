package learner

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/table/spell"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// RoundMessage is the message of the log line that ends each round. Its fields
// are those of [Round].
const RoundMessage = "round done"

// A Round is what a site logs of one round. The metrics are means over the
// contributors. Accuracy and RMSE are on their held-out rows, for the model that
// the round started from. In a private job they are noised, and on the rows that its steps drew.
type Round struct {
	Round        int      `json:"round"`
	Contributors int      `json:"contributors"`
	Loss         *float64 `json:"loss"`
	Accuracy     *float64 `json:"accuracy"`
	RMSE         *float64 `json:"rmse"`
	Sent         int64    `json:"sent"` // bytes of weights, by this site since its last such line
	Seconds      float64  `json:"seconds"`
	Epsilon      float64  `json:"epsilon"` // spent so far, in a private job
}

// Hooks let the testnet watch and disturb a site's rounds. Either may be nil.
type Hooks struct {
	// Handed sees each model that the job hands over, from the first.
	Handed func(round int, m *weights.Model) error
	// Train surrounds the call that trains m in place.
	Train func(ctx context.Context, m *weights.Model, train func() error) error
}

// A Summary says how a job ended.
type Summary struct {
	federation.Manifest
	Resumed     bool              `json:"resumed"`
	Forked      bool              `json:"forked"`               // this site lost rounds to another side of a partition
	Contributed federation.Counts `json:"contributed"`          // rounds, by trainer
	Best        int               `json:"best_round,omitempty"` // the round of Model, if that is not the last
	HeldOut     schema.Score      `json:"held_out"`             // of Model, at this site
	AllSites    *Pooled           `json:"all_sites,omitempty"`  // likewise, if the sites could pool their scores
	BytesSent   uint64            `json:"bytes_sent"`           // by this peer at the transport, since it started
	Warnings    []string          `json:"warnings,omitempty"`   // about this site's table
	Model       *weights.Model    `json:"-"`

	*federation.Privacy // nil unless the job is private
}

// Train takes part in a job up to its last round, and leaves it. The given
// starting weights may be nil. A node can run one Train at a time.
func (s *Site) Train(ctx context.Context, n *node.Node, cfg federation.Config, given *weights.Model) (_ *Summary, err error) {
	if cfg.Secure != s.cfg.Columns.Masked {
		return nil, fmt.Errorf("%w: the table was described for a job that differs in `secure`", federation.ErrInvalid)
	}
	if private := s.cfg.Private != nil; private != (cfg.Epsilon != 0) {
		return nil, fmt.Errorf("%w: the table was described for a job that differs in `epsilon`", federation.ErrInvalid)
	} else if private && given != nil {
		return nil, fmt.Errorf("%w: `init`: %w", federation.ErrInvalid, errPrivateInit)
	}
	if s.cfg.Patience > 0 && (cfg.Buffer > 0 || cfg.Select > 0) {
		return nil, fmt.Errorf("%w: `patience` compares rounds by the scores of all sites, which `buffer` and `select` do not give; leave one out", federation.ErrInvalid)
	}
	if _, err := federation.Join(joining.Trial(ctx), n, cfg, nil); err != nil {
		return nil, err
	}
	if err := s.checkCohort(n.Dir(), cfg.Cohort); err != nil {
		return nil, err
	}
	if err := federation.Serve(n); err != nil {
		return nil, err
	}
	cfg.Settings, cfg.Peers = s.Settings(), max(cfg.Peers, cfg.MinPeers)
	log := n.Logger().With().Str("job", cfg.Name).Logger()
	j := &joiner{site: s, node: n, cfg: cfg, given: given, log: log}
	if !j.listed(n.ID()) {
		return nil, fmt.Errorf("%w: only the sites that the study lists may train, and this peer's ID, %q, is not among them; "+
			"have every site add this ID, or run the peer in the folder whose ID is listed", federation.ErrInvalid, n.ID())
	}
	s.logFindings(log)
	if plan, described := s.Privacy(); plan != nil {
		log.Info().Msg("the job is private, with " + described)
	}

	stop, err := j.serve()
	if err != nil {
		return nil, err
	}
	defer stop()
	job, err := j.join(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, job.Leave()) }()
	if err := s.remember(n.Dir(), job.Manifest()); err != nil {
		return nil, err
	}
	resumed, first := job.Resumed(), job.Round()
	if resumed {
		log.Info().Msgf("the job has run before; its newest model is that of round %d", job.Round())
	}

	data, forked, err := s.rounds(ctx, n, job, cfg.Rounds, log)
	if err != nil {
		return nil, err
	}
	summary := &Summary{Manifest: job.Manifest(), Resumed: resumed, Forked: forked, Contributed: job.Status().Contributed, Warnings: s.Warnings}
	if s.cfg.Private != nil {
		err = concludePrivately(ctx, n, job, summary)
	} else {
		err = s.conclude(ctx, n, job, data, summary, job.Round() > first && slices.Contains(summary.Roster, n.ID()), log)
	}
	if err != nil {
		return nil, err
	}
	summary.BytesSent = n.Stats().BytesSent
	return summary, nil
}

func (s *Site) rounds(ctx context.Context, n *node.Node, job *federation.Job, last int, log zerolog.Logger) (data *share, forked bool, err error) {
	var encoded string
	for {
		model := job.Model()
		// The schema can change once the job is under way: after a fork, the
		// history that wins may have had another start.
		if text := model.Metadata[schema.MetadataKey]; data == nil || text != encoded {
			agreed, err := schema.FromMetadata(model.Metadata)
			if err != nil {
				return nil, false, err
			}
			if data, err = s.share(agreed); err != nil {
				return nil, false, err
			}
			encoded = text
			s.logShare(log, data)
		}
		if s.Hooks.Handed != nil {
			if err := s.Hooks.Handed(job.Round(), model); err != nil {
				return nil, false, err
			}
		}
		if s.cfg.Patience > 0 {
			if err := s.stopEarly(ctx, n, job); err != nil {
				return nil, false, err
			}
		}
		if job.Round() >= last {
			return data, forked, nil
		}
		began, from, before := time.Now(), job.Round(), n.Stats().BytesSent
		result, err := s.advance(ctx, job, data, log)
		if errors.Is(err, federation.ErrFinished) {
			return data, forked, nil
		} else if err != nil {
			return nil, false, err
		}
		forked = forked || result.Forked
		m := job.Manifest()
		if s.cfg.Private != nil { // its steps are sums, which a round's cost leaves out
			logRound(log, m, job.Status().Privacy, int64(n.Stats().BytesSent-before), time.Since(began))
		} else {
			logRound(log, m, nil, sentBetween(federation.Costs(n, m.Job), from, m.Round), time.Since(began))
		}
	}
}

// advance returns with a newer model in the job. The site trains for it unless
// others were selected, and then the result is empty.
func (s *Site) advance(ctx context.Context, job *federation.Job, data *share, log zerolog.Logger) (federation.Result, error) {
	if s.cfg.Private != nil {
		return s.advancePrivately(ctx, job, data, log)
	}
	if selected, err := job.Turn(ctx); !selected {
		return federation.Result{}, err
	}
	model := job.Model()
	var metrics map[string]float64
	train := func() (err error) {
		metrics, err = data.round(ctx, model, job.Round()+1)
		return err
	}
	var err error
	if s.Hooks.Train != nil {
		err = s.Hooks.Train(ctx, model, train)
	} else {
		err = train()
	}
	if err != nil {
		return federation.Result{}, err
	}
	return job.Average(ctx, model, int64(data.train.Len()), federation.Metrics(metrics))
}

// sentBetween includes the rounds that a site summed for others while it trained.
func sentBetween(costs []federation.Cost, after, upTo int) (sent int64) {
	for _, c := range costs {
		if c.Round > after && c.Round <= upTo {
			sent += c.Sent
		}
	}
	return sent
}

func logRound(log zerolog.Logger, r federation.Manifest, spent *federation.Privacy, sent int64, took time.Duration) {
	line := log.Info().Int("round", r.Round).Int("contributors", len(r.Contributors))
	for _, name := range []string{"loss", "accuracy"} {
		if v, ok := r.Metrics[name]; ok {
			line.Float64(name, fourDigits(v))
		}
	}
	if v, ok := r.Metrics["mse"]; ok && v >= 0 {
		line.Float64("rmse", fourDigits(math.Sqrt(v)))
	}
	if spent != nil {
		line.Float64("epsilon", privacy.Shown(spent.Epsilon))
	}
	line.Int64("sent", sent).Float64("seconds", float64(took.Milliseconds())/1000).Msg(RoundMessage)
}

func fourDigits(v float64) float64 {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', 4, 64), 64)
	return v
}

// logFindings reports whatever was not taken as it stands in the file.
func (s *Site) logFindings(log zerolog.Logger) {
	log.Info().Str("from", s.Table.Name).Int("rows", s.Table.Rows).Int("columns", len(s.Table.Columns)).Msg("read " + s.Table.Format)
	for _, skipped := range s.Table.Skipped {
		log.Info().Msg("skipped " + skipped)
	}
	for _, f := range s.Findings {
		log := log.With().Str("column", f.Column).Logger()
		switch {
		case f.Role == schema.LeftOut:
			log.Info().Msg("left out: " + f.Detail)
		case f.Missing > 0 && f.Role == schema.Label:
			log.Info().Int("rows", f.Missing).Msg("left out rows with no label")
		case f.Missing > 0:
			log.Info().Int("cells", f.Missing).Msg("filled in empty cells")
		}
		if f.Rare > 0 {
			log.Info().Int("values", f.Rare).Msg("rare values stay at this site")
		}
	}
	s.logWarnings(log)
}

// logWarnings logs those that are new.
func (s *Site) logWarnings(log zerolog.Logger) {
	for ; s.logged < len(s.Warnings); s.logged++ {
		log.Warn().Msg(s.Warnings[s.logged])
	}
}

func (s *Site) logShare(log zerolog.Logger, data *share) {
	var unused []string
	features := map[string]bool{}
	for _, c := range data.schema.Features {
		features[c.Name] = true
	}
	for _, c := range s.Profile.Columns {
		if !features[c.Name] && !s.explained[c.Name] {
			unused = append(unused, c.Name)
		}
	}
	if len(unused) > 0 {
		s.warn("the model does without " + spell.List(unused, 20) + ", which too few rows or sites had at its start")
	}
	s.compare(data.schema)
	s.logWarnings(log)
	for _, u := range data.counts.Unknown {
		if u.Label {
			log.Warn().Int("rows", u.Cells).Msg("left out rows whose class is not one of the model's")
		} else {
			log.Info().Str("column", u.Column).Int("cells", u.Cells).Msg("categories that the model does not know count as none")
		}
	}
	task := "a quantity"
	if data.schema.Classifies() {
		task = fmt.Sprintf("one of %d classes", data.schema.Outputs())
	}
	line := log.Info().Int("sites", data.schema.Sites).Int("rows", data.train.Len())
	if s.cfg.Private == nil {
		line.Int("held_out", data.held.Len()).Int("epochs", data.sgd.Epochs)
	}
	line.Msgf("the model predicts %q, %s, from %d columns", data.schema.Label.Name, task, len(data.schema.Features))
}
