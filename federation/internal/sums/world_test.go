package sums

import (
	"container/heap"
	"errors"
	"fmt"
	"io"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/sums/lanes"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/secure"
	"github.com/p2pnode/p2pnode/weights"
)

var timing = round.Timing{Beat: time.Second, Stall: 10 * time.Second}

// world runs machines in virtual time. Each site's program makes the same sums after each
// of a few rounds, and starts with those of the newest round when it is restarted.
type world struct {
	rand   *rand.Rand
	random io.Reader
	now    time.Duration
	events events
	serial int

	secure bool
	// every says for each sum after a round whether it requires every site.
	every []bool
	wait  time.Duration
	sites []*site
	ids   []peer.ID
	// rosters has each round's terms.
	rosters [][]uint64
	last    int

	// faulty says that messages are lost and disks fail. stormy is the chance that a
	// message is its sender's last.
	faulty bool
	stormy float64
	// These break what the checks guard.
	noSeal, noDisk bool

	seen     observed
	failures []string
}

type site struct {
	id   peer.ID
	at   int
	side int // of a partition
	term uint64
	disk []byte
	kept Totals
	// version changes when the site corrects its numbers.
	version int64

	// machine is nil while the site is down.
	machine *Machine
	view    View
	round   int
	count   int
	call    *Call
	// offers says that it has made all the sums of its round that it is going to.
	offers bool
}

type event struct {
	at     time.Duration
	serial int
	do     func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].serial < e[j].serial
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(seed uint64, sites int, secure bool, every ...bool) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, 1)), random: rand.NewChaCha8(codec.Sum(codec.Marshal(seed))),
		secure: secure, every: every, wait: time.Hour, seen: newObserved(),
	}
	for i := range sites {
		s := &site{id: peer.ID(fmt.Sprintf("\x00\x06site%02d", i)), at: i, term: 1, version: 1}
		w.sites, w.ids = append(w.sites, s), append(w.ids, s.id)
	}
	w.commit()
	return w
}

func (w *world) failf(format string, a ...any) {
	w.failures = append(w.failures, fmt.Sprintf("at %v: ", w.now)+fmt.Sprintf(format, a...))
}

