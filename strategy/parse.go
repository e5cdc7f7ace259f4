package strategy

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// parameter takes values from least up to, but not including, below.
type parameter struct {
	name                string
	value, least, below float64
	remedy              string
}

func positive(name string, value float64) parameter {
	return parameter{name, value, math.SmallestNonzeroFloat64, math.Inf(1), "above 0"}
}

func decay(name string, value float64) parameter {
	return parameter{name, value, 0, 1, "from 0 to below 1"}
}

type recipe struct {
	name       string
	parameters []parameter
	build      func(name named, p []parameter) Strategy
}

func recipes() []recipe {
	withMomentum := func(name string, rate float64, nesterov bool) recipe {
		return recipe{name, []parameter{positive("lr", rate), decay("momentum", 0.9)}, func(n named, p []parameter) Strategy {
			return momentum{n, p[0].value, p[1].value, nesterov}
		}}
	}
	withAdaptation := func(name string, yogi bool) recipe {
		parameters := []parameter{positive("lr", 0.01), decay("beta1", 0.9), decay("beta2", 0.99), positive("tau", 0.001)}
		return recipe{name, parameters, func(n named, p []parameter) Strategy {
			return adaptive{n, p[0].value, p[1].value, p[2].value, p[3].value, yogi}
		}}
	}
	return []recipe{
		{"fedavg", nil, func(n named, _ []parameter) Strategy { return n }},
		withMomentum("fedavgm", 1, false),
		withAdaptation("fedadam", false),
		withAdaptation("fedyogi", true),
		withMomentum("diloco", 0.7, true),
		{"median", nil, func(n named, _ []parameter) Strategy { return trimmed{n, 0.5} }},
		{"trimmed-mean", []parameter{{"trim", 0.2, 0, 0.5, "from 0 to below 0.5"}}, func(n named, p []parameter) Strategy {
			return trimmed{n, p[0].value}
		}},
	}
}

// Names lists the built-in strategies, the default first.
func Names() []string {
	var names []string
	for _, r := range recipes() {
		names = append(names, r.name)
	}
	return names
}

// Parse returns a built-in strategy, given its name and any parameters that
// differ from the defaults, as in "fedadam:lr=0.03,beta1=0.8". The strategy's
// Name spells out all of them.
func Parse(text string) (Strategy, error) {
	name, given, _ := strings.Cut(strings.ToLower(text), ":")
	at := slices.Index(Names(), strings.TrimSpace(name))
	if at < 0 {
		return nil, fmt.Errorf("there is no strategy %.80q; use one of %s", name, strings.Join(Names(), ", "))
	}
	r := recipes()[at]
	for setting := range strings.SplitSeq(given, ",") {
		if strings.TrimSpace(setting) == "" {
			continue
		}
		key, value, _ := strings.Cut(setting, "=")
		i := slices.IndexFunc(r.parameters, func(p parameter) bool { return p.name == strings.TrimSpace(key) })
		if i < 0 {
			return nil, fmt.Errorf("strategy %s has no parameter %.80q; with all that it has, it is written %s", r.name, key, r.spell())
		}
		p := &r.parameters[i]
		v, err := strconv.ParseFloat(strings.TrimSpace(value), 64)
		if valid := err == nil && v >= p.least && v < p.below; !valid {
			return nil, fmt.Errorf("%s of strategy %s is %.80q; give a number %s, as in %s", p.name, r.name, value, p.remedy, r.spell())
		}
		p.value = v
	}
	return r.build(named(r.spell()), r.parameters), nil
}

func (r recipe) spell() string {
	var settings []string
	for _, p := range r.parameters {
		settings = append(settings, p.name+"="+strconv.FormatFloat(p.value, 'g', -1, 64))
	}
	return strings.TrimSuffix(r.name+":"+strings.Join(settings, ","), ":")
}
