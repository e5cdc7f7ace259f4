package edge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	steerEvery = 100 * time.Millisecond
	// gatherFor lets one look at the ledger serve a burst of requests.
	gatherFor = 10 * time.Millisecond
	// restAfterVoid paces the offers of a job in which nobody has anything.
	restAfterVoid = time.Second
	// A wait is logged after quietFor, and then every logEvery.
	quietFor, logEvery = 2 * time.Second, 30 * time.Second
)

// Run joins the job and trains it with the devices until its last round, whose
// result it returns. It then leaves the job, but serves the last model until
// Close. It can be called once. The result is Forked if any round's was.
//
// initial is as for [federation.Join]. If it is nil, Run waits until others have
// started the job, and takes the layout from their model.
func (g *Gateway) Run(ctx context.Context, initial *weights.Model) (federation.Result, error) {
	if err := g.beginRun(); err != nil {
		return federation.Result{}, err
	}
	defer g.work.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.life, cancel)()

	r := &runner{Gateway: g, key: noteKey(g.cfg.Job.Name)}
	r.own = note{id: g.node.ID(), Format: noteFormat, Devices: g.cfg.Devices, Round: none}
	result, err := r.run(ctx, initial)
	// From here on, nobody would offer a report.
	g.locked(func() { g.sealed, g.waiting = true, "" })
	_ = g.node.SetState(r.key, nil) // fails only if the node has closed
	if r.job != nil {
		_ = r.job.Leave() // the result stands, whatever becomes of the goodbye
	}
	if errors.Is(err, context.Canceled) && g.life.Err() != nil {
		err = federation.ErrClosed
	}
	return result, err
}

func (g *Gateway) beginRun() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.life.Err() != nil:
		return federation.ErrClosed
	case g.ran:
		return fmt.Errorf("%w: a gateway runs once, so call Listen again", federation.ErrBusy)
	}
	g.ran = true
	g.work.Add(1)
	return nil
}

// runner is the state of Run. One goroutine uses it.
type runner struct {
	*Gateway
	key    string
	job    *federation.Job
	own    note
	roster []peer.ID
	// offering says that the gateway has decided to offer, and offered counts the
	// reports in that offer.
	offering bool
	offered  int
	// passedOver says that a version was cut while reports waited here.
	passedOver bool
	// These are times. since is when the wait for the selected devices began.
	joined, opened, since, rested, expired, nextLog time.Duration
}

func (r *runner) run(ctx context.Context, initial *weights.Model) (federation.Result, error) {
	var job *federation.Job
	result, err := r.steerDuring(ctx, nil, func(ctx context.Context) (_ federation.Result, err error) {
		if job, err = r.join(ctx, initial); err != nil {
			return federation.Result{}, err
		}
		return federation.Result{Manifest: job.Manifest(), Model: job.Model()}, nil
	})
	if r.job = job; err != nil {
		return result, err
	}
	in, err := newIntake(job, r.cfg.Job.Frozen, result.Model)
	if err != nil {
		return result, err
	}
	r.locked(func() { r.intake = in })
	r.joined, r.own.Arrival = r.now(), 1
	for _, n := range r.notes() {
		r.own.Arrival = max(r.own.Arrival, n.Arrival+1)
	}
	forked := false
	for !r.advance(result) {
		if result, err = r.next(ctx); err != nil {
			return result, err
		}
		forked = forked || result.Forked
	}
	result.Forked = forked // the caller sees no other result
	return result, nil
}

