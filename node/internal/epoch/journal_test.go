//go:build linux

package epoch

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/labels"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// disk is what outlives an agent, and the edits since they were last looked at.
type disk struct {
	*testing.T
	inForce InForce
	edits   []string
}

func (d *disk) keep(edits []*nodev1.Edit, update InForce) {
	maps.Copy(d.inForce, update)
	maps.DeleteFunc(d.inForce, func(_ string, o *nodev1.Object) bool { return o == nil })
	for _, e := range edits {
		if c := e.GetChange(); c != nil {
			d.edits = append(d.edits, fmt.Sprintf("%s (%s) objects=%t missed=%t", c.GetObject(), c.GetDetail(), e.GetBefore() != nil || e.GetAfter() != nil, e.GetMissed()))
		}
	}
}

func (d *disk) start(mode bpf.Mode, objects ...policy.Object) *Journal {
	j, m := NewJournal("n1", d.keep), policy.NewModel(objects...)
	j.noteMode(bpf.Mode{}, mode, 1)
	j.Start(time.Now(), 1, m, m.Pods)
	return j
}

func (d *disk) resume(j *Journal) *Journal {
	j.Resume(d.Context(), func(context.Context) (InForce, error) { return maps.Clone(d.inForce), nil })
	return j
}

func (d *disk) gained(want ...string) {
	d.Helper()
	if !slices.Equal(d.edits, want) {
		d.Errorf("got  %q\nwant %q", d.edits, want)
	}
	d.edits = nil
}

func lock(name string, rules ...string) *policy.NetworkPolicy {
	p := &policy.NetworkPolicy{Namespace: "shop", Name: name, Selector: labels.Everything()}
	p.Rules[policy.Ingress].Stated = true
	for _, text := range rules {
		p.Rules[policy.Ingress].List = append(p.Rules[policy.Ingress].List, policy.Rule{Text: text})
	}
	return p
}

func labelled(name policy.PodName, node, app string) *policy.Pod {
	return &policy.Pod{Name: name, Node: node, Labels: labels.Set{"app": app}}
}

func edited(before, after policy.Object) Edit { return Edit{Before: before, After: after}.named() }

func TestOnlyWhatChangedWhileNoAgentRanIsMissed(t *testing.T) {
	d, enforcing := &disk{T: t, inForce: InForce{}}, bpf.Mode{}
	j := d.resume(d.start(enforcing, lock("a", "{1}"), lock("b"), labelled("shop/db", "n1", "db"), labelled("shop/job", "n1", "job")))
	d.gained()
	j.Note(time.Now(), 2, []Edit{edited(lock("a", "{1}"), lock("a", "{2}"))}, nil)
	d.gained("NetworkPolicy/shop/a (ingress: -{1} +{2}) objects=true missed=false")

	d.resume(d.start(enforcing, lock("a", "{2}"), lock("b"), labelled("shop/db", "n1", "db"), labelled("shop/new", "n1", "job")))
	d.gained()

	// An edit comes before the store has answered.
	j = d.start(bpf.Mode{Audit: 1, Began: 5}, lock("a", "{3}"), lock("c"), labelled("shop/db", "n1", "x"))
	j.Note(time.Now(), 2, []Edit{edited(lock("a", "{3}"), lock("a", "{4}"))}, nil)
	d.resume(j)
	d.gained("NetworkPolicy/shop/a (ingress: -{3} +{4}) objects=true missed=false",
		"NetworkPolicy/shop/a (ingress: -{2} +{3}) objects=true missed=true",
		"NetworkPolicy/shop/b (podSelector: {}; ingress: []) objects=true missed=true",
		"NetworkPolicy/shop/c (podSelector: {}; ingress: []) objects=true missed=true",
		"Pod/shop/db (label app: db → x) objects=true missed=true",
		"mode (juneau-node mode audit) objects=true missed=false")
	j = d.resume(d.start(bpf.Mode{Audit: 1, Began: 5}, lock("a", "{4}"), lock("c")))
	d.gained()

	// The store starts anew, and then hears only of one object.
	clear(d.inForce)
	j.Note(time.Now(), 2, []Edit{edited(lock("a", "{4}"), lock("a"))}, nil)
	d.edits = nil
	d.resume(d.start(enforcing, lock("a"), lock("c")))
	d.gained()
}

