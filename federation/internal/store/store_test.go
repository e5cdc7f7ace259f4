package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/weights"
)

const trainer = peer.ID("\x00\x03abc")

func modelOf(n int) *weights.Model {
	return &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{float32(n)})}}
}

// commit stores the round after head, as a sum and its commit would.
func commit(s *Store, head *round.Manifest) (*round.Manifest, error) {
	lease := s.Lease()
	defer lease.Release()
	sp, _ := spec.New(modelOf(0), nil, map[string]string{"lr": "0.1"}, spec.Mode{})
	specBlob, err := lease.PutBytes(Spec, sp.Encoded())
	if err != nil {
		return nil, err
	}
	draft := round.Manifest{Version: 1, Job: "j", JobID: "1", Spec: specBlob.Hash, Roster: []round.Seat{{Peer: trainer, Term: 1}}}
	if head != nil {
		draft.Round, draft.Parent, draft.Base = head.Round+1, head.ID(), head.Model
		draft.Contributors, draft.Metrics = []round.Contributor{{Peer: trainer, Offer: 9, Samples: 5}}, map[string]float64{"loss": 0.5}
	}
	model, err := lease.Put(Model, nil, func(w io.Writer) error {
		_, err := modelOf(draft.Round).WriteTo(w)
		return err
	})
	if err != nil {
		return nil, err
	}
	m := draft.Seal(model.Hash)
	if _, err := lease.PutBytes(Manifest, m.Encoded()); err != nil {
		return nil, err
	}
	if _, err := s.LoadSpec(m.Spec); err != nil {
		return nil, err
	}
	return m, s.Save(holding(s.Ancestry(m)))
}

func holding(history round.History) Contents {
	head := history.Head()
	saved := round.Saved{Head: head.ID(), Parent: head.Parent, Term: 1, Epoch: 2}
	return Contents{Job: "j", Record: round.Record{Saved: saved, History: history}, Resident: &round.Policy{Peers: 3}}
}

func mustClose(t *testing.T, s *Store) {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
}

func commitMany(s *Store, n int) (head *round.Manifest, err error) {
	for range n {
		next, err := commit(s, head)
		if err != nil {
			return head, err
		}
		head = next
	}
	return head, nil
}

func reopen(t *testing.T, folder Folder) (*Store, Contents) {
	t.Helper()
	s, found, err := Open(folder, func(err error) { t.Errorf("warning: %v", err) })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { mustClose(t, s) })
	return s, found
}

// failing lets so many operations through, and fails all after them.
type failing struct {
	Folder
	left *atomic.Int32
}

type failingDraft struct {
	Draft
	failing failing
}

func (f failing) spend() error {
	if f.left.Add(-1) < 0 {
		return syscall.ENOSPC
	}
	return nil
}

func (f failing) Create() (Draft, error) {
	if err := f.spend(); err != nil {
		return nil, err
	}
	d, err := f.Folder.Create()
	return failingDraft{d, f}, err
}

func (f failing) Overwrite(name string, data []byte, at int64) error {
	if err := f.spend(); err != nil {
		return err
	}
	return f.Folder.Overwrite(name, data, at)
}

func (d failingDraft) WriteAt(p []byte, at int64) (int, error) {
	if err := d.failing.spend(); err != nil {
		n, _ := d.Draft.WriteAt(p[:len(p)/2], at)
		return n, err
	}
	return d.Draft.WriteAt(p, at)
}

func (d failingDraft) Commit(name string) error {
	if err := d.failing.spend(); err != nil {
		return err
	}
	return d.Draft.Commit(name)
}

func TestEachFileOperationMayFail(t *testing.T) {
	for n := int32(0); ; n++ {
		dir := Dir(t.TempDir())
		folder := failing{dir, &atomic.Int32{}}
		folder.left.Store(n)
		s := New(folder)
		head, err := commitMany(s, 3)
		mustClose(t, s)
		if _, found := reopen(t, dir); found.History.Head().ID() != head.ID() {
			t.Fatalf("after %d operations: found %+v, want %+v", n, found.History.Head(), head)
		}
		if err == nil {
			if n < 20 {
				t.Fatalf("only %d operations were tried", n)
			}
			return
		}
		if !strings.Contains(err.Error(), "the disk is full") {
			t.Fatalf("after %d operations: %v", n, err)
		}
	}
}

func TestRetentionIsBoundedButSparesWhatIsLeased(t *testing.T) {
	folder := &Memory{}
	s := New(folder)
	head, _ := commitMany(s, 1)
	first := Blob{Model, head.Model}
	s.Lease().Hold(first)
	for range round.MaxHistory + 50 {
		var err error
		if head, err = commit(s, head); err != nil {
			t.Fatal(err)
		}
	}
	mustClose(t, s)
	if _, err := s.ReadBytes(first); err != nil {
		t.Fatalf("a leased model is gone: %v", err)
	}
	// Beside the manifests: the state, the votes, the spec, two models and the leased one.
	if names, _ := folder.List(); len(names) != round.MaxHistory+6 {
		t.Fatalf("%d files are kept", len(names))
	}
	if s, _ := reopen(t, folder); len(s.History()) != round.MaxHistory || s.History()[round.MaxHistory-1].ID() != head.ID() {
		t.Fatalf("the history has %d manifests", len(s.History()))
	}
}

