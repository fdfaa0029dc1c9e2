// Package convert turns typed Kubernetes objects into the objects of the policy
// model. It is pure and sees one object at a time, so it serves files and
// informers alike; what takes several objects to judge is left to its caller.
//
// Every function returns an object, even with errors. Such an object is only
// good for finding further errors, and must not be enforced, unless it is
// a cluster policy or an AccessControlPolicy.
package convert

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// Remark is something to say about one field.
type Remark struct {
	// Field is a path such as spec.ingress[0].cidr.
	Field   string
	Message string
}

func (r Remark) String() string { return r.Field + ": " + r.Message }

// Report is all that is wrong, or worth saying, about one object.
type Report struct {
	Errors  []Remark
	Notices []Remark
}

func (r *Report) errorf(at *field.Path, format string, args ...any) {
	r.Errors = append(r.Errors, Remark{at.String(), fmt.Sprintf(format, args...)})
}

func (r *Report) noticef(at *field.Path, format string, args ...any) {
	r.Notices = append(r.Notices, Remark{at.String(), fmt.Sprintf(format, args...)})
}

func spec(name string) *field.Path { return field.NewPath("spec", name) }

func (r *Report) metadata(meta *metav1.ObjectMeta) {
	r.name(field.NewPath("metadata", "name"), meta.Name)
	for _, key := range slices.Sorted(maps.Keys(meta.Labels)) {
		at, value := field.NewPath("metadata", "labels").Key(key), meta.Labels[key]
		if r.label(at, key, value) && key == v1alpha1.LabelAudit && value != "true" && value != "false" {
			r.noticef(at, "only the value \"true\" asks for audit: policy is enforced")
		}
	}
}

// namespaced checks the metadata of a namespaced object, and returns its namespace.
func (r *Report) namespaced(meta *metav1.ObjectMeta) string {
	r.metadata(meta)
	namespace := cmp.Or(meta.Namespace, metav1.NamespaceDefault)
	r.namespace(field.NewPath("metadata", "namespace"), namespace)
	return namespace
}

// items checks the length of a list that may not be empty.
func (r *Report) items(at *field.Path, count, limit int) {
	if count == 0 {
		r.errorf(at, "needs at least one item")
	}
	r.atMost(at, count, limit)
}

func (r *Report) atMost(at *field.Path, count, limit int) {
	if count > limit {
		r.errorf(at, "has %d items, and the limit is %d", count, limit)
	}
}

// label reports whether a label is valid.
func (r *Report) label(at *field.Path, key, value string) bool {
	return r.labelKey(at, key) && r.labelValue(at, value)
}

func (r *Report) labelKey(at *field.Path, key string) bool {
	valid := len(validation.IsQualifiedName(key)) == 0
	if !valid {
		r.errorf(at, "%q is not a valid label: use up to 63 letters, digits, '-', '_' and '.', after an optional domain and '/'", key)
	}
	return valid
}

func (r *Report) labelValue(at *field.Path, value string) bool {
	valid := len(validation.IsValidLabelValue(value)) == 0
	if !valid {
		r.errorf(at, "%q is not a valid label value: use up to 63 letters, digits, '-', '_' and '.'", value)
	}
	return valid
}

// name checks the name of an object, or a reference to one.
func (r *Report) name(at *field.Path, name string) {
	switch {
	case name == "":
		r.errorf(at, "is required")
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		r.errorf(at, "%q is not a valid name: use up to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end", name)
	}
}

func (r *Report) namespace(at *field.Path, name string) {
	if len(validation.IsDNS1123Label(name)) > 0 {
		r.errorf(at, "%q is not a valid namespace: use up to 63 lower-case letters, digits and '-', with a letter or digit at each end", name)
	}
}

const (
	notAddress = "%q is not an IP address such as 10.0.0.5 or 2001:db8::5"
	notCIDR    = "%q is not a CIDR such as 10.0.0.0/24 or 2001:db8::/64"
)

func (r *Report) cidr(at *field.Path, text string) netip.Prefix {
	text = strings.TrimSpace(text)
	prefix, err := netip.ParsePrefix(text)
	addr, addrErr := netip.ParseAddr(text)
	switch {
	case text == "":
		r.errorf(at, "is required")
	case addr.Is4In6() || prefix.Addr().Is4In6():
		r.errorf(at, "%q is an IPv4 range in IPv6 form: write it as IPv4", text)
	case addrErr == nil && addr.Zone() == "":
		r.errorf(at, "%s has no prefix length: write %[1]s/%d for that one address", addr, addr.BitLen())
	case err != nil:
		r.errorf(at, notCIDR, text)
	case prefix != prefix.Masked():
		r.noticef(at, "%s has host bits set, and is read as %s", prefix, prefix.Masked())
		return prefix.Masked()
	default:
		return prefix
	}
	return netip.Prefix{}
}
