package main

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/settings"
)

// completionTimeout keeps a frozen peer from freezing the shell.
const completionTimeout = 2 * time.Second

// flagWords are the values of the flags that take one of a few. Those of a
// job's settings are in their table.
var flagWords = map[string][]string{
	"log-format": {"text", "json"},
	"log-level":  {"debug", "info", "warn", "error"},
	"task":       {"classification", "regression"},
	"decimal":    {"point", "comma"},
	"topology":   {"full", "ring", "line", "star", "random"},
	"split":      {"iid", "dirichlet:0.5", "labels:2"},
}

// A source asks a running peer for the words that fit, given those before.
type source func(ctx context.Context, c *api.Client, cmd *cobra.Command, args []string) []string

// addCompletions has the shell offer files only where a file is meant.
func addCompletions(root *cobra.Command) {
	flagSources := map[string]source{"job": jobNames, "role": roleNames}
	argSources := map[string]source{"forget": first(jobNames), "disconnect": first(neighborIDs), "send": first(commandNames), "call": callWords}
	takeFiles := []string{"average", "keygen", "predict"}
	words := maps.Clone(flagWords)
	for _, s := range settings.Job {
		words[s.Name] = s.Words
	}

	eachCommand(root, func(cmd *cobra.Command) {
		if ask := argSources[cmd.Name()]; ask != nil {
			cmd.ValidArgsFunction = fromPeer(ask)
		} else if !slices.Contains(takeFiles, cmd.Name()) {
			cmd.ValidArgsFunction = cobra.NoFileCompletions
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			complete := cobra.FixedCompletions(words[f.Name], cobra.ShellCompDirectiveNoFileComp)
			switch file, folder := takesPath(f); {
			case file:
				return
			case folder && cmd.HasParent():
				complete = peerFolders
			case folder:
				complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
			case flagSources[f.Name] != nil:
				complete = fromPeer(flagSources[f.Name])
			}
			_ = cmd.RegisterFlagCompletionFunc(f.Name, complete) // fails only for a flag that has one
		})
	})

	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	completion.Short = "Print the script that gives a shell completion"
	completion.Example = `  source <(p2pnode completion bash)
  p2pnode completion fish > ~/.config/fish/completions/p2pnode.fish`
}

// fromPeer offers nothing where no peer answers: a shell has no place for errors.
func fromPeer(ask source) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		_ = fillFlags(cmd)
		dir, _ := cmd.Flags().GetString("dir")
		c, err := findPeer(ctx, dir)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		words := slices.DeleteFunc(ask(ctx, c, cmd, args), func(word string) bool { return !isInert(word) })
		slices.Sort(words)
		return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
	}
}

// isInert reports whether a word means nothing special to a shell. Other peers
// choose these words, and some shells insert a completion unquoted.
func isInert(word string) bool {
	return word != "" && word[0] != '-' && word[0] != ':' && printable(word) == word &&
		!strings.ContainsAny(word, " \"'`$\\!&|;<>(){}[]*?#~%^=")
}

// peerFolders offers the folders of the running peers, and else any folder.
func peerFolders(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	running, _ := runningPeers(ctx)
	maps.DeleteFunc(running, func(dir string, _ dialed) bool { return !strings.HasPrefix(dir, typed) })
	if len(running) == 0 {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return slices.Sorted(maps.Keys(running)), cobra.ShellCompDirectiveNoFileComp
}

// first is for a verb's first argument.
func first(ask source) source {
	return func(ctx context.Context, c *api.Client, cmd *cobra.Command, args []string) []string {
		if len(args) > 0 {
			return nil
		}
		return ask(ctx, c, cmd, args)
	}
}

func jobNames(ctx context.Context, c *api.Client, _ *cobra.Command, _ []string) (names []string) {
	jobs, _ := c.Jobs(ctx)
	for _, job := range jobs {
		names = append(names, job.Job)
	}
	return names
}

// ofOthers gathers words from each of the other members.
func ofOthers(words func(api.Member) []string) source {
	return func(ctx context.Context, c *api.Client, _ *cobra.Command, _ []string) (all []string) {
		members, _ := c.Members(ctx)
		for _, m := range members {
			if !m.Self {
				all = append(all, words(m)...)
			}
		}
		return all
	}
}

var (
	memberIDs   = ofOthers(func(m api.Member) []string { return []string{m.ID.String()} })
	roleNames   = ofOthers(func(m api.Member) []string { return []string{m.Role} })
	neighborIDs = ofOthers(func(m api.Member) []string {
		if !m.Neighbor {
			return nil
		}
		return []string{m.ID.String()}
	})
	commandNames = ofOthers(func(m api.Member) []string {
		return slices.DeleteFunc(m.Commands, func(name string) bool { return strings.HasPrefix(name, "p2pnode/") })
	})
)

func callWords(ctx context.Context, c *api.Client, cmd *cobra.Command, args []string) []string {
	switch {
	case cmd.Flags().Changed("all") || cmd.Flags().Changed("role"):
		return first(commandNames)(ctx, c, cmd, args)
	case len(args) == 0:
		return memberIDs(ctx, c, cmd, args)
	default:
		return first(commandNames)(ctx, c, cmd, args[1:])
	}
}
