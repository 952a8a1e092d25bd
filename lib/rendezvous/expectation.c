// SPDX-License-Identifier: MIT
/*
 * Early grants, at the sender. Each is for the first send on its key that the receiver had not seen
 * when it granted. If such a send may have been announced already, the two messages have crossed:
 * the grant is dropped here, and the receiver grants again when the announcement reaches it.
 */
#include "base/tensor.h"
#include "rendezvous/op.h"

struct expectation {
	struct ferry_entry entry;
	struct ferry_hash_node by_id;
	struct ferry_wire_expect grant;
};

static void destroy_expectation(void *object)
{
	ferry_entry_destroy(&((struct expectation *)object)->entry);
}

void ferry_expectations_init(struct ferry_peer *peer)
{
	ferry_pool_init(&peer->sending.expectation_pool, sizeof(struct expectation),
			destroy_expectation);
}

static void release(struct ferry_peer_sending *sending, struct expectation *expectation)
{
	ferry_match_remove(&sending->expectations, &expectation->entry);
	ferry_hash_remove(&sending->expectations_by_id, &expectation->by_id);
	ferry_pool_put(&sending->expectation_pool, expectation);
}

enum ferry_code ferry_expectation_add(struct ferry_peer *peer, const struct ferry_message *message,
				      struct ferry_status *why)
{
	const struct ferry_wire_expect *grant = &message->body->expect;
	struct ferry_peer_sending *sending = &peer->sending;
	const struct ferry_label *label = message->label;
	struct expectation *expectation;

	if (!peer->link->writes_unseen || !grant->id || !label->bytes ||
	    sending->expectations_by_id.count == FERRY_MAX_EXPECTED ||
	    ferry_match_first(&sending->expectations, label))
		return ferry_fail_protocol(why, "it made an early grant that it may not");
	if (sending->last_announcement[label->hash % FERRY_KEY_BUCKETS] > grant->announcements_seen)
		return FERRY_OK;
	/* Without memory the grant is dropped too. */
	expectation = ferry_pool_get(&sending->expectation_pool);
	if (!expectation)
		return FERRY_OK;
	if (!ferry_entry_set(&expectation->entry, label)) {
		ferry_pool_put(&sending->expectation_pool, expectation);
		return FERRY_OK;
	}
	expectation->grant = *grant;
	ferry_match_add(&sending->expectations, &expectation->entry);
	ferry_hash_add(&sending->expectations_by_id, &expectation->by_id,
		       ferry_hash_number(grant->id));
	return FERRY_OK;
}

void ferry_expectation_retract(struct ferry_peer *peer, uint64_t id)
{
	struct expectation *expectation = ferry_hash_find_number(&peer->sending.expectations_by_id,
								 id, struct expectation, by_id);

	if (expectation)
		release(&peer->sending, expectation);
	ferry_peer_send_number(peer, FERRY_MESSAGE_RETRACTED, id, NULL);
}

uint64_t ferry_expectation_take(struct ferry_peer *peer, const struct ferry_label *label,
				uint32_t paths, struct ferry_window_name *window)
{
	struct ferry_peer_sending *sending = &peer->sending;
	struct expectation *expectation;
	struct ferry_entry *entry;
	uint64_t id = 0;

	if (label->version)
		return 0;
	sending->last_announcement[label->hash % FERRY_KEY_BUCKETS] = sending->announcements;
	entry = ferry_match_first(&sending->expectations, label);
	if (!entry)
		return 0;
	expectation = container_of(entry, struct expectation, entry);
	if (paths & expectation->grant.paths &&
	    ferry_tensor_same_form(&entry->label.tensor, &label->tensor)) {
		id = expectation->grant.id;
		*window = expectation->grant.window;
	}
	release(sending, expectation);
	return id;
}
