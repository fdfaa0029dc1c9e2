//go:build linux

package compat

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// lab runs testdata/cluster.yaml.
type lab struct {
	t             *testing.T
	name, flowLog string
}

func startLab(t *testing.T) lab {
	t.Helper()
	need(t, os.Geteuid() == 0, "root")
	l := lab{t, fmt.Sprint("compat-", os.Getpid()), filepath.Join(t.TempDir(), "flows.jsonl")}
	l.top("lab up -f testdata/cluster.yaml --agent-flag=--http-listen=127.0.0.1:9100 --agent-flag=--event-rate=50",
		"--agent-flag=--flow-log="+l.flowLog, "--agent-flag=--flow-log-filter=dport!=7")
	t.Cleanup(func() { l.top("lab down") })
	return l
}

// top runs juneau-top on the lab with the words of command, and then with more.
func (l lab) top(command string, more ...string) string {
	l.t.Helper()
	return output(l.t, program(l.t, "juneau-top", append(strings.Fields("--lab "+l.name+" "+command), more...)...))
}

// bash runs a script in the network namespace of a Pod or node.
func (l lab) bash(where, script string) string {
	l.t.Helper()
	return l.top("lab exec "+where+" -- bash -ec", script)
}

// record saves a recording, with a trace, of what happens during traffic.
func (l lab) record(path string, traffic func()) {
	l.t.Helper()
	cmd := program(l.t, "juneau-top", "--lab", l.name, "record", path, "--force", "--interval=1h", "--trace=shop/web,shop/db")
	stderr, err := cmd.StderrPipe()
	check(l.t, err)
	check(l.t, cmd.Start())
	defer func() {
		check(l.t, cmd.Process.Signal(os.Interrupt))
		_, err := io.Copy(io.Discard, stderr)
		check(l.t, err)
		check(l.t, cmd.Wait())
	}()
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.HasPrefix(line, "recording") {
		l.t.Fatalf("record said %q", line)
	}
	traffic()
}

// probe sends a packet for each kind of verdict and note, and returns their steps.
func (l lab) probe() (steps string) {
	l.t.Helper()
	for _, probe := range []string{
		"shop/web --to-pod shop/db --port 5432",
		"shop/web --to-pod shop/db --port 22",
		"shop/web --to-pod shop/db --proto icmp",
		"shop/web --to-pod shop/legacy --port 80",
		"ops/metrics --to-pod ops/dns --proto udp --port 53",
		"ops/collector --to-service ops/empty",
		"ops/collector --to-ip 10.96.0.90 --port 81",
		"ops/collector --to-ip 10.244.1.99 --port 80",
	} {
		steps += l.top("trace -o json pod " + probe)
	}
	return steps
}

var listKey = regexp.MustCompile(`\[.*?\]`)

// addFields adds the name and type of each field in lines of JSON.
func (s *surface) addFields(t *testing.T, source, lines string) {
	t.Helper()
	for _, field := range leaves(t, lines) {
		s.add("%s: %s %s", source, strings.TrimPrefix(listKey.ReplaceAllString(field.path, "[]"), "[]"), field.kind)
	}
}

var (
	metricType  = regexp.MustCompile(`(?m)^# TYPE (juneau_.*)$`)
	metricPoint = regexp.MustCompile(`(?m)^(juneau_\w+)(\{.*\})? \S+$`)
	version     = regexp.MustCompile(`version="[^"]*"`)
)

// addMetrics adds each metric's type and each series. One more label on a series
// counts as a change, since it breaks the queries that join on labels.
func (s *surface) addMetrics(scrape string) {
	for _, m := range metricType.FindAllStringSubmatch(scrape, -1) {
		s.add("%s", m[1])
	}
	for _, m := range metricPoint.FindAllStringSubmatch(scrape, -1) {
		s.add("%s%s", m[1], version.ReplaceAllString(m[2], "version"))
	}
}

// Many fields are printed only where they apply, so the traffic here brings each about.
func TestReleasedJSONFieldsAndMetricsRemain(t *testing.T) {
	l := startLab(t)
	var fields surface
	if *freeze {
		l.record(recording, func() { fields.addFields(t, "trace", l.probe()) })
	} else {
		fields.addFields(t, "trace", l.probe())
	}

	// Fragments, and a flow through a Service. Their entries are brief, so they are read at once.
	l.bash("shop/web", "head -c 2000 /dev/zero >/dev/udp/10.0.2.10/5140")
	fields.addFields(t, "bpf dump ipv4_frag_map", l.top("bpf dump ipv4_frag_map -o json"))
	l.bash("ops/collector", "echo >/dev/udp/10.96.0.90/8125")
	fields.addFields(t, "preview", l.top("preview -f testdata/change.yaml -o json"))
	maps := l.top("bpf list -o json")
	fields.addFields(t, "bpf list", maps)
	for _, field := range leaves(t, maps) {
		if strings.HasSuffix(field.path, "].name") {
			command := fmt.Sprint("bpf dump ", field.value)
			fields.addFields(t, command, l.top(command+" -o json"))
		}
	}

	// An IPv6 datagram, once the Pod has an address, and more drops than the rate limit reports.
	l.bash("shop/web", "echo 0 >/proc/sys/net/ipv6/conf/eth0/addr_gen_mode")
	for deadline := time.Now().Add(time.Minute); ; {
		l.bash("shop/web", "(echo >/dev/udp/ff02::1%eth0/9) 2>/dev/null || true")
		l.bash("shop/legacy", "for i in {1..500}; do echo >/dev/udp/10.0.2.10/7; done")
		if log := read(t, l.flowLog); strings.Contains(log, `"lost"`) && strings.Contains(log, `"ether_type"`) && strings.HasSuffix(log, "\n") {
			fields.addFields(t, "flow log", log)
			if *freeze {
				write(t, flowLog, log)
			}
			break
		} else if time.Now().After(deadline) {
			t.Fatalf("the flow log lacks a count of lost events, or the IPv6 frame:\n%s", log)
		}
	}

	var metrics surface
	metrics.addMetrics(l.bash("node/worker", `exec 3<>/dev/tcp/127.0.0.1/9100; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3`))
	metrics.keeps(t, "metrics.txt")

	l.bash("node/worker", "juneau-node mode audit")
	for _, command := range []string{"events", "status", "version"} {
		fields.addFields(t, command, l.top(command+" -o json"))
	}
	fields.addFields(t, "verifier-check", output(t, program(t, "juneau-node", "verifier-check", "-o", "json")))
	fields.keeps(t, "json.txt")
}
