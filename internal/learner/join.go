package learner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/joining"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table/spell"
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

const notCounting = ", not counting those that differ: "

var errNewSite = errors.New("another site has come, or the job has started")

// A joiner takes a site from having a table to being a trainer of the job.
type joiner struct {
	site     *Site
	node     *node.Node
	cfg      federation.Config
	given    *weights.Model
	log      zerolog.Logger
	own      notice
	profiles map[string]*schema.Profile   // by digest
	studies  map[string]map[string]string // what other study files mean, by digest
	began    time.Time
	sumJob   *federation.Job // in which a secure job's columns are summed
	scaled   *schema.Schema  // by that sum
}

// listed reports whether a peer may be one of the job's sites.
func (j *joiner) listed(id peer.ID) bool {
	for _, site := range j.cfg.Sites {
		if site == id {
			return true
		}
	}
	return len(j.cfg.Sites) == 0
}

// answer has a command return data, gzipped, to those that may be sites.
func (j *joiner) answer(command string, what egress.What, data []byte) error {
	packed := deflate(data)
	return j.node.Register(commands.Func(command, func(_ context.Context, m commands.Message) ([]byte, error) {
		if !j.listed(m.Source) {
			return nil, errors.New("that is only for the sites that the study lists")
		}
		egress.Of(j.node).Job(j.cfg.Name).Sent(0, egress.Item{What: what, To: m.Source, Protection: egress.Clear, Bytes: int64(len(packed))})
		return packed, nil
	}))
}

// serve offers the site's profile to the members until stop is called.
func (j *joiner) serve() (stop func(), err error) {
	profile := j.site.Profile.Bytes()
	egress.Of(j.node).OpenWithin(sumJobName(j.cfg.Name), j.cfg.Name)
	if err := j.answer(profileCommand, egress.Summary, profile); err != nil {
		return nil, err
	}
	j.own = notice{Version: noticeVersion, Job: j.cfg.Name, Profile: digest(profile), Settings: maps.Clone(j.cfg.Settings), from: j.node.ID()}
	j.profiles = map[string]*schema.Profile{j.own.Profile: j.site.Profile}
	stop = func() {
		_ = j.node.SetState(noticeKey, nil) // fails only on a closed node, which announces nothing
		j.node.Unregister(profileCommand)
		j.node.Unregister(studyCommand)
	}
	if j.cfg.Secure {
		if j.own.Settings[secureSetting] = "true"; j.cfg.Epsilon != 0 {
			maps.Copy(j.own.Settings, privateSettings(j.cfg))
		} else if !j.needsSum() {
			j.own.Settings[scaledSetting] = "true"
		}
	}
	if err = j.serveStudy(); err == nil {
		err = j.own.post(j.node)
	}
	if err != nil {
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
func (j *joiner) join(ctx context.Context) (_ *federation.Job, err error) {
	defer func() { j.endSum(err == nil) }()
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
			if j.await(wait, func() bool { return j.started() || j.findSites().hasNew(sites) }) {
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
		return s.Job == j.cfg.Name && (s.Hash != "" || slices.ContainsFunc(s.Holders, j.listed))
	})
}

func (j *joiner) joinStarted(ctx context.Context) (*federation.Job, error) {
	fetch := ctx
	if limit := j.cfg.Timeout; limit > 0 {
		var cancel context.CancelFunc
		fetch, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %v, fetching the job's model", federation.ErrTimeout, limit))
		defer cancel()
	}
	if j.cfg.Secure {
		fetch = joining.With(fetch)
	}
	model, manifest, err := federation.Model(fetch, j.node, j.cfg.Name)
	if err != nil {
		return nil, cmp.Or(context.Cause(fetch), err)
	}
	// A site that cannot train must not join, or a round would wait for it.
	if err := j.site.checkUnchanged(j.node.Dir(), manifest); err != nil {
		return nil, err
	}
	m, err := Open(model)
	if err == nil {
		_, err = j.site.share(m.Schema)
		err = cmp.Or(j.site.cfg.Private.checkRounds(model), err)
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
		return nil, j.fail(ctx, sites.alike, err)
	}
	j.warnOfLacking(sites)
	cfg := j.cfg
	cfg.Peers = min(cfg.Peers, len(sites.alike)) // if they are fewer, Wait has passed once already
	if j.needsSum() {
		if agreed, err = j.scale(ctx, agreed, cfg.Peers); err != nil {
			return nil, err
		}
	}
	start, err := j.site.start(agreed, j.given)
	if err != nil {
		return nil, err
	}

	ctx, stop := j.until(ctx, func() bool { return !j.started() && j.findSites().hasNew(sites) })
	defer stop()
	job, err := federation.Join(ctx, j.node, cfg, start)
	if err != nil && errors.Is(context.Cause(ctx), errNewSite) {
		return nil, errNewSite
	}
	return job, err
}

// until returns a context that ends with errNewSite once news holds.
func (j *joiner) until(ctx context.Context, news func() bool) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		if j.await(ctx, news) {
			cancel(errNewSite)
		}
	}()
	return ctx, func() { cancel(nil); <-watched }
}

