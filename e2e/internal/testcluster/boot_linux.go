package testcluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/juneau-top/juneau-top/internal/install/image"
)

// Busybox names an image that every node has. It sleeps unless given a command.
const Busybox = "registry.example/busybox:test"

const (
	etcdURL          = "http://127.0.0.1:2379"
	containerdSocket = "/run/containerd/containerd.sock"
	containerdConfig = "/etc/containerd/config.toml"
	kubeletConfig    = "/etc/kubernetes/kubelet.yaml"
	cniBinDir        = "/opt/cni/bin"
	cniConfDir       = "/etc/cni/net.d"

	// Conflist is the path of each node's CNI configuration.
	Conflist = cniConfDir + "/10-test.conflist"
)

func (c *Cluster) boot(ctx context.Context, images []string) error {
	for _, step := range []func() error{
		c.startHosts,
		c.wire,
		func() error { return c.startOutside(ctx) },
		c.openGateway,
		c.save,
		c.writeCredentials,
		c.startAPIServer,
		func() error { return c.startRuntimes(ctx, images) },
		func() error { return c.awaitKubectl(ctx, "the API server", "get", "--raw", "/readyz") },
		func() error { return c.startNodes(ctx) },
		func() error {
			return c.awaitKubectl(ctx, "the nodes", "wait", "--for=condition=Ready", "--timeout=10s", "nodes", "--all")
		},
		func() error { return c.awaitKubectl(ctx, "the controller manager", "get", "serviceaccount", "default") },
		func() error { return c.startDNS(ctx) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) awaitKubectl(ctx context.Context, what string, args ...string) error {
	return c.await(ctx, what, func(ctx context.Context) error {
		_, err := c.Kubectl(ctx, "", args...)
		return err
	})
}

func (c *Cluster) startHosts() error {
	const resolver, nobody = "/etc/resolv.conf", "nameserver 127.0.0.1\n"
	err := errors.Join(c.startHost(hostSpec{Name: ControlPlane, Files: map[string]string{resolver: nobody}}), c.startHost(outsideSpec()))
	links := map[string]string{}
	for _, plugin := range plugins() {
		links[filepath.Join(cniBinDir, plugin)] = c.state.Programs[plugin]
	}
	for _, n := range nodes() {
		err = errors.Join(err, c.startHost(hostSpec{Name: n.name, BPFFS: n.bpffs, Links: links, Files: map[string]string{
			resolver: nobody,
			Conflist: fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "test", "plugins": [{%s,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": %q}], [{"subnet": %q}]], "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}}]}
`, n.plugin, n.podCIDR.v4, n.podCIDR.v6),
			// Lowering an OOM score takes CAP_SYS_RESOURCE, which root may lack.
			containerdConfig: fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %q
restrict_oom_score_adj = true
cni = {bin_dir = %q, conf_dir = %q}
`, Busybox, cniBinDir, cniConfDir),
			kubeletConfig: fmt.Sprintf(`apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: %q}}
clusterDNS: [%s]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix://%s
evictionHard: {memory.available: 50Mi}
failSwapOn: false
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /var/lib/volume-plugins
`, c.path("ca.crt"), dnsClusterIP, containerdSocket),
		}}))
	}
	return err
}

func (c *Cluster) startAPIServer() error {
	return errors.Join(
		c.startDaemon(ControlPlane, "etcd", "--data-dir=/var/lib/etcd", "--listen-peer-urls=http://127.0.0.1:2380",
			"--listen-client-urls="+etcdURL, "--advertise-client-urls="+etcdURL),
		c.startDaemon(ControlPlane, "kube-apiserver", c.apiServerFlags(
			"--service-account-issuer=https://kubernetes.default.svc", "--allow-privileged", "--enable-admission-plugins=NodeRestriction",
			"--kubelet-client-certificate="+c.path("admin.crt"), "--kubelet-client-key="+c.path("admin.key"),
			"--kubelet-preferred-address-types=InternalIP")...))
}

