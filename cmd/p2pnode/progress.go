package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/disk"
	"github.com/p2pnode/p2pnode/internal/learner"
	"github.com/p2pnode/p2pnode/internal/names"
	"github.com/p2pnode/p2pnode/node"
)

const (
	// progressAfter keeps a quick round quiet, and free of status requests.
	progressAfter = time.Second
	redrawEvery   = 250 * time.Millisecond
	logEvery      = 2 * time.Second
	barWidth      = 20
)

// progress is how far some work has come. With no text there is nothing to
// show, and with no total no bar.
type progress struct {
	text        string
	done, total int64
}

// idStart is all but the last six characters of a peer's ID. The verbs and the
// dashboard know a peer with no name by those.
var idStart = regexp.MustCompile(`\b12D3Koo\w{39}`)

// onTerminal has to fit one row, so it shortens IDs.
func (p progress) onTerminal() string {
	text := idStart.ReplaceAllString(printable(p.text), "")
	if text == "" || p.total <= 0 {
		return text
	}
	share := min(max(float64(p.done)/float64(p.total), 0), 1)
	filled := int(share * barWidth)
	return fmt.Sprintf("%s%s %3d%% %s", strings.Repeat("█", filled), strings.Repeat("░", barWidth-filled), int(100*share), text)
}

// showProgress puts what describe returns on standard error, until stop is
// called: in place on a terminal, and elsewhere as a line for each change. It
// runs beside the work, and so delays nothing.
func showProgress(ctx context.Context, describe func(context.Context) progress) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer stderr.show("")
		redraw, every, logged := isTerminal(os.Stderr), logEvery, ""
		if redraw {
			every = redrawEvery
		}
		for pause := progressAfter; ; pause = every {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			if p := describe(ctx); redraw {
				stderr.show(p.onTerminal())
			} else if p.text != "" && p.text != logged {
				logged = p.text
				note("%s", p.text)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// modelTarget replaces a model with what fill writes, or leaves it as it was.
type modelTarget interface {
	write(fill func(io.Writer) error) error
}

// receiveModel writes what fetch gets to out, and shows progress meanwhile.
func receiveModel(ctx context.Context, c *api.Client, job string, out modelTarget, fetch func(io.Writer) (api.Report, error)) (report api.Report, err error) {
	var file countingWriter
	defer showProgress(ctx, func(ctx context.Context) progress {
		if n := file.written.Load(); n > 0 {
			// The job's status is by now about the next round.
			return progress{text: fmt.Sprintf("%s: %s written", job, byteCount(n))}
		}
		status, _ := c.Job(ctx, job) // any error will reach the user through fetch
		if status.Job != "" && !status.Trainer {
			status.Waiting = "the model" // and not for what the next round does
		}
		if activity(status) != "" {
			return progress{job + ": " + activity(status), status.Moved, status.Total}
		}
		return progress{}
	})()
	err = out.write(func(w io.Writer) (err error) {
		if _, splits := w.(api.Splitter); splits {
			report, err = fetch(w)
			return err
		}
		file.w = w
		report, err = fetch(&file)
		return err
	})
	return report, err
}

type countingWriter struct {
	w       io.Writer
	written atomic.Int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.written.Add(int64(n))
	return n, err
}

// Reserve says how much is about to be written.
func (c *countingWriter) Reserve(size int64) {
	if f, ok := c.w.(*os.File); ok {
		disk.Reserve(f, size)
	}
}

// peerWork is what a peer does besides serving. The peer stops when it returns.
type peerWork = func(context.Context, *node.Node) error

// withRoundsBar keeps a bar of the job's rounds below the log while work runs.
// Off a terminal the log is enough, with its line for each round.
func withRoundsBar(job string, work peerWork) peerWork {
	if !isTerminal(os.Stderr) {
		return work
	}
	return func(ctx context.Context, n *node.Node) error {
		var bar roundsBar
		defer showProgress(ctx, func(context.Context) progress {
			for _, status := range append(federation.Jobs(n), learner.Gathering(n)...) {
				if status.Job == job {
					status.Waiting = names.Shown(n.Names()).In(status.Waiting)
					return bar.at(status, time.Now())
				}
			}
			return progress{}
		})()
		return work(ctx, n)
	}
}

// A roundsBar times the rounds from the first whose end it sees, so that neither
// the wait for the start nor catching up counts.
type roundsBar struct {
	looked       bool
	round, timed int
	began, ended time.Time
}

func (b *roundsBar) at(job federation.Status, now time.Time) progress {
	switch {
	case job.Round > b.round && !b.began.IsZero():
		b.timed, b.ended = b.timed+job.Round-b.round, now
	case job.Round != b.round && b.looked:
		b.timed, b.began = 0, now
	}
	b.looked, b.round = true, job.Round
	if job.State == federation.Finished {
		return progress{}
	}
	if job.Hash == "" || job.LastRound == 0 {
		return progress{activity(job), job.Moved, job.Total}
	}
	text := fmt.Sprintf("round %d of %d", min(job.Round+1, job.LastRound), job.LastRound)
	if b.timed > 0 && job.State != federation.Waiting {
		left := b.ended.Sub(b.began).Seconds() / float64(b.timed) * float64(job.LastRound-job.Round)
		text += fmt.Sprintf(", %v left", time.Duration(min(math.Ceil(left), 1e9))*time.Second)
	}
	if doing := activity(job); doing != "" {
		text += "; " + doing
	}
	return progress{text, int64(job.Round), int64(job.LastRound)}
}

// activity is what a job waits for and moves, or "".
func activity(job federation.Status) string {
	var parts []string
	if job.Total > 0 {
		parts = append(parts, fmt.Sprintf("%s of %s moved", byteCount(job.Moved), byteCount(job.Total)))
	}
	if job.Waiting != "" {
		parts = append(parts, "waiting for "+withFlags(job.Waiting))
	}
	return strings.Join(parts, "; ")
}
