package manifest

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
)

// place gives Pods the nodes and addresses that they lack. Both come from a hash
// of the name, so that every reader agrees and one Pod seldom moves another.
// Services then get their ClusterIPs and slices.
func (a *assembly) place(addresses owners, placement Placement) {
	earlier := policy.NewModel()
	if placement.Previous != nil {
		earlier = placement.Previous.Model()
	}
	slices.SortFunc(a.pods, func(x, y *newPod) int { return cmp.Compare(x.Name, y.Name) })
	a.assignNodes(earlier)
	a.allocateAddresses(addresses, earlier)
	if placement.Leases.IsValid() {
		a.allocateLeases(addresses, earlier, pool.New(placement.Leases))
	}
	slices.SortFunc(a.services, func(x, y *newService) int { return x.Ref().Compare(y.Ref()) })
	cluster := a.families()
	for _, s := range a.services {
		s.families = convert.ServiceFamilies(s.source, cluster)
	}
	a.allocateClusterIPs(addresses, earlier)
	a.addSlices()
}

// families returns those that the Pods have, or IPv4 if there is no Pod.
func (a *assembly) families() []policy.Family {
	families := slices.DeleteFunc(policy.Families(), func(family policy.Family) bool {
		return !slices.ContainsFunc(a.pods, func(pod *newPod) bool { return pod.Address(family).IsValid() })
	})
	if len(families) == 0 {
		return []policy.Family{policy.IPv4}
	}
	return families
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

// allocateAddresses serves the Pods that state no address.
func (a *assembly) allocateAddresses(addresses owners, earlier *policy.Model) {
	var requests []request
	fallback, private := a.defaultRange(), privateRanges()
	for _, pod := range a.pods {
		if len(pod.Addresses) > 0 {
			continue
		}
		var had []netip.Addr
		if old := earlier.Pods[pod.Name]; old != nil {
			had = old.Addresses
		}
		ranges := a.rangesOf(pod.Pod, fallback)
		if a.madeUp[pod.Name] = ranges; ranges[0] == fallback && pod.Subnet == "" && a.defaultSubnet() == nil {
			a.madeUp[pod.Name] = append(slices.Clip(private), ranges[1:]...)
		}
		for _, cidr := range ranges {
			r := request{entry: pod.entry, name: string(pod.Name), vpc: a.model.VpcOf(pod.Pod).Name, pool: pool.New(cidr), into: &pod.Addresses}
			if i := slices.IndexFunc(had, r.pool.Holds); i >= 0 {
				r.had = had[i]
			}
			requests = append(requests, r)
		}
	}
	for _, r := range addresses.grant(requests, func(addr netip.Addr) bool { return len(a.model.ExternalsAt(addr)) > 0 }) {
		a.fail(r.entry.problem("", "no address is left in %s: use a larger Subnet", r.pool))
	}
}

// allocateLeases stands in for the cluster's own CNI, for the overlay Pods that state no leased address.
func (a *assembly) allocateLeases(addresses owners, earlier *policy.Model, from pool.Pool) {
	var requests []request
	stated, granted := map[netip.Addr]bool{}, make([][]netip.Addr, len(a.pods))
	for i, pod := range a.pods {
		if pod.Leased().IsValid() {
			stated[pod.Leased()] = true
		} else if a.model.VpcOf(pod.Pod).Name != policy.DefaultVpc {
			r := request{entry: pod.entry, name: string(pod.Name), vpc: policy.DefaultVpc, pool: from, into: &granted[i]}
			if old := earlier.Pods[pod.Name]; old != nil && from.Holds(old.Leased()) {
				r.had = old.Leased()
			}
			requests = append(requests, r)
		}
	}
	for _, r := range addresses.grant(requests, func(addr netip.Addr) bool { return stated[addr] || a.reserved(addr) }) {
		a.fail(r.entry.problem("", "no address is left in %s to lease to it", r.pool))
	}
	for i, leased := range granted {
		if len(leased) > 0 {
			a.pods[i].SetLeased(leased[0])
		}
	}
}

// reserved reports whether a Service or an External states an address, which is then not given out.
func (a *assembly) reserved(addr netip.Addr) bool {
	return len(a.model.ServicesAt(addr))+len(a.model.ExternalsAt(addr)) > 0
}

// rangesOf returns the ranges from which a Pod gets an address each. Its Subnet or the
// fallback gives one family. In Vpc default, its node's podCIDRs add IPv6 or take IPv4 away.
func (a *assembly) rangesOf(pod *policy.Pod, fallback netip.Prefix) []netip.Prefix {
	own := fallback
	if pod.Subnet != "" {
		own = a.model.Subnets[pod.Subnet].CIDR
	}
	if own.Addr().Is6() || a.model.VpcOf(pod).Name != policy.DefaultVpc {
		return []netip.Prefix{own}
	}
	node := a.model.Nodes[pod.Node]
	if node == nil || len(node.PodCIDRs) == 0 {
		node = &policy.Node{PodCIDRs: a.podCIDRs}
	}
	switch ipv6 := node.PodCIDR(policy.IPv6); {
	case !ipv6.IsValid() || ipv6.Bits() > ipv6.Addr().BitLen()-pool.MinHostBits:
		return []netip.Prefix{own}
	case len(node.PodCIDRs) == 1 && pod.Subnet == "":
		return []netip.Prefix{ipv6}
	default:
		return []netip.Prefix{own, ipv6}
	}
}

// request asks for one address of a pool.
type request struct {
	entry *entry
	// name chooses the address, unless the one that the object had is still free.
	name string
	had  netip.Addr
	vpc  string
	pool pool.Pool
	// into is the object's sorted list, which a copy of the object may share.
	into *[]netip.Addr
}

// grant gives each request its earlier address, else its name's own choice, else the next
// free one that is not reserved. It returns the requests for which none is left.
func (o owners) grant(requests []request, reserved func(netip.Addr) bool) []request {
	claim := func(r request, addr netip.Addr) bool {
		key := vpcAddress{r.vpc, addr}
		if !addr.IsValid() || o[key] != nil || reserved(addr) {
			return false
		}
		o[key], *r.into = r.entry, append(slices.Clip(*r.into), addr)
		slices.SortFunc(*r.into, netip.Addr.Compare)
		return true
	}
	// Each round ends before the next begins, so that an object which lost its own
	// choice cannot take that of another.
	requests = slices.DeleteFunc(requests, func(r request) bool { return claim(r, r.had) })
	requests = slices.DeleteFunc(requests, func(r request) bool { return claim(r, r.pool.Choice(r.name, 0)) })
	type vpcPool struct {
		vpc  string
		pool pool.Pool
	}
	full := map[vpcPool]bool{}
	return slices.DeleteFunc(requests, func(r request) bool {
		for try := uint32(1); !full[vpcPool{r.vpc, r.pool}] && try < r.pool.Size(); try++ {
			if claim(r, r.pool.Choice(r.name, try)) {
				return true
			}
		}
		full[vpcPool{r.vpc, r.pool}] = true
		return false
	})
}

// defaultRange is for the Pods that name no Subnet: Subnet default, as in Juneau,
// or else a range that puts them under no Subnet's ACL by chance.
func (a *assembly) defaultRange() netip.Prefix {
	if subnet := a.defaultSubnet(); subnet != nil {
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

// defaultSubnet returns Subnet default of Vpc default, or nil.
func (a *assembly) defaultSubnet() *policy.Subnet {
	if subnet := a.model.Subnets[policy.DefaultVpc]; subnet != nil && subnet.Vpc == policy.DefaultVpc {
		return subnet
	}
	return nil
}
