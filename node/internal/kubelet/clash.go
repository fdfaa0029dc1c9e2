//go:build linux

// Package kubelet lets the kubelet probe overlay Pods. It keeps the node's routes to
// their probe ports, and says on each Pod what its leased address is and whether probes reach it.
package kubelet

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// tenant is an overlay Pod of this node. Its link is zero until it starts.
type tenant struct {
	*policy.Pod

	link veth.Link
}

func (t tenant) started() bool { return t.link.Index != 0 }

// census is what decides where the probes of a node's overlay Pods may go.
type census struct {
	model *policy.Model
	state *enforce.State
	// tenants has each Pod once, with its newest veth.
	tenants []tenant
}

func newCensus(m *policy.Model, state *enforce.State) census {
	c := census{model: m, state: state}
	for _, ep := range state.Endpoints {
		// A Pod's newest veth comes first.
		if last := len(c.tenants) - 1; ep.Pod != nil && c.inOverlay(ep.Pod) && (last < 0 || c.tenants[last].Name != ep.Name) {
			c.tenants = append(c.tenants, tenant{ep.Pod, ep.Link})
		}
	}
	for _, pod := range state.Waiting {
		if c.inOverlay(pod) {
			c.tenants = append(c.tenants, tenant{Pod: pod})
		}
	}
	return c
}

func (c census) inOverlay(pod *policy.Pod) bool {
	return c.model.VpcOf(pod).IsOverlay() && pod.IPv4().IsValid()
}

// clash is another owner of an address and port that the kubelet probes.
type clash struct {
	at    netip.AddrPort
	owner policy.Ref
	// rival is the owner if that is an overlay Pod. Any other is the cluster's, and the node must go on reaching it.
	rival *policy.Pod
}

// Error names a Pod by its kind alone, since the text is shown in another tenant's namespace.
func (c *clash) Error() string {
	owner := "another " + string(c.owner.Kind)
	if c.owner.Kind != policy.KindPod {
		owner = "a " + string(c.owner.Kind)
	}
	return fmt.Sprintf("%s is also the address of %s, and the kubelet's probes of port %d cannot tell the two apart: "+
		"create the Pod again with another address", c.at.Addr(), owner, c.at.Port())
}

// clashAt returns what else the node would mean by a probe port of an overlay Pod, or nil.
func (c census) clashAt(pod *policy.Pod, port uint16) *clash {
	addr := pod.IPv4()
	at := netip.AddrPortFrom(addr, port)
	if slices.Contains(c.state.Addresses, addr) {
		return &clash{at, policy.Ref{Kind: policy.KindNode, Name: pod.Node}, nil}
	}
	if node := c.model.NodeAt(addr); node != nil {
		return &clash{at, node.Ref(), nil}
	}
	if services := c.model.ServicesAt(addr); len(services) > 0 {
		return &clash{at, services[0].Ref(), nil}
	}
	for _, other := range c.model.PodsAt(addr) {
		if vpc := c.model.VpcOf(other); vpc != nil && vpc.Name == policy.DefaultVpc {
			return &clash{at, other.Ref(), nil}
		}
	}
	for _, other := range c.tenants {
		if other.Name != pod.Name && other.started() && other.IPv4() == addr && other.Probed(policy.TCP, port) {
			return &clash{at, other.Ref(), other.Pod}
		}
	}
	return nil
}

// clashOf returns the clash of a Pod's first probe port that has one, or nil.
func (c census) clashOf(pod *policy.Pod) *clash {
	for _, port := range pod.ProbePorts {
		if found := c.clashAt(pod, port); found != nil {
			return found
		}
	}
	return nil
}

// obstacle returns the clash that keeps a Pod from starting, or nil. Only a clash of which one side
// has Services or a way out does: without them a Pod is not known to depend on its probes.
func (c census) obstacle(pod *policy.Pod) *clash {
	for _, port := range pod.ProbePorts {
		if found := c.clashAt(pod, port); found != nil && (c.model.Connected(pod) || found.rival != nil && c.model.Connected(found.rival)) {
			return found
		}
	}
	return nil
}

// paths returns where the node is to send the probes of the Pods that have started.
func (c census) paths() map[netip.AddrPort]hop {
	paths := map[netip.AddrPort]hop{}
	for _, t := range c.tenants {
		if !t.started() {
			continue
		}
		for _, port := range t.ProbePorts {
			at := netip.AddrPortFrom(t.IPv4(), port)
			switch found := c.clashAt(t.Pod, port); {
			case found == nil && t.link.Leased.IsValid():
				paths[at] = hop{table: firstTable + t.link.Index, device: t.link.Device, via: t.link.Leased}
			case found == nil || found.rival != nil:
				paths[at] = hop{}
			}
		}
	}
	return paths
}
