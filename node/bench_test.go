//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
)

const (
	benchPod    policy.PodName = "bench/server"
	benchRounds int            = 41
)

// benchOptions are those of an agent in production.
func benchOptions() rig.Options {
	return rig.Options{Untraced: true, Enforce: enforce.Options{EventRate: 1000}, ConntrackEntries: 262_144}
}

// lastRuleAllows returns a node whose Pod has an ACL of that many rules, each for a
// /24 and a port of its own, and a packet that only the last of them matches.
func lastRuleAllows(b *testing.B, vpc *policy.Vpc, family policy.Family, count int, ignoreDNS bool) (*rig.Node, rig.Packet) {
	opts := benchOptions()
	opts.IgnoreDNS = ignoreDNS
	node := rig.New(b, localNode, opts)
	packet := rig.Packet{Protocol: policy.TCP, Flags: rig.ACK}
	acl := &policy.NetworkACL{Name: "acl", Vpc: vpc.Name}
	rules := &acl.Rules[policy.Ingress]
	for i := range count {
		peer, port := netip.AddrFrom4([4]byte{10, byte(1 + i/256), byte(i), 2}), uint16(1000+i)
		rules.Stated, rules.List = true, append(rules.List, policy.Rule{
			Number: i + 1, Peers: []policy.Peer{{CIDR: prefixIn(family, netip.PrefixFrom(peer, 24))}}, Ports: []policy.Port{{Protocol: policy.TCP, From: port, To: port}},
		})
		packet.From, packet.To = netip.AddrPortFrom(inFamily(family, peer), 40000), netip.AddrPortFrom(inFamily(family, netip.MustParseAddr("10.0.0.2")), port)
	}
	node.Apply(vpc, acl,
		&policy.Node{Name: remoteNode, Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.2")}},
		&policy.Subnet{Name: "all", Vpc: vpc.Name, CIDR: prefixIn(family, netip.MustParsePrefix("10.0.0.0/8")), ACL: acl.Name},
		&policy.Pod{Name: benchPod, Node: localNode, Subnet: "all", Addresses: []netip.Addr{packet.To.Addr()}},
		&policy.Pod{Name: "bench/client", Node: remoteNode, Subnet: "all", Addresses: []netip.Addr{packet.From.Addr()}})
	return node, packet
}

func passing(b *testing.B, node *rig.Node, prog *ebpf.Program, packet rig.Packet) func() float64 {
	return func() float64 {
		ns, dropped := node.Time(prog, benchPod, packet.Frame())
		if dropped {
			b.Fatalf("%s dropped the packet", prog)
		}
		return ns
	}
}

// flowKeyAt is where oneLookup keeps its key on the stack.
const flowKeyAt = -48

// routeLookup follows oneLookup, and looks up the route to an IPv4 flow's destination.
func routeLookup(node *rig.Node) asm.Instructions {
	// The flow's key has the Vpc, the endpoint, the source and the destination. A route's has the first and the last.
	const key = flowKeyAt + 8
	return asm.Instructions{
		asm.LoadMem(asm.R3, asm.RFP, flowKeyAt, asm.Word), asm.StoreMem(asm.RFP, key, asm.R3, asm.Word),
		asm.LoadMapPtr(asm.R1, node.Datapath.RouteMap.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, key),
		asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, "drop"),
	}
}

// oneLookup is the reference. It checks the headers, looks the flow up in the
// table of its family, and drops the packet if it is not there. It then runs more, which may drop it too.
func oneLookup(b *testing.B, node *rig.Node, vpc policy.VpcID, family policy.Family, hook bpf.Hook, more ...asm.Instruction) *ebpf.Program {
	const frame, scratch, key = asm.R2, asm.R3, flowKeyAt
	// Offsets are from the start of the frame, and unit is the widest load that the addresses allow.
	f := map[policy.Family]struct {
		table                              *ebpf.Map
		etherType                          uint16
		firstByte                          int32
		protocolAt, addressesAt, transport int16
		unit                               asm.Size
	}{
		policy.IPv4: {node.Datapath.PolicyCtMap, unix.ETH_P_IP, 0x45, 23, 26, 34, asm.Word},
		policy.IPv6: {node.Datapath.PolicyCt6Map, unix.ETH_P_IPV6, 0x60, 20, 22, 54, asm.DWord},
	}[family]
	insns := asm.Instructions{
		asm.LoadMem(frame, asm.R1, 76, asm.Word), asm.LoadMem(asm.R4, asm.R1, 80, asm.Word),
		asm.Mov.Reg(scratch, frame), asm.Add.Imm(scratch, int32(f.transport)+20), asm.JGT.Reg(scratch, asm.R4, "drop"),
		asm.LoadMem(scratch, frame, etherTypeAt, asm.Half), asm.JNE.Imm(scratch, int32(bpf.SwapPort(f.etherType)), "drop"),
		asm.LoadMem(scratch, frame, ipAt, asm.Byte), asm.JNE.Imm(scratch, f.firstByte, "drop"),
		asm.StoreImm(asm.RFP, key, int64(vpc), asm.Word),
		asm.StoreImm(asm.RFP, key+4, int64(node.Enforcer.State().Endpoint(benchPod).ID), asm.Word),
	}
	// Both the frame and the key have the ports right after the addresses.
	to := int16(key + 8)
	for from := f.addressesAt; from < f.transport; from, to = from+int16(f.unit.Sizeof()), to+int16(f.unit.Sizeof()) {
		insns = append(insns, asm.LoadMem(scratch, frame, from, f.unit), asm.StoreMem(asm.RFP, to, scratch, f.unit))
	}
	insns = append(insns,
		asm.LoadMem(scratch, frame, f.transport, asm.Word), asm.StoreMem(asm.RFP, to, scratch, asm.Word),
		asm.LoadMem(scratch, frame, f.protocolAt, asm.Byte), asm.Or.Imm(scratch, int32(hook)<<8), asm.StoreMem(asm.RFP, to+4, scratch, asm.Word),
		asm.LoadMapPtr(asm.R1, f.table.FD()), asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, key),
		asm.FnMapLookupElem.Call(), asm.JEq.Imm(asm.R0, 0, "drop"))
	insns = append(append(insns, more...),
		asm.Mov.Imm(asm.R0, 0), asm.Return(),
		asm.Mov.Imm(asm.R0, 2).WithSymbol("drop"), asm.Return())
	return assemble(b, insns)
}

