package reach

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Name is an end as a user names it: an object, an address, or Pods by their labels.
type Name struct {
	// Ref has no Kind for an address or a bare selector. A selector without a Namespace covers all.
	policy.Ref
	Addr netip.Addr
	// Selector, if set, picks among the Pods of the workload or the namespace.
	Selector labels.Selector

	// typed is what the user wrote, and others is what that may also mean, the likeliest first.
	typed  string
	others []policy.Ref
}

// spellings holds kubectl's words for each kind. The first is the one that is printed.
var spellings = map[policy.Kind][]string{
	policy.KindDeployment:  {"deploy", "deployment", "deployments", "deployment.apps", "deployments.apps"},
	policy.KindStatefulSet: {"sts", "statefulset", "statefulsets", "statefulset.apps", "statefulsets.apps"},
	policy.KindDaemonSet:   {"ds", "daemonset", "daemonsets", "daemonset.apps", "daemonsets.apps"},
	policy.KindJob:         {"job", "jobs", "job.batch", "jobs.batch"},
	policy.KindCronJob:     {"cronjob", "cj", "cronjobs", "cronjob.batch", "cronjobs.batch"},
	policy.KindService:     {"svc", "service", "services"},
	policy.KindNode:        {"node", "no", "nodes"},
	policy.KindPod:         {"pod", "po", "pods"},

	policy.KindExternalWorkload: {"external", "externalworkload", "externalworkloads"},
	policy.KindRemotePod:        {"remote"},
}

func kindOf(word string) policy.Kind {
	for kind, words := range spellings {
		if slices.Contains(words, strings.ToLower(word)) {
			return kind
		}
	}
	return ""
}

// ParseName reads KIND/NAME, KIND/NAMESPACE/NAME, NAMESPACE/NAME, NAME, remote/CLUSTER/NAMESPACE/NAME,
// an address or a label selector. namespace is that of -n, or empty. A namespace may be called "deploy" or
// "job", so without -n the first of two words is tried as a namespace first.
func ParseName(s, namespace string) (Name, error) {
	n := Name{typed: s}
	if addr, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(s, "["), "]")); err == nil {
		n.Addr = addr.Unmap().WithZone("")
		return n, nil
	}
	if strings.Count(s, ":") > 1 {
		return n, fmt.Errorf("%q is not an IPv6 address", s)
	}
	if strings.Trim(s, "0123456789./") == "" && strings.Contains(s, ".") {
		return n, fmt.Errorf("%q is not an IPv4 address", s)
	}
	if strings.ContainsAny(s, "=!(") {
		return Name{Ref: policy.Ref{Namespace: namespace}}.Narrowed(s)
	}

	if ref, ok := policy.ExternalRef(s); ok {
		n.Ref = ref
		return n, nil
	}

	anyKind := func(namespace, name string) (refs []policy.Ref) {
		for _, kind := range []policy.Kind{policy.KindPod, policy.KindService, policy.KindExternalWorkload} {
			refs = append(refs, policy.Ref{Kind: kind, Namespace: namespace, Name: name})
		}
		return refs
	}
	parts := strings.Split(s, "/")
	ref := policy.Ref{Kind: kindOf(parts[0]), Namespace: cmp.Or(namespace, "default"), Name: parts[len(parts)-1]}
	if ref.Kind == policy.KindNode {
		ref.Namespace = ""
	}
	var refs []policy.Ref
	switch {
	case ref.Kind == policy.KindRemotePod && len(parts) > 2:
		return n, fmt.Errorf("%q names no end: a Pod of another cluster is remote/CLUSTER/NAMESPACE/NAME", s)
	case slices.Contains(parts, "") || len(parts) > 3 || len(parts) == 3 && ref.Kind == policy.KindNode:
		return n, fmt.Errorf("%q names no end: use KIND/NAME, KIND/NAMESPACE/NAME, NAMESPACE/NAME, an address or a selector such as app=db", s)
	case len(parts) == 1:
		refs = anyKind(ref.Namespace, s)
	case len(parts) == 3 && ref.Kind == "":
		var known []string
		for _, words := range spellings {
			known = append(known, words[0])
		}
		slices.Sort(known)
		return n, nearest.Unknown("kind", parts[0], known)
	case len(parts) == 3:
		ref.Namespace = parts[1]
		refs = []policy.Ref{ref}
	case ref.Kind == "", ref.Kind == policy.KindRemotePod:
		refs = anyKind(parts[0], ref.Name)
	case namespace != "":
		refs = slices.Insert(anyKind(parts[0], ref.Name), 0, ref)
	case ref.Kind == policy.KindNode:
		refs = slices.Insert(anyKind(parts[0], ref.Name), 1, ref)
	default:
		refs = append(anyKind(parts[0], ref.Name), ref)
	}
	n.Ref, n.others = refs[0], refs[1:]
	return n, nil
}

