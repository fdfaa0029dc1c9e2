// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

#include "forward.h"
#include "lane.h"
#include "policy.h"
#include "trace.h"

char _license[] SEC("license") = "Dual BSD/GPL";

/* Puts the constants into BTF, where bpf2go finds them. */
const enum limit *_limit __attribute__((unused));
const enum lifetime *_lifetime __attribute__((unused));

/*
 * Starts a visit. The epoch is read here, before the endpoint and its rules:
 * the agent writes them in the other order, so an old verdict never gets a new
 * epoch.
 */
static __always_inline struct packet *begin(const struct __sk_buff *skb, enum policy_hook hook)
{
	const volatile epoch_t *epoch = only(policy_epoch_map);
	struct packet *p = only(_packet);

	if (!p || !epoch)
		return NULL;
	__builtin_memset(&p->visit, 0, offsetof(struct visit, steps));
	p->visit.epoch = *epoch;
	p->visit.hook = hook;
	p->visit.direction = FLOW_REQUEST;
	p->visit.length = skb->len;
	p->visit.ether_type = bpf_ntohs(skb->protocol);
	p->flow = (struct ct_key){.hook = hook};
	p->has_quote = p->audited = p->unroutable = false;
	p->now = bpf_ktime_get_coarse_ns();
	return p;
}

/* Reads the packet, and takes the first step. */
static __always_inline void enter(struct __sk_buff *skb, struct packet *p, enum reason reason)
{
	const armed_t *armed = only(trace_armed_map);

	p->parsed = parse(skb, p);
	if (p->visit.fragment_offset)
		frag_recover(p);
	if (armed && *armed)
		trace_select(p, *armed);
	step(p, reason, VERDICT_PASS);
}

/* Copies the interface's endpoint into the packet. Returns false if the interface is no Pod's. */
static __always_inline bool find_self(const struct __sk_buff *skb, struct packet *p)
{
	ifindex_t ifindex = skb->ifindex;
	const struct endpoint *self = bpf_map_lookup_elem(&ifindex_subnet, &ifindex);

	if (!self)
		return false;
	p->self = *self;
	p->flow.scope = p->self.vpc_id;
	p->flow.endpoint = p->self.endpoint;
	return true;
}

/* Ends a visit, and returns the action. */
static __always_inline int finish(struct packet *p, int action)
{
	/* Frames that are not IPv4 match every trace of their Pod, so only their verdicts show. */
	if (p->parsed == PARSED_NOT_IPV4 && action != TC_ACT_SHOT && !p->audited)
		p->visit.traces = 0;
	report(p);
	return action;
}

/* What a Pod sends: TC ingress of its host-side veth. */
SEC("tc")
int pod_egress(struct __sk_buff *skb)
{
	int action = take_lane(skb, POLICY_HOOK_POD_EGRESS);
	const struct route *route;
	struct packet *p;

	if (action != LANE_UNSURE)
		return action;
	p = begin(skb, POLICY_HOOK_POD_EGRESS);
	if (!p)
		return TC_ACT_SHOT;
	if (!find_self(skb, p))
		return TC_NEXT;
	if (p->visit.ether_type == ETH_P_ARP)
		return p->self.overlay ? answer_arp(skb, &p->self) : TC_NEXT;

	enter(skb, p, REASON_ENTER_POD_EGRESS);
	route = p->self.overlay ? usable_route(p) : NULL;
	p->unroutable = p->self.overlay ? !route : aims_at_tunnel(p);
	/* Policy goes first even without a route, so that a denial names its rule. */
	if (!apply_policy(p))
		return finish(p, TC_ACT_SHOT);
	if (p->unroutable)
		return finish(p, no_route(p));
	return finish(p, route ? forward(skb, p, route) : pass_to_kernel(p));
}

/* What a Pod receives: TC egress of its host-side veth. */
SEC("tc")
int pod_ingress(struct __sk_buff *skb)
{
	int action = take_lane(skb, POLICY_HOOK_POD_INGRESS);
	struct packet *p;

	if (action != LANE_UNSURE)
		return action;
	p = begin(skb, POLICY_HOOK_POD_INGRESS);
	if (!p)
		return TC_ACT_SHOT;
	if (!find_self(skb, p) || p->visit.ether_type == ETH_P_ARP)
		return TC_NEXT;

	enter(skb, p, REASON_ENTER_POD_INGRESS);
	if (p->self.overlay && !came_from_vpc(skb, p->self.vpc_id))
		return finish(p, no_route(p));
	return finish(p, apply_policy(p) ? pass_to_kernel(p) : TC_ACT_SHOT);
}

/* What other nodes send into a Vpc: TC ingress of the VXLAN device. */
SEC("tc")
int vxlan_ingress(struct __sk_buff *skb)
{
	struct packet *p = begin(skb, POLICY_HOOK_VXLAN_INGRESS);
	struct bpf_tunnel_key tunnel;

	if (!p || bpf_skb_get_tunnel_key(skb, &tunnel, sizeof(tunnel), 0))
		return TC_ACT_SHOT;
	p->self.addr = 0;
	p->flow.scope = tunnel.tunnel_id;

	enter(skb, p, REASON_ENTER_VXLAN_INGRESS);
	return finish(p, forward_from_tunnel(skb, p, &tunnel));
}

/* The agent runs the programs below through BPF_PROG_RUN. They are never attached. */

/* Takes keys of policy_ct_map after an Ethernet header, and returns how many entries it deleted. */
SEC("tc")
int ct_reap(struct __sk_buff *skb)
{
	mono_ns_t now = bpf_ktime_get_coarse_ns();
	struct ct_key key;
	int deleted = 0;

	for (__u32 i = 0; i < MAX_REAP_KEYS; i++) {
		if (bpf_skb_load_bytes(skb, ETH_HLEN + i * sizeof(key), &key, sizeof(key)))
			break;
		deleted += ct_delete_expired(&key, now);
	}
	return deleted;
}

/*
 * Makes a frame arrive on the interface in cb[0], as if its Pod had sent it. A
 * probe thus needs neither the Pod's namespace nor a socket of its protocol.
 */
SEC("tc")
int probe_send(struct __sk_buff *skb)
{
	return bpf_clone_redirect(skb, skb->cb[0], BPF_F_INGRESS);
}
