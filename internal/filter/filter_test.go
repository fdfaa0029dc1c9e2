package filter_test

import (
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/filter"
)

var columns = []filter.Column{
	{Name: "hook", Kind: filter.Enum, Values: []filter.EnumValue{
		{Number: 1, Label: "POLICY_HOOK_POD_EGRESS", Short: "pod_egress", Aliases: []string{"egress"}},
		{Number: 2, Label: "POLICY_HOOK_POD_INGRESS", Short: "pod_ingress", Aliases: []string{"ingress"}},
	}},
	{Name: "reason", Kind: filter.Enum, Values: []filter.EnumValue{{Number: 301, Label: "acl drop"}, {Number: 305, Label: "policy drop (not ipv4)"}}},
	{Name: "saddr", Kind: filter.Address},
	{Name: "daddr", Kind: filter.Address},
	{Name: "sport", Kind: filter.Port},
	{Name: "dport", Kind: filter.Port},
	{Name: "proto", Kind: filter.Protocol},
	{Name: "epoch", Kind: filter.Epoch},
	{Name: "revoked", Kind: filter.Bool},
	{Name: "age", Kind: filter.Duration},
	{Name: "src_pod", Kind: filter.Pod},
	{Name: "dst_pod", Kind: filter.Pod},
	{Name: "policy", Kind: filter.Names},
	{Name: "flags", Kind: filter.Flags, Values: []filter.EnumValue{{Number: 1, Label: "FIN"}, {Number: 2, Label: "SYN"}, {Number: 16, Label: "ACK"}}},
	{Name: "cidr", Kind: filter.Prefix},
	{Name: "note", Kind: filter.Text},
	{Name: "icmp_type", Kind: filter.Number},
}

// row records which columns were read.
type row struct {
	cells []filter.Value
	read  uint64
}

func (r *row) Value(column int) filter.Value {
	r.read |= 1 << column
	return r.cells[column]
}

func (r *row) CurrentEpoch() uint32 { return 8 }

func sample() *row {
	addr := netip.MustParseAddr
	return &row{cells: []filter.Value{
		{Number: 2}, {Number: 305}, {Addr: addr("10.0.1.5")}, {Addr: addr("fd00::9")}, {Number: 40000}, {Number: 80},
		{Number: 6}, {Number: 7}, {Number: 1}, {Number: uint64(5300 * time.Millisecond)}, {Text: "shop/web-1"}, {Text: "data/db"},
		{Text: "SecurityGroup/a-sg,NetworkPolicy/shop/deny"}, {Number: 18}, {Addr: addr("192.168.0.0"), Number: 16}, {}, {Absent: true},
	}}
}

var holding = []string{
	"", " , ", "hook=POLICY_HOOK_POD_INGRESS", "hook=pod_ingress", "HOOK=Ingress", "hook=2", "hook==2", "hook!=egress", "hook=egress|ingress",
	`reason="policy drop (not ipv4)"`, "reason=policy_drop_not_ipv4", "reason=300-399", "reason>=302",
	"saddr=10.0.1.5", "saddr=10.0.1.77/24", "ip=fd00::/64", "ip=10.0.0.0/8", "ip!=172.16.0.0/12", "saddr=::ffff:10.0.1.5",
	"port=80", "port=40000", "dport=79-81", "port!=443|8080", "dport<81", "dport<=80", "dport>=80", "dport=0x50", "dport=080",
	"proto=TCP", "proto=udp|tcp", "proto=6", "epoch<current", "epoch!=current", "epoch=7", "revoked=true", "revoked!=0",
	"age>5s", "age=5s", "age<1m", "pod=shop/web-1", "pod=db", "pod=web-*", "pod=SHOP/*", "ns=data", "src_ns=shop", "pod!=web",
	"policy=a-sg", "policy=NetworkPolicy/shop/deny", "policy=shop/deny", "flags=syn", "flags!=fin", "flags=18",
	"cidr=192.168.3.4", "cidr=192.0.0.0/8", "ip=192.168.3.4", `note=""`, "icmp_type!=0",
	"WEB", "tcp", "10.0.1", "4000", "nothing|ingress", "policy_hook", `"not ipv4"`, "port=80,proto=tcp  ns=shop",
	"port=80 and proto=tcp", "port=81 OR proto=tcp", "NOT port=53", "!port=53", "not not web", "!!web", "port=81||port=80", "port=80&&web", "port=80 & web",
	"port=443,80", "port=443, 80", "port!=53,443", "port=1,2|80,proto=tcp", "hook=egress,ingress", "proto=udp,tcp", "ip=1.0.0.0/8,10.0.0.0/8",
	"port in (443, 80)", "pod IN(x db)", "ns not in (a,b)", "ns notin (a)", "not(port=53 or udp)", "(port=53 or (web and not udp)) tcp",
	"port=53 udp or web", "web or port=53 udp", "proto=ipv6", "proto=udp,ipv4", "not or port=80", "(port=53 or not ipv4)", "not (port!=80)",
	"daddr=fd00::9", "daddr=FD00:0::0009", "daddr=[fd00::9]", "daddr=[fd00::]/64", "daddr=[fd00::/64]", "ip in ([fd00::9], ::1)", "ip=fc00::/8,fd00::/8",
	"saddr=::ffff:10.0.1.0/120", "fd00::9", "[fd00::9]", "fd00:0:0::9", "family=ipv6", "family=IPv4",
}

