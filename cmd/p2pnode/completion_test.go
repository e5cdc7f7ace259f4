package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestCompletionOffersWhatFits(t *testing.T) {
	a := proctest.Start(t)
	b := proctest.Start(t, "--bootstrap", a.Addr(), "--role", "site")
	in := savedModel(t, f32s(1))
	for _, job := range []string{"study", "$(date)"} {
		startAverage(t, a, job, in, 1, "--peers=1").Output()
	}
	proctest.Eventually(t, "the peers meet", func() bool { return len(a.Status().Members) == 2 })

	directive := func(d cobra.ShellCompDirective) string { return fmt.Sprint(":", int(d)) }
	files, folders, only := directive(cobra.ShellCompDirectiveDefault), directive(cobra.ShellCompDirectiveFilterDirs), directive(cobra.ShellCompDirectiveNoFileComp)
	for line, want := range map[string][]string{
		"model --dir A --job":        {"study", only},
		"jobs forget --dir A":        {"study", only},
		"call --dir A":               {b.ID.String(), only},
		"call --dir A --role":        {"site", only},
		"call --dir A --all":         {"ping", "say", only},
		"disconnect --dir A":         {b.ID.String(), only},
		"send --dir A say":           {only},
		"history --dir absent --job": {only},
		"status --dir":               {a.Dir, b.Dir, only},
		"testnet --compress":         {"none", "bf16", "int8", only},
		"--peers":                    {only},
		"--dir":                      {folders},
		"--data":                     {files},
		"status --config":            {files},
		"predict":                    {files},
	} {
		args := strings.Fields("__complete " + line)
		if i := slices.Index(args, "A"); i >= 0 {
			args[i] = a.Dir
		}
		if got := strings.Fields(proctest.Run(t, append(args, "")...)); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
	wantWords(t, proctest.Run(t, "__complete", "--strategy", ""), "fedavg\n", "trimmed-mean\n")
}

func TestEveryVerbHasExamplesThatParse(t *testing.T) {
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		if cmd.HasParent() && cmd.Parent().Name() == "completion" {
			return // cobra writes their help
		}
		if !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Example) {
			line, _, _ = strings.Cut(line, "|")
			if words := strings.Fields(line); words[0] == "p2pnode" && cmd.Name() != "completion" {
				example, rest, err := newRootCommand().Find(words[1:])
				if err == nil {
					err = example.ParseFlags(rest)
				}
				if err == nil {
					err = example.ValidateArgs(example.Flags().Args())
				}
				if err != nil {
					t.Errorf("%s: %v", line, err)
				}
			}
		}
	})
}
