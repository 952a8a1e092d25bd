// SPDX-License-Identifier: MIT
/* The life of an inbound: waiting its turn, choosing its path, and ending. */
#include "transfer/inbound.h"

#include "base/status.h"
#include "base/thread.h"
#include "transfer/import.h"
#include "transfer/staging.h"

struct ferry_inbound *ferry_inbound_new(struct ferry_route *route, struct ferry_end *destination,
					void *owner)
{
	struct ferry_inbound *inbound = ferry_pool_get(&route->inbound_pool);

	if (!inbound)
		return NULL;
	*inbound = (struct ferry_inbound){ .route = route,
					   .owner = owner,
					   .destination = destination };
	ferry_list_init(&inbound->link);
	ferry_list_init(&inbound->pieces);
	return inbound;
}

void ferry_inbound_discard(struct ferry_inbound *inbound)
{
	struct ferry_route *route = inbound->route;

	ferry_window_close(inbound);
	ferry_import_put(inbound->import);
	if (unlikely(inbound->offer.span))
		ferry_layout_put(inbound->source_layout ?:
					 ferry_layout_claim(route, inbound->offer.send));
	if (inbound->findable)
		ferry_hash_remove(&route->inbounds, &inbound->by_send);
	if (inbound->phase > FERRY_INBOUND_WAITING)
		route->receiving_count--;
	ferry_list_remove(&inbound->link);
	ferry_pool_put(&route->inbound_pool, inbound);
}

bool ferry_route_may_expect(const struct ferry_route *route, size_t standing)
{
	/* One that is used runs at once, so it must not overtake those that wait their turn. */
	return standing + route->receiving_count < FERRY_MAX_EXPECTED &&
	       ferry_list_empty(&route->waiting);
}

const struct ferry_window_name *ferry_inbound_expect(struct ferry_inbound *inbound)
{
	ferry_window_open(inbound);
	return &inbound->window.name;
}

static void begin_running(struct ferry_inbound *inbound)
{
	inbound->phase = FERRY_INBOUND_CHOOSING;
	inbound->route->receiving_count++;
	ferry_list_move(&inbound->route->receiving, &inbound->link);
}

void ferry_inbound_start(struct ferry_inbound *inbound, const struct ferry_offer *offer)
{
	struct ferry_route *route = inbound->route;

	inbound->offer = *offer;
	inbound->findable = true;
	ferry_hash_add(&route->inbounds, &inbound->by_send, ferry_hash_number(offer->send));
	if (inbound->window_open) {
		begin_running(inbound);
		return;
	}
	inbound->phase = FERRY_INBOUND_WAITING;
	ferry_list_append(&route->waiting, &inbound->link);
}

void ferry_inbound_start_inline(struct ferry_inbound *inbound, const void *bytes)
{
	inbound->offer.address = (uintptr_t)bytes;
	inbound->outcome.path = FERRY_PATH_INLINE;
	begin_running(inbound);
}

struct ferry_inbound *ferry_inbound_find(struct ferry_route *route, uint64_t send)
{
	return ferry_hash_find_number(&route->inbounds, send, struct ferry_inbound, by_send);
}

bool ferry_inbound_exists(struct ferry_route *route, uint64_t send)
{
	return ferry_inbound_find(route, send);
}

bool ferry_inbound_written(struct ferry_route *route, uint64_t send, uint64_t offset)
{
	struct ferry_inbound *inbound = ferry_inbound_find(route, send);

	return !inbound || inbound->stopping || ferry_grant_written(inbound, offset);
}

void ferry_inbound_checked(struct ferry_route *route, uint64_t send)
{
	struct ferry_inbound *inbound = ferry_inbound_find(route, send);

	if (inbound)
		inbound->awaits_check = false;
}

void *ferry_inbound_withdrawn(struct ferry_route *route, uint64_t send)
{
	struct ferry_inbound *inbound = ferry_inbound_find(route, send);

	ferry_layout_put(ferry_layout_claim(route, send));
	if (!inbound)
		return NULL;
	inbound->sender_done = true;
	return inbound->owner;
}

static void *prepare(void *argument)
{
	struct ferry_inbound *inbound = argument;
	struct ferry_status why;

	if (ferry_end_prepare(inbound->route, inbound->destination, true, &why))
		inbound->preparer.failure = ferry_cause_keep(&why);
	inbound->preparer.done = true;
	ferry_loop_kick(inbound->route->link->loop);
	return NULL;
}

static enum ferry_step begin_preparing(struct ferry_inbound *inbound, struct ferry_status *why)
{
	if (ferry_thread_start(&inbound->preparer.thread, "ferry-register", prepare, inbound, why))
		return FERRY_STEP_FAILED;
	inbound->phase = FERRY_INBOUND_PREPARING;
	return FERRY_STEP_MOVED;
}

static enum ferry_step finish_preparing(struct ferry_inbound *inbound, struct ferry_status *why)
{
	if (!inbound->preparer.done)
		return FERRY_STEP_IDLE;
	pthread_join(inbound->preparer.thread, NULL);
	inbound->phase = FERRY_INBOUND_CHOOSING;
	if (!inbound->preparer.failure)
		return FERRY_STEP_MOVED;
	ferry_cause_tell(inbound->preparer.failure, why);
	ferry_cause_free(inbound->preparer.failure);
	return FERRY_STEP_FAILED;
}

