package analysis

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/internal/study"
)

// A run is a site's way through a study. It outlasts the attempts, of which a new one
// starts whenever a site has come back.
//
// Each attempt begins with a roll call. The site that has finished the most analyses hands
// their results to the others, so only the one that was under way is made again. Nothing is
// kept on disk: once every site has stopped, the study starts afresh.
type run struct {
	*Site
	// seat is this site's place in an order that, unlike that of the names, never changes.
	seat int
	// fingerprint stands for this site's rows, and tells the others nothing of them.
	fingerprint int64
	// fingerprints has that of each site, once all have agreed to go on with them.
	fingerprints []int64
	finished     []record // in the order of ordered
	// starting and ended are told of each analysis, with the number of those before it.
	starting func(name string, done int)
	ended    func(name string, r *Result)
}

// A record is a Result with its files.
type record struct {
	Result *Result
	Files  map[string][]byte
}

// A changedData is a site that has come back with other rows than it had.
type changedData struct{ seat int }

func (changedData) Error() string {
	return "this site's data or name has changed since the study began, and the results would mix the two. Run it with the earlier file; " +
		"or stop every site, and then start them all again, which lets the others see what the change does to the sums"
}

// ordered returns the analyses in an order on which the sites agree.
func ordered(st *study.Study) []study.Analysis {
	return slices.SortedFunc(slices.Values(st.Analyses), func(a, b study.Analysis) int { return strings.Compare(a.Name, b.Name) })
}

// attempt goes on with the study. All sites must start one at the same sum.
func (r *run) attempt(ctx context.Context) (*Results, error) {
	if err := r.rollCall(ctx); err != nil {
		return nil, err
	}
	analyses := ordered(r.study)
	for _, a := range analyses[len(r.finished):] {
		r.starting(a.Name, len(r.finished))
		result, err := r.analyze(ctx, a)
		if err != nil {
			return nil, err
		}
		r.finished = append(r.finished, record{result, result.Files})
		r.ended(a.Name, result)
	}
	// Processors differ in the last bit of a logarithm, so all publish the first site's copy.
	if err := r.copyFrom(ctx, 0); err != nil {
		return nil, err
	}
	results := &Results{
		Version: ResultsVersion, Study: r.study.Name, StudyHash: r.study.Hash(), Sites: r.names,
		MinCount: r.policy.minCount, SiteLevel: r.policy.siteLevel, Analyses: map[string]*Result{},
	}
	for i, a := range analyses {
		results.Analyses[a.Name], results.Order = r.finished[i].Result, append(results.Order, r.study.Analyses[i].Name)
		results.Analyses[a.Name].Files = r.finished[i].Files
	}
	return results, nil
}

// rollCall makes sure that each site has the rows that it had, before anything is summed
// over them, and brings all up to the same analysis.
func (r *run) rollCall(ctx context.Context) error {
	sites := len(r.names)
	answers, objections := make([]int64, 2*sites), make([]int64, sites)
	answers[r.seat], answers[sites+r.seat] = r.fingerprint, int64(len(r.finished))
	if err := r.sum(ctx, answers, nil); err != nil {
		return err
	}
	for site, earlier := range r.fingerprints {
		if answers[site] != earlier {
			objections[site] = 1
		}
	}
	if err := r.sum(ctx, objections, nil); err != nil {
		return err
	} else if objections[r.seat] > 0 {
		return changedData{r.seat}
	} else if site := slices.IndexFunc(objections, func(n int64) bool { return n > 0 }); site >= 0 {
		return changedData{site}
	}
	r.fingerprints = answers[:sites]
	if finished := answers[sites:]; slices.Min(finished) < slices.Max(finished) {
		return r.copyFrom(ctx, slices.Index(finished, slices.Max(finished)))
	}
	return nil
}

// wordBytes of a text go into each count of a sum.
const wordBytes = 6

func word(b []byte) int64 {
	var padded [8]byte
	copy(padded[:wordBytes], b)
	return int64(binary.LittleEndian.Uint64(padded[:]))
}

// copyFrom gives every site one site's finished results, as a sum to which the others give zeros.
func (r *run) copyFrom(ctx context.Context, site int) error {
	text, err := json.Marshal(r.finished)
	if err != nil {
		return err
	}
	sites, hash := len(r.names), sha256.Sum256(text)
	heads := make([]int64, 2*sites)
	heads[r.seat], heads[sites+r.seat] = word(hash[:]), int64(len(text))
	if err := r.sum(ctx, heads, nil); err != nil {
		return err
	}
	if size := int(heads[sites+site]); slices.Min(heads[:sites]) != slices.Max(heads[:sites]) {
		words := make([]int64, (size+wordBytes-1)/wordBytes)
		for i := 0; r.seat == site && i < len(words); i++ {
			words[i] = word(text[i*wordBytes:])
		}
		if err := r.sum(ctx, words, nil); err != nil {
			return err
		}
		text = text[:0]
		for _, w := range words {
			text = binary.LittleEndian.AppendUint64(text, uint64(w))[:len(text)+wordBytes]
		}
		text = text[:size]
	}
	var finished []record
	if err := json.Unmarshal(text, &finished); err != nil {
		return fmt.Errorf("another site's results cannot be read; give all sites the same version: %w", err)
	}
	r.finished = finished
	return nil
}
