//go:build compat

package compat

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// mostRounds leaves one chance in 10^10 that a version with a third of the
// trainers is never drawn to propose.
const mostRounds = 60

// layout says which version does what in a network. Where the first trainers
// are of one version, the late one must fetch its model from the other.
type layout struct {
	name string
	// carrier, if set, is the only neighbor of every trainer, and trains nothing.
	carrier     version
	first, late []version
}

var layouts = []layout{
	{name: "mesh", first: []version{release, current}, late: []version{current, release}},
	{name: "release carries", carrier: release, first: []version{current, current}, late: []version{release}},
	{name: "current carries", carrier: current, first: []version{release, release}, late: []version{current}},
}

// network starts a layout's peers.
type network struct {
	layout
	hub   *peer
	peers []*peer // but for the carrier
}

func newNetwork(t testing.TB, l layout) *network {
	t.Helper()
	n := &network{layout: l}
	if l.carrier != "" {
		n.hub = l.carrier.start(t, "--static")
	}
	return n
}

func (n *network) add(t testing.TB, versions []version, args ...string) (added []*peer) {
	t.Helper()
	for _, v := range versions {
		args := slices.Clone(args)
		if n.hub != nil {
			args = append(args, "--static", "--bootstrap", n.hub.Addr())
		} else {
			for _, p := range n.peers {
				args = append(args, "--bootstrap", p.Addr())
			}
		}
		p := v.start(t, args...)
		n.peers, added = append(n.peers, p), append(added, p)
	}
	return added
}

// settle waits until the network has the layout's shape.
func (n *network) settle(t testing.TB) {
	t.Helper()
	members, neighbors := len(n.peers), len(n.peers)-1
	if n.hub != nil {
		members, neighbors = members+1, 1
	}
	for _, p := range n.peers {
		proctest.Eventually(t, "the network has its shape", func() bool {
			status := p.Status()
			return len(status.Members) == members && len(status.Neighbors) == neighbors
		})
	}
}

func TestVersionsShareRoundsInEveryMode(t *testing.T) {
	t.Parallel()
	for _, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			n := newNetwork(t, l)
			first, late := n.add(t, l.first), n.add(t, l.late)
			n.settle(t)
			proposers := first[0].watchProposers(t)
			for _, mode := range modes {
				t.Run(mode.name, func(t *testing.T) {
					j := newJob(mode)
					j.join(t, first...)
					j.step(t)
					j.step(t)
					j.join(t, late...)
					for counted := map[*peer]bool{}; j.round < 5 || len(counted) < len(n.peers) || !proposers.bothVersions(j.name, n.peers); {
						if j.round == mostRounds {
							t.Fatalf("in %d rounds, %d of %d trainers were counted, or one version never proposed", j.round, len(counted), len(n.peers))
						}
						for _, p := range j.step(t) {
							counted[p] = true
						}
					}
				})
			}
			n.settle(t)
		})
	}
}

func TestVersionsShareRoundsOfTheBuiltInLearner(t *testing.T) {
	t.Parallel()
	const job = "pumps"
	// The job outlasts the test, so that the late sites find it under way.
	site := func(file string) []string {
		return []string{"--job", job, "--rounds", "1000000", "--label", "state", "--data", filepath.Join(release.source(t), "examples", "tables", file)}
	}
	for _, l := range layouts {
		t.Run(l.name, func(t *testing.T) {
			n := newNetwork(t, l)
			// Sites with different rows must read each other's profiles.
			witness := n.add(t, l.first[:1], site("north.csv")...)[0]
			n.add(t, l.first[1:], site("south.csv")...)
			proposers := witness.watchProposers(t)
			proctest.Eventually(t, "the job is under way", func() bool { return witness.job(t, job).Round >= 2 })
			n.add(t, l.late, site("south.csv")...)

			var shared manifest
			proctest.Eventually(t, "all sites train a good model, and both versions propose", func() bool {
				history := witness.history(t, job)
				shared = history[len(history)-1]
				return len(shared.Contributors) == len(n.peers) && shared.Metrics["accuracy"] > 0.85 && proposers.bothVersions(job, n.peers)
			})
			for _, p := range n.peers {
				proctest.Eventually(t, fmt.Sprintf("a %s site has round %d with hash %s", p.version, shared.Round, shared.Hash), func() bool {
					return slices.ContainsFunc(p.history(t, job), func(m manifest) bool { return m.Round == shared.Round && m.Hash == shared.Hash })
				})
			}
		})
	}
}
