/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Finds where the kernel is freeing a buffer, and which Pod it belongs to. */
#pragma once

#include "drop_read.h"

/* The cookie of the node's network namespace. The loader sets it. */
const volatile __u64 _node_netns;

#define NETDEV_ALIGN 32
#define NETDEV_HASH_ENTRIES 256
#define DST_FAKE_RTABLE 0x10
#define DST_METADATA 0x80
#define RTN_LOCAL 2
#define LOOPBACK_IFINDEX 1

static __always_inline bool is_on_node(const struct net_device *dev)
{
	return BPF_CORE_READ(dev, nd_net.net, net_cookie) == _node_netns;
}

static __always_inline const struct net_device *first_private_word(const struct net_device *dev)
{
	__u32 offset = (bpf_core_type_size(struct net_device) + NETDEV_ALIGN - 1) & -NETDEV_ALIGN;
	const struct net_device *word;

	bpf_probe_read_kernel(&word, sizeof(word), (const void *)dev + offset);
	return word;
}

/*
 * Returns a veth's other end, or NULL for any other device. veth is often a module, whose types
 * the agent may not use. Its private data begins with the peer, and only a true peer points back.
 */
static __always_inline const struct net_device *veth_peer(const struct net_device *dev)
{
	const struct net_device *peer = first_private_word(dev);

	return peer && first_private_word(peer) == dev ? peer : NULL;
}

static __always_inline const struct net_device *device_at(const struct net *net, ifindex_t ifindex)
{
	const struct hlist_head *bucket = BPF_CORE_READ(net, dev_index_head) + ifindex % NETDEV_HASH_ENTRIES;
	const struct hlist_node *node = BPF_CORE_READ(bucket, first);

	for (int i = 0; i < 4 && node; i++) {
		const struct net_device *dev = (const void *)node - bpf_core_field_offset(struct net_device, index_hlist);

		if ((ifindex_t)BPF_CORE_READ(dev, ifindex) == ifindex)
			return dev;
		node = BPF_CORE_READ(node, next);
	}
	return NULL;
}

/* A packet has no device early on its way out, and again once it has reached a socket. sk may be NULL. */
static __always_inline const struct net_device *find_device(const struct sk_buff *skb, const struct sock *sk,
							    const struct freed *f)
{
	const struct dst_entry *route = f->route;
	const struct net_device *dev = skb->dev;

	/* UDP keeps other things in that member of a queued buffer, so the socket goes first. */
	if (sk && f->came_in)
		return device_at(BPF_CORE_READ(sk, __sk_common.skc_net.net), f->came_in);
	if (dev || !route)
		return dev;
	dev = BPF_CORE_READ(route, dev);
	return f->came_in ? device_at(BPF_CORE_READ(dev, nd_net.net), f->came_in) : dev;
}

static __always_inline const struct endpoint *pod_behind(ifindex_t ifindex)
{
	return bpf_map_lookup_elem(&ifindex_subnet, &ifindex);
}

static __always_inline bool counts_for(struct freed *f, struct local_pod pod, bool is_sender)
{
	struct flow *flow = &f->sum.first.flow;

	flow->endpoint = pod.endpoint;
	flow->scope = pod.vpc_id;
	flow->hook = is_sender ? POLICY_HOOK_POD_EGRESS : POLICY_HOOK_POD_INGRESS;
	return true;
}

static __always_inline bool belongs_to(struct freed *f, const struct endpoint *pod, bool is_sender)
{
	f->overlay = pod->overlay;
	return counts_for(f, (struct local_pod){pod->endpoint, pod->vpc_id}, is_sender);
}

static __always_inline bool belongs_to_address(struct freed *f, struct address addr, bool is_sender)
{
	struct vpc_address key = {.vpc_id = f->sum.first.flow.scope, .addr = addr};
	const struct local_pod *pod = bpf_map_lookup_elem(&_local_pods, &key);

	return pod && counts_for(f, *pod, is_sender);
}

/* Finds the Pod of a packet on the node: its sender if that is here, or else its receiver. */
__global bool find_pod_on_node(struct freed *f)
{
	const struct net_device *dev;
	const struct endpoint *pod;
	struct kernel_drop *d;

	if (!f)
		return false;
	d = &f->sum.first;
	pod = d->kind.tunnelled ? NULL : pod_behind(f->came_in);
	if (pod)
		return belongs_to(f, pod, true);
	/* Vpcs reuse addresses, so an overlay Pod is known only by its veth or by the tunnel's header. */
	dev = f->dev;
	pod = d->kind.tunnelled ? NULL : pod_behind(BPF_CORE_READ(dev, ifindex));
	if (pod && pod->overlay)
		return belongs_to(f, pod, is_own_address(pod, d->sender));
	return belongs_to_address(f, d->sender, true) || belongs_to_address(f, d->receiver, false);
}

/* Returns the Pod whose end of a veth a device is, if it is one of this node's. */
static __always_inline const struct endpoint *pod_around(const struct net_device *dev)
{
	const struct net_device *peer = veth_peer(dev);

	return peer && is_on_node(peer) ? pod_behind(BPF_CORE_READ(peer, ifindex)) : NULL;
}

