package table

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

func open(t testing.TB, content string, opts Options) (*Table, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return Open(path, opts)
}

// meaning spells out every named column as a model would see it.
func meaning(table *Table) (string, error) {
	var lines []string
	for _, c := range table.Columns {
		if c.Name == "" {
			continue
		}
		var cells []string
		if c.Kind() == Numbers {
			number, err := c.Numbers()
			if err != nil {
				return "", err
			}
			for row := range table.Rows {
				cells = append(cells, spell.Number(number(c.Cell(row))))
			}
		} else {
			word, err := c.Words()
			if err != nil {
				return "", err
			}
			for row := range table.Rows {
				cells = append(cells, cmp.Or(spell.Key(word(c.Cell(row))), "NaN"))
			}
		}
		lines = append(lines, spell.Key(c.Name)+"="+strings.Join(cells, "|"))
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n"), nil
}

func meaningOf(t *testing.T, content string, opts Options) (string, error) {
	t.Helper()
	table, err := open(t, content, opts)
	if err != nil {
		return "", err
	}
	return meaning(table)
}

func encode(t *testing.T, e encoding.Encoding, s string) string {
	t.Helper()
	encoded, err := e.NewEncoder().String(s)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func pack(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data)
	w.Close()
	return packed.Bytes()
}

const (
	clean = "town,dose,rate,smoker\nKöln,1234.5,0.125,true\n\"Bern, CH\",-3,0.5,false\nKöln,,0.073,true\n"
	// The same table as other programs save it.
	excel    = "town,dose,rate,smoker\r\nKöln,\"1,234.50\",12.5%,TRUE\r\n\"Bern, CH\",(3.00),50.0%,FALSE\r\nKöln,#N/A,7.3%,TRUE\r\n"
	pandas   = ",town,dose,rate,smoker\n0,Köln,1234.5,0.125,True\n1,\"Bern, CH\",-3.0,0.5,False\n2,Köln,,7.3e-02,True\n"
	european = "town;dose;rate;smoker\r\nKöln;1.234,5;0,125;WAHR\r\nBern, CH;-3;0,5;FALSCH\r\nKöln;;0,073;WAHR\r\n"
)

func TestEveryWayOfSavingATableMeansTheSame(t *testing.T) {
	const want = "dose=1234.5|-3|NaN\nrate=0.125|0.5|0.073\nsmoker=true|false|true\ntown=köln|bern, ch|köln"
	tabs := strings.ReplaceAll(european, ";", "\t")
	for name, c := range map[string]struct {
		file string
		opts Options
	}{
		"clean":               {file: clean},
		"Excel":               {file: "\ufeff" + excel},
		"pandas":              {file: pandas},
		"European":            {file: "\ufeff" + european},
		"European, 8-bit":     {encode(t, charmap.Windows1252, european), Options{Encoding: "windows-1252"}},
		"French spaces":       {file: strings.Replace(european, "1.234,5", "1\u202f234,5 €", 1)},
		"UTF-16 with tabs":    {file: encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), tabs)},
		"UTF-16, big-endian":  {file: encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), clean)},
		"CR alone":            {file: strings.ReplaceAll(clean, "\n", "\r")},
		"CR, and a quoted LF": {file: strings.Replace(strings.ReplaceAll(clean, "\n", "\r"), "Bern, ", "Bern,\n", 1)},
		"gzip":                {file: string(pack([]byte(clean)))},
		"separator hint":      {file: "sep=;\r\n" + european},
		"title":               {file: "Doses, by town;;;\r\n;;;\r\n" + european},
		"export details":      {file: "# Rows,3\n# Source: lab\n" + clean},
		"group names":         {file: "Place,Values,,Habits\n" + clean},
		"empty rows":          {file: "\n" + strings.ReplaceAll(clean, "true\n", "true\n\n , ,,\n  \n")},
		"trailing separator":  {file: strings.ReplaceAll(clean, "\n", ",\n")},
		"dashes for units":    {file: strings.Replace(clean, "smoker\n", "smoker\n,-,-,\n", 1)},
		"totals":              {file: clean + "Total,1231.5,,\n"},
		"header again":        {file: strings.Replace(clean, "true\n", "true\ntown,dose,rate,smoker\n", 1)},
		"case and spacing":    {file: " TOWN , Dose,rate,smoker\nKo\u0308ln, 1234.5 ,0.125,true\n\"Bern,\u00a0CH\", −3,0.5,false\nKÖLN,NA,0.073,true"},
	} {
		t.Run(name, func(t *testing.T) {
			if got, err := meaningOf(t, c.file, c.opts); err != nil || got != want {
				t.Errorf("got %v\n%s\nwant\n%s", err, got, want)
			}
		})
	}
}

