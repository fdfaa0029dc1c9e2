package event

import (
	"net/netip"
	"strconv"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/text"
)

// timeLayout has a fixed width, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000000000Z"

// AppendEvent appends an event of a node as one flat JSON object, without a
// newline. The fields up to "rule" are always there, except names and what NAT adds; the
// rest only where they apply. No control character is left unescaped.
func AppendEvent(b []byte, node string, e *nodev1.Event) []byte {
	b = appendTime(append(b, `{"time":"`...), e.Time)
	return appendTail(appendKernel(appendDecision(appendFlow(appendStep(b, node, e), e), e), e), e)
}

func appendStep(b []byte, node string, e *nodev1.Event) []byte {
	b = appendText(b, `","node":`, node)
	b = appendText(b, `,"hook":`, HookName(e.Hook))
	b = appendNumber(b, `,"reason":`, e.Reason)
	b = appendText(b, `,"label":`, ReasonOf(e).Label)
	b = appendText(b, `,"verdict":`, VerdictName(e.Verdict))
	return appendText(b, `,"direction":`, DirectionName(e.Direction))
}

func appendFlow(b []byte, e *nodev1.Event) []byte {
	b = appendText(b, `,"proto":`, ProtoName(e))
	b = appendAddress(b, `,"saddr":`, e.Saddr)
	b = appendNumber(b, `,"sport":`, e.Sport)
	b = appendAddress(b, `,"daddr":`, e.Daddr)
	b = appendNumber(b, `,"dport":`, e.Dport)
	b = appendText(b, `,"src_pod":`, e.SrcPod)
	b = appendText(b, `,"dst_pod":`, e.DstPod)
	b = appendAnyText(b, `,"src_workload":`, e.SrcWorkload)
	b = appendAnyText(b, `,"dst_workload":`, e.DstWorkload)
	b = appendAnyText(b, `,"service":`, e.Service)
	b = appendAnyText(b, `,"src_name":`, e.SrcName)
	b = appendAnyText(b, `,"dst_name":`, e.DstName)
	if e.RealKind != 0 {
		b = appendText(b, `,"real_kind":`, RealKindName(e.RealKind))
	}
	if len(e.RealAddr) > 0 {
		b = appendAddress(b, `,"real_addr":`, e.RealAddr)
		b = appendNumber(b, `,"real_port":`, e.RealPort)
	}
	b = appendAnyText(b, `,"backend_pod":`, e.BackendPod)
	if len(e.NatSaddr) > 0 {
		b = appendAddress(b, `,"nat_saddr":`, e.NatSaddr)
		b = appendNumber(b, `,"nat_sport":`, e.NatSport)
		b = appendAddress(b, `,"nat_daddr":`, e.NatDaddr)
		b = appendNumber(b, `,"nat_dport":`, e.NatDport)
	}
	return appendNumber(b, `,"epoch":`, e.Epoch)
}

func appendDecision(b []byte, e *nodev1.Event) []byte {
	b = appendText(b, `,"policy":`, e.Policy)
	b = appendText(b, `,"rule":`, e.Rule)
	b = appendAnyText(b, `,"cause":`, CauseName(e.Cause))
	b = appendAnyText(b, `,"rule_name":`, e.RuleName)
	b = appendAnyText(b, `,"rule_text":`, e.RuleText)
	b = appendAnyText(b, `,"note":`, e.Note)
	b = appendAnyText(b, `,"dns_name":`, e.DnsName)
	b = appendAnyText(b, `,"dns_type":`, e.DnsType)
	if e.PeerUnknown {
		b = append(b, `,"peer_unknown":true`...)
	}
	return b
}

func appendKernel(b []byte, e *nodev1.Event) []byte {
	b = appendAnyText(b, `,"kernel_reason":`, e.KernelReason)
	b = appendAnyText(b, `,"kernel_function":`, e.KernelFunction)
	b = appendAnyText(b, `,"where":`, PlaceName(e.Where))
	b = appendAnyText(b, `,"passage":`, PassageName(e.Passage))
	b = appendAnyText(b, `,"interface":`, e.Interface)
	b = appendNonZero(b, `,"count":`, e.Count)
	if e.LastTime != 0 {
		b = append(appendTime(append(b, `,"last_time":"`...), e.LastTime), '"')
	}
	b = appendNonZero(b, `,"mtu":`, e.Mtu)
	return appendNonZero(b, `,"handshake_ns":`, e.HandshakeNs)
}

func appendTail(b []byte, e *nodev1.Event) []byte {
	b = appendNumber(b, `,"vpc_id":`, e.VpcId)
	b = appendNumber(b, `,"length":`, e.Length)
	b = appendHeaders(b, e)
	b = appendNumber(b, `,"visit":`, e.Visit)
	return append(b, '}')
}

