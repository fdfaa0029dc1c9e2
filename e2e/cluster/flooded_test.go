//go:build linux

package cluster

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"
)

func TestFramesForADeletedPodAreNoFlowsOfItsNeighboursOnABridge(t *testing.T) {
	share(t)
	namespace := newNamespace(t, "flooded")
	client, gone, neighbour := &pod{name: "client", node: n2}, &pod{name: "gone", node: n2}, &pod{name: "neighbour", node: n2}
	start(t, namespace, client, gone, neighbour)
	var mac net.HardwareAddr
	onInterface(t, gone, func(eth0 netlink.Link) error { mac = eth0.Attrs().HardwareAddr; return nil })
	kubectl(t, "-n", namespace, "delete", "pod", gone.name, "--grace-period=1")
	// The client goes on sending to the MAC address, as it does until its ARP entry expires.
	onInterface(t, client, func(eth0 netlink.Link) error {
		return netlink.NeighSet(&netlink.Neigh{LinkIndex: eth0.Attrs().Index, State: netlink.NUD_PERMANENT, IP: gone.ip.AsSlice(), HardwareAddr: mac})
	})

	w := newWorkstation(t, namespace)
	w.becomeViewer()
	send(t, client, gone.ip)
	// Once this later datagram is among the events, the flooded one would be too.
	send(t, client, neighbour.ip)
	eventually(t, func() error {
		return w.try(0, fmt.Sprintf("juneau events -o json --filter hook=ingress --filter saddr=%s --filter dport=%d", client.ip, inboxPort), namespace+"/"+neighbour.name)
	})
	for _, line := range []string{
		fmt.Sprintf("juneau events -o json --filter saddr=%s --filter daddr=%s", client.ip, gone.ip),
		fmt.Sprintf("juneau bpf dump policy_ct_map -o json --filter saddr=%s --filter daddr=%s", client.ip, gone.ip),
		fmt.Sprintf("juneau trace pod %s/%s --to-ip %s --proto tcp --port %d", namespace, client.name, gone.ip, webPort),
	} {
		// The trace ends with a status of its own. Each answer must show the sender's side.
		out, _ := w.kubectl(line).CombinedOutput()
		if text := string(out); !strings.Contains(text, client.name) || strings.Contains(text, neighbour.name) || strings.Contains(text, "pod_ingress") {
			t.Errorf("kubectl %s:\n%s", line, out)
		}
	}
}

// onInterface runs f on a Pod's eth0, inside its namespace.
func onInterface(t *testing.T, p *pod, f func(netlink.Link) error) {
	t.Helper()
	if err := p.network.Do(func() error {
		eth0, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return f(eth0)
	}); err != nil {
		t.Fatal(err)
	}
}
