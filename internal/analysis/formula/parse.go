package formula

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/internal/lazy"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

const (
	maxTerms = 4096
	maxDepth = 32
)

// A token is a name in backticks, a bare name or number, or any other one character.
var (
	token = lazy.Regexp("`[^`]*`|[\\pL\\pN\\pM_.]+|\\S")
	bare  = lazy.Regexp(`^[\pL\pN\pM_.]+$`)
)

// Parse reads a formula, with or without a left side. find returns the column of a name,
// and dot lists those that "." stands for, which leaves out the outcome's and the offsets'.
//
// It takes + - : * ^ ( ) . 0 1, log(x) and offset(x), and any name in `backticks`.
func Parse(text string, find func(name string) (Variable, error), dot []string) (*Formula, error) {
	p := &parser{tokens: token().FindAllString(text, -1), find: find, dot: dot, f: Formula{Outcome: -1, Intercept: true}}
	if slices.Contains(p.tokens, "~") && !p.take("~") {
		var err error
		if p.f.Outcome, err = p.variable(); err != nil {
			return nil, err
		} else if !p.take("~") {
			return nil, errors.New("the left side must be one column, or its log")
		}
	}
	terms, err := p.sum()
	if err != nil {
		return nil, err
	} else if len(p.tokens) > 0 {
		return nil, p.unexpected()
	}
	for _, t := range terms {
		if p.dotted && len(t) == 1 && p.isOffset(t[0]) && !p.named[t[0]] {
			continue
		} else if slices.Contains(t, p.f.Outcome) {
			return nil, fmt.Errorf("%s is on both sides; remove it from the right", spell.Quote(p.f.Variables[p.f.Outcome].String()))
		}
		p.f.Terms = append(p.f.Terms, t)
	}
	slices.SortStableFunc(p.f.Terms, func(a, b []int) int { return len(a) - len(b) })
	p.dropUnused()
	return &p.f, nil
}

type parser struct {
	tokens []string
	find   func(string) (Variable, error)
	dot    []string
	f      Formula
	depth  int
	dotted bool
	named  map[int]bool // the variables that are terms in so many words
}

func (p *parser) take(token string) bool {
	if len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *parser) unexpected() error {
	if len(p.tokens) == 0 {
		return errors.New("the formula ends too soon; add the missing term or bracket")
	}
	return fmt.Errorf("the formula cannot have %s there; join terms with +, : or *, and put a name with spaces or signs in backticks", spell.Quote(p.tokens[0]))
}

// sum reads terms that are added and taken away.
func (p *parser) sum() (terms [][]int, err error) {
	if p.depth++; p.depth > maxDepth {
		return nil, fmt.Errorf("brackets are nested more than %d deep", maxDepth)
	}
	defer func() { p.depth-- }()
	for minus := p.take("-"); ; {
		switch {
		case p.depth == 1 && p.take("1"):
			p.f.Intercept = !minus
		case p.depth == 1 && p.take("0"):
			p.f.Intercept = minus
		case p.depth == 1 && !minus && p.takeCall("offset"):
			err = p.offset()
		default:
			var more [][]int
			if more, err = p.product(); minus {
				terms = slices.DeleteFunc(terms, func(t []int) bool { return has(more, t) })
			} else if err == nil {
				terms, err = union(terms, more)
			}
		}
		if minus = p.take("-"); err != nil || !minus && !p.take("+") {
			return terms, err
		}
	}
}

func (p *parser) takeCall(function string) bool {
	return len(p.tokens) > 1 && p.tokens[1] == "(" && p.take(function) && p.take("(")
}

func (p *parser) offset() error {
	v, err := p.variable()
	switch {
	case err != nil:
		return err
	case !p.take(")"):
		return p.unexpected()
	case p.f.Variables[v].Levels != nil:
		return fmt.Errorf("the offset %s has levels; give a column of numbers", spell.Quote(p.f.Variables[v].Column))
	case !slices.Contains(p.f.Offsets, v):
		p.f.Offsets = append(p.f.Offsets, v)
	}
	return nil
}

func (p *parser) isOffset(v int) bool {
	return slices.ContainsFunc(p.f.Offsets, func(o int) bool { return p.f.Variables[o].Column == p.f.Variables[v].Column })
}

func (p *parser) product() ([][]int, error) {
	terms, err := p.interaction()
	for err == nil && p.take("*") {
		var right [][]int
		if right, err = p.interaction(); err == nil {
			terms, err = cross(terms, right)
		}
	}
	return terms, err
}

func (p *parser) interaction() ([][]int, error) {
	terms, err := p.power()
	for err == nil && p.take(":") {
		var right [][]int
		if right, err = p.power(); err == nil {
			terms, err = interact(terms, right)
		}
	}
	return terms, err
}

