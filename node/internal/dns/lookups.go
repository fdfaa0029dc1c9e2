// Package dns follows the Pods' lookups in the messages that the hooks copy. It knows
// which name a Pod resolved to an address, and reports the lookups that fail.
package dns

import (
	"maps"
	"net/netip"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// A query is unanswered just before resolvers ask again, which by default is after 5 s.
	answerTimeout = 4 * time.Second
	// A late answer still names its addresses until this long after the query.
	queryLifetime = 30 * time.Second
	// Clients and their connections outlive TTLs, so a name lasts at least this long after its last use.
	nameFloor   = time.Hour
	nameCeiling = 24 * time.Hour

	// Each of a Pod's tables holds podEntries, or an equal part of nodeEntries if that is less.
	podEntries, nodeEntries = 1024, 32768
	leastEntries            = 8
)

// failure is a lookup that did not give the Pod what it asked for.
type failure struct {
	name  string
	qtype dnsmessage.Type
	cause nodev1.EventCause
	// packet is the query's, or that of the answer if a hook dropped it.
	packet bpf.DNSHead
	// began is when the lookup's first query was sent.
	began time.Duration
}

// name is a name that a Pod has asked for.
type name struct {
	text string
	// resolved is when an answer last gave it an address.
	resolved time.Duration
}

// exchange is what a query shares with its answer, besides the Pod and the question.
type exchange struct {
	client, server bpf.Address
	port, id       uint16
	proto          uint32
}

type query struct {
	name   *name
	qtype  dnsmessage.Type
	packet bpf.DNSHead
	// settled says that the query's silence is not to be reported, or has been.
	settled bool
}

func (q *query) sent() time.Duration { return time.Duration(q.packet.TimeNs) }

func (q *query) failure(cause nodev1.EventCause) failure {
	return failure{name: q.name.text, qtype: q.qtype, cause: cause, packet: q.packet, began: q.sent()}
}

type naming struct {
	name    string
	expires time.Duration
}

// pod is what is known of one Pod's lookups. Nothing in it is shared with another Pod.
type pod struct {
	names   recent[string, *name]
	addrs   recent[netip.Addr, naming]
	queries map[exchange]query
	walks   walks
	// usesIPv4 says that the Pod has asked over IPv4, or for an A record.
	usesIPv4 bool
}

// lookups follows the lookups of a node's Pods. Times are on the monotonic clock.
// It is not safe for concurrent use.
type lookups struct {
	pods    map[uint32]*pod
	message message
	// queries counts all that were read, and skipped the queries and failures that a Pod had no room for.
	queries, skipped uint64
}

func (l *lookups) limit() int {
	return max(min(podEntries, nodeEntries/max(len(l.pods), 1)), leastEntries)
}

// packet takes the payload of a packet between a Pod and a server.
func (l *lookups) packet(head *bpf.DNSHead, payload []byte) {
	if policy.Protocol(head.Flow.Proto) != policy.TCP {
		l.take(head, payload)
		return
	}
	for len(payload) > 0 {
		var data []byte
		if data, payload = cutFrame(payload); !l.take(head, data) {
			l.loseStream(head)
			return
		}
	}
}

func exchangeOf(head *bpf.DNSHead, id uint16) exchange {
	f := &head.Flow
	if f.Hook == bpf.HookPodEgress {
		return exchange{f.Saddr, f.Daddr, f.Sport, id, uint32(f.Proto)}
	}
	return exchange{f.Daddr, f.Saddr, f.Dport, id, uint32(f.Proto)}
}

// loseStream excuses the queries of a connection on which the server has sent a
// segment that starts with no message. It may hold a part of their answers.
func (l *lookups) loseStream(head *bpf.DNSHead) {
	p := l.pods[head.Flow.Endpoint]
	if p == nil || head.Flow.Hook != bpf.HookPodIngress || head.Reason != 0 {
		return
	}
	for key, q := range p.queries {
		if key == exchangeOf(head, key.id) {
			q.settled = true
			p.queries[key] = q
		}
	}
}

// take reports whether data is a message that runs the way of its packet.
func (l *lookups) take(head *bpf.DNSHead, data []byte) bool {
	m := &l.message
	if !m.read(data) || m.Response != (head.Flow.Hook == bpf.HookPodIngress) {
		return false
	}
	p := l.pods[head.Flow.Endpoint]
	switch {
	case m.Response && p != nil:
		l.answer(p, head, m)
	case !m.Response:
		if p == nil {
			p = &pod{queries: map[exchange]query{}}
			l.pods[head.Flow.Endpoint] = p
		}
		l.ask(p, head, m)
	}
	return true
}

