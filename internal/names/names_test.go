package names

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

func newID(t *testing.T) peer.ID {
	key, _, _ := crypto.GenerateEd25519Key(nil)
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		t.Fatal(err)
	}
	return id
}

func hear(b *Book, claims map[peer.ID]string) {
	members := map[peer.ID][]byte{}
	for id, name := range claims {
		members[id] = []byte(name)
	}
	b.Hear(maps.All(members))
}

func TestAClaimPassesForNoOtherName(t *testing.T) {
	site, other := newID(t), newID(t)
	end := func(id peer.ID) string { return id.String()[46:] }
	for _, c := range []struct {
		claim       string
		listed      bool
		site, other string
	}{
		{"hub", false, "zurich", "hub"},
		{"Zurich", false, "zurich (" + end(site) + ")", "Zurich (" + end(other) + ")"},
		{"hub", true, "zurich", "hub (unlisted)"},
		{"zurich", true, "zurich", other.String()},
		{"ＺURICH", true, "zurich", other.String()},
		{"zur\u0456ch", true, "zurich", "zur\u0456ch (unlisted)"},
		{"\x1b[2Jhub", false, "zurich", other.String()},
		{"a\u202eb", false, "zurich", other.String()},
		{"<b>", false, "zurich", other.String()},
		{"=1+1", false, "zurich", other.String()},
		{"a (b)", false, "zurich", other.String()},
		{"\xff", false, "zurich", other.String()},
		{site.String(), false, "zurich", other.String()},
	} {
		var b Book
		claims := map[peer.ID]string{site: "zurich", other: c.claim}
		if c.listed {
			claims[site] = "basel"
			b.List("j", map[peer.ID]string{site: "zurich"})
		}
		hear(&b, claims)
		if s := b.Shown(); s.Of(site) != c.site || s.Of(other) != c.other {
			t.Errorf("with the claim %q, listed %v, they are shown as %q and %q", c.claim, c.listed, s.Of(site), s.Of(other))
		}
	}
}

func TestNamesOutlastTheirPeersWithinABound(t *testing.T) {
	var b Book
	id := func(i int) peer.ID { return peer.ID(fmt.Sprint(i)) }
	for i := range maxGone + 2 {
		hear(&b, map[peer.ID]string{id(i): fmt.Sprint("site", i)})
	}
	if s := b.Shown(); len(s) != maxGone+1 || s[id(0)] != "" || s[id(1)] != "site1" {
		t.Errorf("%d names are kept, the first two being %q and %q", len(s), s[id(0)], s[id(1)])
	}
	if hear(&b, map[peer.ID]string{id(1): ""}); b.Shown()[id(1)] != "" {
		t.Error("a peer that came back with no name has its old one")
	}
}

func TestOnlyAnIDThatStandsForItsPeerIsNamed(t *testing.T) {
	a, b := newID(t), newID(t)
	err := Shown{a: "zurich"}.InError(fmt.Errorf("%w from %[2]s, %[3]s; %[2]q at /p2p/%[2]s, [%[2]s]", io.EOF, a, b))
	if want := fmt.Sprintf("EOF from zurich, %s; %q at /p2p/%[2]s, [zurich]", b, a); err.Error() != want || !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}
