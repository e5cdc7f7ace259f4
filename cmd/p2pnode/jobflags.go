package main

import (
	"path"
	"slices"

	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/weights"
)

// jobFlags name a job, and give it a flag for each entry of settings.Job.
type jobFlags struct {
	name, initFile string
	set            *pflag.FlagSet
}

func (f *jobFlags) add(fs *pflag.FlagSet) {
	f.set = fs
	fs.StringVar(&f.name, "job", "", "the job's `NAME`; a name that has run before is resumed")
	for _, s := range settings.Job {
		if s.Name != "rounds" {
			addSetting(fs, s)
			continue
		}
		s.Default = "20" // a peer that trains has no loop of the user's to end it
		addSetting(fs, s)
		fs.StringVar(&f.initFile, "init", "", "start from the weights in the safetensors `FILE`")
	}
}

func addSetting(fs *pflag.FlagSet, s settings.Setting) {
	help := spellFlags(s.Help, isJobSetting)
	switch s.Kind {
	case settings.Int:
		fs.Int(s.Name, 0, help)
	case settings.Float:
		fs.Float64(s.Name, 0, help)
	case settings.Bool:
		fs.Bool(s.Name, false, help)
	case settings.Duration:
		fs.Duration(s.Name, 0, help)
	case settings.List:
		fs.StringSlice(s.Name, nil, help)
	default:
		fs.String(s.Name, "", help)
	}
	if s.Default != "" {
		redefine(fs, s.Name, s.Default, help)
	}
}

func isJobSetting(name string) bool {
	return slices.ContainsFunc(settings.Job, func(s settings.Setting) bool { return s.Name == name })
}

// redefine gives a flag another default and another help.
func redefine(fs *pflag.FlagSet, name, value, usage string) {
	flag := fs.Lookup(name)
	if err := flag.Value.Set(value); err != nil {
		panic(err)
	}
	flag.DefValue, flag.Usage = flag.Value.String(), usage
}

// config leaves Name empty if --job was not given.
func (f *jobFlags) config() (federation.Config, error) {
	c := federation.Config{Name: f.name, Init: f.initFile != ""}
	for _, s := range settings.Job {
		flag := f.set.Lookup(s.Name)
		// The zero of a flag that was left out is not a value: --max-staleness 0 is.
		if !flag.Changed && slices.Contains([]string{"0", "0s", "false", "", "[]"}, flag.DefValue) {
			continue
		}
		texts := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			texts = list.GetSlice()
		}
		if err := s.Set(&c, texts...); err != nil {
			return c, usageError{err}
		}
	}
	if err := settings.Job.Check(&c); err != nil {
		return c, usageError{err}
	}
	// The federation can tell only once it has the model, and the sites have come.
	for _, glob := range c.Buffers {
		if _, err := path.Match(glob, ""); err != nil {
			return c, usagef("--buffers is %q, which is no pattern; close each [ with a ]", glob)
		}
	}
	return c, nil
}

// initial reads the --init file. Without that flag it returns nil.
func (f *jobFlags) initial() (*weights.Model, error) {
	if f.initFile == "" {
		return nil, nil
	}
	return weights.ReadFile(f.initFile)
}
