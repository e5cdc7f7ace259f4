package service

import (
	"bytes"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/node"
)

// view is the members that serve federation, at one moment. Nobody changes it.
type view struct {
	members []node.Member
	round.Members
}

// Refresh takes a new view of the members, and passes it to each job.
func (s *Service) Refresh() {
	s.viewing.Lock()
	defer s.viewing.Unlock()
	v := &view{Members: round.Members{Links: map[peer.ID][]peer.ID{}, Levels: map[peer.ID]round.Level{}}}
	for _, m := range s.node.Members() {
		if _, serves := slices.BinarySearch(m.Commands, JobCommand); serves || m.ID == s.node.ID() {
			var level round.Level
			_ = codec.Unmarshal(m.State[levelKey], &level) // none, or nonsense, is the lowest
			v.members, v.Links[m.ID], v.Levels[m.ID] = append(v.members, m), m.Neighbors, level
		}
	}
	v.Levels[s.node.ID()] = s.env.Level
	jobs := map[string]peer.ID{}
	outside := func(p peer.ID) bool { _, ok := v.Links[p]; return !ok }
	for _, m := range v.members {
		if slices.ContainsFunc(m.Neighbors, outside) {
			v.Links[m.ID] = slices.DeleteFunc(slices.Clone(m.Neighbors), outside)
		}
		for key := range m.State {
			if job, ok := strings.CutPrefix(key, statePrefix); ok && m.ID != s.node.ID() {
				jobs[job] = m.ID
			}
		}
	}
	s.view.Store(v)
	for job, from := range jobs {
		_, _ = s.owner(job, from) // past the limit, the job goes unheard
	}
	for _, o := range s.All() {
		o.wake()
	}
}

// applyView gives the engine the newest members, and those of their statuses that
// have changed.
func (o *Owner) applyView() {
	v := o.service.view.Load()
	if v == o.seen {
		return
	}
	o.seen = v
	o.engine.SetMembers(v.Members)
	announced := make(map[peer.ID][]byte, len(v.members))
	for _, m := range v.members {
		data := m.State[o.stateKey]
		announced[m.ID] = data
		if old, ok := o.announced[m.ID]; ok && bytes.Equal(old, data) || m.ID == o.engine.Self {
			continue
		}
		var status round.Status
		if data == nil {
			o.engine.Announced(m.ID, nil)
		} else if codec.Unmarshal(data, &status) == nil && status.Check() == nil && status.Peer == m.ID {
			o.engine.Announced(m.ID, &status)
		}
	}
	o.announced = announced
}
