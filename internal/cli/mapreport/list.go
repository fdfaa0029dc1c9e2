// Package mapreport prints the results of bpf list and bpf dump.
package mapreport

import (
	"fmt"
	"io"
	"slices"
	"strings"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/text"
)

// cells is a row that is already decoded.
type cells []filter.Value

func (c cells) Value(column int) filter.Value { return c[column] }
func (c cells) CurrentEpoch() uint32          { return 0 }

// List prints each node's maps.
func List(w io.Writer, format output.Format, nodes client.Results[[]*nodev1.Map]) error {
	if format == output.Tree {
		return listTree(w, nodes)
	}
	var rows []filter.Row
	for _, node := range nodes {
		for _, m := range node.Value {
			names := text.Join(m.GetColumns(), ",", (*nodev1.Column).GetName)
			rows = append(rows, cells{
				{Text: node.Node}, {Text: m.GetName()}, {Number: uint64(m.GetId())}, {Text: m.GetKind()},
				{Number: uint64(m.GetEntries())}, {Number: uint64(m.GetMaxEntries())}, {Text: names},
			})
		}
	}
	return output.Rows{All: slices.Values(rows), Columns: []filter.Column{
		{Name: "node", Kind: filter.Text},
		{Name: "name", Kind: filter.Text},
		{Name: "id", Kind: filter.Number},
		{Name: "kind", Kind: filter.Text},
		{Name: "entries", Kind: filter.Number},
		{Name: "max_entries", Kind: filter.Number},
		{Name: "columns", Kind: filter.Names},
	}}.Write(w, format)
}

func listTree(w io.Writer, nodes client.Results[[]*nodev1.Map]) error {
	var roots []output.Branch
	for _, node := range nodes {
		root := output.Branch{Text: node.Node}
		for _, m := range node.Value {
			root.Children = append(root.Children, output.Branch{
				Text:     fmt.Sprintf("%s  %s, id %d, %d of %d", m.GetName(), m.GetKind(), m.GetId(), m.GetEntries(), m.GetMaxEntries()),
				Children: byRole(m, func(column int) string { return m.GetColumns()[column].GetName() }),
			})
		}
		roots = append(roots, root)
	}
	return output.WriteTree(w, roots...)
}

// byRole gives a line each to the key, the value and the derived columns.
func byRole(m *nodev1.Map, word func(column int) string) []output.Branch {
	var lines []output.Branch
	role := nodev1.ColumnRole(-1)
	for i, c := range m.GetColumns() {
		if c.GetRole() != role {
			role = c.GetRole()
			lines = append(lines, output.Branch{Text: strings.ToLower(strings.TrimPrefix(role.String(), "COLUMN_ROLE_")) + ":"})
		}
		lines[len(lines)-1].Text += " " + word(i)
	}
	return lines
}
