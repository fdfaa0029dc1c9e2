package manifest

import (
	"bytes"
	"cmp"
	"fmt"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	adminv1alpha1 "sigs.k8s.io/network-policy-api/apis/v1alpha1"
	"sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/manifest/internal/document"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// entry is one object on its way from a file into a Bundle.
type entry struct {
	origin
	source source
	object policy.Object
}

// placedSource returns the source, with the node and addresses that it was given.
func (e *entry) placedSource() source {
	switch object := e.object.(type) {
	case *policy.Pod:
		placed := *e.source.(*corev1.Pod)
		placed.Spec.NodeName = object.Node
		if ips := placed.Status.PodIPs; len(ips) > 0 && len(object.Addresses) > 1 {
			placed.Status.PodIP = cmp.Or(placed.Status.PodIP, ips[0].IP)
		}
		placed.Status.PodIP = cmp.Or(placed.Status.PodIP, object.Address(0).String())
		if len(object.Addresses) > 1 {
			placed.Status.PodIPs = nil
			for _, ip := range ledBy(placed.Status.PodIP, object.Addresses) {
				placed.Status.PodIPs = append(placed.Status.PodIPs, corev1.PodIP{IP: ip})
			}
		}
		if leased := object.Leased(); leased.IsValid() {
			others := slices.DeleteFunc(slices.Clone(placed.Status.Conditions), func(c corev1.PodCondition) bool { return c.Type == v1alpha1.ConditionLeased })
			placed.Status.Conditions = append(others, corev1.PodCondition{Type: v1alpha1.ConditionLeased, Status: corev1.ConditionTrue, Message: leased.String()})
		}
		return &placed
	case *policy.HostPod:
		placed := *e.source.(*corev1.Pod)
		placed.Spec.NodeName = object.Node
		return &placed
	case *policy.Service:
		placed := *e.source.(*corev1.Service)
		if len(object.ClusterIPs) > 0 {
			placed.Spec.ClusterIP = cmp.Or(placed.Spec.ClusterIP, primaryClusterIP(&placed.Spec, object.ClusterIPs))
		}
		if len(object.ClusterIPs) > 1 {
			placed.Spec.ClusterIPs = ledBy(placed.Spec.ClusterIP, object.ClusterIPs)
		}
		return &placed
	}
	return e.source
}

// ledBy spells the addresses of a podIPs or clusterIPs, which must begin with the podIP or clusterIP.
func ledBy(first string, addrs []netip.Addr) []string {
	texts := []string{first}
	primary, _ := netip.ParseAddr(strings.TrimSpace(first))
	for _, addr := range addrs {
		if addr != primary {
			texts = append(texts, addr.String())
		}
	}
	return texts
}

// written is the objects as the files give them, each judged on its own.
type written struct {
	// hostWorkloads are those whose Pods share their node's network.
	hostWorkloads []*workload
	log
	entries   []*entry
	workloads []*workload
	// mirrored are the slices that stand for Endpoints.
	mirrored []*entry
	// skipped counts the objects that are not read, by kind.
	skipped      map[string]int
	firstSkipped Problem
	// owners are the workloads whose Pods are themselves in the files.
	owners map[policy.Ref]bool
	// partial is set when some object could not even be named, so that a
	// reference to a missing one proves nothing.
	partial bool

	defined map[policy.Ref]entry
	decoder document.Decoder
}

func decode(in *input) *written {
	w := &written{log: in.clone(), partial: len(in.errors) > 0, owners: map[policy.Ref]bool{}, defined: map[policy.Ref]entry{}, skipped: map[string]int{}}
	for _, f := range in.files {
		empty := true
		fault := document.Parse(f.data, func(doc document.Value) {
			empty = false
			w.document(f.name, doc, metav1.TypeMeta{})
		})
		if fault != nil {
			w.lose(Problem{File: f.name, Line: fault.Line, Message: fault.Message})
		} else if empty && !in.watched && len(in.files) > 1 && bytes.ContainsRune(f.data, '#') {
			// Helm renders a template that is turned off as a comment.
			w.warn(CodeBlank, Problem{File: f.name, Message: "the file holds only comments, which an agent that follows the folder refuses"})
		} else if empty {
			// An editor that is saving leaves the same, and that must not lift a policy.
			w.lose(Problem{File: f.name, Message: "the file is empty or holds only comments: write an object, or remove the file"})
		}
	}
	w.noticeSkipped()
	w.settleWorkloads()
	w.mirror()
	return w
}

func (w *written) lose(p Problem) {
	w.partial = true
	w.fail(p)
}

// document takes from implied what the items of a typed list leave out.
func (w *written) document(file string, doc document.Value, implied metav1.TypeMeta) {
	if w.full() {
		w.partial = true
		return
	}
	o := origin{file: file, doc: &document.Document{Value: doc}}
	meta := metav1.TypeMeta{
		APIVersion: cmp.Or(doc.Get("apiVersion").Text(), implied.APIVersion),
		Kind:       cmp.Or(doc.Get("kind").Text(), implied.Kind),
	}
	itemKind, isList := strings.CutSuffix(meta.Kind, "List")
	switch {
	case doc.IsList():
		for _, item := range doc.Items() {
			w.document(file, item, implied)
		}
	case strings.HasPrefix(doc.Text(), "//"), strings.HasPrefix(doc.Text(), "/*"):
		// YAML reads a comment and one line of JSON as a single string.
		w.lose(o.problem("", "JSON has no comments, and those of YAML begin with #"))
	case !doc.IsMapping():
		w.lose(o.problem("", "expected an object with apiVersion, kind and metadata"))
	case isList && doc.Get("items").IsList():
		w.repeats(o)
		if meta.Kind = itemKind; itemKind == "" {
			meta.APIVersion = ""
		}
		w.document(file, doc.Get("items"), meta)
	case meta.Kind == "List":
		w.lose(o.problem("items", "a List needs a list of items"))
	default:
		w.object(o, meta)
	}
}

// repeats guards a document that is not decoded. Where a --- is missing, it has
// swallowed the next object, which must not vanish with it.
func (w *written) repeats(o origin) {
	var top struct {
		metav1.TypeMeta `json:",inline"`
	}
	w.decoder.Blank, w.decoder.Exact = podBlank, false
	for _, fault := range w.decoder.Decode(o.doc.Value, &top) {
		if !fault.Unknown {
			w.lose(o.fault(fault))
		}
	}
}

func (o origin) fault(f document.Fault) Problem {
	return Problem{File: o.file, Line: f.Line, Object: o.ref, Field: f.Field, Message: f.Message}
}

func (w *written) object(o origin, meta metav1.TypeMeta) {
	k, field, err := lookupKind(meta.APIVersion, meta.Kind)
	if meta.Kind != "" {
		o.ref = policy.Ref{Kind: policy.Kind(meta.Kind), Name: o.doc.Get("metadata").Get("name").Text()}
	}
	if k.namespaced {
		o.ref.Namespace = cmp.Or(o.doc.Get("metadata").Get("namespace").Text(), metav1.NamespaceDefault)
	}
	if err != nil {
		w.lose(o.problem(field, "%v", err))
		return
	}
	if k.empty == nil {
		if !w.addCustomWorkload(o, meta) {
			w.skip(o, meta)
		}
		return
	}
	defer o.doc.Release()
	src := k.empty()
	undecoded := w.fill(o, src, k)
	src.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(meta.APIVersion, meta.Kind))
	if prefix := src.GetGenerateName(); o.ref.Name == "" && prefix != "" {
		place := fmt.Sprint(filepath.Base(o.file), o.doc.Line(""))
		o.ref.Name = joinName(strings.TrimRight(prefix, ".-"), fmt.Sprintf("%05x", hash(place)&0xfffff))
		src.SetName(o.ref.Name)
	}
	w.partial = w.partial || o.ref.Name == "" || undecoded["kind"]

	object, report := convertSource(src)
	if p, ok := object.(*policy.ClusterPolicy); ok {
		w.requireClusterFields(o, undecoded)
		w.warnUnenforced(o, p, &report)
	}
	w.report(o, report, undecoded)
	if !w.define(o, src) {
		return
	}
	switch src := src.(type) {
	case *corev1.Pod:
		if owner := metav1.GetControllerOf(src); owner != nil && !convert.Finished(src) {
			w.owners[convert.Workload(o.ref.Namespace, src).Ref()] = true
			w.owners[policy.Ref{Kind: policy.Kind(owner.Kind), Namespace: o.ref.Namespace, Name: owner.Name}] = true
		}
	case *endpoints:
		w.addEndpoints(o, src)
	case *v1alpha1.RemotePodSlice:
		w.addRemotePods(o, src, undecoded)
	}
	if object != nil {
		w.entries = append(w.entries, &entry{o, src, object})
	} else if load := newWorkload(o, src); load != nil {
		w.addWorkload(load, undecoded)
	}
}

