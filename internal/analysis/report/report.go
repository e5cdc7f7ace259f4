// Package report lays a study's results out for people: one page to print, and a CSV file
// for each table. It shows only what the results have, so it can reveal nothing more. Names
// from a study reach the page through html/template, and the files through package table,
// and stay text in both.
package report

import (
	"bytes"
	_ "embed"
	"fmt"
	"html/template"
	"strings"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

// Page is the name of the report's file.
const Page = "report.html"

//go:embed page.html
var layout string

// Files returns the report and the CSV files, by name. version is the program's.
func Files(results *analysis.Results, version string) (map[string][]byte, error) {
	p := &page{Results: results, Program: version, Methods: methods(results)}
	p.Overview = &grid{Caption: "Rows in each analysis. A row is dropped if it lacks a value that the analysis needs.",
		Head: []string{"Analysis", "Method", "Rows used", "Dropped", "Events"}, Words: true}
	files := map[string][]byte{}
	for _, name := range results.Order {
		r := results.Analyses[name]
		s := sectionOf(name, r)
		p.Sections = append(p.Sections, s)
		if r.Error != "" {
			p.Overview.add(name, s.Method, "failed", "", "")
		} else {
			p.Overview.add(name, s.Method, optional(r.Rows), optional(r.Dropped), optional(r.Events))
		}
		for suffix, rows := range sheetsOf(r) {
			data, err := rows.csv()
			if err != nil {
				return nil, err
			}
			files[name+suffix+".csv"] = data
		}
	}
	t, err := template.New(Page).Parse(layout)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = t.Execute(&out, p)
	files[Page] = out.Bytes()
	return files, err
}

type page struct {
	*analysis.Results
	Program  string
	Overview *grid
	Sections []*section
	Methods  string
}

// A section is one analysis.
type section struct {
	Name, Method, Formula, Lead, Error string
	Blocks                             []block
	Notes                              []string
}

// A block is a table, or charts side by side.
type block struct {
	Grid   *grid
	Charts []*chart
}

// A grid is a table on the page.
type grid struct {
	Caption, Foot string
	Head          []string
	Rows          []line
	Words         bool   // the second column holds words, not numbers
	Plotted       bool   // a plot runs down the right side
	Ticks         []tick // of its axis
}

// A line is a row of a grid. Places in its plot are in percent of the width.
type line struct {
	Cells    []string
	Indented bool
	Range    *interval
	Bar      float64
}

// An interval is a row of a forest plot. Null is the place of no effect.
type interval struct{ Null, Low, At, High float64 }

func (g *grid) add(cells ...string) *line {
	g.Rows = append(g.Rows, line{Cells: append(cells, make([]string, len(g.Head)-len(cells))...)})
	return &g.Rows[len(g.Rows)-1]
}

func (s *section) show(g *grid)          { s.Blocks = append(s.Blocks, block{Grid: g}) }
func (s *section) draw(charts ...*chart) { s.Blocks = append(s.Blocks, block{Charts: charts}) }

func sectionOf(name string, r *analysis.Result) *section {
	s := &section{Name: name, Method: methodName(r), Formula: r.Formula, Error: r.Error, Notes: r.Notes}
	if r.Rows != nil {
		s.Lead = fmt.Sprintf("Rows used: %s. Dropped: %s.", optional(r.Rows), optional(r.Dropped))
	}
	if r.Events != nil {
		s.Lead += fmt.Sprintf(" Events (%s): %s.", r.Event, optional(r.Events))
	}
	switch {
	case r.Description != nil:
		s.describe(r)
	case r.Regression != nil:
		s.regression(r)
	case r.Survival != nil:
		s.survival(r)
	case r.Boosting != nil:
		s.boosting(r)
	}
	if r.Validation != nil {
		s.validation(r.Validation)
	}
	return s
}

func methodName(r *analysis.Result) string {
	key := r.Method
	if r.Regression != nil && r.Family != "" {
		key = r.Family
	}
	return map[string]string{
		"describe": "Characteristics", "kaplan-meier": "Kaplan-Meier curves", "cox": "Cox regression", "boost": "Gradient-boosted trees",
		"glm": "Regression", "gaussian": "Linear regression", "binomial": "Logistic regression", "poisson": "Poisson regression",
	}[key]
}

// listed joins items as a sentence does.
func listed(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}
