package table

import (
	"math/rand/v2"
	"strconv"
	"testing"
)

func TestTheShortCutReadsNumbersAsTheLongWayDoes(t *testing.T) {
	random, taken := rand.New(rand.NewPCG(1, 1)), 0
	// The first two lie halfway between floats, and the third just above that.
	cells := []string{"4503599627370496.5", "4503599627370497.5", "4503599627370496.501", "-0.0", "-0", "9999999999999999999", "18446744073709551616", "1.", "-",
		"0.1234:678901", "0.12345/7890", "1.234567e10", "0.1234.56789", "0.123é56789"}
	for range 20_000 {
		digits := "00000000000"[:random.IntN(2)*random.IntN(12)] + strconv.FormatUint(random.Uint64()>>random.IntN(64), 10)
		at := 1 + random.IntN(min(len(digits), 1+random.IntN(20)))
		cells = append(cells, "-"[:random.IntN(2)]+digits[:at]+"."[:min(random.IntN(8), 1)]+digits[at:])
	}
	for _, cell := range cells {
		if got := parsePlain(cell); got.marks != 0 {
			if taken++; got != parseDressed(cell) {
				t.Fatalf("%s is %v, and the long way %v", cell, got, parseDressed(cell))
			}
		}
	}
	if taken < len(cells)*9/10 {
		t.Errorf("the short cut took only %d of %d cells", taken, len(cells))
	}
}
