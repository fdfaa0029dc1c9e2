package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/juneau-top/juneau-top/internal/text/nearest"
)

// Severity says whether a finding makes traffic fail closed.
type Severity uint8

// The severities.
const (
	// SeverityError marks what denies a direction whatever its rules say, or leaves rules out.
	SeverityError Severity = iota
	// SeverityWarning marks what is enforced as written, but is hardly meant.
	SeverityWarning
)

func (s Severity) String() string {
	return [...]string{SeverityError: "error", SeverityWarning: "warning"}[s]
}

// Code is the kind of a finding.
type Code string

// The errors.
const (
	CodeOverLimit       Code = "over-limit"
	CodeBrokenReference Code = "broken-reference"
)

// The warnings.
const (
	CodeShadowed       Code = "shadowed"
	CodeMatchesNothing Code = "matches-nothing"
	CodeUnused         Code = "unused"
	CodeNoGroup        Code = "no-group"
	CodeMisplaced      Code = "misplaced"
	CodeBlocksProbes   Code = "blocks-probes"
	CodeBlocksDNS      Code = "blocks-dns"
	CodeOneFamily      Code = "one-family"
	CodeEqualPriority  Code = "equal-priority"
	CodeNoPodRange     Code = "no-pod-range"
	CodeNoRoute        Code = "no-route"
	CodeNoService      Code = "no-service"
	CodeAddressInUse   Code = "address-in-use"
	CodeClusterLabel   Code = "cluster-label"
)

// Severity returns the severity of every finding of that code.
func (c Code) Severity() Severity {
	if c == CodeOverLimit || c == CodeBrokenReference {
		return SeverityError
	}
	return SeverityWarning
}

// Part is the part of an object that a finding is about.
type Part uint8

// The parts. PartIngress and PartEgress are a direction or one of its rules.
const (
	PartObject Part = iota
	PartIngress
	PartEgress
	PartVpc
	PartSubnet
	PartACL
	PartGroups
	PartNode
	PartSelector
	PartAddresses
	PartSubject
	PartPriority
	PartRouteTable
	PartRoutes
	PartOwner
	PartConsumers
	PartLabels
)

func (d Direction) part() Part { return [...]Part{Ingress: PartIngress, Egress: PartEgress}[d] }

// Finding is one thing that Check has to say.
type Finding struct {
	Code   Code
	Object Ref
	Part   Part
	// Rule is nil unless the finding is about one rule.
	Rule    *Rule
	Message string
}

// Severity returns the severity of the finding's code.
func (f Finding) Severity() Severity { return f.Code.Severity() }

// Check finds what fails closed and what is probably a mistake. Errors come
// first, and the order is stable. A model without Pods is taken for policy on
// its own, so nothing is said about which Pods it matches. Audited objects are
// checked as if they were enforced.
func (m *Model) Check() []Finding {
	c := &checker{Model: m, index: newPodIndex(m), members: map[string]bool{}, attached: map[string]bool{}, families: map[Family]bool{}, probed: map[string]bool{}}
	c.externals = newExternalIndex(m)
	for _, pod := range m.Pods {
		c.checkPod(pod)
	}
	for _, subnet := range m.Subnets {
		c.checkSubnet(subnet)
	}
	for _, acl := range m.ACLs {
		c.checkRules(acl.Ref(), acl.Vpc, &acl.Rules)
		if !c.attached[acl.Name] {
			c.addf(CodeUnused, acl.Ref(), PartObject, nil, "no Subnet names it in spec.networkACL, so it polices nothing")
		}
	}
	for _, group := range m.Groups {
		c.checkRules(group.Ref(), group.Vpc, &group.Rules)
		if c.isEmpty(group.Name) {
			c.addf(CodeUnused, group.Ref(), PartObject, nil, "no Pod names it in its security-groups annotation, so it polices nothing")
		}
	}
	for namespace := range c.Policies {
		c.checkNamespace(namespace)
	}
	c.checkTiers()
	c.checkAccess()
	c.checkExternals()
	c.checkFamilies()
	c.checkRoutes()
	c.checkVpcServices()
	c.checkLifelines()
	slices.SortStableFunc(c.findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity(), b.Severity()), a.Object.Compare(b.Object), cmp.Compare(a.Part, b.Part))
	})
	return c.findings
}

