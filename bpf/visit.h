/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * What each hook does with a packet, from its first step to its last. Every
 * function takes observe as a constant, so the compiler leaves whatever redirects
 * or rewrites a packet out of the programs that only observe.
 */
#pragma once

#include "capture.h"
#include "dns.h"
#include "flooded.h"
#include "forward.h"
#include "lane.h"
#include "overlay.h"
#include "policy.h"
#include "trace.h"

/*
 * Starts a visit. The epoch is read here, before the endpoint and its rules:
 * the agent writes them in the other order, so an old verdict never gets a new
 * epoch.
 */
static __always_inline struct packet *begin(index_t scratch, enum policy_hook hook, bool observe)
{
	const volatile epoch_t *epoch = only(policy_epoch_map);
	struct packet *p = bpf_map_lookup_elem(&_packet, &scratch);

	if (!p || !epoch)
		return NULL;
	__builtin_memset(&p->visit, 0, offsetof(struct visit, steps));
	p->visit.epoch = *epoch;
	p->visit.hook = hook;
	p->visit.direction = FLOW_REQUEST;
	p->flow = (struct flow){.hook = hook};
	p->seen = (struct real_peer){.kind = PEER_DIRECT};
	p->seen_dialled = (struct dialled){};
	p->audited = p->unroutable = p->deferred = false;
	p->nat.path = PATH_PLAIN;
	p->observing = observe;
	return p;
}

static __always_inline struct packet *begin_frame(const struct __sk_buff *skb, enum policy_hook hook, bool observe)
{
	struct packet *p = begin(SCRATCH_TC, hook, observe);

	if (!p)
		return NULL;
	p->visit.length = skb->len;
	p->visit.ether_type = bpf_ntohs(skb->protocol);
	p->now = bpf_ktime_get_coarse_ns();
	return p;
}

/* Reads a frame's headers, and gives a later fragment its ports. */
static __always_inline void read_frame(struct __sk_buff *skb, struct packet *p)
{
	p->parsed = parse(skb, p);
	if (p->visit.fragment_offset)
		frag_recover(p);
}

/* Takes the first step, once the packet has been parsed. */
static __always_inline void enter(struct packet *p, enum reason reason)
{
	const armed_t *armed = only(trace_armed_map);

	if (armed && *armed)
		trace_select(p, *armed);
	step(p, reason, VERDICT_PASS);
}

/* Copies the interface's endpoint into the packet. Returns false if the interface is no Pod's. */
static __always_inline bool find_self(struct packet *p, ifindex_t ifindex)
{
	const struct endpoint *self = bpf_map_lookup_elem(&ifindex_subnet, &ifindex);

	if (!self)
		return false;
	p->self = *self;
	p->ifindex = ifindex;
	p->flow.scope = p->self.vpc_id;
	p->flow.endpoint = p->self.endpoint;
	return true;
}

/* Ends a visit, and returns the action. */
static __always_inline int finish(struct packet *p, int action)
{
	/* Frames that are not IP match every trace of their Pod, so only their verdicts show. */
	if (p->parsed == PARSED_NOT_IP && action != TC_ACT_SHOT && !p->audited)
		p->visit.traces = 0;
	report(p);
	return action;
}

/* Is finish at a Pod's TC hook. */
static __always_inline int finish_frame(struct __sk_buff *skb, struct packet *p, int action)
{
	if (is_lookup(&p->flow))
		dns_copy_frame(skb, p, action == TC_ACT_SHOT);
	return finish(p, action);
}

static __always_inline int visit_egress(struct __sk_buff *skb, bool observe)
{
	int action = take_lane(skb, POLICY_HOOK_POD_EGRESS, observe);
	struct packet *p;
	bool overlay;

	if (action != LANE_UNSURE)
		return action;
	p = begin_frame(skb, POLICY_HOOK_POD_EGRESS, observe);
	if (!p)
		return TC_ACT_SHOT;
	if (!find_self(p, skb->ifindex))
		return TC_NEXT;
	learn_mac(skb, p);
	overlay = !observe && p->self.overlay;
	if (p->visit.ether_type == ETH_P_ARP)
		return overlay ? answer_arp(skb, &p->self) : TC_NEXT;
	read_frame(skb, p);
	if (is_discovery(p))
		return overlay ? TC_ACT_SHOT : TC_NEXT;

	if (overlay && p->self.translates)
		plan_egress(p);
	enter(p, REASON_ENTER_POD_EGRESS);
	if (p->visit.traces)
		capture_frame(skb, p);
	/* An overlay carries only IPv4, whatever policy says. */
	if (overlay && p->visit.ether_type == ETH_P_IPV6)
		return finish(p, no_route(p));
	p->unroutable = overlay ? !finds_way(skb, p) : aims_at_tunnel(p);
	if (overlay && p->nat.path == PATH_NO_BACKEND && source_is_own(p)) {
		step_by(p, REASON_BACKEND_MISS, VERDICT_DROP, p->nat.service.list, NO_RULE);
		finish_frame(skb, p, TC_ACT_SHOT);
		return refuse(skb, p);
	}
	/* A bridge hides a tagged frame from netfilter, which then takes it for the bridge's own. */
	if (skb->vlan_present)
		p->self.netfilter_next = false;
	/* Policy goes first even without a route, so that a denial names its rule. */
	if (!apply_policy(p))
		return finish_frame(skb, p, TC_ACT_SHOT);
	if (p->deferred) {
		/* TC_ACT_OK keeps a later program from taking it past netfilter, and copies the class to tc_index. */
		skb->tc_index = skb->tc_classid = AWAITS_NAT;
		return TC_ACT_OK;
	}
	if (overlay)
		return finish_frame(skb, p, leave_pod(skb, p));
	return finish_frame(skb, p, p->unroutable ? no_route(p) : pass_to_kernel(p));
}

