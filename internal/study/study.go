// Package study reads the study file: one YAML file, the same at every site, which
// says who takes part in a job and on what terms. It leaves acting on that to others.
package study

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
)

// MaxSize bounds a study file, in bytes.
const MaxSize = 256 << 10

// maxSites is the most trainers that a job can have.
const maxSites = 4096

// Study is what a study file says. Every section is optional.
type Study struct {
	// Text is the file in UTF-8, which Parse reads alike.
	Text string
	// Name is the job's name.
	Name string
	// Sites gives the ID of each site that may train and vote, by its name. If it is
	// nil, anyone may.
	Sites map[string]peer.ID
	// Size is the number of sites, whether they are listed or only counted, or 0.
	Size int
	// MinCount is the fewest rows that a shared value may rest on, or 0.
	MinCount int
	// SiteLevel accepts analyses that reveal one site's sums.
	SiteLevel bool
	// Budget caps the sum of ε over a site's jobs on one table, or is 0.
	Budget float64
	// Columns says which columns are read, and how. If it is nil, sites go by their tables.
	Columns codebook.Codebook
	// Analyses are in the file's order, in which sites may differ.
	Analyses []Analysis

	// Meaning spells all but Name and Sites, each value under its place, such as
	// "columns.age.range". Files that differ only in comments and layout have the same.
	Meaning map[string]string
}

// sections has the reader of each key at the top of the file. It is given a value that
// is not empty, and has no aliases left in it.
var sections = map[string]func(*Study, *yaml.Node) error{
	"name":       (*Study).readName,
	"sites":      (*Study).readSites,
	"min-count":  (*Study).readMinCount,
	"site-level": (*Study).readSiteLevel,
	"budget":     (*Study).readBudget,
	"columns":    (*Study).readColumns,
	"analyses":   (*Study).readAnalyses,
}

// Read reads the study file at path.
func Read(path string) (*Study, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the study file: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the study file: %w", err)
	}
	s, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

// Parse reads a study file's bytes, in UTF-8 or, after a byte order mark, UTF-16.
func Parse(data []byte) (*Study, error) {
	text, top, err := load(data)
	if err != nil {
		return nil, err
	}
	s := &Study{Text: text, Meaning: map[string]string{}}
	if err := checkKeys(top, "a study file", slices.Sorted(maps.Keys(sections))...); err != nil {
		return nil, err
	}
	for key, value := range entries(top) {
		if isNull(value) {
			return nil, errorAt(key, "%s has no value; give one, indented if it is on the next line, or remove the line", key.Value)
		}
		if err := sections[key.Value](s, value); err != nil {
			return nil, err
		}
	}
	if err := s.checkColumnSites(top); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *Study) readName(n *yaml.Node) error {
	if n.Kind != yaml.ScalarNode || n.Value == "" {
		return errorAt(n, "name must be the job's name, such as heart")
	}
	s.Name = n.Value // as written, so that 007 stays that
	return nil
}

func (s *Study) readSites(n *yaml.Node) error {
	const remedy = `give each site a line "name: ID", or give the number of sites`
	if n.Kind != yaml.MappingNode {
		size, ok := wholeNumber(n)
		if !ok || size < 1 || size > maxSites {
			return errorAt(n, "sites is %s; %s, up to %d", show(n), remedy, maxSites)
		}
		s.Size, s.Meaning["sites"] = size, strconv.Itoa(size)
		return nil
	}
	if s.Size = len(n.Content) / 2; s.Size < 1 || s.Size > maxSites {
		return errorAt(n, "sites lists %d sites; %s, up to %d", s.Size, remedy, maxSites)
	}
	s.Sites = map[string]peer.ID{}
	listed := map[peer.ID]string{}
	for key, value := range entries(n) {
		if err := names.Check(key.Value); err != nil {
			return errorAt(key, "%v", err)
		}
		id, err := peer.Decode(strings.TrimSpace(value.Value))
		if err != nil {
			return errorAt(key, "the ID of %q is %s, which is none; copy all that \"p2pnode id\" prints at that site", key.Value, show(value))
		}
		if other, taken := listed[id]; taken {
			return errorAt(key, "%q has the ID of %q; each site needs a folder of its own, in which \"p2pnode id\" prints another", key.Value, other)
		}
		s.Sites[key.Value], listed[id] = id, key.Value
	}
	return nil
}

func (s *Study) readMinCount(n *yaml.Node) error {
	count, ok := wholeNumber(n)
	if !ok || count < 1 {
		return errorAt(n, "min-count is %s; give a whole number, 1 or more", show(n))
	}
	s.MinCount, s.Meaning["min-count"] = count, strconv.Itoa(count)
	return nil
}

func (s *Study) readBudget(n *yaml.Node) (err error) {
	if s.Budget, err = readNumber("budget", n); err == nil && s.Budget <= 0 {
		err = errorAt(n, "budget is %s; give the most ε that all jobs together may spend, such as 3", show(n))
	}
	s.Meaning["budget"] = fmt.Sprint(s.Budget)
	return err
}

func (s *Study) readSiteLevel(n *yaml.Node) error {
	plain := yaml.Node{Kind: n.Kind, Value: n.Value} // quotes do not count
	if isNull(&plain) || plain.Decode(&s.SiteLevel) != nil {
		return errorAt(n, "site-level is %s; give true or false", show(n))
	}
	if s.SiteLevel {
		s.Meaning["site-level"] = "true"
	}
	return nil
}
