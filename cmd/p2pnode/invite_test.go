package main

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/doctor"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func newInvitation(t *testing.T, hub *proctest.Peer, name string, flags ...string) api.Invitation {
	t.Helper()
	return decoded[api.Invitation](t, hub.Verb("invite", append(flags, name, "--json")...).Output())
}

func startInvited(t *testing.T, hub *proctest.Peer, name string, flags ...string) *proctest.Peer {
	t.Helper()
	site := proctest.Start(t, "--invite", newInvitation(t, hub, name, flags...).Line)
	site.Await("joined by invitation")
	return site
}

func TestABadInvitationEndsTheProgramAndIsInBothLogs(t *testing.T) {
	t.Parallel()
	hub := proctest.Start(t, "--invited-only")
	expired, revoked, used := newInvitation(t, hub, "late", "--expires=1ms"), newInvitation(t, hub, "gone"), newInvitation(t, hub, "zurich")
	wantWords(t, hub.Verb("revoke", "gone").Output(), "gone is out")
	prefix, digits, _ := strings.Cut(newInvitation(t, hub, "student").Line, ":")
	raw, err := base64.RawURLEncoding.DecodeString(digits)
	if err != nil {
		t.Fatal(err)
	}
	altered := prefix + ":" + base64.RawURLEncoding.EncodeToString([]byte(strings.Replace(string(raw), "student", "sponsor", 1)))

	var racers [2]*proctest.Process
	for i := range racers {
		racers[i] = proctest.Spawn(t, "--dir", t.TempDir(), "--invite", used.Line)
	}
	won := func(p *proctest.Process) bool { return strings.Contains(p.Stderr(), "joined by invitation") }
	proctest.Eventually(t, "one has got in, and the invitation for late has expired", func() bool {
		return (won(racers[0]) || won(racers[1])) && time.Now().After(expired.Expires)
	})
	loser := racers[0]
	if won(loser) {
		loser = racers[1]
	}
	start := func(line string) *proctest.Process { return proctest.Spawn(t, "--dir", t.TempDir(), "--invite", line) }
	for reason, site := range map[string]*proctest.Process{
		"for zurich has been used already": loser,
		"for late expired on":              start(expired.Line),
		"for gone has been revoked":        start(revoked.Line),
		"has been altered":                 start(altered),
	} {
		wantExit(t, site, exitFailed, reason)
		hub.Await(reason)
	}
	if list := decoded[siteList](t, hub.Verb("sites", "--json").Output()); len(list.Sites) != 1 || won(loser) {
		t.Errorf("those in are %v, and should be one of the two that raced", list.Sites)
	}
	wantExit(t, proctest.Spawn(t, "doctor", "--invite", used.Line), exitFailed, "cannot join")
}

func TestSitesPrintsAStudysListAndItsFingerprint(t *testing.T) {
	t.Parallel()
	hub := proctest.Start(t, "--invited-only")
	file := filepath.Join(t.TempDir(), "bern.invite")
	wantExit(t, hub.Verb("invite", "bern", "-o", file), 0, "this machine only")
	if report := decoded[doctor.Report](t, proctest.Run(t, "doctor", "--invite", file, "--json")); !report.OK || len(report.Checks) != 5 {
		t.Errorf("doctor reports %+v", report)
	}
	bern := proctest.Start(t, "--invite", file)
	bern.Await("joined by invitation")
	onlyBern := savedStudy(t, "sites: 3\ncolumns: {x: {at: {bern: {from: y}}}}\nanalyses: {t: {describe: [x]}}")
	wantWords(t, proctest.Run(t, "analyze", onlyBern, "--dir", bern.Dir, "--data", savedBytes(t, []byte("y\n1\n")), "--dry-run"), "would use 1 of")
	hub2 := startInvited(t, hub, "hub2", "--may-invite")
	odd := startInvited(t, hub2, "null")
	wantExit(t, bern.Verb("invite", "friend"), exitFailed, "no right")

	var list string
	proctest.Eventually(t, "the founder has heard of the second hub's site", func() bool {
		list = hub.Verb("sites").Output()
		return strings.Contains(list, odd.ID.String())
	})
	read := func(list string) siteList {
		return decoded[siteList](t, bern.Verb("sites", savedStudy(t, list), "--json").Output())
	}
	got := read(list)
	if len(got.Sites) != 2 || got.Sites["bern"] != bern.ID || got.Sites["null"] != odd.ID {
		t.Errorf("%s reads as %v", list, got.Sites)
	}
	wantWords(t, list, "fingerprint "+got.Fingerprint)
	if swapped := read(strings.Replace(list, odd.ID.String(), hub.ID.String(), 1)); swapped.Fingerprint == got.Fingerprint {
		t.Error("a list with another peer in a site's place has the same fingerprint")
	}

	wantWords(t, hub2.Verb("revoke", "bern").Output(), "bern is out")
	wantExit(t, bern.Process, exitFailed, "bern has been revoked")
	_ = hub2.Signal(os.Kill)
	hub2.Wait()
	wantWords(t, hub2.Verb("sites").Output(), "# revoked, bern: "+bern.ID.String())
}
