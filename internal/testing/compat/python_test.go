//go:build compat

package compat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// interpreter is that of an environment beside the release's tree. It has no
// p2pnode installed, so PYTHONPATH alone decides which version is imported.
var interpreter = sync.OnceValues(func() (string, error) {
	ctx := context.Background()
	dir, err := Source(ctx)
	if err != nil {
		return "", err
	}
	python, done := filepath.Join(dir, ".venv", "bin", "python"), filepath.Join(dir, ".venv", "installed")
	if _, err := os.Stat(done); err == nil {
		return python, nil
	}
	if _, err := output(ctx, dir, cmp.Or(os.Getenv("PYTHON"), "python3"), "-m", "venv", ".venv"); err != nil {
		return "", err
	}
	if _, err := output(ctx, dir, python, "-m", "pip", "install", "--quiet", "numpy", "pytest", "safetensors"); err != nil {
		return "", err
	}
	return python, os.WriteFile(done, nil, 0o600)
})

// python runs Python with the version's package, and the working tree's program.
func (v version) python(t testing.TB, args ...string) string {
	t.Helper()
	python, err := interpreter()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), python, args...)
	cmd.Dir = v.source(t)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "P2PNODE_") })
	cmd.Env = append(cmd.Env, "PYTHONPATH="+filepath.Join(cmd.Dir, "python", "src"), "P2PNODE_BIN="+current.program(t))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("python %v: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestThePythonClientOfTheReleasePassesItsTests(t *testing.T) {
	t.Parallel()
	leftOut := []string{
		"test_each_flag_of_a_peer_or_a_job_is_a_keyword", // a new flag is none of the old client's
		"test_the_scikit_learn_example",                  // slow, and uses nothing that the rest do not
	}
	for _, file := range []string{"arrays", "device", "job", "modes", "peer"} {
		t.Run(file, func(t *testing.T) {
			t.Parallel()
			out := release.python(t, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", t.TempDir(),
				"-k", "not "+strings.Join(leftOut, " and not "), "python/tests/test_"+file+".py")
			t.Log(out)
		})
	}
}

func TestNoPythonNameOrKeywordIsGone(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("testdata/names.py")
	check(t, err)
	requireKept(t, 150, strings.Split(release.python(t, script), "\n"), strings.Split(current.python(t, script), "\n"))
}

func TestThePythonClientsResumeEachOthersJob(t *testing.T) {
	t.Parallel()
	script, err := filepath.Abs("testdata/trainer.py")
	check(t, err)
	dir := t.TempDir()
	for i, v := range []version{release, current, release} {
		last := strconv.Itoa(i + 1)
		want := fmt.Sprintf("rounds %d to %s, w=%s\n", i, last, last)
		if out := v.python(t, script, dir, last); !strings.Contains(out, want) {
			t.Fatalf("run %s printed %q, want %q", last, out, want)
		}
	}
}
