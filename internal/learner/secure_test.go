package learner

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/weights"
)

const summed = "scaled the columns by a secure sum"

// pooled returns the schema of a plain job on these files.
func pooled(t *testing.T, cfg Config, paths ...string) *schema.Schema {
	t.Helper()
	var profiles []*schema.Profile
	for _, path := range paths {
		site, err := Load(path, cfg)
		if err != nil {
			t.Fatal(err)
		}
		profiles = append(profiles, site.Profile)
	}
	s, err := schema.Merge(profiles...)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func wantScales(t *testing.T, got, want *schema.Schema) {
	t.Helper()
	if got.Rows != want.Rows || got.Sites != want.Sites || !slices.EqualFunc(got.Features, want.Features, func(a, b schema.Column) bool {
		return math.Abs(a.Mean-b.Mean)+math.Abs(a.Scale-b.Scale) <= 1e-12*b.Scale && slices.Equal(a.Categories, b.Categories)
	}) {
		t.Errorf("got\n%v\nwant\n%v", got, want)
	}
}

func threeClinics(t *testing.T) []string {
	return []string{clinic(t, 1, "east", 0, 1), clinic(t, 2, "west", 1, 0), clinic(t, 3, "east", 0, 1)}
}

func TestASecureJobMasksItsColumnSumsAndOpensThemOnce(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]Config{"with columns": inStudy(t, clinics), "without": kinds} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			all, paths, job := trainers(t, 5), threeClinics(t), federation.Config{Peers: 3, Rounds: 3, Secure: true}
			hub, sites, late := all[0], all[1:4], all[4]
			runs := []func() (*Summary, error){sites[0].train(t, paths[0], cfg, job, nil)}
			nettest.Eventually(t, "the hub hears of the site", func() bool { return len(Gathering(hub.Node)) == 1 })
			profile, err := hub.Call(nettest.Context(t), sites[0].ID(), commands.Message{Command: profileCommand})
			if err == nil {
				profile, err = inflate(profile)
			}
			if text := string(profile); err != nil || !strings.Contains(text, `"rows":120`) || strings.Contains(text, "mean") {
				t.Errorf("the hub was given %s, %v", text, err)
			}

			runs = append(runs, sites[1].train(t, paths[1], cfg, job, nil), sites[2].train(t, paths[2], cfg, job, nil))
			oneModel(t, runs...)
			if _, _, err := federation.Model(nettest.Context(t), hub.Node, "study"); !errors.Is(err, federation.ErrPrivate) {
				t.Errorf("the hub asked for the model, with its scales: %v", err)
			}
			nettest.Eventually(t, "only the job itself is left", func() bool {
				return !slices.ContainsFunc(federation.Jobs(late.Node), func(s federation.Status) bool { return (len(s.Holders) > 0) != (s.Job == "study") })
			})
			_, model := oneModel(t, runs[0], late.train(t, clinic(t, 4, "east", 0, 1), cfg, job, nil))
			wantScales(t, model.Schema, pooled(t, cfg, paths...))
			if score := scoreOn(t, model, paths[0]); *score.Accuracy < 0.95 || !strings.Contains(sites[0].logged(), summed) || strings.Contains(late.logged(), summed) {
				t.Errorf("the model has %v, or the wrong sites summed", score)
			}
		})
	}
}

func TestSitesThatStopAfterTheSumGetTheSameTotalWithANewcomer(t *testing.T) {
	t.Parallel()
	sites, paths, job := trainers(t, 4), threeClinics(t), federation.Config{Peers: 3, Rounds: 1, Secure: true}
	// Weights that do not fit stop each site between the sum and the job's start.
	unfit := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{1})}}
	var runs []func() (*Summary, error)
	for i, path := range paths {
		runs = append(runs, sites[i].train(t, path, kinds, job, unfit))
	}
	for i, wait := range runs {
		if _, err := wait(); !strings.Contains(fmt.Sprint(err), "do not fit") || !strings.Contains(sites[i].logged(), summed) {
			t.Fatalf("site %d: %v", i, err)
		}
	}
	job.Peers, runs = 4, nil
	for i, path := range append(paths, clinic(t, 4, "east", 1)) {
		runs = append(runs, sites[i].train(t, path, kinds, job, nil))
	}
	_, model := oneModel(t, runs...)
	wantScales(t, model.Schema, pooled(t, kinds, paths...))
}

func TestASecureJobFromAnEarlierModelMakesNoSum(t *testing.T) {
	t.Parallel()
	sites, paths := trainers(t, 3), threeClinics(t)
	earlier, before := oneModel(t, trainers(t, 1)[0].train(t, paths[0], kinds, federation.Config{Peers: 1, Rounds: 1}, nil))
	job := federation.Config{Peers: 3, Rounds: 1, Secure: true}
	first, second := sites[0].train(t, paths[0], kinds, job, earlier.Model), sites[1].train(t, paths[1], kinds, job, earlier.Model)
	if _, err := sites[2].train(t, paths[2], kinds, federation.Config{Peers: 3, Rounds: 1}, nil)(); !strings.Contains(fmt.Sprint(err), "`secure` is given at") {
		t.Errorf("a site that is not secure: %v", err)
	}
	_, after := oneModel(t, first, second, sites[2].train(t, paths[2], kinds, job, earlier.Model))
	if wantScales(t, after.Schema, before.Schema); strings.Contains(sites[0].logged(), summed) {
		t.Error("the sites summed their columns")
	}
}

func TestATableThatWasDescribedInTheClearJoinsNoSecureJob(t *testing.T) {
	site, err := Load(clinic(t, 1, "east", 0, 1), kinds)
	if err == nil {
		_, err = site.Train(context.Background(), nil, federation.Config{Secure: true}, nil)
	}
	if !errors.Is(err, federation.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

func TestASecureJobOfTwoIsRefusedBeforeAnyWait(t *testing.T) {
	_, err := trainers(t, 1)[0].train(t, clinic(t, 1, "east", 0, 1), kinds, federation.Config{Peers: 2, Rounds: 1, Secure: true}, nil)()
	if !errors.Is(err, federation.ErrInvalid) || !strings.Contains(err.Error(), "three trainers") {
		t.Errorf("got %v", err)
	}
}
