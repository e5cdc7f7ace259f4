package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	lookEvery = time.Second
	// A copy downloads the whole history, so after one the hub rests for minRest, and for
	// restEach more for each of its rounds.
	minRest, restEach = time.Second, 30 * time.Millisecond
	copyTimeout       = 10 * time.Minute
	// A peer's announcement may be this far behind what it has said itself.
	announceLag = 3 * time.Second
)

// sighting says when this peer first heard that a job had got to a round.
type sighting struct {
	round int
	at    time.Time
}

func (j *liveJob) sight(round int, now time.Time) {
	if n := len(j.seen); n == 0 || round > j.seen[n-1].round {
		j.seen, j.leaving = append(j.seen[max(0, n-maxRounds):], sighting{round, now}), nil
	}
}

func timeOf(seen []sighting, round int) time.Time {
	i, _ := slices.BinarySearchFunc(seen, round, func(s sighting, round int) int { return s.round - round })
	if i == len(seen) {
		return time.Time{}
	}
	return seen[i].at
}

// follow copies the jobs that neighbors train as they go, since a site may be killed.
func (h *Hub) follow() {
	for looks := time.Tick(lookEvery); ; {
		select {
		case <-looks:
			h.look(federation.Jobs(h.node))
		case <-h.ctx.Done():
			return
		}
	}
}

func (h *Hub) look(jobs []federation.Status) {
	neighbors := h.node.Neighbors()
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.live, func(name string, j *liveJob) bool {
		return !j.copying && time.Since(j.heardAt) > announceLag && !slices.ContainsFunc(jobs, func(s federation.Status) bool { return s.Job == name })
	})
	for _, own := range jobs {
		j := h.job(own.Job)
		j.sight(own.Round, time.Now())
		kept, isKept := h.kept[own.Job]
		near := slices.ContainsFunc(own.Trainers, func(p peer.ID) bool { return slices.Contains(neighbors, p) })
		// Work without rounds shows in no announcement.
		same := isKept && own.Round == kept.Status.Round && own.Evaluations == kept.Status.Evaluations && own.Round > 0
		if h.ours(own) || !near || same || len(own.Holders) == 0 || j.forgotten || j.copying || time.Now().Before(j.nextCopy) {
			continue
		}
		j.copying = h.spawn(func() {
			if asked := h.ask(own); asked != nil {
				<-asked
			}
			h.mu.Lock()
			a := account{Status: own} // a trainer of the first release gives none
			if time.Since(j.heardAt) < trustFor {
				a = j.heard
			}
			h.mu.Unlock()
			err := h.copy(own, a, false)
			h.node.Logger().Debug().Err(err).Str("job", own.Job).Msg("looked at a job that this peer carries")
			h.mu.Lock()
			defer h.mu.Unlock()
			j.copying, j.nextCopy = false, time.Now().Add(minRest+time.Duration(min(own.Round, maxRounds))*restEach)
		})
	}
}

// takeOver copies a job from a trainer that is about to stop.
func (h *Hub) takeOver(from peer.ID, job string) {
	done := make(chan struct{})
	h.mu.Lock()
	started := h.spawn(func() {
		defer close(done)
		if err := h.copyLast(from, job); err != nil && h.ctx.Err() == nil {
			h.node.Logger().Warn().Str("job", job).Msg("this peer's record of the job is not complete: " + err.Error())
		}
	})
	if h.mu.Unlock(); started {
		<-done
	}
}

func (h *Hub) copyLast(from peer.ID, job string) error {
	own, trainsAny := federation.Status{Job: job}, false
	for _, s := range federation.Jobs(h.node) {
		if trainsAny = trainsAny || s.Trainer; s.Job == job {
			own = s
		}
	}
	if h.ours(own) {
		return nil
	}
	a, err := h.hear(from, job)
	if err != nil {
		return nil //nolint:nilerr // it has gone, or forgotten the job
	}
	h.mu.Lock()
	j := h.job(job)
	j.leaving = append(slices.DeleteFunc(j.leaving, func(p peer.ID) bool { return p == from }), from)
	last := !slices.ContainsFunc(a.Status.Trainers, func(p peer.ID) bool { return !slices.Contains(j.leaving, p) })
	h.mu.Unlock()
	return h.copy(own, a, !trainsAny && (last || a.Status.State == federation.Finished))
}

