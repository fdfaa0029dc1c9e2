package reach

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// maxListed is how many Externals that fare alike get a path each. More of them share one.
const maxListed = 8

// externalKind is a set of Externals that no rule or route of either model tells apart.
type externalKind struct {
	// addrs are those of the first, at most one of each family.
	addrs []netip.Addr
	// ports are the named ports that they had or get.
	ports []policy.NamedPort
	// edited is set if rules that stay as they are may see them differently. peer is as for a [kind].
	edited bool
	peer   [2]bool
	// names is sorted.
	names []string
}

// externalKinds groups the Externals that own an address before the change or after it. Where one
// has none, the other model judges the bare address. If its addresses of one family differ in class, each is an end of its own.
func (c *comparison) externalKinds(was, is classifier, peerRules [2][]policy.Rule) (kinds []*externalKind) {
	byClass, owners := map[string]*externalKind{}, c.externalOwners()
	if len(owners) == 0 {
		return nil
	}
	exits := c.exitClassifier()
	class := func(addr netip.Addr) string {
		key := is.appendAddress(was.appendAddress(nil, addr), addr)
		return string(strconv.AppendBool(exits.appendPrefixes(append(key, '>'), addr), c.editedAt(addr)))
	}
	add := func(name, class string, addrs ...netip.Addr) {
		if byClass[class] == nil {
			byClass[class] = c.newExternalKind(addrs, peerRules)
			kinds = append(kinds, byClass[class])
		}
		byClass[class].names = append(byClass[class].names, name)
	}
	for _, name := range slices.Sorted(maps.Keys(owners)) {
		addrs := slices.Compact(slices.SortedFunc(slices.Values(owners[name]), netip.Addr.Compare))
		firsts := slices.CompactFunc(slices.Clone(addrs), func(a, b netip.Addr) bool { return a.Is4() == b.Is4() })
		if classes := slices.Compact(text.Names(addrs, class)); len(classes) == len(firsts) {
			add(name, strings.Join(classes, ""), firsts...)
			continue
		}
		for _, addr := range addrs {
			add(fmt.Sprintf("%s at %s", name, addr), class(addr), addr)
		}
	}
	return kinds
}

// exitClassifier knows the prefixes at which the way out of an overlay Vpc changes, in either model.
func (c *comparison) exitClassifier() classifier {
	exits := classifier{prefixes: map[netip.Prefix]int{}}
	for _, m := range []*policy.Model{c.before, c.after} {
		for _, subnet := range m.Subnets {
			if subnet.Vpc == policy.DefaultVpc {
				continue
			}
			for prefix := range m.Exits(subnet) {
				exits.addPrefixes([]netip.Prefix{prefix})
			}
		}
	}
	return exits
}

// externalOwners lists each address under the name of the External that owns it after the change, or else before it,
// or else under each contender's. It leaves out those that a Pod, a node or a Service has in either model.
func (c *comparison) externalOwners() map[string][]netip.Addr {
	owners := map[string][]netip.Addr{}
	models := []*policy.Model{c.before, c.after}
	for _, m := range models {
		for x := range m.AllExternals {
			for _, addr := range x.Addresses {
				taken := func(m *policy.Model) bool {
					end := endAt(m, m.Vpcs[policy.DefaultVpc], addr)
					return end.owned() && end.External == nil
				}
				owner := cmp.Or(c.after.ExternalAt(addr), c.before.ExternalAt(addr))
				if (owner == x || owner == nil && m.Contenders(addr) != nil) && !slices.ContainsFunc(models, taken) {
					owners[x.String()] = append(owners[x.String()], addr)
				}
			}
		}
	}
	return owners
}

// editedAt reports whether the change alters which External owns an address, or its labels, ports or Namespace.
func (c *comparison) editedAt(addr netip.Addr) bool {
	old, x := c.before.ExternalAt(addr), c.after.ExternalAt(addr)
	return old == nil || x == nil || old.Ref() != x.Ref() || c.edited[x.Ref()] || c.edited[policy.Ref{Kind: policy.KindNamespace, Name: x.Namespace}]
}

