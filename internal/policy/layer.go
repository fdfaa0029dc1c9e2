package policy

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"
)

// LayerKind is one of the layers of policy, in the order of evaluation.
type LayerKind uint8

// The layers.
const (
	LayerACL LayerKind = iota
	LayerGroups
	LayerAdmin
	LayerNetworkPolicy
	LayerBaseline
	// LayerCount is the number of layers.
	LayerCount
)

// LayerInfo describes one kind of layer.
type LayerInfo struct {
	Name string
	// Kind is that of the objects which hold the layer's rules. A tier may have older kinds too.
	Kind Kind
	// RuleWord stands before a rule's number.
	RuleWord string
	// Absent is said of a Pod that does not have the layer.
	Absent string

	// collect returns a Pod's layer, with or without the audited objects, if it has one.
	collect func(m *Model, pod *Pod, dir Direction, audited bool) (Layer, bool)
}

// Info returns the layer's row in the table of layers.
func (k LayerKind) Info() LayerInfo {
	return [LayerCount]LayerInfo{
		LayerACL:           {"NetworkACL", KindNetworkACL, "priority", "none attached", (*Model).aclLayer},
		LayerGroups:        {"SecurityGroup", KindSecurityGroup, "rule", "none attached", (*Model).groupLayer},
		LayerAdmin:         {"Admin tier", KindClusterNetworkPolicy, "rule", "none selects the Pod", (*Model).adminLayer},
		LayerNetworkPolicy: {"NetworkPolicy", KindNetworkPolicy, "rule", "none isolates the Pod", (*Model).policyLayer},
		LayerBaseline:      {"Baseline tier", KindClusterNetworkPolicy, "rule", "none selects the Pod", (*Model).baselineLayer},
	}[k]
}

func (k LayerKind) String() string { return k.Info().Name }

// IsTier reports whether the layer is made of cluster policies.
func (k LayerKind) IsTier() bool { return k == LayerAdmin || k == LayerBaseline }

// Tier returns "Admin" or "Baseline", as a manifest spells the tier, and nothing for another layer.
func (k LayerKind) Tier() string {
	return [LayerCount]string{LayerAdmin: "Admin", LayerBaseline: "Baseline"}[k]
}

// Kubernetes reports whether the layer is one of the three that Kubernetes defines. They decide
// together: the first that allows or denies a flow ends it, where the other layers must each allow it.
func (k LayerKind) Kubernetes() bool { return k >= LayerAdmin }

// Layer is what one layer asks of one direction of one Pod. The first matching
// rule of its lists decides, and without one the layer denies, unless it is Open or Defers.
type Layer struct {
	Kind LayerKind
	// Owners are the objects attached to the Pod in this layer.
	Owners []Ref
	Lists  []RuleList
	// Open is set when every owner omits the direction, and that allows.
	Open bool
	// Defers leaves a flow that no rule matches to the next layer.
	Defers bool
	// Fault says why the layer fails closed. It then has no lists.
	Fault string
	// LeftOut are the allow-lists that would take the layer past [MaxRules], or for which the node has no room. They are not among the Owners.
	LeftOut []Ref

	// isolating holds the Owners that are no allow-lists, in a NetworkPolicy layer that isolates.
	isolating []Ref
}

// Deniers returns the Owners that answer for a flow which no rule admits: all but the allow-lists.
func (l *Layer) Deniers() []Ref {
	if l.isolating != nil {
		return l.isolating
	}
	return l.Owners
}

// RuleList is the rules that one object gives one direction.
type RuleList struct {
	Owner Ref
	Rules []Rule
	// Selector picks the Pods of a NetworkPolicy or a statement. It is nil for other owners.
	Selector labels.Selector
}

// Unfit is a layer of a Pod for which its node has no room. It denies everything.
type Unfit struct {
	Direction Direction
	Layer     LayerKind
	Fault     string
	// Lightened is set if it does not deny, since the node has left out what closes nothing: see [Layer.Lightened].
	Lightened bool
}

// Layers returns the layers that are enforced for a Pod, in the order of
// evaluation. Audited objects count as not attached.
func (m *Model) Layers(pod *Pod, dir Direction) []Layer { return m.layers(pod, dir, false) }

// IntendedLayers returns what Layers would if nothing were audited.
func (m *Model) IntendedLayers(pod *Pod, dir Direction) []Layer { return m.layers(pod, dir, true) }

func (m *Model) layers(pod *Pod, dir Direction, audited bool) []Layer {
	if m.VpcOf(pod) == nil {
		subnet := Ref{Kind: KindSubnet, Name: pod.Subnet}
		fault := fmt.Sprintf("Subnet %s does not exist", pod.Subnet)
		if s, ok := m.Subnets[pod.Subnet]; ok {
			fault = fmt.Sprintf("Vpc %s of Subnet %s does not exist", s.Vpc, s.Name)
		}
		return []Layer{{Kind: LayerACL, Owners: []Ref{subnet}, Fault: fault}}
	}
	var layers []Layer
	for kind := range LayerCount {
		layer, attached := kind.Info().collect(m, pod, dir, audited)
		for _, unfit := range pod.Unfit {
			switch {
			case !attached || unfit.Direction != dir || unfit.Layer != kind:
			case unfit.Lightened:
				layer = layer.Lightened()
				attached = len(layer.Owners) > 0
			default:
				layer.Lists, layer.Open, layer.Defers, layer.Fault = nil, false, false, unfit.Fault
			}
		}
		if attached {
			layers = append(layers, layer)
		}
	}
	return layers
}

