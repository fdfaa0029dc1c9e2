package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/client"
	"github.com/juneau-top/juneau-top/internal/event/history"
	"github.com/juneau-top/juneau-top/internal/event/history/clickhouse"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	engines "github.com/juneau-top/juneau-top/internal/testenv/clickhouse"
)

const oldRecording = "../../internal/client/recording/testdata/version1.jrec"

// night is a node's history of half an hour ago: a Job that has gone since reached a Service, an edit came, and drops followed.
func night(start time.Time) (records []history.Record) {
	at := start.UnixNano()
	job := &nodev1.FlowEnd{Pod: "shop/report-x2k4q", Workload: "Job/shop/report", Address: []byte{10, 0, 0, 1}}
	db := &nodev1.FlowEnd{Pod: "shop/db-0", Workload: "StatefulSet/shop/db", Address: []byte{10, 0, 0, 2}, Port: 5432}
	counts := &nodev1.FlowCounts{Opened: 3, Connected: 3}
	drop := dropAgo(0, "db-acl")
	drop.Time, drop.LastTime, drop.Count, drop.Visit = at+2e9, at+9e9, 40, 1
	records = []history.Record{
		{Time: at, Flow: &nodev1.Flow{
			Role: nodev1.FlowRole_FLOW_ROLE_CLIENT, Src: job, Dst: &nodev1.FlowEnd{Address: []byte{10, 96, 0, 5}}, Proto: 6, Dport: 80,
			Service: "shop/db", Backends: []*nodev1.FlowEnd{{Workload: db.Workload, Port: 5432}}, Counts: counts,
		}},
		{Time: at, Flow: &nodev1.Flow{Role: nodev1.FlowRole_FLOW_ROLE_SERVER, Src: job, Dst: db, Proto: 6, Dport: 5432, Counts: counts}},
		{Time: at + 1e9, Edit: &nodev1.Edit{Time: at + 1e9, Epoch: 14, Cause: nodev1.Cause_CAUSE_POLICY, Change: &nodev1.Change{
			Object: "NetworkPolicy/shop/db", Operation: nodev1.Operation_OPERATION_CHANGED, Detail: "ingress: -{port: 5432}\x1b[2J", Manager: "helm",
		}}},
		{Time: at + 3e9, Edit: &nodev1.Edit{Time: at + 3e9, Epoch: 15, Cause: nodev1.Cause_CAUSE_PODS, Change: &nodev1.Change{
			Object: "Pod/shop/report-x2k4q", Operation: nodev1.Operation_OPERATION_REMOVED,
		}}},
		{Time: drop.Time, Event: drop},
		{Time: at, Span: &history.Span{Until: at + 60e9}},
		{Time: at + 120e9, Span: &history.Span{Until: at + 180e9}},
	}
	for app, end := range map[string]*nodev1.FlowEnd{"report": job, "db": db} {
		pod := &policy.Pod{Name: policy.PodName(end.Pod), Workload: policy.Workload(end.Workload), Labels: map[string]string{"app": app}}
		records = append(records, history.Record{Time: at, Object: wire.Encode(pod)})
	}
	for i := range records {
		records[i].Sequence = uint64(i + 1)
	}
	return records
}

func halfAnHourAgo() time.Time { return time.Now().Add(-30 * time.Minute).Truncate(time.Minute) }

func wantAll(t *testing.T, flags string, lines map[string]ran) {
	t.Helper()
	for line, want := range lines {
		t.Run(line, func(t *testing.T) {
			r := runLine(t.Context(), line+flags, nil)
			if r.want(t, want.status, want.stdout, want.stderr); want.stdout == "" && r.stdout != "" {
				t.Errorf("want no rows, got\n%s", r.stdout)
			}
		})
	}
}

