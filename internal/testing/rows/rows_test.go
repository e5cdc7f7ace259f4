// Package rows checks the layering that docs/architecture.md describes.
package rows

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/p2pnode/p2pnode/"

// A path stands for the packages below it too.
var rows = [][]string{
	0: {
		"commands", "weights", "strategy", "internal/codec", "internal/disk", "internal/errno", "internal/heap", "internal/layout", "internal/lazy",
		"internal/joining", "internal/mean", "internal/receipt", "internal/secure", "internal/settings", "internal/table", "internal/treesum", "internal/wire",
		"internal/names", "internal/privacy", "internal/study", "internal/jobnote", "internal/shards",
	},
	1: {"neighbors", "gossip", "internal/admission", "internal/consortium", "internal/link", "internal/peerdir", "internal/transport", "internal/tunnel"},
	2: {"node", "internal/doctor"},
	3: {"federation", "internal/handover", "internal/egress", "internal/stored", "cluster", "rpc"},
	4: {"edge", "internal/hub", "internal/audit", "internal/analysis", "internal/api", "internal/learner"},
	5: {"cmd", "testnet", "examples", "bench", "internal/testing"},
}

func rowOf(path string) int {
	return slices.IndexFunc(rows, func(row []string) bool {
		return slices.ContainsFunc(row, func(p string) bool { return strings.HasPrefix(path+"/", module+p+"/") })
	})
}

func TestNoPackageImportsFromARowAboveItsOwn(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil || len(out) == 0 {
		t.Fatalf("go list: %v", err)
	}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(line)
		own := rowOf(paths[0])
		if own < 0 {
			t.Errorf("%s is in no row; add it to one", paths[0])
			continue
		}
		for _, path := range paths[1:] {
			if row := rowOf(path); row > own {
				t.Errorf("%s, in row %d, imports %s from row %d; lower layers must work without the higher ones", paths[0], own, path, row)
			}
		}
	}
}
