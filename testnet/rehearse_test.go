package testnet

import (
	"fmt"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/internal/study"
)

func TestEachFileGetsItsListedSite(t *testing.T) {
	st := &study.Study{Size: 3, Sites: map[string]peer.ID{"basel": "1", "bern": "2", "zurich": "3"}}
	sites, err := SitesOf(st, []string{"other.csv", "basel.csv", "zurich=z.csv"})
	if got := fmt.Sprint(sites); err != nil || got != "[{bern other.csv} {basel basel.csv} {zurich z.csv}]" {
		t.Errorf("got %s, %v", got, err)
	}
}
