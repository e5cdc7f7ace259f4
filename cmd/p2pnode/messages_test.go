package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/rs/zerolog"

	"github.com/p2pnode/p2pnode/commands"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
	"github.com/p2pnode/p2pnode/node"
)

func TestSendReachesAsFarAsItsTTL(t *testing.T) {
	peers := startStatic(t, 4, asLine)
	peers[0].Verb("send", "--ttl", "0", "say", "near").Output()
	peers[0].Verb("send", "--ttl", "1", "say", "further").Output()
	peers[0].Verb("send", "say", "everywhere").Output()
	proctest.Eventually(t, "say has run 0, 3, 2 and 1 times along the line", func() bool {
		var runs []uint64
		for _, p := range peers {
			runs = append(runs, p.Status().Commands["say"].Executed)
		}
		return slices.Equal(runs, []uint64{0, 3, 2, 1})
	})
	peers[3].Await("everywhere")
	wantWords(t, peers[3].Verb("status", "--json").Output(), `"say": {`, `"executed": 1`, `"failed": 0`)
	wantExit(t, peers[0].Verb("send", "sya"), 0, `no other member is known to serve "sya"`)
	wantExit(t, peers[0].Verb("send", "--ttl=-1", "say"), exitUsage, "-1")
}

func TestConnectCallAndDisconnect(t *testing.T) {
	a, b, c := proctest.Start(t, "--static"), proctest.Start(t, "--static"), proctest.Start(t, "--static", "--role", "site")
	watch := a.Verb("watch")
	watch.Await("watching")
	wantExit(t, a.Verb("call", "--all", "ping"), exitFailed, "alone")
	wantExit(t, a.Verb("connect", "localhost:4001"), exitUsage, "/p2p/")
	wantWords(t, a.Verb("connect", b.Addr()).Output(), b.ID.String())
	b.Verb("connect", c.Addr()).Output()
	proctest.Eventually(t, "all meet", func() bool { return len(a.Status().Members) == 3 && len(c.Status().Members) == 3 })
	watch.Await("neighbor_up " + b.ID.String())

	for line := range strings.Lines(a.Verb("peers").Output()) {
		for p, want := range map[*proctest.Peer]string{a: "self -", b: "neighbor -", c: "member site"} {
			if cells := strings.Fields(line); cells[0] == p.ID.String() && strings.Join(cells[1:3], " ") != want {
				t.Errorf("peers shows %q, want %q", line, want)
			}
		}
	}

	tail := func(p *proctest.Peer) string { return p.ID.String()[44:] }
	wantWords(t, a.Verb("call", tail(c), "ping").Output(), "pong")
	if all := decoded[[]api.Reply](t, a.Verb("call", "--json", "--all", "ping").Output()); len(all) != 2 {
		t.Errorf("--all gave %+v", all)
	}
	if sites := decoded[[]api.Reply](t, a.Verb("call", "--json", "--role", "site", "ping").Output()); len(sites) != 1 || sites[0].Peer != c.ID {
		t.Errorf("--role gave %+v", sites)
	}
	wantExit(t, a.Verb("call", b.ID.String(), "nonsense"), exitFailed, "unknown command")
	wantExit(t, a.Verb("call", "--all", "nonsense"), exitFailed, "2 of 2 calls failed")
	wantExit(t, a.Verb("call", "nobody", "ping"), exitFailed, `"nobody"`)

	a.Verb("disconnect", tail(b)).Output()
	watch.Await("neighbor_down " + b.ID.String())
	if got := a.Status().Neighbors; len(got) != 0 {
		t.Errorf("the neighbors are still %v", got)
	}
	_ = watch.Signal(os.Interrupt)
	watch.Output()
}

// hostile clears the screen in two ways, forges a line and reverses the text.
const hostile = "<\x1b[2J\u009b2J\r\n\u202e\U000e0001é>"

func wantHarmless(t *testing.T, what, text string) {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) || !strings.Contains(text, "é>") {
		t.Errorf("%s is %q", what, text)
	}
}

func TestTextFromAPeerCannotDriveTheTerminal(t *testing.T) {
	n := nettest.Start(t, node.Config{})
	if err := n.Register(commands.Func("echo", func(_ context.Context, m commands.Message) ([]byte, error) {
		if len(m.Args) > 0 {
			return nil, errors.New(hostile)
		}
		return []byte(hostile), nil
	})); err != nil {
		t.Fatal(err)
	}
	p := proctest.Start(t, "--bootstrap", n.Addrs()[0].String())
	watch := p.Verb("watch")
	watch.Await("watching")
	proctest.Eventually(t, "they meet", func() bool { return len(p.Status().Members) == 2 && len(n.Members()) == 2 })

	wantHarmless(t, "a reply", p.Verb("call", n.ID().String(), "echo").Output())
	wantHarmless(t, "a group's reply", p.Verb("call", "--all", "echo").Output())
	asJSON := p.Verb("call", "--json", n.ID().String(), "echo").Output()
	wantHarmless(t, "a reply in JSON", asJSON)
	if got := *decoded[api.Reply](t, asJSON).Text; got != hostile {
		t.Errorf("JSON changed the reply to %q", got)
	}
	failed := p.Verb("call", n.ID().String(), "echo", "fail")
	failed.Wait()
	wantHarmless(t, "an error", failed.Stderr())

	if err := errors.Join(
		n.Broadcast(t.Context(), commands.Message{Command: "say", Args: []string{hostile}}),
		n.Emit(t.Context(), "event", []byte(hostile)),
	); err != nil {
		t.Fatal(err)
	}
	p.Await("é>")
	wantHarmless(t, "the log", p.Stderr())
	watch.Await("é>")
	wantHarmless(t, "an event", watch.Stdout())
}

func TestEveryKindOfLogFieldIsHarmless(t *testing.T) {
	var text, asJSON bytes.Buffer
	for _, logger := range []zerolog.Logger{newLogger(textWriter(&text, false)), newLogger(jsonWriter(&asJSON))} {
		logger.Info().Str("s", hostile).Str("del", "\x7f").Err(errors.New(hostile)).Strs("list", []string{hostile}).
			Interface("map", map[string]string{hostile: hostile}).Msg(hostile)
	}
	for _, log := range []string{text.String(), asJSON.String()} {
		wantHarmless(t, "the log", log)
		if strings.Count(log, "\n") != 1 {
			t.Errorf("one entry became several lines: %q", log)
		}
	}
	var entry struct{ Message string }
	if err := json.Unmarshal(asJSON.Bytes(), &entry); err != nil || entry.Message != hostile {
		t.Errorf("the JSON log holds %q, %v", entry.Message, err)
	}
}
