package policy

import "strings"

// The kinds of workload. A Pod's owner may be of any other kind too.
const (
	KindDeployment  Kind = "Deployment"
	KindStatefulSet Kind = "StatefulSet"
	KindDaemonSet   Kind = "DaemonSet"
	KindJob         Kind = "Job"
	KindCronJob     Kind = "CronJob"
)

// Workload is Kind/namespace/name of what keeps a Pod running: a Deployment and not its
// ReplicaSet, a CronJob and not its Job. It is empty for a Pod that has no owner.
type Workload string

// WorkloadOf returns the workload that a reference names.
func WorkloadOf(ref Ref) Workload { return Workload(ref.String()) }

// Ref returns the workload's reference, or the zero Ref.
func (w Workload) Ref() Ref {
	kind, rest, _ := strings.Cut(string(w), "/")
	namespace, name, _ := strings.Cut(rest, "/")
	return Ref{Kind: Kind(kind), Namespace: namespace, Name: name}
}

// Name returns NAMESPACE/NAME.
func (w Workload) Name() string {
	_, name, _ := strings.Cut(string(w), "/")
	return name
}
