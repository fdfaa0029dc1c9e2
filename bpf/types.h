/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * What the programs share with user space. Go reads these types through bpf2go
 * and BTF, so a column or a number is written here and nowhere else. A change
 * needs no new LayoutVersion: the loader compares these types with those of the
 * pinned maps, and upgrades the maps if they differ.
 *
 * A typedef's name tells a dump how to show the field. Members that start with
 * an underscore are not shown.
 */
#pragma once

#include <linux/types.h>

typedef __be32 ipv4_t;
typedef __be16 port_t;
typedef __u8 proto_t;
typedef __u8 tcp_flags_t;
typedef __u8 flag_t; /* 0 or 1 */
typedef __u8 mac_t[6];
typedef __u64 mono_ns_t; /* CLOCK_MONOTONIC */
typedef __u32 epoch_t;
typedef __u32 vpc_id_t;
/* One attachment of one Pod. Never reused while the maps stay pinned. */
typedef __u32 endpoint_id_t;
/* A digest of a Pod's name and UID, the same on every node. Zero is no Pod. */
typedef __u32 pod_id_t;
/*
 * Digests of immutable content: a rule set or a layer, and a class of peers
 * that no rule tells apart. A restarted agent arrives at the same ids, so it
 * adopts the maps as they are. Zero is none.
 */
typedef __u64 set_id_t;
typedef __u64 class_id_t;

/*
 * An address of either family, in network order. An IPv4 address is mapped into IPv6
 * (::ffff:a.b.c.d), and zero is no address. The programs work only on these. Where a
 * map is keyed by an address, IPv4 has a map with a narrow key and IPv6 a sibling.
 */
struct address {
	__be64 halves[2];
};

/* Go tests hold MAX_RULES and MAX_LAYER_SETS to the limits in internal/policy. */
enum limit {
	MAX_RULES = 1024,
	MAX_LAYER_SETS = 8,
	MAX_STEPS = 14,
	MAX_TRACES = 32,
	MAX_LANES = 1024,
	/* The epochs whose revocations are still counted. */
	MAX_EPOCHS = 256,
	/* The keys in one run of ct_reap, whose input must fit a page. */
	MAX_REAP_KEYS = 128,
	/* The same for keys of policy_ct6_map, and for the tickets in one run of ct_enqueue. */
	MAX_RUN_FLOWS = 64,
	MAX_RUN_TICKETS = 54,
	/* The IPv6 extension headers that are walked. */
	MAX_EXTENSIONS = 8,
	/* The port under which rules find ICMPv6. Protocol 58 in an IPv4 packet has none, and is no ICMP. */
	ICMPV6_PORT = 1,
	REASON_SLOTS = 112,
	DEFAULT_VPC = 1,
	/* The class of a peer that can only be a Pod and is not known yet. It matches the rules that deny by a selector. */
	AWAITED_CLASS = 1,
	/* The port under which that class finds the rules that deny by a port's name. */
	ANY_NAMED_PORT = 0xffff,
	/* A step's rule when no rule decided. */
	NO_RULE = 0xffff,
	/* A step's rule when NetworkPolicy decided by one of its built-in cases. */
	RULE_OWN_NODE = 0xfffe,
	RULE_NO_BACKENDS = 0xfffd,
};

enum __attribute__((packed)) policy_hook {
	POLICY_HOOK_POD_EGRESS = 1,
	POLICY_HOOK_POD_INGRESS = 2,
	POLICY_HOOK_VXLAN_INGRESS = 3,
	/* No program of ours decides there: it only watches the kernel drop a packet. */
	POLICY_HOOK_KERNEL = 4,
};

enum __attribute__((packed)) verdict {
	VERDICT_PASS = 1,
	VERDICT_DROP = 2,
	VERDICT_AUDIT = 3,
	VERDICT_REDIRECT = 4,
};

enum __attribute__((packed)) flow_direction {
	FLOW_REQUEST = 1,
	FLOW_REPLY = 2,
};

