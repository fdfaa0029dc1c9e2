package names

import (
	"net/netip"
	"slices"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// cluster indexes the Nodes, Services and Externals by their addresses.
type cluster struct {
	// ownNode is this node, which its Pods reach at an address that several nodes have.
	ownNode *node
	nodes   index[netip.Addr, *node]
	// gateways holds the first two addresses of each node's PodCIDR.
	gateways  index[netip.Addr, *node]
	services  index[netip.Addr, *service]
	nodePorts index[policy.NamedPort, *service]
	// externals holds the name of the External that owns each address.
	externals map[netip.Addr]string
	// subnets holds the ranges of each Vpc, by its id.
	subnets map[uint32][]netip.Prefix
}

// mayOwn reports whether an address can be a node's, a Service's or an External's. In an overlay, it must lie outside the Vpc's Subnets.
func (c *cluster) mayOwn(key address) bool {
	own := c.subnets[key.vpcID]
	return key.vpcID == uint32(policy.DefaultVpcID) ||
		len(own) > 0 && !slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Contains(key.addr) })
}

// node and service hold an object with the name that events give it.
type (
	node struct {
		*policy.Node
		name string
	}
	service struct {
		*policy.Service
		name string
	}
)

// index lists the objects that claim each key.
type index[K comparable, V policy.Object] map[K][]V

// count adds an object under a key if delta is positive, and otherwise removes it.
func (x index[K, V]) count(key K, object V, delta int) {
	list := slices.DeleteFunc(x[key], func(v V) bool { return v.Ref() == object.Ref() })
	if delta > 0 {
		list = append(list, object)
	}
	if x[key] = list; len(list) == 0 {
		delete(x, key)
	}
}

func (x index[K, V]) countAll(keys []K, object V, delta int) {
	for _, key := range keys {
		x.count(key, object, delta)
	}
}

// CountNode adds a Node if delta is positive, and otherwise removes it. own says that it is this node.
func (d *Directory) CountNode(n *policy.Node, own bool, delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	named := &node{n, "node/" + n.Name}
	d.cluster.nodes.countAll(n.Addresses, named, delta)
	for _, cidr := range n.PodCIDRs {
		gateways := n.Gateways(policy.FamilyOf(cidr.Addr()))
		d.cluster.gateways.countAll(gateways[:], named, delta)
	}
	if own && delta > 0 {
		d.cluster.ownNode = named
	}
}

// CountService adds a Service if delta is positive, and otherwise removes it.
func (d *Directory) CountService(s *policy.Service, delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	named := &service{s, s.Namespace + "/" + s.Name}
	d.cluster.services.countAll(s.Addresses(), named, delta)
	d.cluster.nodePorts.countAll(s.NodePorts, named, delta)
}

// SetExternal gives an address of Vpc default to an External, or to none if owner is nil. The last owner's
// name stays for a while, unless the address is disputed.
func (d *Directory) SetExternal(addr netip.Addr, owner *policy.External, disputed bool, now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key, old := address{uint32(policy.DefaultVpcID), addr}, d.cluster.externals[addr]
	delete(d.cluster.externals, addr)
	switch {
	case owner != nil:
		d.cluster.externals[addr] = owner.String()
		delete(d.departed, key)
	case disputed && d.departed[key].value.Name != "":
		delete(d.departed, key)
	case !disputed && old != "":
		d.departed[key] = noted[trace.End]{trace.End{Name: old}, now}
	}
}

// Own returns the names of the Pod that an endpoint id was given to.
func (d *Directory) Own(endpoint uint32) trace.End {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.endpoints[endpoint].value
}

// Peer names an address as the Pod of an endpoint knows it: as a Pod, an External or a node, else as
// the peer that has just left it, else by the DNS name that this Pod looked up. It allocates nothing.
func (d *Directory) Peer(endpoint, vpcID uint32, addr netip.Addr) trace.End {
	end := d.owner(address{vpcID, addr})
	if end == (trace.End{}) && d.LookedUp != nil {
		end.Name = d.LookedUp(endpoint, addr)
	}
	return end
}

func (d *Directory) owner(key address) trace.End {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if pod := d.pods.at(key); pod != nil {
		return endOf(pod)
	}
	if name := d.cluster.externals[key.addr]; name != "" && d.cluster.mayOwn(key) {
		return trace.End{Name: name}
	}
	if n := d.cluster.nodeAt(key); n != nil {
		return trace.End{Name: n.name}
	}
	return d.departed[key].value
}

func endOf(pod *policy.Pod) trace.End {
	return trace.End{Pod: string(pod.Name), Workload: string(pod.Workload)}
}

// Service returns NAMESPACE/NAME of the Service that a flow dials: by its ClusterIP, by an
// external IP and a port that it declares, or by a node's address and its NodePort.
func (d *Directory) Service(vpcID uint32, proto uint8, dialled netip.AddrPort) string {
	d.mu.RLock()
	defer d.mu.RUnlock()
	key := address{vpcID, dialled.Addr()}
	if !d.cluster.mayOwn(key) {
		return ""
	}
	port := policy.NamedPort{Protocol: policy.Protocol(proto), Port: dialled.Port()}
	for _, s := range d.cluster.services[key.addr] {
		if slices.Contains(s.ClusterIPs, dialled.Addr()) || slices.ContainsFunc(s.Ports, func(p policy.NamedPort) bool { return p.Protocol == port.Protocol && p.Port == port.Port }) {
			return s.name
		}
	}
	if list := d.cluster.nodePorts[port]; len(list) > 0 && d.pods.at(key) == nil && (dialled.Addr().IsLoopback() || d.cluster.nodeAt(key) != nil) {
		return list[0].name
	}
	return ""
}

// nodeAt returns the node that has an address, or nil.
func (c *cluster) nodeAt(key address) *node {
	if !c.mayOwn(key) {
		return nil
	}
	addr, claims := key.addr, c.nodes[key.addr]
	switch {
	case len(claims) == 0:
		return c.gatewayAt(addr)
	case slices.ContainsFunc(c.services[key.addr], func(s *service) bool { return slices.Contains(s.ClusterIPs, addr) }):
		return nil // Under IPVS every node holds every ClusterIP.
	case len(claims) == 1:
		return claims[0]
	case slices.Contains(claims, c.ownNode):
		return c.ownNode
	}
	return nil
}

// gatewayAt returns the node whose tunnel or bridge has an address. No Node object lists those,
// so it takes the other nodes to hold the same part of their PodCIDR as this one does.
func (c *cluster) gatewayAt(addr netip.Addr) *node {
	claims := c.gateways[addr]
	if len(claims) != 1 || c.ownNode == nil {
		return nil
	}
	family := policy.FamilyOf(addr)
	theirs, ours := claims[0].Gateways(family), c.ownNode.Gateways(family)
	if own := ours[slices.Index(theirs[:], addr)]; !slices.Contains(c.nodes[own], c.ownNode) {
		return nil
	}
	return claims[0]
}
