// SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause)

//go:build ignore

#include "claim.h"
#include "listener.h"
#include "visit.h"

char _license[] SEC("license") = "Dual BSD/GPL";

/* Puts the constants into BTF, where bpf2go finds them. */
const enum limit *_limit __attribute__((unused));
const enum outcome_limit *_outcome_limit __attribute__((unused));
const enum fact *_fact __attribute__((unused));
const enum lifetime *_lifetime __attribute__((unused));
const enum dns_limit *_dns_limit __attribute__((unused));
const struct listener_search *_listener_search __attribute__((unused));

/* What a Pod sends: TC ingress of its host-side veth. */
SEC("tc")
int pod_egress(struct __sk_buff *skb)
{
	return claim_if_shot(skb, visit_egress(skb, false));
}

/* What a Pod sends to a Service, once kube-proxy has picked the backend: netfilter's prerouting, after its NAT. */
SEC("netfilter")
int after_nat(struct bpf_nf_ctx *ctx)
{
	if (visit_after_nat(ctx->skb, false))
		return NF_ACCEPT;
	claim_drop(ctx->skb);
	return NF_DROP;
}

/* What a Pod receives: TC egress of its host-side veth. */
SEC("tc")
int pod_ingress(struct __sk_buff *skb)
{
	return claim_if_shot(skb, visit_ingress(skb, false));
}

/* What other nodes send into a Vpc: TC ingress of the VXLAN device. */
SEC("tc")
int vxlan_ingress(struct __sk_buff *skb)
{
	struct packet *p = begin_frame(skb, POLICY_HOOK_VXLAN_INGRESS, false);
	struct bpf_tunnel_key tunnel;

	if (!p || bpf_skb_get_tunnel_key(skb, &tunnel, sizeof(tunnel), 0))
		return claim_if_shot(skb, TC_ACT_SHOT);
	p->self = (struct endpoint){};
	p->flow.scope = tunnel.tunnel_id;

	read_frame(skb, p);
	enter(p, REASON_ENTER_VXLAN_INGRESS);
	if (p->visit.traces)
		capture_frame(skb, p);
	return claim_if_shot(skb, finish(p, forward_from_tunnel(skb, p, &tunnel)));
}

/* An agent that only observes loads these instead. Each has one way to end, which lets the packet go on. */

SEC("tc")
int observe_egress(struct __sk_buff *skb)
{
	visit_egress(skb, true);
	return TC_NEXT;
}

SEC("netfilter")
int observe_nat(struct bpf_nf_ctx *ctx)
{
	visit_after_nat(ctx->skb, true);
	return NF_ACCEPT;
}

SEC("tc")
int observe_ingress(struct __sk_buff *skb)
{
	visit_ingress(skb, true);
	return TC_NEXT;
}

/* The agent runs the programs below through BPF_PROG_RUN. They are never attached. */

/*
 * Reads key i of a run, and reports whether there is one. The keys follow an Ethernet
 * header. They are those of policy_ct_map, or of policy_ct6_map if cb[0] is set.
 */
__global bool load_key(struct __sk_buff *skb, __u32 i, struct flow *key)
{
	struct ct_key narrow;
	struct flow wide;

	if (!key)
		return false;
	if (skb->cb[0]) {
		if (bpf_skb_load_bytes(skb, ETH_HLEN + i * sizeof(wide), &wide, sizeof(wide)))
			return false;
		*key = wide;
	} else {
		if (bpf_skb_load_bytes(skb, ETH_HLEN + i * sizeof(narrow), &narrow, sizeof(narrow)))
			return false;
		*key = flow_of(&narrow);
	}
	return true;
}

/* Takes keys as load_key reads them, and returns how many entries it deleted. */
SEC("tc")
int ct_reap(struct __sk_buff *skb)
{
	mono_ns_t now = bpf_ktime_get_coarse_ns();
	struct flow key = {};
	int deleted = 0;

	for (__u32 i = 0; i < MAX_REAP_KEYS && load_key(skb, i, &key); i++) {
		tally_pair(&key);
		deleted += ct_delete_expired(&key, now);
	}
	return deleted;
}

/* Takes keys as ct_reap does, and counts what is new in their pairs. */
SEC("tc")
int ct_tally(struct __sk_buff *skb)
{
	struct flow key = {};

	for (__u32 i = 0; i < MAX_REAP_KEYS && load_key(skb, i, &key); i++)
		tally_pair(&key);
	return 0;
}

/* Takes keys as ct_reap does, and returns how many of their flows it reported as unanswered. */
SEC("tc")
int ct_overdue(struct __sk_buff *skb)
{
	struct flow key = {};
	int reported = 0;

	for (__u32 i = 0; i < MAX_REAP_KEYS && load_key(skb, i, &key); i++)
		reported += visit_overdue(&key);
	return reported;
}

/* Takes tickets after an Ethernet header, and queues them. */
SEC("tc")
int ct_enqueue(struct __sk_buff *skb)
{
	struct ct_ticket ticket;

	for (__u32 i = 0; i < MAX_RUN_TICKETS; i++) {
		if (bpf_skb_load_bytes(skb, ETH_HLEN + i * sizeof(ticket), &ticket, sizeof(ticket)))
			break;
		ticket_issue(&ticket);
	}
	return 0;
}

/*
 * Makes a frame arrive on the interface in cb[0], as if its Pod had sent it. A
 * probe thus needs neither the Pod's namespace nor a socket of its protocol.
 * The frame first grows by zeros to the length in cb[1].
 */
SEC("tc")
int probe_send(struct __sk_buff *skb)
{
	if (skb->cb[1] > skb->len && bpf_skb_change_tail(skb, skb->cb[1], 0))
		return TC_ACT_SHOT;
	return bpf_clone_redirect(skb, skb->cb[0], BPF_F_INGRESS);
}

/* Takes a struct listener_search after an Ethernet header. */
SEC("tc")
int find_listener(struct __sk_buff *skb)
{
	return first_listener(skb);
}
