//go:build compat

package compat

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/p2pnode/p2pnode/weights"
)

// The tensors of the model. The first two span several chunks, in four shards.
// The variance is a buffer, and the table is frozen in some modes.
const (
	single   = "single"
	double   = "double"
	half     = "half"
	variance = "norm.running_var"
	counter  = "norm.count"
	table    = "table"
)

var tensors = map[string]struct {
	dtype     weights.DType
	size      int
	tolerance float64 // for values near 1
}{
	single:   {weights.F32, 240_003, 1e-5},
	double:   {weights.F64, 33_001, 1e-12},
	half:     {weights.F16, 3_001, 1e-2},
	variance: {weights.F32, 301, 1e-5},
	counter:  {weights.I64, 1, 0},
	table:    {weights.F32, 5_001, 1e-5},
}

// A tensor's values repeat with this period, which keeps the reference cheap.
// It is a prime, so a misplaced chunk or shard shows.
const period = 251

// values holds one period of each tensor.
type values map[string][]float64

func startingValues() values {
	v := values{}
	for name, t := range tensors {
		v[name] = make([]float64, min(t.size, period))
		for i := range v[name] {
			v[name][i] = float64(i) / 256
		}
	}
	return v
}

// train moves each value by 0.5 to 1.5, differently for each seed. The result is
// exact in the tensor's dtype.
func (v values) train(seed int) values {
	next := values{}
	for name, old := range v {
		for i, x := range old {
			x += 0.5 + float64((i*7+seed*37)%65)/64
			next[name] = append(next[name], getElement(tensors[name].dtype, appendElement(nil, tensors[name].dtype, x), 0))
		}
	}
	return next
}

func appendElement(b []byte, dtype weights.DType, x float64) []byte {
	switch dtype {
	case weights.F64:
		return binary.LittleEndian.AppendUint64(b, math.Float64bits(x))
	case weights.F32:
		return binary.LittleEndian.AppendUint32(b, math.Float32bits(float32(x)))
	case weights.F16:
		return binary.LittleEndian.AppendUint16(b, float16.Fromfloat32(float32(x)).Bits())
	default:
		return binary.LittleEndian.AppendUint64(b, uint64(math.Ceil(x)))
	}
}

func getElement(dtype weights.DType, b []byte, i int) float64 {
	switch dtype {
	case weights.F64:
		return math.Float64frombits(binary.LittleEndian.Uint64(b[8*i:]))
	case weights.F32:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(b[4*i:])))
	case weights.F16:
		return float64(float16.Frombits(binary.LittleEndian.Uint16(b[2*i:])).Float32())
	default:
		return float64(binary.LittleEndian.Uint64(b[8*i:]))
	}
}

func (v values) model() *weights.Model {
	m := &weights.Model{Tensors: map[string]weights.Tensor{}}
	for name, xs := range v {
		t := tensors[name]
		var one []byte
		for _, x := range xs {
			one = appendElement(one, t.dtype, x)
		}
		data := slices.Repeat(one, t.size/len(xs)+1)[:len(one)/len(xs)*t.size]
		m.Tensors[name] = weights.Tensor{DType: t.dtype, Shape: []int{t.size}, Data: data}
	}
	return m
}

// firstPeriod is the inverse of [values.model].
func firstPeriod(m *weights.Model) values {
	v := values{}
	for name, t := range m.Tensors {
		for i := range min(t.Shape[0], period) {
			v[name] = append(v[name], getElement(t.DType, t.Data, i))
		}
	}
	return v
}

// requireClose holds every element of m to want. slack is what compression may
// add to the error, of all but the buffers.
func (want values) requireClose(t testing.TB, m *weights.Model, slack float64) {
	t.Helper()
	if got, want := slices.Sorted(maps.Keys(m.Tensors)), slices.Sorted(maps.Keys(want)); !slices.Equal(got, want) {
		t.Fatalf("the model has the tensors %v, want %v", got, want)
	}
	worst := 0.0
	for name, xs := range want {
		tensor, form := m.Tensors[name], tensors[name]
		if tensor.DType != form.dtype || !slices.Equal(tensor.Shape, []int{form.size}) {
			t.Fatalf("%s is %s%v, want %s[%d]", name, tensor.DType, tensor.Shape, form.dtype, form.size)
		}
		for i := range form.size {
			got, x := getElement(form.dtype, tensor.Data, i), xs[i%period]
			limit := form.tolerance * max(1, math.Abs(x))
			if name != variance && name != counter {
				limit += slack
			}
			if !(math.Abs(got-x) <= limit) {
				t.Fatalf("%s[%d] is %v, want %v within %.2g", name, i, got, x, limit)
			}
			if name == double {
				worst = max(worst, math.Abs(got-x))
			}
		}
	}
	if slack > 0 && worst < 1e-6 {
		t.Fatal("the model is exact, so it was not compressed")
	}
}

