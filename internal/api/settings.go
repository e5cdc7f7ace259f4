package api

import (
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/strategy"
)

// settings are the job flags. A session takes them as JSON, and a single round
// as parameters of the same names.
type settings struct {
	Peers        int      `json:"peers"`
	MinPeers     int      `json:"min_peers"`
	Rounds       int      `json:"rounds"`
	Wait         Duration `json:"wait"`
	Timeout      Duration `json:"timeout"`
	Strategy     string   `json:"strategy"`
	Buffers      []string `json:"buffers"`
	Compress     string   `json:"compress"`
	Buffer       int      `json:"buffer"`
	MaxStaleness *int     `json:"max_staleness"`
	Select       int      `json:"select"`
}

func (s settings) config(job string) (cfg federation.Config, err error) {
	cfg = federation.Config{
		Name:         job,
		Peers:        s.Peers,
		MinPeers:     s.MinPeers,
		Rounds:       s.Rounds,
		Wait:         time.Duration(s.Wait),
		Timeout:      time.Duration(s.Timeout),
		Buffers:      s.Buffers,
		Compress:     s.Compress,
		Buffer:       s.Buffer,
		MaxStaleness: s.MaxStaleness,
		Select:       s.Select,
	}
	if s.Strategy == "" {
		return cfg, nil
	}
	if cfg.Strategy, err = strategy.Parse(s.Strategy); err != nil {
		return cfg, badRequest("%v", err)
	}
	return cfg, nil
}

func (q *query) settings() settings {
	s := settings{
		Peers:    q.int("peers"),
		MinPeers: q.int("min_peers"),
		Rounds:   q.int("rounds"),
		Wait:     Duration(q.duration("wait")),
		Timeout:  Duration(q.duration("timeout")),
		Strategy: q.text("strategy"),
		Compress: q.text("compress"),
		Buffer:   q.int("buffer"),
		Select:   q.int("select"),
	}
	if q.left.Has("max_staleness") {
		s.MaxStaleness = new(q.int("max_staleness"))
	}
	// An empty value alone leaves an empty list, which is not the default's nil.
	s.Buffers = slices.DeleteFunc(q.left["buffers"], func(glob string) bool { return glob == "" })
	q.left.Del("buffers")
	return s
}

// settingsQuery spells a Config as [query.settings] reads it.
func settingsQuery(cfg federation.Config) url.Values {
	q := url.Values{}
	for name, value := range map[string]any{
		"peers":     cfg.Peers,
		"min_peers": cfg.MinPeers,
		"rounds":    cfg.Rounds,
		"wait":      cfg.Wait,
		"timeout":   cfg.Timeout,
		"compress":  cfg.Compress,
		"buffer":    cfg.Buffer,
		"select":    cfg.Select,
	} {
		q.Set(name, fmt.Sprint(value))
	}
	if cfg.Strategy != nil {
		q.Set("strategy", cfg.Strategy.Name())
	}
	if cfg.MaxStaleness != nil {
		q.Set("max_staleness", fmt.Sprint(*cfg.MaxStaleness))
	}
	if cfg.Buffers != nil {
		q["buffers"] = append([]string{""}, cfg.Buffers...)
	}
	return q
}
