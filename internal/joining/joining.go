// Package joining lets a program that is about to join a secure job read it first, as the
// built-in learner must to learn the model's form. Any other peer that has not trained in
// the job is refused. A job that lists its sites refuses the rest either way.
package joining

import "context"

type key struct{}

// With returns a context for the questions of a peer that is about to join.
func With(ctx context.Context) context.Context { return context.WithValue(ctx, key{}, true) }

// Is reports whether ctx comes from With.
func Is(ctx context.Context) bool { return ctx.Value(key{}) != nil }

type trialKey struct{}

// Trial returns a context with which Join only checks the Config, and returns no job. It
// is for a program that will have its model only after a long wait.
func Trial(ctx context.Context) context.Context { return context.WithValue(ctx, trialKey{}, true) }

// IsTrial reports whether ctx comes from Trial.
func IsTrial(ctx context.Context) bool { return ctx.Value(trialKey{}) != nil }
