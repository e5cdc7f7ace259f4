package report

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/analysis"
)

// hidden stands on the page for a value that is suppressed or undefined.
const hidden = "–"

type number = analysis.Number

func count(c analysis.Count) string {
	if !c.Shown() {
		return hidden
	}
	digits := strconv.FormatInt(int64(c), 10)
	for at := len(digits) - 3; at > 0; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}

func optional(c *analysis.Count) string {
	if c == nil {
		return ""
	}
	return count(*c)
}

// fixed spells v with so many decimals, or with an exponent where that would be long.
func fixed(v number, decimals int) string {
	if !v.Shown() {
		return hidden
	}
	text := strconv.FormatFloat(float64(v), 'f', max(decimals, 0), 64)
	if decimals > 7 || math.Abs(float64(v)) >= 1e9 {
		text = strconv.FormatFloat(float64(v), 'g', 4, 64)
	}
	if size, negative := strings.CutPrefix(text, "-"); negative && strings.Trim(size, "0.") == "" {
		return size
	} else if negative {
		return "−" + size
	}
	return text
}

// decimalsFor returns how many decimals show two digits of a spread.
func decimalsFor(spread number) int {
	if !spread.Shown() || spread <= 0 {
		return 2
	}
	return 1 - int(math.Floor(math.Log10(float64(spread))))
}

// short spells v with up to six digits.
func short(v number) string { return trimmed(fixed(v, decimalsFor(number(math.Abs(float64(v))))+4)) }

// trimmed drops the zeros that end a number's decimals.
func trimmed(text string) string {
	if strings.Contains(text, ".") && !strings.Contains(text, "e") {
		text = strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	}
	return text
}

// ranged spells an estimate with its interval.
func ranged(v, low, high number, spell func(number) string) string {
	if !v.Shown() || !low.Shown() && !high.Shown() {
		return spell(v)
	}
	return fmt.Sprintf("%s (%s to %s)", spell(v), spell(low), spell(high))
}

func decimals(n int) func(number) string { return func(v number) string { return fixed(v, n) } }

func percent(share number) string {
	if !share.Shown() {
		return hidden
	}
	return fixed(100*share, 1) + "%"
}

func pValue(p number) string {
	if p < 0.001 {
		return "<0.001"
	}
	return fixed(p, 3)
}

func tested(t *analysis.Test) string {
	p, df := "p = "+pValue(t.P), short(t.DF)
	if t.DF2 > 0 {
		df += " and " + short(t.DF2)
	}
	return fmt.Sprintf("%s: %s on %s df, %s.", capital(t.Name), fixed(t.Statistic, 2), df, strings.Replace(p, "= <", "< ", 1))
}

// capital takes the program's own words, which start in ASCII.
func capital(s string) string { return strings.ToUpper(s[:min(1, len(s))]) + s[min(1, len(s)):] }
