package controller

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/controller/remote"
	"github.com/juneau-top/juneau-top/internal/kube"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// keepPeers mirrors the RemoteClusters, and writes the status of ExternalWorkloads and AccessControlPolicies, until ctx
// ends. It has a watcher of its own, so that no Pod waits for 40,000 machines, or for CRDs that are not installed.
func (c *Controller) keepPeers(ctx context.Context, term Term, main *watcher) {
	var group sync.WaitGroup
	defer group.Wait()
	mirrors := remote.New(c.client, c.log)
	group.Go(func() { mirrors.Run(ctx) })

	if !c.awaitReadable(ctx, kube.ExternalWorkloads, kube.AccessControlPolicies, kube.RemotePodSlices) {
		return
	}
	w := emptyWatcher(c.client)
	// The Pods come from the main watcher, so both wake one loop.
	w.anyChanged = main.podChanged
	w.feeds = append(w.feeds,
		follow(w, kube.ExternalWorkloads, metav1.NamespaceAll, "", machineRecord),
		follow(w, kube.AccessControlPolicies, metav1.NamespaceAll, "", accessRecord),
		follow(w, kube.RemotePodSlices, metav1.NamespaceAll, "", sliceRecord))
	if !w.start(ctx, &group) {
		return
	}
	judged, rivalsListed := &writer{Controller: c, term: term}, false
	c.repeat(ctx, w.anyChanged, func() error {
		began, v := time.Now(), w.view()
		// Nodes and Services are watched only from the first External on.
		if !rivalsListed && len(v.byKind[policy.KindExternalWorkload])+len(v.byKind[policy.KindRemotePodSlice]) > 0 {
			if rivalsListed = run(ctx, &group, []feed{
				follow(w, kube.Nodes, metav1.NamespaceAll, "", nodeRecord),
				follow(w, kube.Services, metav1.NamespaceAll, "", serviceRecord),
			}); !rivalsListed {
				return ctx.Err()
			}
			began, v = time.Now(), w.view()
		}
		changes, overlaps := v.judgePeers(main.allPods)
		// A pass reads every address, so the next one waits, and longer in a larger fleet.
		rested := time.Now().Add(time.Second + 20*time.Since(began))
		mirrors.SetOverlaps(overlaps)
		err := judged.apply(ctx, changes)
		kube.Pause(ctx, time.Until(rested))
		return err
	})
}

// awaitReadable waits while a resource has no CRD or is forbidden, and reports false if ctx ends
// first. It says so once, where informers would log every attempt.
func (c *Controller) awaitReadable(ctx context.Context, resources ...kube.Resource) bool {
	var once sync.Once
	return wait.PollUntilContextCancel(ctx, lastRetry, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		for _, resource := range resources {
			_, err := c.client.List(ctx, resource, metav1.NamespaceAll, metav1.ListOptions{Limit: 1})
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				once.Do(func() {
					c.log.Warn("ExternalWorkloads and AccessControlPolicies get no status until this version's manifests are applied", "resource", resource, "error", err)
				})
				return false, nil
			}
		}
		return true, nil
	}) == nil
}

func machineRecord(in *v1alpha1.ExternalWorkload) *record {
	r := newRecord(policy.KindExternalWorkload, &in.ObjectMeta, in.Status.Conditions)
	machine, report := convert.ExternalWorkload(in)
	r.externals, r.fault = []*policy.External{addressesOnly(machine)}, faultOf(report)
	return r
}

func sliceRecord(in *v1alpha1.RemotePodSlice) *record {
	r := newRecord(policy.KindRemotePodSlice, &in.ObjectMeta, nil)
	pods, _ := convert.RemotePodSlice(in)
	for _, pod := range pods {
		r.externals = append(r.externals, addressesOnly(pod))
	}
	return r
}

func addressesOnly(x *policy.External) *policy.External {
	return &policy.External{Namespace: x.Namespace, Name: x.Name, Remote: x.Remote, Addresses: x.Addresses}
}

