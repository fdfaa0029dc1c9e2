package policy

// Limits. A direction past one of them denies everything; nothing is truncated.
const (
	// MaxRules bounds one direction of an ACL, of a group, and of all the
	// NetworkPolicies that select one Pod.
	MaxRules = 1024
	// MaxPeers bounds the peers of one group rule.
	MaxPeers = 256
	// MaxPorts bounds the ports of one ACL or group rule.
	MaxPorts = 256
	// MaxGroups bounds the groups of one Pod.
	MaxGroups = 8
	// MaxVpcID is the largest id that fits a VXLAN header.
	MaxVpcID = 1<<24 - 1
)
