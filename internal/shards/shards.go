// Package shards reads and writes a model that is split over several safetensors files, as
// Hugging Face's save_pretrained leaves it. No tensor passes through memory as a whole.
package shards

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/layout"
)

const (
	indexEnding = ".safetensors.index.json"
	// asideEnding follows the index's name while the shards are replaced.
	asideEnding = ".unfinished"
	maxShards   = 1024
)

// Checkpoint is a model's files, which it holds open.
type Checkpoint struct {
	// Files is in the order of their names.
	Files  []*os.File
	shards []shard
	// index is nil for a folder with one file.
	index     []byte
	indexName string
}

type shard struct {
	layout   layout.Layout
	metadata map[string]string
	// start is where the data does.
	start int64
}

// Is reports whether path is for Open: a folder, or an index.
func Is(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (info.IsDir() || strings.EqualFold(filepath.Ext(path), ".json"))
}

// Open takes an index, or a folder with one index or else one safetensors file.
func Open(path string) (_ *Checkpoint, err error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		if path, err = find(path); err != nil {
			return nil, err
		}
	}
	c, names := new(Checkpoint), []string{filepath.Base(path)}
	var places map[string]string
	if strings.EqualFold(filepath.Ext(path), ".json") {
		if c.index, places, err = readIndex(path); err != nil {
			return nil, err
		}
		c.indexName, names = filepath.Base(path), slices.Compact(slices.Sorted(maps.Values(places)))
	}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if len(names) > maxShards {
		return nil, fmt.Errorf("%s names %d files, and the limit is %d; save the model in larger shards", path, len(names), maxShards)
	}
	for _, name := range names {
		// The same name is written to.
		if !filepath.IsLocal(name) || name != filepath.Base(name) {
			return nil, fmt.Errorf("%s names the file %.200q, which is not beside it; put all the shards in the index's folder", path, name)
		}
		if err := c.add(filepath.Join(filepath.Dir(path), name)); err != nil {
			return nil, err
		}
		for _, e := range c.shards[len(c.shards)-1].layout {
			if places != nil && places[e.Name] != name {
				return nil, fmt.Errorf("%s has the tensor %q, which %s does not place there; save the model again, in an empty folder", name, e.Name, path)
			}
			delete(places, e.Name)
		}
	}
	if len(places) > 0 {
		lost := slices.Min(slices.Collect(maps.Keys(places)))
		return nil, fmt.Errorf("%s places the tensor %q in %s, which lacks it; save the model again, in an empty folder", path, lost, places[lost])
	}
	return c, nil
}

func find(dir string) (string, error) {
	for _, ending := range []string{indexEnding, ".json" + asideEnding, ".safetensors"} {
		// macOS leaves a hidden twin of each file on other systems' disks.
		switch names, _ := fs.Glob(os.DirFS(dir), "[^.]*"+ending); {
		case len(names) > 0 && strings.HasSuffix(ending, asideEnding):
			return "", fmt.Errorf("%s may hold shards of two rounds, as %q was left when their writing was cut short; get the round's model with `p2pnode model`, or save yours again in an empty folder", dir, names[0])
		case len(names) == 1:
			return filepath.Join(dir, names[0]), nil
		case len(names) > 1:
			return "", fmt.Errorf("%s is a folder with both %q and %q, and no one index for all; name the file or the index that you mean", dir, names[0], names[1])
		}
	}
	return "", fmt.Errorf("%s is a folder with no safetensors file; give such a file, or a folder of shards with their index", dir)
}

func readIndex(path string) (text []byte, places map[string]string, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, nil, err
	}
	defer f.Close()
	if text, err = io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), layout.MaxHeader)); err != nil {
		return nil, nil, err
	}
	var index struct {
		Places map[string]string `json:"weight_map"`
	}
	if json.Unmarshal(text, &index) != nil || len(index.Places) == 0 {
		return nil, nil, fmt.Errorf("%s is not an index of shards, which is JSON of up to %d MiB with a weight_map; give the file that ends in %s, or its folder", path, layout.MaxHeader>>20, indexEnding)
	}
	return text, index.Places, nil
}

func (c *Checkpoint) add(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("a shard cannot be read: %w; copy the whole folder", err)
	}
	c.Files = append(c.Files, f)
	s, err := readShard(f)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	c.shards = append(c.shards, s)
	return nil
}

