// SPDX-License-Identifier: MIT
/* Receiving by copying from the sender's memory. A path that fails to begin gives way to the next. */
#include <inttypes.h>

#include "base/counters.h"
#include "base/status.h"
#include "base/tensor.h"
#include "exec/interop.h"
#include "transfer/import.h"
#include "transfer/inbound.h"
#include "transfer/ticket.h"

static enum ferry_step start_copy(struct ferry_inbound *inbound, const char *from, bool from_gpu,
				  struct ferry_status *why)
{
	const struct ferry_end *destination = inbound->destination;
	struct ferry_route *route = inbound->route;

	inbound->copy = (struct ferry_copy){
		.to = destination->data,
		.from = from,
		.bytes = destination->bytes,
		.to_gpu = !ferry_device_is_host(destination->device),
		.from_gpu = from_gpu,
		.gpu = destination->device,
		.reader = inbound->outcome.path == FERRY_PATH_SHM_READ ? route->shm : NULL,
		.to_layout = destination->layout,
		.from_layout = inbound->source_layout,
		.from_pageable = inbound->outcome.path == FERRY_PATH_INLINE,
	};
	inbound->phase = FERRY_INBOUND_PULLING;
	return ferry_copy_start(&route->copier, &inbound->copy, why) ? FERRY_STEP_FAILED :
								       FERRY_STEP_MOVED;
}

static bool move_ticket(struct ferry_inbound *inbound, enum ferry_ticket_state to,
			enum ferry_path path)
{
	enum ferry_ticket_state from =
		inbound->holds_ticket ? FERRY_TICKET_HELD : FERRY_TICKET_OFFERED;
	bool moved =
		ferry_ticket_move(inbound->route->shm->in, inbound->offer.send, from, to, path);

	inbound->holds_ticket = moved && to == FERRY_TICKET_HELD;
	return moved;
}

static enum ferry_step await_withdrawal(struct ferry_inbound *inbound)
{
	inbound->phase = FERRY_INBOUND_WITHDRAWN;
	return FERRY_STEP_MOVED;
}

/* Fails with @why as it stands if there is no other path. */
static enum ferry_step try_next_path(struct ferry_inbound *inbound, struct ferry_status *why)
{
	enum ferry_path failed = inbound->outcome.path, next;

	ferry_import_put(inbound->import);
	inbound->import = NULL;
	inbound->offer.paths &= ~FERRY_PATH_BIT(failed);
	inbound->phase = FERRY_INBOUND_CHOOSING;
	if (!ferry_path_choose(inbound->route, &inbound->offer, inbound->destination, &next, NULL))
		return FERRY_STEP_MOVED;
	why->code = FERRY_FAILED_PRECONDITION;
	ferry_status_prefix(why, "the path %s is not available", ferry_path_name(failed));
	return FERRY_STEP_FAILED;
}

enum ferry_step ferry_pull_check(struct ferry_inbound *inbound, enum ferry_inbound_phase phase)
{
	inbound->phase = phase;
	inbound->awaits_check = inbound->offer.flags & FERRY_OFFER_MOVABLE;
	if (inbound->awaits_check)
		inbound->route->hooks->ask_check(inbound->route, inbound->offer.send);
	return FERRY_STEP_MOVED;
}

static enum ferry_step ask_layout(struct ferry_inbound *inbound)
{
	inbound->phase = FERRY_INBOUND_ASKING;
	inbound->route->hooks->ask_layout(inbound->route, inbound->offer.send);
	ferry_count(FERRY_COUNTER_LAYOUTS_ASKED, 1);
	return FERRY_STEP_MOVED;
}

static enum ferry_code check_layout(const struct ferry_inbound *inbound, struct ferry_status *why)
{
	const struct ferry_layout *layout = inbound->source_layout;

	if (layout->bytes == inbound->destination->bytes && layout->span == inbound->offer.span)
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_DATA_LOSS,
		"the peer offers %zu bytes that span %" PRIu64 ", and lays out %zu that span %zu",
		inbound->destination->bytes, inbound->offer.span, layout->bytes, layout->span);
}

/* A copy engine reaches every GPU of this process, and a kernel only those that it is let to. */
static enum ferry_code let_kernel_reach(const struct ferry_inbound *inbound, const char *source,
					struct ferry_status *why)
{
	const struct ferry_end *destination = inbound->destination;
	struct ferry_executor *own, *other;
	struct ferry_pointer pointer;
	enum ferry_code code;

	if (!inbound->offer.on_gpu || !(destination->layout || inbound->source_layout))
		return FERRY_OK;
	code = ferry_pointer_describe(source, &pointer, why);
	if (code || pointer.ordinal == destination->device.ordinal)
		return code;
	if (pointer.kind != FERRY_POINTER_DEVICE)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the source is on another GPU, and is not from cuMemAlloc()");
	code = ferry_executor_get(destination->device, &own, why);
	if (!code)
		code = ferry_executor_get(
			(struct ferry_device){ FERRY_PLATFORM_CUDA, pointer.ordinal }, &other, why);
	return code ? code : ferry_executor_enable_peer(own, other, why);
}

