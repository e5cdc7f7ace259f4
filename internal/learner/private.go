package learner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// PrivacyKey is where a private model's metadata holds its [Plan].
const PrivacyKey = "p2pnode.privacy"

// What a private job takes unless its user says otherwise.
const (
	privateSteps        = 300
	privateSamplingRate = 0.05
)

// maxPrivateWeights is what one sum takes, less the tallies.
const maxPrivateWeights = 1<<20 - 3

// PrivateDefaults is [Defaults] for a private job, less its Plan. Each weight gets noise, so
// the network is narrower. Clipped gradients are short, so the rate is higher.
func PrivateDefaults() Config {
	c := Defaults()
	c.Holdout, c.Hidden, c.Rate = 0, []int{64}, 5
	return c
}

// A Plan says how a private job spends its ε. Nothing in it comes from rows.
type Plan struct {
	Version int `json:"version"`
	// Epsilon is what all the Steps spend, which is a little less than was allowed.
	Epsilon      float64 `json:"epsilon"`
	Delta        float64 `json:"delta"`
	Noise        float64 `json:"noise"`
	SamplingRate float64 `json:"sampling_rate"`
	Steps        int     `json:"steps"`
	Colluders    int     `json:"colluders"`
	Rounds       int     `json:"rounds"`
}

// NewPlan gives a private job the settings that its user has left out.
func NewPlan(job *federation.Config) (*Plan, error) {
	job.Steps, job.SamplingRate = cmp.Or(job.Steps, max(privateSteps, job.Rounds)), cmp.Or(job.SamplingRate, privateSamplingRate)
	full := *job
	if err := settings.Job.Complete(&full); err != nil {
		return nil, err
	}
	if job.Steps < job.Rounds {
		return nil, fmt.Errorf("`steps` is %d and `rounds` is %d; each round takes a step or more, so lower `rounds`", job.Steps, job.Rounds)
	}
	noise, err := privacy.Calibrate(full.Epsilon, full.SamplingRate, full.Steps, full.Delta)
	if err != nil {
		return nil, err
	}
	spent := min(privacy.Shown(privacy.Epsilon(noise, full.SamplingRate, full.Steps, full.Delta)), full.Epsilon)
	return &Plan{1, spent, full.Delta, noise, full.SamplingRate, full.Steps, full.Colluders, full.Rounds}, nil
}

// Describe says what has been chosen, with the sites' learning rate.
func (p *Plan) Describe(rate float64) string {
	return fmt.Sprintf("ε %v at δ %v for each row: %d steps in %d rounds, sampling rate %v, noise %v, learning rate up to %v, colluders %d",
		p.Epsilon, p.Delta, p.Steps, p.Rounds, p.SamplingRate, p.Noise, rate, p.Colluders)
}

// Privacy returns the site's plan and its description, or nil if the job is not private.
func (s *Site) Privacy() (*Plan, string) {
	if s.cfg.Private == nil {
		return nil, ""
	}
	return s.cfg.Private, s.cfg.Private.Describe(s.cfg.Rate)
}

func (p *Plan) String() string {
	data, _ := json.Marshal(p) // its numbers are finite
	return string(data)
}

const epsilonSetting = "epsilon"

// privateSettings go into a site's notice, so that sites which differ in them are not counted.
func privateSettings(job federation.Config) map[string]string {
	return map[string]string{
		epsilonSetting: fmt.Sprint(job.Epsilon), "sampling-rate": fmt.Sprint(job.SamplingRate), "steps": fmt.Sprint(job.Steps),
	}
}

// checkRounds refuses to spread a job's steps otherwise than it began.
func (p *Plan) checkRounds(m *weights.Model) error {
	var began Plan
	if p == nil || json.Unmarshal([]byte(m.Metadata[PrivacyKey]), &began) != nil || began.Rounds == p.Rounds {
		return nil
	}
	return fmt.Errorf("its ε of %v is spread over %d rounds, and `rounds` is %d; to train more, start another `job`, whose ε is added to this one's", began.Epsilon, began.Rounds, p.Rounds)
}

