//go:build linux

package node_test

import (
	"maps"
	"slices"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/trace"
)

func TestUnrelatedChangeStallsNoReply(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		c := w.add("c", a.node, "10.0.3.2")
		a.group(admitsNothing)
		b.group(admitsAll + sealed)
		flows := a.openAll(b)
		c.group(admitsNothing)
		for _, f := range flows {
			f.reply().passes(trace.ConntrackMiss)
			f.request().passes(trace.ConntrackHit)
		}
		entries := a.entries()
		equal(w, "entries of a", len(entries), 2*len(flows))
		for _, entry := range entries {
			equal(w, "epoch of an entry", entry.Epoch, a.node.Epochs.Current())
		}
	})
}

func TestRevokedConnectionDropsBothWaysUntilItIsAllowedAgain(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		b.group(admits(policy.TCP, 80))
		f := a.dial(b, policy.TCP, 80).open()

		b.group(admitsNothing)
		for range 2 {
			equal(w, "revoked by", f.reply().stopsLeaving(trace.ConntrackRevoked).Policy, "SecurityGroup/b")
			f.request().stopsArriving(trace.ConntrackRevoked)
		}
		equal(w, "flows revoked", b.lastBump().Revoked, 1)
		f.begin().stopsArriving(trace.SGDrop)

		b.group(admits(policy.TCP, 80) + sealed)
		f.reply().passes()
		f.request().passes(trace.ConntrackHit)

		a.group(admitsAll + sealed)
		f.reply().stopsArriving(trace.ConntrackRevoked)
		f.request().stopsLeaving(trace.ConntrackRevoked)
	})
}

func TestFirstPolicyOfAPodCutsItsOpenFlows(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		inbound, outbound := a.dial(b, policy.TCP, 80).open(), b.dial(a, policy.TCP, 81).open()
		b.acl("ingress: [{priority: 10, action: deny}]")
		drop := inbound.reply().stopsLeaving(trace.ConntrackRevoked)
		equal(w, "revoked by", drop.Policy+" "+drop.Rule, "NetworkACL/b 10")
		inbound.request().stopsArriving(trace.ConntrackRevoked)
		outbound.reply().passes()
	})
}

func TestFlowsSurviveRuleSetsThatBothAllowThem(t *testing.T) {
	everywhere(t, func(_ *world, a, b *pod) {
		a.group(admitsNothing)
		open := a.dial(b, policy.TCP, 80).open()
		for i := range 4 {
			b.group([]string{admits(policy.TCP, 80), "ingress: [{from: [{securityGroupRef: {name: a}}]}]"}[i%2] + sealed)
			open.reply().passes(trace.SGPass)
			open.request().passes()
		}
	})
}

func TestOutsideTCPTheOtherSideMayOpenARevokedTuple(t *testing.T) {
	onOneNode(t, rig.Options{}, func(_ *world, a, b *pod) {
		udp, ping := a.dial(b, policy.UDP, 53).open(), a.dial(b, policy.ICMP, 7).open()
		b.group(admitsNothing + sealed)
		udp.reply().stopsLeaving(trace.ConntrackRevoked)

		b.group(admitsNothing)
		udp.request().stopsArriving(trace.ConntrackRevoked)
		udp.reply().passes(trace.ConntrackInstall)
		udp.request().passes()
		// An echo reply is never the start of a flow.
		ping.reply().stopsLeaving(trace.ConntrackRevoked)
	})
}

func TestPeerThatLeavesAGroupLosesItsFlows(t *testing.T) {
	everywhere(t, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group("ingress: [{from: [{securityGroupRef: {name: a}}]}]")
		f := a.dial(b, policy.TCP, 80).open()

		// The group and every rule stay as they are.
		objects := w.objects()
		for _, object := range objects {
			if p, ok := object.(*policy.Pod); ok && p.Name == a.id() {
				p.Groups = nil
			}
		}
		b.node.Apply(objects...)
		f.request().stopsArriving(trace.ConntrackRevoked)
	})
}

