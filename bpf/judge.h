/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* Takes a flow through the layers of policy. */
#pragma once

#include "service.h"

/* Returns the address that the layers judge. Set visit.real first. */
static __always_inline const struct address *peer_addr(const struct packet *p, const struct flow *flow)
{
	if (p->visit.real.kind == PEER_MASQUERADED || p->visit.real.kind == PEER_VPC_BACKEND)
		return &p->visit.real.addr;
	return is_egress(p) ? &flow->daddr : &flow->saddr;
}

/* Reports whether an overlay's peer is beyond the Vpc, whatever Pod of the Vpc has the same address. */
static __always_inline bool is_beyond_vpc(const struct packet *p)
{
	return p->self.overlay && (1 << PEER_OWN_NODE | 1 << PEER_BACKEND | 1 << PEER_OUTSIDE) >> p->visit.real.kind & 1;
}

/* Looks up the Pod or external peer at the other end of a flow. Call it before judge. */
__global int identify_peer(struct packet *p, const struct flow *flow)
{
	const struct member *member;

	if (!p || !flow)
		return 0;
	member = is_beyond_vpc(p) ? NULL : member_at(flow->scope, peer_addr(p, flow));
	p->peer = member ? *member : (struct member){};
	p->visit.peer_unknown = !member;
	return 0;
}

static __always_inline void decide(struct packet *p, enum reason reason, set_id_t set, __u16 rule)
{
	p->decision.reason = reason;
	p->decision.set = set;
	p->decision.rule = rule;
}

/* The reasons of a layer's steps. */
struct layer_reasons {
	enum reason allow, deny;
	/* Zero takes no step. */
	enum reason pass;
};

#define ACL_REASONS (struct layer_reasons){REASON_ACL_PASS, REASON_ACL_DROP, 0}
#define GROUP_REASONS (struct layer_reasons){REASON_SG_PASS, REASON_SG_DROP, 0}
#define ADMIN_REASONS (struct layer_reasons){REASON_ADMIN_ACCEPT, REASON_ADMIN_DROP, REASON_ADMIN_PASS}
#define NETPOL_REASONS (struct layer_reasons){REASON_NETPOL_PASS, REASON_NETPOL_DROP, 0}
#define BASELINE_REASONS (struct layer_reasons){REASON_BASELINE_ACCEPT, REASON_BASELINE_DROP, REASON_BASELINE_PASS}

/*
 * Asks a layer if the Pod has it, and reports what it says unless it was asked before.
 * The caller reports a denial, since it may be a revocation.
 */
static __always_inline enum action ask(struct packet *p, set_id_t layer, struct query *q, bool again,
				       struct layer_reasons reasons)
{
	enum action action;
	enum reason reason;

	if (!layer)
		return ACTION_PASS;
	q->again = again;
	action = layer_action(p, layer, q);
	if (action == ACTION_DENY) {
		p->decision.reason = reasons.deny;
		return ACTION_DENY;
	}
	reason = action == ACTION_ALLOW ? reasons.allow : reasons.pass;
	if (reason && !again)
		step_decided(p, reason, VERDICT_PASS);
	return action;
}

static __always_inline bool from_own_node(const struct packet *p, const struct query *q)
{
	if (q->egress)
		return false;
	/* In an overlay, only a Pod that a Service has led to itself is masqueraded. */
	if (p->self.overlay)
		return p->visit.real.kind == PEER_OWN_NODE || p->visit.real.kind == PEER_MASQUERADED;
	return p->visit.real.kind == PEER_OWN_NODE || (p->visit.real.kind == PEER_UNRECORDED && is_own_node(&q->peer));
}

/* Admits the Pod's own node in the name of NetworkPolicy, or else of the first tier. */
static __always_inline void admit_own_node(struct packet *p, const struct stance *layers, const struct stance *asked)
{
	if (layers->netpol)
		decide(p, REASON_NETPOL_PASS, layers->netpol, RULE_OWN_NODE);
	else if (layers->admin)
		decide(p, REASON_ADMIN_ACCEPT, layers->admin, RULE_OWN_NODE);
	else
		decide(p, REASON_BASELINE_ACCEPT, layers->baseline, RULE_OWN_NODE);
	if (!asked || !has_kubernetes_layer(asked))
		step_decided(p, p->decision.reason, VERDICT_PASS);
}

/* Points the query of Kubernetes's layers at the real peer. Returns false, with a denial, if that cannot be found. */
static __always_inline bool aim(struct packet *p, const struct stance *layers, bool open)
{
	struct query *q = &p->netpol_query;

	q->named_ports = q->egress;
	if (p->visit.real.kind == PEER_BACKEND) {
		aim_at(p, p->visit.real.addr, p->visit.real.port);
	} else if (p->service.list) {
		if (aim_at_service(p, layers, open))
			return true;
		/* The list's name says why it is missing. */
		decide(p, REASON_NETPOL_DROP, p->service.list, RULE_NO_BACKENDS);
		return false;
	} else if ((layers->admin | layers->baseline) && p->visit.peer_unknown && !p->self.overlay) {
		q->class_id = class_of_unknown(&q->peer);
	}
	return true;
}

