package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/sets"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/explain/reach"
	"github.com/juneau-top/juneau-top/internal/policy"
)

const (
	// lookEvery is how often a trace looks up its ends again. It rests idleFactor times as
	// long as a lookup took, if that is longer, so that a large answer does not keep an agent busy.
	lookEvery  = 200 * time.Millisecond
	idleFactor = 5
	// goneFor is how long a trace remembers a member that has ended.
	goneFor = time.Minute
)

// Knowledge says how current a trace's idea of its ends is.
type Knowledge struct {
	// Checked is when the latest lookup that succeeded began.
	Checked time.Time
	// Changed is when a lookup last found that Pods had come or gone.
	Changed time.Time
}

// tracker keeps a trace armed for what its selector names, while Pods come and go.
type tracker struct {
	cluster *Cluster
	updates chan Update
	// current is what the nodes' subscriptions select by.
	current   atomic.Pointer[Selector]
	knowledge atomic.Pointer[Knowledge]

	// armed holds the function that disarms each node, and waits until that is done.
	armed map[*node]func()
	// refused counts the nodes that have Failed. passed has those of which the reader has been told, armed or not.
	refused   atomic.Int32
	passed    map[string]bool
	followers sync.WaitGroup
}

// track arms the nodes, and follows the selector until ctx ends or all of them have refused.
func (c *Cluster) track(ctx context.Context, nodes []*node, s Selector) *Stream {
	t := &tracker{cluster: c, updates: make(chan Update, streamBuffer), armed: map[*node]func(){}, passed: map[string]bool{}}
	t.current.Store(&s)
	hosts, _ := s.hosts()
	for _, host := range append(hosts, c.Nodes()...) {
		t.passed[host] = true
	}
	t.knowledge.Store(&Knowledge{})
	for _, n := range nodes {
		t.arm(ctx, n)
	}
	go func() {
		defer close(t.updates)
		defer t.followers.Wait()
		for rest := lookEvery; int(t.refused.Load()) < len(t.armed); {
			select {
			case <-ctx.Done():
				return
			case <-time.After(rest):
			}
			began := time.Now()
			t.look(ctx, began)
			rest = min(max(lookEvery, idleFactor*time.Since(began)), listTimeout)
		}
	}()
	stream := &Stream{Nodes: names(nodes), Updates: t.updates}
	if s.wide() {
		stream.Knowledge = func() Knowledge { return *t.knowledge.Load() }
	}
	return stream
}

// arm starts a node's part of the trace, in place of the one that it has.
func (t *tracker) arm(ctx context.Context, n *node) {
	if disarm := t.armed[n]; disarm != nil {
		disarm()
	}
	ctx, cancel := context.WithCancel(ctx)
	f, done := &follower{node: n, subscription: &traceSubscription{current: &t.current}, updates: t.updates, next: Armed}, make(chan struct{})
	var refused bool
	t.followers.Go(func() {
		defer close(done)
		defer cancel()
		f.run(ctx)
		if refused = ctx.Err() == nil && !n.left.Load(); refused {
			t.refused.Add(1)
		}
	})
	t.armed[n] = func() {
		cancel()
		if <-done; refused {
			t.refused.Add(-1)
		}
	}
}

// look looks up the ends once, and acts on what has changed. If no node answers, Checked falls behind.
func (t *tracker) look(ctx context.Context, began time.Time) {
	t.cluster = t.cluster.Current()
	before, known := *t.current.Load(), *t.knowledge.Load()
	s, err := t.cluster.refresh(ctx, before)
	if err != nil {
		return
	}
	news := s.newsSince(before)
	if len(news) > 0 {
		known.Changed = time.Now()
		t.knowledge.Store(new(known))
	}
	nodes, unreached := t.toArm(s, !proto.Equal(s.request(), before.request()))
	if len(news)+len(unreached) > 0 || !s.sameMembers(before) {
		// The reader must have the selector before any event that only this one admits.
		select {
		case t.updates <- Update{Time: time.Now(), Selector: &s, News: append(news, unreached...)}:
		case <-ctx.Done():
		}
	}
	t.current.Store(&s)
	for _, n := range nodes {
		t.arm(ctx, n)
	}
	known.Checked = began
	t.knowledge.Store(&known)
}

