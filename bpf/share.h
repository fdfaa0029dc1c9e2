/* SPDX-License-Identifier: (GPL-2.0-only OR BSD-2-Clause) */
/*
 * Keeps one Pod from taking all of conntrack. The counts are kept here, so
 * that the limit holds with the agent down. Each sweep corrects them.
 */
#pragma once

#include "packet.h"

/* No endpoint has this id. */
#define WHOLE_TABLE 0

static __always_inline entries_t share_used(endpoint_id_t endpoint)
{
	const entries_t *used = bpf_map_lookup_elem(&policy_ct_use_map, &endpoint);

	return used ? *used : 0;
}

/* Reports whether the table is crowded, and another pair would pass the Pod's share. */
__global bool share_spent(endpoint_id_t endpoint)
{
	const struct config *config = only(config_map);

	return config && config->ct_share && share_used(WHOLE_TABLE) >= config->ct_crowded &&
	       share_used(endpoint) + 2 > config->ct_share;
}

/* Reports whether a Pod holds at most half its share, and so is not what fills the table. */
static __always_inline bool share_half_unused(endpoint_id_t endpoint)
{
	const struct config *config = only(config_map);

	return config && share_used(endpoint) <= config->ct_share / 2;
}

static __always_inline void share_add_one(endpoint_id_t endpoint, entries_t entries)
{
	entries_t *used = bpf_map_lookup_elem(&policy_ct_use_map, &endpoint);

	if (used)
		__sync_fetch_and_add(used, entries);
	else if (entries > 0)
		bpf_map_update_elem(&policy_ct_use_map, &endpoint, &entries, BPF_NOEXIST);
}

__global int share_add(endpoint_id_t endpoint, entries_t entries)
{
	if (entries) {
		share_add_one(WHOLE_TABLE, entries);
		share_add_one(endpoint, entries);
	}
	return 0;
}
