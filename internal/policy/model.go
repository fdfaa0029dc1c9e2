package policy

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
)

// Model is a set of objects. Read its maps freely, and change them only through
// Put and Delete. It is not safe for concurrent writes.
type Model struct {
	Vpcs       map[string]*Vpc
	Subnets    map[string]*Subnet
	ACLs       map[string]*NetworkACL
	Groups     map[string]*SecurityGroup
	Namespaces map[string]*Namespace
	Nodes      map[string]*Node
	Pods       map[PodName]*Pod
	// Gateways and RouteTables give overlay Vpcs a way out.
	Gateways    map[string]*NATGateway
	RouteTables map[string]*RouteTable
	// PodsIn and Policies go by namespace first.
	PodsIn   map[string]map[PodName]*Pod
	Policies map[string]map[string]*NetworkPolicy
	Services map[Ref]*Service
	Slices   map[Ref]*EndpointSlice
	// ClusterPolicies is in the order of evaluation.
	ClusterPolicies []*ClusterPolicy
	AccessPolicies  map[string]*AccessPolicy
	// Externals goes by the namespace of an External's Ref first.
	Externals      map[string]map[string]*External
	RemoteClusters map[string]*RemoteCluster
	// HostPods and Departed own no address. Get and Objects leave them out.
	HostPods map[PodName]*HostPod
	Departed map[PodName]DepartedPod

	// AuditPodLabels lets the audit label count on Pods. A Node that has it sets
	// it, since the agents of a cluster share their flags.
	AuditPodLabels bool
	// Unread names the objects that a newer agent sent, of kinds that this build
	// does not know. They may decide packets, and the model cannot say how.
	Unread []string

	// byAddress holds several Pods when Vpcs reuse an address, or while one Pod
	// hands it to the next. The newest is last.
	byAddress   map[netip.Addr][]*Pod
	externalsAt map[netip.Addr][]*External
	servicesAt  map[netip.Addr][]*Service
	slicesOf    map[Ref][]*EndpointSlice
	policiesAt  byLabel[*NetworkPolicy]
	// placeIndex follows the Nodes and Subnets, subjectIndex the ClusterPolicies, and resourceIndex the AccessPolicies.
	placeIndex    *lazy[*places]
	subjectIndex  *lazy[selectorFile]
	resourceIndex *lazy[*resourceIndex]
}

// NewModel returns a model that holds Vpc default and the given objects.
func NewModel(objects ...Object) *Model {
	m := &Model{
		Vpcs:       map[string]*Vpc{DefaultVpc: defaultVpc()},
		Subnets:    map[string]*Subnet{},
		ACLs:       map[string]*NetworkACL{},
		Groups:     map[string]*SecurityGroup{},
		Namespaces: map[string]*Namespace{},
		Nodes:      map[string]*Node{},
		Pods:       map[PodName]*Pod{},
		PodsIn:     map[string]map[PodName]*Pod{},
		Policies:   map[string]map[string]*NetworkPolicy{},
		Services:   map[Ref]*Service{},
		Slices:     map[Ref]*EndpointSlice{},
		HostPods:   map[PodName]*HostPod{},
		Departed:   map[PodName]DepartedPod{},
		servicesAt: map[netip.Addr][]*Service{},
		slicesOf:   map[Ref][]*EndpointSlice{},
		policiesAt: byLabel[*NetworkPolicy]{},
		byAddress:  map[netip.Addr][]*Pod{},

		Gateways:    map[string]*NATGateway{},
		RouteTables: map[string]*RouteTable{},

		AccessPolicies: map[string]*AccessPolicy{},
		Externals:      map[string]map[string]*External{},
		RemoteClusters: map[string]*RemoteCluster{},
		externalsAt:    map[netip.Addr][]*External{},

		resourceIndex: &lazy[*resourceIndex]{},
		placeIndex:    &lazy[*places]{},
		subjectIndex:  &lazy[selectorFile]{},
	}
	for _, o := range objects {
		m.Put(o)
	}
	return m
}

func defaultVpc() *Vpc { return &Vpc{Name: DefaultVpc, ID: DefaultVpcID} }

