package manifest

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// assembly makes a Bundle of what was written, which it leaves unchanged.
type assembly struct {
	log
	partial bool
	// entries is in the order of the files, so that a conflict blames the later.
	entries []*entry
	byRef   map[policy.Ref]*entry
	// model holds everything but the Pods, and the Services as they were written.
	model    *policy.Model
	pods     []*newPod
	services []*newService
	// nodes take the Pods that name none.
	nodes []string
	// podCIDRs are those of the Placement.
	podCIDRs []netip.Prefix
	// madeUp is that of the Bundle.
	madeUp map[policy.PodName][]netip.Prefix
}

// newPod is a Pod that is still being placed.
type newPod struct {
	*policy.Pod
	entry *entry
	// replica counts the Pods of one workload.
	replica int
}

func assemble(w *written, placement Placement) (*Bundle, error) {
	a := &assembly{log: w.clone(), partial: w.partial, byRef: map[policy.Ref]*entry{}, model: policy.NewModel(), podCIDRs: placement.podCIDRs}
	a.madeUp = map[policy.PodName][]netip.Prefix{}
	for _, node := range placement.Nodes {
		a.addImplied(nodeSource(node, w.entries))
	}
	for _, e := range w.entries {
		if _, replaced := a.byRef[e.object.Ref()]; !replaced {
			a.add(*e, 0)
		}
	}
	a.nodes = a.candidateNodes(w, placement)
	a.addWorkloads(w, placement)
	a.addHostPods(w, placement)
	for _, e := range slices.Clone(a.entries) {
		if name := e.object.Ref().Namespace; name != "" && e.object.Ref().Kind != policy.KindRemotePod && a.model.Namespaces[name] == nil {
			a.addImplied(&corev1.Namespace{
				TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: string(policy.KindNamespace)},
				ObjectMeta: metav1.ObjectMeta{Name: name},
			})
		}
	}
	addresses := a.validate()
	if len(a.errors) == 0 {
		a.place(addresses, placement)
	}
	if len(a.errors) > 0 {
		return nil, Problems(sorted(a.errors))
	}
	bundle := &Bundle{Notices: sorted(a.notices), Warnings: a.warnings, madeUp: a.madeUp, written: w, entries: a.byRef}
	for _, ref := range slices.SortedFunc(maps.Keys(a.byRef), policy.Ref.Compare) {
		bundle.Objects = append(bundle.Objects, a.byRef[ref].object)
	}
	return bundle, nil
}

func (a *assembly) add(e entry, replica int) {
	switch object := e.object.(type) {
	case *policy.Pod:
		own := *object
		e.object = &own
		a.pods = append(a.pods, &newPod{&own, &e, replica})
	case *policy.Service:
		a.model.Put(object)
		own := *object
		e.object = &own
		a.services = append(a.services, &newService{Service: &own, entry: &e, source: e.source.(*corev1.Service)})
	default:
		a.model.Put(object)
	}
	a.entries = append(a.entries, &e)
	a.byRef[e.object.Ref()] = &e
}

// addImplied adds an object that no file holds.
func (a *assembly) addImplied(src source) {
	object, report := convertSource(src)
	o := origin{ref: object.Ref()}
	// A namespace's name was judged where an object mentioned it.
	if o.ref.Kind != policy.KindNamespace {
		a.report(o, report, nil)
	}
	a.add(entry{o, src, object}, 0)
}

