package heap

import (
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func TestOnlyTheDefaultBudgetGivesWayWhereNoFileCanBeMade(t *testing.T) {
	defer current.Store(nil)
	for _, chosen := range []bool{false, true} {
		current.Store(&budget{size: 1, dir: filepath.Join(t.TempDir(), "gone"), chosen: chosen})
		block, err := Place(slight)
		if chosen && (err == nil || !strings.Contains(err.Error(), "more `memory`")) || !chosen && len(block.Data) != slight {
			t.Errorf("with chosen = %v there are %d bytes, and %v", chosen, len(block.Data), err)
		}
	}
}

func TestTheWaitForSpaceIsForFilesThatAreDoneWith(t *testing.T) {
	defer current.Store(nil)
	current.Store(&budget{size: 1, dir: t.TempDir(), chosen: true})
	blocks := make([]Block, 8)
	for i := range blocks {
		if blocks[i], _ = Place(slight); !blocks[i].InFile() {
			t.Fatal("a block is in no file")
		}
	}
	clear(blocks[1:])
	runtime.GC()
	awaitFreeing()
	mapped := 0
	for range mappings.Range {
		mapped++
	}
	if mapped != 1 {
		t.Errorf("%d files are mapped, and 1 is in use", mapped)
	}
	runtime.KeepAlive(blocks)
	clear(blocks)
	runtime.GC()
	awaitFreeing()
}
