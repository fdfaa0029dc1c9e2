//go:build linux

package e2e

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/manifest"
	"github.com/juneau-top/juneau-top/internal/maptable"
	"github.com/juneau-top/juneau-top/internal/testenv/bench"
	"github.com/juneau-top/juneau-top/internal/testenv/bench/fulltable"
	"github.com/juneau-top/juneau-top/internal/testenv/kerneltest"
)

func BenchmarkTargetDump(b *testing.B) {
	n := startFullNode(b)
	entries := int(n.table.MaxEntries())
	dump := func(rows int, filter string) func() float64 {
		return n.sampler(rows, filepath.Join(bin, "juneau-top"),
			"--addr", n.socket, "bpf", "dump", "policy_ct_map", "-o", "json", "--limit", "0", "--filter", filter)
	}

	read := fulltable.RawRead(b, n.table)
	for _, c := range []struct {
		filter string
		rows   int
		target bench.Target
	}{
		{fmt.Sprintf("port=%d", fulltable.FirstPort), entries / fulltable.Ports, bench.AtMost(2)},
		{"no-such-pod", 0, bench.Target{}},
		{"10.99.", 0, bench.Target{}},
	} {
		bench.Row{
			Name: fmt.Sprintf("bpf dump --filter %s (%d rows), against a raw batch read", c.filter, c.rows), Unit: "ms", Rounds: 11,
			Subject: dump(c.rows, c.filter), Reference: read, Target: c.target,
		}.Run(b)
	}

	bpftool, err := exec.LookPath("bpftool")
	if err != nil {
		b.Skip("no bpftool to compare with: apt-get install bpftool")
	}
	rate := func(sample func() float64) func() float64 {
		return func() float64 { return float64(entries) / sample() }
	}
	bench.Row{
		Name: "bpf dump -o json of a full table, against bpftool -j map dump", Unit: "entries/ms", Rounds: 5, Target: bench.AtLeast(5),
		Subject:   rate(dump(entries, "")),
		Reference: rate(n.sampler(entries, bpftool, "-j", "map", "dump", "id", strconv.Itoa(int(n.id)))),
	}.Run(b)
}

// fullNode is a lab's only node, with its conntrack table full.
type fullNode struct {
	b      *testing.B
	socket string
	id     ebpf.MapID
	table  *ebpf.Map
}

func startFullNode(b *testing.B) *fullNode {
	kerneltest.Require(b)
	n := &fullNode{b: b}
	var manifests strings.Builder
	for i := range 16 {
		fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: Pod, metadata: {namespace: shop, name: web-%d}, spec: {nodeName: worker-1}}\n", i)
	}
	bundle, err := manifest.Load([]string{"-"}, strings.NewReader(manifests.String()))
	n.check(err)
	l, err := lab.Up(b.Context(), uniqueName(), bundle, lab.Options{Agent: filepath.Join(bin, "juneau-node"), Temporary: true})
	n.check(err)
	b.Cleanup(func() { n.check(l.Close()) })
	sockets, err := lab.Sockets(l.Name())
	n.check(err)
	n.socket = sockets["worker-1"]

	conn, err := grpc.NewClient("unix://"+n.socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	n.check(err)
	defer conn.Close()
	agent := nodev1.NewNodeClient(conn)
	dump := func(name string) *maptable.Table {
		stream, err := agent.DumpMap(b.Context(), &nodev1.DumpMapRequest{Name: name})
		n.check(err)
		table, err := maptable.Read("worker-1", stream)
		n.check(err)
		return table
	}
	n.id = ebpf.MapID(dump("policy_ct_map").Map.GetId())
	n.table, err = ebpf.NewMapFromID(n.id)
	n.check(err)
	b.Cleanup(func() { n.table.Close() })

	// The sweep would delete the flows of Pods that the agent does not know.
	status, err := agent.Status(b.Context(), &nodev1.StatusRequest{})
	n.check(err)
	vpc := uint32(dump("ifindex_subnet").Rows[0].Get("vpc_id").Number)
	var pods []fulltable.Pod
	for _, ep := range status.GetEndpoints() {
		pods = append(pods, fulltable.Pod{Vpc: vpc, Endpoint: ep.GetId(), Address: netip.AddrFrom4([4]byte(ep.GetAddress()))})
	}
	fulltable.Fill(b, n.table, pods, true)
	for _, row := range dump("policy_ct_map").Rows {
		if row.Get("src_pod").Text == "" || row.Get("dst_pod").Text == "" {
			b.Fatal("a flow lacks the name of a Pod, which would spare the dump some work")
		}
	}
	return n
}

func (n *fullNode) check(err error) {
	n.b.Helper()
	if err != nil {
		n.b.Fatal(err)
	}
}

// sampler times a command from its start to its exit, in milliseconds. The first
// sample, which warms up, counts the entries printed; the others print to /dev/null,
// so that no reader of a pipe is timed.
func (n *fullNode) sampler(entries int, program string, args ...string) func() float64 {
	counted := false
	return func() float64 {
		cmd := exec.CommandContext(n.b.Context(), program, args...)
		cmd.Stderr = os.Stderr
		start := time.Now()
		if counted {
			n.check(cmd.Run())
			return fulltable.Since(start)
		}
		out, err := cmd.Output()
		n.check(err)
		if got := bytes.Count(out, []byte(`"last_seen_ns":`)); got != entries {
			n.b.Fatalf("%s printed %d entries, want %d", cmd, got, entries)
		}
		counted = true
		return fulltable.Since(start)
	}
}
