package table

import (
	"archive/zip"
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/xuri/excelize/v2"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workbook has the clean table below a title, shown with fewer digits than it has.
func workbook(t *testing.T, edit func(*excelize.File)) string {
	t.Helper()
	f := excelize.NewFile()
	for at, row := range map[string][]any{
		"A1": {"Doses"}, "A3": {"town", "dose", "rate", "smoker"},
		"A4": {"Köln", 1234.5, 0.125, true}, "A5": {"Bern, CH", -3, 0.5, false}, "A6": {"Köln", nil, 0.073, true},
	} {
		check(t, f.SetSheetRow("Sheet1", at, &row))
	}
	const wholePercent = 9
	style, err := f.NewStyle(&excelize.Style{NumFmt: wholePercent})
	check(t, err)
	check(t, f.SetCellStyle("Sheet1", "C4", "C6", style))
	edit(f)
	data, err := f.WriteToBuffer()
	check(t, err)
	return data.String()
}

func TestWorkbooksAndParquetMeanWhatTheCSVFileDoes(t *testing.T) {
	want, err := meaningOf(t, clean, Options{})
	check(t, err)
	type row struct {
		Town   string   `parquet:"town"`
		Dose   *float64 `parquet:"dose,optional"`
		Rate   float32  `parquet:"rate"`
		Smoker bool     `parquet:"smoker"`
	}
	var columnar bytes.Buffer
	check(t, parquet.Write(&columnar, []row{{"Köln", new(1234.5), 0.125, true}, {"Bern, CH", new(-3.0), 0.5, false}, {"Köln", nil, 0.073, true}}))
	plain := workbook(t, func(*excelize.File) {})
	withNotes := workbook(t, func(f *excelize.File) {
		_, _ = f.NewSheet("Notes")
		check(t, f.SetCellValue("Notes", "A1", "ask the lab"))
	})
	for name, c := range map[string]struct {
		file string
		opts Options
	}{
		"Parquet": {file: columnar.String()}, "packed Parquet": {file: string(pack(columnar.Bytes()))},
		"workbook": {file: plain}, "one of two sheets": {withNotes, Options{Sheet: "sheet1"}},
	} {
		if got, err := meaningOf(t, c.file, c.opts); err != nil || got != want {
			t.Errorf("%s: got %v\n%s\nwant\n%s", name, err, got, want)
		}
	}
	for want, c := range map[string]struct {
		file string
		opts Options
	}{
		`"Sheet1", "Notes"; name one with`: {file: withNotes},
		"names no sheet":                   {plain, Options{Sheet: "Data"}},
		"not a workbook":                   {clean, Options{Sheet: "Data"}},
		"Parquet file is damaged":          {file: columnar.String()[:columnar.Len()-20]},
		`"1.234" is ambiguous`:             {file: workbook(t, func(f *excelize.File) { check(t, f.SetCellValue("Sheet1", "B4", "1.234")) })},
		`row 5, column "dose"`:             {file: workbook(t, func(f *excelize.File) { check(t, f.SetCellValue("Sheet1", "B5", "low")) })},
	} {
		if _, err := meaningOf(t, c.file, c.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s in it", err, want)
		}
	}
}

func TestAStoredNumberIsNeverInDoubt(t *testing.T) {
	var columnar bytes.Buffer
	check(t, parquet.Write(&columnar, []struct{ Dose float64 }{{1.234}}))
	for _, file := range []string{columnar.String(), workbook(t, func(f *excelize.File) { check(t, f.SetCellValue("Sheet1", "B4", 1.234)) })} {
		if got, err := meaningOf(t, file, Options{Decimal: "comma"}); err != nil || !strings.Contains(got, "dose=1.234") {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestAWorkbooksDatesAreNoNumbers(t *testing.T) {
	table, err := open(t, workbook(t, func(f *excelize.File) {
		check(t, f.SetSheetCol("Sheet1", "E3", &[]any{"seen", time.Date(1950, 3, 4, 0, 0, 0, 0, time.UTC)}))
	}), Options{})
	check(t, err)
	if seen := table.Find("seen"); seen.Kind() != Dates || seen.Cell(0) != "1950-03-04" {
		t.Errorf("%q is of kind %d", seen.Cell(0), seen.Kind())
	}
}

func TestAWorkbookPastTheLimitIsRefusedUnread(t *testing.T) {
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	_, err := archive.Create("xl/workbook.xml")
	check(t, err)
	_, err = archive.CreateRaw(&zip.FileHeader{Name: "xl/worksheets/sheet1.xml", Method: zip.Deflate, UncompressedSize64: maxWorkbookBytes + 1})
	check(t, err)
	check(t, archive.Close())
	if _, err := open(t, file.String(), Options{}); err == nil || !strings.Contains(err.Error(), "unpacks to") {
		t.Errorf("got %v", err)
	}
}
