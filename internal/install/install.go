// Package install holds what the programs and the manifests in deploy/ agree on.
package install

// The objects of an installation.
const (
	Namespace = "juneau-system"
	// AgentSelector selects the agents' Pods.
	AgentSelector = "app.kubernetes.io/name=juneau-node"
	// TokenSecret holds, under TokenKey, the token that agents demand on loopback.
	TokenSecret = "juneau-token"
	TokenKey    = "token"
	// ControllerLease elects the controller that writes.
	ControllerLease = "juneau-controller"
	// ViewerRole is the Role, in Namespace, that grants what juneau-top needs.
	ViewerRole = "juneau-viewer"
	// PayloadSecret holds, under TokenKey, the token that agents demand for payloads.
	// PayloadRole may read it, and agents find it in PayloadTokenFile.
	PayloadSecret    = "juneau-payload-token"
	PayloadRole      = "juneau-payloads"
	PayloadTokenFile = "/etc/juneau-payloads/token"
)

// Where an agent listens.
const (
	Socket = "/run/juneau/node.sock"
	// AgentPort is on the node's loopback.
	AgentPort = 9479
)

// PinDirVariable names the environment variable that --pin-dir defaults to.
const PinDirVariable = "JUNEAU_PIN_DIR"

// A call carries the token in its metadata, as TokenHeader: TokenScheme TOKEN.
const (
	TokenHeader = "authorization"
	TokenScheme = "Bearer "
)

// HistoryDirVariable names the environment variable that --history-dir defaults to.
const HistoryDirVariable = "JUNEAU_HISTORY_DIR"

// HistoryDir is where an agent in a cluster keeps its node's history.
const HistoryDir = "/var/lib/juneau/history"

// ReplacedAlias starts the alias of an overlay Pod's interface. The rest lists
// the addresses that the primary plugin gave it. Kept there, the note needs no
// file and cannot outlive the Pod.
const ReplacedAlias = "juneau-cni replaced:"
