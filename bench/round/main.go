//go:build unix

// Command round times a round of averaging in p2pnode and in other systems, one
// after another on the same work, with a process for each peer on loopback.
//
//	go run ./bench/round -mb 4,40
//	go run ./bench/round -mb 40 -systems release,p2pnode -passes 5
//	go run ./bench/round -mb 40 -systems p2pnode,secure,flower-secagg
//	go run ./bench/round -peers 6 -mb 40 -faults 5
//
// The first run installs the other systems from PyPI into .venv/bench. PYTHON
// names the interpreter for that, which must be 3.11 or newer, and TORCH_PYTHON
// one that has PyTorch 2.13 already, which saves a large download. Hivemind does
// not start on newer ones.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/p2pnode/p2pnode/internal/testing/compat"
)

// system is one way of averaging. command gives the program of one worker, which
// speaks the protocol described at [work].
type system struct {
	name    string
	command func(context.Context) ([]string, error)
	// slow marks a system whose rounds take seconds, of which fewer are timed.
	slow bool
	// dense marks a system whose error is measured, in one round of a run of its own.
	dense bool
}

// small reports whether even a slow system's rounds are short enough to take turns.
func (w work) small() bool { return 4*w.Values <= 10e6 }

// rounds cuts a slow system's timed rounds to twenty, or three of a model over 10 MB.
func (s system) rounds(w work) int {
	switch {
	case !s.slow:
		return w.Rounds
	case !w.small():
		return min(w.Rounds, warmUp+3)
	}
	return min(w.Rounds, warmUp+20)
}

func self(context.Context) ([]string, error) {
	path, err := os.Executable()
	return []string{path}, err
}

// released is this program as the release had it, which takes the same work.
func released(ctx context.Context) ([]string, error) {
	path, err := compat.Build(ctx, "bench/round")
	return []string{path}, err
}

var systems = []system{
	{name: "floor", command: self},
	{name: "p2pnode", command: self, dense: true},
	{name: "secure", command: self, dense: true},
	{name: "release", command: released},
	{name: "average", command: withProgram("with_average.py")},
	{name: "python", command: withProgram("with_python.py")},
	{name: "gloo", command: glooEnv.script("with_gloo.py")},
	{name: "flower", command: flowerEnv.script("with_flower.py"), slow: true},
	{name: "flower-secagg", command: flowerEnv.script("with_flower_secagg.py"), slow: true, dense: true},
	{name: "hivemind", command: hivemindEnv.script("with_hivemind.py"), slow: true},
}

func main() {
	log.SetFlags(0)
	if os.Getenv(workVariable) != "" {
		if err := serve(); err != nil {
			log.Fatal(err)
		}
		return
	}
	var names []string
	for _, s := range systems {
		names = append(names, s.name)
	}
	peers := flag.Int("peers", 8, "number of peers")
	rounds := flag.Int("rounds", 12, "rounds that are timed, after two that are not; at most 20 for the flowers and hivemind")
	passes := flag.Int("passes", 1, "times that the systems take turns, which evens out a machine whose speed drifts; over 10 MB the flowers and hivemind run once")
	sizes := flag.String("mb", "0.001,4,40", "sizes of the F32 model, in MB")
	only := flag.String("systems", strings.Join(names, ","), "systems to run")
	faults := flag.Int("faults", 0, "instead, kill and freeze a peer in mid-transfer, this many times each")
	profile := flag.String("profile", "", "write a CPU profile of the first Go worker to this file")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var failures error
	for size := range strings.SplitSeq(*sizes, ",") {
		mb, err := strconv.ParseFloat(size, 64)
		if err != nil || mb <= 0 || *peers < 2 || *rounds < 1 || *passes < 1 {
			log.Fatal("-mb takes positive numbers, -peers at least 2 and -rounds and -passes at least 1")
		}
		w := work{Peers: *peers, Values: max(int(mb*1e6/4), *peers), Rounds: warmUp + *rounds, Profile: *profile}
		fmt.Printf("\n%d peers, %s MB\n", *peers, size)
		if *faults > 0 {
			err = strike(ctx, w, *faults)
		} else {
			err = compare(ctx, w, strings.Split(*only, ","), *passes)
		}
		failures = errors.Join(failures, err)
	}
	if failures != nil {
		stop()
		log.Fatal(failures)
	}
}

