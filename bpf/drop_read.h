/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads a buffer that the kernel is freeing: its headers, where it is, and which Pod it belongs to. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "conntrack.h"
#include "drop.h"

/* The cookie of the node's network namespace. The loader sets it. */
const volatile __u64 _node_netns;

#define NETDEV_ALIGN 32
#define NETDEV_HASH_ENTRIES 256
#define DST_FAKE_RTABLE 0x10
#define DST_METADATA 0x80
#define RTN_LOCAL 2

/* What follows the outer IP header of the tunnel's packet. */
struct __attribute__((packed)) tunnel_headers {
	__be16 sport, dport, length, checksum;
	__be32 flags, vni;
	struct ethhdr eth;
};

#define TUNNEL_OVERHEAD (sizeof(struct iphdr) + sizeof(struct tunnel_headers))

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

static __always_inline bool read_freed(const struct freed *f, void *to, __u32 size, const unsigned char *from)
{
	return from + size <= f->end && !bpf_probe_read_kernel(to, size, from);
}

/* Reads the IPv4 packet at f->header, and moves that on to its transport header. */
__global bool read_ipv4(struct freed *f, __u32 buffer_length)
{
	union transport l4 = {};
	struct kernel_drop *d;
	struct iphdr ip;
	__u16 fragment;

	if (!f || !read_freed(f, &ip, sizeof(ip), f->header) || !ip_is_valid(&ip))
		return false;
	d = &f->sum.first;
	fragment = bpf_ntohs(ip.frag_off);
	flow_set_addresses(&d->flow, &ip);
	d->sender = ip.saddr;
	d->receiver = ip.daddr;
	/* BIG TCP leaves the length zero. */
	d->length = ETH_HLEN + (ip.tot_len ? bpf_ntohs(ip.tot_len) : buffer_length);
	d->ip_id = bpf_ntohs(ip.id);
	d->fragment_offset = (fragment & IP_OFFSET_MASK) * 8;
	d->more_fragments = !!(fragment & IP_MORE_FRAGMENTS);
	f->ttl = ip.ttl;
	f->start = f->header;
	f->header += ip.ihl * 4;

	f->has_ports = false;
	if (d->fragment_offset || !transport_size(ip.protocol))
		return true;
	if (ip.protocol == IPPROTO_TCP ? !read_freed(f, &l4, sizeof(l4), f->header) : !read_freed(f, &l4, 8, f->header))
		return true;
	f->has_ports = true;
	flow_set_ports(&d->flow, &l4);
	if (ip.protocol == IPPROTO_ICMP)
		d->icmp_code = l4.icmp.code;
	if (ip.protocol == IPPROTO_ICMP && l4.icmp.type == ICMP_UNREACHABLE && l4.icmp.code == ICMP_FRAGMENTATION_NEEDED)
		d->quote.mtu = bpf_ntohs(l4.icmp.mtu);
	if (ip.protocol == IPPROTO_TCP) {
		d->tcp_seq = bpf_ntohl(l4.seq);
		d->tcp_flags = l4.flags;
	}
	return true;
}

/* Reads the packet that an ICMP error quotes, so that a trace of its flow shows where the error was lost. */
__global int read_quote(struct freed *f)
{
	union transport l4 = {};
	struct kernel_drop *d;
	struct iphdr ip;

	if (!f)
		return 0;
	d = &f->sum.first;
	if (d->flow.proto != IPPROTO_ICMP || !icmp_is_error(d->flow.icmp_type))
		return 0;
	f->header += transport_size(IPPROTO_ICMP);
	if (!read_freed(f, &ip, sizeof(ip), f->header) || !ip_is_valid(&ip) || ip.saddr != d->flow.daddr ||
	    ip.frag_off & bpf_htons(IP_OFFSET_MASK) || !read_freed(f, &l4, 8, f->header + ip.ihl * 4))
		return 0;
	flow_set_addresses(&f->translated, &ip);
	if (transport_size(ip.protocol))
		flow_set_ports(&f->translated, &l4);
	d->quote.daddr = ip.daddr;
	d->quote.sport = f->translated.sport;
	d->quote.dport = f->translated.dport;
	d->quote.proto = ip.protocol;
	d->direction = FLOW_REPLY;
	flow_reverse(&f->translated);
	return 0;
}

/* If the packet is the tunnel's, reads the one inside in its place. Returns false if that cannot be done. */
static __always_inline bool unwrap(struct freed *f)
{
	const struct config *config = only(config_map);
	struct kernel_drop *d = &f->sum.first;
	struct tunnel_headers tunnel;

	if (!config || !config->tunnel_ifindex || d->flow.proto != IPPROTO_UDP || d->flow.dport != config->tunnel_port ||
	    (d->flow.saddr != config->tunnel_addr && d->flow.daddr != config->tunnel_addr))
		return true;
	if (!read_freed(f, &tunnel, sizeof(tunnel), f->header) || tunnel.eth.h_proto != bpf_htons(ETH_P_IP))
		return false;
	d->kind.tunnelled = true;
	d->outer_saddr = d->flow.saddr;
	d->outer_daddr = d->flow.daddr;
	d->flow.scope = bpf_ntohl(tunnel.vni) >> 8;
	f->header += sizeof(tunnel);
	return read_ipv4(f, d->length - ETH_HLEN - TUNNEL_OVERHEAD);
}

