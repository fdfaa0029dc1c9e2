/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
#pragma once

#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>

#include "nat_types.h"

/* A key or value that is a bare number takes its column name from one of these. */
typedef __u32 index_t;
typedef __u32 ifindex_t;
typedef __u32 armed_t;
typedef __u64 flows_t;
typedef __s64 entries_t;
typedef flag_t for_pods_t; /* a range of Pods, not an address in it that is kept for a node */
typedef flag_t leads_out_t;
typedef flag_t probed_t;
typedef flag_t own_t; /* an address of this node, not of another */

#define MAP(name, kind, key_type, value_type, entries, flags) \
	struct {                                              \
		__uint(type, BPF_MAP_TYPE_##kind);            \
		__type(key, key_type);                        \
		__type(value, value_type);                    \
		__uint(max_entries, entries);                 \
		__uint(map_flags, flags);                     \
	} name SEC(".maps")

/* Only the agent adds to these, so they can take memory as they fill. */
#define SPARSE BPF_F_NO_PREALLOC

MAP(config_map, ARRAY, index_t, struct config, 1, 0);
MAP(mode_map, ARRAY, index_t, struct mode, 1, 0);
/* Mappable, so that the agent and a switch of mode can both add to it atomically. */
MAP(policy_epoch_map, ARRAY, index_t, epoch_t, 1, BPF_F_MMAPABLE);
/* The flows that each recent epoch revoked, at epoch % MAX_EPOCHS. */
MAP(policy_revoked_map, ARRAY, index_t, flows_t, MAX_EPOCHS, 0);

MAP(ifindex_subnet, HASH, ifindex_t, struct endpoint, 4096, SPARSE);
MAP(lane_map, ARRAY, index_t, struct lane, MAX_LANES, 0);
MAP(subnet_map, HASH, struct vpc_addr, struct subnet, 4096, SPARSE);
MAP(route_map, HASH, struct vpc_addr, struct route, 262144, SPARSE);
MAP(node_addr_map, HASH, ipv4_t, own_t, 131072, SPARSE);
MAP(node_addr6_map, HASH, struct address, own_t, 131072, SPARSE);

MAP(sg_membership_map, HASH, struct vpc_addr, struct member, 262144, SPARSE);
MAP(sg_membership6_map, HASH, struct vpc_address, struct member, 262144, SPARSE);
MAP(pod_range_map, LPM_TRIE, struct range_key, for_pods_t, 262144, SPARSE);
/* The rules in force take at most half of each of these six, so that their successors fit beside them. */
MAP(policy_layer_map, HASH, set_id_t, struct layer, 65536, SPARSE);
MAP(policy_rule_map, HASH, struct rule_key, struct rule, 524288, SPARSE);
MAP(policy_peer_map, LPM_TRIE, struct peer_key, struct rule_bitmap, 4194304, SPARSE);
MAP(policy_peer6_map, LPM_TRIE, struct peer6_key, struct rule_bitmap, 4194304, SPARSE);
MAP(policy_port_map, LPM_TRIE, struct port_key, struct rule_bitmap, 4194304, SPARSE);
MAP(policy_class_map, HASH, struct class_key, struct rule_bitmap, 1048576, SPARSE);
/* Single ports go here while there is room, since each level of a trie costs a new flow time. */
MAP(policy_single_port_map, HASH, struct port_key, struct rule_bitmap, 131072, SPARSE);

MAP(service_map, HASH, struct service_key, struct service, 262144, SPARSE);
MAP(service6_map, HASH, struct service6_key, struct service, 262144, SPARSE);
MAP(backend_map, HASH, struct backend_key, struct backend, 1048576, SPARSE);

MAP(vpc_service_map, HASH, struct vpc_service_key, struct vpc_service, 131072, SPARSE);
MAP(exit_map, LPM_TRIE, struct exit_key, leads_out_t, 65536, SPARSE);
MAP(probe_port_map, HASH, struct probe_key, probed_t, 16384, SPARSE);
MAP(affinity_map, LRU_HASH, struct affinity_key, struct affinity, 16384, 0);
/* A flow's entries go with its pair in policy_ct_map, so that table's size and eviction serve both. */
MAP(ct_map, HASH, struct ct_key, struct nat_entry, 262144, BPF_F_NO_PREALLOC);

/* Not an LRU, which would let a flood evict an idle connection. reclaim.h makes room instead. */
MAP(policy_ct_map, HASH, struct ct_key, struct ct_entry, 262144, 0);
/* It takes memory as it fills, so that a node without IPv6 does not pay for it. The use of both tables adds up. */
MAP(policy_ct6_map, HASH, struct flow, struct ct_entry, 262144, BPF_F_NO_PREALLOC);
MAP(policy_ct_use_map, HASH, endpoint_id_t, entries_t, 8192, 0);
MAP(_outcomes, PERCPU_ARRAY, index_t, struct outcomes, 1, 0);
MAP(ipv4_frag_map, LRU_HASH, struct frag_key, struct frag_entry, 4096, 0);
MAP(ipv6_frag_map, LRU_HASH, struct frag6_key, struct frag_entry, 4096, 0);

MAP(counter_map, PERCPU_HASH, struct counter_key, struct counters, 8192, SPARSE);
/* Each reason's slot in struct counters. The loader sizes and fills it from enum reason. */
MAP(_reason_slot, ARRAY, index_t, index_t, 1, BPF_F_RDONLY_PROG);
MAP(lane_counter_map, PERCPU_ARRAY, index_t, struct lane_counters, MAX_LANES, 0);
MAP(event_loss_map, PERCPU_ARRAY, index_t, struct losses, 1, 0);
/* Bit n arms slot n of trace_filter_map. */
MAP(trace_armed_map, ARRAY, index_t, armed_t, 1, 0);
MAP(trace_filter_map, ARRAY, index_t, struct trace_filter, MAX_TRACES, 0);

struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, 16 << 20);
} event_ring SEC(".maps");

/* The prefix length that asks a trie for a whole key. */
#define KEY_BITS(key) ((sizeof(key) - sizeof((key).prefixlen)) * 8)

/* The only element of an array. The verifier still wants its NULL check. */
#define only(map)                                   \
	({                                          \
		__u32 zero = 0;                     \
		bpf_map_lookup_elem(&(map), &zero); \
	})
