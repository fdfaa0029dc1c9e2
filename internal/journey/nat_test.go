package journey

import (
	"net/netip"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/flow"
	jt "github.com/juneau-top/juneau-top/internal/journey/journeytest"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/trace"
)

var toKernel = jt.Pass(trace.PassToKernel)

// throughService returns a Joiner of a Service that leads to shop/db and to others,
// and a SYN before and after the translation.
func throughService(others ...client.Backend) (j *Joiner, sent, received jt.Packet) {
	sent, received = jt.SYN(1), jt.SYN(1)
	sent.DstPod, sent.Daddr, sent.Dport = "", []byte{10, 96, 0, 1}, 80
	j = NewJoiner(10)
	db := client.Backend{AddrPort: netip.MustParseAddrPort("10.0.2.7:5432"), Pod: &nodev1.Pod{Name: "shop/db"}}
	j.Follow(client.Selector{Flow: flow.Flow{Protocol: policy.TCP}, ToService: &client.Service{
		Name: "shop/sql", Addr: netip.MustParseAddr("10.96.0.1"),
		Ports: []client.ServicePort{{NamedPort: policy.NamedPort{Protocol: policy.TCP, Port: 80}, Backends: append(others, db)}},
	}})
	return j, sent, received
}

func TestAServicesReplyJoinsThoughTheClientsNodeReportsFirst(t *testing.T) {
	j, sent, received := throughService()
	j.Add("a", sent.Egress(µs, toKernel), now)
	request := only(t, j.Add("b", received.Ingress(20*µs, hit), now))
	if got, want := request.Translation(1), "destination 10.96.0.1:80 became 10.0.2.7:5432"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if early := j.Add("a", sent.Reply().Ingress(60*µs, hit), now); len(early) != 0 {
		t.Fatal("finished before the backend's node had reported")
	}
	reply := only(t, j.Add("b", received.Reply().Egress(40*µs, toKernel), now))
	if got := route(reply); got != "b:pod_egress a:pod_ingress" || reply.ReplyTo != request.Number {
		t.Errorf("the reply took %s and answers #%d", got, reply.ReplyTo)
	}
}

func TestAPacketForAServiceIsLostOnlyIfEveryBackendWasWatched(t *testing.T) {
	for _, c := range []struct {
		others  []client.Backend
		watched bool
		want    string
	}{
		{nil, true, "not seen at a backend of Service shop/sql"},
		{nil, false, "the trace does not see all that reaches the backends"},
		{[]client.Backend{{AddrPort: netip.MustParseAddrPort("192.0.2.1:5432")}}, true, "Passed to the kernel of a for Service shop/sql"},
	} {
		j, sent, _ := throughService(c.others...)
		j.Add("a", sent.Egress(µs, toKernel), now)
		got := only(t, j.Settle(now.Add(Patience))).Sentence(func(pod string) (string, bool) {
			return map[string]string{"shop/db": "b"}[pod], c.watched
		})
		if !strings.Contains(got, c.want) {
			t.Errorf("got %q, want %q in it", got, c.want)
		}
	}
}

func TestAMasqueradedPacketJoinsByItsRealSource(t *testing.T) {
	j, sent, received := throughService()
	j.Add("a", sent.Egress(µs, toKernel), now)
	arrival := received.Ingress(20*µs, hit)
	for _, e := range arrival {
		e.RealKind, e.RealAddr, e.RealPort = nodev1.RealKind_REAL_KIND_MASQUERADED, e.GetSaddr(), e.GetSport()
		e.Saddr, e.Sport = []byte{192, 0, 2, 1}, 999
	}
	request := only(t, j.Add("a", arrival, now))
	if got := request.Translation(1); request.Outcome().Fate != Delivered || !strings.HasSuffix(got, "became 192.0.2.1:999") {
		t.Errorf("%s %s", request.Sentence(nil), got)
	}
}

func TestOnlyThePickedBackendIsWaitedFor(t *testing.T) {
	const host, db = "192.0.2.1:5432", "10.0.2.7:5432"
	for picked, want := range map[string]Fate{host: Forwarded, db: Missing} {
		j, sent, _ := throughService(client.Backend{AddrPort: netip.MustParseAddrPort(host)})
		events, backend := sent.Egress(µs, toKernel), netip.MustParseAddrPort(picked)
		for _, e := range events {
			e.RealKind, e.RealAddr, e.RealPort = nodev1.RealKind_REAL_KIND_BACKEND, backend.Addr().AsSlice(), uint32(backend.Port())
		}
		if got := only(t, append(j.Add("a", events, now), j.Settle(now.Add(Patience))...)); got.Outcome().Fate != want {
			t.Errorf("sent to %s: %s", picked, got.Sentence(nil))
		}
	}
}
