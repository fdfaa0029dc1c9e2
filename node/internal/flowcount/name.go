//go:build linux

package flowcount

import (
	"net/netip"
	"slices"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// maxBackends bounds the workloads, bare Pods and Externals that a row lists behind its Service.
const maxBackends = 64

// namer names the rows of one collection.
type namer struct {
	Config

	// backends remembers backendsOf, since a Service may have thousands of Pods.
	backends map[policy.Query][]flow.End
}

func endOf(names trace.End, at netip.AddrPort) flow.End {
	return flow.End{Pod: policy.PodName(names.Pod), Workload: policy.Workload(names.Workload), Name: names.Name, Addr: at.Addr(), Port: at.Port()}
}

// name returns the key of a kernel's row, and where its Service leads if the row does not say.
func (n *namer) name(raw *bpf.TallyKey) (k key, backends []flow.End) {
	client, server := netip.AddrPortFrom(raw.Client.Addr(), 0), netip.AddrPortFrom(raw.Server.Addr(), bpf.SwapPort(raw.Port))
	reached := server
	if raw.Backend.Addr().IsValid() {
		reached = netip.AddrPortFrom(raw.Backend.Addr(), bpf.SwapPort(raw.BackendPort))
	}
	peer := func(at netip.AddrPort) flow.End { return endOf(n.Names.Peer(raw.Endpoint, raw.Scope, at.Addr()), at) }
	own := n.Names.Own(raw.Endpoint)

	k = key{protocol: policy.Protocol(raw.Proto), port: server.Port()}
	if raw.Outgoing != 0 {
		k.role, k.src = nodev1.FlowRole_FLOW_ROLE_CLIENT, endOf(own, client)
	} else {
		k.role, k.dst, k.port = nodev1.FlowRole_FLOW_ROLE_SERVER, endOf(own, reached), reached.Port()
	}
	switch {
	case raw.Overflow != 0:
		return k.rest(), nil
	case raw.FromNode != 0:
		k.src = endOf(trace.End{Name: "node/" + n.Node}, client)
	case raw.Outgoing == 0:
		k.src = peer(client)
	case raw.Backend.Addr().IsValid():
		k.service = n.Names.Service(raw.Scope, raw.Proto, server)
		k.dst = endOf(n.Names.Peer(raw.Endpoint, n.backendVpc(raw.Scope, server.Addr()), reached.Addr()), reached)
	default:
		k.dst = peer(server)
		if k.service = n.Names.Service(raw.Scope, raw.Proto, server); k.service != "" {
			backends = n.backendsOf(policy.Query{Peer: server.Addr(), Protocol: k.protocol, Port: k.port}, peer)
		}
	}
	// A client that is a Pod has a row of its own, which names the Service.
	if raw.Outgoing == 0 && raw.Backend.Addr().IsValid() && k.src.Pod == "" {
		if k.service = n.Names.Service(raw.Scope, raw.Proto, server); k.service != "" {
			k.port = server.Port()
		}
	}
	return k, backends
}

// backendVpc returns the Vpc of the backend that a Pod of a Vpc got for an address. A shared Service's is in Vpc default.
func (n *namer) backendVpc(vpc uint32, dialled netip.Addr) uint32 {
	if vpc != uint32(policy.DefaultVpcID) {
		n.View(func(m *policy.Model) {
			if slices.ContainsFunc(m.ServicesAt(dialled), (*policy.Service).Shared) {
				vpc = uint32(policy.DefaultVpcID)
			}
		})
	}
	return vpc
}

// backendsOf lists each workload, bare Pod and External behind a Service's address once, with its port.
func (n *namer) backendsOf(dialled policy.Query, peer func(netip.AddrPort) flow.End) []flow.End {
	backends, known := n.backends[dialled]
	if known {
		return backends
	}
	var target policy.Target
	n.View(func(m *policy.Model) { target, _ = m.Target(dialled) })
	for _, at := range target.Backends {
		named := peer(at)
		backend := flow.End{Workload: named.Workload, Port: named.Port}
		if backend.Workload == "" {
			backend.Pod = named.Pod
		}
		if _, external := policy.ExternalRef(named.Name); external {
			backend.Name = named.Name
		}
		if len(backends) < maxBackends && !slices.Contains(backends, backend) {
			backends = append(backends, backend)
		}
	}
	n.backends[dialled] = backends
	return backends
}