/* Why a step was taken. Any unused number will do: the loader finds it a counter slot. */
enum __attribute__((packed)) reason {
	REASON_ENTER_POD_EGRESS = 100,
	REASON_ENTER_POD_INGRESS = 101,
	REASON_ENTER_VXLAN_INGRESS = 102,
	REASON_SERVICE_MISS = 206,
	REASON_BACKEND_MISS = 207,
	REASON_CT_MISS = 208,
	REASON_ACL_PASS = 300,
	REASON_ACL_DROP = 301,
	REASON_SG_PASS = 302,
	REASON_SG_DROP = 303,
	REASON_L4_UNREADABLE = 304,
	REASON_NOT_IPV4 = 305,
	REASON_SERVICE_HIT = 400,
	REASON_BACKEND_SELECTED = 401,
	REASON_DNAT = 402,
	REASON_SNAT = 403,
	REASON_PORT_ALLOCATED = 404,
	REASON_REVERSE_NAT = 405,
	REASON_ICMP_TRANSLATED = 406,
	REASON_REDIRECT_IFINDEX = 500,
	REASON_REDIRECT_VXLAN = 501,
	REASON_PASS_TO_KERNEL = 502,
	REASON_NO_ROUTE = 503,
	REASON_CT_HIT = 700,
	REASON_CT_INSTALL = 701,
	REASON_CT_RELATED = 702,
	REASON_CT_REVOKED = 703,
	REASON_CT_FULL = 704,
	REASON_FRAG_RECORDED = 705,
	REASON_FRAG_RECOVERED = 706,
	REASON_CT_LOST = 707,
	REASON_NETPOL_PASS = 710,
	REASON_NETPOL_DROP = 711,
	REASON_SOURCE_DROP = 712,
	REASON_SERVICE_PORT_DROP = 713,
	REASON_ROUTER_DROP = 714,
	REASON_KERNEL_DROP = 720,
	REASON_CONNECTED = 721,
	REASON_REFUSED = 722,
	REASON_UNANSWERED = 723,
	REASON_RESET = 724,
	/* No program takes this step: the agent does, from what dns.h copies. */
	REASON_DNS_FAILED = 725,
	/* A tier passes a flow on to the next layer by a rule, or because none matches. */
	REASON_ADMIN_ACCEPT = 730,
	REASON_ADMIN_DROP = 731,
	REASON_ADMIN_PASS = 732,
	REASON_BASELINE_ACCEPT = 733,
	REASON_BASELINE_DROP = 734,
	REASON_BASELINE_PASS = 735,
	REASON_NAT_FULL = 736,
};

/* Counts by reason, at the slots that _reason_slot gives. */
typedef __u64 reason_counts_t[REASON_SLOTS];

/* The node */

struct config {
	ipv4_t tunnel_addr;
	__u32 tunnel_ifindex;
	/* Events a second for each hook of a Pod on each CPU, drops and the rest apart. */
	__u32 event_rate;
	endpoint_id_t last_endpoint;
	/* Once policy_ct_map has ct_crowded entries, a Pod gets none beyond ct_share. */
	__u32 ct_crowded, ct_share;
	port_t tunnel_port;
	/* Track the flows of Pods that have no layer too. */
	flag_t track_all;
	/* Drop, and not just report, what aims at a port that a ClusterIP lacks. */
	flag_t guard_cluster_ips;
	/* Report, and do not drop, what policy denies. */
	flag_t audit;
	__u8 _pad[3];
	/* The programs are those that only observe. They do not read this: it is for juneau-node mode and the next agent. */
	flag_t observe;
	/* Some Services did not fit service_map, or service6_map, so any address of that family may be one. */
	flag_t services_missing, services6_missing;
	__u8 _flags_pad;
};

/* Audit mode as juneau-node mode sets it. It is not in the config, so the agent never overwrites it. */
struct mode {
	/* When it last began and ended, in Unix nanoseconds. */
	__u64 began, ended;
	flag_t audit;
	__u8 _pad[7];
};

/* Endpoints and forwarding */

/* A Pod's layers of policy for one direction. */
struct stance {
	set_id_t acl;
	set_id_t groups;
	set_id_t netpol;
	/* Names the objects that police the direction. Zero when none does. */
	set_id_t policed_by;
	/* The tiers, which are asked before and after netpol. */
	set_id_t admin;
	set_id_t baseline;
};

