package event

import (
	"net/netip"
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

// timeLayout has a fixed width, so that times sort as text.
const timeLayout = "2006-01-02T15:04:05.000000000Z"

// AppendEvent appends an event of a node as one flat JSON object, without a
// newline. The fields up to "rule" are always there; the rest only where they
// apply. No control character is left unescaped.
func AppendEvent(b []byte, node string, e *nodev1.Event) []byte {
	b = appendTime(append(b, `{"time":"`...), e.Time)
	return appendTail(appendDecision(appendFlow(appendStep(b, node, e), e), e), e)
}

func appendStep(b []byte, node string, e *nodev1.Event) []byte {
	b = appendText(b, `","node":`, node)
	b = appendText(b, `,"hook":`, trace.HookName(e.Hook))
	b = appendNumber(b, `,"reason":`, e.Reason)
	b = appendText(b, `,"label":`, trace.Reason(e.Reason).String())
	b = appendText(b, `,"verdict":`, trace.VerdictName(e.Verdict))
	return appendText(b, `,"direction":`, trace.DirectionName(e.Direction))
}

func appendFlow(b []byte, e *nodev1.Event) []byte {
	b = appendText(b, `,"proto":`, trace.ProtoName(e))
	b = appendAddress(b, `,"saddr":`, e.Saddr)
	b = appendNumber(b, `,"sport":`, e.Sport)
	b = appendAddress(b, `,"daddr":`, e.Daddr)
	b = appendNumber(b, `,"dport":`, e.Dport)
	b = appendText(b, `,"src_pod":`, e.SrcPod)
	b = appendText(b, `,"dst_pod":`, e.DstPod)
	return appendNumber(b, `,"epoch":`, e.Epoch)
}

func appendDecision(b []byte, e *nodev1.Event) []byte {
	b = appendText(b, `,"policy":`, e.Policy)
	b = appendText(b, `,"rule":`, e.Rule)
	if e.RuleText != "" {
		b = appendText(b, `,"rule_text":`, e.RuleText)
	}
	if e.Note != "" {
		b = appendText(b, `,"note":`, e.Note)
	}
	if e.PeerUnknown {
		b = append(b, `,"peer_unknown":true`...)
	}
	return b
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
	b = appendText(b, `,"stage":`, trace.StageName(loss.Stage))
	return append(b, '}')
}

// isIP reports whether the programs read an IP header.
func isIP(e *nodev1.Event) bool { return len(e.Saddr) > 0 }

func appendHeaders(b []byte, e *nodev1.Event) []byte {
	if !isIP(e) {
		return appendNumber(b, `,"ether_type":`, e.EtherType)
	}
	b = appendNumber(b, `,"ip_id":`, e.IpId)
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
		b = append(trace.AppendTCPFlags(append(b, `,"tcp_flags":"`...), e.TcpFlags), '"')
	case uint32(policy.ICMP):
		b = appendNumber(b, `,"icmp_type":`, e.IcmpType)
		b = appendNumber(b, `,"icmp_code":`, e.IcmpCode)
	}
	return b
}

func appendTime(b []byte, unixNano int64) []byte {
	return time.Unix(0, unixNano).UTC().AppendFormat(b, timeLayout)
}

func appendNumber[N uint32 | uint64](b []byte, key string, n N) []byte {
	return strconv.AppendUint(append(b, key...), uint64(n), 10)
}

func appendAddress(b []byte, key string, address []byte) []byte {
	b = append(append(b, key...), '"')
	if addr, ok := netip.AddrFromSlice(address); ok {
		b = addr.AppendTo(b)
	}
	return append(b, '"')
}

// appendText escapes more than JSON asks for: whatever does not print, so that
// text from a cluster cannot steer the terminal that shows it.
func appendText(b []byte, key, s string) []byte {
	b = append(append(b, key...), '"')
	plain := 0
	for plain < len(s) && s[plain] >= ' ' && s[plain] <= '~' && s[plain] != '"' && s[plain] != '\\' {
		plain++
	}
	b = append(b, s[:plain]...)
	for _, r := range s[plain:] {
		switch {
		case r == '"' || r == '\\':
			b = append(b, '\\', byte(r))
		case unicode.IsPrint(r):
			b = utf8.AppendRune(b, r)
		case r > 0xffff:
			// JSON would need a surrogate pair, which YAML refuses.
			b = appendEscape(b, utf8.RuneError)
		default:
			b = appendEscape(b, r)
		}
	}
	return append(b, '"')
}

func appendEscape(b []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(b, '\\', 'u', hex[r>>12&0xf], hex[r>>8&0xf], hex[r>>4&0xf], hex[r&0xf])
}
