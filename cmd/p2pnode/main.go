// Command p2pnode runs a peer of a serverless federated learning network, and
// talks to one that is running.
//
// This package holds flags and printing, one file a verb. Results go to
// standard output, logs and progress to standard error. The exit status is 0
// when done, 1 on failure and 2 on wrong usage.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/p2pnode/p2pnode/federation"
	"github.com/p2pnode/p2pnode/internal/api"
	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/node"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

func main() {
	heap.BeFrugal()
	root := newRootCommand()
	markFailures(root)
	cmd, err := root.ExecuteContextC(signalContext())
	if err == nil {
		return
	}
	status := exitUsage
	if _, failed := errors.AsType[failure](err); failed {
		status = exitFailed
	}
	message := withOrigins(withFlags(err.Error()), cmd.Flags())
	if format := cmd.Flags().Lookup("log-format"); format != nil && format.Value.String() == "json" {
		logger := newLogger(jsonWriter(os.Stderr))
		logger.Error().Msg(message)
		os.Exit(status)
	}
	fmt.Fprintf(os.Stderr, "p2pnode: %s\n", printableLines(message))
	if status == exitUsage {
		fmt.Fprintf(os.Stderr, "See '%s --help'.\n", cmd.CommandPath())
	}
	os.Exit(status)
}

// errInterrupted is the cause of the context that a signal ends.
var errInterrupted = errors.New("interrupted")

// signalContext ends at the first SIGINT or SIGTERM. The second ends the
// process, for a user who will not wait for the goodbyes.
func signalContext() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel(errInterrupted)
		<-signals
		os.Exit(exitFailed)
	}()
	return ctx
}

type usageError struct{ error }

// usagef returns an error that gives exit status 2.
func usagef(format string, a ...any) error {
	return usageError{fmt.Errorf(format, a...)}
}

func isUsage(err error) bool {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Code == "bad_request"
	}
	_, ok := errors.AsType[usageError](err)
	return ok || errors.Is(err, node.ErrInvalid) || errors.Is(err, federation.ErrInvalid)
}

// failure is an error of the work itself. Cobra's own errors, about flags and
// arguments, have no type, so it is the others that are marked.
type failure struct{ error }

func markFailures(cmd *cobra.Command) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			err := run(cmd, args)
			if err == nil || isUsage(err) {
				return err
			}
			if errors.Is(err, context.Canceled) && cmd.Context().Err() != nil {
				err = context.Cause(cmd.Context())
			}
			return failure{err}
		}
	}
	for _, sub := range cmd.Commands() {
		markFailures(sub)
	}
}
