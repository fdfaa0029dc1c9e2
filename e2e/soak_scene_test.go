//go:build linux

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A checkpoint is one layer in one direction: egress at the clients, ingress at the server.
type checkpoint int

const (
	aclIngress checkpoint = iota
	groupIngress
	netpolIngress
	aclEgress
	groupEgress
	netpolEgress
	checkpoints
)

// The server's ports. The verdict on each depends on one fact of a scene at most,
// so a change that is half made leaves no doubt about the others.
const (
	// portOpen is always allowed.
	portOpen uint16 = 7000 + iota
	// portShut is always denied, by an ingress layer that changes.
	portShut
	// portByGroup and portByLabel admit the trusted clients.
	portByGroup
	portByLabel
	// Each checkpoint opens and closes one port from portGates on.
	portGates
	portsEnd = portGates + uint16(checkpoints)
)

// soakNetworks both play the same scene. The name is that of a Subnet and a
// namespace, and the prefix is the first three bytes of the addresses.
var soakNetworks = []struct{ name, vpc, prefix string }{{"chained", "default", "10.2.0"}, {"overlay", "overlay", "10.1.0"}}

// soakNodes enforce, and soakAgents has the node that only observes too.
var (
	soakNodes  = []string{"worker-1", "worker-2"}
	soakAgents = append(slices.Clone(soakNodes), observerNode)
)

// soakService leads to the chained network's server.
const soakService = "10.96.0.9"

// A seat is an address that one client after another takes.
type seat struct {
	// tenant numbers the Pod, and is zero while there is none.
	tenant  int
	node    string
	trusted bool
}

// residents is how many seats keep their Pod throughout: one beside the server, one across.
const residents = 2

// soakScene is all that the manifests depend on.
type soakScene struct {
	server   int
	seats    [residents + 2]seat
	closed   [checkpoints]bool
	shutBy   checkpoint
	selector int
}

// trustSelectors are ways to select the same Pods.
var trustSelectors = []string{
	"matchLabels: {trusted: 'true'}",
	"matchLabels: {badge: 'true'}",
	"matchExpressions: [{key: trusted, operator: NotIn, values: ['false']}]",
}

// openingScene returns the scene that a soak starts and ends with. Its Pods are
// new to a lab that has not seen the tenant.
func openingScene(tenant int) soakScene {
	s := soakScene{server: tenant}
	s.closed[groupIngress], s.closed[netpolEgress] = true, true
	for i := range residents + 1 {
		s.seats[i] = seat{tenant, soakNodes[i%len(soakNodes)], i < residents}
	}
	return s
}

// withOtherRules changes every layer, and the selector.
func (s soakScene) withOtherRules(random *rand.Rand) soakScene {
	for layer := range aclEgress {
		gate := layer + aclEgress*checkpoint(random.IntN(2))
		s.closed[gate] = !s.closed[gate]
	}
	s.shutBy = checkpoint(random.IntN(int(aclEgress)))
	s.selector = random.IntN(len(trustSelectors))
	return s
}

// withOtherPods has one visitor come, go, be replaced, or change its groups and labels.
func (s soakScene) withOtherPods(random *rand.Rand, tenant int) soakScene {
	visitor := &s.seats[residents+random.IntN(len(s.seats)-residents)]
	switch choice := random.IntN(4); {
	case visitor.tenant == 0 || choice < 2:
		*visitor = seat{tenant, soakNodes[random.IntN(len(soakNodes))], !visitor.trusted}
	case choice == 2:
		visitor.tenant = 0
	default:
		visitor.trusted = !visitor.trusted
	}
	return s
}

// allows is the soak's oracle. It shares no code with the product.
func (s soakScene) allows(seat int, port uint16) bool {
	switch port {
	case portOpen:
		return true
	case portShut:
		return false
	case portByGroup, portByLabel:
		return s.seats[seat].trusted
	default:
		return !s.closed[port-portGates]
	}
}

// ports writes the ports that a checkpoint leaves open to all clients, each in a
// format, as the items of a list.
func (s soakScene) ports(c checkpoint, format string) string {
	var items []string
	for port := portOpen; port < portsEnd; port++ {
		switch {
		case port == portShut && c == s.shutBy:
		case port == portByGroup && c == groupIngress:
		case port == portByLabel && c == netpolIngress:
		case port == portGates+uint16(c) && s.closed[c]:
		default:
			items = append(items, fmt.Sprintf(format, port))
		}
	}
	return strings.Join(items, ", ")
}

