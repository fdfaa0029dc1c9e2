/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Moves packets within an overlay Vpc, and keeps all others out of it. */
#pragma once

#include <linux/pkt_cls.h>

#include "event.h"
#include "owner.h"
#include "parse.h"

/* Hands the packet to the next program. TCX_NEXT has the same value. */
#define TC_NEXT TC_ACT_UNSPEC

/* An overlay Pod sends every frame to this locally administered address. */
#define GATEWAY_MAC {0x02, 'j', 'u', 'n', 'o', 0x01}

#define ARP_REQUEST 1
#define ARP_REPLY 2

struct __attribute__((packed)) arp_frame {
	mac_t dest, source;
	__be16 ether_type, hardware, protocol;
	__u8 hardware_len, protocol_len;
	__be16 operation;
	mac_t sender_mac;
	ipv4_t sender_addr;
	mac_t target_mac;
	ipv4_t target_addr;
};

/* Answers for every other address of the Pod's Subnet. No ARP leaves an overlay Pod. */
static __noinline int answer_arp(struct __sk_buff *skb, const struct endpoint *self)
{
	struct vpc_addr key = {.vpc_id = self->vpc_id, .addr = self->gateway};
	const struct subnet *subnet = bpf_map_lookup_elem(&subnet_map, &key);
	const mac_t gateway = GATEWAY_MAC;
	struct arp_frame arp;
	ipv4_t wanted;

	if (!subnet || bpf_skb_load_bytes(skb, 0, &arp, sizeof(arp)) || arp.operation != bpf_htons(ARP_REQUEST))
		return TC_ACT_SHOT;
	wanted = arp.target_addr;
	if (wanted == self->addr || (wanted & subnet->netmask) != subnet->network)
		return TC_ACT_SHOT;

	arp.operation = bpf_htons(ARP_REPLY);
	arp.target_addr = arp.sender_addr;
	arp.sender_addr = wanted;
	__builtin_memcpy(arp.dest, arp.sender_mac, sizeof(mac_t));
	__builtin_memcpy(arp.target_mac, arp.sender_mac, sizeof(mac_t));
	__builtin_memcpy(arp.source, gateway, sizeof(mac_t));
	__builtin_memcpy(arp.sender_mac, gateway, sizeof(mac_t));
	if (bpf_skb_store_bytes(skb, 0, &arp, sizeof(arp), 0))
		return TC_ACT_SHOT;
	return bpf_redirect(skb->ifindex, 0);
}

static __always_inline int no_route(struct packet *p)
{
	step(p, REASON_NO_ROUTE, VERDICT_DROP);
	return TC_ACT_SHOT;
}

static __always_inline int pass_to_kernel(struct packet *p)
{
	step(p, REASON_PASS_TO_KERNEL, VERDICT_PASS);
	return TC_NEXT;
}

/* An overlay carries only IPv4. */
static __always_inline const struct route *find_route(const struct packet *p, struct address addr)
{
	struct vpc_addr key = {.vpc_id = p->flow.scope, .addr = ipv4_of(addr)};

	return is_ipv4(addr) ? bpf_map_lookup_elem(&route_map, &key) : NULL;
}

/* Returns the route to the packet's destination, unless that needs a tunnel and the node has none. */
static __always_inline const struct route *usable_route(const struct packet *p)
{
	const struct route *route = find_route(p, p->flow.daddr);
	const struct config *config = only(config_map);

	return route && (route->ifindex || (config && config->tunnel_ifindex)) ? route : NULL;
}

/* Not inlined, or the tunnel key would add to the stack of every call below a hook. */
static __noinline int redirect_to_tunnel(struct __sk_buff *skb, vpc_id_t vpc, ipv4_t node_addr)
{
	const struct config *config = only(config_map);
	struct bpf_tunnel_key tunnel = {.tunnel_id = vpc, .tunnel_ttl = 64};

	if (!config || !config->tunnel_ifindex)
		return TC_ACT_SHOT;
	/* The tunnel key holds its addresses in host order. */
	tunnel.remote_ipv4 = bpf_ntohl(node_addr);
	tunnel.local_ipv4 = bpf_ntohl(config->tunnel_addr);
	if (bpf_skb_set_tunnel_key(skb, &tunnel, sizeof(tunnel), BPF_F_ZERO_CSUM_TX))
		return TC_ACT_SHOT;
	return bpf_redirect(config->tunnel_ifindex, 0);
}

/*
 * Sends a packet on its route, or returns TC_ACT_SHOT with the packet unchanged.
 * Not by bpf_redirect_peer, which would skip the receiver's pod_ingress.
 */
static __always_inline int redirect(struct __sk_buff *skb, vpc_id_t vpc, const struct route *route)
{
	struct {
		mac_t dest, source;
	} macs = {.source = GATEWAY_MAC};

	if (!route->ifindex)
		return redirect_to_tunnel(skb, vpc, route->node_addr);
	__builtin_memcpy(macs.dest, route->mac, sizeof(mac_t));
	return bpf_skb_store_bytes(skb, 0, &macs, sizeof(macs), 0) ? TC_ACT_SHOT : bpf_redirect(route->ifindex, 0);
}

static __always_inline int forward(struct __sk_buff *skb, struct packet *p, const struct route *route)
{
	if (!route || redirect(skb, p->flow.scope, route) == TC_ACT_SHOT)
		return no_route(p);
	step(p, route->ifindex ? REASON_REDIRECT_IFINDEX : REASON_REDIRECT_VXLAN, VERDICT_REDIRECT);
	return TC_ACT_REDIRECT;
}

/* Accepts a packet only from the node that hosts its inner source. */
static __always_inline int forward_from_tunnel(struct __sk_buff *skb, struct packet *p,
					       const struct bpf_tunnel_key *tunnel)
{
	const struct route *route = find_route(p, p->flow.saddr);
	const struct config *config = only(config_map);

	/* Only the tunnel's own address is accepted: aims_at_tunnel cannot guard those that other nodes do not know. */
	if (!route || !config || route->ifindex || route->node_addr != bpf_htonl(tunnel->remote_ipv4) ||
	    config->tunnel_addr != bpf_htonl(tunnel->local_ipv4)) {
		step(p, REASON_SOURCE_DROP, VERDICT_DROP);
		return TC_ACT_SHOT;
	}
	route = find_route(p, p->flow.daddr);
	return forward(skb, p, route && route->ifindex ? route : NULL);
}

static __always_inline bool is_tunnel_port(port_t port)
{
	const struct config *config = only(config_map);

	return config && port == config->tunnel_port;
}

/*
 * Reports whether a chained Pod sends to a node's tunnel port. Such a packet may
 * leave masqueraded as its node, which the tunnel would trust.
 */
static __always_inline bool aims_at_tunnel(const struct packet *p)
{
	return p->flow.proto == IPPROTO_UDP && is_tunnel_port(p->flow.dport) && is_ipv4(p->flow.daddr) &&
	       node_at(&p->flow.daddr);
}

/*
 * Reports whether one of these programs redirected the packet here. A redirect
 * keeps the interface that a packet came in on, and neither the tunnel nor an
 * overlay Pod's veth lets anything reach the kernel's own forwarding.
 */
static __always_inline bool came_from_vpc(const struct __sk_buff *skb, vpc_id_t vpc)
{
	const struct config *config = only(config_map);
	ifindex_t from = skb->ingress_ifindex;
	const struct endpoint *sender;

	if (from && config && from == config->tunnel_ifindex)
		return true;
	sender = bpf_map_lookup_elem(&ifindex_subnet, &from);
	return sender && sender->vpc_id == vpc;
}
