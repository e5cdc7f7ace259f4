package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/p2pnode/p2pnode/internal/disk"
)

// outFile is the target of -o.
type outFile struct {
	path   string
	stream bool // a device or a pipe, which must be written to and never replaced
	// passing marks a model that the peer stores too, and the next round replaces.
	// It is not worth a wait for the disk.
	passing bool
}

// checkOutput finds out now whether path can be written, so that no round is
// spent on a model with nowhere to go.
func checkOutput(path string) (outFile, error) {
	out := outFile{path: path}
	info, err := os.Stat(path)
	switch {
	case path == "-":
		return out, usagef("-o - is not supported, since the report goes to standard output; name a file")
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return out, disk.Explain(path, err)
	case info.IsDir():
		return out, fmt.Errorf("cannot write %s: it is a folder; name a file in it", path)
	case !info.Mode().IsRegular():
		out.stream = true
		return out, nil
	default:
		if out.path, err = filepath.EvalSymlinks(path); err != nil {
			return out, disk.Explain(path, err)
		}
	}
	probed := errors.New("probed")
	if err := out.write(func(io.Writer) error { return probed }); !errors.Is(err, probed) {
		return out, err
	}
	return out, nil
}

// write replaces the file with what fill writes, or leaves it as it was.
func (o outFile) write(fill func(io.Writer) error) error {
	if o.passing && !o.stream {
		return disk.WriteCopy(o.path, disk.ForUser, fill)
	} else if !o.stream {
		return disk.Write(o.path, disk.ForUser, fill)
	}
	f, err := os.OpenFile(o.path, os.O_WRONLY, 0)
	if err != nil {
		return disk.Explain(o.path, err)
	}
	return errors.Join(fill(f), f.Close())
}
