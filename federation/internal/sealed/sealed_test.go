package sealed

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
)

type site struct {
	samples int64
	tensors [][]byte
	metrics map[string]float64
}

// misled is a metric that makes a carrier raise the last scale that its site is given.
const misled = "misled"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// attempt is a round of some sites, up to its sealed sum.
type attempt struct {
	*Vector
	parties []*secure.Party
	sum     []byte
	random  *rand.ChaCha8
}

func name(i int) peer.ID { return peer.ID(fmt.Sprintf("%03d", i)) }

func seal(form Form, base [][]byte, sites []site) *attempt {
	a, m := &attempt{random: rand.NewChaCha8([32]byte{})}, round.Manifest{Sealing: &round.Sealing{Metrics: map[string]int64{}}}
	for i, s := range sites {
		a.parties = append(a.parties, secure.NewParty(secure.PrivateKey{1: byte(i)}))
		m.Contributors = append(m.Contributors, round.Contributor{Peer: name(i), Samples: s.samples})
		m.Sealing.Holders = append(m.Sealing.Holders, round.Seat{Peer: name(i), Key: a.parties[i].Public})
		for metric := range s.metrics {
			m.Sealing.Metrics[metric] += s.samples
		}
	}
	a.Vector = form.Lay(m.Seal(round.Hash{1}))
	parts, scales := make([]*Part, len(sites)), make([]byte, a.ScalesSize())
	for i, s := range sites {
		parts[i] = a.Part(name(i), a.parties[i], form.Measure(s.tensors, base, s.metrics), a.random)
		mean.Wrap(scales, must(parts[i].Scales()), 4, false)
	}
	a.sum = make([]byte, a.Size())
	for i, p := range parts {
		given := slices.Clone(scales)
		if sites[i].metrics[misled] != 0 {
			given[4*a.scaleLanes()-1]++
		}
		must(0, p.Agree(given))
		at := 0
		for _, r := range a.Runs() {
			for chunk := range slices.Chunk(a.sum[at:][:r.Size], 1000) {
				part := make([]byte, len(chunk))
				if p.Write(part, at); r.Wraps {
					mean.Wrap(chunk, part, r.Kind.Width(), false)
				} else {
					var largest mean.Acc
					largest.Reset()
					largest.Add(r.Kind, chunk, 1)
					largest.Add(r.Kind, part, 1)
					largest.Store(r.Kind, chunk)
				}
				at += len(chunk)
			}
		}
	}
	return a
}

// seeds has a majority give their shares to the first site.
func (a *attempt) seeds() []byte {
	collector := must(a.Opener(a.parties[0], a.sum, a.random))
	for i := 1; collector.Seeds() == nil; i++ {
		must(collector.Take(name(i), must(must(a.Opener(a.parties[i], a.sum, a.random)).Ask(name(0))).Message.Opening))
	}
	return collector.Seeds()
}

func run(t *testing.T, form Form, base [][]byte, sites []site) (tensors [][]byte, metrics map[string]float64) {
	t.Helper()
	a, data, filled := seal(form, base, sites), slices.Concat(base...), 0
	m, err := a.Open(a.sum, a.seeds(), data, func(_ int, part []byte) { size := len(part); filled += size })
	if err != nil || filled != len(data) {
		t.Fatalf("%d of %d bytes are filled: %v", filled, len(data), err)
	}
	for _, tensor := range form {
		tensors, data = append(tensors, data[:tensor.Size]), data[tensor.Size:]
	}
	return tensors, m.Metrics
}

func encode(k mean.Kind, values ...float64) []byte {
	data := make([]byte, len(values)*k.Width())
	mean.Store(data, k, values)
	return data
}

func exactly(v float64) *big.Float { return big.NewFloat(v).SetPrec(4000) }

