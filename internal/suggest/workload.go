package suggest

import (
	"cmp"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

var (
	// unstable matches the labels that differ between a workload's Pods, or change
	// with its next rollout or run, under any prefix.
	unstable = regexp.MustCompile(`(^|[/._-])(hash|uid|revision|generation|version|chart|checksum|pod-name|pod-index|job-name|completion-index)$` +
		`|^topology\.kubernetes\.io/`)
	// generated matches what controllers append to a workload's name. Their random
	// parts have no vowels.
	generated = regexp.MustCompile(`(-[b-df-hj-np-tv-xz24-9]{6,10}|-\d{8,})?(-\d+)?-[b-df-hj-np-tv-xz24-9]{5}$|-\d+$`)
)

// stableKeys returns the keys of the labels that a selector may use, those that
// name a workload first.
func stableKeys(set labels.Set) []string {
	preferred := []string{"app.kubernetes.io/name", "app", "k8s-app", "name", "app.kubernetes.io/instance", "app.kubernetes.io/component", "component"}
	rank := func(key string) int {
		if i := slices.Index(preferred, key); i >= 0 {
			return i
		}
		return len(preferred)
	}
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(key string) bool {
		return key == v1alpha1.LabelAudit || key == v1alpha1.LabelCluster || key == policy.NamespaceNameLabel || unstable.MatchString(key)
	})
	slices.SortStableFunc(keys, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	return keys
}

// podKeys is stableKeys for a Pod, which may be known only by its Job.
func podKeys(pod *policy.Pod) []string {
	keys := stableKeys(pod.Labels)
	// The name of a CronJob's Job changes with each run, and that of any other Job does not.
	for _, key := range []string{batchv1.JobNameLabel, "job-name"} {
		if len(keys) == 0 && pod.Labels[key] != "" && pod.Workload.Ref().Kind == policy.KindJob {
			keys = append(keys, key)
		}
	}
	return keys
}

func stem(name policy.PodName) string { return generated.ReplaceAllString(string(name), "") }

// workload is the Pods that a suggestion treats alike.
type workload struct {
	namespace, name string
	// labels is empty if the Pods have none that is usable.
	labels labels.Set
	// pods is sorted. It holds all that labels match, of this workload or not.
	pods []*policy.Pod
}

func (w *workload) String() string { return w.namespace + "/" + w.name }

func (w *workload) compare(o *workload) int {
	return cmp.Or(cmp.Compare(w.namespace, o.namespace), cmp.Compare(w.name, o.name), cmp.Compare(w.labels.String(), o.labels.String()))
}

// workloads finds the workloads of a model as they are asked for.
type workloads struct {
	model *policy.Model
	// byLabels is unset for groups, which Pods join by annotation.
	byLabels bool
	pods     []*policy.Pod
	stems    map[*policy.Pod]string
	// byStem holds the Pods of each stem, sorted.
	byStem map[string][]*policy.Pod
	// indexes holds those of the namespaces that were asked about.
	indexes map[string]*policy.LabelIndex[*policy.Pod]
	byPod   map[*policy.Pod]*workload
	byKey   map[string]*workload
	// byOwner holds a Pod of each owner, and owners says whose a Pod was that is gone.
	byOwner map[policy.Workload]*policy.Pod
	owners  map[policy.PodName]policy.Workload
	// externals is nil until [workloads.beyond] is asked.
	externals *externals
}

func newWorkloads(m *policy.Model, byLabels bool) *workloads {
	ws := &workloads{
		model: m, byLabels: byLabels, pods: m.SortedPods(), stems: map[*policy.Pod]string{},
		byStem: map[string][]*policy.Pod{}, byPod: map[*policy.Pod]*workload{}, byKey: map[string]*workload{},
		byOwner: map[policy.Workload]*policy.Pod{}, indexes: map[string]*policy.LabelIndex[*policy.Pod]{},
	}
	for _, pod := range ws.pods {
		name := stem(pod.Name)
		if name == string(pod.Name) || strings.HasSuffix(string(pod.Name), "-"+pod.Node) || pod.Labels["pod-template-hash"] != "" {
			name = reach.WorkloadOf(pod)
		}
		ws.stems[pod], ws.byStem[name] = name, append(ws.byStem[name], pod)
		ws.byOwner[pod.Workload] = cmp.Or(ws.byOwner[pod.Workload], pod)
	}
	return ws
}

// find returns the named Pod or, if that is gone, one of the same workload, or nil.
func (ws *workloads) find(name policy.PodName) *policy.Pod {
	if pod := ws.model.Pods[name]; pod != nil {
		return pod
	}
	namesake := cmp.Or(ws.byStem[stem(name)]...)
	if owner := ws.owners[name]; owner != "" {
		// Objects from files or from an older agent may name no owner.
		if pod := cmp.Or(ws.byOwner[owner], namesake); pod != nil && (pod.Workload == owner || pod.Workload == "") {
			return pod
		}
		return nil
	}
	return namesake
}

// of returns the same workload for Pods that get the same selector.
func (ws *workloads) of(pod *policy.Pod) *workload {
	if w := ws.byPod[pod]; w != nil {
		return w
	}
	keys := podKeys(pod)
	replicas := slices.DeleteFunc(slices.Clone(ws.byStem[ws.stems[pod]]), func(p *policy.Pod) bool {
		return ws.model.VpcOf(p) != ws.model.VpcOf(pod) || len(keys) > 0 && p.Labels[keys[0]] != pod.Labels[keys[0]]
	})
	w := &workload{namespace: pod.Name.Namespace(), name: policy.PodName(ws.stems[pod]).Ref().Name, pods: replicas}
	key := "pod " + string(replicas[0].Name)
	if ws.byLabels && len(keys) > 0 {
		w.labels = fewestLabels(pod, keys, replicas, func(set labels.Set) iter.Seq[*policy.Pod] { return ws.matching(w.namespace, set) })
		if key = w.namespace + " " + w.labels.String(); ws.byKey[key] == nil {
			w.pods = slices.Collect(ws.matching(w.namespace, w.labels))
		}
	}
	if ws.byKey[key] == nil {
		ws.byKey[key] = w
	}
	for _, replica := range replicas {
		ws.byPod[replica] = ws.byKey[key]
	}
	ws.byPod[pod] = ws.byKey[key]
	return ws.byKey[key]
}

// fewestLabels takes the first of keys, and then each that all replicas share and
// that rules out some other peer, of those that matching yields.
func fewestLabels[P interface{ Identity() policy.Identity }](peer P, keys []string, replicas []P, matching func(labels.Set) iter.Seq[P]) labels.Set {
	own := peer.Identity().Labels
	set := labels.Set{keys[0]: own[keys[0]]}
	for _, key := range keys[1:] {
		differs := func(p P) bool {
			value, has := p.Identity().Labels[key]
			return !has || value != own[key]
		}
		if slices.ContainsFunc(replicas, differs) {
			continue
		}
		for other := range matching(set) {
			if differs(other) {
				set[key] = own[key]
				break
			}
		}
	}
	return set
}

// matching yields the Pods of a namespace that have all labels of a set, by name.
func (ws *workloads) matching(namespace string, set labels.Set) iter.Seq[*policy.Pod] {
	index := ws.indexes[namespace]
	if index == nil {
		index = &policy.LabelIndex[*policy.Pod]{}
		for _, name := range slices.Sorted(maps.Keys(ws.model.PodsIn[namespace])) {
			index.Add(namespace, ws.model.Pods[name].Labels, ws.model.Pods[name])
		}
		ws.indexes[namespace] = index
	}
	return index.Matching(namespace, set.AsSelectorPreValidated())
}

// ofAll returns the workloads of some Pods, each once.
func (ws *workloads) ofAll(pods []*policy.Pod) (all []*workload) {
	seen := map[*workload]bool{}
	for _, pod := range pods {
		if w := ws.of(pod); !seen[w] {
			all, seen[w] = append(all, w), true
		}
	}
	return all
}
