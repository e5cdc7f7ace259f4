package audit

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/codec"
	"github.com/p2pnode/p2pnode/internal/egress"
	"github.com/p2pnode/p2pnode/internal/jobnote"
	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
	"github.com/p2pnode/p2pnode/weights"
)

var stride = flag.Int("stride", 97, "change every so manyth byte of each manifest")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func model(size int, v float32) *weights.Model {
	return &weights.Model{
		Tensors:  map[string]weights.Tensor{"w": weights.Of(slices.Repeat([]float32{v}, size)), "steps": weights.Of([]int64{1, 2})},
		Metadata: map[string]string{"about": "hearts"},
	}
}

type site struct {
	*node.Node
	*federation.Job
}

// study is a job whose sites reach each other through a hub.
type study struct {
	t     *testing.T
	hub   *node.Node
	sites []*site
	cfg   federation.Config
	size  int
}

func start(t *testing.T, sites, size int, secure bool) *study {
	s := &study{t: t, hub: nettest.Start(t, node.Config{Static: true}), size: size}
	s.cfg = federation.Config{Name: "heart", Secure: secure, Sites: map[string]peer.ID{}}
	must(t, federation.Serve(s.hub))
	for i := range sites {
		n := nettest.Start(t, node.Config{Static: true, Dir: t.TempDir()})
		must(t, federation.Serve(n))
		nettest.Connect(t, n, s.hub)
		s.sites, s.cfg.Sites[fmt.Sprint("site", i)] = append(s.sites, &site{Node: n}), n.ID()
	}
	s.each(func(p *site) (err error) {
		p.Job, err = federation.Join(nettest.Context(t), p.Node, s.cfg, model(size, 0))
		return err
	})
	return s
}

func (s *study) each(do func(*site) error) {
	s.t.Helper()
	var all errgroup.Group
	for _, p := range s.sites {
		all.Go(func() error { return do(p) })
	}
	must(s.t, all.Wait())
}

// train has the first site sit out the second round.
func (s *study) train(rounds int) {
	s.each(func(p *site) (err error) {
		for err == nil && p.Round() < rounds {
			samples := int64(5)
			if p == s.sites[0] && p.Round() == 1 {
				samples = 0
			}
			_, err = p.Average(nettest.Context(s.t), model(s.size, float32(p.Round()+1)), samples, federation.Metrics(map[string]float64{"loss": 0.25}))
		}
		return err
	})
}

func (s *study) stop() { s.each(func(p *site) error { return errors.Join(p.Leave(), p.Close()) }) }

func run(t *testing.T, dir string, m *weights.Model) *Report {
	t.Helper()
	r, err := Run(dir, "heart", m)
	must(t, err)
	return r
}

func TestTheRecordSaysWhatLeftAndAgreesWithTheTransport(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("secure=", secure), func(t *testing.T) {
			t.Parallel()
			s, ctx := start(t, 4, 250_000, secure), nettest.Context(t)
			if secure {
				jobnote.Set(s.sites[1].Node, "heart", jobnote.Note{Epsilon: 1})
			}
			s.train(3)
			s.each(func(p *site) error {
				_, err := p.Sum(ctx, map[string]weights.Tensor{"events": weights.Of(make([]int64, 20_000))}, federation.EverySite())
				return err
			})
			if _, _, err := federation.Model(ctx, s.hub, "heart"); (err != nil) != secure {
				t.Fatalf("the hub's download: %v", err)
			}
			s.stop()

			seen := map[egress.What]bool{}
			for i, p := range s.sites {
				r, counted := run(t, p.Dir(), nil), float64(p.Stats().BytesSent)
				t.Logf("site %d: %d bytes in the audit, and %.0f at the transport", i, r.SentBytes, counted)
				if share := float64(r.SentBytes) / counted; share < 0.95 || share > 1 || float64(r.TransportBytes) < 0.99*counted {
					t.Errorf("the audit has %d bytes and says that the transport had %d, which counted %.0f", r.SentBytes, r.TransportBytes, counted)
				}
				if !r.OK || len(r.Caveats) > 0 || r.Chain.Signed != 4 {
					t.Errorf("the faults are %q, the caveats %q, and the chain %+v", r.Faults, r.Caveats, r.Chain)
				}
				for _, e := range r.Entries {
					seen[e.What] = true
					hidden := e.What == egress.Update || e.What == egress.Scales || e.What == egress.Numbers
					streamed := e.What == egress.Update || e.What == egress.Result || e.What == egress.Model && !secure
					switch {
					case hidden && (e.Protection == egress.Masked) != secure,
						hidden && e.Noised != (secure && i == 1),
						e.What == egress.Integers && (e.Protection != egress.Clear || e.Bytes > 16),
						e.What == egress.Total && (e.Protection == egress.Encrypted) != secure,
						e.What == egress.Offer && strings.Contains(e.Detail, "0.25") == secure,
						streamed && e.To != s.hub.ID(), e.Unfinished, e.Time.IsZero():
						t.Errorf("site %d has the entry %+v", i, e)
					}
				}
			}
			for what, want := range map[egress.What]bool{
				egress.Update: true, egress.Offer: true, egress.Numbers: true, egress.Result: true, egress.Total: true, egress.Manifests: true,
				egress.Model: !secure, egress.Scales: secure, egress.Integers: secure, egress.Shares: secure,
			} {
				if seen[what] != want {
					t.Errorf("whether any site sent %q: %v", what, seen[what])
				}
			}
		})
	}
}

