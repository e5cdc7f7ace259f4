//go:build !linux

package disk

func hold(string) (release func()) { return func() {} }

func swap(string, string) bool { return false }
