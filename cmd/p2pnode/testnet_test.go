package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/p2pnode/p2pnode/internal/testing/proctest"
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

type trialResult struct {
	Accuracy  float64
	Alone     *float64 `json:"alone_accuracy"`
	BytesSent float64  `json:"bytes_sent"`
	Reached   *struct{ Round int }
	Hashes    []string
}

func runTrial(t *testing.T, args string) (trialResult, string) {
	t.Helper()
	run, _ := startTestnet(t, strings.Fields("--json --alone=false --split iid --peers 4 "+args)...)
	r := decoded[trialResult](t, run.Output())
	if wantOneHash(t, r.Hashes, 4); r.Alone != nil {
		t.Error("the peers were trained alone")
	}
	return r, run.Stderr()
}

func TestAPoisonedPeerRuinsTheMeanButNotTheMedian(t *testing.T) {
	if r, shown := runTrial(t, "--poisoned 1 --rounds 6 --target 0.8"); r.Accuracy > 0.5 || r.Reached != nil {
		t.Errorf("fedavg gave %+v", r)
	} else {
		wantWords(t, shown, "Poisoned: peer 2.", "No round reached 80.0%")
	}
	if r, _ := runTrial(t, "--poisoned 1 --rounds 6 --target 0.8 --strategy median"); r.Accuracy < 0.85 || r.Reached == nil || r.Reached.Round < 1 {
		t.Errorf("median gave %+v", r)
	}
}

// contributorsShown lists the CONTRIBUTORS column of the table of rounds.
func contributorsShown(screen string) (counts []string) {
	for line := range strings.Lines(screen) {
		if cells := strings.Fields(line); len(cells) == 7 && strings.HasSuffix(cells[2], "%") {
			counts = append(counts, cells[3])
		}
	}
	return counts
}

func TestAsynchronousPeersEndWithOneModelThoughOneIsSlow(t *testing.T) {
	r, shown := runTrial(t, "--slow 1 --slowdown 20 --pace 30ms --buffer 2 --max-staleness 4 --rounds 15 --strategy fedavgm:momentum=0.3")
	if counts := contributorsShown(shown); r.Accuracy < 0.85 || len(counts) == 0 || slices.Min(counts) != "2" {
		t.Errorf("got %+v, with contributors %v", r, counts)
	}
}

func TestSelectedPeersTrainForAllAndInt8SavesBytes(t *testing.T) {
	const args = "--select 2 --rounds 8 --prox 0.01 --hidden 512 --epochs 2 --buffers *.bias,none* --compress "
	plain, _ := runTrial(t, args+"none")
	r, shown := runTrial(t, args+"int8")
	if counts := contributorsShown(shown); r.Accuracy < 0.85 || !slices.Equal(counts, slices.Repeat([]string{"2"}, 8)) {
		t.Errorf("got %+v, with contributors %v", r, counts)
	}
	if r.BytesSent == 0 || r.BytesSent > plain.BytesSent*0.6 {
		t.Errorf("int8 sent %v bytes, and none %v", r.BytesSent, plain.BytesSent)
	}
}

func TestTheTestnetRefusesWrongUsage(t *testing.T) {
	for word, args := range map[string][]string{
		"--topology": {"--topology", "torus"}, "--split": {"--split", "dirichlet:0"}, "--peers": {"--peers", "1000"},
		"needs --chaos": {"--duration", "1s"}, "does not apply": {"--chaos", "--min-peers", "1"},
		"0 to 4": {"--slow", "5"}, "needs --slow": {"--slowdown", "2"}, "0.93": {"--target", "93"}, "--prox": {"--prox", "-1"},
		"trimmed-mean": {"--strategy", "best"}, "needs --buffer": {"--max-staleness", "0"}, "int8": {"--compress", "zip"},
		"needs three": {"--secure", "--peers", "2"}, "do not go together": {"--buffer", "2", "--select", "2"}, "--buffers": {"--buffers", "bn[1"},
	} {
		run, _ := startTestnet(t, args...)
		wantExit(t, run, 2, word)
	}
}
