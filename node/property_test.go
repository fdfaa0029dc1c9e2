//go:build linux

package node_test

import (
	"flag"
	"fmt"
	"maps"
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
	packetsPerEdit  = 100

	forwardedAsNode = "forwarded, from an address of the node"
	sentAsAnother   = "sent by the node, from another's address"
	peerAwaited     = "denied as a Pod that is not known yet"
	tierByNode      = "a tier's rule selects the node"
	tierByBackend   = "a tier's rule matches a backend"

	contenderDenied    = "a Deny selects an External whose address is in conflict"
	externalInConflict = "an External's address is in conflict"
	externalPortName   = "a rule names an External's port"
	externalBackend    = "a backend is an External"
)

// verdict is one layer's say, in the words of an event.
type verdict struct {
	reason             trace.Reason
	policy, rule, note string
}

// layerReasons gives the step that each layer takes for an action. Only a tier takes one to pass a flow on.
func layerReasons() [policy.LayerCount]map[policy.Action]trace.Reason {
	return [...]map[policy.Action]trace.Reason{
		policy.LayerACL:           {policy.Allow: trace.ACLPass, policy.Deny: trace.ACLDrop},
		policy.LayerGroups:        {policy.Allow: trace.SGPass, policy.Deny: trace.SGDrop},
		policy.LayerAdmin:         {policy.Allow: trace.AdminAccept, policy.Deny: trace.AdminDrop, policy.Pass: trace.AdminPass},
		policy.LayerNetworkPolicy: {policy.Allow: trace.NetpolPass, policy.Deny: trace.NetpolDrop},
		policy.LayerBaseline:      {policy.Allow: trace.BaselineAccept, policy.Deny: trace.BaselineDrop, policy.Pass: trace.BaselinePass},
	}
}

// spoken returns the decisions for which the programs take a step. They stop at a denial,
// and admit the Pod's own node once: in the name of NetworkPolicy, or else of the first tier.
func spoken(decisions []policy.Decision) (steps []policy.Decision) {
	for i, d := range decisions {
		if d.Note == policy.NoteOwnNode {
			netpol := slices.IndexFunc(decisions, func(d policy.Decision) bool { return d.Layer == policy.LayerNetworkPolicy })
			return append(steps, decisions[max(i, netpol)])
		}
		// NetworkPolicy takes no step to pass a flow on.
		if !d.Unasked && (d.Action != policy.Pass || d.Layer.IsTier()) {
			steps = append(steps, d)
		}
		if !d.Allowed() {
			break
		}
	}
	return steps
}

// expected puts the evaluator's decisions in the words of events.
func expected(decisions ...policy.Decision) []verdict {
	var verdicts []verdict
	for _, d := range decisions {
		v := verdict{reason: layerReasons()[d.Layer][d.Action], policy: policy.JoinRefs(d.By), note: d.Fault + string(d.Note)}
		if d.Rule != nil {
			v.rule = strconv.Itoa(d.Rule.Number)
		}
		verdicts = append(verdicts, v)
	}
	return verdicts
}

// observed lists the steps in which a layer spoke.
func observed(visit rig.Visit) []verdict {
	var verdicts []verdict
	var byLayers []trace.Reason
	for _, reasons := range layerReasons() {
		byLayers = slices.AppendSeq(byLayers, maps.Values(reasons))
	}
	for _, step := range visit.Steps {
		if slices.Contains(byLayers, step.Reason) {
			verdicts = append(verdicts, verdict{step.Reason, step.Policy, step.Rule, step.Note})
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
		} else if sent%packetsPerEdit == 0 {
			s.edit()
			s.edit()
			node.Apply(s.objects...)
			checkOwners(t, node, s.model)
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
		decisions := spoken(reference.Decisions)
		want, got := expected(decisions...), observed(visit)
		if denies(visit) == reference.Allowed() || !slices.Equal(got, want) {
			t.Fatalf("seed %d, packet %d: %s of %s, %+v\nkernel:    %+v\nevaluator: %+v\nsteps: %+v",
				*propertySeed, sent, dir, pod.Name, flow, got, want, visit.Steps)
		}
		seen := met[family]
		for _, v := range want {
			seen[fmt.Sprintf("%s by rule: %t", v.reason, v.rule != "")]++
		}
		for key := range s.externalCases(pod, dir, flow, decisions) {
			seen[key]++
		}
		for _, d := range decisions {
			seen[string(d.Note)]++
			if own := s.model.OnNodeOf(pod, flow.Peer); d.Layer == policy.LayerNetworkPolicy && own && flow.Sender == policy.SenderOther {
				seen[forwardedAsNode]++
			} else if d.Note == policy.NoteOwnNode && !own {
				seen[sentAsAnother]++
			}
			if d.Backend.IsValid() {
				seen[fmt.Sprintf("backend allowed: %t", d.Allowed())]++
			}
			for key, is := range map[string]bool{
				peerAwaited:   d.PeerAwaited,
				tierByNode:    d.Rule != nil && slices.ContainsFunc(d.Rule.Peers, func(p policy.Peer) bool { return p.Nodes != nil && s.model.SelectsNode(p.Nodes, flow.Peer) }),
				tierByBackend: d.Layer.IsTier() && d.Rule != nil && d.Backend.IsValid(),
			} {
				if is {
					seen[key]++
				}
			}
		}
	}

	// Agreement means little if the scenes never reach some kind of verdict. A quarter of the packets are IPv6.
	for family, seen := range met {
		t.Log(family, seen)
		require := func(oneIn int, keys ...string) {
			for _, key := range keys {
				if seen[key] < *propertyPackets/oneIn {
					t.Errorf("only %d packets of %s met %q", seen[key], family, key)
				}
			}
		}
		require(4000, string(policy.NoteOwnNode), string(policy.NoteNoBackends), "backend allowed: true", "backend allowed: false", forwardedAsNode, sentAsAnother)
		require(10_000, peerAwaited, tierByNode, tierByBackend)
		require(10_000, externalInConflict, contenderDenied, externalPortName, externalBackend)
		for _, is := range []bool{false, true} {
			require(10_000, fmt.Sprintf("ExternalWorkload selected, by a tier: %t", is), fmt.Sprintf("RemotePod selected, by a tier: %t", is))
			require(4000, fmt.Sprintf("statement, isolates: %t, by rule: true", is))
		}
		require(4000, "statement, isolates: true, by rule: false")
		for kind := range policy.LayerCount {
			by := func(action policy.Action, rule bool) string {
				return fmt.Sprintf("%s by rule: %t", layerReasons()[kind][action], rule)
			}
			if kind.IsTier() {
				require(4000, by(policy.Allow, true), by(policy.Deny, true), by(policy.Pass, true), by(policy.Pass, false))
			} else {
				require(800, by(policy.Allow, true), by(policy.Deny, false), by(policy.Deny, kind == policy.LayerACL))
			}
		}
	}
}

// checkOwners checks that the node names each External at just the addresses that it owns.
func checkOwners(t *testing.T, node *rig.Node, m *policy.Model) {
	t.Helper()
	for x := range m.AllExternals {
		for _, addr := range x.Addresses {
			if name := node.Names().Peer(0, uint32(policy.DefaultVpcID), addr).Name; (name == x.String()) != (m.ExternalAt(addr) == x) {
				t.Fatalf("%s of %s is named %q, and its conflict is %v", addr, x, name, m.Conflict(x, addr))
			}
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
