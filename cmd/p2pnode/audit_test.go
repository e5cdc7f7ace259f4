package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestAStudyIsAuditedAfterAllItsPeersHaveStopped(t *testing.T) {
	t.Parallel()
	hub, root, names := proctest.Start(t), t.TempDir(), []string{"bern", "zurich"}
	study := "name: heart\nsites:\n"
	for _, name := range names {
		study += fmt.Sprintf("  %s: %s", name, proctest.Run(t, "id", "--dir", filepath.Join(root, name)))
	}
	var sites []*proctest.Process
	began := time.Now().Truncate(time.Millisecond)
	for i, name := range names {
		dir := filepath.Join(root, name)
		sites = append(sites, proctest.Spawn(t, "--dir", dir, "--bootstrap", hub.Addr(), "--study", savedBytes(t, []byte(study)),
			"--data", savedBytes(t, []byte(siteTable(i)+strings.Repeat("Ada,1.5,true,clerk,Well\n", i))), "--label", "diagnosis", "--rounds", "3", "-o", dir+".model"))
	}
	for _, site := range sites {
		site.Output()
	}
	bern, fromHub := filepath.Join(root, "bern"), filepath.Join(root, "hub.model")
	hub.Verb("model", "--job=heart", "-o", fromHub).Output()
	model := bytesOf(t, bern+".model")
	if !bytes.Equal(model, bytesOf(t, fromHub)) || !bytes.Equal(model, bytesOf(t, filepath.Join(root, "zurich.model"))) || !bytes.Contains(model, []byte("zurich")) {
		t.Error("the sites and the hub do not have one file that names its contributors")
	}
	_ = hub.Signal(os.Interrupt)
	hub.Wait()

	report := strings.Join(strings.Fields(proctest.Run(t, "audit", "--dir", bern, "--job=heart", "--model", fromHub, "--entries")), " ")
	wantWords(t, report, "at the site bern", "offer any member clear 3", "samples=", "zurich 3 of 3 rounds",
		"have signed 4 of them", "result of round 3", "No fault was found.")
	// The summaries differ by a row, so whichever site starts the job fetches the other's.
	wantWords(t, report+proctest.Run(t, "audit", "--dir", filepath.Join(root, "zurich"), "--job=heart"), "table summary", "sums over the sites")
	for _, dir := range []string{bern, hub.Dir} {
		history := decoded[[]api.Round](t, proctest.Run(t, "history", "--dir", dir, "--job=heart", "--json"))
		if len(history) != 4 || history[3].Time.Before(began) || history[3].Time.After(time.Now()) {
			t.Fatalf("the history in %s is %+v", dir, history)
		}
		cmd := proctest.Command(t, "history", "--dir", dir, "--job=heart")
		cmd.Env = append(cmd.Env, "TZ=UTC")
		wantWords(t, proctest.Launch(t, cmd).Output(), "2: bern, zurich", history[3].Time.UTC().Format(time.DateTime))
	}
	wantExit(t, proctest.Spawn(t, "audit", "--dir", bern, "--job=hart"), exitFailed, `only ["heart"]`)
	wantExit(t, proctest.Spawn(t, "audit", "--dir", root, "--job=heart"), exitFailed, "no peer's folder", "--dir")
	wantExit(t, proctest.Spawn(t, "audit", "--dir", bern, "--job=heart", "--model", savedModel(t, f32s(1))), exitFailed, "not the job's result")
}
