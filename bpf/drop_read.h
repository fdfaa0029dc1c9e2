/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Reads a buffer that the kernel is freeing: its headers, and what a tunnel or NAT hides of them. */
#pragma once

#include "conntrack.h"
#include "drop.h"

/* What follows the outer IP header of the tunnel's packet. */
struct __attribute__((packed)) tunnel_headers {
	__be16 sport, dport, length, checksum;
	__be32 flags, vni;
	struct ethhdr eth;
};

#define TUNNEL_OVERHEAD (sizeof(struct iphdr) + sizeof(struct tunnel_headers))

/* Reads f->packet, which has buffer_length bytes unless its header says otherwise. */
__global bool read_freed(struct freed *f, __u16 ether_type, __u32 buffer_length)
{
	const struct headers *h;
	struct kernel_drop *d;
	enum parsed parsed;

	if (!f)
		return false;
	d = &f->sum.first;
	h = &f->headers;
	parsed = read_headers(SOURCE_MEMORY, &f->packet, buffer_length, ether_type, &d->flow, &f->headers);
	if (parsed == PARSED_NOT_IP)
		return false;
	f->has_ports = parsed == PARSED_PORTS;
	barrier();
	f->has_ports &= transport_size(&d->flow) != 0;
	d->sender = d->flow.saddr;
	d->receiver = d->flow.daddr;
	d->length = ETH_HLEN + (h->ip.end == NO_END ? buffer_length : h->ip.end);
	d->ip_id = ether_type == ETH_P_IP ? h->ip.id : 0;
	d->fragment_id = ether_type == ETH_P_IP ? 0 : h->ip.id;
	d->digest = h->digest;
	d->fragment_offset = h->ip.fragment_offset;
	d->more_fragments = h->ip.more_fragments;
	d->tcp_seq = h->tcp_seq;
	d->tcp_flags = h->tcp_flags;
	d->icmp_code = h->icmp_code;
	d->quote = h->quote;
	return is_set(d->flow.daddr);
}

/* If the packet is the tunnel's, reads the one inside in its place. Returns false if that cannot be done. */
static __always_inline bool unwrap(struct freed *f)
{
	const struct config *config = only(config_map);
	struct kernel_drop *d = &f->sum.first;
	struct tunnel_headers tunnel;
	__u32 skipped = f->headers.ip.next;

	if (!config || !config->tunnel_ifindex || d->flow.proto != IPPROTO_UDP || d->flow.dport != config->tunnel_port)
		return true;
	if (!same_address(d->flow.saddr, address_of(config->tunnel_addr)) && !same_address(d->flow.daddr, address_of(config->tunnel_addr)))
		return true;
	if (!load(SOURCE_MEMORY, &f->packet, skipped, &tunnel, sizeof(tunnel)) || tunnel.eth.h_proto != bpf_htons(ETH_P_IP))
		return false;
	d->kind.tunnelled = true;
	d->outer_saddr = ipv4_of(d->flow.saddr);
	d->outer_daddr = ipv4_of(d->flow.daddr);
	d->flow.scope = bpf_ntohl(tunnel.vni) >> 8;
	skipped += sizeof(tunnel);
	f->packet.start += skipped;
	f->packet.size -= skipped;
	return read_freed(f, ETH_P_IP, d->length - ETH_HLEN - TUNNEL_OVERHEAD);
}

/* Learns the direction, and what NAT hides, from netfilter's conntrack entry. */
__global int undo_nat(struct freed *f, unsigned long nfct)
{
	const struct nf_conn *ct = (void *)(nfct & ~NFCT_INFO_MASK);
	unsigned long info = nfct & NFCT_INFO_MASK;
	bool reply = info == IP_CT_ESTABLISHED_REPLY;
	/* The request as its initiator sent it, as its responder gets it, and as this packet shows it. */
	struct flow sent, arrives, shown;
	struct kernel_drop *d;

	if (!f || !ct || (info != IP_CT_NEW && info != IP_CT_ESTABLISHED && !reply))
		return 0;
	d = &f->sum.first;
	shown = d->flow;
	if (reply)
		flow_reverse(&shown);
	sent = arrives = shown;
	sent.saddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, src, &d->flow);
	/* A template, which only picks a zone, has no addresses. */
	if (!is_set(sent.saddr))
		return 0;
	sent.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst, &d->flow);
	arrives.saddr = nat_addr(ct, IP_CT_DIR_REPLY, dst, &d->flow);
	arrives.daddr = nat_addr(ct, IP_CT_DIR_REPLY, src, &d->flow);
	/* A later fragment shows no ports, which must not look like NAT. */
	if (f->has_ports && has_ports(shown.proto)) {
		sent.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
		arrives.dport = nat_port(ct, IP_CT_DIR_REPLY, src);
	}

	f->tracked = true;
	d->direction = reply ? FLOW_REPLY : FLOW_REQUEST;
	d->sender = reply ? arrives.daddr : sent.saddr;
	d->receiver = reply ? sent.saddr : arrives.daddr;
	if (!same_address(shown.daddr, sent.daddr) || shown.dport != sent.dport) {
		d->dialled = (struct dialled){.addr = sent.daddr, .port = sent.dport};
	} else if (!same_address(shown.daddr, arrives.daddr) || shown.dport != arrives.dport) {
		d->real = (struct real_peer){.addr = arrives.daddr, .port = arrives.dport, .kind = PEER_BACKEND};
		sent.daddr = arrives.daddr;
		sent.dport = arrives.dport;
	}
	if (!same_address(shown.saddr, sent.saddr)) {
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
	if (is_set(entry->dialled.addr))
		d->dialled = entry->dialled;
	if (has_quote(&f->headers) || (entry->real.kind != PEER_MASQUERADED && entry->real.kind != PEER_BACKEND))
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