func TestTheErrorIsAMillionthOfTheLargestChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	kinds := []struct {
		kind          mean.Kind
		ulp, smallest float64
		sizes         []float64
	}{
		{mean.F64, 0x1p-52, 0x1p-1074, []float64{1e-320, 1e-7, 50, 20_000, 1e300, math.MaxFloat64}},
		{mean.F32, 0x1p-24, 0x1p-149, []float64{1e-44, 1e-7, 50, 20_000, math.MaxFloat32}},
		{mean.F16, 0x1p-10, 0x1p-24, []float64{1e-7, 50, 65504}},
		{mean.BF16, 0x1p-7, 0x1p-133, []float64{1e-7, 50, 20_000, 3e38}},
	}
	for _, samples := range [][]int64{{1, 1, 1}, {1e9, 1, 1, 1, 1, 1e9, 1e9, 1e9, 1, 5, 7, 1e9}, {math.MaxInt64 - 2, 1, 1}} {
		for _, k := range kinds {
			var form Form
			var base [][]byte
			sites := make([]site, len(samples))
			for _, size := range k.sizes {
				draw := func(end float64) []byte {
					values := []float64{end * size}
					for range 40 {
						values = append(values, (2*random.Float64()-1)*size)
					}
					return encode(k.kind, values...)
				}
				base = append(base, draw(-1))
				form = append(form, Tensor{Kind: k.kind, Size: len(base[0])})
				for i := range sites {
					sites[i].samples, sites[i].tensors = samples[i], append(sites[i].tensors, draw(1))
				}
			}
			got, _ := run(t, form, base, sites)
			for tensor, size := range k.sizes {
				for at := range 41 {
					sum, total := exactly(0), exactly(0)
					for _, s := range sites {
						weight := exactly(0).SetInt64(s.samples)
						total.Add(total, weight)
						sum.Add(sum, weight.Mul(weight, exactly(mean.At(k.kind, s.tensors[tensor], at))))
					}
					want, _ := sum.Quo(sum, total).Float64()
					// The largest change is twice the size, at the first element.
					if v := mean.At(k.kind, got[tensor], at); !(math.Abs(v-want) <= 2e-8*size+k.ulp*math.Abs(want)+k.smallest) {
						t.Fatalf("%v of size %g with samples %v: element %d is %v, want %v", k.kind, size, samples, at, v, want)
					}
				}
			}
		}
	}
}

func TestWhatMustComeOutExactly(t *testing.T) {
	inf := math.Inf(-1)
	form := Form{
		{Kind: mean.F64, Size: 8}, {Kind: mean.I64, Size: 8}, {Kind: mean.F32}, {Kind: mean.F32, Size: 12}, {Kind: mean.F32, Size: 12},
		{Kind: mean.F32, Size: 20, Infinite: true}, {Kind: mean.U32, Size: 4}, {Kind: mean.BF16, Size: 6, Infinite: true}, {Kind: mean.Bool, Size: 3},
	}
	same := encode(mean.F32, 0.1, math.Copysign(0, -1), 1e30)
	base := [][]byte{
		encode(mean.F64, 0.3), mean.Bytes([]int64{100}), nil, same, encode(mean.F32, 0.1, -7, 1e-9),
		encode(mean.F32, inf, inf, inf, 0, 1), mean.Bytes([]uint32{0}), encode(mean.BF16, inf, 1, -inf), {1, 1, 1},
	}
	update := func(i int, mask []byte) [][]byte {
		return [][]byte{
			make([]byte, 8), mean.Bytes([]int64{int64(i)}), nil, same, make([]byte, 12),
			mask, mean.Bytes([]uint32{math.MaxUint32 - uint32(i)}), encode(mean.BF16, inf, 0, -inf), {0, byte(i % 2), 1},
		}
	}
	got, metrics := run(t, form, base, []site{
		{1, update(0, encode(mean.F32, inf, inf, 4, inf, 3)), map[string]float64{"loss": 1e-300, "zero": 0}},
		{1, update(1, encode(mean.F32, inf, 5, 4, inf, 3)), map[string]float64{"loss": 3e-300, "zero": 0}},
		{2, update(2, encode(mean.F32, inf, 5, 2, inf, 1)), nil},
	})
	want := update(2, encode(mean.F32, inf, inf, 3, inf, 2))
	want[6], want[8] = mean.Bytes([]uint32{math.MaxUint32}), []byte{0, 1, 1}
	for i := range want {
		if !bytes.Equal(got[i], want[i]) {
			t.Errorf("tensor %d is %v, want %v", i, got[i], want[i])
		}
	}
	if len(metrics) != 2 || math.Abs(metrics["loss"]/2e-300-1) > 1e-15 || metrics["zero"] != 0 {
		t.Errorf("the metrics are %v", metrics)
	}
}

