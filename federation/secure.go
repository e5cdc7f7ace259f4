package federation

import (
	"fmt"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/federation/internal/quorum"
	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/spec"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/strategy"
)

// checkSecure refuses, in a Config that is complete, what would defeat the masks. The
// table of settings has those that are refused whatever their value.
func (c Config) checkSecure() error {
	_, combines := c.Strategy.(strategy.Combiner)
	switch peers := max(c.Peers, c.MinPeers); {
	case !c.Secure:
	case combines:
		return fmt.Errorf("`secure` and strategy %q do not go together; it must see each update by itself, so use one that takes the mean", c.Strategy.Name())
	case peers < round.MinHidden && !c.sumsOfTwo():
		return fmt.Errorf("`secure` needs three trainers and the job has %d; of two, each could work out the other's update from the result", peers)
	case peers > round.MaxHidden:
		return fmt.Errorf("`peers` is %d; a secure job has at most %d trainers", peers, round.MaxHidden)
	case c.MinPeers > 0 && c.MinPeers < quorum.Majority(peers):
		return fmt.Errorf("`secure` needs a majority, and `min-peers` is %d of %d; two sides of a split could each open a sum, and the difference would give updates away, so raise it or leave it out", c.MinPeers, peers)
	}
	return nil
}

// sumsOfTwo reports whether the sites accept that each can read the other's numbers from a
// sum of every site. It stays hidden from all other peers.
func (c Config) sumsOfTwo() bool { return c.Settings[settings.SumsOfTwo] != "" }

// warnOfLeaks says where a secure job hides less than its user may think.
func (c Config) warnOfLeaks(sp *spec.Spec, log *zerolog.Logger) {
	if c.Sites == nil {
		log.Warn().Str("job", c.Name).Msg("the job lists no sites, so any member may join it, read its model and bring trainers of its own; list the sites in a study file")
	}
	if names := sp.Unhidden(); names != nil {
		log.Warn().Str("job", c.Name).Msgf("%d tensors of integers or bools are not hidden, such as %.200q; freeze those that are private", len(names), names[:min(len(names), 4)])
	}
}
