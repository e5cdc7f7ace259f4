// Package analysis runs a study's analyses at one of its sites.
//
// Every site runs the same study file itself, so no peer can put a question to another's
// rows. Each method is a loop of adding up over this site's rows, summing that over all
// sites, and taking a step, which every site takes alike. A method has a file of its own,
// and knows nothing of the network but [Site.sum].
package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/p2pnode/p2pnode/internal/study"
)

// A method reads one entry of the study. It makes no sum, and looks at no row: its errors
// are those of the study file, and stop every site before anything is sent.
type method func(s *Site, a study.Analysis) (*task, error)

// methods has one for each key that starts an analysis.
var methods = map[string]method{
	"describe":     describe,
	"glm":          glm,
	"kaplan-meier": kaplanMeier,
	"cox":          cox,
	"boost":        (*Site).boost,
}

// A task is an analysis that is ready to run.
type task struct {
	needs []need
	// reveals says what the sites' processes learn, for the dry run, in whole sentences.
	reveals []string
	// siteLevel names what reveals one site's sums, such as "validate: sites", if anything
	// does but the sites as a variable.
	siteLevel string
	// run fills in the method's part of r. The frame has a column for each need.
	run func(ctx context.Context, f *frame, r *Result) error
}

// prepare reads an analysis, and refuses one that the study does not allow.
func (s *Site) prepare(a study.Analysis) (*task, error) {
	t, err := methods[a.Method](s, a)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(t.needs, func(n need) bool { return s.isSite(n.Variable) }) {
		t.siteLevel = cmp.Or(t.siteLevel, "site as a variable")
	}
	if t.siteLevel != "" && !s.policy.siteLevel {
		return nil, fmt.Errorf("%s reveals each site's sums; remove it, or accept that with site-level: true", t.siteLevel)
	}
	return t, nil
}

// analyze runs one analysis. If that fails, the result says why. The error is that of a
// sum which did not take place.
func (s *Site) analyze(ctx context.Context, a study.Analysis) (*Result, error) {
	s.trips = 0
	r := &Result{Method: a.Method}
	t, err := s.prepare(a)
	if err == nil {
		var f *frame
		if f, err = s.frame(ctx, t.needs, r); err == nil {
			err = t.run(ctx, f, r)
		}
	}
	if stop, ok := errors.AsType[interruption](err); ok {
		return nil, stop
	} else if ctx.Err() != nil {
		return nil, interruption{context.Cause(ctx)}
	} else if err != nil {
		r = &Result{Method: a.Method, Error: err.Error()}
	}
	r.Trips = s.trips
	return r, nil
}
