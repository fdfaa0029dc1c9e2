package manifest

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/manifest/internal/document"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// Problem is an error or a notice, with as much of its place as is known.
type Problem struct {
	File    string
	Line    int
	Object  policy.Ref
	Field   string
	Message string
}

// String returns "file:line: Kind/name: field: message" as one printable line.
func (p Problem) String() string {
	parts := []string{p.position(), strings.TrimSuffix(p.Object.String(), "/"), p.Field, p.Message}
	line := strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ": ")
	var out strings.Builder
	for _, r := range line {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

func (p Problem) position() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

// Problems is the error for invalid manifests, in the order of files and lines.
type Problems []Problem

// Error gives each problem a line.
func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// sorted also drops repeats, which the replicas of a workload cause.
func sorted(problems []Problem) []Problem {
	problems = slices.Clone(problems)
	slices.SortFunc(problems, func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), a.Object.Compare(b.Object),
			cmp.Compare(a.Field, b.Field), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(problems)
}

// origin is where an object was written.
type origin struct {
	file string
	// doc has only its lines left once the object is decoded.
	doc *document.Document
	// ref is the object as written: for a workload's Pod, the workload.
	ref policy.Ref
	// template is set for the Pod of a workload or a RemotePodSlice. It is where the Pod's fields lie, such as "spec.template.".
	template string
}

func (o origin) problem(field, format string, args ...any) Problem {
	if field != "" && field != "metadata.name" && field != "metadata.namespace" {
		field = o.template + field
	}
	return Problem{File: o.file, Line: o.doc.Line(field), Object: o.ref, Field: field, Message: fmt.Sprintf(format, args...)}
}

// String names the object and its place, for a problem of another object.
func (o origin) String() string {
	if o.file == "" {
		return o.ref.String()
	}
	return fmt.Sprintf("%s (%s)", o.ref, o.problem("", "").position())
}

// log gathers problems.
type log struct {
	errors   []Problem
	notices  []Problem
	warnings []Warning
}

// maxProblems bounds the errors, and the notices. A few lines of aliases can
// stand for millions of either.
const maxProblems = 10_000

func (l *log) fail(p Problem)   { l.errors = appendBounded(l.errors, p, "errors") }
func (l *log) notice(p Problem) { l.notices = appendBounded(l.notices, p, "notices") }

// warn drops the warnings past the bound, except that a caveat is never crowded out by others.
func (l *log) warn(code policy.Code, p Problem) {
	if w := (Warning{p, code}); len(l.warnings) < maxProblems || w.Incomplete() && len(l.warnings) < 2*maxProblems {
		l.warnings = append(l.warnings, w)
	}
}

// full reports whether further errors would go unlisted.
func (l *log) full() bool { return len(l.errors) > maxProblems }

func appendBounded(list []Problem, p Problem, what string) []Problem {
	switch {
	case len(list) < maxProblems:
		return append(list, p)
	case len(list) == maxProblems:
		return append(list, Problem{File: p.File, Message: fmt.Sprintf("there are more than %d %s, and the rest are not listed", maxProblems, what)})
	}
	return list
}

func (l *log) clone() log {
	return log{slices.Clone(l.errors), slices.Clone(l.notices), slices.Clone(l.warnings)}
}

// report adds what conversion found, except about the fields that could not be
// decoded, of which it only saw the zero value.
func (l *log) report(o origin, report convert.Report, undecoded map[string]bool) {
	for _, remark := range report.Errors {
		if p := o.problem(remark.Field, "%s", remark.Message); !within(p.Field, undecoded) {
			l.fail(p)
		}
	}
	for _, remark := range report.Notices {
		l.notice(o.problem(remark.Field, "%s", remark.Message))
	}
}

// within reports whether a field, or one that holds it, is among fields.
func within(field string, fields map[string]bool) bool {
	for field != "" && !fields[field] {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return field != ""
}

// Locate returns a finding about the Bundle's model with its file, line and field.
// The findings of a workload's Pods all lead to the workload.
func (b *Bundle) Locate(f policy.Finding) Problem {
	e, ok := b.entries[f.Object]
	if !ok {
		return Problem{Object: f.Object, Message: f.Message}
	}
	field := map[policy.Part]string{
		policy.PartIngress:    "spec.ingress",
		policy.PartEgress:     "spec.egress",
		policy.PartSelector:   "spec.podSelector",
		policy.PartSubject:    "spec.subject",
		policy.PartPriority:   "spec.priority",
		policy.PartAddresses:  "status.podIPs",
		policy.PartVpc:        "spec.vpc",
		policy.PartACL:        "spec.networkACL",
		policy.PartRouteTable: "spec.routeTable",
		policy.PartRoutes:     "spec.routes",
		policy.PartOwner:      convert.Annotation(v1alpha1.AnnotationVpc).String(),
		policy.PartConsumers:  convert.Annotation(v1alpha1.AnnotationConsumers).String(),
		policy.PartNode:       "spec.nodeName",
		policy.PartSubnet:     convert.Annotation(v1alpha1.AnnotationSubnet).String(),
		policy.PartGroups:     convert.Annotation(v1alpha1.AnnotationSecurityGroups).String(),
		policy.PartLabels:     "metadata.labels",
	}[f.Part]
	switch kind := f.Object.Kind; {
	case kind == policy.KindAccessControlPolicy:
		field = "spec.statements"
	case kind == policy.KindExternalWorkload && f.Part == policy.PartAddresses:
		field = "spec.addresses"
	case kind == policy.KindRemotePod:
		field = "addresses"
	}
	if f.Rule != nil {
		field += fmt.Sprintf("[%d]", ruleIndex(e.source, f))
	}
	return e.problem(field, "%s", f.Message)
}

// ruleIndex undoes the sorting of an ACL's rules by priority.
func ruleIndex(src source, f policy.Finding) int {
	acl, ok := src.(*v1alpha1.NetworkACL)
	if !ok {
		return f.Rule.Number
	}
	rules := acl.Spec.Ingress
	if f.Part == policy.PartEgress {
		rules = acl.Spec.Egress
	}
	return slices.IndexFunc(rules, func(r v1alpha1.NetworkACLRule) bool { return int(r.Priority) == f.Rule.Number })
}
