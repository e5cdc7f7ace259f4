package learner

import (
	"context"
	"runtime"
	"strconv"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/weights"
)

// Alone returns the model that the site gets with nobody else's updates, in as
// many rounds of the same training. The given weights may be nil.
func (s *Site) Alone(ctx context.Context, agreed *schema.Schema, given *weights.Model, rounds int) (*Model, error) {
	data, err := s.share(agreed)
	if err != nil {
		return nil, err
	}
	m, err := s.start(agreed, given)
	if err != nil {
		return nil, err
	}
	m = m.Clone()
	for round := 1; round <= rounds; round++ {
		if _, err := data.round(ctx, m, round); err != nil {
			return nil, err
		}
	}
	return Open(m)
}

// Together returns the model that the sites get in a plain job, but within this process.
func Together(ctx context.Context, sites []*Site, rounds int) (*Model, error) {
	var profiles []*schema.Profile
	for _, s := range sites {
		profiles = append(profiles, s.Profile)
	}
	agreed, err := schema.Merge(profiles...)
	if err != nil {
		return nil, err
	}
	m, err := sites[0].start(agreed, nil)
	shares := make([]*share, len(sites))
	for i := 0; i < len(sites) && err == nil; i++ {
		shares[i], err = sites[i].share(agreed)
	}
	for round := 1; round <= rounds && err == nil; round++ {
		m, err = meanAfter(ctx, shares, m, round)
	}
	if err != nil {
		return nil, err
	}
	return Open(m)
}

// meanAfter trains a copy of m on each share, and returns their weighted mean.
func meanAfter(ctx context.Context, shares []*share, m *weights.Model, round int) (*weights.Model, error) {
	updates := make([]weights.Partial, len(shares))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, data := range shares {
		updates[i] = weights.Partial{Model: m.Clone(), Contributors: []weights.Contributor{{ID: peer.ID(strconv.Itoa(i)), Samples: int64(data.train.Len())}}}
		group.Go(func() error {
			_, err := data.round(ctx, updates[i].Model, round)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var sum weights.Sum
	for _, u := range updates {
		if err := sum.Add(u); err != nil {
			return nil, err
		}
	}
	mean, err := sum.Mean()
	return mean.Model, err
}
