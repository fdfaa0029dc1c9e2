package dns

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	typeA, typeAAAA = dnsmessage.TypeA, dnsmessage.TypeAAAA

	ok, nxdomain, servfail, refused = dnsmessage.RCodeSuccess, dnsmessage.RCodeNameError, dnsmessage.RCodeServerFailure, dnsmessage.RCodeRefused
)

var addr, addr6 = netip.AddrFrom4([4]byte{192, 0, 2, 1}), netip.MustParseAddr("2001:db8::1")

// scene is a node's lookups, with a clock that the test moves.
type scene struct {
	tb testing.TB
	lookups

	server netip.Addr
	now    time.Duration
	lastID uint16
	failed []string
}

func newScene(tb testing.TB) *scene {
	return &scene{tb: tb, lookups: lookups{pods: map[uint32]*pod{}}, server: netip.MustParseAddr("10.96.0.10"), now: time.Hour}
}

// asked is a query, and the makings of its answer.
type asked struct {
	s    *scene
	head bpf.DNSHead
	dnsmessage.Message
}

// prepare sends nothing yet.
func (s *scene) prepare(endpoint uint32, name string, qtype dnsmessage.Type) asked {
	s.lastID++
	q := asked{s: s, Message: dnsmessage.Message{
		Header:    dnsmessage.Header{ID: s.lastID, RecursionDesired: true},
		Questions: []dnsmessage.Question{{Name: dnsmessage.MustNewName(name + "."), Type: qtype, Class: dnsmessage.ClassINET}},
	}}
	q.head.Flow = bpf.Flow{Endpoint: endpoint, Saddr: bpf.AddressOf(s.server.Next()), Daddr: bpf.AddressOf(s.server), Sport: 40000, Dport: 53, Proto: uint8(policy.UDP), Hook: bpf.HookPodEgress}
	return q
}

func (s *scene) query(name string, qtype dnsmessage.Type) asked {
	return s.prepare(1, name, qtype).send()
}

func (q asked) bytes() []byte {
	data, err := q.Pack()
	if err != nil {
		q.s.tb.Fatal(err)
	}
	if policy.Protocol(q.head.Flow.Proto) == policy.TCP {
		return append(binary.BigEndian.AppendUint16(nil, uint16(len(data))), data...)
	}
	return data
}

func (q asked) send() asked { return q.carry(q.bytes()) }

func (q asked) carry(payload []byte) asked {
	q.s.now += time.Millisecond
	q.head.TimeNs = uint64(q.s.now)
	q.s.packet(&q.head, payload)
	return q
}

func (q asked) reply(code dnsmessage.RCode, answers ...dnsmessage.Resource) asked {
	f := &q.head.Flow
	f.Saddr, f.Daddr, f.Sport, f.Dport, f.Hook = f.Daddr, f.Saddr, f.Dport, f.Sport, bpf.HookPodIngress
	q.Response, q.RCode, q.Answers, q.Questions = true, code, answers, slices.Clone(q.Questions)
	return q
}

func record(name string, body dnsmessage.ResourceBody) dnsmessage.Resource {
	return dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: dnsmessage.MustNewName(name + "."), Class: dnsmessage.ClassINET, TTL: 5}, Body: body}
}

func address(name string, a netip.Addr) dnsmessage.Resource {
	if a.Is6() {
		return record(name, &dnsmessage.AAAAResource{AAAA: a.As16()})
	}
	return record(name, &dnsmessage.AResource{A: a.As4()})
}

func alias(name, of string) dnsmessage.Resource {
	return record(name, &dnsmessage.CNAMEResource{CNAME: dnsmessage.MustNewName(of + ".")})
}

// fails asks for both families of each name in turn, as resolvers do.
func (s *scene) fails(code dnsmessage.RCode, names ...string) {
	for _, name := range names {
		a, aaaa := s.query(name, typeA), s.query(name, typeAAAA)
		aaaa.reply(code).send()
		a.reply(code).send()
	}
}

func (s *scene) resolves(name string) {
	a, aaaa := s.query(name, typeA), s.query(name, typeAAAA)
	aaaa.reply(ok).send()
	a.reply(ok, address(name, addr)).send()
}

