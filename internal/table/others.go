package table

import (
	"bytes"
	"errors"
	"fmt"
)

// refuseOtherFormats names, by their first bytes, the files that are not read.
func refuseOtherFormats(head []byte) error {
	starts := func(magic string) bool { return bytes.HasPrefix(head, []byte(magic)) }
	export := func(file, program, line string) error {
		return fmt.Errorf("this is %s file; export it in %s with: %s", file, program, line)
	}
	// Before version 13, Stata began with its format's number, a byte order, 1 and 0.
	oldStata := len(head) > 3 && head[0] >= 102 && head[0] <= 115 && (head[1] == 1 || head[1] == 2) && head[2] == 1
	switch {
	case starts("$FL2"), starts("$FL3"), bytes.Contains(head, []byte("SPSS PORT FILE")):
		return export("an SPSS", "SPSS", "SAVE TRANSLATE /OUTFILE='data.csv' /TYPE=CSV /ENCODING='UTF8' /FIELDNAMES.")
	case starts("<stata_dta>"), oldStata:
		return export("a Stata", "Stata", "export delimited using data.csv")
	case starts("HEADER RECORD*******LIB"), starts("\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xc2\xea\x81\x60"):
		return export("a SAS", "SAS", "proc export data=NAME outfile='data.csv' dbms=csv; run;")
	case starts("\xd0\xcf\x11\xe0"):
		return errors.New(`this is an .xls workbook, or one with a password; save the sheet as .xlsx with no password, or as "CSV UTF-8"`)
	}
	return nil
}
