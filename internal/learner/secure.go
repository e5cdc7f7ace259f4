package learner

import (
	"context"
	"errors"
	"fmt"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/weights"
)

// A secure job's column sums must be opened only once: the difference of two totals,
// over sites that differ by one, is that site's sums. They are needed before the job can
// start, since its starting model holds the means and scales. So the sites first join a
// small job of its own, whose starting model has only the schema, and make one sum in it.
//
// That job never runs a round, so this is always its first sum after round 0, which the
// federation votes on, opens once and keeps on disk. A site that restarts, or comes just
// too late, is given the same total. Once the real job has started, nobody sums: every
// site takes the scales from its model, and forgets the small job.

// minSecure is the fewest sites that a secure job starts with.
const minSecure = 3

// Notices of secure jobs have these settings, so that sites which differ are not counted.
const (
	secureSetting = "secure"
	scaledSetting = "init" // the site brings a model with scales, and makes no sum
)

func sumJobName(job string) string {
	const suffix, longest = "/columns", 128
	if len(job)+len(suffix) > longest {
		job = digest([]byte(job))
	}
	return job + suffix
}

// needsSum reports whether the scales are to come from a secure sum.
func (j *joiner) needsSum() bool {
	return j.cfg.Secure && j.site.cfg.Private == nil && (j.given == nil || j.given.Metadata[schema.MetadataKey] == "")
}

// scale returns the schema on which the sites agree, with its means and scales. It
// gives up with errNewSite if the job starts meanwhile.
func (j *joiner) scale(ctx context.Context, proposed *schema.Schema, peers int) (*schema.Schema, error) {
	if j.scaled != nil {
		return j.scaled, nil
	}
	ctx, stop := j.until(ctx, j.started)
	defer stop()
	err := j.sum(ctx, proposed, peers)
	if err != nil && errors.Is(context.Cause(ctx), errNewSite) {
		return nil, errNewSite
	}
	return j.scaled, err
}

func (j *joiner) sum(ctx context.Context, proposed *schema.Schema, peers int) (err error) {
	// With the job's own settings, sites that differ in them are refused before any sum.
	cfg := j.cfg
	cfg.Name, cfg.Peers, cfg.Rounds, cfg.Init, cfg.Buffers, cfg.Frozen = sumJobName(cfg.Name), peers, 0, false, nil, nil
	if j.sumJob == nil {
		j.sumJob, err = federation.Join(ctx, j.node, cfg, &weights.Model{
			Tensors:  map[string]weights.Tensor{"unused": weights.Of([]float32{0})},
			Metadata: map[string]string{schema.MetadataKey: proposed.String()},
		})
		if err != nil {
			return err
		}
	}
	agreed, err := schema.FromMetadata(j.sumJob.Model().Metadata)
	if err != nil {
		return err
	}
	total, err := j.sumJob.Sum(ctx, map[string]weights.Tensor{
		"rows": weights.Of([]int64{j.site.Profile.Rows}), "columns": weights.Of(agreed.Terms(j.site.Findings)),
	})
	if errors.Is(err, federation.ErrMismatch) {
		return fmt.Errorf("%w. The columns are summed once in a job; if this site's data has changed since, give every site another `job`", err)
	} else if err != nil {
		return fmt.Errorf("summing the sites' columns: %w", err)
	}
	rows, err := weights.Values[int64](total.Values["rows"])
	if err != nil {
		return err
	}
	sums, err := weights.Values[float64](total.Values["columns"])
	if err != nil {
		return err
	}
	agreed.Sites, agreed.Rows = len(total.Contributors), rows[0]
	agreed.Scale(sums, j.site.cfg.Columns.MinCount)
	j.scaled = agreed
	j.log.Info().Int("sites", agreed.Sites).Msg("scaled the columns by a secure sum")
	return nil
}

// endSum lets go of the small job. Until the real one has started, the site keeps its
// seat and the total, as if it had crashed.
func (j *joiner) endSum(started bool) {
	if !j.cfg.Secure {
		return
	}
	if j.sumJob != nil {
		j.sumJob.Abandon()
	}
	if !started {
		return
	}
	if err := federation.Forget(j.node, sumJobName(j.cfg.Name)); err != nil && !errors.Is(err, federation.ErrUnknownJob) {
		j.log.Warn().Err(err).Msg("could not delete the job in which the columns were summed")
	}
}
