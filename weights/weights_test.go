package weights_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/p2pnode/p2pnode/weights"
)

func file(header string, data ...byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func partial(value float32, contributors ...weights.Contributor) weights.Partial {
	return weights.Partial{Model: &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{value})}}, Contributors: contributors}
}

// These bytes are what hashes are taken of, so they can never change.
func TestTheFileIsCanonical(t *testing.T) {
	want := file(`{"__metadata__":{"a":"1","b":"2"},"z":{"dtype":"I64","shape":[],"data_offsets":[0,8]},`+
		`"e":{"dtype":"F32","shape":[3,0],"data_offsets":[8,8]},"a":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}}       `,
		7, 0, 0, 0, 0, 0, 0, 0, 5)
	// The same tensors in another order, unaligned, with another writer's spacing.
	other := file(`{ "a": {"shape":[1],"dtype":"U8","data_offsets":[0,1]}, "z":{"dtype":"I64","shape":[],"data_offsets":[1,9]},`+
		`"e":{"dtype":"F32","shape":[3,0],"data_offsets":[1,1]}, "__metadata__":{"b":"2","a":"1"}}`,
		5, 7, 0, 0, 0, 0, 0, 0, 0)
	m, err := weights.Read(bytes.NewReader(other))
	if err != nil {
		t.Fatal(err)
	}
	var got bytes.Buffer
	if n, err := m.WriteTo(&got); err != nil || !bytes.Equal(got.Bytes(), want) || n != m.Size() {
		t.Fatalf("wrote %d bytes, %v:\n%q, want\n%q", n, err, got.Bytes(), want)
	}
}

func TestAnyModelSurvivesAFile(t *testing.T) {
	widths := map[weights.DType]int{"F64": 8, "I64": 8, "U64": 8, "F32": 4, "I32": 4, "U32": 4, "F16": 2, "BF16": 2, "I16": 2, "U16": 2, "I8": 1, "U8": 1, "BOOL": 1}
	dtypes := []weights.DType{"F64", "I64", "U64", "F32", "I32", "U32", "F16", "BF16", "I16", "U16", "I8", "U8", "BOOL"}
	models := rapid.MapOf(rapid.String(), rapid.Custom(func(t *rapid.T) weights.Tensor {
		tensor := weights.Tensor{DType: rapid.SampledFrom(dtypes).Draw(t, "dtype"), Shape: rapid.SliceOfN(rapid.IntRange(0, 4), 0, 3).Draw(t, "shape")}
		size := widths[tensor.DType]
		for _, d := range tensor.Shape {
			size *= d
		}
		tensor.Data = rapid.SliceOfN(rapid.Byte(), size, size).Draw(t, "data")
		return tensor
	}))
	path := filepath.Join(t.TempDir(), "m.safetensors")
	for seed := range 60 {
		m := &weights.Model{Tensors: models.Example(seed)}
		if err := m.WriteFile(path); err != nil {
			t.Fatal(err)
		}
		got, err := weights.ReadFile(path)
		if err != nil || !reflect.DeepEqual(got, m) || got.Clone().Hash() != m.Hash() {
			t.Fatalf("seed %d: read %v, %v; want %v", seed, got, err, m)
		}
	}
}

