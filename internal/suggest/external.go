package suggest

import (
	"cmp"
	"iter"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// externals indexes the ExternalWorkloads and the remote Pods.
type externals struct {
	// byNamespace goes by that of an External's Ref, which has a remote Pod's cluster. byStem has stems for namespaces.
	byNamespace, byStem policy.LabelIndex[*policy.External]
	byExternal          map[*policy.External]*workload
}

// externalStem is the [stem] of an External's name, without a machine's domain.
func externalStem(x *policy.External) string {
	name := x.String()
	if _, domain, dotted := strings.Cut(x.Name, "."); dotted && x.Remote == nil {
		name = strings.TrimSuffix(name, "."+domain)
	}
	return stem(policy.PodName(name))
}

// beyond returns the index of the peers beyond the cluster.
func (ws *workloads) beyond() *externals {
	if ws.externals == nil {
		xs := &externals{byExternal: map[*policy.External]*workload{}}
		for _, x := range ws.model.SortedExternals() {
			xs.byStem.Add(externalStem(x), x.Labels, x)
			xs.byNamespace.Add(x.Ref().Namespace, x.Labels, x)
		}
		ws.externals = xs
	}
	return ws.externals
}

// externalsOf yields the Externals that a workload's selector matches.
func (ws *workloads) externalsOf(w *workload) iter.Seq[*policy.External] {
	return ws.beyond().byNamespace.Matching(path.Join(w.labels[v1alpha1.LabelCluster], w.namespace), w.labels.AsSelectorPreValidated())
}

// ofExternal is [workloads.of] for an External that has a stable label. A remote Pod's selector names its cluster.
func (ws *workloads) ofExternal(x *policy.External) *workload {
	xs := ws.beyond()
	if w := xs.byExternal[x]; w != nil {
		return w
	}
	keys, namespace, name := stableKeys(x.Labels), x.Ref().Namespace, externalStem(x)
	matching := func(set labels.Set) iter.Seq[*policy.External] {
		return xs.byNamespace.Matching(namespace, set.AsSelectorPreValidated())
	}
	replicas := slices.Collect(xs.byStem.Matching(name, labels.Set{keys[0]: x.Labels[keys[0]]}.AsSelectorPreValidated()))
	w := &workload{namespace: x.Namespace, name: path.Base(name), labels: fewestLabels(x, keys, replicas, matching)}
	if x.Remote != nil {
		w.labels[v1alpha1.LabelCluster] = x.Cluster()
	} else {
		w.pods = slices.Collect(ws.matching(w.namespace, w.labels))
	}
	key := w.namespace + " " + w.labels.String()
	ws.byKey[key] = cmp.Or(ws.byKey[key], w)
	for _, replica := range replicas {
		xs.byExternal[replica] = ws.byKey[key]
	}
	return ws.byKey[key]
}

func (f sighting) hasRemotePod() bool {
	ref, _ := policy.ExternalRef(f.external)
	return ref.Kind == policy.KindRemotePod
}

// peerExternal returns the External at the other end, or nil. The name goes first, as for a Pod. A replica
// stands for a remote Pod that is gone, but no machine for another: vm-1 and vm-2 may run anything.
func (d *draft) peerExternal(pod *policy.Pod, f sighting) *policy.External {
	if f.peerPod != "" || d.model.VpcOf(pod).IsOverlay() {
		return nil
	}
	ref, named := policy.ExternalRef(f.external)
	if !named {
		return d.model.ExternalAt(f.peer)
	}
	x := d.model.Externals[ref.Namespace][ref.Name]
	if x == nil && f.hasRemotePod() {
		x = cmp.Or(slices.Collect(d.workloads.beyond().byStem.Matching(stem(policy.PodName(f.external)), labels.Everything()))...)
	}
	if x == nil || !d.addressOf(x, f.peer).IsValid() {
		return nil
	}
	return x
}

// addressOf returns an address that an External owns: the one that was seen, or else one of its family, or else any.
func (d *draft) addressOf(x *policy.External, seen netip.Addr) netip.Addr {
	owned := d.model.OwnedBy(x)
	if slices.Contains(owned, seen) {
		return seen
	}
	return cmp.Or(policy.FamilyOf(seen).First(owned), policy.Family(0).First(owned))
}

func (d *draft) selectable(x *policy.External) bool {
	return d.byLabels() && len(stableKeys(x.Labels)) > 0
}

// needExternal names an External by its labels, or else by the address that was seen.
func (d *draft) needExternal(x *policy.External, addr netip.Addr, port reach.Port) (need, leftOut) {
	switch {
	case d.selectable(x):
		return need{peer: peer{workload: d.workloads.ofExternal(x)}, port: port, external: x}, ""
	case x.Remote != nil && d.byLabels():
		return need{}, noLabel
	case x.Remote != nil:
		d.warn("remote Pods are admitted by their addresses, which change with them (a NetworkPolicy can select them)", x.String())
	}
	return need{peer: peer{block: host(addr), about: x.String()}, port: port}, ""
}

// restoreExternals gives a model the Externals that histories hold, with their labels of the time.
// The addresses of one that is gone may be another's by now, so it gets a reserved one.
func (t *Traffic) restoreExternals(m *policy.Model, then map[policy.Ref]*policy.External) {
	reserved := netip.MustParseAddr("248.0.0.0")
	for _, ref := range slices.SortedFunc(maps.Keys(then), policy.Ref.Compare) {
		x := *then[ref]
		if now := m.Externals[ref.Namespace][ref.Name]; now != nil {
			t.noteRelabelled(x.String(), stableKeys(x.Labels), x.Labels, now.Labels)
			x.Addresses = now.Addresses
		} else {
			for reserved = reserved.Next(); len(m.ExternalsAt(reserved)) > 0; {
				reserved = reserved.Next()
			}
			x.Addresses = []netip.Addr{reserved}
		}
		m.Put(&x)
	}
}
