// Package describe lists, as a tree, what applies to a Pod, a Vpc, a Subnet or a Service.
package describe

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// The kinds of branch that are no object.
const (
	KindPort    policy.Kind = "Port"
	KindBackend policy.Kind = "Backend"
	KindRoute   policy.Kind = "Route"
)

// Tree is an object, and under it those that bear on it. What does not apply to its kind is zero.
type Tree struct {
	Kind policy.Kind `json:"kind"`
	// Name is NAMESPACE/NAME for a namespaced kind.
	Name string `json:"name"`
	// Missing is set for an object that is referred to and does not exist.
	Missing bool `json:"missing,omitempty"`

	Addresses []netip.Addr      `json:"addresses,omitempty"`
	CIDR      netip.Prefix      `json:"cidr,omitzero"`
	VpcID     policy.VpcID      `json:"vpc_id,omitempty"`
	Node      string            `json:"node,omitempty"`
	Workload  policy.Workload   `json:"workload,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	// HostNetwork is set for a Pod on its node's network. Its address is the node's.
	HostNetwork bool `json:"host_network,omitempty"`
	// Pods counts those in a Vpc, a Subnet or a SecurityGroup.
	Pods *int `json:"pods,omitempty"`
	// Audit says why the object is not enforced.
	Audit string `json:"audit,omitempty"`
	// Notes say in words what the other fields do not.
	Notes []string `json:"notes,omitempty"`
	Rules []Rule   `json:"rules,omitempty"`

	Children []*Tree `json:"children,omitempty"`
	// Incomplete says, on the root, why an answer from files is incomplete. The caller sets it.
	Incomplete []policy.Caveat `json:"incomplete,omitempty"`

	// Tier and Priority are those of a cluster policy.
	Tier     string `json:"tier,omitempty"`
	Priority *int   `json:"priority,omitempty"`
	// Leased is the address that a Pod of an overlay Vpc has in Vpc default and on its way out.
	Leased netip.Addr `json:"leased,omitzero"`
}

// Rule is one rule of an object.
type Rule struct {
	Direction string `json:"direction"`
	Number    int    `json:"number"`
	Deny      bool   `json:"deny,omitempty"`
	Text      string `json:"text"`
	Pass      bool   `json:"pass,omitempty"`
	Name      string `json:"name,omitempty"`
}

// Kinds lists the kinds that [Object] takes.
func Kinds() []policy.Kind {
	return []policy.Kind{policy.KindPod, policy.KindVpc, policy.KindSubnet, policy.KindService}
}

// Names lists the model's objects of a kind.
func Names(m *policy.Model, kind policy.Kind) (names []string) {
	for _, object := range m.Objects() {
		if ref := object.Ref(); ref.Kind == kind {
			names = append(names, nameOf(ref))
		}
	}
	if kind == policy.KindPod {
		for name := range m.HostPods {
			names = append(names, string(name))
		}
	}
	slices.Sort(names)
	return names
}

// Object returns the tree of an object, or nil if the model lacks it or it is of none of the [Kinds].
func Object(m *policy.Model, ref policy.Ref) *Tree {
	d := describer{m}
	switch o := m.Get(ref).(type) {
	case *policy.Pod:
		return d.pod(o)
	case *policy.Vpc:
		return d.vpc(o)
	case *policy.Subnet:
		return d.subnet(o)
	case *policy.Service:
		return d.service(o)
	}
	if pod := m.HostPods[policy.NewPodName(ref.Namespace, ref.Name)]; pod != nil && ref.Kind == policy.KindPod {
		return d.hostPod(pod)
	}
	return nil
}

func nameOf(ref policy.Ref) string { return strings.TrimPrefix(ref.String(), string(ref.Kind)+"/") }

func (t *Tree) add(children ...*Tree) *Tree {
	t.Children = append(t.Children, children...)
	return t
}

type describer struct{ *policy.Model }

// leaf returns an object with its own facts, and no rules or children.
func (d describer) leaf(ref policy.Ref) *Tree {
	t := &Tree{Kind: ref.Kind, Name: nameOf(ref)}
	switch o := d.Get(ref).(type) {
	case nil:
		t.Missing = true
	case *policy.Pod:
		t.Addresses, t.Node, t.Workload = slices.DeleteFunc(slices.Clone(o.Addresses), netip.Addr.IsUnspecified), o.Node, o.Workload
		t.Leased = o.Leased()
	case *policy.Vpc:
		if t.VpcID = o.ID; o.EnforceSecurityGroups {
			t.Notes = []string{"denies all traffic of a Pod that has no SecurityGroup"}
		}
	case *policy.Subnet:
		t.CIDR = o.CIDR
	case *policy.Service:
		t.Addresses = o.Addresses()
	default:
		if d.Audited(ref) {
			t.Audit = policy.Audit{ref}.String()
		}
	}
	return t
}

// withRules is leaf with the object's rules. Of an AccessControlPolicy it has the statements for the given Pods.
func (d describer) withRules(ref policy.Ref, pods ...*policy.Pod) *Tree {
	t := d.leaf(ref)
	if p, ok := d.Get(ref).(*policy.ClusterPolicy); ok {
		t.Tier, t.Priority, t.Notes = p.Tier.Tier(), &p.Priority, slices.Clone(p.Unenforced)
		if p.Kind == policy.KindBaselineAdminNetworkPolicy {
			t.Priority = nil
		}
	}
	rules, _ := policy.RulesOf(d.Get(ref))
	if p, ok := d.Get(ref).(*policy.AccessPolicy); ok {
		if rules[policy.Ingress].List = d.statements(p, pods); !p.Isolates {
			t.Notes = append(t.Notes, "is an allow-list, which closes nothing")
		}
	}
	for _, dir := range policy.Directions() {
		switch {
		case rules[dir].Fault != "":
			t.Notes = append(t.Notes, dir.String()+" fails closed: "+rules[dir].Fault)
		case rules[dir].Stated && len(rules[dir].List) == 0:
			t.Notes = append(t.Notes, "allows no "+dir.String())
		}
		for _, rule := range rules[dir].List {
			t.Rules = append(t.Rules, Rule{dir.String(), rule.Number, rule.Action == policy.Deny, rule.Text, rule.Action == policy.Pass, rule.Name})
			if rule.HeldToIPv4 {
				t.Notes = append(t.Notes, fmt.Sprintf("%s rule %d is for IPv4 only, since an earlier rule denies an IPv4 range", dir, rule.Number))
			}
		}
	}
	return t
}

// statements returns the rules of the statements that have one of the Pods as a resource.
func (d describer) statements(p *policy.AccessPolicy, pods []*policy.Pod) (rules []policy.Rule) {
	selectsAny := func(s *policy.PodSelector) bool {
		return slices.ContainsFunc(pods, func(pod *policy.Pod) bool { return d.Selects(s, pod.Identity()) })
	}
	for _, s := range p.Statements {
		if slices.ContainsFunc(s.Resources, selectsAny) {
			rules = append(rules, s.Rules...)
		}
	}
	return rules
}

func (d describer) pod(pod *policy.Pod) *Tree {
	t := d.leaf(pod.Ref())
	t.Labels, t.Audit = pod.Labels, d.NodeAudit(pod).String()
	for _, dir := range policy.Directions() {
		t.Notes = append(t.Notes, dir.String()+" "+d.policing(d.Layers(pod, dir)))
	}
	for _, layer := range d.Layers(pod, policy.Ingress) {
		if note := why.LeftOut(layer); note != "" {
			t.Notes = append(t.Notes, note)
		}
	}
	if pod.UntoldIPv6() {
		t.Notes = append(t.Notes, "has an IPv6 address too, which an agent of an earlier release neither tells nor judges")
	}
	switch subnet := d.SubnetOf(pod); {
	case subnet != nil:
		t.add(d.vpcWithServices(subnet.Vpc).add(d.subnetWithACL(subnet)))
	case pod.Subnet != "":
		t.add(d.leaf(policy.Ref{Kind: policy.KindSubnet, Name: pod.Subnet}))
	default:
		t.add(d.leaf(vpcRef(policy.DefaultVpc)))
	}
	for _, group := range pod.Groups {
		t.add(d.withRules(policy.Ref{Kind: policy.KindSecurityGroup, Name: group}))
	}
	for _, ref := range d.owners([]*policy.Pod{pod}, policy.Ingress, policy.Egress) {
		if layer := d.layerOf(ref); layer.Kubernetes() {
			p := d.withRules(ref, pod)
			p.Audit = d.AuditOf(pod, layer, ref).String()
			t.add(p)
		}
	}
	if d.VpcOf(pod).IsOverlay() && len(pod.ProbePorts) > 0 {
		t.Notes = append(t.Notes, "its node may probe it on "+text.Join(pod.ProbePorts, ", ", func(port uint16) string { return portName(policy.TCP, port) }))
	}
	t.add(d.servicesTo(pod)...)
	return t
}

func (d describer) hostPod(pod *policy.HostPod) *Tree {
	t := &Tree{
		Kind: policy.KindPod, Name: string(pod.Name), Node: pod.Node, Workload: pod.Workload, Labels: pod.Labels, HostNetwork: true,
		Notes: []string{"uses its node's network, so no policy applies to it", "other Pods' rules see it as its node, and not by its labels"},
	}
	if node := d.Nodes[pod.Node]; node != nil {
		for _, family := range policy.Families() {
			if end, has := (reach.End{Node: node}).In(family); has {
				t.Addresses = append(t.Addresses, end.Addr)
			}
		}
	}
	return t
}

// policing says what the enforced layers make of a direction.
func (d describer) policing(layers []policy.Layer) string {
	var owners []policy.Ref
	isolated := false
	for _, layer := range layers {
		if layer.Kind == policy.LayerBaseline && isolated {
			break
		}
		if layer.Fault != "" {
			return "fails closed: " + layer.Fault
		}
		if !layer.Open && policy.Policed([]policy.Layer{layer}) {
			owners = append(owners, layer.Deniers()...)
		}
		isolated = layer.Kind == policy.LayerNetworkPolicy && !layer.Defers
	}
	if len(owners) == 0 {
		return "is open"
	}
	return "is restricted by " + policy.Describe(owners...)
}

// owners returns, in the order of evaluation, the objects that apply to any of the Pods, audited or not.
func (d describer) owners(pods []*policy.Pod, dirs ...policy.Direction) []policy.Ref {
	found := map[policy.Ref]bool{}
	for _, pod := range pods {
		for _, dir := range dirs {
			for _, layer := range d.IntendedLayers(pod, dir) {
				for _, owner := range layer.Owners {
					found[owner] = true
				}
			}
		}
	}
	return slices.SortedFunc(maps.Keys(found), func(a, b policy.Ref) int {
		x, _ := d.Get(a).(*policy.ClusterPolicy)
		if y, _ := d.Get(b).(*policy.ClusterPolicy); x != nil && y != nil {
			return x.Compare(y)
		}
		return cmp.Or(cmp.Compare(d.layerOf(a), d.layerOf(b)), a.Compare(b))
	})
}

// layerOf returns the layer in which an object has a say.
func (d describer) layerOf(ref policy.Ref) policy.LayerKind {
	switch o := d.Get(ref).(type) {
	case *policy.ClusterPolicy:
		return o.Tier
	case *policy.NetworkPolicy, *policy.AccessPolicy:
		return policy.LayerNetworkPolicy
	case *policy.SecurityGroup:
		return policy.LayerGroups
	}
	return policy.LayerACL
}

func (d describer) servicesTo(pod *policy.Pod) (services []*Tree) {
	for _, ref := range slices.SortedFunc(maps.Keys(d.Services), policy.Ref.Compare) {
		var notes []string
		for _, port := range d.Services[ref].Ports {
			for _, backend := range d.OwnBackends(d.Services[ref], port) {
				if vpc := d.VpcOf(pod); vpc != nil && vpc.Name == d.Services[ref].Vpc() && slices.Contains(pod.Addresses, backend.Addr()) {
					notes = append(notes, portName(port.Protocol, port.Port)+" leads to the Pod's "+portName(port.Protocol, backend.Port()))
				}
			}
		}
		if notes != nil {
			services = append(services, d.leaf(ref))
			services[len(services)-1].Notes = slices.Compact(notes)
		}
	}
	return services
}

func portName(protocol policy.Protocol, port uint16) string {
	return why.Port(policy.Port{Protocol: protocol, From: port, To: port})
}

func vpcRef(name string) policy.Ref { return policy.Ref{Kind: policy.KindVpc, Name: name} }

func (d describer) subnetWithACL(subnet *policy.Subnet) *Tree {
	t := d.leaf(subnet.Ref())
	if subnet.ACL != "" {
		t.add(d.withRules(policy.Ref{Kind: policy.KindNetworkACL, Name: subnet.ACL}))
	}
	d.addWayOut(t, subnet)
	return t
}

func (d describer) subnet(subnet *policy.Subnet) *Tree {
	t := d.subnetWithACL(subnet)
	t.Children, t.Pods = slices.Insert(t.Children, 0, d.vpcWithServices(subnet.Vpc)), new(0)
	for _, pod := range d.SortedPods() {
		if d.SubnetOf(pod) == subnet {
			*t.add(d.leaf(pod.Ref())).Pods++
		}
	}
	return t
}

func (d describer) vpc(vpc *policy.Vpc) *Tree {
	pods := map[policy.Ref]int{}
	for _, pod := range d.Pods {
		if d.VpcOf(pod) != vpc {
			continue
		}
		pods[vpc.Ref()]++
		if subnet := d.SubnetOf(pod); subnet != nil {
			pods[subnet.Ref()]++
		}
		for _, group := range pod.Groups {
			pods[policy.Ref{Kind: policy.KindSecurityGroup, Name: group}]++
		}
	}
	counted := func(t *Tree) *Tree {
		t.Pods = new(pods[policy.Ref{Kind: t.Kind, Name: t.Name}])
		return t
	}
	t := counted(d.vpcWithServices(vpc.Name))
	for _, name := range slices.Sorted(maps.Keys(d.Subnets)) {
		if subnet := d.Subnets[name]; subnet.Vpc == vpc.Name {
			t.add(counted(d.subnetWithACL(subnet)))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.Groups)) {
		if group := d.Groups[name]; group.Vpc == vpc.Name {
			t.add(counted(d.withRules(group.Ref())))
		}
	}
	return t.add(d.gateways(vpc)...).add(d.servicesOf(vpc)...)
}

func (d describer) service(service *policy.Service) *Tree {
	t := d.leaf(service.Ref())
	t.Notes = d.audience(service)
	var pods []*policy.Pod
	for _, port := range service.Ports {
		branch := &Tree{Kind: KindPort, Name: strings.TrimSpace(portName(port.Protocol, port.Port) + " " + port.Name)}
		backends := d.OwnBackends(service, port)
		if slices.SortFunc(backends, netip.AddrPort.Compare); len(backends) == 0 {
			branch.Notes = []string{"has no ready backend, so connections are refused"}
		}
		own := service.Vpc() != policy.DefaultVpc
		if own && !port.Balanced() {
			branch.Notes = []string{"is not served, since a Vpc balances only TCP and UDP"}
		}
		for _, addr := range service.ClusterIPs {
			if family := policy.FamilyOf(addr); !own && len(backends) > 0 && len(d.BackendsIn(family, service, port)) == 0 {
				branch.Notes = append(branch.Notes, fmt.Sprintf("has no ready %s backend, so connections to %s are refused", family, addr))
			}
		}
		for _, backend := range slices.Compact(backends) {
			leaf := &Tree{Kind: KindBackend, Name: backend.String()}
			if pod := d.PodAt(d.Vpcs[service.Vpc()], backend.Addr()); pod != nil {
				pods = append(pods, pod)
				leaf.add(d.leaf(pod.Ref()))
			} else if x := d.ExternalAt(backend.Addr()); x != nil && !own {
				leaf.add(d.leaf(x.Ref()))
			}
			branch.add(leaf)
		}
		t.add(branch)
	}
	// A client of the Service has to pass the ingress rules of its backend.
	for _, ref := range d.owners(pods, policy.Ingress) {
		t.add(d.withRules(ref, pods...))
	}
	return t
}
