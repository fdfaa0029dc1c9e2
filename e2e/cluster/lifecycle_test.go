//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"

	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const agentCommand = "juneau-node run"

// TestLifecycle breaks, restarts and removes the installation, so it waits for all other tests.
func TestLifecycle(t *testing.T) {
	needCluster(t)
	t.Parallel()
	ns := newNamespace(t, "life")
	applyAs(t, ns, clientsToServer+"---"+openVpc)
	// One stream is chained and one is in a Vpc. Both cross nodes, in opposite directions.
	chained := stream{
		friend:   &pod{name: "client", node: n1},
		stranger: &pod{name: "stranger", node: n1},
		server:   &pod{name: "server", node: n2},
	}
	overlay := stream{
		friend:   &pod{name: "vpc-client", node: n2, app: "client", subnet: ns, probed: true},
		stranger: &pod{name: "vpc-stranger", node: n2, subnet: ns},
		server:   &pod{name: "vpc-server", node: n1, app: "server", subnet: ns, probed: true},
	}
	start(t, ns, chained.friend, chained.stranger, chained.server, overlay.friend, overlay.stranger, overlay.server)
	chained.inbox, overlay.inbox = listen(t, chained.server), listen(t, overlay.server)
	streams := []stream{chained, overlay}
	sharers.Wait()

	t.Run("KilledAgentsComeBackToAStalledAPIServer", func(t *testing.T) {
		during(t, streams, func() { killAgentsWhileStalled(t) })
	})

	t.Run("HostBinaryBreaksTheGlass", func(t *testing.T) { breakGlass(t, chained) })

	t.Run("RollingRestartDropsNothingAndKeepsHistory", func(t *testing.T) {
		historyOutlivesTheAgents(t, func() { during(t, streams, func() { replaceAgents(t) }) })
	})

	late1, late2 := &pod{name: "late1", node: n1}, &pod{name: "late2", node: n2}
	if !t.Run("UninstallLeavesPodNetworkingWorking", func(t *testing.T) {
		for _, node := range []string{n1, n2} {
			if found := traces(t, node); len(found) != 5 {
				t.Fatalf("before the uninstall, %s has only %v", node, found)
			}
		}
		if err := cluster.Apply(t.Context(), deploy+"/uninstall"); err != nil {
			t.Fatal(err)
		}
		kubectl(t, "delete", "-k", deploy, "--wait=false")
		for _, node := range []string{n1, n2} {
			if found := traces(t, node); len(found) != 0 {
				t.Errorf("%s still has %v", node, found)
			}
		}
		mustReach(t, chained.friend, chained.server, chained.server.web())
		mustReach(t, chained.stranger, chained.server, chained.server.web())

		start(t, ns, late1, late2)
		mustReach(t, late1, late2, late2.web())
		mustReach(t, late2, chained.server, chained.server.web())
		// Pods that the plugin started can still be torn down.
		kubectl(t, "-n", ns, "delete", "pod", "--timeout=1m", overlay.friend.name, overlay.stranger.name, overlay.server.name)
		kubectl(t, "delete", "-k", deploy, "--ignore-not-found", "--timeout=1m")
	}) {
		return
	}

	t.Run("ObservingFlagsLeavesNothingAndHandsOverItsFlows", func(t *testing.T) { observeThenEnforce(t, chained) })

	t.Run("InstallFindsRunningPods", func(t *testing.T) {
		await(t, late1, late2)
		kubectl(t, "-n", ns, "label", "pods", "late1", "late2", "app=server", "--overwrite")
		if err := cluster.Apply(t.Context(), deploy); err != nil {
			t.Fatal(err)
		}
		for _, server := range []*pod{late1, late2, chained.server} {
			for _, family := range policy.Families() {
				mustReach(t, chained.friend, server, server.webIn(family))
				eventually(t, func() error { return dropped(chained.stranger, server.webIn(family)) })
			}
		}
	})
}

// killAgentsWhileStalled returns once their successors have read all objects.
func killAgentsWhileStalled(t *testing.T) {
	apiServer, err := cluster.Process(testcluster.ControlPlane, "kube-apiserver")
	if err != nil {
		t.Fatal(err)
	}
	signal := func(p *os.Process, s syscall.Signal) {
		if err := p.Signal(s); err != nil {
			t.Error(err)
		}
	}
	signal(apiServer, syscall.SIGSTOP)
	defer signal(apiServer, syscall.SIGCONT)

	killed := agentPIDs(t)
	for node := range killed {
		signal(agentOn(t, node), syscall.SIGKILL)
	}
	for node, pid := range killed {
		eventually(t, func() error {
			if agent, err := cluster.Process(node, agentCommand); err != nil || agent.Pid == pid {
				return fmt.Errorf("the kubelet has not restarted the agent on %s", node)
			}
			return health(t, node, "/healthz")
		})
		if health(t, node, "/readyz") == nil {
			t.Errorf("the agent on %s is ready without the API server", node)
		}
	}

	signal(apiServer, syscall.SIGCONT)
	for node := range killed {
		eventually(t, func() error { return health(t, node, "/readyz") })
	}
}

func agentOn(t *testing.T, node string) *os.Process {
	t.Helper()
	agent, err := cluster.Process(node, agentCommand)
	if err != nil {
		t.Fatal(err)
	}
	return agent
}

func agentPIDs(t *testing.T) map[string]int {
	t.Helper()
	return map[string]int{n1: agentOn(t, n1).Pid, n2: agentOn(t, n2).Pid}
}

// health asks an agent what the kubelet's probes do.
func health(t *testing.T, node, path string) error {
	conn, err := hostAsPod(t, node).dial("tcp", netip.MustParseAddrPort("127.0.0.1:9480"))
	if err != nil {
		return err
	}
	defer conn.Close()
	response, err := get(conn, path)
	if err == nil && !strings.HasPrefix(response, "HTTP/1.0 200") {
		err = fmt.Errorf("%s on %s: %q", path, node, response)
	}
	return err
}

// traces lists what an installation has put in force on a node.
func traces(t *testing.T, node string) (found []string) {
	t.Helper()
	conflist, err := os.ReadFile(cluster.HostPath(node, testcluster.Conflist))
	if err != nil {
		t.Fatal(err)
	}
	if strings.Contains(string(conflist), "juneau-cni") {
		found = append(found, "the plugin in its conflist")
	}
	if _, err := os.Stat(cluster.HostPath(node, "/sys/fs/bpf/juneau")); !errors.Is(err, fs.ErrNotExist) {
		found = append(found, "pins")
	}
	if _, err := os.Stat(cluster.HostPath(node, hostAgent)); !errors.Is(err, fs.ErrNotExist) {
		found = append(found, hostAgent)
	}
	if files, _ := os.ReadDir(cluster.HostPath(node, filepath.Dir(install.HistoryDir))); len(files) > 0 { // The folder may be missing.
		found = append(found, "history")
	}
	if err := hostAsPod(t, node).network.Do(func() error {
		rules, err := netlink.RuleList(netlink.FAMILY_V4)
		if slices.ContainsFunc(rules, func(r netlink.Rule) bool { return r.Dport != nil }) {
			found = append(found, "routing rules for probes")
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return found
}
