package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEveryPeerFindsTheSameLine(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	first, _, _ := strings.Cut(string(out), "\n")
	if err != nil || !strings.HasPrefix(first, "y = 3.00 x + 2.00, hash ") || string(out) != strings.Repeat(first+"\n", sites) {
		t.Fatalf("%v:\n%s", err, out)
	}
}
