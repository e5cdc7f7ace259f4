package federation

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/quorum"
	"github.com/p2pnode/p2pnode/federation/internal/sums"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// ErrSpent means that a private job has taken all its steps, or that the study's budget
// has no room for it. Nothing was sent.
var ErrSpent = privacy.ErrSpent

// Privacy is what a private job has spent at one site, for each of that site's rows.
type Privacy struct {
	// Epsilon holds at Delta for the Steps that the site has taken, each with the noise
	// multiplier Noise on a sample at SamplingRate, against so many Colluders.
	Epsilon      float64 `json:"epsilon"`
	Delta        float64 `json:"delta"`
	Noise        float64 `json:"noise"`
	SamplingRate float64 `json:"sampling_rate"`
	Steps        int     `json:"steps"`
	Colluders    int     `json:"colluders"`
	// MaxEpsilon and MaxSteps are the job's Config.Epsilon and Config.Steps.
	MaxEpsilon float64 `json:"max_epsilon"`
	MaxSteps   int     `json:"max_steps"`
	// TotalEpsilon and TotalDelta add up the site's jobs on Config.Cohort. Each job that
	// has taken a step counts in full.
	TotalEpsilon float64 `json:"total_epsilon"`
	TotalDelta   float64 `json:"total_delta"`
}

// NoisySum is one step of DP-SGD, in a job with Config.Epsilon. It adds the sites' values
// as [Job.Sum] does, and each contributor adds a share of one Gaussian noise. The totals
// are F64. The step is in the site's ledger before anything is sent.
//
// The guarantee rests on the caller. For each call it takes a new [Job.Sample], and gives
// the sum of one term for each of those rows, such as its gradient. A term depends on no
// other row, and has a Euclidean norm of at most clip, over all the values together. The
// caller makes the call for an empty sample too, and changes the model by the totals alone.
//
// Steps are kept by [Job.Average]: a site that restarts repeats those since the last round,
// and gets the same totals at no cost. After [ErrMissed], go on to the next round.
func (j *Job) NoisySum(ctx context.Context, values map[string]weights.Tensor, clip float64) (Total, error) {
	a := j.account
	if a == nil {
		return Total{}, fmt.Errorf("%w: a noisy sum needs a private job; join with `epsilon`, `sampling-rate` and `steps`", ErrInvalid)
	} else if !(clip >= 1e-100 && clip <= 1e100) {
		return Total{}, fmt.Errorf("%w: the clip is %v; give the norm that each row's term is clipped to, such as 1", ErrBadUpdate, clip)
	}
	var factor float64
	total, err := j.sum(ctx, func() (c *sums.Call, err error) {
		c = j.nextSum()
		if c.Numbers, factor, err = onGrid(values, clip); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
		}
		c.Noise = sums.Noise{Multiplier: a.job.Noise, Colluders: a.job.Colluders, Clip: clip}
		j.stepped.Store(true)
		return c, a.ledger.Charge(a.job, a.budget, c.Base.String(), c.Count)
	})
	for name, t := range total.Values {
		for at := 0; at < len(t.Data); at += 8 {
			onGrid := int64(binary.LittleEndian.Uint64(t.Data[at:]))
			binary.LittleEndian.PutUint64(t.Data[at:], math.Float64bits(float64(onGrid)/factor))
		}
		t.DType = weights.F64
		total.Values[name] = t
	}
	return total, err
}

// Sample draws the rows for one [Job.NoisySum]: each number below rows, by itself, with the
// chance Config.SamplingRate. It uses a cryptographic source. Tell nobody what it gave.
func (j *Job) Sample(rows int) []int { return privacy.Sample(rows, j.cfg.SamplingRate) }

// onGrid returns the values as integers, and the factor that they were multiplied by.
func onGrid(values map[string]weights.Tensor, clip float64) (lanes.Numbers, float64, error) {
	numbers, err := numbersOf(values, false)
	if err != nil {
		return nil, 0, err
	}
	count := 0
	for _, v := range numbers {
		count += v.Len()
	}
	factor := privacy.OnGrid(clip, count)
	for i, v := range numbers {
		data := make([]byte, len(v.Data))
		for at := 0; at < len(data); at += 8 {
			word := binary.LittleEndian.Uint64(v.Data[at:])
			x := float64(int64(word))
			if v.Float {
				x = math.Float64frombits(word)
			}
			if math.IsNaN(x) || math.IsInf(x, 0) {
				return nil, 0, fmt.Errorf("%q has the number %v; give zeros for a row whose term is not finite", v.Name, x)
			}
			binary.LittleEndian.PutUint64(data[at:], uint64(privacy.Round(x, factor)))
		}
		numbers[i].Data, numbers[i].Float = data, false
	}
	return numbers, factor, nil
}

