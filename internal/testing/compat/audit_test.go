//go:build compat

package compat

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestAnAuditSaysWhatTheReleaseDidNotSign(t *testing.T) {
	t.Parallel()
	hub, dirs := current.start(t), map[version]string{release: t.TempDir(), current: t.TempDir()}
	var sites []*proctest.Process
	for v, dir := range dirs {
		sites = append(sites, v.spawn(t, "--dir", dir, "--bootstrap", hub.Addr(), "--job=j", "--rounds=3", "--hidden=0", "-o", filepath.Join(dir, "model")))
	}
	for _, site := range sites {
		site.Output()
	}
	if string(readFile(t, dirs[release], "model")) != string(readFile(t, dirs[current], "model")) {
		t.Error("the two versions have written different files")
	}
	for v, words := range map[version][]string{
		current: {"NOT SIGNED: rounds 0 to 3", "a release that does not sign", "offer "},
		release: {"NOT SIGNED: rounds 0 to 3", "An earlier release stored them", "no record of what this site sent in 3 of its rounds"},
	} {
		report := current.run(t, "audit", "--dir", dirs[v], "--job=j", "--model", filepath.Join(dirs[v], "model"))
		for _, want := range append(words, "result of round 3", "not every round is signed") {
			if !strings.Contains(report, want) {
				t.Errorf("the audit of a %s site lacks %q:\n%s", v, want, report)
			}
		}
	}
	if history := decode[[]manifest](t, []byte(current.run(t, "history", "--dir", dirs[release], "--job=j", "--json"))); len(history) != 4 {
		t.Errorf("the history in the release's folder is %+v", history)
	}
}
