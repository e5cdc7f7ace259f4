package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/testnet"
)

type testnetFlags struct {
	topology, split   string
	keep, json, alone bool
	trial             testnet.Trial
	job               jobFlags
	learner           learnerFlags
	chaos             chaosFlags
	rehearsal         rehearsalFlags
	passed            *pflag.FlagSet // the flags that peers take too
}

func newTestnetCommand() *cobra.Command {
	f := &testnetFlags{passed: pflag.NewFlagSet("", pflag.ContinueOnError)}
	cmd := &cobra.Command{
		Use:   "testnet",
		Short: "Train with many peers on this machine",
		Long: `Start peers on this machine, each a real process with its own share of the data,
and have them train one model. It is then tested on rows that no peer had,
against the models that the peers get alone.

With --study and a --site for each file, they rehearse a study's analyses instead.

With --chaos, peers are killed, frozen and restarted instead, and every model
that they commit is checked.`,
		Example: `  p2pnode testnet
  p2pnode testnet --study heart.yaml --site a.csv --site b.csv --site c.csv -o report
  p2pnode testnet --peers 8 --topology ring --data table.csv --label outcome --split labels:2
  p2pnode testnet --peers 8 --slow 2 --buffer 4 --rounds 60 --target 0.93
  p2pnode testnet --peers 10 --poisoned 2 --strategy median
  p2pnode testnet --data table.csv --label outcome --epsilon 1
  p2pnode testnet --chaos --peers 8 --duration 10m`,
		Args: needs(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.rehearsal.sites != nil || f.rehearsal.output != "" {
				return f.rehearse(cmd)
			}
			return f.run(cmd)
		},
	}
	fs := cmd.Flags()
	fs.SortFlags, f.passed.SortFlags = false, false
	fs.StringVar(&f.topology, "topology", "full", "link the peers in the `SHAPE` full, ring, line, star or random")
	fs.StringVar(&f.split, "split", "dirichlet:0.5", "deal the rows by the `RULE` iid, dirichlet:A or labels:K")
	fs.BoolVar(&f.keep, "keep", false, "leave the peers up to play with, until Ctrl-C")
	fs.BoolVar(&f.json, "json", false, "print the result as JSON")
	fs.BoolVar(&f.alone, "alone", true, "also train each peer's share alone, to compare")
	addTrialFlags(fs, &f.trial)
	f.job.add(f.passed)
	f.learner.add(f.passed)
	redefine(f.passed, "peers", "5", "start `N` peers")
	redefine(f.passed, "job", "testnet", "the job's `NAME`")
	fs.AddFlagSet(f.passed)
	f.rehearsal.add(fs)
	f.chaos.add(fs)
	cmd.AddCommand(newChaosPeerCommand(), newTrialPeerCommand())
	return cmd
}

func (f *testnetFlags) run(cmd *cobra.Command) error {
	if cmd.Flags().Changed("study") && !cmd.Flags().Changed("epsilon") {
		return usagef("--study names real sites, and a testnet makes its own; give --job and --peers")
	}
	job, err := f.job.config()
	if err != nil {
		return err
	}
	cfg := testnet.Config{Data: f.learner.data, Split: f.split, Rounds: job.Rounds, Keep: f.keep, Alone: f.alone, Trial: f.trial, Verb: trialVerb}
	if cfg.Learner, err = f.learner.config(cmd); err != nil {
		return err
	}
	cfg.Network = testnet.Network{Peers: job.Peers, Topology: f.topology, Seed: cfg.Learner.Seed, Job: job.Name, Secure: job.Secure}
	if cfg.Binary, err = os.Executable(); err != nil {
		return err
	}
	if err := f.chaos.refuseStrays(cmd.Flags()); err != nil {
		return err
	}
	if cmd.Flags().Changed("slowdown") && f.trial.Slow == 0 {
		return usagef("--slowdown needs --slow N, the number of slow peers")
	}
	// The testnet gives each peer its own value for these.
	own := []string{"job", "peers", "secure", "rounds", "data", "decimal", "encoding", "sheet", "task", "ignore"}
	var plan string
	if f.chaos.on {
		own = append(own, "seed")
	} else if job.Epsilon != 0 {
		private := cfg.Learner
		if err := makePrivate(cmd.Flags(), &private, &job); err != nil {
			return err
		}
		own, plan = append(own, "study", "use", "categories"), private.Private.Describe(private.Rate)
		cfg.Private, cfg.Learner.Study, cfg.Learner.Rate = true, f.job.study, learner.Defaults().Rate
	}
	f.passed.VisitAll(func(flag *pflag.Flag) {
		if value := flag.Value.String(); flag.Changed && !slices.Contains(own, flag.Name) {
			if _, isList := flag.Value.(pflag.SliceValue); isList {
				value = value[1 : len(value)-1]
			}
			cfg.Flags = append(cfg.Flags, "--"+flag.Name+"="+value)
		}
	})

	screen := &testnetScreen{cfg: &cfg, out: cmd.OutOrStdout(), progress: cmd.OutOrStdout(), json: f.json, plan: plan}
	if f.json {
		screen.progress = cmd.ErrOrStderr()
	}
	if f.chaos.on {
		return f.chaos.run(cmd.Context(), screen)
	}
	if err := cfg.Check(); err != nil {
		return usagef("%w", err)
	}
	if cfg.Init, err = f.job.initial(); err != nil {
		return err
	}
	return testnet.Train(cmd.Context(), cfg, screen)
}