func TestADoubtfulFileIsRefusedWithRowColumnAndCause(t *testing.T) {
	for name, c := range map[string]struct {
		file string
		want []string
	}{
		"thousands or decimals":  {"a;dose\n1;7\n2;1.234\n", []string{`row 3, column "dose"`, "`decimal` point to read it as 1.234", "comma to read it as 1234"}},
		"the same, with commas":  {"a,dose\n1,\"1,234\"\n", []string{`row 2, column "dose"`, "ambiguous"}},
		"the file has both":      {"a;b;dose\n1.5;2,5;1,234\n", []string{`row 2, column "dose"`, "ambiguous"}},
		"two marks in a column":  {"a;dose\n1;2,5\n\n2;3.5\n", []string{`row 4, column "dose"`, `"2,5" in row 2`}},
		"a word among numbers":   {"a,dose\n1,2\n2,low\n3,4\n", []string{`row 3, column "dose"`, `"low" is not a number`, "`ignore`"}},
		"quoted line breaks":     {"a,dose\n\"x\ny\r\nz\",2\n\"\n\",3\nb,low\n", []string{`row 4, column "dose"`}},
		"a few below a limit":    {"a,crp\n1,<0.01\n" + strings.Repeat("1,2\n", 49), []string{`row 2, column "crp"`, "crp: {below-limit: half}"}},
		"most below a limit":     {"a,crp\n1,2\n" + strings.Repeat("1,<0.01\n", 9), []string{`row 3, column "crp"`, "crp: {below-limit: half}"}},
		"a padded dash":          {"a,cost\n1,2\n2, - \n", []string{`row 3, column "cost"`, "accountant's zero"}},
		"SPSS":                   {"$FL2@(#) IBM", []string{"SPSS", "SAVE TRANSLATE"}},
		"Stata":                  {"<stata_dta><header>", []string{"Stata", "export delimited"}},
		"SAS":                    {"HEADER RECORD*******LIBRARY HEADER", []string{"SAS", "proc export"}},
		"a row of units":         {"a,dose\n,mg\n1,2\n2,3\n", []string{`row 2, column "dose"`, `"mg"`}},
		"infinity":               {"a,dose\n1,2\n2,inf\n3,4\n", []string{`row 3, column "dose"`, `"inf"`}},
		"too large":              {"a,dose\n1,1e999\n", []string{`row 2, column "dose"`, "beyond"}},
		"unquoted decimal comma": {"a,dose\n1,2\n2,3,5\n3,4\n", []string{"row 3, column 3", "in quotes"}},
		"cut short":              {"a,b,dose\n1,2,3\n4,5", []string{`row 3, column "dose"`, "ends before"}},
		"unclosed quote":         {"a,b\n1,\"x\n2,y\n", []string{"row 2, column 2", "quotation mark"}},
		"unknown encoding":       {"a,town\n1,K\xf6ln\n", []string{`row 2, column "town"`, "`encoding`"}},
		"two of one name":        {"Age,b,age\n1,2,3\n", []string{"row 1", "columns 1 and 3"}},
		"no header":              {"5.1,3.5,setosa\n4.9,3.0,setosa\n", []string{"row 1", "column names"}},
		"no rows":                {"a,b\n", []string{"no rows"}},
		"empty":                  {"", []string{"empty"}},
		"a workbook":             {"PK\x03\x04rest", []string{"workbook is damaged"}},
		"bare UTF-16":            {"a\x00,\x00b\x00\n\x00", []string{"`encoding` utf-16le"}},
		"gzip cut short":         {string(pack([]byte(clean))[:40]), []string{"damaged"}},
		"terminal codes":         {"a,b\n1,2\n2,\x1b[2J\n3,4\n", []string{`"\x1b[2J"`}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := meaningOf(t, c.file, Options{})
			if err == nil {
				t.Fatalf("it was read as\n%s", got)
			}
			for _, want := range append(c.want, "site.csv") {
				if !strings.Contains(err.Error(), want) {
					t.Errorf("the error lacks %s: %v", want, err)
				}
			}
		})
	}
}

