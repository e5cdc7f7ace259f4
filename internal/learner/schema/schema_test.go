package schema

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/table"
)

// csv returns a file with n rows under the header.
func csv(header string, n int, row func(i int) string) string {
	lines := []string{header}
	for i := range n {
		lines = append(lines, row(i))
	}
	return strings.Join(lines, "\n") + "\n"
}

func read(t testing.TB, file string) *table.Table {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.csv")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	return must(table.Open(path, table.Options{}))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// describe returns the profile as another site would receive it.
func describe(t testing.TB, file string, opts Options) (*Profile, map[string]Finding) {
	t.Helper()
	p, findings, err := Describe(read(t, file), opts)
	if err != nil {
		t.Fatal(err)
	}
	byName := map[string]Finding{}
	for _, f := range findings {
		byName[f.Column] = f
	}
	return must(ParseProfile(p.Bytes())), byName
}

func merge(t *testing.T, files ...string) (*Schema, error) {
	t.Helper()
	var profiles []*Profile
	for _, file := range files {
		p, _ := describe(t, file, Options{})
		profiles = append(profiles, p)
	}
	return Merge(profiles...)
}

func inputs(t *testing.T, s *Schema, file string) (rows [][]float32, counts Counts) {
	t.Helper()
	d, counts, err := s.Encode(read(t, file))
	if err != nil {
		t.Fatal(err)
	}
	for row := range d.Len() {
		x := slices.Repeat([]float32{99}, s.Inputs())
		d.Inputs(row, x)
		rows = append(rows, x)
	}
	return rows, counts
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want %s in it", err, part)
		}
	}
}

func pick(i int, words ...string) string { return words[i%len(words)] }

func TestColumnsAreMatchedByName(t *testing.T) {
	a := csv("age,dose,label", 6, func(i int) string { return fmt.Sprintf("%d,%d.5,%s", 30+i, i*i, pick(i, "x", "y")) })
	b := csv("LABEL,Remarks, Dose ,AGE", 6, func(i int) string { return fmt.Sprintf("%s,ok,%d.5,%d", pick(i, "X", "Y"), i*i, 30+i) })
	s := must(merge(t, a, b))
	fromA, _ := inputs(t, s, a)
	fromB, _ := inputs(t, s, b)
	if s.Inputs() != 2 || s.Outputs() != 2 || fmt.Sprint(fromA) != fmt.Sprint(fromB) || fromA[1][0] == fromA[1][1] {
		t.Errorf("%v gives %v and %v", s, fromA, fromB)
	}
}

func TestClassesAreTheUnionOverSites(t *testing.T) {
	site := func(classes ...string) string {
		return csv("a,label", 6, func(i int) string { return fmt.Sprintf("%d,%s", i, pick(i, classes...)) })
	}
	if s := must(merge(t, site("flu", "cold"), site("covid"))); !slices.Equal(s.Label.Categories, []string{"cold", "covid", "flu"}) {
		t.Errorf("the classes are %q", s.Label.Categories)
	}
	if s := must(merge(t, site("10", "2"), site("2.0", "1.0"))); !slices.Equal(s.Label.Categories, []string{"1", "2", "10"}) {
		t.Errorf("the numbered classes are %q", s.Label.Categories)
	}
	if s := must(merge(t, site("10", "2"), site("2.5", "1.5"))); s.Classifies() || s.Label.Mean != 4 {
		t.Errorf("with fractions at one site the label is %+v", s.Label)
	}
	_, err := merge(t, site("flu"), site("flu"))
	wantError(t, err, "two classes")
	_, err = merge(t, site("flu", "cold"), site("2.5", "1.5"))
	wantError(t, err, "`task`")
}

