package dns

import (
	"encoding/binary"
	"errors"
	"math"
	"net"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"
)

const (
	// maxName bounds a name's text. No host name is longer, but escapes can make one so.
	maxName = 253
	// maxPasses bounds how often an answer is read whose aliases are out of order.
	maxPasses = 4
)

// message is one DNS message, read as far as its question. It reuses its buffers.
type message struct {
	dnsmessage.Header

	// name is empty if there is no question, as in some refusals.
	name   []byte
	qtype  dnsmessage.Type
	parser dnsmessage.Parser
	target dnsmessage.Name
	addrs  []netip.Addr
}

// read reports whether data starts as a query for one name, or as the answer to one.
func (m *message) read(data []byte) bool {
	var err error
	if m.Header, err = m.parser.Start(data); err != nil || m.OpCode != 0 {
		return false
	}
	m.name = m.name[:0]
	question, err := m.parser.Question()
	if err != nil {
		return errors.Is(err, dnsmessage.ErrSectionDone) && m.Response && m.RCode != dnsmessage.RCodeSuccess
	}
	m.target, m.qtype = question.Name, question.Type
	m.name = appendText(m.name, question.Name.Data[:question.Name.Length])
	return question.Class == dnsmessage.ClassINET && m.parser.SkipAllQuestions() == nil
}

// records is what an answer holds for its question.
type records struct {
	// addrs is valid until the next message.
	addrs []netip.Addr
	// ttl is the least of the addresses' and their aliases'.
	ttl time.Duration
	// found is set if there is a record of the type that was asked for.
	found bool
	// cut is set if the answer ends early, so that it may have more.
	cut bool
}

// records follows the aliases from the question's name. It ignores the records of any other name.
func (m *message) records() (r records) {
	ttl := uint32(math.MaxUint32)
	m.addrs = m.addrs[:0]
	for range maxPasses {
		parser, skipped, again := m.parser, false, false
		for {
			h, err := parser.AnswerHeader()
			switch {
			case err != nil:
			case h.Class != dnsmessage.ClassINET || !sameName(&h.Name, &m.target):
				skipped, err = true, parser.SkipAnswer()
			case h.Type == m.qtype && holdsAddress(&h):
				var addr netip.Addr
				if addr, err = readAddress(&parser, h.Type); err == nil {
					m.addrs, ttl, r.found = append(m.addrs, addr), min(ttl, h.TTL), true
				}
			case h.Type == dnsmessage.TypeCNAME && m.qtype != dnsmessage.TypeCNAME && !r.found:
				var alias dnsmessage.CNAMEResource
				if alias, err = parser.CNAMEResource(); err == nil {
					m.target, ttl, again = alias.CNAME, min(ttl, h.TTL), skipped
				}
			default:
				r.found, err = r.found || h.Type == m.qtype, parser.SkipAnswer()
			}
			if err != nil {
				r.cut = err != dnsmessage.ErrSectionDone //nolint:errorlint // It is never wrapped, and each answer comes here.
				break
			}
		}
		if !again || r.found {
			break
		}
	}
	r.addrs, r.ttl = m.addrs, time.Duration(ttl)*time.Second
	return r
}

// holdsAddress reports whether a record is an A or AAAA record of the right length.
func holdsAddress(h *dnsmessage.ResourceHeader) bool {
	return h.Type == dnsmessage.TypeA && h.Length == net.IPv4len || h.Type == dnsmessage.TypeAAAA && h.Length == net.IPv6len
}

// readAddress reads the body of such a record. A client reaches an IPv4-mapped address over IPv4.
func readAddress(parser *dnsmessage.Parser, t dnsmessage.Type) (netip.Addr, error) {
	if t == dnsmessage.TypeA {
		r, err := parser.AResource()
		return netip.AddrFrom4(r.A), err
	}
	r, err := parser.AAAAResource()
	return netip.AddrFrom16(r.AAAA).Unmap(), err
}

func sameName(a, b *dnsmessage.Name) bool {
	if a.Length != b.Length {
		return false
	}
	x, y := a.Data[:a.Length], b.Data[:b.Length]
	if string(x) == string(y) {
		return true
	}
	for i := range x {
		if lower(x[i]) != lower(y[i]) {
			return false
		}
	}
	return true
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

// appendText appends a name in lower case, without its final dot. A byte that no host
// name has is written as \DDD, so a name can neither steer a terminal nor pose as NAMESPACE/NAME.
func appendText(b, name []byte) []byte {
	if len(name) > 1 {
		name = name[:len(name)-1]
	}
	for _, c := range name {
		if c = lower(c); 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '.' || c == '-' || c == '_' {
			b = append(b, c)
		} else {
			b = append(b, '\\', '0'+c/100, '0'+c/10%10, '0'+c%10)
		}
	}
	if len(b) > maxName {
		b = append(b[:maxName-len("...")], "..."...)
	}
	return b
}

// cutFrame takes the first message off the payload of a TCP segment. The message
// is cut short if the segment is.
func cutFrame(payload []byte) (data, rest []byte) {
	if len(payload) < 2 {
		return nil, nil
	}
	end := min(2+int(binary.BigEndian.Uint16(payload)), len(payload))
	return payload[2:end], payload[end:]
}
