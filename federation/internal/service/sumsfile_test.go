package service

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/store"
)

// The files are from a site that made a sum of every site, and then one with drop-outs.
func TestStoredSumsOpenWhole(t *testing.T) {
	stored := store.Dir("testdata/sums-format1")
	var record sumsRecord
	var totals totalsRecord
	for name, into := range map[string]any{sumsName: &record, totalsName: &totals} {
		data, err := os.ReadFile(stored.Path(name))
		if err := errors.Join(err, readHashed(stored, name, into)); err != nil {
			t.Fatal(err)
		}
		if !bytes.HasPrefix(data, withHash(into)) {
			t.Errorf("reading %s has lost something", name)
		}
	}
	if record.Given == nil || record.Votes.Accepted == nil || len(totals.Results) != 1 {
		t.Errorf("got %+v and %+v", record, totals)
	}

	folder := store.Dir(t.TempDir())
	later := withHash(map[int]any{1: sumsVersion + 1, 2: "another type"})
	for data, want := range map[string]string{string(later): "upgrade it", string(later[:len(later)-1]): store.ErrDamaged.Error(), "": store.ErrDamaged.Error()} {
		if err := errors.Join(replace(folder, sumsName, []byte(data)), readHashed(folder, sumsName, &record)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