// Narrowed keeps, of the Pods that n names, those that a label selector picks.
func (n Name) Narrowed(selector string) (Name, error) {
	if n.Selector != nil && !n.Selector.Empty() {
		selector = n.Selector.String() + "," + selector
	}
	parsed, err := labels.Parse(selector)
	if err != nil {
		return n, fmt.Errorf("selector %q: %w", selector, err)
	}
	n.Selector = parsed
	return n, nil
}

// String reads like "deploy/shop/web", "shop/db" or "app=db in shop".
func (n Name) String() string {
	var selector string
	if n.Selector != nil {
		selector = n.Selector.String()
	}
	switch {
	case n.Addr.IsValid():
		return n.Addr.String()
	case len(n.others) > 0:
		return n.typed
	case n.Kind == "" && n.Namespace != "":
		return cmp.Or(selector, "any Pod") + " in " + n.Namespace
	case n.Kind == "":
		return cmp.Or(selector, "any Pod")
	case n.Kind == policy.KindPod:
		return n.Namespace + "/" + n.Name
	case selector != "":
		return Spell(n.Ref) + " with " + selector
	}
	return Spell(n.Ref)
}

// Spell writes a reference with its kind as kubectl abbreviates it, as in deploy/shop/web.
func Spell(ref policy.Ref) string {
	if words := spellings[ref.Kind]; words != nil {
		ref.Kind = policy.Kind(words[0])
	}
	return ref.String()
}

// Namespaces returns those whose objects [Name.Find] reads, or nil if it may read any object.
func (n Name) Namespaces() (namespaces []string) {
	for _, ref := range n.readings() {
		if ref.Namespace == "" {
			return nil
		}
		namespaces = append(namespaces, ref.Namespace)
	}
	return namespaces
}

func (n Name) readings() []policy.Ref { return append([]policy.Ref{n.Ref}, n.others...) }

// Plural reports whether a name that was found stands for any number of Pods.
func (n Name) Plural() bool {
	return !n.Addr.IsValid() && n.Kind != policy.KindPod && n.Kind != policy.KindService && n.Kind != policy.KindNode && !n.Kind.IsExternal()
}

// Named is a Name that has one meaning, and the ends that it stands for.
type Named struct {
	Name Name
	Ends []End
}

// Find returns what a name stands for in a model. That is at least one end: the error for a name
// that stands for none offers those that come close.
func (n Name) Find(m *policy.Model) (Named, error) {
	for _, ref := range n.readings() {
		found := Name{Ref: ref, Addr: n.Addr, Selector: n.Selector}
		ends, err := found.Ends(m)
		if err == nil && len(ends) > 0 && n.Selector != nil && !found.Plural() {
			err = fmt.Errorf("a selector picks among the Pods of a workload, and %s is none", found)
		}
		if err != nil || len(ends) > 0 {
			return Named{found, ends}, err
		}
	}
	missing := Named{Name: Name{Ref: n.meant(), Selector: n.Selector}}
	switch owners := n.workloads(m); {
	case len(owners) == 1:
		return Name{Ref: owners[0], Selector: n.Selector}.Find(m)
	case len(owners) > 1:
		return missing, fmt.Errorf("%q names several workloads: use %s", n.typed, text.Join(owners, " or ", Spell))
	}
	return missing, n.unknown(m)
}

