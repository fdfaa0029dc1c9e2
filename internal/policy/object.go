package policy

import (
	"net/netip"
	"slices"
)

// Object is a validated object. It never changes once a Model holds it.
type Object interface {
	Ref() Ref
}

// Vpc "default" always exists. Its Pods are forwarded by the cluster's own CNI.
const (
	DefaultVpc         = "default"
	DefaultVpcID VpcID = 1
)

// VpcID is a Vpc's number on the wire, the same on every node.
type VpcID uint32

// Vpc is an isolated address space.
type Vpc struct {
	Name string
	ID   VpcID
	// EnforceSecurityGroups denies all traffic of a Pod that has no group.
	EnforceSecurityGroups bool
	// Services lets the Pods of an overlay Vpc use its own Services and the shared ones of Vpc default.
	Services bool
}

// IsOverlay reports whether the Vpc exists and is not Vpc default.
func (v *Vpc) IsOverlay() bool { return v != nil && v.Name != DefaultVpc }

// Subnet is a range of a Vpc's addresses. Only in Vpc default may it be IPv6.
type Subnet struct {
	Name string
	Vpc  string
	CIDR netip.Prefix
	// ACL names a NetworkACL, or is empty.
	ACL string
	// RouteTable is empty for the Vpc's main table, which has the Vpc's name.
	RouteTable string
}

// Gateway returns the Subnet's first address.
func (s *Subnet) Gateway() netip.Addr { return s.CIDR.Addr().Next() }

// NetworkACL polices every Pod of the Subnets that name it.
type NetworkACL struct {
	Name  string
	Vpc   string
	Rules [2]Rules // by Direction
	Audit bool
}

// SecurityGroup polices the Pods that name it.
type SecurityGroup struct {
	Name  string
	Vpc   string
	Rules [2]Rules // by Direction
	Audit bool
}

// Namespace carries labels for selectors.
type Namespace struct {
	Name   string
	Labels map[string]string
}

// Pod is a Pod that owns an address: neither finished nor on the host's network.
type Pod struct {
	Name PodName
	// UID tells a Pod from an earlier one of the same name. Files may omit it.
	UID      string
	Node     string
	Workload Workload
	// State tells a probe which Pod to take, and a Service which of two Pods at one address is ready.
	State PodState
	// Lease is what [Pod.Leased] returns. As four bytes it fits beside State, and so makes no Pod larger.
	Lease [4]byte
	// Addresses has at most one of each family, IPv4 first, and is empty until the Pod
	// has one. The unspecified IPv6 address stands for one that an older agent did not tell.
	Addresses []netip.Addr
	// Subnet is the Pod's annotation. Without one the Pod is in Vpc default.
	Subnet string
	// Groups is sorted and has no repeats.
	Groups []string
	Labels map[string]string
	// ProbePorts are the TCP ports that the kubelet probes, sorted.
	ProbePorts []uint16
	// Ports are the containers' ports that have a name.
	Ports []NamedPort
	// Unfit is set only by clients, from the status of the Pod's node.
	Unfit []Unfit
}

// PodState is how far a Pod is in its life.
type PodState uint8

// A Pod of which nothing is known counts as ready.
const (
	PodReady PodState = iota
	PodUnready
	PodTerminating
)

// IPv4 returns the Pod's first IPv4 address, or the zero address.
func (p *Pod) IPv4() netip.Addr {
	if i := slices.IndexFunc(p.Addresses, netip.Addr.Is4); i >= 0 {
		return p.Addresses[i]
	}
	return netip.Addr{}
}

// Leased returns the IPv4 address that the cluster's own CNI gave a Pod of an overlay Vpc, or the
// zero address. The Pod has that address in Vpc default and on its way out.
func (p *Pod) Leased() netip.Addr {
	if p.Lease == [4]byte{} {
		return netip.Addr{}
	}
	return netip.AddrFrom4(p.Lease)
}

// SetLeased sets the leased address, or clears it if addr is not IPv4. Call it before a Model holds the Pod.
func (p *Pod) SetLeased(addr netip.Addr) {
	if p.Lease = [4]byte{}; addr.Is4() {
		p.Lease = addr.As4()
	}
}

// Probed reports whether the kubelet probes a port of the Pod. In an overlay, the node reaches no other.
func (p *Pod) Probed(protocol Protocol, port uint16) bool {
	return protocol == TCP && slices.Contains(p.ProbePorts, port)
}

// claims returns the Pod's addresses and its leased one, without repeats.
func (p *Pod) claims() []netip.Addr {
	if leased := p.Leased(); leased.IsValid() && !slices.Contains(p.Addresses, leased) {
		return append(slices.Clip(p.Addresses), leased)
	}
	return p.Addresses
}

// Address returns the Pod's address of a family, or the zero address. The zero
// Family takes IPv4 if the Pod has it.
func (p *Pod) Address(family Family) netip.Addr {
	if addr := family.First(p.Addresses); !addr.IsUnspecified() {
		return addr
	}
	return netip.Addr{}
}

