/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Picks the backend of an overlay Pod's flow to a Service. */
#pragma once

#include "packet.h"

static __noinline const struct backend *backend_at(set_id_t list, __u32 index)
{
	return bpf_map_lookup_elem(&backend_map, &(struct backend_key){.list = list, .index = index});
}

/* Stops at the backend that the translation has, and then gives it the list. */
static long match_backend(__u32 index, struct translation **search)
{
	struct translation *nat = *search;
	const struct backend *backend = backend_at(nat->service.list, index);

	if (!backend || backend->addr != nat->to.new_daddr || backend->port != nat->to.new_dport)
		return 0;
	nat->to._list = nat->service.list;
	return 1;
}

/* Reports whether the Service still has the backend in p->nat.to. It searches once for each new list. */
__global bool backend_is_listed(struct packet *p)
{
	struct translation *nat;

	if (!p)
		return false;
	nat = &p->nat;
	if (nat->to._list != nat->service.list)
		bpf_loop(nat->service.backends, match_backend, &nat, 0);
	return p->nat.to._list == p->nat.service.list;
}

static __always_inline struct affinity_key affinity_key(const struct ct_key *key)
{
	return (struct affinity_key){.endpoint = key->endpoint, .addr = key->daddr, .port = key->dport, .proto = key->proto};
}

/* Puts the backend that the Pod keeps into p->nat.to, and reports whether it has one. */
static __always_inline bool recall_backend(struct packet *p)
{
	const struct affinity *kept;

	if (!p->nat.service.affinity_seconds)
		return false;
	kept = bpf_map_lookup_elem(&affinity_map, (struct affinity_key[]){affinity_key(&p->nat.key)});
	if (!kept || older_than(kept->last_seen_ns, p->now, p->nat.service.affinity_seconds))
		return false;
	p->nat.to.new_daddr = kept->backend_addr;
	p->nat.to.new_dport = kept->backend_port;
	p->nat.to._list = kept->_list;
	return backend_is_listed(p);
}

/* Puts a backend into p->nat.to, and reports whether the Service has one. */
__global bool pick_backend(struct packet *p)
{
	const struct backend *backend;

	if (!p || !p->nat.service.backends)
		return false;
	if (recall_backend(p))
		return true;
	backend = backend_at(p->nat.service.list, bpf_get_prandom_u32() % p->nat.service.backends);
	if (!backend)
		return false;
	p->nat.to.new_daddr = backend->addr;
	p->nat.to.new_dport = backend->port;
	p->nat.to._list = p->nat.service.list;
	return true;
}

/* Has the Pod keep the backend of a new flow. Call it once policy has allowed that. */
static __noinline void keep_backend(const struct packet *p)
{
	const struct nat_entry *to = &p->nat.to;
	struct affinity kept = {.last_seen_ns = p->now, ._list = to->_list, .backend_addr = to->new_daddr, .backend_port = to->new_dport};

	bpf_map_update_elem(&affinity_map, (struct affinity_key[]){affinity_key(&p->nat.key)}, &kept, BPF_ANY);
}
