// Command modes compares the modes of training, each on a testnet of real
// processes, and prints the figures. It says of each goal whether it is met.
//
//	go run ./bench/modes [-seeds N] [slow] [poison] [int8] [strategies]
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"time"

	"github.com/p2pnode/p2pnode/testnet"
)

type bench struct {
	binary  string
	seeds   int
	fashion string
	pace    time.Duration
}

func main() {
	var b bench
	flag.IntVar(&b.seeds, "seeds", 3, "run each case with the seeds 1 to `N`")
	flag.StringVar(&b.fashion, "fashion", "/usr/share/datasets/fashion-mnist", "the `FOLDER` of Fashion-MNIST's IDX files")
	flag.DurationVar(&b.pace, "pace", 200*time.Millisecond, "the `TIME` for which a fast peer trains in each round of the slow comparison")
	flag.StringVar(&b.binary, "binary", "", "the p2pnode `PROGRAM` (default: build it)")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx, flag.Args())
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "modes:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context, names []string) error {
	all := []string{"slow", "poison", "int8", "strategies"}
	comparisons := map[string]func(context.Context) error{"slow": b.slow, "poison": b.poison, "int8": b.compression, "strategies": b.strategies}
	if len(names) == 0 {
		names = all
	}
	for _, name := range names {
		if comparisons[name] == nil {
			return fmt.Errorf("there is no comparison %q; name any of %s, after the flags", name, strings.Join(all, ", "))
		}
	}
	if b.seeds < 1 {
		return errors.New("-seeds must be 1 or more")
	}
	if b.binary == "" {
		dir, err := os.MkdirTemp("", "p2pnode-modes-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		b.binary = filepath.Join(dir, "p2pnode.exe") // Windows needs the ending, and no other system minds it
		if out, err := exec.CommandContext(ctx, "go", "build", "-o", b.binary, "github.com/p2pnode/p2pnode/cmd/p2pnode").CombinedOutput(); err != nil {
			return fmt.Errorf("building p2pnode: %w\n%s", err, out)
		}
	}
	for _, name := range names {
		if err := comparisons[name](ctx); err != nil {
			return err
		}
		fmt.Println()
	}
	return nil
}

// testnets runs each case with each seed. The cases take turns, so that a change
// in the machine's load falls on all alike.
func (b *bench) testnets(ctx context.Context, common []string, cases ...string) (map[string]runs, error) {
	results := map[string]runs{}
	for seed := 1; seed <= b.seeds; seed++ {
		for _, flags := range cases {
			args := append([]string{"testnet", "--json", "--alone=false", fmt.Sprint("--seed=", seed)}, common...)
			cmd := exec.CommandContext(ctx, b.binary, append(args, strings.Fields(flags)...)...)
			cmd.Cancel = func() error { return nil } // Ctrl-C reaches it too, and it tidies up
			var log bytes.Buffer
			cmd.Stderr = &log
			out, err := cmd.Output()
			var r testnet.Result
			if err == nil {
				err = json.Unmarshal(out, &r)
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w\n%s", cmd, err, &log)
			}
			results[flags] = append(results[flags], r)
		}
	}
	return results, nil
}

func goal(met bool, format string, a ...any) {
	verdict := "met"
	if !met {
		verdict = "MISSED"
	}
	fmt.Printf("  %s: %s\n", verdict, fmt.Sprintf(format, a...))
}
