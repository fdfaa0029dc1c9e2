package manifest

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
)

// place gives Pods the nodes and addresses that they lack. Both come from a hash
// of the name, so that every reader agrees and one Pod seldom moves another.
// Services then get their ClusterIPs and slices.
func (a *assembly) place(addresses owners, previous *Bundle) {
	earlier := policy.NewModel()
	if previous != nil {
		earlier = previous.Model()
	}
	slices.SortFunc(a.pods, func(x, y *newPod) int { return cmp.Compare(x.Name, y.Name) })
	a.assignNodes(earlier)
	a.allocateAddresses(addresses, earlier)
	slices.SortFunc(a.services, func(x, y *newService) int { return x.Ref().Compare(y.Ref()) })
	a.allocateClusterIPs(addresses, earlier)
	a.addSlices()
}

func (a *assembly) assignNodes(earlier *policy.Model) {
	rankings := map[policy.Ref][]string{}
	for _, pod := range a.pods {
		switch old := earlier.Pods[pod.Name]; {
		case pod.Node != "" || len(a.nodes) == 0:
		case old != nil && slices.Contains(a.nodes, old.Node):
			pod.Node = old.Node
		default:
			// Replicas take turns in their workload's ranking, which spreads them.
			ref := pod.entry.ref
			if rankings[ref] == nil {
				rankings[ref] = rank(a.nodes, ref.String())
			}
			pod.Node = rankings[ref][pod.replica%len(a.nodes)]
		}
	}
}

// rank orders nodes by rendezvous hashing: a new node changes no other's order.
func rank(nodes []string, key string) []string {
	weights := make(map[string]uint32, len(nodes))
	for _, node := range nodes {
		weights[node] = hash(key + " " + node)
	}
	return slices.SortedStableFunc(slices.Values(nodes), func(x, y string) int { return cmp.Compare(weights[x], weights[y]) })
}

func hash(s string) uint32 {
	sum := sha256.Sum256([]byte(s))
	return binary.BigEndian.Uint32(sum[:])
}

func (a *assembly) allocateAddresses(addresses owners, earlier *policy.Model) {
	fallback := a.defaultRange()
	poolOf := func(pod *newPod) pool.Pool {
		if pod.Subnet == "" {
			return pool.New(fallback)
		}
		return pool.New(a.model.Subnets[pod.Subnet].CIDR)
	}
	claim := func(pod *newPod, addr netip.Addr) {
		if key := (vpcAddress{a.model.VpcOf(pod.Pod).Name, addr}); addresses[key] == nil {
			addresses[key] = pod.entry
			pod.SetIPv4(addr)
		}
	}
	// Each round ends before the next begins, so that a Pod which lost its own
	// choice cannot take that of another.
	for _, pod := range a.pods {
		if old := earlier.Pods[pod.Name]; !pod.IPv4().IsValid() && old != nil && poolOf(pod).Holds(old.IPv4()) {
			claim(pod, old.IPv4())
		}
	}
	for _, pod := range a.pods {
		if !pod.IPv4().IsValid() {
			claim(pod, poolOf(pod).Choice(string(pod.Name), 0))
		}
	}
	full := map[string]bool{}
	for _, pod := range a.pods {
		p := poolOf(pod)
		for try := uint32(1); !pod.IPv4().IsValid() && !full[pod.Subnet] && try < p.Size(); try++ {
			claim(pod, p.Choice(string(pod.Name), try))
		}
		if !pod.IPv4().IsValid() {
			full[pod.Subnet] = true
			a.fail(pod.entry.problem("", "no address is left in %s: use a larger Subnet", p))
		}
	}
}

// defaultRange is for the Pods that name no Subnet: Subnet default, as in Juneau,
// or else a range that puts them under no Subnet's ACL by chance.
func (a *assembly) defaultRange() netip.Prefix {
	if subnet := a.model.Subnets[policy.DefaultVpc]; subnet != nil && subnet.Vpc == policy.DefaultVpc {
		return subnet.CIDR
	}
	const first, last = 244, 254
	candidate := func(octet byte) netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, octet}), 16) }
	for octet := byte(first); octet <= last; octet++ {
		free := true
		for _, subnet := range a.model.Subnets {
			free = free && (subnet.Vpc != policy.DefaultVpc || !subnet.CIDR.Overlaps(candidate(octet)))
		}
		if free {
			return candidate(octet)
		}
	}
	return candidate(first)
}
