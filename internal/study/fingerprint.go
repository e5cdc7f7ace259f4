package study

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Fingerprint stands for a list of sites, in six groups of five digits to read aloud. That
// is about 100 bits, since whoever hands two people different lists may choose both.
func Fingerprint(sites map[string]peer.ID) string {
	h := sha256.New()
	fmt.Fprintln(h, "p2pnode sites 1")
	for _, name := range slices.Sorted(maps.Keys(sites)) {
		fmt.Fprintf(h, "%s: %s\n", name, sites[name])
	}
	var groups []string
	for five := range slices.Chunk(h.Sum(nil)[:30], 5) {
		groups = append(groups, fmt.Sprintf("%05d", binary.BigEndian.Uint64(append(make([]byte, 3), five...))%100_000))
	}
	return strings.Join(groups, " ")
}
