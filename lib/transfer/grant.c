// SPDX-License-Identifier: MIT
/*
 * Receiving by having the sender write: into one window on the destination itself, or into staging
 * slots, which are granted, copied out and granted again.
 */
#include "base/counters.h"
#include "base/status.h"
#include "base/tensor.h"
#include "exec/interop.h"
#include "transfer/gpu_slots.h"
#include "transfer/import.h"
#include "transfer/inbound.h"
#include "transfer/staging.h"

void ferry_window_open(struct ferry_inbound *inbound)
{
	const struct ferry_end *destination = inbound->destination;
	struct ferry_link *link = inbound->route->link;

	inbound->window = (struct ferry_window){ destination->data, destination->bytes,
						 destination->registration, destination->layout };
	inbound->window_open = true;
	link->ops->open_window(link, &inbound->window);
	ferry_count(FERRY_COUNTER_GRANTS, 1);
}

static void close_window(struct ferry_route *route, struct ferry_window *window)
{
	if (!route->severed && !route->shm)
		route->link->ops->close_window(route->link, window);
}

void ferry_window_close(struct ferry_inbound *inbound)
{
	if (inbound->window_open)
		close_window(inbound->route, &inbound->window);
	inbound->window_open = false;
}

static void grant(struct ferry_inbound *inbound, size_t offset, const struct ferry_window *window)
{
	const struct ferry_grant message = { inbound->offer.send, offset, window->bytes,
					     window->name };

	inbound->route->hooks->grant(inbound->route, &message);
}

enum ferry_step ferry_grant_begin(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_route *route = inbound->route;
	bool direct = ferry_paths_are_direct(inbound->destination->paths);

	route->slots_met_gpu |=
		inbound->offer.on_gpu || !ferry_device_is_host(inbound->destination->device);
	if (route->shm)
		inbound->outcome.copies = 1;
	else
		inbound->outcome.copies = route->link->write_copies + !direct +
					  !ferry_paths_are_direct(inbound->offer.paths);
	inbound->phase = direct ? FERRY_INBOUND_WINDOW : FERRY_INBOUND_STAGING;
	if (direct && !inbound->window_open) {
		ferry_window_open(inbound);
		if (inbound->destination->layout && route->link->writes_unseen)
			ferry_layout_send(route, inbound->offer.send, FERRY_LAYOUT_DESTINATION,
					  inbound->destination->layout);
		grant(inbound, 0, &inbound->window);
	}
	return FERRY_STEP_MOVED;
}

bool ferry_grant_written(struct ferry_inbound *inbound, uint64_t offset)
{
	struct ferry_piece *piece;

	if (inbound->window_open && !inbound->written && !offset) {
		inbound->written = true;
		return true;
	}
	ferry_list_for_each(piece, &inbound->pieces, link) {
		if (piece->offset == offset && piece->state == FERRY_PIECE_WRITING) {
			piece->state = FERRY_PIECE_WRITTEN;
			return true;
		}
	}
	return false;
}

static bool filled(struct ferry_route *route, struct ferry_window *window)
{
	return route->shm || route->link->ops->window_filled(route->link, window);
}

enum ferry_step ferry_grant_window(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_device device = inbound->destination->device;
	struct ferry_executor *executor;

	if (!inbound->written || !filled(inbound->route, &inbound->window))
		return FERRY_STEP_IDLE;
	if (!ferry_device_is_host(device) && (ferry_executor_get(device, &executor, why) ||
					      ferry_gpu_flush_rdma_writes(executor, why)))
		return FERRY_STEP_FAILED;
	return FERRY_STEP_DONE;
}

static bool on_gpu_slots(const struct ferry_inbound *inbound)
{
	return inbound->outcome.path == FERRY_PATH_CUDA_STAGED;
}

static struct ferry_staging *staging_of(const struct ferry_inbound *inbound)
{
	return on_gpu_slots(inbound) ? &inbound->route->staging_on_gpu :
				       &inbound->route->staging_in;
}

static enum ferry_code prepare_slots(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_staging *staging = staging_of(inbound);

	if (!on_gpu_slots(inbound))
		return ferry_staging_prepare(inbound->route, staging, inbound->destination->device,
					     why);
	staging->data = inbound->import->mapping;
	staging->slot_bytes = inbound->import->length / FERRY_STAGING_SLOTS;
	if (inbound->import->from_gpu && staging->slot_bytes)
		return FERRY_OK;
	return ferry_fail(why, FERRY_DATA_LOSS,
			  "the peer's staging slots are not on a GPU, or are empty");
}

