package bpf

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"
)

// FragmentLifetime is how long an entry of ipv4_frag_map or ipv6_frag_map counts as present.
const FragmentLifetime = time.Duration(datapathLifetimeLIFETIME_FRAGMENT) * time.Second

// Lifetimes says how long a TCP connection may idle. A zero field stands for its default.
type Lifetimes struct{ Established, HalfClosed time.Duration }

// DefaultLifetimes returns 24 hours and 1 hour, which kube-proxy gives netfilter's conntrack.
func DefaultLifetimes() Lifetimes {
	return Lifetimes{datapathLifetimeLIFETIME_TCP_ESTABLISHED.duration(), datapathLifetimeLIFETIME_TCP_FIN_WAIT.duration()}
}

func (l Lifetimes) orDefault() Lifetimes {
	defaults := DefaultLifetimes()
	return Lifetimes{cmp.Or(l.Established, defaults.Established), cmp.Or(l.HalfClosed, defaults.HalfClosed)}
}

func (l datapathLifetime) duration() time.Duration { return time.Duration(l) * time.Second }

// CheckLifetime says why a duration cannot be a field of Lifetimes.
func CheckLifetime(d time.Duration) error {
	const longest = 365 * 24 * time.Hour
	if shortest := datapathLifetimeLIFETIME_TCP_CLOSED.duration(); d < shortest || d > longest || d%time.Second != 0 {
		return fmt.Errorf("a lifetime of %s is not possible: use whole seconds from %s to %.0fh", d, shortest, longest.Hours())
	}
	return nil
}

// apply makes these the lifetimes of the programs in a spec.
func (l Lifetimes) apply(spec *ebpf.CollectionSpec) error {
	l = l.orDefault()
	return errors.Join(CheckLifetime(l.Established), CheckLifetime(l.HalfClosed),
		spec.Variables[datapathVarEstablishedLifetime].Set(uint32(l.Established/time.Second)),
		spec.Variables[datapathVarHalfClosedLifetime].Set(uint32(l.HalfClosed/time.Second)))
}

// Of returns how long the pair of an entry of that protocol may stay idle. It mirrors ct_lifetime.
func (l Lifetimes) Of(proto uint8, entry *CtEntry) time.Duration {
	switch {
	case proto == protoUDP:
		return datapathLifetimeLIFETIME_UDP.duration()
	case proto == protoICMP || proto == protoICMPv6:
		return datapathLifetimeLIFETIME_ICMP.duration()
	case proto != protoTCP:
		return datapathLifetimeLIFETIME_OTHER.duration()
	case entry.State == datapathCtStateCT_STATE_ESTABLISHED:
		return l.orDefault().Established
	case entry.State == datapathCtStateCT_STATE_FIN_WAIT:
		return l.orDefault().HalfClosed
	case entry.State == datapathCtStateCT_STATE_CLOSED:
		return datapathLifetimeLIFETIME_TCP_CLOSED.duration()
	}
	return datapathLifetimeLIFETIME_TCP_NEW.duration()
}

// Lifetime is [Lifetimes.Of] with the default lifetimes.
func Lifetime(key *CtKey, entry *CtEntry) time.Duration { return Lifetimes{}.Of(key.Proto, entry) }
