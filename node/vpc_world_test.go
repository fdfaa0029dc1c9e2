//go:build linux

package node_test

import (
	"net/netip"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

// backendPort is where every Service of these stories leads.
const backendPort = 8080

// vpcs is a world of two Vpcs that use the same addresses, and consume Services.
type vpcs struct {
	*world

	// client, near and far are in Vpc blue. Only far is on the last node.
	client, near, far *pod
	// redClient and redNear have the addresses of client and near in Vpc red.
	redClient, redNear *pod
	// server is in Vpc default.
	server *pod
}

// inVpcs returns a function that tells a story on those nodes, traced and untraced, each time in a new world.
func inVpcs(t *testing.T, opts rig.Options, names ...string) func(name string, story func(v vpcs)) {
	t.Helper()
	t.Parallel()
	var nodes []*rig.Node
	for _, name := range names {
		nodes = append(nodes, rig.New(t, name, opts))
	}
	return func(name string, story func(v vpcs)) {
		for way, traced := range ways() {
			t.Run(name+" "+way, func(t *testing.T) {
				for _, node := range nodes {
					node.Lend(t)
					node.Forget()
					node.SetTraced(traced)
				}
				story(newVpcs(t, nodes))
			})
		}
	}
}

func newVpcs(t *testing.T, nodes []*rig.Node) vpcs {
	t.Helper()
	w := &world{t: t, nodes: nodes, network: network{policy.DefaultVpc, policy.IPv4}, others: map[policy.Ref]policy.Object{}, consumes: true}
	overlay := func(name, vpc string, node *rig.Node, addr string) *pod {
		p := w.declare(name, node, addr)
		p.vpc, p.leased = vpc, netip.AddrFrom4([4]byte{10, 244, 0, byte(len(w.pods))})
		return p
	}
	first, last := nodes[0], nodes[len(nodes)-1]
	v := vpcs{
		world:  w,
		client: overlay("client", "blue", first, "10.0.1.2"), near: overlay("near", "blue", first, "10.0.2.2"), far: overlay("far", "blue", last, "10.0.3.2"),
		redClient: overlay("red-client", "red", first, "10.0.1.2"), redNear: overlay("red-near", "red", first, "10.0.2.2"),
		server: w.declare("server", last, "10.244.1.2"),
	}
	w.apply()
	return v
}

// put adds or replaces objects.
func (v vpcs) put(objects ...policy.Object) {
	v.t.Helper()
	for _, o := range objects {
		v.others[o.Ref()] = o
	}
	v.apply()
}

// serve makes 10.96.0.N a Service that leads port 80 of TCP and UDP to the backends, and returns that address and port.
func (v vpcs) serve(n byte, scope policy.ServiceScope, backends ...*pod) netip.AddrPort {
	v.t.Helper()
	addr := netip.AddrFrom4([4]byte{10, 96, 0, n})
	name := strings.ReplaceAll(addr.String(), ".", "-")
	ports := func(port uint16) []policy.NamedPort {
		return []policy.NamedPort{{Name: "tcp", Protocol: policy.TCP, Port: port}, {Name: "udp", Protocol: policy.UDP, Port: port}}
	}
	slice := &policy.EndpointSlice{Namespace: "s", Name: name, Service: name, Ports: ports(backendPort)}
	for _, p := range backends {
		slice.Ready = append(slice.Ready, p.addr)
	}
	v.put(slice, &policy.Service{Namespace: "s", Name: name, ClusterIPs: []netip.Addr{addr}, Ports: ports(80), Scope: &scope})
	return netip.AddrPortFrom(addr, 80)
}

func ofBlue() policy.ServiceScope { return policy.ServiceScope{Vpc: "blue"} }

func shared(consumers ...string) policy.ServiceScope {
	return policy.ServiceScope{Sharing: policy.SharingOn, Consumers: consumers}
}

// route gives a Vpc a gateway, and exactly these routes through it.
func (v vpcs) route(vpc string, prefixes ...string) {
	v.t.Helper()
	table := &policy.RouteTable{Name: vpc, Vpc: vpc}
	for _, prefix := range prefixes {
		table.Routes = append(table.Routes, policy.Route{Dst: netip.MustParsePrefix(prefix), Via: policy.ViaNATGateway, Gateway: vpc})
	}
	v.put(table, &policy.NATGateway{Name: vpc, Vpc: vpc})
}

// only gives a Pod a NetworkPolicy that allows nothing in one direction but the peers.
func (p *pod) only(dir policy.Direction, peers ...*pod) {
	p.w.t.Helper()
	np := &policy.NetworkPolicy{Namespace: p.name, Name: dir.String(), Selector: labels.Everything()}
	np.Rules[dir].Stated = true
	for i, peer := range peers {
		selector := &policy.PodSelector{Namespace: peer.name, Pods: labels.Everything()}
		np.Rules[dir].List = append(np.Rules[dir].List, policy.Rule{Number: i, Peers: []policy.Peer{{Selector: selector}}})
	}
	p.w.others[np.Ref()] = np
	p.w.apply()
}

func outsideHost() netip.AddrPort { return netip.MustParseAddrPort("198.51.100.7:443") }

func (p *pod) port(port uint16) netip.AddrPort { return netip.AddrPortFrom(p.addr, port) }

// call is a translated flow: its packets as the client sees them, and as they are beyond the client's hooks.
type call struct {
	client        *pod
	inside, outer rig.Packet
	// server is nil if the client's node routes the flow.
	server *pod
}

// call sends nothing yet. Without a further step it expects no translation.
func (p *pod) call(protocol policy.Protocol, sport uint16, to netip.AddrPort) call {
	packet := rig.Packet{From: p.port(sport), To: to, Protocol: protocol, Flags: rig.ACK, Payload: []byte("odd")}
	if protocol == policy.ICMP {
		packet.Flags, packet.To = rig.Echo, netip.AddrPortFrom(to.Addr(), sport)
	}
	return call{client: p, inside: packet, outer: packet}
}

// reaching expects the call to get a backend.
func (c call) reaching(backend *pod) call {
	c.outer.To = backend.port(backendPort)
	if backend.vpc == policy.DefaultVpc {
		return c.leased()
	}
	c.server = backend
	return c
}

// leased expects the call to get its Pod's leased address.
func (c call) leased() call {
	c.outer.From = netip.AddrPortFrom(c.client.leased, c.outer.From.Port())
	return c
}

// with changes the packet on both sides.
func (c call) with(change func(*rig.Packet)) call {
	change(&c.inside)
	change(&c.outer)
	return c
}

func (c call) flagged(flags uint8) call {
	if c.inside.Protocol != policy.TCP {
		return c
	}
	return c.with(func(p *rig.Packet) { p.Flags = flags })
}

func answerTo(p rig.Packet) rig.Packet {
	p.From, p.To = p.To, p.From
	if p.Protocol == policy.ICMP {
		p.Flags = rig.EchoReply
	}
	return p
}

// out carries a frame from the client as far as the hooks take it.
func (c call) out(frame []byte) trip {
	c.client.w.t.Helper()
	if c.server != nil {
		return c.client.send(c.server, frame)
	}
	t := c.client.emit(frame)
	equal(c.client.w, "left to the node's kernel", t.toKernel, !t.dropped)
	return t
}

// back carries a frame to the client.
func (c call) back(frame []byte) trip {
	c.client.w.t.Helper()
	if c.server != nil {
		return c.server.send(c.client, frame)
	}
	return c.client.routed(frame)
}

func (c call) request() trip {
	c.client.w.t.Helper()
	return c.out(c.inside.Frame())
}

func (c call) reply() trip {
	c.client.w.t.Helper()
	return c.back(answerTo(c.outer).Frame())
}

func (c call) begin() trip {
	c.client.w.t.Helper()
	return c.flagged(rig.SYN).request()
}

// exchange checks that a request and a reply pass, and are translated as expected.
func (c call) exchange() call {
	c.client.w.t.Helper()
	c.request().becomes(c.outer.Frame())
	c.reply().becomes(answerTo(c.inside).Frame())
	return c
}

// open establishes the call, and checks every packet.
func (c call) open() call {
	c.client.w.t.Helper()
	c.begin().becomes(c.flagged(rig.SYN).outer.Frame())
	accept := c.flagged(rig.SYN | rig.ACK)
	accept.reply().becomes(answerTo(accept.inside).Frame())
	return c.exchange()
}

// pick sends the call's first packet, and returns which of the backends it got.
func (c call) pick(backends ...*pod) *pod {
	c.client.w.t.Helper()
	t := c.client.emit(c.flagged(rig.SYN).inside.Frame())
	t.passes()
	_, to := rig.Ends(t.frame)
	for _, p := range backends {
		if to == p.port(backendPort) {
			return p
		}
	}
	c.client.w.t.Fatalf("%s led to %s, which is no backend", c.inside.To, to)
	return nil
}

// everyKind returns a call of each kind of translation, in TCP and in UDP.
func (v vpcs) everyKind() (calls []call) {
	v.t.Helper()
	own, common := v.serve(1, ofBlue(), v.far), v.serve(2, shared(), v.server)
	v.route("blue", "0.0.0.0/0")
	for _, protocol := range balanced() {
		calls = append(calls,
			v.client.call(protocol, 1001, own).reaching(v.far),
			v.client.call(protocol, 1002, common).reaching(v.server),
			v.client.call(protocol, 1003, outsideHost()).leased())
	}
	return calls
}

func balanced() []policy.Protocol { return []policy.Protocol{policy.TCP, policy.UDP} }
