//go:build linux

package cluster

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// newMachine returns a host beyond the cluster, which has an address in each family.
func newMachine(t *testing.T, name, app string, number byte) *pod {
	t.Helper()
	network, addresses, err := cluster.AddMachine(number)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { network.Close() })
	return &pod{name: name, app: app, ip: addresses[0], ips: addresses, network: network}
}

// otherCluster is a second API server that has deploy/remote.
type otherCluster struct {
	*testcluster.Remote
	t *testing.T
}

func startOtherCluster(t *testing.T) otherCluster {
	t.Helper()
	remote, err := cluster.StartRemote(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(remote.Stop)
	other := otherCluster{remote, t}
	other.kubectl("", "create", "--validate=false", "-k", deploy+"/remote")
	return other
}

func (o otherCluster) kubectl(stdin string, args ...string) string {
	o.t.Helper()
	stdout, err := o.Kubectl(o.t.Context(), stdin, args...)
	if err != nil {
		o.t.Fatal(err)
	}
	return stdout
}

// run does a kubelet's part: it makes a Pod that has a machine's addresses.
func (o otherCluster) run(namespace string, p *pod) {
	o.t.Helper()
	o.kubectl(fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}}, spec: {containers: [{name: c, image: none}]}}", p.name, p.app),
		"-n", namespace, "create", "--validate=false", "-f", "-")
	o.kubectl("", "-n", namespace, "patch", "pod", p.name, "--subresource=status", "--type=merge",
		"-p", fmt.Sprintf(`{"status": {"phase": "Running", "podIP": %q, "podIPs": [{"ip": %[1]q}, {"ip": %q}]}}`, p.ips[0], p.ips[1]))
}

// readerKubeconfig returns a kubeconfig made of the Secret of deploy/remote.
func (o otherCluster) readerKubeconfig() string {
	o.t.Helper()
	authority, encoded, _ := strings.Cut(o.kubectl("", "-n", "juneau-remote", "wait", "secret/juneau-remote", "--for=jsonpath={.data.token}",
		"--timeout="+patience.String(), "-o", `jsonpath={.data.ca\.crt} {.data.token}`), " ")
	token, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		o.t.Fatal(err)
	}
	return fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://%s", certificate-authority-data: %q}}], users: [{name: u, user: {token: %q}}]}`,
		testcluster.RemoteEndpoint, authority, token)
}

// peerPolicies admits the app client without naming a cluster, and the app partner of the cluster NS.
const peerPolicies = `
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: clients}
spec: {podSelector: {}, ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: client}}}]}]}
---
apiVersion: juneau.loutres.me/v1alpha1
kind: AccessControlPolicy
metadata: {name: NS}
spec:
  statements:
    - effect: allow
      subjects: ["app=partner,juneau.loutres.me/cluster=NS"]
      resources: ["kubernetes.io/metadata.name=NS,app=server"]
      actions: [http, udp/7000-7001, tcp/7001]
---
apiVersion: juneau.loutres.me/v1alpha1
kind: RemoteCluster
metadata: {name: NS}
spec: {kubeconfigSecret: NS}
`

func TestRemotePodsAreAdmittedByLabelAndOutliveTheirAPIServer(t *testing.T) {
	share(t)
	if os.Getenv("JUNEAU_PROXY_FLAGS") != "" {
		t.Skip("dials no Service, so one mode of kube-proxy is enough")
	}
	ns := newNamespace(t, "east")
	server := &pod{name: "server", node: n1}
	create(t, ns, server)
	vm, stranger := newMachine(t, "vm", "client", 100), newMachine(t, "stranger", "client", 101)
	friend, leaver := newMachine(t, "friend", "partner", 102), newMachine(t, "leaver", "partner", 103)
	// This one is deleted only after the outage.
	late := newMachine(t, "late", "partner", 104)
	applyAs(t, ns, peerPolicies+fmt.Sprintf("---\n{apiVersion: %s, kind: ExternalWorkload, metadata: {name: vm, labels: {app: client}}, spec: {addresses: [%q, %q]}}",
		v1alpha1.APIVersion, vm.ips[0], vm.ips[1]))
	ready := func(want string) {
		t.Helper()
		awaitCondition(t, ns, "remotecluster/"+ns, v1alpha1.ConditionReady, want)
	}
	ready("False NoKubeconfig")

	east := startOtherCluster(t)
	east.kubectl("", "create", "namespace", ns)
	east.run(ns, stranger)
	east.run(ns, friend)
	east.run(ns, late)
	kubectl(t, "-n", install.Namespace, "create", "secret", "generic", ns, "--from-literal=kubeconfig="+east.readerKubeconfig())
	await(t, server)
	ready("True")
	// The others came by the list, and this one comes by the watch.
	east.run(ns, leaver)
	// Until the server is isolated, anyone reaches it.
	eventually(t, func() error { return dropped(stranger, server.web()) })
	for _, family := range policy.Families() {
		for _, client := range []*pod{vm, friend, late, leaver} {
			mustReach(t, client, server, server.webIn(family))
		}
		// It has the machine's label, and the selector names no cluster.
		mustBeDropped(t, stranger, server.webIn(family))
	}
	w := newWorkstation(t, ns)
	w.becomeViewer()
	eventually(t, func() error {
		return w.try(0, "juneau events -o json --filter saddr="+stranger.ip.String(), `"src_name":"remote/`+ns+"/"+ns+`/stranger"`)
	})

	open := connect(t, leaver, server, greetingPort, netip.AddrPortFrom(server.ip, greetingPort))
	if err := open.carries(patience); err != nil {
		t.Fatal(err)
	}
	east.kubectl("", "-n", ns, "delete", "pod", leaver.name)
	eventually(t, func() error {
		if open.carries(dialTimeout) == nil {
			return errors.New("the connection of the deleted Pod still carries data")
		}
		return dropped(leaver, server.web())
	})

	containers := func() string {
		return kubectl(t, "-n", install.Namespace, "get", "pods", "-o", "jsonpath={.items[*].status.containerStatuses[*].containerID}")
	}
	before := containers()
	during(t, []stream{{friend, stranger, server, listen(t, server)}}, func() {
		east.Stop()
		stopped := time.Now()
		ready("False Unreachable")
		eventually(t, func() error { return w.try(0, "juneau status", ns, "synced ", "s ago", "connection refused") })
		if away, age := time.Since(stopped), remoteAge(t, ns); age < away || age > away+2*patience {
			t.Errorf("the cluster has been away for %s, and the metric says %s", away, age)
		}
		if err := east.Serve(t.Context()); err != nil {
			t.Fatal(err)
		}
		// The controller may see these in its new list, or in the watch that follows it.
		east.kubectl("", "-n", ns, "delete", "pod", late.name)
		east.run(ns, leaver)
		ready("True")
		mustReach(t, leaver, server, server.web())
		eventually(t, func() error { return dropped(late, server.web()) })
	})
	if after := containers(); after != before {
		t.Errorf("the containers were %s, and are %s", before, after)
	}

	kubectl(t, "delete", "remotecluster", ns)
	eventually(t, func() error { return dropped(friend, server.web()) })
	mustReach(t, vm, server, server.web())
	kubectl(t, "-n", ns, "delete", "externalworkload", vm.name)
	eventually(t, func() error { return dropped(vm, server.web()) })
}

