/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Moves packets within an overlay Vpc, and keeps all others out of it. */
#pragma once

#include <linux/if_packet.h>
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

/* Turns a request into its answer, and reports whether it could. */
static __always_inline bool write_arp_reply(struct __sk_buff *skb, struct arp_frame *arp, const __u8 *mac)
{
	ipv4_t wanted = arp->target_addr;

	arp->operation = bpf_htons(ARP_REPLY);
	arp->target_addr = arp->sender_addr;
	arp->sender_addr = wanted;
	__builtin_memcpy(arp->dest, arp->sender_mac, sizeof(mac_t));
	__builtin_memcpy(arp->target_mac, arp->sender_mac, sizeof(mac_t));
	__builtin_memcpy(arp->source, mac, sizeof(mac_t));
	__builtin_memcpy(arp->sender_mac, mac, sizeof(mac_t));
	return !bpf_skb_store_bytes(skb, 0, arp, sizeof(*arp), 0);
}

static __always_inline bool same_mac(const __u8 *a, const __u8 *b)
{
	__u8 differs = 0;

	for (int i = 0; i < ETH_ALEN; i++)
		differs |= a[i] ^ b[i];
	return !differs;
}

/* Answers for every other address of the Pod's Subnet. No ARP leaves an overlay Pod but what answer_for_lease writes. */
__global int answer_arp(struct __sk_buff *skb, const struct endpoint *self)
{
	const mac_t gateway = GATEWAY_MAC;
	const struct subnet *subnet;
	struct arp_frame arp;

	if (!self || bpf_skb_load_bytes(skb, 0, &arp, sizeof(arp)))
		return TC_ACT_SHOT;
	if (arp.operation == bpf_htons(ARP_REPLY) && self->translates && self->leased && arp.sender_addr == self->leased)
		return same_mac(arp.source, self->pod_mac) && same_mac(arp.sender_mac, self->pod_mac) ? TC_NEXT : TC_ACT_SHOT;
	subnet = bpf_map_lookup_elem(&subnet_map, &(struct vpc_addr){.vpc_id = self->vpc_id, .addr = self->gateway});
	if (!subnet || arp.operation != bpf_htons(ARP_REQUEST))
		return TC_ACT_SHOT;
	if (arp.target_addr == self->addr || (arp.target_addr & subnet->netmask) != subnet->network)
		return TC_ACT_SHOT;
	return write_arp_reply(skb, &arp, gateway) ? bpf_redirect(skb->ifindex, 0) : TC_ACT_SHOT;
}

/* Tells the node's network that the Pod has its leased address, which its own kernel does not know of. */
__global int answer_for_lease(struct __sk_buff *skb, const struct endpoint *self)
{
	struct arp_frame arp;

	if (!self || !self->leased || bpf_skb_load_bytes(skb, 0, &arp, sizeof(arp)) ||
	    arp.operation != bpf_htons(ARP_REQUEST) || arp.target_addr != self->leased)
		return TC_NEXT;
	return write_arp_reply(skb, &arp, self->pod_mac) ? bpf_redirect(skb->ifindex, BPF_F_INGRESS) : TC_ACT_SHOT;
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

/* Addresses an overlay Pod's frame to its node, whose kernel then routes it. */
static __always_inline int hand_to_node(struct __sk_buff *skb, struct packet *p)
{
	if (bpf_skb_store_bytes(skb, 0, (void *)&p->self + offsetof(struct endpoint, node_mac), 2 * sizeof(mac_t), 0) ||
	    bpf_skb_change_type(skb, PACKET_HOST))
		return no_route(p);
	return pass_to_kernel(p);
}

/* An overlay carries only IPv4. */
static __always_inline const struct route *find_route(const struct packet *p, struct address addr)
{
	struct vpc_addr key = {.vpc_id = p->flow.scope, .addr = ipv4_of(addr)};

	return is_ipv4(addr) ? bpf_map_lookup_elem(&route_map, &key) : NULL;
}

/* Returns the route to an address, unless that needs a tunnel and the node has none. */
static __always_inline const struct route *usable_route(const struct packet *p, struct address addr)
{
	const struct route *route = find_route(p, addr);
	const struct config *config = only(config_map);

	return route && (route->ifindex || (config && config->tunnel_ifindex)) ? route : NULL;
}

/* On the stack, the key would add to that of every call below a hook, or need a function whose call slows the lane. */
MAP(_tunnel_key, PERCPU_ARRAY, index_t, struct bpf_tunnel_key, 1, 0);

static __always_inline int redirect_to_tunnel(struct __sk_buff *skb, vpc_id_t vpc, ipv4_t node_addr)
{
	const struct config *config = only(config_map);
	struct bpf_tunnel_key *tunnel = only(_tunnel_key);

	if (!tunnel || !config || !config->tunnel_ifindex)
		return TC_ACT_SHOT;
	tunnel->tunnel_id = vpc;
	tunnel->tunnel_ttl = 64;
	/* The tunnel key holds its addresses in host order. */
	tunnel->remote_ipv4 = bpf_ntohl(node_addr);
	tunnel->local_ipv4 = bpf_ntohl(config->tunnel_addr);
	if (bpf_skb_set_tunnel_key(skb, tunnel, sizeof(*tunnel), BPF_F_ZERO_CSUM_TX))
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
 * keeps the interface that a packet came in on, and the kernel's own forwarding gets
 * nothing from the tunnel, and from an overlay Pod only what is bound beyond its Vpc.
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
