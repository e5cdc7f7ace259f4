package byfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/p2pnode/p2pnode/internal/layout"
	"github.com/p2pnode/p2pnode/internal/mean"
)

func opened(t *testing.T, flag int, l layout.Layout, data ...byte) *os.File {
	path := filepath.Join(t.TempDir(), "model")
	if err := os.WriteFile(path, append(l.Header(nil), data...), 0o600); err != nil {
		t.Fatal(err)
	}
	f, err := os.OpenFile(path, flag, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

var oneByte = layout.Layout{{Name: "a", Kind: mean.U8}}

func TestOnlyTheVeryFileThatIsNamedIsOpened(t *testing.T) {
	good := Name(opened(t, os.O_RDONLY, oneByte, 7))
	pipe, other, _ := os.Pipe()
	defer pipe.Close()
	defer other.Close()
	info, _ := pipe.Stat()
	fields := strings.Split(good, ":")
	for _, name := range []string{
		"", "model", good + "1", strings.Join(fields[:2], ":") + ":", fmt.Sprintf("%s:%s:1:%s", fields[0], fields[1], fields[3]),
		spell(os.Getpid(), int(pipe.Fd()), info),
	} {
		if _, err := new(Files).Read([]string{name}); !errors.Is(err, ErrUnreachable) {
			t.Errorf("%q gives %v", name, err)
		}
	}
	var files Files
	defer files.Close()
	if m, err := files.Read([]string{good}); err != nil || m.Tensors["a"].Data[0] != 7 {
		t.Errorf("the file gives %v, %v", m, err)
	}
	if _, err := files.Read([]string{good, good}); err == nil || !strings.Contains(err.Error(), "same name") {
		t.Errorf("one tensor twice gives %v", err)
	}
}

func TestAFileThatIsOpenForWritingIsCopied(t *testing.T) {
	f := opened(t, os.O_RDWR, oneByte, 7)
	var files Files
	defer files.Close()
	m, err := files.Read([]string{Name(f)})
	if err := errors.Join(err, f.Truncate(0)); err != nil || m.Tensors["a"].Data[0] != 7 {
		t.Errorf("got %v, %v", m, err)
	}
}

func TestACopyThatTakesTooLongEndsTheCallBeforeTheWriterGetsIn(t *testing.T) {
	defer func(was time.Duration) { copyWithin = was }(copyWithin)
	copyWithin = -1
	f, spoiled, written := opened(t, os.O_RDONLY, oneByte, 7), make(chan error), make(chan error)
	files := Files{Spoiled: func(err error) { spoiled <- err }}
	m, err := files.Read([]string{Name(f)})
	if err != nil {
		t.Fatal(err)
	}
	go func() { written <- os.Truncate(f.Name(), 0) }()
	select {
	case err := <-spoiled:
		if !strings.Contains(err.Error(), "leave it be") || m.Tensors["a"].Data[0] != 7 {
			t.Errorf("got %v, %v", m, err)
		}
	case err := <-written:
		t.Fatalf("the writer got in, with %v", err)
	}
	if files.Close(); <-written != nil {
		t.Error("the writer failed")
	}
}

func TestAFileThatIsNotAlignedOrNotWholeIsReadAsABodyIs(t *testing.T) {
	l := append(layout.Layout{}, oneByte[0], layout.Entry{Name: "b", Kind: mean.U16})
	var files Files
	defer files.Close()
	m, err := files.Read([]string{Name(opened(t, os.O_RDONLY, l, 1, 2, 3))})
	if err != nil || !bytes.Equal(m.Tensors["b"].Data, []byte{2, 3}) || uintptr(unsafe.Pointer(&m.Tensors["b"].Data[0]))%2 != 0 {
		t.Errorf("got %v, %v", m, err)
	}
	if _, err := files.Read([]string{Name(opened(t, os.O_RDONLY, l, 1, 2))}); err == nil || !strings.Contains(err.Error(), "truncated") {
		t.Errorf("a file that is cut short gives %v", err)
	}
}