func (l *lookups) ask(p *pod, head *bpf.DNSHead, m *message) {
	l.queries++
	p.usesIPv4 = p.usesIPv4 || m.qtype == dnsmessage.TypeA || head.Flow.Daddr.Addr().Is4()
	n := p.names.newer[string(m.name)]
	if n == nil {
		if n = p.names.older[string(m.name)]; n == nil {
			n = &name{text: string(m.name)}
		}
		p.names.put(n.text, n, l.limit())
	}
	q, key := query{name: n, qtype: m.qtype, packet: *head}, exchangeOf(head, m.ID)
	switch earlier, repeated := p.queries[key]; {
	case head.Reason != 0:
		l.fail(p, q.failure(nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED), q.sent())
	case repeated && earlier.name == n && earlier.qtype == q.qtype:
	case repeated || len(p.queries) < l.limit():
		p.queries[key] = q
	default:
		l.skipped++
	}
}

func (l *lookups) answer(p *pod, head *bpf.DNSHead, m *message) {
	key, now := exchangeOf(head, m.ID), time.Duration(head.TimeNs)
	q, asked := p.queries[key]
	if !asked || len(m.name) > 0 && (m.qtype != q.qtype || string(m.name) != q.name.text) {
		return
	}
	if head.Reason != 0 {
		f := q.failure(nodev1.EventCause_EVENT_CAUSE_DNS_DROPPED)
		f.packet, q.settled = *head, true
		p.queries[key] = q
		l.fail(p, f, now)
		return
	}
	delete(p.queries, key)

	var r records
	if m.RCode == dnsmessage.RCodeSuccess {
		r = m.records()
	}
	for _, addr := range r.addrs {
		p.addrs.put(addr, naming{q.name.text, now + min(max(r.ttl, nameFloor), nameCeiling)}, l.limit())
	}
	if r.found {
		if isAddress(q.qtype) {
			q.name.resolved = now
		}
		p.walks.succeed(q.name.text, q.qtype, q.sent(), now)
		return
	}
	// One family's failure is nothing beside the other's address.
	if isAddress(q.qtype) && q.name.resolved != 0 && q.sent()-q.name.resolved < walkPause {
		return
	}
	if cause := p.causeOf(m, q.qtype, r); cause != 0 {
		l.fail(p, q.failure(cause), now)
	}
}

// causeOf says why an answer without the record that was asked for is a failure, or returns zero.
// Libraries ask for many records that seldom exist, such as AAAA, SRV, TXT and PTR.
func (p *pod) causeOf(m *message, qtype dnsmessage.Type, r records) nodev1.EventCause {
	switch m.RCode {
	case dnsmessage.RCodeSuccess:
		needed := qtype == dnsmessage.TypeA || qtype == dnsmessage.TypeAAAA && !p.usesIPv4
		// A truncated answer is asked for again over TCP, and a query without recursion may get a referral.
		if needed && !r.cut && !m.Truncated && m.RecursionDesired {
			return nodev1.EventCause_EVENT_CAUSE_NO_ADDRESS
		}
	case dnsmessage.RCodeNameError:
		if isAddress(qtype) {
			return nodev1.EventCause_EVENT_CAUSE_NXDOMAIN
		}
	case dnsmessage.RCodeServerFailure:
		return nodev1.EventCause_EVENT_CAUSE_SERVFAIL
	default:
		return nodev1.EventCause_EVENT_CAUSE_DNS_REFUSED
	}
	return 0
}

func isAddress(t dnsmessage.Type) bool { return t == dnsmessage.TypeA || t == dnsmessage.TypeAAAA }

func (l *lookups) fail(p *pod, f failure, now time.Duration) {
	if !p.walks.fail(f, now, l.limit()/4) {
		l.skipped++
	}
}

// nameOf returns the name that an endpoint last resolved to an address, and keeps it for longer.
func (l *lookups) nameOf(endpoint uint32, addr netip.Addr, now time.Duration) string {
	p := l.pods[endpoint]
	if p == nil {
		return ""
	}
	n, ok := p.addrs.get(addr)
	if !ok || now > n.expires {
		return ""
	}
	p.addrs.put(addr, naming{n.name, max(n.expires, now+nameFloor)}, l.limit())
	return n.name
}

// expire returns the lookups that have failed by now. Every packet up to now must have been taken.
func (l *lookups) expire(now time.Duration) (failures []failure) {
	limit := l.limit()
	for _, p := range l.pods {
		var waiting []query
		for key, q := range p.queries {
			switch age := now - q.sent(); {
			case !q.settled && age > answerTimeout:
				l.fail(p, q.failure(nodev1.EventCause_EVENT_CAUSE_NO_ANSWER), now)
				q.settled = true
				p.queries[key] = q
			case !q.settled && len(p.walks) > 0:
				waiting = append(waiting, q)
			case age > queryLifetime:
				delete(p.queries, key)
			}
		}
		if len(p.queries) >= limit {
			maps.DeleteFunc(p.queries, func(_ exchange, q query) bool { return q.settled })
		}
		failures = p.walks.expire(failures, waiting, now)
		p.names.shrink(limit)
		p.addrs.shrink(limit)
	}
	return failures
}
