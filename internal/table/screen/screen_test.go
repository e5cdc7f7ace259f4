package screen

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/table"
)

func TestIdentifyingNames(t *testing.T) {
	for want, names := range map[bool][]string{
		true:  {"ID", "pid", "patient_id", "PATIENTID", "Subject", "Last Name", "surname", "e-mail", "Phone number", "MRN", "Record No.", "Unnamed: 0", "date_of_birth", "AdmitDate"},
		false: {"acid", "fluid", "name_length", "patient_age", "number_of_visits", "body mass index", "update", "cases", "mean radius"},
	} {
		for _, name := range names {
			if identifyingName(name) != want {
				t.Errorf("%q: got %v", name, !want)
			}
		}
	}
}

// column has 100 rows.
func column(t *testing.T, cell func(i int) int) *table.Column {
	t.Helper()
	file := "x\n"
	for i := range 100 {
		file += fmt.Sprintln(cell(i))
	}
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	read, err := table.Open(path, table.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return read.Columns[0]
}

func TestNumbersThatIdentify(t *testing.T) {
	for name, c := range map[string]struct {
		cell func(int) int
		want string
	}{
		"row numbers":    {func(i int) int { return 100 - i }, "of its own"},
		"record numbers": {func(i int) int { return 7000000 + 13*i }, "of its own"},
		"days":           {func(i int) int { return 44000 + i*i%700 }, "dates"},
		"incomes":        {func(i int) int { return 20000 + i*i*7 }, ""},
		"ages":           {func(i int) int { return 20 + i%60 }, ""},
	} {
		if got := Identifier(column(t, c.cell)); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestSpikes(t *testing.T) {
	with := func(code, rows int, rest func(int) int) func(int) int {
		return func(i int) int {
			if i < rows {
				return code
			}
			return rest(i)
		}
	}
	age := func(i int) int { return 35 + i%40 }
	for name, c := range map[string]struct {
		cell func(int) int
		want string
	}{
		"999":             {with(999, 2, age), "[{999 2}]"},
		"0":               {with(0, 30, age), "[{0 30}]"},
		"both":            {with(-9, 3, with(999, 4, age)), "[{-9 3} {999 1}]"},
		"an old patient":  {with(99, 1, func(i int) int { return 20 + i%75 }), "[]"},
		"many true zeros": {with(0, 60, func(i int) int { return (i - 55) * (i - 55) }), "[]"},
		"codes":           {with(0, 50, with(1, 51, func(int) int { return 2 })), "[]"},
	} {
		col := column(t, c.cell)
		number, _ := col.Numbers()
		if got := fmt.Sprint(Spikes(col, number)); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
