// Package event gives events their meaning and their formats: the tables of
// reasons and causes, the columns that filters select by, JSON, and a gRPC codec.
package event

import (
	"iter"
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// Reason describes one step that the programs can report.
type Reason struct {
	// Number, Name and Label never change, since scripts rely on them.
	Number      uint32
	Name, Label string
	Kind        Kind
	// Layer is the kind of object whose rules decide the step, if it is always the same.
	Layer policy.Kind
	// Cause is that of its events, unless the rules give another: see [Reason.CauseOf].
	Cause nodev1.EventCause
	// Brief, if set, stands for the step in a narrow column, in place of the deciding rule.
	Brief string
	// tier is set for the denial of a tier.
	tier policy.LayerKind
	// wordings explain the step. The first that applies is used.
	wordings []wording
	// details is set for the kind Translate: see [Details].
	details func(*nodev1.Event) []string
}

// Kind groups the reasons that their readers treat alike. It is zero for a
// reason that only a newer agent knows.
type Kind uint8

// The kinds of step.
const (
	// Enter is the first step at a hook.
	Enter Kind = iota + 1
	// Lookup reads or writes state, and decides nothing.
	Lookup
	// Tracked passes a packet because conntrack knows its flow.
	Tracked
	// Allow is one layer's consent to a flow.
	Allow
	// Defer leaves a flow to the next layer, by a tier's Pass rule or because none of its rules matches.
	Defer
	// Admit lets a new flow in, and tracks it. It repeats the rule of the last Allow or Defer.
	Admit
	// AdmitUntracked is Admit for a flow that could not be tracked.
	AdmitUntracked
	// Deny is policy's refusal of a flow.
	Deny
	// Revoke is policy's refusal of a flow that it once admitted.
	Revoke
	// Unreadable drops, in a policed direction, a packet that no rule can judge.
	Unreadable
	// Invalid drops a packet whatever the policy: it is forged, or has nowhere to go.
	Invalid
	// Forward hands the packet to the kernel.
	Forward
	// Redirect sends the packet to another interface.
	Redirect
	// Kernel is a drop that the kernel made, and not policy.
	Kernel
	// Connect says that a connection's first packet has been answered.
	Connect
	// Fail says that a flow which policy admitted was refused, unanswered or reset, or that a DNS
	// lookup failed. The packet itself passes.
	Fail
	// Translate is a step of the NAT of a Pod in a Vpc. It admits nothing.
	Translate
)

// Admits reports whether the step lets a new flow in.
func (k Kind) Admits() bool { return k == Admit || k == AdmitUntracked }

// Drops reports whether the step's verdict is drop or audit.
func (k Kind) Drops() bool {
	return k == Deny || k == Revoke || k == Unreadable || k == Invalid || k == Kernel
}

// ByRules reports whether the rules decide the step.
func (r *Reason) ByRules() bool { return r.Cause == noRule || r.Cause == unrestricted }

// reasons is sorted by number. A test holds it equal to enum reason in the
// programs, and to docs/reference/events.md.
var reasons = [...]Reason{
	{Number: 100, Name: "enter_pod_egress", Label: "enter pod_egress", Kind: Enter},
	{Number: 101, Name: "enter_pod_ingress", Label: "enter pod_ingress", Kind: Enter},
	{Number: 102, Name: "enter_vxlan_ingress", Label: "enter vxlan_ingress", Kind: Enter},
	{Number: 206, Name: "service_miss", Label: "service miss", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_SERVICE_CLOSED, Brief: "Service closed", wordings: []wording{
		{always, "{service} does not offer {port} to this Vpc", "No rule is at fault. A Vpc with spec.service.consume reaches the Services that are annotated with it and the shared ones of Vpc default, on their TCP and UDP ports. 'juneau-top explain' says what is missing."},
	}},
	{Number: backendMissReason, Name: "backend_miss", Label: "backend miss", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_NO_BACKENDS, Brief: "no ready backend", wordings: []wording{
		{always, "{service} has no ready backend for {port}", "No rule is at fault, and the client is refused at once. Check the Service's selector and its Pods' readiness. Only Pods of the Service's own Vpc count."},
	}},
	{Number: 208, Name: "conntrack_miss", Label: "conntrack miss", Kind: Lookup},
	{Number: 300, Name: "acl_pass", Label: "acl pass", Kind: Allow, Layer: policy.KindNetworkACL, Cause: unrestricted},
	{Number: 301, Name: "acl_drop", Label: "acl drop", Kind: Deny, Layer: policy.KindNetworkACL, Cause: noRule},
	{Number: 302, Name: "sg_pass", Label: "sg pass", Kind: Allow, Layer: policy.KindSecurityGroup, Cause: unrestricted},
	{Number: 303, Name: "sg_drop", Label: "sg drop", Kind: Deny, Layer: policy.KindSecurityGroup, Cause: noRule},
	{Number: 304, Name: "l4_unreadable", Label: "policy drop (l4 header unreadable)", Kind: Unreadable, Cause: nodev1.EventCause_EVENT_CAUSE_NO_PORTS, Brief: "no ports", wordings: []wording{
		{laterFragment, "its ports cannot be read, and {side} is policed", "Only a datagram's first fragment has ports. This one came before it, over 5 s after it, or without it. No rule can allow that: look for loss or reordering, or send less than the MTU."},
		{isIPv6, "its ports cannot be read, and {side} is policed", "The packet's headers are cut short or malformed, or it has more than 8 extension headers, a routing header with segments left, or two fragment headers. No rule can allow that: look at the sender."},
		{always, "its ports cannot be read, and {side} is policed", "The packet's headers are cut short or malformed, so there is nothing to judge it by. No rule can allow that: look at the sender."},
	}},
	{Number: 305, Name: "not_ipv4", Label: "policy drop (not ipv4)", Kind: Unreadable, Cause: nodev1.EventCause_EVENT_CAUSE_NOT_IPV4, Brief: "not IPv4", wordings: []wording{
		{isIPv6, "it is IPv6, which this node's agent does not judge, and {side} is policed", "That agent is of a release whose rules speak of IPv4 only. No rule can allow IPv6 there: upgrade the agent."},
		{always, "it is neither IPv4 nor IPv6, and {side} is policed", "Rules speak of IP only, so a policed direction drops every other frame but ARP. No rule can allow that."},
	}},
	{Number: 400, Name: "service_hit", Label: "service hit", Kind: Translate, details: serviceHit},
	{Number: 401, Name: "backend_selected", Label: "backend selected", Kind: Translate, details: backendSelected},
	{Number: 402, Name: "dnat", Label: "dnat", Kind: Translate, details: destinationChange},
	{Number: 403, Name: "snat", Label: "snat", Kind: Translate, details: sourceChange},
	{Number: 404, Name: "napt_allocated", Label: "napt allocated", Kind: Translate, details: portAllocated},
	{Number: 405, Name: "reverse_nat", Label: "reverse nat", Kind: Translate, details: Changes},
	{Number: 406, Name: "icmp_error_translated", Label: "icmp error translated", Kind: Translate, details: Changes},
	{Number: 500, Name: "redirect_ifindex", Label: "redirect ifindex", Kind: Redirect},
	{Number: 501, Name: "redirect_vxlan", Label: "redirect vxlan", Kind: Redirect},
	{Number: 502, Name: "pass_to_kernel", Label: "pass to kernel", Kind: Forward},
	{Number: 503, Name: "no_route", Label: "drop (no route in the Vpc)", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_NO_ROUTE, Brief: "no route", wordings: []wording{
		{isIPv6, "it is IPv6, and an overlay carries only IPv4", "No rule is at fault: only the Pods of Vpc default have IPv6. Dial an IPv4 address, or move the Pod to that Vpc."},
		{at(nodev1.Hook_HOOK_POD_INGRESS), "it comes from outside the Pod's Vpc", "Vpcs are isolated, and no rule can open one to another. Only the answers to the Pod's own flows come in, and its node's probes."},
		{always, "the Vpc has no route to {daddr}", "No rule is at fault. A Pod must be up and in the same Vpc. A Service needs the Vpc's spec.service.consume. An outside address needs a route to a NATGateway, which never leads to the cluster's own Pods, Services and nodes. 'juneau-top explain' says what is missing."},
	}},
	{Number: 700, Name: "conntrack_hit", Label: "conntrack hit", Kind: Tracked, wordings: []wording{{always, "conntrack knows its flow", ""}}},
	{Number: 701, Name: "conntrack_install", Label: "conntrack install", Kind: Admit, Cause: unrestricted},
	{Number: 702, Name: "conntrack_related", Label: "conntrack related", Kind: Tracked, wordings: []wording{{always, "it concerns a flow that conntrack knows", ""}}},
	{Number: 703, Name: "conntrack_revoked", Label: "conntrack revoked", Kind: Revoke, Cause: noRule, Brief: "revoked", wordings: []wording{
		{caused(peerAwaited), "its flow is revoked, since " + awaitedClause, revoked},
		{caused(byRule), "its flow is revoked, since " + ruleClause, revoked},
		{always, "its flow is revoked, since {policy} no longer admits it", revoked},
	}},
	{Number: 704, Name: "conntrack_full", Label: "conntrack full", Kind: AdmitUntracked, Cause: unrestricted, Brief: "untracked", wordings: []wording{
		{always, "", "policy_ct_map had no room and nothing that may be evicted, so the flow is not tracked and its replies are judged as new flows. Look in Conntrack for what fills it."},
	}},
	{Number: 705, Name: "fragment_recorded", Label: "fragment recorded", Kind: Lookup},
	{Number: 706, Name: "fragment_recovered", Label: "fragment recovered", Kind: Lookup},
	{Number: 707, Name: "conntrack_lost", Label: "conntrack lost", Kind: Lookup},
	{Number: 710, Name: "netpol_pass", Label: "netpol pass", Kind: Allow, Layer: policy.KindNetworkPolicy, Cause: unrestricted},
	{Number: 711, Name: "netpol_drop", Label: "netpol drop", Kind: Deny, Layer: policy.KindNetworkPolicy, Cause: noRule},
	{Number: 712, Name: "source_address_drop", Label: "source address drop", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_BAD_SOURCE, Brief: "bad source", wordings: []wording{
		{at(nodev1.Hook_HOOK_VXLAN_INGRESS), "it did not come through the tunnel from the node of its source address", "A node accepts a Pod's packets only from that Pod's node. The Pod may just have moved; otherwise the packet is forged."},
		{isIP, "the sender does not own the source address {saddr}", ownAddressOnly + " No rule can allow that. If the Pod holds a floating address or forwards for others, name its namespace in the agent's --router-namespaces."},
		{always, "the frame could hide its source address", ownAddressOnly + " No rule can allow that: look for VLAN tags in the Pod."},
	}},
	{Number: 713, Name: "service_port_drop", Label: "service port drop", Kind: Deny, Cause: nodev1.EventCause_EVENT_CAUSE_UNDECLARED_PORT, Brief: "undeclared port", wordings: []wording{
		{audited, "{service} does not declare {port}", undeclaredPort + " It was let through: an agent drops it only with --guard-cluster-ips=enforce, outside audit mode."},
		{always, "{service} does not declare {port}", undeclaredPort + " No rule can allow that: fix the client's port, or add it to the Service."},
	}},
	{Number: 714, Name: "router_drop", Label: "router drop", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_ROUTER_MESSAGE, Brief: "not a router", wordings: []wording{
		{always, "it is a router advertisement or a redirect, which a policed Pod may not send", "Such a message could draw other Pods' traffic to the sender. No rule can allow it: look for a routing daemon in the Pod."},
	}},
	{Number: 720, Name: "kernel_drop", Label: "kernel drop", Kind: Kernel, Cause: nodev1.EventCause_EVENT_CAUSE_KERNEL},
	{Number: 721, Name: "connected", Label: "connected", Kind: Connect},
	{Number: 722, Name: "refused", Label: "refused", Kind: Fail},
	{Number: 723, Name: "unanswered", Label: "unanswered", Kind: Fail},
	{Number: 724, Name: "reset", Label: "reset", Kind: Fail},
	{Number: 725, Name: "dns_failed", Label: "dns failed", Kind: Fail},
	{Number: 730, Name: "admin_accept", Label: "admin accept", Kind: Allow, Cause: unrestricted},
	{Number: 731, Name: "admin_drop", Label: "admin drop", Kind: Deny, Cause: noRule, tier: policy.LayerAdmin, wordings: tierDenials(policy.LayerAdmin)},
	{Number: 732, Name: "admin_pass", Label: "admin pass", Kind: Defer, Cause: noRule},
	{Number: 733, Name: "baseline_accept", Label: "baseline accept", Kind: Allow, Cause: unrestricted},
	{Number: 734, Name: "baseline_drop", Label: "baseline drop", Kind: Deny, Cause: noRule, tier: policy.LayerBaseline, wordings: tierDenials(policy.LayerBaseline)},
	{Number: 735, Name: "baseline_pass", Label: "baseline pass", Kind: Defer, Cause: noRule},
	{Number: 736, Name: "nat_full", Label: "nat full", Kind: Invalid, Cause: nodev1.EventCause_EVENT_CAUSE_NAT_FULL, Brief: "no room for NAT", wordings: []wording{
		{always, "its flow cannot be translated, for want of room in ct_map or of a free source port", "No rule is at fault. Look in Conntrack for what fills the table, or raise the agent's --conntrack-entries."},
	}},
}

// tierDenials words the drops of a tier.
func tierDenials(tier policy.LayerKind) []wording {
	in := "in the " + tier.String() + ", "
	return []wording{
		{caused(byRule), in + ruleClause, ""},
		{caused(peerAwaited), in + awaitedClause, ""},
		{caused(nodev1.EventCause_EVENT_CAUSE_FAILS_CLOSED, nodev1.EventCause_EVENT_CAUSE_NO_ROOM), "the " + tier.String() + " fails closed for {side}", ""},
	}
}

const (
	revoked        = "The flow was open when the policy changed. It drops both ways until it expires or a later epoch allows it."
	ownAddressOnly = "A Pod may send only from its own address, or it could pose as another."
	undeclaredPort = "The Service does not declare this port. Where a ClusterIP is an address of the node, as under IPVS, the packet reaches the host's own listeners."
)

// reasonsByNumber is a slice because the agent looks up every step of a flood.
var reasonsByNumber = func() []*Reason {
	index := make([]*Reason, reasons[len(reasons)-1].Number+1)
	for r := range Reasons() {
		index[r.Number] = r
	}
	return index
}()

// Reasons yields every reason, by ascending number. Callers must not change them.
func Reasons() iter.Seq[*Reason] {
	return func(yield func(*Reason) bool) {
		for i := 0; i < len(reasons) && yield(&reasons[i]); i++ {
		}
	}
}

// ReasonOf returns the reason of an event.
func ReasonOf(e *nodev1.Event) *Reason { return LookupReason(e.GetReason()) }

// LookupReason returns the reason with a number. One that only a newer agent knows
// has the number for its name, and a label such as "reason 799".
func LookupReason(number uint32) *Reason {
	if uint64(number) < uint64(len(reasonsByNumber)) && reasonsByNumber[number] != nil {
		return reasonsByNumber[number]
	}
	name := strconv.FormatUint(uint64(number), 10)
	return &Reason{Number: number, Name: name, Label: "reason " + name}
}
