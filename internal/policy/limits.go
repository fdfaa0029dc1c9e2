package policy

import "fmt"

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

// LimitFault says which limit one direction of an ACL or a group passes, if any.
func LimitFault(dir Direction, list []Rule) string {
	if len(list) > MaxRules {
		return fmt.Sprintf("%s has %d rules, and the limit is %d", dir, len(list), MaxRules)
	}
	for _, rule := range list {
		if len(rule.Peers) > MaxPeers {
			return fmt.Sprintf("%s rule %d has %d peers, and the limit is %d", dir, rule.Number, len(rule.Peers), MaxPeers)
		}
		if len(rule.Ports) > MaxPorts {
			return fmt.Sprintf("%s rule %d has %d ports, and the limit is %d", dir, rule.Number, len(rule.Ports), MaxPorts)
		}
	}
	return ""
}
