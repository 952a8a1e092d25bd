// SPDX-License-Identifier: MIT
/*
 * The sender's side. For a pull it only keeps the ticket. For a push it cuts each grant into pieces:
 * one, written from the source itself, or one for each staging slot that it passes through.
 */
#include "transfer/outbound.h"

#include "base/status.h"
#include "base/tensor.h"
#include "transfer/gpu_slots.h"
#include "transfer/staging.h"
#include "transfer/ticket.h"

void ferry_outbound_start(struct ferry_outbound *outbound, struct ferry_route *route,
			  const struct ferry_end *source, uint64_t send, struct ferry_offer *offer)
{
	const uint32_t by_address =
		FERRY_PATH_BIT(FERRY_PATH_LOCAL) | FERRY_PATH_BIT(FERRY_PATH_SHM_READ);

	*outbound = (struct ferry_outbound){ .route = route, .source = source, .send = send };
	ferry_list_init(&outbound->link);
	ferry_list_init(&outbound->served);
	ferry_list_init(&outbound->pieces);
	*offer = (struct ferry_offer){
		.send = send,
		.address = source->paths & by_address ? (uintptr_t)source->data : 0,
		.paths = source->paths,
		.on_gpu = ferry_offer_gpu(source),
		.span = source->span,
		.flags = source->intact ? FERRY_OFFER_MOVABLE : 0,
	};
	if (!route->shm)
		return;
	if (source->region) {
		offer->region = source->region->id;
		offer->region_offset = source->data - source->region->base;
	}
	if (source->paths & FERRY_PATH_BIT(FERRY_PATH_CUDA_STAGED))
		outbound->gpu_slots = ferry_gpu_slots_offer(route, source, offer);
	if (offer->on_gpu)
		route->sent_last = true;
	ferry_ticket_offer(route->shm->out, send);
	if (unlikely(source->layout))
		ferry_layout_send_ahead(outbound);
}

static void activate(struct ferry_outbound *outbound)
{
	if (ferry_list_empty(&outbound->link))
		ferry_list_append(&outbound->route->sending, &outbound->link);
}

static bool within(uint64_t offset, uint64_t bytes, uint64_t size)
{
	return bytes && offset < size && bytes <= size - offset;
}

static bool in_gpu_slots(const struct ferry_outbound *outbound, const struct ferry_grant *grant)
{
	return outbound->route->shm && grant->window.keys[0] == FERRY_GPU_SLOTS_KEY;
}

static bool in_shared_slots(struct ferry_outbound *outbound, const struct ferry_grant *grant)
{
	if (in_gpu_slots(outbound, grant))
		return ferry_gpu_slots_window(outbound->gpu_slots, grant);
	return within(grant->window.address, grant->bytes, FERRY_SHM_STAGING_BYTES);
}

bool ferry_outbound_serve(struct ferry_outbound *outbound, const struct ferry_grant *grant)
{
	struct ferry_route *route = outbound->route;
	struct ferry_served *served;
	struct ferry_status why;

	if (outbound->stopping)
		return true;
	if (!within(grant->offset, grant->bytes, outbound->source->bytes) ||
	    outbound->served_count == FERRY_STAGING_SLOTS ||
	    (route->shm && !in_shared_slots(outbound, grant)))
		return false;
	if (outbound->destination_layout &&
	    (outbound->granted || grant->bytes != outbound->source->bytes))
		return false;
	outbound->granted = true;
	served = ferry_pool_get(&route->served_pool);
	if (!served) {
		ferry_fail_no_memory(&why, "a grant");
		route->hooks->send_failed(outbound, &why);
		return true;
	}
	*served = (struct ferry_served){ .grant = *grant };
	ferry_list_append(&outbound->served, &served->link);
	outbound->served_count++;
	activate(outbound);
	return true;
}

static void free_served(struct ferry_outbound *outbound, struct ferry_served *served)
{
	ferry_list_remove(&served->link);
	outbound->served_count--;
	ferry_pool_put(&outbound->route->served_pool, served);
}