// Put adds an object, or replaces the one of the same reference.
func (m *Model) Put(object Object) {
	switch o := object.(type) {
	case *Vpc:
		m.Vpcs[o.Name] = o
	case *Subnet:
		m.Subnets[o.Name] = o
		m.placeIndex = &lazy[*places]{}
	case *NetworkACL:
		m.ACLs[o.Name] = o
	case *SecurityGroup:
		m.Groups[o.Name] = o
	case *NATGateway:
		m.Gateways[o.Name] = o
	case *RouteTable:
		m.RouteTables[o.Name] = o
	case *Namespace:
		m.Namespaces[o.Name] = o
	case *Node:
		m.Nodes[o.Name] = o
		m.placeIndex = &lazy[*places]{}
		m.AuditPodLabels = m.AuditPodLabels || o.AuditPodLabels
	case *Pod:
		delete(m.HostPods, o.Name)
		m.putPod(o)
	case *HostPod:
		m.deletePod(o.Name)
		m.HostPods[o.Name] = o
	case DepartedPod:
		m.Departed[o.Name] = o
	case *NetworkPolicy:
		m.putPolicy(o)
	case *ClusterPolicy:
		m.putClusterPolicy(o)
	case *AccessPolicy:
		m.AccessPolicies[o.Name] = o
		m.resourceIndex = &lazy[*resourceIndex]{}
	case *External:
		m.putExternal(o)
	case *RemoteCluster:
		m.RemoteClusters[o.Name] = o
	case *Service:
		m.putService(o)
	case *EndpointSlice:
		m.putSlice(o)
	}
}

// Get returns the object of that reference, or nil.
func (m *Model) Get(ref Ref) Object {
	switch ref.Kind {
	case KindVpc:
		return lookup(m.Vpcs, ref.Name)
	case KindSubnet:
		return lookup(m.Subnets, ref.Name)
	case KindNetworkACL:
		return lookup(m.ACLs, ref.Name)
	case KindSecurityGroup:
		return lookup(m.Groups, ref.Name)
	case KindNATGateway:
		return lookup(m.Gateways, ref.Name)
	case KindRouteTable:
		return lookup(m.RouteTables, ref.Name)
	case KindNamespace:
		return lookup(m.Namespaces, ref.Name)
	case KindNode:
		return lookup(m.Nodes, ref.Name)
	case KindPod:
		return lookup(m.Pods, NewPodName(ref.Namespace, ref.Name))
	case KindNetworkPolicy:
		return lookup(m.Policies[ref.Namespace], ref.Name)
	case KindClusterNetworkPolicy, KindAdminNetworkPolicy, KindBaselineAdminNetworkPolicy:
		return m.clusterPolicy(ref)
	case KindAccessControlPolicy:
		return lookup(m.AccessPolicies, ref.Name)
	case KindExternalWorkload, KindRemotePod:
		return lookup(m.Externals[ref.Namespace], ref.Name)
	case KindRemoteCluster:
		return lookup(m.RemoteClusters, ref.Name)
	case KindService:
		return lookup(m.Services, ref)
	case KindEndpointSlice:
		return lookup(m.Slices, ref)
	}
	return nil
}

// lookup keeps a missing entry from becoming an Object that holds a nil pointer.
func lookup[K comparable, O Object](objects map[K]O, key K) Object {
	if o, ok := objects[key]; ok {
		return o
	}
	return nil
}

// PolicyObjects lists, in no order, all objects but the Pods, the Externals, the Services and their EndpointSlices.
func (m *Model) PolicyObjects() []Object {
	objects := slices.Concat(values(m.Vpcs), values(m.Subnets), values(m.ACLs), values(m.Groups), values(m.Namespaces), values(m.Nodes),
		values(m.Gateways), values(m.RouteTables), values(m.AccessPolicies), values(m.RemoteClusters))
	for _, policies := range m.Policies {
		objects = append(objects, values(policies)...)
	}
	for _, p := range m.ClusterPolicies {
		objects = append(objects, p)
	}
	return objects
}

// Unsorted lists what [Model.Objects] does, in no order, which is much quicker.
func (m *Model) Unsorted() []Object {
	return slices.Concat(m.PolicyObjects(), values(m.Services), values(m.Slices), values(m.Pods), m.externalObjects())
}

// EveryExternal stands for all Externals among the names that [Model.Objects] takes.
const EveryExternal = "external/*"

