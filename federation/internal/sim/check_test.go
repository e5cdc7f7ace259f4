package sim

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/mean"
)

var hashes = regexp.MustCompile(`[0-9a-f]{64}`)

// record is what really happened, kept apart from the engines.
type record struct {
	updates map[int64]*update // by samples
	// rounds has every round that any peer has committed, and first the first on each parent.
	rounds, first map[round.Hash]*committed
	newest        int
	labels        []round.Hash
	// largest is the largest change so far, and start the weight that founders bring.
	largest, start float64
	// mayFork says that some trainer has set a quorum of its own, and rerun that the
	// disks have lost a round, which was then run again.
	mayFork, rerun bool
	// diverges says that the strategy is a broken one, whose results are not checked.
	diverges bool

	// pace is how long training takes, and cutShort the chance that a call is.
	pace     time.Duration
	cutShort float64
}

type committed struct {
	*round.Manifest
	weight float64
	// voters are the seats that had voted for it when it was first committed, each
	// after so many losses of its disk.
	voters map[*node]int
	// holders have had it as their head or in their history.
	holders map[*node]bool
	// byMajority says that trainers with the default quorum were the first to commit it
	// and all rounds before it. decider was the first.
	byMajority bool
	decider    *node
}

// stored is what one machine is known to have put on its disk.
type stored struct {
	// head is its last commit, and headLosses the disk's losses by then.
	head       *round.Manifest
	headLosses int
	// safe is the last head that no loss of power can take.
	safe *round.Manifest
	// vote is the last that it has sent, and voteLosses the disk's losses by then.
	vote       round.Hash
	voteLosses int
	// said is the last status that it has sent, and joined says that any was a trainer's.
	said   round.Status
	joined bool
	// damaged says that files have been spoiled since it last ran.
	damaged, wasFull bool
	// blindFork says that it has changed sides without the manifests to tell so.
	blindFork bool
	// In a secure job, lostFiles says that files have ever been spoiled, and leftIn has the
	// terms in which it has said goodbye.
	lostFiles bool
	leftIn    []uint64
}

func newRecord() record {
	return record{updates: map[int64]*update{}, rounds: map[round.Hash]*committed{}, first: map[round.Hash]*committed{}}
}

func (w *world) ancestor(m *round.Manifest, at int) *round.Manifest {
	for m != nil && m.Round > at {
		m = w.rounds[m.Parent].Manifest
	}
	return m
}

func (w *world) leadsThrough(m, ancestor *round.Manifest) bool {
	return w.ancestor(m, ancestor.Round).ID() == ancestor.ID()
}

// countedBefore finds the round that has u in the history of m.
func (w *world) countedBefore(u *update, m *round.Manifest) *round.Manifest {
	for _, in := range u.countedIn {
		if w.leadsThrough(m, in) {
			return in
		}
	}
	return nil
}

// observe sees each status before any peer does.
func (w *world) observe(p *process, s *round.Status) {
	if s == nil {
		return
	}
	if w.mode.Secure() {
		w.observeSecrets(p, s)
	}
	was := p.said
	p.said = *s
	p.joined = p.joined || s.Term != 0
	sameRound := s.Head == was.Head
	if s.Term == was.Term && was.Role == round.Left && s.Role == round.Trainer && !p.damaged {
		w.fail("%s is back in the term in which it said goodbye", p)
	}
	if sameRound && was.Vote.Promised.Attempt > 1 && s.Vote.Promised.Less(was.Vote.Promised) && !s.Amnesia && !w.mayFork && !w.rerun {
		w.fail("%s has gone back on a promise", p)
	}
	if s.Vote.Accepted.Attempt > 0 && (!sameRound || s.Vote.Accepted != was.Vote.Accepted) {
		p.vote, p.voteLosses = s.Vote.Value, p.disk.losses
		w.trace("%s votes for %s in attempt %d", p, w.label(s.Vote.Value), s.Vote.Accepted.Attempt)
	} else if s.Vote.Promised.Attempt > 1 && s.Vote.Promised != was.Vote.Promised && (!s.Head.IsZero() || !w.steady) {
		w.trace("%s promises attempt %d to %s%s", p, s.Vote.Promised.Attempt, s.Vote.Promised.Proposer, map[bool]string{true: ", and may have lost a vote"}[s.Amnesia])
	}
	if sameRound && s.Vote.Value.IsZero() && !was.Vote.Value.IsZero() && s.Epoch == was.Epoch {
		w.trace("%s retracts its vote", p)
	}
	if s.Role == round.Left && was.Role != round.Left {
		w.trace("%s says goodbye", p)
	}
}