func (s *scene) wait(d time.Duration) {
	for end := s.now + d; s.now < end; {
		s.now += 100 * time.Millisecond
		for _, f := range s.expire(s.now) {
			s.failed = append(s.failed, f.name+" "+event.CauseName(f.cause))
		}
	}
}

func (s *scene) wantName(endpoint uint32, a netip.Addr, want string) {
	s.tb.Helper()
	if got := s.nameOf(endpoint, a, s.now); got != want {
		s.tb.Errorf("endpoint %d calls %v %q, want %q", endpoint, a, got, want)
	}
}

// search returns the names that a Pod of namespace shop tries.
func search(name string) []string {
	return []string{name + ".shop.svc.cluster.local", name + ".svc.cluster.local", name + ".cluster.local", name + ".ec2.internal", name}
}

func TestOnlyLookupsThatFailAltogetherAreReported(t *testing.T) {
	for name, story := range map[string]struct {
		tell func(*scene)
		want []string
	}{
		"outside name":             {func(s *scene) { s.fails(nxdomain, search("example.com")[:4]...); s.resolves("example.com") }, nil},
		"Service of another place": {func(s *scene) { s.fails(nxdomain, search("db.data")[0]); s.resolves(search("db.data")[1]) }, nil},
		"full name of a Service": {func(s *scene) {
			s.fails(nxdomain, search("db.shop.svc.cluster.local")[:4]...)
			s.resolves("db.shop.svc.cluster.local")
		}, nil},
		"slow last step": {func(s *scene) {
			s.fails(nxdomain, search("example.com")[:4]...)
			q := s.query("example.com", typeA)
			s.wait(3 * time.Second)
			q.reply(ok, address("example.com", addr)).send()
		}, nil},
		"own search domains": {func(s *scene) { s.fails(nxdomain, "db.a.corp", "db.b.corp"); s.resolves("db.c.corp") }, nil},
		"broken AAAA": {func(s *scene) {
			a, aaaa := s.query("old.example", typeA), s.query("old.example", typeAAAA)
			a.reply(ok, address("old.example", addr)).send()
			aaaa.reply(servfail).send()
		}, nil},
		"optional records": {func(s *scene) {
			s.query("_grpc_config.db", dnsmessage.TypeTXT).reply(nxdomain).send()
			s.query("db", typeAAAA).reply(ok).send()
		}, nil},
		"no AAAA, for a Pod that asks for A too": {func(s *scene) {
			s.server = addr6
			s.resolves("db")
			s.wait(time.Minute)
			s.query("db", typeAAAA).reply(ok).send()
		}, nil},
		"only AAAA": {func(s *scene) {
			s.query("new.example", typeA).reply(ok).send()
			s.query("new.example", typeAAAA).reply(ok, address("new.example", addr6)).send()
		}, nil},
		"no AAAA, for a Pod that uses only IPv6": {func(s *scene) { s.server = addr6; s.query("db", typeAAAA).reply(ok).send() }, []string{"db no_address"}},
		"truncated":                              {func(s *scene) { r := s.query("big.example", typeA).reply(ok); r.Truncated = true; r.send() }, nil},

		"typo":               {func(s *scene) { s.fails(nxdomain, search("exmaple.com")...) }, []string{"exmaple.com nxdomain"}},
		"bare name first":    {func(s *scene) { s.fails(nxdomain, "a.b.c"); s.fails(nxdomain, search("a.b.c")[:4]...) }, []string{"a.b.c nxdomain"}},
		"absolute":           {func(s *scene) { s.fails(nxdomain, "db.data.svc.cluster.local") }, []string{"db.data.svc.cluster.local nxdomain"}},
		"own domains, typo":  {func(s *scene) { s.fails(nxdomain, "bd.a.corp", "bd.b.corp", "bd") }, []string{"bd nxdomain"}},
		"upstream down":      {func(s *scene) { s.fails(nxdomain, search("a.com")[:3]...); s.fails(servfail, search("a.com")[3:]...) }, []string{"a.com servfail"}},
		"no such Service":    {func(s *scene) { s.fails(nxdomain, search("bd")[:4]...); s.fails(servfail, "bd") }, []string{"bd nxdomain"}},
		"no address":         {func(s *scene) { s.fails(ok, "mail.example") }, []string{"mail.example no_address"}},
		"refused, no echo":   {func(s *scene) { r := s.query("a.com", typeA).reply(refused); r.Questions = nil; r.send() }, []string{"a.com dns_refused"}},
		"two absolute names": {func(s *scene) { s.fails(nxdomain, "api.a.com", "api.b.com") }, []string{"api.a.com nxdomain", "api.b.com nxdomain"}},
		"cluster's DNS not ready": {func(s *scene) {
			s.fails(servfail, search("db.data")[:3]...)
			s.fails(nxdomain, search("db.data")[3:]...)
		}, []string{"db.data servfail"}},
		"the same, bare name first": {func(s *scene) { s.fails(nxdomain, "db.data"); s.fails(servfail, search("db.data")[:3]...) }, []string{"db.data servfail"}},
		"the same, for the second domain alone": {func(s *scene) {
			for i, code := range []dnsmessage.RCode{nxdomain, servfail, nxdomain, nxdomain, nxdomain} {
				s.fails(code, search("db.data")[i])
			}
		}, []string{"db.data servfail"}},
		"typo, after a failure that passed": {func(s *scene) {
			s.fails(servfail, search("exmaple.com")[0])
			s.fails(nxdomain, search("exmaple.com")...)
		}, []string{"exmaple.com nxdomain"}},
		"beside a longer name that resolves": {func(s *scene) {
			for i := range 4 {
				s.fails(nxdomain, search("api")[i], search("api.example.com")[i])
			}
			s.resolves("api.example.com")
			s.fails(nxdomain, "api")
		}, []string{"api nxdomain"}},
		"wrong namespace, and later the right one": {func(s *scene) {
			s.fails(nxdomain, "db.dta.svc.cluster.local")
			s.wait(100 * time.Millisecond)
			s.resolves("db.data.svc.cluster.local")
		}, []string{"db.dta.svc.cluster.local nxdomain"}},
		"dead server": {func(s *scene) {
			for _, name := range search("example.com") {
				for range 2 {
					s.query(name, typeA)
					s.query(name, typeAAAA)
					s.wait(5 * time.Second)
				}
			}
		}, []string{"example.com no_answer"}},
		"silent last step": {func(s *scene) { s.fails(nxdomain, search("a.com")[:4]...); s.query("a.com", typeA) }, []string{"a.com no_answer"}},
		"dropped": {func(s *scene) {
			for _, name := range search("db") {
				q := s.prepare(1, name, typeA)
				q.head.Reason = 711
				q.send()
			}
		}, []string{"db dns_dropped"}},
	} {
		s := newScene(t)
		story.tell(s)
		s.wait(time.Minute)
		if !slices.Equal(s.failed, story.want) {
			t.Errorf("%s: got %q, want %q", name, s.failed, story.want)
		}
		if p := s.pods[1]; len(p.queries)+len(p.walks) > 0 {
			t.Errorf("%s: %d queries and %d walks are left", name, len(p.queries), len(p.walks))
		}
	}
}

