package learner

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/study"
)

func edited(t *testing.T, path, old, with string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, []byte(strings.ReplaceAll(string(data), old, with)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

func inStudy(t *testing.T, text string) Config {
	t.Helper()
	cfg := kinds
	var err error
	if cfg.Study, err = study.Parse([]byte(text)); err != nil {
		t.Fatal(err)
	}
	return cfg
}

const clinics = `columns:
  kind: {levels: {k0: [none], k1: []}}
  big: {}
  small: {range: [-1, 1]}
  cost: {}
`

func TestASiteThatLacksAColumnIsNamed(t *testing.T) {
	t.Parallel()
	sites, job := trainers(t, 2), federation.Config{Peers: 2, Rounds: 1}
	lacking := sites[1].train(t, edited(t, clinic(t, 2, "east", 0, 1), "small", "Unnamed: 2"), kinds, job, nil)
	summary, _ := oneModel(t, lacking, sites[0].train(t, clinic(t, 1, "east", 0, 1), kinds, job, nil))
	want := `"small", which is absent or left out at `
	if len(summary.Warnings) != 1 || !strings.Contains(summary.Warnings[0], want+sites[1].ID().String()) || !strings.Contains(sites[1].logged(), "at this site") {
		t.Errorf("the warnings are %q", summary.Warnings)
	}
}

func TestSitesWhoseStudyFilesDifferAreAllToldWhere(t *testing.T) {
	t.Parallel()
	sites, job, cfg := trainers(t, 3), federation.Config{Peers: 3, Rounds: 2}, inStudy(t, clinics)
	first, second := sites[0].train(t, clinic(t, 1, "east", 0, 1), cfg, job, nil), sites[1].train(t, clinic(t, 2, "east", 0, 1), cfg, job, nil)
	data := edited(t, clinic(t, 3, "east", 0, 1), "k0", "none")
	_, err := sites[2].train(t, data, inStudy(t, strings.Replace(clinics, "-1", "-2", 1)), job, nil)()
	if !errors.Is(err, federation.ErrMismatch) || !strings.Contains(fmt.Sprint(err), `"columns.small.range" is "[-2, 1]" here and "[-1, 1]" there`) {
		t.Errorf("got %v", err)
	}
	summary, model := oneModel(t, first, second, sites[2].train(t, data, cfg, job, nil))
	if score := scoreOn(t, model, data); score.Rows != 120 || *score.Accuracy < 0.95 || summary.Samples != 3*108 || !strings.Contains(sites[0].logged(), "columns.small.range") {
		t.Errorf("%v, from %d samples", score, summary.Samples)
	}
}
