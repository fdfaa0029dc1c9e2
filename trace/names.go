package trace

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

// Reason is the number of a step. Scripts rely on numbers and labels alike, so
// neither ever changes.
type Reason uint32

// Steps that a packet can take. [Reasons] also lists those without a constant.
const (
	EnterPodEgress      Reason = 100
	EnterPodIngress     Reason = 101
	EnterVXLANIngress   Reason = 102
	ServiceMiss         Reason = 206
	BackendMiss         Reason = 207
	ConntrackMiss       Reason = 208
	ACLPass             Reason = 300
	ACLDrop             Reason = 301
	SGPass              Reason = 302
	SGDrop              Reason = 303
	L4UnreadableDrop    Reason = 304
	NotIPv4Drop         Reason = 305
	ServiceHit          Reason = 400
	BackendSelected     Reason = 401
	DNAT                Reason = 402
	SNAT                Reason = 403
	NAPTAllocated       Reason = 404
	ReverseNAT          Reason = 405
	ICMPErrorTranslated Reason = 406
	RedirectIfindex     Reason = 500
	RedirectVXLAN       Reason = 501
	PassToKernel        Reason = 502
	NoRouteDrop         Reason = 503
	ConntrackHit        Reason = 700
	ConntrackInstall    Reason = 701
	ConntrackRelated    Reason = 702
	ConntrackRevoked    Reason = 703
	ConntrackFull       Reason = 704
	FragmentRecorded    Reason = 705
	FragmentRecovered   Reason = 706
	ConntrackLost       Reason = 707
	NetpolPass          Reason = 710
	NetpolDrop          Reason = 711
	SourceAddressDrop   Reason = 712
	ServicePortDrop     Reason = 713
	RouterDrop          Reason = 714
	KernelDrop          Reason = 720
	Connected           Reason = 721
	Refused             Reason = 722
	Unanswered          Reason = 723
	Reset               Reason = 724
	DNSFailed           Reason = 725
	AdminAccept         Reason = 730
	AdminDrop           Reason = 731
	AdminPass           Reason = 732
	BaselineAccept      Reason = 733
	BaselineDrop        Reason = 734
	BaselinePass        Reason = 735
	NATFull             Reason = 736
)

// Reasons lists every reason, by ascending number.
func Reasons() []Reason {
	var all []Reason
	for r := range event.Reasons() {
		all = append(all, Reason(r.Number))
	}
	return all
}

// String returns the label, such as "acl drop". A number that only a newer agent
// knows reads "reason 799".
func (r Reason) String() string { return event.LookupReason(uint32(r)).Label }

// Name returns one word for filters, such as "acl_drop", or else the number.
func (r Reason) Name() string { return event.LookupReason(uint32(r)).Name }

// HookName returns "pod_egress", "pod_ingress", "vxlan_ingress" or "kernel".
//
// Like the other names, it is empty for the unspecified value, and the number
// for a value that only a newer agent knows.
func HookName(hook nodev1.Hook) string { return event.HookName(hook) }

// VerdictName returns "pass", "drop", "audit" or "redirect".
func VerdictName(verdict nodev1.Verdict) string { return event.VerdictName(verdict) }

// DirectionName returns "request" or "reply".
func DirectionName(direction nodev1.Direction) string { return event.DirectionName(direction) }

// StageName returns "kernel", "rate_limit", "queue", "flow_log" or "otlp".
func StageName(stage nodev1.LossStage) string { return event.StageName(stage) }

// ProtoName names what an event's frame carries: its IP protocol as a manifest
// would ("tcp", "253"), or else its EtherType ("arp", "ipv6", "0x88cc").
func ProtoName(e *nodev1.Event) string { return event.ProtoName(e) }

// AppendTCPFlags appends the names of the flags that are set, as in "SYN,ACK".
func AppendTCPFlags(b []byte, flags uint32) []byte { return event.AppendTCPFlags(b, flags) }