func (w *world) observePlan(p *process, plan *round.Plan) {
	for _, id := range plan.Peers {
		if w.levels[id] < w.needs {
			w.fail("%s plans with %s, which is too old for the job", p, w.byID[id])
		}
	}
	if w.mode.Secure() && plan.Adopt.IsZero() {
		w.observeSealing(p, plan)
	}
	switch attempt := plan.Ballot.Attempt; {
	case w.out == nil:
	case plan.Base.IsZero():
		w.trace("%s plans the start, on %v", p, plan.Peers)
	case !plan.Adopt.IsZero():
		w.trace("%s plans attempt %d at round %d: adopt %s from %v", p, attempt, plan.Base.Round+1, w.label(plan.Adopt), plan.Holders)
	default:
		var contributors []*node
		for _, c := range plan.Draft.Contributors {
			contributors = append(contributors, w.byID[c.Peer])
		}
		w.trace("%s plans attempt %d at round %d: sum %v over %v", p, attempt, plan.Base.Round+1, contributors, plan.Peers)
	}
}

// checkCommit sees each head that a peer has saved.
func (w *world) checkCommit(p *process, history round.History) {
	head, old := history.Head(), p.head
	if w.out != nil {
		w.trace("%s commits %s as round %d, with the roster %v", p, w.label(head.ID()), head.Round, head.Trainers())
	}
	w.checkRound(p.node, head)
	for _, m := range slices.Backward(history) {
		holders := w.rounds[m.ID()].holders
		if holders[p.node] {
			break
		}
		holders[p.node] = true
	}
	if old != nil && !w.leadsThrough(head, old) {
		// Of a round that is older than all manifests that it got, a peer cannot tell.
		if old.Round < history[0].Round {
			p.blindFork = true
		} else if p.client != nil && p.headLosses == p.disk.losses {
			p.client.lost = true
		}
		w.checkFork(p, old, head)
	}
	if p.head, p.headLosses = head, p.disk.losses; p.safe != nil && !w.leadsThrough(head, p.safe) {
		p.safe = nil
	}
}

