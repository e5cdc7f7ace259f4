package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/audit"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	defaultJob = "default" // of a peer that is given --data alone
	maxJobName = 128
)

// learnerFlags say how data is read and a model trained on it.
type learnerFlags struct {
	data string
	cfg  learner.Config
}

func (f *learnerFlags) add(fs *pflag.FlagSet) {
	f.cfg = learner.Defaults()
	c := &f.cfg
	fs.StringVar(&f.data, "data", "", "train on the CSV file, workbook, Parquet file, IDX file or folder of IDX files at `PATH` (default: the built-in digits)")
	fs.StringVar(&c.Columns.Label, "label", "", "predict `COLUMN` (default: the one named label)")
	fs.StringVar(&c.Columns.Task, "task", "", "the `TASK`, classification or regression (default: by the label's values)")
	fs.StringSliceVar(&c.Columns.Ignore, "ignore", nil, "leave out the `COLUMNS`")
	fs.StringSliceVar(&c.Columns.Use, "use", nil, "use the `COLUMNS` although they look like identifiers")
	fs.StringSliceVar(&c.Columns.Categories, "categories", nil, "read the `COLUMNS` as categories, even if they hold numbers")
	fs.IntVar(&c.Columns.MinCount, "min-count", c.Columns.MinCount, "share no value that fewer than `N` rows have")
	addReadFlags(fs, &c.Read)
	fs.Float64Var(&c.Holdout, "holdout", c.Holdout, "the `SHARE` of the rows that scores the model and never trains it")
	fs.IntSliceVar(&c.Hidden, "hidden", c.Hidden, "the `WIDTHS` of the hidden layers; 0 gives a linear model; with --epsilon the default is 64")
	fs.Float64Var(&c.Rate, "lr", c.Rate, "the learning `RATE`; with --epsilon the default is 5")
	fs.IntVar(&c.Epochs, "epochs", 0, "pass `N` times over the rows in a round (default: 1, and up to 5 for small sites)")
	fs.IntVar(&c.Batch, "batch", c.Batch, "take `N` rows in a step")
	fs.Float64Var(&c.Prox, "prox", 0, "pull training back towards the round's model with strength `MU`, as in FedProx")
	fs.IntVar(&c.Patience, "patience", 0, "stop after `N` rounds with no better score, and write the best round (default: run all rounds)")
	fs.Uint64Var(&c.Seed, "seed", c.Seed, "the `SEED` of every random choice but the samples and the noise of --epsilon")
}

func addReadFlags(fs *pflag.FlagSet, opts *table.Options) {
	fs.StringVar(&opts.Decimal, "decimal", "", "the decimal `MARK`, point or comma, where the file leaves it in doubt")
	fs.StringVar(&opts.Encoding, "encoding", "", "the file's `ENCODING`, such as windows-1252 (default: by its byte-order mark, or UTF-8)")
	fs.StringVar(&opts.Sheet, "sheet", "", "read the `SHEET` of a workbook (default: the only one that is filled)")
}

func (f *learnerFlags) config(cmd *cobra.Command) (learner.Config, error) {
	c := f.cfg
	if slices.Equal(c.Hidden, []int{0}) {
		c.Hidden = nil
	}
	if err := c.Check(); err != nil {
		return c, usagef("%w", err)
	}
	if f.data == "" && cmd.Flags().Changed("data") {
		return c, usagef("--data is empty; name a file, or leave the flag out for the built-in digits")
	}
	return c, nil
}

// trainFlags make the peer a trainer.
type trainFlags struct {
	learnerFlags
	output       string
	dryRun, stay bool
	own          *pflag.FlagSet
	hooks        learner.Hooks
	job          federation.Config // once prepared
}

func (f *trainFlags) add(fs *pflag.FlagSet) {
	f.own = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.own.SortFlags = false
	f.learnerFlags.add(f.own)
	f.own.StringVarP(&f.output, "output", "o", "", "write the trained model to `FILE`")
	f.own.BoolVar(&f.dryRun, "dry-run", false, "print how the data is read and all that would leave this site, then exit")
	f.own.BoolVar(&f.stay, "stay", false, "go on serving the model after the last round, until stopped")
	fs.AddFlagSet(f.own)
}