// nightLines hold for the night, wherever it is read from.
var nightLines = map[string]ran{
	"events --since 1h":                   {exitDone, "rule 50 (40 times, last at ", "; history begins there"},
	"events --since 1h --until 40m":       {exitDone, "", "nothing was recorded in this period"},
	"events --since 1h --node worker-1":   {exitDone, "acl drop", "on worker-1: nothing was recorded"},
	"events --since 1h -n bank":           {exitDone, "", "period: "},
	"flows --since 1h -l app=report":      {exitDone, "shop/db", "period: "},
	"flows --since 1h -l app=web":         {exitDone, "", "no flow matches"},
	"changes --since 1h":                  {exitDone, `NetworkPolicy/shop/db  helm     changed: ingress: -{port: 5432}\x1b[2J`, "gap: "},
	"changes --since 1h -o json":          {exitDone, `"node":"worker-1","epoch":14,"object":"NetworkPolicy/shop/db","change":"changed: ingress`, ""},
	"changes --since 1h --all":            {exitDone, "Pod/shop/report-x2k4q", ""},
	"changes --since 1h -n bank":          {exitDone, "", "no change"},
	"suggest --since 1h -l app=report":    {exitDone, "port: 5432", "nothing was recorded"},
	"suggest --since 1h --pod shop/db-0":  {exitDone, "app: report", "period: "},
	"suggest --since 20m --pod shop/db-0": {exitFailed, "", "shop/db-0"},
}

func TestCommandsGoBackInTime(t *testing.T) {
	s, start := newStandIns(t, nil), halfAnHourAgo()
	s.near.Remember(night(start)...)
	s.far.Remember(night(start)[2], history.Record{Time: start.UnixNano(), Span: &history.Span{Until: start.Add(3 * time.Minute).UnixNano()}})
	wantAll(t, s.flags, nightLines)
	if r := runLine(t.Context(), "changes"+s.flags, nil); strings.Count(r.stdout, "\n") != 2 || !strings.Contains(r.stdout, "worker-1 +1") {
		t.Errorf("want one line for the edit that both nodes saw, and none for the Pod:\n%s", r.stdout)
	}
}

func TestFollowStartsInHistoryAndRepeatsNothing(t *testing.T) {
	s := newStandIns(t, nil)
	recent := dropAgo(time.Second, "recent")
	s.near.Remember(append(night(halfAnHourAgo()), history.Record{Time: recent.GetTime(), Event: recent})...)
	s.near.Emit(recent)
	ctx, interrupt := context.WithTimeout(t.Context(), time.Minute)
	defer interrupt()
	live := sync.OnceFunc(func() { s.near.Emit(dropAgo(0, "live")) })
	r := runLine(ctx, "events --follow --since 1h"+s.flags, func(written string) {
		if strings.Contains(written, "NetworkACL/live") {
			interrupt()
		} else if strings.Contains(written, "NetworkACL/recent") {
			live()
		}
	})
	r.want(t, exitDone, "rule 50 (40 times, last at ", "period: ")
	if strings.Count(r.stdout, "NetworkACL/recent") != 1 || strings.Count(r.stdout, "NetworkACL/live") != 1 {
		t.Errorf("want the recent and the live drop once each:\n%s", r.stdout)
	}
}

type stored []history.Record

func (s stored) After(_ context.Context, sequence uint64, _ int) (uint64, []history.Record, error) {
	return 1, s[sequence:], nil
}

