/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Finds a flow's real peer where the node's NAT hides it: the source before a
 * masquerade, and the backend behind a Service's address.
 *
 * Both come from the netfilter conntrack entry that the packet carries. The kfunc
 * that looks one up lives in a module, which only CAP_SYS_ADMIN may link against.
 */
#pragma once

#include <bpf/bpf_core_read.h>

#include "conntrack.h"
#include "netfilter.h"

/* The loader clears it where the kernel does not describe its types, or forbids reading them. */
const volatile bool _reads_nat = true;

/* In tc_index, it marks a packet that pod_egress has left for after_nat to judge. */
#define AWAITS_NAT 0x4a55

/* Returns NULL unless netfilter tracks the packet, and it runs the way that its flow was opened. */
static __always_inline const struct nf_conn *nat_entry(const struct sk_buff *skb)
{
	unsigned long nfct = _reads_nat ? BPF_CORE_READ(skb, _nfct) : 0, info = nfct & NFCT_INFO_MASK;

	return info == IP_CT_NEW || info == IP_CT_ESTABLISHED ? (void *)(nfct & ~NFCT_INFO_MASK) : NULL;
}

static __always_inline bool is_own_node(ipv4_t addr)
{
	const own_t *own = bpf_map_lookup_elem(&node_addr_map, &addr);

	return own && *own;
}

/*
 * Reports whether the node sent a packet that came in on no interface. Others lose
 * theirs too: ipvlan forwards them with a Pod's socket, and Open vSwitch with none.
 */
static __always_inline bool sent_by_node(const struct sk_buff *skb, ipv4_t source)
{
	const struct sock *sk = _reads_nat ? BPF_CORE_READ(skb, sk) : NULL;

	if (_reads_nat && sk)
		return BPF_CORE_READ(sk, __sk_common.skc_net.net) == BPF_CORE_READ(skb, dev, nd_net.net);
	return is_own_node(source);
}

/* Sets p->seen_dialled if NAT has replaced the packet's destination. */
static __always_inline void find_dialled(const struct nf_conn *ct, struct packet *p)
{
	struct dialled to = {.addr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst)};

	if (to.addr == p->flow.daddr)
		return;
	to.port = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
	p->seen_dialled = to;
}

/* Sets p->seen and p->seen_dialled for a packet that a chained Pod is about to receive. */
__global int find_sender(struct __sk_buff *skb, struct packet *p)
{
	const struct nf_conn *ct;
	struct ct_key sent;

	if (!p)
		return 0;
	ct = nat_entry((const struct sk_buff *)skb);
	if (_reads_nat && ct)
		find_dialled(ct, p);
	if (!skb->ingress_ifindex && sent_by_node((const struct sk_buff *)skb, p->flow.saddr)) {
		p->seen.kind = PEER_OWN_NODE;
		return 0;
	}
	/* A Service has led the Pod to itself. */
	if (skb->ingress_ifindex == skb->ifindex) {
		p->seen.kind = PEER_OWN_NODE;
		return 0;
	}

	if (!_reads_nat || !ct)
		return 0;
	sent = p->flow;
	sent.saddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, src);
	if (!sent.saddr || sent.saddr == p->flow.saddr)
		return 0;
	sent.sport = nat_port(ct, IP_CT_DIR_ORIGINAL, src);
	p->seen = (struct real_peer){.addr = sent.saddr, .port = sent.sport, .kind = PEER_MASQUERADED};
	if (sent.saddr != p->self.addr)
		return 0;

	/* The same through a bridge. Its own entry proves that the Pod sent it, and nobody forged its address. */
	sent.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst);
	sent.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
	sent.hook = POLICY_HOOK_POD_EGRESS;
	if (bpf_map_lookup_elem(&policy_ct_map, &sent))
		p->seen = (struct real_peer){.kind = PEER_OWN_NODE};
	return 0;
}

/* Returns a port of a Service, or with no port and protocol its ClusterIP. */
static __always_inline const struct service *service_at(ipv4_t addr, port_t port, proto_t proto)
{
	struct service_key key = {.addr = addr, .port = port, .proto = proto};

	return bpf_map_lookup_elem(&service_map, &key);
}

/*
 * Reports whether a packet's verdict depends on the backend that kube-proxy is
 * about to pick. A TCP connection keeps its backend. Other flows may get a new
 * one with any packet.
 */
__global bool awaits_backend(const struct packet *p)
{
	const struct config *config = only(config_map);

	if (!p || !p->self.netfilter_next || !(p->self.egress.netpol | p->self.egress_audit.netpol))
		return false;
	if (!has_ports(p->flow.proto) || p->audited || p->unroutable)
		return false;
	if (!service_at(p->flow.daddr, p->flow.dport, p->flow.proto) && !(config && config->services_missing))
		return false;
	return p->flow.proto != IPPROTO_TCP || is_syn(p->visit.tcp_flags) || !ct_lookup(&p->flow);
}

/* Reports whether a bridge has passed the packet up as its own, without showing it to netfilter first. */
static __always_inline bool came_up_from_bridge(const struct sk_buff *skb)
{
	const struct net_device *dev = skb->dev;

	return BPF_CORE_READ_BITFIELD_PROBED(dev, priv_flags) & IFF_EBRIDGE;
}

extern int bpf_dynptr_from_skb(struct sk_buff *skb, __u64 flags, struct bpf_dynptr *ptr) __ksym __weak;

/*
 * Reads a packet that kube-proxy has just seen, as its Pod sent it, and sets p->seen.
 * Not inlined, or its buffers would add to the stack of every call that follows.
 */
static __noinline enum parsed parse_after_nat(struct sk_buff *skb, struct packet *p)
{
	const struct nf_conn *ct = nat_entry(skb);
	union transport l4 = {};
	struct bpf_dynptr data;
	struct iphdr ip;

	if (bpf_dynptr_from_skb(skb, 0, &data) || bpf_dynptr_read(&ip, sizeof(ip), &data, 0, 0))
		return PARSED_NOT_IPV4;
	read_ip(p, &ip);
	p->seen.kind = PEER_UNTRANSLATED;
	if (p->visit.fragment_offset || bpf_dynptr_read(&l4, 8, &data, ip.ihl * 4, 0))
		return PARSED_ADDRESSES;
	if (ip.protocol == IPPROTO_TCP && !bpf_dynptr_read(&l4, sizeof(l4), &data, ip.ihl * 4, 0))
		read_tcp(p, &l4);
	flow_set_ports(&p->flow, &l4);

	if (ct) {
		p->flow.daddr = nat_addr(ct, IP_CT_DIR_ORIGINAL, dst);
		p->flow.dport = nat_port(ct, IP_CT_DIR_ORIGINAL, dst);
		if (p->flow.daddr != ip.daddr || p->flow.dport != l4.dport)
			p->seen = (struct real_peer){.addr = ip.daddr, .port = l4.dport, .kind = PEER_BACKEND};
	}
	return PARSED_PORTS;
}

/*
 * Reports whether NAT has given an entry's tuple to another flow. TCP says so
 * with a SYN, and other protocols do not say.
 */
static __always_inline bool peer_changed(const struct packet *p, const struct ct_entry *entry)
{
	const struct real_peer *was = &entry->real, *is = &p->seen;

	if (entry->direction != FLOW_REQUEST || (p->flow.proto == IPPROTO_TCP && !is_syn(p->visit.tcp_flags)))
		return false;
	/* What was admitted by its address is admitted from the node too. */
	if (was->kind <= PEER_DIRECT && is->kind <= PEER_OWN_NODE)
		return false;
	return was->kind != is->kind || was->addr != is->addr || was->port != is->port;
}
