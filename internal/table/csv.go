package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// Check reports whether the options have known values.
func (o Options) Check() error {
	if _, ok := decimalNames[o.Decimal]; !ok {
		return fmt.Errorf("`decimal` is point or comma, not %q", o.Decimal)
	}
	_, err := o.decoder()
	return err
}

func (o Options) decoder() (transform.Transformer, error) {
	if o.Encoding == "" {
		return unicode.BOMOverride(transform.Nop), nil // bad bytes are reported cell by cell
	}
	encoding, err := htmlindex.Get(o.Encoding)
	if err != nil {
		return nil, fmt.Errorf("`encoding` %q is not known; names look like windows-1252, shift_jis or utf-16le", o.Encoding)
	}
	return unicode.BOMOverride(encoding.NewDecoder()), nil
}

func readCSV(file io.Reader, opts Options) (*Table, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	decoder, _ := opts.decoder()
	limited := &io.LimitedReader{R: transform.NewReader(file, decoder), N: maxBytes}
	buffered := bufio.NewReaderSize(limited, sampleBytes)
	sample, err := buffered.Peek(sampleBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the file is damaged: %w", err)
	}
	if bytes.Count(sample, []byte{0}) > len(sample)/4 {
		return nil, errors.New("it is not text, or is UTF-16 with no byte-order mark; if so, pass `encoding` utf-16le")
	}
	var text io.Reader = buffered
	if !bytes.Contains(sample, []byte{'\n'}) { // Excel for Mac ends lines with CR alone
		sample = bytes.ReplaceAll(sample, []byte{'\r'}, []byte{'\n'})
		text = transform.NewReader(text, runes.If(runes.Predicate(func(r rune) bool { return r == '\r' }),
			runes.Map(func(rune) rune { return '\n' }), nil))
	}

	separator, header := findLayout(sample)
	t := &Table{
		Format:    "CSV, separated by " + separatorNames[separator],
		separator: separator,
		decimal:   decimalNames[opts.Decimal],
	}
	err = t.readRecords(newReader(text, separator), header)
	if limited.N == 0 {
		return nil, errors.New("it is larger than 4 GiB; use fewer rows or columns")
	} else if err != nil {
		return nil, err
	}
	t.dropTotals()
	t.Columns = slices.DeleteFunc(t.Columns, func(c *Column) bool { return c.Name == "" && c.text.Len() == 0 })
	switch {
	case len(t.Columns) == 0:
		return nil, errors.New("the file is empty")
	case t.Rows == 0:
		return nil, errors.New("it has column names but no rows")
	}
	return t, nil
}

func (t *Table) readRecords(r *csv.Reader, headerLine int) error {
	r.ReuseRecord = true
	var header []string
	var above, repeats int
	for {
		cells, err := r.Read()
		var syntax *csv.ParseError
		switch {
		case errors.Is(err, io.EOF):
			if above > 0 {
				t.Skipped = append(t.Skipped, fmt.Sprintf("what is above the column names in row %d", headerLine))
			}
			if repeats > 0 {
				t.Skipped = append(t.Skipped, fmt.Sprintf("the column names where they come again (%d×)", repeats))
			}
			return nil
		case errors.As(err, &syntax):
			return fmt.Errorf("row %d, column %d: a quotation mark is out of place or never closed; "+
				"put the cell in quotes and double each one inside it", syntax.StartLine, len(cells)+1)
		case err != nil:
			return fmt.Errorf("the file is damaged: %w", err)
		}
		if trim(cells) == 0 {
			continue
		}
		line, _ := r.FieldPos(0)
		switch {
		case line < headerLine:
			above++
		case header == nil:
			header = slices.Clone(cells)
			err = t.setHeader(header, line)
		case slices.Equal(cells, header):
			repeats++
		case t.Rows == 0 && len(t.Skipped) == 0 && slices.Contains(cells, "") && strings.Trim(strings.Join(cells, ""), "-") == "":
			t.Skipped = append(t.Skipped, fmt.Sprintf("the dashes in row %d", line)) // where units would be
		default:
			err = t.addRow(cells, line)
		}
		if err != nil {
			return err
		}
	}
}

func (t *Table) setHeader(names []string, line int) error {
	if len(names) > MaxColumns {
		return fmt.Errorf("it has %d columns; the most is %d", len(names), MaxColumns)
	}
	if holdsValues(names) {
		return fmt.Errorf("row %d holds values where the column names should be; add a row of names above it", line)
	}
	seen := map[string]int{}
	for i, name := range names {
		if !utf8.ValidString(name) {
			return notUTF8(line, fmt.Sprintf("column %d", i+1), name)
		}
		key := Key(name)
		if first, ok := seen[key]; ok && key != "" {
			return fmt.Errorf("row %d: columns %d and %d are both named %s; rename one", line, first+1, i+1, quote(name))
		}
		seen[key] = i
		t.Columns = append(t.Columns, &Column{Name: tidy(name), table: t, index: i})
	}
	return nil
}

func (t *Table) addRow(cells []string, line int) error {
	if t.Rows == maxRows || line > maxRows {
		return fmt.Errorf("it has more than %d rows", maxRows)
	}
	for i := len(t.Columns); i < len(cells); i++ {
		if cells[i] != "" {
			return fmt.Errorf("row %d, column %d: %s lies beyond the %d named columns; if a cell of this row holds %q, put that cell in quotes",
				line, i+1, quote(cells[i]), len(t.Columns), t.separator)
		}
	}
	for i, c := range t.Columns {
		var cell string
		if i < len(cells) {
			cell = cells[i]
		} else if c.Name != "" {
			return fmt.Errorf("row %d, %s: the row ends before this column; complete it, or delete it if it is not data", line, c)
		}
		if !utf8.ValidString(cell) {
			return notUTF8(line, c.String(), cell)
		}
		c.add(cell)
	}
	t.lines = append(t.lines, int32(line))
	t.Rows++
	return nil
}

func notUTF8(line int, column, cell string) error {
	return fmt.Errorf("row %d, %s: %s is not UTF-8; save the file as \"CSV UTF-8\", or name its encoding, as in `encoding` windows-1252",
		line, column, quote(cell))
}

// totalWords start a spreadsheet's row of totals.
var totalWords = []string{"total", "totals", "grand total", "sum", "summe", "gesamt", "ergebnis", "somme", "totale", "totaal"}

// dropTotals drops a last row that starts with such a word, unless other rows
// have the word too, which makes it a category.
func (t *Table) dropTotals() {
	last := t.Rows - 1
	if last < 1 {
		return
	}
	c := t.Columns[slices.IndexFunc(t.Columns, func(c *Column) bool { return c.Cell(last) != "" })]
	word := c.Cell(last)
	if !slices.Contains(totalWords, strings.TrimSuffix(Key(word), ":")) {
		return
	}
	for row := range last {
		if strings.EqualFold(c.Cell(row), word) {
			return
		}
	}
	t.Skipped = append(t.Skipped, fmt.Sprintf("the totals in row %d", t.lines[last]))
	t.Rows--
}
