package spec

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
)

// Mode is how a job departs from synchronous, uncompressed FedAvg.
type Mode struct {
	Strategy string `cbor:"1,keyasint,omitempty"`
	// Slots is the size of its optimizer's state, and Gather says that it combines.
	Slots        int         `cbor:"2,keyasint,omitempty"`
	Gather       bool        `cbor:"3,keyasint,omitempty"`
	Pack         pack.Format `cbor:"4,keyasint,omitempty"`
	AsyncUpdates int         `cbor:"5,keyasint,omitempty"`
	MaxStaleness *int        `cbor:"6,keyasint,omitempty"`
	Select       int         `cbor:"7,keyasint,omitempty"`
	// PlainTensors is the sorted names of the float tensors that are plainly averaged.
	// It is empty unless the rest would treat them otherwise, or the job is secure.
	PlainTensors []string `cbor:"8,keyasint,omitempty"`
	// Others holds, by name, the agreed settings that have no field above and are
	// not at their defaults. It is nil if there are none.
	Others map[string]string `cbor:"-"`
}

// othersPrefix marks Mode.Others among a record's Settings. They are stored there
// because a peer skips a field that it does not know, but compares all Settings:
// one that is too old for a setting is refused, and told which.
const othersPrefix = "p2pnode/"

// folded is r as it is encoded.
func (r record) folded() record {
	if r.Mode.Others != nil {
		all := map[string]string{}
		maps.Copy(all, r.Settings)
		for name, value := range r.Mode.Others {
			all[othersPrefix+name] = value
		}
		r.Settings, r.Mode.Others = all, nil
	}
	return r
}

// unfold is the inverse of folded.
func (r *record) unfold() {
	others := map[string]string{}
	for key, value := range r.Settings {
		if name, ok := strings.CutPrefix(key, othersPrefix); ok {
			others[name] = value
		}
	}
	r.Mode.SetOthers(others)
	for name := range r.Mode.Others {
		delete(r.Settings, othersPrefix+name)
	}
}

// SetOthers takes from the agreed settings those that have no field in m.
func (m *Mode) SetOthers(agreed map[string]string) {
	fields := m.fields()
	m.Others = maps.Clone(agreed)
	maps.DeleteFunc(m.Others, func(name, _ string) bool {
		_, hasField := fields[name]
		return hasField
	})
	if len(m.Others) == 0 {
		m.Others = nil
	}
}

// Plain reports whether every tensor takes the weighted mean of the updates.
func (m Mode) Plain() bool { return m.Strategy == "" && m.Pack == pack.None && m.AsyncUpdates == 0 }

// Takes reports whether an update that is so many rounds old still counts.
func (m Mode) Takes(staleness int) bool {
	return staleness == 0 || staleness > 0 && m.AsyncUpdates > 0 && (m.MaxStaleness == nil || staleness <= *m.MaxStaleness)
}

// fields spells the settings that have a field in Mode, with "" for a default.
// The stored format fixes this list, and a new setting does not join it.
func (m Mode) fields() map[string]string {
	set := map[string]string{
		"strategy": m.Strategy, "compress": m.Pack.String(), "buffer": "", "select": "", "max-staleness": "",
		"buffers": "", // compared by the tensors that it matches
	}
	for name, v := range map[string]int{"buffer": m.AsyncUpdates, "select": m.Select} {
		if v > 0 {
			set[name] = strconv.Itoa(v)
		}
	}
	if m.MaxStaleness != nil {
		set["max-staleness"] = strconv.Itoa(*m.MaxStaleness)
	}
	return set
}

// settings spells the mode as users set it.
func (m Mode) settings() map[string]string {
	set := settings.Job.AgreedDefaults()
	maps.Copy(set, m.Others)
	for name, value := range m.fields() {
		if value != "" {
			set[name] = value
		}
	}
	return set
}

func (m Mode) diff(o Mode, here, there string) []string {
	if diffs := diffAgreed(m.settings(), o.settings(), here, there); len(diffs) > 0 {
		return diffs
	}
	if m.Slots != o.Slots || m.Gather != o.Gather {
		return []string{fmt.Sprintf("strategy %q has other methods or slots %s than %s", m.Strategy, here, there)}
	}
	for range 2 {
		if i := slices.IndexFunc(m.PlainTensors, func(name string) bool { return !o.keepsPlain(name) }); i >= 0 {
			return []string{fmt.Sprintf(`setting "buffers" takes in tensor %q %s but not %s`, m.PlainTensors[i], here, there)}
		}
		m, o, here, there = o, m, there, here
	}
	return nil
}

func (m Mode) keepsPlain(name string) bool {
	_, found := slices.BinarySearch(m.PlainTensors, name)
	return found
}

// plain reports whether no mode applies to a tensor. A mask counts as a buffer,
// since an infinity has no change.
func (s *Spec) plain(e layout.Entry) bool {
	return !e.Kind.Float() || s.Mode.keepsPlain(e.Name) || !s.Masks[e.Name].IsZero()
}

func (s *Spec) divide() error {
	if m := s.Mode; !m.Pack.Valid() || m.Slots < 0 || m.Slots > strategy.MaxSlots || m.AsyncUpdates < 0 || m.Select < 0 || m.needs() > round.Latest {
		return errors.New("the job uses a mode that this p2pnode does not have; upgrade it")
	}
	for _, e := range s.layout {
		next := round.Run{Kind: e.Kind, Plain: !s.Mode.Plain() && s.plain(e)}
		if last := len(s.runs) - 1; last < 0 || s.runs[last].Kind != next.Kind || s.runs[last].Plain != next.Plain {
			s.runs = append(s.runs, next)
		}
		s.runs[len(s.runs)-1].Size += e.Size()
	}
	if len(s.runs) > round.MaxRuns {
		return fmt.Errorf("sorted by name, the model changes %d times between buffers and other tensors, and the limit is %d; give the buffers one prefix", len(s.runs), round.MaxRuns)
	}
	return nil
}

// needsName is the setting among Mode.Others that holds the level which a job needs.
// A trainer that is too old for levels is thereby refused, like one that lacks a setting.
const needsName = "level"

// Require keeps all peers below a level out of the job.
func (m *Mode) Require(level round.Level) {
	if level > m.needs() {
		others := map[string]string{}
		maps.Copy(others, m.Others)
		others[needsName] = strconv.Itoa(int(level))
		m.Others = others
	}
}

func (m Mode) needs() round.Level {
	level, _ := strconv.ParseUint(m.Others[needsName], 10, 8)
	return round.Level(level)
}

// Method is the part of the spec that rounds are planned from.
func (s *Spec) Method() round.Method {
	m := round.Method{Runs: s.runs, Gather: s.Mode.Gather, Pack: s.Mode.Pack, Needs: s.Mode.needs(), Sites: s.sites, AsyncUpdates: s.Mode.AsyncUpdates, Select: s.Mode.Select}
	if s.Mode.Secure() {
		m.Sealed = func(draft *round.Manifest) ([]round.Run, int) { return s.Sealed().Plan(draft) }
	}
	return m
}

// Fits reports whether a plan sums what the job's trainers expect.
func (s *Spec) Fits(p *round.Plan) bool {
	runs, scales := s.runs, 0
	if sealed := p.Draft.Sealing != nil; sealed != s.Mode.Secure() {
		return false
	} else if sealed {
		runs, scales = s.Sealed().Plan(p.Draft)
	}
	return slices.Equal(p.Runs, runs) && p.Scales == scales && p.Gather == s.Mode.Gather && p.Pack == s.Mode.Pack
}