// workloads returns those that a name without a kind may mean. That is how a matrix prints them.
func (n Name) workloads(m *policy.Model) []policy.Ref {
	readings := n.readings()
	bare := slices.IndexFunc(readings, func(ref policy.Ref) bool { return ref.Kind == policy.KindService })
	if bare < 0 || len(readings) == 1 {
		return nil
	}
	name, owners := readings[bare].Namespace+"/"+n.Name, map[policy.Ref]bool{}
	add := func(w policy.Workload) {
		if w.Name() == name {
			owners[w.Ref()] = true
		}
	}
	for _, pod := range m.PodsIn[readings[bare].Namespace] {
		add(pod.Workload)
	}
	for _, pod := range m.HostPods {
		add(pod.Workload)
	}
	return slices.SortedFunc(maps.Keys(owners), policy.Ref.Compare)
}

// Ends returns what a name that was found stands for now, which may be nothing.
func (n Name) Ends(m *policy.Model) ([]End, error) {
	switch {
	case n.Addr.IsValid():
		return []End{{Addr: n.Addr}}, nil
	case n.Kind == policy.KindService && m.Services[n.Ref] != nil:
		end, err := serviceEnd(m.Services[n.Ref])
		return []End{end}, err
	case n.Kind == policy.KindNode && m.Nodes[n.Name] != nil:
		end, err := nodeEnd(m, n.Name)
		return []End{end}, err
	case n.Kind.IsExternal() && m.Get(n.Ref) != nil:
		end, err := externalEnd(m, m.Externals[n.Namespace][n.Name], 0)
		return []End{end}, err
	case n.Kind == policy.KindService, n.Kind == policy.KindNode, n.Kind.IsExternal():
		return nil, nil
	}
	pods := m.PodsIn[n.Namespace]
	if n.Namespace == "" {
		pods = m.Pods
	}
	var ends []End
	for _, pod := range pods {
		if n.covers(pod.Name, pod.Workload, pod.Labels) {
			ends = append(ends, PodEnd(pod))
		}
	}
	for _, pod := range m.HostPods {
		if pod.Node == "" || !n.covers(pod.Name, pod.Workload, pod.Labels) {
			continue
		}
		end, err := nodeEnd(m, pod.Node)
		if err != nil {
			return nil, fmt.Errorf("%s uses its node's network: %w", pod.Name, err)
		}
		end.HostPod = pod.Name
		ends = append(ends, end)
	}
	slices.SortFunc(ends, func(a, b End) int { return cmp.Compare(a.PodName(), b.PodName()) })
	return ends, nil
}

func (n Name) covers(pod policy.PodName, workload policy.Workload, has labels.Set) bool {
	switch {
	case n.Namespace != "" && n.Namespace != pod.Namespace(), n.Selector != nil && !n.Selector.Matches(has):
		return false
	case n.Kind == policy.KindPod:
		return pod.Ref() == n.Ref
	case n.Kind == policy.KindJob && has[batchv1.JobNameLabel] == n.Name: // Its workload may be a CronJob.
		return true
	}
	return n.Kind == "" || workload.Ref() == n.Ref
}

func nodeEnd(m *policy.Model, name string) (End, error) {
	node := m.Nodes[name]
	addr := nodeAddress(node, 0)
	if !addr.IsValid() {
		return End{}, fmt.Errorf("node %s has no address", name)
	}
	return End{Addr: addr, Node: node}, nil
}

// meant returns the reading that the user's word for a kind suggests, or else the first.
func (n Name) meant() policy.Ref {
	word, _, _ := strings.Cut(n.typed, "/")
	for _, ref := range n.readings() {
		if ref.Kind == kindOf(word) && ref.Namespace != word {
			return ref
		}
	}
	return n.Ref
}