func TestTermsThatHoldMatch(t *testing.T) {
	for _, expr := range holding {
		if !mustParse(t, expr).Match(sample()) {
			t.Errorf("%q does not match", expr)
		}
	}
}

func TestTermsThatFailDoNotMatch(t *testing.T) {
	for _, expr := range []string{
		"hook=egress", "hook!=egress|ingress", "reason=acl_drop", "daddr=10.0.1.5", "daddr=0.0.0.0/0", "ip!=10.0.1.5", "port!=80", "dport<80",
		"dport>80", "sport=80", "proto=udp", "epoch=current", "epoch>current", "revoked=false", "age<5s", "age=4s", "pod=web", "pod=shop",
		"ns=sho", "ns!=shop", "dst_ns=shop", "policy=sg", "flags=fin", "flags=2", "cidr=192.169.0.0/16", `note!=""`, "icmp_type=0",
		"icmp_type<5", "udp", "egress", "port=80 proto=udp",
		"port=80 and udp", "not port=80", "!(port=80)", "not web", "port=53,443", "port!=53,80", "port not in (80)", "(web or port=53) udp",
		"not port=53 udp", "port=53 or udp", "proto!=ipv6", "not (udp or web)", "not icmp_type!=0",
		"saddr=::/0", "daddr=[fd00::8]", "daddr=fd00:1::/32", "[fd00::8]", "family!=ipv6",
	} {
		if mustParse(t, expr).Match(sample()) {
			t.Errorf("%q matches", expr)
		}
	}
}

func TestFamilyAndICMPTellTheFamiliesApart(t *testing.T) {
	ping := func(addr string, proto uint64) *row {
		r := &row{cells: make([]filter.Value, len(columns))}
		r.cells[2].Addr, r.cells[6].Number = netip.MustParseAddr(addr), proto
		return r
	}
	v4, v6 := ping("10.0.1.5", 1), ping("fd00::9", 58)
	for expr, want := range map[string][2]bool{
		"family=ipv4": {true, false}, "family=ipv6": {false, true}, "family=ipv4,ipv6": {true, true}, "proto=ipv6": {false, true},
		"proto=icmp": {true, true}, "proto!=icmp": {false, false}, "proto=1": {true, false}, "proto=icmpv6": {false, true},
	} {
		if f := mustParse(t, expr); [2]bool{f.Match(v4), f.Match(v6)} != want {
			t.Errorf("%q matches IPv4: %v, and IPv6: %v", expr, f.Match(v4), f.Match(v6))
		}
	}
}

func TestEveryExpressionMustHold(t *testing.T) {
	if mustParse(t, "port=80", "proto=udp").Match(sample()) {
		t.Error("the second expression was ignored")
	}
}

