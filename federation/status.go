package federation

import (
	"maps"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

func statusOf(n *node.Node, job string, s engine.Snapshot) Status {
	list := func(peers []peer.ID) []peer.ID { return append([]peer.ID{}, peers...) } // never null in JSON
	status := Status{
		Job: job, State: Running, Round: s.Newest.Round, LastRound: s.Last, Secure: s.Secure, Trainer: s.Trains, Waiting: shown(n).In(s.Waiting),
		Roster: list(nil), Holders: list(s.Holders), Trainers: list(s.Trainers), Offered: list(s.Offered), Selected: list(s.Selected),
		Moved: s.Moved, Total: s.Total, Contributed: Counts{}, Absent: Counts{}, Rounds: s.Rounds, Retries: s.Retries,
	}
	status.Privacy = privacyOf(n, s)
	status.Kept, status.Evaluations = append([]int{}, s.Kept...), s.Scored
	switch {
	case s.Finished:
		status.State = Finished
	case s.Blocked:
		status.State = Waiting
	case s.Scaling:
		status.State = Scaling
	}
	if s.Ended != nil {
		status.Round = s.Ended.Head.Round
	}
	if head := s.History.Head(); head != nil {
		status.Hash, status.Roster = head.Model.String(), head.Trainers()
	}
	for _, p := range status.Roster {
		status.Contributed[p] = 0
		if missed := engine.Missed(s.History, p); missed > 0 && s.ExpectsAll {
			status.Absent[p] = missed
		}
	}
	for _, m := range s.History {
		for _, c := range m.Contributors {
			status.Contributed[c.Peer]++
		}
	}
	status.Sites = sitesOf(s.Spec)
	for _, e := range s.Exclusions {
		cause := "refused"
		if e.Disk {
			cause = "disk"
		}
		status.Excluded = append(status.Excluded, Exclusion{e.Peer, cause, shown(n).In(e.Reason)})
	}
	status.takeNote(jobnote.Get(n, job), s.Summing)
	return status
}

func (s *Status) takeNote(note jobnote.Note, summing bool) {
	if s.Epsilon, s.Delta = note.Epsilon, note.Delta; note.Total > 0 {
		s.Progress = &Progress{note.Step, note.Done, note.Total}
	}
	switch {
	case note.Finished:
		s.State, s.Waiting = Finished, ""
	case s.Progress != nil && s.LastRound == 0 && s.State != Waiting && !summing:
		s.Waiting = "" // no update is to come
	}
}

func public(m *round.Manifest) Manifest {
	p := Manifest{
		Job: m.Job, JobID: m.JobID, Round: m.Round, Hash: m.Model.String(), Parent: m.Base.String(),
		Contributors: []weights.Contributor{}, Roster: m.Trainers(),
	}
	if len(m.Metrics) > 0 {
		p.Metrics = maps.Clone(m.Metrics)
	}
	for _, c := range m.Contributors {
		p.Contributors = append(p.Contributors, weights.Contributor{ID: c.Peer, Samples: c.Samples})
		p.Samples += c.Samples
	}
	for _, b := range m.Bases {
		p.Bases = append(p.Bases, Base{ID: b.Peer, Round: b.Round, Samples: b.Samples, Updates: b.Updates})
	}
	return p
}

func sitesOf(sp *spec.Spec) map[string]peer.ID {
	if sp == nil || sp.Sites() == nil {
		return nil
	}
	sites := map[string]peer.ID{}
	for id, name := range sp.SiteNames() {
		sites[name] = id
	}
	return sites
}
