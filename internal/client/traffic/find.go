package traffic

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// shortKinds holds kubectl's abbreviations.
var shortKinds = map[policy.Kind]string{
	policy.KindDeployment: "deploy", policy.KindStatefulSet: "sts", policy.KindDaemonSet: "ds",
	policy.KindCronJob: "cj", policy.KindService: "svc", policy.KindPod: "po", policy.KindExternalWorkload: "external",
}

// isCalled reports whether a name is the end's, with or without its kind and namespace.
// A name without a namespace stands for an end in the given one, if that is not empty.
func (e End) isCalled(name, namespace string) bool {
	names := []string{e.Short()}
	if namespace == "" || e.Namespace == "" || e.Namespace == namespace {
		names = append(names, e.Name)
	}
	if ref, ok := policy.ExternalRef(e.Name); ok {
		own := ref.OwnNamespace()
		if names = append(names, own+"/"+ref.Name); namespace == "" || namespace == own {
			names = append(names, ref.Name)
		}
	}
	kind, rest, _ := strings.Cut(name, "/")
	hasKind := strings.EqualFold(kind, string(e.Kind)) || kind == shortKinds[e.Kind]
	return slices.Contains(names, name) || hasKind && slices.Contains(names, rest)
}

// Find returns the one end of the table's rows that a user means by a name such as
// deploy/web, shop/web or web. It also finds a Service that was dialled, unless a workload has its name.
func (t *Table) Find(name, namespace string) (End, error) {
	ends, services := map[End]bool{}, map[End]bool{}
	for i := range t.Rows {
		r := &t.Rows[i]
		ends[r.Src], ends[r.Dst] = true, true
		if r.Service != "" {
			services[serviceEnd(r.Service)] = true
		}
	}
	for _, known := range []map[End]bool{ends, services} {
		found := slices.DeleteFunc(slices.SortedFunc(maps.Keys(known), End.Compare), func(e End) bool { return !e.isCalled(name, namespace) })
		if len(found) == 1 {
			return found[0], nil
		}
		if len(found) > 1 {
			return End{}, fmt.Errorf("%q may be %s: add its kind or namespace", name, text.Join(found, " or ", End.String))
		}
	}
	known := text.Names(slices.SortedFunc(maps.Keys(ends), End.Compare), End.Short)
	return End{}, fmt.Errorf("among the flows: %w", nearest.Unknown("workload", name, known))
}

// serviceEnd returns the End of a Service's NAMESPACE/NAME.
func serviceEnd(service string) End {
	namespace, name, _ := strings.Cut(service, "/")
	return End{Kind: policy.KindService, Namespace: namespace, Name: name}
}
