/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Reads the headers. bpf_skb_load_bytes reaches past the linear part of the
 * buffer, where a large or fragmented packet may keep them.
 */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <bpf/bpf_endian.h>

#include "packet.h"

#define IP_MORE_FRAGMENTS 0x2000
#define IP_OFFSET_MASK 0x1fff

#define TCP_FIN 0x01
#define TCP_SYN 0x02
#define TCP_RST 0x04
#define TCP_ACK 0x10

/* linux/icmp.h would pull in the C library. */
#define ICMP_ECHO_REPLY 0
#define ICMP_UNREACHABLE 3
#define ICMP_ECHO 8
#define ICMP_TIME_EXCEEDED 11
#define ICMP_PARAMETER_PROBLEM 12
#define ICMP_TIMESTAMP 13
#define ICMP_TIMESTAMP_REPLY 14
/* Codes of ICMP_UNREACHABLE and of ICMP_TIME_EXCEEDED. */
#define ICMP_FRAGMENTATION_NEEDED 4
#define ICMP_TTL_EXCEEDED 0

/* The start of a transport header. An ICMP error quotes only the first 8 bytes. */
union transport {
	struct {
		__be16 sport, dport;
		__be32 seq, ack;
		__u8 offset, flags;
	};
	struct {
		__u8 type, code;
		__be16 checksum, id, mtu;
	} icmp;
};

/* The fixed part of a header that policy reads, or zero. */
static __always_inline __u32 transport_size(proto_t proto)
{
	switch (proto) {
	case IPPROTO_TCP:
		return 20;
	case IPPROTO_SCTP:
		return 12;
	case IPPROTO_UDP:
	case IPPROTO_ICMP:
		return 8;
	}
	return 0;
}

static __always_inline bool has_ports(proto_t proto)
{
	return proto == IPPROTO_TCP || proto == IPPROTO_UDP || proto == IPPROTO_SCTP;
}

/* Reports whether a segment opens a connection. */
static __always_inline bool is_syn(tcp_flags_t flags)
{
	return (flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
}

/* The other type of an ICMP query and answer, or the type itself. */
static __always_inline __u8 icmp_counterpart(__u8 type)
{
	switch (type) {
	case ICMP_ECHO:
		return ICMP_ECHO_REPLY;
	case ICMP_ECHO_REPLY:
		return ICMP_ECHO;
	case ICMP_TIMESTAMP:
		return ICMP_TIMESTAMP_REPLY;
	case ICMP_TIMESTAMP_REPLY:
		return ICMP_TIMESTAMP;
	}
	return type;
}

static __always_inline bool icmp_is_error(__u8 type)
{
	return type == ICMP_UNREACHABLE || type == ICMP_TIME_EXCEEDED || type == ICMP_PARAMETER_PROBLEM;
}

/* Turns a flow into that of its answers, at the same hook. */
static __always_inline void flow_reverse(struct ct_key *flow)
{
	ipv4_t addr = flow->saddr;
	port_t port = flow->sport;

	flow->saddr = flow->daddr;
	flow->daddr = addr;
	flow->sport = flow->dport;
	flow->dport = port;
	if (flow->proto == IPPROTO_ICMP)
		flow->icmp_type = icmp_counterpart(flow->icmp_type);
}

static __always_inline void flow_set_addresses(struct ct_key *flow, const struct iphdr *ip)
{
	flow->saddr = ip->saddr;
	flow->daddr = ip->daddr;
	flow->proto = ip->protocol;
	flow->sport = flow->dport = flow->icmp_type = 0;
}

static __always_inline void flow_set_ports(struct ct_key *flow, const union transport *l4)
{
	if (flow->proto != IPPROTO_ICMP) {
		flow->sport = l4->sport;
		flow->dport = l4->dport;
		return;
	}
	flow->icmp_type = l4->icmp.type;
	if (icmp_counterpart(l4->icmp.type) != l4->icmp.type)
		flow->sport = flow->dport = l4->icmp.id;
}

/* Reads the packet that an ICMP error quotes at offset. */
static __always_inline void parse_quote(struct __sk_buff *skb, struct packet *p, __u32 offset)
{
	union transport l4 = {};
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, offset, &ip, sizeof(ip)) || ip.ihl < 5)
		return;
	/* An error goes to the sender of what it quotes, or a flow would be a way in for others. */
	if (ip.saddr != p->flow.daddr || ip.frag_off & bpf_htons(IP_OFFSET_MASK))
		return;

	p->quoted = p->flow;
	flow_set_addresses(&p->quoted, &ip);
	if (transport_size(ip.protocol)) {
		if (bpf_skb_load_bytes(skb, offset + ip.ihl * 4, &l4, 8))
			return;
		flow_set_ports(&p->quoted, &l4);
	}
	p->visit.quote.daddr = ip.daddr;
	p->visit.quote.sport = p->quoted.sport;
	p->visit.quote.dport = p->quoted.dport;
	p->visit.quote.proto = ip.protocol;
	flow_reverse(&p->quoted);
	p->has_quote = true;
}

