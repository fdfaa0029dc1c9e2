package events

import (
	"context"
	"fmt"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/view"
	"github.com/juneau-top/juneau-top/tui/internal/views/details"
)

// preview holds the closest rule of one row, for the pane under the table.
type preview struct {
	row     string
	epoch   uint32
	closest string
	asking  bool
}

// lookUp finds the closest rule for the selected row. One question is out at a
// time, however fast the cursor moves. Today's rules say nothing of the past.
func (v *events) lookUp() {
	r, selected := v.Selected()
	if p := v.preview; !selected || view.InPast(v.console) || p.asking || !event.DefaultDeny(r.event) || p.row == r.id && p.epoch == r.epoch {
		return
	}
	v.preview.asking = true
	source := view.Answering(v.console)
	v.console.Go(func(ctx context.Context) view.Apply {
		found := preview{row: r.id, epoch: r.epoch}
		if model, err := source.Model(ctx, why.Pods(r.event)...); err != nil {
			found.closest = "The closest rule is unknown: " + err.Error()
		} else {
			found.closest = why.Closest(model, r.event)
		}
		return func() {
			v.preview = found
			v.lookUp()
		}
	})
}

// Render implements view.View. Under the table it explains the selected row.
func (v *events) Render(width, height int) []screen.Line {
	const least, oneLiners = 12, 130
	r, selected := v.Selected()
	if !selected || height < least {
		return v.Table.Render(width, height)
	}
	pane := 4
	if width >= oneLiners {
		pane = 3
	}
	story := v.story(r, width-2)
	// Long names may take more lines. The table gives them up, rather than cut the answer.
	if pane = max(pane, min(len(story), height/3)); len(story) > pane {
		story = append(story[:pane-1], screen.Text(screen.Dim, "… enter shows the rest"))
	}
	return append(append(v.Table.Render(width, height-pane-1), details.Divider(flowCell(r), width)), screen.Indent(1, story)...)
}

func (v *events) story(r *row, width int) []screen.Line {
	if r.event == nil {
		lost := fmt.Sprintf("%s lost on %s, at stage %s.", text.Count(r.count, "event"), r.node, event.StageName(r.stage))
		return append(screen.Wrap(screen.Warn, lost, width), screen.Wrap(screen.Plain, lossCause(r.stage)+" The counters are still exact.", width)...)
	}
	lines := details.Sentence(r.node, r.event, width)
	switch notes := event.Notes(r.event); {
	case r.ruleText != "":
		return append(lines, screen.Wrap(screen.Accent, r.ruleText, width)...)
	case v.preview.row == r.id:
		return append(lines, screen.Wrap(screen.Plain, v.preview.closest, width)...)
	case len(notes) > 0:
		return append(lines, screen.Wrap(screen.Plain, notes[0], width)...)
	}
	return lines
}

func lossCause(stage nodev1.LossStage) string {
	switch stage {
	case nodev1.LossStage_LOSS_STAGE_RATE_LIMIT:
		return "A Pod's hook made more events in a second than it may. A trace has no such limit."
	case nodev1.LossStage_LOSS_STAGE_KERNEL:
		return "The agent fell behind, and the ring buffer filled."
	case nodev1.LossStage_LOSS_STAGE_QUEUE:
		return "This console fell behind. Pick fewer nodes with n."
	case nodev1.LossStage_LOSS_STAGE_UNSPECIFIED, nodev1.LossStage_LOSS_STAGE_FLOW_LOG, nodev1.LossStage_LOSS_STAGE_OTLP:
	}
	return ""
}
