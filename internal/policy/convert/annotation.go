package convert

import (
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// maxTypo is how many edits from one of our annotations a key is taken for a
// misspelling, which would leave a Pod without its policy, or a Service shared too widely.
const maxTypo = 3

// Annotation returns the path of an annotation.
func Annotation(key string) *field.Path { return field.NewPath("metadata", "annotations").Key(key) }

// names reads an annotation that lists objects of some kinds, and returns their names sorted.
func (r *Report) names(annotations map[string]string, key, kinds string) []string {
	var names []string
	for name := range strings.SplitSeq(annotations[key], ",") {
		switch name = strings.TrimSpace(name); {
		case name == "":
		case strings.ContainsAny(name, " ;\n"):
			r.errorf(Annotation(key), "%q is not one name: separate %s with commas", name, kinds)
		default:
			r.name(Annotation(key), name)
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// annotationKeys reports the keys that look like ours and are not among the known ones. strict makes a misspelling an error.
func (r *Report) annotationKeys(annotations map[string]string, strict bool, known ...string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		meant := slices.IndexFunc(known, func(k string) bool {
			return len(key) <= len(k)+maxTypo && levenshtein.ComputeDistance(strings.ToLower(key), k) <= maxTypo
		})
		switch {
		case slices.Contains(known, key):
		case meant >= 0 && strict:
			r.errorf(Annotation(key), "unknown annotation: did you mean %s?", known[meant])
		case strings.HasPrefix(key, v1alpha1.Group+"/"):
			last := len(known) - 1
			choices := strings.Join(known[:last], ", ") + " or " + known[last]
			r.noticef(Annotation(key), "is not %s, and does nothing", strings.ReplaceAll(choices, v1alpha1.Group+"/", ""))
		}
	}
}
