package layout

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
)

const metadataKey = "__metadata__"

type headerEntry struct {
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets []int  `json:"data_offsets"`
}

// Header returns all that precedes the data in a safetensors file. Equal
// arguments give equal bytes, and a model's hash depends on them.
func (l Layout) Header(metadata map[string]string) []byte {
	b := append(make([]byte, 8, 64+96*len(l)), '{')
	field := func(name string, value any) {
		if len(b) > 9 {
			b = append(b, ',')
		}
		key, _ := json.Marshal(name) // strings and ints always encode
		val, _ := json.Marshal(value)
		b = append(append(append(b, key...), ':'), val...)
	}
	if len(metadata) > 0 {
		field(metadataKey, metadata)
	}
	at := 0
	for _, e := range l {
		field(e.Name, headerEntry{e.Kind.String(), append([]int{}, e.Shape...), []int{at, at + e.Size()}})
		at += e.Size()
	}
	b = append(b, '}')
	for len(b)%8 != 0 {
		b = append(b, ' ')
	}
	binary.LittleEndian.PutUint64(b, uint64(len(b)-8))
	return b
}

// ReadHeader reads a safetensors file up to its data. The tensors come in the
// file's order, and are known to follow one another without gap or overlap.
func ReadHeader(r io.Reader) (Layout, map[string]string, error) {
	var start [9]byte
	n, err := io.ReadFull(r, start[:])
	switch {
	case errors.Is(err, io.EOF):
		return nil, nil, errors.New("the file is empty; expected safetensors")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, nil, fmt.Errorf("the file is truncated: it ends after %d bytes; save or copy it again", n)
	case err != nil:
		return nil, nil, err
	}
	size := binary.LittleEndian.Uint64(start[:])
	if size < 2 || size > MaxHeader || !bytes.ContainsAny(start[8:], "{ \t\r\n") {
		return nil, nil, notSafetensors(start[:])
	}
	text, err := io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(start[8:]), r), int64(size)))
	if err != nil {
		return nil, nil, err
	}
	if len(text) < int(size) {
		return nil, nil, fmt.Errorf("the file is truncated: its header needs %d bytes and has %d; save or copy it again", size, len(text))
	}
	return parseHeader(text)
}

// notSafetensors names what a file is instead, where its first bytes tell.
func notSafetensors(start []byte) error {
	const pickle = "a pickle, such as a PyTorch .pt file, or another archive, and those are never opened; save it with safetensors.torch.save_file or safetensors.numpy.save_file"
	for _, known := range []struct{ magic, is string }{
		{"PK\x03\x04", pickle},
		{"\x80", pickle},
		{"\x93NUMPY", "a NumPy array; save it with safetensors.numpy.save_file"},
		{"\x89HDF", "HDF5; save the weights with safetensors.numpy.save_file"},
		{"GGUF", "GGUF; use the safetensors form of the model"},
		{"\x1f\x8b", "compressed; unpack it with gunzip"},
		{"version h", "a Git LFS pointer; run git lfs pull"},
	} {
		if bytes.HasPrefix(start, []byte(known.magic)) {
			return errors.New("not a safetensors file: it is " + known.is)
		}
	}
	return fmt.Errorf("not a safetensors file: it does not start with a JSON header of at most %d MiB", MaxHeader>>20)
}

type placed struct {
	Entry
	from, to int
}

func parseHeader(text []byte) (Layout, map[string]string, error) {
	damaged := func(err error) error { return fmt.Errorf("the safetensors header is damaged: %w", err) }
	// Decoding into a map would let a repeated name replace the first silently.
	dec := json.NewDecoder(bytes.NewReader(text))
	if open, _ := dec.Token(); open != json.Delim('{') || !json.Valid(text) {
		return nil, nil, damaged(errors.New("it is not a JSON object"))
	}
	var metadata map[string]string
	var tensors []placed
	seen := map[string]bool{}
	for dec.More() {
		key, err := dec.Token()
		if err != nil {
			return nil, nil, damaged(err)
		}
		name, _ := key.(string)
		if seen[name] {
			return nil, nil, fmt.Errorf("duplicate tensor name %.200q; give each tensor its own", name)
		}
		seen[name] = true
		if name == metadataKey {
			if err := dec.Decode(&metadata); err != nil {
				return nil, nil, damaged(errors.New("its metadata must map strings to strings"))
			}
			continue
		}
		var h headerEntry
		if err := dec.Decode(&h); err != nil || len(h.Offsets) != 2 || h.Shape == nil {
			return nil, nil, damaged(fmt.Errorf("tensor %.200q needs a dtype, a shape and two data_offsets", name))
		}
		e, err := NewEntry(name, h.DType, h.Shape)
		if err != nil {
			return nil, nil, err
		}
		if tensors = append(tensors, placed{e, h.Offsets[0], h.Offsets[1]}); len(tensors) > MaxTensors {
			return nil, nil, fmt.Errorf("the model has more than %d tensors, which is the limit", MaxTensors)
		}
	}
	l, err := inFileOrder(tensors)
	if err != nil {
		return nil, nil, damaged(err)
	}
	return l, metadata, nil
}

func inFileOrder(tensors []placed) (Layout, error) {
	slices.SortStableFunc(tensors, func(a, b placed) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.to, b.to))
	})
	l := make(Layout, len(tensors))
	at := 0
	for i, t := range tensors {
		switch {
		case t.from < 0 || t.to < t.from || t.to > MaxBytes:
			return nil, fmt.Errorf("tensor %q has the impossible offsets %d to %d", t.Name, t.from, t.to)
		case t.from < at:
			return nil, fmt.Errorf("the offsets of tensors %q and %q overlap", tensors[i-1].Name, t.Name)
		case t.from > at:
			return nil, fmt.Errorf("the offsets leave a gap of %d bytes before tensor %q", t.from-at, t.Name)
		case t.to-t.from != t.Size():
			return nil, fmt.Errorf("tensor %q is %s, which takes %d bytes, but its offsets span %d", t.Name, t.Entry, t.Size(), t.to-t.from)
		}
		l[i], at = t.Entry, t.to
	}
	return l, nil
}

// ContributorsKey is where the metadata of a finished job's model says who contributed to
// it. It is added as the file is written, so no manifest's hash covers it.
const ContributorsKey = "p2pnode.contributors"
