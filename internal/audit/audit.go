// Package audit reports on one job from a site's folder, with no running peer: what the site
// sent, whether the rounds are as their contributors signed them, and whether a model is
// their result. Checking the folder is left to package federation, and printing to the command.
package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/stored"
	"github.com/p2pnode/p2pnode/weights"
)

// Report is an audit's result. docs/audit.md describes its JSON.
type Report struct {
	Job    string      `json:"job"`
	Site   peer.ID     `json:"site"`
	Names  names.Shown `json:"names"`
	Secure bool        `json:"secure"`
	// Faults fail the audit. Caveats say where it may not know all.
	OK      bool     `json:"ok"`
	Faults  []string `json:"faults"`
	Caveats []string `json:"caveats"`
	// Chain is nil if the folder holds no round.
	Chain *Chain `json:"chain"`
	// ModelRound is set if a model was given, and is the job's result.
	ModelRound *int `json:"model_round,omitempty"`

	// SentBytes is the sum of Totals, and likewise of Entries. TransportBytes is what the
	// transport counted meanwhile.
	SentBytes      int64          `json:"sent_bytes"`
	TransportBytes int64          `json:"transport_bytes"`
	Totals         []Total        `json:"totals"`
	Entries        []egress.Entry `json:"entries"`
}

// Chain is the rounds that a folder holds.
type Chain struct {
	JobID      string `json:"job_id"`
	FirstRound int    `json:"first_round"`
	LastRound  int    `json:"last_round"`
	Hash       string `json:"hash"`
	// Manifests counts those that are whole, and Signed those that have all their signatures.
	Manifests    int           `json:"manifests"`
	Signed       int           `json:"signed"`
	Unsigned     []Unsigned    `json:"unsigned"`
	Contributors []Contributor `json:"contributors"`
}

// Unsigned is a stretch of rounds that lack the same signatures for one cause.
type Unsigned struct {
	FirstRound int       `json:"first_round"`
	LastRound  int       `json:"last_round"`
	Sites      []peer.ID `json:"sites"`
	Cause      string    `json:"cause"`
	Reason     string    `json:"reason"`
}

var reasons = map[string]string{
	"signer_too_old": "that p2pnode is of a release that does not sign",
	"not_received":   "it stopped, or was cut off, before its signature came. That comes once both peers run",
	"stored_before":  "the folder had none for these when its peer last started. An earlier release stored them, or the signatures were lost or removed",
	"not_stored":     "this peer has yet to store them, or was killed before it did",
	"fault":          "see the faults",
}

// Total adds up the entries of one kind to one peer.
type Total struct {
	egress.Item
	Entries int       `json:"entries"`
	First   time.Time `json:"first"`
	Last    time.Time `json:"last"`
}

type folder = stored.Job[federation.Manifest]

// Run audits a job in a peer's folder. model may be nil.
func Run(dir, job string, model *weights.Model) (*Report, error) {
	self, err := peerdir.ID(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is no peer's folder; give the `dir` that the site ran in", dir)
	} else if err != nil {
		return nil, err
	}
	chain, err := stored.Inspect[federation.Manifest](dir, job)
	if err != nil && !errors.Is(err, federation.ErrUnknownJob) {
		return nil, err
	}
	record, err := egress.Read(dir, job)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	} else if chain == nil && record == nil {
		if jobs := egress.Jobs(dir); len(jobs) > 0 {
			return nil, fmt.Errorf("%w %q: the peer in %s has joined only %q", federation.ErrUnknownJob, job, dir, jobs)
		}
		return nil, fmt.Errorf("%w %q: the peer in %s has joined no job; give the `dir` of a site", federation.ErrUnknownJob, job, dir)
	}

	r := &Report{Job: job, Site: self, Names: Names(record, chain), Faults: []string{}, Caveats: []string{}, Totals: []Total{}, Entries: []egress.Entry{}}
	if chain != nil {
		r.takeChain(chain)
	} else {
		r.caveat("the folder holds no round of the job: it never started, or has been forgotten")
	}
	if record != nil {
		r.takeRecord(record)
	}
	if chain != nil {
		r.checkCover(chain, record)
	}
	if model != nil {
		r.checkModel(chain, model)
	}
	for i, fault := range r.Faults {
		r.Faults[i] = r.Names.In(fault)
	}
	r.OK = len(r.Faults) == 0
	return r, nil
}

// Names gives those that a job's peers had. Either argument may be nil.
func Names(record *egress.Contents, chain *folder) names.Shown {
	shown := names.Shown{}
	if record != nil {
		maps.Copy(shown, record.Names)
	}
	if chain != nil {
		for name, id := range chain.Sites {
			maps.DeleteFunc(shown, func(_ peer.ID, claimed string) bool { return claimed == name })
			shown[id] = name
		}
	}
	return shown
}

func (r *Report) caveat(format string, a ...any) {
	r.Caveats = append(r.Caveats, fmt.Sprintf(format, a...))
}

func manifestsOf(s *folder) []federation.Manifest {
	history := make([]federation.Manifest, len(s.Rounds))
	for i, round := range s.Rounds {
		history[i] = round.Manifest
	}
	return history
}

