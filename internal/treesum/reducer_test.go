package treesum_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
)

// rounding bounds what a few roundings to a kind do to a value near 1.
var rounding = map[mean.Kind]float64{mean.F64: 1e-15, mean.F32: 3e-7, mean.F16: 5e-4, mean.BF16: 4e-3}

// check compares a result with the updates, element by element.
func (g *group) check(t *testing.T, result []byte) {
	t.Helper()
	d, at, index := g.desc, 0, 0
	var samples float64
	for _, c := range d.Contributors {
		samples += float64(c.Samples)
	}
	values := make([]float64, len(g.updates))
	for _, r := range d.Runs {
		for i := range r.Size / r.Kind.Width() {
			if !r.Kind.Float() {
				var want byte
				for _, u := range g.updates {
					want = max(want, u[at+i])
				}
				if result[at+i] != want {
					t.Fatalf("element %d of %v is %d, and the largest is %d", i, r, result[at+i], want)
				}
				continue
			}
			got, want, within := mean.At(r.Kind, result[at:], i), 0.0, rounding[r.Kind]
			for c, u := range g.updates {
				values[c] = mean.At(r.Kind, u[at:], i)
				want += values[c] * float64(d.Contributors[c].Samples) / samples
			}
			if d.Gather && !r.Plain {
				want = median{}.Combine(values)
			}
			if d.Pack != pack.None && !r.Plain {
				// Each hop loses at most half a step, and a step is 1/127 of the largest change.
				loss := float64(len(d.Peers)) * maxChange / 240
				if !d.Gather {
					// All that the mean has lost is in the residuals.
					var kept float64
					for _, l := range g.locals {
						kept += float64(l.Residual[index+i])
					}
					if !(math.Abs(got+kept-want) <= within+1e-9) {
						t.Fatalf("element %d of %v is %v with residuals of %v, and should be %v", i, r, got, kept, want)
					}
				}
				within += loss
			}
			if !(math.Abs(got-want) <= within) {
				t.Fatalf("element %d of %v is %v, and should be within %v of %v", i, r, got, within, want)
			}
		}
		at, index = at+r.Size, index+r.Size/r.Kind.Width()
	}
}

func TestEachReducerGivesAllPeersTheRightResult(t *testing.T) {
	for _, top := range topologies {
		for _, m := range modes {
			t.Run(top.name+"/"+m.name, func(t *testing.T) {
				g, inTurn := newGroup(top, m, mixed), newGroup(top, m, mixed)
				filled := make([]atomic.Int64, len(g.locals))
				for p := range g.locals {
					g.locals[p].Filled = func(_ int, part []byte) { filled[p].Add(int64(len(part))) }
					// Carriers get residuals too, so that all loss can be accounted for.
					n := treesum.Elements(mixed)
					g.locals[p].Residual, inTurn.locals[p].Residual = make([]float32, n), make([]float32, n)
				}
				_, sums := g.runOnPipes(t)
				result := g.locals[g.desc.Contributors[0].Peer].Result
				g.check(t, result)

				if err := inTurn.runInTurn(); err != nil {
					t.Fatal(err)
				}
				for p, l := range g.locals {
					if l.Result == nil {
						continue
					}
					if !bytes.Equal(l.Result, result) {
						t.Errorf("peer %d has another result", p)
					}
					if other := inTurn.locals[p]; !bytes.Equal(other.Result, result) || !slices.Equal(other.Residual, l.Residual) {
						t.Errorf("peer %d ends otherwise when flows take turns", p)
					}
					if size := int64(len(result)); filled[p].Load() != size || sums[p].Finished.Load() != size || sums[p].Waits() != nil {
						t.Errorf("of %d bytes, peer %d filled %d and finished %d, and waits on %v", size, p, filled[p].Load(), sums[p].Finished.Load(), sums[p].Waits())
					}
				}
			})
		}
	}
}

type nan struct{}

func (nan) Combine([]float64) float64 { return math.NaN() }

func TestACombinersNaNIsTheFaultOfItsOwnPeer(t *testing.T) {
	for _, format := range []pack.Format{pack.None, pack.Int8} {
		g := newGroup(topologies[1], mode{gather: true, pack: format}, mixed)
		g.locals[2].Combiner = nan{}
		err := g.runInTurn()
		if e, ok := errors.AsType[*treesum.Error](err); !ok || e.Peer != g.desc.Peers[2] || !errors.Is(err, treesum.ErrNaN) {
			t.Errorf("with compression %v, the error is %#v", format, err)
		}
	}
}
