package federation

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/weights"
)

type tensors = map[string]weights.Tensor

func half(dtype weights.DType, bits ...uint16) weights.Tensor {
	t := weights.Of(bits)
	t.DType = dtype
	return t
}

func TestWeightCases(t *testing.T) {
	t.Parallel()
	inf := float32(math.Inf(-1))
	shapes := func(v float32) tensors {
		return tensors{
			"scalar": {DType: weights.F32, Shape: []int{}, Data: weights.Of([]float32{v}).Data},
			"one":    weights.Of([]float32{v}),
			"none":   {DType: weights.F32, Shape: []int{0}, Data: []byte{}},
			"flat":   {DType: weights.F32, Shape: []int{3, 0}, Data: []byte{}},
		}
	}
	one := func(t weights.Tensor) tensors { return tensors{"w": t} }
	f32 := func(v ...float32) tensors { return one(weights.Of(v)) }
	cases := []struct {
		name       string
		a, b, want tensors
		na, nb     int64
	}{
		{"weighted by samples", f32(1, 2), f32(3, 4), f32(2.5, 3.5), 10, 30},
		{"counters take the maximum", one(weights.Of([]int64{5, 1<<53 + 1})), one(weights.Of([]int64{12, 1<<53 + 1})), one(weights.Of([]int64{12, 1<<53 + 1})), 7, 3},
		{"bools take the maximum", one(weights.Of([]bool{true, false, false})), one(weights.Of([]bool{false, true, false})), one(weights.Of([]bool{true, true, false})), 1, 1},
		{"shapes are kept", shapes(1), shapes(3), shapes(2), 1, 1},
		{"BF16", one(half(weights.BF16, 0x3f80)), one(half(weights.BF16, 0x4040)), one(half(weights.BF16, 0x4000)), 4, 4},
		{"F16 does not overflow", one(half(weights.F16, 0x4000)), one(half(weights.F16, 0x4000)), one(half(weights.F16, 0x4000)), 60000, 60000},
		{"F64 does not overflow", one(weights.Of([]float64{math.MaxFloat64})), one(weights.Of([]float64{math.MaxFloat64})), one(weights.Of([]float64{math.MaxFloat64})), 1, 1},
		{"no samples, no part", f32(1, 2), f32(3, 4), f32(3, 4), 0, 5},
		{"64-bit counts", f32(0), f32(4), f32(3), 1 << 60, 3 << 60},
		{"a mask stays", f32(inf, 1), f32(inf, 3), f32(inf, 2), 1, 1},
		{"buffers are averaged", tensors{"bn.running_mean": weights.Of([]float32{0})}, tensors{"bn.running_mean": weights.Of([]float32{4})}, tensors{"bn.running_mean": weights.Of([]float32{3})}, 10, 30},
	}
	peers := network(t, 2, nettest.Full(2))
	for _, c := range cases {
		must(t, peers, func(i int, p *testPeer) error {
			update, samples := []tensors{c.a, c.b}[i], []int64{c.na, c.nb}[i]
			r, err := Average(nettest.Context(t), p.Node, Config{Name: c.name}, nil, model(update), samples)
			if err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
			if !reflect.DeepEqual(r.Model.Tensors, c.want) || r.Round != 1 || r.Samples != c.na+c.nb || r.Included != (samples > 0) {
				return fmt.Errorf("%s: got %v in %+v, want %v", c.name, r.Model.Tensors, r, c.want)
			}
			return nil
		})
	}
}

func TestNoSamplesLeavesTheModelUnchanged(t *testing.T) {
	t.Parallel()
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j"}, vector(7))
	must(t, peers, func(_ int, p *testPeer) error {
		if _, err := p.job.Average(nettest.Context(t), vector(1), -1); !errors.Is(err, ErrBadUpdate) {
			return fmt.Errorf("-1 samples gave %v", err) //nolint:errorlint // it may be nil
		}
		if _, err := p.job.Average(nettest.Context(t), vector(1), 0); !errors.Is(err, ErrNoSamples) {
			return fmt.Errorf("0 samples gave %v", err) //nolint:errorlint // it may be nil
		}
		m, manifest, err := Model(nettest.Context(t), p.Node, "j")
		if err == nil && (manifest.Round != 0 || floats(m)[0] != 7) {
			return fmt.Errorf("the model is now %v, of round %d", floats(m), manifest.Round)
		}
		return err
	})
	if r := step(t, peers); r.Round != 1 {
		t.Fatalf("the next round is %d", r.Round)
	}
}

