package matrix

import (
	"path"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/tui/internal/keys"
	"github.com/juneau-top/juneau-top/tui/internal/screen"
	"github.com/juneau-top/juneau-top/tui/internal/table"
	"github.com/juneau-top/juneau-top/tui/internal/view"
)

// toggle is a policy's switch.
type toggle struct {
	ref policy.Ref
	off bool
}

func (t toggle) name() string { return t.ref.String() }

func (t toggle) draw() screen.Line {
	const detached = "○ off: detached"
	switch {
	case !t.off:
		return screen.Text(screen.Pass, "● on").Fit(screen.Width(detached))
	case !detaches(t.ref):
		return screen.Text(screen.Warn, "○ off: deleted")
	}
	return screen.Text(screen.Warn, detached)
}

// detaches reports whether an object that is switched off is detached instead of deleted, which would fail closed.
func detaches(ref policy.Ref) bool {
	return ref.Kind == policy.KindNetworkACL || ref.Kind == policy.KindSecurityGroup
}

func toggles(q question) []toggle {
	all := make([]toggle, len(q.world.policies))
	for i, ref := range q.world.policies {
		all[i] = toggle{ref, slices.Contains(q.switchedOff(), ref)}
	}
	return all
}

func newSwitches(console view.Console) *table.Table[toggle] {
	return table.New(console, table.Config[toggle]{
		Title: "What if", Noun: "policy", ID: toggle.name, Unmarked: true,
		Columns:  []table.Column[toggle]{table.Name("POLICY", toggle.name), {Title: "AS IF", Cell: toggle.draw}},
		Language: table.Fields(nil, table.TextField("policy", filter.Names, toggle.name)),
		Empty:    screen.Empty{Why: "No policy is in force", Advice: "Press esc to go back."},
	})
}

// openSwitches starts on the first policy that denies the selected cell.
func (v *matrix) openSwitches() {
	v.switching = true
	c, ok := v.selected()
	if !ok {
		return
	}
	for _, step := range v.sheet.explain(c.shown.From, c.shown.To).Steps {
		if step.Verdict == reach.Deny && step.Pod != nil {
			v.switches.Seek(1, func(t toggle) bool { return slices.Contains(step.By, t.ref) })
			return
		}
	}
}

func (v *matrix) switchBindings() []keys.Binding {
	t, selected := v.switches.Selected()
	return append([]keys.Binding{
		keys.Bind("space enter x", "off or on", "switch the policy off or on, in this view only", func() {
			off := v.want.switchedOff()
			if i := slices.Index(off, t.ref); i >= 0 {
				v.switchOff(slices.Concat(off[:i], off[i+1:]))
			} else {
				v.switchOff(append(slices.Clone(off), t.ref))
			}
		}).If(selected),
		keys.Bind("w", "to the matrix", "back to the matrix, keeping the what-if", v.Back()),
		v.undo(),
	}, v.switches.Bindings()...)
}

func (v *matrix) undo() keys.Binding {
	return keys.Bind("u", "all on", "end the what-if", func() { v.switchOff(nil) }).If(v.want.off != nil)
}

// Back implements view.Backer.
func (v *matrix) Back() func() {
	if !v.switching {
		return nil
	}
	return func() { v.switching = false }
}

func (v *matrix) switchOff(off []policy.Ref) {
	if v.want.off = &off; len(off) == 0 {
		v.want.off = nil
	}
	v.settle()
}

// forgetDeleted drops from the what-if the policies that are gone in fact.
func (v *matrix) forgetDeleted() {
	v.switchOff(slices.DeleteFunc(slices.Clone(v.want.switchedOff()), func(ref policy.Ref) bool { return v.want.world.model.Get(ref) == nil }))
}

// disclaimer heads whatever shows a what-if. changes may be empty. Where width is short, it leaves
// out the kinds of the policies, and then their names, unless there is only one.
func (s *sheet) disclaimer(changes string, width int) screen.Line {
	off := slices.SortedFunc(slices.Values(s.switchedOff()), policy.Ref.Compare)
	head := screen.Text(screen.Warn, "What-if, nothing is applied: "+changes+"without ")
	if full := head.Join(screen.Text(screen.Warn, policy.Describe(off...))); full.Width() <= width {
		return full
	}
	names := text.Names(off, func(ref policy.Ref) string { return path.Join(ref.Namespace, ref.Name) })
	if short := head.Join(screen.Names(screen.Warn, strings.Join(names, ", "))); len(off) == 1 || short.Width() <= width {
		return short
	}
	return head.Add(screen.Warn, text.Count(len(off), "policy"))
}