func accessRecord(in *v1alpha1.AccessControlPolicy) *record {
	r := newRecord(policy.KindAccessControlPolicy, &in.ObjectMeta, in.Status.Conditions)
	_, report := convert.AccessControlPolicy(in)
	r.fault = faultOf(report)
	return r
}

func nodeRecord(in *corev1.Node) *record {
	r := newRecord(policy.KindNode, &in.ObjectMeta, nil)
	node, _ := convert.Node(in)
	node.Labels = nil
	r.rival = node
	return r
}

func serviceRecord(in *corev1.Service) *record {
	r := newRecord(policy.KindService, &in.ObjectMeta, nil)
	service, _ := convert.Service(in)
	r.rival = service
	return r
}

// judgePeers returns what is to be written of ExternalWorkloads and AccessControlPolicies, and each RemoteCluster's overlap.
func (v *view) judgePeers(pods func() []*record) (changes []change, overlaps map[string]string) {
	model := v.rivals(pods)
	for _, r := range slices.Concat(v.byKind[policy.KindExternalWorkload], v.byKind[policy.KindAccessControlPolicy]) {
		c := change{record: r, verdict: valid()}
		if r.fault != "" {
			c.verdict = verdict{v1alpha1.ReasonInvalid, r.fault}
		} else if r.kind == policy.KindExternalWorkload {
			if clash := conflict(model, r.externals[0]); clash != "" {
				c.verdict = verdict{v1alpha1.ReasonAddressInUse, clash}
			}
		}
		if !c.done() {
			changes = append(changes, c)
		}
	}
	// The message gives one example and no count, which would change with every Pod.
	overlaps = map[string]string{}
	for x := range v.externals {
		if clash, cluster := conflict(model, x), x.Cluster(); clash != "" && cluster != "" {
			if clash = fmt.Sprintf("Pod %s/%s: %s", x.Namespace, x.Name, clash); overlaps[cluster] == "" || clash < overlaps[cluster] {
				overlaps[cluster] = clash
			}
		}
	}
	return changes, overlaps
}

// externals yields the machines and the remote Pods.
func (v *view) externals(yield func(*policy.External) bool) {
	for _, r := range slices.Concat(v.byKind[policy.KindExternalWorkload], v.byKind[policy.KindRemotePodSlice]) {
		for _, x := range r.externals {
			if !yield(x) {
				return
			}
		}
	}
}

// rivals returns a model of what may take an External's address: the Nodes, the Services, and
// the Pods and Externals that share one with an External. The rest would only make it large.
func (v *view) rivals(pods func() []*record) *policy.Model {
	model, claims := policy.NewModel(), map[netip.Addr]int{}
	for x := range v.externals {
		for _, addr := range x.Addresses {
			claims[addr]++
		}
	}
	if len(claims) == 0 {
		return model
	}
	for x := range v.externals {
		if slices.ContainsFunc(x.Addresses, func(addr netip.Addr) bool { return claims[addr] > 1 }) {
			model.Put(x)
		}
	}
	for _, r := range slices.Concat(v.byKind[policy.KindNode], v.byKind[policy.KindService]) {
		model.Put(r.rival)
	}
	claimed := func(addr netip.Addr) bool { return claims[addr] > 0 }
	sharers := slices.DeleteFunc(pods(), func(pod *record) bool { return !slices.ContainsFunc(pod.addresses, claimed) })
	slices.SortFunc(sharers, olderFirst)
	for _, pod := range sharers {
		model.Put(&policy.Pod{Name: policy.NewPodName(pod.Namespace, pod.Name), Addresses: pod.addresses})
	}
	return model
}

// conflict describes the first address that an External cannot own, or returns nothing.
func conflict(model *policy.Model, x *policy.External) string {
	// A remote Pod that is in two slices for a moment is not its own rival.
	if same, ok := model.Get(x.Ref()).(*policy.External); ok {
		x = same
	}
	for _, addr := range x.Addresses {
		if clash := model.DescribeConflict(x, addr); clash != "" {
			return clash
		}
	}
	return ""
}
