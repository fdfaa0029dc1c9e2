// Package node is the agent: it enforces policy on one node's Pods, and serves
// what it decides over gRPC.
package node

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/juneau-top/juneau-top/bpf"
	"github.com/juneau-top/juneau-top/internal/install"
)

// Config says how to run an agent. Start from DefaultConfig.
type Config struct {
	// Node is this node's name.
	Node string
	// Manifests is the folder of manifests to follow. Without one the agent reads
	// the cluster that Kubeconfig names, or else the one that it runs in.
	Manifests, Kubeconfig string
	// Socket is the Unix socket to serve on. Only its owner can open it.
	Socket string
	// Listen is a TCP address to serve on too, or zero. Callers need a certificate
	// signed by TLSCA or, on loopback only, the token in TokenFile.
	Listen                 netip.AddrPort
	TokenFile              string
	TLSCert, TLSKey, TLSCA string
	// CapturePayloads lets a capture have more than headers: for root on Socket, and
	// for callers on Listen who show the token in PayloadTokenFile.
	CapturePayloads  bool
	PayloadTokenFile string
	// HTTPListen is the address of /healthz, /readyz and /metrics, or empty.
	HTTPListen string
	FlowLog    FlowLog
	// PinDir is a folder on a BPF file system, where maps and links outlast the agent.
	PinDir string

	// TunnelPort is the UDP port of the overlay, the same on every node.
	TunnelPort uint16
	// ConntrackEntries and FragmentEntries size policy_ct_map and ipv4_frag_map, and their IPv6 siblings.
	// Zero leaves them at their default, which for policy_ct_map follows the node's memory.
	ConntrackEntries, FragmentEntries uint32
	// Lifetimes says how long TCP connections may idle.
	Lifetimes bpf.Lifetimes
	// EventRate limits the events a second of each hook of each Pod, on each CPU.
	// Drops and admitted flows each have that many.
	EventRate uint32
	// IgnoreKernelDrops turns off the watcher that reports the Pods' packets that the kernel drops.
	IgnoreKernelDrops bool
	// IgnoreDNS turns off the reading of the Pods' DNS lookups, and with it the names and failures that they give.
	IgnoreDNS bool
	// TrackPolicedOnly keeps no conntrack entries for Pods that have no layer.
	TrackPolicedOnly bool
	// GuardClusterIPs drops a Pod's packet to a port that a ClusterIP does not
	// declare. Without it, such a packet gets an audit verdict.
	GuardClusterIPs bool
	// Audit has the node report what policy would drop, and let it pass.
	Audit bool
	// Observe is Audit with programs that cannot drop or redirect a packet. The
	// node carries no overlay, and holds up no Pod's start.
	Observe bool
	// DaemonSet names the DaemonSet of an agent that observes. With it, the agent removes
	// its hooks and maps when it stops, unless that DaemonSet has been changed to enforce.
	// If the DaemonSet has been deleted, the history goes too.
	DaemonSet string
	// AuditPodLabels lets the audit label count on Pods, whose authors can then
	// lift NetworkPolicy from them.
	AuditPodLabels bool
	// RouterNamespaces lists the namespaces whose Pods may send from any address.
	RouterNamespaces []string

	Log *slog.Logger

	History History
	// Recursive also follows the subfolders of Manifests.
	Recursive bool
}

// FlowLog says which events go to a file, if it has a Path, and to an OpenTelemetry collector.
type FlowLog struct {
	Path string
	// Filters are expressions that must all hold.
	Filters []string
	// MiB bounds each file, and Files their number, which is at least 2.
	MiB   uint32
	Files uint16
	OTLP  OTLP
}

// OTLP names a collector that takes logs over OTLP/HTTP. Without a URL there is none.
type OTLP struct {
	URL string
	// HeadersFile has a "Name: value" on each line, and CAFile the certificates to trust
	// in place of the system's. Both are optional, and may change while the agent runs.
	HeadersFile, CAFile string
}

// History says where the node keeps its past. Without a Dir it has only what is in memory.
type History struct {
	Dir string
	// MiB bounds all of its files together.
	MiB uint32
	// Cluster tells this cluster's history from that of others.
	Cluster string
	// URL is the HTTP interface of a ClickHouse that gets a copy, or empty. Secret is a folder
	// with the files username, password and ca.crt, or empty.
	URL, Secret string
	// Interval is the mean time between two batches. Retention is how long ClickHouse keeps them, or zero for ever.
	Interval, Retention time.Duration
}

// DefaultConfig returns the defaults, which leave Node to be set.
func DefaultConfig() Config {
	return Config{
		Socket: install.Socket,
		PinDir: "/sys/fs/bpf/juneau",
		// Neither Calico's 4789 nor flannel's 8472, and below the ephemeral ports.
		TunnelPort: 8479,
		EventRate:  1000,
		Lifetimes:  bpf.DefaultLifetimes(),
		FlowLog:    FlowLog{MiB: 100, Files: 5},
		History:    History{MiB: 512, Interval: 30 * time.Second, Retention: 30 * 24 * time.Hour},
		Log:        slog.Default(),

		PayloadTokenFile: install.PayloadTokenFile,
	}
}
