//go:build linux

package plugin

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

func TestChainedPodIsAttachedAndKeepsItsResult(t *testing.T) {
	for name, c := range map[string]struct {
		addresses []string
		// first is all that a released agent reads.
		first, all string
	}{
		"IPv4":        {[]string{"10.244.0.5/24"}, "10.244.0.5", "[10.244.0.5]"},
		"dual stack":  {[]string{"fd00::5/64", "10.244.0.5/24"}, "10.244.0.5", "[10.244.0.5 fd00::5]"},
		"IPv6 only":   {[]string{"fd00::5/64"}, "fd00::5", "[fd00::5]"},
		"two of each": {[]string{"fd00::5/64", "fd00::6/64", "10.244.0.5/24", "10.244.0.4/24"}, "10.244.0.5", "[10.244.0.5 fd00::5]"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			agent := n.serve(&testAgent{})
			veth, prev := n.wire(1500, c.addresses...)
			result, err := n.add(n.args(prev))
			must(t, err)
			if result != prev {
				t.Errorf("result %s\nwant %s", result, prev)
			}
			got := agent.attached()
			if got.GetPod() != "shop/web" || got.GetUid() != "u1" || int(got.GetIfindex()) != veth.Attrs().Index {
				t.Errorf("attached %v, want interface %d", got, veth.Attrs().Index)
			}
			var all []net.IP
			for _, address := range got.GetAddresses() {
				all = append(all, address)
			}
			if first := net.IP(got.GetAddress()); first.String() != c.first || fmt.Sprint(all) != c.all {
				t.Errorf("attached with %s and %s, want %s and %s", first, all, c.first, c.all)
			}
		})
	}
}

func TestAddFailsUnlessAttachSucceeds(t *testing.T) {
	answer := func(code codes.Code, message string) *testAgent {
		return &testAgent{verdict: func(context.Context) error { return status.Error(code, message) }}
	}
	for name, c := range map[string]struct {
		agent *testAgent
		code  uint
		text  string
	}{
		"down":      {nil, types.ErrTryAgainLater, "cannot start Pod shop/web yet: the juneau-node agent does not answer at /"},
		"not ready": {answer(codes.Unavailable, "no objects"), types.ErrTryAgainLater, "is not ready: no objects"},
		"refusing":  {answer(codes.InvalidArgument, "no IPv4"), types.ErrInternal, "says: no IPv4"},
		"silent":    {&testAgent{verdict: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, types.ErrTryAgainLater, "shop/web"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			if c.agent != nil {
				n.serve(c.agent)
			}
			if name == "silent" {
				n.plugin.timeout = 100 * time.Millisecond
			}
			_, prev := n.wire(1500, "10.244.0.5/24")
			result, err := n.add(n.args(prev))
			expectError(t, err, c.code, c.text)
			if result != "" {
				t.Errorf("printed %s", result)
			}
		})
	}
}

func TestPodWithoutVethOnTheNodeIsRefused(t *testing.T) {
	const prev = `{"cniVersion":"1.0.0"}`
	t.Run("macvlan", func(t *testing.T) {
		n := newNode(t)
		parent := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "a"}, PeerName: "b"}
		must(t, netlink.LinkAdd(parent))
		must(t, netlink.LinkAdd(&netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: "eth0", ParentIndex: parent.Index, Namespace: netlink.NsFd(n.podNS)}}))
		_, err := n.add(n.args(prev))
		expectError(t, err, types.ErrInvalidNetworkConfig, "eth0 is of type macvlan")
	})
	t.Run("another Pod's veth has the same indexes", func(t *testing.T) {
		n := newNode(t)
		n.wire(1500)
		ours := n.podNS
		n.podNS = n.enterNewNamespace()
		n.enterNewNamespace()
		must(t, netlink.LinkAdd(&netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "veth1"}, PeerName: "eth0", PeerNamespace: netlink.NsFd(n.podNS)}))
		n.podNS = ours
		must(t, netlink.SetNetNsIdByFd(int(ours), 77))
		_, err := n.add(n.args(prev))
		expectError(t, err, types.ErrInvalidNetworkConfig, "a veth into another namespace")
	})
}

func TestOtherContainersPassWithoutTheAgent(t *testing.T) {
	n := newNode(t)
	_, prev := n.wire(1500, "10.244.0.5/24")
	args := n.args(prev)
	args.Args = "NERDCTL_CNI_DHCP_HOSTNAME=box"
	if result, err := n.add(args); err != nil || result != prev {
		t.Errorf("got %s, %v", result, err)
	}
	must(t, n.plugin.check(args))
}

func TestBadRequestsNameTheirFault(t *testing.T) {
	n := newNode(t)
	_, prev := n.wire(1500, "10.244.0.5/24")

	_, err := n.add(n.args("null"))
	expectError(t, err, types.ErrInvalidNetworkConfig, "must come after")
	_, err = n.add(n.args(`{"cniVersion":"1.0.0","ips":[{"address":"x"}]}`))
	expectError(t, err, types.ErrDecodingFailure, "prevResult")

	args := n.args(prev)
	args.Netns += "/gone"
	_, err = n.add(args)
	expectError(t, err, types.ErrInvalidNetNS, "gone")
	args.Args = "K8S_POD_NAME=web"
	_, err = n.add(args)
	expectError(t, err, types.ErrInvalidEnvironmentVariables, "K8S_POD_NAMESPACE")
}

func TestCheckNeedsTheHooksAndTheAddress(t *testing.T) {
	n := newNode(t)
	_, prev := n.wire(1500, "10.244.0.5/24")
	args := n.args(prev)
	expectError(t, n.plugin.check(args), types.ErrTryAgainLater, "does not answer")
	n.serve(&testAgent{})
	expectError(t, n.plugin.check(args), types.ErrInternal, "no hooks there")
	_, err := n.add(args)
	must(t, err)
	must(t, n.plugin.check(args))

	must(t, n.pod.AddrDel(n.eth0(), &netlink.Addr{IPNet: toIPNet(netip.MustParsePrefix("10.244.0.5/24"))}))
	if err := n.plugin.check(args); err == nil || !strings.Contains(err.Error(), "lost its address 10.244.0.5/24") {
		t.Errorf("got %v", err)
	}
}

func TestDelSucceedsWhateverIsLeft(t *testing.T) {
	n := newNode(t)
	veth, _ := n.wire(1500, "10.244.0.5/24")
	args := n.args("null")
	must(t, n.plugin.del(args))
	must(t, netlink.LinkDel(veth))
	for _, args.Netns = range []string{args.Netns, args.Netns + "/gone", ""} {
		must(t, n.plugin.del(args))
	}
}

func TestStatusFollowsTheAgent(t *testing.T) {
	n := newNode(t)
	hasty := n.plugin
	hasty.grace = 20 * time.Millisecond
	args := n.args("null")
	done := make(chan error, 1)
	go func() { done <- n.plugin.status(args) }()
	expectError(t, hasty.status(args), errNotAvailable, n.socket)
	n.serve(&testAgent{})
	must(t, <-done)
}
