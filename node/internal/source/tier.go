package source

import (
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// itemField matches the path of the one field that a peer or a port has. For an unknown
// one, the API prescribes how its rule fails closed, and convert does that.
var itemField = regexp.MustCompile(`\.(from|to|protocols|ports)\[\d+\]\.[^.]+$`)

// clusterPolicyReader returns the reader of one kind of cluster-wide policy.
func clusterPolicyReader[T any](conv func(*T) (*policy.ClusterPolicy, convert.Report)) func(*unstructured.Unstructured) *record {
	return func(in *unstructured.Unstructured) *record {
		var typed T
		unread := decode(in, &typed)
		out, report := conv(&typed)
		out.Name = in.GetName()
		var governs [2]bool
		for _, dir := range policy.Directions() {
			field, _, _ := unstructured.NestedFieldNoCopy(in.Object, "spec", dir.String())
			rules, isList := field.([]any)
			governs[dir] = len(rules) > 0 || field != nil && !isList
		}
		r := recordOf(out)
		r.closeInvalid(&out.Rules, convert.Report{Errors: unread, Notices: report.Notices}, governs)
		switch {
		case len(unread) > 0 || len(report.Errors) == 0:
		case len(out.Unenforced) == 0:
			r.warn(report.Errors...)
		default:
			for _, part := range out.Unenforced {
				r.errorf("%s", part)
			}
		}
		return r
	}
}

// decode fills in a typed object as far as it can, and returns the parts of the spec that are
// missing from it. The cluster's CRD may be of another release, and a rule that lost a field would match too much.
func decode[T any](in *unstructured.Unstructured, out *T) (unread []convert.Remark) {
	delete(in.Object, "status")
	err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(in.Object, out, true)
	strict, ok := runtime.AsStrictDecodingError(err)
	if !ok {
		if err != nil {
			unread = append(unread, convert.Remark{Field: "spec", Message: "cannot be read: " + err.Error()})
		}
		return unread
	}
	for _, unknown := range strict.Errors() {
		path := strings.Trim(strings.TrimPrefix(unknown.Error(), "unknown field "), `"`)
		if strings.HasPrefix(path, "spec.") && !itemField.MatchString(path) {
			unread = append(unread, convert.Remark{Field: path, Message: "is not a field that this release knows"})
		}
	}
	return unread
}