// checkPrivate refuses what a private job does not have, or what its guarantee would not cover.
func (c Config) checkPrivate() error {
	switch {
	case c.Private == nil:
	case c.Holdout > 0, c.Patience > 0:
		return errors.New("`epsilon` rules out `holdout` and `patience`: which rows are held out would depend on the others, and their score would need noise of its own")
	case c.Epochs > 0, c.Prox > 0, c.Batch != Defaults().Batch:
		return errors.New("with `epsilon` all sites take the same steps, so `epochs`, `batch` and `prox` do not apply; use `steps` and `sampling-rate`")
	}
	return nil
}

var errPrivateInit = errors.New("a private job starts from random weights, since its guarantee would not cover what others have learned of these rows; leave it out")

// advancePrivately is advance for a private job.
func (s *Site) advancePrivately(ctx context.Context, job *federation.Job, data *share, log zerolog.Logger) (federation.Result, error) {
	d := descent{Plan: *s.cfg.Private, rate: s.cfg.Rate}
	d.sum = func(ctx context.Context, values map[string]weights.Tensor) (map[string]weights.Tensor, error) {
		total, err := job.NoisySum(ctx, values, stepClip)
		return total.Values, err
	}
	metrics, err := d.round(ctx, job.Model(), data, job.Round()+1)
	if errors.Is(err, federation.ErrMissed) {
		log.Info().Msg("this site skips the round's other steps: " + err.Error())
	} else if err != nil {
		return federation.Result{}, err
	}
	// The sites offer the same model unless one has missed steps. The round stores it, and
	// takes in newcomers.
	return job.Average(privacy.Noised(ctx), job.Model(), 1, federation.Metrics(metrics))
}

// concludePrivately is conclude for a private job, whose only score is the last round's. Any
// step moves the model, so a round that has not has lost all of its steps.
func concludePrivately(ctx context.Context, n *node.Node, job *federation.Job, sum *Summary) error {
	sum.Model, sum.AllSites, sum.Privacy = job.Model(), pooledOf(sum.Metrics), job.Status().Privacy
	history, err := federation.History(ctx, n, sum.Job)
	lost := lostRounds(history)
	if lost > 0 && lost == sum.Round {
		return errors.New("the model is untrained: all sites stopped within its rounds, whose steps cannot be taken twice. " +
			"Start another `job` with more `rounds`, each of which saves the model; its ε is added to this one's")
	} else if lost > 0 {
		sum.Warnings = append(slices.Clip(sum.Warnings), fmt.Sprintf("%d of the %d rounds lost their steps, as when all sites stop within one, so the model has had less training than its ε allows", lost, sum.Round))
	}
	return err
}

func lostRounds(history []federation.Manifest) (lost int) {
	for i := 1; i < len(history); i++ {
		if history[i].Hash == history[i-1].Hash {
			lost++
		}
	}
	return lost
}

// checkCohort refuses to count a table as of other people than it was in an earlier job.
func (s *Site) checkCohort(dir, cohort string) error {
	if cohort == "" {
		return nil
	}
	ledger, err := privacy.LedgerIn(dir).Read()
	now := schema.Digests(s.Findings)
	for _, e := range ledger {
		if e.Cohort == "" || e.Cohort == cohort || e.Taken == 0 {
			continue
		}
		then, _ := readRecord(dir, federation.Manifest{Job: e.Job, JobID: e.JobID}) // one that is lost shows nothing
		if then != nil && sameRows(then.Columns, now) {
			return fmt.Errorf("%w: %s has the rows of job %q, whose `cohort` is %q; give that one, so that their ε is added up", federation.ErrInvalid, s.Table.Name, e.Job, e.Cohort)
		}
	}
	return err
}

// sameRows reports whether two tables share a column, and differ in none that both have.
func sameRows(a, b map[string]string) (shared bool) {
	for name, digest := range a {
		if digest != "" && b[name] != "" {
			if shared = digest == b[name]; !shared {
				break
			}
		}
	}
	return shared
}
