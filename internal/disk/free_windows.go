package disk

import "golang.org/x/sys/windows"

// Free returns how many bytes this user may yet write to the disk that holds dir.
func Free(dir string) (free uint64, err error) {
	name, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	}
	return free, err
}