func (g *Gateway) join(ctx context.Context, initial *weights.Model) (*federation.Job, error) {
	reading := ctx
	if g.cfg.Job.Secure {
		reading = joining.With(ctx)
	}
	for began, logged := g.now(), false; initial == nil; logged = true {
		model, _, err := federation.Model(reading, g.node, g.cfg.Job.Name)
		if initial = model; err == nil {
			break
		}
		const waiting = "waiting for others to start the job; to help start it, give this gateway the model with `init`"
		switch limit := g.cfg.Job.Timeout; {
		case !errors.Is(err, federation.ErrUnknownJob):
			return nil, err
		case limit > 0 && g.now()-began > limit:
			return nil, fmt.Errorf("job %q %w after %v, %s", g.cfg.Job.Name, federation.ErrTimeout, limit, waiting)
		case !logged:
			g.log.Info().Msg(waiting)
		}
		select {
		case <-time.After(5 * steerEvery):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return federation.Join(ctx, g.node, g.cfg.Job, initial)
}

// next returns the result that brings the next version. It follows the job until
// the reports are due, and then offers them.
func (r *runner) next(ctx context.Context) (federation.Result, error) {
	for {
		following, stop := context.WithCancel(ctx)
		result, err := r.steerDuring(following, stop, r.job.Follow)
		stop()
		if ctx.Err() != nil || !errors.Is(err, context.Canceled) {
			r.passedOver = r.Status().Reports > 0
			return result, err
		}

		// An update is never withdrawn, since a round may be summing it already. In an
		// asynchronous job, AverageAll takes it on to later rounds while it is fresh.
		updates := r.take()
		result, err = r.steerDuring(ctx, nil, func(ctx context.Context) (federation.Result, error) {
			return r.offer(ctx, updates)
		})
		r.passedOver = false
		if !errors.Is(err, federation.ErrNoSamples) {
			return result, err
		}
		r.offering, r.offered, r.own.Due, r.since, r.rested = false, 0, false, r.now(), r.now()+restAfterVoid
		if limit := r.cfg.Job.Timeout; limit > 0 && r.now()-r.opened > limit {
			return result, fmt.Errorf("job %q %w after %v, waiting for %s", r.cfg.Job.Name, federation.ErrTimeout, limit, r.Status().Waiting)
		}
	}
}

// offer takes part in a round. A secure one waits for three trainers with samples, and so
// may be waiting for this gateway's devices: there, an empty offer is soon taken back.
func (r *runner) offer(ctx context.Context, updates []federation.Update) (federation.Result, error) {
	if r.cfg.Job.Secure && len(updates) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, restAfterVoid, federation.ErrNoSamples)
		defer cancel()
	}
	return r.job.AverageAll(ctx, updates)
}

// steerDuring steers the devices for as long as call runs. It calls due, if that is not
// nil, once it is time to offer.
func (r *runner) steerDuring(ctx context.Context, due func(), call func(context.Context) (federation.Result, error)) (result federation.Result, err error) {
	if err := r.steer(due != nil); err != nil {
		return result, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call(ctx)
	}()
	tick := time.NewTicker(steerEvery)
	defer tick.Stop()
	for {
		if due != nil && r.offering {
			due()
		}
		select {
		case <-done:
			if waiting := r.Status().Waiting; waiting != "" && errors.Is(err, federation.ErrTimeout) {
				err = fmt.Errorf("%w; this gateway waits for %s", err, waiting)
			}
			return result, err
		case <-tick.C:
		case <-r.poke:
			time.Sleep(gatherFor)
		}
		if fault := r.steer(due != nil); fault != nil {
			cancel()
			<-done
			return federation.Result{}, fault
		}
	}
}

// notes are those of the other gateways that may train.
func (r *runner) notes() []note {
	sites := slices.Collect(maps.Values(r.cfg.Job.Sites))
	return slices.DeleteFunc(notesOf(r.node.Members(), r.key, r.own.id), func(n note) bool { return sites != nil && !slices.Contains(sites, n.id) })
}

// steer selects devices, decides whether to offer, and tells the other gateways.
func (r *runner) steer(mayOffer bool) error {
	others := r.notes()
	if r.own.Arrival > 0 {
		if err := checkDevicesSetting(r.own, others); err != nil {
			return fmt.Errorf("job %q: %w", r.cfg.Job.Name, err)
		}
	}
	// A newcomer that is still fetching the model could not use a share.
	others = slices.DeleteFunc(others, func(n note) bool { return n.Arrival == 0 && !slices.Contains(r.roster, n.id) })
	var offered []peer.ID
	if mayOffer && r.cfg.Job.Buffer > 0 {
		offered = r.job.Status().Offered
	}

	r.mu.Lock()
	now := r.now()
	if now-r.expired >= r.cfg.Liveness/8 {
		r.expired = now
		r.ledger.expire(now - r.cfg.Liveness)
	}
	r.own.Available = r.ledger.available
	if r.ledger.newest() != nil {
		r.selectDevices(others, now)
		if mayOffer && r.own.Started && !r.offering {
			r.decide(others, offered, now)
		}
		r.waiting = r.explain(others)
	}
	waiting := r.waiting
	r.mu.Unlock()

	if waiting != "" && now >= r.nextLog {
		r.nextLog = now + logEvery
		r.log.Info().Msg("waiting for " + waiting)
	}
	data, err := json.Marshal(r.own)
	if err != nil {
		return err
	}
	return r.node.SetState(r.key, data)
}

