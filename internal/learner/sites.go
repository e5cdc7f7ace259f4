package learner

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/node"
)

const (
	// noticeKey is where a peer's announcement says that it is a site.
	noticeKey = "p2pnode/site"
	// profileCommand returns a site's profile, gzipped: every site fetches every
	// other's, and that of a wide table is a fifth of the size of its model.
	profileCommand = "p2pnode/profile"
	noticeVersion  = 1
)

// A notice tells the members that a peer has a table for a job.
type notice struct {
	Version  int               `json:"version"`
	Job      string            `json:"job"`
	Profile  string            `json:"profile"` // its digest
	Settings map[string]string `json:"settings"`
	Waiting  string            `json:"waiting,omitempty"` // as in federation.Status, while it waits for other sites
	Failed   bool              `json:"failed,omitempty"`  // it cannot start with them, and is about to go

	from peer.ID
}

func digest(profile []byte) string {
	sum := sha256.Sum256(profile)
	return hex.EncodeToString(sum[:])
}

func deflate(profile []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(profile) // a Buffer never fails
	_ = w.Close()
	return packed.Bytes()
}

// inflate cuts short what is too long for a profile, which then has another digest.
func inflate(packed []byte) ([]byte, error) {
	r, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(io.LimitReader(r, schema.MaxProfileBytes))
}

func (c notice) post(n *node.Node) error {
	data, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return n.SetState(noticeKey, data)
}

// notices returns those of all members, in the order of their IDs.
func notices(n *node.Node) []notice {
	var all []notice
	for _, m := range n.Members() {
		c := notice{from: m.ID}
		if json.Unmarshal(m.State[noticeKey], &c) == nil && c.Version == noticeVersion {
			all = append(all, c)
		}
	}
	return all
}

// Gathering returns the jobs whose sites are still waiting for one another.
// Those have no starting model yet, so [federation.Jobs] does not know them.
func Gathering(n *node.Node) []federation.Status {
	var jobs []federation.Status
	all, none := notices(n), []peer.ID{}
	for _, c := range all {
		if c.Waiting == "" {
			continue
		}
		status := federation.Status{
			Job: c.Job, State: federation.Waiting, Trainer: c.from == n.ID(), Waiting: c.Waiting,
			Roster: none, Holders: none, Offered: none, Selected: none,
		}
		for _, site := range all {
			if site.Job == c.Job {
				status.Trainers = append(status.Trainers, site.from)
			}
		}
		if i := slices.IndexFunc(jobs, func(s federation.Status) bool { return s.Job == c.Job }); i < 0 {
			jobs = append(jobs, status)
		} else if status.Trainer {
			jobs[i] = status
		}
	}
	return jobs
}

// A siteList is the sites of one job, as one of them sees them.
type siteList struct {
	alike  []notice // with its settings, itself included
	others []notice // the largest group with other settings
}

func (j *joiner) findSites() siteList {
	r := siteList{alike: []notice{j.own}}
	groups := map[string][]notice{}
	for _, c := range notices(j.node) {
		switch {
		case c.Job != j.own.Job || c.from == j.own.from || !j.listed(c.from):
		case maps.Equal(c.Settings, j.own.Settings):
			r.alike = append(r.alike, c)
		default:
			key := fmt.Sprint(c.Settings)
			if groups[key] = append(groups[key], c); len(groups[key]) > len(r.others) {
				r.others = groups[key]
			}
		}
	}
	return r
}

// show names a few sites for a message.
func (j *joiner) show(sites []notice) string {
	var shown []string
	for _, c := range sites[:min(len(sites), 5)] {
		if shown = append(shown, c.from.String()); c.from == j.own.from {
			shown[len(shown)-1] = "this site"
		}
	}
	return strings.Join(shown, ", ")
}

// hasNew reports whether r has a site, or a table, that earlier lacks.
func (r siteList) hasNew(earlier siteList) bool {
	return slices.ContainsFunc(r.alike, func(c notice) bool {
		return !slices.ContainsFunc(earlier.alike, func(e notice) bool { return e.from == c.from && e.Profile == c.Profile })
	})
}
