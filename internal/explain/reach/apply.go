package reach

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Without returns a copy of a model that lacks some objects, and what Kubernetes
// deletes with them: a Namespace's contents, a Service's EndpointSlices and a RemoteCluster's Pods.
func Without(m *policy.Model, refs ...policy.Ref) *policy.Model {
	rest := m.Clone()
	for _, o := range m.Unsorted() {
		slice, isSlice := o.(*policy.EndpointSlice)
		x, isExternal := o.(*policy.External)
		if ref := o.Ref(); slices.Contains(refs, ref) || isSlice && slices.Contains(refs, slice.ServiceRef()) ||
			isExternal && slices.Contains(refs, policy.Ref{Kind: policy.KindRemoteCluster, Name: x.Cluster()}) ||
			slices.Contains(refs, policy.Ref{Kind: policy.KindNamespace, Name: ref.Namespace}) {
			rest.Delete(ref)
		}
	}
	return rest
}

// Bare returns a model of only the Nodes, which no pruning removes.
func Bare(m *policy.Model) *policy.Model {
	bare := policy.NewModel()
	for _, node := range m.Nodes {
		bare.Put(node)
	}
	return bare
}

// Find returns an object that can be deleted, given KIND/NAME or KIND/NAMESPACE/NAME
// with the kind in any case or by kubectl's short name.
func Find(m *policy.Model, name string) (policy.Ref, error) {
	short := map[string]policy.Kind{
		"netacl": policy.KindNetworkACL, "sg": policy.KindSecurityGroup, "secgroup": policy.KindSecurityGroup,
		"netpol": policy.KindNetworkPolicy, "svc": policy.KindService, "ns": policy.KindNamespace, "po": policy.KindPod,
		"cnp": policy.KindClusterNetworkPolicy, "anp": policy.KindAdminNetworkPolicy, "banp": policy.KindBaselineAdminNetworkPolicy,
		"acp": policy.KindAccessControlPolicy, "external": policy.KindExternalWorkload, "remote": policy.KindRemotePod,
	}
	full := name
	if kind, rest, _ := strings.Cut(name, "/"); short[kind] != "" {
		full = string(short[kind]) + "/" + rest
	}
	if vpc := (policy.Ref{Kind: policy.KindVpc, Name: policy.DefaultVpc}); strings.EqualFold(vpc.String(), full) {
		return policy.Ref{}, fmt.Errorf("%s always exists, and cannot be deleted", vpc)
	}
	var known []string
	for _, o := range m.Unsorted() {
		if strings.EqualFold(o.Ref().String(), full) {
			return o.Ref(), nil
		}
		known = append(known, o.Ref().String())
	}
	if !strings.Contains(name, "/") {
		return policy.Ref{}, fmt.Errorf("%q names no object: use KIND/NAME or KIND/NAMESPACE/NAME", name)
	}
	slices.Sort(known)
	return policy.Ref{}, nearest.Unknown("object", full, known)
}

// Apply returns kept with objects laid over it, where kept is what remains of target.
// Workloads gives the Pods among objects that stand for each template.
// They take the place of the workload's running Pods, whatever those are called.
func Apply(target, kept *policy.Model, objects []policy.Object, workloads map[policy.Workload][]policy.PodName) *policy.Model {
	after, written := kept.Clone(), policy.NewModel(objects...)
	for _, o := range objects {
		after.Put(o)
	}
	keepMirrors(target, written, after)
	if len(workloads) == 0 {
		return after
	}
	running := map[string][]*policy.Pod{}
	for _, pod := range target.SortedPods() {
		if written.Pods[pod.Name] == nil {
			running[WorkloadOf(pod)] = append(running[WorkloadOf(pod)], pod)
		}
	}
	for workload, standIns := range workloads {
		standIns = slices.DeleteFunc(slices.Clone(standIns), func(n policy.PodName) bool { return target.Pods[n] != nil })
		// Workloads of two kinds may share a name.
		own := slices.DeleteFunc(slices.Clone(running[workload.Name()]), func(pod *policy.Pod) bool { return pod.Workload != "" && pod.Workload != workload })
		for i, old := range own {
			after.Delete(old.Ref())
			if i < len(standIns) && written.Pods[standIns[i]].Subnet == old.Subnet {
				after.Delete(standIns[i].Ref())
				after.Put(retemplated(old, written.Pods[standIns[i]]))
			}
		}
	}
	return after
}

// keepMirrors puts back the remote Pods of the clusters that are written without any: the controller writes those, not the files.
func keepMirrors(target, written, after *policy.Model) {
	clusters := maps.Clone(written.RemoteClusters)
	for x := range written.AllExternals {
		delete(clusters, x.Cluster())
	}
	for x := range target.AllExternals {
		if clusters[x.Cluster()] != nil {
			after.Put(x)
		}
	}
}

// retemplated is a running Pod with a template's labels, groups and ports.
func retemplated(old, template *policy.Pod) *policy.Pod {
	pod := *old
	pod.Groups, pod.Ports, pod.ProbePorts, pod.Labels = template.Groups, template.Ports, template.ProbePorts, map[string]string{}
	for _, key := range []string{"pod-template-hash", "controller-revision-hash", "pod-template-generation"} {
		if value, ok := old.Labels[key]; ok {
			pod.Labels[key] = value
		}
	}
	maps.Copy(pod.Labels, template.Labels)
	return &pod
}

// Operation is what happens to an object.
type Operation string

// The operations.
const (
	Create Operation = "create"
	Update Operation = "update"
	Delete Operation = "delete"
)

// Edit is an object that differs between two models.
type Edit struct {
	Object    policy.Ref
	Operation Operation
}

// Edits lists what differs, by reference.
func Edits(before, after *policy.Model) []Edit {
	var edits []Edit
	for _, o := range after.Unsorted() {
		if old := before.Get(o.Ref()); old == nil {
			edits = append(edits, Edit{o.Ref(), Create})
		} else if old != o && !same(old, o) {
			edits = append(edits, Edit{o.Ref(), Update})
		}
	}
	for _, o := range before.Unsorted() {
		if after.Get(o.Ref()) == nil {
			edits = append(edits, Edit{o.Ref(), Delete})
		}
	}
	slices.SortFunc(edits, func(a, b Edit) int { return a.Object.Compare(b.Object) })
	return edits
}

// same overlooks what a cluster adds to an object that a file leaves out.
func same(old, o policy.Object) bool {
	if _, statusOnly := o.(*policy.RemoteCluster); statusOnly {
		return true
	}
	if pod, ok := o.(*policy.Pod); ok && pod.UID == "" {
		known := *pod
		known.UID, known.State = old.(*policy.Pod).UID, old.(*policy.Pod).State
		o = &known
	}
	return proto.Equal(wire.Encode(old), wire.Encode(o))
}
