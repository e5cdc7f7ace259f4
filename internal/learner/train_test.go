package learner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// clinic writes a table whose "kind" follows from two columns of very different
// scales, and whose "cost" from those and the ward. It has only the given kinds.
func clinic(t *testing.T, seed uint64, ward string, kinds ...int) string {
	rng := rand.New(rand.NewPCG(seed, 0))
	file := "name,big,small,ward,kind,cost\n"
	for i := range 120 {
		kind := kinds[i%len(kinds)]
		a, b := float64(kind%2)+rng.NormFloat64()/8, float64(kind/2)+rng.NormFloat64()/8
		file += fmt.Sprintf("P%d,%.1f,%.8f,%s,k%d,%.2f\n", i, 1e6*a, 1e-3*b, []string{"common", ward}[i/60], kind, 5000+300*a-200*b+100*float64(i/60))
	}
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func predicting(label, ignore string) Config {
	cfg := Defaults()
	cfg.Hidden, cfg.Columns.Label, cfg.Columns.Ignore = []int{16}, label, []string{ignore}
	return cfg
}

var kinds = predicting("kind", "cost")

// A trainer is a node and its log.
type trainer struct {
	*node.Node
	mu  sync.Mutex
	log strings.Builder
}

func (tr *trainer) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.log.Write(p)
}

func (tr *trainer) logged() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.log.String()
}

func (tr *trainer) rounds() (rounds []Round) {
	for line := range strings.Lines(tr.logged()) {
		var r Round
		if strings.Contains(line, RoundMessage) && json.Unmarshal([]byte(line), &r) == nil {
			rounds = append(rounds, r)
		}
	}
	return rounds
}

// trainers starts n nodes in a star around the first. They have folders if one is given a way to make them.
func trainers(t *testing.T, n int, folder ...func() string) []*trainer {
	var all []*trainer
	var nodes []*node.Node
	for i := range n {
		tr := &trainer{}
		logger := zerolog.New(tr).Level(zerolog.InfoLevel)
		cfg := node.Config{Static: true, Logger: &logger}
		if folder != nil {
			cfg.Dir = folder[0]()
		}
		tr.Node = nettest.Start(t, cfg)
		if err := federation.Serve(tr.Node); err != nil {
			t.Fatal(err)
		}
		if i > 0 {
			nettest.Connect(t, tr.Node, nodes[0])
		}
		all, nodes = append(all, tr), append(nodes, tr.Node)
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("trainer %d:\n%s", i, tr.logged())
			}
		})
	}
	nettest.Converge(t, nodes, n-1)
	return all
}

