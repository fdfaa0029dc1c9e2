/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Kubernetes's layers judge a flow to a Service by the backend that it gets. Where
 * after_nat cannot tell which that is, they judge all that the flow may lead to.
 */
#pragma once

#include "nat.h"
#include "rules.h"

/* Returns the port of a Service, else the ClusterIP that lacks the port, else NULL. */
static __always_inline const struct service *find_service(const struct query *q)
{
	return service_at(&q->peer, q->port, q->proto) ?: service_at(&q->peer, 0, 0);
}

/* Aims their query at a backend. */
static __always_inline void aim_at(struct packet *p, struct address addr, port_t port)
{
	const struct member *member;

	p->netpol_query.peer = addr;
	p->netpol_query.port = port;
	member = member_at(DEFAULT_VPC, &p->netpol_query.peer);
	p->netpol_query.class_id = member ? member->class_id : class_of_unknown(&p->netpol_query.peer);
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

/* Reports whether Kubernetes's layers allow their query. It takes no step. */
static __always_inline bool kubernetes_allows(struct packet *p, const struct stance *layers)
{
	enum action action = layers->admin ? layer_action(p, layers->admin, &p->netpol_query) : ACTION_PASS;

	if (action == ACTION_PASS && layers->netpol)
		action = layer_action(p, layers->netpol, &p->netpol_query);
	if (action == ACTION_PASS && layers->baseline)
		action = layer_action(p, layers->baseline, &p->netpol_query);
	return action != ACTION_DENY;
}

struct backend_search {
	struct packet *p;
	const struct stance *layers;
	__u32 found;
	bool want_allowed;
};

static long try_backend(__u32 index, struct backend_search *s)
{
	bool allowed = aim_at_listed(s->p, index) && kubernetes_allows(s->p, s->layers);

	if (allowed != s->want_allowed)
		return 0;
	s->found = index;
	return 1;
}

/*
 * Aims the query at what decides a flow to a Service whose backend is not known.
 * Returns false if the list of its backends is missing.
 */
static __always_inline bool aim_at_service(struct packet *p, const struct stance *layers, bool open)
{
	struct backend_search search = {.p = p, .layers = layers, .want_allowed = open};
	struct query *q = &p->netpol_query;

	/* These trials count no hits. */
	q->again = true;
	/* A server on the node, such as a DNS cache, may hold the address itself. */
	if (p->visit.real.kind == PEER_UNTRANSLATED && is_own_node(&q->peer) && kubernetes_allows(p, layers))
		return true;
	if (!p->service.backends) {
		/* A rule for every address allows whatever backend may come, and lets kube-proxy refuse the flow. */
		q->class_id = 0;
		q->any_peer = true;
		return true;
	}
	/* For a new flow the first that is denied, for an open one the first that is allowed, else the first. */
	bpf_loop(p->service.backends, try_backend, &search, 0);
	return aim_at_listed(p, search.found);
}