/* A Pod of this node. One write replaces it, and with it all of its rules. */
struct endpoint {
	endpoint_id_t endpoint;
	pod_id_t pod_id;
	vpc_id_t vpc_id;
	ipv4_t addr;
	/* The first address of the Pod's Subnet, which keys subnet_map. */
	ipv4_t gateway;
	flag_t overlay;
	/* May send from any address. */
	flag_t router;
	__u8 _pad[2];
	struct stance ingress;
	struct stance egress;
	/* The same with the audited objects enforced too. Zero where they change nothing, which Kubernetes's layers are only all together. */
	struct stance ingress_audit;
	struct stance egress_audit;
	/* What the Pod sends goes from pod_egress straight to netfilter, where after_nat is attached. */
	flag_t netfilter_next;
	/* Packets reach the Pod past pod_ingress, so replies cannot be told apart and nothing is dropped. */
	flag_t bypassed;
	__u8 _flags_pad[6];
	/* That of the Pod's interface, if its veth is a port of a bridge. */
	mac_t mac;
	__u8 _mac_pad[2];
	struct address addr6;
	/* The rest is for an overlay Pod. Beyond its Vpc it has the address that the primary CNI leased to it. */
	ipv4_t leased;
	/* It has Services, a way out or probes. */
	flag_t translates;
	__u8 _translates_pad[7];
	/* Those of the veth's two ends, in the order of a frame from the Pod to its node. */
	mac_t node_mac, pod_mac;
};

/* The fixed facts of an endpoint that the fast path needs, at ifindex % MAX_LANES of lane_map. */
struct lane {
	__u32 ifindex;
	endpoint_id_t endpoint;
	vpc_id_t vpc_id;
	ipv4_t addr;
	flag_t overlay;
	__u8 _pad[15];
	struct address addr6;
	__u8 _end_pad[16]; /* to a power of two */
};

struct vpc_addr {
	vpc_id_t vpc_id;
	ipv4_t addr;
};

struct vpc_address {
	vpc_id_t vpc_id;
	__u32 _pad;
	struct address addr;
};

struct subnet {
	ipv4_t network;
	ipv4_t netmask;
};

/* Where an overlay Pod is. */
struct route {
	ipv4_t node_addr;
	/* Zero, like the MAC address, for a Pod of another node. */
	__u32 ifindex;
	mac_t mac;
	__u8 _pad[2];
};

/* Rules */

struct member {
	class_id_t class_id;
	/* Zero for a machine, or a Pod of another cluster. */
	pod_id_t pod_id;
	__u32 _pad;
};

struct layer {
	/* In the order of evaluation, ending at the first zero. */
	set_id_t sets[MAX_LAYER_SETS];
	/* Allow what no rule matches. */
	flag_t open;
	__u8 _pad[7];
	/* The class that holds the Pod's own ports, if an ingress rule names one. */
	class_id_t own_ports;
	/* Leave what no rule matches to the next layer. */
	flag_t defers;
	/* A rule passes Pods on by a selector, so the layer accepts no peer of AWAITED_CLASS. */
	flag_t passes_pods;
	__u8 _flags_pad[6];
};

/* Bit n stands for rule n of a set. */
typedef __u64 rule_bits_t[MAX_RULES / 64];

struct rule_bitmap {
	rule_bits_t rules;
};

/* In the keys of the tries, prefixlen counts the bits of the set's id too. */
struct __attribute__((packed, aligned(4))) peer_key {
	__u32 prefixlen;
	set_id_t set;
	ipv4_t addr;
};

struct __attribute__((packed, aligned(4))) peer6_key {
	__u32 prefixlen;
	set_id_t set;
	struct address addr;
};

/* A range of either family. That of IPv4 is mapped into IPv6, so its prefixlen is 96 more. */
struct __attribute__((packed, aligned(4))) range_key {
	__u32 prefixlen;
	struct address addr;
};

struct __attribute__((packed, aligned(4))) port_key {
	__u32 prefixlen;
	set_id_t set;
	proto_t proto;
	__u8 _pad;
	port_t port;
};

/*
 * Without a port: the rules that select the class as a peer. With one: the rules
 * that name it, by a name that the class's Pods give it.
 */
