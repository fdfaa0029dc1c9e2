//go:build linux

package plugin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/skel"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"google.golang.org/grpc"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

const podArgs = "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=web;K8S_POD_INFRA_CONTAINER_ID=c1;K8S_POD_UID=u1"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, err error, code uint, text string) {
	t.Helper()
	var e *types.Error
	if !errors.As(err, &e) || e.Code != code || !strings.Contains(e.Msg, text) {
		t.Fatalf("got %#v, want code %d and %q", err, code, text)
	}
}

// testAgent answers as it is told to, and remembers the last Attach.
type testAgent struct {
	nodev1.UnimplementedSandboxServer
	overlay *nodev1.Overlay
	// verdict, if set, decides Attach and Check.
	verdict func(context.Context) error

	mu   sync.Mutex
	last *nodev1.AttachRequest
}

func (a *testAgent) Plan(context.Context, *nodev1.PlanRequest) (*nodev1.PlanResponse, error) {
	return &nodev1.PlanResponse{Overlay: a.overlay}, nil
}

func (a *testAgent) Attach(ctx context.Context, req *nodev1.AttachRequest) (*nodev1.AttachResponse, error) {
	a.mu.Lock()
	a.last = req
	a.mu.Unlock()
	if a.verdict != nil {
		return nil, a.verdict(ctx)
	}
	return &nodev1.AttachResponse{}, nil
}

func (a *testAgent) Check(ctx context.Context, req *nodev1.CheckRequest) (*nodev1.CheckResponse, error) {
	if last := a.attached(); last.GetPod() != req.GetPod() || last.GetIfindex() != req.GetIfindex() {
		return nil, errors.New("no hooks there")
	}
	return &nodev1.CheckResponse{}, nil
}

func (a *testAgent) attached() *nodev1.AttachRequest {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.last
}

// node is a network namespace, which the test's goroutine lives in, with one Pod's beside it.
type node struct {
	t       *testing.T
	plugin  plugin
	stdout  bytes.Buffer
	socket  string
	version string
	podNS   netns.NsHandle
	pod     *netlink.Handle
}

func newNode(t *testing.T) *node {
	kerneltest.Require(t)
	runtime.LockOSThread()              // For good: the thread ends with the test.
	dir, err := os.MkdirTemp("", "cni") // A test's own folder can be too long for a socket.
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	n := &node{t: t, socket: filepath.Join(dir, "node.sock"), version: "1.0.0"}
	n.plugin = plugin{stdout: &n.stdout, stderr: io.Discard, timeout: time.Minute, grace: time.Minute}
	n.podNS = n.enterNewNamespace()
	n.pod, err = netlink.NewHandle()
	must(t, err)
	t.Cleanup(n.pod.Close)
	n.enterNewNamespace()
	return n
}

func (n *node) enterNewNamespace() netns.NsHandle {
	ns, err := netns.New()
	must(n.t, err)
	n.t.Cleanup(func() { ns.Close() })
	return ns
}

func (n *node) serve(a *testAgent) *testAgent {
	listener, err := net.Listen("unix", n.socket)
	must(n.t, err)
	server := grpc.NewServer()
	nodev1.RegisterSandboxServer(server, a)
	go func() { _ = server.Serve(listener) }()
	n.t.Cleanup(server.Stop)
	return a
}

// wire does a primary plugin's work, and returns the node's end of the veth and
// a result. That names a wrong interface for the node's end.
func (n *node) wire(mtu int, addresses ...string) (netlink.Link, string) {
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MTU, attrs.Flags = "veth1", mtu, net.FlagUp
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerNamespace = "eth0", netlink.NsFd(n.podNS)
	must(n.t, netlink.LinkAdd(veth))
	eth0 := n.eth0()
	must(n.t, n.pod.LinkSetUp(eth0))
	var ips []string
	for _, a := range addresses {
		p := netip.MustParsePrefix(a)
		must(n.t, n.pod.AddrAdd(eth0, &netlink.Addr{IPNet: toIPNet(p)}))
		must(n.t, n.pod.RouteReplace(&netlink.Route{LinkIndex: eth0.Attrs().Index, Gw: p.Masked().Addr().Next().AsSlice()}))
		ips = append(ips, fmt.Sprintf(`{"address":%q,"interface":1}`, a))
	}
	return veth, fmt.Sprintf(`{"cniVersion":"1.0.0","dns":{"domain":"kept"},"interfaces":[{"name":"lo"},{"name":"eth0","sandbox":"pod"}],"ips":[%s]}`,
		strings.Join(ips, ","))
}

func (n *node) eth0() netlink.Link {
	link, err := n.pod.LinkByName("eth0")
	must(n.t, err)
	return link
}

func (n *node) args(prevResult string) *skel.CmdArgs {
	return &skel.CmdArgs{
		ContainerID: "c1", IfName: "eth0", Args: podArgs,
		Netns:     fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.podNS),
		StdinData: fmt.Appendf(nil, `{"cniVersion":%q,"name":"pods","type":"juneau-cni","socket":%q,"prevResult":%s}`, n.version, n.socket, prevResult),
	}
}

// add returns the result without its white space.
func (n *node) add(args *skel.CmdArgs) (string, error) {
	n.stdout.Reset()
	err := n.plugin.add(args)
	return strings.Join(strings.Fields(n.stdout.String()), ""), err
}

// expectPod compares all the addresses and routes of the Pod's interface.
func (n *node) expectPod(want ...string) {
	n.t.Helper()
	addresses, err := n.pod.AddrList(n.eth0(), netlink.FAMILY_ALL)
	must(n.t, err)
	routes, err := n.pod.RouteList(n.eth0(), netlink.FAMILY_ALL)
	must(n.t, err)
	var got []string
	for _, a := range addresses {
		got = append(got, a.IPNet.String())
	}
	for _, r := range routes {
		got = append(got, fmt.Sprintf("%s via %s", r.Dst, r.Gw))
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("the Pod has %q, want %q", got, want)
	}
}
