package learner

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/privacy"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/weights"
)

const ranged = `columns:
  kind: {levels: [k0, k1, k2]}
  big: {range: [-1e6, 2e6]}
  small: {range: [-0.001, 0.002]}
  ward: {levels: [common, east, west]}
  cost: {range: [4000, 6000]}
`

func privately(t *testing.T, text string, job *federation.Config) Config {
	t.Helper()
	cfg, err := PrivateDefaults(), error(nil)
	cfg.Columns.Label, job.Secure, cfg.Columns.Masked = "kind", true, true
	if cfg.Study, err = study.Parse([]byte(text)); err == nil {
		cfg.Private, err = NewPlan(job)
	}
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func mustLoad(t *testing.T, path string, cfg Config) *Site {
	t.Helper()
	site, err := Load(path, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return site
}

// begin returns the model that a job of this site would start from, and the site's rows.
func begin(t *testing.T, s *Site) (*weights.Model, *share) {
	t.Helper()
	agreed, err := schema.Merge(s.Profile)
	if err != nil {
		t.Fatal(err)
	}
	m, err := s.start(agreed, nil)
	if err == nil {
		agreed, err = schema.FromMetadata(m.Metadata)
	}
	if err != nil {
		t.Fatal(err)
	}
	data, err := s.share(agreed)
	if err != nil {
		t.Fatal(err)
	}
	return m, data
}

func written(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoRowChangesWhatAPrivateSiteSaysBeforeItsSteps(t *testing.T) {
	t.Parallel()
	cfg := privately(t, ranged, &federation.Config{Epsilon: 1, Rounds: 1, Steps: 1})
	one, other := mustLoad(t, clinic(t, 1, "east", 0, 1), cfg), mustLoad(t, written(t, "ward,kind,cost,small,big\n,k2,,,\n"), cfg)
	first, _ := begin(t, one)
	second, _ := begin(t, other)
	if !bytes.Equal(one.Profile.Bytes(), other.Profile.Bytes()) || first.Hash() != second.Hash() || fmt.Sprint(first.Metadata) != fmt.Sprint(second.Metadata) {
		t.Errorf("the sites say\n%s\n%s\n%v\n%v", one.Profile.Bytes(), other.Profile.Bytes(), first.Metadata, second.Metadata)
	}

	for _, open := range []string{"{}", "{range: [0, .inf]}"} {
		cfg := privately(t, strings.Replace(ranged, "{range: [4000, 6000]}", open, 1), &federation.Config{Epsilon: 1, Rounds: 1, Steps: 1})
		if _, err := Load(clinic(t, 1, "east", 0), cfg); err == nil || !strings.Contains(err.Error(), `gives "cost" no levels, and no range with two ends; a private job cannot`) {
			t.Errorf("%s gave %v", open, err)
		}
	}

	plain := mustLoad(t, clinic(t, 1, "east", 0, 1), inStudy(t, ranged))
	if further, err := plain.start(&schema.Schema{}, first); err != nil || first.Metadata[PrivacyKey] == "" || further.Metadata[PrivacyKey] != "" {
		t.Errorf("a model that is trained further without noise still claims its ε: %v", err)
	}
}

func TestNoRowChangesHowAPrivateSiteReadsTheOthers(t *testing.T) {
	t.Parallel()
	cfg := privately(t, "columns: {kind: {levels: [a, b]}, x: {range: [0, 2000]}}", &federation.Config{Epsilon: 1, Rounds: 1, Steps: 1})
	const rows, planted = "kind,x\na,1.234\nb,1.567\n", "a,\"1,5\"\n" // with that row, the points set off thousands
	mustLoad(t, written(t, rows), cfg)
	if _, err := Load(written(t, rows+planted), cfg); err == nil || !strings.Contains(err.Error(), "pass `decimal` comma") {
		t.Errorf("got %v", err)
	}
	mustLoad(t, written(t, "kind;x\na;1,25\nb;1,5\n"), cfg)
	cfg.Read.Decimal = "comma"
	mustLoad(t, written(t, rows+planted), cfg)
}

func TestAPrivateJobLearnsAndALatecomerSpendsLess(t *testing.T) {
	t.Parallel()
	job := federation.Config{Peers: 3, Rounds: 4, Epsilon: 8, Steps: 16, SamplingRate: 0.9}
	cfg, sites, paths := privately(t, ranged, &job), trainers(t, 4, t.TempDir), threeClinics(t)
	cfg.Hidden = nil
	held, caughtUp := make(chan struct{}), make(chan struct{})
	hooked := func(i int, path string, handed func(int, *weights.Model) error) func() (*Summary, error) {
		site := mustLoad(t, path, cfg)
		site.Hooks.Handed = handed
		return sites[i].run(t, site, job, nil)
	}
	runs := []func() (*Summary, error){
		hooked(0, paths[0], func(round int, _ *weights.Model) error {
			if round == 2 {
				close(held)
				<-caughtUp
			}
			return nil
		}),
		hooked(1, paths[1], nil), hooked(2, paths[2], nil),
	}
	<-held
	late := hooked(3, paths[0], func(round int, _ *weights.Model) error {
		if round == 2 {
			close(caughtUp)
		}
		return nil
	})
	summary, m := oneModel(t, append([]func() (*Summary, error){late}, runs...)...)
	if latecomer, _ := late(); summary.Steps != 16 || summary.Epsilon > 8 || summary.Epsilon < 7.9 || latecomer.Steps != 8 || latecomer.Epsilon > 6 {
		t.Errorf("the sites have spent %+v, and the latecomer %+v", summary.Privacy, latecomer.Privacy)
	}
	if _, rows := begin(t, mustLoad(t, clinic(t, 9, "west", 0, 1), cfg)); *m.Score(rows.train).Accuracy < 0.8 {
		t.Errorf("the model has %v", m.Score(rows.train))
	}
	if rounds := sites[1].rounds(); summary.Samples != 4 || m.Schema.Rows != 0 || len(rounds) != 4 || rounds[0].Epsilon <= 0 || rounds[3].Epsilon <= rounds[2].Epsilon {
		t.Errorf("the job tells of %d samples and %d rows, and logs %+v", summary.Samples, m.Schema.Rows, rounds)
	}

	job.Rounds = 8
	_, err := sites[1].train(t, paths[1], privately(t, ranged, &job), job, nil)()
	if err == nil || !strings.Contains(err.Error(), "is spread over 4 rounds, and `rounds` is 8") {
		t.Errorf("more rounds gave %v", err)
	}
}

func TestATableKeepsItsCohortAndALostModelIsRefused(t *testing.T) {
	t.Parallel()
	job := federation.Config{Name: "first", Peers: 3, Rounds: 1, Epsilon: 8, Steps: 3, SamplingRate: 0.9, Cohort: "adults"}
	cfg, sites, paths := privately(t, ranged, &job), trainers(t, 3, t.TempDir), threeClinics(t)
	all := func() (runs []func() (*Summary, error)) {
		for i, site := range sites {
			runs = append(runs, site.train(t, paths[i], cfg, job, nil))
		}
		return runs
	}
	oneModel(t, all()...)

	job.Name, job.Cohort = "second", "adult"
	if _, err := sites[0].train(t, paths[0], cfg, job, nil)(); err == nil || !strings.Contains(err.Error(), `has the rows of job "first"`) {
		t.Errorf("another cohort for the same rows gave %v", err)
	}
	// Steps of no length leave the model as those do that are lost.
	job.Cohort, cfg.Rate = "adults", 1e-300
	for _, run := range all() {
		if _, err := run(); err == nil || !strings.Contains(err.Error(), "the model is untrained") {
			t.Errorf("a job that did not move its model gave %v", err)
		}
	}
}

// noised stands in for the noisy sum of all sites' rows, with the grid and the noise that
// ship. So many shares are added, each for the given contributors and colluders.
func noised(noise float64, shares, contributors, colluders int) func(context.Context, map[string]weights.Tensor) (map[string]weights.Tensor, error) {
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(rand.Uint32())
	}
	source, sigma := privacy.NewSource(seed), privacy.Share(noise, contributors, colluders)
	return func(_ context.Context, values map[string]weights.Tensor) (map[string]weights.Tensor, error) {
		gradient, err := weights.Values[float64](values["gradient"])
		tally, other := weights.Values[float64](values["tally"])
		factor := privacy.OnGrid(stepClip, len(gradient)+len(tally))
		for _, numbers := range [][]float64{gradient, tally} {
			for i, x := range numbers {
				n := privacy.Round(x, factor)
				for range shares {
					n += source.Gaussian(sigma)
				}
				numbers[i] = float64(n) / factor
			}
		}
		return values, errors.Join(err, other)
	}
}

var (
	auditRuns = flag.Int("audit-runs", 1000, "how many models the audit trains with its planted row, and without")
	// At an ε of 1, it takes ten times the runs to tell a quarter of the noise for sure.
	auditEpsilon = flag.Float64("audit-epsilon", 2, "the ε of the audit's jobs")
)

// The observer is one of three sites. It knows all other rows and its own noise, and sees the
// finished model. It guesses that the planted row was there if the model has moved far enough
// along that row's gradient. The bound on ε holds with a confidence of 95%.
func TestAnAuditFindsLessThanEpsilonAndMoreIfTheNoiseIsCut(t *testing.T) {
	t.Parallel()
	// The planted row alone has values in the wide columns, and has the class that the starting
	// model thinks less likely. So its gradient is as long as the clip, and no other is along it.
	const wide = 8
	columns, others := "columns:\n  kind: {levels: [a, b]}\n  x: {range: [-1, 1]}\n", "kind,x"
	for i := range wide {
		columns, others = columns+fmt.Sprintf("  p%d: {range: [-1, 1]}\n", i), others+fmt.Sprintf(",p%d", i)
	}
	for _, row := range []string{"a,1", "b,-1", "a,0.5", "b,-0.5"} {
		others += "\n" + row + strings.Repeat(",0", wide)
	}
	cfg := privately(t, columns, &federation.Config{Epsilon: *auditEpsilon, Rounds: 1, Steps: 3, SamplingRate: 0.9})
	cfg.Hidden, cfg.Rate = nil, 0.1
	start, without := begin(t, mustLoad(t, written(t, others), cfg))
	towardsB := func(m *weights.Model) float64 {
		w, _ := weights.Values[float32](m.Tensors["0.weight"]) // a row for each class, with x last
		sum := 0.0
		for i := range wide {
			sum += float64(w[wide+1+i] - w[i])
		}
		return sum
	}
	class, side := "b", 1.0
	if towardsB(start) > 0 {
		class, side = "a", -1
	}
	_, with := begin(t, mustLoad(t, written(t, others+"\n"+class+",0"+strings.Repeat(",1", wide)), cfg))

	audit := func(noise float64) float64 {
		d := descent{Plan: *cfg.Private, rate: cfg.Rate, sum: noised(noise, 2, 3, 1)}
		scores := func(data *share, runs int) (all []float64) {
			for range runs {
				m := start.Clone()
				if _, err := d.round(t.Context(), m, data, 1); err != nil {
					t.Fatal(err)
				}
				all = append(all, side*towardsB(m))
			}
			return all
		}
		// The threshold comes from runs of its own.
		trial, runs := scores(without, *auditRuns/2), float64(*auditRuns)
		slices.Sort(trial)
		above := func(data *share) float64 {
			return float64(floats.Count(func(v float64) bool { return v > trial[len(trial)*98/100] }, scores(data, *auditRuns)))
		}
		hits, errs := above(with), above(without)
		found := distuv.Beta{Alpha: hits, Beta: runs - hits + 1}.Quantile(0.025) // Clopper and Pearson's bounds
		mistaken := distuv.Beta{Alpha: errs + 1, Beta: runs - errs}.Quantile(0.975)
		return math.Log((found - cfg.Private.Delta) / mistaken)
	}
	whole, cut := audit(cfg.Private.Noise), audit(cfg.Private.Noise/4)
	t.Logf("the stated ε is %v; the audit finds %.2f, and %.2f with a quarter of the noise", cfg.Private.Epsilon, whole, cut)
	if !(whole < cfg.Private.Epsilon && cut > cfg.Private.Epsilon) {
		t.Fail()
	}
}

var compared = struct {
	data, test, study, label *string
	epsilon                  *float64
	sites                    *int
}{
	flag.String("data", "", "compare kinds of noise on this data"), flag.String("test", "", "and score on these rows"),
	flag.String("study", "", "the study file"), flag.String("label", "label", "the column to predict"),
	flag.Float64("epsilon", 1, "the job's ε"), flag.Int("sites", 5, "the number of sites"),
}

// A step's exact sum does not depend on how the rows are dealt, so one table stands for all sites.
func TestKindsOfNoise(t *testing.T) {
	if *compared.data == "" {
		t.Skip("a measurement: see docs/performance.md")
	}
	text, err := os.ReadFile(*compared.study)
	if err != nil {
		t.Fatal(err)
	}
	cfg := privately(t, string(text), &federation.Config{Epsilon: *compared.epsilon, Rounds: 20})
	cfg.Columns.Label = *compared.label
	start, data := begin(t, mustLoad(t, *compared.data, cfg))
	test, err := table.Open(*compared.test, table.Options{})
	if err != nil {
		t.Fatal(err)
	}
	rows, _, err := data.schema.Encode(test)
	if err != nil {
		t.Fatal(err)
	}
	n := float64(*compared.sites)
	for name, variance := range map[string]float64{"shared": n / (n - 1), "own": n, "none": 0} {
		t.Run(name, func(t *testing.T) {
			mean := 0.0
			for run := range 3 {
				d, m := descent{Plan: *cfg.Private, rate: cfg.Rate, sum: noised(cfg.Private.Noise*math.Sqrt(variance), 1, 2, 1)}, start.Clone()
				if name == "own" { // the pace goes by the noise that there is
					d.Noise *= math.Sqrt(n - 1)
				}
				for round := 1; round <= d.Rounds && err == nil; round++ {
					_, err = d.round(t.Context(), m, data, round)
				}
				model, other := Open(m)
				if err := errors.Join(err, other); err != nil {
					t.Fatal(err)
				}
				mean += *model.Score(rows).Accuracy / 3
				t.Logf("run %d: %v", run+1, model.Score(rows))
			}
			if t.Logf("the mean is %.2f%%", 100*mean); mean <= 1/float64(data.schema.Outputs()) {
				t.Error("that is no better than a guess")
			}
		})
	}
}