func (w *world) after(d time.Duration, do func()) {
	w.serial++
	heap.Push(&w.events, event{w.now + d, w.serial, do})
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

// delay is mostly short, and now and then longer than a beat.
func (w *world) delay() time.Duration {
	if w.faulty && w.rand.IntN(15) == 0 {
		return w.upTo(3 * time.Second)
	}
	return w.upTo(10 * time.Millisecond)
}

// on has a site's present process do something after d, unless it has ended by then.
func (w *world) on(s *site, d time.Duration, do func()) {
	m := s.machine
	w.after(d, func() {
		if m != nil && s.machine == m {
			v := s.view
			if v.Past = s.round; s.offers {
				v.Past++
			}
			m.SetView(v)
			do()
			w.advance(s)
		}
	})
}

// run reports whether all programs have ended by the limit.
func (w *world) run(limit time.Duration) bool {
	for _, s := range w.sites {
		w.start(s)
	}
	for w.now < limit {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
		if !w.faulty && !slices.ContainsFunc(w.sites, func(s *site) bool { return s.machine == nil || s.round < w.last || !s.offers }) {
			return true
		}
	}
	return false
}

func (w *world) commit() {
	var terms []uint64
	for _, s := range w.sites {
		terms = append(terms, s.term)
	}
	w.rosters = append(w.rosters, terms)
}

func (w *world) start(s *site) {
	if s.machine != nil {
		return
	}
	var record Record
	if s.disk != nil {
		if err := codec.Unmarshal(s.disk, &record); err != nil {
			panic(err)
		}
	}
	s.machine, s.call = New(s.id, timing, w.random, record, s.kept), nil
	if w.noSeal {
		s.machine.seal = noSeal
	}
	w.seen.parties[s.id] = append(w.seen.parties[s.id], s.machine.party)
	s.machine.Open()
	s.view = w.viewOf(s)
	w.spreadViews()
	w.hold(s)
	var tick func()
	tick = func() {
		w.followRounds(s)
		w.on(s, timing.Beat/5, tick)
	}
	w.on(s, w.upTo(timing.Beat/5), tick)
}

func noSeal(*secure.Attempt, *secure.Party, []byte, io.Reader) (secure.Mask, error) { return nil, nil }

func (w *world) viewOf(s *site) View {
	v := View{Admitted: w.ids}
	for _, other := range w.sites {
		if other == s || other.side == s.side && other.machine != nil {
			v.Members = append(v.Members, other.id)
		}
	}
	v.Trainers = v.Members
	return v
}

func (w *world) spreadViews() {
	for _, s := range w.sites {
		w.on(s, w.delay(), func() { s.view = w.viewOf(s) })
	}
}

// hold has a site take up the newest round.
func (w *world) hold(s *site) {
	s.round, s.count, s.offers = len(w.rosters)-1, 0, false
	if w.secure && w.rosters[s.round][s.at] == s.term {
		s.machine.SetSeat(s.term)
	}
	w.on(s, w.delay(), func() { w.call(s) })
}

func (w *world) followRounds(s *site) {
	offered := 0
	for _, other := range w.sites {
		if other.machine != nil && other.offers && other.round == s.round {
			offered++
		}
	}
	switch {
	case !s.offers || s.round == w.last:
	case s.round < len(w.rosters)-1:
		w.hold(s)
	case offered > len(w.sites)/2:
		w.commit()
	}
}

// numbers marks a site's place with its version, so that a total tells what it is of.
// Now and then a float is too small for narrow lanes.
func (w *world) numbers(at int, version int64, k Key) lanes.Numbers {
	who := make([]int64, len(w.sites))
	who[at] = version
	return lanes.Numbers{
		{Field: lanes.Field{Name: "who", Shape: []int{len(who)}}, Data: mean.Bytes(who)},
		{Field: lanes.Field{Name: "x", Shape: []int{1}, Float: true}, Data: mean.Bytes([]float64{term(at, version, k)})},
	}
}

func term(at int, version int64, k Key) float64 {
	r := rand.New(rand.NewPCG(uint64(at)<<32|uint64(version), uint64(k.Round)<<32|uint64(k.Count)))
	if r.IntN(25) == 0 {
		return r.NormFloat64() * 1e-200
	}
	return r.NormFloat64()
}

func (w *world) call(s *site) {
	if s.offers = s.count == len(w.every); s.offers {
		return
	}
	k := Key{Base: codec.Hash{byte(s.round + 1)}, Round: s.round, Count: s.count}
	c := &Call{
		Base: k.Base, Round: k.Round, Count: k.Count, Roster: w.ids, Seat: w.rosters[s.round][s.at],
		Secure: w.secure, Wait: w.wait, Numbers: w.numbers(s.at, s.version, k),
	}
	if w.every[s.count] {
		c.Sites = w.ids
	}
	c.Done = func(o Outcome) {
		s.call = nil
		w.seen.outcomes[kindOf(o.Err)]++
		switch kindOf(o.Err) {
		case "total":
			w.checkTotal(s, k, c, o)
			s.count++
		case "cut short", "called again":
		case "missed", "other numbers":
			s.count = len(w.every)
		default:
			w.failf("%s: %v: %v", nameOf(s.id), k, o.Err)
			s.count = len(w.every)
		}
		w.on(s, w.delay(), func() { w.call(s) })
	}
	s.call = c
	s.machine.Begin(c)
}

var errCut = errors.New("cut short")

func kindOf(err error) string {
	switch {
	case err == nil:
		return "total"
	case errors.Is(err, errCut):
		return "cut short"
	case errors.Is(err, ErrMissed):
		return "missed"
	case errors.Is(err, weights.ErrMismatch) && strings.Contains(err.Error(), "call it again"):
		return "called again"
	case errors.Is(err, weights.ErrMismatch) && strings.Contains(err.Error(), "was made with other numbers"):
		return "other numbers"
	}
	return "unexpected"
}

func (w *world) checkTotal(s *site, k Key, c *Call, o Outcome) {
	who, exact := mean.View[int64](o.Total[0].Data), new(big.Float).SetPrec(2200)
	var contributors []peer.ID
	for at, version := range who {
		if version != 0 {
			contributors, exact = append(contributors, w.ids[at]), exact.Add(exact, big.NewFloat(term(at, version, k)))
		}
	}
	want, _ := exact.Float64()
	switch got := mean.View[float64](o.Total[1].Data)[0]; {
	case got != want || !slices.Equal(contributors, o.Contributors) || who[s.at] != 0 && who[s.at] != s.version:
		w.failf("wrong total: %v gave %s %v and %v from %v; want %v", k, nameOf(s.id), who, got, o.Contributors, want)
	case c.Sites != nil && len(contributors) < len(w.sites), len(contributors) <= len(w.sites)/2, w.secure && len(contributors) < MinSecure:
		w.failf("too few: %v is of %v", k, who)
	case c.Sites == nil && w.secure && w.seen.totals[k] != nil && !slices.Equal(w.seen.totals[k], who):
		w.failf("two totals: %v is of %v, and of %v", k, w.seen.totals[k], who)
	}
	if w.seen.totals[k] = who; len(contributors) < len(w.sites) {
		w.seen.outcomes["total with drop-outs"]++
	}
}

func (w *world) advance(s *site) {
	m := s.machine
	acts := m.Advance(w.now)
	if acts.Save != nil {
		w.save(s, codec.Marshal(acts.Save))
	}
	if acts.Keep != nil && !w.noDisk {
		w.on(s, w.delay(), func() { s.kept = *acts.Keep })
	}
	for _, out := range acts.Send {
		w.observe(s, out)
		to := w.sites[slices.Index(w.ids, out.To)]
		if to != s && (to.side != s.side || w.faulty && w.rand.IntN(30) == 0) {
			continue
		}
		data := codec.Marshal(out.Message)
		receive := func() {
			msg := &Message{}
			if err := errors.Join(codec.Unmarshal(data, msg), msg.Check()); err != nil {
				panic(err)
			}
			to.machine.Receive(s.id, msg)
		}
		w.on(to, w.delay(), receive)
		if w.faulty && w.rand.IntN(30) == 0 {
			w.on(to, w.upTo(5*time.Second), receive)
		}
		if w.faulty && w.rand.Float64() < w.stormy {
			w.fault(s)
			if s.machine != m {
				return
			}
		}
	}
}

// save reaches the disk some time before the machine is told, or fails either way.
func (w *world) save(s *site, data []byte) {
	m, took := s.machine, w.delay()
	var err error
	if w.faulty && w.rand.IntN(50) == 0 {
		err = errCut
	}
	if !w.noDisk && (err == nil || w.rand.IntN(2) == 0) {
		w.on(s, took/2, func() { s.disk = data })
	}
	w.on(s, took, func() { m.Saved(err) })
}

func (w *world) fault(s *site) {
	switch kind := w.rand.IntN(10); {
	case kind < 2:
		for _, other := range w.sites {
			other.side = 0
			if other == s || w.rand.IntN(4) == 0 {
				other.side = 1
			}
		}
		w.after(w.upTo(8*time.Second), w.heal)
	case kind < 4:
		c := s.call
		w.on(s, 0, func() { s.machine.Cancel(c, errCut) })
	case kind < 9:
		w.crash(s)
	default:
		for _, other := range w.sites {
			w.crash(other)
		}
	}
	w.spreadViews()
}

func (w *world) heal() {
	for _, s := range w.sites {
		s.side = 0
	}
	w.spreadViews()
}

func (w *world) crash(s *site) {
	s.machine = nil
	switch w.rand.IntN(16) {
	case 0: // the job's folder is lost
		s.disk, s.kept, s.term = nil, Totals{}, s.term+1
	case 1: // the record alone is
		s.disk = codec.Marshal(Record{From: len(w.rosters)})
	case 2, 3, 4:
		s.version++
	}
	w.after(w.upTo([]time.Duration{50 * time.Millisecond, 6 * time.Second}[w.rand.IntN(2)]), func() { w.start(s) })
}

// nameOf drops the two bytes that make a site's name a valid ID.
func nameOf(id peer.ID) string { return string(id[2:]) }