// define reports whether an object is the first of its name. A later one is an error unless it is
// the same, since which of the two a cluster ends up with depends on the order of applying.
func (w *written) define(o origin, src source) bool {
	first, defined := w.defined[o.ref]
	switch {
	case !defined || o.ref.Name == "":
		w.defined[o.ref] = entry{origin: o, source: src}
		return true
	case !reflect.DeepEqual(first.source, src):
		w.fail(o.problem("metadata.name", "is already defined at %s, and differently", first.problem("", "").position()))
	}
	return false
}

// fill decodes a document into src, and returns the fields that it could not.
func (w *written) fill(o origin, src source, k kind) (undecoded map[string]bool) {
	switch {
	case k.apiVersion == v1alpha1.APIVersion:
		w.decoder.Blank = policyBlank
	case k.name == policy.KindNetworkPolicy:
		w.decoder.Blank = networkPolicyBlank
	default:
		w.decoder.Blank = podBlank
	}
	w.decoder.Exact = k.isNetworking()
	undecoded = map[string]bool{}
	for _, fault := range w.decoder.Decode(o.doc.Value, src) {
		switch f := fault.Field; {
		case fault.Unknown && (f == "status" || strings.HasPrefix(f, "status.") && f != "status.podIp"):
			// Status is written by controllers, whose fields come and go.
		case fault.Unknown && !k.isPolicy() && !mayHoldPolicy(fault, k):
			w.notice(o.fault(fault))
		case fault.Blank && k.name == policy.KindNetworkPolicy:
			w.warn(CodeBlank, o.fault(fault))
		case fault.Repeated && k.apiVersion != v1alpha1.APIVersion && strings.Contains(f, ".") && !strings.Contains(f, v1alpha1.Group):
			fault.Message += ", and the last is taken, as by kubectl"
			w.warn(CodeRepeated, o.fault(fault))
		default:
			undecoded[f] = true
			w.fail(o.fault(fault))
		}
	}
	return undecoded
}

