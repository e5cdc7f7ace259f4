package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func savedConfig(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "site.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// parsed returns the command that args name, with its flags filled.
func parsed(args ...string) (*cobra.Command, error) {
	cmd, rest, err := newRootCommand().Find(args)
	if err != nil {
		return nil, err
	}
	if err := cmd.ParseFlags(rest); err != nil {
		return nil, err
	}
	return cmd, fillFlags(cmd)
}

func wantFlags(t *testing.T, args []string, want map[string]string) {
	t.Helper()
	cmd, err := parsed(args...)
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range want {
		if got := cmd.Flags().Lookup(name).Value.String(); got != value {
			t.Errorf("%v: --%s is %q, want %q", args, name, got, value)
		}
	}
}

func TestAFlagBeatsAVariableAndThatTheFile(t *testing.T) {
	t.Setenv("P2PNODE_CONFIG", savedConfig(t, "peers: 3\nrounds: 3\nbatch: 3\nbootstrap: [a, b]\n"))
	t.Setenv("P2PNODE_PEERS", "4")
	t.Setenv("P2PNODE_ROUNDS", "4")
	wantFlags(t, []string{"--peers=5", "--bootstrap=c"}, map[string]string{"peers": "5", "rounds": "4", "batch": "3", "bootstrap": "[c]"})
}

func TestAConfigFileIsReadAsWrittenHoweverItWasSaved(t *testing.T) {
	const text = "# Zürich\njob: 007\nrole: no\nlabel: Größe\nstatic: yes\nnetwork_key: study.key\n" +
		"hidden: [8, 4]\nignore:\n  - name, first\n  - id\nwait: 90s\n"
	windows := strings.ReplaceAll(text, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for _, content := range []string{text, windows, "\uFEFF" + windows, utf16} {
		path := savedConfig(t, content)
		wantFlags(t, []string{"--config", path}, map[string]string{
			"job": "007", "role": "no", "label": "Größe", "static": "true", "hidden": "[8,4]", "ignore": `["name, first",id]`, "wait": "1m30s",
			"network-key": filepath.Join(filepath.Dir(path), "study.key"),
		})
	}
	wantFlags(t, []string{"--config", savedConfig(t, "# nothing yet\n")}, map[string]string{"peers": "2"})
}

func TestAVerbTakesItsSectionAndWhatMeansTheSame(t *testing.T) {
	path := savedConfig(t, "dir: /a\njob: study\npeers: 3\nrole: site\noutput: /m\ntestnet:\n  peers: 8\njobs:\n  json: true\n")
	wantFlags(t, []string{"--config", path}, map[string]string{"peers": "3", "json": "false", "output": "/m"})
	wantFlags(t, []string{"testnet", "--config", path}, map[string]string{"peers": "8", "job": "study"})
	wantFlags(t, []string{"call", "--config", path}, map[string]string{"dir": "/a", "role": ""})
	wantFlags(t, []string{"predict", "--config", path}, map[string]string{"output": ""})
	wantFlags(t, []string{"jobs", "forget", "--config", path}, map[string]string{"json": "true"})
}

func TestAFaultInAConfigFileIsNamedWithItsLine(t *testing.T) {
	for content, words := range map[string][]string{
		"job: j\nboostrap: a":            {"site.yaml:2", `"boostrap"`, "did you mean bootstrap"},
		"testnet:\n  listen: a":          {"site.yaml:2", `"listen" is not a flag of p2pnode testnet`},
		"config: other.yaml":             {"site.yaml:1", `"config"`},
		"\n\npeers: many":                {"site.yaml:3", `"many"`, "whole number"},
		"wait: 10":                       {"site.yaml:1", "90s"},
		"static: perhaps":                {"site.yaml:1", "true or false"},
		"job:":                           {"site.yaml:1", "no value"},
		"job: [a, b]":                    {"site.yaml:1", "plain value"},
		"job: a\njob: b":                 {"site.yaml:2", "site.yaml:1"},
		"job: j\npeers:\u00a03\n":        {"site.yaml:2", "no-break"},
		"peers = 3":                      {"site.yaml:1", "name: value"},
		"job: j\ndata: \"C:\\data\"":     {"site.yaml:2", "single quotes"},
		"label: Gr\xf6\xdfe":             {"site.yaml", "UTF-8"},
		strings.Repeat("#", 1<<20):       nil,
		strings.Repeat("#", 1<<20) + "#": {"1 MiB"},
	} {
		if _, err := parsed("--config", savedConfig(t, content)); (err == nil) != (words == nil) {
			t.Errorf("%.40q: %v", content, err)
		} else if err != nil {
			wantWords(t, err.Error(), words...)
		}
	}
	// These are refused only when they are used.
	for _, line := range []string{"peers: 0", "log-level: loud", "bootstrap: nonsense", "strategy: best"} {
		p := proctest.Spawn(t, "--config", savedConfig(t, "job: j\n"+line))
		wantExit(t, p, 2, "site.yaml:2")
	}
	wantExit(t, proctest.Spawn(t, "--config", "absent.yaml"), 2, "absent.yaml")
}

func TestOneFileServesAPeerAndItsVerbs(t *testing.T) {
	path := savedConfig(t, "dir: peer\nrole: from-the-file\n")
	proctest.Start(t) // so that a verb has to be told which
	proctest.Spawn(t, "--config", path).Await("--bootstrap")
	wantWords(t, proctest.Run(t, "status", "--config", path), "from-the-file", filepath.Join(filepath.Dir(path), "peer"))
}
