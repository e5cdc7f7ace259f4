package federation

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/p2pnode/p2pnode/federation/internal/round"
	"github.com/p2pnode/p2pnode/federation/internal/store"
	"github.com/p2pnode/p2pnode/internal/testing/nettest"
	"github.com/p2pnode/p2pnode/node"
)

func TestAStalledDiskDeletesNoJob(t *testing.T) {
	t.Parallel()
	const jobs = 8
	timing := round.Timing{Beat: 100 * time.Millisecond, Stall: 500 * time.Millisecond}
	var disk sync.RWMutex
	peers := network(t, 2, nettest.Full(2), inDirs([]string{t.TempDir(), t.TempDir()}), func(_ int, _ *node.Config, env *environment) {
		env.Timing = timing
		env.Folder = func(dir string) store.Folder {
			return hookedFolder{store.Dir(dir), func(int) error {
				disk.RLock()
				defer disk.RUnlock()
				return nil
			}}
		}
	})
	round := func(want int) {
		var calls sync.WaitGroup
		for job := range jobs {
			for _, p := range peers {
				calls.Go(func() {
					r, err := Average(nettest.Context(t), p.Node, Config{Name: fmt.Sprint("j", job)}, nil, vector(float32(want)), 1)
					if err != nil || r.Round != want {
						t.Errorf("job %d gave round %d and %v, want round %d", job, r.Round, err, want)
					}
				})
			}
		}
		calls.Wait()
	}
	round(1)
	disk.Lock()
	time.AfterFunc(7*timing.Stall, disk.Unlock) // longer than any of the engine's time-outs
	round(2)
	round(3)
}
