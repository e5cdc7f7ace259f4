package schema

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/p2pnode/p2pnode/internal/table"
	"github.com/p2pnode/p2pnode/internal/table/codebook"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const whyRanges = "a private job cannot take scales or categories from the rows, which they would tell of"

// withPixels adds the pixels of images to a codebook that has only their label.
func withPixels(book codebook.Codebook, t *table.Table) codebook.Codebook {
	if !t.Images() || len(book) != 1 {
		return book
	}
	book = slices.Clone(book)
	for _, c := range t.Columns {
		if c.Name != table.ImageLabel {
			book = append(book, codebook.Column{Name: c.Name, Range: &[2]float64{0, math.MaxUint8}})
		}
	}
	return book
}

// private describes a table by the study's columns, in a profile that no row changes.
func (d *describer) private() error {
	switch {
	case d.Codebook == nil && d.table.Images():
		return errors.New(whyRanges + `; give a study file that lists the classes, as in "columns: {label: {levels: [0, 1, 2]}}"`)
	case d.Codebook == nil:
		return errors.New(whyRanges + `; give a study file whose columns each have a range or levels, such as "p2pnode study init" drafts`)
	}
	book, err := d.chosen()
	if err != nil {
		return err
	}
	var open []string
	for _, c := range book {
		if c.Levels == nil && (c.Range == nil || c.Range[0] == -codebook.MaxMagnitude || c.Range[1] == codebook.MaxMagnitude) {
			open = append(open, c.Name)
		}
	}
	if open != nil {
		return fmt.Errorf("the study gives %s no levels, and no range with two ends; %s. Add what is known without them, as in {range: [0, 110], outside: clamp}",
			spell.List(open, 20), whyRanges)
	}
	d.Masked, d.MinCount = true, 1
	if err := d.coded(); err != nil {
		return err
	}
	d.profile.Rows = 0
	for _, c := range book {
		if err := d.table.Source(c).CheckCellwise(); err != nil {
			return err
		}
	}
	return nil
}

// ScaleByRange sets the means and scales from the codebook alone.
func (s *Schema) ScaleByRange(images bool) {
	ranges := map[string]*[2]float64{}
	for _, c := range s.Codebook {
		ranges[spell.Key(c.Name)] = c.Range
	}
	center := 0.5
	if images {
		center = 0.25 // most pixels are dark
	}
	set := func(c *Column) {
		if r := ranges[c.Name]; r != nil && len(c.Categories) == 0 {
			c.Mean, c.Scale = r[0]+float64(center*(r[1]-r[0])), (r[1]-r[0])/4
		}
	}
	for i := range s.Features {
		set(&s.Features[i])
	}
	set(&s.Label)
}