func TestLookupThatKeepsFailingKeepsBeingReported(t *testing.T) {
	s := newScene(t)
	for range 50 {
		s.fails(nxdomain, search("exmaple.com")...)
		s.wait(100 * time.Millisecond)
	}
	if n := len(s.failed); n < 4 || n > 6 || len(slices.Compact(s.failed)) != 1 {
		t.Errorf("6 s gave %d failures, want one a second of one name: %q", n, s.failed)
	}
}

func TestAnswerCountsOnlyIfItMatchesAQueryThatPassed(t *testing.T) {
	for name, change := range map[string]func(*asked){
		"":               func(*asked) {},
		"another Pod":    func(r *asked) { r.head.Flow.Endpoint = 2 },
		"another server": func(r *asked) { r.head.Flow.Saddr = bpf.AddressOf(addr6) },
		"another port":   func(r *asked) { r.head.Flow.Dport++ },
		"TCP":            func(r *asked) { r.head.Flow.Proto = uint8(policy.TCP) },
		"another id":     func(r *asked) { r.ID += 100 },
		"another type":   func(r *asked) { r.Questions[0].Type = typeAAAA },
		"no question":    func(r *asked) { r.Questions = nil },
		"no answer bit":  func(r *asked) { r.Response = false },
		"dropped":        func(r *asked) { r.head.Reason = 711 },
		"another name": func(r *asked) {
			r.Questions[0].Name, r.Answers = dnsmessage.MustNewName("b.com."), []dnsmessage.Resource{address("b.com", addr)}
		},
	} {
		t.Run(cmp.Or(name, "match"), func(t *testing.T) {
			s := newScene(t)
			s.prepare(2, "a.com", typeA).send()
			r := s.query("a.com", typeA).reply(ok, address("a.com", addr))
			change(&r)
			r.send()
			s.wantName(1, addr, map[string]string{"": "a.com"}[name])
			s.wantName(2, addr, "")
		})
	}
}

