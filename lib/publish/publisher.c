// SPDX-License-Identifier: MIT
/* Setting up and ending what publications and fetches share, and handing their messages on. */
#include "publish/access.h"

void ferry_publisher_init(struct ferry_publisher *publisher, struct ferry_ops *ops, bool force_copy,
			  const struct ferry_shard_hooks *hooks)
{
	publisher->hooks = hooks;
	publisher->ops = ops;
	publisher->force_copy = force_copy;
	ferry_op_pool_init(&publisher->publications, ops, sizeof(struct ferry_publication),
			   ferry_op_destroy);
	ferry_op_pool_init(&publisher->answers, ops, sizeof(struct ferry_answer), ferry_op_destroy);
	ferry_fetch_pool_init(&publisher->fetches, ops);
	ferry_write_pool_init(&publisher->writes, ops);
	ferry_served_pool_init(&publisher->served);
	ferry_list_init(&publisher->all);
}

void ferry_publisher_trim(struct ferry_publisher *publisher)
{
	ferry_op_pool_trim(&publisher->publications);
	ferry_op_pool_trim(&publisher->answers);
	ferry_op_pool_trim(&publisher->fetches);
	ferry_op_pool_trim(&publisher->writes);
	ferry_pool_trim(&publisher->served);
}

void ferry_publisher_destroy(struct ferry_publisher *publisher)
{
	ferry_pool_clear(&publisher->publications.pool);
	ferry_pool_clear(&publisher->answers.pool);
	ferry_pool_clear(&publisher->fetches.pool);
	ferry_pool_clear(&publisher->writes.pool);
	ferry_pool_clear(&publisher->served);
	ferry_hash_clear(&publisher->exposures);
}

void ferry_publisher_stop(struct ferry_publisher *publisher, const struct ferry_status *cause)
{
	ferry_ops_visit(&publisher->all, ferry_op_stop, cause);
}

void ferry_fetches_init(struct ferry_fetches *fetches, struct ferry_publisher *publisher,
			struct ferry_peer *peer)
{
	fetches->peer = peer;
	fetches->publisher = publisher;
	ferry_list_init(&fetches->ops);
	ferry_list_init(&fetches->borrowing);
	ferry_list_init(&fetches->served_list);
}

void ferry_fetches_stop(struct ferry_fetches *fetches, const struct ferry_status *cause)
{
	struct ferry_served_fetch *served;

	while ((served = ferry_list_pop(&fetches->served_list, struct ferry_served_fetch, in_peer)))
		ferry_served_drop(served);
	ferry_ops_visit(&fetches->ops, ferry_op_stop, cause);
}

void ferry_fetches_destroy(struct ferry_fetches *fetches)
{
	ferry_hash_clear(&fetches->asked);
	ferry_hash_clear(&fetches->unstarted);
	ferry_hash_clear(&fetches->served);
	ferry_cause_free(fetches->write_refusal);
}

static enum ferry_code on_access(struct ferry_fetches *fetches, const struct ferry_message *message,
				 struct ferry_status *why)
{
	const struct ferry_wire_access *access = &message->body->access;
	bool writes = message->type == FERRY_MESSAGE_WRITE;

	if (access->range_count > FERRY_MAX_RANGES ||
	    writes != !!(access->number & FERRY_WRITE_NUMBER) ||
	    fetches->peer->session.parcel.size !=
		    access->range_count * sizeof(struct ferry_byte_range) ||
	    (writes && ferry_hash_find(&fetches->asked, ferry_hash_number(access->number), NULL)))
		return ferry_fail_protocol(
			why, "a read or a write is malformed, or its number is in use");
	if (!writes)
		return ferry_served_add_read(fetches, access, why);
	ferry_landing_begin(fetches, access);
	return FERRY_OK;
}

enum ferry_code ferry_fetches_handle(struct ferry_fetches *fetches,
				     const struct ferry_message *message, struct ferry_status *why)
{
	struct ferry_served_fetch *served;

	switch (message->type) {
	case FERRY_MESSAGE_FETCH:
		return ferry_served_add(fetches, message, why);
	case FERRY_MESSAGE_READ:
	case FERRY_MESSAGE_WRITE:
		return on_access(fetches, message, why);
	case FERRY_MESSAGE_UNFETCH:
		served = ferry_hash_find_number(&fetches->served, message->body->number,
						struct ferry_served_fetch, by_number);
		if (served)
			ferry_served_drop(served);
		return FERRY_OK;
	case FERRY_MESSAGE_REFUSE:
		ferry_fetch_refused(fetches, message);
		return FERRY_OK;
	case FERRY_MESSAGE_SHARDED:
		ferry_fetch_sharded(fetches, message->body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_WITHDRAW:
		ferry_fetch_withdrawn(fetches, message);
		return FERRY_OK;
	default:
		return ferry_fetch_answered(fetches, message, why);
	}
}
