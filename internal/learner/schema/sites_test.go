package schema

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/study"
)

// together describes each file, and returns the schema with each site's warnings.
func together(t *testing.T, opts Options, files ...string) (*Schema, []string) {
	t.Helper()
	var profiles []*Profile
	var found [][]Finding
	for _, file := range files {
		p, findings, err := Describe(read(t, file), opts)
		if err != nil {
			t.Fatal(err)
		}
		profiles, found = append(profiles, must(ParseProfile(p.Bytes()))), append(found, findings)
	}
	s := must(FromMetadata(map[string]string{MetadataKey: must(Merge(profiles...)).String()}))
	var warnings []string
	for _, findings := range found {
		own := s.Compare(findings, "zurich")
		for _, f := range findings {
			own = append(own, f.Warnings...)
		}
		warnings = append(warnings, strings.Join(own, "\n"))
	}
	return s, warnings
}

// hospital has 40 patients, with a sex and an outcome in its own codes.
func hospital(sexes, outcomes string, pressure func(mmHg float64) float64) string {
	return csv("sex,bp,label", 40, func(i int) string {
		return fmt.Sprintf("%s,%.1f,%s", pick(i, strings.Fields(sexes)...), pressure(float64(110+i*7%50)), pick(i/2, strings.Fields(outcomes)...))
	})
}

func mmHg(v float64) float64 { return v }

func withColumns(text string) Options {
	return Options{Codebook: must(study.Parse([]byte("columns:\n" + text))).Columns, Site: "bern"}
}

func TestYesAndNoAreTwoClassesHoweverSitesWriteThem(t *testing.T) {
	usual, other := hospital("f m", "0 1", mmHg), hospital("f m", "no Yes", mmHg)
	s, warnings := together(t, Options{}, usual, usual, usual, other)
	data, counts, _ := s.Encode(read(t, other))
	if !slices.Equal(s.Label.Categories, []string{"0", "1"}) || data.Target(0) != 0 || data.Target(2) != 1 || counts.Unknown != nil || strings.Join(warnings, "") != "" {
		t.Errorf("the classes are %q, with %+v and the warnings %q", s.Label.Categories, counts, warnings)
	}
}

func TestASiteThatDisagreesIsShownTheLineThatMendsIt(t *testing.T) {
	usual := hospital("f m", "0 1", mmHg)
	for odd, want := range map[string]string{
		hospital("f m", "1 2", mmHg):                                       "label: {levels: [0, 1], at: {SITE_WITH_2: {levels: {0: [1], 1: [2]}}}}",
		hospital("female male", "0 1", mmHg):                               "sex: {levels: {female: [f, female], male: [m, male]}}",
		hospital("f m", "0 1", func(v float64) float64 { return v / 7.5 }): "bp: {at: {zurich: {scale: FACTOR}}}",
		hospital("f m", "0 1", func(float64) float64 { return 0 }):         "bp: {missing: [0]}",
		strings.Replace(usual, "110.0", "999", 1):                          "bp: {missing: [999]}",
	} {
		_, warnings := together(t, Options{}, usual, usual, usual, odd)
		if !strings.HasSuffix(warnings[3], want) {
			t.Errorf("the site was told %q, and not %s", warnings[3], want)
		}
		if _, err := study.Parse([]byte("columns:\n  " + strings.Replace(want, "FACTOR", "7.5", 1))); err != nil {
			t.Errorf("%s: %v", want, err)
		}
	}
}

func TestARareNumberIsNotInTheSums(t *testing.T) {
	site := func(cases int) string {
		return csv("hiv,label", 40, func(i int) string { return fmt.Sprintf("%d,%[1]d", min(max(cases-i, 0), 1)) })
	}
	shared := func(cases int) string {
		p, _ := describe(t, site(cases), Options{MinCount: 10})
		return string(p.Bytes())
	}
	if shared(1) != shared(0) || shared(9) != shared(0) || !strings.Contains(shared(10), `"mean":0.25`) {
		t.Errorf("with 0, 1 and 10 cases, a site shares\n%s\n%s\n%s", shared(0), shared(1), shared(10))
	}
}

func TestATinySiteCostsTheOthersNoColumn(t *testing.T) {
	large := csv("rx,age,label", 30, func(i int) string { return fmt.Sprintf("%s,%d,%s", pick(i, "a", "b"), 30+i*i%40, pick(i/2, "x", "y")) })
	if s, _ := together(t, Options{}, large, "rx,age,label\na,50,x\nb,61,x\na,47,y\n"); !s.Has("rx") {
		t.Errorf("the schema is %v", s)
	}
}

