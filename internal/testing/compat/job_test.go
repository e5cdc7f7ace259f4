//go:build compat

package compat

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/weights"
)

// job drives one job's trainers through sessions, in step, and holds each round
// to the reference.
type job struct {
	*reference
	trainers []*trainer
	round    int
	head     values // less the frozen tensors
	hash     string
}

type trainer struct {
	*peer
	session string // its path
	round   int    // of the model that it was last handed
	base    values
}

// handed is a reply that is a model.
type handed struct {
	Manifest manifest
	Included bool
	file     []byte
}

func parseHanded(r reply, err error) (h handed, _ error) {
	if err != nil {
		return h, err
	}
	line, file, _ := bytes.Cut(r.body, []byte("\n"))
	h.file = file
	return h, json.Unmarshal(line, &h)
}

func (h handed) model(t testing.TB) *weights.Model {
	t.Helper()
	m, err := weights.Read(bytes.NewReader(h.file))
	check(t, err)
	return m
}

func (v values) file(t testing.TB) []byte {
	t.Helper()
	var b bytes.Buffer
	_, err := v.model().WriteTo(&b)
	check(t, err)
	return b.Bytes()
}

// together runs do for 0 to n-1 at once.
func together(t testing.TB, n int, do func(ctx context.Context, i int) error) {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	for i := range n {
		group.Go(func() error { return do(ctx, i) })
	}
	check(t, group.Wait())
}

func newJob(mode mode) *job {
	j := &job{reference: newReference(mode), head: startingValues()}
	if mode.has("frozen") {
		delete(j.head, table)
	}
	j.hash = j.head.model().Hash()
	return j
}

// join makes trainers of the peers, and requires that each gets the newest model.
func (j *job) join(t testing.TB, peers ...*peer) {
	t.Helper()
	request := maps.Clone(j.settings)
	request["job"], request["peers"] = j.name, 2
	var joining []*trainer
	for _, p := range peers {
		var opened struct{ Session string }
		check(t, p.lines(t, "POST", "/v1/sessions", encode(t, request)).Decode(&opened))
		joining = append(joining, &trainer{p, "/v1/sessions/" + opened.Session, j.round, j.head})
	}
	start, got := startingValues().file(t), make([]handed, len(peers))
	together(t, len(peers), func(ctx context.Context, i int) (err error) {
		got[i], err = parseHanded(joining[i].call(ctx, "POST", joining[i].session+"/join?report=true", start))
		return err
	})
	for i, h := range got {
		j.requireNewest(t, peers[i], h)
	}
	j.trainers = append(j.trainers, joining...)
	for _, tr := range j.trainers {
		proctest.Eventually(t, "the trainers know of each other", func() bool { return len(tr.job(t, j.name).Trainers) == len(j.trainers) })
	}
}

// requireNewest checks a whole model, its frozen tensors included.
func (j *job) requireNewest(t testing.TB, p *peer, h handed) {
	t.Helper()
	m := h.model(t)
	if j.has("frozen") {
		if !bytes.Equal(m.Tensors[table].Data, startingValues().model().Tensors[table].Data) {
			t.Fatalf("%s: a %s peer has other frozen tensors than the job started with", j.name, p.version)
		}
		delete(m.Tensors, table)
	}
	if h.Manifest.Round != j.round || m.Hash() != j.hash {
		t.Fatalf("%s: a %s peer has round %d with hash %s, want round %d with %s", j.name, p.version, h.Manifest.Round, m.Hash(), j.round, j.hash)
	}
}

// step runs one round, and returns its contributors.
func (j *job) step(t testing.TB) (contributors []*peer) {
	t.Helper()
	active, want := j.trainers, len(j.trainers)
	if j.has("buffer") { // two at a time, so that the others' bases grow stale
		active = []*trainer{j.trainers[j.round%want], j.trainers[(j.round+1)%want]}
	}
	if j.has("buffer") || j.has("select") {
		want = 2
	}
	updates, files, got := make([]update, len(active)), make([][]byte, len(active)), make([]handed, len(active))
	for i, tr := range active {
		updates[i] = update{tr.base.train(5*j.round + i), tr.base, 10 + 25*i, j.round - tr.round}
		files[i] = updates[i].trained.file(t)
	}
	together(t, len(active), func(ctx context.Context, i int) error {
		tr := active[i]
		r, err := tr.call(ctx, "POST", tr.session+"/turn?report=true", nil)
		if err == nil && r.status == http.StatusNoContent {
			r, err = tr.call(ctx, "POST", fmt.Sprintf("%s/average?report=true&samples=%d", tr.session, updates[i].samples), files[i])
		}
		got[i], err = parseHanded(r, err)
		return err
	})

	j.round++
	var counted []update
	model := got[0].model(t)
	j.hash = model.Hash()
	for i, h := range got {
		if h.Manifest.Round != j.round || h.Manifest.Hash != j.hash || !bytes.Equal(h.file, got[0].file) {
			t.Fatalf("%s: a %s trainer was handed round %d with hash %s, want round %d with %s", j.name, active[i].version, h.Manifest.Round, h.Manifest.Hash, j.round, j.hash)
		}
		if h.Included {
			counted, contributors = append(counted, updates[i]), append(contributors, active[i].peer)
		}
	}
	var listed, included []string
	for _, c := range got[0].Manifest.Contributors {
		listed = append(listed, fmt.Sprint(c.ID, " ", c.Samples))
	}
	for i, p := range contributors {
		included = append(included, fmt.Sprint(p.id, " ", counted[i].samples))
	}
	slices.Sort(listed)
	slices.Sort(included)
	if len(included) != want || !slices.Equal(listed, included) {
		t.Fatalf("%s: round %d lists %v and included %v, want the same %d", j.name, j.round, listed, included, want)
	}
	j.next(j.head, counted).requireClose(t, model, j.slack)
	j.head = firstPeriod(model)
	for _, tr := range active {
		tr.round, tr.base = j.round, j.head
	}
	return contributors
}
