package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/study"
)

// makePrivate gives the learner and the job the settings of a private job, but for the
// flags that were given.
func makePrivate(fs *pflag.FlagSet, cfg *learner.Config, job *federation.Config) (err error) {
	defaults := learner.PrivateDefaults()
	if !fs.Changed("holdout") {
		cfg.Holdout = defaults.Holdout
	}
	if !fs.Changed("hidden") {
		cfg.Hidden = defaults.Hidden
	}
	if !fs.Changed("lr") {
		cfg.Rate = defaults.Rate
	}
	if cfg.Private, err = learner.NewPlan(job); err == nil {
		err = cfg.Check()
	}
	if err != nil {
		return usagef("%w", err)
	}
	return nil
}

// checkBudget gives a dry run the answer that the study's budget would give the job.
func checkBudget(st *study.Study, job federation.Config, dir string) error {
	if st == nil || st.Budget == 0 {
		return nil
	} else if job.Epsilon == 0 {
		return usagef("the study sets a privacy budget, which a job without noise would overrun; give --epsilon")
	}
	ledger, err := privacy.LedgerIn(dir).Read()
	if err != nil || ledger.Has(job.Name) {
		return err
	}
	return ledger.Afford(privacy.Entry{Cohort: job.Cohort, Epsilon: job.Epsilon}, st.Budget)
}

var eachPrivateStep = []string{
	"masked and noised: the sum of the clipped gradients of a secret sample of the rows",
	"masked and noised: how many those rows are, how many were predicted right, and their loss",
}

// printPrivateShares ends the dry run of a private job.
func printPrivateShares(out columns, site *learner.Site, plan string) {
	out.row("The job is private, with " + plan + ".")
	out.row()
	out.row("All that would leave this site. Once, and none of it from the rows:")
	out.row()
	settings := site.Settings()
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		out.row("  --"+name, settings[name])
	}
	out.row("  the study file", "as it is")
	out.row()
	out.row("In each step:")
	out.row()
	for _, line := range eachPrivateStep {
		out.row("  " + line)
	}
}

func printPrivacy(out columns, s *learner.Summary) {
	p := s.Privacy
	out.row("It has " + spent(p) + spentInAll(p) + ".")
	out.row(fmt.Sprintf("Each step had noise %v on a sample at the rate %v.", p.Noise, p.SamplingRate))
}
