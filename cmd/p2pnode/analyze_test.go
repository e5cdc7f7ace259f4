package main

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

const exampleStudy = "../../examples/study"

var exampleSites = []string{"north", "south", "west"}

// rehearsed runs a study on a file for each site, and returns the report's folder.
func rehearsed(t *testing.T, study string, files ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "report")
	args := []string{"testnet", "--study", study, "-o", out}
	for _, file := range files {
		args = append(args, "--site", file)
	}
	proctest.Run(t, args...)
	return out
}

func TestAStudyWaitsForASiteThatDiesAndEndsAsItsRehearsalDid(t *testing.T) {
	t.Parallel()
	// The last analysis takes thousands of trips, so the kill lands within the study.
	study := savedStudy(t, string(bytesOf(t, exampleStudy+"/study.yaml"))+"  wood: {boost: died ~ age + stage, trees: 400, depth: 3}\n")
	hub, root := proctest.Start(t), t.TempDir()
	start := func(name, data string) *proctest.Process {
		return proctest.Spawn(t, "analyze", study, "--data", data, "--name", name, "--static",
			"--bootstrap", hub.Addr(), "--dir", filepath.Join(root, name), "-o", filepath.Join(root, name+"-report"))
	}
	var sites []*proctest.Process
	var files []string
	for i, name := range exampleSites {
		files = append(files, filepath.Join(exampleStudy, name+".csv"))
		sites = append(sites, start(name, files[i]))
	}
	sites[1].Await("analysis 3 of 6")
	_ = sites[1].Signal(os.Kill)
	sites[1].Wait()
	sites[0].Await("waiting for south, as every site is needed")

	rows := bytes.SplitAfter(bytesOf(t, files[1]), []byte("\n"))
	wantExit(t, start("south", savedBytes(t, bytes.Join(rows[:len(rows)-2], nil))), exitFailed, "has changed since the study began")
	sites[1] = start("south", files[1])
	want := bytesOf(t, filepath.Join(rehearsed(t, study, files...), resultsFile))
	for i, name := range exampleSites {
		sites[i].Output()
		if !bytes.Equal(bytesOf(t, filepath.Join(root, name+"-report", resultsFile)), want) {
			t.Errorf("%s has other results than a rehearsal with no fault", name)
		}
	}
	if strings.Contains(sites[1].Stderr(), "analysis 1 of") {
		t.Error("an analysis that had ended was made again")
	}
}

func TestNamesStayTextInTheReportAndItsTables(t *testing.T) {
	t.Parallel()
	const tag, sum = `<script>alert(1)</script>`, `=SUM(A1)`
	study := savedStudy(t, strings.NewReplacer("TAG", tag, "SUM", sum, "~Q", "`").Replace(`
name: "TAG"
sites: 3
columns:
  "TAG": {levels: ["SUM", "TAG"]}
  "SUM": {}
  died: {levels: ["SUM", "TAG"]}
analyses:
  table: {describe: ["TAG", "SUM"], by: died}
  risk: {glm: "died ~ ~QTAG~Q + ~QSUM~Q", validate: 3}
  curves: {kaplan-meier: "SUM", event: died, by: "TAG"}
  trees: {boost: died ~ ., trees: 3}
`))
	var files []string
	for site := range uint64(3) {
		random, text := rand.New(rand.NewPCG(site, 0)), fmt.Sprintf("%s,%s,died\n", tag, sum)
		level := func() string { return []string{sum, tag}[random.IntN(2)] }
		for range 60 {
			text += fmt.Sprintf("%s,%d,%s\n", level(), 1+random.IntN(50), level())
		}
		files = append(files, fmt.Sprintf("s%d=%s", site, savedBytes(t, []byte(text))))
	}
	out := rehearsed(t, study, files...)

	page := string(bytesOf(t, filepath.Join(out, "report.html")))
	if wantWords(t, page, "&lt;script&gt;alert(1)", sum); strings.Contains(page, "<script") {
		t.Error("a name has become an element of the page")
	}
	tables, _ := filepath.Glob(filepath.Join(out, "*.csv"))
	named := 0
	for _, table := range tables {
		rows, err := csv.NewReader(bytes.NewReader(bytesOf(t, table))).ReadAll()
		if err != nil {
			t.Fatal(err)
		}
		for _, row := range rows {
			for _, cell := range row {
				if named += strings.Count(cell, sum); strings.HasPrefix(cell, "=") {
					t.Errorf("%s has the formula %q", filepath.Base(table), cell)
				}
			}
		}
	}
	if named == 0 {
		t.Error("no table has the name")
	}
}

func TestAFailedAnalysisCostsNoOther(t *testing.T) {
	t.Parallel()
	study := savedStudy(t, "sites: 3\ncolumns: {x: {}, y: {levels: [0, 1]}}\nanalyses: {fit: {glm: y ~ x}, table: {describe: [x]}}\n")
	data := savedBytes(t, []byte("x,y\n"+strings.Repeat("1,0\n2,0\n3,1\n4,1\n", 5)))
	wantWords(t, proctest.Run(t, "analyze", study, "--data", data, "--dry-run"), "fit (glm) would use 20 of these rows", "Nothing was sent.")

	out := t.TempDir()
	earlier := filepath.Join(out, "fit.csv")
	if err := os.WriteFile(earlier, bytesOf(t, data), 0o600); err != nil {
		t.Fatal(err)
	}
	rehearse := func(last string) *proctest.Process {
		return proctest.Spawn(t, "testnet", "--study", study, "--site", "a="+data, "--site", "b="+data, "--site", "c="+last, "-o", out)
	}
	wantExit(t, rehearse(earlier), exitUsage, "could replace")
	wantExit(t, rehearse(data), exitFailed, `separation: "x"`, "fit.csv is not from this run")
	results := decoded[struct {
		Analyses map[string]struct {
			Rows  int
			Error string
			Terms []any
		}
	}](t, string(bytesOf(t, filepath.Join(out, resultsFile)))).Analyses
	if results["table"].Rows != 60 || results["fit"].Error == "" || results["fit"].Terms != nil {
		t.Errorf("the results are %+v", results)
	}
}
