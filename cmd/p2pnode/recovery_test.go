package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestASiteThatMissedTheEndGetsTheModelFromTheHub(t *testing.T) {
	t.Parallel()
	hub, dir := proctest.Start(t), t.TempDir()
	model := func(i int) string { return filepath.Join(dir, fmt.Sprint(i, ".safetensors")) }
	site := func(i int) *proctest.Process {
		return proctest.Spawn(t, "--dir", filepath.Join(dir, fmt.Sprint(i)), "--bootstrap", hub.Addr(), "--data", savedBytes(t, []byte(siteTable(i))),
			"--label", "diagnosis", "--peers", "3", "--rounds", "200", "-o", model(i))
	}
	sites := []*proctest.Process{site(0), site(1), site(2)}
	sites[2].Await("round=2")
	_ = sites[2].Kill()
	sites[0].Output()
	sites[1].Output()
	if jobs := hub.Status().Jobs; len(jobs) != 1 || jobs[0].State != "finished" || jobs[0].Round != 200 {
		t.Fatalf("after the sites have gone, the hub has %+v", jobs)
	}

	wantWords(t, site(2).Output(), "ended at round 200")
	if !bytes.Equal(bytesOf(t, model(2)), bytesOf(t, model(0))) {
		t.Error("the site that came back wrote another model")
	}
	proctest.Eventually(t, "the hub has let go of the model", func() bool {
		kept, _ := filepath.Glob(filepath.Join(hub.Dir, "jobs", "*"))
		return len(kept) == 0
	})
}

func TestBothSitesKeepSayingWhoWasRefusedAndWhy(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 2, asMesh)
	first := startAverage(t, peers[0], "j", savedModel(t, f32s(1)), 1)
	proctest.Eventually(t, "the first site waits", func() bool { return len(peers[1].Status().Jobs) > 0 })
	wantExit(t, startAverage(t, peers[1], "j", savedModel(t, f32s(1, 2)), 1).Process, 1, "F32[2]", "F32[1]")

	reason := peers[1].ID.String() + ` was refused: mismatch: tensor "w" is F32[2]`
	says := func(p *proctest.Peer) bool {
		jobs := p.Status().Jobs
		return len(jobs) == 1 && strings.Contains(jobs[0].Waiting, reason)
	}
	proctest.Eventually(t, "both say why", func() bool { return says(peers[0]) && says(peers[1]) })
	first.Await("was refused")
	_ = peers[1].Kill()
	proctest.Eventually(t, "the refused peer is gone", func() bool {
		members, _ := peers[0].Client.Members(t.Context())
		return len(members) == 1
	})
	if !says(peers[0]) {
		t.Fatalf("the site that waits now says %+v", peers[0].Status().Jobs)
	}

	again := proctest.Start(t, "--dir", peers[1].Dir, "--bootstrap", peers[0].Addr())
	got, _ := sameResult(t, first, startAverage(t, again, "j", savedModel(t, f32s(3)), 1))
	wantTensors(t, got, f32s(2))
}

func TestDamageToAllFilesOfTheNewestRoundCostsThatRoundAlone(t *testing.T) {
	t.Parallel()
	peers := startStatic(t, 2, asMesh)
	round := func(value float32) manifestJSON {
		in := savedModel(t, f32s(value))
		_, m := sameResult(t, startAverage(t, peers[0], "j", in, 1), startAverage(t, peers[1], "j", in, 1))
		return m
	}
	var rounds []manifestJSON
	for value := range 5 {
		rounds = append(rounds, round(float32(value)))
	}
	for _, p := range peers {
		_ = p.Kill()
		p.Wait()
		files, _ := filepath.Glob(filepath.Join(p.Dir, "jobs", "*", "*"))
		damaged := 0
		for _, file := range files {
			name := filepath.Base(file)
			// Key 4 of a manifest is its round.
			newest := strings.HasSuffix(name, ".manifest") && bytes.Contains(bytesOf(t, file), []byte{4, 5, 5, 0x58, 32})
			if newest || name == "state" || name == rounds[4].Hash+".safetensors" {
				if damaged++; os.WriteFile(file, []byte("damaged"), 0o600) != nil {
					t.Fatal("cannot write", file)
				}
			}
		}
		if damaged != 3 {
			t.Fatalf("%d of these were damaged: %q", damaged, files)
		}
	}

	peers[0] = proctest.Start(t, "--dir", peers[0].Dir)
	peers[1] = proctest.Start(t, "--dir", peers[1].Dir, "--bootstrap", peers[0].Addr())
	for _, p := range peers {
		if job := p.Status().Jobs[0]; job.Round != 4 || job.Hash != rounds[3].Hash {
			t.Fatalf("a peer is back at %+v", job)
		}
	}
	if m := round(9); m.Round != 5 {
		t.Fatalf("the next round is %d", m.Round)
	}
}
