package remote

import (
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/kube"
)

func kubeconfig(cluster, user string) []byte {
	return fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],
  clusters: [{name: c, cluster: {%s}}], users: [{name: u, user: {%s}}]}`, cluster, user)
}

func secretFor(name string, remote *server) *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string][]byte{"value": kubeconfig(fmt.Sprintf("server: %q", remote.URL), "")}}
}

func clusterNamed(name string) *v1alpha1.RemoteCluster {
	return &v1alpha1.RemoteCluster{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}, Spec: v1alpha1.RemoteClusterSpec{KubeconfigSecret: name}}
}

func namespaceOf(name, team string) *corev1.Namespace {
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"team": team}}}
}

// podAt returns a Pod of namespace shop, whose name and address follow from its number.
func podAt(number int, app string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: fmt.Sprintf("p%d", number), Labels: map[string]string{"app": app}},
		Status:     corev1.PodStatus{PodIP: fmt.Sprintf("10.%d.%d.%d", number>>16, number>>8&255, number&255)},
	}
}

// home is the cluster that mirrors the others.
type home struct {
	*server
	t *testing.T
}

// join adds a remote cluster with some Pods.
func (h home) join(name string, pods int) *server {
	remote := newServer(h.t)
	remote.put(kube.Namespaces, namespaceOf("shop", "red"))
	for i := range pods {
		remote.put(kube.Pods, podAt(i+1, "web"))
	}
	h.put(kube.Secrets, secretFor(name, remote))
	h.put(kube.RemoteClusters, clusterNamed(name))
	return remote
}

// lead runs the mirrors, with short periods, until the test ends.
func (h home) lead() *Mirrors {
	client, err := kube.NewClient(&rest.Config{Host: h.URL, QPS: -1})
	if err != nil {
		h.t.Fatal(err)
	}
	m := New(client, slog.New(slog.DiscardHandler))
	m.timing = timing{window: 10 * time.Millisecond, check: 50 * time.Millisecond, patience: time.Second, heartbeat: time.Second}
	m.maxPods = pageSize + 1
	var group sync.WaitGroup
	group.Go(func() { m.Run(h.t.Context()) })
	h.t.Cleanup(group.Wait)
	return m
}

func (h home) await(want string, see func() string) {
	h.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		if got := see(); got == want || strings.HasSuffix(want, "…") && strings.HasPrefix(got, strings.TrimSuffix(want, "…")) {
			return
		} else if time.Now().After(deadline) {
			h.t.Fatalf("got %q, want %q", got, want)
		}
	}
}

// awaitPods waits until the slices hold these Pods, each written CLUSTER/NAME=APP.
func (h home) awaitPods(want string) {
	h.t.Helper()
	h.await(want, func() string {
		var pods []string
		for _, s := range stored[v1alpha1.RemotePodSlice](h.server, kube.RemotePodSlices) {
			for _, p := range s.Spec.Pods {
				pods = append(pods, s.Spec.Cluster+"/"+p.Name+"="+p.Labels["app"])
			}
		}
		slices.Sort(pods)
		return strings.Join(pods, " ")
	})
}

func (h home) east() *v1alpha1.RemoteCluster {
	return stored[v1alpha1.RemoteCluster](h.server, kube.RemoteClusters)["east"]
}

// awaitStatus waits for the count of Pods, the reason and the message of cluster east.
func (h home) awaitStatus(want string) {
	h.t.Helper()
	h.await(want, func() string {
		status := h.east().Status
		if ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady); ready != nil {
			return strings.TrimSpace(fmt.Sprintln(status.Pods, ready.Reason, ready.Message))
		}
		return "no condition"
	})
}

func TestSlicesFollowThePodsAndGoWithTheirCluster(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", 2)
	m := h.lead()
	h.awaitPods("east/p1=web east/p2=web")
	east.put(kube.Pods, podAt(1, "db"))
	east.delete(kube.Pods, podAt(2, "web"))
	h.awaitPods("east/p1=db")
	h.awaitStatus("1 Valid")

	h.delete(kube.RemotePodSlices, &v1alpha1.RemotePodSlice{ObjectMeta: metav1.ObjectMeta{Name: "east.shop.0"}})
	h.awaitPods("east/p1=db")
	m.SetOverlaps(map[string]string{"east": "a clash"})
	h.awaitStatus("1 Overlap a clash")
	h.delete(kube.RemoteClusters, clusterNamed("east"))
	h.awaitPods("")
}

func TestLastStateHoldsWhileAClusterIsAway(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leave func(h home, east *server)
		want  string
	}{
		"refuses": {func(_ home, east *server) {
			east.fail(refuse("", http.StatusUnauthorized))
		}, "1 Unreachable URL: the server has asked for the client to provide credentials…"},
		"hangs": {func(_ home, east *server) {
			east.fail(func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true })
		}, "1 Unreachable URL: it does not answer"},
		"forbids only Pods": {func(_ home, east *server) {
			east.fail(refuse("/pods", http.StatusForbidden))
			east.CloseClientConnections()
		}, "1 Unreachable URL: list and watch pods: …"},
		"has no Secret": {func(h home, east *server) { h.delete(kube.Secrets, secretFor("east", east)) },
			"1 NoKubeconfig Secret juneau-system/east: it does not exist"},
		"has a Secret that the role leaves out": {func(h home, _ *server) { h.fail(refuse("/secrets/east", http.StatusForbidden)) },
			"1 NoKubeconfig Secret juneau-system/east: …"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := home{newServer(t), t}
			east, west := h.join("east", 1), h.join("west", 1)
			h.lead()
			h.awaitStatus("1 Valid")
			c.leave(h, east)
			h.awaitStatus(strings.Replace(c.want, "URL", east.URL, 1))
			west.put(kube.Pods, podAt(1, "db"))
			h.awaitPods("east/p1=web west/p1=db")

			east.put(kube.Pods, podAt(1, "api"))
			east.fail(nil)
			h.fail(nil)
			h.put(kube.Secrets, secretFor("east", east))
			h.awaitPods("east/p1=api west/p1=db")
			h.awaitStatus("1 Valid")
		})
	}
}

func TestNewLeaderWritesNoSliceBeforeOrAfterItsList(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", pageSize+1)
	// This is what the last leader left.
	cluster, before := h.east(), new(metav1.Unix(1, 0))
	cluster.Status.SyncedAt, cluster.Status.Pods = before, pageSize+1
	h.put(kube.RemoteClusters, cluster)
	for _, s := range plan(cluster, nil, contentOf(slices.Collect(maps.Values(stored[corev1.Pod](east, kube.Pods)))...)) {
		h.put(kube.RemotePodSlices, s.object())
	}

	east.fail(func(w http.ResponseWriter, r *http.Request) bool {
		lastPage := r.URL.Query().Has("continue")
		if lastPage {
			w.WriteHeader(http.StatusInternalServerError)
		}
		return lastPage
	})
	versions := func() (all []string) {
		for _, s := range stored[v1alpha1.RemotePodSlice](h.server, kube.RemotePodSlices) {
			all = append(all, s.ResourceVersion)
		}
		return slices.Sorted(slices.Values(all))
	}
	first := versions()
	h.lead()
	h.awaitStatus("501 Unreachable " + east.URL + ": list and watch pods: …")
	if now := h.east().Status.SyncedAt; !now.Equal(before) {
		t.Errorf("syncedAt went from %v to %v", before, now)
	}
	east.fail(nil)
	h.awaitStatus("501 Valid")
	synced := h.east().Status.SyncedAt
	h.await("true", func() string { return fmt.Sprint(synced.Before(h.east().Status.SyncedAt)) })
	if got := versions(); len(got) != 4 || !slices.Equal(got, first) {
		t.Errorf("the slices have versions %v, want the four of %v", got, first)
	}
}

func TestOpenWatchRevokesButIsNoProofOfBeingCurrent(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", 2)
	h.join("west", 0)
	h.lead()
	h.awaitStatus("2 Valid")
	east.fail(refuse("", http.StatusForbidden))
	h.awaitStatus("2 Unreachable …")
	left := metav1.Now()
	// West's heartbeat shows that east's would have been due.
	h.await("true", func() string {
		return fmt.Sprint(left.Before(stored[v1alpha1.RemoteCluster](h.server, kube.RemoteClusters)["west"].Status.SyncedAt))
	})
	east.delete(kube.Pods, podAt(2, "web"))
	h.awaitStatus("1 Unreachable …")
	if synced := h.east().Status.SyncedAt; left.Before(synced) {
		t.Errorf("syncedAt is %v, after the server left at %v", synced, left)
	}
}

func TestAgeGrowsWhileAWriteIsLostButNotDuringAnOverlap(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", 2)
	h.join("west", 0)
	m := h.lead()
	m.SetOverlaps(map[string]string{"west": "a clash"})
	h.awaitStatus("2 Valid")
	var lost atomic.Bool
	h.fail(func(w http.ResponseWriter, r *http.Request) bool {
		slice := strings.HasSuffix(r.URL.Path, "/east.shop.0")
		if slice {
			lost.Store(true)
			w.WriteHeader(http.StatusConflict)
		}
		return slice
	})
	east.delete(kube.Pods, podAt(2, "web"))
	h.await("true", func() string { return fmt.Sprint(lost.Load()) })
	behind := metav1.Now()
	// Two of west's heartbeats show that east's would have been due.
	later := metav1.NewTime(behind.Add(time.Second))
	h.await("true", func() string {
		return fmt.Sprint(later.Before(stored[v1alpha1.RemoteCluster](h.server, kube.RemoteClusters)["west"].Status.SyncedAt))
	})
	if synced := h.east().Status.SyncedAt; behind.Before(synced) {
		t.Errorf("syncedAt is %v, though a deleted Pod has been in its slice since %v", synced, behind)
	}
	h.fail(nil)
	h.awaitPods("east/p1=web")
}

func TestClusterWithTooManyPodsAddsNoneButStillRevokes(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", pageSize+1)
	h.lead()
	h.awaitStatus("501 Valid")
	east.put(kube.Pods, podAt(502, "web"))
	east.put(kube.Pods, podAt(503, "web"))
	h.awaitStatus("501 Incomplete it has over 501 Pods…")
	east.delete(kube.Pods, podAt(1, "web"))
	h.awaitStatus("500 Incomplete …")
	east.delete(kube.Pods, podAt(2, "web"))
	h.awaitStatus("501 Valid")
}

func TestNewKubeconfigIsTakenUp(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	h.join("east", 1)
	moved := h.join("west", 2)
	h.delete(kube.RemoteClusters, clusterNamed("west"))
	h.lead()
	h.awaitPods("east/p1=web")
	h.put(kube.Secrets, secretFor("east", moved))
	h.awaitPods("east/p1=web east/p2=web")
}

func TestTokenThatCannotBeSentIsNotQuoted(t *testing.T) {
	t.Parallel()
	east := httptest.NewTLSServer(http.NotFoundHandler())
	defer east.Close()
	l, err := dial(t.Context(), kubeconfig(fmt.Sprintf("server: %q, insecure-skip-tls-verify: true", east.URL), `token: "hunter2\n"`), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer l.close()
	if got := fmt.Sprint(l.probe(t.Context(), time.Minute)); !strings.Contains(got, "Authorization") || strings.Contains(got, "hunter2") {
		t.Errorf("got %s", got)
	}
}

func TestNarrowerSelectorRevokesWhileTheClusterIsAway(t *testing.T) {
	t.Parallel()
	h := home{newServer(t), t}
	east := h.join("east", 1)
	h.lead()
	h.awaitStatus("1 Valid")
	h.delete(kube.Secrets, secretFor("east", east))
	h.awaitStatus("1 NoKubeconfig …")
	cluster := h.east()
	cluster.Spec.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"team": "blue"}}
	h.put(kube.RemoteClusters, cluster)
	h.awaitPods("")
	h.awaitStatus("0 NoKubeconfig …")
}

func TestKubeconfigMayRunNothingReadNothingAndIsNeverQuoted(t *testing.T) {
	const server = "server: 'https://east.example'"
	for want, kubeconfigs := range map[string][][]byte{
		"<nil>":          {kubeconfig(server, "token: t")},
		"runs no plugin": {kubeconfig(server, "exec: {command: login}"), kubeconfig(server, "auth-provider: {name: oidc}")},
		"names a file": {
			kubeconfig(server, "tokenFile: f"), kubeconfig(server, "client-certificate: f"), kubeconfig(server, "client-key: f"),
			kubeconfig(server+", certificate-authority: f", "token: t"),
		},
		"has a user or a query":     {kubeconfig("server: 'https://u:hunter2@east.example'", ""), kubeconfig("server: 'https://east.example?key=hunter2'", "")},
		"no valid server":           {kubeconfig(server+", proxy-url: 'ftp://u:hunter2@proxy.example'", "")},
		"no usable current-context": {nil, []byte("authorization: Bearer hunter2"), []byte("current-context: hunter2")},
		"it holds no kubeconfig":    {[]byte("hunter2"), []byte("https://u:hunter2@history.example"), []byte("clusters: hunter2"), []byte("kind: hunter2")},
	} {
		for _, text := range kubeconfigs {
			if _, err := restConfig(text); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "hunter2") {
				t.Errorf("%s: got %v, want %q", text, err, want)
			}
		}
	}
}
