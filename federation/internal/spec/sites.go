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
