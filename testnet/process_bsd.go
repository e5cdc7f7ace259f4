//go:build unix && !linux

package testnet

import "syscall"

// attributes keep a terminal's Ctrl-C for the testnet, which stops the peers
// itself. Should it die first, a frozen peer is alone in an orphaned group, and
// the kernel hangs up on it.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
