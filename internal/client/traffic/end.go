package traffic

import (
	"cmp"
	"strings"

	"github.com/juneau-top/juneau-top/internal/flow"
	"github.com/juneau-top/juneau-top/internal/policy"
)

// The kinds of End that are no object of the cluster.
const (
	// KindHost is a DNS name.
	KindHost policy.Kind = "Host"
	// KindAddress is an address without a name.
	KindAddress policy.Kind = "Address"
	// KindOther stands for the peers that a node had no room to tell apart.
	KindOther policy.Kind = "Other"
)

// End is one end of a Row: a workload, a Pod that has none, a Node, a Service whose
// backend is not known, or one of the kinds above. A [policy.External] has no Namespace
// here, and for its Name the whole of what events call it. The names are untrusted text.
type End policy.Ref

// EndOf returns the End that a Pod or another peer is grouped under.
func EndOf(e flow.End) End {
	external, isExternal := e.External()
	switch node, isNode := strings.CutPrefix(e.Name, "node/"); {
	case e.Workload != "":
		return End(e.Workload.Ref())
	case e.Pod != "":
		return End(e.Pod.Ref())
	case isNode:
		return End{Kind: policy.KindNode, Name: node}
	case isExternal:
		return End{Kind: external.Kind, Name: e.Name}
	case e.Name != "":
		return End{Kind: KindHost, Name: e.Name}
	case e.Addr.IsValid():
		return End{Kind: KindAddress, Name: e.Addr.String()}
	}
	return End{Kind: KindOther, Name: "(others)"}
}

// Workload returns the workload that the end is, or nothing.
func (e End) Workload() policy.Workload {
	if e.Namespace == "" || e.Kind == policy.KindPod || e.Kind == policy.KindService {
		return ""
	}
	return policy.WorkloadOf(policy.Ref(e))
}

// String names the end as events do: Kind/namespace/name for a workload or a
// Service, and otherwise as Short does.
func (e End) String() string {
	if e.Namespace == "" || e.Kind == policy.KindPod {
		return e.Short()
	}
	return policy.Ref(e).String()
}

// Short returns NAMESPACE/NAME, node/NAME, the name of an External, a DNS name or an address.
func (e End) Short() string {
	switch {
	case e.Kind == policy.KindNode:
		return "node/" + e.Name
	case e.Namespace == "":
		return e.Name
	}
	return e.Namespace + "/" + e.Name
}

// Compare orders ends by namespace, name and kind.
func (e End) Compare(o End) int {
	return cmp.Or(cmp.Compare(e.Namespace, o.Namespace), cmp.Compare(e.Name, o.Name), cmp.Compare(e.Kind, o.Kind))
}
