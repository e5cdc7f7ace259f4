// Package formula reads R's model formulas, and lays out their design matrices as R
// does with treatment contrasts. It holds no data.
package formula

import (
	"slices"
	"strings"
)

// A Variable is a column of numbers or of levels, or the logarithm of one of numbers.
type Variable struct {
	Column string   `json:"column"`
	Levels []string `json:"levels,omitempty"`
	Log    bool     `json:"log,omitempty"`
}

func (v Variable) String() string {
	if v.Log {
		return "log(" + v.Column + ")"
	}
	return v.Column
}

// A Formula names variables by their place in Variables.
type Formula struct {
	// Variables has each one that the rest refers to, once, in the order of the text.
	Variables []Variable
	Outcome   int     // -1 if there is no left side
	Terms     [][]int // main effects and then interactions, each with its variables in rising order
	Offsets   []int
	Intercept bool
}

// A Regressor is one column of a design matrix: the product of its parts, which is 1 if
// it has none.
type Regressor struct {
	Name  string `json:"name"` // such as "age", "sex=male" or "age:sex=male"
	Parts []Part `json:"parts,omitempty"`
}

// A Part is a variable's number or, if it has levels, whether it has one of them.
type Part struct {
	Variable int `json:"variable"`
	Level    int `json:"level"` // -1 for a number
}

// InterceptName is the name of the regressor with no parts.
const InterceptName = "(Intercept)"

// Width returns the number of regressors, as a float since it can be vast.
func (f *Formula) Width() (width float64) {
	if f.Intercept {
		width++
	}
	for _, skips := range f.references() {
		product := 1.0
		for v, skip := range skips {
			product *= float64(max(len(f.Variables[v].Levels)-skip, 1))
		}
		width += product
	}
	return width
}

// references gives, for each term, how many leading levels each of its variables goes
// without. That is one where the rest of the term is in the model too, and stands for it.
func (f *Formula) references() []map[int]int {
	all, hasBase := make([]map[int]int, len(f.Terms)), f.Intercept
	for t, term := range f.Terms {
		all[t] = map[int]int{}
		for i, v := range term {
			rest := slices.Delete(slices.Clone(term), i, i+1)
			covered := len(rest) == 0 || slices.ContainsFunc(f.Terms[:t], func(other []int) bool {
				return !slices.ContainsFunc(rest, func(v int) bool { return !slices.Contains(other, v) })
			})
			if f.Variables[v].Levels != nil && !hasBase { // the first factor stands in for the intercept
				covered, hasBase = false, true
			}
			if all[t][v] = 0; covered {
				all[t][v] = 1
			}
		}
	}
	return all
}

// Regressors returns the columns of the design matrix, with the intercept first.
func (f *Formula) Regressors() (all []Regressor) {
	if f.Intercept {
		all = append(all, Regressor{Name: InterceptName})
	}
	for t, skips := range f.references() {
		products := []Regressor{{}}
		for _, v := range f.Terms[t] {
			variable := f.Variables[v]
			var longer []Regressor
			extend := func(name string, level int) {
				for _, r := range products {
					if r.Name != "" {
						r.Name += ":"
					}
					longer = append(longer, Regressor{r.Name + name, append(slices.Clone(r.Parts), Part{v, level})})
				}
			}
			if variable.Levels == nil {
				extend(variable.String(), -1)
			}
			for level := skips[v]; level < len(variable.Levels); level++ {
				extend(variable.Column+"="+variable.Levels[level], level)
			}
			products = longer
		}
		all = append(all, products...)
	}
	return all
}

// TermName spells one of Terms.
func (f *Formula) TermName(term []int) string {
	names := make([]string, len(term))
	for i, v := range term {
		names[i] = f.Variables[v].String()
	}
	return strings.Join(names, ":")
}

// String spells the formula with all its terms written out.
func (f *Formula) String() string {
	var terms []string
	for _, term := range f.Terms {
		terms = append(terms, f.TermName(term))
	}
	for _, v := range f.Offsets {
		terms = append(terms, "offset("+f.Variables[v].String()+")")
	}
	if len(f.Terms) == 0 {
		terms = slices.Insert(terms, 0, "1")
	}
	text := strings.Join(terms, " + ")
	if !f.Intercept {
		text += " - 1"
	}
	if f.Outcome < 0 {
		return text
	}
	return f.Variables[f.Outcome].String() + " ~ " + text
}