// checkRound checks a round when it is first seen, against the disk of a peer that has it.
func (w *world) checkRound(n *node, m *round.Manifest) {
	if w.rounds[m.ID()] != nil {
		return
	}
	file := n.disk.names[m.Model.String()+string(store.Model)]
	if file == nil {
		w.fail("%s has committed round %d without its model", n, m.Round)
		return
	}
	values := mean.View[float64](slices.Clone(file.data[len(file.data)-8*w.weights:]))
	c := &committed{Manifest: m, weight: values[0], voters: map[*node]int{}, holders: map[*node]bool{}, decider: n}
	w.rounds[m.ID()], w.newest = c, max(w.newest, m.Round)
	c.byMajority = n.client.policy.MinPeers == 0 && (m.Round == 0 || w.rounds[m.Parent].byMajority)
	for _, voter := range w.nodes {
		if voter.vote == m.Voted() && (m.Round == 0 || slices.Contains(w.rounds[m.Parent].Trainers(), voter.id)) {
			c.voters[voter] = voter.voteLosses
		}
	}

	if first := w.first[m.Parent]; first == nil {
		w.first[m.Parent] = c
	} else if m.Secure() && m.Round > 0 {
		if first.Opens != m.Opens || !w.diverges {
			w.fail("round %d has two models", m.Round)
		}
	} else if m.Secure() && slices.ContainsFunc(w.nodes, func(n *node) bool { return n.lostFiles }) {
		w.rerun = true // those that know of no job may found one
	} else if w.rerun = w.rerun || !w.mayFork; !w.mayFork && !w.gone(first) {
		w.fail("round %d has two models", m.Round)
	} else {
		w.first[m.Parent] = c
	}
	if m.Round == 0 {
		return
	}
	want, within := w.expect(m)
	if !w.diverges && slices.ContainsFunc(values, func(v float64) bool { return !(math.Abs(v-want) <= within) }) {
		w.fail("round %d is not exact: it holds %v, and its contributors give %v", m.Round, values[0], want)
	}
	var loss, samples float64
	for _, c := range m.Contributors {
		loss, samples = loss+w.updates[c.Samples].value*float64(c.Samples), samples+float64(c.Samples)
	}
	if m.Secure() && !(math.Abs(m.Metrics["loss"]-loss/samples) <= 1e-12) {
		w.fail("round %d has a loss of %v, and its contributors give %v", m.Round, m.Metrics["loss"], loss/samples)
	}
}

// gone reports whether a round may be run again: every disk that its voters had it on
// has failed them. One is enough for a job's start, which has no roster to answer for it,
// and where lost votes were all that told two values apart.
func (w *world) gone(c *committed) bool {
	failed := 0
	for voter, losses := range c.voters {
		if voter.disk.losses > losses {
			failed++
		}
	}
	if c.decider.disk.losses > 0 && (c.Round == 0 || len(c.voters) == 0) {
		return true // its own vote may never have been sent
	}
	return failed > 0 && (failed == len(c.voters) || c.Round == 0 || w.diverges)
}

// checkFork sees a peer give up its history for another.
func (w *world) checkFork(p *process, old, head *round.Manifest) {
	lost := old
	for lost.Round > 0 && !w.leadsThrough(head, w.rounds[lost.Parent].Manifest) {
		lost = w.rounds[lost.Parent].Manifest
	}
	c := w.rounds[lost.ID()]
	if !c.byMajority || c.decider != p.node || p.disk.losses > 0 || w.rerun || lost.Round == 0 || lost.Secure() && w.diverges {
		return
	}
	// It has seen a majority commit that round, so the other side must have had one since.
	rival := w.ancestor(head, lost.Round)
	if seats := w.rounds[lost.Parent].Roster; len(seats) > 2 && len(w.rounds[rival.ID()].holders) == 2 && w.stayed(seats) {
		w.fail("%s gives up round %d, which a majority committed, for the history of one peer", p, lost.Round)
	}
}

// stayed reports whether no seat has been given up.
func (w *world) stayed(seats []round.Seat) bool {
	return !slices.ContainsFunc(seats, func(s round.Seat) bool {
		said := w.byID[s.Peer].said
		return said.Term != s.Term || said.Role == round.Left
	})
}

// checkResult sees each result that arrives.
func (w *world) checkResult(c *client, call *engine.Call, u *update, r *engine.Result, values []float64) {
	if m := w.rounds[r.Round.ID()]; m == nil || values[0] != m.weight {
		w.fail("%s was handed a model that is not that of a committed round", c)
		return
	}
	if w.frozen && len(r.Model.Tensors) != 2 {
		w.fail("%s was handed a model without its frozen tensor", c)
	}
	if call.Kind == engine.Join || call.Kind == engine.Turn {
		return
	}
	counted := u.samples > 0 && w.countedBefore(u, r.Round) != nil
	if r.Included != counted && !r.Stale {
		w.fail("%s is told that its update was included: %v; round %d says otherwise", c, r.Included, r.Round.Round)
	}
	if c.lost && !r.Forked && c.held != nil && !w.leadsThrough(r.Round, c.held) && c.disk.losses == 0 && c.disk.failed == 0 && !c.wasFull {
		w.fail("%s has lost round %d, and is not told", c, c.held.Round)
	}
	c.lost = c.lost && !r.Forked
}

