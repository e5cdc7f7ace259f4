package table

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"strings"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// The layout of a file is judged by its first records.
const (
	sampleBytes   = 1 << 20
	sampleRecords = 100
)

// separators are in the order in which they win a tie: a comma turns up inside
// the cells of the other kinds far more often than the reverse.
var separators = []rune{'\t', ';', '|', ','}

var separatorNames = map[rune]string{'\t': "tabs", ';': "semicolons", '|': "bars", ',': "commas"}

func newReader(r io.Reader, separator rune) *csv.Reader {
	cr := csv.NewReader(r)
	cr.Comma = separator
	cr.FieldsPerRecord = -1
	cr.TrimLeadingSpace = separator != '\t'
	return cr
}

// trim drops the spaces around each cell and counts the cells that are left. A
// dash keeps those after it, which tell an accountant's zero from a missing value.
func trim(cells []string) (filled int) {
	for i, cell := range cells {
		if cells[i] = strings.TrimSpace(cell); cells[i] != "" {
			filled++
		}
		if cells[i] == "-" && strings.HasSuffix(cell, " ") {
			cells[i] = strings.TrimLeft(cell, " ")
		}
	}
	return filled
}

// findSeparator returns the one that splits the most records of the sample into
// one number of cells.
func findSeparator(sample []byte) rune {
	separator, best := ',', 0
	for _, s := range separators {
		if bytes.HasPrefix(sample, []byte("sep="+string(s))) { // Excel's hint
			return s
		}
		widths := map[int]int{}
		r := newReader(bytes.NewReader(sample), s)
		for records := 0; records < sampleRecords; {
			cells, err := r.Read()
			if errors.Is(err, io.EOF) {
				break
			} else if err != nil || trim(cells) == 0 {
				continue // the real pass reports an error, should this separator win
			}
			records++
			if n := len(cells); n > 1 {
				if widths[n]++; widths[n] > best {
					separator, best = s, widths[n]
				}
			}
		}
	}
	return separator
}

// findHeader returns the index of the fullest record above the data. Titles,
// export details and rows of group names all fill fewer cells than the header.
func findHeader(records []record) (header int) {
	most := 0
	for _, r := range records {
		most = max(most, r.filled)
	}
	for i, r := range records {
		if i > 0 && 2*records[header].filled > most && 2*r.filled > most && countNumbers(r.cells) > 0 {
			break
		}
		if r.filled > records[header].filled {
			header = i
		}
	}
	return header
}

// lacksHeader reports whether the records are as wide as the names that a study
// gives, and start with data.
func lacksHeader(records []record, names []string) bool {
	named := map[string]bool{}
	for _, name := range names {
		named[spell.Key(name)] = true
	}
	width, matches := 0, 0
	for _, r := range records {
		found := map[string]bool{}
		for i, cell := range r.cells {
			if cell != "" {
				width = max(width, i+1)
			}
			if key := spell.Key(cell); named[key] {
				found[key] = true
			}
		}
		matches = max(matches, len(found))
	}
	first := records[0].cells
	fits := width == len(names) || width < len(names) && len(first) == len(names)
	return fits && (matches == 0 || 2*matches < len(names) && countNumbers(first) > 0)
}

func countNumbers(cells []string) (n int) {
	for _, cell := range cells {
		if parseNumber(cell).marks != 0 {
			n++
		}
	}
	return n
}

// holdsValues reports whether a would-be header is a row of data. Numbers can
// name columns too, but then they count up, as positions and years do.
func holdsValues(cells []string) bool {
	var numbers int
	var last float64
	rising := true
	for _, cell := range cells {
		if n := parseNumber(cell); n.marks != 0 {
			rising = rising && !n.ambiguous() && n.marks == either && (numbers == 0 || n.point > last)
			last = n.point
			numbers++
		}
	}
	return !rising && 2*numbers >= len(cells)
}
