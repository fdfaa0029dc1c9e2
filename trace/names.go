package trace

import (
	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
)

// HookName returns "pod_egress", "pod_ingress" or "vxlan_ingress".
//
// Like the other names, it is empty for the unspecified value, and the number
// for a value that only a newer agent knows.
func HookName(hook nodev1.Hook) string { return event.HookName(hook) }

// VerdictName returns "pass", "drop", "audit" or "redirect".
func VerdictName(verdict nodev1.Verdict) string { return event.VerdictName(verdict) }

// DirectionName returns "request" or "reply".
func DirectionName(direction nodev1.Direction) string { return event.DirectionName(direction) }

// StageName returns "kernel", "rate_limit", "queue" or "flow_log".
func StageName(stage nodev1.LossStage) string { return event.StageName(stage) }

// ProtoName names what an event's frame carries: its IP protocol as a manifest
// would ("tcp", "253"), or else its EtherType ("arp", "ipv6", "0x88cc").
func ProtoName(e *nodev1.Event) string { return event.ProtoName(e) }

// AppendTCPFlags appends the names of the flags that are set, as in "SYN,ACK".
func AppendTCPFlags(b []byte, flags uint32) []byte { return event.AppendTCPFlags(b, flags) }