// toArm returns the nodes that a selector newly involves, and with again those that are armed.
// It says, once for each, which nodes it has to leave out.
func (t *tracker) toArm(s Selector, again bool) (nodes []*node, unreached []string) {
	c := t.cluster
	armed := slices.DeleteFunc(slices.Collect(maps.Keys(t.armed)), func(n *node) bool { return n.left.Load() })
	if again {
		nodes = armed
	}
	hosts, only := s.hosts()
	if !only {
		hosts = append(hosts, slices.DeleteFunc(c.Nodes(), func(name string) bool { return slices.Contains(hosts, name) })...)
	}
	count, watched := len(armed), sets.New(names(armed)...)
	for _, host := range hosts {
		if watched.Has(host) || t.passed[host] && c.limit > 0 && count >= c.limit {
			continue
		}
		found := named(c.known, []string{host})
		switch {
		case len(found) > 0 && (c.limit == 0 || count < c.limit):
			nodes, count = append(nodes, found[0]), count+1
		case t.passed[host]:
		case len(found) > 0:
			t.passed[host], unreached = true, append(unreached, fmt.Sprintf("%s is not traced: --max-nodes allows %d", host, c.limit))
		default:
			t.passed[host], unreached = true, append(unreached, host+" is not traced: it is not part of the target")
		}
	}
	return nodes, unreached
}

// refresh returns a resolved selector with what its ends stand for now.
func (c *Cluster) refresh(ctx context.Context, before Selector) (s Selector, err error) {
	s = before
	for _, e := range s.sides() {
		if g := *e.group; g != nil && g.Name.Kind != policy.KindNode && !g.External() {
			model, err := c.objectsIn(ctx, g.Name.Namespaces())
			if err != nil {
				return s, err
			}
			ends, err := g.Name.Ends(model)
			if err != nil {
				return s, err
			}
			*e.group = newGroup(model, reach.Named{Name: g.Name, Ends: ends})
		}
	}
	if s.ToService != nil {
		if s.ToService, err = c.refreshService(ctx, s.ToService); err != nil {
			return s, err
		}
	}

	// A Pod that has left a group may only have changed its labels, so each is asked for by name.
	members, doubtful := s.members(), []string(nil)
	s.gone = maps.Clone(s.gone)
	maps.DeleteFunc(s.gone, func(name string, at time.Time) bool { return members[name] != nil || time.Since(at) > goneFor })
	for name := range before.members() {
		if members[name] == nil {
			doubtful = append(doubtful, name)
		}
	}
	for _, e := range s.sides() {
		if e.followsPod() {
			doubtful = append(doubtful, (*e.pod).GetName())
		}
	}
	if len(doubtful) > 0 {
		pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Names: doubtful})
		if err != nil {
			return s, err
		}
		s.recheck(doubtful, pods)
	}
	s.complete()
	return s, nil
}

// recheck notes which of the named Pods are gone, given those that exist, and takes the ends' new addresses.
func (s *Selector) recheck(names []string, pods []*nodev1.Pod) {
	if s.gone == nil {
		s.gone = map[string]time.Time{}
	}
	for _, name := range names {
		s.gone[name] = time.Now()
	}
	for _, pod := range pods {
		if len(pod.GetAddress()) == 0 {
			continue
		}
		delete(s.gone, pod.GetName())
		for _, e := range s.sides() {
			if e.followsPod() && (*e.pod).GetName() == pod.GetName() {
				*e.pod = pod
			}
		}
	}
}

// Gone reports whether a Pod that the trace followed has ended.
func (s Selector) Gone(pod string) bool { return !s.gone[pod].IsZero() }

