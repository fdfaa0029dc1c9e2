package reach

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// classifier tells which Pods no rule of a model can tell apart. One of them can
// then be judged for all, so that replicas cost nothing.
type classifier struct {
	model *policy.Model
	// prefixes numbers the rules' CIDRs, and lengths lists how long they are.
	prefixes map[netip.Prefix]int
	lengths  []int
	// selectors has those of peers and of subjects.
	selectors *policy.SelectorIndex
	nodeAddrs map[netip.Addr]bool
}

func newClassifier(m *policy.Model) classifier {
	c := classifier{model: m, prefixes: map[netip.Prefix]int{}, nodeAddrs: map[netip.Addr]bool{}}
	selectors := map[string]*policy.PodSelector{}
	add := func(s *policy.PodSelector) { selectors[s.Key()] = s }
	for _, object := range m.PolicyObjects() {
		switch o := object.(type) {
		case *policy.NetworkPolicy:
			add(&policy.PodSelector{Namespace: o.Namespace, Pods: o.Selector})
		case *policy.ClusterPolicy:
			// A subject that needs the labels of an unknown Namespace fails closed, as a Deny does.
			subject := *o.Subject
			subject.Denies = true
			add(&subject)
		case *policy.AccessPolicy:
			for _, statement := range o.Statements {
				for _, resource := range statement.Resources {
					add(resource)
				}
			}
		case *policy.Node:
			for _, addr := range slices.Concat(o.Addresses, o.StatusAddresses) {
				c.nodeAddrs[addr] = true
			}
		}
		both, _ := policy.RulesOf(object)
		for _, rule := range slices.Concat(both[policy.Ingress].List, both[policy.Egress].List) {
			for _, peer := range rule.Peers {
				if peer.Selector != nil {
					add(peer.Selector)
				} else if peer.CIDR.IsValid() {
					c.addPrefixes(append(slices.Clip(peer.Except), peer.CIDR))
				}
			}
		}
	}
	c.selectors = m.NewSelectorIndex(slices.Collect(maps.Values(selectors)))
	return c
}

func (c *classifier) addPrefixes(prefixes []netip.Prefix) {
	for _, prefix := range prefixes {
		if _, known := c.prefixes[prefix]; !known {
			c.prefixes[prefix] = len(c.prefixes)
		}
		if !slices.Contains(c.lengths, prefix.Bits()) {
			c.lengths = append(c.lengths, prefix.Bits())
		}
	}
}

// singular reports whether a Pod has no address, or one that means something else as well.
func (c classifier) singular(pod *policy.Pod) bool {
	m := c.model
	return len(pod.Addresses) == 0 || slices.ContainsFunc(pod.Addresses, func(addr netip.Addr) bool {
		return !addr.IsUnspecified() && (m.PodAt(m.VpcOf(pod), addr) != pod || c.nodeAddrs[addr] || len(m.ServicesAt(addr)) > 0)
	})
}

// class is everything about a Pod that the evaluator reads, as either end.
func (c classifier) class(pod *policy.Pod) string {
	if c.singular(pod) {
		return string(pod.Name)
	}
	m, key := c.model, make([]byte, 0, 128)
	key = strconv.AppendBool(strconv.AppendBool(key, m.TenantAudit(pod) != nil), m.NodeAudit(pod) != nil)
	if subnet := m.SubnetOf(pod); subnet != nil || pod.Subnet != "" || pod.Groups != nil || pod.Unfit != nil {
		key = fmt.Appendf(key, " %q %p %q %v", pod.Subnet, subnet, pod.Groups, pod.Unfit)
	}
	if inOverlay(m, pod) {
		key = fmt.Append(key, pod.ProbePorts)
	}
	if namespace := pod.Name.Namespace(); len(m.ClusterPolicies) > 0 && m.Namespaces[namespace] == nil {
		key = fmt.Appendf(key, " awaits %q", namespace)
	}
	if pod.HasIPv6() {
		fate, unjudged := ipv6Fate(m, pod)
		key = fmt.Append(key, "ipv6", len(pod.Addresses), fate, unjudged)
	}
	for _, addr := range pod.Addresses {
		key = c.appendPrefixes(key, addr)
	}
	if leased := pod.Leased(); leased.IsValid() {
		key = c.appendPrefixes(append(key, 'l'), leased)
	}
	return string(c.appendIdentity(key, pod.Identity()))
}

// appendIdentity adds to a class a peer's named ports, and the numbers of the selectors that match it.
func (c classifier) appendIdentity(key []byte, peer policy.Identity) []byte {
	for _, port := range peer.Ports {
		key = strconv.AppendInt(strconv.AppendQuote(key, port.Name), int64(port.Protocol)<<16|int64(port.Port), 10)
	}
	for _, number := range c.selectors.Selecting(peer) {
		key = strconv.AppendInt(append(key, 's'), int64(number), 10)
	}
	return key
}

// appendAddress adds to a class all that the evaluator reads of an address that is no Pod's, node's or Service's.
func (c classifier) appendAddress(key []byte, addr netip.Addr) []byte {
	key = c.appendPrefixes(strconv.AppendBool(append(key, '@'), addr.Is4()), addr)
	if x := c.model.ExternalAt(addr); x != nil {
		return c.appendIdentity(append(key, 'x'), x.Identity())
	}
	for _, x := range c.model.Contenders(addr) {
		key = c.appendIdentity(append(key, 'c'), x.Identity())
	}
	return strconv.AppendBool(key, c.model.AwaitsPod(addr))
}

// appendPrefixes adds to a class the numbers of the CIDRs that hold an address.
func (c classifier) appendPrefixes(key []byte, addr netip.Addr) []byte {
	for _, length := range c.lengths {
		if number, named := c.prefixes[netip.PrefixFrom(addr, length).Masked()]; named {
			key = strconv.AppendInt(append(key, 'p'), int64(number), 10)
		}
	}
	return key
}
