//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// replicaOf returns a Pod of a Deployment.
func replicaOf(deployment, suffix, node, address string) string {
	return fmt.Sprintf(`---
apiVersion: v1
kind: Pod
metadata:
  {namespace: n1, name: %[1]s-696b7c8d9f-%s, labels: {app: %[1]s, pod-template-hash: 696b7c8d9f},
   ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: %[1]s-696b7c8d9f, uid: a, controller: true}]}
spec: {nodeName: %[3]s}
status: {podIP: %s}
`, deployment, suffix, node, address)
}

// lacks fails the test if a trace has said any of these.
func (c *capture) lacks(texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		if strings.Contains(c.said(), text) {
			c.t.Errorf("the trace says %q:\n%s", text, c.said())
		}
	}
}

func TestTraceFollowsWhatWasNamedThroughARollout(t *testing.T) {
	t.Parallel()
	needTshark(t)
	const web, old, next = "n1/web-696b7c8d9f-aaaaa", "n1/api-696b7c8d9f-old22", "n1/api-696b7c8d9f-new22"
	fixed := replicaOf("web", "aaaaa", "worker-1", "10.244.1.1") + appPod("bystander", "bystander", "worker-1", "10.244.1.9") +
		appPod("far", "far", "worker-2", "10.244.2.9") + service("api", "api", "10.96.0.1", "ports: [{port: 80, targetPort: 8080}]")
	before, after := replicaOf("api", "old22", "worker-1", "10.244.1.2"), replicaOf("api", "new22", "worker-2", "10.244.2.2")
	l := startLab(t, fixed+before)
	l.serve(old, 8080)
	l.serve("n1/bystander", 8080)
	through := l.capture(false, "deploy/web", "--to", "svc/api", "-n", "n1")
	direct := l.capture(false, "deploy/web", "--to", "app=api", "-n", "n1", "--port", "8080")
	through.awaits("armed on worker-1: deploy/n1/web → Service n1/api")
	lasting := l.reaches(web, "10.96.0.1:80")
	l.reaches("n1/bystander", "10.96.0.1:80")
	l.reaches(web, "10.244.1.9:8080")

	// The old Pod leaves the Service and serves on. Packets go out before the traces can know of the new one.
	l.apply(fixed + strings.Replace(before, "app: api", "app: retired", 1) + after)
	l.serve(next, 8080)
	l.reaches(web, "10.96.0.1:80")
	l.reaches(web, "10.244.2.2:8080")
	for _, trace := range []*capture{through, direct} {
		trace.awaits(next + " joined ")
		trace.awaits(old + " left ")
		trace.awaits("now also tracing on worker-2")
	}
	delivered := strings.Count(through.said(), "Delivered to "+old)
	echoes(t, lasting)
	l.reaches(web, "10.96.0.1:80")
	l.reaches(web, "10.244.2.2:8080")
	eventually(t, "the former backend's packets", func() bool { return strings.Count(through.said(), "Delivered to "+old) > delivered })

	// This one takes as long to be given up as any before it would.
	l.sendUDP(web, next, 8080, []byte("last"))
	for trace, want := range map[*capture]string{through: "Delivered to " + next + " on worker-2 through Service n1/api", direct: "Delivered to " + next} {
		if frames := trace.interrupt(want); len(frames) == 0 {
			t.Error("the capture is empty")
		}
		trace.lacks("never arrived", "never reached", "not seen at a backend", "bystander", "it lacks")
	}

	r := run(t, juneauTop(t, "--lab", l.Name(), "trace", "deploy/web", "--to", "svc/api", "-n", "n1", "--expect", "allow"))
	l.inOrder(r.stderr+r.stdout, "probing from "+web+" on worker-1", "Delivered to "+next)
}

func TestTraceOfAPodLeavesOutTheHeirOfItsAddress(t *testing.T) {
	t.Parallel()
	needTshark(t)
	fixed := appPod("client", "client", "worker-1", "10.244.1.1") + appPod("far", "far", "worker-2", "10.244.2.9")
	l := startLab(t, fixed+appPod("first", "first", "worker-2", "10.244.2.1"))
	l.serve("n1/first", 80)
	byName := l.capture(false, "pod", "n1/client", "--to-pod", "n1/first")
	byAddress := l.capture(false, "pod", "n1/client", "--to-ip", "10.244.2.1")
	l.connect("n1/client", "n1/first", 80)
	byName.awaits("Delivered to n1/first")

	l.apply(fixed + appPod("heir", "heir", "worker-2", "10.244.2.1"))
	l.serve("n1/heir", 80)
	l.connect("n1/client", "n1/heir", 80)
	byName.awaits("That Pod is gone: n1/first")
	byAddress.interrupt("Delivered to n1/heir")
	if r, _ := l.probe("n1/client", "--to-pod", "n1/first"); r.status != 1 || !strings.Contains(r.stderr, "That Pod is gone") {
		t.Errorf("a probe to the deleted Pod: %+v", r)
	}

	// A Pod of the same name is what was named, wherever it starts.
	l.apply(fixed + appPod("first", "first", "worker-1", "10.244.1.7"))
	l.serve("n1/first", 80)
	byName.awaits("n1/first is back, at 10.244.1.7 on worker-1")
	eventually(t, "a packet to the Pod that came back", func() bool {
		l.connect("n1/client", "n1/first", 80)
		return strings.Contains(byName.said(), "Delivered to n1/first on worker-1")
	})
	byName.interrupt("")
	byName.lacks("heir", "never arrived")
}

func TestHostNetworkPodIsTakenAsItsNode(t *testing.T) {
	t.Parallel()
	needTshark(t)
	const taken = "n1/exporter uses its node's network, and is taken as node/worker-2"
	l := startLab(t, appPod("client", "client", "worker-1", "10.244.1.1")+appPod("far", "far", "worker-2", "10.244.2.1")+
		"---\n{apiVersion: v1, kind: Pod, metadata: {namespace: n1, name: exporter, labels: {app: exporter}}, spec: {nodeName: worker-2, hostNetwork: true}}\n")
	l.serve("node/worker-2", 9100)
	l.serve("n1/client", 80)
	for _, to := range [][]string{{"--to-pod", "n1/exporter"}, {"--to", "app=exporter"}} {
		r, _ := l.probe("n1/client", append(to, "--port", "9100", "--expect", "connect")...)
		l.inOrder(r.stderr+r.stdout, taken, "n1/client → node/worker-2", "Connected")
	}
	l.inOrder(l.top("explain", "n1/client", "pod/exporter", "-n", "n1", "--port", "9100"), taken, "n1/client → node/worker-2", "ALLOWED")
	if r, _ := l.probe("n1/exporter", "--to-pod", "n1/client"); r.status != 1 || !strings.Contains(r.stderr, taken) {
		t.Errorf("a probe from the node's network: %+v", r)
	}

	trace := l.capture(false, "pod", "n1/exporter", "--to-pod", "n1/client")
	l.connect("n1/far", "n1/client", 80)
	l.connect("node/worker-2", "n1/client", 80)
	trace.interrupt("Delivered to n1/client")
	trace.lacks("n1/far")
}
