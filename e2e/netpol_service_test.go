//go:build linux

package e2e

import (
	"errors"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestLabLeadsServiceAddressesToBackends(t *testing.T) {
	t.Parallel()
	const ports = "externalIPs: [203.0.113.1], ports: [{name: web, port: 80, targetPort: 8080}, {name: log, protocol: UDP, port: 514}]"
	pods := appPod("client", "client", "worker-1", "10.244.1.1") + appPod("old", "old", "worker-2", "10.244.2.1") + appPod("new", "new", "worker-1", "10.244.1.2")
	l := startLab(t, pods+service("web", "old", "10.96.0.1", ports))
	l.serve("n1/old", 8080)
	var open []net.Conn
	for _, from := range []string{"n1/client", "n1/old", "node/worker-1", "node/worker-2"} {
		open = append(open, l.reaches(from, "10.96.0.1:80"), l.reaches(from, "203.0.113.1:80"))
	}
	log, err := l.dialAt("udp", "n1/client", "10.96.0.1:514", patience)
	check(t, err)
	logsTo := func(backend string) {
		socket := l.socket(backend, "udp4", ":514")
		say(t, log, "line")
		_, _, err := socket.ReadFrom(make([]byte, 16))
		check(t, err)
	}
	logsTo("n1/old")

	l.apply(pods + service("web", "new", "10.96.0.1", ports))
	for _, conn := range open {
		echoes(t, conn)
	}
	logsTo("n1/new")

	l.apply(pods + service("web", "none", "10.96.0.1", ports))
	if _, err := l.dialAt("tcp", "n1/client", "10.96.0.1:80", patience); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("a Service without backends answers with %v, want a refusal", err)
	}

	l.apply(pods)
	if _, err := l.dialAt("tcp", "node/worker-1", "10.96.0.1:80", time.Second); !errors.Is(err, syscall.ENETUNREACH) {
		t.Errorf("a removed Service answers with %v, want no route", err)
	}
}

func TestTraceFollowsAServiceToItsBackend(t *testing.T) {
	t.Parallel()
	const port = "ports: [{port: 80, targetPort: 8080}]"
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("far", "far", "worker-2", "10.244.2.1")+
		appPod("closed", "closed", "worker-2", "10.244.2.2")+netpol("closed", "closed", "policyTypes: [Ingress]")+
		service("far", "far", "10.96.0.1", port)+service("self", "client", "10.96.0.2", port)+
		service("closed", "closed", "10.96.0.3", port)+service("empty", "none", "10.96.0.4", port)+
		service("two", "far", "10.96.0.5", "ports: [{name: a, port: 80}, {name: b, protocol: UDP, port: 53}]"))
	l.serve("n1/far", 8080)
	l.serve("n1/client", 8080)
	l.answerUDP("n1/far", ":53")
	trace := func(args ...string) result {
		return run(t, juneauTop(t, append([]string{"--lab", l.Name(), "trace", "pod", "n1/client"}, args...)...))
	}
	want := func(r result, status int, parts ...string) {
		t.Helper()
		if r.status != status {
			t.Errorf("the exit status is %d, want %d: %+v", r.status, status, r)
		}
		l.inOrder(r.stderr+r.stdout, parts...)
	}

	// A probe waits only briefly for its reply, which a busy machine can outlast.
	answered := func(args ...string) (r result) {
		eventually(t, "a probe with its reply", func() bool {
			r = trace(append(args, "--expect", "allow")...)
			return r.status != 0 || strings.Contains(r.stdout, "reply to #1")
		})
		return r
	}
	for _, to := range [][]string{{"--to-service", "n1/far"}, {"--to-ip", "10.96.0.1", "--port", "80"}} {
		want(answered(to...), 0, "armed on worker-1, worker-2: n1/client → Service n1/far  tcp/80",
			"#1", "worker-1  pod_egress", "destination 10.96.0.1:80 became 10.244.2.1:8080", "worker-2  pod_ingress",
			"Delivered to n1/far on worker-2 through Service n1/far",
			"#2", "worker-2  pod_egress", "source 10.244.2.1:8080 became 10.96.0.1:80", "worker-1  pod_ingress", "Delivered to n1/client")
	}
	want(answered("--to-service", "n1/self"), 0, "armed on worker-1:", "#1", "pod_egress", "became 10.244.1.1:8080, source 10.244.1.1:",
		"pod_ingress", "Delivered to n1/client", "#2", "pod_egress", "pod_ingress", "Delivered to n1/client")
	want(trace("--to-service", "n1/closed", "--expect", "drop"), 0, "pod_egress", "pod_ingress", "on its way to n1/closed through Service n1/closed", "NetworkPolicy n1/closed")
	want(trace("--to-service", "n1/empty", "--expect", "allow"), 3, "Refused: no ready backend")
	want(trace("--to-service", "n1/two"), 2, "tcp/80, udp/53")
	want(trace("--to-service", "n1/two", "--proto", "udp", "--expect", "allow"), 0, "udp/53", "Delivered to n1/far")
	want(trace("--to-service", "n1/fra"), 1, "n1/fra", "n1/far")
	l.inOrder(succeed(t, "__complete", "trace", "--lab", l.Name(), "--to-service", "n1/"), "n1/closed\nn1/empty\nn1/far\n")
}