func TestASmallVarianceBesideALargeOneStaysPositive(t *testing.T) {
	form := Form{{Kind: mean.F32, Size: 4}, {Kind: mean.F32, Size: 8, Wide: true}, {Kind: mean.F16, Size: 2, Wide: true}}
	base, update := [][]byte{encode(mean.F32, 1), encode(mean.F32, 1, 1), encode(mean.F16, 1)}, [][]byte{encode(mean.F32, 2), encode(mean.F32, 4e8, 0.2), encode(mean.F16, 3)}
	if got, _ := run(t, form, base, slices.Repeat([]site{{1, update, nil}}, 3)); !slices.EqualFunc(got, update, bytes.Equal) {
		t.Errorf("got %v, want %v", got, update)
	}
}

func TestASumThatLacksAPartGivesNoModel(t *testing.T) {
	form, base := Form{{Kind: mean.F32, Size: 4}}, [][]byte{encode(mean.F32, 1)}
	a := seal(form, base, slices.Repeat([]site{{1, base, nil}}, 3))
	a.sum[0]++
	if _, err := a.Open(a.sum, a.seeds(), base[0], func(int, []byte) {}); !errors.Is(err, errMasks) {
		t.Errorf("got %v", err)
	}
}

func TestUnequalScalesSingleNobodyOut(t *testing.T) {
	form, base := Form{{Kind: mean.F32, Size: 4}}, [][]byte{encode(mean.F32, 0)}
	other := site{1, [][]byte{encode(mean.F32, 5)}, map[string]float64{misled: 1}}
	a := seal(form, base, []site{{1, [][]byte{encode(mean.F32, 3)}, nil}, other, other})
	if _, err := a.Open(a.sum, a.seeds(), base[0], func(int, []byte) {}); !errors.Is(err, errMasks) {
		t.Errorf("got %v and the model %v", err, mean.View[float32](base[0]))
	}
}

func TestSeedsGoOnlyToHoldersThatHaveGivenTheirShares(t *testing.T) {
	form, base := Form{{Kind: mean.F32, Size: 4}}, [][]byte{encode(mean.F32, 1)}
	a := seal(form, base, slices.Repeat([]site{{1, base, nil}}, 5))
	var openers []*Opener
	for _, party := range a.parties {
		openers = append(openers, must(a.Opener(party, a.sum, a.random)))
	}
	ask := func(from, as int) ([]round.Envelope, error) {
		return openers[0].Take(name(as), must(openers[from].Ask(name(0))).Message.Opening)
	}
	if answers := must(ask(1, 1)); answers != nil {
		t.Fatal("two of five have opened the sum")
	}
	for _, as := range []int{2, 9} {
		if _, err := ask(1, as); err == nil {
			t.Errorf("one holder's shares are taken from peer %d", as)
		}
	}
	answers := must(ask(3, 3))
	if len(answers) != 2 || answers[0].To != name(1) || answers[1].To != name(3) {
		t.Fatalf("got %+v", answers)
	}
	if _, err := openers[2].Take(name(0), answers[0].Message.Opening); err == nil {
		t.Error("a holder reads the seeds that were sent to another")
	}
	if must(openers[1].Take(name(0), answers[0].Message.Opening)); !bytes.Equal(openers[1].Seeds(), a.seeds()) {
		t.Error("the seeds have not arrived")
	}
}
