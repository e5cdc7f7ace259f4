package store

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// watched notes each sync, and fails those of models while it is sick.
type watched struct {
	Folder
	sick   bool
	synced []string
}

func (w *watched) Sync(name string) error {
	if w.sick && name != "" && name != stateName {
		return syscall.EIO
	}
	w.synced = append(w.synced, name)
	return w.Folder.Sync(name)
}

func (w *watched) SyncParents() error {
	w.synced = append(w.synced, "..")
	return w.Folder.SyncParents()
}

func has(folder Folder, m *round.Manifest) bool {
	names, _ := folder.List()
	return slices.Contains(names, Blob{Model, m.Model}.name())
}

func advanceBy(t *testing.T, s *Store, rounds int) {
	t.Helper()
	for range rounds {
		if _, err := commit(s, s.History().Head()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNothingIsDeletedUntilItsSuccessorIsOnDisk(t *testing.T) {
	folder := &watched{Folder: Dir(t.TempDir())}
	s := New(folder)
	advanceBy(t, s, 1)
	if !slices.Contains(folder.synced, "..") {
		t.Fatal("the first vote was saved in a folder whose own name is not synced")
	}
	safe := s.History().Head()
	if err := s.Sync(); err != nil {
		t.Fatal(err)
	}

	advanceBy(t, s, 3)
	folder.sick = true
	if err := s.Sync(); !errors.Is(err, syscall.EIO) || s.Tidy() != nil || !has(folder, safe) {
		t.Fatalf("after a sync that gave %v, the last safe model is there: %v", err, has(folder, safe))
	}

	// The process is killed, and the next cannot know what has been synced.
	folder.sick = false
	s, found := reopen(t, folder)
	if err := errors.Join(s.Save(found), s.Tidy(), s.Sync(), s.Tidy()); err != nil || !has(folder, safe) {
		t.Fatalf("after a restart and %v, the last safe model is there: %v", err, has(folder, safe))
	}
	advanceBy(t, s, 1)
	if err := errors.Join(s.Sync(), s.Tidy()); err != nil || has(folder, safe) {
		t.Fatalf("after a later round's sync and %v, the old model is still there: %v", err, has(folder, safe))
	}
}

func TestAFileWhoseSyncFailedIsWrittenAgain(t *testing.T) {
	dir := Dir(t.TempDir())
	folder := &watched{Folder: dir}
	s := New(folder)
	advanceBy(t, s, 1)
	path := dir.Path(Blob{Manifest, s.History().Head().ID()}.name())
	before, _ := os.Stat(path)
	folder.sick = true
	failed := s.Sync()
	folder.sick = false
	err := s.Sync()
	if after, _ := os.Stat(path); failed == nil || err != nil || after == nil || os.SameFile(before, after) {
		t.Fatalf("the syncs gave %v and %v, and the second trusted the same file", failed, err)
	}
}

func spoil(t *testing.T, dir Dir, names ...string) {
	t.Helper()
	for _, name := range names {
		if err := os.WriteFile(dir.Path(name), []byte("damaged"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func TestTheRoundBeforeOutlastsAllFilesOfTheNewest(t *testing.T) {
	for _, votes := range []string{"whole", "damaged", "missing, as in the first release"} {
		dir := Dir(t.TempDir())
		s := New(dir)
		head, _ := commitMany(s, 6)
		mustClose(t, s)
		spoil(t, dir, stateName, Blob{Manifest, head.ID()}.name(), Blob{Model, head.Model}.name())
		if votes == "damaged" {
			spoil(t, dir, votesName)
		} else if votes != "whole" {
			_ = os.Remove(dir.Path(votesName))
		}
		_, found, err := Open(dir, func(error) {})
		if err != nil || found.Job != "j" || found.History.Head().ID() != head.Parent || found.Saved.ForgotBefore <= head.Round {
			t.Errorf("with the votes %s: found %+v, %v", votes, found, err)
		}
	}
}

func TestAVoteOutlastsTheStateFile(t *testing.T) {
	dir := Dir(t.TempDir())
	s := New(dir)
	advanceBy(t, s, 2)
	old, _ := os.ReadFile(dir.Path(stateName))
	advanceBy(t, s, 2)
	c := holding(s.History())
	c.Saved.Vote.Promised, c.Saved.Left = round.Ballot{Attempt: 5, Proposer: trainer}, true
	if err := errors.Join(s.Save(c), os.WriteFile(dir.Path(stateName), old, 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, found := reopen(t, dir); found.History.Head().Round != 1 || found.Saved.ForgotBefore != 5 || !found.Saved.Left {
		t.Fatalf("a peer that promised in round 4, and left, finds %+v", found.Saved)
	}
}

func TestAVoteOnAShorterHistoryIsNotTakenForPast(t *testing.T) {
	dir := Dir(t.TempDir())
	s := New(dir)
	advanceBy(t, s, 6)
	longer, _ := os.ReadFile(dir.Path(stateName))
	other := *s.History()[2]
	other.Samples++
	c := holding(append(s.History()[:2:2], other.Seal(other.Model)))
	c.Saved.Vote.Promised = round.Ballot{Attempt: 2, Proposer: trainer}
	if err := errors.Join(s.Save(c), os.WriteFile(dir.Path(stateName), longer, 0o600)); err != nil {
		t.Fatal(err)
	}
	if _, found := reopen(t, dir); found.Saved.ForgotBefore != 4 {
		t.Fatalf("a peer that promised in round 3 of another history finds %+v", found.Saved)
	}
}

func TestDamageToTheRoundBeforeDoesNotPromoteAVote(t *testing.T) {
	dir := Dir(t.TempDir())
	s := New(dir)
	vote, _ := commitMany(s, 3)
	spoil(t, dir, stateName, votesName, Blob{Manifest, vote.Parent}.name(), Blob{Model, vote.Base}.name())
	if _, found, err := Open(dir, func(error) {}); err != nil || found.History.Head().ID() == vote.ID() {
		t.Fatalf("a round that nothing shows to be committed is the head, or: %v", err)
	}
}