/* Asks the Admin tier, NetworkPolicy and the Baseline tier, until one of them allows or denies. */
static __always_inline bool ask_kubernetes(struct packet *p, const struct stance *layers, const struct stance *asked, bool open)
{
	struct query *q = &p->netpol_query;
	enum action action;

	if (!has_kubernetes_layer(layers))
		return true;
	*q = p->query;
	if (from_own_node(p, q)) {
		admit_own_node(p, layers, asked);
		return true;
	}
	if (!aim(p, layers, open))
		return false;
	p->visit.peer_awaited |= q->class_id == AWAITED_CLASS;

	action = ask(p, layers->admin, q, asked && asked->admin, ADMIN_REASONS);
	if (action == ACTION_PASS) {
		action = ask(p, layers->netpol, q, asked && asked->netpol, NETPOL_REASONS);
		if (action == ACTION_DENY && q->any_peer)
			p->decision.rule = RULE_NO_BACKENDS;
	}
	if (action == ACTION_PASS)
		action = ask(p, layers->baseline, q, asked && asked->baseline, BASELINE_REASONS);
	return action != ACTION_DENY;
}

/*
 * Looks the flow's address up among the Services. Under IPVS a ClusterIP is a
 * local address of the node, so a port that the Service lacks leads to the host.
 */
static __always_inline bool guard_cluster_ip(struct packet *p, const struct query *q)
{
	const struct service *service = q->egress && !p->self.overlay ? find_service(q) : NULL;
	const struct config *config = only(config_map);

	p->service = service ? *service : (struct service){};
	if (!service)
		return true;
	p->visit.peer_unknown = false;
	if (p->service.declared || !has_ports(q->proto))
		return true;

	if (config && !config->guard_cluster_ips) {
		step_by(p, REASON_SERVICE_PORT_DROP, VERDICT_AUDIT, p->service.list, NO_RULE);
		return true;
	}
	decide(p, REASON_SERVICE_PORT_DROP, p->service.list, NO_RULE);
	return false;
}

/* Reports whether denials are only reported. Audit mode never opens a Pod that is in no Vpc. */
static __always_inline bool node_audits(const struct packet *p)
{
	const struct config *config = only(config_map);
	const struct mode *mode = only(mode_map);

	if (p->observing || p->self.bypassed)
		return true;
	return p->self.vpc_id && config && mode && (config->audit || mode->audit);
}

/* Reports the latest denial as an audit verdict: the packet passes. */
static __always_inline void report_audit(struct packet *p)
{
	step_decided(p, p->decision.reason, VERDICT_AUDIT);
	p->audited = true;
}

/* Asks a direction's layers in order. asked is the enforced layers when these are the audited ones, or else NULL. */
static __always_inline bool ask_all(struct packet *p, const struct stance *layers, const struct stance *asked, bool open)
{
	return ask(p, layers->acl, &p->query, asked && asked->acl, ACL_REASONS) != ACTION_DENY &&
	       ask(p, layers->groups, &p->query, asked && asked->groups, GROUP_REASONS) != ACTION_DENY &&
	       ask_kubernetes(p, layers, asked, open);
}

/*
 * Judges a flow as its initiator opened it. direction says which way the packet
 * runs, and open whether the flow was admitted before.
 */
__global bool judge(struct packet *p, const struct flow *flow, enum flow_direction direction, bool open)
{
	bool request = direction == FLOW_REQUEST;
	const struct stance *layers;

	if (!p || !flow)
		return false;
	p->query = (struct query){
		.class_id = p->peer.class_id,
		.peer = *peer_addr(p, flow),
		.port = is_icmpv6(flow) ? bpf_htons(ICMPV6_PORT) : request ? flow->dport : flow->sport,
		.proto = flow->proto,
		.egress = is_egress(p) == request,
	};
	if (p->visit.real.kind == PEER_VPC_BACKEND)
		p->query.port = p->visit.real.port;
	layers = p->query.egress ? &p->self.egress : &p->self.ingress;
	p->decision = p->enforced = (struct decision){.rule = NO_RULE};
	p->audited = false;

	if (guard_cluster_ip(p, &p->query) && ask_all(p, layers, NULL, open)) {
		p->enforced = p->decision;
		if (!ask_all(p, p->query.egress ? &p->self.egress_audit : &p->self.ingress_audit, layers, open))
			report_audit(p);
	} else if (node_audits(p)) {
		report_audit(p);
	} else {
		return false;
	}
	/* An admission names the enforced rule, not an audited one. */
	p->decision = p->enforced;
	return true;
}
