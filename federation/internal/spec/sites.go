package spec

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
)

// Among Mode.Others, each listed site and each place in the study file is a setting of
// its own, so that a mismatch says where two trainers differ.
const (
	sitePrefix  = "sites."
	studyPrefix = "study."
)

// SetSites lets only the listed sites train and vote.
func (m *Mode) SetSites(sites map[string]peer.ID) {
	if len(sites) == 0 {
		return
	}
	m.Require(round.Secure)
	m.Others = maps.Clone(m.Others)
	for name, id := range sites {
		m.Others[sitePrefix+name] = id.String()
	}
}

// SetStudy has trainers agree on what their study files mean.
func (m *Mode) SetStudy(meaning map[string]string) {
	if len(meaning) == 0 {
		return
	}
	others := map[string]string{}
	maps.Copy(others, m.Others)
	for place, value := range meaning {
		others[studyPrefix+place] = value
	}
	m.Others = others
}

// Sites lists, sorted, the peers that may train and vote. If it is nil, anyone may.
func (s *Spec) Sites() []peer.ID { return s.sites }

// SiteNames gives the name of each listed site. Nobody changes it.
func (s *Spec) SiteNames() map[peer.ID]string { return s.siteNames }

func (s *Spec) readSites() error {
	listed := map[peer.ID]string{}
	for setting, value := range s.Mode.Others {
		if name, ok := strings.CutPrefix(setting, sitePrefix); ok {
			id, err := peer.Decode(value)
			if err != nil {
				return fmt.Errorf("the job's site %.80q has no valid ID: %w", name, err)
			}
			listed[id] = name
		}
	}
	if len(listed) > 0 {
		s.sites, s.siteNames = slices.Sorted(maps.Keys(listed)), listed
	}
	return nil
}

// diffAgreed is diffSettings for a mode's settings. It names a few places in the study
// file, and leaves out the level where that only follows from another difference.
func diffAgreed(mine, theirs map[string]string, here, there string) (diffs []string) {
	sites, theirSites := cut(mine, sitePrefix), cut(theirs, sitePrefix)
	switch {
	case len(sites) == 0 && len(theirSites) > 0:
		diffs = []string{fmt.Sprintf("only the sites that a study file lists may train %s, and none are listed %s", there, here)}
	case len(sites) > 0 && len(theirSites) == 0:
		diffs = []string{fmt.Sprintf("only the sites that a study file lists may train %s, and none are listed %s", here, there)}
	default:
		diffs = diffPlaces("the ID of site %.80q", sites, theirSites, here, there)
	}
	diffs = append(diffs, diffPlaces("%.200q in the study file", cut(mine, studyPrefix), cut(theirs, studyPrefix), here, there)...)
	levels := diffSettings(map[string]string{needsName: mine[needsName]}, map[string]string{needsName: theirs[needsName]}, here, there)
	if all := diffSettings(mine, theirs, here, there); len(diffs)+len(all) == len(levels) {
		return all
	}
	delete(mine, needsName)
	delete(theirs, needsName)
	return append(diffs, diffSettings(mine, theirs, here, there)...)
}

// cut takes the settings that have a prefix out of all, and returns them without it.
func cut(all map[string]string, prefix string) map[string]string {
	taken := map[string]string{}
	for setting, value := range all {
		if name, ok := strings.CutPrefix(setting, prefix); ok {
			taken[name] = value
			delete(all, setting)
		}
	}
	return taken
}

func diffPlaces(what string, mine, theirs map[string]string, here, there string) (diffs []string) {
	const shown = 3
	spell := func(value string) string {
		if value == "" {
			return "not set"
		}
		return fmt.Sprintf("%.200q", value)
	}
	all := maps.Clone(mine)
	maps.Copy(all, theirs)
	for _, place := range slices.Sorted(maps.Keys(all)) {
		if mine[place] != theirs[place] {
			diffs = append(diffs, fmt.Sprintf(what+" is %s %s but %s %s", place, spell(mine[place]), here, spell(theirs[place]), there))
		}
	}
	if len(diffs) > shown {
		return append(diffs[:shown], fmt.Sprintf("%d more such places differ", len(diffs)-shown))
	}
	return diffs
}
