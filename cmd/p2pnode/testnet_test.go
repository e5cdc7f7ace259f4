package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/proctest"
)

// startTestnet gives the testnet a temporary folder of its own, and returns it.
func startTestnet(t *testing.T, args ...string) (*proctest.Process, string) {
	cmd, dir := proctest.Command(t, append([]string{"testnet"}, args...)...), t.TempDir()
	cmd.Env = append(cmd.Env, "TMPDIR="+dir)
	return proctest.Launch(t, cmd), dir
}

func wantOneHash(t *testing.T, hashes []string, peers int) {
	t.Helper()
	if len(hashes) != peers || hashes[0] == "" || len(slices.Compact(slices.Clone(hashes))) != 1 {
		t.Errorf("the hashes of %d peers are %q", peers, hashes)
	}
}

func TestTheTestnetLearnsTheDigitsBetterTogether(t *testing.T) {
	run, _ := startTestnet(t, "--json")
	r := decoded[struct {
		Peers, Rounds int
		Accuracy      float64
		Alone         float64 `json:"alone_accuracy"`
		Hashes        []string
	}](t, run.Output())
	if r.Peers != 5 || r.Rounds != 20 || r.Accuracy < 0.93 || r.Alone > r.Accuracy-0.05 || r.Alone < 0.5 {
		t.Errorf("got %+v", r)
	}
	wantOneHash(t, r.Hashes, 5)
	var shown int
	for line := range strings.Lines(run.Stderr()) {
		if cells := strings.Fields(line); len(cells) == 7 && strings.HasSuffix(cells[2], "%") && cells[3] == "5" {
			shown++
		}
	}
	if shown != 20 {
		t.Errorf("%d rounds were shown with 5 contributors", shown)
	}
}

func TestTheTestnetRegressesOnATableInALine(t *testing.T) {
	data := savedBytes(t, []byte(inEurope(siteTable(0)+strings.SplitN(siteTable(1), "\n", 2)[1])))
	run, _ := startTestnet(t, "--json", "--data", data, "--label", "dose", "--peers", "3", "--topology", "line", "--split", "labels:4", "--rounds", "5", "--hidden", "8,4")
	r := decoded[struct {
		RMSE   float64
		Alone  float64 `json:"alone_rmse"`
		Hashes []string
	}](t, run.Output())
	if wantOneHash(t, r.Hashes, 3); r.RMSE <= 0 || r.RMSE >= r.Alone {
		t.Errorf("got %+v", r)
	}
}

func TestTheTestnetRefusesWrongUsage(t *testing.T) {
	for word, args := range map[string][]string{
		"--topology": {"--topology", "torus"}, "--split": {"--split", "dirichlet:0"}, "--peers": {"--peers", "1000"},
		"needs --chaos": {"--duration", "1s"}, "does not apply": {"--chaos", "--min-peers", "1"},
	} {
		run, _ := startTestnet(t, args...)
		wantExit(t, run, 2, word)
	}
}
