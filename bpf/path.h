/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Finds where an overlay Pod's packet leads, and how it is to be translated: to a Service, out of
 * the Vpc, or back along such a flow. It changes no map, since policy has yet to judge the packet.
 * Each packet finds its path again, so a flow ends when its Service or its route goes.
 */
#pragma once

#include "backend.h"
#include "forward.h"
#include "nat.h"

/* sys/socket.h would pull in the C library. */
#define AF_INET 2

/* The source ports that a flow tries when its own would make its replies another flow's. */
#define PORT_TRIES 16
#define FIRST_SPARE_PORT 32768

/* Reads the packet's key and entry into p->nat, and reports whether it has one. */
__global bool nat_recall(struct packet *p)
{
	const struct nat_entry *entry;

	if (!p)
		return false;
	p->nat.key = ct_key_of(has_quote(&p->headers) ? &p->headers.quoted : &p->flow);
	p->nat.service = (struct vpc_service){};
	entry = nat_lookup(&p->nat.key);
	if (entry)
		p->nat.to = *entry;
	return entry;
}

/* Starts a translation that changes nothing. */
static __always_inline void nat_begin(struct packet *p, bool outside)
{
	const struct ct_key *key = &p->nat.key;

	p->nat.to = (struct nat_entry){key->saddr, key->daddr, key->sport, key->dport, NAT_NONE, CT_STATE_NEW, 0, outside, p->now, 0};
}

/* Reports whether policy_ct_map has a live entry for a key. */
static __always_inline bool is_open(struct packet *p, const struct ct_key *key)
{
	p->spare = flow_of(key);
	return ct_find(p, &p->spare);
}

/* Reports whether the entry in p->nat.to is one of replies, and their flow is still open. */
__global bool nat_is_reply(struct packet *p)
{
	struct ct_key request;

	if (!p || p->nat.to.action != NAT_REVERSE || is_syn(p->visit.tcp_flags))
		return false;
	if (!older_than(p->nat.to.last_seen_ns, p->now, LIFETIME_TCP_CLOSED))
		return true;
	request = nat_partner(&p->nat.key, &p->nat.to);
	return is_open(p, &request);
}

/* Reports whether the replies to the flow, as p->nat.to would send it, could be taken for another flow's. */
__global bool replies_collide(struct packet *p)
{
	const struct nat_entry *other;
	struct ct_key partner;

	if (!p)
		return true;
	partner = nat_partner(&p->nat.key, &p->nat.to);
	other = nat_lookup(&partner);
	if (p->nat.to.action == NAT_NONE) {
		if (!other || nat_answers(other, &p->nat.key))
			return false;
		/* It needs no entry, so only a flow that is still open is in its way. */
		partner = nat_partner(&partner, other);
	} else if (other || p->nat.to.outside) {
		return other && !nat_answers(other, &p->nat.key);
	}
	/* A flow that is not translated shows only in policy_ct_map. */
	return is_open(p, &partner);
}

static long try_source_port(__u32 turn __attribute__((unused)), struct packet **search)
{
	struct packet *p = *search;

	p->nat.to.new_sport = bpf_htons(FIRST_SPARE_PORT | bpf_get_prandom_u32());
	if (replies_collide(p))
		return 0;
	p->nat.path = PATH_NEW;
	return 1;
}

/* Completes a new translation with a source port, and sets the path. */
__global int nat_settle(struct packet *p)
{
	if (!p)
		return 0;
	if (!replies_collide(p)) {
		p->nat.path = p->nat.to.action == NAT_NONE ? PATH_PLAIN : PATH_NEW;
		return 0;
	}
	p->nat.path = PATH_NO_PORT;
	if (p->nat.to.action < NAT_SNAT)
		p->nat.to.action |= NAT_SNAT;
	if (p->flow.proto == IPPROTO_TCP || p->flow.proto == IPPROTO_UDP)
		bpf_loop(PORT_TRIES, try_source_port, &p, 0);
	return 0;
}

