package heap

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

func gogc() int {
	now := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(now)
	return int(now[0].Value.Uint64())
}

func usualPace(t *testing.T) {
	was := debug.SetGCPercent(100)
	t.Cleanup(func() {
		pace.Lock()
		defer pace.Unlock()
		pace.on, pace.percent = false, 0
		debug.SetGCPercent(was)
	})
}

func TestOnlyAFrugalProgramWithoutGOGCIsPaced(t *testing.T) {
	usualPace(t)
	t.Setenv("GOGC", "")
	_, _ = Take(large)
	t.Setenv("GOGC", "100")
	BeFrugal()
	_, _ = Take(2 * large)
	if got := gogc(); got != 100 {
		t.Errorf("GOGC is %d", got)
	}
}

func TestThePaceFollowsWhatIsHeld(t *testing.T) {
	usualPace(t)
	t.Setenv("GOGC", "")
	settles := func(when string, least, most int) {
		t.Helper()
		for end := time.Now().Add(time.Minute); gogc() < least || gogc() > most; runtime.GC() {
			if time.Now().After(end) {
				t.Fatalf("%s, GOGC is %d", when, gogc())
			}
		}
	}
	if BeFrugal(); gogc() < 100 {
		t.Errorf("at the start, GOGC is %d", gogc())
	}
	settles("with no model", 100, 100)
	model, _ := Take(400 << 20)
	settles("with a large model", frugalPercent, frugalPercent*5/4)
	runtime.KeepAlive(model)
	settles("once that is gone", 300, 100*maxSlack/leastHeap)
}
