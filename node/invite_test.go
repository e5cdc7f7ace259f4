package node_test

import (
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func invite(t *testing.T, by *node.Node, name string, o node.InviteOptions) string {
	t.Helper()
	line, err := by.Invite(name, o)
	must(t, err)
	return line
}

// launch starts a node that may be put out, and so close with an error.
func launch(t *testing.T, cfg node.Config) *node.Node {
	t.Helper()
	n, err := node.New(t.Context(), cfg)
	must(t, err)
	t.Cleanup(func() { n.Close() })
	return n
}

// join invites a site, and returns once it is a neighbor.
func join(t *testing.T, by *node.Node, name string, o node.InviteOptions, cfg node.Config) *node.Node {
	t.Helper()
	cfg.Invite = invite(t, by, name, o)
	n := launch(t, cfg)
	nettest.Eventually(t, name+" to join", func() bool { return linked(n, by) && linked(by, n) })
	return n
}

func linked(a, b *node.Node) bool { return slices.Contains(a.Neighbors(), b.ID()) }

func wantOut(t *testing.T, n *node.Node, reason ...string) {
	t.Helper()
	receive(t, "the peer to stop", n.Done())
	if wantError(t, n.Close(), reason...); !errors.Is(n.Close(), node.ErrRefused) {
		t.Errorf("got %v, want ErrRefused", n.Close())
	}
}

func revoke(t *testing.T, by *node.Node, site string, want ...string) {
	t.Helper()
	if out, err := by.Revoke(site); err != nil || !slices.Equal(out, want) {
		t.Fatalf("revoking %s put out %q, %v; want %q", site, out, err, want)
	}
}

var site, secondHub = node.InviteOptions{}, node.InviteOptions{MayInvite: true}

func TestInvitedSitesAdmitEachOtherAndNoOneElseWithTheHubDown(t *testing.T) {
	t.Parallel()
	hub := launch(t, node.Config{InvitedOnly: true, Network: "heart"})
	dirs := []string{t.TempDir(), t.TempDir()}
	for i, name := range []string{"bern", "zurich"} {
		must(t, join(t, hub, name, site, node.Config{Dir: dirs[i], Static: true}).Close())
	}
	wantError(t, launch(t, node.Config{Network: "heart"}).Connect(nettest.Context(t), hub.Addrs()[0]), "admits no others", "`invite`")
	must(t, hub.Close())

	bern, zurich := launch(t, node.Config{Dir: dirs[0]}), launch(t, node.Config{Dir: dirs[1]})
	nettest.Connect(t, bern, zurich)
	if name := bern.Names()[zurich.ID()]; name != "zurich" {
		t.Errorf("the site is called %q", name)
	}

	// A credential is of no use with another key, nor is one of another consortium.
	stolen := t.TempDir()
	ledger, err := os.ReadFile(filepath.Join(dirs[1], "consortium.json"))
	must(t, errors.Join(err, os.WriteFile(filepath.Join(stolen, "consortium.json"), ledger, 0o600)))
	foreign := join(t, launch(t, node.Config{InvitedOnly: true, Network: "heart"}), "zurich", site, node.Config{})
	for _, n := range []*node.Node{launch(t, node.Config{Dir: stolen}), foreign} {
		wantError(t, n.Connect(nettest.Context(t), bern.Addrs()[0]), "admits no others")
	}
}

func TestABadInvitationIsRefusedWithItsReasonAtBothEnds(t *testing.T) {
	t.Parallel()
	var hubLog journal
	cfg := node.Config{InvitedOnly: true, Dir: t.TempDir(), Logger: hubLog.logger()}
	hub := launch(t, cfg)
	used := invite(t, hub, "used", site)
	first := launch(t, node.Config{Invite: used})
	nettest.Eventually(t, "the first to join", func() bool { return linked(first, hub) })
	expired := invite(t, hub, "expired", node.InviteOptions{Expires: time.Nanosecond})
	expiry := time.Now().Add(time.Second) // it is rounded up
	revoked, replaced := invite(t, hub, "revoked", site), invite(t, hub, "replaced", site)
	revoke(t, hub, "revoked", "revoked")
	good := invite(t, hub, "replaced", site)

	// All of that outlasts a restart.
	must(t, hub.Close())
	hub = launch(t, cfg)
	nettest.Eventually(t, "the expiry", func() bool { return time.Now().After(expiry) })
	for line, reason := range map[string]string{
		used: "for used has been used already", expired: "for expired expired on",
		revoked: "for revoked has been revoked", replaced: "for replaced has been revoked, or replaced",
	} {
		var log journal
		dir := t.TempDir()
		wantOut(t, launch(t, node.Config{Invite: line, Dir: dir, Logger: log.logger()}), reason)
		log.await(t, reason)
		hubLog.await(t, "could not join", reason)
		if _, err := os.Stat(filepath.Join(dir, "consortium.json")); err == nil || strings.Contains(log.String()+hubLog.String(), line[40:]) {
			t.Error("a refused invitation has left its mark on the folder, or is in a log")
		}
	}

	prefix, digits, _ := strings.Cut(good, ":")
	raw, err := base64.RawURLEncoding.DecodeString(digits)
	must(t, err)
	altered := base64.RawURLEncoding.EncodeToString([]byte(strings.Replace(string(raw), "replaced", "director", 1)))
	for _, line := range []string{prefix + ":" + altered, good[:len(good)-9]} {
		_, err = node.New(t.Context(), node.Config{Invite: line})
		if wantError(t, err, "has been altered"); !errors.Is(err, node.ErrRefused) {
			t.Errorf("got %v, want ErrRefused", err)
		}
	}
	hubLog.await(t, "could not join", "has been altered")

	last := launch(t, node.Config{Invite: good})
	nettest.Eventually(t, "the good invitation to be good still", func() bool { return linked(last, hub) })
}

func TestOfThoseThatRaceForAnInvitationOneGetsIn(t *testing.T) {
	t.Parallel()
	hub := launch(t, node.Config{InvitedOnly: true, Dir: t.TempDir()})
	hub2 := join(t, hub, "hub2", secondHub, node.Config{})
	line, racers := invite(t, hub, "zurich", site), make([]*node.Node, 6)
	var started sync.WaitGroup
	for i := range racers {
		started.Go(func() {
			racers[i] = launch(t, node.Config{Invite: line, Bootstrap: []string{hub2.Addrs()[0].String()}})
		})
	}
	started.Wait()
	running := func() []*node.Node {
		return slices.DeleteFunc(slices.Clone(racers), func(n *node.Node) bool {
			select {
			case <-n.Done():
				wantError(t, n.Close(), "used already")
				return true
			default:
				return false
			}
		})
	}
	nettest.Eventually(t, "all but one to be refused", func() bool { return len(running()) == 1 })
	nettest.Converge(t, append(running(), hub, hub2), 3)
}

func TestARevocationReachesAPeerThatWasAway(t *testing.T) {
	t.Parallel()
	hub := launch(t, node.Config{InvitedOnly: true, Static: true})
	awayCfg, badCfg := node.Config{Dir: t.TempDir(), Static: true}, node.Config{Dir: t.TempDir(), Static: true}
	must(t, join(t, hub, "away", site, awayCfg).Close())
	here, bad := join(t, hub, "here", site, node.Config{Static: true}), join(t, hub, "bad", site, badCfg)
	nettest.Connect(t, bad, here)
	_, err := here.Revoke("bad")
	wantError(t, err, "no right")

	events := record(here)
	revoke(t, hub, "bad", "bad")
	wantOut(t, bad, "bad has been revoked")
	events.await(t, node.NeighborDown, bad.ID())
	wantOut(t, launch(t, badCfg), "bad has been revoked")
	again := badCfg
	again.Invite = invite(t, hub, "bad", site)
	wantOut(t, launch(t, again), "new `dir`")
	must(t, hub.Close())

	// With no hub, only another member can tell the peer that was away.
	away := launch(t, awayCfg)
	bad = launch(t, badCfg)
	wantError(t, bad.Connect(nettest.Context(t), here.Addrs()[0]), "bad has been revoked")
	nettest.Connect(t, bad, away)
	nettest.Connect(t, away, here)
	if linked(away, bad) {
		t.Error("the peer has a link to one that knows, and still one to the revoked site")
	}
	must(t, errors.Join(away.Close(), here.Close()))
	wantError(t, bad.Connect(nettest.Context(t), launch(t, awayCfg).Addrs()[0]), "bad has been revoked")
}

func TestASecondHubInvitesUntilItIsRevoked(t *testing.T) {
	t.Parallel()
	cfg := node.Config{InvitedOnly: true, Dir: t.TempDir()}
	hub := launch(t, cfg)
	hub2 := join(t, hub, "hub2", secondHub, node.Config{})
	stays, goneCfg := join(t, hub, "stays", site, node.Config{}), node.Config{Dir: t.TempDir()}
	gone := join(t, hub, "gone", site, goneCfg)
	nettest.Converge(t, []*node.Node{hub, hub2, stays, gone}, 6)
	must(t, hub.Close())

	_, err := hub2.Invite("hub3", secondHub)
	wantError(t, err, "can give the right")
	_, err = hub2.Invite("Stays", site)
	wantError(t, err, "in already")
	_, err = stays.Invite("friend", site)
	wantError(t, err, "no right")
	lateCfg := node.Config{Dir: t.TempDir()}
	late := join(t, hub2, "late", site, lateCfg)
	revoke(t, hub2, "gone", "gone")
	wantOut(t, gone, "revoked by "+hub2.ID().String())

	hub = launch(t, cfg)
	nettest.Converge(t, []*node.Node{hub, hub2, stays, late}, 6)
	revoke(t, hub, "hub2", "hub2", "late")
	wantOut(t, hub2, "hub2 has been revoked")
	wantOut(t, late, "late was invited by hub2, which has been revoked")
	wantOut(t, launch(t, goneCfg), "gone has been revoked")
	late = join(t, hub, "late", site, lateCfg)
	nettest.Converge(t, []*node.Node{hub, stays, late}, 3)
}

func TestInvitationsWorkBesideAKeyAndAList(t *testing.T) {
	t.Parallel()
	key, list := newKey(t), filepath.Join(t.TempDir(), "allow")
	keyed := launch(t, node.Config{NetworkKey: key})
	must(t, os.WriteFile(list, []byte(keyed.ID().String()), 0o600))
	hub := launch(t, node.Config{NetworkKey: key, Allow: list})
	nettest.Connect(t, keyed, hub)
	hub2 := join(t, hub, "hub2", secondHub, node.Config{})
	far := join(t, hub2, "far", site, node.Config{})
	nettest.Converge(t, []*node.Node{keyed, hub, hub2, far}, 3)
	wantError(t, far.Connect(nettest.Context(t), hub.Addrs()[0]), "`allow` file")
	wantError(t, hub2.Connect(nettest.Context(t), keyed.Addrs()[0]), "only one of the two peers has an invitation")
}

func TestAnInvitedSiteIsShownByTheNameThatRevokesIt(t *testing.T) {
	hub := nettest.Start(t, node.Config{InvitedOnly: true})
	basel := join(t, hub, "basel", site, node.Config{Name: "zurich"})
	nettest.Eventually(t, "the hub knows basel", func() bool { return hub.Names()[basel.ID()] != "" })
	if shown := hub.Names()[basel.ID()]; shown != "basel" {
		t.Errorf("it is shown as %q", shown)
	}
}