// testnetScreen shows a run as it goes.
type testnetScreen struct {
	cfg           *testnet.Config
	out, progress io.Writer
	json, headed  bool
	dashboard     string
	plan          string // of a private run
}

func (s *testnetScreen) say(format string, a ...any) {
	fmt.Fprintln(s.progress, printableLines(fmt.Sprintf(format, a...)))
}

func (s *testnetScreen) Dealt(data string, rows []int) {
	s.say("Training on %s: %s, topology %s, split %s, seed %d.", data, counted(s.cfg.Peers, "peer"), s.cfg.Topology, s.cfg.Split, s.cfg.Seed)
	s.say("Rows at each peer: %s.", strings.Trim(fmt.Sprint(rows), "[]"))
	if s.cfg.Secure {
		s.say("Sums are secure: no peer sees another's update.")
	}
	if s.cfg.Private {
		s.say("The job is private, with %s.", s.plan)
	}
	if s.cfg.Private && s.cfg.Learner.Study == nil {
		s.say("Ranges and levels are those of the data. A real study must set them without looking; try its own with --study.")
	}
	trial := s.cfg.Trial
	if trial.Poisoned > 0 {
		s.say("Poisoned: %s.", peerRange(2, trial.Poisoned+1))
	}
	if trial.Slow > 0 {
		s.say("%v times as slow: %s.", trial.Slowdown, peerRange(s.cfg.Peers-trial.Slow+1, s.cfg.Peers))
	}
}

func peerRange(first, last int) string {
	if first == last {
		return fmt.Sprint("peer ", first)
	}
	return fmt.Sprintf("peers %d to %d", first, last)
}

func (s *testnetScreen) Started(dir string) {
	url, err := api.DashboardURL(dir)
	switch {
	case err != nil: // a peer with nobody to wait for may be done already
	case s.cfg.Keep:
		s.say("Dashboard: %s", url)
		s.dashboard = url
	default:
		s.say("Dashboard: %s (--keep leaves it up after the run)", url)
	}
}

func (s *testnetScreen) Warning(peer int, text string) { note("Peer %d: %s", peer, text) }

func (s *testnetScreen) Round(r learner.Round) {
	const layout = "%5v  %8v  %9v  %12v  %9v  %7v%v"
	heading, spent := "", ""
	if s.cfg.Private {
		heading, spent = "  EPSILON", fmt.Sprintf("  %7.3f", r.Epsilon)
	}
	name, score, loss := "ACCURACY*", "-", "-"
	if r.Accuracy != nil {
		score = percent(*r.Accuracy)
	} else if r.RMSE != nil {
		name, score = "RMSE*", fmt.Sprintf("%.4g", *r.RMSE)
	}
	if r.Loss != nil {
		loss = fmt.Sprintf("%.4f", *r.Loss)
	}
	if !s.headed {
		s.headed = true
		s.say("\n"+layout, "ROUND", "LOSS", name, "CONTRIBUTORS", "SENT", "TIME", heading)
	}
	s.say(layout, r.Round, loss, score, r.Contributors, byteCount(r.Sent), time.Duration(r.Seconds*1000+0.5)*time.Millisecond, spent)
	if r.Round == s.cfg.Rounds && s.cfg.Private {
		s.say("* with noise, on the rows that the round's steps drew; left out where the noise would drown it")
		s.say("\nTraining without privacy, to compare.")
	} else if r.Round == s.cfg.Rounds {
		s.say("* of the model that the round started from, on rows that the peers hold out")
		if s.cfg.Alone {
			s.say("\nTraining each peer alone, to compare.")
		}
	}
}

func (s *testnetScreen) Done(r *testnet.Result) error {
	name, spell, together, alone := "Accuracy", percent, r.Accuracy, r.AloneAccuracy
	if together == nil {
		name, spell, together, alone = "RMSE", func(v float64) string { return fmt.Sprintf("%.4g", v) }, r.RMSE, r.AloneRMSE
	}
	s.say("\n%s on %s that no peer had:", name, counted(r.TestRows, "row"))
	if plain := cmp.Or(r.PlainAccuracy, r.PlainRMSE); plain != nil {
		s.say("  together  %s with ε %v, and %s in a plain job", spell(*together), privacy.Shown(r.Epsilon), spell(*plain))
	} else {
		s.say("  together  %s", spell(*together))
	}
	if alone != nil {
		s.say("  alone     %s on average, from %s to %s", spell(*alone), spell(slices.Min(r.Alone)), spell(slices.Max(r.Alone)))
	}
	if target := s.cfg.Trial.Target; r.Reached != nil {
		s.say("Round %d reached %s, %.1f s after the start.", r.Reached.Round, percent(target), r.Reached.Seconds)
	} else if target > 0 {
		s.say("No round reached %s.", percent(target))
	}
	s.say("Every peer holds model %s, after %.1f s and %s sent.", shortHash(r.Hashes[0]), r.Seconds, byteCount(int64(r.BytesSent)))
	if s.cfg.Keep {
		binary, dir := shellWord(s.cfg.Binary), shellWord(r.Dirs[0])
		s.say("\nThe peers stay up until Ctrl-C. In another terminal, try:")
		s.say("  %s status --dir %s", binary, dir)
		s.say("  %s history --dir %s --job %s", binary, dir, shellWord(s.cfg.Job))
		s.say("  %s predict %s %s --json", binary, shellWord(r.Model), shellWord(r.Test))
	}
	if s.json {
		return printJSON(s.out, struct {
			*testnet.Result
			Dashboard string `json:"dashboard,omitempty"`
		}{r, s.dashboard})
	}
	return nil
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