func (p *pod) lastBump() *nodev1.Epoch {
	p.w.t.Helper()
	bumps, err := p.node.Epochs.List(nil)
	p.w.check(err)
	return bumps[len(bumps)-1]
}

func TestEpochBumpsOnceForEachChangeAndSaysWhy(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{})
	b.group(admitsNothing)
	far := &rig.Node{Name: remoteNode}
	bumps := func(cause nodev1.Cause, object string, change func()) {
		t.Helper()
		before := a.node.Epochs.Current()
		change()
		w.apply() // an identical resync
		bump := a.lastBump()
		equal(w, "epoch", bump.Epoch, before+1)
		equal(w, "cause", bump.Cause, cause)
		if object != "" && !slices.ContainsFunc(bump.Changes, func(c *nodev1.Change) bool { return c.Object == object }) {
			t.Errorf("the changes are %v, want %s among them", bump.Changes, object)
		}
	}
	bumps(nodev1.Cause_CAUSE_POLICY, "SecurityGroup/b", func() { b.group(admitsAll) })
	bumps(nodev1.Cause_CAUSE_POLICY, "NetworkACL/a", func() { a.acl(admitsNothing) })
	bumps(nodev1.Cause_CAUSE_POLICY, "Subnet/a", func() { a.acl("") })
	bumps(nodev1.Cause_CAUSE_START, "", a.node.Restart)

	c := w.add("c", far, "10.0.3.2")
	c.group(admitsNothing)
	b.group("ingress: [{from: [{securityGroupRef: {name: c}}]}]")
	bumps(nodev1.Cause_CAUSE_PODS, "Pod/c/c", func() { c.addr = c.addr.Next() })

	before := a.node.Epochs.Current()
	c.acl(admitsNothing)
	equal(w, "epoch after a change that concerns only another node", a.node.Epochs.Current(), before)
}

func TestRestartKeepsEnforcingAndAdoptsTheFlows(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		a.group(admitsNothing)
		b.group(admitsAll + sealed)
		flows, id := a.openAll(b), a.endpoint()

		a.node.Restart()
		for _, step := range []trace.Reason{trace.ConntrackHit, trace.ConntrackMiss} {
			for _, f := range flows {
				f.reply().passes(step)
			}
			b.dial(a, policy.TCP, 22).begin().stopsLeaving(trace.SGDrop)
			w.apply()
		}
		equal(w, "endpoint of a", a.endpoint(), id)
		equal(w, "entries after a sweep", a.sweep(), 4*len(flows))
	})
}

func TestUnusedRulesAreCollected(t *testing.T) {
	for name, interruption := range map[string]func(*rig.Node){"while running": func(*rig.Node) {}, "after a restart": (*rig.Node).Restart} {
		t.Run(name, func(t *testing.T) {
			w, a, b := oneNode(t, rig.Options{})
			const kept = "ingress: [{from: [{securityGroupRef: {name: a}}], protocol: tcp}]"
			a.groupSpec = admitsNothing
			b.group(kept)
			want := a.node.RuleEntries()

			b.group("ingress: [{from: [{securityGroupRef: {name: b}}, {cidr: 10.0.0.0/8}], protocol: udp}]")
			interruption(a.node)
			b.group(kept)
			if maps.Equal(a.node.RuleEntries(), want) {
				t.Fatal("the old rules went at once, under the packets that may be using them")
			}
			deadline := time.After(time.Minute)
			for !maps.Equal(a.node.RuleEntries(), want) {
				select {
				case <-deadline:
					t.Fatalf("the maps hold %v, want %v", a.node.RuleEntries(), want)
				case <-time.After(100 * time.Millisecond):
					w.apply()
				}
			}
			a.dial(b, policy.TCP, 80).open()
			a.dial(b, policy.UDP, 80).begin().stopsArriving(trace.SGDrop)
		})
	}
}
