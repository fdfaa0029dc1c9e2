/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/* The order of evaluation, which both Pod hooks share. */
#pragma once

#include "fragment.h"
#include "judge.h"
#include "neighbour.h"
#include "outcome.h"
#include "reclaim.h"

/* The result of judging a tracked flow again. */
enum rejudged {
	/* The entry no longer applies: the peer's address has passed to another Pod, or to none. */
	ENTRY_STALE,
	ENTRY_ALLOWED,
	ENTRY_REVOKED,
};

static __always_inline bool is_current(const struct packet *p, const struct ct_entry *entry)
{
	return ct_allowed_under(entry, p->visit.epoch);
}

/* Gives the visit what its entry knows of the flow's ends. */
static __always_inline void recall_ends(struct packet *p, const struct ct_entry *entry)
{
	p->visit.real = entry->real;
	p->visit.dialled = entry->dialled;
}

/*
 * Judges a tracked flow again. A revoked one comes here with every packet, so
 * that each drop names what denies it.
 */
static __always_inline enum rejudged rejudge(struct packet *p, const struct flow *key, struct ct_entry *entry)
{
	bool allowed;

	recall_ends(p, entry);
	identify_peer(p, key);
	if (entry->_peer && entry->_peer != p->peer.pod_id)
		return ENTRY_STALE;

	allowed = judge(p, key, entry->direction, true);
	ct_stamp(p, key, entry, !allowed);
	return allowed ? ENTRY_ALLOWED : ENTRY_REVOKED;
}

static __always_inline bool is_tracked(const struct packet *p)
{
	const struct config *config = only(config_map);

	return !config || config->track_all || needs_entries(&p->self);
}

/* Judges the packet as the first of a flow. A denial is left for the caller to report. */
static __always_inline bool admit(struct packet *p)
{
	bool allowed, tracked;

	p->visit.real = p->seen;
	p->visit.dialled = p->seen_dialled;
	identify_peer(p, &p->flow);
	allowed = judge(p, &p->flow, FLOW_REQUEST, false);
	if ((!allowed || p->audited) && is_lost_reply(p)) {
		step(p, REASON_CT_LOST, VERDICT_PASS);
		lost_stamp(p);
	} else if (!allowed && opens_flow(&p->flow) && p->visit.direction == FLOW_REQUEST) {
		tally_denial(p);
	}
	if (!allowed)
		return false;

	p->visit.direction = FLOW_REQUEST;
	/* The connection may be older than an observer, which then cannot tell that this is its server. */
	if (p->observing && p->audited && p->flow.proto == IPPROTO_TCP && !is_syn(p->visit.tcp_flags))
		return true;
	if (p->unroutable || !opens_flow(&p->flow) || !is_tracked(p))
		return true;
	tracked = ct_track(p);
	if (!tracked)
		lost_stamp(p);
	step_decided(p, tracked ? REASON_CT_INSTALL : REASON_CT_FULL, VERDICT_PASS);
	return true;
}

/* Reports whether the packet is an ICMP error about a flow that is still allowed. */
static __always_inline bool is_related(struct packet *p)
{
	struct ct_entry *entry = ct_find(p, &p->headers.quoted);

	if (!entry || (!is_current(p, entry) && rejudge(p, &p->headers.quoted, entry) != ENTRY_ALLOWED))
		return false;

	p->visit.direction = entry->direction;
	recall_ends(p, entry);
	step(p, REASON_CT_RELATED, VERDICT_PASS);
	if (error_refuses(p, entry))
		outcome_step(p, &p->headers.quoted, entry, OUTCOME_REFUSED);
	return true;
}

/* Drops a packet of a revoked flow, unless it opens an allowed flow the other way. */
static __always_inline bool reopen(struct packet *p)
{
	struct decision denial = p->decision;

	/* Without a handshake, a reply cannot be told from the other side's own flow. */
	if (p->visit.direction == FLOW_REPLY && p->flow.proto != IPPROTO_TCP && opens_flow(&p->flow) &&
	    !is_translated_reply(p) && admit(p))
		return true;

	step_by(p, REASON_CT_REVOKED, VERDICT_DROP, denial.set, denial.rule);
	return false;
}

/* A SYN starts a connection anew, unless it repeats the one that opened the entry. */
static __always_inline bool restarts(const struct packet *p, const struct ct_entry *entry)
{
	if (!is_syn(p->visit.tcp_flags))
		return false;
	return entry->state != CT_STATE_NEW || entry->direction != FLOW_REQUEST || !(entry->flags_seen & TCP_SYN) ||
	       entry->flags_seen & TCP_FIN || !is_current(p, entry);
}

