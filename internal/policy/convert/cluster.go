package convert

import (
	"fmt"
	"slices"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/network-policy-api/apis/v1beta1"

	"github.com/juneau-top/juneau-top/internal/policy"
)

// The limits of the CRDs.
const (
	maxPriority = 1000
	maxRuleName = 100
	// maxClusterItems bounds each list of a ClusterNetworkPolicy, and the networks of any peer.
	maxClusterItems = 25
)

// ClusterNetworkPolicy converts a ClusterNetworkPolicy. One of v1alpha2 decodes into the same type.
//
// The result can be enforced even with errors, since the CRD lets some faults through, such as a bad
// selector. A rule that cannot be read fails closed as the API prescribes, and Unenforced says so. A
// subject that cannot be read denies the directions that have rules. A passed limit changes nothing.
func ClusterNetworkPolicy(in *v1beta1.ClusterNetworkPolicy) (*policy.ClusterPolicy, Report) {
	c := newCluster(policy.KindClusterNetworkPolicy, &in.ObjectMeta, "Accept", maxClusterItems)
	switch in.Spec.Tier {
	case v1beta1.AdminTier:
	case v1beta1.BaselineTier:
		c.out.Tier = policy.LayerBaseline
	default:
		c.errorf(spec("tier"), "unknown tier %q: use Admin or Baseline", in.Spec.Tier)
		c.fault = "its tier cannot be read"
	}
	c.priority(in.Spec.Priority)
	c.subject(in.Spec.Subject.Namespaces, in.Spec.Subject.Pods)
	for _, rule := range in.Spec.Ingress {
		peers := each(rule.From, func(p v1beta1.ClusterNetworkPolicyIngressPeer) clusterPeer {
			return clusterPeer{Namespaces: p.Namespaces, Pods: p.Pods}
		})
		c.rule(policy.Ingress, clusterRule{rule.Name, string(rule.Action), peers, "protocols", each(rule.Protocols, c.protocolItem)})
	}
	for _, rule := range in.Spec.Egress {
		c.rule(policy.Egress, clusterRule{rule.Name, string(rule.Action), rule.To, "protocols", each(rule.Protocols, c.protocolItem)})
	}
	return c.finish()
}

// clusterPeer has the fields of every peer of the three kinds.
type clusterPeer = v1beta1.ClusterNetworkPolicyEgressPeer

// clusterRule is a rule of any of the three kinds.
type clusterRule struct {
	name, action string
	peers        []clusterPeer
	portsField   string
	// ports is nil if the field is omitted.
	ports []clusterPort
}

// clusterPort reads an item of a rule's ports, and returns it with its text.
// It returns the zero Port for an item that has no known field.
type clusterPort func(at *field.Path) (policy.Port, string)

// cluster builds a policy of any of the three kinds.
type cluster struct {
	Report
	out *policy.ClusterPolicy
	// accept is the kind's word for the action that allows, and maxItems bounds its lists.
	accept   string
	maxItems int
	// written counts the rules by direction, with those that are left out.
	written [2]int
	// fault says why none of the rules can be applied.
	fault string
}

func newCluster(kind policy.Kind, meta *metav1.ObjectMeta, accept string, maxItems int) *cluster {
	out := &policy.ClusterPolicy{Kind: kind, Name: meta.Name, Tier: policy.LayerAdmin, Audit: policy.HasAuditLabel(meta.Labels)}
	c := &cluster{out: out, accept: accept, maxItems: maxItems}
	c.metadata(meta)
	return c
}

func (c *cluster) finish() (*policy.ClusterPolicy, Report) {
	for _, dir := range policy.Directions() {
		c.atMost(spec(dir.String()), c.written[dir], c.maxItems)
		rules := &c.out.Rules[dir]
		if rules.Stated = len(rules.List) > 0; rules.Stated {
			rules.Fault = c.fault
		}
	}
	return c.out, c.Report
}

func (c *cluster) atMost(at *field.Path, items, limit int) {
	if items > limit {
		c.errorf(at, "has %d items, and the API allows %d", items, limit)
	}
}

func (c *cluster) priority(priority int32) {
	if priority < 0 || priority > maxPriority {
		c.errorf(spec("priority"), "%d is outside 0 to %d", priority, maxPriority)
	}
	c.out.Priority = max(0, int(priority))
}

func (c *cluster) subject(namespaces *metav1.LabelSelector, pods *v1beta1.NamespacedPod) {
	before := len(c.Errors)
	if (namespaces == nil) == (pods == nil) {
		c.errorf(spec("subject"), "needs exactly one of namespaces and pods: write namespaces: {} for every Pod")
	}
	if c.out.Subject = c.podSelector(spec("subject"), namespaces, pods); len(c.Errors) > before {
		c.fault = "its subject cannot be read"
	}
}