func TestErrorPointsAtTheMistakeAndListsChoices(t *testing.T) {
	for _, c := range []struct{ expr, at, says string }{
		{"port=80 hok=1", "hok", "did you mean hook? Choose from ip, port, pod, ns, hook, reason"},
		{"hook=sideways", "sideways", "choose from pod_egress, pod_ingress"},
		{"hook=9", "9", "choose from pod_egress, pod_ingress"},
		{"proto=tpc", "tpc", "icmp, tcp, udp"},
		{"proto=256", "256", "0 to 255"},
		{"port=80|65536", "65536", "0 to 65535"},
		{"port=90-80", "90-80", "range"},
		{"ip=10.0.0", "10.0.0", "CIDR"},
		{"ip=[fd00::9]:80", "[fd00::9]:80", "write ip=fd00::9 port=80"},
		{"ip=[fd00::9", "[fd00::9", "fd00::/64"},
		{"ip=[fd00::]9", "[fd00::]9", "fd00::/64"},
		{"family=ipv5", "ipv5", "ipv4, ipv6"},
		{"ip>10.0.0.1", "ip>", "only = and !="},
		{"epoch=now", "now", "current"},
		{"age>5", "5", "duration"},
		{"revoked=maybe", "maybe", "true, false"},
		{"port = 80", "=", "needs a name"},
		{"port=", "port=", "needs a value"},
		{"port=80|", "port=80|", "each side"},
		{"port=80|port=81", "=81", "port=80|443"},
		{"web!db", "!db", "unexpected"},
		{"port=80 | port=81", "|", "write or"},
		{"(port=80 or port=81", "(", "not closed"},
		{"(port=80))", ")", "unexpected"},
		{"port=80 &&", "port=80 &&", "a term is missing"},
		{"|| port=80", "||", "a term is missing"},
		{"()", "()", "a term is missing"},
		{"port in ()", "(", "lacks a value"},
		{"port in (80, http)", "http", "0 to 65535"},
		{"prot in (tcp)", "prot", "did you mean"},
		{"pod=~web", "~web", "pod=web-*|db"},
		{"ns=(shop|data)", "(shop", "| lists values"},
		{"proto=arp", "arp", "ipv4, ipv6"},
		{`note="a`, `"a`, "not closed"},
	} {
		_, err := filter.Parse(columns, c.expr)
		var e *filter.Error
		if !errors.As(err, &e) {
			t.Errorf("%q: got %v, want an *Error", c.expr, err)
		} else if at := e.Expr[e.Start:e.End]; at != c.at || !strings.Contains(e.Message, c.says) {
			t.Errorf("%q: %q at %q, want %q at %q", c.expr, e.Message, at, c.says, c.at)
		}
	}
}

func TestLengthLimitCoversAllExpressions(t *testing.T) {
	half := strings.Repeat("a", filter.MaxLength/2)
	mustParse(t, half, half)
	if _, err := filter.Parse(columns, half, half, "a"); err == nil {
		t.Error("an overlong filter was accepted")
	}
}

func TestMatchAllocatesNothing(t *testing.T) {
	r := sample()
	for _, expr := range append([]string{"in-no-column"}, holding...) {
		f := mustParse(t, expr)
		if n := testing.AllocsPerRun(10, func() { f.Match(r) }); n != 0 {
			t.Errorf("%q allocates %v times", expr, n)
		}
	}
}

func TestMatchReadsOnlyWhatDecides(t *testing.T) {
	r := sample()
	mustParse(t, "web hook=egress dport=80").Match(r)
	if r.read != 1 {
		t.Errorf("read columns %b, want only the first", r.read)
	}
}

func TestOrReadsOnlyWhatDecides(t *testing.T) {
	r := sample()
	mustParse(t, "web or not (hook=egress dport=80)").Match(r)
	if r.read != 1 {
		t.Errorf("read columns %b, want only the first", r.read)
	}
	if f := mustParse(t, "port=1 or not age>1s"); !f.Reads("age") || f.Reads("note") {
		t.Error("Reads does not follow or and not")
	}
}

