package study

import (
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/lazy"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	maxAnalyses  = 200
	maxFolds     = 20
	maxTimes     = 100
	maxTrees     = 10000
	maxTreeDepth = 12
)

// An Analysis is one entry of a study's analyses, as written. Whether its columns exist,
// and what its formula means, is left to package analysis.
type Analysis struct {
	Name   string // also that of its files
	Line   int
	Method string // a key of methodKeys

	Columns []string  // to describe
	Formula string    // of a model
	Family  string    // of a glm
	By      string    // the column that groups the rows
	Time    string    // the column of follow-up times
	Event   string    // the column that says how follow-up ended
	Step    float64   // times are rounded up to multiples of it, if it is set
	At      []float64 // the times at which survival is stated, in rising order

	// The options of boost, which are 0 where the study gives none.
	Trees, Depth, MinLeaf, EarlyStopping int
	Rate                                 float64

	// A model is validated in Folds, or by leaving out one site at a time, or not at all.
	Folds        int
	LeaveSiteOut bool
}

// methodKeys has the keys that may stand beside each method's own.
var methodKeys = map[string][]string{
	"describe":     {"by"},
	"glm":          {"family", "validate"},
	"kaplan-meier": {"at", "by", "event", "step"},
	"cox":          {"event", "time"},
	"boost":        {"depth", "early-stopping", "min-leaf", "rate", "trees", "validate"},
}

// An analysis gives its name to files, on any system.
var (
	fileName     = lazy.Regexp(`^[\pL\pN][\pL\pN_-]*( [\pL\pN_-]+)*$`)
	reservedName = lazy.Regexp(`^(?i:results|report|con|prn|aux|nul|(com|lpt)\d)$`)
)

func (s *Study) readAnalyses(n *yaml.Node) error {
	if err := s.compare("analyses", n); err != nil {
		return err
	}
	if count := len(n.Content) / 2; count > maxAnalyses {
		return errorAt(n, "there are %d analyses; list up to %d", count, maxAnalyses)
	}
	seen := map[string]bool{}
	for key, value := range entries(n) {
		switch name := key.Value; {
		case !fileName().MatchString(name) || len(name) > 64 || reservedName().MatchString(name):
			return errorAt(key, "an analysis is named %s, which cannot name its files; give it another name, of up to 64 letters, digits, hyphens and underscores", show(key))
		case seen[spell.Key(name)]:
			return errorAt(key, "the analysis %s is listed twice, since letter case does not count; rename one", show(key))
		}
		a, err := readAnalysis(key, value)
		if err != nil {
			return err
		}
		s.Analyses, seen[spell.Key(a.Name)] = append(s.Analyses, a), true
	}
	return nil
}

func readAnalysis(name, n *yaml.Node) (Analysis, error) {
	a := Analysis{Name: name.Value, Line: name.Line}
	methods := slices.Sorted(maps.Keys(methodKeys))
	if n.Kind != yaml.MappingNode || len(n.Content) == 0 {
		return a, errorAt(name, "the analysis %q is %s; give a method and its keys, as in {describe: [age, sex], by: disease}", a.Name, show(n))
	}
	for key := range entries(n) {
		if methodKeys[key.Value] == nil {
			continue
		} else if a.Method != "" {
			return a, errorAt(key, "%q has both %s and %s; make them two analyses", a.Name, a.Method, key.Value)
		}
		a.Method = key.Value
	}
	if a.Method == "" {
		return a, errorAt(name, "%q starts with %s, which is no method; %s", a.Name, show(n.Content[0]),
			strings.Replace(suggest(n.Content[0].Value, methods), "it has", "give one of", 1))
	}
	if err := checkKeys(n, "the analysis "+spell.Quote(a.Name), append([]string{a.Method}, methodKeys[a.Method]...)...); err != nil {
		return a, err
	}
	for key, value := range entries(n) {
		if err := a.read(key.Value, value); err != nil {
			return a, err
		}
	}
	return a, nil
}

func (a *Analysis) read(key string, n *yaml.Node) (err error) {
	switch key {
	case "describe":
		if a.Columns, err = readCodes(n); err == nil && len(a.Columns) == 0 {
			err = errorAt(n, "describe lists no column; list them, as in [age, sex]")
		}
	case "glm", "cox", "boost":
		a.Formula, err = readText(key, "a formula", n)
	case "kaplan-meier", "time":
		a.Time, err = readText(key, "the column of times", n)
	case "event":
		a.Event, err = readText(key, "the column of events", n)
	case "by":
		a.By, err = readText(key, "one column", n)
	case "family":
		if a.Family = n.Value; !slices.Contains([]string{"gaussian", "binomial", "poisson"}, a.Family) {
			err = errorAt(n, "family is %s; give gaussian, binomial or poisson", show(n))
		}
	case "step":
		if a.Step, err = readNumber(key, n); err == nil && a.Step <= 0 {
			err = errorAt(n, "step is %s; give a length of time, above 0", show(n))
		}
	case "at":
		a.At, err = readTimes(n)
	case "trees":
		a.Trees, err = readUpTo(key, maxTrees, n)
	case "early-stopping":
		a.EarlyStopping, err = readUpTo(key, maxTrees, n)
	case "depth":
		a.Depth, err = readUpTo(key, maxTreeDepth, n)
	case "min-leaf":
		a.MinLeaf, err = readUpTo(key, 1e9, n)
	case "rate":
		if a.Rate, err = readNumber(key, n); err == nil && (a.Rate <= 0 || a.Rate > 1) {
			err = errorAt(n, "rate is %s; give a number above 0 and up to 1, such as 0.1", show(n))
		}
	case "validate":
		a.Folds, _ = wholeNumber(n)
		if a.LeaveSiteOut = n.Value == "sites"; !a.LeaveSiteOut && (a.Folds < 2 || a.Folds > maxFolds) {
			err = errorAt(n, "validate is %s; give sites, to leave out one at a time, or 2 to %d folds", show(n), maxFolds)
		}
	}
	return err
}

func readUpTo(key string, most int, n *yaml.Node) (int, error) {
	v, ok := wholeNumber(n)
	if !ok || v < 1 || v > most {
		return 0, errorAt(n, "%s is %s; give a whole number from 1 to %d", key, show(n), most)
	}
	return v, nil
}

func readText(key, what string, n *yaml.Node) (string, error) {
	if n.Kind != yaml.ScalarNode || strings.TrimSpace(n.Value) == "" {
		return "", errorAt(n, "%s is %s; give %s", key, show(n), what)
	}
	return n.Value, nil
}

func readTimes(n *yaml.Node) (times []float64, err error) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	if len(items) > maxTimes {
		return nil, errorAt(n, "at lists %d times; list up to %d", len(items), maxTimes)
	}
	for _, item := range items {
		t, err := readNumber("a time under at", item)
		if err != nil {
			return nil, err
		} else if t < 0 {
			return nil, errorAt(item, "a time under at is %s; give 0 or more", show(item))
		}
		times = append(times, t)
	}
	slices.Sort(times)
	return slices.Compact(times), nil
}
