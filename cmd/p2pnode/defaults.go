package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// originAnnotation says where a flag that was not typed got its value.
const originAnnotation = "origin"

// fillFlags gives each flag that was not typed the value of its variable, or
// else the one in the config file.
func fillFlags(cmd *cobra.Command) error {
	if err := flagsFromEnv(cmd.Flags()); err != nil {
		return err
	}
	path, _ := cmd.Flags().GetString(configFlag)
	if path == "" {
		if cmd.Flags().Changed(configFlag) {
			return usagef("--config is empty; name a file, or leave the flag out")
		}
		return nil
	}
	return flagsFromFile(cmd, path)
}

// flagsFromEnv reads a repeatable flag's variable as a list, separated by commas.
func flagsFromEnv(fs *pflag.FlagSet) (err error) {
	fs.VisitAll(func(f *pflag.Flag) {
		name := "P2PNODE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		values := []string{os.Getenv(name)}
		if err != nil || f.Changed || values[0] == "" || f.Name == "help" || f.Name == "version" {
			return
		}
		if f.Value.Type() == "stringArray" {
			values = strings.Split(values[0], ",")
		}
		for i := range values {
			values[i] = strings.TrimSpace(values[i])
		}
		err = setFlag(fs, f, name, values)
	})
	return err
}

// kinds words the types of flag whose values can be wrong.
var kinds = map[string]string{
	"bool":     "true or false",
	"int":      "a whole number",
	"int64":    "a whole number",
	"uint64":   "a whole number, 0 or more",
	"float64":  "a number, such as 0.05",
	"intSlice": "whole numbers",
	"duration": "a time, such as 90s or 1h30m",
}

func setFlag(fs *pflag.FlagSet, f *pflag.Flag, origin string, values []string) error {
	for _, value := range values {
		err := fs.Set(f.Name, value)
		if kind, ok := kinds[f.Value.Type()]; ok && err != nil {
			return usagef("%s: %s is %q; give %s", origin, f.Name, value, kind)
		} else if err != nil {
			return usagef("%s: %w", origin, err)
		}
	}
	return fs.SetAnnotation(f.Name, originAnnotation, []string{origin})
}

// withOrigins adds where the flags that an error is about were set, since the
// user will not find them on the command line. An error is about a flag if it
// holds the flag's name, or a value too long to be there by chance.
func withOrigins(message string, fs *pflag.FlagSet) string {
	const telling = 4
	var origins strings.Builder
	fs.Visit(func(f *pflag.Flag) {
		origin := f.Annotations[originAnnotation]
		if origin == nil || f.Name == configFlag {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		named := regexp.MustCompile(`(^|--)` + f.Name + `($|[^\w-])`).MatchString(message)
		for _, value := range values {
			named = named || len(value) >= telling && f.Value.Type() != "bool" && strings.Contains(message, value)
		}
		if named {
			fmt.Fprintf(&origins, "\n--%s is set by %s", f.Name, origin[0])
		}
	})
	return message + origins.String()
}

// takesPath goes by the placeholder in a flag's usage.
func takesPath(f *pflag.Flag) (file, folder bool) {
	placeholder, _ := pflag.UnquoteUsage(f)
	return placeholder == "FILE" || placeholder == "PATH", placeholder == "DIR"
}

// eachCommand visits cmd and all the verbs below it that users can see.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, sub := range cmd.Commands() {
		if !sub.Hidden {
			eachCommand(sub, visit)
		}
	}
}