// gather waits until the job has started without this site, or enough sites are
// there to start it and their profiles have been fetched.
func (j *joiner) gather(ctx context.Context) (sites siteList, err error) {
	var most int
	fewest := j.cfg.MinPeers
	if j.cfg.Secure {
		fewest = max(fewest, minSecure)
	}
	var progress, said time.Time
	over := j.await(ctx, func() bool {
		if j.started() {
			return true
		}
		sites = j.findSites()
		difference := j.difference(ctx, sites.others)
		if len(sites.others) > len(sites.alike) {
			err = j.fail(ctx, sites.others, fmt.Errorf("%w: %s; give every site the same", federation.ErrMismatch, difference))
			return true
		}
		count := len(sites.alike)
		if count > most {
			most, progress = count, time.Now()
		}
		waiting := fmt.Sprintf("trainers: %d of %d are here", count, j.cfg.Peers)
		if count >= j.cfg.Peers || j.cfg.MinPeers > 0 && count >= fewest && time.Since(j.began) >= j.cfg.Wait {
			failure := j.fetch(ctx, sites)
			if failure == nil || ctx.Err() != nil {
				return failure == nil
			}
			waiting += ", but " + failure.Error()
		} else if difference != "" {
			waiting += notCounting + difference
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

// fail returns err once the other sites have had the time to find out the same, for
// which they may need to ask this one.
func (j *joiner) fail(ctx context.Context, others []notice, err error) error {
	j.own.Waiting, j.own.Failed = "", true
	if j.own.post(j.node) != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, newsDelay)
	defer cancel()
	j.await(ctx, func() bool {
		return !slices.ContainsFunc(notices(j.node), func(c notice) bool {
			knows := c.Failed || strings.Contains(c.Waiting, notCounting)
			return !knows && slices.ContainsFunc(others, func(o notice) bool { return o.from == c.from })
		})
	})
	return err
}

// warnOfLacking names the sites for whose sake the model does without a column.
func (j *joiner) warnOfLacking(sites siteList) {
	holders := map[string][]peer.ID{}
	for _, c := range sites.alike {
		for _, column := range j.profiles[c.Profile].Columns {
			holders[column.Name] = append(holders[column.Name], c.from)
		}
	}
	byLackers := map[string][]string{}
	j.site.explained = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(holders)) {
		lackers := slices.DeleteFunc(slices.Clone(sites.alike), func(c notice) bool { return slices.Contains(holders[name], c.from) })
		if len(lackers) > 0 {
			who := j.show(lackers)
			byLackers[who], j.site.explained[name] = append(byLackers[who], name), true
		}
	}
	for _, who := range slices.Sorted(maps.Keys(byLackers)) {
		j.site.warn(fmt.Sprintf("the model does without %s, which is absent or left out at %s; add it there, empty if need be, and start another `job`",
			spell.List(byLackers[who], 20), who))
	}
	j.site.logWarnings(j.log)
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