func badFiles() map[string][]byte {
	entry := func(name, dtype, shape string, from, to int) string {
		return fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`, name, dtype, shape, from, to)
	}
	four := entry("a", "U8", "[4]", 0, 4)
	return map[string][]byte{
		"empty":                        {},
		"ends after 3 bytes":           {1, 2, 3},
		"truncated: its header":        file("{" + four + "}")[:20],
		`ends within tensor "a"`:       file("{"+four+"}", 1, 2),
		"goes on after":                file("{"+four+"}", 1, 2, 3, 4, 5),
		`"a" and "b" overlap`:          file("{"+four+","+entry("b", "U8", "[4]", 2, 6)+"}", 1, 2, 3, 4, 5, 6),
		`gap of 1 bytes before tensor`: file("{"+entry("b", "U8", "[1]", 1, 2)+"}", 1, 2),
		`duplicate tensor name "a"`:    file("{"+four+","+four+"}", 1, 2, 3, 4),
		`unsupported dtype "F8_E4M3"`:  file("{"+entry("a", "F8_E4M3", "[1]", 0, 1)+"}", 1),
		"takes 8 bytes":                file("{"+entry("a", "F32", "[2]", 0, 4)+"}", 1, 2, 3, 4),
		"impossible shape F32[-1]":     file("{" + entry("a", "F32", "[-1]", 0, 4) + "}"),
		"impossible shape U8[4294967":  file("{" + entry("a", "U8", "[4294967296,4294967296]", 0, 0) + "}"),
		"need":                         file("{" + entry("a", "U8", "[1000000000000]", 0, 1e12) + "}"),
		"not a JSON object":            file(`{"a":`),
		"strings to strings":           file(`{"__metadata__":{"a":1}}`),
		"PyTorch .pt file":             []byte("PK\x03\x04\x00\x00\x08\x08\x00\x00archive/data.pkl"),
		"a pickle":                     []byte("\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."),
		"git lfs pull":                 []byte("version https://git-lfs"),
	}
}

func TestBadFilesNameTheCause(t *testing.T) {
	for want, data := range badFiles() {
		for _, r := range []io.Reader{bytes.NewReader(data), io.MultiReader(bytes.NewReader(data))} {
			if _, err := weights.Read(r); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want an error with %q", err, want)
			}
		}
	}
}

func TestAHeaderWhoseLengthLooksLikeAPickle(t *testing.T) {
	if _, err := weights.Read(bytes.NewReader(file("{}" + strings.Repeat(" ", 0x280-2)))); err != nil {
		t.Fatal(err)
	}
}

func TestAFailedWriteKeepsTheOldFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.safetensors")
	good := partial(1).Model
	bad := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{1}, 2)}}
	if err := good.WriteFile(path); err != nil {
		t.Fatal(err)
	}
	if err := bad.WriteFile(path); err == nil || !strings.Contains(err.Error(), `"w" is F32[2]`) {
		t.Fatalf("got %v", err)
	}
	left, _ := os.ReadDir(filepath.Dir(path))
	if m, err := weights.ReadFile(path); err != nil || m.Hash() != good.Hash() || len(left) != 1 {
		t.Fatalf("left %v, %v", left, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, data := range badFiles() {
		f.Add(data)
	}
	f.Add(file(`{"a":{"dtype":"F16","shape":[1],"data_offsets":[0,2]}}`, 0, 60))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := weights.Read(bytes.NewReader(data))
		if err != nil {
			return
		}
		var written bytes.Buffer
		if _, err := m.WriteTo(&written); err != nil {
			t.Fatal(err)
		}
		if again, err := weights.Read(&written); err != nil || again.Hash() != m.Hash() {
			t.Fatalf("what was read and written does not read back: %v", err)
		}
	})
}

func TestNobodyIsCountedTwice(t *testing.T) {
	a, b, c := weights.Contributor{ID: "a", Samples: 1}, weights.Contributor{ID: "b", Samples: 1}, weights.Contributor{ID: "c", Samples: 2}
	var sum weights.Sum
	for i, step := range []struct {
		partial weights.Partial
		want    error
	}{
		{partial(1.5, a, b), nil},
		{partial(14.0/3, b, c), weights.ErrOverlap},
		{partial(1.5, a, b), weights.ErrOverlap},
		{partial(6, c, c), weights.ErrOverlap},
		{partial(6, c), nil},
	} {
		if err := sum.Add(step.partial); !errors.Is(err, step.want) {
			t.Fatalf("step %d: got %v, want %v", i, err, step.want)
		}
	}
	if got, err := sum.Mean(); err != nil || !reflect.DeepEqual(got, partial(3.75, a, b, c)) || got.Samples() != 4 {
		t.Fatalf("got %v, %v", got, err)
	}
}

func TestASumRefusesWhatItCannotAverage(t *testing.T) {
	of := func(id peer.ID, samples int64) weights.Contributor {
		return weights.Contributor{ID: id, Samples: samples}
	}
	var sum weights.Sum
	if err := sum.Add(partial(9, of("idle", 0))); err != nil {
		t.Fatal(err)
	}
	if _, err := sum.Mean(); !errors.Is(err, weights.ErrNoSamples) {
		t.Fatalf("a mean of no samples: %v", err)
	}
	if err := sum.Add(partial(2, of("a", 5))); err != nil {
		t.Fatal(err)
	}
	reshaped := partial(1, of("b", 1))
	reshaped.Model.Tensors["w"] = weights.Of([]float64{1, 2})
	for want, p := range map[string]weights.Partial{
		"negative":               partial(1, of("b", -1)),
		"past 64 bits":           partial(1, of("b", math.MaxInt64)),
		"no contributor":         partial(1),
		`"w" holds NaN`:          partial(float32(math.NaN()), of("b", 1)),
		"F64[2] here but F32[1]": reshaped,
	} {
		if err := sum.Add(p); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if got, _ := sum.Mean(); !reflect.DeepEqual(got, partial(2, of("a", 5), of("idle", 0))) {
		t.Fatalf("a refusal changed the sum to %v", got)
	}
}

func ExampleSum() {
	update := func(id peer.ID, samples int64, values ...float32) weights.Partial {
		model := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of(values)}}
		return weights.Partial{Model: model, Contributors: []weights.Contributor{{ID: id, Samples: samples}}}
	}
	var sum weights.Sum
	_ = sum.Add(update("a", 10, 1, 2))
	_ = sum.Add(update("b", 30, 3, 4))
	again := sum.Add(update("a", 10, 1, 2))

	mean, _ := sum.Mean()
	values, _ := weights.Values[float32](mean.Model.Tensors["w"])
	fmt.Println(values, mean.Samples(), errors.Is(again, weights.ErrOverlap))
	// Output: [2.5 3.5] 40 true
}
