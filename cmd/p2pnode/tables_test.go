package main

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestAJobRemembersItsData(t *testing.T) {
	t.Parallel()
	dir, model := t.TempDir(), filepath.Join(t.TempDir(), "model.safetensors")
	train := func(job, file string) *proctest.Process {
		return proctest.Spawn(t, "--dir", dir, "--job", job, "--data", savedBytes(t, []byte(file)), "--label", "diagnosis", "--peers", "1", "--rounds", "3", "-o", model)
	}
	faulty := strings.Replace(siteTable(0), ",350.5,", ",99999,", 1)
	wantWords(t, train("a", faulty).Output(), `Warning: column "Dose" is 99999 in 1 row`)
	train("a", inEurope(strings.ReplaceAll(faulty, "Ada", "Bo"))).Output()
	old := bytesOf(t, model)
	if err := os.Remove(model); err != nil {
		t.Fatal(err)
	}
	wantExit(t, train("a", siteTable(0)), 1, "data has changed", `"dose"`, "another --job")
	if _, err := os.Stat(model); err == nil {
		t.Error("the old model was written")
	}
	if train("b", siteTable(0)).Output(); bytes.Equal(bytesOf(t, model), old) {
		t.Error("the new job has the old model")
	}

	odd := strings.NewReplacer("clerk", "Bürgermeister", "Ill\n", "Ill.\n").Replace(siteTable(1))
	predict := proctest.Spawn(t, "predict", "--probabilities", model, savedBytes(t, []byte(odd)))
	wantWords(t, predict.Output(), "\ufeffPatient,Dose,Smoker,Job,Diagnosis,prediction,probability_Ill,probability_Well\n")
	wantWords(t, predict.Stderr(), `In 30 rows, column "Diagnosis"`, `"Ill."; it knows "Ill", "Well"`, `In 60 rows, column "Job"`, "Brier score", "on 30 rows")
	out := proctest.Run(t, "predict", "--probabilities", "--json", model, savedBytes(t, []byte(siteTable(1))))
	if score := decoded[struct{ AUC, Brier float64 }](t, out); score.AUC < 0.95 || score.Brier <= 0 || score.Brier > 0.2 {
		t.Errorf("the score is %s", out)
	}
}

func TestADraftedStudyTrainsAndPredictsInEachSitesUnits(t *testing.T) {
	t.Parallel()
	data, model := savedBytes(t, []byte(siteTable(0))), filepath.Join(t.TempDir(), "model.safetensors")
	draft := proctest.Run(t, "study", "init", data)
	train := func(study, data string, more ...string) *proctest.Process {
		return proctest.Spawn(t, append(more, "--dir", t.TempDir(), "--study", savedBytes(t, []byte(study)), "--data", data, "--label", "diagnosis", "--rounds", "5", "-o", model)...)
	}
	wantExit(t, train(draft, data), 1, `row 2, column "Job": "lighthouse keeper" is no code`)

	study := strings.NewReplacer("# name:", "sites: 1\nname:", "LEVEL_1", "lighthouse keeper", "Dose: {}", "Dose: {at: {bern: {from: half, scale: 2}}}").Replace(draft)
	wantExit(t, train(study, data), 1, `"bern"`, "--name")
	wantWords(t, train(study, data, "--name", "basel").Output(), "Job my-study ended at round 5")
	for site, want := range map[string]string{"bern": "1100,false,clerk,1100,Ill", "basel": "1100,false,clerk,1100,Well"} {
		wantWords(t, proctest.Run(t, "predict", "--name", site, model, savedBytes(t, []byte("half,smoker,job,dose\n1100,false,clerk,1100\n"))), want)
	}
}
