//go:build linux

package node_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	counts "github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/node/internal/flowcount"
	"github.com/juneau-top/juneau-top/node/internal/rig"
	"github.com/juneau-top/juneau-top/node/internal/sweep"
)

// tallies returns what the kernel has counted at a Pod since the last call on its node.
func (p *pod) tallies() (sum bpf.Tally) {
	p.w.t.Helper()
	_, err := sweep.New(p.node.Datapath, nil).Tally()
	p.w.check(err)
	rows, err := p.node.Datapath.TakeTallies()
	p.w.check(err)
	for key, row := range rows {
		if key.Endpoint == p.endpoint() {
			sum.Sent, sum.Received = sum.Sent+row.Sent, sum.Received+row.Received
			for i, n := range row.Flows {
				sum.Flows[i] += n
			}
		}
	}
	return sum
}

func newCounter(n *rig.Node) *flowcount.Counter {
	return flowcount.New(flowcount.Config{Datapath: n.Datapath, Sweeper: sweep.New(n.Datapath, nil), Names: n.Names(), View: n.Enforcer.View})
}

// rows returns the rows that a Counter has in one role, as sorted lines.
func rows(t *testing.T, counter *flowcount.Counter, role nodev1.FlowRole) (lines []string) {
	t.Helper()
	report, err := counter.Report(time.Time{})
	if err != nil {
		t.Fatal(err)
	}
	name := func(e *nodev1.FlowEnd) string { return cmp.Or(e.GetPod(), e.GetName(), "?") }
	for _, f := range report.GetFlows() {
		if f.GetRole() == role {
			lines = append(lines, fmt.Sprintf("%s > %s:%d > %s:%d", name(f.GetSrc()), f.GetService(), f.GetDport(), name(f.GetDst()), f.GetDst().GetPort()))
		}
	}
	slices.Sort(lines)
	return lines
}

func TestEvictedAndReplacedFlowsAreCountedWithTheirBytes(t *testing.T) {
	inEachFamily(t, rig.Options{ConntrackEntries: 256, Untraced: true}, func(w *world, a, b *pod) {
		const flows = 300
		var sent, received int64
		for i := range uint16(flows) {
			f := a.dial(b, policy.UDP, 53)
			f.sport += i
			f.open()
			sent, received = sent+int64(len(f.packet().Frame())), received+int64(len(f.answer().Frame()))
			if i%16 == 0 {
				w.age(2 * time.Second)
			}
		}
		got := a.tallies()
		equal(w, "connected exchanges", got.Flows[bpf.FlowsConnected], flows)
		equal(w, "their bytes", [2]int64{got.Sent, got.Received}, [2]int64{sent, received})

		w.age(time.Hour)
		for range 3 {
			a.dial(b, policy.TCP, 80).open()
		}
		equal(w, "connections on one tuple", a.tallies().Flows[bpf.FlowsConnected], 3)
	})
}

func TestALongConnectionCountsOnceAndItsBytesAsTheyPass(t *testing.T) {
	inEachFamily(t, rig.Options{Untraced: true}, func(w *world, a, b *pod) {
		f := a.dial(b, policy.TCP, 80)
		f.begin()
		f.begin()
		equal(w, "unanswered", b.tallies().Flows[bpf.FlowsUnanswered], 1)
		f.reversed().segment(rig.SYN | rig.ACK)
		late := b.tallies().Flows
		equal(w, "opened, connected and unanswered after a late answer", [3]int32{late[bpf.FlowsOpened], late[bpf.FlowsConnected], late[bpf.FlowsUnanswered]}, [3]int32{0, 1, -1})
		f.request()
		equal(w, "a further packet", b.tallies(), bpf.Tally{Sent: int64(len(f.packet().Frame()))})

		b.group(admits(policy.TCP, 443))
		for range 3 {
			f.request()
			a.dial(b, policy.TCP, 81).begin()
			a.dial(b, policy.UDP, 81).begin()
		}
		dropped := b.tallies().Flows
		equal(w, "revoked and denied", [2]int32{dropped[bpf.FlowsRevoked], dropped[bpf.FlowsDenied]}, [2]int32{1, 2})
	})
}

func TestWhatChangesACountedFlowWithoutARequestIsCounted(t *testing.T) {
	inEachFamily(t, rig.Options{Untraced: true}, func(w *world, a, b *pod) {
		answered, refused := a.dial(b, policy.UDP, 80), a.dial(b, policy.UDP, 81)
		answered.request()
		refused.request()
		a.dial(b, policy.TCP, 80).begin()
		a.tallies()

		answered.reply()
		refusal(b, a, refused.packet(), portUnreachable)
		a.node.Rewrite(func(entry *bpf.CtEntry) { entry.CreatedNs -= uint64(2 * bpf.AnswerTimeout) })
		_, err := sweep.New(a.node.Datapath, endpoints{a.node}).Sweep()
		w.check(err)
		got := a.tallies().Flows
		equal(w, "connected, refused and unanswered", [3]int32{got[bpf.FlowsConnected], got[bpf.FlowsRefused], got[bpf.FlowsUnanswered]}, [3]int32{1, 1, 1})
	})
}

func TestAPortScanIsSummedAndHidesNoOtherPod(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	counter := newCounter(a.node)
	w.check(counter.Begin())
	const ports = 5000
	for port := range uint16(ports) {
		a.emit(a.dial(b, policy.UDP, 10000+port).packet().Frame())
	}
	b.emit(b.dial(a, policy.UDP, 53).packet().Frame())
	report, err := counter.Report(time.Time{})
	w.check(err)
	var listed, summed counts.Counts
	for _, f := range report.GetFlows() {
		switch {
		case f.GetSrc().GetPod() == string(b.id()):
			equal(w, "the other Pod's port", f.GetDport(), 53)
		case f.GetOverflow():
			summed.Add(counts.CountsOf(f.GetCounts()))
		default:
			listed.Add(counts.CountsOf(f.GetCounts()))
		}
	}
	equal(w, "the scan's flows", listed.Opened+summed.Opened, ports)
	equal(w, "rows", len(report.GetFlows()), 2048+2)
	equal(w, "what status says was summed", counter.Overflows()[a.id()], summed.Opened)
}

func TestBytesFromBeforeTheCountBeganAreInNoMinute(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	counter := newCounter(a.node)
	// An upgrade copies such entries in after the Counter is made.
	f := a.dial(b, policy.TCP, 80).open()
	w.check(counter.Begin())
	f.request()
	report, err := counter.Report(time.Time{})
	w.check(err)
	equal(w, "rows", len(report.GetFlows()), 2)
	for _, row := range report.GetFlows() {
		equal(w, "the counts", counts.CountsOf(row.GetCounts()), counts.Counts{SentBytes: uint64(len(f.packet().Frame()))})
	}
}

func TestRowNamesAnOutsideServerOnlyForThePodThatLookedItUp(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	a.node.Names().LookedUp = a.watchDNS().Name
	counter := newCounter(a.node)
	a.dial(b, policy.UDP, 53).resolve("api.example")
	w.check(counter.Begin())
	for _, p := range []*pod{a, b} {
		p.emit(rig.Packet{From: netip.AddrPortFrom(p.addr, 40000), To: netip.AddrPortFrom(resolved, 443), Protocol: policy.TCP, Flags: rig.SYN}.Frame())
	}
	want := []string{string(a.id()) + " > :443 > api.example:443", string(b.id()) + " > :443 > ?:443"}
	if got := rows(t, counter, nodev1.FlowRole_FLOW_ROLE_CLIENT); !slices.Equal(got, want) {
		t.Errorf("the rows are %q, want %q", got, want)
	}
}
