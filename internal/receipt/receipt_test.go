package receipt

import "testing"

func TestEachEffectRunsOnceAndNotBeforeConfirm(t *testing.T) {
	if Asked(t.Context()) != nil {
		t.Error("a plain context asks for a receipt")
	}
	ctx, r := Ask(t.Context())
	runs := 0
	Asked(ctx).OnConfirm(func() { runs++ })
	if runs != 0 {
		t.Error("the effect ran before Confirm")
	}
	r.Confirm()
	r.Confirm()
	if runs != 1 {
		t.Errorf("the effect ran %d times", runs)
	}
	if r.OnConfirm(func() { runs++ }); runs != 2 {
		t.Error("an effect that came after Confirm did not run")
	}
}