// AppendLoss appends a node's count of lost events as one flat JSON object,
// without a newline.
func AppendLoss(b []byte, node string, loss *nodev1.Loss) []byte {
	b = appendText(b, `{"node":`, node)
	b = appendNumber(b, `,"lost":`, loss.Count)
	b = appendText(b, `,"stage":`, StageName(loss.Stage))
	return append(b, '}')
}

// hasEtherType reports whether an event shows its EtherType. Scripts find IPv6 by it too.
func hasEtherType(e *nodev1.Event) bool { return !isIP(e) || e.EtherType == EtherTypeIPv6 }

func appendHeaders(b []byte, e *nodev1.Event) []byte {
	if hasEtherType(e) {
		b = appendNumber(b, `,"ether_type":`, e.EtherType)
	}
	if !isIP(e) {
		return b
	}
	b = appendNumber(b, `,"ip_id":`, e.IpId)
	b = appendNonZero(b, `,"digest":`, e.Digest)
	if e.FragmentOffset > 0 || e.MoreFragments {
		b = appendNumber(b, `,"fragment_offset":`, e.FragmentOffset)
		b = strconv.AppendBool(append(b, `,"more_fragments":`...), e.MoreFragments)
	}
	if e.FragmentOffset > 0 {
		return b
	}
	switch e.Proto {
	case uint32(policy.TCP):
		b = appendNumber(b, `,"tcp_seq":`, e.TcpSeq)
		b = append(AppendTCPFlags(append(b, `,"tcp_flags":"`...), e.TcpFlags), '"')
	case uint32(Family(e).ICMP()):
		b = appendNumber(b, `,"icmp_type":`, e.IcmpType)
		b = appendNumber(b, `,"icmp_code":`, e.IcmpCode)
	}
	if len(e.QuotedDaddr) > 0 {
		b = appendText(b, `,"quoted_proto":`, policy.Protocol(e.QuotedProto&0xff).String())
		b = appendNumber(b, `,"quoted_sport":`, e.QuotedSport)
		b = appendAddress(b, `,"quoted_daddr":`, e.QuotedDaddr)
		b = appendNumber(b, `,"quoted_dport":`, e.QuotedDport)
		b = appendAnyText(b, `,"quoted_pod":`, e.QuotedPod)
		b = appendAnyText(b, `,"quoted_workload":`, e.QuotedWorkload)
		b = appendAnyText(b, `,"quoted_name":`, e.QuotedName)
	}
	return b
}

func appendTime(b []byte, unixNano int64) []byte {
	return time.Unix(0, unixNano).UTC().AppendFormat(b, timeLayout)
}

func appendNumber[N uint32 | uint64](b []byte, key string, n N) []byte {
	return strconv.AppendUint(append(b, key...), uint64(n), 10)
}

func appendNonZero[N uint32 | uint64](b []byte, key string, n N) []byte {
	if n == 0 {
		return b
	}
	return appendNumber(b, key, n)
}

// appendAnyText leaves an empty field out.
func appendAnyText(b []byte, key, s string) []byte {
	if s == "" {
		return b
	}
	return appendText(b, key, s)
}

func appendAddress(b []byte, key string, address []byte) []byte {
	b = append(append(b, key...), '"')
	if addr, ok := netip.AddrFromSlice(address); ok {
		b = addr.AppendTo(b)
	}
	return append(b, '"')
}

func appendText(b []byte, key, s string) []byte { return text.AppendJSON(append(b, key...), s) }

// AppendEventYAML appends the fields of [AppendEvent] as one YAML document,
// which starts with "---" and ends with a newline.
func AppendEventYAML(b []byte, node string, e *nodev1.Event) []byte {
	return toYAML(AppendEvent(b, node, e), len(b))
}

// AppendLossYAML appends the fields of [AppendLoss] as one YAML document.
func AppendLossYAML(b []byte, node string, loss *nodev1.Loss) []byte {
	return toYAML(AppendLoss(b, node, loss), len(b))
}

// toYAML rewrites the flat JSON object at b[start:] in block style. Values stay
// as they are, since YAML reads JSON's, and quotes keep rule "100" a string. A YAML
// library would sort the fields, and allocate for each.
func toYAML(b []byte, start int) []byte {
	end := len(b)
	b = append(b, "---\n"...)
	inKey, inString := true, false
	for i := start + 1; i < end-1; i++ {
		switch c := b[i]; {
		case inKey && c == '"':
		case inKey && c == ':':
			b, inKey = append(b, ": "...), false
		case !inString && c == ',':
			b, inKey = append(b, '\n'), true
		case inString && c == '\\':
			b = append(b, c, b[i+1])
			i++
		default:
			inString = inString != (c == '"')
			b = append(b, c)
		}
	}
	b = append(b, '\n')
	return append(b[:start], b[end:]...)
}
