package federation

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// mode checks the settings that depart from plain rounds. trained is the model
// less its frozen tensors.
func (c Config) mode(trained *weights.Model) (spec.Mode, error) {
	m := spec.Mode{Buffer: c.Buffer, MaxStaleness: c.MaxStaleness, Select: c.Select}
	var err error
	if m.Pack, err = pack.Parse(c.Compress); err != nil {
		return m, err
	}
	switch {
	case c.Buffer < 0 || c.Select < 0 || c.Select > round.MaxPeers:
		return m, fmt.Errorf("buffer (%d) cannot be negative, and select (%d) must be between 1 and %d", c.Buffer, c.Select, round.MaxPeers)
	case c.Buffer > 0 && c.Select > 0:
		return m, errors.New("buffer takes the first updates to come and select waits for chosen ones; set only one of them")
	case c.MaxStaleness != nil && c.Buffer == 0:
		return m, errors.New("max-staleness is for asynchronous rounds; set buffer too, or leave it out")
	case c.MaxStaleness != nil && *c.MaxStaleness < 0:
		return m, fmt.Errorf("max-staleness is %d; give 0 or more, or leave it out for no limit", *c.MaxStaleness)
	}
	if err := describeStrategy(c.Strategy, &m); err != nil {
		return m, err
	}
	buffers, err := matchBuffers(c.Buffers, trained)
	if !m.Plain() {
		m.Buffers = buffers
	}
	return m, err
}

func describeStrategy(s strategy.Strategy, m *spec.Mode) error {
	if s == nil {
		return nil
	}
	optimizer, optimizes := s.(strategy.Optimizer)
	_, m.Gather = s.(strategy.Combiner)
	switch name := s.Name(); {
	case !optimizes && !m.Gather && name == strategy.Names()[0]:
		return nil
	case !optimizes && !m.Gather:
		return fmt.Errorf("strategy %.80q is neither a strategy.Optimizer nor a strategy.Combiner; check the signatures of its methods", name)
	case name == strategy.Names()[0]:
		return fmt.Errorf("the name %q is that of the default strategy; give yours another", name)
	case checkName(name) != nil:
		return fmt.Errorf("the strategy's name %.140q must be 1 to %d bytes of text", name, maxName)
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
			return nil, fmt.Errorf("buffers has the malformed pattern %.80q; use * and ?, close each [, and put \\ before a literal one", p)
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
