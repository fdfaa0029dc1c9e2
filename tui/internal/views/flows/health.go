package flows

import (
	"fmt"
	"strings"

	"github.com/juneau-top/juneau-top/internal/client/traffic"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
)

// health is how a set of flows fares. A greater one is worse.
type health uint8

const (
	healthy health = iota
	audited
	// degraded is when some flows fail, and failing when all do.
	degraded
	failing
)

func (h health) style() screen.Style {
	return [...]screen.Style{screen.Pass, screen.Warn, screen.Warn, screen.Drop}[h]
}

// outcome sums up what became of some flows.
type outcome struct {
	health health
	// silent is set if nothing has failed, but no flow has had an answer either.
	silent bool
	// ended counts the flows whose fate is known, and percent is the share of them that failed.
	ended, percent uint64
	// word says how they failed.
	word string
}

func outcomeOf(c *flow.Counts, protocol policy.Protocol) outcome {
	failed := c.Failed()
	switch {
	case failed == 0 && c.Audited > 0:
		return outcome{health: audited, word: "audited"}
	case failed == 0:
		return outcome{silent: c.Connected == 0 && c.ReceivedBytes == 0}
	}
	// A TCP flow that still waits for its answer has neither failed nor worked.
	worked := c.Opened - min(c.Opened, failed)
	if protocol == policy.TCP {
		worked = c.Connected - min(c.Connected, c.Reset+c.Revoked)
	}
	o := outcome{health: failing, ended: failed + worked, percent: failed * 100 / (failed + worked), word: "failed"}
	if worked > 0 {
		o.health = degraded
	}
	switch failed {
	case c.Dropped():
		o.word = "dropped"
	case c.Refused:
		o.word = "refused"
	case c.Unanswered:
		o.word = "unanswered"
	case c.Reset:
		o.word = "reset"
	}
	return o
}

func (o outcome) mark() screen.Line {
	if o.silent {
		return screen.Text(screen.Dim, "·")
	}
	return screen.Text(o.health.style(), [...]string{"✓", "!", "◐", "✗"}[o.health])
}

// verdict reads like "✓ ok", "✗ dropped" or "◐ 12% refused".
func (o outcome) verdict() screen.Line {
	switch {
	case o.silent:
		return o.mark().Add(screen.Dim, " no reply")
	case o.health == healthy:
		return o.mark().Add(screen.Pass, " ok")
	case o.health == degraded:
		return o.brief().Add(screen.Warn, " "+o.word)
	}
	return o.mark().Add(o.health.style(), " "+o.word)
}

// brief is verdict for a narrow place.
func (o outcome) brief() screen.Line {
	switch {
	case o.health != degraded:
		return o.verdict()
	case o.percent == 0:
		return o.mark().Add(screen.Warn, " <1%")
	}
	return o.mark().Add(screen.Warn, fmt.Sprintf(" %d%%", o.percent))
}

// fate is one way for a flow to fail.
type fate struct {
	count uint64
	// was follows "3 flows were", and advice says what to make of that.
	was, advice string
}

func fates(c *flow.Counts) []fate {
	return []fate{
		{c.Denied, "dropped by policy", "R shows the rules."},
		{c.Revoked, "cut off by a change of policy", "R shows the rules."},
		{c.KernelDropped, "dropped by the kernel", "d shows where and why."},
		{c.Refused, "refused", "Check what listens on the port."},
		{c.Unanswered, "left unanswered", "t traces how far they get."},
		{c.Reset, "reset after connecting", "d shows the resets."},
	}
}

