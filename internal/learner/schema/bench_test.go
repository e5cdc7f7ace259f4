package schema

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/table"
)

// BenchmarkLoad reads, describes and encodes a million rows and ten times
// that. Ratios near 10 show that time and memory are proportional to the size.
func BenchmarkLoad(b *testing.B) {
	small, large := writeRows(b, 1_000_000), writeRows(b, 10_000_000)
	var tenth, whole cost
	for b.Loop() {
		tenth.add(b, small)
		whole.add(b, large)
	}
	size := float64(b.N) * float64(must(os.Stat(large)).Size())
	b.ReportMetric(tenth.seconds/float64(b.N), "s/million")
	b.ReportMetric(size/1e6/whole.seconds, "MB/s")
	b.ReportMetric(whole.kept/size, "heap/file")
	b.ReportMetric(whole.seconds/tenth.seconds, "time-ratio")
	b.ReportMetric(whole.kept/tenth.kept, "heap-ratio")
	b.ReportMetric(whole.allocated/tenth.allocated, "alloc-ratio")
}

type cost struct{ seconds, kept, allocated float64 }

func (c *cost) add(b *testing.B, path string) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	began := time.Now()
	t := must(table.Open(path, table.Options{}))
	p, _, err := Describe(t, Options{})
	if err != nil {
		b.Fatal(err)
	}
	data, _, err := must(Merge(p)).Encode(t)
	if err != nil {
		b.Fatal(err)
	}
	c.seconds += time.Since(began).Seconds()
	runtime.GC()
	runtime.ReadMemStats(&after)
	c.kept += float64(after.HeapAlloc - before.HeapAlloc)
	c.allocated += float64(after.TotalAlloc - before.TotalAlloc)
	runtime.KeepAlive(t)
	runtime.KeepAlive(data)
}

func writeRows(b *testing.B, rows int) string {
	path := filepath.Join(b.TempDir(), "site.csv")
	f := must(os.Create(path))
	defer f.Close()
	w, rng := bufio.NewWriter(f), rand.New(rand.NewPCG(1, 1))
	fmt.Fprintln(w, "id,who,age,ward,a,b,c,d,e,f,label")
	for i := range rows {
		fmt.Fprintf(w, "%07d,P%07d,%d,ward %d", i, i, 18+rng.IntN(70), rng.IntN(30))
		for range 6 {
			fmt.Fprintf(w, ",%.4f", rng.NormFloat64()*100)
		}
		fmt.Fprintf(w, ",%s\n", pick(i, "yes", "no"))
	}
	if err := w.Flush(); err != nil {
		b.Fatal(err)
	}
	return path
}
