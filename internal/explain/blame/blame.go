// Package blame finds the edit that made a verdict. It takes the objects in force back to the
// time of the event, checks that they give its verdict, and undoes edits until they no longer do.
package blame

import (
	"cmp"
	"slices"
	"strings"
	"time"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
	"github.com/juneau-top/juneau-top/internal/event"
	"github.com/juneau-top/juneau-top/internal/explain/why"
	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/wire"
	"github.com/juneau-top/juneau-top/trace"
)

const (
	// skew is how far an edit's time may be from the moment at which a hook began to follow it.
	skew = time.Second
	// replacedWithin is how soon an object must return for its removal and return to count as one edit.
	replacedWithin = 10 * time.Second
)

// Evidence is what is known about an event.
type Evidence struct {
	// Now holds the objects in force, with at least the Pods of [why.Pods]. It is nil if they cannot be had.
	Now *policy.Model
	// Edits are those of the event's node up to now, oldest first.
	Edits []*nodev1.Edit
	// PeerEdits are those of the other Pod's node, which knows of every change to that Pod's labels.
	PeerEdits []*nodev1.Edit
	// Objects holds the event's Pods as history has them.
	Objects []*nodev1.Object
}

// Finding is what the evidence shows.
type Finding struct {
	// Then holds the objects as they were at the event. It is nil unless they give the event's verdict.
	Then *policy.Model
	// Causes made the verdict, newest first. There are several if it took them all, or if each closed another layer.
	Causes []*nodev1.Edit
	// Allowed is set if the flow got through before the Causes. If not, it was denied before the oldest edit.
	Allowed bool
	// Unchecked says why the edits could not be tried. Suspect is then the latest edit before the event of an
	// object that the event names, if there is one.
	Unchecked string
	Suspect   *nodev1.Edit
	// Assumed says what had to be taken as it is now, if anything.
	Assumed string
}

// Applies reports whether the rules denied an event's flow, so that an edit may be the cause.
// None is for the drop of a Pod that the node learned of only afterwards.
func Applies(e *nodev1.Event) bool {
	if e.GetCause() == nodev1.EventCause_EVENT_CAUSE_PEER_AWAITED && peerOf(e).Pod != "" {
		return false
	}
	return event.Denied(e) && why.Judged(e) && event.ReasonOf(e).ByRules() && event.MissingEntry(e) == ""
}

// Find looks for the edits that made the verdict of an event to which it [Applies].
func Find(e *nodev1.Event, known Evidence) Finding {
	edits := withPeer(e, known)
	unchecked := func(reason string) Finding { return Finding{Unchecked: reason, Suspect: suspect(e, edits)} }
	if known.Now == nil {
		return unchecked("the node's objects cannot be read")
	}
	for _, offset := range []time.Duration{0, -skew, skew} {
		n, _ := slices.BinarySearchFunc(edits, e.GetTime()+int64(offset)+1, func(edit *nodev1.Edit, t int64) int { return cmp.Compare(edit.GetTime(), t) })
		s, found := rewind(e, known, edits[:n], edits[n:])
		if !found && externalOf(e) != "" {
			return unchecked("history lacks the labels of one of the ends")
		} else if !found {
			return unchecked("history lacks the labels of one of the Pods")
		}
		denial := s.denial()
		if denial == nil {
			continue
		}
		f := Finding{Then: policy.NewModel(s.model.Objects()...)}
		if denial.Service != nil && !flow.Of(e).Query(policy.Egress).Translated() {
			f.Assumed = "the backends of " + policy.Describe(denial.Service.Ref())
		} else if denial.Rule != nil && slices.ContainsFunc(denial.Rule.Peers, func(p policy.Peer) bool { return p.Nodes != nil }) {
			f.Assumed = "the labels of the nodes"
		}
		if !f.walk(s, edits[:n]) {
			return unchecked("the node's agent did not record what its edits replaced")
		}
		return f
	}
	return unchecked("the recorded objects do not give this verdict")
}

// walk undoes edits from the newest on, and notes those that open a layer which denied the event.
// It reports false if it meets one that cannot be undone.
func (f *Finding) walk(s *scene, edits []*nodev1.Edit) bool {
	edits = slices.Clone(edits)
	for closed := s.closed(); len(edits) > 0; {
		// A round's edits come into force together, so no state between them ever judged a packet.
		first := len(edits) - 1
		for first > 0 && edits[first-1].GetTime() == edits[first].GetTime() {
			first--
		}
		if slices.ContainsFunc(edits[first:], s.cannotUndo) {
			return false
		}
		var steps []step
		steps, edits = stepsOf(edits[first:], edits[:first])
		for _, st := range steps {
			s.set(st.object(), st.before())
		}
		if open := closed &^ s.closed(); open != 0 {
			f.Causes = append(f.Causes, s.needed(steps, open)...)
			closed &^= open
		}
		// A layer that denied only in between has no part in the event.
		if closed == 0 {
			f.Allowed = s.closed() == 0
			break
		}
	}
	return true
}

// step is the edits of one object that count as one, oldest first.
type step []*nodev1.Edit

