package table

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"strings"
)

// The layout of a CSV file is judged by its first records.
const (
	sampleBytes   = 1 << 20
	sampleRecords = 100
)

// separators are in the order in which they win a tie: a comma turns up inside
// the cells of the other kinds far more often than the reverse.
var separators = []rune{'\t', ';', '|', ','}

var separatorNames = map[rune]string{'\t': "tabs", ';': "semicolons", '|': "bars", ',': "commas"}

type record struct {
	line   int
	cells  []string
	filled int
}

func newReader(r io.Reader, separator rune) *csv.Reader {
	cr := csv.NewReader(r)
	cr.Comma = separator
	cr.FieldsPerRecord = -1
	cr.TrimLeadingSpace = separator != '\t'
	return cr
}

// trim drops the spaces around each cell and counts the cells that are left.
func trim(cells []string) (filled int) {
	for i, cell := range cells {
		if cells[i] = strings.TrimSpace(cell); cells[i] != "" {
			filled++
		}
	}
	return filled
}

// findLayout returns the separator that splits the most records of the sample
// into one number of cells, and the line on which the header then starts.
func findLayout(sample []byte) (separator rune, header int) {
	separator = ','
	best := 0
	for _, s := range separators {
		if bytes.HasPrefix(sample, []byte("sep="+string(s))) { // Excel's hint
			separator = s
			break
		}
		widths := map[int]int{}
		for _, r := range sampleOf(sample, s) {
			if n := len(r.cells); n > 1 {
				if widths[n]++; widths[n] > best {
					separator, best = s, widths[n]
				}
			}
		}
	}
	return separator, findHeader(sampleOf(sample, separator))
}

func sampleOf(sample []byte, separator rune) []record {
	r := newReader(bytes.NewReader(sample), separator)
	var records []record
	for len(records) < sampleRecords {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			continue // the real pass reports it, should this separator win
		}
		line, _ := r.FieldPos(0)
		if filled := trim(cells); filled > 0 && (line > 1 || cells[0] != "sep=") {
			records = append(records, record{line, cells, filled})
		}
	}
	return records
}

// findHeader returns the line of the fullest record above the data. Titles,
// export details and rows of group names all fill fewer cells than the header.
func findHeader(records []record) int {
	most := 0
	for _, r := range records {
		most = max(most, r.filled)
	}
	var header record
	for _, r := range records {
		if 2*header.filled > most && 2*r.filled > most && countNumbers(r.cells) > 0 {
			break
		}
		if r.filled > header.filled {
			header = r
		}
	}
	return header.line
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
