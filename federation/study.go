package federation

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/node"
)

// withStudy takes from the study file what c leaves unsaid.
func (c Config) withStudy() (Config, error) {
	if c.Study == nil {
		return c, nil
	}
	s, err := study.Parse(c.Study)
	if err == nil && c.Sites != nil && s.Sites != nil && !maps.Equal(c.Sites, s.Sites) {
		err = errors.New("it lists other sites than Sites does; give one list")
	}
	if err != nil {
		return c, fmt.Errorf("%w: `study`: %w", ErrInvalid, err)
	}
	if c.Name, c.Peers = cmp.Or(c.Name, s.Name), cmp.Or(c.Peers, s.Size); s.Sites != nil {
		c.Sites = s.Sites
	}
	return c, nil
}

// describeStudy has the job's trainers agree on their sites and their study files.
func (c Config) describeStudy(m *spec.Mode) error {
	if m.SetSites(c.Sites); c.Study == nil {
		return nil
	}
	s, err := study.Parse(c.Study)
	if err == nil {
		m.SetStudy(s.Meaning)
	}
	return err
}

func shown(n *node.Node) names.Shown { return n.Names() }

// checkSites refuses a list of sites with which the job could never start.
func (c Config) checkSites() error {
	if c.Sites == nil {
		return nil
	}
	if n := len(c.Sites); n == 0 || n > settings.MaxPeers {
		return fmt.Errorf("%d sites are listed; list 1 to %d, or give no list to take anyone", n, settings.MaxPeers)
	} else if max(c.Peers, c.MinPeers) > n {
		return fmt.Errorf("the job would wait for %d trainers, and only %d sites are listed; lower `peers` and `min-peers`", max(c.Peers, c.MinPeers), n)
	}
	listed := map[peer.ID]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Sites)) {
		id := c.Sites[name]
		if err := names.Check(name); err != nil {
			return fmt.Errorf("among the sites, %w", err)
		} else if _, err := peer.IDFromBytes([]byte(id)); err != nil {
			return fmt.Errorf("site %q has no valid ID; make one from its text with peer.Decode", name)
		} else if other, taken := listed[id]; taken {
			return fmt.Errorf("the sites %q and %q have the same ID; list each peer once", other, name)
		}
		listed[id] = name
	}
	return nil
}

// notListed tells a peer that its own list of sites leaves it out.
func (c Config) notListed(n *node.Node) error {
	remedy := "have every site add this ID, or run the peer in the folder whose ID is listed"
	if n.Dir() == "" {
		remedy = "a peer with no folder has a new ID at each start, so give it the folder whose ID is listed"
	}
	return fmt.Errorf("%w: only the sites that %q lists may train, and this peer's ID, %q, is not among them; %s", ErrInvalid, c.Name, n.ID(), remedy)
}
