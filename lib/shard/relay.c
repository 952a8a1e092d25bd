// SPDX-License-Identifier: MIT
#include "shard/relay.h"

struct ferry_relay {
	unsigned int fork_generation;
	atomic_uint users; /* the caller, and its fetches */
	const struct ferry_bundle *_Atomic destination; /* only compared */

	pthread_mutex_t lock; /* for the rest */
	bool is_closed;
	uint64_t id; /* 0 while it offers nothing */
	struct ferry_bytes offers; /* publications; the beacon is the first */
	size_t offer_count;
};

enum ferry_code ferry_relay_open(struct ferry_relay **opened, struct ferry_status *why)
{
	struct ferry_relay *relay;

	if (!opened)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the relay's place is NULL");
	relay = malloc(sizeof(*relay));
	if (!relay)
		return ferry_fail_no_memory(why, "a relay");
	*relay =
		(struct ferry_relay){ ferry_fork_generation, 1, .lock = PTHREAD_MUTEX_INITIALIZER };
	*opened = relay;
	return FERRY_OK;
}

void ferry_relay_enter(struct ferry_relay *relay)
{
	relay->users++;
}

void ferry_relay_leave(struct ferry_relay *relay)
{
	if (--relay->users)
		return;
	free(relay->offers.data);
	free(relay);
}

bool ferry_relay_uses(struct ferry_relay *relay, const struct ferry_bundle *bundle)
{
	return relay->users > 1 || relay->destination == bundle;
}

static struct ferry_op **offers_of(const struct ferry_relay *relay)
{
	return relay->offers.data;
}

static void cancel_from(struct ferry_relay *relay, size_t first)
{
	for (size_t i = first; i < relay->offer_count; i++)
		ferry_op_cancel(offers_of(relay)[i]);
}

static void withdraw(struct ferry_relay *relay)
{
	cancel_from(relay, 0);
	while (relay->offer_count)
		ferry_op_release(offers_of(relay)[--relay->offer_count]);
	relay->id = 0;
	relay->destination = NULL;
}

void ferry_relay_close(struct ferry_relay *relay)
{
	/* In a forked child, a thread that is not there may hold the lock. */
	if (!relay || relay->fork_generation != ferry_fork_generation)
		return;
	pthread_mutex_lock(&relay->lock);
	relay->is_closed = true;
	withdraw(relay);
	pthread_mutex_unlock(&relay->lock);
	ferry_relay_leave(relay);
}

void ferry_relay_take_over(struct ferry_relay *relay, uint64_t id,
			   const struct ferry_bundle *destination)
{
	pthread_mutex_lock(&relay->lock);
	withdraw(relay);
	if (!relay->is_closed) {
		relay->id = id;
		relay->destination = destination;
	}
	pthread_mutex_unlock(&relay->lock);
}

static enum ferry_code offer(struct ferry_relay *relay, struct ferry_publisher *publisher,
			     size_t chunk, const struct ferry_op_options *options,
			     struct ferry_status *why)
{
	const struct ferry_tensor empty = { .dtype = { FERRY_DTYPE_UINT, 8, 1 },
					    1,
					    (int64_t[]){ 0 } };
	enum ferry_code code;

	if (!ferry_bytes_fit(&relay->offers, (relay->offer_count + 1) * sizeof(void *)))
		return ferry_fail_no_memory(why, "a relay");
	code = ferry_publisher_publish(publisher, ferry_chunk_name(relay->id, chunk).text, 1,
				       chunk == FERRY_BEACON ? &empty : NULL, options,
				       &offers_of(relay)[relay->offer_count], why);
	relay->offer_count += !code;
	return code;
}

enum ferry_code ferry_relay_offer(struct ferry_relay *relay, uint64_t id,
				  struct ferry_publisher *publisher, size_t chunk,
				  const struct ferry_op_options *options, struct ferry_status *why)
{
	enum ferry_code code;

	pthread_mutex_lock(&relay->lock);
	code = relay->id == id ? offer(relay, publisher, chunk, options, why) :
				 ferry_fail(why, FERRY_CANCELLED,
					    "its relay was closed, or a later fetch has that");
	pthread_mutex_unlock(&relay->lock);
	return code;
}

void ferry_relay_hide_chunks(struct ferry_relay *relay, uint64_t id)
{
	pthread_mutex_lock(&relay->lock);
	if (relay->id == id)
		cancel_from(relay, 1);
	pthread_mutex_unlock(&relay->lock);
}

void ferry_relay_give_up(struct ferry_relay *relay, uint64_t id)
{
	pthread_mutex_lock(&relay->lock);
	if (relay->id == id)
		withdraw(relay);
	pthread_mutex_unlock(&relay->lock);
}
