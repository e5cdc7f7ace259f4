// Package compat holds the working tree to what the release offered: its stored
// files, wire protocol, Go and Python names, flags, routes and JSON fields. The
// tests run the release itself, built from git history:
//
//	go test -tags compat ./internal/testing/compat
//
// They see both versions only from outside, as a user does, so they hold
// wherever the code moves. What is new since the release is for other tests.
package compat

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Commit is the release.
const Commit = "ae1396ea2da4174f28b2453f6d2f362321eb9882"

// Source returns a folder in the user's cache that holds the release's tree. It
// must be called from within the repository.
func Source(ctx context.Context) (string, error) {
	root, err := output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}")
	if err != nil {
		return "", err
	}
	if _, err := output(ctx, root, "git", "cat-file", "-e", Commit); err != nil {
		return "", fmt.Errorf("the release, commit %.7s, is not in the git history of %s; use a full clone, or run git fetch --unshallow: %w", Commit, root, err)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "p2pnode-ci", "release-"+Commit[:7])
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return "", err
	}
	// The tree gets its name only once it is whole.
	scratch, err := os.MkdirTemp(filepath.Dir(dir), "unpack-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	archive := filepath.Join(scratch, "tree.tar")
	if _, err := output(ctx, root, "git", "archive", "--prefix=tree/", "--output="+archive, Commit); err != nil {
		return "", err
	}
	if _, err := output(ctx, scratch, "tar", "-xf", archive); err != nil {
		return "", err
	}
	if err := os.Rename(filepath.Join(scratch, "tree"), dir); err != nil && !os.IsExist(err) {
		return "", err
	}
	return dir, nil
}

// Build builds one of the release's programs, such as "cmd/p2pnode", and
// returns its path.
func Build(ctx context.Context, program string) (string, error) {
	dir, err := Source(ctx)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bin", filepath.Base(program))
	_, err = output(ctx, dir, "go", "build", "-buildvcs=false", "-o", path, "./"+program)
	return path, err
}

func output(ctx context.Context, dir string, argv ...string) (string, error) {
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	text, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, text, &complaints)
	}
	return strings.TrimSpace(string(text)), nil
}
