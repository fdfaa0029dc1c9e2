package epoch

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

const (
	// maxChanges bounds the changes kept for one bump.
	maxChanges = 16
	// maxQuoted bounds the rules quoted for one direction, and the items that a list gains or loses.
	maxQuoted = 4
)

// Edit is one change of an object, which may lead to a bump.
type Edit struct {
	Ref policy.Ref
	// Before is nil for a new object, and After for a deleted one.
	Before, After policy.Object
	// Manager is the field manager or the file that wrote After, if that is known.
	Manager string
	// Attached names the veth of a Pod that got its hooks. The objects are then nil.
	Attached string
	// backends is set by NameBackends.
	backends map[netip.Addr]policy.PodName
}

// isChurn reports whether the edit is one of workloads, not of policy.
func (e Edit) isChurn() bool {
	if before, ok := e.Before.(*policy.Node); ok {
		after, ok := e.After.(*policy.Node)
		return ok && before.Audit == after.Audit
	}
	return len(e.scopeDiff()) == 0 && slices.Contains([]policy.Kind{policy.KindPod, policy.KindRemotePod, policy.KindNamespace, policy.KindService, policy.KindEndpointSlice}, e.Ref.Kind)
}

// describe fills in a bump's cause and changes.
func describe(bump *nodev1.Epoch, edits []Edit) {
	var policyEdits, churn []Edit
	for _, edit := range edits {
		if edit.isChurn() {
			churn = append(churn, edit)
		} else {
			policyEdits = append(policyEdits, edit)
		}
	}
	bump.Cause = nodev1.Cause_CAUSE_PODS
	if len(policyEdits) > 0 {
		bump.Cause = nodev1.Cause_CAUSE_POLICY
	}
	kept := min(len(edits), maxChanges)
	for _, edit := range slices.Concat(policyEdits, churn)[:kept] {
		bump.Changes = append(bump.Changes, edit.change())
	}
	bump.MoreChanges = uint32(len(edits) - kept)
}

func (e Edit) change() *nodev1.Change {
	// A file's name may be any bytes, and protobuf refuses text that is not UTF-8.
	c := &nodev1.Change{Object: e.Ref.String(), Operation: nodev1.Operation_OPERATION_CHANGED, Manager: strings.ToValidUTF8(e.Manager, "\uFFFD")}
	switch {
	case e.Attached != "":
		c.Detail = "hooks attached to " + e.Attached
	case e.Before == nil:
		c.Operation = nodev1.Operation_OPERATION_ADDED
	case e.After == nil:
		c.Operation = nodev1.Operation_OPERATION_REMOVED
	default:
		c.Detail = strings.Join(differences(e.Before, e.After, bounded), "; ")
	}
	// These say what they hold even as they come and go.
	switch e.Ref.Kind {
	case policy.KindService:
		c.Detail = strings.Join(e.serviceDiff(), "; ")
	case policy.KindEndpointSlice:
		c.Detail = strings.Join(e.sliceDiff(), "; ")
	default:
	}
	return c
}

