package settings

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/p2pnode/p2pnode/strategy"
)

// Kind is the type of a setting's value.
type Kind int

// The kinds, each with the type of the field that holds it. Where zero is a value
// of its own and not the default, the field is a pointer to that type.
const (
	Int      Kind = iota // int
	Float                // float64
	Bool                 // bool
	Duration             // time.Duration
	Text                 // string
	List                 // []string, whose default is nil and not the empty list
	Strategy             // strategy.Strategy
)

// parse reads a value. Only a list has other than one text.
func (s Setting) parse(texts []string) (value any, err error) {
	if s.Kind == List {
		return append([]string{}, texts...), nil
	}
	if len(texts) != 1 {
		return nil, fmt.Errorf("`%s` is given %d times; give it once", s.Name, len(texts))
	}
	text, remedy := texts[0], ""
	switch s.Kind {
	case Int:
		value, err = strconv.Atoi(text)
		remedy = "give a whole number"
	case Float:
		value, err = strconv.ParseFloat(text, 64)
		remedy = "give a number, such as 0.05"
	case Bool:
		value, err = strconv.ParseBool(text)
		remedy = "give true or false"
	case Duration:
		value, err = time.ParseDuration(text)
		remedy = "give a time, such as 90s or 1h30m"
	case Strategy:
		if value, err = strategy.Parse(text); err != nil {
			return nil, fmt.Errorf("`%s`: %w", s.Name, err)
		}
	default:
		value = text
	}
	if err != nil {
		return nil, fmt.Errorf("`%s` is %.80q; %s", s.Name, text, remedy)
	}
	return value, nil
}

// format is the inverse of parse. Equal values give equal texts.
func format(value any) []string {
	switch v := value.(type) {
	case []string:
		return v
	case strategy.Strategy:
		return []string{v.Name()}
	}
	return []string{fmt.Sprint(value)}
}

// A Check returns what to give instead of a value, or "" if the value will do.
type Check func(value any) (remedy string)

func atLeast[T cmp.Ordered](least T, remedy string) Check {
	return holds(func(v T) bool { return v >= least }, remedy)
}

func atMost[T cmp.Ordered](most T, remedy string) Check {
	return holds(func(v T) bool { return v <= most }, remedy)
}

func between[T cmp.Ordered](least, most T) Check {
	return holds(func(v T) bool { return v >= least && v <= most }, fmt.Sprintf("give %v to %v", least, most))
}

func holds[T any](ok func(T) bool, remedy string) Check {
	return func(value any) string {
		if ok(value.(T)) {
			return ""
		}
		return remedy
	}
}
