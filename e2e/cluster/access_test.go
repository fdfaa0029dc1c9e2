//go:build linux

package cluster

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/testenv/tmux"
)

// workstation has kubectl, the plugin, and the kubeconfig of one user.
type workstation struct {
	t *testing.T
	// account is the user's ServiceAccount, as NAMESPACE:NAME.
	account string
	home    string
}

// newWorkstation's user is the namespace's ServiceAccount, which may do nothing yet.
func newWorkstation(t *testing.T, namespace string) *workstation {
	w := &workstation{t: t, account: namespace + ":default", home: t.TempDir()}
	for _, name := range []string{"kubectl-juneau", "kubectl_complete-juneau"} {
		if err := os.Symlink(filepath.Join(bin, "juneau-top"), filepath.Join(w.home, name)); err != nil {
			t.Fatal(err)
		}
	}
	token := strings.TrimSpace(kubectl(t, "-n", namespace, "create", "token", "default"))
	if err := cluster.WriteKubeconfig(filepath.Join(w.home, "kubeconfig"), token); err != nil {
		t.Fatal(err)
	}
	return w
}

func (w *workstation) bind(role string) {
	kubectl(w.t, "-n", install.Namespace, "create", "rolebinding", role+":"+w.account, "--role", role, "--serviceaccount", w.account)
}

func (w *workstation) becomeViewer() {
	w.bind(install.ViewerRole)
	eventually(w.t, func() error { return w.try(0, "juneau status", n1, n2) })
}

func (w *workstation) environment() []string {
	return []string{"HOME=" + w.home, "PATH=" + w.home, "KUBECONFIG=" + filepath.Join(w.home, "kubeconfig")}
}

func (w *workstation) kubectl(line string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), cluster.KubectlPath(), strings.Fields(line)...)
	cmd.Env = w.environment()
	return cmd
}

// try runs kubectl, which must exit with that status and print each of want.
func (w *workstation) try(exit int, line string, want ...string) error {
	cmd := w.kubectl(line)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != exit {
		return fmt.Errorf("kubectl %s: want status %d, got %v:\n%s", line, exit, err, out) //nolint:errorlint // It may be nil.
	}
	for _, part := range want {
		if !strings.Contains(string(out), part) {
			return fmt.Errorf("kubectl %s: no %q in:\n%s", line, part, out)
		}
	}
	return nil
}

func (w *workstation) run(exit int, line string, want ...string) {
	w.t.Helper()
	if err := w.try(exit, line, want...); err != nil {
		w.t.Error(err)
	}
}

func (w *workstation) file(name, content string) string {
	path := filepath.Join(w.home, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		w.t.Fatal(err)
	}
	return path
}

func TestViewerTracesDumpsAndOpensTheConsole(t *testing.T) {
	share(t)
	ns := newNamespace(t, "access")
	apply(t, `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web-only},
spec: {podSelector: {matchLabels: {app: db}}, ingress: [{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{port: http}]}]}}`, "-n", ns)
	web, db := &pod{name: "web", node: n1}, &pod{name: "db", node: n2}
	start(t, ns, web, db)
	w := newWorkstation(t, ns)
	w.becomeViewer()
	w.run(1, "get pods -n "+ns, "Forbidden")

	trace := fmt.Sprintf("juneau trace pod %s/web --to-pod %[1]s/db --port ", ns)
	eventually(t, func() error {
		return w.try(0, trace+strconv.Itoa(webPort)+" --expect allow", "trace armed on "+n1+", "+n2, "netpol pass")
	})
	w.run(0, trace+"5432 --expect drop", "netpol drop", "web-only")
	w.run(0, trace+strconv.Itoa(webPort)+" --family ipv6 --expect allow", "netpol pass", "Delivered to "+ns+"/db")
	w.run(0, trace+"5433 --family ipv6 --expect drop", "netpol drop", "web-only")
	w.run(0, "juneau events -o json --filter dport=5433 --filter ns="+ns, `"daddr":"`+db.podIP.String()+`"`)
	w.run(0, fmt.Sprintf("juneau explain %s/web %[1]s/db --port 5432 --expect drop", ns), "web-only")

	if err := web.reaches(db, db.web()); err != nil {
		t.Fatal(err)
	}
	// It stays open, since a closed connection's entries last only ten seconds.
	open, err := web.dial("tcp", db.web())
	if err != nil {
		t.Fatal(err)
	}
	defer open.Close()
	dump, err := w.kubectl("juneau bpf dump policy_ct_map -o json --node " + n2 + " --filter pod=" + ns + "/db").Output()
	if rows := string(dump); err != nil || !strings.Contains(rows, `"src_pod":"`+ns+`/web"`) || strings.Count(rows, `"node":"`+n2+`"`) != strings.Count(rows, "\n") {
		t.Errorf("want the flow from web, and rows of %s only; got %v:\n%s", n2, err, rows)
	}
	w.run(0, "juneau status --max-nodes 1", "covering 1 of 2 nodes")
	eventually(t, func() error { return w.try(0, "__complete juneau trace pod "+ns+"/w", ns+"/web\n") })

	console, err := tmux.Start(160, 40, append(w.environment(), cluster.KubectlPath(), "juneau")...)
	if err != nil {
		t.Fatal(err)
	}
	defer console.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, step := range []struct{ keys, want []string }{
		{nil, []string{"2/2 nodes…● live"}},
		{[]string{"2", "/", "ns=" + ns + " port=5432", "Enter"}, []string{"✗ drop…tcp/5432"}},
		{[]string{"t"}, []string{ns + "/web → " + ns + "/db", "The trace is armed"}},
		{[]string{"p"}, []string{"Dropped at pod_ingress on " + n2 + "…web-only"}},
	} {
		if err := console.Press(step.keys...); err != nil {
			t.Fatal(err)
		}
		if _, err := console.Await(ctx, step.want...); err != nil {
			t.Fatal(err)
		}
	}
}