/* Returns the packet's route, unless it is a stand-in of a bridge or a tunnel. */
static __always_inline const struct dst_entry *ip_route(const struct freed *f)
{
	const struct dst_entry *route = f->route;

	return route && !(BPF_CORE_READ(route, flags) & (DST_FAKE_RTABLE | DST_METADATA)) ? route : NULL;
}

/* Reports whether a route leads to the node itself. IPv6 may be a module, whose types the agent may not use. */
static __always_inline bool is_local_route(const struct freed *f, const struct dst_entry *route)
{
	if (is_ipv4(f->sum.first.flow.daddr))
		return BPF_CORE_READ((const struct rtable *)route, rt_type) == RTN_LOCAL;
	return BPF_CORE_READ(route, dev, ifindex) == LOOPBACK_IFINDEX && !BPF_CORE_READ(route, error);
}

static __always_inline enum passage passage_on_node(const struct freed *f)
{
	const struct dst_entry *route = ip_route(f);
	const struct dst_entry *stand_in = f->route;
	const struct net_device *dev = f->dev;

	if (!f->came_in)
		return PASSAGE_SENDING;
	if (route)
		return is_local_route(f, route) ? PASSAGE_RECEIVING : PASSAGE_FORWARDING;
	if (stand_in && BPF_CORE_READ(stand_in, flags) & DST_FAKE_RTABLE)
		return PASSAGE_FORWARDING;
	/* A redirect or a bridge has moved it to another device, unless that is the bridge itself. */
	if ((ifindex_t)BPF_CORE_READ(dev, ifindex) == f->came_in || BPF_CORE_READ_BITFIELD_PROBED(dev, priv_flags) & IFF_EBRIDGE)
		return PASSAGE_RECEIVING;
	return PASSAGE_FORWARDING;
}

static __always_inline bool looks_like_reply(const struct freed *f)
{
	const struct kernel_drop *d = &f->sum.first;

	if (is_icmp(&d->flow))
		return has_quote(&f->headers) || (f->has_ports && icmp_is(&d->flow, ICMP_ECHO_REPLY, ICMPV6_ECHO_REPLY));
	return (d->tcp_flags & (TCP_SYN | TCP_ACK)) == (TCP_SYN | TCP_ACK);
}

/* Fills in the packet, its place and its Pod. Returns false if it is none of this node's Pods'. */
static __always_inline bool identify(const struct sk_buff *skb, const struct sock *sk, struct freed *f)
{
	struct kernel_drop *d = &f->sum.first;
	const struct endpoint *pod = NULL;
	/* Read as a number, since the verifier allows no sums with the kernel's pointers. */
	const unsigned char *head = BPF_CORE_READ(skb, head);

	f->came_in = skb->skb_iif;
	f->route = (void *)(skb->_skb_refdst & ~1UL);
	f->dev = find_device(skb, sk, f);
	barrier(); /* from here on the verifier sees the device as a number too */
	if (!f->dev)
		return false;
	if (!is_on_node(f->dev)) {
		pod = pod_around(f->dev);
		if (!pod)
			return false;
	}

	__builtin_memset(d, 0, sizeof(*d));
	f->tracked = f->overlay = false;
	f->packet.start = head + skb->network_header;
	f->packet.size = skb->tail > skb->network_header ? skb->tail - skb->network_header : 0;
	/* Some of the headers may have been pulled from the buffer, which its length then leaves out. */
	if (!read_freed(f, bpf_ntohs(skb->protocol), skb->len > f->packet.size ? skb->len : f->packet.size) || (!pod && !unwrap(f)))
		return false;
	/* Discovery passes the hooks unreported too, and the kernel frees much of it as if it were lost. */
	if (icmp_is_discovery(&d->flow))
		return false;
	/* By the quoted flow, a trace of it shows where an error was lost. */
	f->translated = has_quote(&f->headers) ? f->headers.quoted : d->flow;
	d->direction = looks_like_reply(f) ? FLOW_REPLY : FLOW_REQUEST;

	if (pod) {
		/* A packet that has just crossed the veth has not come in yet. */
		bool for_pod = is_own_address(pod, d->flow.daddr), sending = !f->came_in && !for_pod;

		d->kind.place = PLACE_POD;
		d->kind.passage = sending ? PASSAGE_SENDING : PASSAGE_RECEIVING;
		/* What a bridge floods reaches Pods that it is not for. */
		f->for_another = !sending && !for_pod;
		if (f->for_another && !pod->router)
			return false;
		belongs_to(f, pod, sending);
	} else {
		if (!d->kind.tunnelled && bpf_core_field_exists(skb->_nfct))
			undo_nat(f, skb->_nfct);
		if (!find_pod_on_node(f))
			return false;
		d->kind.place = PLACE_NODE;
		d->kind.passage = passage_on_node(f);
	}
	if (!f->tracked)
		recall_flow(f);
	return true;
}
