package lab

import (
	"encoding/json"
	"net/netip"
	"os"
	"slices"
	"strconv"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// state lists the parts of a lab that are complete. Whatever else lies in the
// folder was left by an interrupted command, and the next one prunes it.
type state struct {
	Agent agentCommand
	Nodes map[string]node
	Pods  map[policy.PodName]pod
	// Machines are by the name of their External.
	Machines map[string]machine `json:",omitempty"`
	// NodeIPv6 holds the nodes' IPv6 addresses. It is apart from Nodes so that a
	// node can gain one and keep its Pods.
	NodeIPv6 map[nodeID]netip.Addr `json:",omitempty"`
	// Leases holds the addresses by which the nodes' kernels know overlay Pods. It is apart
	// from Pods so that a Pod of a lab that was built without them can gain one and stay.
	Leases map[podID]netip.Addr `json:",omitempty"`
	// ServiceAddresses are those that no node or Pod has.
	ServiceAddresses []netip.Addr
	// Proxied is set once the lab has had a Service or a NATGateway. Until then it leaves netfilter alone.
	Proxied bool
	// HasOutside is set once the lab has had a NATGateway.
	HasOutside bool `json:",omitempty"`
	// The ids given so far. None is used twice.
	LastNode    nodeID
	LastPod     podID
	LastMachine machineID `json:",omitempty"`
}

type node struct {
	ID nodeID
	// Address is the node's IPv4 address, if it has one.
	Address netip.Addr
}

// addresses returns a node's address in each family that it has.
func (s *state) addresses(n node) []netip.Addr { return valid(n.Address, s.NodeIPv6[n.ID]) }

func valid(addresses ...netip.Addr) []netip.Addr {
	return slices.DeleteFunc(addresses, func(a netip.Addr) bool { return !a.IsValid() })
}

type pod struct {
	ID podID
	wiring
}

// wiring is all that a Pod's namespace is built from. A Pod whose wiring
// changes is replaced.
type wiring struct {
	UID  string
	Node node
	Vpc  string
	// Address and Gateway are for IPv4. A Pod may lack either family.
	Address netip.Prefix
	Gateway netip.Addr
	IPv6    netip.Addr `json:",omitzero"`
}

// routed returns the addresses that the nodes' kernels forward to a Pod. For an overlay Pod that is its leased one.
func (s *state) routed(p pod) []netip.Addr {
	if !p.chained() {
		return valid(s.Leases[p.ID])
	}
	return valid(p.Address.Addr(), p.IPv6)
}

func (w wiring) chained() bool { return w.Vpc == policy.DefaultVpc }

// podID numbers a Pod within its lab, and names its namespace and host-side veth.
type podID int

func (id podID) String() string { return "pod" + strconv.Itoa(int(id)) }

const fabricName = "fabric"

func (f folder) namespaces() string                { return f.path("netns") }
func (f folder) fabricNamespace() string           { return f.path("netns", fabricName) }
func (f folder) nodeNamespace(n node) string       { return f.path("netns", n.ID.String()) }
func (f folder) podNamespace(p pod) string         { return f.path("netns", p.ID.String()) }
func (f folder) machineNamespace(m machine) string { return f.path("netns", m.ID.String()) }
func (f folder) manifests() string                 { return f.path("manifests") }
func (f folder) manifestFile() string              { return f.path("manifests", "lab.yaml") }
func (f folder) bpffs() string                     { return f.path("bpf") }
func (f folder) pins(id nodeID) string             { return f.path("bpf", id.String()) }
func (f folder) log(id nodeID) string              { return f.path(id.String() + ".log") }
func (f folder) history(id nodeID) string          { return f.path(id.String() + ".history") }

func (f folder) save(s *state) error {
	data, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	return f.replace(f.stateFile(), data)
}

// replace writes a file so that no reader sees half of it.
func (f folder) replace(path string, data []byte) error {
	staged := f.path("staged")
	if err := os.WriteFile(staged, data, 0o600); err != nil {
		return err
	}
	return os.Rename(staged, path)
}
