package study

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	cleveland = "12D3KooWDpJ7As7BWAwRMfu1VU2WCqNjvq387JEYKDBj4kx6nXTN"
	zurich    = "12D3KooWK99VoVxNE7XzyBwXEzW7xhK7Gpv85r9F3V3fyKSUKPH5"
)

const heart = `name: heart  # the job
sites:
  cleveland: ` + cleveland + `
  Zürich: ` + zurich + `
min-count: 3
site-level: true
analyses:
  table1: {describe: [age, sex], by: disease}
  trees: {boost: disease ~ age + sex, trees: 300, rate: 0.1}
`

func parse(t *testing.T, text string) *Study {
	t.Helper()
	s, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAStudyIsReadHoweverItWasSaved(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(heart)
	want := parse(t, heart).Meaning
	for _, text := range []string{heart, "\ufeff" + heart, strings.ReplaceAll(heart, "\n", "\r\n"), utf16, "---\n" + heart + "---\n"} {
		s := parse(t, parse(t, text).Text)
		if s.Name != "heart" || s.Size != 2 || s.Sites["Zürich"].String() != zurich || s.MinCount != 3 || !s.SiteLevel || !maps.Equal(s.Meaning, want) {
			t.Errorf("%q gave %+v", text, s)
		}
	}
	if s := parse(t, "name: 007\nsites: 5"); s.Name != "007" || s.Size != 5 || s.Sites != nil {
		t.Errorf("got %+v", s)
	}
}

func TestOnlyMeaningIsCompared(t *testing.T) {
	const base = "columns: {x: {levels: {f: [0], m: [1]}}}\nanalyses: {a: {boost: y ~ x + z, rate: 0.1}, b: {boost: y ~ x, rate: 0.1}}"
	for text, want := range map[string][]string{
		"site-level: no\nanalyses:\n  b: &b\n    boost: y ~x\n    rate: 1e-1 # why\n  'a':\n    <<: *b\n    boost: \"y~x+z\"\ncolumns:\n  x:\n    levels:\n      f: [0.0]\n      m:\n      - 1": nil,
		strings.Replace(base, "x + z", "x", 1):                       {"analyses.a.boost"},
		strings.Replace(base, "0.1}}", "0.2}}", 1):                   {"analyses.b.rate"},
		strings.Replace(base, "f: [0], m: [1]", "m: [1], f: [0]", 1): {"columns.x.levels"},
		base + "\nmin-count: 3\nsites: 4\nsite-level: true":          {"min-count", "site-level", "sites"},
	} {
		mine, theirs := parse(t, base).Meaning, parse(t, text).Meaning
		all := maps.Clone(mine)
		maps.Copy(all, theirs)
		maps.DeleteFunc(all, func(at, _ string) bool { return mine[at] == theirs[at] })
		if got := slices.Sorted(maps.Keys(all)); !slices.Equal(got, want) {
			t.Errorf("%q differs in %q, want %q", text, got, want)
		}
	}
}

func TestAFaultIsNamedWithItsLine(t *testing.T) {
	bomb := "analyses:\n  a0: &a0 [x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 50))
	}
	for text, want := range map[string]string{
		"name: a\nmin_count: 3": `line 2: "min_count" is no key of a study file; did you mean min-count?`,
		"epochs: 3":             "it has analyses, budget, columns, min-count",
		"name: a\n\nname: b":    `line 3: "name" is already set in line 1`,
		"name: a\nsites:":       "line 2: sites has no value",
		"sites: [a, b]":         "sites is a list",
		"sites: {}":             "lists 0 sites",
		"sites: 0":              `sites is "0"`,
		"sites:\n a: 12D3KooW":  `line 2: the ID of "a" is "12D3KooW"`,
		"min-count: 2.5":        "whole number",
		"site-level: maybe":     "true or false",
		"name: a\n---\nname: b": "line 3: a second document",
		"name:heart":            "space after the colon",
		"name: a\n\tsites: 2":   "line 2",
		"name: Z\xfcrich":       "not UTF-8",
		"# nothing":             "is empty",
		"analyses: &a {b: *a}":  "inside its own anchor",
		bomb:                    "aliases written out",

		"sites:\n <b>: " + zurich:                   "line 2: the name",
		"sites:\n a: " + zurich + "\n b: " + zurich: `line 3: "b" has the ID of "a"`,
		strings.Repeat("#", MaxSize+1):              "over 256 KiB",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %s", text, err, want)
		}
	}
}