func TestJournalKeepsPolicyWholeAndChurnBrief(t *testing.T) {
	d := &disk{T: t, inForce: InForce{}}
	j := d.resume(d.start(bpf.Mode{}))
	started, peer := edited(nil, labelled("shop/new", "n1", "a")), edited(labelled("shop/peer", "n2", "a"), labelled("shop/peer", "n2", "b"))
	j.Note(time.Now(), 2, []Edit{
		edited(lock("a"), lock("a", "{1}", "{2}", "{3}", "{4}", "{5}")),
		edited(lock("b", "{1}"), nil),
		edited(&policy.Namespace{Name: "ci"}, &policy.Namespace{Name: "ci", Labels: labels.Set{"team": "dev"}}),
		edited(labelled("shop/stranger", "n2", "a"), labelled("shop/stranger", "n2", "b")),
		edited(nil, &policy.Node{Name: "n3"}),
		started, peer,
	}, []Edit{started, peer})
	d.gained("NetworkPolicy/shop/a (ingress: +{1} +{2} +{3} +{4} +{5}) objects=true missed=false",
		"NetworkPolicy/shop/b (podSelector: {}; ingress: -{1}) objects=true missed=false",
		"Namespace/ci (label team: none → dev) objects=true missed=false",
		"Pod/shop/new () objects=false missed=false",
		"Pod/shop/peer (label app: a → b) objects=true missed=false")

	j.noteMode(bpf.Mode{}, bpf.Mode{Began: 5, Ended: 9}, 4)
	d.gained("mode (juneau-node mode audit) objects=true missed=false", "mode (juneau-node mode enforce) objects=true missed=false")
}

func TestEditFromAFileOfAnyNameCanBeStored(t *testing.T) {
	edit := Edit{After: &policy.Vpc{Name: "main"}, Manager: "caf\xe9.yaml"}.named()
	if _, err := proto.Marshal(edit.message()); err != nil {
		t.Error(err)
	}
}

func TestJournalKeepsOnlyTheMachinesThatMatter(t *testing.T) {
	machine := func(name, app string) *policy.External {
		return &policy.External{Namespace: "dc", Name: name, Addresses: []netip.Addr{netip.MustParseAddr("10.9.0.9")}, Labels: labels.Set{"app": app}}
	}
	remote := func(team string) *policy.External {
		return &policy.External{Namespace: "shop", Name: "web", Remote: &policy.Namespace{Labels: labels.Set{v1alpha1.LabelCluster: "east", "team": team}}}
	}
	d := &disk{T: t, inForce: InForce{}}
	j := d.resume(d.start(bpf.Mode{}, machine("old", "a"), &policy.RemoteCluster{Name: "east"}))
	causes := []Edit{edited(machine("vm", "a"), machine("vm", "b")), edited(machine("old", "a"), nil), edited(remote("a"), remote("b")), edited(remote("b"), nil)}
	j.Note(time.Now(), 2, append(causes, edited(nil, machine("idle", "c")), edited(&policy.AccessPolicy{Name: "db"}, &policy.AccessPolicy{Name: "db", Isolates: true})), causes)
	d.gained("AccessControlPolicy/db (isolate: false → true) objects=true missed=false",
		"ExternalWorkload/dc/vm (label app: a → b) objects=true missed=false",
		"ExternalWorkload/dc/old (addresses: 10.9.0.9; labels: app=a) objects=true missed=false",
		"RemotePod/east/shop/web (namespace label team: a → b) objects=true missed=false",
		"RemotePod/east/shop/web () objects=false missed=false")

	d.resume(d.start(bpf.Mode{}, &policy.AccessPolicy{Name: "db", Isolates: true}, &policy.RemoteCluster{Name: "east", Synced: time.Now()}))
	d.gained()
}
