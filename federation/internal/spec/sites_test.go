package spec

import (
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/test"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/weights"
)

func TestSitesArePartOfTheSpec(t *testing.T) {
	with := func(sites map[string]peer.ID) *Spec {
		var mode Mode
		mode.SetSites(sites)
		s, err := New(&weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{0})}}, nil, nil, mode)
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	a, b, c := test.RandPeerIDFatal(t), test.RandPeerIDFatal(t), test.RandPeerIDFatal(t)
	listed, open := with(map[string]peer.ID{"a": a, "b": b}), with(nil)
	if m := listed.Method(); !m.Admits(a) || !m.Admits(b) || m.Admits(c) || m.Needs != round.Secure || listed.SiteNames()[b] != "b" {
		t.Errorf("the method is %+v", m)
	}
	if m := open.Method(); !m.Admits(c) || m.Needs != round.Basic {
		t.Errorf("without sites, the method is %+v", m)
	}
	if err := listed.Diff(with(map[string]peer.ID{"a": a, "b": c}), "here", "there"); err == nil || !strings.Contains(err.Error(), `the ID of site "b" is`) {
		t.Errorf("got %v", err)
	}
}