func assemble(b *testing.B, insns asm.Instructions) *ebpf.Program {
	prog, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: "reference", Type: ebpf.SchedCLS, Instructions: insns})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { prog.Close() })
	return prog
}

func BenchmarkTargetEstablishedPacket(b *testing.B) {
	chained, overlay := &policy.Vpc{Name: policy.DefaultVpc, ID: policy.DefaultVpcID}, &policy.Vpc{Name: "overlay", ID: 7}
	for _, c := range []struct {
		name   string
		vpc    *policy.Vpc
		family policy.Family
	}{{"packet", chained, policy.IPv4}, {"packet", overlay, policy.IPv4}, {"IPv6 packet", chained, policy.IPv6}} {
		vpc := c.vpc
		node, request := lastRuleAllows(b, vpc, c.family, policy.MaxRules, false)
		reply := request
		reply.From, reply.To = request.To, request.From
		// A connection is established once both sides have been heard.
		node.Receive(benchPod, request.Frame())
		node.Send(benchPod, reply.Frame())
		for _, hook := range []bpf.Hook{bpf.HookPodIngress, bpf.HookPodEgress} {
			packet := map[bpf.Hook]rig.Packet{bpf.HookPodIngress: request, bpf.HookPodEgress: reply}[hook]
			reference, more := "one lookup", asm.Instructions(nil)
			if vpc == overlay && hook == bpf.HookPodEgress {
				reference, more = "a lookup of its flow and of its route", routeLookup(node)
			}
			bench.Row{
				Name: "Established " + c.name + " at " + hook.String() + ", Vpc " + vpc.Name + ", against " + reference, Unit: "ns", Rounds: benchRounds,
				Subject: passing(b, node, node.Datapath.Program(hook), packet), Reference: passing(b, node, oneLookup(b, node, vpc.ID, c.family, hook, more...), packet),
				Target: bench.AtMost(1.5),
			}.Run(b)
		}
		if vpc == chained && c.family == policy.IPv4 {
			bench.Row{
				Name: "A program that only returns, against one lookup", Unit: "ns", Rounds: benchRounds,
				Subject:   passing(b, node, assemble(b, asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()}), request),
				Reference: passing(b, node, oneLookup(b, node, vpc.ID, c.family, bpf.HookPodIngress), request),
			}.Run(b)
		}
	}
}

// opening times the first packet of a flow, and checks that a rule decided in each of that many layers.
func opening(b *testing.B, node *rig.Node, packet rig.Packet, layers int) func() float64 {
	// A repeated SYN would hit its own entry. With a FIN, each is judged and installed afresh.
	packet.Flags = rig.SYN | rig.FIN
	b.Cleanup(func() {
		busy := 0
		for _, rule := range node.Rules() {
			if rule.Hits >= uint64(benchRounds)*1000 {
				busy++
			}
		}
		if busy != layers {
			b.Errorf("%d rules decided, want %d", busy, layers)
		}
	})
	return passing(b, node, node.Datapath.PodIngress, packet)
}

