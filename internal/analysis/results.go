package analysis

import (
	"encoding/json"
	"math"
)

// ResultsVersion is the version of the format of results.json.
const ResultsVersion = 1

// Results are all that a study publishes. They are the same at every site, and their
// JSON is results.json.
type Results struct {
	Version   int      `json:"version"`
	Study     string   `json:"study"`
	StudyHash string   `json:"study_hash"`
	Sites     []string `json:"sites"`
	MinCount  int      `json:"min_count"`
	SiteLevel bool     `json:"site_level"`

	Analyses map[string]*Result `json:"analyses"`
	// Order has the analyses' names as this site's study file lists them.
	Order []string `json:"-"`
}

// A Result is what one analysis gave. It has the part of its method, or else an Error.
// All of it must come back from its JSON, which is how one site hands it to another.
type Result struct {
	Method string `json:"method"`
	Error  string `json:"error,omitempty"`
	// Notes are what a reader must know to read the numbers, in whole sentences.
	Notes []string `json:"notes,omitempty"`
	// Trips is the number of sums that it took.
	Trips int `json:"trips"`

	Rows    *Count `json:"rows,omitempty"`
	Dropped *Count `json:"dropped,omitempty"` // for a missing value
	Events  *Count `json:"events,omitempty"`
	Formula string `json:"formula,omitempty"` // with its terms written out
	By      string `json:"by,omitempty"`
	Time    string `json:"time,omitempty"`
	Event   string `json:"event,omitempty"` // what counts as one, such as "disease=present"

	*Description
	*Regression
	*Survival
	*Boosting
	// AUC is that of a glm of an event, on the rows that it was fitted to.
	AUC        *Number     `json:"auc,omitempty"`
	Validation *Validation `json:"validation,omitempty"`

	// Files has the model that predict reads, by the extension of its file, such as ".json".
	Files map[string][]byte `json:"-"`
}

// A Number is null in JSON if it is NaN, which stands for suppressed or undefined.
type Number float64

// None is the Number that is not shown.
func None() Number { return Number(math.NaN()) }

// Shown reports whether there is a number.
func (n Number) Shown() bool { return !math.IsNaN(float64(n)) && !math.IsInf(float64(n), 0) }

// MarshalJSON implements json.Marshaler.
func (n Number) MarshalJSON() ([]byte, error) {
	if !n.Shown() {
		return []byte("null"), nil
	}
	return json.Marshal(float64(n))
}

// UnmarshalJSON implements json.Unmarshaler.
func (n *Number) UnmarshalJSON(data []byte) error {
	*n = None()
	return json.Unmarshal(data, (*float64)(n))
}

// A Count of rows is null in JSON if it is Suppressed.
type Count int64

// Suppressed is the Count that is not shown.
const Suppressed Count = -1

// Shown reports whether there is a count.
func (c Count) Shown() bool { return c != Suppressed }

// MarshalJSON implements json.Marshaler.
func (c Count) MarshalJSON() ([]byte, error) {
	if !c.Shown() {
		return []byte("null"), nil
	}
	return json.Marshal(int64(c))
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Count) UnmarshalJSON(data []byte) error {
	*c = Suppressed
	return json.Unmarshal(data, (*int64)(c))
}

// A Description is a Table 1.
type Description struct {
	Order   []string            `json:"order"` // of the columns
	Columns map[string]*Summary `json:"columns"`
	Groups  []Group             `json:"groups,omitempty"`
}

// A Group is the rows that have one level of Result.By.
type Group struct {
	Name    string              `json:"group"`
	Rows    Count               `json:"rows"`
	Columns map[string]*Summary `json:"columns"`
}

// A Summary describes one column, with either a Distribution or Levels and Counts.
type Summary struct {
	N       Count `json:"n"`
	Missing Count `json:"missing"`
	*Distribution
	Levels []string         `json:"levels,omitempty"`
	Counts map[string]Count `json:"counts,omitempty"`
	// Comparison is between the groups, and stands with the summary of all rows.
	Comparison *Comparison `json:"comparison,omitempty"`
}

