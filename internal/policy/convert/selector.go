package convert

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// selector returns a selector in one canonical form, which is also what
// labels.Parse makes of its String. So it crosses the API unchanged, and the
// order in which it was written does not count.
func (r *Report) selector(at *field.Path, in *metav1.LabelSelector) labels.Selector {
	var requirements []labels.Requirement
	require := func(at *field.Path, key string, op selection.Operator, values ...string) {
		requirement, err := labels.NewRequirement(key, op, slices.Compact(slices.Sorted(slices.Values(values))))
		if err != nil {
			r.errorf(at, "%v", err)
			return
		}
		requirements = append(requirements, *requirement)
	}
	for _, key := range slices.Sorted(maps.Keys(in.MatchLabels)) {
		if at := at.Child("matchLabels").Key(key); r.label(at, key, in.MatchLabels[key]) {
			require(at, key, selection.Equals, in.MatchLabels[key])
		}
	}
	for i, e := range in.MatchExpressions {
		at := at.Child("matchExpressions").Index(i)
		if op, ok := r.expression(at, e); ok {
			require(at, e.Key, op, e.Values...)
		}
	}
	slices.SortFunc(requirements, func(a, b labels.Requirement) int {
		return cmp.Or(cmp.Compare(a.Key(), b.Key()), cmp.Compare(a.String(), b.String()))
	})
	out, err := labels.Parse(labels.NewSelector().Add(requirements...).String())
	if err != nil {
		r.errorf(at, "%v", err)
		return labels.Nothing()
	}
	return out
}

// expression reports false after an error.
func (r *Report) expression(at *field.Path, in metav1.LabelSelectorRequirement) (selection.Operator, bool) {
	before := len(r.Errors)
	r.labelKey(at.Child("key"), in.Key)
	for i, value := range in.Values {
		r.labelValue(at.Child("values").Index(i), value)
	}
	op, known := map[metav1.LabelSelectorOperator]selection.Operator{
		metav1.LabelSelectorOpIn:           selection.In,
		metav1.LabelSelectorOpNotIn:        selection.NotIn,
		metav1.LabelSelectorOpExists:       selection.Exists,
		metav1.LabelSelectorOpDoesNotExist: selection.DoesNotExist,
	}[in.Operator]
	switch takesValues := op == selection.In || op == selection.NotIn; {
	case !known:
		r.errorf(at.Child("operator"), "unknown operator %q: use In, NotIn, Exists or DoesNotExist", in.Operator)
	case takesValues && len(in.Values) == 0:
		r.errorf(at.Child("values"), "operator %s needs at least one value", in.Operator)
	case !takesValues && len(in.Values) > 0:
		r.errorf(at.Child("values"), "operator %s takes no values", in.Operator)
	}
	return op, len(r.Errors) == before
}

// selectorText is empty for an omitted selector.
func selectorText(in *metav1.LabelSelector) string {
	if in == nil {
		return ""
	}
	var text, set flowMap
	for _, key := range slices.Sorted(maps.Keys(in.MatchLabels)) {
		set.add(flowValue(key), flowValue(in.MatchLabels[key]))
	}
	if len(set) > 0 {
		text.add("matchLabels", set.String())
	}
	text.add("matchExpressions", flowList(in.MatchExpressions, func(e metav1.LabelSelectorRequirement) string {
		var text flowMap
		text.add("key", flowString(e.Key))
		text.add("operator", flowString(string(e.Operator)))
		text.add("values", flowList(e.Values, flowValue))
		return text.String()
	}))
	return text.String()
}