// account ties a private job to its site's ledger.
type account struct {
	ledger privacy.Ledger
	job    privacy.Entry
	budget float64
}

// account returns nil for a job that is not private. It refuses one that is sure to be past the budget.
func (c Config) account(n *node.Node) (*account, error) {
	a := &account{ledger: privacy.LedgerIn(n.Dir())}
	if s, err := study.Parse(c.Study); err == nil {
		a.budget = s.Budget
	}
	switch {
	case c.Epsilon == 0 && a.budget > 0:
		return nil, fmt.Errorf("%w: the study sets a privacy budget, which a job without noise would overrun; train with `epsilon`, or use a study file without one", ErrInvalid)
	case c.Epsilon == 0:
		return nil, nil
	case n.Dir() == "":
		return nil, fmt.Errorf("%w: a private job keeps a ledger in the peer's folder, and this peer has none; give it one", ErrInvalid)
	}
	err := settings.Job.Complete(&c)
	a.job = privacy.Entry{Job: c.Name, Cohort: c.Cohort, Epsilon: c.Epsilon, Delta: c.Delta, Rate: c.SamplingRate, Steps: c.Steps, Colluders: c.Colluders}
	if err == nil {
		a.job.Noise, err = privacy.Calibrate(c.Epsilon, c.SamplingRate, c.Steps, c.Delta)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	all, err := a.ledger.Read()
	// Whether an earlier job of this name is this one shows only once it has been joined.
	if err == nil && !all.Has(c.Name) {
		err = all.Afford(a.job, a.budget)
	}
	return a, err
}

// open enters a job that has been joined in the ledger.
func (a *account) open(j *Job) error {
	a.job.JobID = j.held.Round.JobID
	if err := a.ledger.Enter(a.job, a.budget); err != nil {
		return err
	}
	note := jobnote.Get(j.node, a.job.Job)
	note.Epsilon, note.Delta = a.job.Epsilon, a.job.Delta
	jobnote.Set(j.node, a.job.Job, note)
	return nil
}

// checkPrivate refuses, in a Config that is complete, what the guarantee would not hold for.
func (c Config) checkPrivate() error {
	switch peers := max(c.Peers, c.MinPeers); {
	case c.Epsilon == 0:
	case c.SamplingRate == 0 || c.Steps == 0:
		return errors.New("`epsilon` adds no noise to a model that was trained otherwise; it is for a program that makes noisy sums, and gives `sampling-rate` and `steps` too")
	case c.Colluders >= quorum.Majority(peers):
		return fmt.Errorf("`colluders` is %d, which is a majority of %d sites; they could take off the masks, so give at most %d", c.Colluders, peers, peers/2)
	case c.Colluders > 1 && peers > secure.MaxCertain:
		return fmt.Errorf("`colluders` is %d, but the masks of over %d sites hold for certain against only one; give 1", c.Colluders, secure.MaxCertain)
	}
	return nil
}

// guard keeps out of a private job's round what is likely to come from rows.
func (j *Job) guard(ctx context.Context, c *engine.Call) error {
	switch {
	case j.account == nil || c.Kind != engine.Average:
		return nil
	case !j.stepped.Load():
		return fmt.Errorf("%w: no noisy sum has been made since round %d; in a private job, the model must change by the totals of those alone", ErrBadUpdate, j.Round())
	case len(c.Metrics) > 0 && !privacy.IsNoised(ctx):
		return fmt.Errorf("%w: a private job takes no metrics, since they come from rows; add the loss to a noisy sum", ErrBadUpdate)
	}
	for i := range c.Updates {
		c.Updates[i].Samples, c.Updates[i].Count = 1, 1
	}
	return nil
}

// privacyOf is nil unless the peer's ledger has the job.
func privacyOf(n *node.Node, s engine.Snapshot) *Privacy {
	head := s.History.Head()
	if !s.Secure || head == nil || n.Dir() == "" {
		return nil
	}
	all, _ := privacy.LedgerIn(n.Dir()).Read() // one that cannot be read stops the job, and says so
	at := all.Find(head.Job, head.JobID)
	if at < 0 {
		return nil
	}
	e := all[at]
	p := &Privacy{
		Epsilon: e.Spent(), Delta: e.Delta, Noise: e.Noise, SamplingRate: e.Rate, Steps: e.Taken, Colluders: e.Colluders,
		MaxEpsilon: e.Epsilon, MaxSteps: e.Steps,
	}
	p.TotalEpsilon, p.TotalDelta = all.Total(e.Cohort)
	return p
}
