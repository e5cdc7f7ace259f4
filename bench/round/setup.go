//go:build unix

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	numpy        = "numpy==2.4.6"
	torchVersion = "2.13.0"
	grpc         = "grpcio==1.86.1"
	// setUpPatience bounds one step of the set-up, such as a download of PyTorch.
	setUpPatience = 30 * time.Minute
)

// environment is a Python virtual environment in .venv/bench, made on first use
// and again when its description changes.
type environment struct {
	name    string
	install []string // arguments of pip install
	module  string   // must import, or the environment is of no use here
	// onTorch builds it on top of one that has PyTorch, which stays as it was.
	onTorch bool
}

var (
	torchEnv    = environment{name: "torch", module: "torch", install: []string{"torch==" + torchVersion, numpy}}
	glooEnv     = environment{name: "gloo", module: "torch.distributed", install: []string{numpy}, onTorch: true}
	packageEnv  = environment{name: "python", module: "p2pnode", install: []string{"--editable=.", numpy}}
	flowerEnv   = environment{name: "flower", module: "flwr", install: []string{"flwr==1.42.0", grpc, "protobuf==6.33.6", numpy}}
	hivemindEnv = environment{name: "hivemind", module: "hivemind", onTorch: true, install: []string{
		"hivemind==1.1.12", grpc, "grpcio-tools==1.86.1", "protobuf==7.37.1", "pydantic==2.14.4", "uvloop==0.24.0", numpy,
	}}
)

// script is the command of a worker in the folder workers.
func (e environment) script(file string) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		root, err := repository(ctx)
		if err != nil {
			return nil, err
		}
		python, err := e.python(ctx, root)
		return []string{python, filepath.Join(root, "bench", "round", "workers", file)}, err
	}
}

// withProgram is the command of a worker whose argument is a fresh build of p2pnode, without
// cgo as in the wheel.
func withProgram(file string) func(context.Context) ([]string, error) {
	return func(ctx context.Context) ([]string, error) {
		argv, err := packageEnv.script(file)(ctx)
		if err != nil {
			return nil, err
		}
		root, err := repository(ctx)
		if err != nil {
			return nil, err
		}
		program := filepath.Join(root, ".venv", "bench", "p2pnode")
		_, err = output(ctx, root, "env", "CGO_ENABLED=0", "go", "build", "-o", program, "./cmd/p2pnode")
		return append(argv, program), err
	}
}

func repository(ctx context.Context) (string, error) {
	return output(ctx, "", "go", "list", "-m", "-f", "{{.Dir}}", "github.com/p2pnode/p2pnode")
}

// python returns the environment's interpreter.
func (e environment) python(ctx context.Context, root string) (python string, err error) {
	base := cmp.Or(os.Getenv("PYTHON"), "python3")
	if e.onTorch {
		if base = os.Getenv("TORCH_PYTHON"); base == "" || !hasPinnedTorch(ctx, base) {
			if base, err = torchEnv.python(ctx, root); err != nil {
				return "", err
			}
		}
	}
	dir := filepath.Join(root, ".venv", "bench", e.name)
	python = filepath.Join(dir, "bin", "python")
	stampFile, stamp := filepath.Join(dir, "installed"), fmt.Appendln(nil, dir, base, e.install)
	if old, _ := os.ReadFile(stampFile); bytes.Equal(old, stamp) {
		return python, nil
	}
	log.Printf("Setting up %s", dir)
	steps := [][]string{{base, "-m", "venv", "--clear", dir}}
	if e.onTorch {
		packages, err := output(ctx, root, base, "-c", "import os, torch; print(os.path.dirname(torch.__path__[0]))")
		if err != nil {
			return "", err
		}
		const link = "import pathlib, site, sys; pathlib.Path(site.getsitepackages()[0], 'pytorch.pth').write_text(sys.argv[1])"
		steps = append(steps, []string{python, "-c", link, packages})
	}
	steps = append(steps,
		slices.Concat([]string{python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"}, e.install),
		[]string{python, "-c", "import " + e.module})
	for _, step := range steps {
		if _, err := output(ctx, root, step...); err != nil {
			return "", err
		}
	}
	return python, os.WriteFile(stampFile, stamp, 0o600)
}

func hasPinnedTorch(ctx context.Context, python string) bool {
	version, _ := output(ctx, "", python, "-c", "from importlib.metadata import version; print(version('torch'))")
	version, _, _ = strings.Cut(version, "+")
	return version == torchVersion
}

// output runs a program. If it fails, what it complained of goes to standard
// error, and the last line of that into the error.
func output(ctx context.Context, dir string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, setUpPatience)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Stderr = dir, &complaints
	text, err := cmd.Output()
	if all := strings.TrimSpace(complaints.String()); err != nil && all != "" {
		log.Printf("%s:\n%s", cmd, all)
		err = fmt.Errorf("%s (%w)", all[strings.LastIndexByte(all, '\n')+1:], err)
	}
	return strings.TrimSpace(string(text)), err
}
