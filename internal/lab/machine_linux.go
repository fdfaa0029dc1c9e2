package lab

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// bridgePorts is the most that the kernel lets a bridge have.
const bridgePorts = 1023

// machine is the namespace of an ExternalWorkload or a remote Pod. It is plugged
// into the fabric like a node, and has neither agent nor hooks.
type machine struct {
	ID machineID
	// Addresses are those of its object that no other part of the lab has.
	Addresses []netip.Addr
}

// machineID numbers a machine within its lab, and names its namespace and its port of the fabric.
type machineID int

func (id machineID) String() string { return "machine" + strconv.Itoa(int(id)) }

// planMachines gives each External a machine. The state has its nodes, Pods and Services
// already, and they keep their addresses. So does a machine of before, when a second claims its address.
func (s *state) planMachines(model *policy.Model, before map[string]machine) error {
	externals := map[string]*policy.External{}
	for x := range model.AllExternals {
		externals[x.String()] = x
	}
	if room := bridgePorts - len(s.Nodes); len(externals) > room {
		return fmt.Errorf("the files have %d ExternalWorkloads and remote Pods, and this lab has room for %d: leave some out", len(externals), room)
	}
	holder := map[netip.Addr]string{}
	for name, x := range externals {
		for _, addr := range before[name].Addresses {
			if slices.Contains(x.Addresses, addr) {
				holder[addr] = name
			}
		}
	}
	taken := s.clusterAddresses()
	s.Machines = map[string]machine{}
	for _, name := range slices.Sorted(maps.Keys(externals)) {
		m := machine{ID: before[name].ID}
		if m.ID == 0 {
			s.LastMachine++
			m.ID = s.LastMachine
		}
		for _, addr := range externals[name].Addresses {
			if err := usable(externals[name].Ref(), addr, nil); err != nil {
				return err
			}
			if other, held := holder[addr]; !taken[addr] && (!held || other == name) {
				holder[addr], m.Addresses = name, append(m.Addresses, addr)
			}
		}
		s.Machines[name] = m
	}
	return nil
}

// clusterAddresses returns the addresses of the nodes, the Pods, the Services and the outside host.
func (s *state) clusterAddresses() map[netip.Addr]bool {
	addresses := slices.Clone(s.ServiceAddresses)
	for _, n := range s.Nodes {
		addresses = append(addresses, s.addresses(n)...)
	}
	for _, p := range s.Pods {
		addresses = append(addresses, s.routed(p)...)
	}
	taken := map[netip.Addr]bool{OutsideAddress(): s.HasOutside}
	for _, addr := range addresses {
		taken[addr] = true
	}
	return taken
}

// configureMachine gives the machine of the current namespace exactly the addresses and routes that the state asks for.
func (s *state) configureMachine(ctx context.Context, m machine) error {
	link, err := netlink.LinkByName(Interface)
	if err != nil {
		return fmt.Errorf("find %s: %w", Interface, err)
	}
	var wanted []netip.Prefix
	for _, addr := range m.Addresses {
		wanted = append(wanted, host(addr))
	}
	if policy.IPv6.First(m.Addresses).IsValid() {
		const aboveNodes = 1 << 23
		wanted = append(wanted, linkLocal(aboveNodes+int(m.ID)))
	}
	if err := addAddresses(ctx, link, wanted...); err != nil {
		return err
	}
	existing, err := dump(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
	if err != nil {
		return fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range existing {
		if !slices.ContainsFunc(wanted, func(p netip.Prefix) bool { return a.IP.Equal(p.Addr().AsSlice()) }) {
			if err := netlink.AddrDel(link, &a); err != nil {
				return fmt.Errorf("delete address %s: %w", a.IP, err)
			}
		}
	}
	return errors.Join(s.forgetMachines(link), setRoutes(s.routesFrom(node{}, m.Addresses)))
}

// forgetMachines makes a link look for the machines anew, since an address may have passed from one to another.
func (s *state) forgetMachines(link netlink.Link) error {
	for _, m := range s.Machines {
		for _, addr := range m.Addresses {
			err := netlink.NeighDel(&netlink.Neigh{LinkIndex: link.Attrs().Index, IP: addr.AsSlice()})
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return fmt.Errorf("forget the neighbour %s: %w", addr, err)
			}
		}
	}
	return nil
}
