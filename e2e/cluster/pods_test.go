//go:build linux

package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/e2e/internal/testcluster"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/lab"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	n1, n2 = testcluster.PTPNode, testcluster.BridgeNode
	// webPort is where every Pod answers HTTP with its name.
	webPort = 8080
)

// pod is a busybox Pod, labelled with its name and its app.
type pod struct {
	name, node, app string
	// These become annotations.
	subnet, groups, address string
	// first is a shell command that runs before anything else.
	first string
	// probed gives it a readiness probe over HTTP.
	probed bool

	// start fills these in.
	namespace string
	// ip is the IPv4 one of ips. In an overlay Vpc, it is the only one, and not the podIP that the cluster's CNI gave.
	ip, podIP    netip.Addr
	ips, hostIPs []netip.Addr
	network      *lab.Namespace
}

// newNamespace makes a Namespace, with a name that no earlier run on a kept cluster took.
func newNamespace(t *testing.T, prefix string) string {
	t.Helper()
	name, err := cluster.Kubectl(t.Context(), "{apiVersion: v1, kind: Namespace, metadata: {generateName: "+prefix+"-}}",
		"create", "--validate=false", "-f", "-", "-o", "jsonpath={.metadata.name}")
	if err != nil {
		t.Fatal(err)
	}
	eventually(t, func() error {
		_, err := cluster.Kubectl(t.Context(), "", "-n", name, "get", "serviceaccount", "default")
		return err
	})
	return name
}

// start creates the Pods, and returns once each is ready and serves.
func start(t *testing.T, namespace string, pods ...*pod) {
	t.Helper()
	create(t, namespace, pods...)
	await(t, pods...)
}

func create(t *testing.T, namespace string, pods ...*pod) {
	t.Helper()
	var manifests strings.Builder
	for _, p := range pods {
		p.namespace = namespace
		if err := json.NewEncoder(&manifests).Encode(p.manifest()); err != nil {
			t.Fatal(err)
		}
	}
	apply(t, manifests.String(), "--validate=false")
}

func await(t *testing.T, pods ...*pod) {
	t.Helper()
	args := []string{"-n", pods[0].namespace, "wait", "--for=condition=Ready", "--timeout=" + startPatience.String(), "-o", "json"}
	for _, p := range pods {
		args = append(args, "pod/"+p.name)
	}
	answers := json.NewDecoder(strings.NewReader(kubectl(t, args...)))
	for _, p := range pods {
		var object corev1.Pod
		err := answers.Decode(&object)
		if err != nil || object.Name != p.name {
			t.Fatalf("kubectl wait gave Pod %q for %s: %v", object.Name, p.name, err)
		}
		p.ips, p.podIP, p.hostIPs = addressesOf(&object), netip.MustParseAddr(object.Status.PodIP), nil
		p.ip = policy.IPv4.First(p.ips)
		for _, host := range object.Status.HostIPs {
			p.hostIPs = append(p.hostIPs, netip.MustParseAddr(host.IP))
		}
		if p.network, err = cluster.PodNetwork(p.node, string(object.UID)); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { p.network.Close() })
		eventually(t, func() error { return p.reaches(p, netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), webPort)) })
	}
}

func addressesOf(object *corev1.Pod) (addresses []netip.Addr) {
	for _, condition := range object.Status.Conditions {
		if allocation, ok := install.ParseAllocation(condition.Message); ok && condition.Type == v1alpha1.ConditionAddress {
			return []netip.Addr{allocation.Address}
		}
	}
	for _, address := range object.Status.PodIPs {
		addresses = append(addresses, netip.MustParseAddr(address.IP))
	}
	return addresses
}

