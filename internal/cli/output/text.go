package output

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"io"
	"iter"
	"regexp"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/juneau-top/juneau-top/internal/text"
)

// WriteTable writes rows in aligned columns, under the header in upper case. An
// empty cell shows as "-", so that awk can count fields.
func WriteTable(w io.Writer, header []string, rows [][]string) error {
	rows = append([][]string{text.Names(header, strings.ToUpper)}, rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], runewidth.StringWidth(shown(cell)))
		}
	}

	out := bufio.NewWriter(w)
	var line []byte
	for _, row := range rows {
		line = line[:0]
		for i, cell := range row {
			if cell = shown(cell); i < len(row)-1 {
				cell = runewidth.FillRight(cell, widths[i]+2)
			}
			line = append(line, cell...)
		}
		line = append(line, '\n')
		if _, err := out.Write(line); err != nil {
			return err
		}
	}
	return out.Flush()
}

func shown(cell string) string { return cmp.Or(text.Safe(cell), "-") }

// Branch is a line of a tree, with the lines below it.
type Branch struct {
	Text     string
	Children []Branch
}

// WriteTree draws each root with its descendants.
func WriteTree(w io.Writer, roots ...Branch) error {
	out := bufio.NewWriter(w)
	for _, root := range roots {
		root.write(out, "", "")
	}
	return out.Flush()
}

func (b Branch) write(out *bufio.Writer, lead, indent string) {
	// Flush reports the first error.
	_, _ = out.WriteString(lead + text.Safe(b.Text) + "\n")
	for i, child := range b.Children {
		if i < len(b.Children)-1 {
			child.write(out, indent+"├─ ", indent+"│  ")
		} else {
			child.write(out, indent+"└─ ", indent+"   ")
		}
	}
}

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
