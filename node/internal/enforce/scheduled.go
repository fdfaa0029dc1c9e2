//go:build linux

package enforce

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

// schedule records a Pod of this node, or forgets the name if pod is nil.
func (e *Enforcer) schedule(name policy.PodName, pod *policy.Pod) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if pod == nil {
		delete(e.scheduled, name)
		return
	}
	old := e.scheduled[name]
	e.podArrived = e.podArrived || old == nil || old.UID != pod.UID || !slices.Equal(old.Addresses, pod.Addresses)
	e.scheduled[name] = pod
}

// place puts the node's Pods into the model once they have an address. A chained
// Pod has those on its sandbox, and an overlay Pod its link's leased address. Their status has them only later.
func (e *Enforcer) place(links []veth.Link) {
	scheduled, newest := indexByID(e.scheduled), map[*policy.Pod]veth.Link{}
	for _, link := range links {
		pod := scheduled.find(link.Sandbox.PodID, link.Names)
		if link.Sandbox.PodID == 0 {
			pod = e.scheduled[link.Pod]
		}
		if (link.Sandbox.Vpc == policy.DefaultVpcID || link.Leased.IsValid()) && link.Index > newest[pod].Index {
			newest[pod] = link
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.scheduled)) {
		pod := e.scheduled[name]
		switch link := newest[pod]; {
		case link.Sandbox.Vpc == policy.DefaultVpcID && e.isChained(pod):
			pod = withAddresses(pod, link.Sandbox.Addresses())
		case link.Leased.IsValid() && link.Leased != pod.Leased():
			pod = new(*pod)
			pod.SetLeased(link.Leased)
		}
		// An overlay's address is IPv4.
		if pod.IPv4().IsValid() || len(pod.Addresses) > 0 && (pod.Subnet == "" || e.isChained(pod)) {
			e.edit(pod.Ref(), func() { e.model.Put(pod) })
		} else {
			e.edit(pod.Ref(), func() { e.model.Delete(pod.Ref()) })
		}
	}
}

// withAddresses returns a Pod that has addrs, and after them its own of any other family.
func withAddresses(pod *policy.Pod, addrs []netip.Addr) *policy.Pod {
	for _, addr := range pod.Addresses {
		if !policy.FamilyOf(addr).First(addrs).IsValid() {
			addrs = append(addrs, addr)
		}
	}
	if slices.Equal(addrs, pod.Addresses) {
		return pod
	}
	changed := *pod
	changed.Addresses = addrs
	return &changed
}

func (e *Enforcer) isChained(pod *policy.Pod) bool {
	vpc := e.model.VpcOf(pod)
	return vpc != nil && vpc.Name == policy.DefaultVpc
}

// Plan is how a starting Pod joins its Vpc.
type Plan struct {
	// Pod is the latest version, which the model gets only with the next Sync.
	Pod *policy.Pod
	// Sandbox lacks the addresses for a chained Pod.
	Sandbox veth.Sandbox
	// Subnet and Tunnel are set for an overlay Pod. Tunnel is the node's end.
	Subnet *policy.Subnet
	Tunnel netip.Addr
}

// Plan returns how a Pod is to be set up, or what is still missing for it to start.
// An empty uid matches any.
func (e *Enforcer) Plan(name policy.PodName, uid string) (Plan, error) {
	if !e.State().Synced {
		return Plan{}, fmt.Errorf("the agent on %s has not read its objects yet", e.cfg.Node)
	}
	e.mu.RLock()
	defer e.mu.RUnlock()
	pod := e.scheduled[name]
	if pod == nil || uid != "" && pod.UID != "" && pod.UID != uid {
		return Plan{}, fmt.Errorf("the agent on %s has not heard of Pod %s yet", e.cfg.Node, name)
	}
	vpc := e.model.VpcOf(pod)
	if vpc == nil {
		return Plan{}, fmt.Errorf("the Subnet %s of Pod %s does not exist, or its Vpc is not ready", pod.Subnet, name)
	}
	plan := Plan{Pod: pod, Sandbox: veth.Sandbox{PodID: compile.PodID(pod), Vpc: vpc.ID}}
	if e.isChained(pod) {
		return plan, nil
	}
	if !pod.IPv4().IsValid() {
		return Plan{}, fmt.Errorf("no address of Subnet %s is allocated to Pod %s yet: its conditions say why", pod.Subnet, name)
	}
	plan.Sandbox.Address, plan.Subnet, plan.Tunnel = pod.IPv4(), e.model.SubnetOf(pod), tunnelAddr(e.model.Nodes[e.cfg.Node])
	if addrs := e.model.Nodes[e.cfg.Node].Addresses; len(addrs) > 0 && !plan.Tunnel.IsValid() {
		return Plan{}, fmt.Errorf("node %s has only IPv6 addresses, so it carries no overlay: run Pod %s on a node with IPv4", e.cfg.Node, name)
	}
	return plan, nil
}
