package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// newSites makes a folder for each name, and returns those and the list for a study file.
func newSites(t *testing.T, names ...string) (dirs []string, list string) {
	list = "sites:\n"
	for _, name := range names {
		dirs = append(dirs, filepath.Join(t.TempDir(), name))
		list += fmt.Sprintf("  %s: %s", name, proctest.Run(t, "id", "--dir", dirs[len(dirs)-1]))
	}
	return dirs, list
}

func savedStudy(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "study.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestSitesGoByTheirNames(t *testing.T) {
	t.Parallel()
	dirs, list := newSites(t, "basel", "bern", "zurich")
	study, in := savedStudy(t, "name: heart\n"+list), savedModel(t, f32s(1))
	average := func(p *proctest.Peer, flags ...string) averaging {
		out := filepath.Join(t.TempDir(), "out")
		return averaging{p.Verb("average", append([]string{"--json", "--study", study, "--samples=1", in, "-o", out}, flags...)...), out}
	}
	hub := proctest.Start(t, "--static", "--name=hub", "--log-format=json")
	var sites []*proctest.Peer
	for _, dir := range dirs {
		sites = append(sites, proctest.Start(t, "--static", "--dir", dir, "--bootstrap", hub.Addr()))
	}
	basel, zurich := sites[0], sites[2]
	if got := proctest.Run(t, "id", "--dir", basel.Dir); got != basel.ID.String()+"\n" {
		t.Errorf("a running peer's ID is printed as %q", got)
	}

	runs := []averaging{average(basel), average(sites[1])}
	basel.Await("2 of 3 have joined; not yet here: zurich")
	_, manifest := sameResult(t, append(runs, average(zurich))...)
	if manifest.Job != "heart" || len(manifest.Contributors) != 3 {
		t.Errorf("the manifest is %+v", manifest)
	}
	wantExit(t, average(basel, "--timeout=1s").Process, exitFailed, "waiting for updates: 1 of 3", "bern", "zurich")
	proctest.Eventually(t, "the hub knows the sites by name", func() bool {
		return strings.Contains(hub.Verb("history", "--job=heart").Output(), "3: basel, bern, zurich")
	})
	wantWords(t, basel.Verb("status").Output(), basel.ID.String(), "basel\n", "hub (unlisted): dialed at")
	wantWords(t, basel.Verb("call", "zurich", "ping", "--json").Output(), zurich.ID.String())

	impostor := proctest.Start(t, "--static", "--name=zurich", "--bootstrap", hub.Addr())
	wantExit(t, average(impostor).Process, exitUsage, impostor.ID.String(), "is not among them")
	var peers string
	proctest.Eventually(t, "basel sees the impostor", func() bool {
		peers = basel.Verb("peers").Output()
		return strings.Contains(peers, impostor.ID.String())
	})
	if wantWords(t, peers, zurich.ID.String()+"  zurich"); strings.Count(peers, "zurich") != 1 {
		t.Errorf("another peer passes for zurich:\n%s", peers)
	}
	wantExit(t, proctest.Spawn(t, "--dir", t.TempDir(), "--study", study, "--name=zurich"), exitUsage, `gives the name "zurich" to `+zurich.ID.String())
	wantExit(t, proctest.Spawn(t, "--dir", basel.Dir, "--study", study, "--name=bern"), exitUsage, `as "basel"`)
	wantExit(t, proctest.Spawn(t, "--name=<b>"), exitUsage, "--name", "must start with a letter")

	t.Log("after a restart, the job's own list names a site that is away")
	for _, p := range []*proctest.Peer{basel, sites[1]} {
		_ = p.Kill()
		p.Wait()
	}
	hub.Await(`"peer":"` + basel.ID.String() + `","peer_name":"basel"`)
	basel = proctest.Start(t, "--static", "--dir", basel.Dir)
	wantWords(t, basel.Verb("history", "--job=heart").Output(), "3: basel, bern, zurich")
}

func TestSitesAreAllToldWhereTheirStudiesDiffer(t *testing.T) {
	t.Parallel()
	dirs, list := newSites(t, "basel", "bern", "zurich")
	sites := []*proctest.Peer{proctest.Start(t, "--dir", dirs[0])}
	for _, dir := range dirs[1:] {
		sites = append(sites, proctest.Start(t, "--dir", dir, "--bootstrap", sites[0].Addr()))
	}
	start := func(job string, studies ...string) (runs []averaging) {
		for i, text := range studies {
			runs = append(runs, startAverage(t, sites[i], job, savedModel(t, f32s(1)), 1, "--study", savedStudy(t, text)))
		}
		return runs
	}
	// Basel does not count zurich, so it may never be outvoted.
	mistaken := strings.Replace(list, sites[2].ID.String()+"\n", proctest.Run(t, "id"), 1)
	for _, run := range start("list", mistaken, list, list) {
		run.Await(`the ID of site "zurich" is`)
	}
	runs := start("count", list+"min-count: 3\n", "# ours\r\nmin-count: '3'\r\n"+list, list+"min-count: 5\n")
	wantExit(t, runs[2].Process, exitFailed, `"min-count" in the study file is "5" on zurich (here) but "3" on b`)
	for _, run := range runs[:2] {
		run.Await(`"min-count" in the study file is`)
	}
}