func TestAddressesOfBothFamiliesAreNamedOverEither(t *testing.T) {
	for _, server := range []string{"10.96.0.10", "fd00:96::a"} {
		s := newScene(t)
		s.server = netip.MustParseAddr(server)
		s.query("a.com", typeAAAA).reply(ok, alias("a.com", "cdn.net"), address("cdn.net", addr6)).send()
		s.query("b.com", typeA).reply(ok, address("b.com", addr), address("b.com", addr6)).send()
		s.wantName(1, addr6, "a.com")
		s.wantName(1, addr, "b.com")
	}
}

func TestAddressHasTheNameThatWasAskedFor(t *testing.T) {
	stranger := netip.AddrFrom4([4]byte{192, 0, 2, 9})
	chain := []dnsmessage.Resource{alias("WWW.a.com", "b.net"), alias("b.net", "c.org"), address("bank.com", stranger), address("C.org", addr)}
	for range 2 {
		s := newScene(t)
		s.query("wWw.A.com", typeA).reply(ok, chain...).send()
		s.wantName(1, addr, "www.a.com")
		s.wantName(1, stranger, "")
		slices.Reverse(chain)
	}
}

func TestNameOutlivesItsTTLWhileItIsUsed(t *testing.T) {
	s := newScene(t)
	s.resolves("a.com")
	for range 3 {
		s.now += nameFloor - time.Second
		s.wantName(1, addr, "a.com")
	}
	s.now += nameFloor + time.Second
	s.wantName(1, addr, "")

	long := address("b.com", addr)
	long.Header.TTL = 3 * 3600
	s.query("b.com", typeA).reply(ok, long).send()
	s.now += 2 * time.Hour
	s.wantName(1, addr, "b.com")
}

func TestTCPIsReadByTheSegment(t *testing.T) {
	s := newScene(t)
	overTCP := func(name string) asked {
		q := s.prepare(1, name, typeA)
		q.head.Flow.Proto = uint8(policy.TCP)
		return q
	}
	a, b, other := overTCP("a.com"), overTCP("b.com"), netip.AddrFrom4([4]byte{192, 0, 2, 2})
	a.carry(append(a.bytes(), b.bytes()...))
	a, b = a.reply(ok, address("a.com", addr)), b.reply(ok, address("b.com", other))
	a.carry(append(b.bytes(), a.bytes()...))
	s.wantName(1, addr, "a.com")
	s.wantName(1, other, "b.com")

	split := overTCP("c.com").send().reply(ok, address("c.com", addr))
	split.carry(split.bytes()[:2]).carry(split.bytes()[2:])
	if s.wait(time.Minute); len(s.failed) > 0 {
		t.Errorf("an answer in two segments gave %q", s.failed)
	}
}

