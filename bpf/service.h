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

/* Turns a query into one about a backend. */
__global bool aim_at_backend(struct query *q, set_id_t list, __u32 index, vpc_id_t vpc)
{
	struct backend_key key = {.list = list, .index = index};
	const struct backend *backend = bpf_map_lookup_elem(&backend_map, &key);
	struct vpc_addr addr = {.vpc_id = vpc};
	const struct member *member;

	if (!q || !backend)
		return false;
	q->peer = addr.addr = backend->addr;
	q->port = backend->port;
	member = bpf_map_lookup_elem(&sg_membership_map, &addr);
	q->class_id = member ? member->class_id : 0;
	return true;
}

struct backend_search {
	struct query *q;
	set_id_t list, rules;
	vpc_id_t vpc;
	__u32 found;
	bool want_allowed;
};

static long try_backend(__u32 index, struct backend_search *s)
{
	bool allowed = aim_at_backend(s->q, s->list, index, s->vpc) && first_match(s->rules, s->q) != NO_RULE;

	if (allowed != s->want_allowed)
		return 0;
	s->found = index;
	return 1;
}

/*
 * Returns the backend that speaks for the Service: for a new flow the first that
 * is denied, for an open one the first that is allowed, and else the very first.
 */
__global __u32 deciding_backend(struct query *q, const struct service *service, set_id_t layer_id, vpc_id_t vpc,
				bool open)
{
	const struct layer *layer = bpf_map_lookup_elem(&policy_layer_map, &layer_id);
	struct backend_search search = {.q = q, .vpc = vpc, .want_allowed = open};

	if (!q || !service || !layer)
		return 0;
	search.list = service->list;
	/* All the policies of a Pod make one set. */
	search.rules = layer->sets[0];
	bpf_loop(service->backends, try_backend, &search, 0);
	return search.found;
}
