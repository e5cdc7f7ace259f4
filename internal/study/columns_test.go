package study_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/study/draft"
	"github.com/p2pnode/p2pnode/internal/table"
)

const columns = `columns:
  age:      {range: [18, 110], missing: [999]}
  sex:      {levels: {female: [0, f], male: [1, m]}}
  disease:  {from: num, levels: {absent: [0, no], present: [1, 2, yes]}}
  crp:      {range: [0, 500], below-limit: half}
  pressure: {range: [60, 260], at: {zurich: {from: bp_kpa, scale: 7.5}}}
  income:   {range: [0, 20000], outside: clamp}
`

func open(t *testing.T, file string) *table.Table {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	read, err := table.Open(path, table.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return read
}

func values(t *testing.T, text, site, file string) (string, error) {
	t.Helper()
	s, err := study.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	book, err := s.Columns.At(site)
	if err != nil {
		return "", err
	}
	read := open(t, file)
	variables, err := read.Read(book)
	var rows [][]float64
	for row := range read.Rows {
		rows = append(rows, nil)
		for _, v := range variables {
			rows[row] = append(rows[row], v.Value(v.Source.Cell(row)))
		}
	}
	return fmt.Sprint(rows), err
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%s is not in: %s", part, text)
		}
	}
}

func TestSitesWithTheirOwnCodesAndUnitsReadTheSameValues(t *testing.T) {
	for site, file := range map[string]string{
		"bern":   "age,sex,num,crp,pressure,income\n63.0,1.0,2,<0.01,120,25000\n999,0,0,?,150,7\n",
		"Zurich": "name;Income;BP_kPa;CRP;Num;Sex;Age\nAda;25000;16;< 0,01;Yes;M;63\nBo;7;20;;no;female;999\n",
	} {
		if got, err := values(t, columns, site, file); err != nil || got != "[[63 1 1 0.005 120 20000] [NaN 0 0 NaN 150 7]]" {
			t.Errorf("%s: got %s, %v", site, got, err)
		}
	}
	_, err := values(t, columns, "", "age\n50\n")
	wantAll(t, fmt.Sprint(err), `"zurich"`, "`name`")
}

func TestEveryFaultIsListedInOneRun(t *testing.T) {
	_, err := values(t, columns, "zurich", "age,sex,num,crp,bp_kpa\n63,x,1,>90,120\n7,m,1,low,16\n7,f,3,1,16\n")
	wantAll(t, fmt.Sprint(err),
		`row 3, column "age": "7" is outside the range 18 to 110`, "Also in row 4", `row 2, column "sex": "x" is no code`, `row 4, column "num"`,
		"above-limit", `"low" is not a number`, `"120" converts to 900`, `lacks "income"`)
}

func TestAFaultyColumnIsNamedWithItsLine(t *testing.T) {
	for column, want := range map[string]string{
		"{rnage: [0, 1]}":                                "did you mean range?",
		"{range: [9, 1]}":                                "least value first",
		"{range: [0, 1,000]}":                            "no marks for thousands",
		"{levels: [a]}":                                  "2 to 1000",
		"{levels: {a: [1], b: [1.0]}}":                   "stands for both",
		"{levels: [a, b], range: [0, 1]}":                "is for numbers",
		"{outside: clamp}":                               "no range",
		"{below-limit: third}":                           "half, limit, zero, missing",
		"{levels: [a, b], at: {bern: {levels: [a, c]}}}": "the study's levels",
	} {
		_, err := study.Parse([]byte("columns:\n  x: " + column))
		wantAll(t, fmt.Sprint(err), "line 2", want)
	}
	_, err := study.Parse([]byte("sites: {cleveland: 12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN}\ncolumns: {x: {at: {clevland: {scale: 2}}}}"))
	wantAll(t, fmt.Sprint(err), "did you mean cleveland?")
}

func TestADraftReadsItsTableAndHoldsNothingRare(t *testing.T) {
	file := func(job string) string {
		text := "pid,who,age,\"sex: m/f\",job,crp,stage,seen\n"
		for i := range 60 {
			age := map[bool]int{false: 40 + i%31, true: 999}[i > 55]
			text += fmt.Sprintf("%d,SECRET %d,%d,%c,%s,%s,%d,2024-01-13\n", 77000+i, i, age, "mf"[i%2], job, []string{"<0.01", "3.5", "2.5"}[i%3], i%3)
			job = []string{"null hypothesist", "no: [1]"}[i%2]
		}
		return strings.Replace(text, ",40,", ",23,", 1)
	}
	text, leftOut, err := draft.Write(open(t, file("SECRET astronaut")), 3)
	if err != nil || len(leftOut) != 3 {
		t.Fatalf("left out %q; %v", leftOut, err)
	}
	for _, secret := range []string{"SECRET", "77", "23", "pid", "2024"} {
		if strings.Contains(text, secret) {
			t.Errorf("%s is in\n%s", secret, text)
		}
	}
	wantAll(t, text, "age: {missing: [999]}", "[40, 70]", "{levels: [f, m]}", "rarer values", "below-limit: half", "stage: {levels: [0, 1, 2]}")
	got, err := values(t, text, "", file("NA")[:strings.Index(file("NA"), "77001")])
	if err != nil || got != "[[23 1 NaN 0.005 0]]" {
		t.Errorf("got %s, %v", got, err)
	}
}
