package learner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

const (
	fetchTimeout  = time.Minute // for one profile
	fetchesAtOnce = 8
	// recheck is how soon a wait looks again although no member has changed.
	recheck = 250 * time.Millisecond
	// newsDelay is how long a site that was refused waits to hear of what the
	// others must have known: another site, or that the job has started.
	newsDelay = 5 * time.Second
	reminder  = time.Minute
)

var errNewSite = errors.New("another site has come")

// A joiner takes a site from having a table to being a trainer of the job.
type joiner struct {
	site     *Site
	node     *node.Node
	cfg      federation.Config
	given    *weights.Model
	log      zerolog.Logger
	own      notice
	profiles map[string]*schema.Profile // by digest
	began    time.Time
}

// serve offers the site's profile to the members until stop is called.
func (j *joiner) serve() (stop func(), err error) {
	profile := j.site.Profile.Bytes()
	packed := deflate(profile)
	err = j.node.Register(commands.Func(profileCommand, func(context.Context, commands.Message) ([]byte, error) {
		return packed, nil
	}))
	if err != nil {
		return nil, err
	}
	j.own = notice{Version: noticeVersion, Job: j.cfg.Name, Profile: digest(profile), Settings: j.cfg.Settings, from: j.node.ID()}
	j.profiles = map[string]*schema.Profile{j.own.Profile: j.site.Profile}
	stop = func() {
		_ = j.node.SetState(noticeKey, nil) // fails only on a closed node, which announces nothing
		j.node.Unregister(profileCommand)
	}
	if err := j.own.post(j.node); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// join returns once the job has started and this peer is one of its trainers.
//
// Sites that come at the same moment can each see a different set of the others,
// and so bring different starting models. One of them wins, with its schema in
// its metadata, and that is the schema that every site then uses. A site whose
// model has another shape is refused, and tries again with what it has learned.
func (j *joiner) join(ctx context.Context) (*federation.Job, error) {
	j.began = time.Now()
	for {
		sites, err := j.gather(ctx)
		if err != nil {
			return nil, err
		}
		if j.started() {
			return j.joinStarted(ctx)
		}
		job, err := j.joinNew(ctx, sites)
		if errors.Is(err, federation.ErrMismatch) {
			wait, cancel := context.WithTimeout(ctx, newsDelay)
			if j.await(wait, func() bool { return j.started() || findSites(j.node, j.own).hasNew(sites) }) {
				err = errNewSite
			}
			cancel()
		}
		if !errors.Is(err, errNewSite) {
			return job, err
		}
	}
}

// started reports whether the job has a model, here or at any member.
func (j *joiner) started() bool {
	return slices.ContainsFunc(federation.Jobs(j.node), func(s federation.Status) bool {
		return s.Job == j.cfg.Name && (s.Hash != "" || len(s.Holders) > 0)
	})
}

func (j *joiner) joinStarted(ctx context.Context) (*federation.Job, error) {
	fetch := ctx
	if limit := j.cfg.Timeout; limit > 0 {
		var cancel context.CancelFunc
		fetch, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %v, fetching the job's model", federation.ErrTimeout, limit))
		defer cancel()
	}
	model, _, err := federation.Model(fetch, j.node, j.cfg.Name)
	if err != nil {
		return nil, cmp.Or(context.Cause(fetch), err)
	}
	// A site that cannot train must not join, or a round would wait for it.
	m, err := Open(model)
	if err == nil {
		_, err = j.site.share(m.Schema)
	}
	if err != nil {
		return nil, fmt.Errorf("job %q has started already, and this site cannot join it: %w", j.cfg.Name, err)
	}
	cfg := j.cfg
	cfg.Init = false
	return federation.Join(ctx, j.node, cfg, model)
}

func (j *joiner) joinNew(ctx context.Context, sites siteList) (*federation.Job, error) {
	var profiles []*schema.Profile
	for _, c := range sites.alike {
		profiles = append(profiles, j.profiles[c.Profile])
	}
	agreed, err := schema.Merge(profiles...)
	if err != nil {
		return nil, err
	}
	start, err := j.site.start(agreed, j.given)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	defer func() { cancel(nil); <-watched }()
	go func() {
		defer close(watched)
		if j.await(ctx, func() bool { return !j.started() && findSites(j.node, j.own).hasNew(sites) }) {
			cancel(errNewSite)
		}
	}()
	cfg := j.cfg
	cfg.Peers = min(cfg.Peers, len(sites.alike)) // if they are fewer, Wait has passed once already
	job, err := federation.Join(ctx, j.node, cfg, start)
	if err != nil && errors.Is(context.Cause(ctx), errNewSite) {
		return nil, errNewSite
	}
	return job, err
}

// gather waits until the job has started without this site, or enough sites are
// there to start it and their profiles have been fetched.
func (j *joiner) gather(ctx context.Context) (sites siteList, err error) {
	var most int
	var progress, said time.Time
	over := j.await(ctx, func() bool {
		if j.started() {
			return true
		}
		if sites = findSites(j.node, j.own); sites.outvoted {
			err = fmt.Errorf("%w: %s; give every site the same", federation.ErrMismatch, sites.difference)
			return true
		}
		count := len(sites.alike)
		if count > most {
			most, progress = count, time.Now()
		}
		waiting := fmt.Sprintf("trainers: %d of %d are here", count, j.cfg.Peers)
		if count >= j.cfg.Peers || j.cfg.MinPeers > 0 && count >= j.cfg.MinPeers && time.Since(j.began) >= j.cfg.Wait {
			failure := j.fetch(ctx, sites)
			if failure == nil || ctx.Err() != nil {
				return failure == nil
			}
			waiting += ", but " + failure.Error()
		} else if sites.difference != "" {
			waiting += ", not counting those that differ: " + sites.difference
		}
		if waiting != j.own.Waiting || time.Since(said) >= reminder {
			j.log.Info().Msg("waiting for " + waiting)
			j.own.Waiting, said = fmt.Sprintf("%.500s", waiting), time.Now()
			err = j.own.post(j.node)
		}
		if j.cfg.Timeout > 0 && time.Since(progress) >= j.cfg.Timeout {
			err = fmt.Errorf("%w after %v, waiting for %s; start the others with `job` %q, or lower `peers`", federation.ErrTimeout, j.cfg.Timeout, waiting, j.cfg.Name)
		}
		return err != nil
	})
	switch {
	case err != nil:
		return sites, err
	case !over && ctx.Err() != nil:
		return sites, ctx.Err()
	case !over:
		return sites, federation.ErrClosed
	}
	j.own.Waiting = ""
	return sites, j.own.post(j.node)
}

// fetch gets the profiles of the sites, and forgets any others.
func (j *joiner) fetch(ctx context.Context, sites siteList) error {
	limit := fetchTimeout
	if j.cfg.Timeout > 0 {
		limit = min(limit, j.cfg.Timeout)
	}
	profiles := make([]*schema.Profile, len(sites.alike))
	var fetches errgroup.Group
	fetches.SetLimit(fetchesAtOnce)
	for i, c := range sites.alike {
		if profiles[i] = j.profiles[c.Profile]; profiles[i] != nil {
			continue
		}
		fetches.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			data, err := j.node.Call(ctx, c.from, commands.Message{Command: profileCommand})
			if err == nil {
				data, err = inflate(data)
			}
			if err == nil && digest(data) != c.Profile {
				err = errors.New("it is not the one announced")
			}
			if err == nil {
				profiles[i], err = schema.ParseProfile(data)
			}
			if err != nil {
				return fmt.Errorf("the profile of %s is missing: %.200s", c.from, err.Error())
			}
			return nil
		})
	}
	err := fetches.Wait()
	clear(j.profiles)
	for i, c := range sites.alike {
		j.profiles[c.Profile] = profiles[i]
	}
	return err
}

// await reports whether done held before ctx ended or the node closed.
func (j *joiner) await(ctx context.Context, done func() bool) bool {
	tick := time.NewTicker(recheck)
	defer tick.Stop()
	for {
		changed := j.node.Changed()
		if done() {
			return true
		}
		select {
		case <-changed:
		case <-tick.C:
		case <-ctx.Done():
			return false
		case <-j.node.Done():
			return false
		}
	}
}
