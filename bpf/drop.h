/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The drop watcher's types and maps. None is pinned: they end with the agent. */
#pragma once

#include "netfilter.h"
#include "packet.h"

enum drop_constant {
	/* The kernel's core reasons are below this. Those of subsystems are far above. */
	DROP_CORE_REASONS = 512,
	/* Stands for the reason of a SYN that met a full accept queue, which the kernel gives none. */
	DROP_SYN_OVERFLOW = 0xffff,
};

/* How to treat one of the kernel's reasons. Their numbers differ between kernels, so the loader goes by name. */
enum __attribute__((packed)) drop_class {
	DROP_CLASS_PLAIN,
	DROP_CLASS_HARMLESS,
	/* May be the verdict of one of our hooks. */
	DROP_CLASS_VERDICT,
	DROP_CLASS_UNSPECIFIED,
	DROP_CLASS_NO_SOCKET,
	/* A socket did not take the packet. */
	DROP_CLASS_SOCKET,
	DROP_CLASS_OTHER_HOST,
	DROP_CLASS_TOO_BIG,
	DROP_CLASS_IP_HEADER,
};

/* What the packet shows that its reason does not say. */
enum __attribute__((packed)) drop_finding {
	DROP_FINDING_NONE,
	DROP_FINDING_NO_ROUTE,
	DROP_FINDING_TTL,
	/* It exceeds the MTU of the veth's other end. */
	DROP_FINDING_PEER_MTU,
	DROP_FINDING_ROUTE_MTU,
};

/* These two have the numbers of the API's Place and Passage. */
enum __attribute__((packed)) place {
	PLACE_NODE = 1,
	PLACE_POD = 2,
};

enum __attribute__((packed)) passage {
	PASSAGE_RECEIVING = 1,
	PASSAGE_FORWARDING = 2,
	PASSAGE_SENDING = 3,
};

struct drop_kind {
	__u32 reason;
	enum place place;
	enum passage passage;
	enum drop_finding finding;
	/* What the kernel dropped was the tunnel's packet around this one. */
	flag_t tunnelled;
};

/* A record of _drop_ring. */
struct kernel_drop {
	mono_ns_t time_ns;
	__u64 count;
	struct drop_kind kind;
	/* The endpoint is the Pod that the drop counts for. The hook is pod_egress if that Pod is the sender. */
	struct flow flow;
	/* Bit n is set when the filter in slot n matched. */
	__u32 traces;
	__u32 tcp_seq;
	__u32 length;
	__u32 mtu;
	/* The packet's two ends, with any NAT undone. */
	struct address sender, receiver;
	/* The addresses of the tunnel's packet. */
	ipv4_t outer_saddr, outer_daddr;
	struct real_peer real;
	struct quote quote;
	/* Where the initiator aimed, if NAT has replaced that by what the packet shows. */
	struct dialled dialled;
	/* As in a visit. */
	__u32 fragment_id, digest;
	__u16 ip_id;
	__u16 fragment_offset;
	flag_t more_fragments;
	tcp_flags_t tcp_flags;
	__u8 icmp_code;
	enum flow_direction direction;
	/* Clear if the record is only for traces, because a later one will count the packet. */
	flag_t is_event;
	__u8 _pad[7];
	__u8 interface[16];
	__u8 function[48];
};

/* Drops that are being summed. */
struct drop_sum {
	/* The packets that no record has counted yet. */
	__u64 pending;
	struct kernel_drop first;
};

struct drop_sum_key {
	struct flow flow;
	struct drop_kind kind;
};

struct drop_count_key {
	endpoint_id_t endpoint;
	struct drop_kind kind;
};

struct local_pod {
	endpoint_id_t endpoint;
	vpc_id_t vpc_id;
};

/* The sums that a Pod has begun in one second. */
struct drop_allowance {
	__u32 second, used;
};

/* What is known of the buffer that is being freed. Like struct packet, it lives in a map. */
struct freed {
	struct drop_sum sum;
	/* The device that holds it, its route, and the code that frees it. */
	const struct net_device *dev;
	const struct dst_entry *route;
	__u64 location;
	/* What can be read of the packet that is reported. */
	struct memory packet;
	struct headers headers;
	ifindex_t came_in;
	/* The flow under the other addresses that NAT gives it, or for an ICMP error the quoted one reversed, or else a copy. */
	struct flow translated;
	flag_t has_ports;
	/* A conntrack entry gave the direction. */
	flag_t tracked;
	flag_t overlay;
	/* It was freed in a Pod that does not own its destination address. */
	flag_t for_another;
};

/* One element for each program, since one may interrupt the other. The kernel lets neither interrupt itself. */
MAP(_freed, PERCPU_ARRAY, index_t, struct freed, 2, 0);
MAP(_drop_classes, ARRAY, index_t, enum drop_class, DROP_CORE_REASONS, BPF_F_RDONLY_PROG);
/* This node's Pods. Those outside an overlay are under Vpc zero. */
MAP(_local_pods, HASH, struct vpc_address, struct local_pod, 8192, SPARSE);
MAP(_drop_counts, HASH, struct drop_count_key, __u64, 16384, 0);
MAP(_drop_sums, HASH, struct drop_sum_key, struct drop_sum, 4096, 0);
/* At endpoint % MAX_LANES. */
MAP(_drop_allowances, ARRAY, index_t, struct drop_allowance, MAX_LANES, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 2 << 20);
} _drop_ring SEC(".maps");
