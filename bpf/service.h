/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * The hook runs before kube-proxy picks a backend, so NetworkPolicy judges a
 * Service's address by all the backends that it may lead to.
 */
#pragma once

#include "rules.h"

/* Returns the port of a Service, else the ClusterIP that lacks the port, else NULL. */
static __always_inline const struct service *find_service(const struct query *q)
{
	struct service_key key = {.addr = q->peer, .port = q->port, .proto = q->proto};
	const struct service *service = bpf_map_lookup_elem(&service_map, &key);

	if (service)
		return service;
	key.port = key.proto = 0;
	return bpf_map_lookup_elem(&service_map, &key);
}

/* Aims NetworkPolicy's query at a backend of the packet's Service. Returns false if there is no such backend. */
__global bool aim_at_backend(struct packet *p, __u32 index)
{
	struct backend_key key = {.index = index};
	const struct backend *backend;
	const struct member *member;
	struct vpc_addr addr;

	if (!p)
		return false;
	key.list = p->service.list;
	backend = bpf_map_lookup_elem(&backend_map, &key);
	if (!backend)
		return false;
	addr = (struct vpc_addr){.vpc_id = p->self.vpc_id, .addr = backend->addr};
	member = bpf_map_lookup_elem(&sg_membership_map, &addr);
	p->netpol_query.peer = addr.addr;
	p->netpol_query.port = backend->port;
	p->netpol_query.class_id = member ? member->class_id : 0;
	return true;
}

struct backend_search {
	struct packet *p;
	set_id_t rules;
	__u32 found;
	bool want_allowed;
};

static long try_backend(__u32 index, struct backend_search *s)
{
	bool allowed = aim_at_backend(s->p, index) && first_match(s->rules, &s->p->netpol_query) != NO_RULE;

	if (allowed != s->want_allowed)
		return 0;
	s->found = index;
	return 1;
}

/*
 * Returns the backend whose verdict is the Service's: for a new flow the first that
 * is denied, for an open one the first that is allowed, and else the very first.
 */
__global __u32 deciding_backend(struct packet *p, set_id_t layer_id, bool open)
{
	const struct layer *layer = bpf_map_lookup_elem(&policy_layer_map, &layer_id);
	struct backend_search search = {.p = p, .want_allowed = open};

	if (!p || !layer)
		return 0;
	/* All the policies of a Pod make one set. */
	search.rules = layer->sets[0];
	bpf_loop(p->service.backends, try_backend, &search, 0);
	return search.found;
}