// copy brings the archive up to an account, and with withModel adds the model if it may.
func (h *Hub) copy(own federation.Status, a account, withModel bool) error {
	name := own.Job
	if a.Status.Round == 0 && a.Status.Progress == nil {
		return nil // nothing has happened yet
	}
	ctx, cancel := context.WithTimeout(h.ctx, copyTimeout)
	defer cancel()
	h.archive.writing.Lock()
	defer h.archive.writing.Unlock()
	h.mu.Lock()
	old, forgotten := h.kept[name], h.job(name).forgotten
	h.mu.Unlock()
	if forgotten || a.JobID == old.JobID && a.Status.Round < old.Status.Round {
		return nil
	}

	r, err := h.archive.read(name)
	if errors.Is(err, errLaterFormat) {
		return err
	}
	a = old.settle(a)
	if a.JobID != r.JobID || len(r.Rounds) == 0 || a.Status.Round != r.Status.Round || a.Status.Evaluations > r.Status.Evaluations {
		rounds, err := h.roundsUpTo(ctx, name, a.Status.Round)
		if err != nil {
			return err
		}
		if head := rounds[len(rounds)-1]; head.JobID != r.JobID || head.Round != r.Status.Round || head.Hash != r.Status.Hash {
			r.ModelBytes = 0
		}
		r.Rounds = withMeasures(rounds, r.Rounds)
	}
	head := r.Rounds[len(r.Rounds)-1]
	r.JobID, r.Status = head.JobID, told(own, a.Status)
	r.Status.Round, r.Status.Hash = head.Round, head.Hash
	r.name(h.node.Names())

	var noModel error
	if withModel && a.ModelBytes > 0 && r.ModelBytes == 0 && head.Round > 0 && !r.Status.Secure {
		noModel = h.copyModel(ctx, a, &r)
	}
	if reflect.DeepEqual(old.lasting(), r.lasting()) {
		return noModel
	}
	r.Updated = time.Now()
	return errors.Join(noModel, h.keep(r))
}

// onceAnnounced repeats try with each change of the members, until it succeeds or what a
// trainer has told of must have been announced.
func (h *Hub) onceAnnounced(ctx context.Context, try func() bool) {
	for late := time.After(announceLag); ; {
		changed := h.node.Changed()
		if try() {
			return
		}
		select {
		case <-changed:
		case <-late:
			return
		case <-ctx.Done():
			return
		}
	}
}

func (h *Hub) roundsUpTo(ctx context.Context, job string, round int) (rounds []Round, err error) {
	h.onceAnnounced(ctx, func() bool {
		rounds, err = h.liveRounds(ctx, job)
		return err == nil && rounds[len(rounds)-1].Round >= round
	})
	if err == nil {
		h.AddCosts(ctx, rounds, 0)
	}
	return rounds, cmp.Or(ctx.Err(), err)
}

func (h *Hub) copyModel(ctx context.Context, a account, r *record) error {
	if a.ModelBytes > maxModel {
		return fmt.Errorf("the model takes %d MiB, and a hub keeps one of up to %d; get it from a site", a.ModelBytes>>20, maxModel>>20)
	}
	var model *weights.Model
	var of federation.Manifest
	var err error
	// A job that ends before its first announcement seems, until then, to have no holder.
	h.onceAnnounced(ctx, func() bool {
		model, of, err = federation.Model(ctx, h.node, r.Status.Job)
		return !errors.Is(err, federation.ErrUnknownJob)
	})
	if err != nil || of.Hash != r.Status.Hash || model.Size() > maxModel {
		return err // with no error, the job has gone on after all
	}
	if err = h.archive.writeModel(r.Status.Job, model); err == nil {
		r.ModelBytes, r.ModelHash = model.Size(), model.Hash()
	}
	return err
}

// keep writes a record, and makes room for it. It needs the archive's lock.
func (h *Hub) keep(r record) error {
	name := r.Status.Job
	if err := h.archive.write(r); err != nil {
		return err
	}
	h.mu.Lock()
	h.kept[name] = r.summary
	newestFirst := slices.SortedFunc(maps.Values(h.kept), func(a, b summary) int { return b.Updated.Compare(a.Updated) })
	h.mu.Unlock()

	var err error
	var models int64
	for i, s := range newestFirst {
		job := s.Status.Job
		switch models += s.ModelBytes; {
		case i >= maxJobs:
			err = errors.Join(err, h.archive.remove(job))
			h.mu.Lock()
			delete(h.kept, job)
			h.mu.Unlock()
		case models > maxModels && s.ModelBytes > 0:
			old, readErr := h.archive.read(job)
			if old.ModelBytes, s.ModelBytes = 0, 0; readErr == nil {
				err = errors.Join(err, h.archive.write(old))
			}
			h.mu.Lock()
			h.kept[job] = s
			h.mu.Unlock()
		}
	}
	return err
}
