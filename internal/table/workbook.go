package table

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"

	"github.com/p2pnode/p2pnode/internal/heap"
	"github.com/p2pnode/p2pnode/internal/table/spell"
)

// What a workbook may unpack to. Its sheets and strings are held in memory, so
// that no patient's row lies in a temporary file.
const (
	maxWorkbookBytes = 1 << 30
	maxPartBytes     = 64 << 20 // of all that is not a sheet or its strings
)

var errNoWorkbook = errors.New(`this is an archive, or a workbook of another kind than .xlsx; unpack it, or save the sheet as .xlsx or "CSV UTF-8"`)

func readWorkbook(file *io.SectionReader, opts Options) (*Table, error) {
	if err := checkArchive(file); err != nil {
		return nil, err
	}
	book, err := excelize.OpenReader(file, excelize.Options{
		UnzipSizeLimit: maxWorkbookBytes, UnzipXMLSizeLimit: maxWorkbookBytes, ShortDatePattern: "yyyy-mm-dd",
	})
	if err != nil {
		return nil, damagedWorkbook(err)
	}
	defer book.Close()
	sheet, err := pickSheet(book, opts.Sheet)
	if err != nil {
		return nil, err
	}
	showOnlyDates(book)
	texts := doubtfulTexts(book)

	// A cell's stored value has all its digits. Only what the cell shows tells a
	// date or a truth value from a number, so the sheet is read in both ways.
	values, err := book.Rows(sheet)
	if err != nil {
		return nil, damagedWorkbook(err)
	}
	shown, err := book.Rows(sheet)
	if err != nil {
		return nil, damagedWorkbook(err)
	}
	b := &builder{t: &Table{Format: "sheet " + spell.Quote(sheet) + " of a workbook", typed: true, decimal: decimalNames[opts.Decimal]}, names: opts.Names, ragged: true}
	for number := 1; values.Next() && shown.Next(); number++ {
		cells, err := values.Columns(excelize.Options{RawCellValue: true})
		looks, lookErr := shown.Columns()
		if err = errors.Join(err, lookErr); err != nil {
			return nil, damagedWorkbook(err)
		}
		for i, look := range looks[:min(len(looks), len(cells))] {
			if look != cells[i] && parseNumber(look).marks == 0 {
				cells[i] = look
			} else if !texts[cells[i]] {
				cells[i] = stored(cells[i])
			}
		}
		if err := b.add(number, cells); err != nil {
			return nil, err
		}
	}
	if err := errors.Join(values.Close(), shown.Close()); err != nil {
		return nil, damagedWorkbook(err)
	}
	return b.table()
}

func damagedWorkbook(err error) error {
	return fmt.Errorf("the workbook is damaged (%.200s); open it and save it again", err.Error())
}

// checkArchive goes by the sizes that the archive lists, before anything is
// unpacked. Package zip holds each part to its listed size.
func checkArchive(file *io.SectionReader) error {
	archive, err := zip.NewReader(file, file.Size())
	if err != nil {
		return damagedWorkbook(err)
	}
	var all, parts float64
	isWorkbook := false
	for _, part := range archive.File {
		name := strings.ToLower(strings.ReplaceAll(part.Name, `\`, "/"))
		isWorkbook = isWorkbook || strings.HasSuffix(name, "workbook.xml")
		all += float64(part.UncompressedSize64)
		if strings.HasSuffix(name, "styles.xml") || strings.HasSuffix(name, "workbook.xml") || strings.Contains(name, "theme/") {
			parts += float64(part.UncompressedSize64)
		}
	}
	switch {
	case !isWorkbook:
		return errNoWorkbook
	case all > maxWorkbookBytes:
		return fmt.Errorf(`the workbook unpacks to %.0f MiB, and the most is %d; save the sheet as "CSV UTF-8"`, all/(1<<20), maxWorkbookBytes>>20)
	case parts > maxPartBytes:
		return fmt.Errorf(`the workbook's styles unpack to %.0f MiB, and the most is %d; save the sheet as "CSV UTF-8"`, parts/(1<<20), maxPartBytes>>20)
	case heap.Fits(int(all)) != nil:
		return fmt.Errorf(`the workbook unpacks to %.0f MiB, which is more memory than this process may have; save the sheet as "CSV UTF-8"`, all/(1<<20))
	}
	return nil
}

// pickSheet returns the named sheet, or else the only one that shows anything.
func pickSheet(book *excelize.File, name string) (string, error) {
	all := book.GetSheetList()
	if name != "" {
		if i := slices.IndexFunc(all, func(sheet string) bool { return spell.Key(sheet) == spell.Key(name) }); i >= 0 {
			return all[i], nil
		}
		return "", fmt.Errorf("`sheet` %s names no sheet; the workbook has %s", spell.Quote(name), spell.List(all, 20))
	}
	filled := slices.DeleteFunc(all, func(sheet string) bool {
		visible, _ := book.GetSheetVisible(sheet)
		rows, err := book.Rows(sheet)
		for visible && err == nil && rows.Next() {
			if cells, err := rows.Columns(excelize.Options{RawCellValue: true}); err != nil || len(cells) > 0 {
				return false
			}
		}
		return true
	})
	switch len(filled) {
	case 0:
		return "", errors.New("the workbook is empty")
	case 1:
		return filled[0], nil
	}
	return "", fmt.Errorf("the workbook has the sheets %s; name one with `sheet`", spell.List(filled, 20))
}

// doubtfulTexts finds the texts like 1.234 in the workbook's XML, where they stand in t
// elements. The library's rows do not tell those from numbers.
func doubtfulTexts(book *excelize.File) map[string]bool {
	texts := map[string]bool{}
	for _, part := range book.Pkg.Range {
		xml, _ := part.([]byte)
		for before := range bytes.SplitSeq(xml, []byte("t>")) {
			closing := bytes.LastIndex(before, []byte("</"))
			if closing < 0 || closing+2 < len(before) && before[len(before)-1] != ':' {
				continue
			}
			if text := string(before[bytes.LastIndexByte(before[:closing], '>')+1 : closing]); parsePlain(text).ambiguous() {
				texts[text] = true
			}
		}
	}
	return texts
}

// formatLiterals matches the parts of a number format that stand for themselves.
var formatLiterals = regexp.MustCompile(`"[^"]*"|\[[^\]]*\]|[\\_*].`)

// showOnlyDates gives every date one format, and takes away all other formats.
func showOnlyDates(book *excelize.File) {
	const general, shortDate = 0, 14
	if book.Styles == nil || book.Styles.CellXfs == nil {
		return
	}
	dates := map[int]bool{}
	for _, builtIn := range [][2]int{{14, 17}, {22, 22}, {27, 31}, {34, 36}, {50, 58}} {
		for id := builtIn[0]; id <= builtIn[1]; id++ {
			dates[id] = true
		}
	}
	if custom := book.Styles.NumFmts; custom != nil {
		for _, f := range custom.NumFmt {
			dates[f.NumFmtID] = strings.ContainsAny(formatLiterals.ReplaceAllString(f.FormatCode, ""), "dDyY")
		}
		custom.NumFmt = nil
	}
	for i, style := range book.Styles.CellXfs.Xf {
		format := general
		if style.NumFmtID != nil && dates[*style.NumFmtID] {
			format = shortDate
		}
		book.Styles.CellXfs.Xf[i].NumFmtID = &format
	}
}