// train starts training, and returns a function that waits for the end.
func (tr *trainer) train(t *testing.T, path string, cfg Config, job federation.Config, given *weights.Model) func() (*Summary, error) {
	cfg.Columns.Masked = job.Secure
	site, err := Load(path, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return tr.run(t, site, job, given)
}

func (tr *trainer) run(t *testing.T, site *Site, job federation.Config, given *weights.Model) func() (*Summary, error) {
	job.Name, job.Init = cmp.Or(job.Name, "study"), given != nil
	ctx, cancel := context.WithCancel(nettest.Context(t))
	wait := sync.OnceValues(func() (*Summary, error) { return site.Train(ctx, tr.Node, job, given) })
	go func() { _, _ = wait() }()
	t.Cleanup(func() { cancel(); _, _ = wait() })
	return wait
}

// oneModel waits for all, and requires that they end with the same bytes.
func oneModel(t *testing.T, runs ...func() (*Summary, error)) (*Summary, *Model) {
	t.Helper()
	var last *Summary
	for i, wait := range runs {
		s, err := wait()
		if err != nil {
			t.Fatalf("site %d: %v", i, err)
		}
		if last != nil && s.Model.Hash() != last.Model.Hash() {
			t.Fatalf("site %d ended with another model", i)
		}
		last = s
	}
	m, err := Open(last.Model)
	if err != nil {
		t.Fatal(err)
	}
	return last, m
}

func scoreOn(t *testing.T, m *Model, path string) schema.Score {
	t.Helper()
	data, err := table.Open(path, table.Options{})
	if err != nil {
		t.Fatal(err)
	}
	p, err := m.Predict(data, false)
	if err != nil {
		t.Fatal(err)
	}
	return p.Score
}

func TestSitesLearnClassesThatNoneOfThemHasAlone(t *testing.T) {
	t.Parallel()
	sites, job := trainers(t, 3), federation.Config{Peers: 3, Rounds: 8}
	first := sites[0].train(t, clinic(t, 1, "east", 0, 1), kinds, job, nil)
	second := sites[1].train(t, clinic(t, 2, "west", 1, 2), kinds, job, nil)
	nettest.Eventually(t, "the log and a bystander say 2 of 3", func() bool {
		jobs := Gathering(sites[2].Node)
		return strings.Contains(sites[0].logged(), "2 of 3") && len(jobs) == 1 && strings.Contains(jobs[0].Waiting, "2 of 3")
	})
	summary, model := oneModel(t, first, second, sites[2].train(t, clinic(t, 3, "east", 2, 0), kinds, job, nil))

	if score := scoreOn(t, model, clinic(t, 9, "west", 0, 1, 2)); *score.Accuracy < 0.95 {
		t.Errorf("on new rows: %v", score)
	}
	if s := model.Schema; s.Sites != 3 || s.Outputs() != 3 || s.Inputs() != 5 || s.Has("name") {
		t.Errorf("the schema is %v", s)
	}
	if summary.Resumed || summary.Samples != 3*108 || summary.HeldOut.Rows != 12 {
		t.Errorf("the summary is %+v", summary)
	}
	var combined [][]float64
	for _, site := range sites {
		var accuracies []float64
		for _, r := range site.rounds() {
			accuracies = append(accuracies, *r.Accuracy)
		}
		combined = append(combined, accuracies)
		if len(accuracies) != 8 || !slices.Equal(accuracies, combined[0]) || accuracies[7] <= accuracies[0] || summary.Contributed[site.ID()] != 8 {
			t.Errorf("sites saw the accuracies %v, and contributed to %v", combined, summary.Contributed)
		}
	}
}

func TestSitesLearnAQuantity(t *testing.T) {
	t.Parallel()
	sites, job, cfg := trainers(t, 2), federation.Config{Peers: 2, Rounds: 8}, predicting("cost", "kind")
	_, model := oneModel(t,
		sites[0].train(t, clinic(t, 1, "east", 0, 1), cfg, job, nil),
		sites[1].train(t, clinic(t, 2, "east", 2, 3), cfg, job, nil))
	if score := scoreOn(t, model, clinic(t, 9, "east", 0, 1, 2, 3)); *score.R2 < 0.95 {
		t.Errorf("on new rows: %v", score)
	}
	if rounds := sites[1].rounds(); *rounds[0].RMSE < 100 || *rounds[7].RMSE > 50 {
		t.Errorf("the RMSE, in the label's units, went from %v to %v", *rounds[0].RMSE, *rounds[7].RMSE)
	}
}

func TestALatecomerTakesTheSchemaFromTheModel(t *testing.T) {
	t.Parallel()
	sites, job := trainers(t, 3), federation.Config{Peers: 1, Rounds: 2}
	first := sites[0].train(t, clinic(t, 1, "east", 0, 1), kinds, job, nil)
	oneModel(t, first)
	nettest.Eventually(t, "the others hear of the job", func() bool { // or each would start it anew, needing nobody
		return !slices.ContainsFunc(sites, func(site *trainer) bool {
			jobs := federation.Jobs(site.Node)
			return len(jobs) == 0 || jobs[0].Round < 2
		})
	})
	summary, model := oneModel(t, first, sites[1].train(t, clinic(t, 2, "north", 1, 3), kinds, job, nil))
	if !summary.Resumed || model.Schema.Sites != 1 || !strings.Contains(sites[1].logged(), `"rows":60,"message":"left out rows whose class`) {
		t.Errorf("resumed: %v, with the schema %v", summary.Resumed, model.Schema)
	}

	without := kinds
	without.Columns.Ignore = []string{"cost", "big"}
	if _, err := sites[2].train(t, clinic(t, 3, "east", 0, 1), without, job, nil)(); err == nil || !strings.Contains(err.Error(), "`ignore` names \"big\"") {
		t.Errorf("a site that withholds a column of the model: %v", err)
	}
}

func TestMoreSitesThanNeededEndWithOneSchema(t *testing.T) {
	t.Parallel()
	var runs []func() (*Summary, error)
	for i, site := range trainers(t, 4) {
		// Any two sets of these sites make models of different shapes or meanings.
		runs = append(runs, site.train(t, clinic(t, uint64(i), fmt.Sprint("ward", i), 0, 1), kinds, federation.Config{Peers: 2, Rounds: 3}, nil))
	}
	if summary, model := oneModel(t, runs...); summary.Round != 3 || model.Schema.Inputs() != 3+model.Schema.Sites {
		t.Errorf("round %d has the schema %v", summary.Round, model.Schema)
	}
}

func TestTooFewSites(t *testing.T) {
	t.Parallel()
	sites, data := trainers(t, 2), clinic(t, 1, "east", 0, 1)
	_, err := sites[0].train(t, data, kinds, federation.Config{Peers: 3, Rounds: 1, Timeout: 300 * time.Millisecond}, nil)()
	if !errors.Is(err, federation.ErrTimeout) || !strings.Contains(err.Error(), "1 of 3") {
		t.Errorf("with a time-out: %v", err)
	}
	job := federation.Config{Peers: 3, MinPeers: 2, Wait: 300 * time.Millisecond, Rounds: 1}
	summary, _ := oneModel(t, sites[0].train(t, data, kinds, job, nil), sites[1].train(t, data, kinds, job, nil))
	if len(summary.Contributors) != 2 {
		t.Errorf("with a lower quorum, the contributors are %v", summary.Contributors)
	}
}

func TestASiteWithOtherSettingsIsToldAndHarmsNobody(t *testing.T) {
	t.Parallel()
	sites, data, job := trainers(t, 3), clinic(t, 1, "east", 0, 1), federation.Config{Peers: 3, Rounds: 1}
	first, second := sites[0].train(t, data, kinds, job, nil), sites[1].train(t, data, kinds, job, nil)
	odd := kinds
	odd.Rate = 0.5
	_, err := sites[2].train(t, data, odd, job, nil)()
	if !errors.Is(err, federation.ErrMismatch) || !strings.Contains(err.Error(), "`lr` is \"0.5\" here and \"0.1\" at") || !strings.Contains(err.Error(), sites[0].ID().String()) {
		t.Errorf("got %v", err)
	}
	oneModel(t, first, second, sites[2].train(t, data, kinds, job, nil))
}

func TestGivenWeightsKeepTheirSchemaAndWin(t *testing.T) {
	t.Parallel()
	earlier, before := oneModel(t, trainers(t, 1)[0].train(t, clinic(t, 1, "east", 0, 1), kinds, federation.Config{Peers: 1, Rounds: 5}, nil))
	sites, job := trainers(t, 2), federation.Config{Peers: 2, Rounds: 1}
	_, after := oneModel(t,
		sites[0].train(t, clinic(t, 2, "east", 0, 1), kinds, job, nil),
		sites[1].train(t, clinic(t, 3, "east", 0, 1), kinds, job, earlier.Model))
	if accuracy := *sites[0].rounds()[0].Accuracy; after.Schema.String() != before.Schema.String() || accuracy < 0.95 {
		t.Errorf("the job started at accuracy %v with the schema %v", accuracy, after.Schema)
	}
}
