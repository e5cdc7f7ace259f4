//go:build !amd64

package stream

type roundKeys struct{}

func (*roundKeys) init(*[16]byte) {}

func (*roundKeys) add([]byte, int, bool) bool { return false }
