package analysis

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/peerdir"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

// Sums are matched by their number, and a site that comes back counts from the start. It
// cannot catch up by repeating them, since the others keep only the latest totals. So each
// site announces a token that is new in each process. When any site's token changes, all
// join the job again, which starts their count afresh, and announce for which tokens they
// have done so. Once they agree on that, they make a new attempt.

const (
	// methodsVersion changes whenever a method sums something else. Sites that differ in it
	// are refused.
	methodsVersion = "1"
	stateKey       = "p2pnode/analyses"
	// The most that one sum takes.
	maxCounts, maxFloats = 1<<20 - maxFloats, 1 << 16
	// maxMismatches is how often sums may fail to match, as those of an old attempt can.
	maxMismatches = 3
	// patience is how long a site that has its results waits for one that has gone.
	patience = time.Minute
)

// JobName is that of the job in which a study's analyses are summed. It is not the study's
// own, under which its sites may train a model.
func JobName(study string) string { return study + "/analyses" }

// A presence is what a site announces to every member.
type presence struct {
	Job   string `json:"job"`
	Name  string `json:"name"`
	Token string `json:"token"`
	Ready string `json:"ready,omitempty"` // the hash of all sites' tokens
}

// A connection is a run over a node.
type connection struct {
	run
	node *node.Node
	log  zerolog.Logger
	cfg  federation.Config
	job  *federation.Job
	own  presence
	// roster has the sites, and used says that the job's count of sums may be past its start.
	roster []peer.ID
	used   bool
	// group is what the sites had announced when the attempt began.
	group     map[peer.ID]presence
	waiting   string
	published atomic.Bool
}

// Run makes the study's analyses together with the other sites, for however long it takes
// them to come, or to come back. It calls publish with the results, and returns once every
// site has done so. An analysis that fails is no error: its result says why.
func (s *Site) Run(ctx context.Context, n *node.Node, publish func(*Results) error) error {
	secret, err := peerdir.Secret(n.Dir(), "analyses")
	if err != nil {
		return err
	}
	c := &connection{node: n, cfg: s.jobConfig(), own: presence{Job: JobName(s.name), Name: s.ownName, Token: rand.Text()}}
	c.log = n.Logger().With().Str("job", c.cfg.Name).Logger()
	mac := hmac.New(sha256.New, secret)
	mac.Write(s.digest)
	c.run = run{Site: s, fingerprint: word(mac.Sum(nil)), starting: c.starting, ended: c.ended}
	if len(s.names) == 1 {
		s.names, s.pooled = []string{cmp.Or(s.ownName, s.names[0])}, pool.Local(1)[0]
		results, err := c.attempt(ctx)
		if err != nil {
			return err
		}
		return publish(results)
	}

	// The job holds nothing of worth, and the study file may have been corrected since.
	if err := federation.Forget(n, c.cfg.Name); err != nil && !errors.Is(err, federation.ErrUnknownJob) {
		return err
	}
	c.announce()
	defer func() { _ = n.SetState(stateKey, nil) }() // which fails only once the node has closed
	if err := c.join(ctx); err != nil {
		return err
	}
	if err := c.untilPublished(ctx, publish); err != nil {
		c.job.Abandon()
		return err
	}
	jobnote.Set(n, c.cfg.Name, jobnote.Note{Done: len(c.finished), Total: len(c.finished), Finished: true})
	return c.job.Leave()
}

func (s *Site) jobConfig() federation.Config {
	cfg := federation.Config{
		Name: JobName(s.name), Peers: len(s.names), Secure: true, Study: []byte(s.study.Text),
		Settings: map[string]string{"the analyses' version": methodsVersion},
	}
	if len(s.names) < minHidden {
		cfg.Settings[settings.SumsOfTwo] = "true"
	}
	return cfg
}