func (c *comparison) newExternalKind(addrs []netip.Addr, peerRules [2][]policy.Rule) *externalKind {
	k := &externalKind{addrs: addrs, edited: slices.ContainsFunc(addrs, c.editedAt)}
	for _, addr := range addrs {
		for _, x := range slices.Concat(c.before.ExternalsAt(addr), c.after.ExternalsAt(addr)) {
			k.ports = append(k.ports, x.Ports...)
			for dir, rules := range peerRules {
				k.peer[dir] = k.peer[dir] || slices.ContainsFunc(rules, func(rule policy.Rule) bool { return c.mayMatch(rule, x.Identity(), addrs) })
			}
		}
	}
	return k
}

// compareExternals judges the flows between Pods and Externals that the change can alter.
func (c *comparison) compareExternals(kinds []*kind, externals []*externalKind) {
	for _, dir := range policy.Directions() {
		those := func(keep func(*externalKind) bool) []*externalKind {
			return slices.DeleteFunc(slices.Clone(externals), func(x *externalKind) bool { return !keep(x) })
		}
		peers := [...][]*externalKind{
			untouched: those(func(x *externalKind) bool { return x.edited }),
			byPeer:    those(func(x *externalKind) bool { return x.edited || x.peer[dir] }),
			wholly:    externals,
		}
		for _, k := range kinds {
			if c.rerouted(k) {
				c.comparePeers(k, dir, externals)
			} else if len(peers[k.touch]) > 0 {
				c.comparePeers(k, dir, peers[k.touch])
			}
		}
	}
}

// comparePeers judges one direction of some Pods with Externals, and joins those that fare alike.
func (c *comparison) comparePeers(k *kind, dir policy.Direction, externals []*externalKind) {
	type fate struct {
		changes []change
		kinds   []*externalKind
		count   int
	}
	fates, layers := map[string]*fate{}, k.layers(dir)
	own := newPartition(layers, k.ports())
	for _, x := range externals {
		spans := own
		if dir == policy.Egress && len(x.ports) > 0 {
			spans = newPartition(layers, x.ports)
		}
		changes := spans.compareAt(dir, k.was, k.is, k.shared(x.addrs))
		if !slices.ContainsFunc(changes, change.any) {
			continue
		}
		key := fmt.Sprint(changes)
		if fates[key] == nil {
			fates[key] = &fate{changes: changes}
		}
		f := fates[key]
		f.kinds, f.count = append(f.kinds, x), f.count+len(x.names)
	}
	for _, f := range fates {
		names := []string{andMore(f.kinds[0].names[0], f.count-1)}
		if f.count <= maxListed {
			names = nil
			for _, x := range f.kinds {
				names = append(names, x.names...)
			}
		}
		for _, self := range k.names {
			for _, name := range names {
				c.recordAt(dir, self.name, name, f.changes)
			}
		}
	}
}

// externalFaults lists the addresses that would newly be in conflict, and the new clusters whose Pods are not known.
func (c *comparison) externalFaults() (faults []string) {
	seen, mirrored := map[netip.Addr]bool{}, map[string]bool{}
	for x := range c.after.AllExternals {
		mirrored[x.Cluster()] = true
		for _, addr := range x.Addresses {
			if conflict := why.Conflict(c.after, addr); conflict != "" && !seen[addr] && conflict != why.Conflict(c.before, addr) {
				faults, seen[addr] = append(faults, conflict), true
			}
		}
	}
	for name := range c.after.RemoteClusters {
		if c.before.RemoteClusters[name] == nil && !mirrored[name] {
			faults = append(faults, "the Pods of RemoteCluster "+name+" are not known yet, so their paths are left out")
		}
	}
	return faults
}
