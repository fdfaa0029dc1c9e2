package trace

import (
	"cmp"
	"slices"
	"strconv"
)

// Reason is the number of a step. Scripts rely on numbers and labels alike, so
// neither ever changes.
type Reason uint32

// The steps that a packet can take.
const (
	EnterPodEgress    Reason = 100
	EnterPodIngress   Reason = 101
	EnterVXLANIngress Reason = 102
	ConntrackMiss     Reason = 208
	ACLPass           Reason = 300
	ACLDrop           Reason = 301
	SGPass            Reason = 302
	SGDrop            Reason = 303
	L4UnreadableDrop  Reason = 304
	NotIPv4Drop       Reason = 305
	RedirectIfindex   Reason = 500
	RedirectVXLAN     Reason = 501
	PassToKernel      Reason = 502
	NoRouteDrop       Reason = 503
	ConntrackHit      Reason = 700
	ConntrackInstall  Reason = 701
	ConntrackRelated  Reason = 702
	ConntrackRevoked  Reason = 703
	ConntrackFull     Reason = 704
	FragmentRecorded  Reason = 705
	FragmentRecovered Reason = 706
	NetpolPass        Reason = 710
	NetpolDrop        Reason = 711
	SourceAddressDrop Reason = 712
	ServicePortDrop   Reason = 713
)

type reasonText struct {
	reason      Reason
	name, label string
}

// reasons is sorted by number.
var reasons = [...]reasonText{
	{EnterPodEgress, "enter_pod_egress", "enter pod_egress"},
	{EnterPodIngress, "enter_pod_ingress", "enter pod_ingress"},
	{EnterVXLANIngress, "enter_vxlan_ingress", "enter vxlan_ingress"},
	{ConntrackMiss, "conntrack_miss", "conntrack miss"},
	{ACLPass, "acl_pass", "acl pass"},
	{ACLDrop, "acl_drop", "acl drop"},
	{SGPass, "sg_pass", "sg pass"},
	{SGDrop, "sg_drop", "sg drop"},
	{L4UnreadableDrop, "l4_unreadable", "policy drop (l4 header unreadable)"},
	{NotIPv4Drop, "not_ipv4", "policy drop (not ipv4)"},
	{RedirectIfindex, "redirect_ifindex", "redirect ifindex"},
	{RedirectVXLAN, "redirect_vxlan", "redirect vxlan"},
	{PassToKernel, "pass_to_kernel", "pass to kernel"},
	{NoRouteDrop, "no_route", "drop (no route in the Vpc)"},
	{ConntrackHit, "conntrack_hit", "conntrack hit"},
	{ConntrackInstall, "conntrack_install", "conntrack install"},
	{ConntrackRelated, "conntrack_related", "conntrack related"},
	{ConntrackRevoked, "conntrack_revoked", "conntrack revoked"},
	{ConntrackFull, "conntrack_full", "conntrack full"},
	{FragmentRecorded, "fragment_recorded", "fragment recorded"},
	{FragmentRecovered, "fragment_recovered", "fragment recovered"},
	{NetpolPass, "netpol_pass", "netpol pass"},
	{NetpolDrop, "netpol_drop", "netpol drop"},
	{SourceAddressDrop, "source_address_drop", "source address drop"},
	{ServicePortDrop, "service_port_drop", "service port drop"},
}

// Reasons lists every reason, by ascending number.
func Reasons() []Reason {
	all := make([]Reason, len(reasons))
	for i, text := range reasons {
		all[i] = text.reason
	}
	return all
}

// String returns the label, such as "acl drop". A number that only a newer agent
// knows reads "reason 799".
func (r Reason) String() string {
	if text, ok := r.text(); ok {
		return text.label
	}
	return "reason " + strconv.FormatUint(uint64(r), 10)
}

// Name returns one word for filters, such as "acl_drop", or else the number.
func (r Reason) Name() string {
	if text, ok := r.text(); ok {
		return text.name
	}
	return strconv.FormatUint(uint64(r), 10)
}

func (r Reason) text() (reasonText, bool) {
	i, ok := slices.BinarySearchFunc(reasons[:], r, func(text reasonText, r Reason) int {
		return cmp.Compare(text.reason, r)
	})
	if !ok {
		return reasonText{}, false
	}
	return reasons[i], true
}
