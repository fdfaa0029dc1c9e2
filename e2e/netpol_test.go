//go:build linux

package e2e

import "testing"

// trio is a client, and a server on its node and on the other.
var trio = appPod("client", "client", "worker-1", "10.244.1.1") +
	appPod("near", "server", "worker-1", "10.244.1.2") + appPod("far", "server", "worker-2", "10.244.2.2")

// N1
func TestAnExceptionBindsOnlyItsOwnRule(t *testing.T) {
	t.Parallel()
	const (
		outside  = "{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [192.168.0.0/16]}}]}"
		database = "{to: [{ipBlock: {cidr: 192.168.0.0/16}}], ports: [{port: 3306}]}"
	)
	pods := trio + appPod("db", "db", "worker-2", "192.168.1.1")
	l := startLab(t, pods)
	l.serve("n1/db", 3306)
	l.serve("n1/db", 80)
	l.serve("n1/far", 80)
	for _, rules := range []string{outside + ", " + database, database + ", " + outside} {
		l.apply(pods + netpol("out", "client", "policyTypes: [Egress], egress: ["+rules+"]"))
		l.reaches("n1/client", "192.168.1.1:3306")
		l.reaches("n1/client", "10.244.2.2:80")
		l.blocked("n1/client", "n1/db", 80)
	}
}

// N2
func TestAServiceIsJudgedByItsTargetPort(t *testing.T) {
	t.Parallel()
	l := startLab(t, trio+
		service("same", "server", "10.96.0.1", "ports: [{port: 80}]")+
		service("other", "server", "10.96.0.2", "ports: [{port: 80, targetPort: 8080}]")+
		netpol("out", "client", "policyTypes: [Egress], egress: [{to: "+peersOf("server")+", ports: [{port: 80}]}]"))
	for _, server := range []string{"n1/near", "n1/far"} {
		l.serve(server, 80)
		l.serve(server, 8080)
	}
	l.reaches("n1/client", "10.96.0.1:80")
	l.reaches("node/worker-1", "10.96.0.2:80")
	l.wantRuling(l.droppedAt("n1/client", "10.96.0.2:80"), ruling{711, "pod_egress", "NetworkPolicy/n1/out", ""})
}

// N3
func TestAClusterIPIsNoWayAroundAnException(t *testing.T) {
	t.Parallel()
	under := func(except string) string {
		return trio + service("web", "server", "10.96.0.1", "ports: [{port: 80}]") +
			netpol("out", "client", "policyTypes: [Egress], egress: [{to: [{ipBlock: {cidr: 0.0.0.0/0, except: ["+except+"]}}]}]")
	}
	l := startLab(t, under("10.244.0.0/16"))
	l.serve("n1/near", 80)
	l.serve("n1/far", 80)
	l.wantRuling(l.droppedAt("n1/client", "10.96.0.1:80"), ruling{711, "pod_egress", "NetworkPolicy/n1/out", ""})

	// Nor is it ever judged as itself.
	l.apply(under("10.96.0.0/16"))
	l.reaches("n1/client", "10.96.0.1:80")
}

// N4
func TestOnlyItsOwnNodeReachesAnIsolatedPod(t *testing.T) {
	t.Parallel()
	l := startLab(t, trio+netpol("closed", "server", "policyTypes: [Ingress]"))
	l.serve("n1/near", 80)
	l.reaches("node/worker-1", "10.244.1.2:80")
	l.wantRuling(l.droppedAt("node/worker-2", "10.244.1.2:80"), ruling{711, "pod_ingress", "NetworkPolicy/n1/closed", ""})
}

// N6
func TestGuardKeepsPodsFromTheHostBehindAClusterIP(t *testing.T) {
	t.Parallel()
	for mode, flags := range map[string][]string{"audit": nil, "enforce": {"--guard-cluster-ips=enforce"}} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			l := startLab(t, trio+service("web", "server", "10.96.0.1", "ports: [{port: 80}]"), flags...)
			l.addLocal("worker-1", "10.96.0.1")
			l.serve("node/worker-1", 22)
			l.serve("n1/near", 80)
			l.serve("n1/far", 80)
			l.reaches("n1/client", "10.96.0.1:80")
			l.reaches("node/worker-1", "10.96.0.1:80")
			l.reaches("node/worker-1", "10.96.0.1:22")

			var reported ruling
			if mode == "audit" {
				l.reaches("n1/client", "10.96.0.1:22")
				reported = l.ruling("verdict=audit daddr=10.96.0.1 dport=22")
			} else {
				reported = l.droppedAt("n1/client", "10.96.0.1:22")
			}
			if reported.Reason != 713 || reported.Hook != "pod_egress" {
				t.Errorf("the event says %+v, want a 713 at pod_egress", reported)
			}
			if declared := l.events("reason=713 dport=80"); len(declared) > 0 {
				t.Errorf("a declared port is reported: %+v", declared)
			}
			l.inOrder(l.top("trace", "pod", "n1/client", "--to-service", "n1/web", "--port", "22"), "service port drop", "does not declare tcp/22")
		})
	}
}

func TestEventsNameThePolicyAndRuleOrAllThatIsolate(t *testing.T) {
	t.Parallel()
	l := startLab(t, trio+
		netpol("a-closed", "server", "policyTypes: [Ingress]")+
		netpol("b-web", "server", "ingress: [{ports: [{port: 443}]}, {from: "+peersOf("client")+", ports: [{port: 80}]}]")+
		netpol("c-egress", "server", "policyTypes: [Egress]"))
	l.serve("n1/far", 80)
	l.reaches("n1/client", "10.244.2.2:80")
	l.wantRuling(l.ruling("hook=pod_ingress dst_pod=n1/far dport=80"), ruling{701, "pod_ingress", "NetworkPolicy/n1/b-web", "1"})
	l.wantRuling(l.droppedAt("n1/client", "10.244.2.2:81"), ruling{711, "pod_ingress", "NetworkPolicy/n1/a-closed,NetworkPolicy/n1/b-web", ""})

	trace := []string{"trace", "pod", "n1/client", "--to-pod", "n1/far", "--port"}
	l.inOrder(l.top(append(trace, "80", "--expect", "allow")...), "✓ netpol pass", "n1/b-web 1", "allowed by rule 1 of NetworkPolicy n1/b-web")
	l.inOrder(l.top(append(trace, "81", "--expect", "drop")...), "✗ netpol drop", "no ingress rule of NetworkPolicy n1/a-closed or n1/b-web matches")
}
