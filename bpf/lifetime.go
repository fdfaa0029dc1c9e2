package bpf

import "time"

// FragmentLifetime is how long an entry of ipv4_frag_map counts as present.
const FragmentLifetime = time.Duration(datapathLifetimeLIFETIME_FRAGMENT) * time.Second

const (
	protoICMP = 1
	protoTCP  = 6
	protoUDP  = 17
)

// Lifetime returns how long the entry's pair may stay idle. It mirrors ct_lifetime.
func Lifetime(key *CtKey, entry *CtEntry) time.Duration {
	seconds := datapathLifetimeLIFETIME_TCP_NEW
	switch {
	case key.Proto == protoUDP:
		seconds = datapathLifetimeLIFETIME_UDP
	case key.Proto == protoICMP:
		seconds = datapathLifetimeLIFETIME_ICMP
	case key.Proto != protoTCP:
		seconds = datapathLifetimeLIFETIME_OTHER
	case entry.State == datapathCtStateCT_STATE_ESTABLISHED:
		seconds = datapathLifetimeLIFETIME_TCP_ESTABLISHED
	case entry.State == datapathCtStateCT_STATE_FIN_WAIT:
		seconds = datapathLifetimeLIFETIME_TCP_FIN_WAIT
	case entry.State == datapathCtStateCT_STATE_CLOSED:
		seconds = datapathLifetimeLIFETIME_TCP_CLOSED
	}
	return time.Duration(seconds) * time.Second
}

// Twin returns the key of the other entry of a pair. It mirrors ct_twin_key.
func Twin(key CtKey) CtKey {
	key.Saddr, key.Daddr = key.Daddr, key.Saddr
	key.Sport, key.Dport = key.Dport, key.Sport
	key.Hook = HookPodEgress + HookPodIngress - key.Hook
	if key.Proto == protoICMP {
		const echo, echoReply, timestamp, timestampReply = 8, 0, 13, 14
		switch key.IcmpType {
		case echo, echoReply:
			key.IcmpType = echo + echoReply - key.IcmpType
		case timestamp, timestampReply:
			key.IcmpType = timestamp + timestampReply - key.IcmpType
		}
	}
	return key
}
