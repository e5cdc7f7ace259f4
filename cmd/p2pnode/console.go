package main

import (
	"io"
	"os"
	"sync"

	"golang.org/x/term"
	"golang.org/x/text/width"
)

const eraseLine = "\r\x1b[K"

// stderr is standard error, for all that may be written while progress shows.
var stderr = &console{out: os.Stderr}

// A console keeps one line of progress below whatever else is written to a
// terminal. Without such a line it only passes writes on.
type console struct {
	out *os.File

	mu       sync.Mutex
	progress string
	drawn    bool
	midLine  bool // the cursor follows text that drawing would erase
}

func (c *console) Write(p []byte) (int, error) { return c.write(c.out, p) }

// beside returns a writer for w, which may lead to the same terminal.
func (c *console) beside(w io.Writer) io.Writer { return besideWriter{c, w} }

type besideWriter struct {
	console *console
	out     io.Writer
}

func (w besideWriter) Write(p []byte) (int, error) { return w.console.write(w.out, p) }

func (c *console) write(w io.Writer, p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.drawn {
		_, _ = c.out.WriteString(eraseLine)
		c.drawn = false
	}
	if len(p) > 0 {
		c.midLine = p[len(p)-1] != '\n'
	}
	defer c.draw()
	return w.Write(p)
}

// show replaces the line of progress, and "" removes it.
func (c *console) show(line string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if line != c.progress {
		c.progress = line
		c.draw()
	}
}

func (c *console) draw() {
	if c.midLine || c.progress == "" && !c.drawn {
		return
	}
	line := c.progress
	// A line that wraps cannot be erased: only its last row would be.
	if columns, _, err := term.GetSize(int(c.out.Fd())); err == nil && columns > 1 {
		line = cutToWidth(line, columns-1)
	}
	_, _ = c.out.WriteString(eraseLine + line)
	c.drawn = line != ""
}

func cutToWidth(line string, columns int) string {
	for i, r := range line {
		columns--
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns--
		}
		if columns < 0 {
			return line[:i]
		}
	}
	return line
}