/* Reports whether a flow to a Service stays with the backend of its entry. A connection does, listed or not. */
static __always_inline bool keeps_backend(struct packet *p)
{
	if (!p->nat.to._list || p->nat.to.outside != p->nat.service.shared)
		return false;
	if (p->nat.key.proto == IPPROTO_TCP && !is_syn(p->visit.tcp_flags))
		return true;
	return (p->nat.key.proto != IPPROTO_TCP || p->nat.to.state == CT_STATE_NEW) && backend_is_listed(p);
}

static __always_inline void plan_service(struct packet *p, bool known)
{
	struct nat_entry *to = &p->nat.to;

	if (known && keeps_backend(p)) {
		p->nat.path = PATH_KNOWN;
		return;
	}
	if (!opens_flow(&p->flow))
		return;
	nat_begin(p, p->nat.service.shared);
	if (!pick_backend(p)) {
		p->nat.path = PATH_NO_BACKEND;
		return;
	}
	to->action = NAT_DNAT;
	if (to->outside) {
		to->action = NAT_BOTH;
		to->new_saddr = p->self.leased;
	} else if (to->new_daddr == p->self.addr) {
		to->action = NAT_HAIRPIN;
		to->new_saddr = p->nat.key.daddr;
	}
	nat_settle(p);
}

/* Plans for a flow that keeps its destination, within the Vpc or outside it. */
static __always_inline void plan_direct(struct packet *p, bool known, bool outside)
{
	if (known && p->nat.to.action == NAT_SNAT && p->nat.to.outside == outside) {
		p->nat.path = PATH_KNOWN;
		return;
	}
	if (!opens_flow(&p->flow))
		return;
	nat_begin(p, outside);
	if (outside) {
		p->nat.to.action = NAT_SNAT;
		p->nat.to.new_saddr = p->self.leased;
	}
	nat_settle(p);
}

/* Reports whether an address is one of 0/8, 127/8, 169.254/16 or 224/3. The third has a cloud's credentials for the node. */
static __always_inline bool is_special(ipv4_t addr)
{
	__u32 host = bpf_ntohl(addr), first = host >> 24;

	return first == 0 || first == 127 || first >= 224 || host >> 16 == 0xa9fe;
}

/* Reports whether a route leads the flow out, and its destination is none of the cluster's own. */
__global bool may_leave(const struct packet *p, const struct ct_key *flow)
{
	const leads_out_t *leads_out;
	const struct member *member;
	struct address addr;
	struct exit_key key;

	if (!p || !flow)
		return false;
	key = (struct exit_key){KEY_BITS(key), p->self.vpc_id, p->self.gateway, flow->daddr};
	leads_out = bpf_map_lookup_elem(&exit_map, &key);
	if (!leads_out || !*leads_out || is_special(key.addr))
		return false;
	addr = address_of(key.addr);
	member = member_at(DEFAULT_VPC, &addr);
	return !(member && member->pod_id) && !pod_range_at(&addr) && !node_at(&addr) && !may_be_missing_service(addr) &&
	       !service_at(&addr, 0, 0) && !service_at(&addr, flow->dport, flow->proto);
}

/*
 * Reports whether the node would take the packet in instead of forwarding it. No map holds its broadcast addresses, nor
 * those that IPVS makes local. The kernel says the same of an address without a route, which leads nowhere either.
 */
__global bool ends_on_node(struct __sk_buff *skb, ipv4_t saddr, ipv4_t daddr)
{
	struct bpf_fib_lookup query = {.family = AF_INET, .ifindex = skb->ifindex, .ipv4_src = saddr, .ipv4_dst = daddr};

	return bpf_fib_lookup(skb, &query, sizeof(query), 0) == BPF_FIB_LKUP_RET_NOT_FWDED;
}

static __noinline const struct vpc_service *vpc_service_at(const struct ct_key *flow, port_t port, proto_t proto)
{
	struct vpc_service_key key = {.vpc_id = flow->scope, .addr = flow->daddr, .port = port, .proto = proto};

	return bpf_map_lookup_elem(&vpc_service_map, &key);
}

