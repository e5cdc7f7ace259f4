package api

import (
	"bytes"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/settings"
	"github.com/p2pnode/p2pnode/internal/study"
)

// readSettings reads a JSON body that has a job's settings beside the fields of rest.
func readSettings(w http.ResponseWriter, r *http.Request, rest *sessionRequest) (federation.Config, error) {
	var fields map[string]json.RawMessage
	if err := readJSON(w, r, &fields); err != nil {
		return federation.Config{}, err
	}
	given := url.Values{}
	for key, raw := range fields {
		// Case is ignored, as in the API's other fields.
		at := slices.IndexFunc(settings.Job, func(s settings.Setting) bool { return strings.EqualFold(s.Key(), key) })
		if at < 0 {
			continue
		}
		delete(fields, key)
		if s := settings.Job[at]; string(raw) != "null" {
			var err error
			if given[s.Key()], err = textsOf(s, raw); err != nil {
				return federation.Config{}, err
			}
		}
	}
	others, err := json.Marshal(fields)
	if err == nil {
		err = decodeJSON(bytes.NewReader(others), rest)
	}
	if err != nil {
		return federation.Config{}, err
	}
	return takeSettings(given, rest.Study != nil || rest.StudyBytes != nil)
}

// textsOf spells a JSON value as the setting's parser takes it.
func textsOf(s settings.Setting, raw json.RawMessage) ([]string, error) {
	texts := []string{string(raw)}
	switch s.Kind {
	case settings.Int, settings.Float, settings.Bool:
	case settings.List:
		if json.Unmarshal(raw, &texts) != nil {
			return nil, badRequest("`%s` is %.80q; give a list of strings", s.Name, raw)
		}
	default:
		if json.Unmarshal(raw, &texts[0]) != nil {
			return nil, badRequest("`%s` is %.80q; give a string", s.Name, raw)
		}
	}
	return texts, nil
}

// settings takes a job's settings from the parameters.
func (q *query) settings(job string) federation.Config {
	for _, s := range settings.Job {
		// An empty value alone leaves an empty list, which is not the default.
		if items, ok := q.left[s.Key()]; ok && s.Kind == settings.List {
			q.left[s.Key()] = slices.DeleteFunc(items, func(item string) bool { return item == "" })
		}
	}
	cfg, err := takeSettings(q.left, q.left.Has("study"))
	if err != nil {
		q.fail("%v", err)
	}
	if cfg.Name = job; q.left.Has("study") {
		cfg.Study = []byte(q.text("study"))
		if _, err := parseStudy(cfg.Study); err != nil {
			q.fail("%v", err)
		}
	}
	return cfg
}

// takeSettings removes the settings from given. It checks them too, so that no
// model is uploaded only to be refused.
func takeSettings(given url.Values, withStudy bool) (cfg federation.Config, err error) {
	for _, s := range settings.Job {
		texts, ok := given[s.Key()]
		delete(given, s.Key())
		blank := (s.Kind == settings.Text || s.Kind == settings.Strategy) && slices.Equal(texts, []string{""})
		if !ok || blank {
			continue
		}
		if err := s.Set(&cfg, texts...); err != nil {
			return cfg, badRequest("%v", err)
		}
	}
	peers := cfg.Peers
	cfg.Secure = cfg.Secure || cfg.Epsilon != 0
	if err := settings.Job.Complete(&cfg); err != nil {
		return cfg, badRequest("%v", err)
	}
	if withStudy || cfg.Secure {
		cfg.Peers = peers // the federation has another default
	}
	return cfg, nil
}

func parseStudy(content []byte) (*study.Study, error) {
	s, err := study.Parse(content)
	if err != nil {
		return nil, badRequest("`study`: %v", err)
	}
	return s, nil
}

// settingsQuery spells a Config as [query.settings] reads it. It leaves defaults
// out, so that an older peer refuses only a setting that is used.
func settingsQuery(cfg federation.Config) url.Values {
	q := url.Values{}
	for _, s := range settings.Job {
		if texts, set := s.Get(&cfg); set && len(texts) == 0 {
			q.Set(s.Key(), "")
		} else if set {
			q[s.Key()] = texts
		}
	}
	if cfg.Study != nil {
		q.Set("study", string(cfg.Study))
	}
	if cfg.Study != nil || cfg.Secure {
		q.Set("peers", strconv.Itoa(cfg.Peers)) // its default is then another
	}
	return q
}