/*
 * Captures a packet that pod_egress left for after_nat. earlier is this CPU's latest
 * TC visit. If that was of the same packet, it has the bytes as the Pod sent them,
 * like those of the flow's other packets, and taking its time makes them this visit's.
 * That is not so for a datagram that netfilter has reassembled.
 */
static __noinline void capture_after_nat(struct sk_buff *skb, struct packet *p, const struct packet *earlier)
{
	struct bpf_dynptr data;

	if (earlier && earlier->deferred && earlier->ifindex == p->ifindex && earlier->visit.traces == p->visit.traces &&
	    earlier->visit.length == p->visit.length && earlier->visit.ip_id == p->visit.ip_id &&
	    earlier->flow.sport == p->flow.sport && earlier->visit.digest == p->visit.digest &&
	    same_address(earlier->flow.daddr, p->flow.daddr))
		p->visit.time_ns = earlier->visit.time_ns;
	else if (!bpf_dynptr_from_skb(skb, 0, &data))
		capture(SOURCE_DYNPTR, SCRATCH_NETFILTER, &data, skb->len, p->headers.end, p->visit.traces, key_of(&p->visit));
}

/* Not inlined, or its buffers would add to the stack of every call below the hook. */
static __noinline void dns_copy_after_nat(struct sk_buff *skb, const struct packet *p, bool dropped)
{
	struct bpf_dynptr data;

	if (!bpf_dynptr_from_skb(skb, 0, &data))
		dns_copy(SOURCE_DYNPTR, SCRATCH_NETFILTER, &data, skb->len, p, dropped);
}

/* Takes the visit that pod_egress left undone, and returns whether the packet may go on. */
static __always_inline bool visit_after_nat(struct sk_buff *skb, bool observe)
{
	struct packet *p;
	bool passes;

	if (skb->tc_index != AWAITS_NAT)
		return true;
	p = begin(SCRATCH_NETFILTER, POLICY_HOOK_POD_EGRESS, observe);
	if (!p)
		return false;
	/*
	 * The mark survives a veth, so another node of this machine may have judged the packet.
	 * From a bridge, it is a Pod's that can no longer be told.
	 */
	if (!find_self(p, skb->skb_iif))
		return !came_up_from_bridge(skb);
	p->visit.length = ETH_HLEN + skb->len;
	p->visit.ether_type = bpf_ntohs(skb->protocol);
	/* Netfilter programs have no coarse clock. */
	p->now = bpf_ktime_get_ns();

	p->parsed = parse_after_nat(skb, p);
	if (p->visit.fragment_offset)
		frag_recover(p);
	enter(p, REASON_ENTER_POD_EGRESS);
	if (p->visit.traces)
		capture_after_nat(skb, p, only(_packet));
	passes = p->parsed == PARSED_PORTS ? flow_passes(p) : passes_unjudged(p, REASON_L4_UNREADABLE);
	if (is_lookup(&p->flow))
		dns_copy_after_nat(skb, p, !passes);
	return finish(p, passes ? pass_to_kernel(p) : TC_ACT_SHOT) != TC_ACT_SHOT;
}

static __always_inline int visit_ingress(struct __sk_buff *skb, bool observe)
{
	int action = take_lane(skb, POLICY_HOOK_POD_INGRESS, observe);
	struct packet *p;

	if (action != LANE_UNSURE)
		return action;
	p = begin_frame(skb, POLICY_HOOK_POD_INGRESS, observe);
	if (!p)
		return TC_ACT_SHOT;
	if (!find_self(p, skb->ifindex))
		return TC_NEXT;
	if (p->visit.ether_type == ETH_P_ARP)
		return !observe && p->self.translates ? answer_for_lease(skb, &p->self) : TC_NEXT;
	read_frame(skb, p);
	if (is_discovery(p))
		return p->self.overlay ? TC_ACT_SHOT : TC_NEXT;

	if (is_flooded(skb, p))
		return flooded_action(p);
	if (!p->self.overlay)
		find_sender(skb, p);
	else
		p->unroutable = !(observe ? came_from_vpc(skb, p->self.vpc_id) : reaches_pod(skb, p));
	enter(p, REASON_ENTER_POD_INGRESS);
	if (p->visit.traces)
		capture_frame(skb, p);
	if (p->unroutable)
		return finish_frame(skb, p, no_route(p));
	if (!observe && is_translated(p))
		report_translation(p);
	if (!apply_policy(p) || (!observe && is_translated(p) && !nat_commit(p)))
		return finish_frame(skb, p, TC_ACT_SHOT);
	return finish_frame(skb, p, pass_to_kernel(p));
}

/* Reports a flow whose SYN is still unanswered. No packet shows that, so the visit is made up from the request's entry. */
__global int visit_overdue(const struct flow *key)
{
	struct packet *p = key ? begin(SCRATCH_OVERDUE, key->hook, false) : NULL;
	struct ct_entry *entry;

	if (!p)
		return 0;
	p->flow = *key;
	p->now = bpf_ktime_get_coarse_ns();
	entry = ct_lookup(&p->flow);
	/* The agent picked it from a copy of the table. */
	if (!entry || entry->outcome != OUTCOME_WAITING || entry->direction != FLOW_REQUEST)
		return 0;
	if (!older_than(entry->created_ns, bpf_ktime_get_ns(), ANSWER_SECONDS))
		return 0;
	p->visit.ether_type = is_ipv4(key->daddr) ? ETH_P_IP : ETH_P_IPV6;
	p->visit.tcp_flags = TCP_SYN;
	recall_ends(p, entry);
	outcome_step(p, &p->flow, entry, OUTCOME_UNANSWERED);
	report(p);
	return p->visit.step_count;
}
