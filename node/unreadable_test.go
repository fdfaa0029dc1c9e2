//go:build linux

package node_test

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/veth"
	"github.com/juneau-top/juneau-top/trace"
)

// listUnprivileged lists the veths without CAP_NET_ADMIN, so that the kernel refuses to show their far ends.
func listUnprivileged() ([]veth.Link, error) {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var all [2]unix.CapUserData
	if err := unix.Capget(&header, &all[0]); err != nil {
		return nil, err
	}
	fewer := all
	fewer[0].Effective &^= 1 << unix.CAP_NET_ADMIN
	if err := unix.Capset(&header, &fewer[0]); err != nil {
		return nil, err
	}
	links, err := veth.List()
	return links, errors.Join(err, unix.Capset(&header, &all[0]))
}

func TestUnreadableVethIsNamedAndStopsNoChange(t *testing.T) {
	t.Parallel()
	w, node := &world{t: t}, rig.New(t, localNode, rig.Options{})
	pods := []policy.Pod{
		{Name: "t/unreadable", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.2")}},
		{Name: "t/healthy", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.3")}},
	}
	for _, pod := range pods {
		_, assign := plug(w, node, pod.Ref().Name)
		assign(pod.IPv4())
		node.Enforcer.Put(&pod)
	}
	node.Do(func() error { return syncLinks(node) })

	node.Enforcer.Put(sealedGroup())
	for _, pod := range pods {
		pod.Groups = []string{"sealed"}
		node.Enforcer.Put(&pod)
	}
	node.Do(func() error {
		refused, refusedErr := listUnprivileged()
		links, err := veth.List()
		if err := errors.Join(refusedErr, err); err != nil {
			return err
		}
		node.Enforcer.Sync([]veth.Link{refused[0], links[1]})
		return nil
	})
	for _, pod := range pods {
		equal(w, "packet of "+string(pod.Name), node.Send(pod.Name, datagram(pod.IPv4(), netip.MustParseAddr("192.0.2.9"))).Last().Reason, trace.SGDrop)
	}
	if p := node.Enforcer.State().Problems; len(p) != 1 || p[0].Object != pods[0].Ref() || !strings.Contains(p[0].Message, "far end of unreadable") {
		t.Errorf("got problems %v, want one that names the veth", p)
	}
}

func TestNewPodIsFoundByItsAddressThoughNetlinkAnnouncedNothing(t *testing.T) {
	t.Parallel()
	w, node := &world{t: t}, rig.New(t, localNode, rig.Options{})
	var cache veth.Cache
	_, assign := plug(w, node, "cni0")
	node.Do(func() error { return node.Enforcer.SyncInterfaces(&cache) })

	pod := &policy.Pod{Name: "t/a", Node: localNode, Addresses: []netip.Addr{netip.MustParseAddr("10.0.1.2")}}
	assign(pod.IPv4())
	node.Enforcer.Put(pod)
	node.Do(func() error { return node.Enforcer.SyncInterfaces(&cache) })
	equal(w, "the Pod has its hooks", node.Enforcer.State().Endpoint(pod.Name) != nil, true)
}