// remoteAge returns what the agent of n1 tells Prometheus about a RemoteCluster.
func remoteAge(t *testing.T, name string) time.Duration {
	t.Helper()
	page, err := fetch(t.Context(), hostAsPod(t, n1).network, "http://"+agentHTTP+"/metrics")
	sample := regexp.MustCompile(`juneau_remote_cluster_age_seconds\{remote="` + name + `"\} (\S+)`).FindSubmatch(page)
	if sample == nil {
		t.Fatalf("the metrics give no age of %s: %v", name, err)
	}
	seconds, err := strconv.ParseFloat(string(sample[1]), 64)
	if err != nil {
		t.Fatal(err)
	}
	return time.Duration(seconds * float64(time.Second))
}

func TestTheAdminOfANamespaceCannotDeclareAMachine(t *testing.T) {
	share(t)
	ns := newNamespace(t, "tenant")
	as := []string{"-n", ns, "--as", "tenant"}
	// It includes the roles edit and view.
	kubectl(t, "-n", ns, "create", "rolebinding", "tenant", "--clusterrole=admin", "--user=tenant")
	eventually(t, func() error {
		_, err := dryRun(t, denyAll, as...)
		return err
	})
	if _, err := dryRun(t, resource("ExternalWorkload", "vm", "addresses: [192.0.2.1]"), as...); err == nil || !strings.Contains(err.Error(), "forbidden") {
		t.Errorf("creating an ExternalWorkload gives %v", err)
	}
}

func TestAPIServerRefusesTheActionsThatFilesRefuse(t *testing.T) {
	share(t)
	actions := []string{
		"", "tcp/6379", "UDP/1-65535", "sctp/9", "tcp/0", "tcp/65536", "tcp/", "tcp/1-", "tcp:80", "icmp/1", "6/80", "80",
		"tcp/080", "tcp/8-09", "tcp/90-80", "tcp/9-80", "tcp/80-80", "tcp/1-70000", "http", "9-p", "1-2", "HTTP", "a--b", "-a", "a-", "fifteen-letters", "sixteen-letters2",
	}
	p := v1alpha1.AccessControlPolicy{Spec: v1alpha1.AccessControlPolicySpec{Statements: []v1alpha1.Statement{
		{Effect: v1alpha1.EffectAllow, Subjects: []string{"a"}, Resources: []string{"a"}, Actions: actions},
	}}}
	p.APIVersion, p.Kind, p.Name = v1alpha1.APIVersion, "AccessControlPolicy", "actions"
	manifest, err := json.Marshal(p)
	if err != nil {
		t.Fatal(err)
	}
	_, refusal := dryRun(t, string(manifest))
	_, report := convert.AccessControlPolicy(&p)
	for i, action := range actions {
		field := fmt.Sprintf("spec.statements[0].actions[%d]", i)
		inFile := slices.ContainsFunc(report.Errors, func(r convert.Remark) bool { return r.Field == field })
		if strings.Contains(fmt.Sprint(refusal), field+": Invalid") != inFile {
			t.Errorf("%q, at %s: a file refuses it: %t; the API server says: %v", action, field, inFile, refusal)
		}
	}
}