func (p *pod) manifest() *corev1.Pod {
	annotations := map[string]string{}
	for key, value := range map[string]string{
		v1alpha1.AnnotationSubnet: p.subnet, v1alpha1.AnnotationSecurityGroups: p.groups, v1alpha1.AnnotationAddress: p.address,
	} {
		if value != "" {
			annotations[key] = value
		}
	}
	container := corev1.Container{
		Name: "web", Image: testcluster.Busybox,
		Command: []string{"sh", "-c", fmt.Sprintf("%s\nhostname >/index.html; exec httpd -f -h / -p %d", p.first, webPort)},
		Ports:   []corev1.ContainerPort{{Name: "http", ContainerPort: webPort}},
	}
	if p.probed {
		container.ReadinessProbe = &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(webPort)}},
			PeriodSeconds: 1, TimeoutSeconds: 5,
		}
	}
	return &corev1.Pod{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{
			Name: p.name, Namespace: p.namespace, Annotations: annotations,
			Labels: map[string]string{"name": p.name, "app": cmp.Or(p.app, p.name)},
		},
		Spec: corev1.PodSpec{NodeName: p.node, AutomountServiceAccountToken: new(false), Containers: []corev1.Container{container}},
	}
}

func (p *pod) web() netip.AddrPort { return netip.AddrPortFrom(p.ip, webPort) }

// leasedWeb is web at the address that an overlay Pod has in Vpc default.
func (p *pod) leasedWeb(t *testing.T) netip.AddrPort {
	t.Helper()
	address := awaitCondition(t, p.namespace, "pod/"+p.name, v1alpha1.ConditionLeased, "True Leased ")
	return netip.AddrPortFrom(netip.MustParseAddr(address), webPort)
}

// webIn is web at the Pod's address in a family.
func (p *pod) webIn(family policy.Family) netip.AddrPort {
	return netip.AddrPortFrom(family.First(p.ips), webPort)
}

// dialTimeout is how long silence takes to count as a drop. A handshake is the
// kernel's work alone, so a busy machine does not delay it.
const dialTimeout = 500 * time.Millisecond

func (p *pod) dial(network string, to netip.AddrPort) (conn net.Conn, err error) {
	dialer := net.Dialer{Control: func(_, _ string, socket syscall.RawConn) (silence error) {
		err := socket.Control(func(fd uintptr) { silence = awaitAnswer(int(fd), to) })
		return cmp.Or(err, silence)
	}}
	err = p.network.Do(func() error {
		conn, err = dialer.Dial(network, to.String())
		return err
	})
	return conn, err
}

// awaitAnswer begins to connect, and waits dialTimeout for any answer. The kernel keeps that time:
// a Dialer's own timeout also fails a finished handshake, if this process has stalled meanwhile.
func awaitAnswer(fd int, to netip.AddrPort) error {
	var peer unix.Sockaddr = &unix.SockaddrInet6{Addr: to.Addr().As16(), Port: int(to.Port())}
	if to.Addr().Is4() {
		peer = &unix.SockaddrInet4{Addr: to.Addr().As4(), Port: int(to.Port())}
	}
	if err := unix.Connect(fd, peer); !errors.Is(err, unix.EINPROGRESS) {
		return err
	}
	left := unix.NsecToTimespec(int64(dialTimeout)) // The kernel counts it down.
	for {
		switch ready, err := unix.Ppoll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLOUT}}, &left, nil); {
		case errors.Is(err, unix.EINTR):
		case ready == 0:
			return os.ErrDeadlineExceeded
		default:
			return err
		}
	}
}

// reaches asks an address for a page, which must come from the given server.
func (p *pod) reaches(server *pod, at netip.AddrPort) error {
	conn, err := p.dial("tcp", at)
	if err != nil {
		return fmt.Errorf("%s does not reach %s: %w", p.name, server.name, err)
	}
	defer conn.Close()
	return p.asks(server, conn)
}

func (p *pod) asks(server *pod, conn net.Conn) error {
	page, err := get(conn, "/")
	if err != nil {
		return fmt.Errorf("%s reads from %s: %w", p.name, server.name, err)
	}
	if !strings.HasSuffix(page, "\n"+server.name+"\n") {
		return fmt.Errorf("%s asked %s at %s, and got %q", p.name, server.name, conn.RemoteAddr(), page)
	}
	return nil
}

// get returns the whole response to an HTTP request.
func get(conn net.Conn, path string) (string, error) {
	defer time.AfterFunc(10*time.Second, func() { conn.Close() }).Stop()
	fmt.Fprintf(conn, "GET %s HTTP/1.0\r\n\r\n", path)
	response, err := io.ReadAll(conn)
	return string(response), err
}