static enum ferry_step choose(struct ferry_inbound *inbound, struct ferry_status *why)
{
	enum ferry_path *path = &inbound->outcome.path;

	if (*path == FERRY_PATH_INLINE)
		return ferry_pull_begin(inbound, why);
	if (!inbound->destination->paths && !inbound->preparer.done &&
	    ferry_end_extent(inbound->destination) >= FERRY_SLOW_REGISTRATION_BYTES)
		return begin_preparing(inbound, why);
	if (ferry_path_choose(inbound->route, &inbound->offer, inbound->destination, path, why))
		return FERRY_STEP_FAILED;
	if (inbound->offer.on_gpu)
		inbound->route->sent_last = false;
	if (*path == FERRY_PATH_CUDA_STAGED)
		return ferry_pull_begin_import(inbound, why);
	return ferry_path_pulls(*path) ? ferry_pull_check(inbound, FERRY_INBOUND_CHECKING) :
					 ferry_grant_begin(inbound, why);
}

static enum ferry_step step(struct ferry_inbound *inbound, struct ferry_status *why)
{
	if (ferry_end_check(inbound->destination, why))
		return FERRY_STEP_FAILED;
	if (inbound->awaits_check)
		return FERRY_STEP_IDLE;
	switch (inbound->phase) {
	case FERRY_INBOUND_CHOOSING:
		return choose(inbound, why);
	case FERRY_INBOUND_PREPARING:
		return finish_preparing(inbound, why);
	case FERRY_INBOUND_CHECKING:
		return ferry_pull_begin(inbound, why);
	case FERRY_INBOUND_ASKING:
		return inbound->source_layout ? ferry_pull_begin(inbound, why) : FERRY_STEP_IDLE;
	case FERRY_INBOUND_IMPORTING:
		return ferry_pull_import(inbound, why);
	case FERRY_INBOUND_PULLING:
		return ferry_pull_copy(inbound, why);
	case FERRY_INBOUND_PULLED:
		return ferry_pull_commit(inbound);
	case FERRY_INBOUND_WINDOW:
		return ferry_grant_window(inbound, why);
	case FERRY_INBOUND_STAGING:
		return ferry_grant_staging(inbound, why);
	default:
		return FERRY_STEP_IDLE;
	}
}

/* Returns whether anything moved. The inbound may be gone afterwards. */
static bool drain(struct ferry_inbound *inbound)
{
	const struct ferry_route_hooks *hooks = inbound->route->hooks;
	void *owner = inbound->owner;
	bool gone;

	if (inbound->phase == FERRY_INBOUND_PREPARING &&
	    finish_preparing(inbound, NULL) == FERRY_STEP_IDLE)
		return false;
	if (!ferry_pull_drain(inbound) || !ferry_grant_drain(inbound))
		return false;
	inbound->owner = NULL;
	inbound->destination = NULL;
	gone = ferry_list_empty(&inbound->pieces);
	if (gone)
		ferry_inbound_discard(inbound);
	if (owner)
		hooks->receive_stopped(owner);
	return owner || gone;
}

void ferry_inbound_stop(struct ferry_inbound *inbound)
{
	inbound->stopping = true;
	drain(inbound);
}

static bool advance(struct ferry_inbound *inbound)
{
	const struct ferry_route_hooks *hooks = inbound->route->hooks;
	void *owner = inbound->owner;
	struct ferry_outcome outcome;
	struct ferry_status why;
	enum ferry_step result;
	bool moved = false;

	if (inbound->stopping)
		return drain(inbound);
	while ((result = step(inbound, &why)) == FERRY_STEP_MOVED)
		moved = true;
	if (result == FERRY_STEP_IDLE)
		return moved;
	/* A pull that has taken its ticket has been checked, and its send has succeeded. */
	if (result == FERRY_STEP_DONE && inbound->phase != FERRY_INBOUND_PULLED &&
	    ferry_end_check(inbound->destination, &why))
		result = FERRY_STEP_FAILED;
	if (result == FERRY_STEP_FAILED) {
		hooks->receive_failed(owner, &why);
		return true;
	}
	outcome = inbound->outcome;
	ferry_inbound_discard(inbound);
	hooks->received(owner, outcome);
	return true;
}

bool ferry_inbounds_advance(struct ferry_route *route)
{
	struct ferry_inbound *inbound, *next;
	bool moved = false;

	while (route->receiving_count < FERRY_MAX_RECEIVING && !ferry_list_empty(&route->waiting))
		begin_running(container_of(route->waiting.next, struct ferry_inbound, link));
	ferry_list_for_each_safe(inbound, next, &route->receiving, link)
		moved |= advance(inbound);
	return moved;
}

struct ferry_event *ferry_inbound_last_event(const struct ferry_inbound *inbound)
{
	const struct ferry_piece *piece;

	if (inbound->phase == FERRY_INBOUND_PULLING)
		return ferry_copy_event(&inbound->copy);
	if (inbound->queued != inbound->destination->bytes)
		return NULL;
	/* Slots fill in any order, and are all emptied on one stream. */
	ferry_list_for_each(piece, &inbound->pieces, link)
		if (piece->offset == inbound->last_queued)
			return ferry_copy_event(&piece->copy);
	return NULL;
}