static void write_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
			const char *data, const struct ferry_layout *layout, void *registration)
{
	const struct ferry_layout *to_layout = outbound->destination_layout;
	const struct ferry_grant *grant = &piece->served->grant;
	struct ferry_link *link = outbound->route->link;

	piece->write = (struct ferry_write){
		.data = data,
		.bytes = piece->bytes,
		.registration = registration,
		.window = grant->window,
		.offset = to_layout ? 0 : piece->offset - grant->offset,
		.layout = layout,
		.window_layout = to_layout,
		.first = piece->offset,
	};
	piece->state = FERRY_PIECE_WRITING;
	link->ops->write(link, &piece->write);
}

static enum ferry_code copy_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
				  char *to, struct ferry_status *why)
{
	const struct ferry_end *source = outbound->source;

	piece->copy = (struct ferry_copy){
		.to = to,
		.from = ferry_end_from(source, piece->offset),
		.bytes = piece->bytes,
		.to_gpu = in_gpu_slots(outbound, &piece->served->grant),
		.from_gpu = !ferry_device_is_host(source->device),
		.gpu = source->device,
		.from_layout = source->layout,
		.offset = piece->offset,
		.paired = outbound->route->shm,
		.for_peer = outbound->route->shm,
	};
	return ferry_copy_start(&outbound->route->copier, &piece->copy, why);
}

/* Begins as much of a grant as there are slots for. */
static enum ferry_code begin_pieces(struct ferry_outbound *outbound, struct ferry_served *served,
				    bool *moved, struct ferry_status *why)
{
	const struct ferry_end *source = outbound->source;
	const struct ferry_grant *grant = &served->grant;
	struct ferry_route *route = outbound->route;
	struct ferry_staging *staging = &route->staging_out;
	bool direct = ferry_paths_are_direct(source->paths), own_slots = !direct && !route->shm;
	enum ferry_code code = ferry_end_check(source, why);

	if (!code && !direct && !in_gpu_slots(outbound, grant) && served->begun < grant->bytes)
		code = ferry_staging_prepare(route, staging, source->device, why);
	while (!code && served->begun < grant->bytes &&
	       (!own_slots || ferry_staging_has_slot(staging))) {
		size_t left = grant->bytes - served->begun;
		struct ferry_piece *piece =
			ferry_piece_new(route, own_slots ? staging : NULL, &outbound->pieces,
					grant->offset + served->begun,
					own_slots ? MIN(left, staging->slot_bytes) : left);

		if (!piece)
			return ferry_fail_no_memory(why, "a write");
		piece->served = served;
		served->begun += piece->bytes;
		*moved = true;
		if (direct)
			write_piece(outbound, piece, ferry_end_from(source, piece->offset),
				    source->layout, source->registration);
		else if (own_slots)
			code = copy_piece(outbound, piece, ferry_staging_slot(staging, piece->slot),
					  why);
		else if (in_gpu_slots(outbound, grant))
			code = copy_piece(outbound, piece,
					  ferry_gpu_slots_window(outbound->gpu_slots, grant), why);
		else
			code = copy_piece(outbound, piece, staging->data + grant->window.address,
					  why);
	}
	return code;
}

static enum ferry_code count_issued(struct ferry_outbound *outbound, struct ferry_piece *piece,
				    struct ferry_status *why)
{
	struct ferry_served *served = piece->served;
	enum ferry_code code = ferry_end_check(outbound->source, why);

	if (code)
		return code;
	piece->state = FERRY_PIECE_WRITTEN;
	served->issued += piece->bytes;
	if (served->issued < served->grant.bytes)
		return FERRY_OK;
	outbound->route->hooks->written(outbound->route, outbound->send, served->grant.offset);
	free_served(outbound, served);
	return FERRY_OK;
}

