package output

import (
	"encoding/csv"
	"io"
	"iter"
	"regexp"
	"strings"

	"github.com/juneau-top/juneau-top/internal/text"
)

// WriteCSV writes a header and records that a spreadsheet shows as text, and never
// runs as formulas. It keeps no record, so the caller may reuse one.
func WriteCSV(w io.Writer, header []string, records iter.Seq[[]string]) error {
	out := csv.NewWriter(w)
	var cells []string
	write := func(record []string) error {
		cells = cells[:0]
		for _, cell := range record {
			cells = append(cells, inert(cell))
		}
		return out.Write(cells)
	}
	if err := write(header); err != nil {
		return err
	}
	for record := range records {
		if err := write(record); err != nil {
			return err
		}
	}
	out.Flush()
	return out.Error()
}

const formulaSigns = "=+-@"

// formula also looks after semicolons, where spreadsheets in many locales start a cell.
var formula = regexp.MustCompile(`(^|;)([\pZ"]*[=+\-@])`)

func inert(cell string) string {
	cell = text.Safe(cell)
	// A lone dash stands for no value.
	if cell == "-" || !strings.ContainsAny(cell, formulaSigns) {
		return cell
	}
	return formula.ReplaceAllString(cell, "$1'$2")
}