func TestTheDecimalMarkIsSettledByOptionColumnOrFile(t *testing.T) {
	for _, c := range []struct{ file, decimal, want string }{
		{"a;b\n1;1.234\n", "point", "a=1\nb=1.234"},
		{"a;b\n1;1.234\n", "comma", "a=1\nb=1234"},
		{"a;b\n1;1.234\n2;2.5\n", "", "a=1|2\nb=1.234|2.5"},
		{"a;b\n0,5;1.234\n", "", "a=0.5\nb=1234"},
		{"a,b\n1,1.234\n", "", "a=1\nb=1.234"},
		{"a,b\n0.5,\"1,234\"\n", "", "a=0.5\nb=1234"},
	} {
		if got, err := meaningOf(t, c.file, Options{Decimal: c.decimal}); err != nil || got != c.want {
			t.Errorf("%q with `decimal` %q: got %q, %v; want %q", c.file, c.decimal, got, err, c.want)
		}
	}
	if _, err := meaningOf(t, "a;b\n1;2.5\n", Options{Decimal: "comma"}); err == nil || !strings.Contains(err.Error(), "`decimal`") {
		t.Errorf("2.5 under `decimal` comma: %v", err)
	}
}

func TestAnAccountantsDashIsZero(t *testing.T) {
	got, err := meaningOf(t, "a,b\n -   , $-   \n\" 1,200.50 \", $3.00 \n", Options{})
	if want := "a=0|1200.5\nb=0|3"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestAFileWithNoHeaderTakesTheGivenNames(t *testing.T) {
	for _, file := range []string{"63,m\n41,f\n", "sex,age\nm,63\nf,41\n"} {
		if got, err := meaningOf(t, file, Options{Names: []string{"age", "sex"}}); err != nil || got != "age=63|41\nsex=m|f" {
			t.Errorf("%q: got %q, %v", file, got, err)
		}
	}
	if got, err := meaningOf(t, "63,1,0\n41,0,0\n", Options{Names: []string{"age", "sex"}}); err == nil || !strings.Contains(err.Error(), "all 3 columns") {
		t.Errorf("with too few names: got %q, %v", got, err)
	}
}

func TestManyDistinctCellsKeepTheirRows(t *testing.T) {
	cell := func(row int) string {
		return fmt.Sprint(-row, strings.Repeat("x", max(row%1000-800, 0)), strings.Repeat("5", row/100%14))
	}
	for _, rows := range []int{300, maxKnown + 77} {
		file := []string{"a"}
		for row := range rows {
			file = append(file, cell(row))
		}
		table, err := open(t, strings.Join(file, "\n"), Options{})
		if err != nil {
			t.Fatal(err)
		}
		mapped := Map(table.Columns[0], func(g Group) string { return g.Cell })
		for row := range rows {
			if got := table.Columns[0].Cell(row); got != cell(row) || mapped(row) != got {
				t.Fatalf("row %d of %d has %q and %q", row, rows, got, mapped(row))
			}
		}
	}
}

func TestSeveralRowsForOnePatientAreReported(t *testing.T) {
	for file, want := range map[string]string{
		"key,redcap_event_name,a\nx,base,1\nx,week_1,2\ny,base,3\n": `REDCap export: column "key" has 2 values in 3 rows`,
		"a,Patient ID\n1,x\n2,X\n":                                  `"Patient ID" has 1 values in 2 rows`,
		"a,Patient ID\n1,x\n1,y\n":                                  "",
	} {
		table, err := open(t, file, Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := table.RepeatedPeople(); !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%q: got %q", file, got)
		}
	}
}

func TestNumbers(t *testing.T) {
	none := math.NaN()
	for cell, want := range map[string][2]float64{ // under a point, and under a comma
		"12": {12, 12}, "-0": {0, 0}, "(0)": {0, 0}, "+12": {12, 12}, "12-": {-12, -12}, "($1,200.50)": {-1200.5, none}, ".5": {0.5, none},
		"1,234": {1234, 1.234}, "0,234": {none, 0.234}, "1234,567": {none, 1234.567}, "1.234.567": {none, 1234567},
		"1'234.5": {1234.5, none}, "1,5E+03": {none, 1500}, "１２": {12, 12}, "12,3 %": {none, 0.123},
		"1,2,3": {none, none}, "12 34": {none, none}, "0x1F": {none, none}, "1_000": {none, none}, "-": {none, none},
		"2024-01-13": {none, none}, "13.01.2024": {none, none}, "10²": {none, none}, "1e": {none, none}, "$": {none, none},
	} {
		n := parseNumber(cell)
		got := [2]float64{none, none}
		for i, m := range []marks{point, comma} {
			if n.marks&m != 0 {
				got[i] = n.under(m)
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q: got %v, want %v", cell, got, want)
		}
	}
}

func TestTheShortCutForPlainNumbersChangesNone(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		cell := strconv.FormatFloat(rng.NormFloat64()*math.Pow10(rng.IntN(12)-3), 'f', rng.IntN(9), 64)
		if got, want := parseNumber(cell), parseDressed(cell); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Fatalf("%s: got %v, want %v", cell, got, want)
		}
	}
}