struct class_key {
	set_id_t set;
	class_id_t class_id;
	port_t port;
	proto_t proto;
	__u8 _pad[5];
};

struct rule_key {
	set_id_t set;
	__u32 index;
	__u32 _pad;
};

struct rule {
	/* How often the rule decided. */
	__u64 hits;
	flag_t deny;
	__u8 _pad[7];
	/* Leave the flow to the next layer. */
	flag_t pass;
	__u8 _pass_pad[7];
};

/* Services */

/* A port of a Service. With no port and no protocol, its ClusterIP alone. */
struct service_key {
	ipv4_t addr;
	port_t port;
	proto_t proto;
	__u8 _pad;
};

struct service6_key {
	struct address addr;
	port_t port;
	proto_t proto;
	__u8 _pad[5];
};

struct service {
	/* An immutable list in backend_map. It names the Service in events too. */
	set_id_t list;
	__u32 backends;
	flag_t declared;
	__u8 _pad[3];
};

struct backend_key {
	set_id_t list;
	__u32 index;
	__u32 _pad;
};

/* It has one of the two addresses. */
struct backend {
	ipv4_t addr;
	port_t port;
	__u8 _pad[2];
	struct address addr6;
};

/* Conntrack and fragments */

enum __attribute__((packed)) ct_state {
	CT_STATE_NEW = 1,
	CT_STATE_ESTABLISHED = 2,
	CT_STATE_FIN_WAIT = 3,
	CT_STATE_CLOSED = 4,
};

/* Idle lifetimes, in seconds. The loader may replace those of established and half-closed connections. */
enum lifetime {
	LIFETIME_TCP_NEW = 120,
	LIFETIME_TCP_ESTABLISHED = 86400,
	LIFETIME_TCP_FIN_WAIT = 3600,
	LIFETIME_TCP_CLOSED = 10,
	LIFETIME_UDP = 60,
	LIFETIME_ICMP = 30,
	LIFETIME_OTHER = 120,
	/* IP ids wrap, so an older first fragment may be another datagram's. */
	LIFETIME_FRAGMENT = 5,
};

/*
 * "This hook of this Pod admitted this flow". Its twin has the addresses and
 * ports reversed, the Pod's other hook, and the answering ICMP type.
 */
struct flow {
	vpc_id_t scope;
	endpoint_id_t endpoint;
	struct address saddr;
	struct address daddr;
	/* For an ICMP query, both hold its identifier. */
	port_t sport;
	port_t dport;
	proto_t proto;
	enum policy_hook hook;
	/* Keeps a ping from passing as the reply to one with the same identifier. */
	__u8 icmp_type;
	__u8 _pad;
};

/* An IPv4 flow, at half the size and so half the cost to hash. */
struct ct_key {
	vpc_id_t scope;
	endpoint_id_t endpoint;
	ipv4_t saddr;
	ipv4_t daddr;
	port_t sport;
	port_t dport;
	proto_t proto;
	enum policy_hook hook;
	__u8 icmp_type;
	__u8 _pad;
};

/* How the address in a flow's packets relates to its real peer. */
enum __attribute__((packed)) peer_kind {
	/* The entry is from a version that went by the address alone. */
	PEER_UNRECORDED = 0,
	PEER_DIRECT = 1,
	/* The node itself sent it, from whatever address, or a Service led the Pod to itself. */
	PEER_OWN_NODE = 2,
	/* The node replaced the source, or a Pod of the node sent from its link-local address. */
	PEER_MASQUERADED = 3,
	/* The node replaced a Service's address by a backend. */
	PEER_BACKEND = 4,
	/* The node left a Service's address as it was. */
	PEER_UNTRANSLATED = 5,
	/* The programs sent it to a Pod of its own Vpc, for a Service or from another port. */
	PEER_VPC_BACKEND = 6,
	/* The programs translate it, and its address is that of no Pod of the Vpc. */
	PEER_OUTSIDE = 7,
};

/* The peer that a flow is judged by. The address and port are zero unless NAT hides them. */
struct real_peer {
	struct address addr;
	port_t port;
	enum peer_kind kind;
	__u8 _pad[5];
};

