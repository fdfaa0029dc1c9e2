package event

import (
	"strconv"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// HookName returns "pod_egress", "pod_ingress", "vxlan_ingress" or "kernel".
//
// Like the other names, it is empty for the unspecified value, and the number
// for a value that only a newer agent knows.
func HookName(hook nodev1.Hook) string {
	return name(int32(hook), "pod_egress", "pod_ingress", "vxlan_ingress", "kernel")
}

// PlaceName returns "node" or "pod".
func PlaceName(place nodev1.Place) string { return name(int32(place), "node", "pod") }

// PassageName returns "receiving", "forwarding" or "sending".
func PassageName(passage nodev1.Passage) string {
	return name(int32(passage), "receiving", "forwarding", "sending")
}

// VerdictName returns "pass", "drop", "audit" or "redirect".
func VerdictName(verdict nodev1.Verdict) string {
	return name(int32(verdict), "pass", "drop", "audit", "redirect")
}

// DirectionName returns "request" or "reply".
func DirectionName(direction nodev1.Direction) string {
	return name(int32(direction), "request", "reply")
}

// RealKindName returns "direct", "own_node", "masqueraded", "backend", "untranslated", "vpc_backend" or "outside".
func RealKindName(kind nodev1.RealKind) string {
	return name(int32(kind), "direct", "own_node", "masqueraded", "backend", "untranslated", "vpc_backend", "outside")
}

// StageName returns "kernel", "rate_limit", "queue", "flow_log" or "otlp".
func StageName(stage nodev1.LossStage) string {
	return name(int32(stage), "kernel", "rate_limit", "queue", "flow_log", "otlp")
}

// ProtoName names what an event's frame carries: its IP protocol as a manifest
// would ("tcp", "253"), or else its EtherType ("arp", "ipv6", "0x88cc").
func ProtoName(e *nodev1.Event) string {
	if len(e.Saddr) > 0 {
		return policy.Protocol(e.Proto & 0xff).String()
	}
	switch e.EtherType {
	case EtherTypeIPv4:
		return "ipv4"
	case 0x0806:
		return "arp"
	case EtherTypeIPv6:
		return "ipv6"
	}
	return "0x" + strconv.FormatUint(uint64(e.EtherType)|0x10000, 16)[1:]
}

// name picks from the names of the values 1, 2, 3 and so on. It is not generic,
// since names would then escape to the heap in callers from other packages.
func name(value int32, names ...string) string {
	switch {
	case value == 0:
		return ""
	case value > 0 && int(value) <= len(names):
		return names[value-1]
	}
	return strconv.Itoa(int(value))
}

// Bits of an event's TCP flags.
const (
	FIN = 0x01
	SYN = 0x02
	RST = 0x04
	ACK = 0x10
)

// IsSYN reports whether TCP flags are those of a connection's first packet.
func IsSYN(flags uint32) bool { return flags&(SYN|ACK) == SYN }

// tcpFlagNames names the bits, lowest first.
var tcpFlagNames = [...]string{"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"}

// AppendTCPFlags appends the names of the flags that are set, as in "SYN,ACK".
func AppendTCPFlags(b []byte, flags uint32) []byte {
	start := len(b)
	for bit, name := range tcpFlagNames {
		if flags&(1<<bit) == 0 {
			continue
		}
		if len(b) > start {
			b = append(b, ',')
		}
		b = append(b, name...)
	}
	return b
}
