package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"

	"gonum.org/v1/gonum/stat"

	"github.com/p2pnode/p2pnode/strategy"
	"github.com/p2pnode/p2pnode/testnet"
)

// runs has one result for each seed.
type runs []testnet.Result

// A figure is one number of a result.
type figure struct {
	format string
	of     func(testnet.Result) float64
}

var (
	accuracy  = figure{"%.2f%%", func(r testnet.Result) float64 { return 100 * *r.Accuracy }}
	megabytes = figure{"%.1f MB", func(r testnet.Result) float64 { return float64(r.BytesSent) / 1e6 }}
	seconds   = toTarget("%.2f s", func(r testnet.Reached) float64 { return r.Seconds })
	rounds    = toTarget("%.1f rounds", func(r testnet.Reached) float64 { return float64(r.Round) })
)

func toTarget(format string, of func(testnet.Reached) float64) figure {
	return figure{format, func(r testnet.Result) float64 {
		if r.Reached == nil {
			return math.Inf(1)
		}
		return of(*r.Reached)
	}}
}

func (f figure) each(rs runs) (values []float64) {
	for _, r := range rs {
		values = append(values, f.of(r))
	}
	return values
}

func (f figure) mean(rs runs) float64 { return stat.Mean(f.each(rs), nil) }

// row prints each figure's mean, and then its value with each seed.
func row(name string, rs runs, figures ...figure) {
	line := fmt.Sprintf("  %-28s", name)
	for _, f := range figures {
		line += fmt.Sprintf("  "+f.format+" %.4g", f.mean(rs), f.each(rs))
	}
	fmt.Println(line)
}

// slow gives both modes the same peers, shares and training. With a pace, training
// lasts as if each peer had a machine to itself. Without one, the peers compete for
// this machine's cores, and a round is more overhead than training.
func (b *bench) slow(ctx context.Context) error {
	const synchronous, asynchronous = "--rounds 20", "--buffer 4 --rounds 80"
	for _, pace := range []string{b.pace.String(), "0"} {
		fmt.Printf("Time to 93%% on the digits, and the last accuracy, with 2 of 8 peers ten times slower and --pace %s\n", pace)
		r, err := b.testnets(ctx, strings.Fields("--peers 8 --slow 2 --slowdown 10 --target 0.93 --pace "+pace), synchronous, asynchronous)
		if err != nil {
			return err
		}
		row(synchronous, r[synchronous], seconds, rounds, accuracy)
		row(asynchronous, r[asynchronous], seconds, rounds, accuracy)
		ratio := seconds.mean(r[synchronous]) / seconds.mean(r[asynchronous])
		goal(ratio >= 2 && !math.IsInf(ratio, 0), "--buffer 4 is at least twice as fast (%.1f times)", ratio)
	}
	return nil
}

func (b *bench) poison(ctx context.Context) error {
	const clean, ruined = "--poisoned 0", "--poisoned 2"
	robust := []string{ruined + " --strategy median", ruined + " --strategy trimmed-mean"}
	for _, flags := range []string{"--split iid --rounds 20", "--split dirichlet:0.5 --rounds 20", "--split dirichlet:0.5 --rounds 80"} {
		fmt.Printf("Accuracy on the digits with %s, where 2 of 10 peers send %d times their change, reversed\n", flags, testnet.PoisonScale)
		r, err := b.testnets(ctx, strings.Fields("--peers 10 "+flags), clean, ruined, robust[0], robust[1])
		if err != nil {
			return err
		}
		row("fedavg, not poisoned", r[clean], accuracy)
		row("fedavg", r[ruined], accuracy)
		goal(accuracy.mean(r[ruined]) < 50, "it is ruined, to below 50%%")
		for _, flags := range robust {
			row(strings.TrimPrefix(flags, ruined+" --strategy "), r[flags], accuracy)
			lost := accuracy.mean(r[clean]) - accuracy.mean(r[flags])
			goal(lost <= 3, "it loses at most 3 points (%.2f)", lost)
		}
	}
	return nil
}

func (b *bench) compression(ctx context.Context) error {
	const none, bf16, int8 = "--compress none", "--compress bf16", "--compress int8"
	if _, err := os.Stat(b.fashion); err != nil {
		return fmt.Errorf("%w; install Debian's dataset-fashion-mnist, or give -fashion", err)
	}
	fmt.Println("All bytes at the transport, from each peer's start, and accuracy: 5 peers, 20 rounds on Fashion-MNIST")
	r, err := b.testnets(ctx, []string{"--data=" + b.fashion}, none, bf16, int8)
	if err != nil {
		return err
	}
	for _, flags := range []string{none, bf16, int8} {
		row(flags, r[flags], megabytes, accuracy)
	}
	share, lost := 100*megabytes.mean(r[int8])/megabytes.mean(r[none]), accuracy.mean(r[none])-accuracy.mean(r[int8])
	goal(share <= 28, "int8 moves at most 28%% of the bytes (%.1f%%)", share)
	goal(lost <= 0.5, "int8 loses at most half a point (%.2f)", lost)
	return nil
}

func (b *bench) strategies(ctx context.Context) error {
	fmt.Println("Accuracy after 20 rounds on the digits, and rounds to 93%, with 5 peers and each mode's defaults")
	var cases []string
	for _, name := range strategy.Names() {
		cases = append(cases, "--strategy "+name)
	}
	cases = append(cases, "--prox 0.1", "--select 2")
	r, err := b.testnets(ctx, []string{"--target=0.93"}, cases...)
	if err != nil {
		return err
	}
	worst := 100.0
	for _, flags := range cases {
		row(flags, r[flags], accuracy, rounds)
		worst = min(worst, accuracy.mean(r[flags]))
	}
	goal(worst >= 93, "each ends at 93%% or more (%.2f%%)", worst)
	return nil
}