// prepare reads the data before the peer starts, so that bad input fails at
// once. It returns no work for a plain peer, and done after a dry run.
func (f *trainFlags) prepare(cmd *cobra.Command, job *jobFlags, own node.Config) (work func(context.Context, *node.Node) error, done bool, err error) {
	jobCfg, err := job.config()
	if err != nil {
		return nil, false, err
	}
	cfg, err := f.config(cmd)
	if err != nil {
		return nil, false, err
	}
	if job.name == "" && f.data == "" && !f.dryRun {
		f.own.VisitAll(func(flag *pflag.Flag) {
			if flag.Changed {
				err = usagef("--%s is for a peer that trains; add --data PATH, or --job NAME for the built-in digits", flag.Name)
			}
		})
		return nil, false, err
	}
	if cfg.Study, cfg.Columns.Site = job.study, own.Name; job.study != nil && !cmd.Flags().Changed("min-count") {
		cfg.Columns.MinCount = cmp.Or(job.study.MinCount, cfg.Columns.MinCount)
	}
	if jobCfg.Rounds == 0 {
		return nil, false, usagef("--rounds is 0; the built-in learner needs a last round")
	}
	jobCfg.Name = cmp.Or(jobCfg.Name, defaultJob)
	// The federation would refuse it only once all the sites had come.
	if name := jobCfg.Name; len(name) > maxJobName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return nil, false, usagef("--job is %.140q; give up to %d bytes of text, with no control characters", name, maxJobName)
	}
	if jobCfg.Epsilon != 0 {
		if err := makePrivate(cmd.Flags(), &cfg, &jobCfg); err != nil {
			return nil, false, err
		}
	}
	f.job = jobCfg
	asJSON, _ := cmd.Flags().GetBool("json")

	cfg.Columns.Masked = jobCfg.Secure
	site, err := learner.Load(f.data, cfg)
	if err != nil {
		return nil, false, err
	}
	site.Hooks = f.hooks
	given, err := job.initial()
	if err != nil {
		return nil, false, err
	}
	if given != nil {
		if err := site.Fits(given); err != nil {
			return nil, false, fmt.Errorf("--init: %w", err)
		}
	}
	if f.dryRun {
		if err := checkBudget(job.study, jobCfg, own.Dir); err != nil {
			return nil, false, err
		}
		return nil, true, printDryRun(cmd.OutOrStdout(), site, jobCfg.Secure, asJSON)
	}
	var out outFile
	if f.output != "" {
		if out, err = checkOutput(f.output); err != nil {
			return nil, false, err
		}
		if sameFile(f.output, f.data) {
			return nil, false, usagef("-o names the file of data; name another for the model")
		}
	}

	return func(ctx context.Context, n *node.Node) error {
		summary, err := site.Train(ctx, n, jobCfg, given)
		if err != nil {
			return err
		}
		if f.output != "" {
			if summary.Model, err = withContributors(ctx, n, summary, jobCfg.Sites); err != nil {
				return err
			}
			err := out.write(func(w io.Writer) error { _, err := summary.Model.WriteTo(w); return err })
			if err != nil {
				return err
			}
		}
		if summary.Warnings = allWithFlags(summary.Warnings); asJSON {
			err = printJSONLine(cmd.OutOrStdout(), summary)
		} else {
			err = printSummary(cmd.OutOrStdout(), summary, n, f.output)
		}
		if err == nil && f.stay {
			n.Logger().Info().Msg("serving the model until stopped")
			select {
			case <-ctx.Done():
			case <-n.Done():
			}
		}
		return err
	}, false, nil
}

// withContributors names them in the model of a job that lists its sites. Any other job may
// have peers of the first release, whose files would then differ.
func withContributors(ctx context.Context, n *node.Node, s *learner.Summary, sites map[string]peer.ID) (*weights.Model, error) {
	if len(sites) == 0 {
		return s.Model, nil
	}
	history, err := federation.History(ctx, n, s.Job)
	return audit.WithContributors(s.Model, history, sites, cmp.Or(s.Best, s.Round)), err
}

// greet logs the peer's first line, which says whether it resumes the job.
func (f *trainFlags) greet(n *node.Node, logger zerolog.Logger) {
	log := logger.Info().Str("job", f.job.Name)
	for _, job := range federation.Jobs(n) {
		if job.Job == f.job.Name && job.Hash != "" {
			log.Msgf("resuming the job after round %d of %d", job.Round, f.job.Rounds)
			return
		}
	}
	log.Msg("this peer is new to the job, and will start it or catch up with it")
}

const forkedSummary = "The network split on the way, and the rounds of this peer's side were lost."

func printSummary(w io.Writer, s *learner.Summary, n *node.Node, output string) error {
	out := newColumns(w)
	out.names = n.Names()
	out.row(fmt.Sprintf("Job %s ended at round %d with model %s.", s.Job, s.Round, shortHash(s.Hash)))
	if s.Forked {
		out.row(forkedSummary)
	}
	if s.Best > 0 {
		out.row(fmt.Sprintf("Round %d scored best, so its model is the result.", s.Best))
	}
	if s.Privacy != nil {
		printPrivacy(out, s)
	}
	switch all := s.AllSites; {
	case all == nil:
	case s.Privacy != nil && all.Accuracy != nil:
		out.row(fmt.Sprintf("On the rows of the last round's steps its accuracy was about %.1f%%.", 100**all.Accuracy))
	case s.Privacy != nil:
		out.row(fmt.Sprintf("On the rows of the last round's steps its RMSE was about %.4g.", *all.RMSE))
	case all.Accuracy != nil:
		out.row(fmt.Sprintf("On all sites' held-out rows its accuracy is %.1f%%.", 100**all.Accuracy))
	default:
		out.row(fmt.Sprintf("On all sites' held-out rows its RMSE is %.4g.", *all.RMSE))
	}
	if s.HeldOut.Rows > 0 {
		out.row(fmt.Sprintf("It has %v that this site held out.", s.HeldOut))
	}
	for i, warning := range s.Warnings {
		s.Warnings[i] = out.names.In(warning)
	}
	printWarnings(out, s.Warnings)
	out.row()
	out.row("TRAINER", "ROUNDS")
	for _, id := range slices.Sorted(maps.Keys(s.Contributed)) {
		rounds := fmt.Sprintf("%d of %d", s.Contributed[id], s.Round)
		if id == n.ID() {
			rounds += " (this peer)"
		}
		out.row(id, rounds)
	}
	out.row()
	if output == "" {
		out.row("The model is in this peer's folder. To write it to a file, run the same command with -o FILE.")
	} else {
		out.row(fmt.Sprintf("Wrote %s. Use it with: p2pnode predict %s DATA", output, shellWord(output)))
	}
	return out.flush()
}
