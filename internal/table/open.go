package table

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

//go:embed digits/*.gz
var digits embed.FS

// Open reads a CSV file, a workbook, a Parquet file, an IDX file of images with
// the labels that lie beside it, or the training images in a folder of IDX files.
// Any of them may be packed with gzip. The empty path stands for the built-in
// handwritten digits, whose authors are credited in digits/README.md.
func Open(path string, opts Options) (*Table, error) {
	if err := opts.Check(); err != nil {
		return nil, err
	}
	if path == "" {
		t, err := openFile(digits, "digits/digits-images-idx3-ubyte.gz", opts)
		return named(t, err, "the built-in digits")
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		images := imageFiles(path, "train")
		if len(images) == 0 {
			images = imageFiles(path, "")
		}
		if len(images) != 1 {
			return nil, fmt.Errorf("%s is a folder with %d IDX files of training images; name the file to read", path, len(images))
		}
		path = images[0]
	}
	t, err := openFile(os.DirFS(filepath.Dir(path)), filepath.Base(path), opts)
	return named(t, err, path)
}

// TestFile returns the test images in a folder of IDX files. It reports false
// for any other path.
func TestFile(path string) (string, bool) {
	images := append(imageFiles(path, "t10k"), imageFiles(path, "test")...)
	if len(images) != 1 {
		return "", false
	}
	return images[0], true
}

// imageFiles lists the IDX images in dir whose name holds part. A file that is
// there both plain and packed counts once.
func imageFiles(dir, part string) []string {
	entries, _ := os.ReadDir(dir) // what cannot be listed holds none
	var paths []string
	seen := map[string]bool{}
	for _, e := range entries {
		name := strings.TrimSuffix(e.Name(), ".gz")
		if strings.Contains(name, "images") && strings.Contains(name, "idx") && strings.Contains(name, part) && !seen[name] {
			seen[name] = true
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	return paths
}

func named(t *Table, err error, name string) (*Table, error) {
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	t.Name = name
	return t, nil
}

func openFile(dir fs.FS, name string, opts Options) (*Table, error) {
	f, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t, err := read(f, opts)
	if err != nil || !t.Images() {
		return t, err
	}
	return t, t.addLabels(dir, name)
}

// read tells the format by the content, since names often mislead.
func read(file io.Reader, opts Options) (*Table, error) {
	r, err := unpack(file)
	if err != nil {
		return nil, err
	}
	head, _ := r.Peek(128) // a read error comes again below
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	if err := refuseOtherFormats(head); err != nil {
		return nil, err
	}
	if starts("PK\x03\x04") {
		return readWhole(file, r, opts, readWorkbook)
	}
	switch {
	case opts.Sheet != "":
		return nil, errors.New("it is not a workbook; leave out `sheet`")
	case starts("\x00\x00"):
		return readImages(r)
	case starts("PAR1") && len(head) > 4 && head[4] == 0x15: // and not a CSV file whose first column is PAR1
		return readWhole(file, r, opts, readParquet)
	}
	return readCSV(r, opts)
}

// readWhole serves the formats whose index is at their end. A file that cannot
// be read at any place, being packed or a pipe, is first read into memory.
func readWhole(file io.Reader, unpacked *bufio.Reader, opts Options, read func(*io.SectionReader, Options) (*Table, error)) (t *Table, err error) {
	// The libraries index by what the file says, and a damaged file can say anything.
	defer func() {
		if cause := recover(); cause != nil {
			t, err = nil, fmt.Errorf("the file is damaged (%.200v); export it again", cause)
		}
	}()
	if f, ok := file.(*os.File); ok {
		var magic [2]byte
		info, err := f.Stat()
		if _, atErr := f.ReadAt(magic[:], 0); err == nil && atErr == nil && string(magic[:]) != gzipMagic {
			return read(io.NewSectionReader(f, 0, info.Size()), opts)
		}
	}
	data, err := io.ReadAll(io.LimitReader(unpacked, maxWorkbookBytes+1))
	if err != nil {
		return nil, fmt.Errorf("the file is damaged: %w", err)
	} else if len(data) > maxWorkbookBytes {
		return nil, errors.New("it is larger than 1 GiB, and packed or a pipe; name the plain file")
	}
	return read(io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), opts)
}

const gzipMagic = "\x1f\x8b"

func unpack(file io.Reader) (*bufio.Reader, error) {
	r := bufio.NewReader(file)
	if magic, _ := r.Peek(2); string(magic) != gzipMagic {
		return r, nil
	}
	packed, err := gzip.NewReader(r)
	if err != nil {
		return nil, fmt.Errorf("the gzip file is damaged: %w", err)
	}
	return bufio.NewReader(packed), nil
}
