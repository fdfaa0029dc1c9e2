//go:build linux

package e2e

import (
	"fmt"
	"testing"

	"github.com/juneau-top/juneau-top/internal/policy"
)

var dbAccess = policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: "n1", Name: "db-access"}

func TestDetailsNameTheEditThatMadeTheVerdict(t *testing.T) {
	t.Parallel()
	db, client := appPod("db", "db", "worker-1", "10.244.1.2"), appPod("client", "client", "worker-2", "10.244.2.2")
	bystander := appPod("bystander", "other", "worker-1", "10.244.1.3")
	allow := func(ports string) string {
		return netpol("db-access", "db", fmt.Sprintf("ingress: [{from: %s, ports: [%s]}]", peersOf("client"), ports))
	}
	l := startLab(t, db+client+allow("{port: 5432}"))
	l.serve("n1/db", 5432)
	echoes(t, l.connect("n1/client", "n1/db", 5432))

	l.apply(db + client + allow("{port: 5433}"))
	l.apply(db + client + allow("{port: 5433}, {port: 9187}"))
	l.apply(db + client + bystander + allow("{port: 5433}, {port: 9187}"))
	l.blocked("n1/client", "n1/db", 5432)
	// The client goes, and the rule is mended.
	l.apply(db + bystander + allow("{port: 5432}"))

	c := l.openConsole()
	c.sees("2/2 nodes")
	c.press("2")
	c.sees("✗ drop…n1/client")
	c.press("d", "Enter")
	c.sees("NetworkPolicy n1/db-access changed at…, by ", "ingress: -{from:", "ports: [{port: 5432}]}", "ingress: +{from:", "ports: [{port: 5433}]}",
		"Last worked at", "Ingress of n1/db, as it was then")

	// The policy is as it was at the start, so only the bystander shows that the disk has caught up.
	l.awaitWritten("worker-1", policy.PodName("n1/bystander").Ref(), dbAccess)

	// It is broken again while the agent is down.
	l.apply(db + client + allow("{port: 5432}"))
	l.top("lab", "agent", "kill", "worker-1")
	l.apply(db + client + allow("{port: 1}"))
	l.top("lab", "agent", "start", "worker-1")
	c = l.openConsole()
	l.blocked("n1/client", "n1/db", 5432)
	c.sees("2/2 nodes")
	c.press("2")
	c.sees("✗ drop…n1/client")
	c.press("d", "Enter")
	c.sees("NetworkPolicy n1/db-access changed before…while no agent ran", "ports: [{port: 1}]}")
}
