package bpf

import (
	"slices"
	"unsafe"

	"github.com/cilium/ebpf"
)

const (
	protoICMP   = 1
	protoTCP    = 6
	protoUDP    = 17
	protoICMPv6 = 58
)

// Flow is one direction of a flow at one hook, in either family. It is the key of policy_ct6_map.
type Flow = datapathFlow

// FlowKey is the key of either conntrack table.
type FlowKey interface {
	CtKey | Flow
	Flow() Flow
}

// Flow returns the key with wide addresses.
func (k CtKey) Flow() Flow {
	return Flow{
		Scope: k.Scope, Endpoint: k.Endpoint, Saddr: AddressOf(ToAddr(k.Saddr)), Daddr: AddressOf(ToAddr(k.Daddr)),
		Sport: k.Sport, Dport: k.Dport, Proto: k.Proto, Hook: k.Hook, IcmpType: k.IcmpType,
	}
}

// Flow returns f, so that it is a [FlowKey].
func (f Flow) Flow() Flow { return f }

// CtKey returns the key of an IPv4 flow in policy_ct_map.
func (f Flow) CtKey() CtKey {
	return CtKey{
		Scope: f.Scope, Endpoint: f.Endpoint, Saddr: FromAddr(f.Saddr.Addr()), Daddr: FromAddr(f.Daddr.Addr()),
		Sport: f.Sport, Dport: f.Dport, Proto: f.Proto, Hook: f.Hook, IcmpType: f.IcmpType,
	}
}

// FlowOf decodes a key of either conntrack table, which it tells by its length.
func FlowOf(key []byte) Flow {
	if len(key) == int(unsafe.Sizeof(CtKey{})) {
		return decode[CtKey](key).Flow()
	}
	return decode[Flow](key)
}

// MapKey undoes FlowOf: it returns the flow's key in the table of its family.
func (f Flow) MapKey() []byte {
	if f.isIPv4() {
		return bytesOf(new(f.CtKey()))
	}
	return bytesOf(new(f))
}

func (f Flow) isIPv4() bool { return f.Daddr.Addr().Is4() }

// bytesOf returns a value's own memory. encoding/binary would be slow on a full table.
func bytesOf[T CtKey | Flow | CtEntry | NatEntry](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value)) //nolint:gosec // Each has the kernel's layout.
}

func decode[T CtKey | Flow | CtEntry | NatEntry](raw []byte) (value T) {
	copy(bytesOf(&value), raw)
	return value
}

// Twin is [Flow.Twin] for a key of policy_ct_map.
func Twin(key CtKey) CtKey { return key.Flow().Twin().CtKey() }

// Twin returns the key of the other entry of a pair. It mirrors ct_twin_key.
func (f Flow) Twin() Flow {
	f.Saddr, f.Daddr, f.Sport, f.Dport = f.Daddr, f.Saddr, f.Dport, f.Sport
	f.Hook = HookPodEgress + HookPodIngress - f.Hook
	swap := func(query, answer uint8) {
		if f.IcmpType == query || f.IcmpType == answer {
			f.IcmpType ^= query ^ answer
		}
	}
	const echo, echoReply, timestamp, timestampReply, echo6, echoReply6 = 8, 0, 13, 14, 128, 129
	switch {
	case f.Proto == protoICMP && f.isIPv4():
		swap(echo, echoReply)
		swap(timestamp, timestampReply)
	case f.Proto == protoICMPv6 && !f.isIPv4():
		swap(echo6, echoReply6)
	}
	return f
}

// RunOnKeys runs CtReap, CtTally or CtOverdue on any number of keys, and sums what it returns.
func RunOnKeys[K FlowKey](program *ebpf.Program, keys []K) (uint32, error) {
	var key K
	if unsafe.Sizeof(key) == unsafe.Sizeof(CtKey{}) {
		return runOn(program, keys, MaxReapKeys, nil)
	}
	return runOn(program, keys, int(datapathLimitMAX_RUN_FLOWS), &skbContext{Cb: [5]uint32{1}})
}

// skbContext is the start of a struct __sk_buff.
type skbContext struct {
	_  [12]uint32
	Cb [5]uint32
}

// runOn runs a program on frames that hold at most so many items after their Ethernet header.
func runOn[T CtKey | Flow | datapathCtTicket](program *ebpf.Program, items []T, most int, context *skbContext) (sum uint32, err error) {
	const ethernetHeader = 14
	frame, options := make([]byte, ethernetHeader), &ebpf.RunOptions{}
	if context != nil {
		options.Context = context
	}
	for batch := range slices.Chunk(items, most) {
		raw := unsafe.Slice((*byte)(unsafe.Pointer(&batch[0])), len(batch)*int(unsafe.Sizeof(batch[0]))) //nolint:gosec // It has the kernel's layout.
		frame = append(frame[:ethernetHeader], raw...)
		options.Data = frame
		n, err := program.Run(options)
		if err != nil {
			return sum, err
		}
		sum += n
	}
	return sum, nil
}
