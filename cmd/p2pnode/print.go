package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/term"

	"github.com/p2pnode/p2pnode/internal/names"
)

func isTerminal(f *os.File) bool {
	return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" && takesEscapes(f)
}

// printable spells out control characters and broken UTF-8, so that text from
// a peer can neither drive the terminal nor pass for a line of our own.
func printable(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			b.WriteString(s[:size])
		} else {
			b.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return b.String()
}

// printableLines is printable for text that may span lines.
func printableLines(s string) string {
	lines := strings.Split(strings.TrimRight(s, "\n"), "\n")
	for i, line := range lines {
		cells := strings.Split(line, "\t")
		for j, cell := range cells {
			cells[j] = printable(cell)
		}
		lines[i] = strings.Join(cells, "\t")
	}
	return strings.Join(lines, "\n")
}

// escapeJSON keeps the value of a JSON text. Beyond ASCII's own controls, which
// encoders escape, such characters can only be inside strings.
func escapeJSON(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for _, r := range string(text) {
		if r < 0x7f || unicode.IsGraphic(r) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func printJSON(w io.Writer, v any) error {
	enc := json.NewEncoder(printableJSONWriter{w})
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	return enc.Encode(v)
}

func printJSONLine(w io.Writer, v any) error {
	enc := json.NewEncoder(printableJSONWriter{w})
	enc.SetEscapeHTML(false)
	return enc.Encode(v)
}

// note tells the user something that is not a result.
func note(format string, a ...any) {
	fmt.Fprintln(stderr, printable(fmt.Sprintf(format, a...)))
}

// columns lines up rows of cells, each made printable. A cell that is a peer.ID is
// shown by its name, if names has one.
type columns struct {
	w     *tabwriter.Writer
	names names.Shown
}

func newColumns(w io.Writer) columns {
	return columns{w: tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
}

func (c columns) row(cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if id, ok := cell.(peer.ID); ok {
			cell = c.names.Of(id)
		}
		texts[i] = printable(fmt.Sprint(cell))
	}
	fmt.Fprintln(c.w, strings.TrimRight(strings.Join(texts, "\t"), "\t"))
}

func (c columns) flush() error { return c.w.Flush() }

func byteCount(n int64) string {
	value, units := float64(n), []string{"kB", "MB", "GB", "TB"}
	if n < 1000 {
		return fmt.Sprintf("%d B", n)
	}
	for value /= 1000; value >= 999.95 && len(units) > 1; value /= 1000 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f %s", value, units[0])
}

func counted[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func shortHash(hash string) string { return hash[:min(len(hash), 12)] }

func orDash(s string) string {
	if s == "" {
		return "-"
	}
	return s
}
