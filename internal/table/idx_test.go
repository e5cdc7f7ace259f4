package table

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	twoImages = "\x00\x00\x08\x03" + "\x00\x00\x00\x02" + "\x00\x00\x00\x01" + "\x00\x00\x00\x03" + "\x01\x02\x03" + "\x04\x05\xff"
	twoLabels = "\x00\x00\x08\x01" + "\x00\x00\x00\x02" + "\x07\x09"
)

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestAFolderOfIDXFiles(t *testing.T) {
	dir := folder(t, map[string]string{
		"train-images-idx3-ubyte":    twoImages,
		"train-labels-idx1-ubyte.gz": string(pack([]byte(twoLabels))),
		"t10k-images-idx3-ubyte.gz":  string(pack([]byte(twoImages))),
	})
	train, err := Open(dir, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := meaning(train); got != "label=7|9\npixel0=1|4\npixel1=2|5\npixel2=3|255" {
		t.Errorf("the training images are\n%s", got)
	}
	path, _ := TestFile(dir)
	if test, err := Open(path, Options{}); err != nil || test.Rows != 2 || test.Find(ImageLabel) != nil {
		t.Errorf("the test images, which have no labels, are %+v, %v", test, err)
	}

	if path, err = train.Save(t.TempDir(), []int{1}); err != nil {
		t.Fatal(err)
	}
	saved, err := Open(path, Options{})
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := meaning(saved); got != "label=9\npixel0=4\npixel1=5\npixel2=255" {
		t.Errorf("the saved image is\n%s", got)
	}
}

func TestBadIDXFiles(t *testing.T) {
	for want, files := range map[string][2]string{
		"header promises": {twoImages[:len(twoImages)-1], twoLabels},
		"4 GiB":           {strings.Replace(twoImages, "\x00\x00\x00\x02", "\xff\xff\xff\xff", 1), twoLabels},
		"one label":       {twoImages, "\x00\x00\x08\x01\x00\x00\x00\x01\x07"},
		"unsigned bytes":  {strings.Replace(twoImages, "\x08", "\x0d", 1), twoLabels},
		"holds labels":    {twoLabels, twoLabels},
	} {
		dir := folder(t, map[string]string{"images.idx": files[0], "labels.idx": files[1]})
		if _, err := Open(dir, Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestTheBuiltInDigitsAreThePublishedOnes(t *testing.T) {
	digits, err := Open("", Options{})
	if err != nil {
		t.Fatal(err)
	}
	var ink float64
	counts := make([]int, 10)
	for _, c := range digits.Columns {
		number, _ := c.Numbers()
		for row := range digits.Rows {
			if v := number(c.Cell(row)); c.Name == ImageLabel {
				counts[int(v)]++
			} else {
				ink += v
			}
		}
	}
	if want := []int{178, 182, 177, 183, 181, 182, 181, 179, 174, 180}; len(digits.Columns) != 65 || ink != 561718 || !slices.Equal(counts, want) {
		t.Errorf("got %d columns, pixels that sum to %v, and classes of %v", len(digits.Columns), ink, counts)
	}
}
