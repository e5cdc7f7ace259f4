package heap

import (
	"runtime"
	"strings"
	"testing"
)

func TestAContainersLimitCounts(t *testing.T) {
	defer func(old func() (uint64, error)) { containerLimit = old }(containerLimit)
	containerLimit = func() (uint64, error) { return 200e6, nil }

	if err := Fits(201e6); err == nil || !strings.Contains(err.Error(), "this container's limit is 200 MB") {
		t.Errorf("a model over the limit gives %v", err)
	}
	first, err := Take(120e6)
	if err != nil || len(first) != 120e6 {
		t.Fatalf("a model within the limit gives %d bytes and %v", len(first), err)
	}
	if _, err := Take(120e6); err == nil || !strings.Contains(err.Error(), "free of this container's limit") {
		t.Errorf("a second one beside it gives %v", err)
	}
	runtime.KeepAlive(first)
	if _, err := Take(120e6); err != nil {
		t.Errorf("a second one in its place gives %v", err)
	}
}
