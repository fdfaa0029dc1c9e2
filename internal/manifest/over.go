package manifest

import (
	"io"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Overlay is what files would write to a target.
type Overlay struct {
	// Objects are the files' own, sorted by reference.
	Objects []policy.Object
	// Workloads holds the Pods that stand for each workload.
	Workloads map[policy.Workload][]policy.PodName
	Notices   []Problem
	Warnings  []Warning
	Gaps      policy.Gaps
}

// LoadOver is Load for files that are to join the objects in kept, which they may
// refer to and must not collide with. A Pod keeps its place in previous while that fits.
func LoadOver(paths []string, stdin io.Reader, kept, previous *policy.Model) (*Overlay, error) {
	return Files{Paths: paths}.LoadOver(stdin, kept, previous)
}

// LoadOver reads the files as the function [LoadOver] does.
func (f Files) LoadOver(stdin io.Reader, kept, previous *policy.Model) (*Overlay, error) {
	w := decode(f.read(stdin))
	// These objects neither place a Pod nor are refused for one, so the target's many Pods can stay out.
	placement, objects := Placement{}, kept.PolicyObjects()
	if !w.onlyPolicies() {
		placement, objects = Placement{Previous: &Bundle{Objects: previous.Objects()}, podCIDRs: rangesInUse(previous), offline: true, running: previous.Pods}, kept.Unsorted()
	}
	slices.SortFunc(objects, func(a, b policy.Object) int { return a.Ref().Compare(b.Ref()) })
	var borrowed []*entry
	borrow := func(object policy.Object, src source) {
		if _, replaced := w.defined[object.Ref()]; !replaced {
			borrowed = append(borrowed, &entry{origin: origin{ref: object.Ref()}, source: src, object: object})
		}
	}
	joined := func() (*Bundle, error) {
		all := *w
		all.entries = slices.Concat(borrowed, w.entries)
		return assemble(&all, placement)
	}

	// What is already broken in the target is no fault of the files, and stays out.
	for _, object := range objects {
		switch o := object.(type) {
		case *policy.Vpc, *policy.Namespace, *policy.Node:
			borrow(o, nil)
		case *policy.Subnet:
			if _, defined := w.defined[policy.Ref{Kind: policy.KindVpc, Name: o.Vpc}]; defined || kept.Vpcs[o.Vpc] != nil {
				borrow(o, nil)
			}
		}
	}
	// Which Pods the files replace shows only once their workloads are expanded.
	alone, err := joined()
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		if pod, ok := object.(*policy.Pod); ok && alone.entries[pod.Ref()] == nil && ownsAddresses(kept, pod) {
			borrow(pod, &corev1.Pod{})
		} else if x, ok := object.(*policy.External); ok && (x.Remote != nil || kept.Namespaces[x.Namespace] != nil) {
			borrow(x, nil)
		}
	}
	bundle, err := joined()
	if err != nil {
		return nil, err
	}

	overlay := &Overlay{Workloads: map[policy.Workload][]policy.PodName{}, Notices: bundle.Notices, Warnings: bundle.Warnings, Gaps: bundle.gaps()}
	for _, load := range w.workloads {
		if !w.owners[load.ref] {
			overlay.Workloads[policy.WorkloadOf(load.ref)] = nil
		}
	}
	for _, e := range borrowed {
		delete(bundle.entries, e.ref)
	}
	for _, object := range bundle.Objects {
		e := bundle.entries[object.Ref()]
		if e == nil {
			continue
		}
		overlay.Objects = append(overlay.Objects, object)
		if pod, ok := object.(*policy.Pod); ok && e.template != "" {
			name := policy.WorkloadOf(e.ref)
			overlay.Workloads[name] = append(overlay.Workloads[name], pod.Name)
		}
	}
	return overlay, nil
}

// onlyPolicies reports whether the files hold nothing but NetworkPolicies, cluster policies, AccessControlPolicies and machines.
func (w *written) onlyPolicies() bool {
	return len(w.workloads)+len(w.hostWorkloads) == 0 && !slices.ContainsFunc(w.entries, func(e *entry) bool {
		_, isCluster := e.object.(*policy.ClusterPolicy)
		return !isCluster && !slices.Contains([]policy.Kind{policy.KindNetworkPolicy, policy.KindAccessControlPolicy, policy.KindExternalWorkload}, e.ref.Kind)
	})
}

// ownsAddresses reports whether a Pod has an address, and has lost none to a newer Pod.
func ownsAddresses(m *policy.Model, pod *policy.Pod) bool {
	lost := func(addr netip.Addr) bool { return !addr.IsUnspecified() && m.PodAt(m.VpcOf(pod), addr) != pod }
	return len(pod.Addresses) > 0 && !slices.ContainsFunc(pod.Addresses, lost)
}

// rangesInUse returns, for each family that Pods of Vpc default have, a range around the lowest
// address. New Pods then get those families even where the CNI leaves podCIDRs empty.
func rangesInUse(m *policy.Model) []netip.Prefix {
	const hostBits = 16
	var ranges []netip.Prefix
	for _, family := range policy.Families() {
		var lowest netip.Addr
		for _, pod := range m.Pods {
			if addr := pod.Address(family); addr.IsValid() && m.VpcOf(pod) == m.Vpcs[policy.DefaultVpc] && (!lowest.IsValid() || addr.Less(lowest)) {
				lowest = addr
			}
		}
		if lowest.IsValid() {
			ranges = append(ranges, netip.PrefixFrom(lowest, lowest.BitLen()-hostBits).Masked())
		}
	}
	return ranges
}
