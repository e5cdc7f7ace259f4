package testnet

import (
	"context"
	"fmt"
	"math"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// privateColumns returns the columns of a private run's study file: those of the user's,
// or else the ranges and levels that the whole data shows.
func privateColumns(cfg Config) (string, error) {
	if s := cfg.Learner.Study; s != nil {
		var kept struct{ Columns yaml.Node }
		if err := yaml.Unmarshal([]byte(s.Text), &kept); err != nil || s.Columns == nil {
			return "", err
		}
		text, err := yaml.Marshal(&kept)
		return string(text), err
	}
	cfg.Learner.Columns.MinCount = 1
	whole, err := learner.Load(cfg.Data, cfg.Learner)
	if err != nil {
		return "", err
	}
	seen, err := schema.Merge(whole.Profile)
	if err != nil {
		return "", err
	}
	columns := append([]schema.Column{seen.Label}, seen.Features...)
	var brightest float64
	for i := 0; whole.Table.Images() && i < len(seen.Features); i++ {
		_, most := extent(whole.Table.Find(seen.Features[i].Name))
		if brightest = max(brightest, most); brightest == math.MaxUint8 {
			columns = columns[:1] // that is the range of pixels that are not listed
			break
		}
	}
	text := &strings.Builder{}
	text.WriteString("columns:\n")
	for _, c := range columns {
		if c.Categories != nil {
			fmt.Fprintf(text, "  %s: {levels: [%s]}\n", spell.YAML(c.Name), spell.YAML(c.Categories...))
			continue
		}
		least, most := 0.0, brightest
		if !whole.Table.Images() {
			least, most = extent(whole.Table.Find(c.Name))
		}
		if most == least {
			most += max(1, math.Abs(least))
		}
		fmt.Fprintf(text, "  %s: {range: [%v, %v], outside: clamp}\n", spell.YAML(c.Name), least, most)
	}
	return text.String(), nil
}

// extent returns the least and the greatest number of a column that has been read as numbers.
func extent(c *table.Column) (least, most float64) {
	number, _ := c.Numbers()
	least, most = math.Inf(1), math.Inf(-1)
	for g := range c.Groups() {
		if v := number(g.Cell); !math.IsNaN(v) {
			least, most = min(least, v), max(most, v)
		}
	}
	return least, most
}

// withoutPrivacy returns the model that the same shares give in a job that is not private.
func withoutPrivacy(ctx context.Context, cfg Config, data *dealt) (*learner.Model, error) {
	var sites []*learner.Site
	for _, path := range data.shares {
		site, err := learner.Load(path, data.cfg)
		if err != nil {
			return nil, err
		}
		sites = append(sites, site)
	}
	return learner.Together(ctx, sites, cfg.Rounds)
}
