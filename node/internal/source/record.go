package source

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/juneau-top/juneau-top/internal/install"
	"github.com/juneau-top/juneau-top/internal/policy"
	"github.com/juneau-top/juneau-top/internal/policy/convert"
)

// record is all that is kept of an object from the API server. Its object is nil
// when there is nothing to send.
type record struct {
	ref policy.Ref
	held
	remarks
	// finished is set for a Pod that has just finished.
	finished *Life
}

// remarks is what there is to say about one object.
type remarks struct {
	// problems lack Where.
	problems []Problem
	// askedSubnet is the annotation of a local Pod that has its address from the
	// cluster's CNI. Whether that is wrong depends on the Subnet.
	askedSubnet string
	// localAllocation is that of a local overlay Pod, which its Subnet may no longer fit.
	localAllocation *install.Allocation
}

func recordOf(object policy.Object) *record { return &record{held: held{object: object}} }

// entry is a record while it waits for the rest of its list, which is when the agent takes the most memory.
// It is a [runtime.Object] so that a list can hold it, and never changes.
type entry interface {
	runtime.Object
	expand() record
}

// shrink returns the smallest entry for a record. Most need only a fifth of it.
func (r *record) shrink() entry {
	if r.object != nil && r.equal(remarks{}) {
		return r.held
	}
	return r
}

func (r *record) expand() record { return *r }
func (h held) expand() record    { return record{ref: h.object.Ref(), held: h} }

// GetObjectKind implements runtime.Object.
func (held) GetObjectKind() schema.ObjectKind { return schema.EmptyObjectKind }

// DeepCopyObject implements runtime.Object.
func (h held) DeepCopyObject() runtime.Object { return h }

// DeepCopyObject implements runtime.Object.
func (r *record) DeepCopyObject() runtime.Object { return r }

func (r *remarks) equal(other remarks) bool {
	return r.askedSubnet == other.askedSubnet && r.allocated() == other.allocated() && slices.Equal(r.problems, other.problems)
}

// allocated is zero without a localAllocation, which is a pointer because a list
// has a record for every Pod of the cluster.
func (r *remarks) allocated() install.Allocation {
	if r.localAllocation == nil {
		return install.Allocation{}
	}
	return *r.localAllocation
}

func (r *remarks) errorf(format string, args ...any) {
	r.problems = append(r.problems, Problem{Message: fmt.Sprintf(format, args...)})
}

func (r *remarks) warn(list ...convert.Remark) {
	for _, remark := range list {
		r.problems = append(r.problems, Problem{Message: remark.String(), Warning: true})
	}
}
