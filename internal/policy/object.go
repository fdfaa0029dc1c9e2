package policy

import "net/netip"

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
}

// Subnet is a range of a Vpc's addresses.
type Subnet struct {
	Name string
	Vpc  string
	CIDR netip.Prefix
	// ACL names a NetworkACL, or is empty.
	ACL string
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
	UID     string
	Node    string
	Address netip.Addr
	// Subnet is the Pod's annotation. Without one the Pod is in Vpc default.
	Subnet string
	// Groups is sorted and has no repeats.
	Groups []string
	Labels map[string]string
	// ProbePorts are the TCP ports that the kubelet probes, sorted.
	ProbePorts []uint16
	// Ports are the containers' ports that have a name.
	Ports []NamedPort
	// DualStack is set when the Pod has an IPv6 address too.
	DualStack bool
}

// Node is a machine that runs an agent.
type Node struct {
	Name string
	// Addresses begins with the one that terminates the node's tunnels.
	Addresses []netip.Addr
	// Audit has the node report what it would drop by any layer.
	Audit bool
	// AuditPodLabels is set by an agent that runs with --audit-pod-labels.
	AuditPodLabels bool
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
