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

func frontendsOf(model *policy.Model) frontends {
	all := frontends{}
	for _, service := range model.Services {
		for _, addr := range service.Addresses() {
			for _, port := range service.Ports {
				target, _ := model.Target(policy.Query{Peer: addr, Protocol: port.Protocol, Port: port.Port})
				all[frontend{netip.AddrPortFrom(addr, port.Port), port.Protocol}] = target.Backends
			}
		}
	}
	return all
}

// serviceAddresses lists the Services' addresses, except those that a node or a
// chained Pod has too.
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
		delete(addresses, n.Address)
	}
	for _, p := range s.Pods {
		if p.chained() {
			delete(addresses, p.Address.Addr())
		}
	}
	return slices.SortedFunc(maps.Keys(addresses), netip.Addr.Compare), nil
}

// proxy does the work of kube-proxy on every node.
func (f folder) proxy(s *state, model *policy.Model) error {
	if !s.Proxied {
		return nil
	}
	fronts := frontendsOf(model)
	for name, n := range s.Nodes {
		err := InNamespace(f.nodeNamespace(n), func() error {
			if err := setNAT(s, n, fronts); err != nil {
				return err
			}
			return forgetStaleFlows(fronts)
		})
		if err != nil {
			return fmt.Errorf("set up the Services of node %s: %w", name, err)
		}
	}
	return nil
}
