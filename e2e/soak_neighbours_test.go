//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const observerNode = "worker-3"

// observingOn returns an agent program that only observes on one node of a lab.
func observingOn(t *testing.T, node string) string {
	path := filepath.Join(t.TempDir(), "juneau-node")
	script := fmt.Sprintf("#!/bin/sh\ncase \" $* \" in *' %s '*) set -- \"$@\" --observe; esac\nexec '%s' \"$@\"\n", node, filepath.Join(bin, "juneau-node"))
	check(t, os.WriteFile(path, []byte(script), 0o700))
	return path
}

// neighbourManifests returns two pairs of Pods that no fault changes. One floods the
// server's node under a policy that allows it. The other is denied everything, on the node that only observes.
func neighbourManifests(tenant int) string {
	pods := appPod("flooder", "flooder", soakNodes[0], "10.244.1.1") + appPod("flooded", "flooded", soakNodes[0], "10.244.1.2") +
		appPod("talker", "watched", observerNode, "10.244.3.1") + appPod("listener", "watched", observerNode, "10.244.3.2")
	var out strings.Builder
	for i, pod := range strings.SplitAfter(pods, "metadata: {") {
		out.WriteString(pod)
		if strings.HasSuffix(pod, "{") {
			fmt.Fprintf(&out, "uid: neighbour-%d-%d, ", i, tenant)
		}
	}
	return out.String() + netpol("flooder", "flooder", bothClosed+", egress: [{to: "+peersOf("flooded")+"}]") +
		netpol("flooded", "flooded", bothClosed+", ingress: [{from: "+peersOf("flooder")+"}]") + netpol("watched", "watched", bothClosed)
}

// startNeighbours starts their traffic. Not one flow of it may be lost.
func (s *soak) startNeighbours() (stop func()) {
	const observedRate = 100
	// Netfilter's own table has room for about 2,000 such flows a second, and the flood needs no NAT.
	if *soakFlood > 1000 {
		s.nft(soakNodes[0], "table ip flood { chain in { type filter hook prerouting priority raw; ip saddr 10.244.1.0/30 notrack; }; }")
	}
	stops := map[string]func() floodResult{}
	for _, network := range []string{"udp", "tcp"} {
		stops[network+" flows of the flood"] = s.flood(network, "n1/flooder", "n1/flooded", *soakFlood/2)
		stops[network+" flows that an observer would drop"] = s.flood(network, "n1/talker", "n1/listener", observedRate)
	}
	return func() {
		s.ruling("node=" + observerNode + " verdict=audit reason=711")
		for name, stop := range stops {
			result := stop()
			s.counts[name+", all answered"] = result.flows
			s.t.Logf("%s: %.0f a second", name, result.rate())
			if result.lost > 0 || result.flows == 0 {
				s.t.Errorf("%s: lost %d of %d, the first with %v", name, result.lost, result.flows, result.firstLoss)
			}
		}
	}
}
