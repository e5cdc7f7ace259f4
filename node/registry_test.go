package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/commands"
)

func moody(_ context.Context, m commands.Message) ([]byte, error) {
	return []byte("fine"), []error{nil, io.EOF}[m.Round]
}

func TestTheRegistryRunsAndCounts(t *testing.T) {
	var r registry
	if err := r.register(commands.Func("moody", moody)); err != nil {
		t.Fatal(err)
	}
	run := func(round int) ([]byte, error) {
		return r.find("moody").run(t.Context(), commands.Message{Command: "moody", Round: round})
	}
	if reply, err := run(0); string(reply) != "fine" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
	if reply, err := run(1); reply != nil || !errors.Is(err, commands.ErrFailed) || !errors.Is(err, io.EOF) {
		t.Errorf("a failure gave %q, %v", reply, err)
	}
	if _, err := run(2); !errors.Is(err, commands.ErrPanicked) || strings.Contains(err.Error(), "\n") || !strings.Contains(fmt.Sprintf("%+v", err), "node.moody") {
		t.Errorf("a panic gave %+v", err)
	}
	if got := r.counts()["moody"]; got != (commands.Counts{Executed: 3, Failed: 2}) {
		t.Errorf("counted %+v", got)
	}
	r.unregister("moody")
	if _, err := run(0); !errors.Is(err, commands.ErrUnknown) {
		t.Errorf("a removed command gave %v", err)
	}
}

func TestTheRegistryChecksNames(t *testing.T) {
	var r registry
	for _, name := range []string{"", "a\tb", "\xff", strings.Repeat("x", 129), "b", "größe", "a"} {
		_ = r.register(commands.Func(name, moody))
	}
	if err := r.register(commands.Func("nothing", nil)); err == nil {
		t.Error("registered a nil handler")
	}
	if err := r.register(commands.Func("a", moody)); !errors.Is(err, commands.ErrExists) {
		t.Errorf("a second a gave %v", err)
	}
	if got := r.names(); !slices.Equal(got, []string{"a", "b", "größe"}) {
		t.Errorf("registered %q", got)
	}
	for i := range 2000 {
		_ = r.register(commands.Func(fmt.Sprint(i), moody))
	}
	if got := len(r.names()); got != 1024 {
		t.Errorf("holds %d commands", got)
	}
}
