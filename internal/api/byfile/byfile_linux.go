package byfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/p2pnode/p2pnode/internal/heap"
)

// watchEvery bounds how long a program that writes to a mapped file goes unnoticed. It waits meanwhile.
const watchEvery = 20 * time.Millisecond

// copyWithin leaves time to end the call before the system lets a writer in, which it does
// after 45 s by default. It is a variable for tests.
var copyWithin = 20 * time.Second

// local lists the file systems that no other machine writes to, past a lease.
var local = []int64{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC,
	unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, 0x2fc12fc1, // ZFS
}

// Name returns how to name f to a peer for as long as it is open, or "" if it is no plain file.
func Name(f *os.File) string {
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return spell(os.Getpid(), int(f.Fd()), info)
}

// The inode and the time keep a client in another container, or at the far end of a
// tunnel, from naming some other process's file, by chance or on purpose.
func spell(pid, fd int, info fs.FileInfo) string {
	return fmt.Sprintf("%d:%d:%d:%d", pid, fd, info.Sys().(*syscall.Stat_t).Ino, info.ModTime().UnixNano())
}

func open(name string) (*os.File, error) {
	var pid, fd int
	if _, err := fmt.Sscanf(name, "%d:%d:", &pid, &fd); err != nil {
		return nil, errors.New("its name is not PID:FD:INODE:MTIME")
	}
	errNone := errors.New("no process that it can see has such a file open")
	// Opening anything but a plain file may have effects, so it is looked at first.
	handle, err := os.OpenFile(fmt.Sprintf("/proc/%d/fd/%d", pid, fd), unix.O_PATH, 0)
	if err != nil {
		return nil, errNone
	}
	defer handle.Close()
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() || spell(pid, fd, info) != name {
		return nil, errNone
	}
	return os.Open(fmt.Sprintf("/proc/self/fd/%d", handle.Fd()))
}

// steady maps f if its content can be kept from changing until release, and otherwise returns nil.
//
// A file with no name is the client's alone, which leaves it be. For any other, a lease
// has the system hold up whoever would write to it, until a copy has taken its place.
func steady(f *os.File, spoiled func(error)) (data []byte, release func(), named bool) {
	var stat unix.Stat_t
	if unix.Fstat(int(f.Fd()), &stat) != nil {
		return nil, nil, named
	}
	named = stat.Nlink > 0
	setLease := func(kind int) error { _, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, kind); return err }
	var system unix.Statfs_t
	if named && (unix.Fstatfs(int(f.Fd()), &system) != nil || !slices.Contains(local, int64(uint32(system.Type)))) {
		return nil, nil, named
	}
	if named && (setLease(unix.F_RDLCK) != nil || unix.Fstat(int(f.Fd()), &stat) != nil) {
		return nil, nil, named
	}
	data, err := unix.Mmap(int(f.Fd()), 0, int(stat.Size), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return nil, nil, named
	}
	if heap.Affords(len(data)) {
		_ = unix.Madvise(data, unix.MADV_POPULATE_READ)
	} else {
		_ = unix.Madvise(data, unix.MADV_HUGEPAGE) // which reads ahead, in pieces of that size
	}

	var watching sync.WaitGroup
	done := make(chan struct{})
	if named {
		watching.Go(func() {
			if !awaitWriter(f, done) {
				return
			}
			if err := replace(data, f, stat); err != nil {
				spoiled(fmt.Errorf("the update's file was opened for writing during its round, and no copy could be made: %w; leave it be until the round ends", err))
				return // the writer waits on, until the peer has let go
			}
			_ = setLease(unix.F_UNLCK)
		})
	}
	return data, func() {
		close(done)
		watching.Wait()
		_ = unix.Munmap(data)
	}, named
}

// awaitWriter reports whether a writer wants the leased file before done.
func awaitWriter(f *os.File, done <-chan struct{}) bool {
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		select {
		case <-done:
			return false
		case <-tick.C:
		}
		if kind, err := unix.FcntlInt(f.Fd(), unix.F_GETLEASE, 0); err != nil || kind != unix.F_RDLCK {
			return true
		}
	}
}

// replace maps a copy of f at data's address, which readers do not notice.
func replace(data []byte, f *os.File, was unix.Stat_t) error {
	end := time.Now().Add(copyWithin)
	copied, err := heap.Scratch(len(data))
	if err != nil {
		return err
	}
	defer copied.Close()
	for left := int64(len(data)); left > 0; left -= 64 << 20 {
		if time.Now().After(end) {
			return fmt.Errorf("that takes more than %v", copyWithin)
		}
		if _, err := io.CopyN(copied, f, min(left, 64<<20)); err != nil {
			return err
		}
		var now unix.Stat_t
		if unix.Fstat(int(f.Fd()), &now) != nil || now.Mtim != was.Mtim || now.Size != was.Size {
			return errors.New("it has changed already")
		}
	}
	_, err = unix.MmapPtr(int(copied.Fd()), 0, unsafe.Pointer(&data[0]), uintptr(len(data)), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED)
	return err
}
