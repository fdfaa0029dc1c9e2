//go:build linux

package node_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

var (
	propertySeed    = flag.Uint64("property.seed", 1, "seed of the kernel-against-evaluator test")
	propertyPackets = flag.Int("property.packets", 100_000, "packets of the kernel-against-evaluator test")
)

const (
	packetsPerScene = 500

	forwardedAsNode = "forwarded, from an address of the node"
	sentAsAnother   = "sent by the node, from another's address"
)

// verdict is one layer's say, in the words of an event.
type verdict struct {
	reason             trace.Reason
	policy, rule, note string
}

func layerReasons() map[policy.LayerKind][2]trace.Reason {
	return map[policy.LayerKind][2]trace.Reason{
		policy.LayerACL:           {trace.ACLPass, trace.ACLDrop},
		policy.LayerGroups:        {trace.SGPass, trace.SGDrop},
		policy.LayerNetworkPolicy: {trace.NetpolPass, trace.NetpolDrop},
	}
}

// expected lists the evaluator's decisions, up to the first denial.
func expected(decisions ...policy.Decision) []verdict {
	var verdicts []verdict
	for _, d := range decisions {
		v := verdict{reason: layerReasons()[d.Layer][0], policy: policy.JoinRefs(d.By), note: d.Fault + string(d.Note)}
		if d.Rule != nil {
			v.rule = strconv.Itoa(d.Rule.Number)
		}
		if !d.Allowed() {
			v.reason = layerReasons()[d.Layer][1]
			return append(verdicts, v)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// observed lists the steps in which a layer spoke.
func observed(visit rig.Visit) []verdict {
	var verdicts []verdict
	for _, step := range visit.Steps {
		for _, reasons := range layerReasons() {
			if slices.Contains(reasons[:], step.Reason) {
				verdicts = append(verdicts, verdict{step.Reason, step.Policy, step.Rule, step.Note})
			}
		}
	}
	return verdicts
}

// One node goes through all the scenes, so each is also a live change of the one
// before. The test draws its own numbers: shrinking could not replay that history.
func TestKernelAgreesWithTheEvaluator(t *testing.T) {
	t.Parallel()
	node := rig.New(t, localNode, rig.Options{ConntrackEntries: 16})
	met := map[policy.Family]map[string]int{policy.IPv4: {}, policy.IPv6: {}}
	var s scene
	for sent := range *propertyPackets {
		if sent%packetsPerScene == 0 {
			s = newScene(rand.New(rand.NewPCG(*propertySeed, uint64(sent))))
			node.Apply(s.objects...)
		}
		// A first packet always has an event, so its steps show untraced too.
		node.SetTraced(sent%2 == 0)
		pod, dir, flow := s.flow()
		family := policy.FamilyOf(flow.Peer)
		if dir == policy.Ingress && pod.Subnet == "" {
			flow.Sender = pick(&s, policy.SenderByAddress, policy.SenderByAddress, policy.SenderOther, policy.SenderOwnNode)
			if flow.Sender == policy.SenderOther && s.oneIn(4) {
				flow.Peer = family.First(s.model.Nodes[localNode].Addresses)
			}
		}
		visit := firstVisit(node, pod, dir, flow, s.port(), s.extensions()...)

		reference := s.model.Evaluate(pod, dir, flow)
		want, got := expected(reference.Decisions...), observed(visit)
		if denies(visit) == reference.Allowed() || !slices.Equal(got, want) {
			t.Fatalf("seed %d, packet %d: %s of %s, %+v\nkernel:    %+v\nevaluator: %+v\nsteps: %+v",
				*propertySeed, sent, dir, pod.Name, flow, got, want, visit.Steps)
		}
		seen := met[family]
		for _, v := range want {
			seen[fmt.Sprintf("%s by rule: %t", v.reason, v.rule != "")]++
		}
		for _, d := range reference.Decisions[:len(want)] {
			seen[string(d.Note)]++
			if own := s.model.OnNodeOf(pod, flow.Peer); d.Layer == policy.LayerNetworkPolicy && own && flow.Sender == policy.SenderOther {
				seen[forwardedAsNode]++
			} else if d.Note == policy.NoteOwnNode && !own {
				seen[sentAsAnother]++
			}
			if d.Backend.IsValid() {
				seen[fmt.Sprintf("backend allowed: %t", d.Allowed())]++
			}
		}
	}

	// Agreement means little if the scenes never reach some kind of verdict. A quarter of the packets are IPv6.
	for family, seen := range met {
		t.Log(family, seen)
		require := func(oneIn int, keys ...string) {
			for _, key := range keys {
				if seen[key] < max(1, *propertyPackets/oneIn) {
					t.Errorf("only %d packets of %s met %q", seen[key], family, key)
				}
			}
		}
		require(4000, string(policy.NoteOwnNode), string(policy.NoteNoBackends), "backend allowed: true", "backend allowed: false", forwardedAsNode, sentAsAnother)
		for kind, reasons := range layerReasons() {
			require(400, fmt.Sprintf("%s by rule: true", reasons[0]), fmt.Sprintf("%s by rule: false", reasons[1]),
				fmt.Sprintf("%s by rule: %t", reasons[1], kind == policy.LayerACL))
		}
	}
}

// firstVisit runs the first packet of a flow through the Pod's hook.
func firstVisit(node *rig.Node, pod *policy.Pod, dir policy.Direction, flow policy.Query, sourcePort uint16, extensions ...rig.Extension) rig.Visit {
	run := node.Receive
	if dir == policy.Egress {
		run = node.Send
	} else if sentByNode(node, pod, flow) {
		run = func(pod policy.PodName, frame []byte) rig.Visit { return node.ReceiveFrom("", pod, frame) }
	}
	packet := firstPacket(pod, dir, flow, sourcePort)
	packet.Extensions = extensions
	visit := run(pod.Name, packet.Frame())
	// So that every packet is the first of its flow.
	if slices.ContainsFunc(visit.Steps, func(s rig.Step) bool { return s.Reason == trace.ConntrackInstall }) {
		node.Forget()
	}
	return visit
}

// sentByNode reports whether the node itself opens a flow to a chained Pod.
func sentByNode(node *rig.Node, pod *policy.Pod, flow policy.Query) (own bool) {
	node.Enforcer.View(func(m *policy.Model) {
		own = m.VpcOf(pod) == m.Vpcs[policy.DefaultVpc] && m.FromOwnNode(pod, flow)
	})
	return own
}

// denies leaves out that an overlay has no route to an address that no Pod owns.
func denies(visit rig.Visit) bool { return visit.Dropped && visit.Last().Reason != trace.NoRouteDrop }

func firstPacket(pod *policy.Pod, dir policy.Direction, flow policy.Query, sourcePort uint16) rig.Packet {
	from, to := pod.Address(policy.FamilyOf(flow.Peer)), flow.Peer
	if dir == policy.Ingress {
		from, to = to, from
	}
	packet := rig.Packet{From: netip.AddrPortFrom(from, sourcePort), To: netip.AddrPortFrom(to, flow.Port), Protocol: flow.Protocol, Flags: rig.SYN}
	if echo, ok := map[policy.Protocol]uint8{policy.ICMP: rig.Echo, policy.ICMPv6: rig.Echo6}[flow.Protocol]; ok {
		packet.Flags = echo
	}
	return packet
}
