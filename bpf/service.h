/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * NetworkPolicy judges a flow to a Service by the backend that it gets. Where
 * after_nat cannot tell which that is, it judges all that the flow may lead to.
 */
#pragma once

#include "nat.h"
#include "rules.h"

/* Returns the port of a Service, else the ClusterIP that lacks the port, else NULL. */
static __always_inline const struct service *find_service(const struct query *q)
{
	return service_at(&q->peer, q->port, q->proto) ?: service_at(&q->peer, 0, 0);
}

/* Aims NetworkPolicy's query at a backend. */
static __always_inline void aim_at(struct packet *p, struct address addr, port_t port)
{
	const struct member *member;

	p->netpol_query.peer = addr;
	p->netpol_query.port = port;
	member = member_at(p->self.vpc_id, &p->netpol_query.peer);
	p->netpol_query.class_id = member ? member->class_id : 0;
}

/* Aims it at a backend in the list of the packet's Service. Returns false if there is no such backend. */
__global bool aim_at_listed(struct packet *p, __u32 index)
{
	struct backend_key key = {.index = index};
	const struct backend *backend;

	if (!p)
		return false;
	key.list = p->service.list;
	backend = bpf_map_lookup_elem(&backend_map, &key);
	if (backend)
		aim_at(p, either_address(backend->addr, backend->addr6), backend->port);
	return backend;
}

struct backend_search {
	struct packet *p;
	set_id_t layer;
	__u32 found;
	bool want_allowed;
};

static long try_backend(__u32 index, struct backend_search *s)
{
	bool allowed = aim_at_listed(s->p, index) && layer_allows(s->p, s->layer, &s->p->netpol_query);

	if (allowed != s->want_allowed)
		return 0;
	s->found = index;
	return 1;
}

/*
 * Aims the query at what decides a flow to a Service whose backend is not known.
 * Returns false if nothing allows it and there is no backend to name.
 */
__global bool aim_at_service(struct packet *p, set_id_t layer, bool open)
{
	struct backend_search search = {.p = p, .layer = layer, .want_allowed = open};
	struct query *q;
	bool aimed, again;

	if (!p)
		return false;
	q = &p->netpol_query;
	/* These trials count no hits. */
	again = q->again;
	q->again = true;
	if (p->visit.real.kind == PEER_UNTRANSLATED && is_own_node(&q->peer) && layer_allows(p, layer, q)) {
		/* A server on the node, such as a DNS cache, holds the address itself. */
		aimed = true;
	} else if (p->service.backends) {
		/* For a new flow the first that is denied, for an open one the first that is allowed, else the first. */
		bpf_loop(p->service.backends, try_backend, &search, 0);
		aimed = aim_at_listed(p, search.found);
	} else {
		/* A rule for every address allows whatever backend may come, and lets kube-proxy refuse the flow. */
		q->class_id = 0;
		q->any_peer = true;
		aimed = layer_allows(p, layer, q);
	}
	q->again = again;
	return aimed;
}
