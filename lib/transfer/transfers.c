// SPDX-License-Identifier: MIT
/* What one peer's transfers share, and one step of them all. */
#include "transfer/inbound.h"
#include "transfer/outbound.h"
#include "transfer/piece.h"

static void init_bounces(struct ferry_transfers *transfers, struct ferry_bounces *bounces,
			 bool incoming)
{
	ferry_bounces_init(bounces, transfers->session, incoming);
	if (!ferry_session_can(transfers->session, FERRY_LINK_MAPS_PEER))
		return;
	bounces->shared = ferry_mappings_bounces(&transfers->mappings, incoming);
	bounces->shared_bytes = ferry_mappings_bounce_bytes();
}

void ferry_transfers_init(struct ferry_transfers *transfers, struct ferry_session *session,
			  struct ferry_copier *copier, bool force_copy)
{
	transfers->session = session;
	transfers->force_copy = force_copy;
	transfers->copies = (struct ferry_copies){ copier, &session->poller };
	ferry_list_init(&transfers->receiving);
	ferry_list_init(&transfers->sending);
	for (size_t i = 0; i < ARRAY_SIZE(transfers->classes); i++)
		ferry_list_init(&transfers->classes[i].waiting);
	ferry_pool_init(&transfers->inbound_pool, sizeof(struct ferry_inbound), NULL);
	ferry_pool_init(&transfers->piece_pool, sizeof(struct ferry_piece), NULL);
	ferry_pool_init(&transfers->served_pool, sizeof(struct ferry_served), NULL);
	init_bounces(transfers, &transfers->bounces_in, true);
	init_bounces(transfers, &transfers->bounces_out, false);
	ferry_bounces_init(&transfers->bounces_on_gpu, session, true);
	ferry_layout_exchange_init(&transfers->layouts);
	ferry_descriptions_init(&transfers->descriptions, session);
}

enum ferry_code ferry_transfers_find_members(struct ferry_transfers *transfers,
					     struct ferry_header *header, struct ferry_status *why)
{
	enum ferry_code code = ferry_description_find(&transfers->descriptions, header->description,
						      &header->members, header->bytes, why);
	const struct ferry_bundle *bundle = header->members.bundle;

	if (!code && (header->tensor.rank != 1 || (size_t)header->tensor.shape[0] != header->bytes))
		return ferry_fail_protocol(why,
					   "it does not announce a bundle as a vector of bytes");
	if (!code &&
	    bundle->whole->bytes_on[false] + bundle->whole->bytes_on[true] != bundle->whole->bytes)
		return ferry_fail_protocol(why, "it sends a bundle with members that stay");
	return code;
}

bool ferry_transfers_advance(struct ferry_transfers *transfers)
{
	struct ferry_outbound *outbound, *next;

	transfers->moved = false;
	if (transfers->inbound_count)
		ferry_inbounds_advance(transfers);
	ferry_list_for_each_safe(outbound, next, &transfers->sending, link)
		ferry_outbound_advance(outbound);
	/* Whoever had asked has taken it by now, or has ended. */
	ferry_bounces_forget_failure(&transfers->bounces_in);
	ferry_bounces_forget_failure(&transfers->bounces_out);
	if (unlikely(atomic_load_explicit(&transfers->mappings.has_ended, memory_order_relaxed)))
		ferry_exports_report(&transfers->mappings);
	return transfers->moved;
}

void ferry_transfers_sweep(struct ferry_transfers *transfers, uint64_t now)
{
	/* On one machine a copy into the peer's buffers marks none of this end's busy. */
	bool busy = ferry_transfers_busy(transfers);

	ferry_mappings_sweep(&transfers->mappings, now);
	ferry_descriptions_sweep(&transfers->descriptions);
	ferry_bounces_sweep(&transfers->bounces_in, busy, now);
	ferry_bounces_sweep(&transfers->bounces_out, busy, now);
	ferry_pool_trim(&transfers->inbound_pool);
}

void ferry_transfers_destroy(struct ferry_transfers *transfers)
{
	ferry_descriptions_sweep(&transfers->descriptions);
	ferry_layout_exchange_destroy(&transfers->layouts);
	ferry_hash_clear(&transfers->inbounds);
	ferry_hash_clear(&transfers->mappings.imports);
	ferry_bytes_free(&transfers->ids.places);
	ferry_pool_clear(&transfers->inbound_pool);
	ferry_pool_clear(&transfers->piece_pool);
	ferry_pool_clear(&transfers->served_pool);
}
