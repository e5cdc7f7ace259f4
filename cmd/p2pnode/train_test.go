package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// siteTable has a diagnosis that follows from the dose.
func siteTable(site int) string {
	file := "Patient,Dose,Smoker,Job,Diagnosis\n"
	for i := range 60 {
		dose, job := float64((i*7+site)%60)*50+0.5, "clerk"
		if i == 0 {
			job = "lighthouse keeper"
		}
		file += fmt.Sprintf("Ada %d-%d,%.1f,%v,%s,%s\n", site, i, dose, i%2 == 0, job, map[bool]string{true: "Ill", false: "Well"}[dose > 1500])
	}
	return file
}

func inEurope(file string) string {
	return "\ufeffDoses;;;;\r\n;;;;\r\n" + strings.NewReplacer(",", ";", ".", ",", "\n", "\r\n", "true", "WAHR", "false", "FALSCH").Replace(file)
}

func fromPandas(file string) (out string) {
	for i, line := range strings.Split(strings.TrimSpace(file), "\n") {
		out += strings.TrimPrefix(fmt.Sprint(i-1), "-1") + "," + strings.NewReplacer("true", "True", "false", "False").Replace(line) + "\n"
	}
	return out
}

func TestThreeSitesTrainPredictAndResume(t *testing.T) {
	t.Parallel()
	hub, dir := proctest.Start(t), t.TempDir()
	files := []string{siteTable(0), inEurope(siteTable(1)), fromPandas(siteTable(2))}
	model := func(i int) string { return filepath.Join(dir, fmt.Sprint(i, ".safetensors")) }
	args := func(i int) []string {
		return []string{
			"--dir", filepath.Join(dir, fmt.Sprint(i)), "--bootstrap", hub.Addr(), "--data", savedBytes(t, []byte(files[i])),
			"--label", "diagnosis", "--peers", "3", "--rounds", "6", "-o", model(i),
		}
	}
	first, second := proctest.Start(t, args(0)...), proctest.Spawn(t, args(1)...)
	first.Await("2 of 3")
	wantWords(t, first.Verb("status").Output(), "2 of 3")
	for i, site := range []*proctest.Process{first.Process, second, proctest.Spawn(t, args(2)...)} {
		if out := site.Output(); strings.Count(out, "6 of 6") != 3 || !bytes.Equal(bytesOf(t, model(i)), bytesOf(t, model(0))) {
			t.Errorf("site %d wrote another model, or the summary\n%s", i, out)
		}
		wantWords(t, site.Stderr(), "left out", "column=Patient", "round=6", "accuracy=")
	}
	want := bytesOf(t, model(0))
	if bytes.Contains(want, []byte("lighthouse")) || bytes.Contains(want, []byte("Ada")) {
		t.Error("a name or a rare value is in the model")
	}

	predict := proctest.Spawn(t, "predict", model(0), savedBytes(t, []byte(inEurope(siteTable(3)))))
	rows, err := csv.NewReader(strings.NewReader(predict.Output())).ReadAll()
	if err != nil || len(rows) != 61 || fmt.Sprint(rows[:2]) != "[[Patient Dose Smoker Job Diagnosis prediction] [Ada 3-0 150.5 WAHR lighthouse keeper Well Well]]" {
		t.Fatalf("predicted %v, %v", rows, err)
	}
	right := 0
	for _, row := range rows[1:] {
		if row[4] == row[5] {
			right++
		}
	}
	if wantWords(t, predict.Stderr(), fmt.Sprintf("accuracy %.1f%% on 60 rows", float64(right)/0.6)); right < 54 {
		t.Errorf("%d of 60 predictions are right", right)
	}
	if got := proctest.Run(t, "predict", model(0), savedBytes(t, []byte("job,smoker,dose\n,,2900\n"))); got != "job,smoker,dose,prediction\n,,2900,Ill\n" {
		t.Errorf("with no label: %q", got)
	}
	wantExit(t, proctest.Spawn(t, "predict", model(0), savedBytes(t, []byte("job,smoker\na,b\n"))), 1, `lacks "dose"`)
	wantExit(t, proctest.Spawn(t, "predict", model(0), model(0), "-o", model(0)), 2, "-o names")

	if err := os.Remove(model(0)); err != nil {
		t.Fatal(err)
	}
	again := proctest.Spawn(t, args(0)...)
	again.Output()
	wantWords(t, strings.SplitN(again.Stderr(), "\n", 2)[0], "resuming the job after round 6 of 6")
	if !bytes.Equal(bytesOf(t, model(0)), want) {
		t.Error("the resumed job wrote another model")
	}
}

func TestATableGivesOneModelHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	excel := "\ufeff" + strings.NewReplacer("\n", "\r\n", "true", "TRUE", "false", "FALSE", ",1050.5", `,"1,050.50"`).Replace(siteTable(0))
	var hashes []string
	for _, file := range []string{siteTable(0), excel, fromPandas(siteTable(0)), inEurope(siteTable(0))} {
		out := proctest.Run(t, "--data", savedBytes(t, []byte(file)), "--label", "Diagnosis", "--peers", "1", "--rounds", "2", "--dir", t.TempDir(), "--json")
		if hashes = append(hashes, decoded[struct{ Hash string }](t, out).Hash); hashes[0] == "" || hashes[len(hashes)-1] != hashes[0] {
			t.Fatalf("the models are %v", hashes)
		}
	}
}

func TestDryRunShowsWhatLeavesAndStartsNothing(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "peer")
	out := proctest.Run(t, "--dry-run", "--dir", dir, "--data", savedBytes(t, []byte(inEurope(siteTable(0)))), "--label", "diagnosis")
	read, leaves, _ := strings.Cut(out, "All that would leave")
	wantWords(t, read, "semicolons", "60 rows", "above the column names", "left out", "1 rare value not shared")
	wantWords(t, leaves, `["Ill" "Well"]`, `["clerk"]`, "count 60, mean 1475.5", "weights")
	if _, err := os.Stat(dir); err == nil || strings.Contains(out, "Ada") || strings.Contains(out, "lighthouse") || strings.Contains(strings.ToLower(leaves), "patient") {
		t.Errorf("the folder was made (%v), or too much is shown:\n%s", err, out)
	}
}

func TestTrainingRefusesBadInputBeforeThePeerStarts(t *testing.T) {
	t.Parallel()
	data := savedBytes(t, []byte(siteTable(0)))
	wantExit(t, proctest.Spawn(t, "--data", data, "--label", "outcome"), 1, `"outcome"`, `"Patient", "Dose", "Smoker", "Job", "Diagnosis"`)
	wantExit(t, proctest.Spawn(t, "--data", data, "--label", "diagnosis", "-o", data), 2, "-o names")
	wantExit(t, proctest.Spawn(t, "--label", "diagnosis"), 2, "--data")
	wantExit(t, proctest.Spawn(t, "--job", "j", "--data", ""), 2, "--data is empty")
	wantExit(t, proctest.Spawn(t, "--job", "a\nb"), 2, "--job")
	wantExit(t, proctest.Spawn(t, "--job", "j", "--lr", "0"), 2, "--lr")
	wantExit(t, proctest.Spawn(t, "predict", savedModel(t, f32s(1)), data), 1, "which columns")
}