// update is one contributor's part in a round.
type update struct {
	trained, base values
	samples       int
	staleness     int
}

// mode is a job's settings, with the arithmetic that docs/modes.md gives for them.
type mode struct {
	name     string
	settings map[string]any
	// combine replaces the weighted mean. It is given the values in order.
	combine func(sorted []float64) float64
	// step is an outer optimizer's move for the gradient d, with the state m and v.
	step  func(d float64, m, v *float64) float64
	slack float64
}

func middle(sorted []float64) float64 {
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func trimAThird(sorted []float64) (mean float64) {
	kept := sorted[len(sorted)/3 : len(sorted)-len(sorted)/3]
	for _, x := range kept {
		mean += x / float64(len(kept))
	}
	return mean
}

func fedavgm(d float64, m, _ *float64) float64 { *m = 0.9**m + d; return *m }
func diloco(d float64, m, _ *float64) float64  { *m = 0.9**m + d; return 0.7 * (d + 0.9**m) }

func fedadam(d float64, m, v *float64) float64 {
	*m, *v = 0.9**m+0.1*d, 0.99**v+0.01*d*d
	return 0.5 * *m / (math.Sqrt(*v) + 0.001)
}

func fedyogi(d float64, m, v *float64) float64 {
	*m, *v = 0.9**m+0.1*d, *v-math.Copysign(0.001*d*d, *v-d*d)
	return 0.1 * *m / (math.Sqrt(*v) + 0.001)
}

var modes = []mode{
	{name: "plain", settings: map[string]any{}},
	{name: "frozen", settings: map[string]any{"frozen": []string{table}}},
	{name: "fedavgm", settings: map[string]any{"strategy": "fedavgm"}, step: fedavgm},
	{name: "diloco", settings: map[string]any{"strategy": "diloco", "frozen": []string{table}}, step: diloco},
	{name: "fedadam", settings: map[string]any{"strategy": "fedadam:lr=0.5"}, step: fedadam},
	{name: "fedyogi", settings: map[string]any{"strategy": "fedyogi:lr=0.1,beta2=0.999"}, step: fedyogi},
	{name: "median", settings: map[string]any{"strategy": "median"}, combine: middle},
	{name: "trimmed-mean", settings: map[string]any{"strategy": "trimmed-mean:trim=0.34"}, combine: trimAThird},
	{name: "bf16", settings: map[string]any{"compress": "bf16"}, slack: 0.03},
	{name: "int8", settings: map[string]any{"compress": "int8"}, slack: 0.04},
	{name: "buffer", settings: map[string]any{"buffer": 2, "max_staleness": 10}},
	{name: "select", settings: map[string]any{"select": 2}},
	{name: "median-int8", settings: map[string]any{"strategy": "median", "compress": "int8"}, combine: middle, slack: 0.04},
	{name: "buffer-fedavgm", settings: map[string]any{"buffer": 2, "strategy": "fedavgm"}, step: fedavgm},
}

func (m mode) has(setting string) bool { return m.settings[setting] != nil }

// reference computes a job's rounds, with no code of either version.
type reference struct {
	mode
	m, v map[string]*[period]float64
}

func newReference(mode mode) *reference {
	r := &reference{mode, map[string]*[period]float64{}, map[string]*[period]float64{}}
	for name := range tensors {
		r.m[name], r.v[name] = new([period]float64), new([period]float64)
	}
	return r
}

// next is the model that follows head.
func (r *reference) next(head values, updates []update) values {
	next := values{}
	for name, last := range head {
		for i, x := range last {
			var all []float64
			var mean, change, samples float64
			for _, u := range updates {
				y, weight := u.trained[name][i], float64(u.samples)
				all = append(all, y)
				mean += weight * y
				change += weight * (y - u.base[name][i]) / math.Sqrt(float64(1+u.staleness))
				samples += weight
			}
			slices.Sort(all)
			switch {
			case name == counter:
				x = slices.Max(all)
			case name == variance:
				x = mean / samples
			case r.combine != nil:
				x = r.combine(all)
			case r.step != nil:
				x += r.step(change/samples, &r.m[name][i], &r.v[name][i])
			default:
				x += change / samples
			}
			next[name] = append(next[name], x)
		}
	}
	return next
}
