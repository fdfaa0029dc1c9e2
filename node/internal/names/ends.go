package names

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// cluster indexes the Nodes and Services by their IPv4 addresses, as the maps hold those.
type cluster struct {
	// ownNode is this node, which its Pods reach at an address that several nodes have.
	ownNode *node
	nodes   index[uint32, *node]
	// gateways holds the first two addresses of each node's PodCIDR.
	gateways  index[uint32, *node]
	services  index[uint32, *service]
	nodePorts index[policy.NamedPort, *service]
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

func ipv4Keys(addrs []netip.Addr) (keys []uint32) {
	for _, addr := range addrs {
		if addr.Is4() {
			keys = append(keys, bpf.FromAddr(addr))
		}
	}
	return keys
}

// CountNode adds a Node if delta is positive, and otherwise removes it. own says that it is this node.
func (d *Directory) CountNode(n *policy.Node, own bool, delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	named, gateways := &node{n, "node/" + n.Name}, n.Gateways()
	d.cluster.nodes.countAll(ipv4Keys(n.Addresses), named, delta)
	d.cluster.gateways.countAll(ipv4Keys(gateways[:]), named, delta)
	if own && delta > 0 {
		d.cluster.ownNode = named
	}
}

// CountService adds a Service if delta is positive, and otherwise removes it.
func (d *Directory) CountService(s *policy.Service, delta int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	named := &service{s, s.Namespace + "/" + s.Name}
	d.cluster.services.countAll(ipv4Keys(s.Addresses()), named, delta)
	d.cluster.nodePorts.countAll(s.NodePorts, named, delta)
}

// Own returns the names of the Pod that an endpoint id was given to.
func (d *Directory) Own(endpoint uint32) trace.End {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.endpoints[endpoint].value
}

// Peer names an address as the Pod of an endpoint knows it: as a Pod, else as a node, else as
// the Pod that has just left it, else by the DNS name that this Pod looked up. It allocates nothing.
func (d *Directory) Peer(endpoint, vpcID uint32, addr netip.Addr) trace.End {
	end := d.owner(bpf.VpcAddr{VpcId: vpcID, Addr: bpf.FromAddr(addr)})
	if end == (trace.End{}) && d.LookedUp != nil {
		end.Name = d.LookedUp(endpoint, addr)
	}
	return end
}

func (d *Directory) owner(key bpf.VpcAddr) trace.End {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if pod := d.pods[key]; pod != nil {
		return endOf(pod)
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
	if vpcID != uint32(policy.DefaultVpcID) {
		return ""
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	key := bpf.VpcAddr{VpcId: vpcID, Addr: bpf.FromAddr(dialled.Addr())}
	port := policy.NamedPort{Protocol: policy.Protocol(proto), Port: dialled.Port()}
	for _, s := range d.cluster.services[key.Addr] {
		if s.ClusterIP == dialled.Addr() || slices.ContainsFunc(s.Ports, func(p policy.NamedPort) bool { return p.Protocol == port.Protocol && p.Port == port.Port }) {
			return s.name
		}
	}
	if list := d.cluster.nodePorts[port]; len(list) > 0 && d.pods[key] == nil && (dialled.Addr().IsLoopback() || d.cluster.nodeAt(key) != nil) {
		return list[0].name
	}
	return ""
}

// nodeAt returns the node that has an address, or nil.
func (c *cluster) nodeAt(key bpf.VpcAddr) *node {
	if key.VpcId != uint32(policy.DefaultVpcID) {
		return nil
	}
	addr, claims := bpf.ToAddr(key.Addr), c.nodes[key.Addr]
	switch {
	case len(claims) == 0:
		return c.gatewayAt(addr)
	case slices.ContainsFunc(c.services[key.Addr], func(s *service) bool { return s.ClusterIP == addr }):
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
	claims := c.gateways[bpf.FromAddr(addr)]
	if len(claims) != 1 || c.ownNode == nil {
		return nil
	}
	theirs, ours := claims[0].Gateways(), c.ownNode.Gateways()
	if own := ours[slices.Index(theirs[:], addr)]; !own.Is4() || !slices.Contains(c.nodes[bpf.FromAddr(own)], c.ownNode) {
		return nil
	}
	return claims[0]
}