func TestMissingPermissionIsNamed(t *testing.T) {
	share(t)
	ns := newNamespace(t, "stranger")
	w := newWorkstation(t, ns)
	for i, step := range []struct{ missing, grant string }{
		{"list pods", "--verb=list --resource=pods"},
		{"get secrets/" + install.TokenSecret, "--verb=get --resource=secrets --resource-name=" + install.TokenSecret},
		{"get and create pods/portforward", ""},
	} {
		eventually(t, func() error {
			return w.try(1, "juneau status", w.account+" may not "+step.missing+" in namespace "+install.Namespace, "--role "+install.ViewerRole)
		})
		if role := ns + "-" + strconv.Itoa(i); step.grant != "" {
			kubectl(t, append([]string{"-n", install.Namespace, "create", "role", role}, strings.Fields(step.grant)...)...)
			w.bind(role)
		}
	}
	w.run(1, "juneau status --token wrong", "does not accept your credentials")
}

func TestAgentRefusesNoTokenAndAWrongOne(t *testing.T) {
	share(t)
	w := newWorkstation(t, newNamespace(t, "token"))
	address := w.forwardToAgent(n1)

	token, err := base64.StdEncoding.DecodeString(kubectl(t, "-n", install.Namespace, "get", "secret", install.TokenSecret, "-o", "jsonpath={.data."+install.TokenKey+"}"))
	if err != nil {
		t.Fatal(err)
	}
	line := "juneau status --addr " + address
	right, wrong := w.file("right", string(token)), w.file("wrong", "x"+string(token))
	// While the other tests' Pods start, a call may time out.
	eventually(t, func() error { return w.try(0, line+" --token-file "+right, n1) })
	eventually(t, func() error { return w.try(1, line+" --token-file "+wrong, "the token is wrong") })
	w.run(2, line, "pass --token-file")

	// juneau-top makes no call without a token, so the agent is asked directly.
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	agent := nodev1.NewNodeClient(conn)
	if _, err := agent.Status(t.Context(), &nodev1.StatusRequest{}); status.Code(err) != codes.Unauthenticated {
		t.Errorf("a call without a token gave %v", err)
	}
	events, err := agent.Events(t.Context(), &nodev1.EventsRequest{})
	if err == nil {
		_, err = events.Recv()
	}
	if status.Code(err) != codes.Unauthenticated {
		t.Errorf("a stream without a token gave %v", err)
	}
}

// forwardToAgent runs kubectl port-forward until the test ends, and returns its address.
func (w *workstation) forwardToAgent(node string) string {
	agent := kubectl(w.t, "-n", install.Namespace, "get", "pods", "-l", install.AgentSelector, "--field-selector", "spec.nodeName="+node, "-o", "name")
	// kubectl gets the Pod first, which a viewer may not.
	cmd := w.kubectl(fmt.Sprintf("--kubeconfig %s -n %s port-forward --address 127.0.0.1 %s :%d", cluster.Kubeconfig(), install.Namespace, agent, install.AgentPort))
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = cmd.Wait() }) // The test's context has killed it.
	line, err := bufio.NewReader(stdout).ReadString('\n')
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(line)
	if address == "" {
		w.t.Fatalf("kubectl port-forward printed %q: %v", line, err)
	}
	return address
}