// A Distribution describes numbers.
type Distribution struct {
	Mean   Number `json:"mean"`
	SD     Number `json:"sd"`
	Q1     Number `json:"q1"`
	Median Number `json:"median"`
	Q3     Number `json:"q3"`
}

// A Test is one of a null hypothesis.
type Test struct {
	Name      string `json:"test"` // as a paper would name it
	Statistic Number `json:"statistic"`
	DF        Number `json:"df"`
	DF2       Number `json:"df2,omitzero"` // of an F test's denominator
	P         Number `json:"p_value"`
}

// A Comparison says how groups differ in a column.
type Comparison struct {
	Test
	// SMD is the standardized difference or, for more than two groups, its mean over all pairs.
	SMD Number `json:"smd"`
}

// A Regression is a fitted glm or Cox model.
type Regression struct {
	Family string `json:"family,omitempty"` // of a glm
	// Ratio says what the exponential of an estimate is: "odds ratio", "rate ratio",
	// "hazard ratio" or nothing.
	Ratio string `json:"ratio,omitempty"`
	Terms []Term `json:"terms"`
	// References has the reference level of each factor.
	References    map[string]string `json:"references,omitempty"`
	LogLikelihood Number            `json:"log_likelihood"`
	AIC           Number            `json:"aic"`
	Steps         int               `json:"steps"` // of Newton's method
	// Overall tests the model against that with no terms but the intercept.
	Overall *Test `json:"overall,omitempty"`
	*Deviances
}

// Deviances are those of a glm.
type Deviances struct {
	Deviance     Number `json:"deviance"`
	NullDeviance Number `json:"null_deviance"`
	// Dispersion is Pearson's χ² over the residual degrees of freedom. Only a gaussian
	// model's standard errors are scaled by it.
	Dispersion Number `json:"dispersion"`
}

// A Term is one coefficient, on the scale of the link. Intervals are of 95%.
type Term struct {
	Term     string `json:"term"`
	Estimate Number `json:"estimate"`
	StdError Number `json:"std_error"`
	P        Number `json:"p_value"`
	ConfLow  Number `json:"conf_low"`
	ConfHigh Number `json:"conf_high"`
	// The robust values rest on the sandwich estimator.
	RobustStdError Number `json:"robust_std_error"`
	RobustP        Number `json:"robust_p_value"`
	RobustConfLow  Number `json:"robust_conf_low"`
	RobustConfHigh Number `json:"robust_conf_high"`
	*Ratios               // if Regression.Ratio is set
}

// Ratios are the exponentials of a term's estimate and interval.
type Ratios struct {
	Ratio     Number `json:"ratio"`
	RatioLow  Number `json:"ratio_low"`
	RatioHigh Number `json:"ratio_high"`
}

// Survival is a set of Kaplan-Meier curves.
type Survival struct {
	// Curves has that of all rows, and then one for each level of Result.By.
	Curves  []Curve `json:"curves"`
	LogRank *Test   `json:"log_rank,omitempty"`
}

// A Curve is the survival of one group.
type Curve struct {
	Group      string `json:"group"` // empty for all rows
	Rows       Count  `json:"rows"`
	Events     Count  `json:"events"`
	Median     Number `json:"median"`
	MedianLow  Number `json:"median_low"`
	MedianHigh Number `json:"median_high"`
	// Steps are where the curve, which starts at 1, falls. Each merges at least min-count events.
	// Where there are groups, the curve of all rows has none.
	Steps []Point `json:"steps"`
	// At has the same few round or stated times in each curve, for the table under a plot.
	At []Stated `json:"at"`
}

// A Point is the survival just after a time, with its 95% interval.
type Point struct {
	Time     Number `json:"time"`
	Survival Number `json:"survival"`
	ConfLow  Number `json:"conf_low"`
	ConfHigh Number `json:"conf_high"`
}

// Stated is a Point with the number of rows that were followed up to that time or longer.
type Stated struct {
	Point
	AtRisk Count `json:"at_risk"`
}
