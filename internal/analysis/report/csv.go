package report

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"github.com/p2pnode/p2pnode/internal/analysis"
	"github.com/p2pnode/p2pnode/internal/table"
)

// A sheet is a table for programs, with every digit. A value that is not shown is empty.
type sheet struct {
	head []string
	rows []map[string]string
}

// add takes a row as names and values in turn. A new name is a new column.
func (s *sheet) add(pairs ...any) {
	s.rows = append(s.rows, map[string]string{})
	s.extend(pairs...)
}

// extend adds to the last row.
func (s *sheet) extend(pairs ...any) {
	for i := 0; i < len(pairs); i += 2 {
		name, text := pairs[i].(string), fmt.Sprint(pairs[i+1])
		if v, ok := pairs[i+1].(interface{ Shown() bool }); ok && !v.Shown() {
			text = ""
		} else if v, ok := v.(number); ok {
			text = strconv.FormatFloat(float64(v), 'g', -1, 64)
		}
		if s.rows[len(s.rows)-1][name] = text; !slices.Contains(s.head, name) {
			s.head = append(s.head, name)
		}
	}
}

func (s *sheet) csv() ([]byte, error) {
	var columns []table.Added
	for _, name := range s.head {
		columns = append(columns, table.Added{Name: name, Cell: func(row int) string { return s.rows[row][name] }})
	}
	var out bytes.Buffer
	err := (&table.Table{Rows: len(s.rows)}).WriteCSV(&out, columns...)
	return out.Bytes(), err
}

// sheets has an analysis's tables, by what follows its name in those of their files. No
// analysis has a dot in its name.
type sheets map[string]*sheet

func (all sheets) named(suffix string) *sheet {
	if all[suffix] == nil {
		all[suffix] = &sheet{}
	}
	return all[suffix]
}

func sheetsOf(r *analysis.Result) sheets {
	all := sheets{}
	switch {
	case r.Description != nil:
		all.named("").describe(r)
	case r.Regression != nil:
		all.named("").terms(r.Terms)
	case r.Survival != nil:
		all.survival(r.Survival)
	case r.Boosting != nil:
		for _, c := range r.Importance {
			all.named("").add("column", c.Column, "gain", c.Gain, "splits", c.Splits)
		}
	}
	if r.Validation != nil {
		all.validation(r.Validation)
	}
	return all
}

func (s *sheet) describe(r *analysis.Result) {
	for _, name := range r.Order {
		for _, group := range groupsOf(r) {
			c := group.Columns[name]
			s.add("column", name, "group", group.Name, "level", "", "n", c.N, "missing", c.Missing)
			if c.Distribution != nil {
				s.extend("mean", c.Mean, "sd", c.SD, "q1", c.Q1, "median", c.Median, "q3", c.Q3)
			}
			if t := c.Comparison; t != nil {
				s.extend("test", t.Name, "statistic", t.Statistic, "df", t.DF, "p_value", t.P, "smd", t.SMD)
			}
			for _, level := range c.Levels {
				s.add("column", name, "group", group.Name, "level", level, "n", c.Counts[level])
			}
		}
	}
}

func (s *sheet) terms(terms []analysis.Term) {
	for _, t := range terms {
		s.add("term", t.Term, "estimate", t.Estimate, "std_error", t.StdError, "p_value", t.P, "conf_low", t.ConfLow, "conf_high", t.ConfHigh)
		if t.Ratios != nil {
			s.extend("ratio", t.Ratio, "ratio_low", t.RatioLow, "ratio_high", t.RatioHigh)
		}
		s.extend("robust_std_error", t.RobustStdError, "robust_p_value", t.RobustP, "robust_conf_low", t.RobustConfLow, "robust_conf_high", t.RobustConfHigh)
	}
}

func (all sheets) survival(s *analysis.Survival) {
	for _, c := range s.Curves {
		all.named("").add("group", c.Group, "rows", c.Rows, "events", c.Events, "median", c.Median, "median_low", c.MedianLow, "median_high", c.MedianHigh)
		if t := s.LogRank; t != nil && c.Group == "" {
			all.named("").extend("test", t.Name, "statistic", t.Statistic, "df", t.DF, "p_value", t.P)
		}
		add := func(s *sheet, p analysis.Point) {
			s.add("group", c.Group, "time", p.Time, "survival", p.Survival, "conf_low", p.ConfLow, "conf_high", p.ConfHigh)
		}
		for _, p := range c.Steps {
			add(all.named(".steps"), p)
		}
		for _, p := range c.At {
			add(all.named(".times"), p.Point)
			all.named(".times").extend("at_risk", p.AtRisk)
		}
	}
}

func (all sheets) validation(v *analysis.Validation) {
	s := all.named(".validation")
	for _, c := range scoresOf(v) {
		if s.add("site", c.Site, "class", c.Class, "rows", c.Rows); c.Ranking != nil {
			s.extend("events", c.Events, "auc", c.AUC, "auc_low", c.AUCLow, "auc_high", c.AUCHigh, "brier", c.Brier)
			for _, p := range c.ROC {
				all.named(".roc").add("class", c.Class, "false_positive_rate", p.FalsePositive, "true_positive_rate", p.TruePositive)
			}
		} else {
			s.extend("rmse", c.RMSE, "mae", c.MAE, "r2", c.R2)
		}
		s.extend("observed", c.Observed, "predicted", c.Predicted, "calibration_intercept", c.Intercept, "calibration_slope", c.Slope)
		for _, g := range c.Calibration {
			all.named(".calibration").add("class", c.Class, "rows", g.Rows, "predicted", g.Predicted, "observed", g.Observed, "conf_low", g.ConfLow, "conf_high", g.ConfHigh)
		}
	}
}