// apiServerFlags adds the flags that every API server has to those of one.
func (c *Cluster) apiServerFlags(own ...string) []string {
	return append(own, "--etcd-servers="+etcdURL, "--advertise-address="+apiAddress, "--service-cluster-ip-range="+serviceRange.String(),
		"--authorization-mode=Node,RBAC", "--client-ca-file="+c.path("ca.crt"),
		"--tls-cert-file="+c.path("server.crt"), "--tls-private-key-file="+c.path("server.key"),
		"--service-account-key-file="+c.path("server.key"), "--service-account-signing-key-file="+c.path("server.key"))
}

// controllerManagerFlags adds the flags that every controller manager has to those of one.
func (c *Cluster) controllerManagerFlags(own ...string) []string {
	return append(own, "--leader-elect=false", "--secure-port=0", "--root-ca-file="+c.path("ca.crt"), "--service-account-private-key-file="+c.path("server.key"))
}

func (c *Cluster) startRuntimes(ctx context.Context, images []string) error {
	busybox := c.path("busybox.tar")
	err := writeBusybox(ctx, c.state.Programs["busybox"], busybox)
	for _, n := range nodes() {
		err = errors.Join(err, c.startDaemon(n.name, "containerd", "--config="+containerdConfig))
	}
	if err != nil {
		return err
	}
	if err := c.await(ctx, "containerd", func(ctx context.Context) error { return c.Import(ctx, busybox) }); err != nil {
		return err
	}
	for _, archive := range images {
		if err := c.Import(ctx, archive); err != nil {
			return err
		}
	}
	return nil
}

func writeBusybox(ctx context.Context, program, path string) error {
	content, readErr := os.ReadFile(program)
	applets, listErr := exec.CommandContext(ctx, program, "--list").Output()
	if err := errors.Join(readErr, listErr); err != nil {
		return err
	}
	m := image.Image{
		Name: Busybox, Architecture: runtime.GOARCH,
		Config: oci.ImageConfig{Cmd: []string{"sleep", "365d"}, Env: []string{"PATH=/bin"}, StopSignal: "SIGKILL"},
		Files:  []image.File{{Path: "/bin/busybox", Content: content}},
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			m.Files = append(m.Files, image.File{Path: "/bin/" + applet, Link: "busybox"})
		}
	}
	var archive bytes.Buffer
	if err := m.Write(&archive); err != nil {
		return err
	}
	return os.WriteFile(path, archive.Bytes(), 0o600)
}

func (c *Cluster) startNodes(ctx context.Context) error {
	admin := "--kubeconfig=" + c.path("admin.kubeconfig")
	// The routes are static, so the Nodes get their ranges here.
	var manifests strings.Builder
	for _, n := range nodes() {
		fmt.Fprintf(&manifests, "---\n{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {podCIDRs: [%q, %q]}}\n", n.name, n.podCIDR.v4, n.podCIDR.v6)
	}
	if _, err := c.Kubectl(ctx, manifests.String(), "create", "--validate=false", "-f", "-"); err != nil {
		return err
	}
	err := errors.Join(
		c.startDaemon(ControlPlane, "kube-scheduler", admin, "--leader-elect=false", "--secure-port=0"),
		c.startDaemon(ControlPlane, "kube-controller-manager", c.controllerManagerFlags(admin, "--flex-volume-plugin-dir=/var/lib/volume-plugins")...))
	for _, n := range nodes() {
		err = errors.Join(err,
			c.startDaemon(n.name, "kubelet", "--config="+kubeletConfig, "--kubeconfig="+c.path(n.name+".kubeconfig"),
				"--node-ip="+strings.Join(n.addresses(), ",")),
			// The zeros keep it from settings of the whole machine.
			c.startDaemon(n.name, "kube-proxy", append([]string{
				admin, "--conntrack-max-per-core=0", "--oom-score-adj=0", "--proxy-mode=nftables", "--cluster-cidr=" + podRange.String(), "--bind-address=" + n.addresses()[0],
			}, strings.Fields(os.Getenv("JUNEAU_PROXY_FLAGS"))...)...))
	}
	return err
}