func TestBadUpdatesAreRefusedAtOnce(t *testing.T) {
	t.Parallel()
	inf := float32(math.Inf(1))
	peers := network(t, 2, nettest.Full(2))
	good := func(mask float32) tensors {
		return tensors{"w": weights.Of([]float32{1, 2}), "mask": weights.Of([]float32{-inf, mask, 0})}
	}
	join(t, peers, Config{Name: "j"}, model(good(-inf)))
	with := func(name string, t weights.Tensor) tensors {
		update := good(-inf)
		if update[name] = t; t.DType == "" {
			delete(update, name)
		}
		return update
	}
	for _, c := range []struct {
		update tensors
		want   []string
	}{
		{with("w", weights.Tensor{}), []string{`"w" is missing`, "F32[2]"}},
		{with("x", weights.Of([]int8{1})), []string{`"x" is I8[1]`, "absent"}},
		{with("w", weights.Of([]float32{1, 2}, 2, 1)), []string{`"w" is F32[2,1]`, "F32[2] in the job"}},
		{with("w", weights.Of([]float64{1, 2})), []string{`"w" is F64[2]`, "F32[2] in the job"}},
		{with("w", weights.Of([]float32{1, inf - inf})), []string{`"w" holds NaN`}},
		{with("w", weights.Of([]float32{1, -inf})), []string{`"w" holds -Inf`}},
		{with("mask", weights.Of([]float32{inf, -inf, 0})), []string{`"mask" holds +Inf`}},
		{with("mask", weights.Of([]float32{-inf, -inf, -inf})), []string{`"mask" holds -Inf at index 2`}},
	} {
		_, err := peers[0].job.Average(nettest.Context(t), model(c.update), 1)
		if wantText(t, err, c.want...); !errors.Is(err, ErrBadUpdate) {
			t.Fatalf("%v is no ErrBadUpdate", err)
		}
	}
	must(t, peers, func(i int, p *testPeer) error {
		r, err := p.job.Average(nettest.Context(t), model(good([]float32{-inf, 5}[i])), 1)
		if err == nil && !reflect.DeepEqual(r.Model.Tensors, good(-inf)) {
			return fmt.Errorf("got %v", r.Model.Tensors)
		}
		return err
	})
	_, err := Average(nettest.Context(t), peers[0].Node, Config{Name: "new"}, nil, vector(inf), 1)
	wantText(t, err, `"w" holds +Inf`)
}

// The bounds are relative to the largest input at each position.
func TestTopologiesAreExactIdenticalAndFrugal(t *testing.T) {
	t.Parallel()
	const n, length = 8, 40_001
	rng := rand.New(rand.NewPCG(1, 2))
	bounds := map[weights.DType]float64{weights.F64: 1e-14, weights.F32: 1e-6, weights.F16: 1.0 / 1024, weights.BF16: 1.0 / 128}
	updates := make([]*weights.Model, n)
	for i := range updates {
		data := map[weights.DType][]byte{}
		for range length {
			v := rng.NormFloat64() + math.Copysign(0.01, rng.NormFloat64())
			data[weights.F64] = binary.LittleEndian.AppendUint64(data[weights.F64], math.Float64bits(v))
			data[weights.F32] = binary.LittleEndian.AppendUint32(data[weights.F32], math.Float32bits(float32(v)))
			data[weights.F16] = binary.LittleEndian.AppendUint16(data[weights.F16], uint16(float16.Fromfloat32(float32(v))))
			data[weights.BF16] = binary.LittleEndian.AppendUint16(data[weights.BF16], uint16(math.Float32bits(float32(v))>>16))
		}
		updates[i] = model(tensors{"steps": weights.Of([]int16{int16(i), -int16(i), 3})})
		for dtype, d := range data {
			updates[i].Tensors[string(dtype)] = weights.Tensor{DType: dtype, Shape: []int{length}, Data: d}
		}
	}
	for _, c := range []struct {
		name  string
		edges []nettest.Edge
		idle  int // this many peers have no data
	}{
		{"mesh", nettest.Full(n), 0}, {"ring", nettest.Ring(n), 0}, {"line", nettest.Line(n), 0},
		{"star", nettest.Star(n), 0}, {"idle hub", nettest.Star(n), 1}, {"idle arc", nettest.Ring(n), 3},
	} {
		t.Run(c.name, func(t *testing.T) {
			trainers, updates := network(t, n, c.edges)[c.idle:], updates[c.idle:]
			results := make([]Result, len(trainers))
			must(t, trainers, func(i int, p *testPeer) (err error) {
				results[i], err = Average(nettest.Context(t), p.Node, Config{Name: "j", Peers: len(trainers)}, nil, updates[i], int64(1+i*i))
				return err
			})
			var sent int64
			for _, r := range results {
				if sent += r.Sent; r.Model.Hash() != results[0].Hash || len(r.Contributors) != len(trainers) {
					t.Fatalf("results differ: %+v and %+v", r.Manifest, results[0].Manifest)
				}
			}
			// A quarter of this model is half precision, whose partial sums are twice as large.
			if limit := 2 * (n - 1) * updates[0].Size() * 9 / 8; sent > limit {
				t.Errorf("the trainers sent %d bytes, over %d", sent, limit)
			}
			got := results[0].Model.Tensors
			if steps, _ := weights.Values[int16](got["steps"]); !slices.Equal(steps, []int16{n - 1, -int16(c.idle), 3}) {
				t.Errorf("the counters are %v", steps)
			}
			for dtype, bound := range bounds {
				name, kind := string(dtype), mean.KindOf(string(dtype))
				for at := range length {
					var sum, largest float64
					for i, u := range updates {
						v := mean.At(kind, u.Tensors[name].Data, at)
						sum, largest = sum+v*float64(1+i*i), max(largest, math.Abs(v))
					}
					want := sum / float64(results[0].Samples)
					if v := mean.At(kind, got[name].Data, at); !(math.Abs(v-want) <= bound*largest) {
						t.Fatalf("%s[%d] is %v, want %v", name, at, v, want)
					}
				}
			}
		})
	}
}
