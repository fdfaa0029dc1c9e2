//go:build linux

package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

// machine returns an ExternalWorkload in the namespace n1, with the label app.
func machine(name, app string, addresses ...string) string {
	return fmt.Sprintf("---\napiVersion: juneau.loutres.me/v1alpha1\nkind: ExternalWorkload\nmetadata: {namespace: n1, name: %s, labels: {app: %s}}\nspec: {addresses: ['%s']}\n",
		name, app, strings.Join(addresses, "', '"))
}

// accessPolicy returns an AccessControlPolicy whose statements each open a TCP port of the app db to a subject.
func accessPolicy(name string, isolate bool, statements ...statement) string {
	var items []string
	for _, s := range statements {
		items = append(items, fmt.Sprintf("{effect: allow, subjects: [%q], resources: [app=db], actions: [tcp/%d]}", s.subject, s.port))
	}
	return fmt.Sprintf("---\napiVersion: juneau.loutres.me/v1alpha1\nkind: AccessControlPolicy\nmetadata: {name: %s}\nspec: {isolate: %t, statements: [%s]}\n",
		name, isolate, strings.Join(items, ", "))
}

type statement struct {
	subject string
	port    int
}

func TestMachineIsAdmittedByItsLabelAndCutOffWithIt(t *testing.T) {
	t.Parallel()
	needTshark(t)
	const vm, other = "external/n1/billing-vm", "external/n1/other-vm"
	fixed := appPod("db", "db", "worker-1", "10.244.1.2", "fd00:1::2") + appPod("worker", "worker", "worker-2", "10.244.2.2", "fd00:2::2") +
		machine("other-vm", "other", "192.0.2.20", "2001:db8::20") +
		netpol("in", "db", "ingress: [{from: "+peersOf("billing")+"}]") +
		netpol("out", "worker", "policyTypes: [Egress], egress: [{to: "+peersOf("billing")+"}]")
	labelled := func(app string) string { return fixed + machine("billing-vm", app, "192.0.2.10", "2001:db8::10") }
	l := startLab(t, labelled("billing"))
	l.serve("n1/db", 5432)
	l.serve(vm, 443)
	l.serve(other, 443)

	trace := l.capture(false, vm, "--to", "n1/db")
	var open []net.Conn
	for _, address := range []string{"10.244.1.2:5432", "[fd00:1::2]:5432"} {
		open = append(open, l.reaches(vm, address))
		l.wantRuling(l.droppedAt(other, address), ruling{711, "pod_ingress", "NetworkPolicy/n1/in", ""})
	}
	open = append(open, l.reaches("n1/worker", "192.0.2.10:443"), l.reaches("n1/worker", "[2001:db8::10]:443"))
	l.blocked("n1/worker", other, 443)
	l.inOrder(l.top("events", "-o", "json", "--filter", "verdict=drop dport=5432"), `"src_name":"`+other+`"`)
	l.inOrder(l.top("trace", "n1/worker", "--to", vm, "--port", "443", "--expect", "connect"), vm, "n1/out")
	trace.awaits("Delivered to n1/db")

	l.apply(labelled("retired"))
	for _, conn := range open {
		l.isCut(conn)
	}
	// On the first port, the drops of the revoked connections would mix with these.
	for _, address := range []string{"10.244.1.2:5433", "[fd00:1::2]:5433"} {
		l.wantRuling(l.droppedAt(vm, address), ruling{711, "pod_ingress", "NetworkPolicy/n1/in", ""})
	}
	trace.interrupt("the Pod is isolated")
	l.inOrder(trace.said(), vm, "allowed by rule 0 of NetworkPolicy n1/in", "Dropped at", "app=retired")
	l.inOrder(l.top("events", "-o", "json", "--filter", "reason=711 saddr=2001:db8::10"), `"src_name":"`+vm+`"`)

	// Its address passes to a new machine, which the node has to find.
	l.apply(fixed + machine("successor", "billing", "192.0.2.10"))
	l.serve("external/n1/successor", 443)
	l.reaches("n1/worker", "192.0.2.10:443")
	l.inOrder(strings.Join(strings.Fields(l.top("lab", "exec", "n1/successor", "--", "cat", "/proc/net/fib_trie")), " "), "192.0.2.10 /32 host LOCAL")
	if _, err := l.Namespace(t.Context(), vm); err == nil {
		t.Errorf("%s is still in the lab", vm)
	}
}

func TestConflictGrantsNothingAndLeavesTheOwnerAlone(t *testing.T) {
	t.Parallel()
	const vm = "external/n1/vm"
	fixed := appPod("db", "db", "worker-1", "10.244.1.2") + appPod("web", "web", "worker-2", "10.244.2.2") + machine("vm", "billing", "192.0.2.10") +
		accessPolicy("db", true, statement{"app=billing", 5432}, statement{"app=web", 80}, statement{"192.0.2.0/24", 80})
	l := startLab(t, fixed)
	l.serve("n1/db", 5432)
	l.serve("n1/db", 80)
	byLabel, byRange, ofPod := l.reaches(vm, "10.244.1.2:5432"), l.reaches(vm, "10.244.1.2:80"), l.reaches("n1/web", "10.244.1.2:80")

	l.apply(fixed + machine("impostor", "billing", "10.244.2.2", "192.0.2.10", "192.0.2.11"))
	l.blocked("n1/web", "n1/db", 5432)
	l.isCut(byLabel)
	echoes(t, byRange)
	echoes(t, ofPod)
	l.reaches("external/n1/impostor", "10.244.1.2:5432")

	l.apply(fixed)
	l.reaches(vm, "10.244.1.2:5432")
}

func TestAllowListClosesNothingAndVerdictsCiteTheStatement(t *testing.T) {
	t.Parallel()
	const bastion, remote = "external/n1/bastion", "remote/east/n1/api"
	fixed := appPod("db", "db", "worker-1", "10.244.1.2") + appPod("web", "web", "worker-2", "10.244.2.2") + machine("bastion", "ops", "192.0.2.10") + `---
apiVersion: juneau.loutres.me/v1alpha1
kind: RemotePodSlice
metadata: {name: east-n1}
spec: {cluster: east, namespace: n1, pods: [{name: api, addresses: [10.8.0.5], labels: {app: web}}]}
` + accessPolicy("tools", false, statement{"app=web,juneau.loutres.me/cluster=east", 80}, statement{"app=ops", 22})
	l := startLab(t, fixed)
	for _, port := range []uint16{22, 80, 5432} {
		l.serve("n1/db", port)
	}
	l.reaches("n1/web", "10.244.1.2:22")
	l.reaches(bastion, "10.244.1.2:5432")

	l.apply(fixed + accessPolicy("apps", true, statement{"app=web", 5432}))
	l.reaches(bastion, "10.244.1.2:22")
	l.reaches(remote, "10.244.1.2:80")
	l.wantRuling(l.ruling("reason=701 saddr=192.0.2.10 dport=22"), ruling{701, "pod_ingress", "AccessControlPolicy/tools", "1"})
	l.wantRuling(l.droppedAt(bastion, "10.244.1.2:5432"), ruling{711, "pod_ingress", "AccessControlPolicy/apps", ""})
	l.blocked(remote, "n1/db", 5432)
	l.blocked("n1/web", "n1/db", 80)
	l.inOrder(l.top("trace", "n1/web", "--to", "n1/db", "--port", "5432", "--expect", "connect"), "allowed by statement 0 of AccessControlPolicy apps")
}
