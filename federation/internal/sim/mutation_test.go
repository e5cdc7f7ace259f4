//go:build mutation

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// A mutation puts one fault into one file. The tests must then fail with words that
// match caught. Unless others are named, those are the seeds.
type mutation struct {
	name, file, right, wrong, caught string
	pkg, tests                       string
	// secure keeps the seeds to secure jobs.
	secure bool
}

const (
	inEngine = "federation/internal/engine/"
	inRound  = "federation/internal/round/"
	inStore  = "federation/internal/store/"
)

// apply is the start of the function that follows termOf.
const apply = `
// Apply masks the part of a vector that starts at byte at. It takes data for
// little-endian integers of width bytes, which is 4 or a multiple of 8, and lets each
// wrap around. It is safe for concurrent use.
func (m Mask) Apply(data []byte, at, width int) {
`

var mutations = []mutation{
	{
		name: "a job is deleted for elapsed time", file: inEngine + "leave.go",
		right:  "if e.idleTicks < patience && !e.machine.Superfluous() || e.closing || e.needed() {",
		wrong:  "if last := e.ledger.began; last == 0 || e.Host.Now()-last < 6*e.Timing.Stall || patience < 0 || e.closing {",
		caught: "has deleted its job",
	}, {
		name: "a result counts as delivered once it is ready", file: inEngine + "delivery.go",
		right: "!c.Receipt || c.Kind == Join {", wrong: "true {",
		caught: "count the same update|is not exact|too old or of another history",
	}, {
		name: "a restart forgets the offers of a call that was cut short", file: inEngine + "delivery.go",
		right: "if !d.lasting {", wrong: "if true {",
		caught: "count the same update|is told that its update was included",
	}, {
		name: "the longer history always wins", file: inRound + "fork.go",
		right: "if s.Confirmed.ID != o.Confirmed.ID {", wrong: "if false {",
		tests: "Scenarios/09", caught: "A warns: the network was split",
	}, {
		name: "who loses rounds is not told", file: inEngine + "follow.go",
		right: "r.Forked = e.machine.Lost() ||", wrong: "r.Forked =",
		caught: "and is not told",
	}, {
		name: "a crash says goodbye", file: inEngine + "leave.go",
		right: "e.dismiss(ErrClosed)\n\t\te.machine.Halt()", wrong: "e.dismiss(ErrClosed)\n\t\te.machine.Leave()",
		tests: "Scenarios/05", caught: "says goodbye",
	}, {
		name: "the hub keeps nothing", file: inRound + "machine.go",
		right: "m.keepForMissed()", wrong: "",
		tests: "Scenarios/11", caught: "H commits m1",
	}, {
		name: "a refusal stays with the refused", file: inRound + "members.go",
		right: "m.noteRefusal(s)", wrong: "",
		tests: "Scenarios/12", caught: "A warns: B was refused",
	}, {
		name: "the votes do not say what is committed", file: inStore + "open.go",
		right: "committed, v.Synced, []codec.Hash{v.Pledge.Head, v.Pledge.Parent})", wrong: "committed)",
		tests: "Scenarios/14", caught: "goes back to round 1",
	}, {
		name: "a vote is not synced", file: inStore + "votes.go",
		right: "f.last.Pledge.covers(next.Pledge, c.History.Head().Voted())", wrong: "true",
		caught: "has forgotten|gone back on a promise|has two models",
	}, {
		name: "a vote is sent before it is saved", file: inEngine + "engine.go",
		right: "e.save(acts)", wrong: "if acts.Announce != nil {\ne.Host.Announce(acts.Announce)\n}\ne.save(acts)",
		caught: "has forgotten|gone back on a promise|back in the term",
	}, {
		name: "a peer that has lost a vote counts", file: inRound + "count.go",
		right: "case s.Amnesia:", wrong: "case false:",
		tests: "Scenarios/06", caught: "has two models",
	}, {
		name: "a sync that failed counts", file: inStore + "sync.go",
		right: "if err != nil {\n\t\ts.unsynced = true", wrong: "if false {\n\t\ts.unsynced = true",
		pkg: "./" + inStore, tests: "NothingIsDeleted", caught: "the last safe model is there: false|after a sync that gave <nil>",
	}, {
		name: "a second sync of the same pages is trusted", file: inStore + "sync.go",
		right: "if failed {", wrong: "if failed && false {",
		pkg: "./" + inStore, tests: "SyncFailed", caught: "the second trusted the same file",
	}, {
		name: "what a killed process left counts as synced", file: inStore + "open.go",
		right: "head.ID(), s.inherited(c.History)", wrong: "head.ID(), s.current",
		pkg: "./" + inStore, tests: "NothingIsDeleted", caught: "after a restart",
	}, {
		name: "the folder's own name is not synced", file: inStore + "sync.go",
		right: "if placed {", wrong: "if placed || true {",
		caught: "has forgotten|gone back on a promise",
	}, {
		name: "a ballot is taken to have one value", file: inRound + "recover.go",
		right: "if len(values) == 1 || m.head == nil {", wrong: "if true {",
		tests: "Scenarios/10", caught: "has two models",
	}, {
		name: "memory is set aside for what a header claims", file: "weights/safetensors.go",
		right: "err == nil && !stored {", wrong: "false {",
		pkg: "./weights", tests: "MemoryFollows", caught: "--- FAIL: TestMemoryFollows",
	}, {
		name: "a file ignores the umask", file: "internal/disk/disk.go",
		right: "if keep {\n\t\terr = f.Chmod", wrong: "if true {\n\t\terr = f.Chmod",
		pkg: "./weights", tests: "Umask", caught: "--- FAIL: TestWriteFileFollowsTheUmask",
	}, {
		name: "half is a quorum", file: "federation/internal/quorum/quorum.go",
		right: "return of/2 + 1", wrong: "return (of + 1) / 2",
		caught: "has two models",
	}, {
		name: "a chosen model is not adopted", file: inRound + "lead.go",
		right: "case !best.Value.IsZero():", wrong: "case false:",
		tests: "Scenarios/03", caught: "has two models",
	}, {
		name: "a round takes more than it selects", file: inRound + "method.go",
		right: "f.offers = f.offers[:min(k, len(f.offers))]", wrong: "f.offers = filter(trainers, m.offered)",
		caught: "the job selects",
	}, {
		name: "a child's part is weighed wrongly", file: "internal/treesum/part.go",
		right: "float64(of.Samples) / float64(p.Total.Samples)", wrong: "float64(of.Samples) / float64(p.Total.Samples+1)",
		caught: "is not exact",
	}, {
		name: "a peer that is too old carries", file: inRound + "level.go",
		right: "m.levels[p] < m.method.Needs", wrong: "false",
		caught: "too old for the job",
	}, {
		name: "the seal is taken out", file: "internal/secure/mask.go",
		right:  "	return term{stream.NewKey([16]byte(derive(secret, 16, purpose, context...))), subtract}\n}\n" + apply,
		wrong:  "	if purpose == \"seal\" {\nreturn term{}\n}\nreturn term{stream.NewKey([16]byte(derive(secret, 16, purpose, context...))), subtract}\n}\n" + apply + "all := m\nm = nil\nfor _, t := range all {\nif t.key != nil {\nm = append(m, t)\n}\n}\n",
		secure: true, caught: "hold the keys to two sums",
	}, {
		name: "half of the holders open a sum", file: "internal/secure/mask.go",
		right: "len(a.Holders)/2 + 1", wrong: "max(len(a.Holders)/2, 2)",
		secure: true, caught: "hold the keys to two sums",
	}, {
		name: "shares are given for a sum that is not chosen", file: inRound + "vote.go",
		right: "case !chosen:", wrong: "case !chosen && m.accepted.Sealing == nil:",
		tests: "Scenarios/15", caught: "A gives|hold the keys to two sums",
	}, {
		name: "a sum that cannot be opened is chosen", file: inRound + "vote.go",
		right: "m.retract()", wrong: "false",
		tests: "Scenarios/16", caught: "never came",
	}, {
		name: "a seat that has lost its disk counts as given up", file: inRound + "members.go",
		right: "s.Key == seat.Key && (", wrong: "(",
		tests: "Scenarios/17", caught: "has two models|fewer than a majority of the seats",
	}, {
		name: "an update is offered again after its record is lost", file: inEngine + "average.go",
		right: ", c.mayHaveCounted():", wrong: ":",
		secure: true, caught: "count the same update|is told that its update was included",
	}, {
		name: "a sum is opened on the base of an earlier round", file: inEngine + "open.go",
		right: "c.base.ID() == t.head.ID() && ", wrong: "",
		secure: true, caught: "is not exact|has two models",
	}, {
		name: "a history that came in the clear is taken for a secure job's", file: inEngine + "copy.go",
		right: "m.Secure() != sp.Mode.Secure() || ", wrong: "",
		pkg: "./federation", tests: "MadeUpHistory", caught: "has joined",
	}, {
		name: "a sealed sum is not synced before the vote", file: inStore + "votes.go",
		right: "err := s.pledgeBlobs(c.Record)", wrong: "err := error(nil)",
		secure: true, caught: "has lost its vote in a secure job",
	},
}