func TestFeaturesAreScaledOverAllSites(t *testing.T) {
	site := func(n int, shift float64) string {
		return csv("huge,tiny,constant,label", n, func(i int) string {
			return fmt.Sprintf("%.1f,%g,0.1,%d", 1e12+shift+float64(i), (shift+float64(i*i))*1e-9, i%2)
		})
	}
	a, b := site(7, 0.5), site(30, 100.5)
	s := must(merge(t, a, b))
	fromA, _ := inputs(t, s, a)
	fromB, _ := inputs(t, s, b)
	for i, f := range s.Features {
		var mean, variance float64
		for _, x := range slices.Concat(fromA, fromB) {
			mean += float64(x[i]) / 37
			variance += float64(x[i]*x[i]) / 37
		}
		want := 1.0
		if f.Name == "constant" {
			want = 0
		}
		if !(math.Abs(mean) < 1e-5 && math.Abs(variance-want) < 1e-5) {
			t.Errorf("%s has mean %v and variance %v", f.Name, mean, variance)
		}
	}
}

func TestMergeIsBitEqualInAnyOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var profiles []*Profile
	for site := range 6 {
		p, _ := describe(t, csv("a,b,label", 20+site, func(i int) string {
			return fmt.Sprintf("%v,%s,%v", rng.Float64()*math.Pow10(site), pick(i+site, "p", "q", "r"), rng.Float64())
		}), Options{})
		profiles = append(profiles, p)
	}
	want := must(Merge(profiles...)).String()
	for range 50 {
		rng.Shuffle(len(profiles), func(i, j int) { profiles[i], profiles[j] = profiles[j], profiles[i] })
		if got := must(Merge(profiles...)).String(); got != want {
			t.Fatalf("got\n%s\nand\n%s", got, want)
		}
	}
}

func TestEmptyCellsAreFilledAndWordsAreCategories(t *testing.T) {
	file := "age,sex,label\n10,F,a\n,m,a\nNA,f,a\n30,M,b\n10,NA,b\n30,f,b\n?,m,b\n1000,m,\n"
	p, found := describe(t, file, Options{})
	if found["age"].Missing != 3 || found["sex"].Missing != 1 || found["sex"].Role != Category || found["label"].Missing != 1 {
		t.Errorf("found %+v", found)
	}
	s := must(Merge(p))
	got, counts := inputs(t, s, "age,sex\n10,f\n,M\n30,\n1e9,other\n")
	if want := "[[-1 1 0] [0 0 1] [1 0 0] [10 0 0]]"; fmt.Sprint(got) != want || fmt.Sprint(counts) != "{2 1 [{sex false 1 [other] [f m]}]}" {
		t.Errorf("got %v with %+v, want %s", got, counts, want)
	}
}

func TestIdentifiersAndRareValuesNeverLeave(t *testing.T) {
	file := csv("Patient Name,PatientID,who,visitor,ref,n,seen,job,lone,phone,age,label", 100, func(i int) string {
		job, lone, label := pick(i, "nurse", "clerk"), "", pick(i, "yes", "no")
		if i < 2 {
			job, lone, label = "SECRET astronaut", "77777", "SECRET disease"
		}
		return fmt.Sprintf("SECRET %d,%d,SECRET %d,SECRET %d,%d,%d,1977-07-07,%s,%s,%s,%d,%s",
			i%3, 77777+i%9, i, i%20, 77777000+i*7, i+1, job, lone, pick(i, "yes", "no"), 20+i%50, label)
	})
	p, found := describe(t, file, Options{})
	if shared := strings.ToLower(string(p.Bytes())); strings.Contains(shared, "secret") || strings.Contains(shared, "7777") || strings.Contains(shared, "patient") {
		t.Errorf("the profile is %s", shared)
	}
	for _, name := range []string{"Patient Name", "PatientID", "who", "visitor", "ref", "n", "seen"} {
		if found[name].Role != LeftOut || found[name].Detail == "" {
			t.Errorf("%s: %+v", name, found[name])
		}
	}
	if found["job"].Rare != 1 || found["label"].Rare != 1 || found["lone"].Rare != 2 || found["phone"].Role != Category || found["age"].Role != Number {
		t.Errorf("found %+v", found)
	}
	data, _, _ := must(Merge(p)).Encode(read(t, file))
	data.KeepLabeled()
	if n := data.Len(); n != 98 {
		t.Errorf("%d rows can train, want the 98 whose class is shared", n)
	}

	_, found = describe(t, file, Options{Use: []string{"VISITOR"}, Ignore: []string{"age"}, Categories: []string{"patientid"}})
	if found["visitor"].Role != Category || found["age"].Role != LeftOut || found["PatientID"].Role != Category {
		t.Errorf("with options, found %+v", found)
	}
}