func (p *parser) power() ([][]int, error) {
	base, err := p.atom()
	if err != nil || !p.take("^") {
		return base, err
	} else if len(p.tokens) == 0 {
		return nil, p.unexpected()
	}
	order, err := strconv.Atoi(p.tokens[0])
	if p.tokens = p.tokens[1:]; err != nil || order < 1 || len(base) < 2 {
		return nil, errors.New("^ gives interactions up to an order, as in (a + b + c)^2; for a square, add a column to the files")
	}
	terms := base
	for i := 1; i < min(order, len(base)) && err == nil; i++ {
		terms, err = cross(terms, base)
	}
	return terms, err
}

func (p *parser) atom() (terms [][]int, err error) {
	switch {
	case p.take("("):
		if terms, err = p.sum(); err == nil && !p.take(")") {
			err = p.unexpected()
		}
		return terms, err
	case p.take("."):
		if p.dotted = true; p.dot == nil {
			return nil, errors.New(`"." stands for the study's other columns, and it lists none; add them under columns`)
		}
		for _, name := range p.dot {
			v, err := p.find(name)
			if err != nil {
				return nil, err
			} else if p.f.Outcome < 0 || v.Column != p.f.Variables[p.f.Outcome].Column {
				terms = append(terms, []int{p.place(v)})
			}
		}
		return terms, nil
	}
	v, err := p.variable()
	if p.named == nil {
		p.named = map[int]bool{}
	}
	p.named[v] = true
	return [][]int{{v}}, err
}

func (p *parser) variable() (int, error) {
	log := p.takeCall("log")
	if len(p.tokens) == 0 {
		return 0, p.unexpected()
	}
	name := p.tokens[0]
	if quoted := len(name) > 2 && name[0] == '`'; quoted {
		name = strings.Trim(name, "`")
	} else if !bare().MatchString(name) {
		return 0, p.unexpected()
	}
	if p.tokens = p.tokens[1:]; p.take("(") {
		return 0, fmt.Errorf("%s cannot be called there; a formula has log(x), and offset(x) as a term of its own. A column with levels is a factor, and its first level the reference", spell.Quote(name))
	} else if log && !p.take(")") {
		return 0, p.unexpected()
	}
	v, err := p.find(name)
	if v.Log = log; err == nil && log && v.Levels != nil {
		err = fmt.Errorf("%s has levels, and so no log", spell.Quote(v.Column))
	}
	return p.place(v), err
}

func (p *parser) place(v Variable) int {
	i := slices.IndexFunc(p.f.Variables, func(known Variable) bool { return known.Column == v.Column && known.Log == v.Log })
	if i < 0 {
		i, p.f.Variables = len(p.f.Variables), append(p.f.Variables, v)
	}
	return i
}

// dropUnused forgets the variables that were taken away, whose gaps must cost no rows.
func (p *parser) dropUnused() {
	f, outcome := &p.f, []int{p.f.Outcome}
	lists := append([][]int{outcome, f.Offsets}, f.Terms...)
	used := slices.Compact(slices.Sorted(slices.Values(slices.Concat(lists...))))
	used = slices.DeleteFunc(used, func(v int) bool { return v < 0 })
	for _, list := range lists {
		for i, v := range list {
			list[i] = slices.Index(used, v)
		}
	}
	all := f.Variables
	f.Outcome, f.Variables = outcome[0], nil
	for _, v := range used {
		f.Variables = append(f.Variables, all[v])
	}
}

var errTooLong = fmt.Errorf("the formula has more than %d terms; leave some out", maxTerms)

func has(terms [][]int, term []int) bool {
	return slices.ContainsFunc(terms, func(t []int) bool { return slices.Equal(t, term) })
}

func union(a, b [][]int) ([][]int, error) {
	all := slices.Clone(a)
	for _, t := range b {
		if len(all) > maxTerms {
			return nil, errTooLong
		} else if !has(all, t) {
			all = append(all, t)
		}
	}
	return all, nil
}

func interact(a, b [][]int) ([][]int, error) {
	if len(a)*len(b) > 4*maxTerms {
		return nil, errTooLong
	}
	var all [][]int
	for _, left := range a {
		for _, right := range b {
			all = append(all, slices.Compact(slices.Sorted(slices.Values(slices.Concat(left, right)))))
		}
	}
	return union(nil, all)
}

func cross(a, b [][]int) ([][]int, error) {
	both, err := interact(a, b)
	all, tooLong := union(a, slices.Concat(b, both))
	return all, cmp.Or(err, tooLong)
}