// Each case builds the tests against a copy of one file, which takes a while.
func TestEachFaultIsFoundWhenItIsPutBack(t *testing.T) {
	root, _ := filepath.Abs("../../..")
	for _, m := range mutations {
		t.Run(m.name, func(t *testing.T) {
			path := filepath.Join(root, m.file)
			source, err := os.ReadFile(path)
			if err != nil || strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s no longer has %q once: %v", m.file, m.right, err)
			}
			broken, overlay := filepath.Join(t.TempDir(), "broken.go"), filepath.Join(t.TempDir(), "overlay.json")
			replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: broken}})
			for name, data := range map[string]string{broken: strings.Replace(string(source), m.right, m.wrong, 1), overlay: string(replace)} {
				if err := os.WriteFile(name, []byte(data), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			args := []string{"test", "-vet=off", "-overlay", overlay}
			switch {
			case m.pkg != "":
				args = append(args, m.pkg, "-run", m.tests)
			case m.tests != "":
				args = append(args, "./federation/internal/sim", "-run", m.tests)
			default:
				args = append(args, "./federation/internal/sim", "-run", "TestSeeds", "-seeds", "5000", "-secure="+strconv.FormatBool(m.secure))
			}
			cmd := exec.CommandContext(t.Context(), "go", args...)
			cmd.Dir = root
			out, err := cmd.CombinedOutput()
			found := regexp.MustCompile(".*(" + m.caught + ").*").Find(out)
			if err == nil || found == nil {
				t.Fatalf("want a failure with %q, got:\n%s", m.caught, out)
			}
			t.Logf("%s", strings.TrimSpace(string(found)))
		})
	}
}