/* Reports whether the destination is a Service's address, of this Vpc's or of any other. */
static __noinline bool aims_at_service(const struct ct_key *key)
{
	return vpc_service_at(key, 0, 0) || service_at((struct address[]){address_of(key->daddr)}, 0, 0);
}

/* Tells policy and events what the translation does. */
static __always_inline void show_translation(struct packet *p)
{
	const struct nat_entry *to = &p->nat.to;

	p->visit.nat = (struct tuple){to->new_saddr, to->new_daddr, to->new_sport, to->new_dport};
	p->seen.kind = PEER_OUTSIDE;
	if (to->action == NAT_REVERSE || (to->outside && !to->_list))
		return;
	p->seen.kind = to->outside ? PEER_BACKEND : PEER_VPC_BACKEND;
	p->seen.addr = address_of(to->new_daddr);
	p->seen.port = to->new_dport;
}

/* Sets p->nat for what a Pod sends. */
__global int plan_egress(struct packet *p)
{
	const struct vpc_service *service;
	bool known;

	if (!p || p->parsed != PARSED_PORTS || !is_ipv4(p->flow.daddr))
		return 0;
	known = nat_recall(p);
	service = p->nat.key.dport ? vpc_service_at(&p->nat.key, p->nat.key.dport, p->nat.key.proto) : NULL;
	if (known && nat_is_reply(p)) {
		p->nat.path = PATH_KNOWN;
	} else if (service) {
		p->nat.service = *service;
		plan_service(p, known);
	} else {
		bool inside = find_route(p, address_of(p->nat.key.daddr));

		if (!inside && aims_at_service(&p->nat.key))
			p->nat.path = PATH_SERVICE_MISS;
		else if (inside || may_leave(p, &p->nat.key))
			plan_direct(p, known, !inside);
	}
	if (is_translated(p))
		show_translation(p);
	return 0;
}

/* Reports whether the node itself sent the packet, to a port on which the Pod is probed. */
static __always_inline bool is_probe(const struct __sk_buff *skb, const struct packet *p)
{
	struct probe_key key = {.endpoint = p->self.endpoint, .port = p->flow.dport};

	return p->flow.proto == IPPROTO_TCP && p->nat.key.daddr == p->self.addr && !skb->ingress_ifindex &&
	       bpf_map_lookup_elem(&probe_port_map, &key) && sent_by_node((const struct sk_buff *)skb, &p->flow.saddr);
}

/* Reports whether the flow that a reply belongs to still has its Service or its route. */
__global bool keeps_path(const struct packet *p)
{
	const struct vpc_service *service;
	struct ct_key request;

	if (!p)
		return false;
	request = nat_partner(&p->nat.key, &p->nat.to);
	service = request.dport ? vpc_service_at(&request, request.dport, request.proto) : NULL;
	if (service)
		return service->shared == p->nat.to.outside;
	return request.daddr == p->nat.key.saddr && (!p->nat.to.outside || may_leave(p, &request));
}

/* Sets p->nat for what a Pod receives. inside says whether it came from the Vpc. */
__global int plan_ingress(struct __sk_buff *skb, struct packet *p, bool inside)
{
	bool known;

	if (!p || p->parsed != PARSED_PORTS || !is_ipv4(p->flow.daddr))
		return 0;
	known = nat_recall(p);
	if (known && p->nat.to.outside != inside && nat_is_reply(p) && keeps_path(p)) {
		p->nat.path = PATH_KNOWN;
		p->seen.kind = PEER_OUTSIDE;
	} else if (!inside && is_probe(skb, p)) {
		p->nat.path = known ? PATH_KNOWN : PATH_NEW;
		p->seen.kind = PEER_OWN_NODE;
		nat_begin(p, true);
	} else if (skb->ingress_ifindex == skb->ifindex && inside) {
		/* A Service has led the Pod to itself. */
		p->seen = (struct real_peer){.addr = p->flow.daddr, .port = p->flow.sport, .kind = PEER_MASQUERADED};
	}
	return 0;
}
