package consortium

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"github.com/rs/zerolog"
	"google.golang.org/protobuf/proto"

	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/wire"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newPeer(t *testing.T, path string, inv *Invitation) *Ledger {
	dir := must(peerdir.Open(path))
	t.Cleanup(func() { dir.Close() })
	return must(Open(dir, must(Read(path)), inv, zerolog.Nop()))
}

func terms(name string, mayInvite bool) Terms {
	addrs := []multiaddr.Multiaddr{multiaddr.StringCast("/dns4/hub.example/tcp/443/tls/ws")}
	return Terms{Name: name, Network: DefaultNetwork, Addrs: addrs, Expires: time.Now().Add(time.Hour), MayInvite: mayInvite}
}

func invite(by *Ledger, name string, mayInvite bool) *Invitation {
	return must(Parse(must(by.Invite(terms(name, mayInvite)))))
}

func admit(t *testing.T, by *Ledger, name string, mayInvite bool) *Ledger {
	t.Helper()
	inv := invite(by, name, mayInvite)
	l := newPeer(t, "", inv)
	if err := by.Redeem(inv.signed, l.self, false); err != nil {
		t.Fatal(err)
	}
	l.Merge(by.View().Entries)
	return l
}

func admitted(v *View) (names []string) {
	for _, s := range v.Admitted() {
		names = append(names, s.Name)
	}
	return names
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got %v, want an error with %q", err, part)
	}
}

func TestNoChangeOfAnInvitationPasses(t *testing.T) {
	hub := newPeer(t, "", nil)
	line, site := must(hub.Invite(terms("zurich", false))), newPeer(t, "", nil).self
	for i := range line {
		for _, other := range []string{"", "A", "_"} {
			changed := line[:i] + other + line[i+1:]
			if inv, err := Parse(changed); err == nil && changed != line && (!inv.Altered || !errors.Is(hub.Redeem(inv.signed, site, false), ErrAltered)) {
				t.Fatalf("%q in place of character %d goes unnoticed", other, i)
			}
		}
	}
	mailed := "> " + line[:70] + "\r\n> " + line[70:] + "\u00a0\r\n"
	if err := hub.Redeem(must(Parse(mailed)).signed, site, false); err != nil {
		t.Error(err)
	}
}

func TestAnInvitationIsUsedOnce(t *testing.T) {
	hub := newPeer(t, t.TempDir(), nil)
	hub2, inv := admit(t, hub, "hub2", true), invite(hub, "zurich", false)
	twin := invite(hub2, "zurich", false)
	if err := hub.Redeem(inv.signed, newPeer(t, "", nil).self, true); err != nil {
		t.Fatal(err)
	}
	var winners atomic.Int32
	var race sync.WaitGroup
	for i := range 32 {
		p := newPeer(t, "", nil).self
		race.Go(func() {
			if at := []*Ledger{hub, hub2}[i%2]; errors.Join(at.Redeem(inv.signed, p, false), at.Redeem(inv.signed, p, false)) == nil {
				winners.Add(1)
			}
		})
	}
	if race.Wait(); winners.Load() != 1 || len(must(Read(hub.dir.Path)).Sites) != 2 {
		t.Errorf("%d got in, and the disk has %v", winners.Load(), admitted(must(Read(hub.dir.Path))))
	}

	// Nor does a second invitation of that name bring a revoked site back.
	must(hub.Revoke("zurich"))
	hub2.Merge(hub.View().Entries)
	wantError(t, hub2.Redeem(twin.signed, newPeer(t, "", nil).self, false), "void")
}

func TestNobodyGetsInWhileTheDiskFails(t *testing.T) {
	dir := t.TempDir()
	hub := newPeer(t, dir, nil)
	inv, site, path := invite(hub, "zurich", false), newPeer(t, "", nil).self, filepath.Join(dir, fileName)
	if err := errors.Join(os.Remove(path), os.Mkdir(path, 0o700)); err != nil {
		t.Fatal(err)
	}
	if wantError(t, hub.Redeem(inv.signed, site, false), "cannot write"); hub.View().Admits(site) {
		t.Error("a credential counts that is not on disk")
	}
	if err := errors.Join(os.Remove(path), hub.Redeem(inv.signed, site, false)); err != nil {
		t.Error(err)
	}
}

