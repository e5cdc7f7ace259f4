// Package spec holds what round 0 fixes about a job: its settings, its tensor
// layout and its frozen tensors. It checks trainers and updates against them.
package spec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"lukechampine.com/blake3"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
	"github.com/p2pnode/p2pnode/weights"
)

const version = 1

// MaxSize bounds an encoded spec.
const MaxSize = layout.MaxHeader

type record struct {
	Version  int               `cbor:"1,keyasint"`
	Settings map[string]string `cbor:"2,keyasint,omitempty"`
	// Header starts the file of every round's model.
	Header []byte `cbor:"3,keyasint"`
	// FrozenHeader starts the file of the frozen tensors, whose hash is Frozen.
	FrozenHeader []byte     `cbor:"4,keyasint,omitempty"`
	Frozen       codec.Hash `cbor:"5,keyasint,omitzero"`
	// Masks has, for each tensor with infinities, a hash of where they are.
	Masks map[string]codec.Hash `cbor:"6,keyasint,omitempty"`
	Mode  Mode                  `cbor:"7,keyasint,omitzero"`
}

// Spec is immutable.
type Spec struct {
	record
	encoded          []byte
	layout, frozen   layout.Layout
	size, frozenSize int
	metadata         map[string]string
	// runs part the data by kind, and by whether it is always plainly averaged.
	runs []round.Run
	// sites and siteNames are nil unless the job lists its sites.
	sites     []peer.ID
	siteNames map[peer.ID]string
}

func describe(m *weights.Model) (layout.Layout, error) {
	if m == nil {
		return nil, errors.New("the model is nil")
	}
	return layout.Describe(m.Tensors, func(t weights.Tensor) (string, []int, []byte) {
		return string(t.DType), t.Shape, t.Data
	})
}

// Split parts m into the tensors that are averaged and those that are frozen,
// or nil. Both share its memory.
func Split(m *weights.Model, frozen []string) (trained, fixed *weights.Model, err error) {
	if err := m.Validate(); err != nil {
		return nil, nil, err
	}
	if len(frozen) == 0 {
		return m, nil, nil
	}
	trained = &weights.Model{Tensors: maps.Clone(m.Tensors), Metadata: m.Metadata}
	fixed = &weights.Model{Tensors: map[string]weights.Tensor{}}
	for _, name := range frozen {
		t, ok := m.Tensors[name]
		if !ok {
			return nil, nil, fmt.Errorf("the frozen tensor %q is not in the model", name)
		}
		fixed.Tensors[name] = t
		delete(trained.Tensors, name)
	}
	return trained, fixed, nil
}

// New describes a trainer's model, as Split gives it, its settings and its mode.
func New(trained, fixed *weights.Model, settings map[string]string, mode Mode) (*Spec, error) {
	l, err := describe(trained)
	if err != nil {
		return nil, err
	}
	if len(l) == 0 {
		return nil, errors.New("the model has no tensor to average")
	}
	r := record{Version: version, Settings: settings, Mode: mode, Header: l.Header(trained.Metadata), Masks: map[string]codec.Hash{}}
	for _, e := range l {
		mask, err := maskOf(e, trained.Tensors[e.Name].Data, nil)
		if err != nil {
			return nil, err
		}
		if !mask.IsZero() {
			r.Masks[e.Name] = mask
		}
	}
	if fixed != nil {
		l, err := describe(fixed)
		if err != nil {
			return nil, err
		}
		r.FrozenHeader, r.Frozen = l.Header(nil), codec.ParseHash(fixed.Hash())
	}
	return Decode(codec.Marshal(r.folded()))
}

func maskOf(e layout.Entry, data []byte, copyTo io.Writer) (codec.Hash, error) {
	var h *blake3.Hasher
	for at := 0; at < len(data); at += stretch {
		part := data[at:min(at+stretch, len(data))]
		for i, v := range mean.NonFinite(e.Kind, part) {
			if i += at / e.Kind.Width(); math.IsNaN(v) {
				return codec.Hash{}, nanError(e.Name, i)
			}
			if h == nil {
				h = blake3.New(32, nil)
			}
			_, _ = h.Write(binary.LittleEndian.AppendUint64(nil, uint64(i)|math.Float64bits(v)&(1<<63)))
		}
		if copyTo != nil {
			_, _ = copyTo.Write(part)
		}
	}
	if h == nil {
		return codec.Hash{}, nil
	}
	return codec.Hash(h.Sum(nil)), nil
}

