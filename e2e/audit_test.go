//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// auditScene has the client n1/client, and on worker-2 a server behind each layer
// that admits only port 80. The named objects carry the audit label.
func auditScene(audited ...string) string {
	manifests := `
{apiVersion: v1, kind: Node, metadata: {name: worker-1}}
---
{apiVersion: v1, kind: Node, metadata: {name: worker-2, labels: {<node>}}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: n1, labels: {<namespace>}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: n1, name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web, <pods>}}
    spec: {nodeName: worker-2}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: n1, name: web-in, labels: {<netpol>}}
spec: {podSelector: {matchLabels: {app: web}}, ingress: [{ports: [{port: 80}]}]}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: SecurityGroup
metadata: {name: sg, labels: {<group>}}
spec: {vpc: default, ingress: [` + allowTCP80 + `]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: n1, name: grouped, labels: {<pods>}, annotations: {juneau.loutres.me/security-groups: sg}}
spec: {nodeName: worker-2}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: NetworkACL
metadata: {name: acl, labels: {<acl>}}
spec: {vpc: default, ingress: [{priority: 1, action: allow, protocol: tcp, cidr: 0.0.0.0/0, ports: [{port: 80}]}]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: n1, name: listed, labels: {<pods>}, annotations: {juneau.loutres.me/subnet: guarded}}
spec: {nodeName: worker-2}
` + object("Subnet", "guarded", "vpc: default, cidr: 10.9.0.0/24, networkACL: acl") + pod("n1/client", "worker-1")
	for _, name := range audited {
		manifests = strings.ReplaceAll(manifests, "<"+name+">", `juneau.loutres.me/audit: "true"`)
	}
	return regexp.MustCompile(`<\w+>`).ReplaceAllString(manifests, "")
}

// serveAuditScene serves ports 80 to last, and returns the servers by layer.
func (l *testLab) serveAuditScene(last uint16) map[string]string {
	l.t.Helper()
	servers := map[string]string{"acl": "n1/listed", "group": "n1/grouped"}
	model, err := l.Model(l.t.Context())
	check(l.t, err)
	for name, p := range model.Pods {
		if p.Labels["app"] == "web" {
			servers["netpol"] = string(name)
		}
	}
	for _, server := range servers {
		for port := uint16(80); port <= last; port++ {
			l.serve(server, port)
		}
	}
	return servers
}

func (l *testLab) rulingOn(verdict, server string, port uint16) ruling {
	l.t.Helper()
	return l.ruling(fmt.Sprintf("verdict=%s daddr=%s dport=%d", verdict, l.address(server), port))
}

// isCut checks that the programs have revoked an open connection to a server of serve.
func (l *testLab) isCut(conn net.Conn) {
	l.t.Helper()
	l.isCutWith(conn, 703)
}

// isCutWith is isCut for a connection whose packets are dropped for any one reason.
func (l *testLab) isCutWith(conn net.Conn, reason int) {
	l.t.Helper()
	say(l.t, conn, "still there?")
	l.ruling(fmt.Sprintf("reason=%d sport=%d", reason, conn.LocalAddr().(*net.TCPAddr).Port))
	check(l.t, conn.SetReadDeadline(time.Now().Add(10*time.Millisecond)))
	if n, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		l.t.Fatalf("read %d bytes and %v from a revoked connection", n, err)
	}
}

// retransmissions counts the segments that a connection has sent again, its SYN included.
func retransmissions(t testing.TB, conn *net.TCPConn) (n uint32) {
	t.Helper()
	raw, err := conn.SyscallConn()
	check(t, err)
	check(t, raw.Control(func(fd uintptr) {
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		check(t, err)
		n = info.Total_retrans
	}))
	return n
}

func (l *testLab) nodeStatus(node string) *nodev1.StatusResponse {
	l.t.Helper()
	status, err := l.agent(node).Status(l.t.Context(), &nodev1.StatusRequest{})
	check(l.t, err)
	return status
}

func (l *testLab) restartAgent(node string) {
	l.t.Helper()
	check(l.t, l.KillAgent(l.t.Context(), node))
	check(l.t, l.StartAgent(l.t.Context(), node))
}

// mode runs juneau-node mode as the manual says, and checks how its answer begins.
func (l *testLab) mode(node, want string, args ...string) {
	l.t.Helper()
	got := succeed(l.t, append([]string{"lab", "exec", "--lab", l.Name(), "node/" + node, "--", "juneau-node", "mode"}, args...)...)
	if !strings.HasPrefix(got, want) {
		l.t.Fatalf("mode %v on %s printed %q, want %q", args, node, got, want)
	}
}

