package render

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/charmbracelet/lipgloss"

	"github.com/juneau-top/juneau-top/internal/cli/output"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// Preview is what a change would do.
type Preview struct {
	reach.Difference
	// Offline is set when there is no conntrack to read.
	Offline bool
	// Live counts the connections, of which Cuts would end.
	Live int
	Cuts []reach.Cut
	// Caveats say why the answer is incomplete.
	Caveats []policy.Caveat
}

// WriteText writes a section each for the objects, what opens, what closes and what is cut.
func (v Preview) WriteText(w io.Writer) error {
	p := newPage(w)
	if len(v.Edits) == 0 {
		p.line("No object would change.")
		return p.flush(w)
	}
	p.line(p.strong("Changes " + text.Count(len(v.Edits), "object")))
	signs := map[reach.Operation]string{reach.Create: p.good("+"), reach.Update: p.warn("~"), reach.Delete: p.bad("-")}
	for _, edit := range v.Edits {
		p.line("  ", signs[edit.Operation], " ", p.plain(edit.Object.String()))
	}
	p.paths("Opens", p.good, v.Opened)
	p.paths("Closes", p.bad, v.Closed)
	if len(v.Tolerated) > 0 {
		p.paths("Audits, and would close once enforced,", p.warn, v.Tolerated)
	}
	if !v.Offline {
		p.cuts(v.Cuts, v.Live)
	}
	return p.flush(w)
}

// paths writes each destination once, with a line for the sources that share their ports.
func (p *page) paths(verb string, color paint, paths []reach.Path) {
	p.line()
	if len(paths) == 0 {
		p.line(p.strong(verb + " nothing"))
		return
	}
	p.line(p.strong(verb + " " + text.Count(len(paths), "path")))
	var rows [][]string
	for len(paths) > 0 {
		to, sources := paths[0].To, map[string][]string{}
		var ports []string
		for ; len(paths) > 0 && paths[0].To == to; paths = paths[1:] {
			set := paths[0].Ports.String()
			if family := paths[0].Family; family != 0 {
				set += " over " + family.String()
			}
			if sources[set] == nil {
				ports = append(ports, set)
			}
			sources[set] = append(sources[set], paths[0].From)
		}
		slices.Sort(ports)
		destination := p.faint("to ") + p.plain(to)
		for _, set := range ports {
			what, lead := color(set), p.faint("from ")
			for _, names := range wrap(sources[set]) {
				rows = append(rows, []string{destination, what, lead + p.plain(names)})
				destination, what, lead = "", "", pad("", lipgloss.Width(lead))
			}
		}
	}
	p.columns(rows)
}

// wrap joins names into short lines.
func wrap(names []string) []string {
	const width = 48
	lines := []string{names[0]}
	for _, name := range names[1:] {
		last := &lines[len(lines)-1]
		if *last += ","; len(*last)+len(name) < width {
			*last += " " + name
		} else {
			lines = append(lines, name)
		}
	}
	return lines
}

// cuts lists the connections under what would cut them.
func (p *page) cuts(cuts []reach.Cut, live int) {
	p.line()
	switch {
	case live == 0:
		p.line(p.strong("Cuts nothing: no connection is live"))
	case len(cuts) == 0:
		p.line(p.strong("Cuts nothing: " + text.Count(live, "live connection") + " would go on"))
	default:
		p.line(p.strong(fmt.Sprintf("Cuts %d of %s", len(cuts), text.Count(live, "live connection"))))
	}
	var causes []string
	rows := map[string][][]string{}
	for _, c := range cuts {
		cause := sentence(c.Cause)
		if rows[cause] == nil {
			causes = append(causes, cause)
		}
		to := socket(c.To, c.Protocol)
		if c.Dialled != c.To {
			to += " through " + c.Dialled.AddrPort().String()
		} else if c.Query(policy.Egress).Translated() {
			to = c.Backend.String() + " through " + to
		}
		if c.Family() == policy.IPv6 && named(c.From) && named(c.Dialled) {
			to += " over IPv6"
		}
		rows[cause] = append(rows[cause], []string{
			"  " + p.bad("✗ ") + c.Protocol.String(), p.plain(socket(c.From, c.Protocol) + " → " + to),
		})
	}
	for _, cause := range causes {
		p.line("  ", p.plain(cause))
		p.columns(rows[cause])
	}
}

func named(end flow.End) bool { return end.Pod != "" || end.Name != "" }

func socket(end flow.End, protocol policy.Protocol) string {
	if !protocol.HasPorts() {
		return end.String()
	}
	return net.JoinHostPort(end.String(), strconv.Itoa(int(end.Port)))
}

type editJSON struct {
	Change reach.Operation `json:"change"`
	Object string          `json:"object"`
}

type pathJSON struct {
	Change string `json:"change"`
	From   string `json:"from"`
	To     string `json:"to"`
	Ports  string `json:"ports"`
	Family string `json:"family,omitempty"`
}

type cutJSON struct {
	Change  string         `json:"change"`
	Proto   string         `json:"proto"`
	Saddr   netip.Addr     `json:"saddr"`
	Sport   uint16         `json:"sport"`
	Daddr   netip.Addr     `json:"daddr"`
	Dport   uint16         `json:"dport"`
	SrcPod  policy.PodName `json:"src_pod"`
	DstPod  policy.PodName `json:"dst_pod"`
	Through netip.AddrPort `json:"through,omitzero"`
	Policy  string         `json:"policy"`
	Reason  string         `json:"reason"`
	SrcName string         `json:"src_name,omitempty"`
	DstName string         `json:"dst_name,omitempty"`
}

// WriteJSON writes one flat object a line.
func (v Preview) WriteJSON(w io.Writer) error {
	out := bufio.NewWriter(w)
	var errs []error
	for _, edit := range v.Edits {
		errs = append(errs, output.WriteJSON(out, editJSON{edit.Operation, edit.Object.String()}))
	}
	paths := map[string][]reach.Path{"open": v.Opened, "close": v.Closed, "audit": v.Tolerated}
	for _, change := range []string{"open", "close", "audit"} {
		for _, path := range paths[change] {
			errs = append(errs, output.WriteJSON(out, pathJSON{change, path.From, path.To, path.Ports.String(), familyName(path.Family)}))
		}
	}
	for _, c := range v.Cuts {
		cut := cutJSON{
			Change: "cut", Proto: c.Protocol.String(), SrcPod: c.From.Pod, DstPod: c.To.Pod, SrcName: c.From.Name, DstName: c.To.Name,
			Saddr: c.From.Addr, Sport: c.From.Port, Daddr: c.To.Addr, Dport: c.To.Port,
			Policy: policy.JoinRefs(c.Cause.By), Reason: sentence(c.Cause),
		}
		if c.Dialled != c.To {
			cut.Through = c.Dialled.AddrPort()
		}
		errs = append(errs, output.WriteJSON(out, cut))
	}
	for _, caveat := range v.Caveats {
		errs = append(errs, output.WriteJSON(out, struct {
			Change string `json:"change"`
			policy.Caveat
		}{"incomplete", caveat}))
	}
	return cmp.Or(cmp.Or(errs...), out.Flush())
}
