package weights_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/weights"
)

// allocated counts for the whole process, so its callers must not be parallel.
func allocated(do func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// promising is a body whose Content-Length is not kept.
type promising struct {
	io.Reader
	length int
}

func (p promising) Len() int { return p.length }

func TestMemoryFollowsTheBytesThatCame(t *testing.T) {
	for _, c := range []struct{ claimed, sent int }{{15 << 20, 0}, {500 << 20, 0}, {500 << 20, 10 << 20}} {
		header := fmt.Sprintf(`{"w":{"dtype":"U8","shape":[%d],"data_offsets":[0,%[1]d]}}`, c.claimed)
		body := append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), make([]byte, c.sent)...)
		for _, r := range []io.Reader{io.MultiReader(bytes.NewReader(body)), promising{bytes.NewReader(body), 2 * c.claimed}} {
			var err error
			took := allocated(func() { _, err = weights.Read(r) })
			if err == nil || !strings.Contains(err.Error(), `ends within tensor "w"`) || took > c.sent+1<<20 {
				t.Errorf("%d of %d bytes from a %T took %d bytes of memory, and gave %v", c.sent, c.claimed, r, took, err)
			}
		}
	}
}

func TestAnHonestStreamTakesLittleMoreThanItsSize(t *testing.T) {
	const size = 40 << 20
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	want := &weights.Model{Tensors: map[string]weights.Tensor{"a": weights.Of(data[:300_001]), "b": weights.Of(data[300_001:])}}
	var file bytes.Buffer
	_, _ = want.WriteTo(&file)

	var got *weights.Model
	var err error
	took := allocated(func() { got, err = weights.Read(io.MultiReader(&file)) })
	if err != nil || got.Hash() != want.Hash() || took > size*11/10 {
		t.Errorf("a model of %d bytes took %d, and gave %v", size, took, err)
	}
}
