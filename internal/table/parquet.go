package table

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
	"github.com/x448/float16"

	"github.com/p2pnode/p2pnode/internal/table/spell"
)

func readParquet(file *io.SectionReader, opts Options) (*Table, error) {
	f, err := parquet.OpenFile(file, file.Size(), parquet.SkipBloomFilters(true), parquet.SkipPageIndex(true))
	if err != nil {
		return nil, damagedParquet(err)
	}
	var unpacked float64
	for _, group := range f.Metadata().RowGroups {
		for _, chunk := range group.Columns {
			unpacked += float64(chunk.MetaData.TotalUncompressedSize)
		}
	}
	fields := f.Root().Columns()
	if max(unpacked, float64(f.NumRows())*float64(len(fields))) > maxBytes {
		return nil, errTooLarge
	}

	b := &builder{t: &Table{Format: "Parquet", typed: true, decimal: decimalNames[opts.Decimal]}}
	var names []string
	place := map[int]int{} // in a row of the table, by the file's index of the column
	var spellers []func(parquet.Value) string
	for _, c := range fields {
		switch {
		case !c.Leaf() || c.Repeated():
			b.t.Skipped = append(b.t.Skipped, "column "+spell.Quote(c.Name())+", which holds lists or records")
		case !strings.HasPrefix(c.Name(), "__index_level_"): // pandas' row numbers
			place[c.Index()], names, spellers = len(names), append(names, c.Name()), append(spellers, speller(c.Type()))
		}
	}
	if err := b.setHeader(names, 0); err != nil {
		return nil, err
	}
	cells, number := make([]string, len(names)), 0
	for _, group := range f.RowGroups() {
		err := eachRow(group, func(row parquet.Row) error {
			clear(cells)
			for _, v := range row {
				if i, ok := place[v.Column()]; ok && !v.IsNull() {
					cells[i] = spellers[i](v)
				}
			}
			if number++; trim(cells) == 0 {
				return nil
			}
			return b.addRow(number, cells)
		})
		if err != nil {
			return nil, err
		}
	}
	if int64(number) != f.NumRows() {
		return nil, damagedParquet(fmt.Errorf("it has %d of its %d rows", number, f.NumRows()))
	}
	return b.table()
}

func damagedParquet(err error) error {
	return fmt.Errorf("the Parquet file is damaged or encrypted (%.200s); export it again", err.Error())
}

func eachRow(group parquet.RowGroup, take func(parquet.Row) error) error {
	rows := group.Rows()
	defer rows.Close()
	for batch := make([]parquet.Row, 64); ; {
		n, err := rows.ReadRows(batch)
		for _, row := range batch[:n] {
			if err := take(row); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) || n == 0 && err == nil {
			return nil
		} else if err != nil {
			return damagedParquet(err)
		}
	}
}

// speller returns a function that writes a value as a CSV export would.
func speller(t parquet.Type) func(parquet.Value) string {
	var meaning format.LogicalTypeValue
	if logical := t.LogicalType(); logical != nil {
		meaning = logical.Value
	}
	const day = 24 * 60 * 60
	switch meaning := meaning.(type) {
	case *format.DateType:
		return func(v parquet.Value) string { return time.Unix(int64(v.Int32())*day, 0).UTC().Format(time.DateOnly) }
	case *format.TimestampType:
		perSecond := int64(1e9)
		switch meaning.Unit.Value.(type) {
		case *format.MilliSeconds:
			perSecond = 1e3
		case *format.MicroSeconds:
			perSecond = 1e6
		}
		return func(v parquet.Value) string { return time.Unix(v.Int64()/perSecond, 0).UTC().Format(time.DateTime) }
	case *format.DecimalType:
		scale := min(max(int(meaning.Scale), 0), maxNumberBytes)
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
		return func(v parquet.Value) string {
			return stored(new(big.Rat).SetFrac(unscaled(v), unit).FloatString(scale))
		}
	case *format.IntType:
		if !meaning.IsSigned && t.Kind() == parquet.Int32 {
			return func(v parquet.Value) string { return strconv.FormatUint(uint64(v.Uint32()), 10) }
		} else if !meaning.IsSigned {
			return func(v parquet.Value) string { return strconv.FormatUint(v.Uint64(), 10) }
		}
	case *format.Float16Type:
		return func(v parquet.Value) string {
			return spellFloat(float64(float16.Frombits(binary.LittleEndian.Uint16(v.ByteArray())).Float32()), 32)
		}
	case *format.UUIDType:
		return func(v parquet.Value) string { return hex.EncodeToString(v.ByteArray()) }
	}
	return func(v parquet.Value) string {
		switch v.Kind() {
		case parquet.Float:
			return spellFloat(float64(v.Float()), 32)
		case parquet.Double:
			return spellFloat(v.Double(), 64)
		case parquet.Int96: // Spark's time stamp: nanoseconds, and a Julian day
			const epoch = 2440588
			stamp := v.Int96()
			return time.Unix((int64(stamp[2])-epoch)*day, int64(stamp[1])<<32|int64(stamp[0])).UTC().Format(time.DateTime)
		case parquet.ByteArray, parquet.FixedLenByteArray:
			if meaning == nil { // any bytes, which must not stop the other columns from being read
				return strings.ToValidUTF8(v.String(), "\ufffd")
			}
		}
		return v.String()
	}
}

func spellFloat(v float64, bits int) string {
	if size := math.Abs(v); size >= 1e-6 && size < 1e21 {
		return stored(strconv.FormatFloat(v, 'f', -1, bits))
	}
	return strconv.FormatFloat(v, 'g', -1, bits)
}

// unscaled returns the digits of a decimal, which are in two's complement.
func unscaled(v parquet.Value) *big.Int {
	switch v.Kind() {
	case parquet.Int32:
		return big.NewInt(int64(v.Int32()))
	case parquet.Int64:
		return big.NewInt(v.Int64())
	}
	data := v.ByteArray()
	digits := new(big.Int).SetBytes(data)
	if len(data) > 0 && data[0] >= 0x80 {
		digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), 8*uint(len(data))))
	}
	return digits
}
