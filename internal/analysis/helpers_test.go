package analysis

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/internal/analysis/pool"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/internal/table"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// localSites returns a site for each text of a CSV file, which sum within this process.
func localSites(t testing.TB, studyFile string, files ...string) []*Site {
	t.Helper()
	st, sums := must(study.Parse([]byte(studyFile))), pool.Local(len(files))
	var sites []*Site
	names := make([]string, len(files))
	for i, file := range files {
		names[i] = fmt.Sprintf("site%d", i+1)
		path := filepath.Join(t.TempDir(), "site.csv")
		if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
			t.Fatal(err)
		}
		s, data := newSite(st), must(table.Open(path, table.Options{Names: st.Columns.Header()}))
		s.rows, s.values = data.Rows, must(data.Values(must(s.book.At(names[i]))))
		s.names, s.index, s.pooled = names, i, sums[i]
		sites = append(sites, s)
	}
	return sites
}

// atAll runs f at every site at once, and returns what it gave at each.
func atAll[T any](t testing.TB, sites []*Site, f func(context.Context, *Site) (T, error)) []T {
	t.Helper()
	group, ctx := errgroup.WithContext(t.Context())
	all := make([]T, len(sites))
	for i, s := range sites {
		group.Go(func() (err error) {
			all[i], err = f(ctx, s)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return all
}

// analyzed returns the result of a study's first analysis.
func analyzed(t testing.TB, studyFile string, files ...string) *Result {
	t.Helper()
	return atAll(t, localSites(t, studyFile, files...), func(ctx context.Context, s *Site) (*Result, error) {
		return s.analyze(ctx, s.study.Analyses[0])
	})[0]
}
