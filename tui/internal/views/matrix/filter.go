package matrix

import (
	"regexp"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/filter"
	"github.com/juneau-top/juneau-top/tui/internal/prompt"
	"github.com/juneau-top/juneau-top/tui/internal/table"
)

func workloadName(w *workload) string { return w.name }

var language = table.Fields(nil,
	table.TextField("from", filter.Pod, workloadName), table.TextField("to", filter.Pod, workloadName),
	table.TextField("vpc", filter.Text, func(w *workload) string { return w.vpc }))

// otherAxis matches the terms that an axis leaves to the other one.
var otherAxis = [2]*regexp.Regexp{sources: regexp.MustCompile(`(?i)^!?to[!=<>~]`), destinations: regexp.MustCompile(`(?i)^!?from[!=<>~]`)}

// axesFilter narrows rows and columns. A nil one keeps all.
type axesFilter struct {
	expr  string
	match [2]func(*workload) bool
}

func (f *axesFilter) keep(axis int, all []*workload) []*workload {
	if f == nil {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(w *workload) bool { return !f.match[axis](w) })
}

// Filter implements view.Filterer.
func (v *matrix) Filter() string {
	if v.want.filter == nil {
		return ""
	}
	return v.want.filter.expr
}

// SetFilter implements view.Filterer.
func (v *matrix) SetFilter(expr string) (err error) {
	var f *axesFilter
	if expr != "" {
		f = &axesFilter{expr: expr}
		for axis := range f.match {
			terms := slices.DeleteFunc(strings.Fields(expr), otherAxis[axis].MatchString)
			if f.match[axis], err = language.Compile(strings.Join(terms, " ")); err != nil {
				return err
			}
		}
	}
	v.want.filter = f
	v.settle()
	return nil
}

// Complete implements view.Filterer.
func (v *matrix) Complete(expr string) []prompt.Choice {
	var workloads []*workload
	if v.want.world != nil {
		workloads = v.want.world.workloads
	}
	return language.Complete(expr, slices.Values(workloads))
}
