// Package history is the past of a node: the records that its agent writes, and the answer
// that is made of them. The node's store, ClickHouse and files all select records and leave the
// rest to an [Answer], so a question gets the same rows from each.
package history

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	nodev1 "github.com/juneau-top/juneau-top/api/node/v1"
)

// Record is one row of history. Exactly one of its pointers is set.
type Record struct {
	// Sequence is given by the node's store, and grows with each record. One that has it never changes.
	Sequence uint64
	// Time is in Unix nanoseconds. For a flow it is the start of its minute, and for a span its beginning.
	Time int64

	Event *nodev1.Event
	Flow  *nodev1.Flow
	Edit  *nodev1.Edit
	// Object is a Pod that events or flows name, or its Namespace, as it was then.
	// It is written when it changes, and again in each [ObjectPeriod] in which it is named.
	Object *nodev1.Object
	Span   *Span
}

// BatchBytes is the [Record.Size] at which a list of records that is read at once ends. An edit
// holds its policy twice and may take a megabyte, so their number does not bound memory.
const BatchBytes = 2 << 20

// Size returns the bytes of the record's message when it is encoded. A span counts as none.
func (r *Record) Size() int {
	return proto.Size(r.Event) + proto.Size(r.Flow) + proto.Size(r.Edit) + proto.Size(r.Object)
}

// Span says that the agent was recording from its record's time on. It is at most [MaxSpan] long.
type Span struct {
	Until int64
	// Gaps says what it lost all the same. One may begin before the span, if nothing could be written then.
	Gaps []*nodev1.Gap
}

// Owner returns the workload of the node's own Pod that an event or a flow is about, or else
// that Pod. Room is shared out by owner. Other records have none.
func (r *Record) Owner() string {
	switch {
	case r.Event != nil:
		src, dst := cmp.Or(r.Event.GetSrcWorkload(), r.Event.GetSrcPod()), cmp.Or(r.Event.GetDstWorkload(), r.Event.GetDstPod())
		if r.Event.GetHook() == nodev1.Hook_HOOK_POD_INGRESS {
			return cmp.Or(dst, src)
		}
		return cmp.Or(src, dst)
	case r.Flow.GetRole() == nodev1.FlowRole_FLOW_ROLE_SERVER:
		return cmp.Or(r.Flow.GetDst().GetWorkload(), r.Flow.GetDst().GetPod())
	}
	return cmp.Or(r.Flow.GetSrc().GetWorkload(), r.Flow.GetSrc().GetPod())
}
