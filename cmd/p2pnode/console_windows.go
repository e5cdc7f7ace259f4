package main

import (
	"os"

	"golang.org/x/sys/windows"
)

// takesEscapes asks a console to act on ANSI escapes, and reports whether it will.
func takesEscapes(f *os.File) bool {
	var mode uint32
	h := windows.Handle(f.Fd())
	return windows.GetConsoleMode(h, &mode) == nil && windows.SetConsoleMode(h, mode|windows.ENABLE_VIRTUAL_TERMINAL_PROCESSING) == nil
}