// nodeSource spells out a Node of the Placement. From the Node that it replaces, it takes
// over what rules go by: the labels, the podCIDRs, and the addresses in annotations.
func nodeSource(node *policy.Node, written []*entry) *corev1.Node {
	src := &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: string(policy.KindNode)},
		ObjectMeta: metav1.ObjectMeta{Name: node.Name},
	}
	var annotated []netip.Addr
	for _, e := range written {
		if declared, ok := e.object.(*policy.Node); ok && declared.Name == node.Name {
			was := e.source.(*corev1.Node)
			src.Labels, src.Annotations = was.Labels, was.Annotations
			src.Spec = corev1.NodeSpec{PodCIDR: was.Spec.PodCIDR, PodCIDRs: was.Spec.PodCIDRs}
			annotated = declared.Addresses[len(declared.StatusAddresses):]
		}
	}
	if node.Audit {
		src.Labels = labels.Merge(src.Labels, labels.Set{v1alpha1.LabelAudit: "true"})
	}
	for _, addr := range node.Addresses {
		if !slices.Contains(annotated, addr) {
			src.Status.Addresses = append(src.Status.Addresses, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: addr.String()})
		}
	}
	return src
}

// candidateNodes returns the placement's nodes, else the declared ones, else
// those that Pods name.
func (a *assembly) candidateNodes(w *written, placement Placement) []string {
	var names []string
	switch {
	case len(placement.Nodes) > 0:
		for _, node := range placement.Nodes {
			names = append(names, node.Name)
		}
	case len(a.model.Nodes) > 0:
		names = slices.Collect(maps.Keys(a.model.Nodes))
	default:
		for _, pod := range a.pods {
			names = append(names, pod.Node)
		}
		for _, load := range w.workloads {
			names = append(names, load.pod.Spec.NodeName)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
}

func (a *assembly) addWorkloads(w *written, placement Placement) {
	room := maxWorkloadPods
	for _, load := range w.workloads {
		size := load.size(len(a.nodes), placement.offline)
		if w.owners[load.ref] {
			continue
		}
		if size > room {
			a.fail(load.problem("spec.replicas", "workloads stand for more than %d Pods", maxWorkloadPods))
			continue
		}
		room -= size
		for i := range size {
			src := a.replica(load, i, placement.running)
			pod, report := convert.Pod(src)
			if a.report(load.podOrigin(), report, nil); len(report.Errors) > 0 {
				break
			}
			if other, ok := a.byRef[pod.Ref()]; ok {
				a.fail(load.problem("metadata.name", "its Pod %s is also defined by %s", pod.Name, other.origin))
				break
			}
			a.add(entry{load.podOrigin(), src, pod}, i)
		}
	}
}

// replica returns one of a workload's Pods. If another Pod has its name, the kind is added to it.
func (a *assembly) replica(load *workload, i int, running map[policy.PodName]*policy.Pod) *corev1.Pod {
	pod := load.replica(load.ref.Name, i, a.nodes)
	name := policy.NewPodName(pod.Namespace, pod.Name)
	other := running[name]
	foreign := other != nil && other.Workload != "" && other.Workload != policy.WorkloadOf(load.ref) && load.ref.Kind != policy.KindStatefulSet
	if foreign || a.byRef[name.Ref()] != nil {
		return load.replica(joinName(load.ref.Name, strings.ToLower(string(load.ref.Kind))), i, a.nodes)
	}
	return pod
}

// addHostPods adds the Pods of the workloads that use their node's network, and gives a node to
// each such Pod that names none. They decide nothing, so one too many is left out and is no error.
func (a *assembly) addHostPods(w *written, placement Placement) {
	room := maxWorkloadPods
	for _, load := range w.hostWorkloads {
		size := min(load.size(len(a.nodes), placement.offline), room)
		if w.owners[load.ref] {
			continue
		}
		room -= size
		for i := range size {
			src := a.replica(load, i, placement.running)
			if pod := convert.HostPod(src); a.byRef[pod.Ref()] == nil {
				a.add(entry{load.podOrigin(), src, pod}, i)
			}
		}
	}
	turn := 0
	for _, e := range a.entries {
		if pod, ok := e.object.(*policy.HostPod); ok && pod.Node == "" && len(a.nodes) > 0 {
			placed := *pod
			placed.Node, turn = a.nodes[turn%len(a.nodes)], turn+1
			e.object = &placed
		}
	}
}
