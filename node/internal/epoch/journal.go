//go:build linux

package epoch

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
)

const (
	// wholeMark is written only together with every object in force. A store that has lost
	// its objects since has lost this too, so those that it lacks are not taken for new ones.
	wholeMark = "whole"
	// rereadAfter is the wait before a store that failed is asked again.
	rereadAfter = 10 * time.Second
)

// InForce holds objects by their Kind/namespace/name. In an update, nil removes one.
type InForce = map[string]*nodev1.Object

// Journal turns what a node puts into force into the edits of its history. It is
// safe for concurrent use, and a nil Journal notes nothing.
type Journal struct {
	node string
	keep func([]*nodev1.Edit, InForce)

	mu sync.Mutex
	// first is what the agent started with, until Resume has compared it. Closing started publishes it.
	first   *start
	started chan struct{}
	// withheld holds the updates since the start, which would spoil that comparison. It is nil afterwards.
	withheld InForce
	mode     bpf.Mode
}

// start is the first round of an agent.
type start struct {
	time    int64
	epoch   uint32
	objects []policy.Object
	mode    bpf.Mode
}

// NewJournal returns the Journal of a node. It gives keep the edits, and the updates of the
// objects in force that are to be written with them. keep must not block.
func NewJournal(node string, keep func([]*nodev1.Edit, InForce)) *Journal {
	return &Journal{node: node, keep: keep, started: make(chan struct{})}
}

// Start notes the first epoch of an agent, and the objects that it has put into force.
// Of the Pods, it looks only at the node's own.
func (j *Journal) Start(at time.Time, epoch uint32, m *policy.Model, local map[policy.PodName]*policy.Pod) {
	if j == nil {
		return
	}
	objects := m.PolicyObjects()
	for _, pod := range local {
		objects = append(objects, pod)
	}
	objects = slices.DeleteFunc(objects, func(o policy.Object) bool { return !j.follows(o) })

	j.mu.Lock()
	defer j.mu.Unlock()
	j.first, j.withheld = &start{at.UnixNano(), epoch, objects, j.mode}, InForce{}
	close(j.started)
	j.keep([]*nodev1.Edit{{Time: at.UnixNano(), Epoch: epoch, Cause: nodev1.Cause_CAUSE_START}}, nil)
}

// follows reports whether an object is compared with what the agent before had in force.
func (j *Journal) follows(object policy.Object) bool {
	switch o := object.(type) {
	case *policy.Pod:
		return o.Node == j.node
	case *policy.Node:
		return o.Name == j.node
	case *policy.Service, *policy.EndpointSlice, *policy.External, *policy.RemoteCluster, nil:
		return false
	}
	return true
}

// Note takes all edits of a round that began at a time, and among them the causes of its epoch, if it started one.
// It keeps each edit of policy or of labels in full. Of the rest it keeps a few causes, and only a machine's with its objects.
func (j *Journal) Note(at time.Time, epoch uint32, all, causes []Edit) {
	if j == nil {
		return
	}
	var edits []*nodev1.Edit
	update := InForce{}
	for _, e := range all {
		switch {
		case j.follows(e.After):
			update[e.Ref.String()] = wire.Encode(e.After)
		case j.follows(e.Before):
			update[e.Ref.String()] = nil
		}
		if j.inFull(e) {
			edits = append(edits, e.message())
		}
	}
	room := maxChanges
	for _, e := range causes {
		switch {
		case j.inFull(e):
		case e.relabels() || e.relabelsNode():
			edits = append(edits, e.message())
		case room > 0 && e.Ref.Kind == policy.KindExternalWorkload:
			edits, room = append(edits, e.message()), room-1
		case room > 0:
			edits, room = append(edits, &nodev1.Edit{Cause: nodev1.Cause_CAUSE_PODS, Change: e.change()}), room-1
		}
	}
	for _, edit := range edits {
		edit.Time, edit.Epoch = at.UnixNano(), epoch
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pass(edits, update)
}

// inFull reports whether an edit is kept even if it starts no epoch: it may decide for a Pod that is yet to come.
func (j *Journal) inFull(e Edit) bool {
	return len(e.scopeDiff()) > 0 || j.follows(cmp.Or(e.After, e.Before)) && (!e.isChurn() || e.Ref.Kind == policy.KindNamespace || e.relabels())
}

func (j *Journal) pass(edits []*nodev1.Edit, update InForce) {
	if j.withheld != nil {
		maps.Copy(j.withheld, update)
		update = nil
	}
	if len(edits)+len(update) > 0 {
		j.keep(edits, update)
	}
}

// noteMode takes the switches between two readings of the mode. They have their own times, since the agent may notice them late.
func (j *Journal) noteMode(was, is bpf.Mode, epoch uint32) {
	if j == nil || was == is {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.mode = is
	select {
	case <-j.started:
	default:
		return
	}
	var edits []*nodev1.Edit
	if is.Began != was.Began {
		edits = append(edits, modeEdit(true, is.Began, epoch))
	}
	if is.Audit == 0 {
		edits = append(edits, modeEdit(false, is.Ended, epoch))
	}
	j.pass(edits, InForce{modeName: {Name: modeName, Audit: is.Audit != 0}})
}

// Resume waits for the start, and keeps as missed edits how its objects differ from the stored ones.
// It asks until stored answers or ctx ends.
func (j *Journal) Resume(ctx context.Context, stored func(context.Context) (InForce, error)) {
	select {
	case <-ctx.Done():
		return
	case <-j.started:
	}
	before, err := stored(ctx)
	for ; err != nil; before, err = stored(ctx) {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rereadAfter):
		}
	}
	edits, update := j.missed(before)

	j.mu.Lock()
	defer j.mu.Unlock()
	maps.Copy(update, j.withheld)
	j.first, j.withheld = nil, nil
	j.pass(edits, update)
}