// Objects lists the objects by reference. Given names, it lists only those Pods and Externals,
// and whatever claims the address of such an External, so that a conflict shows.
func (m *Model) Objects(pods ...string) []Object {
	objects := slices.Concat(m.PolicyObjects(), values(m.Services), values(m.Slices))
	if len(pods) == 0 {
		objects = slices.Concat(objects, values(m.Pods), m.externalObjects())
	}
	for _, name := range pods {
		if pod := m.Pods[PodName(name)]; pod != nil {
			objects = append(objects, pod)
		} else if name == EveryExternal {
			objects = append(objects, m.externalObjects()...)
		} else if ref, ok := ExternalRef(name); ok {
			objects = append(objects, m.withRivals(m.Externals[ref.Namespace][ref.Name])...)
		}
	}
	slices.SortFunc(objects, func(a, b Object) int { return a.Ref().Compare(b.Ref()) })
	return slices.Compact(objects)
}

// ObjectsIn is [Model.Objects] for one who only looks up names in some namespaces. It lists their Pods, Services
// and EndpointSlices, the Nodes of their hostNetwork Pods, and the Vpcs and Subnets.
func (m *Model) ObjectsIn(namespaces []string, pods ...string) []Object {
	objects := slices.Concat(values(m.Services), values(m.Slices), values(m.HostPods))
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(namespaces))) {
		objects = append(objects, values(m.PodsIn[namespace])...)
	}
	objects = slices.DeleteFunc(objects, func(o Object) bool {
		ref := o.Ref()
		unwanted := ref.Kind == KindPod && len(pods) > 0 && !slices.Contains(pods, string(NewPodName(ref.Namespace, ref.Name)))
		return unwanted || !slices.Contains(namespaces, ref.Namespace)
	})
	for _, o := range objects {
		if pod, ok := o.(*HostPod); ok && m.Nodes[pod.Node] != nil {
			objects = append(objects, m.Nodes[pod.Node])
		}
	}
	objects = slices.Concat(objects, values(m.Vpcs), values(m.Subnets))
	slices.SortFunc(objects, func(a, b Object) int { return a.Ref().Compare(b.Ref()) })
	return slices.Compact(objects)
}

func values[K comparable, O Object](objects map[K]O) []Object {
	list := make([]Object, 0, len(objects))
	for _, o := range objects {
		list = append(list, o)
	}
	return list
}

// Delete removes an object. Deleting Vpc default resets it.
func (m *Model) Delete(ref Ref) {
	switch ref.Kind {
	case KindVpc:
		delete(m.Vpcs, ref.Name)
		if ref.Name == DefaultVpc {
			m.Put(defaultVpc())
		}
	case KindSubnet:
		delete(m.Subnets, ref.Name)
		m.placeIndex = &lazy[*places]{}
	case KindNetworkACL:
		delete(m.ACLs, ref.Name)
	case KindSecurityGroup:
		delete(m.Groups, ref.Name)
	case KindNATGateway:
		delete(m.Gateways, ref.Name)
	case KindRouteTable:
		delete(m.RouteTables, ref.Name)
	case KindNamespace:
		delete(m.Namespaces, ref.Name)
	case KindNode:
		delete(m.Nodes, ref.Name)
		m.placeIndex = &lazy[*places]{}
	case KindPod:
		name := NewPodName(ref.Namespace, ref.Name)
		m.deletePod(name)
		delete(m.HostPods, name)
	case KindNetworkPolicy:
		m.deletePolicy(ref.Namespace, ref.Name)
	case KindClusterNetworkPolicy, KindAdminNetworkPolicy, KindBaselineAdminNetworkPolicy:
		m.deleteClusterPolicy(ref)
	case KindAccessControlPolicy:
		delete(m.AccessPolicies, ref.Name)
		m.resourceIndex = &lazy[*resourceIndex]{}
	case KindExternalWorkload, KindRemotePod:
		m.deleteExternal(ref)
	case KindRemoteCluster:
		delete(m.RemoteClusters, ref.Name)
	case KindService:
		m.deleteService(ref)
	case KindEndpointSlice:
		m.deleteSlice(ref)
	}
}