func TestWordsThatOnlyLookSpecialStayCategories(t *testing.T) {
	got, err := meaningOf(t, "plan,result\ntotal,+\nNone,-\nNA,+\ntotal,-\n", Options{})
	if want := "plan=total|none|NaN|total\nresult=+|-|+|-"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestDatesAreToldFromWords(t *testing.T) {
	table, err := open(t, "a,b,c,d,e\n2024-01-13 10:00,1/13/2024,13.01.2024,13 Jan 2024,\"Jan 13, 2024\"\n", Options{})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range table.Columns {
		if c.Kind() != Dates {
			t.Errorf("%q is of kind %d", c.Cell(0), c.Kind())
		}
	}
}

func TestWrittenCSVIsPlainAndInert(t *testing.T) {
	table, err := open(t, "=name;dose;code\n=1+1;-1.234,5;007\n@a\x1b[0m;1.000;-\n", Options{})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := table.WriteCSV(&out, Added{"prediction", func(row int) string { return []string{"-2.5", "+cmd"}[row] }}); err != nil {
		t.Fatal(err)
	}
	if want := "'=name,dose,code,prediction\n'=1+1,-1234.5,007,-2.5\n'@a\ufffd[0m,1000,-,'+cmd\n"; out.String() != want {
		t.Errorf("got\n%swant\n%s", &out, want)
	}
}

func TestWrittenAccentsHaveAByteOrderMark(t *testing.T) {
	table, err := open(t, "a,b\n1,x\n", Options{})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := table.WriteCSV(&out, Added{"p", func(int) string { return "Köln" }}); err != nil || out.String() != "\ufeffa,b,p\n1,x,Köln\n" {
		t.Errorf("got %q, %v", &out, err)
	}
}

func TestSavedRowsKeepTheirValues(t *testing.T) {
	table, err := open(t, "a;dose\nx;0,5\ny;1.234\nz;2,345\n", Options{})
	if err != nil {
		t.Fatal(err)
	}
	path, err := table.Save(t.TempDir(), []int{2, 1}) // by themselves these two are ambiguous
	if err != nil {
		t.Fatal(err)
	}
	if table, err = Open(path, Options{}); err != nil {
		t.Fatal(err)
	}
	if got, err := meaning(table); err != nil || got != "a=z|y\ndose=2.345|1234" {
		t.Errorf("got %q, %v", got, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{clean, excel, pandas, european, "sep=;\na\n1", "a\r\"\r", "\x00\x00\x08\x02\x00\x00\x00\x01\x00\x00\x00\x02ab"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		table, err := read(bytes.NewReader(file), Options{})
		if err != nil {
			return
		}
		for _, c := range table.Columns {
			number, err := c.Numbers()
			rows := 0
			for g := range c.Groups() {
				if rows += g.Count; g.Cell != c.Cell(g.Row) || err == nil && math.IsInf(number(g.Cell), 0) {
					t.Errorf("%s has the group %+v", c, g)
				}
			}
			if rows != table.Rows {
				t.Errorf("the groups of %s have %d of %d rows", c, rows, table.Rows)
			}
		}
		var out bytes.Buffer
		if err := table.WriteCSV(&out, Added{"p", func(int) string { return "0" }}); err != nil || bytes.Contains(out.Bytes(), []byte{0x1b}) {
			t.Errorf("wrote %q, %v", &out, err)
		}
	})
}
