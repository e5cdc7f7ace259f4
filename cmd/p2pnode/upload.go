package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/shards"
)

// upload is a model for the peer, in a file or in shards. It is never held in memory.
type upload struct {
	api.File
	sharded *shards.Checkpoint
	close   func()
}

func openUpload(path string) (upload, error) {
	if shards.Is(path) {
		c, err := shards.Open(path)
		if err != nil {
			return upload{}, err
		}
		data, size := c.Joined()
		again := func() io.Reader { data, _ := c.Joined(); return data }
		return upload{api.File{Data: data, Size: size, Again: again, Open: c.Files}, c, c.Close}, nil
	}
	f, err := os.Open(path)
	if err != nil {
		return upload{}, err
	}
	info, err := f.Stat()
	if err != nil {
		return upload{}, errors.Join(err, f.Close())
	}
	u := upload{File: api.File{Data: f, Size: -1}, close: func() { _ = f.Close() }}
	if info.Mode().IsRegular() {
		u.Size, u.Open = info.Size(), []*os.File{f}
		u.Again = func() io.Reader { return io.NewSectionReader(f, 0, info.Size()) }
	}
	return u, nil
}

// target is checkOutput for the result of averaging u.
func (u upload) target(path string) (modelTarget, error) {
	if u.sharded != nil && path != "-" {
		if strings.EqualFold(filepath.Ext(path), ".json") {
			return nil, usagef("-o is %q, but shards keep the names that they have; name their folder", path)
		}
		info, err := os.Stat(path)
		if err == nil && info.IsDir() || errors.Is(err, fs.ErrNotExist) && !strings.EqualFold(filepath.Ext(path), ".safetensors") {
			return checkFolder(path, u.sharded)
		}
	}
	out, err := checkOutput(path)
	out.passing = true
	return out, err
}

// outFolder is a target of -o that takes a model in shards.
type outFolder struct {
	dir  string
	like *shards.Checkpoint
}

func checkFolder(dir string, like *shards.Checkpoint) (modelTarget, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, disk.Explain(dir, err)
	}
	if _, err := checkOutput(filepath.Join(dir, filepath.Base(like.Files[0].Name()))); err != nil {
		return nil, err
	}
	return outFolder{dir, like}, like.Rival(dir)
}

func (o outFolder) write(fill func(io.Writer) error) error {
	f, err := os.CreateTemp(o.dir, ".model-*.tmp")
	if err != nil {
		return disk.Explain(o.dir, err)
	}
	defer os.Remove(f.Name())
	defer f.Close()
	s := &splitter{File: f, outFolder: o}
	if err := fill(s); err != nil || s.done {
		return err
	}
	return s.Split(f, func() error { return nil })
}

// splitter gathers a model in File, unless the peer has it in a file already.
type splitter struct {
	*os.File
	outFolder
	done bool
}

func (s *splitter) Split(model *os.File, check func() error) error {
	s.done = true
	return s.like.Write(s.dir, model, check)
}
