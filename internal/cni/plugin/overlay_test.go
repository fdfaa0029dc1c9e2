//go:build linux

package plugin

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

func overlayAgent() *testAgent {
	return &testAgent{overlay: &nodev1.Overlay{Address: []byte{10, 0, 1, 7}, PrefixLength: 24, Gateway: []byte{10, 0, 1, 1}, Mtu: 1450}}
}

func (n *node) expectOverlay() {
	n.t.Helper()
	n.expectPod("10.0.1.7/24", "0.0.0.0/0 via 10.0.1.1", "10.0.1.0/24 via <nil>")
}

func TestOverlayPodHasOnlyItsVpcAddressUntilDel(t *testing.T) {
	n := newNode(t)
	agent := n.serve(overlayAgent())
	_, prev := n.wire(1500, "10.244.0.5/24", "fd00::5/64")
	const want = `{"cniVersion":"1.0.0","dns":{"domain":"kept"},"interfaces":[{"name":"lo"},{"name":"eth0","sandbox":"pod"}],` +
		`"ips":[{"address":"10.0.1.7/24","gateway":"10.0.1.1","interface":1}],"routes":[{"dst":"0.0.0.0/0","gw":"10.0.1.1"}]}`
	for range 2 {
		if result, err := n.add(n.args(prev)); err != nil || result != want {
			t.Fatalf("got %s, %v\nwant %s", result, err, want)
		}
		n.expectOverlay()
	}
	if got := agent.attached(); !bytes.Equal(got.GetAddress(), agent.overlay.GetAddress()) || len(got.GetAddresses()) != 1 {
		t.Errorf("attached %v, want only the overlay's address", got)
	}
	must(t, n.plugin.check(n.args(want)))

	for range 2 {
		must(t, n.plugin.del(n.args(want)))
		n.expectPod("10.244.0.5/24", "fd00::5/64")
	}
	if n.eth0().Attrs().OperState != netlink.OperDown {
		t.Error("the Pod can use the primary plugin's addresses")
	}
}

func TestOverlayNeverLowersTheMTUOfTheNodesEnd(t *testing.T) {
	for before, want := range map[int]int{1500: 1500, 1400: 1450} {
		t.Run(fmt.Sprint(before), func(t *testing.T) {
			n := newNode(t)
			n.serve(overlayAgent())
			_, prev := n.wire(before, "fd00::5/64")
			_, err := n.add(n.args(prev))
			must(t, err)
			n.expectOverlay()
			veth, err := netlink.LinkByName("veth1")
			must(t, err)
			if inner, outer := n.eth0().Attrs().MTU, veth.Attrs().MTU; inner != 1450 || outer != want {
				t.Errorf("MTU %d in the Pod and %d on the node, want 1450 and %d", inner, outer, want)
			}
		})
	}
}

func TestOverlayAnswersInTheCallersVersion(t *testing.T) {
	for version, c := range map[string]struct{ prev, want string }{
		"":      {`{"ip4":{"ip":"10.244.0.5/24"}}`, `"ip4":{"ip":"10.0.1.7/24"`},
		"0.3.1": {`{"cniVersion":"0.3.1","ips":[{"version":"4","address":"10.244.0.5/24"}]}`, `"ips":[{"version":"4","interface":0,"address":"10.0.1.7/24"`},
		"1.1.0": {`{"cniVersion":"1.1.0","interfaces":[{"name":"eth0","sandbox":"pod","mtu":1500}]}`, `"mtu":1450`},
	} {
		t.Run(version, func(t *testing.T) {
			n := newNode(t)
			n.version = version
			n.serve(overlayAgent())
			n.wire(1500, "10.244.0.5/24")
			if result, err := n.add(n.args(c.prev)); err != nil || !strings.Contains(result, c.want) || strings.Contains(result, "10.244") {
				t.Errorf("got %s, %v", result, err)
			}
		})
	}
}

func TestUnusablePlanChangesNothing(t *testing.T) {
	n := newNode(t)
	agent := overlayAgent()
	agent.overlay.Gateway = nil
	n.serve(agent)
	_, prev := n.wire(1500, "10.244.0.5/24")
	if _, err := n.add(n.args(prev)); err == nil || !strings.Contains(err.Error(), "plan is unusable") {
		t.Fatalf("got %v", err)
	}
	if attrs := n.eth0().Attrs(); attrs.Alias != "" || attrs.MTU != 1500 {
		t.Errorf("the interface has alias %q and MTU %d", attrs.Alias, attrs.MTU)
	}
}

func TestReferencePluginsCleanUpAfterAnOverlayPod(t *testing.T) {
	const dir = "/usr/lib/cni"
	for _, primary := range []string{"ptp", "bridge"} {
		t.Run(primary, func(t *testing.T) {
			for _, program := range []string{filepath.Join(dir, primary), "iptables-save"} {
				if _, err := exec.LookPath(program); err != nil {
					t.Skip("apt-get install containernetworking-plugins iptables:", err)
				}
			}
			n := newNode(t)
			n.serve(overlayAgent())
			leases := t.TempDir()
			run := func(command, prev string) string {
				t.Helper()
				cmd := exec.Command(filepath.Join(dir, primary))
				cmd.Env = append(os.Environ(), "CNI_COMMAND="+command, "CNI_PATH="+dir, "CNI_CONTAINERID=c1", "CNI_IFNAME=eth0", "CNI_NETNS="+n.args("").Netns)
				cmd.Stdin = strings.NewReader(fmt.Sprintf(`{"cniVersion":"1.0.0","name":"pods","type":%q,"isGateway":true,"ipMasq":true,"prevResult":%s,
					"ipam":{"type":"host-local","subnet":"10.244.0.0/24","routes":[{"dst":"0.0.0.0/0"}],"dataDir":%q}}`, primary, prev, leases))
				out, err := cmd.Output()
				if err != nil {
					t.Fatalf("%s %s: %v: %s", primary, command, err, out)
				}
				return string(out)
			}
			expectHeld := func(want bool) {
				t.Helper()
				rules, err := exec.Command("iptables-save").Output()
				must(t, err)
				_, err = os.Stat(filepath.Join(leases, "pods", "10.244.0.2"))
				if leased, masqueraded := err == nil, bytes.Contains(rules, []byte("10.244.0.2")); leased != want || masqueraded != want {
					t.Fatalf("leased: %t, masqueraded: %t, want %t", leased, masqueraded, want)
				}
			}

			result, err := n.add(n.args(run("ADD", "null")))
			must(t, err)
			n.expectOverlay()
			expectHeld(true)
			run("CHECK", result)
			must(t, n.plugin.check(n.args(result)))
			must(t, n.plugin.del(n.args(result)))
			run("DEL", result)
			expectHeld(false)
		})
	}
}
