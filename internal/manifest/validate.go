package manifest

import (
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
	"github.com/juneau-top/juneau-top/internal/policy/pool"
	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// vpcAddress is an address within a Vpc.
type vpcAddress struct {
	vpc  string
	addr netip.Addr
}

// owners says who holds each address.
type owners map[vpcAddress]*entry

// validate refuses what leaves no safe reading. A missing ACL or group has one,
// which is to deny, so it is left to policy.Model.Check.
func (a *assembly) validate() owners {
	ids := map[policy.VpcID]*entry{}
	subnets := map[string][]*entry{}
	addresses := owners{}
	for _, e := range a.entries {
		switch o := e.object.(type) {
		case *policy.Vpc:
			if other, taken := ids[o.ID]; taken {
				a.fail(e.problem("status.id", "id %d is also that of %s: set status.id of the newer Vpc to an unused number from 2 to %d",
					o.ID, other.origin, policy.MaxVpcID))
			}
			ids[o.ID] = e
		case *policy.Subnet:
			a.requireVpc(e, o.Vpc)
			a.refuseOverlap(e, o, subnets[o.Vpc])
			subnets[o.Vpc] = append(subnets[o.Vpc], e)
		case *policy.NetworkACL:
			a.requireVpc(e, o.Vpc)
		case *policy.SecurityGroup:
			a.requireVpc(e, o.Vpc)
		case *policy.Node:
			a.claimNodeAddresses(e, o, addresses)
		}
	}
	for _, pod := range a.pods {
		a.validatePod(pod, addresses)
	}
	for _, pod := range a.pods {
		a.claimLease(pod, addresses)
	}
	for _, s := range a.services {
		for _, addr := range s.ClusterIPs {
			key := vpcAddress{policy.DefaultVpc, addr}
			if other := addresses[key]; other != nil {
				a.fail(s.entry.problem("spec.clusterIP", "%s is also the address of %s", addr, other.origin))
			} else {
				addresses[key] = s.entry
			}
		}
	}
	return addresses
}

// provesMissing reports whether a name that is not found deserves an error of its
// own. It does not when it is empty or invalid, or may be in an unreadable file.
func (a *assembly) provesMissing(name string) bool {
	return !a.partial && len(validation.IsDNS1123Subdomain(name)) == 0
}

func (a *assembly) requireVpc(e *entry, name string) {
	if a.model.Vpcs[name] == nil && a.provesMissing(name) {
		a.fail(e.problem("spec.vpc", "%v", nearest.Unknown("Vpc", name, slices.Sorted(maps.Keys(a.model.Vpcs)))))
	}
}

func (a *assembly) refuseOverlap(e *entry, subnet *policy.Subnet, earlier []*entry) {
	for _, other := range earlier {
		if cidr := other.object.(*policy.Subnet).CIDR; cidr.Overlaps(subnet.CIDR) {
			a.fail(e.problem("spec.cidr", "%s overlaps %s of %s in Vpc %s", subnet.CIDR, cidr, other.origin, subnet.Vpc))
			return
		}
	}
}

// claimNodeAddresses lets nodes share any address but their tunnel's, as those
// behind one NAT do.
func (a *assembly) claimNodeAddresses(e *entry, node *policy.Node, addresses owners) {
	for i, addr := range node.Addresses {
		key := vpcAddress{policy.DefaultVpc, addr}
		if other, taken := addresses[key]; !taken {
			addresses[key] = e
		} else if i == 0 {
			a.fail(e.problem("status.addresses", "%s is also the address of %s", addr, other.origin))
		}
	}
}

func (a *assembly) validatePod(pod *newPod, addresses owners) {
	e, subnet := pod.entry, a.model.Subnets[pod.Subnet]
	if subnet == nil && a.provesMissing(pod.Subnet) {
		a.fail(e.problem(convert.Annotation(v1alpha1.AnnotationSubnet).String(),
			"%v", nearest.Unknown("Subnet", pod.Subnet, slices.Sorted(maps.Keys(a.model.Subnets)))))
	}
	vpc := a.model.VpcOf(pod.Pod)
	if vpc == nil {
		return
	}
	overlay := vpc.Name != policy.DefaultVpc && subnet.CIDR.IsValid()
	for _, addr := range pod.Addresses {
		field := convert.AddressField(e.source.(*corev1.Pod), addr).String()
		switch other := addresses[vpcAddress{vpc.Name, addr}]; {
		case addr.IsUnspecified():
		case overlay && addr.Is6() && len(pod.Addresses) == 1:
			a.fail(e.problem(field, "%s is IPv6, and an overlay such as Vpc %s carries only IPv4", addr, vpc.Name))
		case overlay && addr.Is6():
			a.notices = append(a.notices, e.problem(field, "%s is left out, since an overlay such as Vpc %s carries only IPv4", addr, vpc.Name))
			pod.Addresses = []netip.Addr{pod.IPv4()}
		case overlay && !subnet.CIDR.Contains(addr):
			a.fail(e.problem(field, "%s is outside Subnet %s (%s)", addr, subnet.Name, subnet.CIDR))
		case overlay && !pool.New(subnet.CIDR).Holds(addr):
			a.fail(e.problem(field, "%s is the network, gateway or broadcast address of Subnet %s (%s)", addr, subnet.Name, subnet.CIDR))
		case other != nil && other.ref == e.ref:
			a.fail(e.problem(field, "several Pods cannot share %s", addr))
		case other != nil:
			a.fail(e.problem(field, "%s is also the address of %s in Vpc %s", addr, other.origin, vpc.Name))
		default:
			addresses[vpcAddress{vpc.Name, addr}] = e
		}
	}
}

// claimLease keeps a Pod's leased address from being given out. One that another object
// has is left out and is no error, since the status of a stopped Pod may be stale.
func (a *assembly) claimLease(pod *newPod, addresses owners) {
	key := vpcAddress{policy.DefaultVpc, pod.Leased()}
	switch other := addresses[key]; {
	case !key.addr.IsValid():
	case other == nil:
		addresses[key] = pod.entry
	default:
		a.notices = append(a.notices, pod.entry.problem("status.conditions", "the leased address %s is left out, since it is that of %s", key.addr, other.origin))
		pod.SetLeased(netip.Addr{})
	}
}