// underAllLayers times a new flow to a Pod that has all five layers, each of that many rules and
// matching by its last. So has each of its 8 groups. The Admin tier passes the flow on. A flow
// reaches the Baseline tier only if NetworkPolicy does not isolate its direction.
func underAllLayers(b *testing.B, count int, isolated bool) func() float64 {
	node := rig.New(b, localNode, benchOptions())
	server := &policy.Pod{Name: benchPod, Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.0.2")}}
	client := &policy.Pod{Name: "bench/client", Node: remoteNode, Addresses: []netip.Addr{netip.MustParseAddr("10.1.0.2")}, Labels: labels.Set{"app": "0"}}
	const port = 1000
	// Lists of different numbers differ, so that no two share a rule set.
	rules := func(list int, last policy.Action, selects, matches bool) []policy.Rule {
		rules := make([]policy.Rule, count)
		for i := range rules {
			n := count - 1 - i
			rule := policy.Rule{Action: policy.Allow, Ports: []policy.Port{{Protocol: policy.TCP, From: uint16(port + n), To: uint16(port + n)}}}
			if n == 0 {
				rule.Action = last
			}
			if selects {
				rule.Peers = podsOf(rule.Action, nil, labels.Set{"app": fmt.Sprint(n)}).Peers
			}
			network := [4]byte{10, byte(1 + n/256), byte(n), 0}
			if n > 0 || !matches {
				network[3] = byte(16 * (1 + list))
			}
			rule.Peers = append(rule.Peers, policy.Peer{CIDR: netip.PrefixFrom(netip.AddrFrom4(network), 28)})
			rules[i] = rule
		}
		return rules
	}
	tenant := tenantPolicy("bench", rules(0, policy.Allow, true, true)...)
	tenant.Rules[policy.Ingress].Stated = isolated
	objects := []policy.Object{
		server, client, tenant,
		&policy.Subnet{Name: "all", Vpc: policy.DefaultVpc, CIDR: netip.MustParsePrefix("10.0.0.0/8"), ACL: "acl"},
		&policy.NetworkACL{Name: "acl", Vpc: policy.DefaultVpc, Rules: listed(rules(1, policy.Allow, false, true)...)},
		tierPolicy(policy.LayerAdmin, "bench", rules(2, policy.Pass, true, true)...),
		tierPolicy(policy.LayerBaseline, "bench", rules(3, policy.Allow, true, true)...),
	}
	for i := range policy.MaxGroups {
		group := &policy.SecurityGroup{Name: fmt.Sprint("group-", i), Vpc: policy.DefaultVpc, Rules: listed(rules(4+i, policy.Allow, false, i == policy.MaxGroups-1)...)}
		server.Groups, objects = append(server.Groups, group.Name), append(objects, group)
	}
	node.Apply(objects...)
	return opening(b, node, firstPacket(server, policy.Ingress, policy.Query{Peer: client.IPv4(), Protocol: policy.TCP, Port: port}, 40000), 4)
}

func BenchmarkTargetNewFlow(b *testing.B) {
	underACL := func(rules int) func() float64 {
		node, packet := lastRuleAllows(b, &policy.Vpc{Name: policy.DefaultVpc, ID: policy.DefaultVpcID}, policy.IPv4, rules, false)
		return opening(b, node, packet, 1)
	}
	bench.Row{
		Name: "New flow, last of 1,024 rules against last of 8", Unit: "ns", Rounds: benchRounds,
		Subject: underACL(policy.MaxRules), Reference: underACL(8), Target: bench.AtMost(1.25),
	}.Run(b)
	for _, last := range []policy.LayerKind{policy.LayerNetworkPolicy, policy.LayerBaseline} {
		isolated := last == policy.LayerNetworkPolicy
		bench.Row{
			Name: "New flow under five layers and 8 groups, allowed by " + last.String() + ", 1,024 rules each against 8", Unit: "ns", Rounds: benchRounds,
			Subject: underAllLayers(b, policy.MaxRules, isolated), Reference: underAllLayers(b, 8, isolated), Target: bench.AtMost(1.25),
		}.Run(b)
	}
}

func BenchmarkTargetDNSOnOtherPackets(b *testing.B) {
	sampler := func(flags uint8, ignoreDNS bool) func() float64 {
		node, packet := lastRuleAllows(b, &policy.Vpc{Name: policy.DefaultVpc, ID: policy.DefaultVpcID}, policy.IPv4, 8, ignoreDNS)
		reply := packet
		reply.From, reply.To = packet.To, packet.From
		node.Receive(benchPod, packet.Frame())
		node.Send(benchPod, reply.Frame())
		packet.Flags = flags
		return passing(b, node, node.Datapath.PodIngress, packet)
	}
	for _, c := range []struct {
		name  string
		flags uint8
	}{{"Established packet", rig.ACK}, {"New flow", rig.SYN | rig.FIN}} {
		// Two loads of the same program differ by about as much as the bound allows.
		bench.Row{
			Name: c.name + " that is no DNS, with DNS watched, against --ignore-dns", Unit: "ns", Rounds: benchRounds,
			Subject: sampler(c.flags, false), Reference: sampler(c.flags, true), Target: bench.AtMost(1.02),
		}.Run(b)
	}
}