func TestAuditLabelOpensOnlyItsLayersUntilRemoved(t *testing.T) {
	t.Parallel()
	for label, opens := range map[string][]string{
		"pods": {"netpol"}, "namespace": {"netpol"},
		"netpol": {"netpol"}, "group": {"group"}, "acl": {"acl"},
		"node": {"netpol", "group", "acl"},
	} {
		t.Run(label, func(t *testing.T) {
			t.Parallel()
			l := startLab(t, auditScene(label))
			servers := l.serveAuditScene(81)
			l.restartAgent("worker-2")

			allowed, tolerated, audits := map[string]net.Conn{}, map[string]net.Conn{}, map[string]ruling{}
			for layer, server := range servers {
				allowed[layer] = l.connect("n1/client", server, 80)
				if !slices.Contains(opens, layer) {
					l.blocked("n1/client", server, 81)
					continue
				}
				tolerated[layer] = l.connect("n1/client", server, 81)
				echoes(t, tolerated[layer])
				audits[layer] = l.rulingOn("audit", server, 81)
			}

			before := l.nodeStatus("worker-2").GetEpoch()
			l.apply(auditScene())
			if after := l.nodeStatus("worker-2").GetEpoch(); after <= before {
				t.Errorf("leaving audit took the epoch from %d to %d", before, after)
			}
			for _, conn := range allowed {
				echoes(t, conn)
			}
			for layer, conn := range tolerated {
				l.blocked("n1/client", servers[layer], 81)
				l.wantRuling(audits[layer], l.rulingOn("drop", servers[layer], 81))
				if audits[layer].Policy == "" {
					t.Errorf("the audit verdict of the %s names no policy", layer)
				}
				l.isCut(conn)
			}
			if flagged := l.events("dport=80 verdict=audit,drop"); len(flagged) > 0 {
				t.Errorf("an allowed flow was flagged: %+v", flagged)
			}
		})
	}
}

func TestPodLabelNeedsTheAgentsConsent(t *testing.T) {
	t.Parallel()
	l := startLab(t, auditScene("pods"), "--audit-pod-labels=false")
	l.blocked("n1/client", l.serveAuditScene(81)["netpol"], 81)
}

func TestBreakGlassNeedsNoAgentAndLastsUntilSwitchedBack(t *testing.T) {
	t.Parallel()
	l := startLab(t, auditScene())
	servers := l.serveAuditScene(82)
	drops := map[string]ruling{}
	for _, server := range servers {
		l.blocked("n1/client", server, 81)
		drops[server] = l.rulingOn("drop", server, 81)
	}

	check(t, l.KillAgent(t.Context(), "worker-2"))
	l.mode("worker-2", "audit: break glass", "audit")
	l.mode("worker-1", "enforce")
	var allowed, tolerated []net.Conn
	for _, server := range servers {
		conn := l.connect("n1/client", server, 81)
		if n := retransmissions(t, conn); n > 0 {
			t.Errorf("%s admitted the SYN only after %d repeats", server, n)
		}
		allowed, tolerated = append(allowed, l.connect("n1/client", server, 80)), append(tolerated, conn)
	}

	check(t, l.StartAgent(t.Context(), "worker-2"))
	log, err := l.AgentLog(t.Context(), "worker-2")
	check(t, err)
	l.inOrder(string(log), "WARN", "break glass")
	l.inOrder(l.top("status"), "worker-2", "BREAK GLASS")
	l.apply(auditScene() + pod("n1/late", "worker-2"))
	open := l.nodeStatus("worker-2")
	if open.GetMode() != nodev1.Mode_MODE_AUDIT || open.GetBreakGlassSince() == 0 {
		t.Errorf("the mode is %s, with the glass broken at %d", open.GetMode(), open.GetBreakGlassSince())
	}
	for _, server := range servers {
		echoes(t, l.connect("n1/client", server, 82))
		l.wantRuling(l.rulingOn("audit", server, 82), drops[server])
	}
	for _, conn := range tolerated {
		echoes(t, conn)
	}

	l.mode("worker-2", "enforce", "enforce")
	for i := range allowed {
		l.isCut(tolerated[i])
		echoes(t, allowed[i])
	}
	if closed := l.nodeStatus("worker-2"); closed.GetMode() != nodev1.Mode_MODE_ENFORCE || closed.GetEpoch() <= open.GetEpoch() {
		t.Errorf("the mode is %s at epoch %d, and was audit at %d", closed.GetMode(), closed.GetEpoch(), open.GetEpoch())
	}
}

func TestBreakGlassOpensNeitherAnotherVpcNorAForgedSource(t *testing.T) {
	t.Parallel()
	l := startLab(t, overlay("red", "10.1.0.0/24")+overlay("blue", "10.2.0.0/24")+object("SecurityGroup", "shut", "vpc: red")+
		pod("red/a", "worker-1", "subnet: red")+pod("red/b", "worker-1", "subnet: red", "security-groups: shut")+
		pod("blue/c", "worker-1", "subnet: blue")+pod("plain/d", "worker-1"))
	l.mode("worker-1", "audit: break glass", "audit")
	for _, server := range []string{"red/b", "blue/c", "plain/d"} {
		l.serve(server, 80)
	}
	echoes(t, l.connect("red/a", "red/b", 80))
	l.blocked("red/a", "blue/c", 80)
	l.blocked("red/a", "plain/d", 80)

	const forged = "10.1.0.99"
	check(t, l.in("red/a", func() error {
		lo, err := netlink.LinkByName("lo")
		if err != nil {
			return err
		}
		return netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(net.ParseIP(forged))})
	}))
	_, err := l.socket("red/a", "udp4", forged+":0").WriteTo([]byte("x"), &net.UDPAddr{IP: l.address("red/b").AsSlice(), Port: 9})
	check(t, err)
	if got := l.ruling("verdict=drop saddr=" + forged); got.Reason != 712 || got.Hook != "pod_egress" {
		t.Errorf("the forged packet met %+v, want the source check", got)
	}
}