// measure runs the systems in turn, and pools each one's timed rounds. It says on
// standard output which cannot run here.
func measure(ctx context.Context, w work, names []string, passes int) (results map[string]result, failures error) {
	results = map[string]result{}
	for pass := range passes {
		for _, name := range names {
			i := slices.IndexFunc(systems, func(s system) bool { return s.name == name })
			if i < 0 {
				return nil, fmt.Errorf("there is no system %q", name)
			}
			sum, ran := results[name]
			if pass > 0 && (!ran || systems[i].slow && !w.small()) {
				continue
			}
			w := w
			w.System, w.Rounds = name, systems[i].rounds(w)
			argv, err := systems[i].command(ctx)
			if ctx.Err() != nil {
				return results, ctx.Err()
			}
			if err != nil {
				fmt.Printf("%s cannot run here: %v\n", name, err)
				continue
			}
			r, err := launch(ctx, argv, w)
			if err == nil && pass == 0 && systems[i].dense {
				w.Dense, w.Rounds, w.Profile = true, 1, ""
				var dense result
				dense, err = launch(ctx, argv, w)
				sum.deviation = dense.deviation
			}
			if err != nil {
				failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
				continue
			}
			results[name] = result{append(sum.times, r.times[warmUp:]...), append(sum.cpu, r.cpu...), max(sum.memory, r.memory), r.version, r.sent, sum.deviation}
		}
	}
	return results, failures
}

// compare prints a line for each system, with its ratio to the floor.
func compare(ctx context.Context, w work, names []string, passes int) error {
	results, err := measure(ctx, w, names, passes)
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(out, "system\tmedian\trange\tx floor\tmodels moved\terror\tCPU a round\tpeak memory\trounds\tversion")
	for _, name := range names {
		r, ran := results[name]
		if !ran {
			continue
		}
		var ratio, moved, deviation string
		if r.sent > 0 {
			moved = fmt.Sprintf("%.2f", float64(r.sent)/float64(4*w.Values))
		}
		if r.deviation != nil {
			deviation = fmt.Sprintf("%.1e", *r.deviation)
		}
		if floor, ran := results["floor"]; ran {
			ratio = fmt.Sprintf("%.2f", median(r.times).Seconds()/median(floor.times).Seconds())
		}
		fmt.Fprintf(out, "%s\t%.3f s\t%.3f to %.3f\t%s\t%s\t%s\t%.3f s\t%d MB\t%d\t%s\n", name, median(r.times).Seconds(),
			slices.Min(r.times).Seconds(), slices.Max(r.times).Seconds(), ratio, moved, deviation, median(r.cpu).Seconds(), r.memory/1e6, len(r.times), r.version)
	}
	return errors.Join(err, out.Flush())
}

// strike prints by how much a fault delays its round. The workers check each
// model against its manifest, and launch checks that they hold one hash.
func strike(ctx context.Context, w work, times int) error {
	argv, err := self(ctx)
	if err != nil {
		return err
	}
	w.System, w.Rounds, w.FaultIn = "p2pnode", warmUp+5, warmUp+4
	for _, w.Fault = range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		var delays []string
		for i := range times {
			w.FaultAt = (float64(i) + 0.5) / float64(times+1)
			r, err := launch(ctx, argv, w)
			if err != nil {
				return err
			}
			usual := median(r.times[warmUp : w.FaultIn-1])
			delays = append(delays, fmt.Sprintf("%.2f", (r.times[w.FaultIn-1]-usual).Seconds()))
		}
		fmt.Printf("a peer is %v: its round is delayed by %s s\n", w.Fault, strings.Join(delays, ", "))
	}
	return nil
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
