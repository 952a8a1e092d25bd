// SPDX-License-Identifier: MIT
/* Receiving by copying from the sender's memory. A path that fails to begin gives way to the next. */
#include "exec/interop.h"
#include "transfer/inbound.h"
#include "transfer/mapping/commit.h"

/* Each may have a descriptor on its way, and the socket holds only so many. */
#define IMPORTS_AT_ONCE 16
#define IMPORTS_AT_ONCE_PER_PEER 64

static bool move_commit_word(struct ferry_inbound *inbound, enum ferry_commit_state to,
			     enum ferry_path path)
{
	enum ferry_commit_state from =
		inbound->holds_commit_word ? FERRY_COMMIT_HELD : FERRY_COMMIT_OFFERED;
	bool moved = ferry_commit_move(&inbound->transfers->mappings, inbound->offer.send, from, to,
				       path);

	inbound->holds_commit_word = moved && to == FERRY_COMMIT_HELD;
	return moved;
}

/* Lets go of the commit word too, if it holds that. */
static bool is_still_offered(struct ferry_inbound *inbound)
{
	return move_commit_word(inbound, FERRY_COMMIT_OFFERED, 0);
}

static enum ferry_poll_result try_next_path(struct ferry_inbound *inbound, struct ferry_status *why)
{
	ferry_mapped_source_release(&inbound->mapped);
	if (inbound->holds_commit_word)
		move_commit_word(inbound, FERRY_COMMIT_OFFERED, 0);
	return ferry_inbound_try_next_path(inbound, why);
}

/* Enters a state whose step waits until the sender has checked its source, if that can move. */
static enum ferry_poll_result check_and_enter(struct ferry_inbound *inbound,
					      enum ferry_inbound_state state)
{
	inbound->awaits_check = inbound->offer.flags & FERRY_OFFER_MOVABLE;
	if (inbound->awaits_check)
		ferry_session_send_number(inbound->transfers->session, FERRY_MESSAGE_CHECK,
					  inbound->offer.send, NULL);
	return ferry_inbound_enter(inbound, state);
}

/* The source's segments that are still to come in this section. */
static struct ferry_extent rest_of_source(const struct ferry_inbound *inbound)
{
	const struct ferry_extent *all = &inbound->source.all;

	return ferry_segments_within(all->segments, all->count, inbound->next,
				     inbound->section.end - inbound->next);
}

static enum ferry_poll_result start_copy(struct ferry_inbound *inbound, struct ferry_extent from,
					 struct ferry_status *why)
{
	const struct ferry_data *destination = inbound->destination;
	const struct ferry_section *section = &inbound->section;
	struct ferry_transfers *transfers = inbound->transfers;
	bool to_gpu = ferry_section_to_gpu(section);
	/* The call itself copies from pageable memory to a GPU, so that goes in pieces. */
	size_t most = inbound->is_local && to_gpu ? FERRY_COPY_AT_ONCE_BYTES : SIZE_MAX;
	size_t bytes = MIN(section->end - inbound->next, most);

	inbound->copy = (struct ferry_copy){
		.to = ferry_data_extent(destination, inbound->next, bytes),
		.from = ferry_extent_of(from.segments, from.count, inbound->next, bytes),
		.offset = inbound->next,
		.bytes = bytes,
		.to_gpu = to_gpu,
		.from_gpu = section->from_gpu,
		.gpu = ferry_inbound_gpu(inbound),
		.reader = inbound->taking.path == FERRY_PATH_SHM_READ ? transfers->session->link :
									NULL,
		.from_pageable = inbound->is_local,
		.tells_progress = true,
		.whole_bytes = destination->bytes,
	};
	if (ferry_data_check_range(destination, inbound->next, bytes, why) ||
	    ferry_copy_start(&transfers->copies, &inbound->copy, why))
		return FERRY_POLL_FAILED;
	return ferry_inbound_enter(inbound, FERRY_INBOUND_COPYING);
}

static enum ferry_poll_result begin_importing(struct ferry_inbound *inbound,
					      struct ferry_status *why)
{
	bool for_gpu = ferry_section_to_gpu(&inbound->section) || inbound->section.from_gpu;

	inbound->mapped = (struct ferry_mapped_source){
		.remote = rest_of_source(inbound),
		.areas = inbound->source.areas,
		.request = { inbound->offer.send,
			     .device = for_gpu ? ferry_inbound_gpu(inbound).ordinal :
						 FERRY_IMPORT_FOR_HOST },
	};
	if (ferry_mapped_source_begin(&inbound->mapped))
		return ferry_inbound_enter(inbound, FERRY_INBOUND_IMPORTING);
	ferry_fail_no_memory(why, "a source's imports");
	return FERRY_POLL_FAILED;
}