// podSelector selects every Pod if it is given nothing.
func (c *cluster) podSelector(at *field.Path, namespaces *metav1.LabelSelector, pods *v1beta1.NamespacedPod) *policy.PodSelector {
	out := &policy.PodSelector{Namespaces: labels.NewSelector(), Pods: labels.NewSelector()}
	switch {
	case namespaces != nil:
		out.Namespaces = c.selector(at.Child("namespaces"), namespaces)
	case pods != nil:
		out.Namespaces = c.selector(at.Child("pods", "namespaceSelector"), &pods.NamespaceSelector)
		out.Pods = c.selector(at.Child("pods", "podSelector"), &pods.PodSelector)
	}
	return out
}

// rule appends a rule, or what it fails closed to.
func (c *cluster) rule(dir policy.Direction, in clusterRule) {
	out := policy.Rule{Number: c.written[dir], Name: in.name}
	at := spec(dir.String()).Index(out.Number)
	c.written[dir]++
	if utf8.RuneCountInString(in.name) > maxRuleName {
		c.errorf(at.Child("name"), "is longer than %d characters", maxRuleName)
	}
	c.atMost(at.Child(peersField(dir)), len(in.peers), c.maxItems)
	c.atMost(at.Child(in.portsField), len(in.ports), c.maxItems)
	for i, peer := range in.peers {
		c.atMost(at.Child(peersField(dir)).Index(i).Child("networks"), len(peer.Networks), maxClusterItems)
	}

	before := len(c.Errors)
	out.Action = c.action(at.Child("action"), in.action)
	unenforced := c.peers(at.Child(peersField(dir)), in.peers, &out)
	portsText, known := c.ports(at.Child(in.portsField), in.ports, &out)
	switch {
	case len(c.Errors) > before:
		unenforced = "cannot be read (" + c.Errors[before].String() + ")"
	case !known:
		unenforced = "has an item in " + in.portsField + " with no field that this release knows"
	}
	var text flowMap
	text.add("action", flowString(in.action))
	text.add(peersField(dir), flowList(in.peers, clusterPeerText))
	text.add(in.portsField, portsText)
	out.Text = text.String()

	if unenforced != "" {
		effect := "matches no traffic"
		if out.Action != policy.Allow {
			effect, out.Action, out.Peers, out.Ports = "denies all traffic", policy.Deny, nil, nil
		}
		c.out.Unenforced = append(c.out.Unenforced, fmt.Sprintf("%s rule %d %s, so the rule %s", dir, out.Number, unenforced, effect))
		if len(c.Errors) == before {
			c.noticef(at, "%s, so the rule %s", unenforced, effect)
		}
		if out.Action == policy.Allow {
			return
		}
	}
	c.out.Rules[dir].List = append(c.out.Rules[dir].List, out)
}

func (c *cluster) action(at *field.Path, action string) policy.Action {
	passes := c.out.Kind != policy.KindBaselineAdminNetworkPolicy
	switch {
	case action == c.accept:
		return policy.Allow
	case action == "Deny":
	case action == "Pass" && passes:
		return policy.Pass
	case passes:
		c.errorf(at, "unknown action %q: use %s, Deny or Pass", action, c.accept)
	default:
		c.errorf(at, "unknown action %q: use %s or Deny", action, c.accept)
	}
	return policy.Deny
}

// peers fills in a rule's peers, and says why the rule must fail closed, if it must.
func (c *cluster) peers(at *field.Path, in []clusterPeer, out *policy.Rule) (unenforced string) {
	if len(in) == 0 {
		c.errorf(at, "needs at least one peer: write namespaces: {} for every Pod")
	}
	for i, peer := range in {
		at := at.Index(i)
		switch {
		case !c.atMostOne(at, peer.Namespaces != nil, peer.Pods != nil, peer.Nodes != nil, peer.Networks != nil, peer.DomainNames != nil):
		case peer.Namespaces != nil || peer.Pods != nil:
			selector := c.podSelector(at, peer.Namespaces, peer.Pods)
			selector.Denies = out.Action == policy.Deny
			out.Peers = append(out.Peers, policy.Peer{Selector: selector})
		case peer.Nodes != nil:
			out.Peers = append(out.Peers, policy.Peer{Nodes: c.selector(at.Child("nodes"), peer.Nodes)})
		case peer.Networks != nil:
			out.Peers = append(out.Peers, c.networks(at.Child("networks"), peer.Networks)...)
		case peer.DomainNames != nil:
			unenforced = "has domainNames, which are not enforced"
		default:
			unenforced = "has a peer with no field that this release knows"
		}
	}
	return unenforced
}