func (s soakScene) manifests() string {
	const (
		plain      = "{port: %d}"
		both       = "{protocol: TCP, port: %[1]d}, {protocol: UDP, port: %[1]d}"
		aclRules   = "{priority: 1, action: allow, protocol: tcp, ports: [%[1]s]}, {priority: 2, action: allow, protocol: udp, ports: [%[1]s]}"
		groupRules = "{protocol: tcp, ports: [%[1]s]}, {protocol: udp, ports: [%[1]s]}"
		netpol     = "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {namespace: %s, name: %s}\nspec: {podSelector: {matchLabels: {app: %[2]s}}, %s}\n"
		pod        = "---\napiVersion: v1\nkind: Pod\nmetadata: {namespace: %[1]s, name: %[2]s, uid: %[1]s-%[2]s-%[3]d, labels: {app: %[4]s, trusted: '%[5]t', badge: '%[5]t'}, " +
			"annotations: {juneau.loutres.me/subnet: %[1]s, juneau.loutres.me/security-groups: '%[6]s'}}\nspec: {nodeName: %[7]s}\nstatus: {podIP: %[8]s.%[9]d}\n"
	)
	rules := func(format string, c checkpoint) string { return fmt.Sprintf(format, s.ports(c, plain)) }
	var out strings.Builder
	out.WriteString(object("Vpc", "overlay", ""))
	for _, n := range soakNetworks {
		own := func(kind, suffix, format string, args ...any) {
			out.WriteString(object(kind, n.name+suffix, "vpc: "+n.vpc+", "+fmt.Sprintf(format, args...)))
		}
		own("Subnet", "", "cidr: %s.0/24, networkACL: %s", n.prefix, n.name)
		own("NetworkACL", "", "ingress: [%s], egress: [%s]", rules(aclRules, aclIngress), rules(aclRules, aclEgress))
		// The clients admit nothing, so every reply depends on conntrack.
		own("SecurityGroup", "-client", "egress: [%s]", rules(groupRules, groupEgress))
		own("SecurityGroup", "-trusted", "ingress: []")
		own("SecurityGroup", "-server", "ingress: [%s, {from: [{securityGroupRef: {name: %s-trusted}}], protocol: udp, ports: [{port: %d}]}]",
			rules(groupRules, groupIngress), n.name, portByGroup)
		fmt.Fprintf(&out, netpol, n.name, "client", fmt.Sprintf("egress: [{to: %s, ports: [%s]}]", peersOf("server"), s.ports(netpolEgress, both)))
		fmt.Fprintf(&out, netpol, n.name, "server", fmt.Sprintf("ingress: [{ports: [%s]}, {from: [{podSelector: {%s}}], ports: [{protocol: UDP, port: %d}]}]",
			s.ports(netpolIngress, both), trustSelectors[s.selector], portByLabel))

		fmt.Fprintf(&out, pod, n.name, "server", s.server, "server", false, n.name+"-server", soakNodes[0], n.prefix, 2)
		for i, seat := range s.seats {
			groups := n.name + "-client"
			if seat.trusted {
				groups += "," + n.name + "-trusted"
			}
			if seat.tenant != 0 {
				fmt.Fprintf(&out, pod, n.name, seatName(i), seat.tenant, "client", seat.trusted, groups, seat.node, n.prefix, 10+i)
			}
		}
	}
	var ports []string
	for port := portOpen; port < portsEnd; port++ {
		ports = append(ports, fmt.Sprintf("{name: t%[1]d, port: %[1]d}, {name: u%[1]d, port: %[1]d, protocol: UDP}", port))
	}
	fmt.Fprintf(&out, "---\napiVersion: v1\nkind: Service\nmetadata: {namespace: chained, name: server}\nspec: {selector: {app: server}, clusterIP: %s, ports: [%s]}\n",
		soakService, strings.Join(ports, ", "))
	return out.String() + neighbourManifests(s.server)
}

func seatName(seat int) string { return fmt.Sprintf("client-%d", seat) }