// differences compares two versions of one object. quote picks the rules to quote for a direction.
func differences(before, after policy.Object, quote func([]string) []string) []string {
	switch a := before.(type) {
	case *policy.NetworkACL:
		b := after.(*policy.NetworkACL)
		return slices.Concat(fieldDiff("audit", a.Audit, b.Audit), fieldDiff("vpc", a.Vpc, b.Vpc), rulesDiff(a.Rules, b.Rules, quote))
	case *policy.SecurityGroup:
		b := after.(*policy.SecurityGroup)
		return slices.Concat(fieldDiff("audit", a.Audit, b.Audit), fieldDiff("vpc", a.Vpc, b.Vpc), rulesDiff(a.Rules, b.Rules, quote))
	case *policy.Node:
		b := after.(*policy.Node)
		return slices.Concat(fieldDiff("audit", a.Audit, b.Audit), labelsDiff(withoutAudit(a.Labels), withoutAudit(b.Labels)))
	case *policy.ClusterPolicy:
		b := after.(*policy.ClusterPolicy)
		return slices.Concat(
			fieldDiff("audit", a.Audit, b.Audit), fieldDiff("tier", tierName(a), tierName(b)), fieldDiff("priority", a.Priority, b.Priority),
			fieldDiff("subject", a.Subject.String(), b.Subject.String()), rulesDiff(a.Rules, b.Rules, quote), orderDiff(a.Rules, b.Rules))
	case *policy.NetworkPolicy:
		b := after.(*policy.NetworkPolicy)
		return slices.Concat(fieldDiff("audit", a.Audit, b.Audit), fieldDiff("podSelector", a.Selector.String(), b.Selector.String()), rulesDiff(a.Rules, b.Rules, quote))
	case *policy.AccessPolicy:
		b := after.(*policy.AccessPolicy)
		was, _ := policy.RulesOf(a)
		is, _ := policy.RulesOf(b)
		return slices.Concat(fieldDiff("audit", a.Audit, b.Audit), fieldDiff("isolate", a.Isolates, b.Isolates), rulesDiff(was, is, quote))
	case *policy.External:
		b := after.(*policy.External)
		return slices.Concat(
			listDiff("addresses", a.Addresses, b.Addresses, netip.Addr.String), listDiff("ports", a.Ports, b.Ports, portName),
			labelsDiff(a.Labels, b.Labels), text.Names(labelsDiff(remoteLabels(a), remoteLabels(b)), func(diff string) string { return "namespace " + diff }))
	case *policy.Vpc:
		b := after.(*policy.Vpc)
		return slices.Concat(fieldDiff("enforceSecurityGroups", a.EnforceSecurityGroups, b.EnforceSecurityGroups), fieldDiff("service.consume", a.Services, b.Services))
	case *policy.Service:
		return Edit{Ref: a.Ref(), Before: before, After: after}.serviceDiff()
	case *policy.NATGateway:
		return fieldDiff("vpc", a.Vpc, after.(*policy.NATGateway).Vpc)
	case *policy.RouteTable:
		b := after.(*policy.RouteTable)
		return slices.Concat(fieldDiff("vpc", a.Vpc, b.Vpc), listDiff("routes", a.Routes, b.Routes, policy.Route.String))
	case *policy.Subnet:
		b := after.(*policy.Subnet)
		return slices.Concat(fieldDiff("networkACL", a.ACL, b.ACL), fieldDiff("cidr", a.CIDR, b.CIDR), fieldDiff("routeTable", a.RouteTable, b.RouteTable))
	case *policy.Namespace:
		return labelsDiff(a.Labels, after.(*policy.Namespace).Labels)
	case *policy.Pod:
		b := after.(*policy.Pod)
		return slices.Concat(
			fieldDiff("groups", strings.Join(a.Groups, ","), strings.Join(b.Groups, ",")),
			fieldDiff("address", addressList(a.Addresses), addressList(b.Addresses)), fieldDiff("node", a.Node, b.Node),
			listDiff("leased address", leaseOf(a), leaseOf(b), netip.Addr.String), labelsDiff(a.Labels, b.Labels))
	}
	return nil
}

// remoteLabels returns those of a remote Pod's namespace, and nil for a machine.
func remoteLabels(x *policy.External) map[string]string {
	if x.Remote == nil {
		return nil
	}
	return x.Remote.Labels
}

// withoutAudit returns a Node's labels but for the one that is reported as a field.
func withoutAudit(all map[string]string) map[string]string {
	others := maps.Clone(all)
	delete(others, v1alpha1.LabelAudit)
	return others
}

// tierName returns a policy's tier as its spec has it.
func tierName(p *policy.ClusterPolicy) string { return strings.TrimSuffix(p.Tier.Info().Name, " tier") }

func addressList(addrs []netip.Addr) string {
	return strings.Join(text.Names(addrs, netip.Addr.String), ",")
}

func leaseOf(pod *policy.Pod) []netip.Addr {
	if addr := pod.Leased(); addr.IsValid() {
		return []netip.Addr{addr}
	}
	return nil
}