func readShard(f *os.File) (s shard, err error) {
	info, err := f.Stat()
	if err != nil {
		return s, err
	}
	r := io.NewSectionReader(f, 0, info.Size())
	if s.layout, s.metadata, err = layout.ReadHeader(r); err != nil {
		return s, err
	}
	if s.start, _ = r.Seek(0, io.SeekCurrent); s.start+int64(s.layout.Size()) != info.Size() {
		return s, fmt.Errorf("its tensors take %d bytes, and it has %d for them; save or copy it again", s.layout.Size(), info.Size()-s.start)
	}
	return s, nil
}

// Close closes the files.
func (c *Checkpoint) Close() {
	for _, f := range c.Files {
		_ = f.Close()
	}
}

// Joined returns the model as one file, with the first shard's metadata, and its size.
func (c *Checkpoint) Joined() (io.Reader, int64) {
	var all layout.Layout
	var data []io.Reader
	for i, s := range c.shards {
		all, data = append(all, s.layout...), append(data, io.NewSectionReader(c.Files[i], s.start, int64(s.layout.Size())))
	}
	header := all.Header(c.shards[0].metadata)
	return io.MultiReader(bytes.NewReader(header), io.MultiReader(data...)), int64(len(header) + all.Size())
}

// Write parts a model of the same tensors as c is parted, into files of the same names in
// dir. None is replaced before all are written, and check has then passed.
func (c *Checkpoint) Write(dir string, model *os.File, check func() error) error {
	whole, err := readShard(model)
	if err != nil {
		return err
	}
	var own layout.Layout
	for _, s := range c.shards {
		own = append(own, s.layout...)
	}
	if err := own.Diff(whole.layout, "in the shards", "in the result"); err != nil {
		return err
	}
	starts, at := make(map[string]int64, len(own)), whole.start
	for _, e := range whole.layout {
		starts[e.Name], at = at, at+int64(e.Size())
	}
	drafts := make([]disk.Draft, len(c.shards))
	for i, s := range c.shards {
		drafts[i], err = disk.DraftCopy(filepath.Join(dir, filepath.Base(c.Files[i].Name())), disk.ForUser, func(w io.Writer) error {
			return s.write(w, model, starts)
		})
		if err != nil {
			return err
		}
		defer drafts[i].Discard()
		if err := check(); err != nil {
			return err
		}
	}
	if c.index == nil {
		return drafts[0].Place()
	}
	return c.place(dir, drafts)
}

// place keeps the index aside meanwhile, so that a kill leaves no mix of two rounds that loads.
func (c *Checkpoint) place(dir string, drafts []disk.Draft) error {
	index := filepath.Join(dir, c.indexName)
	if err := disk.WriteFile(index, c.index, disk.ForUser); err != nil {
		return err
	}
	if err := disk.Rename(index, index+asideEnding); err != nil {
		return disk.Explain(index, err)
	}
	for _, d := range drafts {
		if err := d.Place(); err != nil {
			return fmt.Errorf("%w; %s may now hold shards of two rounds, so get the round's model with `p2pnode model`", err, dir)
		}
	}
	if err := disk.Rename(index+asideEnding, index); err != nil {
		return disk.Explain(index, err)
	}
	return nil
}

// write gives w the shard with the values of model, in which its tensors lie at starts.
func (s shard) write(w io.Writer, model *os.File, starts map[string]int64) error {
	if _, err := w.Write(s.layout.Header(s.metadata)); err != nil {
		return err
	}
	for _, e := range s.layout {
		if _, err := model.Seek(starts[e.Name], io.SeekStart); err != nil {
			return fmt.Errorf("cannot read the round's model: %s", err.Error())
		}
		if _, err := io.CopyN(w, model, int64(e.Size())); err != nil {
			return err
		}
	}
	return nil
}

// Rival returns an error if dir has a model that would be loaded in place of what Write puts there.
func (c *Checkpoint) Rival(dir string) error {
	other := filepath.Base(c.Files[0].Name()) + ".index.json"
	if stem, ok := strings.CutSuffix(c.indexName, ".index.json"); ok {
		other = stem
	}
	isShard := slices.ContainsFunc(c.Files, func(f *os.File) bool { return filepath.Base(f.Name()) == other })
	if _, err := os.Stat(filepath.Join(dir, other)); errors.Is(err, fs.ErrNotExist) || isShard {
		return nil
	}
	return fmt.Errorf("%s holds another model, %s, which could be loaded in place of the result; move that away, or name another folder", dir, other)
}
