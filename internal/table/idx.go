package table

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

const (
	idxBytes = 0x08 // the IDX code for unsigned bytes
	// ImageLabel names the column that holds the labels of IDX images.
	ImageLabel = "label"
)

// byteCells spells each byte, so that a pixel is its own code.
var byteCells = sync.OnceValue(func() (all []string) {
	for b := range 256 {
		all = append(all, strconv.Itoa(b))
	}
	return all
})

// readIDX returns an IDX file's number of items, the shape of one, and the data.
func readIDX(r io.Reader) (items int, shape []int, data []byte, err error) {
	var magic [4]byte
	if _, err := io.ReadFull(r, magic[:]); err != nil {
		return 0, nil, nil, fmt.Errorf("the IDX header is cut short: %w", err)
	}
	if magic[0] != 0 || magic[1] != 0 || magic[2] != idxBytes || magic[3] == 0 {
		return 0, nil, nil, fmt.Errorf("it starts with % x, so it is neither CSV nor IDX of unsigned bytes", magic)
	}
	dims := make([]uint32, magic[3])
	if err := binary.Read(r, binary.BigEndian, dims); err != nil {
		return 0, nil, nil, fmt.Errorf("the IDX header is cut short: %w", err)
	}
	width := int64(1)
	for _, d := range dims[1:] {
		if width *= int64(d); width == 0 || width > MaxColumns {
			return 0, nil, nil, fmt.Errorf("its images have the shape %v; one may have 1 to %d pixels", dims[1:], MaxColumns)
		}
		shape = append(shape, int(d))
	}
	size := width * int64(dims[0])
	if size == 0 || size > maxBytes || dims[0] > maxRows {
		return 0, nil, nil, fmt.Errorf("its header promises %d bytes; a file may hold 1 byte to 4 GiB", size)
	}
	// Memory follows the bytes that come, not those that the header promises.
	if data, err = io.ReadAll(io.LimitReader(r, size+1)); err != nil {
		return 0, nil, nil, fmt.Errorf("the file is damaged: %w", err)
	}
	if int64(len(data)) != size {
		return 0, nil, nil, fmt.Errorf("its length is not the %d bytes that its header promises; copy it again", size)
	}
	return int(dims[0]), shape, data, nil
}

func readImages(r io.Reader) (*Table, error) {
	rows, shape, data, err := readIDX(r)
	if err != nil {
		return nil, err
	}
	if len(shape) == 0 {
		return nil, errors.New("this IDX file holds labels; name the file of images, or its folder")
	}
	t := &Table{Rows: rows, image: shape, Format: fmt.Sprintf("IDX images of shape %v", shape)}
	width := len(data) / rows
	for i := range width {
		t.Columns = append(t.Columns, &Column{Name: "pixel" + strconv.Itoa(i), table: t, index: i, cells: cells{known: byteCells(), low: make([]byte, rows)}})
	}
	const block = 64 // rows that are turned into columns while they are in the cache
	for first := 0; first < rows; first += block {
		for i, c := range t.Columns {
			for row := first; row < min(first+block, rows); row++ {
				c.cells.low[row] = data[row*width+i]
			}
		}
	}
	return t, nil
}

// addLabels adds the labels that go with a file of images, if there are any.
func (t *Table) addLabels(dir fs.FS, images string) error {
	plain := strings.TrimSuffix(images, ".gz")
	name := strings.NewReplacer("images", "labels", "idx2", "idx1", "idx3", "idx1", "idx4", "idx1").Replace(plain)
	if name == plain {
		return nil
	}
	f, err := dir.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		name += ".gz"
		f, err = dir.Open(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	r, err := unpack(f)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	rows, shape, labels, err := readIDX(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if len(shape) != 0 || rows != t.Rows {
		return fmt.Errorf("it has %d images, but %s does not hold one label for each", t.Rows, name)
	}
	t.Columns = append(t.Columns, &Column{Name: ImageLabel, table: t, index: len(t.Columns), cells: cells{known: byteCells(), low: labels}})
	return nil
}

func (t *Table) saveImages(dir string, rows []int) (string, error) {
	pixels := t.Columns
	if label := t.Find(ImageLabel); label != nil {
		pixels = pixels[:label.index]
		if err := writeIDX(filepath.Join(dir, "data-labels.idx"), nil, []*Column{label}, rows); err != nil {
			return "", err
		}
	}
	path := filepath.Join(dir, "data-images.idx")
	return path, writeIDX(path, t.image, pixels, rows)
}

func writeIDX(path string, shape []int, columns []*Column, rows []int) error {
	file := binary.BigEndian.AppendUint32([]byte{0, 0, idxBytes, byte(1 + len(shape))}, uint32(len(rows)))
	for _, d := range shape {
		file = binary.BigEndian.AppendUint32(file, uint32(d))
	}
	header := len(file)
	file = append(file, make([]byte, len(rows)*len(columns))...)
	for i, c := range columns {
		for j, row := range rows {
			file[header+j*len(columns)+i] = c.cells.low[row]
		}
	}
	return os.WriteFile(path, file, 0o600)
}