static enum ferry_code advance_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
				     bool *moved, struct ferry_status *why)
{
	struct ferry_route *route = outbound->route;
	struct ferry_staging *staging = &route->staging_out;
	enum ferry_code code;
	bool done;

	if (piece->state == FERRY_PIECE_COPYING) {
		if (!ferry_copy_done(&piece->copy, &code, why) || code)
			return code;
		*moved = true;
		if (route->shm) {
			code = count_issued(outbound, piece, why);
			ferry_piece_free(route, staging, piece);
			return code;
		}
		write_piece(outbound, piece, piece->copy.to, NULL, staging->registration);
	}
	/* Read first, because the link sets it last. */
	done = piece->write.done;
	/* A NIC may not have read what is issued, and memory that can move is checked after that. */
	if (piece->state == FERRY_PIECE_WRITING && piece->write.issued &&
	    (done || !outbound->source->intact)) {
		code = count_issued(outbound, piece, why);
		if (code)
			return code;
		*moved = true;
	}
	if (done) {
		ferry_piece_free(route, staging, piece);
		*moved = true;
	}
	return FERRY_OK;
}

static enum ferry_code push(struct ferry_outbound *outbound, bool *moved, struct ferry_status *why)
{
	struct ferry_piece *piece, *next;
	struct ferry_served *served;
	enum ferry_code code;

	ferry_list_for_each(served, &outbound->served, link) {
		code = begin_pieces(outbound, served, moved, why);
		if (code)
			return code;
	}
	ferry_list_for_each_safe(piece, next, &outbound->pieces, link) {
		code = advance_piece(outbound, piece, moved, why);
		if (code)
			return code;
	}
	if (ferry_list_empty(&outbound->served) && ferry_list_empty(&outbound->pieces))
		ferry_list_remove(&outbound->link);
	return FERRY_OK;
}

/* Returns true once the outbound has let go, and is gone. */
static bool drain(struct ferry_outbound *outbound)
{
	enum ferry_ticket_state ticket = FERRY_TICKET_WITHDRAWN;
	struct ferry_route *route = outbound->route;
	struct ferry_outcome taken = { 0 };
	struct ferry_piece *piece, *next;
	enum ferry_code ignored;

	ferry_list_for_each_safe(piece, next, &outbound->pieces, link)
		if (piece->state == FERRY_PIECE_COPYING ?
			    ferry_copy_done(&piece->copy, &ignored, NULL) :
			    piece->write.done)
			ferry_piece_free(route, &route->staging_out, piece);
	if (!ferry_list_empty(&outbound->pieces))
		return false;
	if (route->shm)
		ticket = ferry_ticket_withdraw(route->shm->out, outbound->send, &taken.path);
	if (ticket == FERRY_TICKET_HELD && route->same_process)
		return false;
	ferry_list_remove(&outbound->link);
	route->layouts.sent_ahead -= outbound->layout_credit;
	ferry_layout_put(outbound->destination_layout);
	ferry_gpu_slots_put(outbound->gpu_slots);
	route->hooks->send_stopped(outbound, ticket == FERRY_TICKET_TAKEN ? &taken : NULL);
	return true;
}

void ferry_outbound_stop(struct ferry_outbound *outbound)
{
	struct ferry_link *link = outbound->route->link;
	struct ferry_served *served;
	struct ferry_piece *piece;

	if (outbound->stopping)
		return;
	outbound->stopping = true;
	while ((served = ferry_list_first(&outbound->served, struct ferry_served, link)))
		free_served(outbound, served);
	ferry_list_for_each(piece, &outbound->pieces, link) {
		if (piece->state == FERRY_PIECE_COPYING)
			ferry_copy_cancel(&piece->copy);
		else if (!piece->write.done)
			link->ops->cancel_write(link, &piece->write);
	}
	if (!drain(outbound))
		activate(outbound);
}

bool ferry_outbound_advance(struct ferry_outbound *outbound)
{
	struct ferry_status why;
	bool moved = false;

	if (outbound->stopping)
		return drain(outbound);
	if (!push(outbound, &moved, &why))
		return moved;
	outbound->route->hooks->send_failed(outbound, &why);
	return true;
}
