//go:build !linux

package heap

func processLimits(uint64) []limit { return nil }
