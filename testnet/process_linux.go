package testnet

import "syscall"

// attributes keep a terminal's Ctrl-C for the testnet, which stops the peers
// itself, and have the kernel kill them should it die first.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