func TestDamageNeverPromotesAVoteOrDeletesWhatIsWhole(t *testing.T) {
	for _, kind := range []Kind{Model, Manifest, Spec} {
		dir := Dir(t.TempDir())
		s := New(dir)
		head, _ := commitMany(s, 3)
		s.Lease().Hold(Blob{Model, head.Base})
		vote, _ := commit(s, head)
		voted := holding(s.Ancestry(head))
		voted.Saved.Vote.Value, voted.Accepted = vote.ID(), vote
		if err := s.Save(voted); err != nil {
			t.Fatal(err)
		}
		mustClose(t, s)
		hash := map[Kind]codec.Hash{Model: head.Model, Manifest: head.ID(), Spec: head.Spec}[kind]
		if err := os.WriteFile(dir.Path(Blob{kind, hash}.name()), []byte("damaged"), 0o600); err != nil {
			t.Fatal(err)
		}

		var warning error
		s, found, err := Open(dir, func(err error) { warning = err })
		if err != nil || !errors.Is(warning, ErrDamaged) || found.Accepted != nil || found.Saved.ForgotBefore <= vote.Round {
			t.Fatalf("%s: found %+v, with the warning %v and the error %v", kind, found, warning, err)
		}
		if want := map[Kind]codec.Hash{Model: head.Parent, Manifest: head.Parent}[kind]; found.History.Head().ID() != want {
			t.Fatalf("%s: the head is now %+v", kind, found.History.Head())
		}
		err = s.Save(found)
		mustClose(t, s)
		if _, readErr := s.ReadBytes(Blob{Model, head.Base}); err != nil || readErr != nil {
			t.Fatalf("%s: %v, %v", kind, err, readErr)
		}
	}
}

func TestALaterFormatIsRefusedAndLeftAlone(t *testing.T) {
	dir := Dir(t.TempDir())
	body := codec.Marshal(map[int]any{1: secureVersion + 1, 2: []int{7}})
	sum := codec.Sum(body)
	for name, data := range map[string][]byte{stateName: append(body, sum[:]...), "x" + draftSuffix: nil} {
		if err := os.WriteFile(dir.Path(name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	_, _, err := Open(dir, nil)
	if names, _ := dir.List(); err == nil || !strings.Contains(err.Error(), "has format 3") || len(names) != 2 {
		t.Fatalf("got %v, and %v are left", err, names)
	}
}

// The fixture is what a release stored. Never write it again: add one for each
// new format beside it.
func TestFormat1StillOpens(t *testing.T) {
	s, found := reopen(t, fixture(t, "format1"))
	head := found.History.Head()
	if head == nil || head.Round != 2 || head.Model.String() != modelOf(2).Hash() || len(s.History()) != 3 ||
		head.Contributors[0] != (round.Contributor{Peer: trainer, Offer: 9, Samples: 5}) || head.Metrics["loss"] != 0.5 ||
		found.Job != "j" || found.Saved.Term != 1 || found.Resident.Peers != 3 {
		t.Fatalf("found %+v with head %+v", found, head)
	}
	if sp, err := s.LoadSpec(head.Spec); err != nil || sp.Settings["lr"] != "0.1" || sp.Size() != 4 {
		t.Fatalf("the spec is %+v, %v", sp, err)
	}
}

func TestASecureJobWithNotesStillOpens(t *testing.T) {
	s, found := reopen(t, fixture(t, "format2-secure"))
	head, saved := found.History.Head(), found.Saved
	if head == nil || head.Round != 3 || !head.Secure() || head.Metrics["loss"] != 0.5 || saved.Final != 3 || saved.ForgotBefore != 0 || found.Delivered != 3 || s.Private() == nil {
		t.Fatalf("found %+v with head %+v", found, head)
	}
	if !slices.ContainsFunc(head.Roster, func(seat round.Seat) bool { return round.PartyOf(seat.Peer, saved.Key).Public == seat.Key }) {
		t.Error("the key is that of no seat")
	}
	if kept := s.Kept(); len(kept) != 1 || kept[0].Round != 1 || s.Scores()[kept[0].ID()]["auc"] != 0.75 {
		t.Errorf("it keeps %v, with the scores %v", kept, s.Scores())
	}
}

func TestAnObsoleteModelsFileIsReusedUnlessABackupLinksToIt(t *testing.T) {
	dir := Dir(t.TempDir())
	s := New(dir)
	put := func(fill byte, size int) (Blob, os.FileInfo) {
		lease := s.Lease()
		defer lease.Release()
		b, err := lease.PutBytes(Model, bytes.Repeat([]byte{fill}, size))
		if err == nil {
			_, err = s.ReadBytes(b)
		}
		info, statErr := os.Stat(dir.Path(b.name()))
		if err := errors.Join(err, statErr); err != nil {
			t.Fatal(err)
		}
		return b, info
	}
	_, first := put(1, 3*minSpareSize)
	_ = s.Tidy()
	shorter, second := put(2, 2*minSpareSize)
	if os.SameFile(first, second) != onlyLink(first) {
		t.Fatal("the file was not reused")
	}
	backup := filepath.Join(t.TempDir(), "backup")
	if err := os.Link(dir.Path(shorter.name()), backup); err != nil {
		t.Fatal(err)
	}
	_ = s.Tidy()
	put(3, 2*minSpareSize)
	if data, err := os.ReadFile(backup); err != nil || codec.Sum(data) != shorter.Hash {
		t.Fatalf("the backup was changed: %v", err)
	}
	mustClose(t, s)
	if names, _ := dir.List(); len(names) > 0 {
		t.Fatalf("%q are left", names)
	}
}
