//go:build !amd64

package mlp

const hasTiles = false

func tile(*float32, int, *float32, int, int, *float32, int, int) { panic("mlp: no kernel for tiles") }
