package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// TestScenarios runs the files in testdata, whose README lists the commands. The checks
// of the seeds hold here too, whatever a transcript says.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata/scenarios", func(t *testing.T, path string) {
		s := &scenario{world: newWorld(1, nil)}
		s.steady, s.weights = true, 1
		s.out = func(line string) { s.lines = append(s.lines, fmt.Sprintf("%6.2f  %s", s.now.Seconds(), line)) }
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			s.lines = nil
			for line := range strings.Lines(d.Input) {
				verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
				if s.do(verb, rest); s.err != nil {
					d.Fatalf(t, "%s: %v\n%s", verb, s.err, strings.Join(s.lines, "\n"))
				}
			}
			if s.checkSecrecy(); s.err != nil {
				d.Fatalf(t, "%v", s.err)
			}
			if d.Cmd == "quietly" {
				return ""
			}
			return strings.Join(s.lines, "\n")
		})
	})
}

type scenario struct {
	*world
	lines []string
}

func (s *scenario) named(name string) *node {
	if i := slices.IndexFunc(s.nodes, func(n *node) bool { return n.name == name }); i >= 0 {
		return s.nodes[i]
	}
	return s.add(name)
}

// do runs one command. Its arguments are peers, each of which may have a value, and settings.
func (s *scenario) do(verb, rest string) {
	switch verb {
	case "wait":
		length, _ := time.ParseDuration(rest)
		s.run(s.now+length, func() bool { return false })
		return
	case "until":
		seen := len(s.lines)
		if !s.run(s.now+time.Hour, func() bool { return strings.Contains(strings.Join(s.lines[seen:], "\n"), rest) }) {
			s.fail("%q never came", rest)
		}
		return
	}
	var peers []*node
	values := map[string]string{}
	for _, word := range strings.Fields(rest) {
		name, value, _ := strings.Cut(word, "=")
		if values[name] = value; len(name) == 1 {
			peers = append(peers, s.named(name))
		}
	}
	switch verb {
	case "job":
		s.configure(values)
	case "mesh", "star":
		for i, n := range peers {
			for _, other := range peers[:i] {
				if verb == "mesh" || other == peers[0] {
					s.link(n, other)
				}
			}
			s.after(0, n.boot)
		}
		s.run(s.now+sec, func() bool { return false })
	case "cut":
		s.trace("%v cut off", peers)
		s.partition(peers, 1)
	case "heal":
		s.trace("%v linked again", peers)
		s.partition(peers, -1)
	default:
		for _, n := range peers {
			s.act(n, verb, values)
		}
	}
}

func (s *scenario) configure(values map[string]string) {
	s.mode.AsyncUpdates, _ = strconv.Atoi(values["buffer"])
	if name, ok := values["strategy"]; ok {
		s.setStrategy(name)
	}
	if _, ok := values["secure"]; ok {
		s.makeSecure()
	}
	if _, ok := values["needs-latest"]; ok {
		s.needs = round.Latest
	}
}

func (s *scenario) act(n *node, verb string, values map[string]string) {
	number := func(name string) int { v, _ := strconv.Atoi(values[name]); return v }
	has := func(name string) bool { _, ok := values[name]; return ok }
	length, _ := time.ParseDuration(values["for"])
	c, p := n.client, n.process
	switch verb {
	case "trainers":
		policy := round.Policy{Peers: number("peers"), MinPeers: number("min-peers"), Last: number("rounds"), Wait: time.Hour}
		n.client = &client{node: n, policy: policy, size: number("size"), single: has("single"), receipts: has("single"), skewed: has("skewed")}
		s.mayFork, s.diverges = s.mayFork || policy.MinPeers > 0, s.diverges || has("skewed")
	case "released":
		s.levels[n.id] = round.Basic
	case "upgrade":
		s.trace("%s is upgraded", n)
		s.levels[n.id] = round.Latest
		s.rewire()
	case "join":
		p.later(0, c.join)
	case "average":
		// Counts of samples must differ, and these differ too little to show.
		c.newUpdate(1e9+int64(len(s.updates)), float64(number(n.name)))
		fallthrough
	case "repeat":
		s.trace("%s averages %v", n, c.update.value)
		p.later(0, c.average)
	case "cancel":
		p.later(0, func() { p.engine.Cancel(c.call, context.Canceled) })
	case "drop-result":
		c.dropsResult = true
	case "abandon":
		s.trace("%s's program dies", n)
		p.later(0, func() { p.engine.Abandon(c.trainer) })
	case "close":
		p.close(func() {})
	case "kill":
		n.kill("is killed")
	case "power-off":
		n.losePower(0)
	case "lose-disk":
		n.loseDisk()
	case "start":
		n.boot()
	case "stop":
		p.freeze(length)
	case "stall":
		n.stallDisk(length)
	case "damage":
		s.trace("%s's newest state, manifest and model are damaged", n)
		n.damaged = true
		for _, name := range []string{"state", n.head.ID().String() + string(store.Manifest), n.head.Model.String() + string(store.Model)} {
			n.disk.damage(name, 50)
		}
	case "status":
		s.trace("%s waits for %s", n, p.engine.Snapshot().Waiting)
	default:
		s.fail("no such command")
	}
}