func TestHistoryCoversEveryClusterAndKeepsThemApart(t *testing.T) {
	server, start := engines.Start(t, engines.Debian), halfAnHourAgo()
	send := func(cluster string) {
		sender, err := clickhouse.NewSender(clickhouse.SenderConfig{
			URL: server.URL, Cluster: cluster, Node: "worker-1", Interval: time.Second, Log: slog.New(slog.DiscardHandler),
		}, stored(night(start)))
		if err == nil {
			err = sender.CatchUp(t.Context())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	send("")
	t.Setenv("JUNEAU_HISTORY_USER", engines.Reader)
	t.Setenv("JUNEAU_HISTORY_PASSWORD", engines.Password)
	fleet, s := " --history "+server.URL, newStandIns(t, nil)
	wantAll(t, fleet, nightLines)
	s.near.Remember(night(start)...)
	for _, command := range []string{"events", "flows", "changes"} {
		line := command + " --since 1h --until 1m -o json --node worker-1"
		if node, there := runLine(t.Context(), line+s.flags, nil), runLine(t.Context(), line+fleet, nil); node.stdout != there.stdout || node.stdout == "" {
			t.Errorf("%s gives from the node\n%sand from ClickHouse\n%s", command, node.stdout, there.stdout)
		}
	}

	send("us")
	wantAll(t, " --since 1h"+fleet, map[string]ran{
		"events":                           {exitDone, "CLUSTER", "(2 nodes of default, us)"},
		"events -o json --cluster-name us": {exitDone, `,"cluster":"us"}`, "(1 node of us)"},
		"events --node work*":              {exitDone, "us ", "on default/worker-1 and us/worker-1"},
		"events --node nope":               {exitFailed, "", "no node of that name"},
		"flows":                            {exitDone, "tcp/80  3      0      -       us", ""},
		"flows -o dot":                     {exitDone, `"Job/shop/report\nus" -> "StatefulSet/shop/db\nus"`, ""},
		"changes -o json":                  {exitDone, `"epochs":{"worker-1":14},"cluster":"us"}`, ""},
		"suggest -n shop":                  {exitFailed, "", "pick one of default, us with --cluster-name"},
		"suggest -n shop --kind sg":        {exitUsage, "", "also pass -f or a target"},
	})
	reader, err := (&past{target: &target{}, url: server.URL}).fleet()
	if err != nil {
		t.Fatal(err)
	}
	for want, q := range []client.PastQuery{{Nodes: []string{"nope"}}, {Cluster: "us", Nodes: []string{"worker-1"}}, {}} {
		if got := reader.Past(t.Context(), q); len(got) != want || got.Err() != nil && want > 0 {
			t.Errorf("cluster %q and nodes %q give %v, want %d histories", q.Cluster, q.Nodes, got, want)
		}
	}
	t.Setenv("JUNEAU_HISTORY_PASSWORD", "wrong")
	runLine(t.Context(), "events"+fleet, nil).want(t, exitFailed, "", "ClickHouse at ")
}

func TestCommandsReadRecordingsAndFlowLogs(t *testing.T) {
	wantAll(t, " --from "+oldRecording, map[string]ran{
		"events --filter verdict=drop":  {exitDone, "SecurityGroup/db-sg", "period: "},
		"events --node worker-[2]":      {exitDone, "worker-2", ""},
		"events --since 1s":             {exitDone, "", "nothing was recorded"},
		"changes":                       {exitDone, "changed", "only the changes that started an epoch"},
		"flows":                         {exitDone, "", "nothing was recorded"},
		"suggest -n shop":               {exitDone, "kind: NetworkPolicy", ""},
		"events --lab a":                {exitUsage, "", "leave out --lab"},
		"events --follow":               {exitUsage, "", "leave out --until, --from"},
		"events --history http://a":     {exitUsage, "", "pass only one"},
		"events --from " + oldRecording: {exitUsage, "", "one recording"},
	})

	// What events prints is a flow log. Here it is rotated: the older half is gzipped, and the newer one cut short.
	whole := runLine(t.Context(), "events -o json --from "+oldRecording, nil).stdout
	middle, dir := len(whole)/2+strings.Index(whole[len(whole)/2:], "\n")+1, t.TempDir()
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write([]byte(whole[:middle])); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{"flows.1.gz": packed.String(), "flows": whole[middle:] + whole[:40]} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if r := runLine(t.Context(), "events -o json --from "+dir, nil); r.stdout != whole || !strings.Contains(r.stderr, "skipped 1 line") {
		t.Errorf("the log's %d bytes came back as %d, and %s", len(whole), len(r.stdout), r.stderr)
	}
	wantAll(t, " --from "+dir, map[string]ran{
		"flows --filter src=shop/batch": {exitDone, "dropped", "not their bytes"},
		"events --node worker-3":        {exitFailed, "", "worker-1"},
		"events -l app=db":              {exitUsage, "", "holds no labels"},
		"changes":                       {exitUsage, "", "holds no changes"},
		"events --from " + dir + "/no":  {exitFailed, "", "no such file"},
	})
}
