package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"

	"github.com/p2pnode/p2pnode/internal/admission"
)

const (
	configFlag = "config"
	maxConfig  = 1 << 20
)

func addConfigFlag(fs *pflag.FlagSet) {
	fs.String(configFlag, "", "take the flags that are neither typed nor in a variable from the YAML `FILE`")
}

// notInherited lists the keys that mean one thing to a peer and another to a
// verb. The verb takes them only from its own section.
var notInherited = map[string][]string{
	"analyze": {"output"},
	"call":    {"role", "timeout"},
	"predict": {"output"},
	"model":   {"output"},
	"average": {"output"},
	"invite":  {"output"},
}

// A setting is one key of a config file.
type setting struct {
	origin string // FILE:LINE
	value  *yaml.Node
}

// flagsFromFile gives cmd's flags that have no value yet the file's. The keys of
// a config file are flags, and sections named for verbs, whose keys come first.
func flagsFromFile(cmd *cobra.Command, path string) error {
	top, err := readConfig(path)
	if err != nil {
		return err
	}
	sections := map[string]map[string]setting{}
	if err := collectSettings(path, top, cmd.Root(), sections); err != nil {
		return err
	}
	verb := cmd
	for verb.HasParent() && verb.Parent().HasParent() {
		verb = verb.Parent()
	}
	settings := sections[cmd.Root().Name()]
	for _, name := range notInherited[verb.Name()] {
		delete(settings, name)
	}
	maps.Copy(settings, sections[verb.Name()])

	for _, name := range slices.Sorted(maps.Keys(settings)) {
		f, s := cmd.Flags().Lookup(name), settings[name]
		if f == nil || f.Changed {
			continue
		}
		values, err := s.values(f, filepath.Dir(path))
		if err != nil {
			return err
		}
		if err := setFlag(cmd.Flags(), f, s.origin, values); err != nil {
			return err
		}
	}
	return nil
}

var yamlError = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// readConfig returns the file's one mapping. The parser takes UTF-8 and UTF-16,
// and any line ending.
func readConfig(path string) (*yaml.Node, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, usagef("cannot read the config file: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxConfig+1))
	if err != nil {
		return nil, usagef("cannot read the config file: %w", err)
	} else if len(data) > maxConfig {
		return nil, usagef("%s is over 1 MiB, so it is no config file; name one with lines such as \"peers: 3\"", path)
	}

	top := &yaml.Node{Kind: yaml.MappingNode}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return top, nil
		} else if err != nil {
			return nil, syntaxError(path, data, err)
		}
		switch content := document.Content[0]; {
		case content.Kind == yaml.MappingNode:
			top.Content = append(top.Content, content.Content...)
		case content.Tag != "!!null":
			return nil, usagef("%s:%d: a config file is YAML; write each flag as \"name: value\", with a space after the colon", path, content.Line)
		}
	}
}

func syntaxError(path string, data []byte, err error) error {
	problem, remedy := err.Error(), `write each flag as "name: value", indent with spaces, and put a value with \, * or ": " in 'single quotes'`
	if match := yamlError.FindStringSubmatch(problem); match != nil {
		problem, path = problem[len(match[0]):], strings.TrimSuffix(path+":"+match[1], ":")
	}
	if strings.Contains(problem, "UTF-") || strings.Contains(problem, "control characters") {
		remedy = "save the file as UTF-8"
	} else if bytes.ContainsRune(data, '\u00a0') {
		remedy = "the file has no-break spaces, as pasted text does; make them plain ones"
	}
	return usagef("%s: %s; %s", path, problem, remedy)
}