static enum ferry_poll_result use_imports(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_transfers *transfers = inbound->transfers;
	struct ferry_mapped_source *mapped = &inbound->mapped;
	size_t share = MIN(IMPORTS_AT_ONCE_PER_PEER / transfers->receiving_count, IMPORTS_AT_ONCE);
	bool is_refused = false;
	enum ferry_poll_result result = ferry_mapped_source_step(mapped, &transfers->mappings,
								 MAX(share, 1), &is_refused, why);

	if (is_refused)
		return try_next_path(inbound, why);
	if (result != FERRY_POLL_DONE)
		return result;
	return start_copy(inbound,
			  (struct ferry_extent){ NULL, mapped->segments, mapped->remote.count },
			  why);
}

/* Never 0. */
static uint64_t gpu_pair(const struct ferry_inbound *inbound)
{
	return (uint64_t)ferry_inbound_gpu(inbound).ordinal << 32 | inbound->source_gpu;
}

static void join_gpus(struct ferry_offload *offload)
{
	struct ferry_inbound *inbound = container_of(offload, struct ferry_inbound, offload);
	const struct ferry_device source = { FERRY_PLATFORM_CUDA, inbound->source_gpu };
	struct ferry_executor *own, *other;
	struct ferry_status why;

	if (ferry_executor_get(ferry_inbound_gpu(inbound), &own, &why) ||
	    ferry_executor_get(source, &other, &why) ||
	    ferry_executor_enable_peer(own, other, &why))
		inbound->unreachable = ferry_cause_keep(&why);
}

static void finish_joining(struct ferry_offload *offload)
{
	struct ferry_inbound *inbound = container_of(offload, struct ferry_inbound, offload);

	inbound->offloading = false;
	if (!inbound->unreachable)
		inbound->transfers->gpus_joined = gpu_pair(inbound);
	ferry_session_review(inbound->transfers->session);
}

/* Sets inbound->source_gpu. Memory on another GPU has to be of the kind that peer access covers. */
static enum ferry_code find_source_gpu(struct ferry_inbound *inbound, struct ferry_extent from,
				       struct ferry_status *why)
{
	struct ferry_pointer pointer;

	for (const struct ferry_data_segment *it = from.segments; it < from.segments + from.count;
	     it++) {
		if (it > from.segments && it->area == it[-1].area)
			continue;
		if (ferry_pointer_describe(it->data, &pointer, why))
			return why->code;
		inbound->source_gpu = pointer.ordinal;
		if (pointer.ordinal == ferry_inbound_gpu(inbound).ordinal)
			break;
		if (pointer.kind != FERRY_POINTER_DEVICE)
			return ferry_fail(
				why, FERRY_FAILED_PRECONDITION,
				"the source is on another GPU, and is not from cuMemAlloc()");
	}
	return FERRY_OK;
}

/* A copy engine reaches every GPU of this process, and a kernel only those that it is let to. */
static enum ferry_poll_result begin_reaching(struct ferry_inbound *inbound,
					     struct ferry_status *why)
{
	inbound->state = FERRY_INBOUND_REACHING;
	if (!inbound->section.from_gpu ||
	    (ferry_data_is_contiguous(inbound->destination) && !inbound->source.has_layout))
		return FERRY_POLL_MOVED;
	if (find_source_gpu(inbound, rest_of_source(inbound), why))
		return try_next_path(inbound, why);
	inbound->offloading = inbound->source_gpu != ferry_inbound_gpu(inbound).ordinal &&
			      inbound->transfers->gpus_joined != gpu_pair(inbound);
	if (inbound->offloading)
		ferry_offload(&inbound->transfers->session->engine->blocking, &inbound->offload,
			      join_gpus, finish_joining);
	return FERRY_POLL_MOVED;
}

static enum ferry_poll_result copy_in_process(struct ferry_inbound *inbound,
					      struct ferry_status *why)
{
	if (inbound->unreachable) {
		ferry_cause_tell(inbound->unreachable, why);
		ferry_cause_free(inbound->unreachable);
		inbound->unreachable = NULL;
		return try_next_path(inbound, why);
	}
	if (!move_commit_word(inbound, FERRY_COMMIT_HELD, 0))
		return ferry_inbound_enter(inbound, FERRY_INBOUND_WITHDRAWN);
	return start_copy(inbound, inbound->source.all, why);
}

static bool lacks_layout(const struct ferry_inbound *inbound)
{
	const struct ferry_remote *source = &inbound->source;

	return !source->has_layout && (source->view.bundle ? source->view.axis != FERRY_NO_AXIS :
							     inbound->offer.tensor.span != 0);
}