// atMostOne takes, for each field of an item, whether it is set.
func (c *cluster) atMostOne(at *field.Path, fields ...bool) bool {
	set := 0
	for _, isSet := range fields {
		if isSet {
			set++
		}
	}
	if set > 1 {
		c.errorf(at, "has %d fields, and may have one: give each its own list item", set)
	}
	return set <= 1
}

func (c *cluster) networks(at *field.Path, in []v1beta1.CIDR) []policy.Peer {
	if len(in) == 0 {
		c.errorf(at, "needs at least one CIDR")
	}
	peers := make([]policy.Peer, len(in))
	for i, text := range in {
		peers[i].CIDR = c.blockCIDR(at.Index(i), string(text))
	}
	return peers
}

// ports fills in a rule's ports after its peers. It returns their text, and whether every item has a known field.
func (c *cluster) ports(at *field.Path, in []clusterPort, out *policy.Rule) (text string, known bool) {
	if in != nil && len(in) == 0 {
		c.errorf(at, "needs at least one item: remove the key for all traffic")
	}
	texts, known := make([]string, len(in)), true
	for i, read := range in {
		var port policy.Port
		port, texts[i] = read(at.Index(i))
		known = known && port != policy.Port{}
		if port.Name != "" && slices.ContainsFunc(out.Peers, func(p policy.Peer) bool { return p.Selector == nil }) {
			c.noticef(at.Index(i), "only Pods name their ports, and the experimental CRD refuses a named port beside networks or nodes")
		}
		out.Ports = append(out.Ports, port)
	}
	return flowList(texts, func(text string) string { return text }), known
}

func (c *cluster) protocolItem(in v1beta1.ClusterNetworkPolicyProtocol) clusterPort {
	return func(at *field.Path) (policy.Port, string) {
		switch {
		case !c.atMostOne(at, in.TCP != nil, in.UDP != nil, in.SCTP != nil, in.DestinationNamedPort != ""):
		case in.TCP != nil:
			return c.destinationPort(at, policy.TCP, in.TCP.DestinationPort)
		case in.UDP != nil:
			return c.destinationPort(at, policy.UDP, in.UDP.DestinationPort)
		case in.SCTP != nil:
			return c.destinationPort(at, policy.SCTP, in.SCTP.DestinationPort)
		case in.DestinationNamedPort != "":
			return policy.Port{Name: in.DestinationNamedPort}, "{destinationNamedPort: " + flowString(in.DestinationNamedPort) + "}"
		}
		return policy.Port{}, "{}"
	}
}

func (c *cluster) destinationPort(item *field.Path, protocol policy.Protocol, in *v1beta1.Port) (policy.Port, string) {
	out, at := policy.Port{Protocol: protocol}, item.Child(protocol.String(), "destinationPort")
	switch {
	case in == nil || (in.Number == 0) == (in.Range == nil):
		c.errorf(at, "needs either a number from 1 to 65535 or a range")
		return out, fmt.Sprintf("{%s: {}}", protocol)
	case in.Range == nil:
		out.From = c.port(at.Child("number"), in.Number)
		out.To = out.From
		return out, fmt.Sprintf("{%s: {destinationPort: {number: %d}}}", protocol, in.Number)
	}
	if out.From, out.To = c.portRange(at.Child("range"), in.Range.Start, in.Range.End); out.From == out.To && out.To != 0 {
		c.errorf(at.Child("range", "end"), "must be above start: write number: %d for one port", out.To)
	}
	return out, fmt.Sprintf("{%s: {destinationPort: {range: {start: %d, end: %d}}}}", protocol, in.Range.Start, in.Range.End)
}

func (c *cluster) portRange(at *field.Path, start, end int32) (from, to uint16) {
	from, to = c.port(at.Child("start"), start), c.port(at.Child("end"), end)
	if to != 0 && to < from {
		c.errorf(at.Child("end"), "%d is below start %d", to, from)
	}
	return from, to
}

func clusterPeerText(peer clusterPeer) string {
	var text flowMap
	text.add("namespaces", selectorText(peer.Namespaces))
	if peer.Pods != nil {
		var inner flowMap
		inner.add("namespaceSelector", selectorText(&peer.Pods.NamespaceSelector))
		inner.add("podSelector", selectorText(&peer.Pods.PodSelector))
		text.add("pods", inner.String())
	}
	text.add("nodes", selectorText(peer.Nodes))
	text.add("networks", flowList(peer.Networks, func(cidr v1beta1.CIDR) string { return cidrText(string(cidr)) }))
	text.add("domainNames", flowList(peer.DomainNames, func(name v1beta1.DomainName) string { return flowValue(string(name)) }))
	return text.String()
}

// each converts the items of a list. It keeps an omitted list apart from an empty one.
func each[In, Out any](in []In, convert func(In) Out) []Out {
	if in == nil {
		return nil
	}
	out := make([]Out, len(in))
	for i, item := range in {
		out[i] = convert(item)
	}
	return out
}