// noteSync finds out whether a peer's head has become safe from a loss of power.
func (w *world) noteSync(p *process) {
	history := p.engine.Store.History()
	head := history.Head()
	if head == nil || head.ID() != p.head.ID() || !p.disk.holds("state") {
		return
	}
	names := []string{head.ID().String() + string(store.Manifest), head.Spec.String() + string(store.Spec)}
	for _, hash := range []round.Hash{head.Model, head.State, p.engine.Store.Spec(head.Spec).Frozen} {
		if !hash.IsZero() {
			names = append(names, hash.String()+string(store.Model))
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return !p.disk.holds(name) }) {
		p.safe = head
	}
}

// checkFound sees what a peer finds when it starts.
func (w *world) checkFound(n *node, found store.Contents) {
	head, reached := found.History.Head(), -1
	if head != nil {
		w.checkRound(n, head)
		reached = head.Round
	}
	if found.Accepted != nil {
		reached++
	}
	switch {
	case n.client == nil:
	case n.head != nil && n.headLosses == n.disk.losses && head.ID() != n.head.ID() && (head == nil || w.leadsThrough(n.head, head)):
		w.fail("%s had round %d and has lost it, though its disk has lost nothing", n, n.head.Round)
	case n.safe != nil && !n.damaged && reached < n.safe.Round && !w.mayFork && !w.rerun:
		w.fail("%s had round %d on stable storage, and is back at %d", n, n.safe.Round, reached)
	}
	if n.client != nil && !n.damaged && !w.mayFork && !w.rerun {
		w.checkVotesKept(n, found)
	}
	if found.Saved.ForgotBefore > 1 && n.mode.Secure() && !n.lostFiles && n.disk.failed == 0 {
		w.fail("%s has lost its vote in a secure job, though its disk has kept all that was synced", n)
	}
	if n.damaged {
		n.said = round.Status{}
	}
	if n.damaged || n.safe != nil && (head == nil || !w.leadsThrough(head, n.safe)) {
		n.safe = nil
	}
	n.head, n.headLosses, n.damaged = head, n.disk.losses, false
}

// checkVotesKept sees that a peer has each vote that others may count on, or knows that
// it may have lost one. A commit can rest on its own vote too.
func (w *world) checkVotesKept(n *node, found store.Contents) {
	open := found.History.Head().Ref().Round + 1
	if found.History == nil {
		open = 0
	}
	kept := func(round int, has bool) bool {
		return round < open || round < found.Saved.ForgotBefore || round == open && has
	}
	if n.head != nil && !kept(n.head.Round, found.Accepted.ID() == n.head.Voted()) {
		w.fail("%s has forgotten that it committed round %d", n, n.head.Round)
	}
	if v := n.said.Vote; !v.Value.IsZero() && !n.said.Head.IsZero() && !kept(n.said.Head.Round+1, !found.Saved.Vote.Accepted.Less(v.Accepted)) {
		w.fail("%s has forgotten its vote in round %d", n, n.said.Head.Round+1)
	}
}

// checkReleased sees a peer's folder after its engine has stopped.
func (w *world) checkReleased(p *process) {
	if p.disk.names["state"] != nil || p.mount.dead {
		return
	}
	if p.client != nil && p.joined && p.head != nil && p.onExit == nil {
		w.fail("%s has deleted its job, at round %d", p, p.head.Round)
	}
	p.head, p.safe, p.said, p.joined = nil, nil, round.Status{}, false
}

// label names a manifest in the transcript, by the order in which they have come up.
func (w *world) label(id round.Hash) string {
	if w.out == nil {
		return ""
	}
	if !slices.Contains(w.labels, id) {
		w.labels = append(w.labels, id)
	}
	return "m" + strconv.Itoa(slices.Index(w.labels, id))
}
