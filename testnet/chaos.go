package testnet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// settleLimit is how long the peers have to start the job, and to converge once
// the faults have stopped.
const settleLimit = 3 * time.Minute

// ChaosConfig describes a chaos run.
type ChaosConfig struct {
	Network
	Gap       time.Duration // between faults, on average
	Duration  time.Duration // of the faults
	MaxPause  time.Duration // if set, of the long pauses, and of any other fault
	Megabytes float64       // of the model
	// Verb returns the arguments that make Binary run [ChaosPeer].
	Verb func(values int, dir string) []string
}

// Check names the first flag whose value is out of range.
func (c ChaosConfig) Check() error {
	switch {
	case !canFreeze:
		return errors.New("`chaos` freezes processes with signals that Windows lacks; run it on Linux or macOS")
	case c.Gap < 100*time.Millisecond:
		return fmt.Errorf("`fault-every` is %v; give 100ms or more", c.Gap)
	case c.Duration <= 0 || c.Duration > 24*time.Hour:
		return fmt.Errorf("`duration` is %v; give a time up to 24h", c.Duration)
	case c.MaxPause != 0 && c.MaxPause < time.Second:
		return fmt.Errorf("`max-pause` is %v; give 1s or more", c.MaxPause)
	case c.MaxPause > c.Duration/pausesForBoth:
		return fmt.Errorf("`max-pause` is %v, and `duration` %v; to pause all peers and then one, the run must be %d times as long as a pause", c.MaxPause, c.Duration, pausesForBoth)
	case !(c.Megabytes >= 0.001 && c.Megabytes <= 1000):
		return fmt.Errorf("`model-mb` is %v; give 0.001 to 1000", c.Megabytes)
	}
	return c.checkNetwork()
}

// A ChaosResult describes a run in which every check held.
type ChaosResult struct {
	Seed          uint64    `json:"seed"`
	Peers         int       `json:"peers"`
	Faults        int       `json:"faults"`
	Rounds        int       `json:"rounds"`         // committed before the faults stopped
	Contributed   []int     `json:"contributed"`    // how many of them each peer is in
	LongestPause  float64   `json:"longest_pause"`  // seconds between two of them
	Hashes        []string  `json:"hashes"`         // each peer's, for a later round that all are in
	SettleSeconds float64   `json:"settle_seconds"` // from the end of the faults to that round
	IDs           []peer.ID `json:"ids"`
}

// Chaos runs rounds while it kills, freezes, stops and restarts the peers, and
// checks every model that any of them is handed. It calls stepped before each
// step, with the last round so far. The seed fixes the steps, but not where in
// a round each lands.
func Chaos(ctx context.Context, cfg ChaosConfig, stepped func(s Step, round int)) (_ *ChaosResult, err error) {
	if err := cfg.Check(); err != nil {
		return nil, err
	}
	net, err := newNetwork(cfg.Network)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil && ctx.Err() == nil {
			err = fmt.Errorf("chaos with `seed` %d: %w", cfg.Seed, err)
		}
		err = net.close(ctx, err)
	}()
	dir := filepath.Join(net.dir, "models")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	if err := net.start(ctx, func(int) []string { return cfg.Verb(int(cfg.Megabytes*1e6/4), dir) }); err != nil {
		return nil, err
	}
	run := &chaos{
		net: net, checker: newChecker(dir), hashes: map[int]map[int]string{},
		result: &ChaosResult{Seed: cfg.Seed, Peers: cfg.Peers, IDs: make([]peer.ID, cfg.Peers)},
		newest: make([]int, cfg.Peers), states: make([]string, cfg.Peers),
	}
	run.checker.secure = cfg.Secure
	if err := run.settle(ctx, "the job did not start"); err != nil {
		return nil, err
	}

	began := time.Now()
	for _, step := range schedule(cfg.Seed, cfg.Peers, cfg.Gap, cfg.Duration, cfg.MaxPause) {
		if _, err := run.watch(ctx, began.Add(step.At), nil); err != nil {
			return nil, err
		}
		stepped(step, run.checker.checked-1)
		if err := run.do(step); err != nil {
			return nil, fmt.Errorf("cannot %s peer %d: %w", step.Action, step.Peer+1, err)
		}
	}
	if _, err := run.watch(ctx, began.Add(cfg.Duration), nil); err != nil {
		return nil, err
	}
	result := *run.result
	result.Rounds = run.checker.checked - 1
	result.LongestPause = max(result.LongestPause, time.Since(run.lastRound).Seconds())
	for _, id := range result.IDs {
		result.Contributed = append(result.Contributed, run.checker.contributed[id])
	}

	began = time.Now()
	if err := run.settle(ctx, "the peers did not converge after the last fault"); err != nil {
		return nil, err
	}
	result.Hashes, result.SettleSeconds = run.result.Hashes, time.Since(began).Seconds()
	return &result, nil
}

