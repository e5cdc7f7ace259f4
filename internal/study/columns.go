package study

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const maxLevels = 1000

// The keys of a column. A site can have its own way to write values, but not its own
// set of them.
var (
	columnKeys = []string{"above-limit", "at", "below-limit", "from", "levels", "missing", "offset", "outside", "range", "scale"}
	siteKeys   = []string{"from", "levels", "missing", "offset", "scale"}
)

func (s *Study) readColumns(n *yaml.Node) error {
	if err := s.compare("columns", n); err != nil {
		return err
	}
	if count := len(n.Content) / 2; count < 1 || count > codebook.MaxColumns {
		return errorAt(n, "columns lists %d columns; list 1 to %d, or remove the section", count, codebook.MaxColumns)
	}
	seen := map[string]bool{}
	for key, value := range entries(n) {
		name := spell.Key(key.Value)
		if name == "" || len(name) > codebook.MaxTextBytes {
			return errorAt(key, "a column is named %s; give it a name of up to %d bytes", show(key), codebook.MaxTextBytes)
		} else if seen[name] {
			return errorAt(key, "the column %s is listed twice, since letter case and spacing do not count; keep one", show(key))
		}
		c, err := readColumn(codebook.Column{Name: key.Value}, value, columnKeys)
		if err != nil {
			return err
		}
		s.Columns, seen[name] = append(s.Columns, c), true
	}
	return nil
}

// checkColumnSites refuses units for a site that is not listed, which would never apply.
func (s *Study) checkColumnSites(top *yaml.Node) error {
	listed := slices.Sorted(maps.Keys(s.Sites))
	for _, site := range s.Columns.Sites() {
		if len(listed) > 0 && !slices.ContainsFunc(listed, func(name string) bool { return spell.Key(name) == spell.Key(site) }) {
			for key := range entries(top) {
				if key.Value == "columns" {
					return errorAt(key, "among the columns, at names %q, which is not in sites; %s", site, suggest(site, listed))
				}
			}
		}
	}
	return nil
}

// readColumn returns c with what n says of it.
func readColumn(c codebook.Column, n *yaml.Node, keys []string) (_ codebook.Column, err error) {
	if isNull(n) {
		return c, nil
	}
	if err := checkKeys(n, "the column "+spell.Quote(c.Name), keys...); err != nil {
		return c, err
	}
	var at, numeric *yaml.Node
	for key, value := range entries(n) {
		var missing []string
		switch key.Value {
		case "at":
			at = value
		case "from":
			c.From, err = readCodes(value)
		case "missing":
			missing, err = readCodes(value)
			c.Missing = slices.Concat(c.Missing, missing)
		case "levels":
			c.Levels, err = readLevels(value)
		default:
			numeric, err = key, readNumeric(&c, key.Value, value)
		}
		if err != nil {
			return c, err
		}
	}
	if numeric != nil && c.Levels != nil {
		return c, errorAt(numeric, "%s is for numbers, and %q has levels; remove one of them", numeric.Value, c.Name)
	} else if c.Outside != "" && c.Range == nil {
		return c, errorAt(n, "%q has outside but no range; add one, such as range: [0, 100]", c.Name)
	} else if _, err := c.Codes(); err != nil {
		return c, errorAt(n, "in %q, %v", c.Name, err)
	}
	if at != nil {
		c.At, err = readAt(c, at)
	}
	return c, err
}

func readNumeric(c *codebook.Column, key string, n *yaml.Node) (err error) {
	switch key {
	case "range":
		c.Range, err = readRange(n)
	case "scale":
		if c.Scale, err = readNumber(key, n); err == nil && c.Scale == 0 {
			err = errorAt(n, "scale is 0; give the factor that turns the file's unit into the study's")
		}
	case "offset":
		c.Offset, err = readNumber(key, n)
	case "outside":
		c.Outside, err = readTreatment(key, n, codebook.Clamp, codebook.Missing)
	case "below-limit":
		c.BelowLimit, err = readTreatment(key, n, codebook.Half, codebook.Limit, codebook.Zero, codebook.Missing)
	case "above-limit":
		c.AboveLimit, err = readTreatment(key, n, codebook.Limit, codebook.Missing)
	}
	return err
}

