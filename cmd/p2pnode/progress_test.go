package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/testing/proctest"
)

func TestTheBarNeverErasesOtherText(t *testing.T) {
	out, err := os.Create(filepath.Join(t.TempDir(), "screen"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	c := &console{out: out}
	c.show("bar 1")
	_, _ = c.Write([]byte("log\n"))
	_, _ = c.beside(out).Write([]byte("half a "))
	c.show("bar 2")
	_, _ = c.beside(out).Write([]byte("result\n"))
	c.show("")
	var rows []string
	for row := range strings.SplitSeq(string(bytesOf(t, out.Name())), "\n") {
		draws := strings.Split(row, eraseLine)
		rows = append(rows, draws[len(draws)-1])
	}
	if got := strings.Join(rows, "|"); got != "log|half a result|" {
		t.Errorf("the screen shows %q", got)
	}
	if got := cutToWidth("a学习b", 4); got != "a学" {
		t.Errorf("four columns hold %q", got)
	}
}

func TestTheRoundsBarTimesOnlyWholeRounds(t *testing.T) {
	var bar roundsBar
	job, start := federation.Status{State: federation.Running, Hash: "h", LastRound: 10}, time.Now()
	job.Waiting = "\x1b[2J 12D3KooWLXoYQXKptivjejw1t8fdcr79qN35cV9eMpK3f4Duiijt"
	for _, step := range []struct {
		second, round int
		want          string
	}{
		{0, 3, `██████░░░░░░░░░░░░░░  30% round 4 of 10; waiting for \x1b[2J Duiijt`},
		{100, 4, "round 5 of 10;"},
		{102, 5, "round 6 of 10, 10s left;"},
		{103, 5, "round 6 of 10, 10s left;"},
	} {
		job.Round = step.round
		wantWords(t, bar.at(job, start.Add(time.Duration(step.second)*time.Second)).onTerminal(), step.want)
	}
}

func TestAPipeGetsPlainLines(t *testing.T) {
	p := proctest.Start(t)
	run := startAverage(t, p, "j", savedModel(t, f32s(1)), 1)
	run.Await("1 of 2")
	if text := run.Stderr() + p.Stderr(); strings.ContainsAny(text, "\r\x1b█░") {
		t.Errorf("a pipe got %q", text)
	}
}
