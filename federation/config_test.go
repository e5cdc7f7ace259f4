package federation

import (
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/treesum/pack"
	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/weights"
)

// notSettings lists the fields of Config that the table leaves out, and why.
var notSettings = map[string]string{
	"Name":        "it says which job the settings are for",
	"Init":        "each client has its own way to give the starting weights",
	"Frozen":      "it belongs to the model, and is compared as its layout",
	"Settings":    "it holds the caller's own",
	"Sites":       "other clients take it from the study file",
	"Study":       "it is a file, which each client passes in its own way",
	"BeforeScale": "it is code",
	"AfterScale":  "it is code",
}

func TestEveryFieldOfConfigIsASettingOrListedAsNone(t *testing.T) {
	held := 0
	for field := range reflect.TypeFor[Config]().Fields() {
		inTable := slices.ContainsFunc(settings.Job, func(s settings.Setting) bool { return s.HeldBy(field.Name) })
		if _, listed := notSettings[field.Name]; inTable == listed {
			t.Errorf("Config.%s must be in either settings.Job or notSettings", field.Name)
		}
		if inTable {
			held++
		}
	}
	if held != len(settings.Job) {
		t.Errorf("Config has fields for %d of the %d settings", held, len(settings.Job))
	}
}

func TestEverySettingFitsItsField(t *testing.T) {
	samples := map[settings.Kind]string{
		settings.Int: "7", settings.Float: "0.7", settings.Bool: "true", settings.Duration: "7s",
		settings.Text: "seven", settings.List: "seven", settings.Strategy: "median",
	}
	for _, s := range settings.Job {
		var cfg Config
		err := s.Set(&cfg, samples[s.Kind])
		if got, _ := s.Get(&cfg); err != nil || !slices.Equal(got, []string{samples[s.Kind]}) {
			t.Errorf("%s came back as %q, %v", s.Name, got, err)
		}
		_ = settings.Job.Check(&cfg) // panics if a check is for another type
		for _, word := range s.Words {
			if _, err := pack.Parse(word); err != nil && s.Name == "compress" {
				t.Error(err)
			}
		}
	}
}

func TestAConfigTakesItsDefaultsAndRangesFromTheTable(t *testing.T) {
	if got, err := (Config{Name: "j"}).policy(); err != nil || got.Peers != 2 || got.Wait != time.Hour || got.MinPeers != 0 || got.Last != 0 {
		t.Errorf("the default policy is %+v, %v", got, err)
	}
	if _, err := (Config{Name: "j", Peers: round.MaxPeers}).policy(); err != nil {
		t.Error(err)
	}
	for want, cfg := range map[string]Config{
		"`peers` is 4097":       {Peers: round.MaxPeers + 1},
		"`min-peers` is -1":     {MinPeers: -1},
		"`wait` is -1s":         {Wait: -time.Second},
		"`timeout` is -1s":      {Timeout: -time.Second},
		"`rounds` is -1":        {Rounds: -1},
		"`select` is 4097":      {Select: round.MaxPeers + 1},
		"`max-staleness` is -1": {Buffer: 1, MaxStaleness: new(-1)},
	} {
		cfg.Name = "j"
		if _, err := cfg.policy(); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheReleasedSettingsKeepTheirPlaceInTheMode(t *testing.T) {
	model := &weights.Model{Tensors: map[string]weights.Tensor{"w": weights.Of([]float32{0})}}
	median, _ := strategy.Parse("median")
	for _, cfg := range []Config{
		{},
		{Peers: 3, MinPeers: 1, Rounds: 5, Wait: time.Second, Timeout: time.Second, Select: 2, Strategy: median},
		{Buffer: 2, MaxStaleness: new(0), Compress: "int8", Buffers: []string{"w"}},
	} {
		if m, err := cfg.mode(model); err != nil || m.Others != nil {
			t.Errorf("%+v would differ from a released peer's by %v, %v", cfg, m.Others, err)
		}
	}
}
