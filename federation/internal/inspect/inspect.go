// Package inspect checks a job's folder with no running peer: the chain of manifests, and
// the signatures beside them. It changes nothing, where package store mends and deletes.
package inspect

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/signing"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/codec"
)

// Job is what a folder holds.
type Job struct {
	store.Glimpse
	// Rounds has those whose manifests are whole, oldest first.
	Rounds []Round
	// KeptRounds has the manifests of the rounds that a trainer has kept.
	KeptRounds []*round.Manifest
	// Spec is nil if it is among the Faults.
	Spec   *spec.Spec
	Faults []string

	name, dir string
	// whole and changed have the files of manifests, by the hashes in their names.
	whole   map[codec.Hash]*round.Manifest
	changed map[codec.Hash][]byte
	pages   []*signing.Page
}

// maxFaults keeps a folder that is wrecked from filling the screen.
const maxFaults = 32

func (j *Job) fault(format string, a ...any) {
	if len(j.Faults) < maxFaults {
		j.Faults = append(j.Faults, fmt.Sprintf(format, a...))
	} else if len(j.Faults) == maxFaults {
		j.Faults = append(j.Faults, "there are more faults than these")
	}
}

// Read inspects the folder dir of a job, within that of a peer. If it holds no round, the
// error is [fs.ErrNotExist].
func Read(peerDir, dir, name string) (*Job, error) {
	j := &Job{name: name, dir: dir, whole: map[codec.Hash]*round.Manifest{}, changed: map[codec.Hash][]byte{}}
	// The manifests come first, since a peer that runs deletes the oldest as its head moves on.
	files, err := store.Dir(dir).List()
	for _, file := range files {
		if hash, ok := strings.CutSuffix(file, string(store.Manifest)); ok {
			err = errors.Join(err, j.load(codec.ParseHash(hash)))
		}
	}
	if err != nil {
		return nil, err
	}
	// The head comes last, so that it is no older than any signature.
	evidence, pagesErr := j.readPages(peerDir)
	j.Glimpse, err = store.Peek(store.Dir(dir))
	switch {
	case errors.Is(err, store.ErrDamaged) || errors.Is(err, fs.ErrNotExist) && len(j.whole) > 1:
		j.fault("a file that says which rounds count is damaged or missing: %v", err)
	case err != nil:
		return nil, err
	case j.Head.IsZero():
		return nil, fs.ErrNotExist
	}
	if pagesErr != nil {
		return nil, pagesErr
	}
	if err := j.followChain(); err != nil {
		return nil, err
	}
	j.checkOthers()
	j.readSpec()
	j.checkSignatures(evidence)
	return j, nil
}

func (j *Job) path(id codec.Hash, kind store.Kind) string {
	return filepath.Join(j.dir, id.String()+string(kind))
}

func (j *Job) load(id codec.Hash) error {
	if j.whole[id] != nil || id.IsZero() {
		return nil
	}
	data, err := os.ReadFile(j.path(id, store.Manifest))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case codec.Sum(data) != id:
		j.changed[id] = data
		return nil
	}
	m, err := round.DecodeManifest(data)
	if err != nil {
		return fmt.Errorf("%s: %w", j.path(id, store.Manifest), err)
	}
	j.whole[id] = m
	return nil
}

// followChain goes back from the head, by the hash of its parent that each manifest has.
func (j *Job) followChain() error {
	if err := j.load(j.Head); err != nil {
		return err
	}
	id, at := j.Head, j.roundOfHead()
	oldest, size := max(0, at+1-round.MaxHistory), 0
	for ; at >= oldest; at-- {
		if err := j.load(id); err != nil {
			return err
		}
		m := j.whole[id]
		_, changed := j.changed[id]
		switch n := len(j.Rounds); {
		case changed:
			j.fault("the manifest of round %d has been changed: %s does not have the hash that names it", at, j.path(id, store.Manifest))
			delete(j.changed, id)
		case m == nil && n > 0 && size+2*len(j.Rounds[n-1].Encoded()) > round.MaxHistoryBytes:
			oldest = at + 1 // a peer keeps no more
		case m == nil:
			last := at
			for at > oldest && !j.holds(j.guess(at-1)) {
				at--
			}
			j.fault("the manifest of %s is missing", span(at, last))
		case m.Round != at || m.Job != j.name || n > 0 && m.JobID != j.Rounds[n-1].JobID:
			j.fault("round %d has the manifest of another job or round in its place", at)
			m = nil
		default:
			j.Rounds, size = append(j.Rounds, Round{Manifest: m}), size+len(m.Encoded())
		}
		if id = j.guess(at - 1); m != nil {
			id = m.Parent
		}
	}
	slices.Reverse(j.Rounds)
	return nil
}

func (j *Job) holds(id codec.Hash) bool { return j.whole[id] != nil || j.changed[id] != nil }

// roundOfHead goes by the other files if the head's own does not tell.
func (j *Job) roundOfHead() int {
	if m := j.whole[j.Head]; m != nil {
		return m.Round
	} else if i := slices.IndexFunc(j.pages, func(p *signing.Page) bool { return p.ID == j.Head }); i >= 0 {
		return j.pages[i].Round
	}
	newest := -1
	for _, m := range j.whole {
		if m.Parent == j.Head && !j.Head.IsZero() {
			return m.Round - 1
		} else if m.Sealing == nil {
			newest = max(newest, m.Round)
		}
	}
	if j.Head.IsZero() {
		j.Head = j.guess(newest)
		return newest
	}
	return newest + 1
}

// guess finds where the chain goes on behind a break.
func (j *Job) guess(at int) codec.Hash {
	if len(j.pages) > 0 {
		if i := at - j.pages[0].Round; i >= 0 && i < len(j.pages) {
			return j.pages[i].ID
		}
	}
	for id, m := range j.whole {
		if m.Round == at && m.Sealing == nil {
			return id
		}
	}
	return codec.Hash{}
}

// checkOthers looks at the manifests beside the chain: those that were kept, or voted on.
func (j *Job) checkOthers() {
	for _, id := range j.Kept {
		if m := j.whole[id]; m != nil {
			j.KeptRounds = append(j.KeptRounds, m)
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(j.changed), func(a, b codec.Hash) int { return slices.Compare(a[:], b[:]) }) {
		var said struct {
			Round *int `cbor:"4,keyasint"`
		}
		which := "a manifest beside the chain"
		if i := slices.IndexFunc(j.Rounds, func(r Round) bool { return r.Opens == id }); i >= 0 {
			which = fmt.Sprint("the sealed manifest of round ", j.Rounds[i].Round)
		} else if codec.Unmarshal(j.changed[id], &said) == nil && said.Round != nil {
			which += fmt.Sprintf(", which says that it is of round %d,", *said.Round)
		}
		j.fault("%s has been changed: %s does not have the hash that names it", which, j.path(id, store.Manifest))
	}
}

func (j *Job) readSpec() {
	if len(j.Rounds) == 0 {
		return
	}
	id := j.Rounds[len(j.Rounds)-1].Spec
	data, err := os.ReadFile(j.path(id, store.Spec))
	if err == nil && codec.Sum(data) != id {
		err = fmt.Errorf("%s: %w", j.path(id, store.Spec), store.ErrDamaged)
	}
	if err == nil {
		j.Spec, err = spec.Decode(data)
	}
	if err != nil {
		j.Spec = nil
		j.fault("the job's settings are not those that round 0 fixed: %v", err)
	}
}

// span names a stretch of rounds.
func span(first, last int) string {
	if first == last {
		return fmt.Sprint("round ", first)
	}
	return fmt.Sprintf("rounds %d to %d", first, last)
}
