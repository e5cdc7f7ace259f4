package analysis

import "fmt"

const (
	// defaultMinCount applies to a study that gives none.
	defaultMinCount = 3
	// minHidden is the fewest sites among which a total hides each one's part.
	minHidden = 3
	// rowsPerTerm is the fewest rows that a model needs for each of its terms.
	rowsPerTerm = 3
)

// A policy says what may be published.
type policy struct {
	minCount  int
	siteLevel bool
}

// small reports whether a number of rows is too few to publish, or to publish anything of.
// That there are none may be said.
func (p policy) small(rows int64) bool { return rows > 0 && rows < int64(p.minCount) }

// count returns a count that stands alone, as it may be published.
func (p policy) count(rows int64) Count {
	if p.small(rows) {
		return Suppressed
	}
	return Count(rows)
}

// checkTerms refuses a model whose estimates could give back its rows.
func (p policy) checkTerms(terms int, rows int64) error {
	if int64(terms)*rowsPerTerm > rows {
		return fmt.Errorf("the model has %d terms, which is more than a third of its %d rows, and could give those away; leave out some terms", terms, rows)
	}
	return nil
}
