//go:build linux

package node_test

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/compile"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace"
)

// twins returns two Pods with one pod_id, found as a tenant would find them.
func twins(node string) (a, b *policy.Pod) {
	seen := map[uint32]*policy.Pod{}
	for i := 0; ; i++ {
		pod := &policy.Pod{Name: policy.NewPodName("t", fmt.Sprint("p", i)), Node: node}
		id := compile.PodID(pod)
		if seen[id] != nil {
			return seen[id], pod
		}
		seen[id] = pod
	}
}

func sealedGroup() *policy.SecurityGroup {
	return &policy.SecurityGroup{Name: "sealed", Vpc: policy.DefaultVpc, Rules: [2]policy.Rules{{Stated: true}, {Stated: true}}}
}

func datagram(from, to netip.Addr) []byte {
	return rig.Packet{From: netip.AddrPortFrom(from, 53), To: netip.AddrPortFrom(to, 53), Protocol: policy.UDP}.Frame()
}

func TestPodsWithOneIDKeepTheirOwnPolicies(t *testing.T) {
	t.Parallel()
	for name, marked := range map[string]bool{"set up by juneau-cni": true, "found by address": false} {
		t.Run(name, func(t *testing.T) {
			w, node := &world{t: t}, rig.New(t, localNode, rig.Options{})
			closed, open := twins(localNode)
			closed.Groups = []string{"sealed"}
			addrs := map[*policy.Pod]netip.Addr{closed: netip.MustParseAddr("10.0.1.2"), open: netip.MustParseAddr("10.0.1.3")}
			for pod, addr := range addrs {
				index, assign := plug(w, node, pod.Ref().Name)
				if assign(addr); marked {
					node.Do(func() error {
						return veth.Mark(index, pod.Name, veth.Sandbox{PodID: compile.PodID(pod), Vpc: policy.DefaultVpcID, Address: addr})
					})
				} else {
					pod.SetIPv4(addr)
				}
			}
			resync := func(objects ...policy.Object) {
				for _, object := range objects {
					node.Enforcer.Put(object)
				}
				node.Do(func() error { return syncLinks(node) })
			}
			outside := netip.MustParseAddr("192.0.2.9")
			for _, before := range []func(){func() {}, func() {}, node.Restart} {
				before()
				resync(sealedGroup(), closed, open)
				equal(w, "Pods without a veth", len(node.Enforcer.State().Waiting), 0)
				equal(w, "the closed Pod's packet", node.Send(closed.Name, datagram(addrs[closed], outside)).Last().Reason, trace.SGDrop)
				equal(w, "the open Pod's packet is dropped", node.Send(open.Name, datagram(addrs[open], outside)).Dropped, false)
			}

			// The veth of a deleted Pod does not pass to its twin.
			node.Enforcer.Delete(closed.Ref())
			resync()
			for _, ep := range node.Enforcer.State().Endpoints {
				equal(w, ep.Link.Name+" has a Pod", ep.Pod != nil, ep.Link.Name == open.Ref().Name)
			}
		})
	}
}