type checker struct {
	*Model
	index     *podIndex
	externals *externalIndex
	findings  []Finding
	// members holds the groups that have a Pod, and attached the ACLs in use.
	members, attached map[string]bool
	// families holds those that some Pod has.
	families map[Family]bool
	// probed holds the Vpcs in which the kubelet probes a Pod.
	probed map[string]bool
}

func (c *checker) addf(code Code, object Ref, part Part, rule *Rule, format string, args ...any) {
	c.findings = append(c.findings, Finding{code, object, part, rule, fmt.Sprintf(format, args...)})
}

func (c *checker) isEmpty(group string) bool { return len(c.Pods) > 0 && !c.members[group] }

func (c *checker) checkPod(pod *Pod) {
	const denied = "all traffic of the Pod is denied"
	if pod.Node != "" && len(c.Nodes) > 0 && c.Nodes[pod.Node] == nil {
		c.addf(CodeMisplaced, pod.Ref(), PartNode, nil, "Node %s does not exist%s", pod.Node, hint(pod.Node, c.Nodes))
	}
	for _, name := range pod.Groups {
		c.members[name] = true
	}
	vpc := c.VpcOf(pod)
	if vpc == nil {
		c.addf(CodeBrokenReference, pod.Ref(), PartSubnet, nil, "%s: %s", c.Layers(pod, Ingress)[0].Fault, denied)
		return
	}
	for _, addr := range pod.Addresses {
		c.families[FamilyOf(addr)] = true
	}
	c.probed[vpc.Name] = c.probed[vpc.Name] || len(pod.ProbePorts) > 0
	c.checkPodSubnet(pod)
	if len(pod.Groups) > MaxGroups {
		c.addf(CodeOverLimit, pod.Ref(), PartGroups, nil, "%s: %s", c.groupsLayer(vpc, pod.Groups, Ingress).Fault, denied)
	}
	if len(pod.Groups) == 0 && vpc.EnforceSecurityGroups {
		c.addf(CodeNoGroup, pod.Ref(), PartGroups, nil, "Vpc %s enforces SecurityGroups and the Pod has none: %s", vpc.Name, denied)
	}
	enforced := func(name string) bool { return !c.Audited(Ref{Kind: KindSecurityGroup, Name: name}) }
	if len(pod.Groups) > 0 && vpc.EnforceSecurityGroups && !slices.ContainsFunc(pod.Groups, enforced) {
		c.addf(CodeNoGroup, pod.Ref(), PartGroups, nil, "Vpc %s enforces SecurityGroups and the Pod has only audited ones (%s), which count as none: %s. Attach an enforced group too",
			vpc.Name, listSome(pod.Groups), denied)
	}
	for _, name := range pod.Groups {
		if fault := c.missingGroup(vpc, name); fault != "" {
			c.addf(CodeBrokenReference, pod.Ref(), PartGroups, nil, "%s%s: %s", fault, hint(name, c.Groups), denied)
		}
	}
}

func (c *checker) checkPodSubnet(pod *Pod) {
	if len(pod.Addresses) == 0 {
		return
	}
	if named := c.Subnets[pod.Subnet]; named != nil && !slices.ContainsFunc(pod.Addresses, named.CIDR.Contains) {
		c.addf(CodeMisplaced, pod.Ref(), PartSubnet, nil, "%s is outside Subnet %s (%s), and in Vpc default the address decides the Subnet",
			cmp.Or(pod.Address(FamilyOf(named.CIDR.Addr())), pod.Addresses[0]), named.Name, named.CIDR)
	}
	if other := c.subnetAt(pod.Address(IPv6)); other != nil && other.ACL != "" {
		if own := c.SubnetOf(pod); own.ACL != other.ACL {
			c.addf(CodeMisplaced, pod.Ref(), PartAddresses, nil, "the Pod is in Subnets %s and %s, and only NetworkACL %s of the first polices it: give both the same ACL",
				own.Name, other.Name, own.ACL)
		}
	}
}