enum ferry_step ferry_pull_begin_import(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_offer offer = inbound->offer;

	if (inbound->outcome.path == FERRY_PATH_CUDA_STAGED)
		offer.region = offer.gpu_slots;
	inbound->import = ferry_import_get(inbound->route, &offer, inbound->destination->device);
	if (!inbound->import) {
		ferry_fail_no_memory(why, "an import");
		return FERRY_STEP_FAILED;
	}
	inbound->phase = FERRY_INBOUND_IMPORTING;
	return FERRY_STEP_MOVED;
}

enum ferry_step ferry_pull_begin(struct ferry_inbound *inbound, struct ferry_status *why)
{
	const struct ferry_offer *offer = &inbound->offer;
	const char *address = (const char *)(uintptr_t)offer->address;

	if (unlikely(offer->span)) {
		if (!inbound->source_layout)
			inbound->source_layout = ferry_layout_claim(inbound->route, offer->send);
		if (!inbound->source_layout)
			return ask_layout(inbound);
		if (check_layout(inbound, why))
			return FERRY_STEP_FAILED;
	}
	switch (inbound->outcome.path) {
	case FERRY_PATH_LOCAL:
		if (let_kernel_reach(inbound, address, why))
			return try_next_path(inbound, why);
		if (!move_ticket(inbound, FERRY_TICKET_HELD, 0))
			return await_withdrawal(inbound);
		return start_copy(inbound, address, offer->on_gpu, why);
	case FERRY_PATH_INLINE:
	case FERRY_PATH_SHM_READ:
		return start_copy(inbound, address, false, why);
	default:
		return ferry_pull_begin_import(inbound, why);
	}
}

static enum ferry_step copy_from_import(struct ferry_inbound *inbound, struct ferry_status *why)
{
	const struct ferry_import *import = inbound->import;
	size_t bytes = inbound->offer.span ?: inbound->destination->bytes, start;

	if (ferry_import_locate(import, &inbound->offer, bytes, &start, why))
		return FERRY_STEP_FAILED;
	return start_copy(inbound, import->mapping + start, import->from_gpu, why);
}

enum ferry_step ferry_pull_import(struct ferry_inbound *inbound, struct ferry_status *why)
{
	switch (inbound->import->state) {
	case FERRY_IMPORT_MAPPED:
		return inbound->outcome.path == FERRY_PATH_CUDA_STAGED ?
			       ferry_grant_begin(inbound, why) :
			       copy_from_import(inbound, why);
	case FERRY_IMPORT_FAILED:
		ferry_cause_tell(inbound->import->failure, why);
		return try_next_path(inbound, why);
	case FERRY_IMPORT_ASK_AGAIN:
		ferry_import_put(inbound->import);
		inbound->import = NULL;
		return ferry_pull_begin_import(inbound, why);
	default:
		return FERRY_STEP_IDLE;
	}
}

enum ferry_step ferry_pull_copy(struct ferry_inbound *inbound, struct ferry_status *why)
{
	enum ferry_path path = inbound->outcome.path;
	enum ferry_code code;

	if (!ferry_copy_done(&inbound->copy, &code, why))
		return FERRY_STEP_IDLE;
	if (path == FERRY_PATH_INLINE)
		return code ? FERRY_STEP_FAILED : FERRY_STEP_DONE;
	/* A source that was withdrawn may have been freed, which is no failure of this end. */
	if ((code || inbound->offer.flags & FERRY_OFFER_MOVABLE) &&
	    !move_ticket(inbound, FERRY_TICKET_OFFERED, 0))
		return await_withdrawal(inbound);
	if (!code)
		return ferry_pull_check(inbound, FERRY_INBOUND_PULLED);
	/* The kernel refuses some mappings, such as a device's, that the sender can read. */
	return path == FERRY_PATH_SHM_READ ? try_next_path(inbound, why) : FERRY_STEP_FAILED;
}

enum ferry_step ferry_pull_commit(struct ferry_inbound *inbound)
{
	return move_ticket(inbound, FERRY_TICKET_TAKEN, inbound->outcome.path) ?
		       FERRY_STEP_DONE :
		       await_withdrawal(inbound);
}

bool ferry_pull_drain(struct ferry_inbound *inbound)
{
	enum ferry_code ignored;

	ferry_copy_cancel(&inbound->copy);
	if (!ferry_copy_done(&inbound->copy, &ignored, NULL))
		return false;
	if (inbound->holds_ticket)
		move_ticket(inbound, FERRY_TICKET_OFFERED, 0);
	return true;
}