// missed returns the edits that lead from the stored objects to those of the start, and the update that does.
func (j *Journal) missed(stored InForce) (edits []*nodev1.Edit, update InForce) {
	first, audit := j.first, j.first.mode.Audit != 0
	update = InForce{wholeMark: {Name: wholeMark}, modeName: {Name: modeName, Audit: audit}}
	for _, object := range first.objects {
		update[object.Ref().String()] = wire.Encode(object)
	}
	for name := range stored {
		if update[name] == nil {
			update[name] = nil
		}
	}
	maps.DeleteFunc(update, func(name string, o *nodev1.Object) bool { return proto.Equal(o, stored[name]) })
	if stored[wholeMark] == nil {
		return nil, update
	}
	for _, name := range slices.Sorted(maps.Keys(update)) {
		e := Edit{Before: wire.Decode(stored[name]), After: wire.Decode(update[name])}
		if !j.inFull(e.named()) {
			continue
		}
		edit := e.named().message()
		edit.Time, edit.Epoch, edit.Missed = first.time, first.epoch, true
		edits = append(edits, edit)
	}
	if update[modeName] != nil {
		// A reboot ends audit mode too, and leaves no time.
		edit := modeEdit(audit, cmp.Or(max(first.mode.Began, first.mode.Ended), uint64(first.time)), first.epoch)
		edit.Missed = edit.Time == first.time
		edits = append(edits, edit)
	}
	return edits, update
}

// named fills in the edit's Ref from its objects.
func (e Edit) named() Edit {
	if object := cmp.Or(e.After, e.Before); object != nil {
		e.Ref = object.Ref()
	}
	return e
}

// relabels reports whether the edit gives a Namespace or an External other labels, or a Pod other labels or groups.
func (e Edit) relabels() bool {
	if e.Before == nil || e.After == nil {
		return false
	}
	if was, ok := e.Before.(*policy.External); ok {
		is := e.After.(*policy.External)
		return !maps.Equal(was.Labels, is.Labels) || !maps.Equal(remoteLabels(was), remoteLabels(is))
	}
	was, is := versions[policy.Pod](e)
	return e.Ref.Kind == policy.KindNamespace || was.UID == is.UID && (!maps.Equal(was.Labels, is.Labels) || !slices.Equal(was.Groups, is.Groups))
}

// relabelsNode reports whether the edit gives a Node other labels. Those change often, so
// they are kept only where they start an epoch.
func (e Edit) relabelsNode() bool {
	was, is := versions[policy.Node](e)
	return e.Before != nil && e.After != nil && !maps.Equal(was.Labels, is.Labels)
}

// message returns the edit with its objects and its whole diff.
func (e Edit) message() *nodev1.Edit {
	m := &nodev1.Edit{Cause: nodev1.Cause_CAUSE_PODS, Change: e.change()}
	// A Namespace's labels are set on purpose, and decide for all of its Pods.
	if !e.isChurn() || e.Ref.Kind == policy.KindNamespace && e.relabels() {
		m.Cause = nodev1.Cause_CAUSE_POLICY
	}
	var diff []string
	switch {
	case e.Before == nil:
		m.After, diff = wire.Encode(e.After), contents(e.After, "+")
	case e.After == nil:
		m.Before, diff = wire.Encode(e.Before), contents(e.Before, "-")
	default:
		m.Before, m.After, diff = wire.Encode(e.Before), wire.Encode(e.After), differences(e.Before, e.After, slices.Clone)
	}
	m.Change.Detail = strings.Join(diff, "; ")
	return m
}
