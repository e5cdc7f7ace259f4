//go:build compat

package compat

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

// version is one of the two builds of p2pnode.
type version string

const (
	release version = "release"
	current version = "current"
)

var buildRelease = sync.OnceValues(func() (string, error) { return Build(context.Background(), "cmd/p2pnode") })

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// source is the root of the version's tree.
func (v version) source(t testing.TB) string {
	t.Helper()
	dir, err := filepath.Abs("../../..")
	if v == release {
		dir, err = Source(t.Context())
	}
	check(t, err)
	return dir
}

func (v version) program(t testing.TB) string {
	t.Helper()
	if v == current {
		return proctest.Binary(t)
	}
	path, err := buildRelease()
	check(t, err)
	return path
}

func (v version) spawn(t testing.TB, args ...string) *proctest.Process {
	t.Helper()
	cmd := proctest.Command(t, args...)
	cmd.Path = v.program(t)
	return proctest.Launch(t, cmd)
}

func (v version) run(t testing.TB, args ...string) string {
	t.Helper()
	return v.spawn(t, args...).Output()
}

// requireKept fails for each thing that the release has and the working tree
// lacks. least guards against a list that is short because its derivation broke.
func requireKept(t testing.TB, least int, old, now []string) {
	t.Helper()
	old = slices.Compact(slices.Sorted(slices.Values(old)))
	if len(old) < least {
		t.Fatalf("found only %d in the release, which has at least %d:\n%s", len(old), least, strings.Join(old, "\n"))
	}
	t.Logf("the release has %d", len(old))
	for _, name := range old {
		if !slices.Contains(now, name) {
			t.Errorf("gone since the release: %s", name)
		}
	}
}
