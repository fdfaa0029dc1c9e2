//go:build linux

package node_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	flows "github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/mapview"
	"github.com/juneau-top/juneau-top/node/internal/counter"
	"github.com/juneau-top/juneau-top/node/internal/enforce"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
)

func (n *watchedNode) put(objects ...policy.Object) {
	for _, object := range objects {
		n.Enforcer.Put(object)
	}
	n.Do(func() error { return syncLinks(n.Node) })
}

// recalled waits until the history has an event that matches, and returns the first.
func (n *watchedNode) recalled(filter string) (first *nodev1.Event) {
	n.t.Helper()
	n.await("an event with "+filter, func() bool {
		n.check(n.pipeline.Events(n.t.Context(), &nodev1.EventsRequest{Filters: []string{filter}}, func(batch *nodev1.EventBatch) error {
			if first == nil && len(batch.GetEvents()) > 0 {
				first = proto.CloneOf(batch.GetEvents()[0])
			}
			return nil
		}))
		return first != nil
	})
	return first
}

func TestServiceAndWorkloadsAreNamedAtBothHooksInConntrackAndInFlows(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("nft"); err != nil {
		t.Skip(err)
	}
	n := newWatchedNode(t)
	var server policy.Pod
	n.Enforcer.View(func(m *policy.Model) { server = *m.Pods[policy.PodName(n.server.pod())] })
	server.Workload = "Deployment/server/api"
	clusterIP, node := netip.MustParseAddr("10.96.0.5"), netip.MustParseAddr("192.0.2.1")
	n.put(&server, &policy.Service{
		Namespace: "shop", Name: "api", ClusterIPs: []netip.Addr{clusterIP},
		Ports: []policy.NamedPort{{Protocol: policy.TCP, Port: 80}}, NodePorts: []policy.NamedPort{{Protocol: policy.TCP, Port: 30080}},
	})
	n.Do(func() error {
		return exec.CommandContext(t.Context(), "nft", fmt.Sprintf(
			"table ip proxy { chain pre { type nat hook prerouting priority -100; tcp dport 80 dnat to %s:8080; tcp dport 30080 dnat to %[1]s:8081; }; }", n.server.addr)).Run()
	})

	flowCounter := newCounter(n.Node)
	n.check(flowCounter.Begin())

	// Nothing listens, so each flow is also dropped by the kernel and refused.
	n.client.dial(clusterIP, 80)
	n.client.dial(node, 30080)
	n.client.dial(n.server.addr, 9090)
	for _, filter := range []string{
		"hook=egress reason=701 dport=80", "hook=ingress reason=722 sport=80", "hook=egress reason=701 dport=30080 dst_name=node/" + localNode,
		"hook=ingress reason=701 dport=8080 dst_workload=Deployment/server/api", "hook=ingress reason=701 dport=8081",
		"hook=kernel dport=8080 dst_workload=Deployment/server/api",
	} {
		if got := n.recalled(filter).GetService(); got != "shop/api" {
			t.Errorf("%s: the Service is %q", filter, got)
		}
	}
	if got := n.recalled("hook=ingress dport=9090").GetService(); got != "" {
		t.Errorf("a flow to the Pod's own address went through %q", got)
	}

	view, err := mapview.New(localNode, n.Datapath, n.Names())
	n.check(err)
	var parts maptable.Parts
	n.check(view.Dump(t.Context(), &nodev1.DumpMapRequest{Name: flows.ConntrackMap, Filters: []string{"service=shop/api"}}, parts.Send))
	dump, err := maptable.Read(localNode, &parts)
	n.check(err)
	var got []string
	for _, e := range flows.Entries(dump) {
		got = append(got, fmt.Sprintf("%s %s%s:%d", e.Via, e.To.Workload, e.To.Name, e.To.Port))
	}
	// Each flow has a request and a reply.
	want := slices.Repeat([]string{"shop/api :80", "shop/api node/" + localNode + ":30080", "shop/api Deployment/server/api:8080", "shop/api Deployment/server/api:8081"}, 2)
	if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("conntrack has %q", got)
	}

	// A client that is no Pod has no row but the server's.
	n.outside.dial(node, 30080)
	n.recalled("hook=egress reason=722 daddr=" + n.outside.addr.String())
	want = []string{"? > shop/api:30080 > server/server:8081"}
	for _, port := range []int{8080, 8081, 9090} {
		want = append(want, fmt.Sprintf("client/client > :%d > server/server:%[1]d", port))
	}
	if got := rows(t, flowCounter, nodev1.FlowRole_FLOW_ROLE_SERVER); !slices.Equal(got, want) {
		t.Errorf("the server's rows are %q, want %q", got, want)
	}
}