// RulesIn yields every rule of the layers.
func RulesIn(layers []Layer) iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		for _, layer := range layers {
			for _, list := range layer.Lists {
				for i := range list.Rules {
					if !yield(&list.Rules[i]) {
						return
					}
				}
			}
		}
	}
}

// Policed reports whether layers police their direction, which then drops what
// it cannot judge. A group does so even where it allows everything, and a tier if a rule denies.
func Policed(layers []Layer) bool {
	for rule := range RulesIn(layers) {
		if rule.Action == Deny {
			return true
		}
	}
	return slices.ContainsFunc(layers, func(l Layer) bool { return !l.Open && !l.Defers || l.Kind == LayerGroups })
}

func (m *Model) aclLayer(pod *Pod, dir Direction, audited bool) (Layer, bool) {
	subnet := m.SubnetOf(pod)
	if subnet == nil || subnet.ACL == "" || !audited && m.Audited(Ref{Kind: KindNetworkACL, Name: subnet.ACL}) {
		return Layer{}, false
	}
	ref := Ref{Kind: KindNetworkACL, Name: subnet.ACL}
	layer := Layer{Kind: LayerACL, Owners: []Ref{ref}}
	switch acl, ok := m.ACLs[subnet.ACL]; {
	case !ok:
		layer.Fault = fmt.Sprintf("NetworkACL %s of Subnet %s does not exist", ref.Name, subnet.Name)
	case acl.Vpc != subnet.Vpc:
		layer.Fault = fmt.Sprintf("NetworkACL %s is in Vpc %s, and Subnet %s in Vpc %s", acl.Name, acl.Vpc, subnet.Name, subnet.Vpc)
	case acl.Rules[dir].Fault != "":
		layer.Fault = fmt.Sprintf("NetworkACL %s: %s", acl.Name, acl.Rules[dir].Fault)
	case !acl.Rules[dir].Stated:
		layer.Open = true
	default:
		layer.Lists = []RuleList{{Owner: ref, Rules: acl.Rules[dir].List}}
	}
	return layer, true
}

func (m *Model) groupLayer(pod *Pod, dir Direction, audited bool) (Layer, bool) {
	vpc := m.VpcOf(pod)
	groups := slices.DeleteFunc(slices.Clone(pod.Groups), func(name string) bool {
		return !audited && m.Audited(Ref{Kind: KindSecurityGroup, Name: name})
	})
	if len(groups) > 0 || !vpc.EnforceSecurityGroups {
		return m.groupsLayer(vpc, groups, dir), len(groups) > 0
	}
	fault := fmt.Sprintf("Vpc %s enforces SecurityGroups and the Pod has none", vpc.Name)
	if len(pod.Groups) > 0 {
		fault += " but audited ones"
	}
	return Layer{Kind: LayerGroups, Owners: []Ref{vpc.Ref()}, Fault: fault}, true
}

// groupsLayer joins the rules of the named groups.
func (m *Model) groupsLayer(vpc *Vpc, groups []string, dir Direction) Layer {
	layer := Layer{Kind: LayerGroups}
	for _, name := range groups {
		layer.Owners = append(layer.Owners, Ref{Kind: KindSecurityGroup, Name: name})
	}
	if len(groups) > MaxGroups {
		layer.Fault = fmt.Sprintf("the Pod has %d SecurityGroups, and the limit is %d", len(groups), MaxGroups)
		return layer
	}
	var lists []RuleList
	for _, ref := range layer.Owners {
		if layer.Fault = m.groupFault(vpc, ref.Name, dir); layer.Fault != "" {
			return layer
		}
		if rules := m.Groups[ref.Name].Rules[dir]; rules.Stated {
			lists = append(lists, RuleList{Owner: ref, Rules: rules.List})
		}
	}
	layer.Lists = lists
	layer.Open = dir == Egress && len(lists) == 0
	return layer
}

// groupFault says why one direction of a group cannot be enforced, if so.
func (m *Model) groupFault(vpc *Vpc, name string, dir Direction) string {
	if fault := m.missingGroup(vpc, name); fault != "" {
		return fault
	}
	rules := m.Groups[name].Rules[dir]
	if rules.Fault != "" {
		return fmt.Sprintf("SecurityGroup %s: %s", name, rules.Fault)
	}
	for _, rule := range rules.List {
		for _, peer := range rule.Peers {
			if peer.Group == "" {
				continue
			}
			if fault := m.missingGroup(vpc, peer.Group); fault != "" {
				return fmt.Sprintf("SecurityGroup %s: %s rule %d: %s", name, dir, rule.Number, fault)
			}
		}
	}
	return ""
}

func (m *Model) missingGroup(vpc *Vpc, name string) string {
	group, ok := m.Groups[name]
	if !ok {
		return fmt.Sprintf("SecurityGroup %s does not exist", name)
	}
	if group.Vpc != vpc.Name {
		return fmt.Sprintf("SecurityGroup %s is in Vpc %s, not in Vpc %s", name, group.Vpc, vpc.Name)
	}
	return ""
}
