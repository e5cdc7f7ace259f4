// Package settings holds the one table of a job's settings, [Job]. The flags and
// their variables and keys, the fields and parameters of the HTTP API, the checks
// on a federation.Config and what trainers compare all derive from it.
//
// The values live in a federation.Config, which this package cannot import, so
// each cfg here is a pointer to a struct whose fields are found by name. What a
// setting does is left to the code that reads its field.
//
// Here and in every other library package, a text for people names a setting in
// backticks, as in "a lower `min-peers` goes on". The command line shows that as
// its flag, and Python as its keyword. Text from users goes in double quotes,
// which both leave alone.
package settings

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Setting describes one setting.
type Setting struct {
	// Name is in lower case, with hyphens between its words.
	Name string
	Kind Kind
	// Default is what a field that is zero stands for, as a user would write it.
	// Without one, zero means that the setting is off. Trainers leave a default
	// unsaid, so a released one cannot change.
	Default string
	// Help is the flag's help, with the placeholder in capitals and backticks.
	Help string
	// Words are values to suggest. A setting of the kind Text that has some takes
	// no other.
	Words []string
	// Checks bound the value of a setting that is not off.
	Checks []Check
	// Nonzero has Set refuse a zero, which would silently stand for the default or for off.
	Nonzero bool
	// Needs and Excludes name the settings that must be set with this one, and
	// those that must not, each with the reason.
	Needs, Excludes map[string]string
	// Agreed says that all of a job's trainers must have the same value.
	Agreed bool
}

// Key is the setting's name in the HTTP API and in Python.
func (s Setting) Key() string { return strings.ReplaceAll(s.Name, "-", "_") }

// HeldBy reports whether the field of this name holds the setting.
func (s Setting) HeldBy(field string) bool {
	return strings.EqualFold(field, strings.ReplaceAll(s.Name, "-", ""))
}

func (s Setting) field(cfg any) reflect.Value {
	return reflect.ValueOf(cfg).Elem().FieldByNameFunc(s.HeldBy)
}

// Set parses a value into cfg: the items of a list, or else one text.
func (s Setting) Set(cfg any, texts ...string) error {
	value, err := s.parse(texts)
	if err != nil {
		return err
	}
	if s.Nonzero && reflect.ValueOf(value).IsZero() {
		return fmt.Errorf("`%s` is 0; %s", s.Name, s.Checks[0](value))
	}
	field := s.field(cfg)
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	field.Set(reflect.ValueOf(value))
	return nil
}

// value is nil for a setting that is off.
func (s Setting) value(cfg any) any {
	field := s.field(cfg)
	if field.IsZero() && s.Default == "" {
		return nil
	}
	if field.Kind() == reflect.Pointer && !field.IsNil() {
		field = field.Elem()
	}
	return field.Interface()
}

// Get is the inverse of Set. It reports false for a setting at its default.
func (s Setting) Get(cfg any) (texts []string, set bool) {
	if s.field(cfg).IsZero() {
		return nil, false
	}
	texts = format(s.value(cfg))
	return texts, s.Default == "" || !slices.Equal(texts, s.defaultTexts())
}

// defaultTexts spells the default as Get would, or is nil if there is none.
func (s Setting) defaultTexts() []string {
	if s.Default == "" {
		return nil
	}
	value, err := s.parse([]string{s.Default})
	if err != nil {
		panic(err) // a fault in the table, which its test finds
	}
	return format(value)
}

func (s Setting) check(cfg any) error {
	value := s.value(cfg)
	if value == nil {
		return nil
	}
	spelled := fmt.Sprint(value)
	if text, ok := value.(string); ok {
		spelled = fmt.Sprintf("%.80q", text)
		if last := len(s.Words) - 1; last >= 0 && !slices.Contains(s.Words, text) {
			return fmt.Errorf("`%s` is %s; give %s or %s", s.Name, spelled, strings.Join(s.Words[:last], ", "), s.Words[last])
		}
	}
	for _, check := range s.Checks {
		if remedy := check(value); remedy != "" {
			return fmt.Errorf("`%s` is %s; %s", s.Name, spelled, remedy)
		}
	}
	return nil
}

// Table lists the settings that one struct holds.
type Table []Setting

// Check refuses a value that is out of range, and settings that do not go
// together. It takes a zero as it stands, for callers whose user typed it.
func (t Table) Check(cfg any) error {
	for _, s := range t {
		if err := s.check(cfg); err != nil {
			return err
		}
	}
	for _, s := range t {
		if _, set := s.Get(cfg); !set {
			continue
		}
		for _, other := range t {
			_, both := other.Get(cfg)
			if why, needed := s.Needs[other.Name]; needed && !both {
				return fmt.Errorf("`%s` needs `%s`; %s", s.Name, other.Name, why)
			}
			if why, excluded := s.Excludes[other.Name]; excluded && both {
				return fmt.Errorf("`%s` and `%s` do not go together; %s", s.Name, other.Name, why)
			}
		}
	}
	return nil
}

// Complete gives the fields that are zero their defaults, and then checks cfg.
func (t Table) Complete(cfg any) error {
	for _, s := range t {
		if s.Default != "" && s.field(cfg).IsZero() {
			if err := s.Set(cfg, s.Default); err != nil {
				return err
			}
		}
	}
	return t.Check(cfg)
}

// Agreed spells the settings of cfg on which trainers must agree, by name. It
// leaves out those at their defaults, so that a new setting changes no job that
// does not use it.
func (t Table) Agreed(cfg any) map[string]string {
	agreed := map[string]string{}
	for _, s := range t {
		if texts, set := s.Get(cfg); set && s.Agreed {
			agreed[s.Name] = s.join(texts)
		}
	}
	return agreed
}

// AgreedDefaults spells what Agreed leaves out, for the settings that have a default.
func (t Table) AgreedDefaults() map[string]string {
	defaults := map[string]string{}
	for _, s := range t {
		if s.Agreed && s.Default != "" {
			defaults[s.Name] = s.join(s.defaultTexts())
		}
	}
	return defaults
}

func (s Setting) join(texts []string) string {
	if s.Kind == List {
		return fmt.Sprintf("%q", texts)
	}
	return texts[0]
}
