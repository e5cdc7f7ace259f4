package main

import (
	"bytes"
	"context"
	"io"
	"os"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/gologshim"
	"github.com/rs/zerolog"
	"github.com/spf13/pflag"
)

type logFlags struct {
	format, level string
	names         logNames
}

func (f *logFlags) add(fs *pflag.FlagSet) {
	fs.StringVar(&f.format, "log-format", "text", "the log's `FORMAT`: text or json")
	fs.StringVar(&f.level, "log-level", "info", "the least `LEVEL` that is logged: debug, info, warn or error")
}

// logger writes to out, which leads to standard error.
func (f *logFlags) logger(out io.Writer) (zerolog.Logger, error) {
	level, err := zerolog.ParseLevel(f.level)
	if err != nil || level < zerolog.TraceLevel || level > zerolog.ErrorLevel {
		return zerolog.Nop(), usagef("--log-level is %q; use debug, info, warn or error", f.level)
	}
	switch f.format {
	case "json":
		out = jsonWriter(out)
	case "text":
		out = textWriter(out, isTerminal(os.Stderr) && os.Getenv("NO_COLOR") == "")
	default:
		return zerolog.Nop(), usagef("--log-format is %q; use text or json", f.format)
	}
	return newLogger(nameWriter{out, &f.names, f.format == "json"}).Level(level), nil
}

// adoptLibp2pLog brings libp2p's errors into the log's format, until ctx ends:
// libp2p can report the closing of its own listeners as an error. Its variable
// for debugging keeps working.
func adoptLibp2pLog(ctx context.Context, logger zerolog.Logger) {
	if os.Getenv("GOLOG_LOG_LEVEL") != "" {
		return
	}
	untilStop := zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, _ string) {
		if ctx.Err() != nil {
			e.Discard()
		}
	})
	gologshim.SetDefaultHandler(zerolog.NewSlogHandler(logger.Level(zerolog.ErrorLevel).Hook(untilStop)))
}

func newLogger(w io.Writer) zerolog.Logger { return zerolog.New(w).With().Timestamp().Logger() }

func jsonWriter(out io.Writer) io.Writer { return flagWriter{printableJSONWriter{out}} }

func textWriter(out io.Writer, color bool) io.Writer {
	return flagWriter{zerolog.ConsoleWriter{
		Out:        out,
		NoColor:    !color,
		TimeFormat: time.TimeOnly,
		// The writer quotes a string field that needs it, but passes the
		// message, and the strings inside other fields, as they are.
		FormatPrepare: func(fields map[string]any) error {
			for key, value := range fields {
				if _, quoted := value.(string); !quoted || key == zerolog.MessageFieldName {
					fields[key] = printableValue(value)
				}
			}
			return nil
		},
	}}
}

func printableValue(value any) any {
	switch v := value.(type) {
	case string:
		return printable(v)
	case []any:
		for i := range v {
			v[i] = printableValue(v[i])
		}
	case map[string]any:
		safe := make(map[string]any, len(v))
		for key, item := range v {
			safe[printable(key)] = printableValue(item)
		}
		return safe
	}
	return value
}

// printableJSONWriter takes whole JSON values, as zerolog and encoding/json
// write them, and escapes what JSON allows but a terminal would act on.
type printableJSONWriter struct{ out io.Writer }

func (w printableJSONWriter) Write(p []byte) (int, error) {
	safe := p
	if bytes.ContainsFunc(p, func(r rune) bool { return r >= 0x7f }) {
		safe = escapeJSON(p)
	}
	if _, err := w.out.Write(safe); err != nil {
		return 0, err
	}
	return len(p), nil
}

// maxHeld bounds what a heldWriter keeps back. Past it, order gives way.
const maxHeld = 64 << 10

// heldWriter keeps lines back until release, so that another can come first.
type heldWriter struct {
	out      io.Writer
	mu       sync.Mutex
	held     []byte
	released bool
}

func (w *heldWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.released || len(w.held) > maxHeld {
		return w.out.Write(p)
	}
	w.held = append(w.held, p...)
	return len(p), nil
}

func (w *heldWriter) release() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.held) > 0 {
		_, _ = w.out.Write(w.held)
	}
	w.held, w.released = nil, true
}
