package policy

import (
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
)

// checkExternals warns of the addresses that are in conflict, and of the cluster label where it has no effect.
func (c *checker) checkExternals() {
	local := func(object Object, set labels.Set) {
		if set.Has(v1alpha1.LabelCluster) {
			c.addf(CodeClusterLabel, object.Ref(), PartLabels, nil, "a selector that asks for %s matches only remote Pods, so the label admits nothing here", v1alpha1.LabelCluster)
		}
	}
	for x := range c.AllExternals {
		for _, addr := range x.Addresses {
			if conflict := c.DescribeConflict(x, addr); conflict != "" {
				c.addf(CodeAddressInUse, x.Ref(), PartAddresses, nil, "%s", conflict)
			}
		}
		if x.Remote == nil {
			local(x, x.Labels)
		}
	}
	for _, pod := range c.Pods {
		local(pod, pod.Labels)
	}
	for _, namespace := range c.Namespaces {
		local(namespace, namespace.Labels)
	}
}

// checkClusterLabel warns of a peer that names an unknown cluster, or only rules clusters out.
// Files without a RemoteCluster say nothing of which there are.
func (c *checker) checkClusterLabel(owner Ref, dir Direction, rule *Rule, s *PodSelector) {
	requirements, _ := s.Pods.Requirements()
	if s.Namespaces != nil {
		more, _ := s.Namespaces.Requirements()
		requirements = slices.Concat(requirements, more)
	}
	for _, r := range requirements {
		switch {
		case r.Key() != v1alpha1.LabelCluster || r.Operator() == selection.DoesNotExist:
		case !s.NamesCluster():
			c.addf(CodeClusterLabel, owner, dir.part(), rule, "%s alone matches no remote Pod: also ask that the label exists", r.String())
		case len(c.RemoteClusters) > 0:
			for _, name := range r.ValuesUnsorted() {
				if c.RemoteClusters[name] == nil {
					c.addf(CodeClusterLabel, owner, dir.part(), rule, "RemoteCluster %s does not exist%s", name, hint(name, c.RemoteClusters))
				}
			}
		}
	}
}

// externalIndex finds the Externals that a PodSelector matches.
type externalIndex struct {
	model *Model
	// machines and remote have each External within its namespace, and again under "".
	machines, remote LabelIndex[*External]
	// byPort goes by the names of their ports.
	byPort map[string][]*External
}

func newExternalIndex(m *Model) *externalIndex {
	index := &externalIndex{model: m, byPort: map[string][]*External{}}
	for x := range m.AllExternals {
		filed := &index.machines
		if x.Remote != nil {
			filed = &index.remote
		}
		filed.Add(x.Namespace, x.Labels, x)
		filed.Add("", x.Labels, x)
		for _, port := range x.Ports {
			index.byPort[port.Name] = append(index.byPort[port.Name], x)
		}
	}
	return index
}

// selectsAny reports whether a selector matches some External.
func (index *externalIndex) selectsAny(s *PodSelector) bool {
	filed, scopes := &index.machines, []label{{value: s.Namespace}}
	if s.NamesCluster() {
		filed = &index.remote
	}
	if s.Namespaces != nil {
		if named := required("", s.Namespaces)[0]; named[0].key == NamespaceNameLabel {
			scopes = named
		}
	}
	for _, scope := range scopes {
		for x := range filed.Matching(scope.value, s.Pods) {
			if index.model.Selects(s, x.Identity()) {
				return true
			}
		}
	}
	return false
}

// mayAdmit is selectsAny, but gives the benefit of the doubt to a selector of remote Pods
// where the model has none: files seldom hold them, since the controller writes them.
func (index *externalIndex) mayAdmit(s *PodSelector) bool {
	return s.NamesCluster() && index.remote.filed == nil || index.selectsAny(s)
}

// hasPort reports whether an External among a rule's peers has a named port.
func (index *externalIndex) hasPort(rule *Rule, port Port) bool {
	unknown := func(p Peer) bool { return p.Selector != nil && p.Selector.NamesCluster() && index.remote.filed == nil }
	return slices.ContainsFunc(rule.Peers, unknown) || slices.ContainsFunc(index.byPort[port.Name], func(x *External) bool {
		return port.among(x.Ports) && slices.ContainsFunc(x.Addresses, func(addr netip.Addr) bool {
			return rule.matchesPeer(&resolved{Query: Query{Peer: addr}, model: index.model, peer: x.Identity(), identified: true})
		})
	})
}
