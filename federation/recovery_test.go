package federation

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func inDirs(dirs []string) tweak {
	return func(i int, cfg *node.Config, _ *environment) { cfg.Dir = dirs[i] }
}

func damage(t *testing.T, dir, name string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "jobs", "*", name))
	data, err := os.ReadFile(paths[0])
	if err != nil {
		t.Fatal(err)
	}
	data[len(data)-1] ^= 1
	if err := os.WriteFile(paths[0], data, 0o600); err != nil {
		t.Fatal(err)
	}
}

// twoRounds leaves a finished job of two different models in three folders.
func twoRounds(t *testing.T) (dirs []string, first, second Result) {
	dirs = []string{t.TempDir(), t.TempDir(), t.TempDir()}
	peers := network(t, 3, nettest.Full(3), inDirs(dirs))
	join(t, peers, Config{Name: "j", Peers: 3, Rounds: 2}, vector(0))
	first = step(t, peers)
	must(t, peers, func(i int, p *testPeer) error {
		r, err := p.job.Average(nettest.Context(t), vector(-1), 1)
		if i == 0 {
			second = r
		}
		return errors.Join(err, p.Close())
	})
	return dirs, first, second
}

func TestDamagedCheckpointsAreReplaced(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"from a peer", "from the one before", "the state file"} {
		t.Run(name, func(t *testing.T) {
			dirs, first, want := twoRounds(t)
			switch file := want.Hash + ".safetensors"; name {
			case "from a peer":
				damage(t, dirs[0], file)
				damage(t, dirs[1], file)
			case "from the one before":
				for _, dir := range dirs {
					damage(t, dir, file)
				}
				want = first
			default:
				damage(t, dirs[0], "state")
			}
			peers := network(t, 3, nettest.Full(3), inDirs(dirs))
			peers[0].awaitLog(t, "is damaged")
			nettest.Eventually(t, "all holders are known", func() bool { return len(Jobs(peers[0].Node)[0].Holders) == 3 })
			join(t, peers, Config{Name: "j", Peers: 3}, vector(0))
			for _, p := range peers {
				if !p.job.Resumed() || p.job.Model().Hash() != want.Hash {
					t.Fatalf("resumed at round %d, want %d", p.job.Round(), want.Round)
				}
			}
			awaitSeen(t, peers)
			for range 3 {
				must(t, peers, func(_ int, p *testPeer) error { _, err := p.average(nettest.Context(t)); return err })
			}
		})
	}
}

func TestAFullDiskHarmsNothing(t *testing.T) {
	t.Parallel()
	for _, file := range []string{string(store.Model), string(store.Manifest), "votes", "state"} {
		t.Run(file, func(t *testing.T) { fillDisk(t, file) })
	}
}

// fullFolder has no room for the files whose names end in a suffix, once full is set.
type fullFolder struct {
	store.Folder
	suffix string
	full   *atomic.Bool
}

type fullDraft struct {
	store.Draft
	folder fullFolder
}

func (f fullFolder) room(name string) error {
	if f.full.Load() && strings.HasSuffix(name, f.suffix) {
		return &fs.PathError{Op: "write", Path: f.Path(name), Err: syscall.ENOSPC}
	}
	return nil
}

func (f fullFolder) Create() (store.Draft, error) {
	d, err := f.Folder.Create()
	return fullDraft{d, f}, err
}

func (f fullFolder) Overwrite(name string, data []byte, at int64) error {
	if err := f.room(name); err != nil {
		return err
	}
	return f.Folder.Overwrite(name, data, at)
}

func (d fullDraft) Commit(name string) error {
	if err := d.folder.room(name); err != nil {
		return err
	}
	return d.Draft.Commit(name)
}

