package bpf

// LayoutVersion names the folder of the pinned maps. It need not change with
// their types: Load compares those, and begins an [Upgrade] if they differ.
const LayoutVersion = 1

// The keys and values of the maps, generated from types.h, which documents them.
// Addresses and ports are in network order.
type (
	// Config is the value of config_map.
	Config = datapathConfig
	// Mode is the value of mode_map.
	Mode = datapathMode
	// Endpoint is a value of ifindex_subnet.
	Endpoint = datapathEndpoint
	// Stance is an Endpoint's layers of policy for one direction.
	Stance = datapathStance
	// Lane is a value of lane_map.
	Lane = datapathLane
	// Volume is a part of LaneCounters.
	Volume = datapathVolume
	// LaneCounters is one CPU's value in lane_counter_map.
	LaneCounters = datapathLaneCounters
	// VpcAddr keys the maps that look up an address.
	VpcAddr = datapathVpcAddr
	// VpcAddress is VpcAddr for their IPv6 siblings.
	VpcAddress = datapathVpcAddress
	// Subnet is a value of subnet_map.
	Subnet = datapathSubnet
	// Route is a value of route_map.
	Route = datapathRoute
	// Member is a value of sg_membership_map.
	Member = datapathMember
	// Layer is a value of policy_layer_map.
	Layer = datapathLayer
	// RuleKey is a key of policy_rule_map.
	RuleKey = datapathRuleKey
	// Rule is a value of policy_rule_map.
	Rule = datapathRule
	// PeerKey is a key of policy_peer_map.
	PeerKey = datapathPeerKey
	// Peer6Key is a key of policy_peer6_map.
	Peer6Key = datapathPeer6Key
	// RangeKey is a key of pod_range_map.
	RangeKey = datapathRangeKey
	// PortKey is a key of policy_port_map.
	PortKey = datapathPortKey
	// ClassKey is a key of policy_class_map.
	ClassKey = datapathClassKey
	// RuleBitmap is a value of the peer, port and class maps.
	RuleBitmap = datapathRuleBitmap
	// ServiceKey is a key of service_map.
	ServiceKey = datapathServiceKey
	// Service6Key is a key of service6_map.
	Service6Key = datapathService6Key
	// Service is a value of service_map.
	Service = datapathService
	// BackendKey is a key of backend_map.
	BackendKey = datapathBackendKey
	// Backend is a value of backend_map.
	Backend = datapathBackend
	// VpcServiceKey is a key of vpc_service_map.
	VpcServiceKey = datapathVpcServiceKey
	// VpcService is a value of vpc_service_map.
	VpcService = datapathVpcService
	// ExitKey is a key of exit_map.
	ExitKey = datapathExitKey
	// ProbeKey is a key of probe_port_map.
	ProbeKey = datapathProbeKey
	// NatEntry is a value of ct_map, whose key is a CtKey.
	NatEntry = datapathNatEntry
	// CtKey is a key of policy_ct_map.
	CtKey = datapathCtKey
	// CtEntry is a value of policy_ct_map and policy_ct6_map.
	CtEntry = datapathCtEntry
	// RealPeer is the peer that a CtEntry or a Visit was judged by.
	RealPeer = datapathRealPeer
	// FragKey is a key of ipv4_frag_map.
	FragKey = datapathFragKey
	// Frag6Key is a key of ipv6_frag_map.
	Frag6Key = datapathFrag6Key
	// FragEntry is a value of either.
	FragEntry = datapathFragEntry
	// CounterKey is a key of counter_map.
	CounterKey = datapathCounterKey
	// Counters is one CPU's value in counter_map.
	Counters = datapathCounters
	// Losses is one CPU's value in event_loss_map.
	Losses = datapathLosses
	// TraceFilter is a value of trace_filter_map.
	TraceFilter = datapathTraceFilter
	// ListenerSearch is what FindListener takes after an Ethernet header.
	ListenerSearch = datapathListenerSearch
	// Visit is a record of event_ring, which ends after StepCount steps.
	Visit = datapathVisit
)

// The kinds of RealPeer.
const (
	PeerOwnNode      = datapathPeerKindPEER_OWN_NODE
	PeerMasqueraded  = datapathPeerKindPEER_MASQUERADED
	PeerBackend      = datapathPeerKindPEER_BACKEND
	PeerUntranslated = datapathPeerKindPEER_UNTRANSLATED
	PeerVpcBackend   = datapathPeerKindPEER_VPC_BACKEND
	PeerOutside      = datapathPeerKindPEER_OUTSIDE
)

// The constants of enum limit.
const (
	MaxTraces      = int(datapathLimitMAX_TRACES)
	MaxEpochs      = uint32(datapathLimitMAX_EPOCHS)
	MaxReapKeys    = int(datapathLimitMAX_REAP_KEYS)
	ICMPv6Port     = uint16(datapathLimitICMPV6PORT)
	AwaitedClass   = uint64(datapathLimitAWAITED_CLASS)
	AnyNamedPort   = uint16(datapathLimitANY_NAMED_PORT)
	NoRule         = uint16(datapathLimitNO_RULE)
	RuleOwnNode    = uint16(datapathLimitRULE_OWN_NODE)
	RuleNoBackends = uint16(datapathLimitRULE_NO_BACKENDS)
)

// LaneOf returns an interface's index in lane_map.
func LaneOf(ifindex uint32) uint32 { return ifindex % uint32(datapathLimitMAX_LANES) }