// contents says what an object that comes or goes holds, with a sign before each rule.
func contents(object policy.Object, sign string) (parts []string) {
	switch o := object.(type) {
	case *policy.NetworkPolicy:
		parts = append(parts, "podSelector: "+cmp.Or(o.Selector.String(), "{}"))
	case *policy.ClusterPolicy:
		parts = append(parts, "tier: "+tierName(o), fmt.Sprint("priority: ", o.Priority), "subject: "+o.Subject.String())
	case *policy.AccessPolicy:
		parts = append(parts, fmt.Sprint("isolate: ", o.Isolates))
	case *policy.External:
		parts = append(parts, "addresses: "+addressList(o.Addresses), "labels: "+cmp.Or(labels.Set(o.Labels).String(), "none"))
	case *policy.Subnet:
		parts = append(parts, "cidr: "+o.CIDR.String(), "networkACL: "+cmp.Or(o.ACL, "none"))
	case *policy.Vpc:
		parts = append(parts, fmt.Sprint("enforceSecurityGroups: ", o.EnforceSecurityGroups))
		if o.Services {
			parts = append(parts, "service.consume: true")
		}
	case *policy.NATGateway:
		parts = append(parts, "vpc: "+o.Vpc)
	case *policy.RouteTable:
		parts = append(parts, "vpc: "+o.Vpc, "routes: "+cmp.Or(strings.Join(text.Names(o.Routes, func(r policy.Route) string { return sign + r.String() }), " "), "[]"))
	}
	rules, _ := policy.RulesOf(object)
	for _, dir := range policy.Directions() {
		if r := rules[dir]; r.Stated {
			parts = append(parts, dir.String()+": "+cmp.Or(r.Fault, strings.Join(missing(sign, r.List, nil), " "), "[]"))
		}
	}
	return parts
}

func fieldDiff[T comparable](name string, before, after T) []string {
	if before == after {
		return nil
	}
	show := func(v T) string {
		if s := fmt.Sprint(v); s != "" {
			return s
		}
		return "none"
	}
	return []string{fmt.Sprintf("%s: %s → %s", name, show(before), show(after))}
}

// listDiff names the items that a list has lost, and then those that it has gained.
func listDiff[T comparable](name string, before, after []T, show func(T) string) []string {
	signed := func(sign string, items []T) []string {
		return bounded(text.Names(items, func(item T) string { return sign + show(item) }))
	}
	items := slices.Concat(signed("-", without(before, after)), signed("+", without(after, before)))
	if len(items) == 0 {
		return nil
	}
	return []string{name + ": " + strings.Join(items, " ")}
}

// without returns the items that others lacks.
func without[T comparable](items, others []T) []T {
	return slices.DeleteFunc(slices.Clone(items), sets.New(others...).Has)
}

func bounded(items []string) []string {
	if extra := len(items) - maxQuoted; extra > 0 {
		return append(items[:maxQuoted], fmt.Sprintf("and %d more", extra))
	}
	return items
}

func labelsDiff(before, after map[string]string) []string {
	both := labels.Merge(before, after)
	var diffs []string
	for _, key := range slices.Sorted(maps.Keys(both)) {
		diffs = append(diffs, fieldDiff("label "+key, before[key], after[key])...)
	}
	return diffs
}

func rulesDiff(before, after [2]policy.Rules, quote func([]string) []string) []string {
	var diffs []string
	for _, dir := range policy.Directions() {
		a, b := before[dir], after[dir]
		lines := quote(slices.Concat(missing("-", a.List, b.List), missing("+", b.List, a.List)))
		switch {
		case b.Fault != a.Fault && b.Fault != "":
			lines = []string{b.Fault}
		case a.Stated && !b.Stated:
			lines = append(lines, "now omitted")
		case !a.Stated && b.Stated && len(b.List) == 0:
			lines = append(lines, "now []")
		}
		if len(lines) > 0 {
			diffs = append(diffs, dir.String()+": "+strings.Join(lines, " "))
		}
	}
	return diffs
}

// orderDiff names the directions whose remaining rules have changed places, for a kind in which the first match decides.
func orderDiff(before, after [2]policy.Rules) (diffs []string) {
	for _, dir := range policy.Directions() {
		a, b := missing("", before[dir].List, nil), missing("", after[dir].List, nil)
		if !slices.Equal(without(a, without(a, b)), without(b, without(b, a))) {
			diffs = append(diffs, dir.String()+": rules reordered")
		}
	}
	return diffs
}

// missing quotes the rules that others lacks.
func missing(sign string, rules, others []policy.Rule) []string {
	texts := make(map[string]bool, len(others))
	for _, rule := range others {
		texts[rule.Text] = true
	}
	var lines []string
	for _, rule := range rules {
		if !texts[rule.Text] {
			lines = append(lines, sign+rule.Text)
		}
	}
	return lines
}
