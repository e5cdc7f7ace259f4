package testnet

import (
	"errors"
	"os"
	"syscall"
)

const canFreeze = false

// attributes keep a console's Ctrl-C for the testnet, which stops the peers itself.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}

func freeze(*os.Process) error { return errors.ErrUnsupported }
func thaw(*os.Process) error   { return errors.ErrUnsupported }
