/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads an IP header of either family into one form, from wherever a program finds its packet. */
#pragma once

#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <bpf/bpf_endian.h>

#include "address.h"

#define IP_MORE_FRAGMENTS 0x2000
#define IP_OFFSET_MASK 0x1fff
#define IPV6_MORE_FRAGMENTS 0x0001
#define IPV6_OFFSET_MASK 0xfff8

/* The end of a packet whose header gives no length, as with BIG TCP. */
#define NO_END ((__u32)-1)

/* How far the headers could be read. */
enum __attribute__((packed)) parsed {
	PARSED_NOT_IP,
	PARSED_ADDRESSES,
	PARSED_PORTS,
};

/* How a program reads its packet. */
enum source {
	SOURCE_FRAME,  /* a struct __sk_buff, from its Ethernet header */
	SOURCE_DYNPTR, /* a struct bpf_dynptr, from the IP header */
	SOURCE_MEMORY, /* a struct memory, from the IP header */
};

/* Bytes of the kernel's. */
struct memory {
	const unsigned char *start;
	__u32 size;
};

struct ip_header {
	struct address saddr, daddr;
	/* Where the header and its extensions end, and where the packet does without a frame's padding. */
	__u32 next, end;
	/* Zero for IPv6, except in a fragment. */
	__u32 id;
	/* In bytes. */
	__u16 fragment_offset;
	flag_t more_fragments;
	/* An IPv6 packet has a fragment header, which says that fragment_proto follows it. */
	flag_t has_fragment_header;
	proto_t fragment_proto;
	proto_t proto;
	__u8 hop_limit;
};

/* The first eight bytes of an IPv6 extension header. */
struct extension {
	proto_t next;
	/* In units of eight bytes, without the first. */
	__u8 length;
	union {
		__be16 fragment;
		struct {
			__u8 routing_type, segments_left;
		};
	};
	__be32 id;
};

static __always_inline __u32 at_most(__u32 n, __u32 limit)
{
	return n < limit ? n : limit;
}

/* Copies bytes of the packet, and reports whether they exist. It reaches past the linear part of a buffer, except in memory. */
static __always_inline bool load(enum source source, void *from, __u32 offset, void *to, __u32 size)
{
	const struct memory *memory = from;

	switch (source) {
	case SOURCE_FRAME:
		return !bpf_skb_load_bytes(from, offset, to, size);
	case SOURCE_DYNPTR:
		return !bpf_dynptr_read(to, size, from, offset, 0);
	default:
		return offset + size <= memory->size && !bpf_probe_read_kernel(to, size, memory->start + offset);
	}
}

static __always_inline enum parsed read_ipv4(enum source source, void *from, __u32 offset, struct ip_header *ip)
{
	struct iphdr header;
	__u16 fragment;

	if (!load(source, from, offset, &header, sizeof(header)))
		return PARSED_NOT_IP;
	*ip = (struct ip_header){
		.saddr = address_of(header.saddr),
		.daddr = address_of(header.daddr),
		.next = offset + sizeof(header),
		.end = NO_END,
		.id = bpf_ntohs(header.id),
		.proto = header.protocol,
		.hop_limit = header.ttl,
	};
	if (header.version != 4 || header.ihl < 5)
		return PARSED_ADDRESSES;
	fragment = bpf_ntohs(header.frag_off);
	ip->fragment_offset = (fragment & IP_OFFSET_MASK) * 8;
	ip->more_fragments = !!(fragment & IP_MORE_FRAGMENTS);
	ip->next = offset + header.ihl * 4;
	if (header.tot_len)
		ip->end = offset + bpf_ntohs(header.tot_len);
	return ip->fragment_offset ? PARSED_ADDRESSES : PARSED_PORTS;
}

/* AH and ESP are protocols of their own, as they are in IPv4. */
static __always_inline bool is_extension(proto_t proto)
{
	/* As a set of bits, so that the verifier has one branch to follow and not four. */
	const __u64 extensions = 1ULL << IPPROTO_HOPOPTS | 1ULL << IPPROTO_ROUTING | 1ULL << IPPROTO_FRAGMENT | 1ULL << IPPROTO_DSTOPTS;

	return proto < 64 && extensions >> proto & 1;
}

/* Moves past one extension header. Returns false if what follows it cannot be judged. */
static __always_inline bool pass_extension(enum source source, void *from, struct ip_header *ip)
{
	struct extension header;

	if (!load(source, from, ip->next, &header, sizeof(header)))
		return false;
	/* The packet is not bound for the address that policy would judge. */
	if (ip->proto == IPPROTO_ROUTING && header.segments_left)
		return false;
	if (ip->proto == IPPROTO_FRAGMENT) {
		if (ip->has_fragment_header)
			return false;
		ip->has_fragment_header = true;
		ip->fragment_proto = header.next;
		ip->id = bpf_ntohl(header.id);
		ip->fragment_offset = bpf_ntohs(header.fragment) & IPV6_OFFSET_MASK;
		ip->more_fragments = bpf_ntohs(header.fragment) & IPV6_MORE_FRAGMENTS;
		header.length = 0;
	}
	ip->proto = header.next;
	ip->next += (header.length + 1) * 8;
	return ip->next <= ip->end && !ip->fragment_offset;
}

static __always_inline enum parsed read_ipv6(enum source source, void *from, __u32 offset, struct ip_header *ip)
{
	struct {
		__u8 version; /* in the high four bits */
		__u8 _label[3];
		__be16 length;
		proto_t next;
		__u8 hop_limit;
		struct address saddr, daddr;
	} header;

	if (!load(source, from, offset, &header, sizeof(header)))
		return PARSED_NOT_IP;
	*ip = (struct ip_header){
		.next = offset + sizeof(header),
		.end = header.length ? offset + sizeof(header) + bpf_ntohs(header.length) : NO_END,
		.proto = header.next,
		.hop_limit = header.hop_limit,
	};
	/* A mapped address would pass for the IPv4 one, so such a packet gets no addresses at all. */
	if (is_ipv4(header.saddr) || is_ipv4(header.daddr))
		return PARSED_ADDRESSES;
	ip->saddr = header.saddr;
	ip->daddr = header.daddr;
	if (header.version >> 4 != 6)
		return PARSED_ADDRESSES;

#pragma nounroll
	for (__u32 i = 0; is_extension(ip->proto); i++) {
		if (i == MAX_EXTENSIONS || !pass_extension(source, from, ip))
			return PARSED_ADDRESSES;
		barrier(); /* the verifier forgets what is in memory, so each round's paths join again */
	}
	return PARSED_PORTS;
}

/* Reads the IP header at offset. PARSED_PORTS says that the transport header is next. */
static __always_inline enum parsed read_ip(enum source source, void *from, __u32 offset, __u16 ether_type, struct ip_header *ip)
{
	if (ether_type == ETH_P_IP)
		return read_ipv4(source, from, offset, ip);
	return ether_type == ETH_P_IPV6 ? read_ipv6(source, from, offset, ip) : PARSED_NOT_IP;
}