static __always_inline bool ip_is_valid(const struct iphdr *ip)
{
	return ip->version == 4 && ip->ihl >= 5;
}

static __always_inline void read_ip(struct packet *p, const struct iphdr *ip)
{
	__u16 fragment = bpf_ntohs(ip->frag_off);

	flow_set_addresses(&p->flow, ip);
	p->visit.ip_id = bpf_ntohs(ip->id);
	if (!ip_is_valid(ip))
		return;
	p->visit.fragment_offset = (fragment & IP_OFFSET_MASK) * 8;
	p->visit.more_fragments = !!(fragment & IP_MORE_FRAGMENTS);
}

static __always_inline void read_tcp(struct packet *p, const union transport *l4)
{
	p->visit.tcp_seq = bpf_ntohl(l4->seq);
	p->visit.tcp_flags = l4->flags;
}

/* Reads the transport header of a packet that is whole, or a first fragment. */
static __always_inline bool parse_transport(struct __sk_buff *skb, struct packet *p, const struct iphdr *ip)
{
	__u32 size = transport_size(ip->protocol);
	__u32 offset = ETH_HLEN + ip->ihl * 4;
	/* The length excludes a frame's padding. BIG TCP leaves it zero. */
	__u32 end = ip->tot_len ? ETH_HLEN + bpf_ntohs(ip->tot_len) : skb->len;
	union transport l4 = {};

	if (!size)
		return true;
	if (offset + size > end || offset + size > skb->len)
		return false;

	if (ip->protocol == IPPROTO_TCP) {
		if (bpf_skb_load_bytes(skb, offset, &l4, sizeof(l4)))
			return false;
		read_tcp(p, &l4);
	} else if (bpf_skb_load_bytes(skb, offset, &l4, 8)) {
		return false;
	}
	flow_set_ports(&p->flow, &l4);

	if (ip->protocol == IPPROTO_ICMP) {
		p->visit.icmp_code = l4.icmp.code;
		if (l4.icmp.type == ICMP_UNREACHABLE && l4.icmp.code == ICMP_FRAGMENTATION_NEEDED)
			p->visit.quote.mtu = bpf_ntohs(l4.icmp.mtu);
		if (icmp_is_error(l4.icmp.type))
			parse_quote(skb, p, offset + size);
	}
	return true;
}

/* Fills in the flow and the visit. A later fragment stops at its addresses. */
__global enum parsed parse(struct __sk_buff *skb, struct packet *p)
{
	struct iphdr ip;

	if (!p || skb->protocol != bpf_htons(ETH_P_IP))
		return PARSED_NOT_IPV4;
	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return PARSED_NOT_IPV4;

	read_ip(p, &ip);
	if (!ip_is_valid(&ip) || p->visit.fragment_offset || !parse_transport(skb, p, &ip))
		return PARSED_ADDRESSES;
	return PARSED_PORTS;
}