/* What a flow's initiator dialled, if this node's NAT replaced that by the Pod that answers. Otherwise zero. */
struct dialled {
	struct address addr;
	port_t port;
	__u8 _pad[6];
};

/* What became of a flow. It only ever moves down this list. A whole word, so that it can be swapped atomically. */
enum outcome {
	/* The flow is not TCP and has met no error, or its start was not seen. */
	OUTCOME_NONE = 0,
	OUTCOME_WAITING = 1,
	OUTCOME_UNANSWERED = 2,
	OUTCOME_REFUSED = 3,
	OUTCOME_CONNECTED = 4,
	OUTCOME_RESET = 5,
};

enum outcome_limit {
	/* A SYN that has waited this long is unanswered, even if it is never repeated. */
	ANSWER_SECONDS = 2,
	/* A client that has sent nothing for this long is not just hanging up when it sends a reset. */
	SILENCE_SECONDS = 10,
	WAITING_SECONDS = 16,
	/* Each bucket's upper bound is a multiple of the one before. The last has none. */
	HANDSHAKE_BUCKETS = 10,
	FIRST_HANDSHAKE_BOUND_US = 125,
	HANDSHAKE_BOUND_FACTOR = 4,
};

struct outcome_counts {
	__u64 connected, refused, unanswered, reset;
	/* Those of connected that had been counted as unanswered or refused. */
	__u64 late;
};

/* The outcomes of the whole node since the programs were loaded. */
struct outcomes {
	/* By the part that the node's Pod has in the flow. */
	struct outcome_counts client, server;
	/* The clients' handshakes: their total time, and how many fell in each bucket. */
	__u64 handshake_us;
	__u64 handshakes[HANDSHAKE_BUCKETS];
	/* The pairs that began to wait in each second, modulo WAITING_SECONDS, less those that have an outcome. */
	__s64 waiting[WAITING_SECONDS];
};

struct ct_entry {
	/* Of this entry alone. A pair lives as long as its fresher entry. */
	mono_ns_t last_seen_ns;
	/* From the exact clock if a SYN opened the flow. */
	mono_ns_t created_ns;
	/* Not atomic: two CPUs that pass one direction at once may count one packet. */
	__u64 packets;
	__u64 bytes;
	/* These four share one word, which ct_stamp writes at once. */
	epoch_t epoch;
	flag_t revoked;
	/* The flow lives only because what denies it is audited. */
	flag_t audited;
	/* The first byte is set for a flow that takes no lane, because dns.h copies its packets. */
	__u8 _stamp_pad[2];
	/* Who had the peer's address, so that its next owner inherits nothing. */
	pod_id_t _peer;
	enum ct_state state;
	enum flow_direction direction;
	tcp_flags_t flags_seen;
	__u8 _pad;
	struct real_peer real;
	enum outcome outcome;
	/* From the first SYN to its answer. Zero until the flow has connected. */
	__u32 handshake_us;
	struct dialled dialled;
	/* What tally.h has counted of this entry so far. */
	__u64 _tallied;
};

/* A pair's place in the queue that reclaim.h evicts from. */
struct ct_ticket {
	/* That of the request's entry. */
	struct flow key;
	__u32 ifindex;
	/* The low bits of created_ns, which tell the pair from a later one with its key. */
	__u32 created;
};

struct frag_key {
	vpc_id_t vpc_id;
	ipv4_t saddr;
	ipv4_t daddr;
	__u16 id;
	proto_t proto;
	__u8 _pad;
};

struct frag6_key {
	vpc_id_t vpc_id;
	__u32 id;
	struct address saddr;
	struct address daddr;
	/* What the fragment header says comes next, which may be another extension header. */
	proto_t proto;
	__u8 _pad[7];
};

struct frag_entry {
	mono_ns_t last_seen_ns;
	port_t sport;
	port_t dport;
	__u8 icmp_type;
	__u8 _pad[3];
	/* The protocol behind any extension headers. */
	proto_t _proto;
	__u8 _proto_pad[7];
};

/* Events */