func TestLevelsLetFewEventsTrain(t *testing.T) {
	site := hospital("f m", "yes"+strings.Repeat(" no", 19), mmHg)
	_, err := merge(t, site, site)
	wantError(t, err, "two classes", "label: {levels: [no, OTHER]}")
	s, _ := together(t, withColumns("  sex: {levels: [m, f]}\n  label: {levels: {well: [no], ill: [yes]}}"), site, site)
	data, _, _ := s.Encode(read(t, site))
	rows, _ := inputs(t, s, site)
	if data.KeepLabeled(); data.Len() != 40 || s.Decode(data.Target(0)) != "ill" || fmt.Sprint(rows[0]) != "[0 1]" || s.Version != studyVersion {
		t.Errorf("%v gives %d rows, the first with %v", s, data.Len(), rows[0])
	}
}

func TestAMaskedProfileWithACodebookShowsOnlyTheRows(t *testing.T) {
	opts := withColumns("  sex: {levels: [f, m]}\n  bp: {}\n  label: {}")
	opts.Masked = true
	one, _ := describe(t, hospital("f m", "0 1", mmHg), opts)
	other, _ := describe(t, strings.ReplaceAll(hospital("m", "7", math.Sqrt), "m,1", "NA,-1"), opts)
	empty, _ := describe(t, csv("sex,bp,label,name", 40, func(int) string { return ",,3,Ada" }), opts)
	if want := string(one.Bytes()); string(other.Bytes()) != want || string(empty.Bytes()) != want {
		t.Errorf("three tables of 40 rows give\n%s\n%s\n%s", want, other.Bytes(), empty.Bytes())
	}
}

func TestMaskedSumsScaleAsPlainOnesDo(t *testing.T) {
	files := []string{hospital("f m", "0.5 1.5", mmHg), hospital("f m", "2.5 9", func(v float64) float64 { return v*v + 1e4 })}
	plain, _ := together(t, Options{}, files...)
	masked, _ := together(t, Options{Masked: true}, files...)
	total := make([]float64, 9)
	for _, file := range files {
		p, findings, _ := Describe(read(t, file), Options{Masked: true})
		if strings.Contains(string(p.Bytes()), "mean") {
			t.Errorf("the profile is %s", p.Bytes())
		}
		for i, term := range masked.Terms(findings) {
			total[i] += term
		}
	}
	masked.Scale(total, 3)
	if !slices.EqualFunc(masked.columns(), plain.columns(), func(a, b Column) bool { return math.Abs(a.Mean-b.Mean)+math.Abs(a.Scale-b.Scale) <= 1e-13*b.Mean }) {
		t.Errorf("got %v, want %v", masked, plain)
	}
	masked.Scale([]float64{2, 7, 25, 0, 0, 0, 30, 3, 0.3000000000000001}, 3)
	if got := fmt.Sprint(masked.Features[0], masked.Label); got != "{bp 0 0 []} {label 0.1 0 []}" {
		t.Errorf("two values and a constant give %v", got)
	}
}

func TestDigestsFollowValuesAndNeverChange(t *testing.T) {
	digests := func(file string) string {
		_, findings, _ := Describe(read(t, file), Options{})
		return fmt.Sprint(Digests(findings))
	}
	const want = "map[a:94ab3f09672e37d6 b:1a9f3d4d690ef291 id: label:c8f08c75cfaa0818]"
	if got := digests("id,a,b,label\n1,1.5,x,p\n2,,y,p\n3,2,x,p\n"); got != want || digests("B;A;id;Label\nX;1,50;7;p\ny;NA;8;P\nx;2;9;p\n") != want {
		t.Errorf("got %s", got)
	}
	if got := digests("id,a,b,label\n1,2,x,p\n2,,y,p\n3,1.5,x,p\n"); got == want {
		t.Error("two values changed places unnoticed")
	}
}

// The figures are those of scikit-learn's roc_auc_score and brier_score_loss.
func TestAUCAndBrierScore(t *testing.T) {
	s := &Schema{Label: Column{Name: "y", Categories: []string{"a", "b"}}, Features: []Column{{Name: "x"}}}
	data, counts, _ := s.Encode(read(t, "x,y\n1,a\n1,b\n1,b.\n1,a\n1,b\n1,a\n"))
	auc, brier := data.Rate([]float32{0.75, 0.25, 0.5, 0.5, 0, 1, 0.5, 0.5, 0.25, 0.75, 0, 1})
	if math.Abs(*auc-0.5833333333333334) > 1e-15 || *brier != 0.325 || fmt.Sprint(counts.Unknown) != "[{y true 1 [b.] [a b]}]" {
		t.Errorf("got %v and %v, with %v", *auc, *brier, counts.Unknown)
	}
}
