package trace

// End is what a node calls one end of a flow. What it does not know is empty.
type End struct {
	// Pod is NAMESPACE/NAME, and Workload is Kind/namespace/name of what runs the Pod.
	Pod, Workload string
	// Name stands for an end that is no Pod: node/NAME, external/NAMESPACE/NAME,
	// remote/CLUSTER/NAMESPACE/NAME, or a DNS name.
	Name string
}