type chaos struct {
	net       *network
	checker   *checker
	result    *ChaosResult
	newest    []int                  // round, by peer
	states    []string               // the path of the job's state file, by peer, once it has been seen
	hashes    map[int]map[int]string // by round and peer, while settling
	lastRound time.Time
}

// settle waits for a new round that every peer has contributed to and been handed.
func (c *chaos) settle(ctx context.Context, failure string) error {
	after := c.checker.checked + 1 // the next may be under way already
	clear(c.hashes)
	settled, err := c.watch(ctx, time.Now().Add(settleLimit), func(from int, r receipt) bool {
		round := r.Manifest.Round
		if round < after || len(r.Manifest.Contributors) < c.net.Peers {
			return false
		}
		if c.hashes[round] == nil {
			c.hashes[round] = map[int]string{}
		}
		c.hashes[round][from] = r.Digest
		if len(c.hashes[round]) < c.net.Peers || round >= c.checker.checked {
			return false
		}
		c.result.Hashes = nil
		for i := range c.net.Peers {
			c.result.Hashes = append(c.result.Hashes, c.hashes[round][i])
		}
		return true
	})
	if err == nil && !settled {
		err = fmt.Errorf("%s within %v: they are at rounds %v, and those before %d are checked", failure, settleLimit, c.newest, c.checker.checked)
	}
	return err
}

// watch checks receipts until the deadline, or until enough says so of one.
func (c *chaos) watch(ctx context.Context, deadline time.Time, enough func(from int, r receipt) bool) (bool, error) {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-timer.C:
			return false, nil
		case e := <-c.net.events:
			r, err := c.take(e)
			if err != nil {
				return false, err
			}
			if r != nil && enough != nil && enough(e.from.index, *r) {
				return true, nil
			}
		}
	}
}

// take checks one event, and returns the receipt in it, if any.
func (c *chaos) take(e event) (*receipt, error) {
	if e.exited && !e.from.doomed {
		return nil, e.from.failure()
	}
	if e.result == nil {
		return nil, nil
	}
	var r receipt
	if err := json.Unmarshal(e.result, &r); err != nil {
		return nil, fmt.Errorf("peer %d wrote %q: %w", e.from.index+1, e.result, err)
	}
	i := e.from.index
	if was := c.result.IDs[i]; was != "" && was != r.Peer {
		return nil, fmt.Errorf("peer %d was %s, and came back as %s", i+1, was, r.Peer)
	}
	c.result.IDs[i], c.newest[i] = r.Peer, r.Manifest.Round
	if err := c.checkFiles(i); err != nil {
		return nil, err
	}
	before := c.checker.checked
	err := c.checker.add(r)
	if c.checker.checked > before {
		if before > 0 {
			c.result.LongestPause = max(c.result.LongestPause, time.Since(c.lastRound).Seconds())
		}
		c.lastRound = time.Now()
	}
	return &r, err
}

// checkFiles fails if a peer that has been handed a model has no state file, which
// is only ever replaced.
func (c *chaos) checkFiles(i int) error {
	if c.states[i] == "" {
		jobs := filepath.Join(c.net.peerDir(i), "jobs")
		folders, err := os.ReadDir(jobs)
		if err != nil || len(folders) != 1 {
			return errors.Join(fmt.Errorf("peer %d has %d job folders, and not one", i+1, len(folders)), err)
		}
		c.states[i] = filepath.Join(jobs, folders[0].Name(), "state")
	}
	if _, err := os.Stat(c.states[i]); err != nil {
		return fmt.Errorf("peer %d has lost its job's files after round %d: %w", i+1, c.newest[i], err)
	}
	return nil
}

func (c *chaos) do(s Step) (err error) {
	if err := c.checkFiles(s.Peer); err != nil {
		return err
	}
	p := c.net.peers[s.Peer]
	switch s.Action {
	case doKill:
		c.result.Faults++
		p.kill()
	case doStop:
		c.result.Faults++
		p.stop()
	case doFreeze:
		c.result.Faults++
		return freeze(p.cmd.Process)
	case doThaw:
		return thaw(p.cmd.Process)
	case doRestart:
		// One that was stopped may still be saying its goodbyes.
		for p.kill(); ; {
			select {
			case e := <-c.net.events:
				if _, err := c.take(e); err != nil {
					return err
				}
			case <-p.exited:
				if p, err = c.net.spawn(s.Peer, p.args); err == nil {
					c.net.peers[s.Peer] = p
				}
				return err
			}
		}
	}
	return nil
}
