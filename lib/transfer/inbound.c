// SPDX-License-Identifier: MIT
/* The life of an inbound: waiting its turn, telling of its progress, and ending. */
#include "transfer/inbound.h"

#include "transfer/piece.h"

/* Each may be copied under the lock. */
#define SECTIONS_PER_PASS 8

void ferry_send_result(struct ferry_session *session, uint64_t send, struct ferry_outcome outcome,
		       const struct ferry_status *failure)
{
	union ferry_message_body body;

	body.result = (struct ferry_wire_result){ send, outcome.path, outcome.copies };
	ferry_session_send(session, &(struct ferry_message){ FERRY_MESSAGE_RESULT, &body,
							     .failure = failure });
}

static struct ferry_size_class *class_of(const struct ferry_transfers *transfers, size_t bytes)
{
	return (struct ferry_size_class *)&transfers->classes[(bytes > MIB) + (bytes > 32 * MIB)];
}

struct ferry_inbound *ferry_inbound_new(struct ferry_transfers *transfers,
					const struct ferry_data *destination,
					ferry_inbound_done_fn *done, void *owner,
					struct ferry_list *waiters)
{
	struct ferry_inbound *inbound = ferry_pool_get(&transfers->inbound_pool);

	if (!inbound)
		return NULL;
	*inbound = (struct ferry_inbound){ .transfers = transfers,
					   .size_class = class_of(transfers, destination->bytes),
					   .done = done,
					   .owner = owner,
					   .waiters = waiters,
					   .destination = destination,
					   .outcome.path = FERRY_PATH_INLINE };
	ferry_list_init(&inbound->link);
	ferry_list_init(&inbound->pieces);
	ferry_list_init(&inbound->turn);
	return inbound;
}

void ferry_inbound_discard(struct ferry_inbound *inbound)
{
	struct ferry_transfers *transfers = inbound->transfers;

	ferry_push_close(inbound);
	ferry_mapped_source_release(&inbound->mapped);
	ferry_import_put(inbound->gpu_bounce);
	ferry_remote_destroy(&inbound->source, transfers->session->engine);
	ferry_cause_free(inbound->unreachable);
	ferry_cause_free(inbound->failure);
	if (inbound->state > FERRY_INBOUND_QUEUED) {
		transfers->receiving_count--;
		inbound->size_class->running--;
	}
	if (inbound->state > FERRY_INBOUND_NEW)
		transfers->inbound_count--;
	if (inbound->state > FERRY_INBOUND_NEW && !inbound->is_local)
		ferry_hash_remove(&transfers->inbounds, &inbound->by_send);
	ferry_list_remove(&inbound->link);
	ferry_pool_put(&transfers->inbound_pool, inbound);
	transfers->moved = true;
}

bool ferry_transfers_may_grant_early(const struct ferry_transfers *transfers,
				     const struct ferry_data *destination, size_t standing)
{
	/* A layout names a send. One that is used runs at once, and must overtake none that wait. */
	return ferry_data_paths(destination) & FERRY_DIRECT_PATHS &&
	       ferry_data_is_contiguous(destination) &&
	       standing + transfers->receiving_count < FERRY_MAX_EARLY_GRANTS &&
	       ferry_list_empty(&class_of(transfers, destination->bytes)->waiting);
}

static void begin_running(struct ferry_inbound *inbound)
{
	inbound->state = FERRY_INBOUND_BEGINNING;
	inbound->size_class->running++;
	inbound->transfers->receiving_count++;
	ferry_list_move(&inbound->transfers->receiving, &inbound->link);
}

static void enqueue(struct ferry_inbound *inbound, bool at_once)
{
	inbound->state = FERRY_INBOUND_QUEUED;
	inbound->transfers->inbound_count++;
	ferry_list_append(&inbound->size_class->waiting, &inbound->link);
	if (at_once)
		begin_running(inbound);
	ferry_session_review(inbound->transfers->session);
}

static void keep_bundle(struct ferry_inbound *inbound, const struct ferry_header *sent)
{
	if (!ferry_header_bundle(sent))
		return;
	inbound->source.view = sent->members;
	ferry_bundle_get(sent->members.bundle);
}

void ferry_inbound_start(struct ferry_inbound *inbound, const struct ferry_header *sent,
			 const struct ferry_offer *offer)
{
	struct ferry_transfers *transfers = inbound->transfers;

	inbound->offer = *offer;
	keep_bundle(inbound, sent);
	if (unlikely(transfers->layouts.held.count))
		inbound->source.store = ferry_layout_claim(&transfers->layouts, offer->send);
	ferry_hash_add(&transfers->inbounds, &inbound->by_send, ferry_hash_number(offer->send));
	enqueue(inbound, !ferry_list_empty(&inbound->pieces));
}

void ferry_inbound_start_local(struct ferry_inbound *inbound, const struct ferry_header *sent,
			       const void *bytes)
{
	inbound->is_local = true;
	inbound->offer.tensor.address = (uintptr_t)bytes;
	keep_bundle(inbound, sent);
	inbound->size_class = &inbound->transfers->classes[FERRY_SIZE_CLASSES];
	enqueue(inbound, false);
}

struct ferry_inbound *ferry_inbound_find(struct ferry_transfers *transfers, uint64_t send)
{
	return ferry_hash_find_number(&transfers->inbounds, send, struct ferry_inbound, by_send);
}

size_t ferry_inbound_landed(struct ferry_inbound *inbound)
{
	const struct ferry_piece *first =
		ferry_list_first(&inbound->pieces, struct ferry_piece, link);

	if (inbound->failure)
		return 0;
	if (inbound->state == FERRY_INBOUND_COPYING)
		return ferry_copy_watch(&inbound->copy);
	return first ? first->offset : inbound->next;
}

