package spec

import (
	"bytes"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/weights"
)

func specWith(t *testing.T, agreed map[string]string) *Spec {
	t.Helper()
	var mode Mode
	mode.SetOthers(agreed)
	model := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{0})}}
	s, err := New(model, nil, map[string]string{"noise": "the user's own"}, mode)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestASettingWithNoFieldIsStoredAndCompared(t *testing.T) {
	without, with := specWith(t, nil), specWith(t, map[string]string{"noise": "0.5"})
	if same := specWith(t, map[string]string{"buffers": "[]"}); !bytes.Equal(same.Encoded(), without.Encoded()) {
		t.Error("a setting that has a field was stored again")
	}
	stored, err := Decode(with.Encoded())
	if err != nil || stored.Mode.Others["noise"] != "0.5" || stored.Form() != with.Form() || with.Diff(stored, "here", "there") != nil {
		t.Fatalf("it came back as %+v, %v", stored, err)
	}
	if with.Form() == without.Form() {
		t.Error("trainers that differ in it could found a job together")
	}
	const want = `: setting "noise" is "0.5" here but not set there`
	if err := with.Diff(without, "here", "there"); !errors.Is(err, weights.ErrMismatch) || !strings.HasSuffix(err.Error(), want) || strings.Contains(err.Error(), ";") {
		t.Errorf("the mismatch is %v", err)
	}

	// A released peer reads the record and does not unfold it.
	var old record
	if err := codec.Unmarshal(with.Encoded(), &old); err != nil || !maps.Equal(old.Settings, map[string]string{"noise": "the user's own", "p2pnode/noise": "0.5"}) {
		t.Errorf("a released peer would compare %v, %v", old.Settings, err)
	}
}
