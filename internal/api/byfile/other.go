//go:build !linux

package byfile

import (
	"errors"
	"os"
)

// Name returns how to name f to a peer, which here is "".
func Name(*os.File) string { return "" }

func open(string) (*os.File, error) { return nil, errors.New("that works on Linux alone") }

func steady(*os.File, func(error)) ([]byte, func(), bool) { return nil, nil, false }
