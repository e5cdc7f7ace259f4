package store

import (
	"bytes"
	"flag"
	"io"
	"os"
	"reflect"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
)

var writeFixture = flag.String("write-fixture", "", "write a job's folder in the current format here")

// fixture copies a folder that a release stored.
func fixture(t *testing.T, name string) Dir {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/"+name)); err != nil {
		t.Fatal(err)
	}
	return Dir(dir)
}

// The fixture's vote is in the file of votes alone.
func TestFormat1WithVotesStillOpens(t *testing.T) {
	ballot := round.Ballot{Attempt: 3, Proposer: trainer, Epoch: 2}
	offers := []Offer{{After: round.Ref{Round: 1, ID: round.Hash{1}}, ID: 9, Fingerprint: 77}}
	anchor := &round.Anchor{Round: round.Ref{ID: round.Hash{2}}, Roster: []peer.ID{trainer}, Next: []round.Hash{{3}}}
	if *writeFixture != "" {
		s := New(Dir(*writeFixture))
		vote, _ := commitMany(s, 3)
		c := holding(s.History()[:2])
		c.Open, c.Saved.Anchor, c.Saved.Lost, c.Saved.KeptFor = offers, anchor, true, round.Peers{trainer}
		_ = s.Save(c)
		c.Saved.Vote, c.Accepted = round.Vote{Promised: ballot, Accepted: ballot, Value: vote.ID()}, vote
		_ = s.Save(c)
		mustClose(t, s)
	}
	_, found := reopen(t, fixture(t, "format1-votes"))
	if saved := found.Saved; len(found.History) != 2 || found.Accepted == nil || found.Accepted.Round != 2 || saved.Vote.Accepted != ballot || saved.ForgotBefore != 0 ||
		!reflect.DeepEqual(found.Open, offers) || !reflect.DeepEqual(saved.Anchor, anchor) || !saved.Lost || len(saved.KeptFor) != 1 {
		t.Fatalf("found %+v", found)
	}
}

// The fixture's job has every part of a mode, and a momentum of 1 and 2 for its
// two weights.
func TestFormat1WithModesStillOpens(t *testing.T) {
	mode := spec.Mode{Strategy: "fedavgm:lr=1,momentum=0.5", Slots: 1, Gather: true, Pack: pack.Int8, AsyncUpdates: 4, MaxStaleness: new(0), Select: 2, PlainTensors: []string{"b"}}
	bases := []round.Base{{Peer: trainer, Round: 3, Samples: 5, Updates: 2}}
	optimizer, _ := strategy.Parse(mode.Strategy)
	step := func(sp *spec.Spec, values []float32, state io.Reader, next io.Writer) error {
		model := bytes.NewReader(slices.Concat(sp.Header, make([]byte, sp.Size())))
		return sp.Step(optimizer.(strategy.Optimizer), 5, mean.Bytes(values), model, state, next)
	}
	s, found := reopen(t, fixture(t, "format1-modes"))
	head := found.History.Head()
	sp, err := s.LoadSpec(head.Spec)
	if err != nil || !reflect.DeepEqual(sp.Mode, mode) || !slices.Equal(head.Bases, bases) {
		t.Fatalf("the spec is %+v, %v, and the head %+v", sp, err, head)
	}
	values := []float32{7, 0, 0}
	err = s.Read(Blob{Model, head.State}, func(state io.Reader) error { return step(sp, values, state, io.Discard) })
	if err != nil || !slices.Equal(values, []float32{7, 0.5, 1}) {
		t.Fatalf("a step from the stored state gave %v, %v", values, err)
	}
}
