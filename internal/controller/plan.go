package controller

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// change is the status that one revision of an object should have.
type change struct {
	*record
	verdict
	// newID or newAllocation is set if the change allocates.
	newID         policy.VpcID
	newAllocation install.Allocation
}

func (c change) allocates() bool { return c.newID != 0 || c.newAllocation.Address.IsValid() }

func (c change) condition() metav1.Condition {
	condition := metav1.Condition{
		Type: v1alpha1.ConditionReady, Status: metav1.ConditionFalse,
		Reason: string(c.reason), Message: c.message, ObservedGeneration: c.Generation,
	}
	if c.kind == policy.KindPod {
		condition.Type, condition.ObservedGeneration = v1alpha1.ConditionAddress, 0
	}
	if c.ok() {
		condition.Status = metav1.ConditionTrue
	}
	return condition
}

func (c change) done() bool {
	want := c.condition()
	have := meta.FindStatusCondition(c.conditions, want.Type)
	if have == nil {
		return c.verdict == verdict{}
	}
	want.LastTransitionTime = have.LastTransitionTime
	return !c.allocates() && want == *have
}

// planner decides the status of Vpcs and Pods for one term. Allocations are stored
// only in the objects, so two things could give one out twice: a write of this
// term that the view does not show yet, and a late write of an earlier term. Both
// name a revision, so neither can land once the view shows a later one.
type planner struct {
	holder string
	// promised holds the allocations that were planned on a revision still in view.
	promised map[revision]change
	// inherited holds the revisions still in view that waited when the term began.
	inherited map[revision]bool
}

// newPlanner takes a view that was read after the term began.
func newPlanner(holder string, first *view) *planner {
	p := &planner{holder: holder, promised: map[revision]change{}, inherited: map[revision]bool{}}
	for _, r := range first.byRef {
		if r.waiting() {
			p.inherited[r.revision()] = true
		}
	}
	return p
}

// plan returns what is to be written. It repeats a change until the view shows it.
func (p *planner) plan(v *view) []change {
	current := make(map[revision]bool, len(v.byRef))
	for _, r := range v.byRef {
		current[r.revision()] = true
	}
	maps.DeleteFunc(p.promised, func(at revision, _ change) bool { return !current[at] })
	maps.DeleteFunc(p.inherited, func(at revision, _ bool) bool { return !current[at] })

	var changes []change
	if len(p.inherited) == 0 {
		changes = append(p.planVpcs(v), p.planPods(v)...)
	}
	for _, r := range v.byRef {
		if p.inherited[r.revision()] {
			// Any write makes a new revision, and no other term has this message.
			changes = append(changes, change{record: r, verdict: verdictf(v1alpha1.ReasonAllocating, "controller %s is taking over", p.holder)})
		}
	}
	for _, c := range changes {
		if c.allocates() {
			p.promised[c.revision()] = c
		}
	}
	return slices.DeleteFunc(changes, change.done)
}

func (p *planner) planVpcs(v *view) []change {
	var changes []change
	var waiting []*record
	owners := map[policy.VpcID]*record{}
	for _, vpc := range v.byKind[policy.KindVpc] {
		promise, promised := p.promised[vpc.revision()]
		switch older := owners[vpc.id]; {
		case promised:
			owners[promise.newID] = vpc
			changes = append(changes, promise)
		case vpc.id == 0:
			waiting = append(waiting, vpc)
		case older != nil:
			// Someone else wrote the status, as a restore from a backup does.
			changes = append(changes, change{record: vpc, verdict: verdictf(v1alpha1.ReasonDuplicateID,
				"id %d is also that of Vpc %s: delete this Vpc and create it again", vpc.id, older.Name)})
		default:
			owners[vpc.id] = vpc
			changes = append(changes, change{record: vpc, verdict: valid()})
		}
	}
	for _, vpc := range waiting {
		id := freeID(vpc.Name, owners)
		owners[id] = vpc
		changes = append(changes, change{record: vpc, verdict: valid(), newID: id})
	}
	return changes
}

// freeID starts from the id that the Vpc would have in files. So a new Vpc does
// not inherit the id of one just deleted, which a slow node may still use.
func freeID(name string, owners map[policy.VpcID]*record) policy.VpcID {
	vpc, _ := convert.Vpc(&v1alpha1.Vpc{ObjectMeta: metav1.ObjectMeta{Name: name}})
	id := vpc.ID
	for name != policy.DefaultVpc && owners[id] != nil {
		if id++; id > policy.MaxVpcID {
			id = policy.DefaultVpcID + 1
		}
	}
	return id
}