// collectSettings checks the keys of every section, whichever verb runs, so
// that a misspelt one shows at once.
func collectSettings(path string, mapping *yaml.Node, owner *cobra.Command, sections map[string]map[string]setting) error {
	if sections[owner.Name()] == nil {
		sections[owner.Name()] = map[string]setting{}
	}
	settings, known := sections[owner.Name()], flagNames(owner)
	for pair := range slices.Chunk(mapping.Content, 2) {
		name := strings.ReplaceAll(strings.TrimPrefix(pair[0].Value, "--"), "_", "-")
		s := setting{fmt.Sprintf("%s:%d", path, pair[0].Line), resolved(pair[1])}
		verb := slices.IndexFunc(owner.Commands(), func(c *cobra.Command) bool { return !owner.HasParent() && c.Name() == name })
		earlier, repeated := settings[name]
		switch isFlag := slices.Contains(known, name); {
		case verb >= 0 && (s.value.Kind == yaml.MappingNode || !isFlag && s.value.Tag == "!!null"):
			if err := collectSettings(path, s.value, owner.Commands()[verb], sections); err != nil {
				return err
			}
		case !isFlag:
			return usagef("%s: %q is not a flag of %s; %s", s.origin, pair[0].Value, owner.CommandPath(), suggestion(name, known, owner))
		case repeated:
			return usagef("%s: %s is already set by %s; keep one, and write several values as a list, [a, b]", s.origin, name, earlier.origin)
		default:
			settings[name] = s
		}
	}
	return nil
}

func resolved(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// flagNames lists the flags of cmd and its verbs that a file may set.
func flagNames(cmd *cobra.Command) (names []string) {
	eachCommand(cmd, func(c *cobra.Command) {
		c.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Name != configFlag && f.Name != "help" && f.Name != "version" {
				names = append(names, f.Name)
			}
		})
	})
	slices.Sort(names)
	return slices.Compact(names)
}

// suggestion borrows the search with which cobra answers a misspelt verb.
func suggestion(name string, known []string, owner *cobra.Command) string {
	lookup := &cobra.Command{}
	for _, flag := range known {
		lookup.AddCommand(&cobra.Command{Use: flag, Run: func(*cobra.Command, []string) {}})
	}
	for lookup.SuggestionsMinimumDistance = range 3 {
		if near := lookup.SuggestionsFor(name); len(near) > 0 && name != "" {
			return "did you mean " + strings.Join(near, " or ") + "?"
		}
	}
	return "its --help lists them"
}

// values spells a setting as it would be typed. It takes the text as written,
// so that a job named 007 or no stays that.
func (s setting) values(f *pflag.Flag, folder string) ([]string, error) {
	items, kind := []*yaml.Node{s.value}, f.Value.Type()
	_, repeatable := f.Value.(pflag.SliceValue)
	listed := repeatable && s.value.Kind == yaml.SequenceNode
	if listed {
		items = s.value.Content
	}
	var values []string
	for _, item := range items {
		item = resolved(item)
		value := item.Value
		file, dir := takesPath(f)
		var truth bool
		switch {
		case item.Kind != yaml.ScalarNode:
			return nil, usagef("%s: %s takes a plain value here, not a list or a section; put one with brackets or \": \" in 'single quotes'", s.origin, f.Name)
		case item.Tag == "!!null" && value == "":
			return nil, usagef("%s: %s has no value; give one, or remove the line", s.origin, f.Name)
		case kind == "bool" && item.Tag != "!!null" && item.Decode(&truth) == nil:
			value = fmt.Sprint(truth)
		case kind == "stringSlice" && listed:
			value = `"` + strings.ReplaceAll(value, `"`, `""`) + `"` // the flag reads CSV
		case (file || dir) && value != "" && !admission.IsInvitation(value):
			value = pathFrom(folder, value)
		}
		values = append(values, value)
	}
	if len(values) == 0 && kind == "stringSlice" {
		return []string{""}, nil
	}
	return values, nil
}

// pathFrom makes a file's paths mean the same from any working folder.
func pathFrom(folder, path string) string {
	if rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if filepath.IsAbs(path) || os.IsPathSeparator(path[0]) {
		return path
	}
	return filepath.Join(folder, path)
}
