package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"gonum.org/v1/gonum/floats"

	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/screen"
	"github.com/p2pnode/p2pnode/internal/table/spell"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	maxSites = 1024 // as in any secure job
	maxName  = 100  // leaves room in a job's name for what JobName adds
)

// Plan checks a study's analyses, which some sites are to run under a job's name. Its
// errors are those of the study file, and so the same at every site.
func Plan(st *study.Study, name string, sites int) (*Site, error) {
	switch {
	case len(st.Analyses) == 0:
		return nil, errors.New("the study has no analyses; add some, as in analyses: {table1: {describe: [age, sex]}}")
	case sites == 0:
		return nil, errors.New("the study does not say how many sites there are; list them under sites, or give their number there or with `peers`")
	case st.Size > 0 && sites != st.Size:
		return nil, fmt.Errorf("`peers` is %d, and the study has %d sites, which are all needed; leave it out", sites, st.Size)
	case sites < 0 || sites > maxSites:
		return nil, fmt.Errorf("the study has %d sites; it may have 1 to %d", sites, maxSites)
	case sites < minHidden && !st.SiteLevel:
		return nil, fmt.Errorf("with fewer than %d sites, the totals reveal each site's sums; add a site, or accept that with site-level: true", minHidden)
	case name == "" || len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return nil, fmt.Errorf("the study's name is %.120q; give it up to %d bytes of text, as in name: heart, or with `job`", name, maxName)
	}
	s := newSite(st)
	s.name, s.names = name, slices.Sorted(maps.Keys(st.Sites))
	for len(s.names) < sites { // until the sites have met
		s.names = append(s.names, fmt.Sprint("site ", len(s.names)+1))
	}
	var faults []error
	for _, a := range ordered(st) {
		if _, err := s.prepare(a); err != nil {
			faults = append(faults, fmt.Errorf("line %d: in %q, %w", a.Line, a.Name, err))
		}
	}
	return s, errors.Join(faults...)
}

// A Preview is what a site has read, and what the study would reveal of it.
type Preview struct {
	File     string            `json:"file"`
	Format   string            `json:"format"`
	Rows     int               `json:"rows"`
	Skipped  []string          `json:"skipped"`
	Columns  []PreviewColumn   `json:"columns"`
	Warnings []string          `json:"warnings"`
	Analyses []PreviewAnalysis `json:"analyses"`
	// Reveals is what holds for the whole study.
	Reveals []string `json:"reveals"`
}

// A PreviewColumn is one of the study's columns in this site's file.
type PreviewColumn struct {
	Name    string   `json:"column"`
	From    string   `json:"from"`
	Levels  []string `json:"levels,omitempty"`
	Scale   float64  `json:"scale,omitempty"`
	Offset  float64  `json:"offset,omitempty"`
	Missing int      `json:"missing"`
}

// A PreviewAnalysis is one analysis of this site's rows.
type PreviewAnalysis struct {
	Name    string   `json:"name"`
	Method  string   `json:"method"`
	Rows    int      `json:"rows"` // that it would use
	Reveals []string `json:"reveals"`
}

