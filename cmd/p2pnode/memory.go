package main

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/p2pnode/p2pnode/internal/heap"
)

// memoryFlag is a peer's budget in bytes, or 0 for the default.
type memoryFlag int64

func (*memoryFlag) Type() string { return "size" }

func (m *memoryFlag) String() string {
	if *m == 0 {
		return ""
	}
	return strconv.FormatInt(int64(*m), 10)
}

func (m *memoryFlag) Set(text string) error {
	// The library would take 1,5GB for 15GB.
	size, err := humanize.ParseBytes(strings.TrimSpace(text))
	switch {
	case text == "":
	case err != nil || size > math.MaxInt64 || strings.Contains(text, ","):
		return errors.New("that is no size; write it like 200MB or 1.5GiB")
	case size < heap.MinBudget:
		return fmt.Errorf("a peer needs more than %s; give at least %dMB", humanize.Bytes(size), int(heap.MinBudget/1e6))
	}
	*m = memoryFlag(size)
	return nil
}