func (c *checker) checkSubnet(subnet *Subnet) {
	const denied = "all traffic of the Subnet's Pods is denied"
	c.attached[subnet.ACL] = true
	if c.Vpcs[subnet.Vpc] == nil {
		c.addf(CodeBrokenReference, subnet.Ref(), PartVpc, nil, "Vpc %s does not exist%s: %s", subnet.Vpc, hint(subnet.Vpc, c.Vpcs), denied)
	}
	switch acl := c.ACLs[subnet.ACL]; {
	case subnet.ACL == "":
	case acl == nil:
		c.addf(CodeBrokenReference, subnet.Ref(), PartACL, nil, "NetworkACL %s does not exist%s: %s", subnet.ACL, hint(subnet.ACL, c.ACLs), denied)
	case acl.Vpc != subnet.Vpc:
		c.addf(CodeBrokenReference, subnet.Ref(), PartACL, nil, "NetworkACL %s is in Vpc %s, not in Vpc %s: %s", acl.Name, acl.Vpc, subnet.Vpc, denied)
	}
}

func (c *checker) checkRules(owner Ref, vpcName string, directions *[2]Rules) {
	vpc := c.Vpcs[vpcName]
	if vpc == nil {
		c.addf(CodeBrokenReference, owner, PartVpc, nil, "Vpc %s does not exist%s", vpcName, hint(vpcName, c.Vpcs))
		return
	}
	for _, dir := range Directions() {
		rules := directions[dir]
		if rules.Fault != "" {
			c.addf(CodeOverLimit, owner, dir.part(), nil, "%s: all %s is denied", rules.Fault, dir)
		}
		for i := range rules.List {
			rule := &rules.List[i]
			for _, peer := range rule.Peers {
				c.checkPeer(owner, vpc, dir, rule, peer)
			}
			c.checkShadowed(owner, dir, rules.List, i)
		}
	}
}

func (c *checker) checkPeer(owner Ref, vpc *Vpc, dir Direction, rule *Rule, peer Peer) {
	if peer.Group != "" {
		if fault := c.missingGroup(vpc, peer.Group); fault != "" {
			c.addf(CodeBrokenReference, owner, dir.part(), rule, "%s%s: all %s is denied", fault, hint(peer.Group, c.Groups), dir)
		} else if c.isEmpty(peer.Group) {
			c.addf(CodeMatchesNothing, owner, dir.part(), rule, "SecurityGroup %s has no Pods, so it matches no peer", peer.Group)
		}
		return
	}
	// Only an overlay is closed: in Vpc default any address may be a peer.
	switch {
	case vpc.Name == DefaultVpc:
		return
	case peer.CIDR.Addr().Is6():
		c.addf(CodeMatchesNothing, owner, dir.part(), rule, "%s matches no peer, since an overlay such as Vpc %s carries only IPv4", peer.CIDR, vpc.Name)
		return
	case peer.CIDR.Bits() == 0, c.meetsOutside(vpc, dir):
		return
	}
	for _, subnet := range c.Subnets {
		if subnet.Vpc == vpc.Name && subnet.CIDR.Overlaps(peer.CIDR) {
			return
		}
	}
	c.addf(CodeMatchesNothing, owner, dir.part(), rule, "%s is outside every Subnet of Vpc %s, so it matches no peer", peer.CIDR, vpc.Name)
}

// hint suggests the object that a missing name probably stands for.
func hint[O Object](name string, objects map[string]O) string {
	if _, exists := objects[name]; exists {
		return ""
	}
	if matches := nearest.Matches(name, slices.Collect(maps.Keys(objects))); len(matches) > 0 {
		return fmt.Sprintf(" (did you mean %s?)", matches[0])
	}
	return ""
}