// Read takes this site's rows from a file. The site's name may be empty, unless the study
// has units or codes that differ by site. Nothing of the preview leaves the site.
func (s *Site) Read(path, site string, opts table.Options) (*Preview, error) {
	book, err := s.book.At(site)
	if err != nil {
		return nil, err
	}
	opts.Names = book.Header()
	t, err := table.Open(path, opts)
	if err != nil {
		return nil, err
	}
	if s.values, err = t.Values(book); err != nil {
		return nil, err
	}
	s.rows, s.ownName = t.Rows, site
	p := &Preview{File: t.Name, Format: t.Format, Rows: t.Rows, Skipped: append([]string{}, t.Skipped...), Warnings: []string{}, Reveals: s.reveals()}
	digest := xxhash.New()
	fmt.Fprintf(digest, "%q", site)
	for _, c := range book {
		column := PreviewColumn{Name: c.Name, From: t.Source(c).Name, Levels: c.LevelNames(), Scale: c.Scale, Offset: c.Offset}
		column.Missing = floats.Count(math.IsNaN, s.values[c.Name])
		p.Columns, p.Warnings = append(p.Columns, column), append(p.Warnings, warnings(c, s.values[c.Name])...)
		_, _ = digest.Write(weights.Of(s.values[c.Name]).Data) // which never fails
	}
	s.digest = digest.Sum(nil)
	for _, a := range s.study.Analyses {
		task, err := s.prepare(a)
		if err != nil {
			return nil, err
		}
		f, unfit := s.localFrame(task.needs)
		for i, row := range unfit {
			if n := task.needs[i]; row >= 0 {
				p.Warnings = append(p.Warnings, fmt.Sprintf("the analysis %q will fail at every site: in row %d, %s must %s", a.Name, t.RowNumber(row), spell.Quote(n.Column), n.fault(f.columns[i][row])))
			}
		}
		if !s.policy.siteLevel {
			p.Warnings = append(p.Warnings, absences(a.Name, task.needs, f)...)
		}
		if task.siteLevel != "" {
			task.reveals = append(task.reveals, "With "+task.siteLevel+", the other sites learn this site's own sums, as site-level: true accepts.")
		}
		p.Analyses = append(p.Analyses, PreviewAnalysis{a.Name, a.Method, len(f.rows), task.reveals})
	}
	return p, nil
}

func (s *Site) reveals() []string {
	all := []string{
		"No row leaves this site. All that is summed is masked, and only the study's sites learn the totals.",
		"Their processes see totals that the results suppress. Whoever runs one can read those.",
		"For each analysis, the sites learn how many rows are used and dropped in all, and how many sites have any, have each level, or have only one value of a column.",
		"A level or a value that no other site has is summed over this site's rows alone, though the total does not say whose they are.",
		"Other peers, such as a hub, learn the study file, who takes part, how far the study is, and the number and lengths of the sums.",
	}
	if len(s.names) == 2 {
		all = append(all, "There are two sites, so each can take its own sums from the totals, and has the other's.")
	} else if s.policy.siteLevel {
		all = append(all, "With site-level: true, nothing is refused for being this site's own sums, such as those by a column that names the hospital.")
	}
	if s.study.Sites == nil {
		all = append(all, "The study lists no sites, so any member of the network can take a site's place.")
	}
	return all
}

// warnings finds numbers that may stand for no value, which would spoil every estimate.
func warnings(c codebook.Column, values []float64) (all []string) {
	if c.Levels != nil {
		return nil
	}
	warn := func(value float64, rows int, how string) {
		all = append(all, fmt.Sprintf("column %s is %s in %d of the rows, %s. If that stands for no value, add to it in the study file: missing: [%[2]s]", spell.Quote(c.Name), spell.Number(value), rows, how))
	}
	for _, spike := range screen.SpikesOf(func(yield func(float64, int) bool) {
		for _, v := range values {
			if !yield(v, 1) {
				return
			}
		}
	}) {
		warn(spike.Value, spike.Rows, "far from its other values")
	}
	if first := slices.IndexFunc(values, func(v float64) bool { return !math.IsNaN(v) }); first >= 0 {
		if same := floats.Count(func(v float64) bool { return v == values[first] }, values); same > 1 && same+floats.Count(math.IsNaN, values) == len(values) {
			warn(values[first], same, "which are all that have it")
		}
	}
	return all
}

func newSite(st *study.Study) *Site {
	s := &Site{study: st, policy: policy{cmp.Or(st.MinCount, defaultMinCount), st.SiteLevel}, progress: func(string) {}}
	s.book = slices.SortedFunc(slices.Values(st.Columns), func(a, b codebook.Column) int { return strings.Compare(a.Name, b.Name) })
	return s
}