func (c *connection) join(ctx context.Context) error {
	job, err := federation.Join(ctx, c.node, c.cfg, &weights.Model{Tensors: map[string]weights.Tensor{"unused": weights.Of([]float32{0})}})
	if err != nil {
		return err
	}
	c.job, c.used, c.roster = job, false, job.Manifest().Roster
	if !slices.Contains(c.roster, c.node.ID()) || len(c.roster) != c.cfg.Peers {
		job.Abandon()
		return fmt.Errorf("the study is for %d sites, and has started with %s. If this is one of them, give it the `dir` that it had. Otherwise stop all sites, and list them in the study file",
			c.cfg.Peers, c.list(c.roster))
	}
	return nil
}

var errRegroup = errors.New("a site has come back")

func (c *connection) untilPublished(ctx context.Context, publish func(*Results) error) error {
	for mismatches := 0; ; {
		err := c.gatherAndWatch(ctx, func(ctx context.Context) error {
			c.used, c.pooled = true, c.sumOverJob
			results, err := c.attempt(ctx)
			if changed, ok := errors.AsType[changedData](err); ok && changed.seat != c.seat {
				c.log.Warn().Msgf("%s has come back with other data, and was refused; waiting for it to run with its earlier file", c.list(c.roster[changed.seat:][:1]))
				<-ctx.Done()
				return context.Cause(ctx)
			} else if err != nil {
				return err
			}
			if !c.published.Load() {
				if err := publish(results); err != nil {
					return err
				}
			}
			c.published.Store(true)
			return c.sum(ctx, []int64{1}, nil) // so that none leaves while another may yet need it
		})
		switch {
		case err == nil:
			return nil
		case errors.Is(err, errGone), ctx.Err() != nil && c.published.Load():
			c.log.Warn().Msg("another site may lack the results; if so, send it this site's, which are the same")
			return nil
		case errors.Is(err, errRegroup):
			c.log.Info().Msg("a site has come back, and the study goes on")
		case (errors.Is(err, federation.ErrMismatch) || errors.Is(err, federation.ErrMissed)) && mismatches < maxMismatches:
			c.log.Info().Err(err).Msg("the sites are out of step, and start the analysis again")
			c.own.Token, mismatches = rand.Text(), mismatches+1
			c.announce()
		default:
			return err
		}
	}
}

func (c *connection) announce() {
	value, _ := json.Marshal(c.own)      // of strings alone
	_ = c.node.SetState(stateKey, value) // it is small, and a closed node fails the next call too
}

// look returns what each site of the roster has announced, and those that have not.
func (c *connection) look() (present map[peer.ID]presence, absent []peer.ID) {
	present = map[peer.ID]presence{}
	for _, m := range c.node.Members() {
		var p presence
		if json.Unmarshal(m.State[stateKey], &p) == nil && p.Job == c.cfg.Name && slices.Contains(c.roster, m.ID) {
			present[m.ID] = p
		}
	}
	present[c.node.ID()] = c.own
	return present, slices.DeleteFunc(slices.Clone(c.roster), func(id peer.ID) bool { return present[id].Token != "" })
}

// gatherAndWatch makes an attempt. A site that has published has only so much patience.
func (c *connection) gatherAndWatch(ctx context.Context, attempt func(context.Context) error) error {
	gathering := ctx
	if c.published.Load() {
		var stop context.CancelFunc
		gathering, stop = context.WithTimeoutCause(ctx, patience, errGone)
		defer stop()
	}
	if err := c.gather(gathering); err != nil {
		return cmp.Or(context.Cause(gathering), err)
	}
	return c.watched(ctx, attempt)
}

