package lab

import (
	"context"
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// Outside names the host that stands for the world beyond the cluster. It is
// the fabric's own namespace, so it has no route out of the lab either.
const Outside = "outside"

// OutsideAddress returns the address at which a lab that has had a NATGateway reaches the outside host.
func OutsideAddress() netip.Addr { return netip.AddrFrom4([4]byte{198, 19, 0, 1}) }

// checkOutside refuses objects that have the outside host's address.
func checkOutside(model *policy.Model) error {
	addr := OutsideAddress()
	taken := len(model.PodsAt(addr)) > 0 || len(model.ServicesAt(addr)) > 0
	for _, n := range model.Nodes {
		taken = taken || policy.IPv4.First(n.Addresses) == addr
	}
	if taken {
		return fmt.Errorf("address %s belongs to the outside host of a lab with a NATGateway: give its Pod, Service or node another", addr)
	}
	return nil
}

// configureOutside makes the current namespace the outside host. It has routes only
// to the nodes, so it can answer a Pod only through the masquerade of the Pod's node.
func (s *state) configureOutside(ctx context.Context) error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return fmt.Errorf("find %s: %w", bridgeName, err)
	}
	if err := addAddresses(ctx, bridge, host(OutsideAddress())); err != nil {
		return err
	}
	routes := map[netip.Addr]hop{}
	for _, n := range s.Nodes {
		if n.Address.IsValid() {
			routes[n.Address] = hop{link: bridgeName}
		}
	}
	return setRoutes(routes)
}