/* Learns the direction, and what NAT hides, from netfilter's conntrack entry. */
__global int undo_nat(struct freed *f, unsigned long nfct)
{
	const struct nf_conn *ct = (void *)(nfct & ~NFCT_INFO_MASK);
	unsigned long info = nfct & NFCT_INFO_MASK;
	bool reply = info == IP_CT_ESTABLISHED_REPLY;
	/* The request as its initiator sent it, as its responder gets it, and as this packet shows it. */
	struct ct_key sent, arrives, shown;
	struct kernel_drop *d;

	if (!f || !ct || (info != IP_CT_NEW && info != IP_CT_ESTABLISHED && !reply))
		return 0;
	d = &f->sum.first;
	shown = d->flow;
	if (reply)
		flow_reverse(&shown);
	sent = arrives = shown;
	sent.saddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, src);
	/* A template, which only picks a zone, has no addresses. */
	if (!sent.saddr)
		return 0;
	sent.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst);
	arrives.saddr = nat_addr(ct, IP_CT_DIR_REPLY, dst);
	arrives.daddr = nat_addr(ct, IP_CT_DIR_REPLY, src);
	if (has_ports(shown.proto)) {
		sent.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
		arrives.dport = nat_port(ct, IP_CT_DIR_REPLY, src);
	}

	f->tracked = true;
	d->direction = reply ? FLOW_REPLY : FLOW_REQUEST;
	d->sender = reply ? arrives.daddr : sent.saddr;
	d->receiver = reply ? sent.saddr : arrives.daddr;
	if (shown.daddr != sent.daddr || shown.dport != sent.dport) {
		d->dialled_addr = sent.daddr;
		d->dialled_port = sent.dport;
	} else if (shown.daddr != arrives.daddr || shown.dport != arrives.dport) {
		d->real = (struct real_peer){.addr = arrives.daddr, .port = arrives.dport, .kind = PEER_BACKEND};
		sent.daddr = arrives.daddr;
		sent.dport = arrives.dport;
	}
	if (shown.saddr != sent.saddr) {
		port_t port = nat_port(ct, IP_CT_DIR_ORIGINAL, src);

		d->real = (struct real_peer){.addr = sent.saddr, .port = port, .kind = PEER_MASQUERADED};
	} else {
		sent.saddr = arrives.saddr;
	}
	if (reply)
		flow_reverse(&sent);
	f->translated = sent;
	return 0;
}

/* Learns the same from the entry at the Pod's hook. */
__global int recall_flow(struct freed *f)
{
	const struct ct_entry *entry;
	struct kernel_drop *d;

	if (!f)
		return 0;
	d = &f->sum.first;
	f->translated.scope = d->flow.scope;
	f->translated.endpoint = d->flow.endpoint;
	f->translated.hook = d->flow.hook;
	entry = ct_lookup(&f->translated);
	if (!entry)
		return 0;
	f->tracked = true;
	d->direction = entry->direction;
	if (entry->dialled.addr) {
		d->dialled_addr = entry->dialled.addr;
		d->dialled_port = entry->dialled.port;
	}
	if (d->quote.daddr || (entry->real.kind != PEER_MASQUERADED && entry->real.kind != PEER_BACKEND))
		return 0;
	d->real = entry->real;
	if (d->flow.hook == POLICY_HOOK_POD_EGRESS) {
		f->translated.daddr = d->receiver = entry->real.addr;
		f->translated.dport = entry->real.port;
	} else {
		f->translated.saddr = d->sender = entry->real.addr;
		f->translated.sport = entry->real.port;
	}
	return 0;
}

static __always_inline const struct endpoint *pod_behind(ifindex_t ifindex)
{
	return bpf_map_lookup_elem(&ifindex_subnet, &ifindex);
}

static __always_inline bool belongs_to(struct freed *f, const struct endpoint *pod, bool is_sender)
{
	struct ct_key *flow = &f->sum.first.flow;

	flow->endpoint = pod->endpoint;
	flow->scope = pod->vpc_id;
	flow->hook = is_sender ? POLICY_HOOK_POD_EGRESS : POLICY_HOOK_POD_INGRESS;
	f->overlay = pod->overlay;
	return true;
}

static __always_inline bool belongs_to_address(struct freed *f, ipv4_t addr, bool is_sender)
{
	struct ct_key *flow = &f->sum.first.flow;
	struct vpc_addr key = {.vpc_id = flow->scope, .addr = addr};
	const struct local_pod *pod = bpf_map_lookup_elem(&_local_pods, &key);

	if (!pod)
		return false;
	flow->endpoint = pod->endpoint;
	flow->scope = pod->vpc_id;
	flow->hook = is_sender ? POLICY_HOOK_POD_EGRESS : POLICY_HOOK_POD_INGRESS;
	return true;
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
		return belongs_to(f, pod, pod->addr == d->sender);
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

static __always_inline enum passage passage_on_node(const struct freed *f)
{
	const struct rtable *route = (const void *)ip_route(f);
	const struct dst_entry *stand_in = f->route;
	const struct net_device *dev = f->dev;

	if (!f->came_in)
		return PASSAGE_SENDING;
	if (route)
		return BPF_CORE_READ(route, rt_type) == RTN_LOCAL ? PASSAGE_RECEIVING : PASSAGE_FORWARDING;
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

	if (d->flow.proto == IPPROTO_ICMP)
		return f->has_ports && d->flow.icmp_type == ICMP_ECHO_REPLY;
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
	f->header = head + skb->network_header;
	f->end = head + skb->tail;
	if (!read_ipv4(f, skb->len) || (!pod && !unwrap(f)))
		return false;
	f->translated = d->flow;
	d->direction = looks_like_reply(f) ? FLOW_REPLY : FLOW_REQUEST;
	read_quote(f);

	if (pod) {
		/* A packet that has just crossed the veth has not come in yet. */
		bool sending = !f->came_in && d->flow.daddr != pod->addr;

		d->kind.place = PLACE_POD;
		d->kind.passage = sending ? PASSAGE_SENDING : PASSAGE_RECEIVING;
		/* What a bridge floods reaches Pods that it is not for. */
		f->for_another = !sending && d->flow.daddr != pod->addr;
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