/* Zero addresses, a zero vpc_id and a zero family match anything. An end has at most one of its two addresses. */
struct trace_filter {
	vpc_id_t vpc_id;
	ipv4_t saddr;
	ipv4_t daddr;
	port_t port;
	proto_t proto;
	flag_t has_port;
	flag_t has_proto;
	__u8 _pad[3];
	/* 4 or 6. */
	__u32 family;
	struct address saddr6;
	struct address daddr6;
};

struct step {
	/* With rule, names what decided. Zero for a step that policy had no part in. */
	set_id_t set;
	/* Since the visit began. Zero unless it is traced. */
	__u32 elapsed_ns;
	enum reason reason;
	__u16 rule;
	enum verdict verdict;
	/* An admitted flow, a drop or an audit verdict, within the rate limit. */
	flag_t is_event;
	__u8 _pad[6];
};

/* What an ICMP error says about the packet that it quotes, whose source is the error's destination. */
struct quote {
	/* Zero if the packet is no ICMP error, or quotes nothing readable. */
	struct address daddr;
	port_t sport;
	port_t dport;
	/* Of "fragmentation needed" and "packet too big". */
	__u16 mtu;
	proto_t proto;
	__u8 _pad;
};

struct tuple {
	ipv4_t saddr, daddr;
	port_t sport, dport;
};

/* One packet at one hook. In the ring buffer it ends after its last step. */
struct visit {
	mono_ns_t time_ns;
	/* Bit n is set when the filter in slot n matched. */
	__u32 traces;
	epoch_t epoch;
	/* Zero at vxlan_ingress. */
	endpoint_id_t endpoint;
	vpc_id_t vpc_id;
	/* Zero unless the packet is IPv4, like ip_id. src and dst hold the addresses of either family. */
	ipv4_t saddr;
	ipv4_t daddr;
	port_t sport;
	port_t dport;
	__u32 tcp_seq;
	__u32 length;
	__u16 ether_type;
	__u16 ip_id;
	/* In bytes. */
	__u16 fragment_offset;
	flag_t more_fragments;
	proto_t proto;
	tcp_flags_t tcp_flags;
	__u8 icmp_type;
	__u8 icmp_code;
	enum policy_hook hook;
	enum flow_direction direction;
	flag_t peer_unknown;
	__u8 step_count;
	__u8 _pad[5];
	struct real_peer real;
	struct quote quote;
	/* Set with the step REASON_CONNECTED. */
	__u32 handshake_us;
	/* Of an IPv6 packet: the id in its fragment header, and what packet_digest makes of it. */
	__u32 fragment_id, digest;
	/* The peer was judged as one of AWAITED_CLASS. */
	flag_t peer_awaited;
	__u8 _awaited_pad[3];
	struct dialled dialled;
	struct address src, dst;
	/* The tuple beyond the hook, if the programs translate the packet. All else is as the Pod sees it. */
	struct tuple nat;
	__u32 _nat_pad;
	struct step steps[MAX_STEPS];
};

struct counter_key {
	/* Zero for vxlan_ingress. */
	endpoint_id_t endpoint;
	enum policy_hook hook;
	__u8 _pad[3];
};

struct counters {
	__u64 bytes;
	/* The rate limit's second, and the events sent in it: drops, and the rest. */
	__u64 _second;
	__u32 _sent[2];
	/* The lane that counts the fast path's packets, if it belongs to this endpoint. */
	__u32 _lane;
	__u32 _pad;
	reason_counts_t steps;
	reason_counts_t drops;
	reason_counts_t audits;
	/* When a flow last went untracked here, or a reply was denied for want of its entry. */
	mono_ns_t _no_room_ns;
};

struct volume {
	__u64 packets;
	__u64 bytes;
};

struct lane_counters {
	/* Passed to the kernel. */
	struct volume ingress, egress;
	/* Redirected, by pod_egress. */
	struct volume to_veth, to_tunnel;
	/* The coarse clock, as it was at these jiffies. */
	__u64 _jiffies;
	mono_ns_t _now;
	/* Of the packets above, the SYN-ACKs that connected a flow, at each hook. */
	__u64 connected_ingress, connected_egress;
};

/* Events that never reached the ring buffer. */
struct losses {
	__u64 ring_full;
	__u64 rate_limited;
	/* The steps that the trace in each slot lost to a full ring. */
	__u64 traces[MAX_TRACES];
};
