package egress

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func update(bytes int64) Item { return Item{What: Update, Protection: Masked, Bytes: bytes} }

func total(c *Contents) (bytes int64) {
	for _, e := range c.Entries {
		bytes += e.Bytes
	}
	return bytes
}

// write has one process add lines to a record, and end as a killed one does.
func write(t *testing.T, dir string, lines ...line) *file {
	f := &file{dir: filepath.Join(dir, folder), job: "j"}
	if err := f.append(lines, func(text string) { t.Error(text) }); err != nil || f.rest() != nil {
		t.Fatal(err)
	}
	return f
}

func TestOnlyJobsThatWereOpenedAreRecorded(t *testing.T) {
	n := nettest.Start(t, node.Config{Dir: t.TempDir(), Name: "bern"})
	l := Of(n)
	l.OpenWithin("../j/columns", "../j")
	l.Open("../j/columns")
	l.Job("../j/columns").Begin(3, update(0))(update(7))
	l.Job("../j").Control(5)
	l.Job("other").Sent(1, update(100))
	_ = n.Close()

	c := must(Read(n.Dir(), "../j"))
	if len(c.Entries) != 2 || total(c) != 12 || c.Entries[0].Round != 3 || len(c.Gaps)+len(c.Damage) > 0 || c.Names[n.ID()] != "bern" {
		t.Errorf("the record is %+v", c)
	}
	if jobs := Jobs(n.Dir()); !slices.Equal(jobs, []string{"../j"}) {
		t.Errorf("the jobs are %q", jobs)
	}
}

func TestAKilledProcessLeavesAGapAndNoDamage(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	f := write(t, dir, line{Time: now, Begins: 1, Items: []Item{update(0)}}, line{Time: now, Items: []Item{update(9)}})
	path := pathOf(f.dir, "j", current)
	if err := os.Truncate(path, f.size-10); err != nil {
		t.Fatal(err)
	}
	// The next process numbers its transfers afresh.
	write(t, dir, line{Time: now, Begins: 1, Items: []Item{update(0)}}, line{Time: now, Ends: 1, Items: []Item{update(4)}}, line{Time: now, Event: stopped})
	c := must(Read(dir, "j"))
	if len(c.Entries) != 2 || !c.Entries[0].Unfinished || c.Entries[1].Unfinished || total(c) != 4 || len(c.Gaps) != 1 || len(c.Damage) > 0 {
		t.Errorf("the record is %+v", c)
	}
}

func TestALineThatIsChangedOrRemovedShows(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	f := write(t, dir, line{Time: now, Items: []Item{update(111)}}, line{Time: now, Items: []Item{update(222)}}, line{Time: now, Event: stopped})
	path := pathOf(f.dir, "j", current)
	whole := must(os.ReadFile(path))
	rows := bytes.SplitAfter(whole, []byte("\n"))
	for name, data := range map[string][]byte{
		"changed": bytes.Replace(whole, []byte(":222"), []byte(":122"), 1),
		"removed": slices.Concat(slices.Delete(slices.Clone(rows), 2, 3)...),
	} {
		_ = os.WriteFile(path, data, 0o600)
		if c := must(Read(dir, "j")); len(c.Damage) != 1 {
			t.Errorf("with a line %s, the damage is %q", name, c.Damage)
		}
	}
}

func TestOldLinesStayAsTotals(t *testing.T) {
	dir, start := t.TempDir(), time.Now().Truncate(time.Second)
	f := write(t, dir, line{Time: start, Items: []Item{update(1)}})
	for i := range 5 {
		f.size = maxFile
		f.open = must(os.OpenFile(pathOf(f.dir, "j", current), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600))
		lines := []line{{Time: start.Add(time.Duration(i+1) * time.Second), Round: i + 1, OnWire: 20, Items: []Item{update(10)}}}
		if err := f.append(lines, func(text string) { t.Error(text) }); err != nil {
			t.Fatal(err)
		}
	}
	c := must(Read(dir, "j"))
	first := c.Entries[0]
	if len(c.Entries) != 2 || total(c) != 51 || c.OnWire != 100 || !first.Since.Equal(start) || first.Round != 4 || len(c.Damage) > 0 {
		t.Errorf("the record is %+v", c)
	}
}

func TestALaterFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	f := write(t, dir, line{})
	f.sum = 0
	if err := f.append([]line{{Format: format + 1}}, nil); err != nil || f.rest() != nil {
		t.Fatal(err)
	}
	if _, err := Read(dir, "j"); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