func TestSearchThatLooksLikeASlipHasACaution(t *testing.T) {
	for expr, want := range map[string]string{
		"ns=shop,data": "ns=A|B", "hook=ingress,egres": "hook=A|B", "port=80,65536": "port=A|B", "ip=10.0.0.1,10.0.0.2": "ip=A|B",
		"dst port 80": "port=VALUE", "port:80": "port=VALUE", "port in 80": "port in (A, B)", "port=80 or": "lacks a term", "web)": "no (",
		"port=80,443": "", "ns=shop data": "", `ns=shop,"data"`: "", `port=80 "or"`: "", "policy": "", "web,db": "",
	} {
		if got := mustParse(t, expr).Caution(); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q has the caution %q, want %q", expr, got, want)
		}
	}
}

func TestShownTextIsAValueThatMatches(t *testing.T) {
	r := sample()
	for i, c := range columns {
		if r.cells[i].Absent || c.Kind == filter.Flags || c.Kind == filter.Names {
			continue
		}
		if expr := c.Name + `="` + c.Text(r.cells[i]) + `"`; !mustParse(t, expr).Match(r) {
			t.Errorf("%s does not match its own row", expr)
		}
	}
}

func TestCompletionOffersNamesThenValues(t *testing.T) {
	rows := slices.Values([]filter.Row{sample()})
	for line, want := range map[string]string{
		"port=80 ho":           "port=80 hook=",
		"hook=pod_":            "hook=pod_egress;hook=pod_ingress",
		"proto!=udp|T":         "proto!=udp|tcp",
		"epoch<":               "epoch<current",
		"ns=":                  "ns=data;ns=shop",
		"pod=sh":               "pod=shop/web-1",
		"reason=pol":           "reason=policy_drop_not_ipv4",
		"nonsense=":            "",
		"not (ho":              "not (hook=",
		"web||!ho":             "web||!hook=",
		"!proto=tcp,ud":        "!proto=tcp,udp",
		"proto=tcp,ho":         "proto=tcp,hook=",
		"(proto!=ipv":          "(proto!=ipv4;(proto!=ipv6",
		"web|ho":               "",
		"policy=SecurityGroup": "policy=SecurityGroup/a-sg",
	} {
		start, words := filter.Complete(columns, line, rows)
		for i := range words {
			words[i] = line[:start] + words[i]
		}
		if got := strings.Join(words, ";"); got != want {
			t.Errorf("%q completes to %q, want %q", line, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, expr := range holding {
		f.Add(expr)
	}
	f.Fuzz(func(t *testing.T, expr string) {
		if start, _ := filter.Complete(columns, expr, slices.Values([]filter.Row{sample()})); start > len(expr) {
			t.Errorf("completion starts at %d, past the end", start)
		}
		parsed, err := filter.Parse(columns, expr)
		if err == nil {
			if len(expr) < filter.MaxLength/2 && parsed.Match(sample()) != mustParse(t, expr, expr).Match(sample()) {
				t.Error("saying it twice changes the result")
			}
			opposite, err := filter.Parse(columns, "!( "+expr+" )")
			if err == nil && !strings.ContainsAny(expr, "()") && opposite.Match(sample()) == parsed.Match(sample()) {
				t.Error("its opposite has the same result")
			}
			return
		}
		var e *filter.Error
		if !errors.As(err, &e) || e.Start < 0 || e.Start >= e.End || e.End > len(expr) {
			t.Errorf("%#v does not point into the expression", err)
		}
		if strings.ContainsFunc(err.Error(), func(r rune) bool { return r < ' ' }) {
			t.Errorf("control character in %q", err)
		}
	})
}

func BenchmarkMatch(b *testing.B) {
	for _, expr := range []string{"dport=443", "hook=ingress ip=10.0.0.0/8 epoch<current", "pod=db", "in-no-column"} {
		b.Run(expr, func(b *testing.B) {
			f, r := mustParse(b, expr), sample()
			for b.Loop() {
				f.Match(r)
			}
		})
	}
}

func mustParse(tb testing.TB, exprs ...string) *filter.Filter {
	tb.Helper()
	f, err := filter.Parse(columns, exprs...)
	if err != nil {
		tb.Fatal(err)
	}
	return f
}
