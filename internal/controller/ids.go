package controller

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/juneau-top/juneau-top/api/v1alpha1"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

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
