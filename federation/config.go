package federation

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/engine"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/service"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// trainer checks c and the trainer's model, which is a starting model if starts is set.
func (c Config) trainer(model *weights.Model, starts bool, log *zerolog.Logger) (*engine.Trainer, error) {
	policy, err := c.policy()
	if err != nil {
		return nil, err
	}
	t := &engine.Trainer{Policy: policy, Strategy: c.Strategy, Starts: starts, Init: c.Init}
	if t.Trained, t.Fixed, err = spec.Split(model, c.Frozen); err == nil {
		t.Trained = spec.WithoutContributors(t.Trained) // those of an earlier job
		mode, invalid := c.mode(t.Trained)
		if invalid != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, invalid)
		}
		if c.Epsilon != 0 && len(mode.PlainTensors) > 0 {
			return nil, fmt.Errorf("%w: the model has the buffer %.80q, which may take statistics of rows with no noise, as BatchNorm's do; "+
				"in a private job, use a layer such as GroupNorm, keep the buffer out of the job, or freeze it if no row has changed it", ErrInvalid, mode.PlainTensors[0])
		}
		if len(c.Buffers) > 0 && len(mode.PlainTensors) == 0 && !mode.Plain() {
			log.Warn().Str("job", c.Name).Msgf("no float tensor matches the buffers %.200q", c.Buffers[:min(len(c.Buffers), 4)])
		}
		t.Spec, err = spec.New(t.Trained, t.Fixed, c.Settings, mode)
	}
	switch {
	case err == nil:
		return t, nil
	case starts:
		return nil, fmt.Errorf("%w: the starting model: %w", ErrInvalid, err)
	}
	return nil, fmt.Errorf("%w: %w", ErrBadUpdate, err)
}

// policy checks c, and says when this trainer's rounds start and end.
func (c Config) policy() (round.Policy, error) {
	c.Peers = cmp.Or(c.Peers, len(c.Sites))
	if c.Secure = c.Secure || c.Epsilon != 0; c.Secure {
		c.Peers = cmp.Or(c.Peers, round.MinHidden)
	}
	if err := cmp.Or(settings.Job.Complete(&c), c.checkSites(), c.checkSecure(), c.checkPrivate()); err != nil {
		return round.Policy{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return round.Policy{
		Peers: max(c.Peers, c.MinPeers), MinPeers: c.MinPeers, Wait: c.Wait,
		Last: c.Rounds, Barrier: c.BeforeScale != nil,
	}, service.CheckName(c.Name)
}

// mode checks c, and gives the settings on which the job's trainers must agree.
// trained is the model less its frozen tensors.
func (c Config) mode(trained *weights.Model) (spec.Mode, error) {
	err := settings.Job.Complete(&c)
	if err != nil {
		return spec.Mode{}, err
	}
	m := spec.Mode{AsyncUpdates: c.Buffer, MaxStaleness: c.MaxStaleness, Select: c.Select}
	m.SetOthers(settings.Job.Agreed(&c))
	if c.Secure {
		m.Require(round.Secure)
	}
	if err := c.describeStudy(&m); err != nil {
		return m, err
	}
	if m.Pack, err = pack.Parse(c.Compress); err != nil {
		return m, err
	}
	if err := describeStrategy(c.Strategy, &m); err != nil {
		return m, err
	}
	buffers, err := matchBuffers(c.Buffers, trained)
	if !m.Plain() || c.Secure {
		m.PlainTensors = buffers
	}
	return m, err
}

func describeStrategy(s strategy.Strategy, m *spec.Mode) error {
	optimizer, optimizes := s.(strategy.Optimizer)
	_, m.Gather = s.(strategy.Combiner)
	switch name := s.Name(); {
	case !optimizes && !m.Gather && name == strategy.Names()[0]:
		return nil
	case !optimizes && !m.Gather:
		return fmt.Errorf("strategy %.80q is neither a strategy.Optimizer nor a strategy.Combiner; check the signatures of its methods", name)
	case name == strategy.Names()[0]:
		return fmt.Errorf("the name %q is that of the default strategy; give yours another", name)
	case service.CheckName(name) != nil:
		return fmt.Errorf("the strategy's name %.140q must be 1 to %d bytes of text", name, service.MaxName)
	case optimizes && (optimizer.Slots() < 0 || optimizer.Slots() > strategy.MaxSlots):
		return fmt.Errorf("strategy %q has %d slots of state, and may have 0 to %d", name, optimizer.Slots(), strategy.MaxSlots)
	case optimizes:
		m.Slots = optimizer.Slots()
	}
	m.Strategy = s.Name()
	return nil
}

// matchBuffers lists, sorted, the float tensors that a pattern names or matches.
func matchBuffers(patterns []string, m *weights.Model) ([]string, error) {
	if patterns == nil {
		patterns = []string{"*running_mean", "*running_var", "*moving_mean*", "*moving_variance*"}
	}
	// To a path, a slash is special. To a tensor's name it is not.
	flatten := strings.NewReplacer("/", "\x00").Replace
	named := map[string]bool{}
	var globs []string
	for _, p := range patterns {
		if _, exists := m.Tensors[p]; exists {
			named[p] = true
		} else if _, err := path.Match(p, ""); err != nil {
			return nil, fmt.Errorf("`buffers` has the malformed pattern %.80q; use * and ?, close each [, and put \\ before a literal one", p)
		} else {
			globs = append(globs, flatten(p))
		}
	}
	var names []string
	for name, t := range m.Tensors {
		matches := func(glob string) bool {
			ok, _ := path.Match(glob, flatten(name))
			return ok
		}
		if mean.KindOf(string(t.DType)).Float() && (named[name] || slices.ContainsFunc(globs, matches)) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}