// HasIPv6 reports whether one of the Pod's addresses is IPv6.
func (p *Pod) HasIPv6() bool { return slices.ContainsFunc(p.Addresses, netip.Addr.Is6) }

// UntoldIPv6 reports whether the Pod has an IPv6 address that its agent did not tell.
// Such an agent does not judge IPv6, and drops it in a policed direction.
func (p *Pod) UntoldIPv6() bool { return slices.Contains(p.Addresses, netip.IPv6Unspecified()) }

// SetIPv4 replaces the Pod's IPv4 addresses by one, or by none if addr is zero.
// It does not write to the old list, which a copy of the Pod may share.
func (p *Pod) SetIPv4(addr netip.Addr) {
	p.Addresses = slices.DeleteFunc(slices.Clone(p.Addresses), netip.Addr.Is4)
	if addr.IsValid() {
		p.Addresses = slices.Insert(p.Addresses, 0, addr)
	}
}

// Identity is what a rule can tell about a peer besides its address. Rules are
// matched against it, so that a peer need not be a Pod.
type Identity struct {
	Namespace string
	Labels    map[string]string
	// Groups is sorted and has no repeats.
	Groups []string
	Ports  []NamedPort
	// Remote is the Namespace of a Pod of another cluster, and nil for any other peer.
	Remote *Namespace
}

// Identity returns what rules see of the Pod.
func (p *Pod) Identity() Identity {
	return Identity{Namespace: p.Name.Namespace(), Labels: p.Labels, Groups: p.Groups, Ports: p.Ports}
}

// Node is a machine that runs an agent.
type Node struct {
	Name string
	// Addresses begins with the one that terminates the node's tunnels, unless that is IPv6.
	Addresses []netip.Addr
	// Labels and StatusAddresses are what a rule that selects nodes goes by.
	Labels          map[string]string
	StatusAddresses []netip.Addr
	// Audit has the node report what it would drop by any layer.
	Audit bool
	// Observing and Bypassed come from the agent's status. The first says that it runs with
	// --observe, and the second lists the Pods that receive packets past their hooks.
	Observing bool
	Bypassed  []PodName
	// AuditPodLabels is set by an agent that runs with --audit-pod-labels.
	AuditPodLabels bool
	// PodCIDRs are the ranges that Kubernetes gave the node, at most one of each
	// family and IPv4 first. A CNI may ignore them.
	PodCIDRs []netip.Prefix

	// A client fills in the rest from the status of the node's agent.

	// Reported is set once Addresses holds those of all the node's interfaces.
	Reported bool
	// IPv4Only is set if the agent is of a release that does not judge IPv6.
	IPv4Only bool
	// NoRoom holds, by the text of a Ref, what the node says of the objects whose address, port
	// or backends do not fit its maps. The node's own Ref also stands for those too many to list.
	NoRoom map[string][]string
	// NATLimits says, for each Pod whose flows to a Service are judged by all of its backends, why.
	NATLimits map[PodName]string
}

// Ref implements Object.
func (v *Vpc) Ref() Ref { return Ref{Kind: KindVpc, Name: v.Name} }

// Ref implements Object.
func (s *Subnet) Ref() Ref { return Ref{Kind: KindSubnet, Name: s.Name} }

// Ref implements Object.
func (a *NetworkACL) Ref() Ref { return Ref{Kind: KindNetworkACL, Name: a.Name} }

// Ref implements Object.
func (g *SecurityGroup) Ref() Ref { return Ref{Kind: KindSecurityGroup, Name: g.Name} }

// Ref implements Object.
func (n *Namespace) Ref() Ref { return Ref{Kind: KindNamespace, Name: n.Name} }

// Ref implements Object.
func (p *Pod) Ref() Ref { return p.Name.Ref() }

// Ref implements Object.
func (n *Node) Ref() Ref { return Ref{Kind: KindNode, Name: n.Name} }

// Fault is a way in which an object fails closed. A file with an error can be
// refused, but an object of the API server exists whether or not it can be read.
type Fault uint8

// The faults of a Pod.
const (
	// FaultGroups leaves the Pod in its Vpc, in no group that a rule can name.
	FaultGroups Fault = iota + 1
	// FaultSubnet puts the Pod in no Vpc, so that its address passes for nobody's.
	FaultSubnet
)

// invalidName is a name that no object can have. A fault is stored as a reference to
// it: whatever reads the model, a client of an earlier release included, already
// denies where a reference leads nowhere.
const invalidName = "(invalid)"

// Fail has all traffic of the Pod denied. Call it before a Model holds the Pod.
func (p *Pod) Fail(fault Fault) {
	if fault == FaultSubnet {
		p.Subnet = invalidName
	} else {
		p.Groups = []string{invalidName}
	}
}

// Fail has all traffic of the Subnet's Pods denied. Call it before a Model holds the Subnet.
func (s *Subnet) Fail() { s.ACL = invalidName }
