//go:build compat

package compat

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	// The lines of --help that start a flag, and the completions that are verbs.
	flagLine = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S)?`)
	verbLine = regexp.MustCompile(`(?m)^([a-z][\w-]*)\t`)
)

// flags lists a verb's flags, and those of the verbs below it.
func (v version) flags(t testing.TB, verb ...string) []string {
	t.Helper()
	name := strings.Join(append([]string{"p2pnode"}, verb...), " ")
	all, help := []string{name}, v.run(t, slices.Concat(verb, []string{"--help"})...)
	for _, match := range flagLine.FindAllStringSubmatch(help, -1) {
		short, long, value := match[1], match[2], ""
		if match[3] != "" {
			value = " VALUE"
		}
		all = append(all, name+" "+long+value)
		if short != "" {
			all = append(all, name+" "+short+" for "+long)
		}
	}
	if strings.Contains(help, name+" [command]") {
		for _, match := range verbLine.FindAllStringSubmatch(v.run(t, slices.Concat([]string{"__complete"}, verb, []string{""})...), -1) {
			all = append(all, v.flags(t, slices.Concat(verb, match[1:])...)...)
		}
	}
	return all
}

func TestNoVerbOrFlagIsGone(t *testing.T) {
	t.Parallel()
	requireKept(t, 200, release.flags(t), current.flags(t))
}
