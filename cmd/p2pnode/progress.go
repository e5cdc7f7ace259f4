package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/term"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
)

const (
	// progressAfter keeps a quick round quiet, and free of status requests.
	progressAfter = time.Second
	redrawEvery   = 250 * time.Millisecond
	logEvery      = 2 * time.Second
	eraseLine     = "\r\x1b[K"
)

// receiveModel writes what fetch gets to out, and shows progress meanwhile.
func receiveModel(ctx context.Context, c *api.Client, job string, out outFile, fetch func(io.Writer) (api.Report, error)) (report api.Report, err error) {
	var file countingWriter
	defer showProgress(ctx, func(ctx context.Context) string {
		if n := file.written.Load(); n > 0 {
			// The job's status is by now about the next round.
			return fmt.Sprintf("%s: %s written", job, byteCount(n))
		}
		// Any error will reach the user through fetch.
		if status, _ := c.Job(ctx, job); activity(status) != "" {
			return job + ": " + activity(status)
		}
		return ""
	})()
	err = out.write(func(w io.Writer) (err error) {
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

// showProgress puts what describe returns on standard error, until stop is
// called. It runs beside the work, and so delays nothing.
func showProgress(ctx context.Context, describe func(context.Context) string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		redraw, shown := isTerminal(os.Stderr), ""
		every := logEvery
		if redraw {
			every = redrawEvery
			defer fmt.Fprint(os.Stderr, eraseLine)
		}
		for pause := progressAfter; ; pause = every {
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
			line := printable(describe(ctx))
			if line == "" || line == shown {
				continue
			}
			shown = line
			if redraw {
				fmt.Fprint(os.Stderr, eraseLine, fitTerminal(line))
			} else {
				fmt.Fprintln(os.Stderr, line)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

// fitTerminal cuts a line that would wrap, since only its last row would be
// erased.
func fitTerminal(line string) string {
	width, _, err := term.GetSize(int(os.Stderr.Fd()))
	if runes := []rune(line); err == nil && width > 1 && len(runes) >= width {
		return string(runes[:width-1])
	}
	return line
}

// activity is what a job waits for and moves, or "".
func activity(job federation.Status) string {
	var parts []string
	if job.Total > 0 {
		parts = append(parts, fmt.Sprintf("%s of %s moved", byteCount(job.Moved), byteCount(job.Total)))
	}
	if job.Waiting != "" {
		parts = append(parts, "waiting for "+job.Waiting)
	}
	return strings.Join(parts, "; ")
}
