package names

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/internal/policy"
)

const defaultVpc = uint32(policy.DefaultVpcID)

func addrs(texts ...string) (list []netip.Addr) {
	for _, text := range texts {
		list = append(list, netip.MustParseAddr(text))
	}
	return list
}

// twoNodes is the directory of node a, which runs IPVS and has a bridge but no tunnel.
func twoNodes() *Directory {
	d := New(nil)
	d.CountNode(&policy.Node{Name: "a", Addresses: addrs("192.0.2.1", "10.244.0.1", "172.17.0.1", "10.96.0.5"), PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/24")}}, true, +1)
	d.CountNode(&policy.Node{Name: "b", Addresses: addrs("192.0.2.2", "172.17.0.1"), PodCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.1.0/24")}}, false, +1)
	d.CountService(&policy.Service{
		Namespace: "shop", Name: "web", ClusterIPs: []netip.Addr{netip.MustParseAddr("10.96.0.5")}, ExternalIPs: addrs("203.0.113.7"),
		Ports: []policy.NamedPort{{Name: "http", Protocol: policy.TCP, Port: 80}}, NodePorts: []policy.NamedPort{{Protocol: policy.TCP, Port: 30080}},
	}, +1)
	return d
}

func TestNodesAreNamedByEveryAddressThatIsKnownToBeTheirs(t *testing.T) {
	d := twoNodes()
	for addr, want := range map[string]string{
		"192.0.2.1": "node/a", "192.0.2.2": "node/b", "172.17.0.1": "node/a", "10.244.0.1": "node/a", "10.244.1.1": "node/b",
		"10.244.1.0": "", "10.96.0.5": "", "192.0.2.3": "",
	} {
		if got := d.Peer(1, defaultVpc, netip.MustParseAddr(addr)).Name; got != want {
			t.Errorf("%s is named %q, want %q", addr, got, want)
		}
	}
	if got := d.Peer(1, defaultVpc+1, netip.MustParseAddr("192.0.2.1")).Name; got != "" {
		t.Errorf("an address of an overlay Vpc is named %q", got)
	}
}

func TestOverlayKnowsNodesAndServicesOnlyOutsideItsSubnets(t *testing.T) {
	d := twoNodes()
	d.SetVpcs(map[string]*policy.Vpc{"apart": {ID: 2}, "alike": {ID: 3}}, map[string]*policy.Subnet{
		"a": {Vpc: "apart", CIDR: netip.MustParsePrefix("10.1.0.0/24")},
		"b": {Vpc: "alike", CIDR: netip.MustParsePrefix("10.96.0.0/24")},
		"c": {Vpc: "alike", CIDR: netip.MustParsePrefix("192.0.2.0/24")},
	})
	for vpc, want := range map[uint32][2]string{2: {"node/a", "shop/web"}, 3: {}} {
		got := [2]string{d.Peer(1, vpc, netip.MustParseAddr("192.0.2.1")).Name, d.Service(vpc, uint8(policy.TCP), netip.MustParseAddrPort("10.96.0.5:80"))}
		if got != want {
			t.Errorf("Vpc %d has the names %q, want %q", vpc, got, want)
		}
	}
}

func TestIPv6AddressesHaveTheirNames(t *testing.T) {
	d, now := New(nil), time.Now()
	for i, name := range []string{"a", "b"} {
		cidr := netip.MustParsePrefix(fmt.Sprintf("fd00:244:0:%d::/64", i))
		d.CountNode(&policy.Node{Name: name, Addresses: addrs(fmt.Sprint("2001:db8::", i+1), "fd00:244::1")[:2-i], PodCIDRs: []netip.Prefix{cidr}}, i == 0, +1)
	}
	d.CountService(&policy.Service{Namespace: "shop", Name: "web", ClusterIPs: addrs("10.96.0.5", "fd00:96::5")}, +1)
	d.NoteFinished(&policy.Pod{Name: "shop/job", Addresses: addrs("10.244.1.8", "fd00:244:0:1::8")}, now, now, now)
	d.SetPod(defaultVpc, netip.MustParseAddr("fd00:244:0:1::7"), &policy.Pod{Name: "shop/db"}, now)
	for addr, want := range map[string]string{
		"2001:db8::2": "node/b", "fd00:244:0:1::1": "node/b", "fd00:244:0:1::7": "shop/db", "fd00:244:0:1::8": "shop/job", "fd00:244:0:1::9": "",
	} {
		if end := d.Peer(1, defaultVpc, netip.MustParseAddr(addr)); end.Pod+end.Name != want {
			t.Errorf("%s is %+v, want %q", addr, end, want)
		}
	}
	if got := d.Service(defaultVpc, uint8(policy.TCP), netip.MustParseAddrPort("[fd00:96::5]:80")); got != "shop/web" {
		t.Errorf("the Service is %q", got)
	}
	if !d.Awaits(defaultVpc, netip.MustParseAddr("fd00:244:0:2::9")) || d.Awaits(defaultVpc, netip.MustParseAddr("fd00:245::9")) {
		t.Error("a new Pod is not awaited in just the range of the known ones")
	}
}

func TestServiceIsKnownByEachWayToDialIt(t *testing.T) {
	d := twoNodes()
	for dialled, want := range map[string]string{
		"10.96.0.5:80": "shop/web", "10.96.0.5:81": "shop/web", "203.0.113.7:80": "shop/web", "192.0.2.2:30080": "shop/web",
		"203.0.113.7:22": "", "192.0.2.2:80": "", "198.51.100.1:30080": "",
	} {
		if got := d.Service(defaultVpc, uint8(policy.TCP), netip.MustParseAddrPort(dialled)); got != want {
			t.Errorf("%s is Service %q, want %q", dialled, got, want)
		}
	}
}

func TestEarlierEventGetsOnlyThePodThatHadTheAddressThen(t *testing.T) {
	const never = -1000
	addr, start := netip.MustParseAddr("10.244.1.7"), time.Now()
	second := func(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }
	// The event is at second 0.
	for name, c := range map[string]struct {
		otherLeft, created, finished, learned int
		spoke, want                           bool
	}{
		"known a moment later":                 {never, -2, never, 2, true, true},
		"known after an outage":                {never, -2, never, 40, true, true},
		"created afterwards":                   {never, 1, never, 2, true, false},
		"undated, and known soon":              {never, never, never, 2, true, true},
		"undated, and known much later":        {never, never, never, 40, true, false},
		"another had the address":              {1, -2, never, 2, true, false},
		"it spoke after another had left":      {-5, -2, never, 2, true, true},
		"it was dialled after another left":    {-5, -2, never, 2, false, false},
		"undated, after another had left":      {-5, never, never, 2, true, false},
		"finished before it was known":         {never, -2, 1, 2, true, true},
		"finished before the event took place": {never, -9, -5, 2, true, false},
	} {
		d, job := New(nil), &policy.Pod{Name: "shop/job", Addresses: []netip.Addr{addr}}
		d.Forget(second(-60))
		if c.otherLeft != never {
			d.SetPod(defaultVpc, addr, &policy.Pod{Name: "shop/other"}, second(-50))
			d.SetPod(defaultVpc, addr, nil, second(c.otherLeft))
		}
		if c.created != never {
			d.NoteCreation(job.Name, second(c.created), second(c.learned))
		}
		if c.finished != never {
			d.NoteFinished(job, second(c.created), second(c.finished), second(c.learned))
		} else {
			d.SetPod(defaultVpc, addr, job, second(c.learned))
		}
		if got := d.Arrived(defaultVpc, addr, start, c.spoke); (got != nil) != c.want || got != nil && got.Pod != "shop/job" {
			t.Errorf("%s: the event's peer is %+v", name, got)
		}
	}
}

func TestLateNewsOfAFinishedPodLeavesItsAddressToThePodThatLeftLast(t *testing.T) {
	d, now, addr := New(nil), time.Now(), netip.MustParseAddr("10.244.1.7")
	d.SetPod(defaultVpc, addr, &policy.Pod{Name: "shop/heir"}, now.Add(-20*time.Second))
	d.SetPod(defaultVpc, addr, nil, now.Add(-time.Second))
	d.NoteFinished(&policy.Pod{Name: "shop/job", Addresses: []netip.Addr{addr}}, now.Add(-time.Minute), now.Add(-30*time.Second), now)
	if got := d.PodAt(defaultVpc, addr); got != "shop/heir" {
		t.Errorf("the address was last that of %q", got)
	}
}

func TestDepartedPodsAreKeptByWorkloadWithinABound(t *testing.T) {
	d, now := New(nil), time.Now()
	leave := func(i int, workload string) {
		d.SetPod(defaultVpc, netip.IPv6Loopback(), &policy.Pod{Name: policy.NewPodName("shop", fmt.Sprint("p", i)), Workload: policy.Workload(workload)}, now)
		d.SetPod(defaultVpc, netip.IPv6Loopback(), nil, now.Add(time.Duration(i)))
	}
	leave(1, "CronJob/shop/backup")
	leave(2, "CronJob/shop/backup")
	if got := d.Departed(); len(got) != 1 || got[0].Ref().Name != "p2" {
		t.Errorf("of two runs, it keeps %v", got)
	}
	for i := range 2 * maxRemembered {
		leave(i, "")
	}
	if got := len(d.Departed()); got > maxRemembered {
		t.Errorf("it keeps %d Pods", got)
	}
}
