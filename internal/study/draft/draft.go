// Package draft writes a first study file from one site's table.
package draft

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/screen"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// maxCodes is the most whole numbers that a draft takes for the codes of a category.
const maxCodes = 5

const draftHead = `# A first draft, from one site's table. Correct it, agree on it with the other sites,
# and give each of them the same file.

# name: my-study       # the job's name
# sites:               # who may train; "p2pnode id" prints a site's ID
#   zurich: 12D3KooW...
min-count: %d           # the fewest rows behind any value that is shared

# Only the columns below are read. Each may have:
#   levels: [a, b]                   its categories; the first is the reference
#   levels: {a: [CODE, CODE], ...}   the same, with the codes that sites have for each
#   range: [LEAST, GREATEST]         anything else stops the site, unless it has outside: clamp
#   missing: [CODE]                  what stands for no value, besides empty cells and NA
#   from: NAME                       its name in the file
#   at: {SITE: {from: NAME, scale: FACTOR}}   one site's own name, codes or unit
columns:
`

// Write returns a study file for a table. It holds no value that fewer than minCount
// rows have, and nothing of the columns that leftOut names, each with its reason.
func Write(t *table.Table, minCount int) (text string, leftOut []string, err error) {
	if t.Images() {
		return "", nil, errors.New("images have no columns to agree on; name a table")
	}
	var lines strings.Builder
	for _, c := range t.Columns {
		entry, comment, err := draftColumn(c, t.Rows, minCount)
		if err != nil {
			return "", nil, err
		} else if entry == "" {
			leftOut = append(leftOut, c.String()+": "+comment)
			continue
		}
		line := fmt.Sprintf("  %s: %s", spell.YAML(c.Name), entry)
		if comment != "" {
			line = fmt.Sprintf("%-36s # %s", line, comment)
		}
		lines.WriteString(line + "\n")
	}
	if lines.Len() == 0 {
		return "", nil, fmt.Errorf("%s has no column for a study: %s", t.Name, strings.Join(leftOut, "; "))
	}
	text = fmt.Sprintf(draftHead, minCount) + lines.String()
	if _, err := study.Parse([]byte(text)); err != nil {
		return "", nil, fmt.Errorf("%s gives no valid study file: %w", t.Name, err)
	}
	return text, leftOut, nil
}

// draftColumn returns no entry for a column that is left out, and the reason as its comment.
func draftColumn(c *table.Column, rows, minCount int) (entry, comment string, err error) {
	switch why := screen.Identifier(c); {
	case c.Name == "":
		return "", "it has no name", nil
	case why != "":
		return "", why, nil
	case c.Kind() == table.Dates:
		return "", "it holds dates", nil
	case c.Kind() == table.Empty:
		return "{}", "empty at this site; give it levels or a range", nil
	case c.Kind() == table.Numbers:
		return draftNumbers(c, minCount)
	}
	counts, err := screen.Count(c, rows, screen.Countless, func(int) bool { return true })
	if err != nil {
		return "", "", err
	}
	identify, unsure := counts.Identify(minCount)
	if identify {
		return "", "so many of its values differ that they may identify people", nil
	}
	common := map[string]string{}
	for i, word := range counts.Words {
		if counts.Rows[i] >= minCount && !unsure && len(word) <= codebook.MaxTextBytes {
			common[codebook.CodeKey(word)] = word
		}
	}
	var levels []string
	for _, word := range common {
		levels = append(levels, word)
	}
	slices.SortFunc(levels, func(a, b string) int { return strings.Compare(spell.Key(a), spell.Key(b)) })
	if len(levels) < len(counts.Words) {
		comment = "rarer values are not shown; add each to levels or missing"
	}
	for i := 1; len(levels) < 2; i++ {
		levels, comment = append(levels, "LEVEL_"+strconv.Itoa(i)), "this site has too few rows of some levels; name them"
	}
	return "{levels: [" + spell.YAML(levels...) + "]}", comment, nil
}

func draftNumbers(c *table.Column, minCount int) (entry, comment string, err error) {
	number, err := c.Parser()
	if err != nil {
		return "", "", err
	}
	var keys, comments, missing []string
	spiked := map[float64]bool{}
	for _, spike := range screen.Spikes(c, number) {
		if spiked[spike.Value] = true; spike.Rows >= minCount {
			missing = append(missing, spell.Number(spike.Value))
		}
	}
	var values []float64
	sides, words := map[int]bool{}, false
	for g := range c.Groups() {
		switch bare, side := table.CutLimit(g.Cell); {
		case math.IsNaN(number(bare)):
			words = words || !table.NoNumber(g.Cell)
		case side != 0:
			sides[side] = true
		case !spiked[number(bare)]:
			values = append(values, slices.Repeat([]float64{number(bare)}, g.Count)...)
		}
	}
	slices.Sort(values)
	switch levels := asCodes(values, minCount); {
	case levels != nil && len(sides) == 0:
		keys, comments = []string{"levels: [" + spell.YAML(levels...) + "]"}, []string{"or {} if it is a quantity"}
	case len(values) >= 2*minCount && values[minCount-1] < values[len(values)-minCount]:
		// The ends are single rows' values, so these are from further in, and rounded.
		low, high := values[minCount-1], values[len(values)-minCount]
		comments = []string{fmt.Sprintf("add a range; most rows are within [%s, %s]", roundOut(low, math.Floor), roundOut(high, math.Ceil))}
	default:
		comments = []string{"add a range, or levels"}
	}
	if len(missing) > 0 {
		keys, comments = append(keys, "missing: ["+spell.YAML(missing...)+"]"), append(comments, "missing is a guess")
	}
	if sides[-1] {
		keys, comments = append(keys, "below-limit: half"), append(comments, "below-limit may also be limit, zero or missing")
	}
	if sides[1] {
		keys, comments = append(keys, "above-limit: limit"), append(comments, "above-limit may also be missing")
	}
	if words || len(missing) < len(spiked) {
		comments = append(comments, "some cells may be codes for missing")
	}
	return "{" + strings.Join(keys, ", ") + "}", strings.Join(comments, "; "), nil
}

// asCodes returns the distinct sorted values if they are few, whole and none of them rare.
func asCodes(values []float64, minCount int) (codes []string) {
	for len(values) > 0 {
		n := cmp.Or(max(slices.IndexFunc(values, func(v float64) bool { return v != values[0] }), 0), len(values))
		if n < minCount || values[0] != math.Trunc(values[0]) || len(codes) == maxCodes {
			return nil
		}
		codes, values = append(codes, spell.Number(values[0])), values[n:]
	}
	if len(codes) < 2 {
		return nil
	}
	return codes
}

// roundOut keeps one digit of v.
func roundOut(v float64, round func(float64) float64) string {
	if v == 0 {
		return "0"
	}
	unit := math.Pow10(int(math.Floor(math.Log10(math.Abs(v)))))
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(round(v/unit)*unit, 'g', 2, 64), 64)
	return spell.Number(rounded)
}