func (r *Report) takeChain(s *folder) {
	if r.Secure, r.Faults = s.Secure, append(r.Faults, s.Faults...); len(s.Rounds) == 0 {
		return
	}
	head := s.Rounds[len(s.Rounds)-1].Manifest
	c := &Chain{
		JobID: head.JobID, FirstRound: s.Rounds[0].Manifest.Round, LastRound: head.Round, Hash: head.Hash, Manifests: len(s.Rounds),
		Unsigned: []Unsigned{}, Contributors: count(manifestsOf(s), s.Sites, head.Round).Sites,
	}
	for i, site := range c.Contributors {
		c.Contributors[i].Name = r.Names[site.ID]
	}
	for _, round := range s.Rounds {
		if len(round.Unsigned) == 0 {
			c.Signed++
		}
		byCause := map[string][]peer.ID{}
		for _, id := range slices.Sorted(maps.Keys(round.Unsigned)) {
			byCause[round.Unsigned[id]] = append(byCause[round.Unsigned[id]], id)
		}
		for _, cause := range slices.Sorted(maps.Keys(byCause)) {
			i := slices.IndexFunc(c.Unsigned, func(u Unsigned) bool {
				return u.LastRound == round.Manifest.Round-1 && u.Cause == cause && slices.Equal(u.Sites, byCause[cause])
			})
			if i >= 0 {
				c.Unsigned[i].LastRound++
			} else {
				c.Unsigned = append(c.Unsigned, Unsigned{round.Manifest.Round, round.Manifest.Round, byCause[cause], cause, reasons[cause]})
			}
		}
	}
	if r.Chain = c; c.FirstRound > 0 && len(s.Faults) == 0 {
		r.caveat("a peer keeps only its latest manifests, so the rounds before %d are neither checked nor counted", c.FirstRound)
	}
}

func (r *Report) takeRecord(record *egress.Contents) {
	r.Entries, r.TransportBytes = append(r.Entries, record.Entries...), record.OnWire
	for _, damage := range record.Damage {
		r.Faults = append(r.Faults, "the record of what was sent is not whole: "+damage)
	}
	for _, gap := range record.Gaps {
		if at := gap.After.Local().Format(time.DateTime); gap.Lost > 0 {
			r.caveat("after %s, %d lines of the record could not be written", at, gap.Lost)
		} else {
			r.caveat("the record ends at %s with no word that the peer stopped. It still runs, or was killed; after a loss of power its last 5 s may be missing", at)
		}
	}
	index, unfinished := map[egress.Item]int{}, 0
	for _, e := range record.Entries {
		kind := egress.Item{What: e.What, To: e.To, Protection: e.Protection, Noised: e.Noised}
		if _, seen := index[kind]; !seen {
			index[kind], r.Totals = len(r.Totals), append(r.Totals, Total{Item: kind, First: cmp.Or(e.Since, e.Time)})
		}
		t := &r.Totals[index[kind]]
		t.Bytes, t.Entries, t.Last, r.SentBytes = t.Bytes+e.Bytes, t.Entries+1, e.Time, r.SentBytes+e.Bytes
		if e.Unfinished {
			unfinished++
		}
	}
	if unfinished > 0 {
		r.caveat("%d of the entries were begun and have no end. Any part of them may have left, and their bytes are not counted", unfinished)
	}
	slices.SortStableFunc(r.Totals, func(a, b Total) int {
		return cmp.Or(cmp.Compare(a.What, b.What), cmp.Compare(r.Names.Of(a.To), r.Names.Of(b.To)))
	})
}

// checkCover looks for rounds that had this site's update, and of which the record says nothing.
func (r *Report) checkCover(s *folder, record *egress.Contents) {
	offered, summedUpTo := map[int]bool{}, -1
	for _, e := range r.Entries {
		if offered[e.Round] = offered[e.Round] || e.What == egress.Offer; !e.Since.IsZero() {
			summedUpTo = max(summedUpTo, e.Round)
		}
	}
	var silent []int
	recorded := false
	for _, round := range s.Rounds {
		ours := slices.ContainsFunc(round.Manifest.Contributors, func(c weights.Contributor) bool { return c.ID == r.Site })
		if ours && !offered[round.Manifest.Round] && round.Manifest.Round > summedUpTo {
			silent = append(silent, round.Manifest.Round)
		}
		// A round has a time only if it came to a release that keeps a record.
		recorded = recorded || !round.Time.IsZero() && (ours || round.Manifest.Round == 0 && slices.Contains(round.Manifest.Roster, r.Site))
	}
	if recorded && (record == nil || len(record.Entries)+len(record.Signed)+len(record.Gaps)+len(record.Damage) == 0) {
		r.Faults = append(r.Faults, "there is no record of what this site sent in the job: the record has been removed")
	} else if len(silent) > 0 {
		r.caveat("there is no record of what this site sent in %d of its rounds, from %d to %d. An earlier release kept none, or a part of it is lost or was removed",
			len(silent), silent[0], silent[len(silent)-1])
	}
}

func (r *Report) checkModel(s *folder, m *weights.Model) {
	if s == nil {
		r.Faults = append(r.Faults, "the model cannot be checked, since the folder holds no round")
		return
	}
	round, err := s.ResultRound(m)
	if err != nil {
		r.Faults = append(r.Faults, fmt.Sprint("the model is not the job's result: ", err))
		return
	}
	claimed, has := m.Metadata[layout.ContributorsKey]
	var said Contributors
	if json.Unmarshal([]byte(claimed), &said) == nil && said.FirstRound > 0 && said.FirstRound < s.Rounds[0].Manifest.Round {
		r.caveat("the model's metadata counts contributors from round %d, which the folder no longer holds, so that is not checked", said.FirstRound)
	} else if has && claimed != textOf(count(manifestsOf(s), s.Sites, round)) {
		r.Faults = append(r.Faults, fmt.Sprintf("the model has the weights of round %d, but its metadata names other contributors than the manifests do", round))
		return
	}
	r.ModelRound = &round
}
