package source

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

func readExternalWorkload(in *v1alpha1.ExternalWorkload) *record {
	machine, report := convert.ExternalWorkload(in)
	return kept(machine, report)
}

func readRemoteCluster(in *v1alpha1.RemoteCluster) *record {
	remote, report := convert.RemoteCluster(in)
	return kept(remote, report)
}

func readPodSlice(in *v1alpha1.RemotePodSlice) *record {
	pods, report := convert.RemotePodSlice(in)
	for _, e := range report.Errors {
		if e.Field == "spec.cluster" || e.Field == "spec.namespace" {
			r := &record{}
			r.errorf("%s: no selector matches the slice's Pods", e)
			return r
		}
	}
	return kept(&podSlice{in.Name, pods}, report)
}

// podSlice is a RemotePodSlice. The mirror holds it, and [remotePods] sends its Pods in its place.
type podSlice struct {
	name string
	pods []*policy.External
}

// Ref implements policy.Object.
func (s *podSlice) Ref() policy.Ref { return policy.Ref{Kind: policy.KindRemotePodSlice, Name: s.name} }

// remotePods turns changes of slices into changes of their Pods.
type remotePods struct {
	slices map[string]*podSlice
	// copies has what each slice says of a Pod. While it moves, two slices may hold it.
	copies map[policy.Ref][]podCopy
}

type podCopy struct {
	slice string
	pod   *policy.External
}

func newRemotePods() *remotePods {
	return &remotePods{slices: map[string]*podSlice{}, copies: map[policy.Ref][]podCopy{}}
}

// flatten replaces the slices of an update by the Pods that differ from before.
func (p *remotePods) flatten(update *Update) {
	before := map[policy.Ref]*policy.External{}
	update.Put = slices.DeleteFunc(update.Put, func(object policy.Object) bool {
		slice, ok := object.(*podSlice)
		if ok {
			p.remove(slice.name, before)
			p.add(slice, before)
		}
		return ok
	})
	update.Delete = slices.DeleteFunc(update.Delete, func(ref policy.Ref) bool {
		if ref.Kind == policy.KindRemotePodSlice {
			p.remove(ref.Name, before)
		}
		return ref.Kind == policy.KindRemotePodSlice
	})
	maps.DeleteFunc(before, func(ref policy.Ref, old *policy.External) bool { return reflect.DeepEqual(p.current(ref), old) })
	for _, ref := range slices.SortedFunc(maps.Keys(before), policy.Ref.Compare) {
		if pod := p.current(ref); pod != nil {
			update.Put = append(update.Put, pod)
		} else {
			update.Delete = append(update.Delete, ref)
		}
	}
}

// current returns the copy of a Pod that counts, or nil. The slices' names decide, so that all nodes agree.
func (p *remotePods) current(ref policy.Ref) *policy.External {
	if len(p.copies[ref]) == 0 {
		return nil
	}
	return slices.MinFunc(p.copies[ref], func(a, b podCopy) int { return cmp.Compare(a.slice, b.slice) }).pod
}

// touch returns a Pod's reference, and notes in before what was last sent of it.
func (p *remotePods) touch(pod *policy.External, before map[policy.Ref]*policy.External) policy.Ref {
	ref := pod.Ref()
	if _, noted := before[ref]; !noted {
		before[ref] = p.current(ref)
	}
	return ref
}

// add takes in a slice. An unchanged Pod in it gives way to the one that was sent, so that it is in memory once.
func (p *remotePods) add(slice *podSlice, before map[policy.Ref]*policy.External) {
	p.slices[slice.name] = slice
	for i, pod := range slice.pods {
		ref := p.touch(pod, before)
		if reflect.DeepEqual(before[ref], pod) {
			slice.pods[i] = before[ref]
		}
		p.copies[ref] = append(p.copies[ref], podCopy{slice.name, slice.pods[i]})
	}
}

func (p *remotePods) remove(name string, before map[policy.Ref]*policy.External) {
	slice := p.slices[name]
	if slice == nil {
		return
	}
	delete(p.slices, name)
	for _, pod := range slice.pods {
		ref := p.touch(pod, before)
		if p.copies[ref] = slices.DeleteFunc(p.copies[ref], func(c podCopy) bool { return c.slice == name }); len(p.copies[ref]) == 0 {
			delete(p.copies, ref)
		}
	}
}