static enum ferry_poll_result locate(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_remote *source = &inbound->source;

	if (inbound->is_local)
		return start_copy(inbound, source->all, why);
	if (lacks_layout(inbound) && !source->store) {
		ferry_session_send_number(inbound->transfers->session, FERRY_MESSAGE_DESCRIBE,
					  inbound->offer.send, NULL);
		ferry_count(FERRY_COUNTER_LAYOUTS_ASKED, 1);
		return ferry_inbound_enter(inbound, FERRY_INBOUND_DESCRIBING);
	}
	if (lacks_layout(inbound) &&
	    ferry_remote_take_layout(source, inbound->offer.tensor.span, why))
		return FERRY_POLL_FAILED;
	if (inbound->taking.path == FERRY_PATH_LOCAL)
		return begin_reaching(inbound, why);
	if (inbound->taking.path == FERRY_PATH_SHM_READ)
		return start_copy(inbound, source->all, why);
	return begin_importing(inbound, why);
}

static enum ferry_poll_result finish_copy(struct ferry_inbound *inbound, struct ferry_status *why)
{
	enum ferry_code code;

	if (!ferry_copy_done(&inbound->copy, &code, why))
		return FERRY_POLL_IDLE;
	if (!code)
		inbound->next += inbound->copy.bytes;
	if (inbound->is_local)
		return code ? FERRY_POLL_FAILED :
			      ferry_inbound_enter(inbound, inbound->next < inbound->section.end ?
								   FERRY_INBOUND_LOCATING :
								   FERRY_INBOUND_LANDED);
	ferry_mapped_source_release(&inbound->mapped);
	/*
	 * A source that was withdrawn may have been freed, which is no failure of this end. The word is
	 * kept only if the commit comes next, since its sender could not stop meanwhile.
	 */
	if ((code || inbound->offer.flags & FERRY_OFFER_MOVABLE ||
	     inbound->next < inbound->destination->bytes) &&
	    !is_still_offered(inbound))
		return ferry_inbound_enter(inbound, FERRY_INBOUND_WITHDRAWN);
	inbound->has_pulled |= !code;
	if (!code)
		return ferry_inbound_enter(inbound, FERRY_INBOUND_LANDED);
	/* The kernel refuses some mappings, such as a device's, that the sender can read. */
	return inbound->taking.path == FERRY_PATH_SHM_READ ? try_next_path(inbound, why) :
							     FERRY_POLL_FAILED;
}

enum ferry_poll_result ferry_pull_begin(struct ferry_inbound *inbound)
{
	/* The sender checks all members at once, so once serves all sections. */
	return inbound->has_pulled ? ferry_inbound_enter(inbound, FERRY_INBOUND_LOCATING) :
				     check_and_enter(inbound, FERRY_INBOUND_LOCATING);
}

enum ferry_poll_result ferry_pull_end(struct ferry_inbound *inbound)
{
	return check_and_enter(inbound, FERRY_INBOUND_COMMITTING);
}

static enum ferry_poll_result commit(struct ferry_inbound *inbound, struct ferry_status *why)
{
	if (ferry_data_check(inbound->destination, why))
		return FERRY_POLL_FAILED;
	if (move_commit_word(inbound, FERRY_COMMIT_TAKEN, inbound->outcome.path))
		return FERRY_POLL_DONE;
	return ferry_inbound_enter(inbound, FERRY_INBOUND_WITHDRAWN);
}

enum ferry_poll_result ferry_pull_step(struct ferry_inbound *inbound, struct ferry_status *why)
{
	if (inbound->awaits_check || inbound->offloading)
		return FERRY_POLL_IDLE;
	switch (inbound->state) {
	case FERRY_INBOUND_LOCATING:
		return locate(inbound, why);
	case FERRY_INBOUND_DESCRIBING:
		return inbound->source.store ? locate(inbound, why) : FERRY_POLL_IDLE;
	case FERRY_INBOUND_REACHING:
		return copy_in_process(inbound, why);
	case FERRY_INBOUND_IMPORTING:
		return use_imports(inbound, why);
	case FERRY_INBOUND_COPYING:
		return finish_copy(inbound, why);
	case FERRY_INBOUND_COMMITTING:
		return commit(inbound, why);
	default:
		return FERRY_POLL_IDLE;
	}
}

bool ferry_pull_drain(struct ferry_inbound *inbound)
{
	if (inbound->offloading || !ferry_copy_cancel(&inbound->copy))
		return false;
	if (inbound->holds_commit_word)
		move_commit_word(inbound, FERRY_COMMIT_OFFERED, 0);
	return true;
}