func TestOnlyThoseWithTheRightAreBelieved(t *testing.T) {
	hub := newPeer(t, "", nil)
	hub2, hub3, site := admit(t, hub, "hub2", true), admit(t, hub, "hub3", true), admit(t, hub, "site", false)
	stranger := newPeer(t, "", nil)
	signed := func(by *Ledger, founder, issuer peer.ID, e *wire.LedgerEntry) *wire.Signed {
		e.Version, e.Founder, e.Issuer = entryVersion, []byte(founder), []byte(issuer)
		return must(wire.Sign(by.dir.Key, e))
	}
	credential := func(mayInvite bool) *wire.LedgerEntry {
		return &wire.LedgerEntry{Kind: &wire.LedgerEntry_Credential_{Credential: &wire.LedgerEntry_Credential{Peer: []byte(stranger.self), Name: "x", MayInvite: mayInvite}}}
	}
	revocation := func(p peer.ID) *wire.LedgerEntry {
		return &wire.LedgerEntry{Kind: &wire.LedgerEntry_Revocation_{Revocation: &wire.LedgerEntry_Revocation{Peers: [][]byte{[]byte(p)}}}}
	}
	check := func(what string, e *wire.Signed, want ...string) {
		t.Helper()
		hub.Merge([]*wire.Signed{e})
		if got := admitted(hub.View()); !slices.Equal(got, want) || hub.View().Out(hub.self) != nil {
			t.Fatalf("after %s, those in are %q", what, got)
		}
	}
	for what, e := range map[string]*wire.Signed{
		"a site's credential":            signed(site, hub.self, site.self, credential(false)),
		"a site's revocation":            signed(site, hub.self, site.self, revocation(site.self)),
		"a forgery":                      signed(site, hub.self, hub.self, credential(false)),
		"one for another consortium":     signed(hub2, stranger.self, hub2.self, credential(false)),
		"an inviter's inviter":           signed(hub2, hub.self, hub2.self, credential(true)),
		"an inviter revokes another":     signed(hub2, hub.self, hub2.self, revocation(hub3.self)),
		"an inviter revokes the founder": signed(hub2, hub.self, hub2.self, revocation(hub.self)),
	} {
		check(what, e, "hub2", "hub3", "site")
	}

	// An inviter that fills its room cannot keep its own revocation out, and is then not heard.
	for range inviterBytes / 150 {
		check("filling", signed(hub3, hub.self, hub3.self, revocation(newPeer(t, "", nil).self)), "hub2", "hub3", "site")
	}
	if used := hub.View().used[hub3.self]; used > inviterBytes || used < inviterBytes-256 {
		t.Errorf("it has used %d bytes", used)
	}
	must(hub.Revoke("hub3"))
	must(hub.Revoke("hub2"))
	check("a revoked inviter's credential", signed(hub2, hub.self, hub2.self, credential(false)), "site")
	check("a revoked inviter's revocation", signed(hub2, hub.self, hub2.self, revocation(site.self)), "site")
}

// Hubs act while they hear of one another only now and then.
func TestAllAgreeOnceTheyHaveMet(t *testing.T) {
	for seed := range uint64(10) {
		random, founder := rand.New(rand.NewPCG(seed, 0)), newPeer(t, "", nil)
		hubs := []*Ledger{founder, admit(t, founder, "s0", true), admit(t, founder, "s1", true)}
		heardOut := map[peer.ID]bool{}
		for step := range 30 {
			switch at := hubs[random.IntN(3)]; {
			case random.IntN(3) == 0:
				at.Merge(hubs[random.IntN(3)].View().Entries)
			case random.IntN(2) == 0:
				_, _ = at.Revoke(fmt.Sprint("s", random.IntN(step+2)))
			case at.View().MayInvite(at.self):
				admit(t, at, fmt.Sprint("s", step+2), false)
			}
			for _, s := range founder.View().Sites {
				out := founder.View().Out(s.ID) != nil
				if heardOut[s.ID] && !out {
					t.Fatalf("seed %d: %s is back in", seed, s.Name)
				}
				heardOut[s.ID] = out
			}
		}
		for _, at := range hubs {
			for _, i := range random.Perm(3) {
				at.Merge(hubs[i].View().Entries)
			}
		}
		for _, at := range hubs {
			if got, want := admitted(at.View()), admitted(founder.View()); !reflect.DeepEqual(got, want) {
				t.Errorf("seed %d: one has %q in, and the founder %q", seed, got, want)
			}
		}
	}
}

func TestAFullLedgerFitsAHandshake(t *testing.T) {
	digest := &wire.Digest{Entries: slices.Repeat([]*wire.Digest_Entry{{Peer: make([]byte, 38), Epoch: 1 << 41, Version: 1 << 20}}, wire.MaxMembers)}
	const leastEntry, framing = 150, 3
	entries := founderBytes + maxInviters*inviterBytes
	if size := proto.Size(digest) + entries + entries/leastEntry*framing; size > wire.MaxFrame {
		t.Errorf("it takes %d bytes, and a frame holds %d", size, wire.MaxFrame)
	}
}

// The folder was written by the first release with invitations. Never rewrite it.
func TestFormat1StillOpens(t *testing.T) {
	v := must(Read("testdata/format-1"))
	if got := admitted(v); !slices.Equal(got, []string{"bern", "hub2"}) || len(v.Sites) != 3 || v.Pending[0].Name != "geneva" {
		t.Errorf("it has %q in, of %d, and awaits %v", got, len(v.Sites), v.Pending)
	}
	if inv := must(Parse(string(must(os.ReadFile("testdata/format-1/geneva.invite"))))); inv.Altered || !slices.Equal(inv.serial, v.Pending[0].Serial) {
		t.Errorf("the invitation reads as %+v", inv)
	}

	dir, text := t.TempDir(), string(must(os.ReadFile("testdata/format-1/"+fileName)))
	for changed, want := range map[string]string{
		strings.Replace(text, `"format": 1`, `"format": 2`, 1):   "upgrade",
		strings.Replace(text, `"body": "CAE`, `"body": "CAI`, 1): "damaged",
		text[:len(text)/2]: "damaged",
	} {
		_, err := Read(dir + must("", os.WriteFile(filepath.Join(dir, fileName), []byte(changed), 0o600)))
		wantError(t, err, want)
	}
}
