package heap

import (
	"runtime/debug"
	"testing"
)

func TestOnlyALargeModelInAFrugalProgramLowersGOGC(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	defer frugal.Store(false)
	for _, c := range []struct {
		asks       bool
		gogc       string
		size, want int
	}{
		{false, "", large, 100},
		{true, "100", large, 100},
		{true, "", large - 1, 100},
		{true, "", large, frugalPercent},
	} {
		if t.Setenv("GOGC", c.gogc); c.asks {
			BeFrugal()
		}
		_, _ = Take(c.size)
		if got := debug.SetGCPercent(100); got != c.want {
			t.Errorf("%+v: GOGC is %d", c, got)
		}
	}
}
