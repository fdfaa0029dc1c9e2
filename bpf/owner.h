/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Finds whose an address is, in the map of its family. The lookups are not
 * inlined, or their keys would add to the stack of every call that follows.
 */
#pragma once

#include "address.h"

/* Returns the Pod or external peer at an address, or NULL. */
static __noinline const struct member *member_at(vpc_id_t vpc, const struct address *addr)
{
	if (is_ipv4(*addr))
		return apart(bpf_map_lookup_elem(&sg_membership_map, &(struct vpc_addr){vpc, ipv4_of(*addr)}));
	return bpf_map_lookup_elem(&sg_membership6_map, &(struct vpc_address){.vpc_id = vpc, .addr = *addr});
}

/* Returns NULL for an address that is no node's, and else whether it is this node's. */
static __noinline const own_t *node_at(const struct address *addr)
{
	struct address key = *addr;

	if (is_ipv4(key))
		return apart(bpf_map_lookup_elem(&node_addr_map, &(ipv4_t){ipv4_of(key)}));
	return bpf_map_lookup_elem(&node_addr6_map, &key);
}

static __always_inline bool is_own_node(const struct address *addr)
{
	const own_t *own = node_at(addr);

	return own && *own;
}

/* Returns NULL for an address outside the ranges of Pods, and else whether a Pod may have it. */
static __noinline const for_pods_t *pod_range_at(const struct address *addr)
{
	return bpf_map_lookup_elem(&pod_range_map, &(struct range_key){sizeof(*addr) * 8, *addr});
}

/* Returns the class of an address of Vpc default that no known Pod has. */
static __always_inline class_id_t class_of_unknown(const struct address *addr)
{
	const for_pods_t *for_pods = pod_range_at(addr);

	return for_pods && *for_pods && !node_at(addr) ? AWAITED_CLASS : 0;
}

/* Returns a port of a Service, or with no port and protocol its ClusterIP. */
static __noinline const struct service *service_at(const struct address *addr, port_t port, proto_t proto)
{
	if (is_ipv4(*addr))
		return apart(bpf_map_lookup_elem(&service_map, &(struct service_key){.addr = ipv4_of(*addr), .port = port, .proto = proto}));
	return bpf_map_lookup_elem(&service6_map, &(struct service6_key){.addr = *addr, .port = port, .proto = proto});
}