// gather returns once all sites are ready for the same attempt.
func (c *connection) gather(ctx context.Context) error {
	for {
		changed := c.node.Changed()
		present, absent := c.look()
		if c.waitFor(absent, false); len(absent) == 0 {
			tokens := sha256.New()
			for _, id := range c.roster {
				fmt.Fprintf(tokens, "%q", present[id].Token)
			}
			if ready := fmt.Sprintf("%x", tokens.Sum(nil)); ready != c.own.Ready {
				if c.used {
					c.job.Abandon()
					if err := c.join(ctx); err != nil {
						return err
					}
				}
				c.own.Ready = ready
				c.announce()
				continue
			}
			if !slices.ContainsFunc(c.roster, func(id peer.ID) bool { return present[id].Ready != c.own.Ready }) {
				c.group = present
				c.takePlace()
				return nil
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// takePlace gives the sites their names, and puts them in the order of those.
func (c *connection) takePlace() {
	named, taken := map[peer.ID]string{}, map[string]int{}
	for _, p := range c.group {
		taken[p.Name]++
	}
	for id, p := range c.group {
		end := id.String()[len(id.String())-6:]
		if named[id] = p.Name; names.Check(p.Name) != nil {
			named[id] = end
		} else if taken[p.Name] > 1 {
			named[id] += " (" + end + ")"
		}
	}
	for name, id := range c.study.Sites {
		named[id] = name
	}
	c.names = slices.Sorted(maps.Values(named))
	c.index = slices.Index(c.names, named[c.node.ID()])
	c.seat = slices.Index(c.roster, c.node.ID())
}

var errGone = errors.New("a site has gone")

// watched runs an attempt, and cuts it short with errRegroup if a site comes back. Once
// this site has published, a site that stays away ends it with errGone.
func (c *connection) watched(ctx context.Context, attempt func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer stop(nil)
	watching.Go(func() {
		var giveUp <-chan time.Time
		for {
			changed := c.node.Changed()
			present, absent := c.look()
			for id, p := range present {
				if p.Token != c.group[id].Token {
					stop(errRegroup)
				}
			}
			if !c.published.Load() {
				c.waitFor(absent, true)
			}
			if len(absent) == 0 {
				giveUp = nil
			} else if giveUp == nil {
				giveUp = time.After(patience)
			}
			select {
			case <-changed:
			case <-giveUp:
				if giveUp = nil; c.published.Load() {
					stop(errGone)
				}
			case <-ctx.Done():
				return
			}
		}
	})
	err := attempt(ctx)
	if _, cut := errors.AsType[interruption](err); cut && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// sumOverJob is a [pool.Sum], in as many secure sums of every site as its length takes.
func (c *connection) sumOverJob(ctx context.Context, counts []int64, sums []float64) error {
	for len(counts)+len(sums) > 0 {
		someCounts, someSums := counts[:min(len(counts), maxCounts)], sums[:min(len(sums), maxFloats)]
		total, err := c.job.Sum(ctx, map[string]weights.Tensor{"counts": weights.Of(someCounts), "sums": weights.Of(someSums)}, federation.EverySite())
		if err != nil {
			return err
		}
		allCounts, err := weights.Values[int64](total.Values["counts"])
		if err != nil {
			return err
		}
		allSums, err := weights.Values[float64](total.Values["sums"])
		if err != nil {
			return err
		}
		counts, sums = counts[copy(someCounts, allCounts):], sums[copy(someSums, allSums):]
	}
	return nil
}

func (c *connection) list(sites []peer.ID) string {
	shown, list := names.Shown(c.node.Names()), make([]string, len(sites))
	for i, id := range sites {
		list[i] = shown.Of(id)
	}
	slices.Sort(list)
	return strings.Join(list, ", ")
}

// waitFor logs the sites that are missing, whenever they change.
func (c *connection) waitFor(absent []peer.ID, begun bool) {
	if list := c.list(absent); list != c.waiting {
		if c.waiting = list; list != "" && begun {
			c.log.Warn().Msgf("waiting for %s, as every site is needed; the study goes on when the same command is run there again", list)
		} else if list != "" {
			c.log.Info().Msgf("waiting for %s", list)
		}
	}
}

func (c *connection) starting(name string, done int) {
	c.log.Info().Msgf("analysis %d of %d: %s", done+1, len(c.study.Analyses), name)
	c.progress = func(text string) {
		jobnote.Set(c.node, c.cfg.Name, jobnote.Note{Step: strings.TrimSuffix(name+": "+text, ": "), Done: done, Total: len(c.study.Analyses)})
	}
	c.progress("")
}

func (c *connection) ended(name string, r *Result) {
	if r.Error != "" {
		c.log.Warn().Str("analysis", name).Str("reason", r.Error).Msg("an analysis has failed, and the others go on")
	}
}
