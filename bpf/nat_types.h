/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* What the programs share with user space for an overlay's Services, way out and probes. types.h has the conventions. */
#pragma once

#include "types.h"

/* A port of a Service that a Vpc may use. With no port and no protocol, its ClusterIP alone. */
struct vpc_service_key {
	vpc_id_t vpc_id;
	ipv4_t addr;
	port_t port;
	proto_t proto;
	__u8 _pad;
};

struct vpc_service {
	/* An immutable list in backend_map. It names the Service in events too. */
	set_id_t list;
	__u32 backends;
	/* How long an idle client keeps its backend. Zero without ClientIP affinity. */
	__u32 affinity_seconds;
	/* The backends are in Vpc default. */
	flag_t shared;
	__u8 _pad[7];
};

/* A Pod, and a port of a Service with affinity. */
struct affinity_key {
	endpoint_id_t endpoint;
	ipv4_t addr;
	port_t port;
	proto_t proto;
	__u8 _pad;
};

/* The backend that the Pod keeps. */
struct affinity {
	mono_ns_t last_seen_ns;
	/* The latest list that was seen to hold the backend. */
	set_id_t _list;
	ipv4_t backend_addr;
	port_t backend_port;
	__u8 _pad[2];
};

/* A range of destinations for the Pods of the Subnet with that gateway. prefixlen counts the bits of all three. */
struct exit_key {
	__u32 prefixlen;
	vpc_id_t vpc_id;
	ipv4_t gateway;
	ipv4_t addr;
};

/* A port on which the kubelet probes a Pod. */
struct probe_key {
	endpoint_id_t endpoint;
	port_t port;
	__u8 _pad[2];
};

enum __attribute__((packed)) nat_action {
	/* A probe, which only crosses the edge of the Vpc. */
	NAT_NONE = 0,
	NAT_DNAT = 1,
	NAT_SNAT = 2,
	NAT_BOTH = 3,
	/* A Service has led the Pod to itself, so the source becomes the Service's address. */
	NAT_HAIRPIN = 4,
	/* The replies of any of these. */
	NAT_REVERSE = 5,
};

/*
 * "Packets with this key get this tuple". It admits nothing. A flow has one under the key of its
 * request in policy_ct_map, and one under the key that its replies arrive with.
 */
struct nat_entry {
	ipv4_t new_saddr, new_daddr;
	port_t new_sport, new_dport;
	enum nat_action action;
	/* As in policy_ct_map. */
	enum ct_state state;
	tcp_flags_t flags_seen;
	/* The other end is beyond the Vpc. */
	flag_t outside;
	mono_ns_t last_seen_ns;
	/* For a request to a Service, the latest list that was seen to hold the backend. */
	set_id_t _list;
};
