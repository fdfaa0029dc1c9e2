package controller

import (
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
)

type vpcAddress struct {
	vpc  string
	addr netip.Addr
}

// ledger says which Pod holds each address, during one plan.
type ledger struct {
	*view
	standings map[*record]verdict
	holders   map[vpcAddress]*record
	// probed holds the addresses of Pods with network probes, in any Vpc.
	probed map[netip.Addr]bool
	// full holds the Subnets that were searched in vain.
	full map[*record]bool
}

func (p *planner) planPods(v *view) []change {
	l := &ledger{v, v.subnetStandings(), map[vpcAddress]*record{}, map[netip.Addr]bool{}, map[*record]bool{}}
	var changes []change
	var wishing, others []*record
	for _, pod := range v.byKind[policy.KindPod] {
		switch promise, promised := p.promised[pod.revision()]; {
		case pod.allocation.Address.IsValid():
			l.hold(pod, pod.allocation)
		case promised:
			l.hold(pod, promise.newAllocation)
			changes = append(changes, promise)
		case pod.wish != "":
			wishing = append(wishing, pod)
		default:
			others = append(others, pod)
		}
	}
	// A Pod that takes any address must not take the one that another asks for.
	for _, pod := range slices.Concat(wishing, others) {
		changes = append(changes, l.allocate(pod))
	}
	return changes
}

func (l *ledger) hold(pod *record, allocation install.Allocation) {
	l.holders[vpcAddress{allocation.Vpc, allocation.Address}] = pod
	if pod.probed {
		l.probed[allocation.Address] = true
	}
}

func (l *ledger) holder(vpc string, addr netip.Addr) *record {
	return l.holders[vpcAddress{vpc, addr}]
}

func (l *ledger) allocate(pod *record) change {
	c := change{record: pod}
	switch subnet := l.find(policy.KindSubnet, pod.subnet); {
	case pod.subnet == "", subnet != nil && subnet.vpc == policy.DefaultVpc:
		// The cluster's own CNI gives the address.
	case subnet == nil:
		c.verdict = l.missing(v1alpha1.ReasonSubnetNotFound, policy.KindSubnet, pod.subnet)
	case pod.started:
		c.verdict = verdictf(v1alpha1.ReasonAlreadyStarted, "the Pod started outside Subnet %s: create it again to move it there", subnet.Name)
	case !l.standings[subnet].ok():
		c.verdict = verdictf(v1alpha1.ReasonSubnetNotReady, "Subnet %s is not ready: %s", subnet.Name, l.standings[subnet].message)
	default:
		var addr netip.Addr
		if addr, c.verdict = l.choose(pod, subnet); addr.IsValid() {
			c.newAllocation = install.Allocation{Address: addr, Subnet: subnet.Name, Vpc: subnet.vpc}
			c.verdict = verdict{v1alpha1.ReasonAllocated, c.newAllocation.String()}
			l.hold(pod, c.newAllocation)
		}
	}
	return c
}

// choose returns a free address, or else why there is none. Two Pods with probes cannot run
// on one node with one address, so they share one across Vpcs only when no other is left.
func (l *ledger) choose(pod, subnet *record) (netip.Addr, verdict) {
	if pod.wish != "" {
		return l.grant(pod.wish, subnet)
	}
	addresses, name := pool.New(subnet.cidr), string(policy.NewPodName(pod.Namespace, pod.Name))
	var shared netip.Addr
	for try := uint32(0); try < addresses.Size() && !l.full[subnet]; try++ {
		switch addr := addresses.Choice(name, try); {
		case l.holder(subnet.vpc, addr) != nil:
		case !pod.probed || !l.probed[addr]:
			return addr, verdict{}
		case !shared.IsValid():
			shared = addr
		}
	}
	if shared.IsValid() {
		return shared, verdict{}
	}
	l.full[subnet] = true
	return netip.Addr{}, verdictf(v1alpha1.ReasonSubnetFull, "no address is left in Subnet %s (%s)", subnet.Name, subnet.cidr)
}

func (l *ledger) grant(wish string, subnet *record) (netip.Addr, verdict) {
	var refusal verdict
	addr, err := netip.ParseAddr(wish)
	switch holder := l.holder(subnet.vpc, addr); {
	case err != nil || !addr.Is4():
		refusal = verdictf(v1alpha1.ReasonAddressInvalid, "annotation %s is %.64q, which is not an IPv4 address such as 10.0.0.5: an overlay carries only IPv4", v1alpha1.AnnotationAddress, wish)
	case !subnet.cidr.Contains(addr):
		refusal = verdictf(v1alpha1.ReasonAddressInvalid, "%s is outside Subnet %s (%s)", addr, subnet.Name, subnet.cidr)
	case !pool.New(subnet.cidr).Holds(addr):
		refusal = verdictf(v1alpha1.ReasonAddressInvalid, "%s is the network, gateway or broadcast address of Subnet %s (%s)", addr, subnet.Name, subnet.cidr)
	case holder != nil:
		refusal = verdictf(v1alpha1.ReasonAddressInUse, "%s is the address of Pod %s/%s", addr, holder.Namespace, holder.Name)
	default:
		return addr, verdict{}
	}
	return netip.Addr{}, refusal
}
