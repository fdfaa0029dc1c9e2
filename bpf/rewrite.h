/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Rewrites an IPv4 packet as p->nat says, or turns it into a refusal. */
#pragma once

#include "forward.h"

#define TCP_CHECKSUM_OFFSET 16
#define UDP_CHECKSUM_OFFSET 6
#define ICMP_PORT_UNREACHABLE 3
#define IP_DONT_FRAGMENT 0x4000

/* Replaces the addresses of the IP header at an offset. Returns their change to a checksum, or a negative number. */
__global __s64 rewrite_addresses(struct __sk_buff *skb, __u32 header, ipv4_t saddr, ipv4_t daddr)
{
	ipv4_t from[2], to[2] = {saddr, daddr};
	__u32 offset = header + offsetof(struct iphdr, saddr);
	__s64 change;

	if (bpf_skb_load_bytes(skb, offset, from, sizeof(from)) || bpf_skb_store_bytes(skb, offset, to, sizeof(to), 0))
		return -1;
	change = bpf_csum_diff(from, sizeof(from), to, sizeof(to), 0);
	return bpf_l3_csum_replace(skb, header + offsetof(struct iphdr, check), 0, change, 0) ?: change;
}

/* Replaces the two ports at an offset, and mends the checksum at another. */
__global bool rewrite_ports(struct __sk_buff *skb, __u32 offset, __u32 ports, __u32 checksum, __u64 flags)
{
	__u32 old;

	return !bpf_skb_load_bytes(skb, offset, &old, sizeof(old)) && !bpf_skb_store_bytes(skb, offset, &ports, sizeof(ports), 0) &&
	       !bpf_l4_csum_replace(skb, checksum, old, ports, flags | sizeof(ports));
}

static __always_inline __u32 port_pair(port_t sport, port_t dport)
{
	return (__u32)dport << 16 | sport;
}

static __always_inline bool is_tcp_or_udp(proto_t proto)
{
	return proto == IPPROTO_TCP || proto == IPPROTO_UDP;
}

/* Returns the new source of an ICMP error. One from a router on the way keeps the router's. */
static __always_inline ipv4_t translated_source(const struct packet *p)
{
	ipv4_t source = ipv4_of(p->flow.saddr);

	return source == p->nat.key.saddr ? p->nat.to.new_saddr : source;
}

/* Rewrites the packet that an ICMP error quotes, which runs the other way. Its IP header keeps its sum, and so the error does. */
static __always_inline bool rewrite_quote(struct __sk_buff *skb, const struct packet *p)
{
	const struct nat_entry *to = &p->nat.to;
	__u32 icmp = p->headers.ip.next;

	if (rewrite_addresses(skb, icmp + UDP_HEADER_SIZE, to->new_daddr, to->new_saddr) < 0)
		return false;
	return !is_tcp_or_udp(p->nat.key.proto) || rewrite_ports(skb, p->headers.quoted_ip.next, port_pair(to->new_dport, to->new_sport),
								  icmp + offsetof(union transport, icmp.checksum), 0);
}

/* Replaces the ports of TCP or UDP at an offset. change is that of the addresses, which their checksum covers too. */
static __always_inline bool rewrite_transport(struct __sk_buff *skb, __u32 offset, proto_t proto, __s64 change,
					      const struct nat_entry *to)
{
	__u32 checksum = offset + (proto == IPPROTO_TCP ? TCP_CHECKSUM_OFFSET : UDP_CHECKSUM_OFFSET);
	__u64 flags = proto == IPPROTO_UDP ? BPF_F_MARK_MANGLED_0 : 0;

	return !bpf_l4_csum_replace(skb, checksum, 0, change, flags | BPF_F_PSEUDO_HDR) &&
	       rewrite_ports(skb, offset, port_pair(to->new_sport, to->new_dport), checksum, flags);
}

/* Gives the packet the tuple in p->nat.to. */
__global bool nat_rewrite(struct __sk_buff *skb, const struct packet *p)
{
	__s64 change;

	if (!p)
		return false;
	change = rewrite_addresses(skb, ETH_HLEN, translated_source(p), p->nat.to.new_daddr);
	if (change < 0)
		return false;
	if (has_quote(&p->headers))
		return rewrite_quote(skb, p);
	/* No other protocol's checksum covers the addresses. */
	if (p->visit.fragment_offset || !is_tcp_or_udp(p->flow.proto))
		return true;
	return rewrite_transport(skb, p->headers.ip.next, p->flow.proto, change, &p->nat.to);
}

