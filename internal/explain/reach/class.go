package reach

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// classifier tells which Pods no rule of a model can tell apart. One of them can
// then be judged for all, so that replicas cost nothing.
type classifier struct {
	model *policy.Model
	// prefixes numbers the rules' CIDRs, and lengths lists how long they are.
	prefixes map[netip.Prefix]int
	lengths  []int
	// selectors has those of peers and of subjects. They are filed by a label that they require of
	// the namespace and by one of the Pod, so that a Pod is tried against few of them.
	selectors map[label]shelf
	// shelves remembers which of them concern a namespace.
	shelves   map[string][]shelf
	nodeAddrs map[netip.Addr]bool
}

// label is a key with its value. The zero label files a selector that requires none.
type label struct{ key, value string }

type shelf map[label][]numberedSelector

type numberedSelector struct {
	*policy.PodSelector
	number int
}

func newClassifier(m *policy.Model) classifier {
	c := classifier{model: m, prefixes: map[netip.Prefix]int{}, selectors: map[label]shelf{}, shelves: map[string][]shelf{}, nodeAddrs: map[netip.Addr]bool{}}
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
	for number, s := range slices.Collect(maps.Values(selectors)) {
		ofNamespace, ofPod := label{policy.NamespaceNameLabel, s.Namespace}, required(s.Pods)
		if s.Namespaces != nil {
			ofNamespace = required(s.Namespaces)
		}
		if c.selectors[ofNamespace] == nil {
			c.selectors[ofNamespace] = shelf{}
		}
		c.selectors[ofNamespace][ofPod] = append(c.selectors[ofNamespace][ofPod], numberedSelector{s, number})
	}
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

// required returns a label without which nothing matches a selector, or the zero label.
func required(selector labels.Selector) label {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if value, exact := selector.RequiresExactMatch(r.Key()); exact {
			return label{r.Key(), value}
		}
	}
	return label{}
}

// shelvesOf returns the selectors that may look into a namespace.
func (c classifier) shelvesOf(name string) []shelf {
	shelves, known := c.shelves[name]
	if known {
		return shelves
	}
	if namespace := c.model.Namespaces[name]; namespace == nil {
		shelves = slices.Collect(maps.Values(c.selectors))
	} else {
		shelves = []shelf{c.selectors[label{}], c.selectors[label{policy.NamespaceNameLabel, name}]}
		for key, value := range namespace.Labels {
			if key != policy.NamespaceNameLabel || value != name {
				shelves = append(shelves, c.selectors[label{key, value}])
			}
		}
	}
	c.shelves[name] = slices.DeleteFunc(shelves, func(s shelf) bool { return s == nil })
	return c.shelves[name]
}

// selecting appends the numbers of the selectors that match a Pod, sorted.
func (c classifier) selecting(numbers []int, pod *policy.Pod) []int {
	identity := pod.Identity()
	try := func(candidates []numberedSelector) {
		for _, s := range candidates {
			if c.model.Selects(s.PodSelector, identity) {
				numbers = append(numbers, s.number)
			}
		}
	}
	for _, shelf := range c.shelvesOf(identity.Namespace) {
		try(shelf[label{}])
		for key, value := range pod.Labels {
			try(shelf[label{key, value}])
		}
	}
	slices.Sort(numbers)
	return numbers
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
	for _, port := range pod.Ports {
		key = strconv.AppendInt(strconv.AppendQuote(key, port.Name), int64(port.Protocol)<<16|int64(port.Port), 10)
	}
	if subnet := m.SubnetOf(pod); subnet != nil || pod.Subnet != "" || pod.Groups != nil || pod.Unfit != nil {
		key = fmt.Appendf(key, " %q %p %q %v", pod.Subnet, subnet, pod.Groups, pod.Unfit)
	}
	if namespace := pod.Name.Namespace(); len(m.ClusterPolicies) > 0 && m.Namespaces[namespace] == nil {
		key = fmt.Appendf(key, " awaits %q", namespace)
	}
	if pod.HasIPv6() {
		fate, unjudged := ipv6Fate(m, pod)
		key = fmt.Append(key, "ipv6", len(pod.Addresses), fate, unjudged)
	}
	for _, addr := range pod.Addresses {
		for _, length := range c.lengths {
			if number, named := c.prefixes[netip.PrefixFrom(addr, length).Masked()]; named {
				key = strconv.AppendInt(append(key, 'p'), int64(number), 10)
			}
		}
	}
	for _, number := range c.selecting(make([]int, 0, 16), pod) {
		key = strconv.AppendInt(append(key, 's'), int64(number), 10)
	}
	return string(key)
}
