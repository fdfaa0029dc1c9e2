// Package node is the agent: it enforces policy on one node's Pods, and serves
// what it decides over gRPC.
package node

import "log/slog"

// Config says how to run an agent. Start from DefaultConfig.
type Config struct {
	// Node is this node's name.
	Node string
	// Manifests is the folder of manifests to follow.
	Manifests string
	// Socket is the Unix socket to serve on. Only its owner can open it.
	Socket string
	// PinDir is a folder on a BPF file system, where maps and links outlast the agent.
	PinDir string

	// TunnelPort is the UDP port of the overlay, the same on every node.
	TunnelPort uint16
	// ConntrackEntries and FragmentEntries size policy_ct_map and ipv4_frag_map.
	// Zero leaves them at their default.
	ConntrackEntries, FragmentEntries uint32
	// EventRate limits the events a second of each hook of each Pod, on each CPU.
	// Drops and admitted flows each have that many.
	EventRate uint32
	// TrackPolicedOnly keeps no conntrack entries for Pods that have no layer.
	TrackPolicedOnly bool
	// GuardClusterIPs drops a Pod's packet to a port that a ClusterIP does not
	// declare. Without it, such a packet gets an audit verdict.
	GuardClusterIPs bool
	// RouterNamespaces lists the namespaces whose Pods may send from any address.
	RouterNamespaces []string

	Log *slog.Logger
}

// DefaultConfig returns the defaults, which leave Node and Manifests to be set.
func DefaultConfig() Config {
	return Config{
		Socket: "/run/juneau/node.sock",
		PinDir: "/sys/fs/bpf/juneau",
		// Neither Calico's 4789 nor flannel's 8472, and below the ephemeral ports.
		TunnelPort: 8479,
		EventRate:  1000,
		Log:        slog.Default(),
	}
}
