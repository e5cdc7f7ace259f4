package settings

import (
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/strategy"
)

// everyKind has a field for each entry of kinds.
type everyKind struct {
	SomeCount int
	Limit     *int
	Rate      float64
	On        bool
	Pause     time.Duration
	Color     string
	Names     []string
	Rule      strategy.Strategy
}

var kinds = Table{
	{Name: "some-count", Kind: Int, Default: "2", Checks: []Check{atLeast(1, "give more"), atMost(9, "give less")}},
	{Name: "limit", Kind: Int, Agreed: true, Needs: map[string]string{"on": "it limits that"}},
	{Name: "rate", Kind: Float, Agreed: true, Checks: []Check{atLeast(0.1, "give 0.1 or more")}},
	{Name: "on", Kind: Bool, Agreed: true, Excludes: map[string]string{"color": "it has none"}},
	{Name: "pause", Kind: Duration, Default: "90s", Agreed: true},
	{Name: "color", Kind: Text, Default: "red", Words: []string{"red", "green", "blue"}},
	{Name: "names", Kind: List, Agreed: true},
	{Name: "rule", Kind: Strategy, Default: "fedavg", Agreed: true},
}

// parsed takes settings as name=value, with commas between a list's items.
func parsed(given string) (cfg everyKind, err error) {
	for pair := range strings.FieldsSeq(given) {
		name, value, _ := strings.Cut(pair, "=")
		for _, s := range kinds {
			if s.Name == name && err == nil {
				err = s.Set(&cfg, strings.FieldsFunc(value, func(r rune) bool { return r == ',' })...)
			}
		}
	}
	if err == nil {
		err = kinds.Complete(&cfg)
	}
	return cfg, err
}

func TestEveryKindIsReadAndSpelledAgain(t *testing.T) {
	cfg, err := parsed("some-count=3 limit=0 rate=0.50 on=true pause=120s names=a,b rule=MEDIAN")
	median, _ := strategy.Parse("median")
	want := everyKind{3, new(0), 0.5, true, 2 * time.Minute, "red", []string{"a", "b"}, median}
	if err != nil || !reflect.DeepEqual(cfg, want) {
		t.Fatalf("got %+v, %v", cfg, err)
	}
	agreed := map[string]string{"limit": "0", "rate": "0.5", "on": "true", "pause": "2m0s", "names": `["a" "b"]`, "rule": "median"}
	if got := kinds.Agreed(&cfg); !maps.Equal(got, agreed) {
		t.Errorf("trainers would compare %v", got)
	}
}

func TestADefaultIsLeftUnsaidHoweverItIsWritten(t *testing.T) {
	for given, want := range map[string]map[string]string{
		"": {},
		"some-count=0 rate=0 on=false pause=1m30s rule=FedAvg": {},
		"names=": {"names": "[]"},
	} {
		cfg, err := parsed(given)
		if got := kinds.Agreed(&cfg); err != nil || cfg.SomeCount != 2 || !maps.Equal(got, want) {
			t.Errorf("%q gave %+v, %v, %v", given, cfg, got, err)
		}
	}
	if got := kinds.AgreedDefaults(); !maps.Equal(got, map[string]string{"pause": "1m30s", "rule": "fedavg"}) {
		t.Errorf("the defaults are %v", got)
	}
}

func TestAnErrorNamesTheSettingAndTheRemedy(t *testing.T) {
	for given, want := range map[string]string{
		"some-count=many":    "`some-count` is \"many\"; give a whole number",
		"some-count=1,2":     "`some-count` is given 2 times; give it once",
		"some-count=-1":      "`some-count` is -1; give more",
		"some-count=10":      "`some-count` is 10; give less",
		"rate=NaN":           "`rate` is NaN; give 0.1 or more",
		"on=perhaps":         "`on` is \"perhaps\"; give true or false",
		"pause=10":           "`pause` is \"10\"; give a time",
		"color=pink":         "`color` is \"pink\"; give red, green or blue",
		"rule=best":          "`rule`: there is no strategy",
		"limit=0":            "`limit` needs `on`; it limits that",
		"on=true color=blue": "`on` and `color` do not go together; it has none",
	} {
		if _, err := parsed(given); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s gave %v, want %s", given, err, want)
		}
	}
}

func TestTheJobsEntriesNameOnlyEachOther(t *testing.T) {
	names := map[string]bool{}
	for _, s := range Job {
		if names[s.Name] || s.Help == "" {
			t.Errorf("%s is there twice, or has no help", s.Name)
		}
		names[s.Name] = true
	}
	for _, s := range Job {
		for _, others := range []map[string]string{s.Needs, s.Excludes} {
			for other := range others {
				if !names[other] {
					t.Errorf("%s refers to %s, which is no setting", s.Name, other)
				}
			}
		}
	}
}