// spoiled runs an audit while a file has other content, or with nil is gone.
func spoiled(t *testing.T, dir, path string, data []byte) *Report {
	t.Helper()
	whole, err := os.ReadFile(path)
	must(t, err)
	defer func() { must(t, os.WriteFile(path, whole, 0o600)) }()
	if must(t, os.Remove(path)); data != nil {
		must(t, os.WriteFile(path, data, 0o600))
	}
	return run(t, dir, nil)
}

func wantFault(t *testing.T, r *Report, pattern string) {
	t.Helper()
	if r.OK || len(r.Faults) != 1 || !regexp.MustCompile(pattern).MatchString(r.Faults[0]) {
		t.Fatalf("the faults are %q, want one with %q", r.Faults, pattern)
	}
}

func only(t *testing.T, pattern ...string) string {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(pattern...))
	if len(paths) != 1 {
		t.Fatalf("%q matches %q", pattern, paths)
	}
	return paths[0]
}

func TestAChangeToAnyManifestFailsTheAuditAndNamesItsRound(t *testing.T) {
	for _, secure := range []bool{false, true} {
		t.Run(fmt.Sprint("secure=", secure), func(t *testing.T) {
			t.Parallel()
			s := start(t, 4, 1, secure)
			s.train(4)
			s.stop()
			dir := s.sites[0].Dir()
			paths, _ := filepath.Glob(filepath.Join(dir, "jobs", "*", "*.manifest"))
			if len(paths) < 5 || !run(t, dir, nil).OK {
				t.Fatalf("the folder has %q", paths)
			}
			changes := 0
			for _, path := range paths {
				whole, err := os.ReadFile(path)
				must(t, err)
				var m struct {
					Round   int       `cbor:"4,keyasint"`
					Sealing codec.Raw `cbor:"15,keyasint"`
				}
				must(t, codec.Unmarshal(whole, &m))
				for at := m.Round % *stride; at < len(whole); at, changes = at+*stride, changes+1 {
					data := slices.Clone(whole)
					data[at] ^= 1
					wantFault(t, spoiled(t, dir, path, data), fmt.Sprintf("manifest of round %d has been changed", m.Round))
				}
				if m.Sealing == nil {
					wantFault(t, spoiled(t, dir, path, nil), fmt.Sprintf("manifest of round %d is missing", m.Round))
				}
			}
			t.Logf("%d changes to %d manifests", changes, len(paths))
			wantFault(t, spoiled(t, dir, only(t, dir, "jobs", "*", "*.spec"), []byte("other")), "settings")
			wantFault(t, spoiled(t, dir, only(t, dir, "jobs", "*", "state"), []byte("other")), "which rounds count")
		})
	}
}