// Decode is the inverse of Encoded.
func Decode(b []byte) (*Spec, error) {
	if len(b) > MaxSize {
		return nil, fmt.Errorf("the job's settings, tensor names and metadata take more than %d MiB, which is the limit", MaxSize>>20)
	}
	s := &Spec{encoded: b}
	err := codec.Unmarshal(b, &s.record)
	if err == nil && s.Version != version {
		return nil, fmt.Errorf("the job's spec has format %d and this p2pnode reads format %d; upgrade it", s.Version, version)
	}
	if err == nil {
		s.layout, s.metadata, err = layout.ReadHeader(bytes.NewReader(s.Header))
	}
	if err == nil && s.FrozenHeader != nil {
		s.frozen, _, err = layout.ReadHeader(bytes.NewReader(s.FrozenHeader))
	}
	if err != nil {
		return nil, fmt.Errorf("the job's settings, tensor names or metadata are not readable UTF-8 text: %w", err)
	}
	s.size, s.frozenSize = s.layout.Size(), s.frozen.Size()
	s.unfold()
	if err := s.readSites(); err != nil {
		return nil, err
	}
	return s, s.divide()
}

// Encoded is the spec as it is stored and sent.
func (s *Spec) Encoded() []byte { return s.encoded }

// Form is equal for trainers that can found a job together. Metadata and the
// frozen values are no part of it: the starting model brings those.
func (s *Spec) Form() codec.Hash {
	return codec.Sum(codec.Marshal(record{Settings: s.Settings, Header: s.layout.Header(nil), FrozenHeader: s.FrozenHeader, Masks: s.Masks, Mode: s.Mode}.folded()))
}

// Size is the size in bytes of a model's data.
func (s *Spec) Size() int { return s.size }

// FrozenSize is that of the frozen tensors.
func (s *Spec) FrozenSize() int { return s.frozenSize }

// Model returns the tensors in data, sharing its memory.
func (s *Spec) Model(data []byte) *weights.Model {
	m := &weights.Model{Tensors: make(map[string]weights.Tensor, len(s.layout)), Metadata: maps.Clone(s.metadata)}
	for _, e := range s.layout {
		n := e.Size()
		m.Tensors[e.Name] = weights.Tensor{DType: weights.DType(e.Kind.String()), Shape: slices.Clone(e.Shape), Data: data[:n:n]}
		data = data[n:]
	}
	return m
}

// Tensors parts data by tensor, as Data does an update.
func (s *Spec) Tensors(data []byte) [][]byte {
	tensors := make([][]byte, len(s.layout))
	for i, e := range s.layout {
		tensors[i], data = data[:e.Size()], data[e.Size():]
	}
	return tensors
}

// Diff says how s, held here, differs in settings or layout from the spec that
// is held there, or returns nil.
func (s *Spec) Diff(o *Spec, here, there string) error {
	diffs := diffSettings(s.Settings, o.Settings, here, there)
	diffs = append(diffs, s.Mode.diff(o.Mode, here, there)...)
	if err := slices.Concat(s.layout, s.frozen).Diff(slices.Concat(o.layout, o.frozen), here, there); err != nil {
		diffs = append(diffs, err.Error())
	} else if err := s.frozen.Diff(o.frozen, here, there); err != nil {
		diffs = append(diffs, "among the frozen tensors, "+err.Error())
	}
	if len(diffs) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %s", weights.ErrMismatch, strings.Join(diffs, "; "))
}

func diffSettings(mine, theirs map[string]string, here, there string) (diffs []string) {
	spell := func(settings map[string]string, name string) string {
		if v, ok := settings[name]; ok {
			return fmt.Sprintf("%.200q", v)
		}
		return "not set"
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(mine)), maps.Keys(theirs))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if mine[name] != theirs[name] {
			diffs = append(diffs, fmt.Sprintf("setting %.80q is %s %s but %s %s", name, spell(mine, name), here, spell(theirs, name), there))
		}
	}
	return diffs
}

// DiffMasks is Diff for the places of infinities.
func (s *Spec) DiffMasks(o *Spec, here, there string) error {
	for _, e := range s.layout {
		if s.Masks[e.Name] != o.Masks[e.Name] {
			return fmt.Errorf("%w: tensor %q has infinities in other places %s than %s", weights.ErrMismatch, e.Name, here, there)
		}
	}
	return nil
}
