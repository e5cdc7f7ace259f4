package table

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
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
	decoder, err := opts.decoder()
	if err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: transform.NewReader(file, decoder), N: maxBytes}
	text := bufio.NewReaderSize(&lineEnds{r: limited}, sampleBytes)
	sample, err := text.Peek(sampleBytes)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the file is damaged: %w", err)
	}
	if bytes.Count(sample, []byte{0}) > len(sample)/4 {
		return nil, errors.New("it is not text, or is UTF-16 with no byte-order mark; if so, pass `encoding` utf-16le")
	}
	separator := findSeparator(sample)
	b := &builder{names: opts.Names, t: &Table{
		Format:    "CSV, separated by " + separatorNames[separator],
		separator: separator,
		decimal:   decimalNames[opts.Decimal],
	}}
	err = readRecords(newReader(text, separator), b)
	if limited.N == 0 {
		return nil, errTooLarge
	} else if err != nil {
		return nil, err
	}
	return b.table()
}

func readRecords(r *csv.Reader, b *builder) error {
	r.ReuseRecord = true
	breaks := 0 // within cells, by which lines are ahead of rows
	for {
		cells, err := r.Read()
		if errors.Is(err, io.EOF) {
			return nil
		} else if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("row %d, column %d: a quotation mark is out of place or never closed; "+
				"put the cell in quotes and double each one inside it", syntax.StartLine-breaks, len(cells)+1)
		} else if err != nil {
			return fmt.Errorf("the file is damaged: %w", err)
		}
		first, _ := r.FieldPos(0)
		last, _ := r.FieldPos(len(cells) - 1)
		number := first - breaks
		breaks += last - first + strings.Count(cells[len(cells)-1], "\n")
		if number == 1 && cells[0] == "sep=" {
			continue
		}
		if err := b.add(number, cells); err != nil {
			return err
		}
	}
}

// lineEnds turns CR and CRLF into LF. Package csv does not know CR alone, with
// which Excel for Mac ends its lines.
type lineEnds struct {
	r       io.Reader
	afterCR bool
}

func (l *lineEnds) Read(p []byte) (int, error) {
	n, err := l.r.Read(p)
	if !l.afterCR && bytes.IndexByte(p[:n], '\r') < 0 {
		return n, err
	}
	kept := p[:0]
	for _, b := range p[:n] {
		if b == '\r' {
			kept = append(kept, '\n')
		} else if b != '\n' || !l.afterCR {
			kept = append(kept, b)
		}
		l.afterCR = b == '\r'
	}
	return len(kept), err
}