/* An IP header with a reset, or with an ICMP error and its quote. */
struct refusal {
	struct iphdr ip;
	union {
		struct {
			union transport head;
			__u16 checksum, urgent;
		} tcp;
		struct {
			__u8 type, code;
			__u16 checksum;
			__u32 unused;
			struct iphdr quoted_ip;
			__u8 quoted_udp[UDP_HEADER_SIZE];
		} icmp;
	};
};

static __always_inline __u16 checksum_of(void *bytes, __u32 size, __u32 seed)
{
	__u32 sum = bpf_csum_diff(NULL, 0, bytes, size, seed);

	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

/*
 * Answers a packet with a reset, or UDP with "port unreachable". Linux takes an ICMP error that comes while
 * connect still runs for a hint, and would try again a second later. The answer skips pod_ingress.
 */
__global int refuse(struct __sk_buff *skb, const struct packet *p)
{
	struct refusal r = {.ip = {.version = 4, .ihl = sizeof(r.ip) / 4, .frag_off = bpf_htons(IP_DONT_FRAGMENT), .ttl = 64}};
	__u32 size = sizeof(r.ip) + TCP_HEADER_SIZE;
	struct {
		mac_t dest, source;
	} macs = {.source = GATEWAY_MAC};

	if (!p || p->visit.fragment_offset || p->headers.ip.next != ETH_HLEN + sizeof(r.ip))
		return TC_ACT_SHOT;
	r.ip.saddr = p->nat.key.daddr;
	r.ip.daddr = p->nat.key.saddr;
	if (p->flow.proto == IPPROTO_TCP) {
		if (p->visit.tcp_flags & TCP_RST || bpf_skb_load_bytes(skb, ETH_HLEN + sizeof(r.ip) + 8, &r.tcp.head.seq, 4))
			return TC_ACT_SHOT;
		r.ip.protocol = IPPROTO_TCP;
		r.tcp.head.sport = p->flow.dport;
		r.tcp.head.dport = p->flow.sport;
		r.tcp.head.ack = bpf_htonl(p->visit.tcp_seq + 1);
		r.tcp.head.offset = TCP_HEADER_SIZE / 4 << 4;
		r.tcp.head.flags = TCP_RST | TCP_ACK;
		/* The addresses lie just before the segment, and the seed is the rest of its pseudo header. */
		r.tcp.checksum = checksum_of((void *)&r + offsetof(struct iphdr, saddr), 8 + TCP_HEADER_SIZE, bpf_htons(IPPROTO_TCP + TCP_HEADER_SIZE));
	} else {
		if (bpf_skb_load_bytes(skb, ETH_HLEN, &r.icmp.quoted_ip, sizeof(r.ip) + UDP_HEADER_SIZE))
			return TC_ACT_SHOT;
		size = sizeof(r);
		r.ip.protocol = IPPROTO_ICMP;
		r.icmp.type = ICMP_UNREACHABLE;
		r.icmp.code = ICMP_PORT_UNREACHABLE;
		r.icmp.checksum = checksum_of(&r.icmp, sizeof(r.icmp), 0);
	}
	r.ip.tot_len = bpf_htons(size);
	r.ip.check = checksum_of(&r.ip, sizeof(r.ip), 0);
	__builtin_memcpy(macs.dest, p->self.pod_mac, sizeof(mac_t));
	/* A reset is padded to the same size, which the receiver trims. */
	if (bpf_skb_change_tail(skb, ETH_HLEN + sizeof(r), 0) || bpf_skb_store_bytes(skb, 0, &macs, sizeof(macs), 0) ||
	    bpf_skb_store_bytes(skb, ETH_HLEN, &r, sizeof(r), BPF_F_RECOMPUTE_CSUM) || bpf_skb_change_type(skb, PACKET_HOST))
		return TC_ACT_SHOT;
	return bpf_redirect_peer(skb->ifindex, 0);
}
