//go:build linux

package veth

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// sandboxAlias holds the Pod's id, Vpc, address and name. A space and the IPv6 address
	// of a dual-stack Pod follow, which older agents ignore.
	sandboxAlias = "juneau-cni:%08x %d %s %s"
	// maxAlias is IFALIASZ without the terminator. A name that does not fit is cut
	// short, and followed by a space and its digest, which older agents ignore.
	maxAlias = 255
)

// Sandbox is what juneau-cni set a veth up as. It is kept in the veth's alias,
// so it outlasts the agent and goes with the veth.
type Sandbox struct {
	PodID uint32
	Vpc   policy.VpcID
	// Address is the IPv4 one, if there is one. Second is then the IPv6 one, if any.
	Address, Second netip.Addr
}

// SetAddresses takes the first address of each family.
func (s *Sandbox) SetAddresses(addrs []netip.Addr) {
	s.Address, s.Second = policy.Family(0).First(addrs), netip.Addr{}
	if s.Address.Is4() {
		s.Second = policy.IPv6.First(addrs)
	}
}

// Addresses returns one address of each family that the sandbox is known to have.
func (s Sandbox) Addresses() []netip.Addr {
	if s.Second.IsValid() {
		return []netip.Addr{s.Address, s.Second}
	}
	return []netip.Addr{s.Address}
}

// Mark records a sandbox on the veth of that index.
func Mark(index int, pod policy.PodName, s Sandbox) error {
	link, err := netlink.LinkByIndex(index)
	if err != nil {
		return fmt.Errorf("find interface %d: %w", index, err)
	}
	if !leadsOut(link) {
		return fmt.Errorf("%s is not a veth into another network namespace, so the hooks would not see the Pod's traffic", link.Attrs().Name)
	}
	if err := netlink.LinkSetAlias(link, s.alias(pod)); err != nil {
		return fmt.Errorf("mark %s: %w", link.Attrs().Name, err)
	}
	return nil
}

func (s Sandbox) alias(pod policy.PodName) string {
	alias := fmt.Sprintf(sandboxAlias, s.PodID, s.Vpc, s.Address, pod)
	// Beside a very long name there is no room for it, and the Pod's status has to tell.
	if both := alias + " " + s.Second.String(); s.Second.IsValid() && len(both) < maxAlias {
		return both
	}
	if len(alias) < maxAlias {
		return alias
	}
	sum := sha256.Sum256([]byte(pod))
	digest := fmt.Sprintf(" %x", sum[:16])
	return alias[:maxAlias-len(digest)] + digest
}

// Marked reports whether the link's alias is what Mark writes for these arguments.
func (l Link) Marked(pod policy.PodName, s Sandbox) bool { return l.alias == s.alias(pod) }

// Names reports whether the link's alias names the Pod.
func (l Link) Names(pod *policy.Pod) bool {
	if len(l.alias) < maxAlias || l.Sandbox.PodID == 0 {
		return l.Pod == pod.Name
	}
	// Older agents cut a name without adding its digest. The address then has to decide.
	return l.Marked(pod.Name, l.Sandbox) ||
		strings.HasPrefix(fmt.Sprintf(sandboxAlias, l.Sandbox.PodID, l.Sandbox.Vpc, pod.IPv4(), pod.Name), l.alias)
}

func parseSandbox(alias string) (pod policy.PodName, s Sandbox, ok bool) {
	var addr string
	_, err := fmt.Sscanf(alias, sandboxAlias, &s.PodID, &s.Vpc, &addr, &pod)
	if err == nil {
		s.Address, err = netip.ParseAddr(addr)
	}
	if err != nil {
		return "", Sandbox{}, false
	}
	// The last word may also be the name or its digest, and neither reads as an address.
	s.Second, _ = netip.ParseAddr(alias[strings.LastIndexByte(alias, ' ')+1:])
	return pod, s, true
}

// MTU returns the MTU of the interface with this address.
func MTU(addr netip.Addr) (int, error) {
	all, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil {
		return 0, fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range all {
		if a.IP.Equal(addr.AsSlice()) {
			link, err := netlink.LinkByIndex(a.LinkIndex)
			if err != nil {
				return 0, fmt.Errorf("find the interface of %s: %w", addr, err)
			}
			return link.Attrs().MTU, nil
		}
	}
	return 0, fmt.Errorf("no interface has the Node's address, %s", addr)
}
