package compile

import (
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// nodeSelection is the addresses of the nodes that a selector matches. It is immutable.
type nodeSelection struct {
	selector labels.Selector
	addrs    []netip.Addr
	digest   uint64
}

// nodeSelections goes by the text of the selectors.
type nodeSelections map[string]*nodeSelection

func (n *nodeSelection) matches(node *policy.Node) bool {
	return node != nil && n.selector.Matches(labels.Set(node.Labels))
}

func selectNodes(m *policy.Model, selector labels.Selector) *nodeSelection {
	n := &nodeSelection{selector: selector}
	for _, node := range m.Nodes {
		if n.matches(node) {
			n.addrs = append(n.addrs, node.StatusAddresses...)
		}
	}
	slices.SortFunc(n.addrs, netip.Addr.Compare)
	var d digest
	for _, addr := range n.addrs {
		d.text(string(addr.AsSlice()))
	}
	n.digest = d.sum()
	return n
}

// ForgetNode has the selectors that match a node looked up again. Call it with
// both versions of a Node that changes.
func (c *Compiler) ForgetNode(node *policy.Node) {
	stale := func(_ string, n *nodeSelection) bool { return n.matches(node) }
	maps.DeleteFunc(c.nodes.current, stale)
	maps.DeleteFunc(c.nodes.previous, stale)
}