func TestAFlagThatNamesNoColumnListsThem(t *testing.T) {
	site := read(t, "Age,Outcome\n1,a\n2,a\n3,a\n")
	for flag, opts := range map[string]Options{
		"`label` \"diagnosis\"": {Label: "diagnosis"},
		"with `label`":          {},
		"`ignore` \"agee\"":     {Label: "outcome", Ignore: []string{"agee"}},
	} {
		_, _, err := Describe(site, opts)
		wantError(t, err, flag, `"Age", "Outcome"`)
	}
}

func TestSitesThatDisagreeAreToldOnWhat(t *testing.T) {
	site := func(header string, cells ...string) string {
		return csv(header, 6, func(i int) string { return pick(i, cells...) + "," + pick(i, "x", "y") })
	}
	_, err := merge(t, site("stage,label", "1", "2"), site("stage,label", "I", "II"))
	wantError(t, err, `"stage"`, "`categories`")
	_, err = merge(t, site("a,label", "1"), site("b,label", "1"))
	wantError(t, err, "in common")
	_, _, err = must(merge(t, site("a,label", "1"))).Encode(read(t, site("b,label", "1")))
	wantError(t, err, `lacks "a"`, `"b"`)
}

func TestScores(t *testing.T) {
	classes := &Schema{Label: Column{Name: "y", Categories: []string{"A", "B"}}, Features: []Column{{Name: "x"}}}
	data, _, _ := classes.Encode(read(t, "x,y\n1,a\n1,b\n1,new\n1,\n1,b\n"))
	if got := data.Score([]float32{0, 0, 0, 0, 1}).String(); got != "accuracy 66.7% on 3 rows" || classes.Decode(1) != "B" {
		t.Errorf("classes: %s", got)
	}
	quantity := &Schema{Label: Column{Name: "y", Mean: -2, Scale: 10}, Features: []Column{{Name: "x"}}}
	data, _, _ = quantity.Encode(read(t, "x,y\n1,-2\n1,8\n"))
	if got := data.Score([]float32{0.25, 0.75}).String(); got != "RMSE 2.5, R² 0.750 on 2 rows" || quantity.Decode(0.25) != "0.5000" || data.Target(1) != 1 {
		t.Errorf("a quantity: %s, %s", got, quantity.Decode(0.25))
	}
}

func TestStoredFormatsAreChecked(t *testing.T) {
	const stored = `{"version":1,"sites":1,"rows":4,"label":{"name":"label","mean":2.5,"scale":1},"features":[{"name":"a","categories":["p"]}]}`
	s := must(merge(t, "a,label\np,1.5\np,3.5\np,1.5\np,3.5\n"))
	if s.String() != stored || must(FromMetadata(map[string]string{MetadataKey: stored})).String() != stored {
		t.Errorf("the schema is stored as %s", s)
	}
	_, err := FromMetadata(map[string]string{MetadataKey: `{"version":3,"features":7}`})
	wantError(t, err, "version 3")

	const label = `{"version":1,"rows":5,"label":{"name":"y","categories":[]}`
	for profile, want := range map[string]string{
		`{"version":9}`:          "version 9",
		`{"version":1,"rows":5}`: "label",
		label + `,"columns":[{"name":"a"},{"name":"a"}]}`:                       "twice",
		label + `,"columns":[{"name":"a","numbers":{"count":0}}]}`:              "limits",
		label + `,"columns":[{"name":"a","numbers":{"count":1,"mean":1e300}}]}`: "limits",
		strings.Repeat(" ", MaxProfileBytes+1):                                  "bytes",
	} {
		_, err := ParseProfile([]byte(profile))
		wantError(t, err, want)
	}
}