func (m *Model) putPod(pod *Pod) {
	old := m.Pods[pod.Name]
	for _, addr := range pod.claims() {
		// An update keeps its place, or it would win the address back from a newer Pod.
		if i := slices.Index(m.byAddress[addr], old); i >= 0 {
			m.byAddress[addr][i] = pod
		} else if !addr.IsUnspecified() {
			m.byAddress[addr] = append(m.byAddress[addr], pod)
		}
	}
	if old != nil && old != pod {
		m.releaseAddresses(old)
	}
	m.Pods[pod.Name] = pod
	putIn(m.PodsIn, pod.Name.Namespace(), pod.Name, pod)
}

func (m *Model) deletePod(name PodName) {
	if pod := m.Pods[name]; pod != nil {
		delete(m.Pods, name)
		deleteIn(m.PodsIn, name.Namespace(), name)
		m.releaseAddresses(pod)
	}
}

func (m *Model) releaseAddresses(pod *Pod) {
	for _, addr := range pod.claims() {
		unlist(m.byAddress, addr, pod)
	}
}

// PodsAt returns the Pods that claim an address, in any Vpc or as their leased one.
func (m *Model) PodsAt(addr netip.Addr) []*Pod { return m.byAddress[addr] }

// PodAt returns the Pod that owns an address within a Vpc, or nil. In Vpc default
// that may be a Pod of another Vpc, to which the address is leased.
func (m *Model) PodAt(vpc *Vpc, addr netip.Addr) *Pod {
	for _, pod := range slices.Backward(m.byAddress[addr]) {
		switch v := m.VpcOf(pod); {
		case v == nil || vpc == nil:
		case v == vpc && slices.Contains(pod.Addresses, addr), v != vpc && vpc.Name == DefaultVpc && pod.Leased() == addr:
			return pod
		}
	}
	return nil
}

// VpcOf returns a Pod's Vpc, or nil when the Subnet it names or that Subnet's
// Vpc is missing.
func (m *Model) VpcOf(pod *Pod) *Vpc {
	if pod.Subnet == "" {
		return m.Vpcs[DefaultVpc]
	}
	if subnet, ok := m.Subnets[pod.Subnet]; ok {
		return m.Vpcs[subnet.Vpc]
	}
	return nil
}

// SubnetOf returns a Pod's Subnet, or nil. In Vpc default the addresses decide, so that
// no annotation leads out of a Subnet's ACL. Of two Subnets that hold an address each,
// one with an ACL prevails, and then that of IPv4. Its ACL polices both families.
func (m *Model) SubnetOf(pod *Pod) *Subnet {
	if vpc := m.VpcOf(pod); vpc == nil || vpc.Name != DefaultVpc {
		return m.Subnets[pod.Subnet]
	}
	var found *Subnet
	for _, addr := range pod.Addresses {
		if s := m.subnetAt(addr); s != nil && (found == nil || found.ACL == "" && s.ACL != "") {
			found = s
		}
	}
	return found
}

// subnetAt returns the Subnet of Vpc default that holds an address, or nil.
func (m *Model) subnetAt(addr netip.Addr) *Subnet {
	var found *Subnet
	for _, s := range m.Subnets {
		// Validation refuses overlaps; the name keeps the answer stable if one slips through.
		if s.Vpc == DefaultVpc && s.CIDR.Contains(addr) && (found == nil || s.Name < found.Name) {
			found = s
		}
	}
	return found
}

// SortedPods returns the Pods by name.
func (m *Model) SortedPods() []*Pod {
	return slices.SortedFunc(maps.Values(m.Pods), func(a, b *Pod) int { return cmp.Compare(a.Name, b.Name) })
}

// The model's indexes keep no empty entry, so that churn does not grow them.

func unlist[K, V comparable](index map[K][]V, key K, item V) {
	index[key] = slices.DeleteFunc(index[key], func(v V) bool { return v == item })
	if len(index[key]) == 0 {
		delete(index, key)
	}
}

func putIn[K comparable, V Object](index map[string]map[K]V, namespace string, key K, item V) {
	if index[namespace] == nil {
		index[namespace] = map[K]V{}
	}
	index[namespace][key] = item
}

func deleteIn[K comparable, V Object](index map[string]map[K]V, namespace string, key K) {
	delete(index[namespace], key)
	if len(index[namespace]) == 0 {
		delete(index, namespace)
	}
}