func TestBusyPodsPushOutOnlyTheirOwnNames(t *testing.T) {
	s := newScene(t)
	s.resolves("quiet.com")
	for endpoint := uint32(2); endpoint < 100; endpoint++ {
		for i := range podEntries + 1 {
			name := fmt.Sprintf("n%d.com", i)
			s.prepare(endpoint, name, typeA).send().reply(ok, address(name, netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}))).send()
		}
	}
	for i := range 2 * podEntries {
		s.prepare(2, fmt.Sprintf("gone%d.com", i), typeA).send().reply(nxdomain).send()
		s.prepare(3, fmt.Sprintf("mute%d.com", i), typeA).send()
	}
	if walks, queries := len(s.pods[2].walks), len(s.pods[3].queries); max(walks, queries) > s.limit() || s.skipped == 0 {
		t.Errorf("Pods hold %d walks and %d queries, with %d skipped", walks, queries, s.skipped)
	}
	s.wait(time.Second)
	var names, addrs int
	for _, p := range s.pods {
		names, addrs = names+len(p.names.newer)+len(p.names.older), addrs+len(p.addrs.newer)+len(p.addrs.older)
	}
	if max(names, addrs) > nodeEntries {
		t.Errorf("the node holds %d names and %d addresses, want at most %d", names, addrs, nodeEntries)
	}
	s.wantName(1, addr, "quiet.com")
	s.wantName(99, netip.AddrFrom4([4]byte{10, 0, podEntries >> 8, 0}), fmt.Sprintf("n%d.com", podEntries))
}

func TestNamesAreEscapedAndBounded(t *testing.T) {
	s := newScene(t)
	s.resolves("node/\x1b[2J\xff.com")
	s.wantName(1, addr, `node\047\027\0912j\255.com`)
	s.resolves(strings.Repeat(strings.Repeat("\x00", 60)+".", 3) + "com")
	if name := s.nameOf(1, addr, s.now); len(name) != maxName || !strings.HasSuffix(name, "...") {
		t.Errorf("got %d bytes: %q", len(name), name)
	}
}

func TestRepeatedLookupAllocatesNothing(t *testing.T) {
	s := newScene(t)
	q := s.prepare(1, "a.com", typeA)
	r := q.reply(ok, alias("a.com", "b.com"), address("b.com", addr))
	query, answer := q.bytes(), r.bytes()
	if n := testing.AllocsPerRun(100, func() { s.packet(&q.head, query); s.packet(&r.head, answer); s.nameOf(1, addr, 0) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzMessages(f *testing.F) {
	s := newScene(f)
	for _, proto := range []policy.Protocol{policy.UDP, policy.TCP} {
		q := s.prepare(1, "a.shop.svc.cluster.local", typeA)
		q.head.Flow.Proto = uint8(proto)
		for _, r := range []asked{
			q.reply(nxdomain), q.reply(ok, address("b.com", addr), alias("a.shop.svc.cluster.local", "b.com")),
			q.reply(ok, alias("b.com", "a.shop.svc.cluster.local"), alias("a.shop.svc.cluster.local", "b.com")),
		} {
			f.Add(q.bytes(), r.bytes(), proto == policy.TCP)
			f.Add(q.bytes(), r.bytes()[:len(r.bytes())-3], proto == policy.TCP)
		}
	}
	f.Add([]byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\xc0\x0c\x00\x01\x00\x01"), []byte{}, false) // a name that points to itself

	plain := regexp.MustCompile(`^[a-z0-9._\\-]{1,253}$`)
	f.Fuzz(func(t *testing.T, query, answer []byte, tcp bool) {
		s := newScene(t)
		q := s.prepare(1, "unused", typeA)
		if tcp {
			q.head.Flow.Proto = uint8(policy.TCP)
		}
		q.carry(query).reply(ok).carry(answer)
		var names []string
		for _, f := range slices.Concat(s.expire(s.now+time.Minute), s.expire(s.now+time.Hour)) {
			names = append(names, f.name)
		}
		if p := s.pods[1]; p != nil {
			for _, n := range p.addrs.newer {
				names = append(names, n.name)
			}
			if len(p.queries)+len(p.walks) > 0 {
				t.Errorf("%d queries and %d walks are left", len(p.queries), len(p.walks))
			}
		}
		for _, name := range names {
			if !plain.MatchString(name) {
				t.Errorf("got the name %q", name)
			}
		}
	})
}
