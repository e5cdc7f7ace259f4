package main

import (
	"path"
	"slices"

	"github.com/spf13/pflag"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/study"
	"github.com/p2pnode/p2pnode/weights"
)

// leastSecure is the fewest trainers of a secure job.
const leastSecure = 3

// jobFlags name a job, and give it a flag for each entry of settings.Job.
type jobFlags struct {
	name, initFile, studyFile string
	set                       *pflag.FlagSet
	// study is nil without --study, and until readStudy or config.
	study *study.Study
}

func (f *jobFlags) add(fs *pflag.FlagSet) {
	f.set = fs
	fs.StringVar(&f.name, "job", "", "the job's `NAME`; a name that has run before is resumed")
	fs.StringVar(&f.studyFile, "study", "", "the study `FILE`, the same at every site, which names the job and its sites")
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

// readStudy reads the file once, since it may be a pipe.
func (f *jobFlags) readStudy() (err error) {
	switch {
	case f.study != nil || !f.set.Lookup("study").Changed:
	case f.studyFile == "":
		return usagef("--study is empty; name a file, or leave the flag out")
	default:
		if f.study, err = study.Read(f.studyFile); err != nil {
			return usageError{err}
		}
	}
	return nil
}

// jobName is empty unless --job or the study file gives one.
func (f *jobFlags) jobName() string {
	if f.study != nil && f.study.Name != "" && !f.set.Lookup("job").Changed {
		return f.study.Name
	}
	return f.name
}

// config gives what the flags say, and else the study file. Name is that of jobName.
func (f *jobFlags) config() (federation.Config, error) {
	if err := f.readStudy(); err != nil {
		return federation.Config{}, err
	}
	c := federation.Config{Name: f.jobName(), Init: f.initFile != ""}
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
		// At its default, the table would take the flag for one that was left out.
		if why, needed := s.Needs["epsilon"]; needed && flag.Changed && !f.set.Lookup("epsilon").Changed {
			return c, usagef("--%s needs --epsilon; %s", s.Name, why)
		}
	}
	if c.Secure = c.Secure || c.Epsilon != 0; c.Secure && !f.set.Lookup("peers").Changed {
		c.Peers = max(c.Peers, leastSecure)
	}
	if s := f.study; s != nil {
		if c.Study, c.Sites = []byte(s.Text), s.Sites; s.Size > 0 && !f.set.Lookup("peers").Changed {
			c.Peers = s.Size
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