// mayHoldPolicy reports whether an unknown field of a Kubernetes kind is a misspelt or misplaced
// one that would change a verdict. Others may be newer than we are, and the API server drops them.
func mayHoldPolicy(fault document.Fault, k kind) bool {
	field := strings.TrimPrefix(strings.TrimPrefix(fault.Field, "spec.jobTemplate."), "spec.template.")
	return fault.Misspelt && (k.isNetworking() || !strings.HasPrefix(field, "spec.")) || strings.Contains(field, v1alpha1.Group) ||
		field == "annotations" || field == "labels" || field == "spec.annotations" || field == "spec.metadata"
}

// policyBlank refuses a key without a value wherever reading it as omitted would
// allow more. It is what remains when the lines below it are commented out.
func policyBlank(field string, null bool) string {
	switch name := field[strings.LastIndex(field, ".")+1:]; {
	case !strings.HasPrefix(field, "spec."), name == "description",
		name == "routeTable", name == "service", name == "endpointPool", name == "networkACL" && !null:
		return ""
	case name == "ingress", name == "egress":
		return "has no value: write [] to allow nothing, or remove the key to omit the direction"
	case strings.HasSuffix(name, "]"):
		return "the list item is empty: fill it in or remove it"
	}
	return "has no value: give it one, or remove the key"
}

// networkPolicyBlank warns only of the blanks that open a rule to any peer or
// port. Published policies leave others blank, such as ingress and matchLabels.
func networkPolicyBlank(field string, null bool) string {
	switch name := field[strings.LastIndex(field, ".")+1:]; {
	case !null, !strings.HasPrefix(field, "spec."), strings.Contains(field, ".matchLabels["):
		return ""
	case name == "from", name == "to", name == "ports", name == "port":
		return "has no value, which Kubernetes reads as any: give it one, or remove the key"
	case strings.HasSuffix(name, "]"):
		return "the list item is empty, which Kubernetes reads as {}: fill it in or remove it"
	}
	return ""
}

func podBlank(field string, null bool) string {
	if null && strings.Contains(field, "annotations["+v1alpha1.Group+"/") {
		return "has no value: give it one, or remove the key"
	}
	return ""
}

// convertSource returns no object for a workload, a RemotePodSlice, or a Pod that has finished.
func convertSource(src source) (policy.Object, convert.Report) {
	switch src := src.(type) {
	case *v1alpha1.Vpc:
		return convert.Vpc(src)
	case *v1alpha1.Subnet:
		return convert.Subnet(src)
	case *v1alpha1.NetworkACL:
		return convert.NetworkACL(src)
	case *v1alpha1.SecurityGroup:
		return convert.SecurityGroup(src)
	case *v1alpha1.NATGateway:
		return convert.NATGateway(src)
	case *v1alpha1.RouteTable:
		return convert.RouteTable(src)
	case *v1alpha1.AccessControlPolicy:
		return convert.AccessControlPolicy(src)
	case *v1alpha1.ExternalWorkload:
		return convert.ExternalWorkload(src)
	case *v1alpha1.RemoteCluster:
		return convert.RemoteCluster(src)
	case *networkingv1.NetworkPolicy:
		return convert.NetworkPolicy(src)
	case *v1beta1.ClusterNetworkPolicy:
		return convert.ClusterNetworkPolicy(src)
	case *adminv1alpha1.AdminNetworkPolicy:
		return convert.AdminNetworkPolicy(src)
	case *adminv1alpha1.BaselineAdminNetworkPolicy:
		return convert.BaselineAdminNetworkPolicy(src)
	case *corev1.Service:
		return convert.Service(src)
	case *discoveryv1.EndpointSlice:
		return convert.EndpointSlice(src)
	case *corev1.Namespace:
		return convert.Namespace(src)
	case *corev1.Node:
		return convert.Node(src)
	case *corev1.Pod:
		pod, report := convert.Pod(src)
		if onHost := convert.HostPod(src); onHost != nil && src.Name != "" {
			return onHost, report
		}
		if pod == nil {
			return nil, report
		}
		return pod, report
	}
	return nil, convert.Report{}
}
