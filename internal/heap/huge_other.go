//go:build !linux

package heap

func huge([]byte) {}