/* It lingers without its owner for as long as the sender may write a bounce buffer. */
static void drain(struct ferry_inbound *inbound)
{
	ferry_inbound_done_fn *done = inbound->done;
	void *owner = inbound->owner;
	struct ferry_status failure;

	if (!ferry_pull_drain(inbound) || !ferry_push_drain(inbound)) {
		ferry_grace_begin(&inbound->grace, inbound->transfers->session);
		return;
	}
	ferry_grace_end(&inbound->grace);
	ferry_cause_tell(inbound->failure, &failure);
	inbound->transfers->failed_writes -= owner && inbound->destination->exposed;
	inbound->owner = NULL;
	inbound->destination = NULL;
	inbound->transfers->moved |= !!owner;
	if (ferry_list_empty(&inbound->pieces))
		ferry_inbound_discard(inbound);
	if (owner)
		done(owner, (struct ferry_outcome){ 0 }, &failure);
}

static void fail(struct ferry_inbound *inbound, const struct ferry_status *cause)
{
	inbound->failure = ferry_cause_keep(cause);
	inbound->transfers->failed_writes += inbound->destination->exposed;
	inbound->transfers->moved = true;
	ferry_list_remove(&inbound->turn);
	if (!inbound->is_local)
		ferry_refuse_offer(inbound->transfers->session, inbound->offer.send, cause);
	drain(inbound);
}

void ferry_inbound_stop(struct ferry_inbound *inbound, const struct ferry_status *cause)
{
	ferry_session_review(inbound->transfers->session);
	if (!inbound->failure && !inbound->is_local)
		fail(inbound, cause);
}

static void succeed(struct ferry_inbound *inbound)
{
	struct ferry_outcome outcome = inbound->outcome;
	ferry_inbound_done_fn *done = inbound->done;
	void *owner = inbound->owner;

	if (!inbound->is_local)
		ferry_send_result(inbound->transfers->session, inbound->offer.send, outcome, NULL);
	ferry_inbound_discard(inbound);
	done(owner, outcome, NULL);
}

static void tell_waiters(struct ferry_inbound *inbound)
{
	const struct ferry_members *members = inbound->destination->members;
	size_t landed = members && members->watchers ? ferry_inbound_landed(inbound) : 0;
	bool is_queued = !inbound->told_queued && !ferry_list_empty(inbound->waiters) &&
			 ferry_inbound_is_queued(inbound);

	if (!is_queued && landed <= inbound->told_landed)
		return;
	inbound->told_queued |= is_queued;
	inbound->told_landed = MAX(landed, inbound->told_landed);
	inbound->transfers->moved = true;
	ferry_engine_wake_all(inbound->transfers->session->engine, inbound->waiters);
}

/* The inbound may be gone afterwards. */
static void advance(struct ferry_inbound *inbound)
{
	unsigned int sections = 0;
	enum ferry_poll_result result;
	struct ferry_status why;

	if (inbound->failure) {
		drain(inbound);
		return;
	}
	while ((result = ferry_section_step(inbound, &why)) == FERRY_POLL_MOVED) {
		inbound->transfers->moved = true;
		if (inbound->state == FERRY_INBOUND_LANDED && ++sections == SECTIONS_PER_PASS)
			break;
	}
	if (result == FERRY_POLL_FAILED)
		fail(inbound, &why);
	else if (result == FERRY_POLL_DONE)
		succeed(inbound);
	else
		tell_waiters(inbound);
}

/* A write that has failed has ended for the peer, so its last copies must not land over the next. */
static struct ferry_inbound *next_to_run(struct ferry_size_class *size_class)
{
	struct ferry_inbound *first =
		ferry_list_first(&size_class->waiting, struct ferry_inbound, link);

	if (!first || size_class->running >= FERRY_MAX_RUNNING)
		return NULL;
	return first->transfers->failed_writes && first->destination->exposed ? NULL : first;
}

void ferry_inbounds_advance(struct ferry_transfers *transfers)
{
	struct ferry_inbound *inbound, *next;

	for (struct ferry_size_class *size_class = transfers->classes;
	     size_class < transfers->classes + ARRAY_SIZE(transfers->classes); size_class++)
		while ((inbound = next_to_run(size_class)))
			begin_running(inbound);
	ferry_list_for_each_safe(inbound, next, &transfers->receiving, link)
		advance(inbound);
}

static const struct ferry_copy *last_copy(const struct ferry_inbound *inbound)
{
	struct ferry_extent all;

	if (inbound->failure)
		return NULL;
	all = ferry_data_segments(inbound->destination);
	if (!all.count ||
	    inbound->section.end != ferry_data_segment_end(&all.segments[all.count - 1]) ||
	    !ferry_section_to_gpu(&inbound->section))
		return NULL;
	if (ferry_inbound_is_pushed(inbound))
		return ferry_push_last_copy(inbound);
	return inbound->copy.state == FERRY_COPY_ON_GPU &&
			       inbound->next + inbound->copy.bytes == inbound->section.end ?
		       &inbound->copy :
		       NULL;
}

bool ferry_inbound_is_queued(const struct ferry_inbound *inbound)
{
	return last_copy(inbound);
}

struct ferry_event *ferry_inbound_last_event(const struct ferry_inbound *inbound)
{
	const struct ferry_copy *copy = last_copy(inbound);

	return copy ? ferry_gpu_copy_event(copy) : NULL;
}
