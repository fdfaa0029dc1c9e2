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
	"k8s.io/client-go/tools/cache"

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
			if rivalsListed = run(ctx, &group, []cache.Controller{
				follow(w, kube.Nodes, metav1.NamespaceAll, "", nodeRecord),
				follow(w, kube.Services, metav1.NamespaceAll, "", serviceRecord),
			}); !rivalsListed {
				return ctx.Err()
			}
			began, v = time.Now(), w.view()
		}
		changes, overlaps := v.judgePeers(main.allPods)
		// A pass reads every address, so the next one waits, and longer in a larger fleet.
		rested := time.After(time.Second + 20*time.Since(began))
		mirrors.SetOverlaps(overlaps)
		err := judged.apply(ctx, changes)
		select {
		case <-ctx.Done():
		case <-rested:
		}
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
	r.claims, r.fault = []policy.Object{addressesOnly(machine)}, faultOf(report)
	return r
}

func sliceRecord(in *v1alpha1.RemotePodSlice) *record {
	r := newRecord(policy.KindRemotePodSlice, &in.ObjectMeta, nil)
	pods, _ := convert.RemotePodSlice(in)
	for _, pod := range pods {
		r.claims = append(r.claims, addressesOnly(pod))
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
	r.claims = []policy.Object{node}
	return r
}

func serviceRecord(in *corev1.Service) *record {
	r := newRecord(policy.KindService, &in.ObjectMeta, nil)
	service, _ := convert.Service(in)
	r.claims = []policy.Object{service}
	return r
}

// judgePeers returns what is to be written of ExternalWorkloads and AccessControlPolicies, and each RemoteCluster's overlap.
func (v *view) judgePeers(pods func() []*record) (changes []change, overlaps map[string]string) {
	model := v.claims(pods)
	for _, r := range slices.Concat(v.byKind[policy.KindExternalWorkload], v.byKind[policy.KindAccessControlPolicy]) {
		c := change{record: r, verdict: valid()}
		if r.fault != "" {
			c.verdict = verdict{v1alpha1.ReasonInvalid, r.fault}
		} else if machine, ok := model.Get(r.ref()).(*policy.External); ok {
			if clash := conflict(model, machine); clash != "" {
				c.verdict = verdict{v1alpha1.ReasonAddressInUse, clash}
			}
		}
		changes = append(changes, c)
	}
	// The message gives one example and no count, which would change with every Pod.
	overlaps = map[string]string{}
	for x := range model.AllExternals {
		if x.Remote == nil {
			continue
		}
		if clash, cluster := conflict(model, x), x.Cluster(); clash != "" {
			if clash = fmt.Sprintf("Pod %s/%s: %s", x.Namespace, x.Name, clash); overlaps[cluster] == "" || clash < overlaps[cluster] {
				overlaps[cluster] = clash
			}
		}
	}
	return slices.DeleteFunc(changes, change.done), overlaps
}

// claims returns a model of all that has an address. Of the Pods it holds only those that share one with an External.
func (v *view) claims(pods func() []*record) *policy.Model {
	model := policy.NewModel()
	for _, kind := range []policy.Kind{policy.KindExternalWorkload, policy.KindRemotePodSlice, policy.KindNode, policy.KindService} {
		for _, r := range v.byKind[kind] {
			for _, object := range r.claims {
				model.Put(object)
			}
		}
	}
	if len(model.Externals) == 0 {
		return model
	}
	claimed := func(addr netip.Addr) bool { return len(model.ExternalsAt(addr)) > 0 }
	rivals := slices.DeleteFunc(pods(), func(pod *record) bool { return !slices.ContainsFunc(pod.addresses, claimed) })
	slices.SortFunc(rivals, olderFirst)
	for _, pod := range rivals {
		model.Put(&policy.Pod{Name: policy.NewPodName(pod.Namespace, pod.Name), Addresses: pod.addresses})
	}
	return model
}

// conflict describes the first address that an External cannot own, or returns nothing.
func conflict(model *policy.Model, x *policy.External) string {
	for _, addr := range x.Addresses {
		if clash := model.DescribeConflict(x, addr); clash != "" {
			return clash
		}
	}
	return ""
}