// sentence says what became of the row's flows, and where to look next.
func (r *row) sentence() string {
	switch {
	case r.summed():
		return "A node had no room for more rows, so these flows are summed without their peers and ports."
	case r.health == audited:
		return "Only audit let " + text.Count(r.Audited, "flow") + " pass: enforcing would drop such flows. R shows the rules."
	case r.silent:
		return text.Count(r.Opened, "flow") + " began, and no reply has been seen."
	case r.health == healthy && r.Opened == 0:
		return "No flow began or failed. Older ones still carry data."
	case r.health == healthy:
		return text.Count(r.Opened, "flow") + " began, and none has failed."
	}
	var worst fate
	var all []string
	for _, f := range fates(&r.Counts) {
		if f.count > 0 {
			all = append(all, text.Number(f.count)+" "+f.was)
		}
		if f.count > worst.count {
			worst = f
		}
	}
	subject, verb := text.Number(r.Failed())+" of "+text.Count(r.ended, "flow"), " were "
	if r.Failed() == 1 {
		verb = " was "
	}
	if r.ended == 1 {
		subject = "The one flow"
	} else if r.health == failing {
		subject = "All " + text.Count(r.ended, "flow")
	}
	if len(all) > 1 {
		return subject + " failed" + r.culprit + ": " + strings.Join(all, ", ") + ". " + worst.advice
	}
	return subject + verb + worst.was + r.culprit + ". " + worst.advice
}

// culprit names the one replica that all of a row's failures share, if the others have none.
func culprit(r *traffic.Row) string {
	only := func(end func(*traffic.Pair) flow.End) (name string) {
		var bad policy.PodName
		others := false
		// The pairs come worst first.
		for i := range r.Pairs {
			switch p := &r.Pairs[i]; {
			case i == 0:
				bad = end(p).Pod
			case end(p).Pod != bad && p.Failed() > 0:
				return ""
			case end(p).Pod != bad && end(p).Pod != "":
				others = true
			}
		}
		if others {
			_, name, _ = strings.Cut(string(bad), "/")
		}
		return name
	}
	if pod := only(func(p *traffic.Pair) flow.End { return p.To }); pod != "" {
		return ", only at " + pod
	}
	if pod := only(func(p *traffic.Pair) flow.End { return p.From }); pod != "" {
		return ", only from " + pod
	}
	return ""
}

// pane explains a row: its ends, what became of its flows, and its figures.
func (r *row) pane(width, height int) []screen.Line {
	heading := screen.Ends(screen.Strong, r.from, r.to).Add(screen.Plain, "  "+r.PortName())
	style := screen.Plain
	if r.health != healthy {
		style = r.health.style()
	}
	story := screen.Indent(2, screen.Wrap(style, r.sentence(), width-2))
	story[0] = r.mark().Join(screen.Pad(1), story[0][1:])

	var figures screen.Line
	add := func(figure screen.Line) {
		if figures != nil {
			figures = figures.Add(screen.Dim, ", ")
		}
		figures = figures.Join(figure)
	}
	if r.Service != "" {
		add(screen.Text(screen.Dim, "via svc/").AddName(screen.Dim, r.service()))
	}
	if r.Bytes() > 0 {
		add(screen.Text(screen.Dim, screen.Short(r.perSecond(r.SentBytes))+"B/s sent, "+screen.Short(r.perSecond(r.ReceivedBytes))+"B/s back"))
	}
	if r.Handshakes > 0 {
		add(screen.Text(screen.Dim, "handshake "+screen.Latency(r.Handshake())))
	}
	// The figures give way to a long sentence.
	return screen.Fill(height, append(append([]screen.Line{heading.Cut(width)}, story...), screen.Pad(2).Join(figures.Cut(width-2))))
}

// withPane draws what is above, and under it the pane of the selected row, if there is one and it has room.
func withPane(selected *row, width, height int, above func(width, height int) []screen.Line) []screen.Line {
	const least, oneLiners = 12, 150
	if selected == nil || height < least {
		return above(width, height)
	}
	pane := 4
	if width >= oneLiners {
		pane = 3
	}
	lines := append(screen.Fill(height-pane-1, above(width, height-pane-1)), screen.Rule(width))
	return append(lines, screen.Indent(1, selected.pane(width-2, pane))...)
}
