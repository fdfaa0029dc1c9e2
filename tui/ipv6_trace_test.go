package tui

import (
	"net/netip"
	"testing"
	"time"

	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/trace"
)

func TestTraceSwitchesFamilyAndFitsWideAddresses(t *testing.T) {
	s, p := newShop(t), jt.SYN6(1)
	p.VpcId, p.Length = 2, 74
	s.batch.Addresses, s.db.Addresses = [][]byte{s.batch.GetAddress(), p.Saddr}, [][]byte{s.db.GetAddress(), p.Daddr}
	c := open(t, patient{s.source}, Options{})
	c.press("3")
	c.sees("shop/web")
	c.press("/bth", "enter", netip.AddrFrom16([16]byte(p.Daddr)).String())
	c.sees("shop/db 2001")
	c.press("enter", "5432", "enter")
	c.sees("shop/batch → shop/db tcp/5432 IPv6", "Press v to trace IPv4")

	at := time.Duration(time.Now().UnixNano())
	s.agents["worker-1"].Emit(p.Egress(at, jt.Pass(trace.PassToKernel))...)
	s.agents["worker-2"].Emit(p.Ingress(at+time.Millisecond, jt.Drop(trace.SGDrop).By(s.group, ""))...)
	c.sees("#1 → SYN ✗ dropped 60 B…9f31]:40000 → …1234]:5432")
	c.press("enter")
	c.sees("from [2001:db8:85a3:8d3:1319:8a2e:7e1b:9f31]:40000", "[2001:db8:85a3:8d4:aaaa:8a2e:7e1b:1234]:5432")
	c.press("esc", "v")
	c.sees("tcp/5432 IPv4", "Press v to trace IPv6")
}

func TestEventsKeepWideAddressesApart(t *testing.T) {
	s := newShop(t)
	for _, network := range []byte{0xa1, 0xb2} {
		p := jt.SYN6(1)
		p.SrcPod, p.Saddr[5] = "", network
		s.agents["worker-2"].Emit(p.Ingress(time.Duration(time.Now().UnixNano()), jt.Drop(trace.SGDrop).By(s.group, ""))[1])
	}
	c := open(t, s.source, Options{})
	c.press("2")
	c.sees("85a1…→ shop/db tcp/5432 v6")
	c.sees("85b2…→ shop/db tcp/5432 v6")
}