func fillDisk(t *testing.T, suffix string) {
	var full atomic.Bool
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	peers := network(t, 3, nettest.Full(3), inDirs(dirs), func(i int, _ *node.Config, env *environment) {
		if i == 0 {
			env.Folder = func(dir string) store.Folder { return fullFolder{store.Dir(dir), suffix, &full} }
		}
	})
	join(t, peers, Config{Name: "j", Peers: 3}, vector(0))
	before := step(t, peers)
	full.Store(true)
	failed := background(func() (Result, error) { return peers[0].job.Average(nettest.Context(t), vector(-1), 1) })
	must(t, peers[1:], func(_ int, p *testPeer) error {
		_, err := p.job.Average(nettest.Context(t), vector(-1), 1)
		return err
	})
	_, err := failed()
	wantText(t, err, "the disk is full", dirs[0])
	if hash := peers[0].job.Status().Hash; hash != before.Hash {
		t.Fatalf("the peer claims the model %s, which it could not store", hash)
	}
	step(t, peers[1:])
	for _, p := range peers {
		nettest.Eventually(t, "each peer says why the first is out", func() bool {
			return slices.Equal(p.job.Status().Excluded, []Exclusion{{peers[0].ID(), "disk", "its disk is full"}})
		})
	}

	each(peers, func(_ int, p *testPeer) { _ = p.Close() })
	again := startPeer(t, 0, node.Config{Dir: dirs[0]})
	if _, m, err := Model(t.Context(), again.Node, "j"); err != nil || m.Round != 1 || m.Hash != before.Hash {
		t.Fatalf("what was stored is now %+v, %v", m, err)
	}
}

func TestTrainersOfAverageComeBackAfterAllSaidGoodbye(t *testing.T) {
	t.Parallel()
	dirs := []string{t.TempDir(), t.TempDir(), t.TempDir()}
	for round := 1; round <= 3; round++ {
		if round == 3 {
			damage(t, dirs[0], vector(2).Hash()+".safetensors")
		}
		peers := network(t, 3, nettest.Full(3), inDirs(dirs))
		must(t, peers, func(i int, p *testPeer) error {
			r, err := Average(nettest.Context(t), p.Node, Config{Name: "j", Peers: 3}, nil, vector(float32(i*round)), 1)
			if err == nil && (r.Round != round || floats(r.Model)[0] != float32(round)) {
				return fmt.Errorf("round %d gave %v in %+v", round, floats(r.Model), r.Manifest)
			}
			return err
		})
		each(peers, func(_ int, p *testPeer) { _ = p.Close() })
	}
}

// Not parallel, since it counts what the whole process holds.
func TestResourcesLevelOff(t *testing.T) {
	const size = 5_000_000
	dirs := []string{t.TempDir(), t.TempDir()}
	peers := network(t, 2, nettest.Full(2), inDirs(dirs))
	join(t, peers, Config{Name: "j"}, filled(size/4, 0))
	type usage struct{ heap, goroutines, descriptors, disk int }
	measure := func() usage {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		fds, _ := os.ReadDir("/dev/fd")
		u := usage{int(m.HeapAlloc), runtime.NumGoroutine(), len(fds), 0}
		files, _ := filepath.Glob(filepath.Join(dirs[0], "jobs", "*", "*"))
		for _, name := range files {
			if info, err := os.Stat(name); err == nil {
				u.disk += int(info.Size())
			}
		}
		return u
	}
	var early usage
	for round := 1; round <= 300; round++ {
		must(t, peers, func(_ int, p *testPeer) error {
			floats(p.job.Model())[0]++
			_, err := p.job.Average(nettest.Context(t), p.job.Model(), 1)
			return err
		})
		if round == 30 {
			early = measure()
		}
	}
	var late usage
	defer func() { t.Logf("after 30 rounds: %+v; after 300: %+v", early, late) }()
	nettest.Eventually(t, "usage levels off", func() bool {
		late = measure()
		return late.heap < early.heap+size && late.goroutines < early.goroutines+10 &&
			late.descriptors < early.descriptors+5 && late.disk > size && late.disk < 5*size
	})
}

func TestAnOldJobOfTheSameNameDoesNotEndTheNewOne(t *testing.T) {
	t.Parallel()
	dirs, _, _ := twoRounds(t)
	peers := network(t, 2, nettest.Full(2))
	join(t, peers, Config{Name: "j"}, vector(0, 0))
	old := startPeer(t, 2, node.Config{Dir: dirs[0], Static: true})
	nettest.Connect(t, old.Node, peers[0].Node)
	for _, p := range peers {
		p.awaitLog(t, "ignoring another job of this name")
	}
	if r := step(t, peers); r.Round != 1 {
		t.Fatalf("the new job is at round %d", r.Round)
	}
}
