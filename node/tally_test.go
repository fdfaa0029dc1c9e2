//go:build linux

package node_test

import (
	"testing"
	"time"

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

func TestEvictedAndReplacedFlowsAreCountedWithTheirBytes(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{ConntrackEntries: 256, Untraced: true})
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
}

func TestALongConnectionCountsOnceAndItsBytesAsTheyPass(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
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
}

func TestAPortScanIsSummedAndHidesNoOtherPod(t *testing.T) {
	w, a, b := oneNode(t, rig.Options{Untraced: true})
	counter, err := flowcount.New(flowcount.Config{
		Datapath: a.node.Datapath, Sweeper: sweep.New(a.node.Datapath, nil), Names: a.node.Names(), View: a.node.Enforcer.View,
	})
	w.check(err)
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
