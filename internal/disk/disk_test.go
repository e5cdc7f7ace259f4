package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	for _, write := range []func(string, fs.FileMode, func(io.Writer) error) error{Write, WriteCopy} {
		dir := t.TempDir()
		path, backup := filepath.Join(dir, "model"), filepath.Join(t.TempDir(), "backup")
		put := func(text string, fails error, want string) {
			t.Helper()
			err := write(path, 0o600, func(w io.Writer) error {
				_, _ = io.WriteString(w, text)
				return fails
			})
			got, _ := os.ReadFile(path)
			if files, _ := os.ReadDir(dir); !errors.Is(err, fails) || string(got) != want || len(files) != 1 {
				t.Fatalf("writing %q gave %v, and left %q in %v", text, err, got, files)
			}
		}
		put("first", nil, "first")
		if err := os.Link(path, backup); err != nil {
			t.Fatal(err)
		}
		put("next", nil, "next")
		put("half", io.ErrUnexpectedEOF, "next")
		if got, _ := os.ReadFile(backup); string(got) != "first" {
			t.Errorf("a hard link to the first file holds %q", got)
		}
		if err := write(t.TempDir(), 0o600, func(io.Writer) error { return nil }); err == nil {
			t.Error("a folder was replaced")
		}
	}
}

func TestReservedSpaceIsNotContent(t *testing.T) {
	path := filepath.Join(t.TempDir(), "model")
	err := WriteCopy(path, 0o600, func(w io.Writer) error {
		Reserve(w.(*os.File), 1<<20)
		_, err := io.WriteString(w, "cut short")
		return err
	})
	if got, _ := os.ReadFile(path); err != nil || string(got) != "cut short" {
		t.Fatalf("%v, and the file has %d bytes", err, len(got))
	}
}
