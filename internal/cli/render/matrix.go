package render

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/charmbracelet/lipgloss"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Matrix writes a grid of Pods or of workloads. Columns carry the rows' numbers.
func Matrix(w io.Writer, x *reach.Matrix, byWorkload bool) error {
	var groups []reach.Workload
	if byWorkload {
		groups = x.Workloads()
	} else {
		groups = x.Singles()
	}
	p := newPage(w)
	digits, labelWidth := len(strconv.Itoa(len(groups))), 0
	number := func(i int) string { return p.faint(fmt.Sprintf(" %*d", digits, i+1)) }
	labels, numbers := make([]string, len(groups)), make([]string, len(groups))
	for i, group := range groups {
		numbers[i] = number(i)
		labels[i] = numbers[i] + " " + p.plain(group.Name)
		if len(group.Pods) > 1 {
			labels[i] += p.faint(fmt.Sprintf(" ×%d", len(group.Pods)))
		}
		labelWidth = max(labelWidth, lipgloss.Width(labels[i])+1)
	}
	corner := p.strong(strings.TrimSpace(x.Port.String()+" "+x.Family.String())) + p.faint("  from ↓ to →")
	labelWidth = max(labelWidth, lipgloss.Width(corner)+1)
	p.line(pad(corner, labelWidth), strings.Join(numbers, ""))

	gap, yes, no, some := pad("", digits), p.good("✓"), p.faint("·"), p.warn("◐")
	audit, none, unequal := p.warn("!"), p.faint("-"), p.warn("≠")
	var mixed, audited, apart, split bool
	for i, from := range groups {
		cells := []string{pad(labels[i], labelWidth)}
		for _, to := range groups {
			cell, gap := x.Cell(from, to), gap
			if cell.Split > 0 {
				gap, split = pad("", digits-1)+unequal, true
			}
			switch {
			case cell.Apart == cell.Pairs:
				cells, apart = append(cells, gap, none), true
			case cell.All() && cell.Tolerated > 0:
				cells, audited = append(cells, gap, audit), true
			case cell.All():
				cells = append(cells, gap, yes)
			case cell.None():
				cells = append(cells, gap, no)
			default:
				cells, mixed = append(cells, gap, some), true
			}
		}
		p.line(cells...)
	}
	p.line()
	legend := []string{yes, " allowed  ", no, " dropped  "}
	if mixed {
		legend = append(legend, some, " some Pods only  ")
	}
	if audited {
		legend = append(legend, audit, " audited: delivered, but would be dropped")
	}
	p.line(legend...)
	if apart && x.Family == 0 {
		p.line(none, " the Pods share no family")
	} else if apart {
		p.line(none, " one of the Pods has no "+x.Family.String()+" address")
	}
	if split {
		p.line(unequal, fmt.Sprintf(" the families differ in the cell to its right: see --family %s", familyName(x.Family.Other())))
	}
	return p.flush(w)
}

// MatrixJSON writes one object, by Pod.
func MatrixJSON(w io.Writer, x *reach.Matrix) error {
	out := struct {
		Proto   string           `json:"proto"`
		Port    uint16           `json:"port"`
		Pods    []policy.PodName `json:"pods"`
		Allowed [][]bool         `json:"allowed"`
		// Audited holds the indexes of the allowed pairs that enforcing would drop.
		Audited [][2]int `json:"audited,omitempty"`
		Family  string   `json:"family,omitempty"`
		// Split holds the pairs that the other family judges differently.
		Split      [][2]int        `json:"families_differ,omitempty"`
		Incomplete []policy.Caveat `json:"incomplete,omitempty"`
	}{
		Proto: x.Port.Protocol.String(), Port: x.Port.Number, Family: familyName(x.Family), Incomplete: x.Caveats,
		Pods: make([]policy.PodName, len(x.Pods)), Allowed: make([][]bool, len(x.Pods)),
	}
	for i, pod := range x.Pods {
		out.Pods[i], out.Allowed[i] = pod.Name, make([]bool, len(x.Pods))
		for j := range x.Pods {
			out.Allowed[i][j] = x.Allowed(i, j)
			if x.Tolerated(i, j) {
				out.Audited = append(out.Audited, [2]int{i, j})
			}
			if x.Split(i, j) {
				out.Split = append(out.Split, [2]int{i, j})
			}
		}
	}
	return output.WriteJSON(w, out)
}