func TestSignaturesAndTheRecordCannotBeTakenAway(t *testing.T) {
	t.Parallel()
	s := start(t, 3, 1, false)
	dir := s.sites[1].Dir()
	s.train(1)
	nettest.Eventually(t, "a running peer has stored its signatures", func() bool { return run(t, dir, nil).Chain.Signed == 2 })
	signatures, record := only(t, dir, "jobs", "*", "signatures"), only(t, dir, "sent", "*.log")
	earlier, err := os.ReadFile(signatures)
	must(t, err)
	state := only(t, dir, "jobs", "*", "state")
	earlierState, err := os.ReadFile(state)
	must(t, err)
	s.train(3)
	s.stop()

	wantFault(t, spoiled(t, dir, signatures, nil), "signatures of rounds 0 to 3 have been removed")
	wantFault(t, spoiled(t, dir, signatures, earlier), "signatures of rounds 2 to 3 have been removed")
	wantFault(t, spoiled(t, dir, signatures, earlier[:len(earlier)-70]), "file of signatures has been changed")
	another, err := os.ReadFile(only(t, s.sites[2].Dir(), "jobs", "*", "signatures"))
	must(t, err)
	wantFault(t, spoiled(t, dir, signatures, another), "file of signatures has been changed")
	wantFault(t, spoiled(t, dir, record, nil), "the record has been removed")
	wantFault(t, spoiled(t, dir, record, []byte{}), "the record has been removed")
	wantFault(t, spoiled(t, dir, state, earlierState), "lost rounds 2 to 3")
	must(t, os.Remove(record))
	wantFault(t, spoiled(t, dir, signatures, nil), "signatures of rounds 0 to 3 have been removed")

	// A peer that starts without them signs anew, and asks the others once they are back.
	must(t, os.Remove(signatures))
	n := nettest.Start(t, node.Config{Static: true, Dir: dir})
	must(t, federation.Serve(n))
	nettest.Eventually(t, "the rounds are called unsigned", func() bool {
		u := run(t, dir, nil).Chain.Unsigned
		return len(u) == 3 && u[0].Cause == "stored_before" && u[0].LastRound == 1 && len(u[0].Sites) == 2 && len(u[1].Sites) == 1
	})
	back := nettest.Start(t, node.Config{Static: true, Dir: s.sites[2].Dir()})
	must(t, federation.Serve(back))
	nettest.Connect(t, back, n)
	nettest.Eventually(t, "all signatures have come through one other site", func() bool { return run(t, dir, nil).Chain.Signed == 4 })
}

func TestEverySiteOfManyHasEverySignature(t *testing.T) {
	t.Parallel()
	s := start(t, 7, 1, false)
	s.train(3)
	for _, p := range s.sites {
		nettest.Eventually(t, "all rounds are signed", func() bool { return run(t, p.Dir(), nil).Chain.Signed == 4 })
	}
}

func TestAModelIsTheResultOnlyAsTheJobMadeIt(t *testing.T) {
	t.Parallel()
	s, ctx := start(t, 3, 1, false), nettest.Context(t)
	s.train(1)
	must(t, s.sites[0].Keep(ctx, 1))
	s.train(3)
	var files []*weights.Model
	for _, p := range s.sites {
		history, err := federation.History(ctx, p.Node, "heart")
		must(t, err)
		if files = append(files, WithContributors(p.Model(), history, s.cfg.Sites, 3)); files[len(files)-1].Hash() != files[0].Hash() {
			t.Error("the sites' files differ")
		}
	}
	s.stop()
	dir, named := s.sites[0].Dir(), files[0].Metadata[layout.ContributorsKey]
	if want := fmt.Sprintf(`{"name":"site0","id":"%s","rounds":2}`, s.sites[0].ID()); !strings.Contains(named, want) {
		t.Errorf("the metadata is %s, and lacks %s", named, want)
	}
	for m, round := range map[*weights.Model]int{files[0]: 3, model(1, 3): 3, model(1, 1): 1} {
		if r := run(t, dir, m); !r.OK || *r.ModelRound != round || r.Chain.Contributors[0].Rounds != 2 || r.Chain.Contributors[1].Rounds != 3 {
			t.Errorf("of round %d's model, the report is %+v", round, r)
		}
	}
	wantFault(t, run(t, dir, model(1, 2)), "weights of round 2, and the job went on to round 3")
	wantFault(t, run(t, dir, model(1, 3.0001)), "of no round")
	files[1].Metadata["about"] = "lungs"
	wantFault(t, run(t, dir, files[1]), "not the job's metadata")
	files[2].Metadata[layout.ContributorsKey] = strings.Replace(named, `"rounds":2`, `"rounds":3`, 1)
	wantFault(t, run(t, dir, files[2]), "other contributors")

	// A job that starts from the file does not pass for having had those contributors.
	next, err := federation.Join(ctx, s.hub, federation.Config{Name: "next", Peers: 1, Init: true}, files[0])
	if must(t, err); next.Model().Hash() != model(1, 3).Hash() {
		t.Errorf("the next job has the metadata %v", next.Model().Metadata)
	}
}