// members returns, by name, the Pods of the groups and those behind the Service.
func (s Selector) members() map[string]*nodev1.Pod {
	members := map[string]*nodev1.Pod{}
	for _, pod := range slices.Concat(s.FromGroup.pods(), s.ToGroup.pods(), s.ToService.pods(ServicePort.All)) {
		members[pod.GetName()] = pod
	}
	return members
}

// sameMembers reports whether a reader of the trace could not tell two states of a selector apart.
func (s Selector) sameMembers(o Selector) bool {
	sameMember := func(a, b member) bool { return a.ready == b.ready && proto.Equal(a.pod, b.pod) }
	return s.Flow == o.Flow && s.leased() == o.leased() && len(s.gone) == len(o.gone) && s.ToService.equal(o.ToService) &&
		slices.EqualFunc(s.FromGroup.sorted(), o.FromGroup.sorted(), sameMember) && slices.EqualFunc(s.ToGroup.sorted(), o.ToGroup.sorted(), sameMember)
}

// newsSince has a line for each Pod that has come or gone.
func (s Selector) newsSince(before Selector) (news []string) {
	compare := func(whole string, was, is []*nodev1.Pod) {
		lacks := func(pods []*nodev1.Pod) func(*nodev1.Pod) bool {
			names := make(map[string]bool, len(pods))
			for _, pod := range pods {
				names[pod.GetName()] = true
			}
			return func(pod *nodev1.Pod) bool { return !names[pod.GetName()] }
		}
		isNew, hasLeft := lacks(was), lacks(is)
		for _, pod := range is {
			if isNew(pod) {
				news = append(news, strings.TrimSuffix(pod.GetName()+" joined "+whole+" on "+pod.GetNode(), " on "))
			}
		}
		for _, pod := range was {
			if hasLeft(pod) {
				news = append(news, pod.GetName()+" left "+whole)
			}
		}
	}
	all := func(g *Group) (pods []*nodev1.Pod) {
		for _, m := range g.sorted() {
			pods = append(pods, m.pod)
		}
		return pods
	}
	earlier := before.sides()
	for i, e := range s.sides() {
		was := earlier[i]
		switch name := (*e.pod).GetName(); {
		case *e.group != nil:
			compare((*e.group).Name.String(), all(*was.group), all(*e.group))
		case !e.followsPod():
		case s.Gone(name) && !before.Gone(name):
			news = append(news, GoneSentence(name))
		case !s.Gone(name) && (before.Gone(name) || e.Addr != was.Addr):
			news = append(news, fmt.Sprintf("%s is back, at %s on %s", name, e.Addr, (*e.pod).GetNode()))
		}
	}
	ready := func(p ServicePort) []Backend { return p.Backends }
	compare(s.Destination(), before.ToService.pods(ready), s.ToService.pods(ready))
	return slices.Compact(news)
}

// checkAlive returns an error if a Pod has ended. The objects keep a Pod for a while after its
// network is torn down, so of one that is being deleted its node is asked too.
func (c *Cluster) checkAlive(ctx context.Context, pod *nodev1.Pod) error {
	name := pod.GetName()
	pods, err := c.listPods(ctx, &nodev1.ListPodsRequest{Names: []string{name}})
	switch {
	case err != nil:
		return err
	case len(pods) == 0 || len(pods[0].GetAddress()) == 0:
		return goneError(name)
	case PodEnd(pods[0]).Addr != PodEnd(pod).Addr:
		return errors.New(name + " has just been replaced by a Pod of the same name: probe again")
	case !pods[0].GetTerminating():
		return nil
	}
	status, _ := askAny(ctx, named(c.Current().all, []string{cmp.Or(pods[0].GetNode(), pod.GetNode())}), callTimeout, func(ctx context.Context, s session) (*nodev1.StatusResponse, error) {
		return s.Status(ctx, &nodev1.StatusRequest{})
	}) // A node that does not answer leaves it to the probe to tell.
	if status != nil && !slices.ContainsFunc(status.GetEndpoints(), func(e *nodev1.Endpoint) bool { return e.GetPod() == name && e.GetId() != 0 }) {
		return goneError(name)
	}
	return nil
}