func readAt(c codebook.Column, n *yaml.Node) (map[string]codebook.Column, error) {
	if n.Kind != yaml.MappingNode {
		return nil, errorAt(n, "at is %s; give each site its own section, as in at: {zurich: {from: bp_kpa, scale: 7.50062}}", show(n))
	}
	at := map[string]codebook.Column{}
	for key, value := range entries(n) {
		if err := names.Check(key.Value); err != nil {
			return nil, errorAt(key, "%v", err)
		}
		for other := range at {
			if spell.Key(other) == spell.Key(key.Value) {
				return nil, errorAt(key, "at names %q twice; keep one", other)
			}
		}
		there, err := readColumn(c, value, siteKeys)
		if err != nil {
			return nil, err
		}
		// A level is known by its place, so the site's must be in the study's order.
		var ordered []codebook.Level
		for _, l := range c.Levels {
			if i := slices.IndexFunc(there.Levels, func(own codebook.Level) bool { return spell.Key(own.Name) == spell.Key(l.Name) }); i >= 0 {
				ordered = append(ordered, codebook.Level{Name: l.Name, Codes: there.Levels[i].Codes})
			}
		}
		if len(ordered) != len(c.Levels) || len(ordered) != len(there.Levels) {
			return nil, errorAt(key, "at %s, %q must have the study's levels, [%s], each with the site's codes", key.Value, c.Name, spell.List(c.LevelNames(), 10))
		}
		there.Levels = ordered
		at[key.Value] = there
	}
	return at, nil
}

// readCodes takes values as they are written, so that no, 007 and NA stay that.
func readCodes(n *yaml.Node) (codes []string, err error) {
	items := []*yaml.Node{n}
	if n.Kind == yaml.SequenceNode {
		items = n.Content
	}
	for _, item := range items {
		if item.Kind != yaml.ScalarNode {
			return nil, errorAt(item, "%s stands where a code or a name should; write them as in [1, m], and put one with a colon or bracket in 'single quotes'", show(item))
		}
		if item.Value != "" || !isNull(item) {
			codes = append(codes, item.Value)
		}
	}
	return codes, nil
}

func readLevels(n *yaml.Node) (levels []codebook.Level, err error) {
	switch n.Kind {
	case yaml.SequenceNode:
		all, err := readCodes(n)
		if err != nil {
			return nil, err
		}
		for _, name := range all {
			levels = append(levels, codebook.Level{Name: name})
		}
	case yaml.MappingNode:
		for key, value := range entries(n) {
			codes, err := readCodes(value)
			if err != nil {
				return nil, err
			}
			levels = append(levels, codebook.Level{Name: key.Value, Codes: codes})
		}
	}
	if len(levels) < 2 || len(levels) > maxLevels {
		return nil, errorAt(n, "levels needs 2 to %d of them, as in [1, 2, 3] or {female: [0, f], male: [1, m]}", maxLevels)
	}
	seen := map[string]bool{}
	for i, l := range levels {
		key := codebook.CodeKey(l.Name)
		if key == "" || max(len(key), len(l.Name)) > codebook.MaxTextBytes || seen[key] {
			return nil, errorAt(n, "a level is named %s; give each a name of its own, of up to %d bytes", spell.Quote(l.Name), codebook.MaxTextBytes)
		}
		if seen[key] = true; decimal().MatchString(l.Name) {
			levels[i].Name = key // files that mean the same must give the same model
		}
	}
	return levels, nil
}

func readRange(n *yaml.Node) (_ *[2]float64, err error) {
	if n.Kind != yaml.SequenceNode || len(n.Content) != 2 {
		return nil, errorAt(n, "range needs the least and the greatest value, as in [0.5, 110], with decimal points and no marks for thousands")
	}
	var ends [2]float64
	for i, end := range n.Content {
		if strings.EqualFold(end.Value, []string{"-.inf", ".inf"}[i]) {
			ends[i] = math.Copysign(codebook.MaxMagnitude, float64(2*i-1))
		} else if ends[i], err = readNumber("an end of the range", end); err != nil {
			return nil, err
		}
	}
	if ends[0] >= ends[1] {
		return nil, errorAt(n, "the range runs from %g to %g; give the least value first", ends[0], ends[1])
	}
	return &ends, nil
}

func readNumber(what string, n *yaml.Node) (float64, error) {
	v, err := strconv.ParseFloat(n.Value, 64)
	if err != nil || !(math.Abs(v) <= codebook.MaxMagnitude) {
		return 0, errorAt(n, "%s is %s; give a number, such as 7.5", what, show(n))
	}
	return v, nil
}

func readTreatment(key string, n *yaml.Node, allowed ...codebook.Treatment) (codebook.Treatment, error) {
	choices := []string{"error"}
	for _, t := range allowed {
		if choices = append(choices, string(t)); n.Value == string(t) {
			return t, nil
		}
	}
	if n.Value == "error" {
		return "", nil
	}
	return "", errorAt(n, "%s is %s; give one of %s", key, show(n), strings.Join(choices, ", "))
}
