package traffic

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/flow"
)

type counts = flow.Counts

// pod returns the Pod n/APP-N of the Deployment APP, on port 8080.
func pod(name string) *nodev1.FlowEnd {
	app, _, _ := strings.Cut(name, "-")
	sum := crc32.ChecksumIEEE([]byte(name))
	return &nodev1.FlowEnd{Pod: "n/" + name, Workload: "Deployment/n/" + app, Address: []byte{10, 0, byte(sum >> 8), byte(sum)}, Port: 8080}
}

func sent(from, to string, c counts) *nodev1.Flow {
	return &nodev1.Flow{Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: pod(from), Dst: pod(to), Proto: 6, Dport: 8080, Counts: c.Message()}
}

func received(from, to string, c counts) *nodev1.Flow {
	f := sent(from, to, c)
	f.Role = nodev1.FlowRole_FLOW_ROLE_SERVER
	return f
}

// dialled returns flows to port 80 of the Service n/front, which leads to some Deployments.
func dialled(from string, c counts, apps ...string) *nodev1.Flow {
	f := sent(from, "", c)
	f.Dst, f.Dport, f.Service = &nodev1.FlowEnd{Address: []byte{10, 96, 0, 1}, Port: 80}, 80, "n/front"
	for _, app := range apps {
		f.Backends = append(f.Backends, &nodev1.FlowEnd{Workload: "Deployment/n/" + app, Port: 8080})
	}
	return f
}

func TestEachFlowCountsOnceWithWhatBothEndsKnow(t *testing.T) {
	ok := func(n uint64) counts { return counts{Opened: n, Connected: n} }
	silence, denied := counts{Opened: 3, Unanswered: 3}, counts{Opened: 3, Denied: 3}
	stranger := received("a-1", "b-1", ok(2))
	stranger.Src = &nodev1.FlowEnd{Address: stranger.GetSrc().GetAddress()}
	leased := received("a-1", "b-1", ok(2))
	leased.Src.Address = []byte{10, 244, 0, 9}
	type (
		flows = []*nodev1.Flow
		rows  = map[string]counts
	)
	for name, c := range map[string]struct {
		flows flows
		want  rows
	}{
		"both ends": {
			flows{sent("a-1", "b-1", counts{Opened: 2, Connected: 2, Handshakes: 2, HandshakeMicros: 301, SentBytes: 90}), received("a-1", "b-1", counts{Opened: 2, Connected: 2, Audited: 2, SentBytes: 80})},
			rows{"a b 8080": {Opened: 2, Connected: 2, Audited: 2, Handshakes: 2, HandshakeMicros: 301, SentBytes: 90}},
		},
		"under a leased address": {flows{sent("a-1", "b-1", ok(2)), leased}, rows{"a b 8080": ok(2)}},
		"denied at the server":   {flows{sent("a-1", "b-1", silence), received("a-1", "b-1", denied)}, rows{"a b 8080": denied}},
		"only the client":        {flows{sent("a-1", "b-1", silence)}, rows{"a b 8080": silence}},
		"only the server":        {flows{received("a-1", "b-1", denied)}, rows{"a b 8080": denied}},
		"answer lost":            {flows{sent("a-1", "b-1", silence), received("a-1", "b-1", ok(3))}, rows{"a b 8080": silence}},
		"answer dropped": {
			flows{sent("a-1", "b-1", silence), received("a-1", "b-1", counts{Opened: 3, Connected: 3, KernelDropped: 3})},
			rows{"a b 8080": {Opened: 3, KernelDropped: 3}},
		},
		"second SYN gets through": {flows{sent("a-1", "b-1", counts{Opened: 1, Connected: 1, KernelDropped: 1})}, rows{"a b 8080": ok(1)}},
		"client not known yet":    {flows{sent("a-1", "b-1", ok(2)), stranger}, rows{"a b 8080": ok(2)}},
		"replicas and direct flows": {
			flows{dialled("a-1", ok(5), "b"), sent("a-1", "b-1", ok(1)), received("a-1", "b-1", ok(3)), received("a-1", "b-2", ok(3))},
			rows{"a b 80": ok(5), "a b 8080": ok(1)},
		},
		"one replica not covered": {flows{dialled("a-1", ok(5), "b"), received("a-1", "b-1", ok(2))}, rows{"a b 80": ok(5)}},
		"server answers later":    {flows{dialled("a-1", ok(5), "b"), received("a-1", "b-1", ok(6))}, rows{"a b 80": ok(6)}},
		"canary denies": {
			flows{dialled("a-1", counts{Opened: 9, Connected: 6, Unanswered: 3}, "b", "c", "d"), received("a-1", "b-1", ok(4)), received("a-1", "c-1", denied)},
			rows{"a b 80": ok(4), "a c 80": denied, "a front 80": ok(2)},
		},
	} {
		for range 2 {
			got := rows{}
			for _, r := range Merge(&nodev1.FlowReport{Flows: c.flows}).Rows {
				got[fmt.Sprint(r.Src.Name, " ", r.Dst.Name, " ", r.Port)] = r.Counts
			}
			if fmt.Sprint(got) != fmt.Sprint(c.want) {
				t.Errorf("%s:\n got %+v\nwant %+v", name, got, c.want)
			}
			slices.Reverse(c.flows)
		}
	}
}

func TestNamesCannotBreakOutOfDOT(t *testing.T) {
	f := sent("a-1", "", counts{Opened: 1})
	f.Dst = &nodev1.FlowEnd{Name: "x\"]; evil [\\N&lt;\x1b\\"}
	dot := Merge(&nodev1.FlowReport{Flows: []*nodev1.Flow{f}}).DOT()
	if want := `"Deployment/n/a" -> "x\"]; evil [\\N&amp;lt;\\x1b\\" [`; !strings.Contains(dot, want) {
		t.Errorf("got\n%swant %s", dot, want)
	}
}