/* Decides on a packet whose ports are known: by conntrack, or else by the layers. */
__global bool flow_passes(struct packet *p)
{
	struct ct_entry *entry;

	if (!p)
		return false;
	entry = ct_find(p, &p->flow);
	if (entry && (restarts(p, entry) || peer_changed(p, entry)))
		entry = NULL;
	if (entry && is_current(p, entry)) {
		p->visit.direction = entry->direction;
		recall_ends(p, entry);
		step(p, REASON_CT_HIT, VERDICT_PASS);
		outcome_observe(p, entry);
		ct_refresh(p, entry);
		return true;
	}
	if (has_quote(&p->headers) && is_related(p))
		return true;

	if (!entry || entry->epoch != p->visit.epoch)
		step(p, REASON_CT_MISS, VERDICT_PASS);
	if (entry) {
		enum rejudged result = rejudge(p, &p->flow, entry);

		if (result != ENTRY_STALE)
			p->visit.direction = entry->direction;
		if (result == ENTRY_REVOKED)
			return reopen(p);
		if (result == ENTRY_ALLOWED) {
			outcome_observe(p, entry);
			ct_refresh(p, entry);
			return true;
		}
	}
	if (is_translated_reply(p)) {
		step(p, REASON_NO_ROUTE, VERDICT_DROP);
		return false;
	}
	if (admit(p))
		return true;
	step_decided(p, p->decision.reason, VERDICT_DROP);
	return false;
}

/* Reports whether a Pod may send from the packet's source address. */
__global bool source_is_own(const struct packet *p)
{
	const struct member *owner;

	if (!p)
		return false;
	if (p->self.router || is_own_address(&p->self, p->flow.saddr) || is_link_local(p->flow.saddr))
		return true;
	/* The kernel strips any number of priority tags, and would find an IP packet behind them. */
	if (p->parsed == PARSED_NOT_IP)
		return p->visit.ether_type != ETH_P_8021Q && p->visit.ether_type != ETH_P_8021AD;
	if (is_ipv4(p->flow.saddr) || is_set(p->self.addr6) || !is_set(p->flow.saddr))
		return false;
	/* A Pod may have IPv6 that Kubernetes does not know of. It still may not pose as another. */
	owner = member_at(p->flow.scope, &p->flow.saddr);
	/* When the agent learns of the address, it writes the member before the endpoint. */
	return owner ? owner->pod_id == p->self.pod_id : !node_at(&p->flow.saddr);
}

/* Drops a packet that no rule can allow, if the objects in enforced police the Pod, or reports that those in audited would. */
__global bool passes_unless_policed(struct packet *p, enum reason reason, set_id_t enforced, set_id_t audited)
{
	if (!p)
		return false;
	if (!enforced && !audited)
		return true;
	decide(p, reason, enforced ?: audited, NO_RULE);
	if (enforced && !node_audits(p)) {
		step_decided(p, reason, VERDICT_DROP);
		return false;
	}
	report_audit(p);
	return true;
}

/* Decides on a packet that no rule can judge, which a policed direction drops. */
static __always_inline bool passes_unjudged(struct packet *p, enum reason reason)
{
	if (is_egress(p))
		return passes_unless_policed(p, reason, p->self.egress.policed_by, p->self.egress_audit.policed_by);
	return passes_unless_policed(p, reason, p->self.ingress.policed_by, p->self.ingress_audit.policed_by);
}

/* Decides on what a Pod sends as a router would. That could draw others' traffic to it, so policy in either direction forbids it. */
__global bool may_send_as_router(struct packet *p)
{
	if (!p)
		return false;
	return !poses_as_router(p) ||
	       passes_unless_policed(p, REASON_ROUTER_DROP, p->self.egress.policed_by ?: p->self.ingress.policed_by,
				     p->self.egress_audit.policed_by ?: p->self.ingress_audit.policed_by);
}

/* Reports whether the packet may go on, if only to after_nat. Every drop leaves exactly one step that says why. */
static __always_inline bool apply_policy(struct packet *p)
{
	if (p->parsed == PARSED_NOT_IP && !passes_unjudged(p, REASON_NOT_IPV4))
		return false;
	if (is_egress(p) && !source_is_own(p)) {
		/* In an overlay the source check is part of keeping Vpcs apart, which is never audited. */
		if (p->self.overlay || !node_audits(p)) {
			step(p, REASON_SOURCE_DROP, VERDICT_DROP);
			return false;
		}
		step(p, REASON_SOURCE_DROP, VERDICT_AUDIT);
		p->audited = true;
	}
	if (p->parsed == PARSED_ADDRESSES && !passes_unjudged(p, REASON_L4_UNREADABLE))
		return false;
	if (is_egress(p) && p->visit.ether_type == ETH_P_IPV6 && !may_send_as_router(p))
		return false;
	if (p->parsed != PARSED_PORTS)
		return true;

	/* Before conntrack, since an established flow may start to fragment. */
	frag_track(p);
	p->deferred = is_egress(p) && awaits_backend(p);
	return p->deferred || flow_passes(p);
}
