/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads a buffer that the kernel is freeing: its headers, and what a tunnel or NAT hides of them. */
#pragma once

#include <bpf/bpf_core_read.h>

#include "conntrack.h"
#include "drop.h"

/* What follows the outer IP header of the tunnel's packet. */
struct __attribute__((packed)) tunnel_headers {
	__be16 sport, dport, length, checksum;
	__be32 flags, vni;
	struct ethhdr eth;
};

#define TUNNEL_OVERHEAD (sizeof(struct iphdr) + sizeof(struct tunnel_headers))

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
