package testnet

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"

	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/learner/schema"
	"github.com/p2pnode/p2pnode/internal/table"
)

// testShare is the part of the rows that no peer gets, unless the data comes
// with test rows of its own.
const testShare = 0.2

// dealt is a data set as files: one for each peer, and one for the test.
type dealt struct {
	name   string
	shares []string
	sizes  []int
	test   string
	cfg    learner.Config // that reads a share as the whole was read
}

func deal(cfg Config, s split, net *network) (*dealt, error) {
	whole, err := learner.Load(cfg.Data, cfg.Learner)
	if err != nil {
		return nil, err
	}
	agreed, err := schema.Merge(whole.Profile)
	if err != nil {
		return nil, err
	}
	d := &dealt{name: whole.Table.Name, cfg: cfg.Learner}
	// A share by itself might not show what the whole table does.
	d.cfg.Read, d.cfg.Columns.Task, d.cfg.Columns.Ignore = table.Options{}, schema.Regression, nil
	if agreed.Classifies() {
		d.cfg.Columns.Task = schema.Classification
	}
	for _, f := range whole.Findings {
		if f.Role == schema.LeftOut && whole.Table.Find(f.Column) != nil {
			d.cfg.Columns.Ignore = append(d.cfg.Columns.Ignore, f.Column)
		}
	}

	classes, err := byClass(whole.Table, agreed)
	if err != nil {
		return nil, err
	}
	rng := rand.New(rand.NewPCG(cfg.Seed, splitStream))
	for _, rows := range classes {
		rng.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	}
	var ownTest bool
	if d.test, ownTest = table.TestFile(cfg.Data); !ownTest {
		var test []int
		for i, rows := range classes {
			n := int(math.Round(testShare * float64(len(rows))))
			test, classes[i] = append(test, rows[:n]...), rows[n:]
		}
		if len(test) == 0 {
			return nil, fmt.Errorf("%s has too few rows of each class to keep any for the test", d.name)
		}
		slices.Sort(test)
		if d.test, err = whole.Table.Save(net.dir, test); err != nil {
			return nil, err
		}
	}
	shares, err := s.deal(classes, cfg.Peers, rng)
	if err != nil {
		return nil, err
	}
	for i, rows := range shares {
		if err := os.MkdirAll(net.peerDir(i), 0o700); err != nil {
			return nil, err
		}
		path, err := whole.Table.Save(net.peerDir(i), rows)
		if err != nil {
			return nil, err
		}
		d.shares, d.sizes = append(d.shares, path), append(d.sizes, len(rows))
	}
	return d, nil
}

// byClass groups the rows that have a label. The tenths of a quantity, from
// least to greatest, stand in for its classes.
func byClass(t *table.Table, agreed *schema.Schema) ([][]int, error) {
	data, _, err := agreed.Encode(t)
	if err != nil {
		return nil, err
	}
	label := func(row int) float64 { v, _ := data.Label(row); return v }
	var rows []int
	var classes [][]int // in the order of their first rows
	places := map[float64]int{}
	for row := range data.Len() {
		switch v, ok := data.Label(row); {
		case !ok:
		case !agreed.Classifies():
			rows = append(rows, row)
		default:
			if _, seen := places[v]; !seen {
				places[v], classes = len(classes), append(classes, nil)
			}
			classes[places[v]] = append(classes[places[v]], row)
		}
	}
	if agreed.Classifies() {
		return classes, nil
	}
	slices.SortStableFunc(rows, func(a, b int) int { return cmp.Compare(label(a), label(b)) })
	return slices.Collect(slices.Chunk(rows, (len(rows)+9)/10)), nil
}
