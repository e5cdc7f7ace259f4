package learner

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/egress"
)

const (
	// studyCommand returns what a site's study file means, as gzipped JSON.
	studyCommand = "p2pnode/study"
	// studySetting has the digest of that in a notice, so that sites with other
	// files are not counted.
	studySetting = "study"
	placesShown  = 3
)

func (j *joiner) meaning() map[string]string {
	if j.site.cfg.Study == nil {
		return nil
	}
	return j.site.cfg.Study.Meaning
}

func (j *joiner) serveStudy() error {
	if len(j.meaning()) == 0 {
		return nil
	}
	data, err := json.Marshal(j.meaning())
	if err != nil {
		return err
	}
	j.own.Settings[studySetting] = digest(data)
	return j.answer(studyCommand, egress.Study, data)
}

// difference says how the settings of other sites, which are alike, differ from this one's.
func (j *joiner) difference(ctx context.Context, others []notice) string {
	if len(others) == 0 {
		return ""
	}
	mine, theirs, who := j.own.Settings, others[0].Settings, j.show(others)
	for _, name := range []string{epsilonSetting, secureSetting, studySetting, scaledSetting} {
		if mine[name] == "" && theirs[name] != "" {
			return fmt.Sprintf("`%s` is given at %s, and not here", name, who)
		} else if mine[name] != "" && theirs[name] == "" {
			return fmt.Sprintf("`%s` is given here, and not at %s", name, who)
		}
	}
	if mine[studySetting] != theirs[studySetting] {
		return j.studyDifference(ctx, others[0], who)
	}
	if names := differing(mine, theirs); len(names) > 0 {
		if _, known := mine[names[0]]; known {
			return fmt.Sprintf("`%s` is %q here and %.60q at %s", names[0], mine[names[0]], theirs[names[0]], who)
		}
	}
	return "there are settings that this peer does not know at " + who
}

func (j *joiner) studyDifference(ctx context.Context, other notice, who string) string {
	theirs := j.studies[other.Settings[studySetting]]
	if theirs == nil {
		ctx, cancel := context.WithTimeout(ctx, newsDelay)
		defer cancel()
		data, err := j.node.Call(ctx, other.from, commands.Message{Command: studyCommand})
		if err == nil {
			data, err = inflate(data)
		}
		if err != nil || json.Unmarshal(data, &theirs) != nil {
			return "the study file is not the same here as at " + who
		}
		j.studies = map[string]map[string]string{other.Settings[studySetting]: theirs}
	}
	show := func(value string) string {
		if value == "" {
			return "not set"
		}
		return fmt.Sprintf("%.60q", value)
	}
	places := differing(j.meaning(), theirs)
	var said []string
	for _, place := range places[:min(len(places), placesShown)] {
		said = append(said, fmt.Sprintf("%.80q is %s here and %s there", place, show(j.meaning()[place]), show(theirs[place])))
	}
	if more := len(places) - len(said); more > 0 {
		said = append(said, fmt.Sprintf("%d more places differ", more))
	}
	return "the study file differs at " + who + ": " + strings.Join(said, "; ")
}

// differing lists, sorted, the keys that do not have one value in both.
func differing(a, b map[string]string) []string {
	all := maps.Clone(a)
	maps.Copy(all, b)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(all)), func(key string) bool { return a[key] == b[key] })
}