func (st step) object() string         { return st[0].GetChange().GetObject() }
func (st step) before() *nodev1.Object { return st[0].GetBefore() }
func (st step) after() *nodev1.Object  { return st[len(st)-1].GetAfter() }

// stepsOf groups a round's edits by object. To an object that was deleted and created
// again it adds the removal, which it takes out of the earlier edits.
func stepsOf(round, earlier []*nodev1.Edit) (steps []step, rest []*nodev1.Edit) {
	index := map[string]int{}
	for _, edit := range round {
		name := edit.GetChange().GetObject()
		if i, ok := index[name]; ok && hasObjects(edit) {
			steps[i] = append(steps[i], edit)
		} else if hasObjects(edit) {
			index[name], steps = len(steps), append(steps, step{edit})
		}
	}
	for i := len(earlier) - 1; i >= 0 && len(steps) > 0 && round[0].GetTime()-earlier[i].GetTime() < int64(replacedWithin); i-- {
		edit := earlier[i]
		if j, ok := index[edit.GetChange().GetObject()]; ok && steps[j].before() == nil && edit.GetBefore() != nil && edit.GetAfter() == nil {
			steps[j], earlier = slices.Insert(steps[j], 0, edit), slices.Delete(earlier, i, i+1)
		}
	}
	return steps, earlier
}

func hasObjects(edit *nodev1.Edit) bool { return edit.GetBefore() != nil || edit.GetAfter() != nil }

// needed returns the edits of the undone steps that keep the layers open only while they are undone.
func (s *scene) needed(steps []step, open layers) (edits []*nodev1.Edit) {
	for _, st := range steps {
		if s.set(st.object(), st.after()); s.closed()&open != 0 {
			s.set(st.object(), st.before())
			edits = append(edits, st...)
		}
	}
	for _, st := range steps {
		s.set(st.object(), st.before())
	}
	slices.Reverse(edits)
	return edits
}

// withPeer returns the node's edits, with those of the other Pod as that Pod's own node has them.
func withPeer(e *nodev1.Event, known Evidence) []*nodev1.Edit {
	ofPeer := func(edit *nodev1.Edit) bool {
		return edit.GetAfter().GetPod() != nil && edit.GetChange().GetObject() == peerOf(e).Pod.Ref().String()
	}
	peers := slices.DeleteFunc(slices.Clone(known.PeerEdits), func(edit *nodev1.Edit) bool { return !ofPeer(edit) })
	edits := slices.Clone(known.Edits)
	if len(peers) > 0 {
		edits = append(slices.DeleteFunc(edits, ofPeer), peers...)
	}
	slices.SortStableFunc(edits, func(a, b *nodev1.Edit) int { return cmp.Compare(a.GetTime(), b.GetTime()) })
	return edits
}

// PeerNode returns the node to ask for PeerEdits, or nothing.
func (known Evidence) PeerNode(e *nodev1.Event) string {
	if pods := known.versions(peerOf(e).Pod); len(pods) > 0 {
		return pods[0].Node
	}
	return ""
}

// versions returns a Pod as history has it, and then as it is now.
func (known Evidence) versions(name policy.PodName) (pods []*policy.Pod) {
	objects := wire.DecodeAll(known.Objects)
	if known.Now != nil {
		objects = append(objects, known.Now.Get(name.Ref()))
	}
	for _, object := range objects {
		if pod, ok := object.(*policy.Pod); ok && pod.Name == name {
			pods = append(pods, pod)
		}
	}
	return pods
}

// peerOf returns the other end from the Pod whose hook judged an event.
func peerOf(e *nodev1.Event) flow.End {
	dir, _ := flow.Side(e)
	_, peer := flow.Of(e).Ends(dir)
	return peer
}

// externalOf returns the text of the Ref of an event's External, or nothing.
func externalOf(e *nodev1.Event) string {
	if ref, ok := peerOf(e).External(); ok {
		return ref.String()
	}
	return ""
}

// suspect returns the latest edit before an event of an object that denied it, of its External, or of a
// NetworkPolicy that has gone from beside such a one or has left the Pod to the Baseline tier.
func suspect(e *nodev1.Event, edits []*nodev1.Edit) *nodev1.Edit {
	deciders := append(strings.Split(e.GetPolicy(), ","), externalOf(e))
	beside := policy.Ref{Kind: policy.KindNetworkPolicy, Namespace: flow.JudgedBy(e).Namespace()}.String()
	byOmission := strings.HasPrefix(e.GetPolicy(), beside) || strings.HasPrefix(e.GetPolicy(), string(policy.KindAccessControlPolicy)) ||
		trace.Reason(e.GetReason()) == trace.BaselineDrop
	for _, edit := range slices.Backward(edits) {
		name, removed := edit.GetChange().GetObject(), edit.GetChange().GetOperation() == nodev1.Operation_OPERATION_REMOVED
		if edit.GetTime() <= e.GetTime() && name != "" &&
			(slices.Contains(deciders, name) || removed && strings.HasPrefix(name, beside) && byOmission) {
			return edit
		}
	}
	return nil
}
