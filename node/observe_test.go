//go:build linux

package node_test

import (
	"context"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

// denials returns a visit's drop and audit events.
func denials(visit rig.Visit) (found []verdict) {
	for _, s := range visit.Steps {
		if s.IsEvent && (s.Verdict == nodev1.Verdict_VERDICT_DROP || s.Verdict == nodev1.Verdict_VERDICT_AUDIT) {
			found = append(found, verdict{s.Reason, s.Policy, s.Rule, s.Note})
		}
	}
	return found
}

// oddFrame returns the packet's frame, or now and then a hostile variant of it.
func oddFrame(s *scene, packet rig.Packet) []byte {
	packet.Extensions = s.extensions()
	switch s.IntN(15) {
	case 0:
		packet.From = netip.AddrPortFrom(inFamily(packet.Family(), s.addr()), packet.From.Port())
	case 1, 8:
		packet.Protocol, packet.To = policy.UDP, netip.AddrPortFrom(inFamily(packet.Family(), netip.MustParseAddr("192.0.2.2")), rig.TunnelPort)
	case 2:
		return large(packet, 1).Fragment(fragmentSize, fragmentSize)
	case 3:
		return notIP()
	case 4:
		packet.Flags = rig.ACK
	case 5, 6:
		if frame := (mangler{s.Rand}).damage(packet.Frame()); isRunnable(frame) {
			return frame
		}
	case 7, 9:
		packet.Protocol, packet.Flags, packet.TTL = policy.ICMPv6, pick[uint8](s, routerAdvertisement, redirect, neighbourAdvertisement), 255
	}
	return packet.Frame()
}

func TestObserverDeliversEveryPacketAndFlagsWhatEnforcementDrops(t *testing.T) {
	t.Parallel()
	const entries = 256
	packets := *propertyPackets / 10
	enforcer := rig.New(t, localNode, rig.Options{ConntrackEntries: entries})
	observer := rig.New(t, localNode, rig.Options{ConntrackEntries: entries, Observe: true})
	var s scene
	seen := map[trace.Reason]int{}
	for sent := range packets {
		if sent%packetsPerScene == 0 {
			s = newScene(rand.New(rand.NewPCG(*propertySeed+2, uint64(sent))))
			enforcer.Apply(s.objects...)
			observer.Apply(s.objects...)
		}
		for _, node := range []*rig.Node{enforcer, observer} {
			node.Forget()
			node.SetTraced(sent%2 == 0)
		}
		pod, dir, flow := s.flow()
		sender := pick(&s, s.local...).Name
		// compare reports whether enforcement lets the frame by.
		compare := func(egress bool, frame []byte) bool {
			run := func(node *rig.Node) rig.Visit {
				if egress {
					return node.Send(pod.Name, frame)
				}
				return node.ReceiveFrom(sender, pod.Name, frame)
			}
			enforced, watched := run(enforcer), run(observer)
			if !watched.Untouched || slices.ContainsFunc(watched.Steps, func(s rig.Step) bool {
				return s.Verdict == nodev1.Verdict_VERDICT_DROP || s.Verdict == nodev1.Verdict_VERDICT_REDIRECT
			}) {
				t.Fatalf("seed %d, packet %d: the observer did not just deliver %x: %+v", *propertySeed, sent, frame, watched)
			}
			if s.model.VpcOf(pod).Name != policy.DefaultVpc {
				return false // An observer has no overlay to compare.
			}
			want, got := denials(enforced), denials(watched)
			if enforced.Dropped {
				seen[enforced.Last().Reason]++
				// The observer follows the packet further, and may find more against it.
				got = got[:min(len(got), len(want))]
			}
			if !slices.Equal(got, want) || enforced.Dropped && want == nil {
				t.Fatalf("seed %d, packet %d: %x at %s, egress=%t\nenforcer: %+v\nobserver: %+v", *propertySeed, sent, frame, pod.Name, egress, enforced, watched)
			}
			return !enforced.Dropped
		}

		first := firstPacket(pod, dir, flow, s.port())
		if compare(dir == policy.Egress, oddFrame(&s, first)) {
			reply := rig.Packet{From: first.To, To: first.From, Protocol: first.Protocol, Flags: rig.ACK}
			if compare(dir != policy.Egress, oddFrame(&s, reply)) {
				seen[trace.PassToKernel]++
			}
		}
	}
	t.Log(seen)
	for _, reason := range []trace.Reason{
		trace.ACLDrop, trace.SGDrop, trace.AdminDrop, trace.NetpolDrop, trace.BaselineDrop,
		trace.L4UnreadableDrop, trace.NotIPv4Drop, trace.SourceAddressDrop, trace.NoRouteDrop, trace.RouterDrop, trace.PassToKernel,
	} {
		if seen[reason] < packets/1000 {
			t.Errorf("only %d packets met %q", seen[reason], reason)
		}
	}
}

func TestEnforcingAfterObservingKeepsTheAllowedFlowsAndCutsTheRest(t *testing.T) {
	inEachFamily(t, rig.Options{Observe: true, Untraced: true}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admits(policy.TCP, 80) + sealed)
		equal(w, "mode", modeOf(a.node), node.Mode{Audit: true, Observe: true})
		equal(w, "tunnels", a.node.Enforcer.State().Attachments[bpf.HookVxlanIngress], 0)
		allowed, denied := a.dial(b, policy.TCP, 80).open(), a.dial(b, policy.TCP, 81)
		denied.begin().isFlagged(trace.SGDrop)
		// This one is older than the observer, which hears its server first.
		older := flow{a, b, policy.TCP, 40001, 80}
		older.reply().isFlagged(trace.SGDrop)
		older.request().passes()

		a.node.RestartAs(false)
		w.apply()
		equal(w, "mode", modeOf(a.node), node.Mode{})
		allowed.reply().passes()
		older.reply().passes()
		denied.request().stopsArriving(trace.ConntrackRevoked)
	})
}

func TestObserverRefusesANodeWhosePodsNeedTheEnforcingAgent(t *testing.T) {
	w, a, _ := oneNode(t, rig.Options{})
	for daemonSet, cause := range map[string]string{"": "carries an overlay Vpc", "juneau-node": "juneau-cni starts no Pod"} {
		cfg := node.DefaultConfig()
		cfg.Node, cfg.Manifests, cfg.PinDir, cfg.Socket = localNode, t.TempDir(), a.node.PinDir(), filepath.Join(t.TempDir(), "node.sock")
		cfg.Observe, cfg.DaemonSet = true, daemonSet
		// An agent that does not refuse stops at once.
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		var err error
		a.node.Do(func() error { err = node.Run(ctx, cfg); return nil })
		if err == nil || !strings.Contains(err.Error(), cause) {
			t.Fatalf("got %v, want %q", err, cause)
		}
		equal(w, "mode after the refusal", modeOf(a.node), node.Mode{})
	}
}

func modeOf(n *rig.Node) (mode node.Mode) {
	n.Do(func() (err error) { mode, err = node.ReadMode(n.PinDir()); return err })
	return mode
}