func (n Name) unknown(m *policy.Model) error {
	if n.Selector != nil {
		return errors.New(n.String() + " matches no Pod")
	}
	word, _, hasKind := strings.Cut(n.typed, "/")
	if hasKind = hasKind && slices.ContainsFunc(n.readings(), func(ref policy.Ref) bool { return ref.Kind == kindOf(word) }); !hasKind && len(n.others) > 0 {
		return nearest.Unknown("Pod or Service", n.typed, Names(m))
	}
	// The name may be misspelled, or be that of another kind or namespace.
	meant, refs := n.meant(), references(m)
	var own, near []string
	for _, ref := range refs {
		switch {
		case ref.Name == meant.Name:
			near = append(near, Spell(ref))
		case ref.Kind == meant.Kind && ref.Namespace == meant.Namespace:
			own = append(own, ref.Name)
		}
	}
	for _, name := range slices.Backward(nearest.Matches(meant.Name, own)) {
		near = slices.Insert(near, 0, Spell(policy.Ref{Kind: meant.Kind, Namespace: meant.Namespace, Name: name}))
	}
	const most = 5
	unknown := fmt.Sprintf("unknown %s %q", meant.Kind, strings.TrimPrefix(meant.Namespace+"/"+meant.Name, "/"))
	switch isWorkload := (Name{Ref: meant}).Plural(); {
	case isWorkload && len(m.Pods) > 0 && !slices.ContainsFunc(refs, func(ref policy.Ref) bool { return Name{Ref: ref}.Plural() }):
		return errors.New(unknown + ": no Pod has a known owner, as with an older agent or recording: use a selector such as app=db")
	case isWorkload:
		unknown += ", or it has no Pod now"
	}
	if len(near) > 0 {
		unknown += ": did you mean " + strings.Join(near[:min(len(near), most)], ", ") + "?"
	}
	return errors.New(unknown)
}

// references lists, in order, all that a Name can name.
func references(m *policy.Model) []policy.Ref {
	refs := slices.Collect(maps.Keys(m.Services))
	add := func(pod policy.PodName, workload policy.Workload) {
		if refs = append(refs, pod.Ref()); spellings[workload.Ref().Kind] != nil && workload.Ref().Kind != policy.KindNode {
			refs = append(refs, workload.Ref())
		}
	}
	for _, pod := range m.Pods {
		add(pod.Name, pod.Workload)
	}
	for _, pod := range m.HostPods {
		add(pod.Name, pod.Workload)
	}
	for _, node := range m.Nodes {
		refs = append(refs, node.Ref())
	}
	for x := range m.AllExternals {
		refs = append(refs, x.Ref())
	}
	slices.SortFunc(refs, policy.Ref.Compare)
	return slices.Compact(refs)
}

// Names lists the Pods, workloads, Services, nodes and Externals as [ParseName] reads them, sorted.
func Names(m *policy.Model) []string { return NamesIn(m, "") }

// NamesIn is Names for a user who passes -n: it has only that namespace's objects, as KIND/NAME, and the nodes.
func NamesIn(m *policy.Model, namespace string) []string {
	var names []string
	for _, ref := range references(m) {
		switch {
		case namespace == "":
			names = append(names, Name{Ref: ref}.String())
		case ref.Kind == policy.KindRemotePod && strings.HasSuffix(ref.Namespace, "/"+namespace):
			names = append(names, Spell(ref))
		case ref.Namespace == namespace || ref.Namespace == "":
			names = append(names, Spell(policy.Ref{Kind: ref.Kind, Name: ref.Name}))
		}
	}
	slices.Sort(names)
	return names
}

// Notes says which of the ends are hostNetwork Pods, and so stand for their nodes.
func (n Named) Notes() []string {
	hosts := slices.DeleteFunc(slices.Clone(n.Ends), func(e End) bool { return e.HostPod == "" })
	switch len(hosts) {
	case 0:
		return nil
	case 1:
		return []string{fmt.Sprintf("%s uses its node's network, and is taken as %s", hosts[0].HostPod, hosts[0])}
	}
	return []string{fmt.Sprintf("%d Pods of %s use their node's network, and each is taken as its node", len(hosts), n.Name)}
}
