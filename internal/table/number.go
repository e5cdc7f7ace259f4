package table

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"

	"github.com/p2pnode/p2pnode/internal/table/spell"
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

// accountingZero is how Excel's accounting format shows 0 where it has no
// currency sign: a dash, and room for two decimals and a bracket.
const accountingZero = "-   "

// maxNumberBytes keeps the digits of a number on the stack.
const maxNumberBytes = 96

// parseNumber reads a cell as spreadsheets display numbers: with grouped
// thousands, a currency or percent sign, or the minus in an accountant's place.
func parseNumber(cell string) number {
	if cell == "" || len(cell) > maxNumberBytes || cell[0] < utf8.RuneSelf && unicode.IsLetter(rune(cell[0])) {
		return number{}
	}
	if n := parsePlain(cell); n.marks != 0 {
		return n
	}
	return parseDressed(cell)
}

func parseDressed(cell string) number {
	if !spell.IsASCII(cell) {
		cell = strings.Map(plainRune, width.Fold.String(cell))
	}
	if cell == accountingZero || strings.Trim(cell, "$ ") == "-" && strings.Contains(cell, "$") {
		return number{marks: either}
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

// parsePlain is a short cut for most cells: digits that fit in 64 bits, with perhaps a
// minus and a point. It returns no number for any other cell.
func parsePlain(cell string) number {
	// A sign is hard for the processor to guess, so it is counted and not branched on.
	minus := 0
	if cell != "" && cell[0] == '-' {
		minus = 1
	}
	digits, at, all := cell[minus:], -1, uint64(0)
	for i := 0; i < len(digits); i++ {
		if digit := digits[i] - '0'; digit < 10 && all < 1e18 {
			all = 10*all + uint64(digit)
		} else if digits[i] != '.' || at >= 0 || i == 0 {
			return number{}
		} else {
			for at = i; i+8 < len(digits) && all < 1e11; i += 8 {
				eight, ok := eightDigits(digits[i+1:])
				if !ok {
					break
				}
				all = 1e8*all + eight
			}
		}
	}
	decimals, whole, sign := len(digits)-at-1, float64(all), 1.0
	if all != 0 {
		sign = float64(1 - 2*minus)
	}
	switch {
	case digits == "" || at >= 0 && decimals >= len(powersOfFive):
		return number{}
	case at < 0:
		return number{sign * whole, sign * whole, either}
	case decimals == 3 && at <= 3 && digits[0] != '0': // the point may set off thousands
		return number{sign * whole / 1000, sign * whole, either}
	}
	return number{point: sign * shiftPoint(all, decimals), marks: point}
}

// eightDigits reads the first eight bytes of s in one word, by adding up neighbors three times.
func eightDigits(s string) (_ uint64, ok bool) {
	const zeros, sixes, highs = 0x3030303030303030, 0x0606060606060606, 0xf0f0f0f0f0f0f0f0
	w := binary.LittleEndian.Uint64([]byte(s[:8]))
	ok, w = w&highs == zeros && (w+sixes)&highs == zeros, w-zeros
	w = (10*w + w>>8) & 0x00ff00ff00ff00ff
	w = (100*w + w>>16) & 0x0000ffff0000ffff
	return (10000*w + w>>32) & 0xffffffff, ok
}

// powersOfFive are those that fit in 64 bits.
var powersOfFive = func() (powers [28]uint64) {
	powers[0] = 1
	for i := 1; i < len(powers); i++ {
		powers[i] = 5 * powers[i-1]
	}
	return powers
}()

// shiftPoint returns the float that is nearest to digits over a power of ten. It takes 62
// or 63 bits of the quotient, and sets the last if there is a remainder, so that the
// conversion rounds as the exact quotient would.
func shiftPoint(digits uint64, decimals int) float64 {
	five := powersOfFive[decimals]
	up, down := bits.LeadingZeros64(digits), bits.LeadingZeros64(five)
	quotient, remainder := bits.Div64(digits<<up>>2, digits<<up<<62, five<<down)
	return float64(int64(quotient|min(remainder, 1))) * math.Float64frombits(uint64(1023+down-up-62-decimals)<<52)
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