// selectDevices needs mu, as do decide and explain.
func (r *runner) selectDevices(others []note, now time.Duration) {
	l, async := r.ledger, r.cfg.Job.Buffer > 0
	// In a job under way, those devices that are left have called within Liveness.
	r.own.Started = r.own.Started || availableOf(r.own, others) >= r.cfg.MinDevices ||
		slices.ContainsFunc(others, func(n note) bool { return n.Started }) ||
		r.own.Round > 0 && now-r.joined >= r.cfg.Liveness
	if r.own.Started && (async || !r.offering) {
		l.fill(quota(r.own, others))
	}
	l.dropUnused()
	r.own.Taken = l.newest().taken
	if async {
		r.own.Training, r.own.Pending = l.training() > 0, l.pending()+r.offered
	}
	if async && l.pending() == 0 || !async && r.own.Taken == 0 {
		r.since = now
	}
}

// decide sets offering once the reports are due.
func (r *runner) decide(others []note, offered []peer.ID, now time.Duration) {
	l := r.ledger
	late := now-r.since >= r.cfg.Wait
	switch buffer := r.cfg.Job.Buffer; {
	case l.pending() == 0 && now < r.rested:
	case buffer > 0:
		r.own.Due = late || bufferDue(r.own, others, buffer, offered)
		// Without this, reports here could grow stale while faster trainers cut
		// version after version.
		r.offering = r.own.Due || r.passedOver
	case late || l.training() == 0:
		r.offering = true
		l.fill(0)
	}
}

func (r *runner) explain(others []note) string {
	l, available := r.ledger, availableOf(r.own, others)
	switch {
	case !r.own.Started:
		return fmt.Sprintf("devices: %d of %d have called", available, r.cfg.MinDevices)
	case available == 0:
		return "devices: none is available"
	case r.offered > 0:
		return ""
	case l.training() > 0:
		return fmt.Sprintf("devices: %d have reported, and %d are training", l.pending(), l.training())
	case r.rested > r.opened && l.available > 0 && l.pending() == 0:
		return fmt.Sprintf("devices: none of the %d here had an update for round %d", l.available, r.own.Round+1)
	}
	return ""
}

// take empties the running aggregates.
func (r *runner) take() (updates []federation.Update) {
	r.summing.Lock()
	defer r.summing.Unlock()
	var sums []*weights.Sum
	r.locked(func() {
		for _, v := range r.ledger.versions {
			if v.reports > 0 {
				updates = append(updates, federation.Update{Count: v.reports, Round: v.round, Base: v.model})
				sums = append(sums, v.sum)
				r.offered += v.reports
				v.sum, v.reports = nil, 0
			}
		}
		r.sealed = r.cfg.Job.Buffer == 0 && r.offered > 0
	})
	for i, sum := range sums {
		mean, _ := sum.Mean() // every report has samples
		updates[i].Model, updates[i].Samples = mean.Model, mean.Samples()
	}
	return updates
}

// advance makes a result's model the newest version, and reports whether it is
// the job's last.
func (r *runner) advance(result federation.Result) (finished bool) {
	finished = r.cfg.Job.Rounds > 0 && result.Round >= r.cfg.Job.Rounds
	var lost, available int
	r.locked(func() {
		l := r.ledger
		if result.Forked || result.Round <= r.own.Round {
			lost = l.restart()
		}
		lost += l.open(result.Round, result.Model, r.cfg.staleness(), r.cfg.Versions)
		r.round.Store(int64(result.Round))
		r.sealed, r.finished, available = finished, finished, l.available
		if finished {
			for d := range r.held {
				r.release(d)
			}
		}
	})
	reports := r.offered
	if !result.Included {
		lost, reports = lost+reports, 0
	}
	if lost > 0 && !finished {
		r.log.Warn().Int("round", result.Round).Msgf("the job went on without the reports of %d devices, which are dropped", lost)
	}
	r.log.Info().Int("round", result.Round).Int("reports", reports).Int("available", available).Msg("new version")
	now := r.now()
	r.own.Round, r.own.Due, r.offering, r.offered = result.Round, false, false, 0
	r.roster, r.opened, r.rested, r.nextLog = result.Roster, now, now, now+quietFor
	if r.cfg.Job.Buffer == 0 {
		r.since = now
	}
	return finished
}
