package table

import (
	"errors"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// marks is a set of decimal marks.
type marks uint8

const (
	point marks = 1 << iota
	comma
	either = point | comma
)

var decimalNames = map[string]marks{"": 0, "point": point, "comma": comma}

// A number is what a cell means under each decimal mark.
type number struct {
	point, comma float64
	marks        marks // those under which the cell is a number at all
}

// ambiguous reports whether the cell is like 1,234: a number either way, but
// not the same one.
func (n number) ambiguous() bool { return n.marks == either && n.point != n.comma }

func (n number) under(m marks) float64 {
	if m == comma {
		return n.comma
	}
	return n.point
}

// maxNumberBytes keeps the digits of a number on the stack.
const maxNumberBytes = 96

// parseNumber reads a cell as spreadsheets display numbers: with grouped
// thousands, a currency or percent sign, or the minus in an accountant's place.
func parseNumber(cell string) number {
	if cell == "" || len(cell) > maxNumberBytes || cell[0] < utf8.RuneSelf && unicode.IsLetter(rune(cell[0])) {
		return number{}
	}
	if marks := plainMarks(cell); marks != 0 {
		v, _ := strconv.ParseFloat(cell, 64)
		if v == 0 {
			v = 0 // not -0
		}
		return number{v, v, marks}
	}
	if !isASCII(cell) {
		cell = strings.Map(plainRune, width.Fold.String(cell))
	}
	body, negative, percent := undress(cell)
	exponent := 0
	if i := strings.IndexAny(body, "eE"); i >= 0 {
		e, err := strconv.ParseInt(body[i+1:], 10, 16)
		if err != nil {
			return number{}
		}
		body, exponent = body[:i], int(e)
	}
	if percent {
		exponent -= 2 // unlike a division, this gives 12.3% the very bits of 0.123
	}
	var n number
	var ok bool
	if n.point, ok = parseDigits(body, ".", ',', exponent); ok {
		n.marks |= point
	}
	if n.comma, ok = parseDigits(body, ",", '.', exponent); ok {
		n.marks |= comma
	}
	if negative {
		n.point, n.comma = 0-n.point, 0-n.comma // so that -0 is 0
	}
	return n
}

// plainMarks is a short cut for most cells: digits, with perhaps a minus and a
// point that cannot set off thousands. It returns none for any other cell.
func plainMarks(cell string) marks {
	digits, at := strings.TrimPrefix(cell, "-"), -1
	for i := range len(digits) {
		if digits[i] == '.' && at < 0 {
			at = i
		} else if !isDigit(digits[i]) {
			return 0
		}
	}
	switch {
	case at < 0 && digits != "":
		return either
	case at > 0 && len(digits)-at != len(".000"):
		return point
	}
	return 0
}

func plainRune(r rune) rune {
	switch {
	case r == '−', r == '–':
		return '-'
	case r == '’':
		return '\''
	case unicode.IsSpace(r):
		return ' '
	case unicode.Is(unicode.Sc, r):
		return '$'
	}
	return r
}

// undress takes the signs off both ends of a number.
func undress(s string) (body string, negative, percent bool) {
	if isDigit(s[0]) && isDigit(s[len(s)-1]) {
		return s, false, false
	}
	const padding = "$ "
	s = strings.Trim(s, padding)
	switch {
	case strings.HasPrefix(s, "(") && strings.HasSuffix(s, ")"):
		s, negative = s[1:len(s)-1], true
	case strings.HasPrefix(s, "-"):
		s, negative = s[1:], true
	case strings.HasSuffix(s, "-"):
		s, negative = s[:len(s)-1], true
	default:
		s = strings.TrimPrefix(s, "+")
	}
	s, percent = strings.CutSuffix(s, "%")
	return strings.Trim(s, padding), negative, percent
}

// parseDigits reads digits with the given decimal mark. Thousands may be set
// off by group, a space or an apostrophe, but only where thousands are.
func parseDigits(s, decimal string, group byte, exponent int) (float64, bool) {
	whole, fraction, _ := strings.Cut(s, decimal)
	if whole == "" && fraction == "" {
		return 0, false
	}
	digits := make([]byte, 0, maxNumberBytes+8)
	var separator byte
	run := 0
	for i := range len(whole) {
		switch b := whole[i]; {
		case isDigit(b):
			digits = append(digits, b)
			run++
		case separator == 0 && (b == group || b == ' ' || b == '\'') && run >= 1 && run <= 3 && whole[0] != '0',
			separator != 0 && b == separator && run == 3:
			separator, run = b, 0
		default:
			return 0, false
		}
	}
	if separator != 0 && (run != 3 || exponent > 0 || exponent < -2) {
		return 0, false
	}
	for i := range len(fraction) {
		if !isDigit(fraction[i]) {
			return 0, false
		}
	}
	digits = append(append(digits, '.'), fraction...)
	if exponent != 0 {
		digits = strconv.AppendInt(append(digits, 'e'), int64(exponent), 10)
	}
	v, err := strconv.ParseFloat(string(digits), 64)
	return v, err == nil || errors.Is(err, strconv.ErrRange) // the column refuses what is too large
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isASCII(s string) bool {
	for i := range len(s) {
		if s[i] >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// FormatNumber spells a number in one way, whichever way a file spelled it.
func FormatNumber(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }
