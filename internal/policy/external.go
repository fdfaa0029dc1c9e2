package policy

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// External is a peer beyond the cluster: an ExternalWorkload, or a Pod of a RemoteCluster.
// Selectors match it in Vpc default. Nothing of ours runs there, so no layer applies to it.
type External struct {
	Namespace, Name string
	// Remote is a remote Pod's Namespace as its own cluster has it, and nil for an ExternalWorkload.
	// Its labels and the Pod's hold [v1alpha1.LabelCluster].
	Remote *Namespace
	// Addresses is sorted and has no repeats.
	Addresses []netip.Addr
	Labels    map[string]string
	Ports     []NamedPort
}

// Cluster names a remote Pod's RemoteCluster. It is empty for an ExternalWorkload.
func (x *External) Cluster() string {
	if x.Remote == nil {
		return ""
	}
	return x.Remote.Labels[v1alpha1.LabelCluster]
}

// Ref implements Object.
func (x *External) Ref() Ref {
	if x.Remote != nil {
		return Ref{Kind: KindRemotePod, Namespace: x.Cluster() + "/" + x.Namespace, Name: x.Name}
	}
	return Ref{Kind: KindExternalWorkload, Namespace: x.Namespace, Name: x.Name}
}

// Identity returns what rules see of the peer.
func (x *External) Identity() Identity {
	return Identity{Namespace: x.Namespace, Labels: x.Labels, Ports: x.Ports, Remote: x.Remote}
}

// String returns the name that events and commands use: external/NAMESPACE/NAME, or remote/CLUSTER/NAMESPACE/NAME.
func (x *External) String() string {
	if x.Remote != nil {
		return "remote/" + x.Cluster() + "/" + x.Namespace + "/" + x.Name
	}
	return "external/" + x.Namespace + "/" + x.Name
}

// ExternalRef undoes [External.String], and reports false for any other text.
func ExternalRef(name string) (Ref, bool) {
	switch parts := strings.Split(name, "/"); {
	case slices.Contains(parts, ""):
	case len(parts) == 3 && parts[0] == "external":
		return Ref{Kind: KindExternalWorkload, Namespace: parts[1], Name: parts[2]}, true
	case len(parts) == 4 && parts[0] == "remote":
		return Ref{Kind: KindRemotePod, Namespace: parts[1] + "/" + parts[2], Name: parts[3]}, true
	}
	return Ref{}, false
}

// RemoteCluster says how current the remote Pods of one cluster are. It decides no verdict.
type RemoteCluster struct {
	Name string
	// Synced is the last time that the mirror was known to be current, and zero if it never was.
	Synced time.Time
	Pods   int
	// Fault is why the mirror is not current or not complete, or is empty.
	Fault string
}

// Ref implements Object.
func (c *RemoteCluster) Ref() Ref { return Ref{Kind: KindRemoteCluster, Name: c.Name} }

// staleAfter is three of the intervals at which the controller renews Synced.
const staleAfter = 90 * time.Second

// Stale reports whether the cluster's Pods are older than a working mirror lets them be.
func (c *RemoteCluster) Stale(now time.Time) bool { return now.Sub(c.Synced) > staleAfter }

func (m *Model) putExternal(x *External) {
	ref := x.Ref()
	m.deleteExternal(ref)
	putIn(m.Externals, ref.Namespace, ref.Name, x)
	for _, addr := range x.Addresses {
		m.externalsAt[addr] = append(m.externalsAt[addr], x)
	}
}

func (m *Model) deleteExternal(ref Ref) {
	if x := m.Externals[ref.Namespace][ref.Name]; x != nil {
		deleteIn(m.Externals, ref.Namespace, ref.Name)
		for _, addr := range x.Addresses {
			unlist(m.externalsAt, addr, x)
		}
	}
}

// AllExternals yields every External, in no order.
func (m *Model) AllExternals(yield func(*External) bool) {
	for _, externals := range m.Externals {
		for _, x := range externals {
			if !yield(x) {
				return
			}
		}
	}
}

// SortedExternals returns every External, by reference.
func (m *Model) SortedExternals() []*External {
	return slices.SortedFunc(m.AllExternals, func(a, b *External) int { return a.Ref().Compare(b.Ref()) })
}

// withRivals returns an External with the Pods and the other Externals that claim its addresses. It returns nothing for nil.
func (m *Model) withRivals(x *External) (objects []Object) {
	if x == nil {
		return nil
	}
	for _, addr := range x.Addresses {
		for _, other := range m.externalsAt[addr] {
			objects = append(objects, other)
		}
		for _, pod := range m.PodsAt(addr) {
			objects = append(objects, pod)
		}
	}
	return append(objects, x)
}

func (m *Model) externalObjects() (objects []Object) {
	for x := range m.AllExternals {
		objects = append(objects, x)
	}
	return objects
}

// ExternalsAt returns the Externals that claim an address, with a right to it or not.
func (m *Model) ExternalsAt(addr netip.Addr) []*External { return m.externalsAt[addr] }

// ExternalAt returns the External that owns an address of Vpc default, or nil. None owns one that is in conflict.
func (m *Model) ExternalAt(addr netip.Addr) *External {
	if claims := m.externalsAt[addr]; len(claims) == 1 && m.Conflict(claims[0], addr) == nil {
		return claims[0]
	}
	return nil
}

// Contenders returns the Externals that claim an address which is in conflict, unless a Pod or a Node has it or may
// give it out. A Deny that selects any of them holds for the address, or else a rival's claim would lift it.
func (m *Model) Contenders(addr netip.Addr) []*External {
	claims := m.externalsAt[addr]
	if len(claims) == 0 || m.ExternalAt(addr) != nil || m.PodAt(m.Vpcs[DefaultVpc], addr) != nil || m.places().claimant(addr) != nil {
		return nil
	}
	return claims
}

// OwnedBy returns the addresses of an External that are in no conflict.
func (m *Model) OwnedBy(x *External) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(x.Addresses), func(addr netip.Addr) bool { return m.ExternalAt(addr) != x })
}

// Conflict returns an object that keeps an External from owning one of its addresses, or nil. That is a
// Pod, a Service or another External with the address, or a Node that has it or may give it to a Pod.
func (m *Model) Conflict(x *External, addr netip.Addr) Object {
	if pod := m.PodAt(m.Vpcs[DefaultVpc], addr); pod != nil {
		return pod
	}
	if services := m.servicesAt[addr]; len(services) > 0 {
		return services[0]
	}
	if node := m.places().claimant(addr); node != nil {
		return node
	}
	var first *External
	for _, other := range m.externalsAt[addr] {
		if other != x && (first == nil || other.Ref().Compare(first.Ref()) < 0) {
			first = other
		}
	}
	if first != nil {
		return first
	}
	return nil
}

// DescribeConflict says why one of an External's addresses grants nothing. It is empty if the External owns it.
func (m *Model) DescribeConflict(x *External, addr netip.Addr) string {
	if other := m.Conflict(x, addr); other != nil {
		return addr.String() + " grants nothing: it is also claimed by " + Describe(other.Ref())
	}
	return ""
}

// PeerAt returns what rules see of the Pod or External that owns an address within a Vpc, if one does.
func (m *Model) PeerAt(vpc *Vpc, addr netip.Addr) (peer Identity, found bool) {
	if pod := m.PodAt(vpc, addr); pod != nil {
		if peer = pod.Identity(); pod.Leased() == addr && m.VpcOf(pod) != vpc {
			// A group has members only in its own Vpc.
			peer.Groups = nil
		}
		return peer, true
	}
	if x := m.ExternalAt(addr); x != nil && vpc != nil && !vpc.IsOverlay() {
		return x.Identity(), true
	}
	return peer, false
}
