package audit

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/weights"
)

// Contributors says who contributed to a stretch of a job's rounds. It follows from the
// manifests and the job's list of sites alone, so it is the same on every peer.
type Contributors struct {
	Version int    `json:"version"`
	Job     string `json:"job"`
	JobID   string `json:"job_id"`
	// FirstRound is 1, unless the job has had more rounds than a peer keeps manifests of.
	FirstRound int `json:"first_round"`
	Round      int `json:"round"`
	// Hash is that in the manifest of Round.
	Hash  string        `json:"hash"`
	Sites []Contributor `json:"sites"`
}

// Contributor is one site's part.
type Contributor struct {
	Name   string  `json:"name,omitempty"`
	ID     peer.ID `json:"id"`
	Rounds int     `json:"rounds"`
}

// count goes up to a round.
func count(history []federation.Manifest, sites map[string]peer.ID, upTo int) Contributors {
	c := Contributors{Version: 1, Sites: []Contributor{}}
	parts := map[peer.ID]Contributor{}
	for name, id := range sites {
		parts[id] = Contributor{Name: name, ID: id}
	}
	for _, m := range history {
		if m.Round > upTo {
			break
		}
		c.Job, c.JobID, c.FirstRound, c.Round, c.Hash = m.Job, m.JobID, cmp.Or(c.FirstRound, m.Round), m.Round, m.Hash
		for _, id := range m.Roster {
			parts[id] = Contributor{parts[id].Name, id, parts[id].Rounds}
		}
		for _, one := range m.Contributors {
			parts[one.ID] = Contributor{parts[one.ID].Name, one.ID, parts[one.ID].Rounds + 1}
		}
	}
	c.Sites = slices.AppendSeq(c.Sites, maps.Values(parts))
	slices.SortFunc(c.Sites, func(a, b Contributor) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return c
}

// WithContributors returns the model of a round with its contributors in its metadata. It
// shares the tensors. The model of a round that history lacks is returned as it is.
func WithContributors(m *weights.Model, history []federation.Manifest, sites map[string]peer.ID, round int) *weights.Model {
	c := count(history, sites, round)
	if c.Round != round || round == 0 {
		return m
	}
	metadata := map[string]string{}
	maps.Copy(metadata, m.Metadata)
	metadata[layout.ContributorsKey] = textOf(c)
	return &weights.Model{Tensors: m.Tensors, Metadata: metadata}
}

func textOf(c Contributors) string {
	text, _ := json.Marshal(c) // it has nothing that cannot be encoded
	return string(text)
}
