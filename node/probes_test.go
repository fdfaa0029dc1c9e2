//go:build linux

package node_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"k8s.io/client-go/rest"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/kubelet"
)

func TestPodWhoseProbesWouldClashWaitsAndIsToldWhy(t *testing.T) {
	s := newStarting(t)
	s.node.Enforcer.Put(&policy.Vpc{Name: "red", ID: 8, Services: true})
	s.node.Enforcer.Put(&policy.Subnet{Name: "red", Vpc: "red", CIDR: netip.MustParsePrefix("10.0.1.0/24")})
	addr := netip.MustParseAddr("10.0.1.7")
	for _, vpc := range []string{"red", "blue"} {
		s.node.Enforcer.Put(&policy.Pod{Name: policy.NewPodName(vpc, "web"), UID: vpc, Node: localNode, Subnet: vpc, Addresses: []netip.Addr{addr}, ProbePorts: []uint16{8080}})
	}
	// The kernel takes no next hop in a namespace that has no address yet.
	s.node.Do(func() error { return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}) })
	// sandbox makes a veth as the plugin leaves it.
	sandbox := func(name, leased string) netlink.Link {
		index, far := plugFarEnd(s.world, s.node, name)
		eth0, err := far.LinkByName("eth0")
		s.check(err)
		s.check(far.LinkSetAlias(eth0, install.ReplacedAlias+" "+leased+"/24"))
		near := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Index: index}}
		s.node.Do(func() error { return netlink.LinkSetUp(near) })
		s.node.Do(func() error { return syncLinks(s.node) })
		return near
	}
	start := func(pod string, near netlink.Link) (err error) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		s.node.Do(func() error {
			_, err = s.sandboxes.Attach(ctx, &nodev1.AttachRequest{Pod: pod, Ifindex: uint32(near.Attrs().Index), Address: addr.AsSlice()})
			return nil
		})
		return err
	}
	// via returns the next hops of the tables that the node's probes are sent to.
	via := func() (hops string) {
		s.node.Do(func() error {
			rules, err := netlink.RuleListFiltered(unix.AF_INET, &netlink.Rule{Priority: 74}, netlink.RT_FILTER_PRIORITY)
			for _, rule := range rules {
				routes, err := netlink.RouteListFiltered(unix.AF_INET, &netlink.Route{Table: rule.Table}, netlink.RT_FILTER_TABLE)
				if err != nil {
					return err
				}
				for _, route := range routes {
					hops += route.Gw.String()
				}
			}
			return err
		})
		return hops
	}

	red, blue := sandbox("red0", "10.244.0.2"), sandbox("blue0", "10.244.0.3")
	s.check(start("red/web", red))
	s.refuses(start("blue/web", blue), codes.Unavailable, "10.0.1.7 is also the address of another Pod")
	equal(s.world, "where probes go", via(), "10.244.0.2")
	problems := s.sandboxes.Probes.Problems()
	if len(problems) != 1 || !strings.HasSuffix(problems[0].Where, "blue/web") || !strings.Contains(problems[0].Message, "red/web") {
		t.Errorf("the problems are %v", problems)
	}
	awaitPatches(t, s.sandboxes.Probes, map[string]string{
		"/api/v1/namespaces/red/pods/web/status":  `{"uid":"red"},"status":{"conditions":[{"type":"juneau.loutres.me/LeasedAddress","status":"True","reason":"Leased","message":"10.244.0.2"}`,
		"/api/v1/namespaces/blue/pods/web/status": `{"type":"juneau.loutres.me/Probes","status":"False","reason":"AddressClash"`,
	})

	s.node.Do(func() error { return netlink.LinkDel(red) })
	s.node.Do(func() error { return syncLinks(s.node) })
	s.check(start("blue/web", blue))
	equal(s.world, "where probes go once the first Pod has left", via(), "10.244.0.3")
}

// awaitPatches runs a publisher against a server that fails its first request, until
// each path has been patched. The patch must hold the text that want has for the path.
func awaitPatches(t *testing.T, probes *kubelet.Probes, want map[string]string) {
	t.Helper()
	var requests atomic.Int32
	patched := make(chan string, len(want))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		if body, _ := io.ReadAll(r.Body); !strings.Contains(string(body), want[r.URL.Path]) {
			t.Errorf("%s is patched with %s", r.URL.Path, body)
		}
		patched <- r.URL.Path
	}))
	defer server.Close()
	client, err := kube.NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { kubelet.NewPublisher(client, probes).Run(ctx) })
	for seen := map[string]bool{}; len(seen) < len(want); {
		select {
		case path := <-patched:
			if seen[path] || want[path] == "" {
				t.Fatalf("%s is patched needlessly", path)
			}
			seen[path] = true
		case <-ctx.Done():
			t.Fatalf("only %v were patched", seen)
		}
	}
}
