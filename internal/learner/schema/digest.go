package schema

import (
	"encoding/binary"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// Digests returns a hash of each column's values, by its name, which does not depend
// on how the file was saved. A column that was left out has the empty one. Sites
// store these, so the hash can never change.
func Digests(findings []Finding) map[string]string {
	digests := map[string]string{}
	for _, f := range findings {
		if key := spell.Key(f.Column); f.Role != LeftOut {
			digests[key] = strconv.FormatUint(f.digest, 16)
		} else if _, read := digests[key]; !read {
			digests[key] = ""
		}
	}
	return digests
}

func digestOf(rows int, value func(row int) uint64) uint64 {
	h := xxhash.New()
	buffer := make([]byte, 0, 4096)
	for row := range rows {
		if buffer = binary.LittleEndian.AppendUint64(buffer, value(row)); len(buffer) == cap(buffer) || row == rows-1 {
			_, _ = h.Write(buffer) // a hash never fails
			buffer = buffer[:0]
		}
	}
	return h.Sum64()
}
