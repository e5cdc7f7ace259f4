package main

import (
	"context"
	"fmt"
	"os"
	"strings"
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

// showProgress says on standard error what a job waits for, until stop is
// called. It asks beside the request that waits, and so delays nothing.
func showProgress(ctx context.Context, c *api.Client, job string) (stop func()) {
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
			status, err := c.Job(ctx, job)
			doing := activity(status)
			if err != nil || doing == "" || doing == shown {
				continue // any error will reach the user through the request that waits
			}
			shown = doing
			if line := printable(job + ": " + doing); redraw {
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
		parts = append(parts, job.Waiting)
	}
	return strings.Join(parts, "; ")
}