func TestEventOfAPodThatIsNotYetKnownGetsItsName(t *testing.T) {
	t.Parallel()
	n := newWatchedNode(t)
	ctx, cancel := context.WithTimeout(t.Context(), dropPatience)
	defer cancel()
	live, errEnough := make(chan string, 1), errors.New("enough")
	go func() {
		defer close(live)
		_ = n.pipeline.Events(ctx, &nodev1.EventsRequest{Filters: []string{"reason=701 dport=5432"}, Follow: true}, func(batch *nodev1.EventBatch) error {
			if len(batch.GetEvents()) == 0 {
				return nil
			}
			live <- batch.GetEvents()[0].GetSrcWorkload()
			return errEnough
		})
	}()

	n.outside.send(n.server.addr, 5432, 100)
	early := n.recalled("reason=701 dport=5432")
	if early.GetSrcPod() != "" || !early.GetPeerUnknown() {
		t.Fatalf("the peer is known too soon: %v", early)
	}
	job := &policy.Pod{Name: "shop/migrate-x7k2q", Workload: "Job/shop/migrate", Node: remoteNode, Addresses: []netip.Addr{n.outside.addr}}
	n.put(job)
	if got := <-live; got != string(job.Workload) {
		t.Errorf("a live reader got the workload %q", got)
	}

	n.Enforcer.Delete(job.Ref())
	n.put(&policy.Pod{Name: "shop/heir", Node: remoteNode, Addresses: job.Addresses})
	if got := n.recalled("reason=701 dport=5432"); got.GetSrcPod() != string(job.Name) {
		t.Errorf("the history names the peer %q", got.GetSrcPod())
	}
	if departed := n.Names().Departed(); len(departed) != 1 || departed[0].Ref() != job.Ref() {
		t.Errorf("the departed Pods are %v", departed)
	}
}

// joinBridge makes the Pod's veth a bridge's port, and the node's only one, until the objects change.
func (p *pod) joinBridge(mac [6]byte) {
	link := p.node.Enforcer.State().Endpoint(p.id()).Link
	link.Bridge, link.PeerMAC = [6]byte{2, 0, 0, 0, 1, 0}, mac
	p.node.Do(func() error { p.node.Enforcer.Sync([]veth.Link{link}); return nil })
}

func TestFrameThatABridgeFloodsIsNoFlowOfThePod(t *testing.T) {
	onOneNode(t, rig.Options{}, func(w *world, a, b *pod) {
		own, virtual := [6]byte{2, 0, 0, 0, 1, 1}, [6]byte{0, 0, 0x5e, 0, 1, 7}
		elsewhere, floating := [6]byte{2, 0, 0, 0, 1, 2}, w.addr("10.0.2.99")
		port := uint16(1000)
		receive := func(mac [6]byte, to netip.Addr) (dropped, seen bool) {
			traces := func() string {
				counts, err := counter.Read(b.node.Datapath, b.node.EndpointID(b.id()), bpf.HookPodIngress)
				w.check(err)
				return fmt.Sprint(counts, len(b.node.Conntrack()))
			}
			port++
			frame, before := rig.Packet{From: netip.AddrPortFrom(a.addr, port), To: netip.AddrPortFrom(to, 80), Protocol: policy.TCP, Flags: rig.SYN}.Frame(), traces()
			copy(frame, mac[:])
			visit := b.node.Receive(b.id(), frame)
			return visit.Dropped, len(visit.Steps) > 0 || traces() != before
		}
		expect := func(what string, mac [6]byte, to netip.Addr, wantDropped, wantSeen bool) {
			w.t.Helper()
			if dropped, seen := receive(mac, to); dropped != wantDropped || seen != wantSeen {
				w.t.Errorf("%s: dropped is %t, and seen is %t", what, dropped, seen)
			}
		}

		b.joinBridge(own)
		expect("flooded past an open Pod", elsewhere, floating, false, false)
		b.group(admits(policy.TCP, 80))
		b.joinBridge(own)
		expect("flooded past a policed Pod", elsewhere, floating, true, false)
		expect("for a floating address", own, floating, false, true)
		expect("for its address at a changed MAC address", elsewhere, b.addr, false, true)
		group := w.family.First([]netip.Addr{netip.MustParseAddr("224.0.0.18"), netip.MustParseAddr("ff02::12")})
		expect("for a multicast group", [6]byte{1, 0, 0x5e, 0, 0, 18}, group, false, true)

		arp := rig.Ethernet(unix.ETH_P_ARP, make([]byte, 28))
		copy(arp[6:], virtual[:])
		b.node.Send(b.id(), arp)
		expect("for a MAC address that the Pod has sent from", virtual, floating, false, true)
		b.group(admitsNothing)
		b.joinBridge(own)
		expect("for that address, once the Pod admits nothing", virtual, floating, true, true)

		b.node.SwitchMode(true)
		b.joinBridge(own)
		expect("flooded while the node audits", elsewhere, floating, false, false)
	})
}

func TestRouterGetsFramesForAMACAddressThatItHasNotSentFrom(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Enforce: enforce.Options{RouterNamespaces: []string{"b"}}})
	b.group(admits(policy.TCP, 80))
	b.joinBridge([6]byte{2, 0, 0, 0, 1, 1})
	for port, denied := range map[uint16]bool{80: false, 81: true} {
		to := netip.AddrPortFrom(netip.MustParseAddr("10.0.2.99"), port)
		frame := rig.Packet{From: netip.AddrPortFrom(a.addr, 40000), To: to, Protocol: policy.TCP, Flags: rig.SYN}.Frame()
		copy(frame, []byte{0, 0, 0x5e, 0, 1, 7})
		equal(w, fmt.Sprint("dropped on port ", port), b.node.Receive(b.id(), frame).Dropped, denied)
	}
}