static enum ferry_code grant_slot(struct ferry_inbound *inbound, struct ferry_status *why)
{
	struct ferry_route *route = inbound->route;
	struct ferry_staging *staging = staging_of(inbound);
	size_t left = inbound->destination->bytes - inbound->granted;
	struct ferry_piece *piece;
	enum ferry_code code = prepare_slots(inbound, why);

	if (code)
		return code;
	piece = ferry_piece_new(route, staging, &inbound->pieces, inbound->granted,
				MIN(left, staging->slot_bytes));
	if (!piece)
		return ferry_fail_no_memory(why, "a grant");
	piece->state = FERRY_PIECE_WRITING;
	piece->window = (struct ferry_window){ ferry_staging_slot(staging, piece->slot),
					       piece->bytes, staging->registration };
	if (route->shm)
		piece->window.name = (struct ferry_window_name){
			.address = piece->window.data - staging->data,
			.keys = { on_gpu_slots(inbound) ? FERRY_GPU_SLOTS_KEY : 0 },
		};
	else
		route->link->ops->open_window(route->link, &piece->window);
	inbound->granted += piece->bytes;
	ferry_count(FERRY_COUNTER_GRANTS, 1);
	grant(inbound, piece->offset, &piece->window);
	return FERRY_OK;
}

static enum ferry_code empty_slot(struct ferry_inbound *inbound, struct ferry_piece *piece,
				  bool *moved, struct ferry_status *why)
{
	const struct ferry_end *destination = inbound->destination;
	struct ferry_route *route = inbound->route;
	enum ferry_code code = FERRY_OK;

	if (piece->state == FERRY_PIECE_WRITTEN && filled(route, &piece->window)) {
		close_window(route, &piece->window);
		piece->state = FERRY_PIECE_COPYING;
		piece->copy = (struct ferry_copy){
			.to = ferry_end_from(destination, piece->offset),
			.from = piece->window.data,
			.bytes = piece->bytes,
			.to_gpu = !ferry_device_is_host(destination->device),
			.from_gpu = on_gpu_slots(inbound),
			.gpu = destination->device,
			.to_layout = destination->layout,
			.offset = piece->offset,
			.paired = route->shm,
			.whole_bytes = destination->bytes,
		};
		code = ferry_copy_start(&route->copier, &piece->copy, why);
		inbound->queued += piece->bytes;
		inbound->last_queued = piece->offset;
		*moved = true;
	}
	if (code || piece->state != FERRY_PIECE_COPYING ||
	    !ferry_copy_done(&piece->copy, &code, why))
		return code;
	inbound->landed += piece->bytes;
	ferry_piece_free(route, staging_of(inbound), piece);
	*moved = true;
	return code;
}

enum ferry_step ferry_grant_staging(struct ferry_inbound *inbound, struct ferry_status *why)
{
	size_t bytes = inbound->destination->bytes;
	struct ferry_piece *piece, *next;
	bool moved = false;

	ferry_list_for_each_safe(piece, next, &inbound->pieces, link)
		if (empty_slot(inbound, piece, &moved, why))
			return FERRY_STEP_FAILED;
	if (inbound->landed == bytes)
		return FERRY_STEP_DONE;
	while (inbound->granted < bytes && ferry_staging_has_slot(staging_of(inbound))) {
		if (grant_slot(inbound, why))
			return FERRY_STEP_FAILED;
		moved = true;
	}
	return moved ? FERRY_STEP_MOVED : FERRY_STEP_IDLE;
}

bool ferry_grant_drain(struct ferry_inbound *inbound)
{
	struct ferry_route *route = inbound->route;
	bool sender_done = inbound->sender_done || route->severed;
	bool may_write = !sender_done && (route->shm || route->link->writes_unseen);
	struct ferry_piece *piece, *next;
	enum ferry_code ignored;
	bool copying = false;

	ferry_list_for_each_safe(piece, next, &inbound->pieces, link) {
		if (piece->state == FERRY_PIECE_COPYING) {
			ferry_copy_cancel(&piece->copy);
			if (!ferry_copy_done(&piece->copy, &ignored, NULL)) {
				copying = true;
				continue;
			}
		} else if (may_write) {
			continue;
		} else {
			close_window(route, &piece->window);
		}
		ferry_piece_free(route, staging_of(inbound), piece);
	}
	if (inbound->window_open && may_write)
		return false;
	ferry_window_close(inbound);
	return !copying;
}
