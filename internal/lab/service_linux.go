package lab

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// frontend is one port at one address of a Service.
type frontend struct {
	address  netip.AddrPort
	protocol policy.Protocol
}

// frontends holds the ready backends of each, sorted.
type frontends map[frontend][]netip.AddrPort

func frontendsOf(model *policy.Model, family policy.Family) frontends {
	all := frontends{}
	for _, service := range model.Services {
		for _, addr := range service.Addresses() {
			if policy.FamilyOf(addr) != family {
				continue
			}
			for _, port := range service.Ports {
				target, _ := model.Target(policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
				all[frontend{netip.AddrPortFrom(addr, port.Port), port.Protocol}] = target.Backends
			}
		}
	}
	return all
}

// serviceAddresses lists the Services' addresses, except those that a node or a
// Pod has too.
func (s *state) serviceAddresses(model *policy.Model) ([]netip.Addr, error) {
	addresses := map[netip.Addr]bool{}
	for _, service := range model.Services {
		for _, addr := range service.Addresses() {
			if err := usable(service.Ref(), addr, nil); err != nil {
				return nil, err
			}
			addresses[addr] = true
		}
	}
	for _, n := range s.Nodes {
		for _, addr := range s.addresses(n) {
			delete(addresses, addr)
		}
	}
	for _, p := range s.Pods {
		for _, addr := range s.routed(p) {
			delete(addresses, addr)
		}
	}
	return slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare), nil
}

// proxy does the work of kube-proxy on every node.
func (f folder) proxy(s *state, model *policy.Model) error {
	if !s.Proxied {
		return nil
	}
	for _, family := range policy.Families() {
		fronts := frontendsOf(model, family)
		for name, n := range s.Nodes {
			if !family.First(s.addresses(n)).IsValid() {
				continue
			}
			err := InNamespace(f.nodeNamespace(n), func() error {
				if err := setNAT(s, n, family, fronts); err != nil {
					return err
				}
				return forgetStaleFlows(family, fronts)
			})
			if err != nil {
				return fmt.Errorf("set up the %s Services of node %s: %w", family, name, err)
			}
		}
	}
	return nil
}
