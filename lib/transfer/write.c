// SPDX-License-Identifier: MIT
/*
 * The sender's side of a push. It cuts each grant into pieces: one, which is written from the source
 * itself or copied into the receiver's bounce buffer, or one for each buffer of its own.
 */
#include "base/tensor.h"
#include "transfer/mapping/gpu_bounce.h"
#include "transfer/outbound.h"
#include "transfer/piece.h"

static bool within(uint64_t offset, uint64_t bytes, uint64_t size)
{
	return bytes && offset < size && bytes <= size - offset;
}

static bool is_to_gpu(const struct ferry_outbound *outbound, const struct ferry_grant *grant)
{
	return ferry_outbound_maps_peer(outbound) && grant->window.keys[0] == FERRY_GPU_BOUNCE_KEY;
}

/* Gives the device if all of the range is on one. */
static bool find_device(const struct ferry_data *source, const struct ferry_grant *grant,
			struct ferry_device *device)
{
	struct ferry_extent range = ferry_data_within(source, grant->from.offset, grant->bytes);

	*device = range.segments->device;
	return ferry_segments_reach(range, grant->from.offset) >= grant->from.offset + grant->bytes;
}

static enum ferry_code learn_destination(struct ferry_outbound *outbound,
					 const struct ferry_grant *grant, struct ferry_status *why)
{
	struct ferry_remote *remote = &outbound->destination;
	struct ferry_bundle_view view = { .axis = grant->axis };
	size_t bytes = outbound->source.source->bytes;
	enum ferry_code code;

	if (!grant->description) {
		ferry_remote_of_tensor(remote, grant->window.address, bytes,
				       (struct ferry_device){ 0 });
		return remote->store ?
			       ferry_remote_take_layout(remote, remote->store->layout.span, why) :
			       FERRY_DATA_LOSS;
	}
	if ((grant->axis != FERRY_NO_AXIS) != !!remote->store)
		return FERRY_DATA_LOSS;
	view.blocks = remote->store ? ferry_layout_index_count(&remote->store->layout) : 0;
	code = ferry_description_find(&outbound->transfers->descriptions, grant->description, &view,
				      bytes, why);
	if (code)
		return code;
	remote->view = view;
	ferry_bundle_get(view.bundle);
	code = ferry_remote_arrange(remote, why);
	return code || !remote->store ? code : ferry_remote_take_layout(remote, 0, why);
}

static enum ferry_code check_scattered(struct ferry_outbound *outbound,
				       const struct ferry_grant *grant, struct ferry_status *why)
{
	const struct ferry_extent *all = &outbound->destination.all;
	enum ferry_code code;

	if (!ferry_session_can(outbound->transfers->session, FERRY_LINK_REMOTE_WRITE))
		return FERRY_DATA_LOSS;
	code = all->segments ? FERRY_OK : learn_destination(outbound, grant, why);
	if (code || !all->count)
		return code ?: FERRY_DATA_LOSS;
	return ferry_segments_reach(ferry_segments_within(all->segments, all->count,
							  grant->from.offset, grant->bytes),
				    grant->from.offset) >= grant->from.offset + grant->bytes ?
		       FERRY_OK :
		       FERRY_DATA_LOSS;
}

static enum ferry_code check_grant(struct ferry_outbound *outbound, const struct ferry_grant *grant,
				   struct ferry_device *device, struct ferry_status *why)
{
	const struct ferry_data *source = outbound->source.source;
	bool fits = true;

	if (!within(grant->from.offset, grant->bytes, source->bytes) ||
	    outbound->served_count == FERRY_BOUNCE_BUFFERS || !find_device(source, grant, device))
		return FERRY_DATA_LOSS;
	if (is_to_gpu(outbound, grant))
		fits = source->paths[!ferry_device_is_host(*device)] &
			       FERRY_PATH_BIT(FERRY_PATH_CUDA_STAGED) &&
		       ferry_gpu_bounce_window(outbound->source.gpu_bounce, grant);
	else if (ferry_outbound_maps_peer(outbound))
		fits = within(grant->window.address, grant->bytes,
			      outbound->transfers->bounces_out.shared_bytes);
	if (!fits)
		return FERRY_DATA_LOSS;
	return grant->flags & FERRY_GRANT_SCATTERED ? check_scattered(outbound, grant, why) :
						      FERRY_OK;
}

enum ferry_code ferry_writes_add(struct ferry_outbound *outbound, const struct ferry_grant *grant,
				 struct ferry_status *why)
{
	struct ferry_device device;
	enum ferry_code code = check_grant(outbound, grant, &device, why);
	struct ferry_served *served;

	if (code)
		return code;
	served = ferry_pool_get(&outbound->transfers->served_pool);
	if (!served)
		return ferry_fail_no_memory(why, "a grant");
	*served = (struct ferry_served){ .grant = *grant, .from = device };
	ferry_list_append(&outbound->served, &served->link);
	outbound->served_count++;
	return FERRY_OK;
}

static void free_served(struct ferry_outbound *outbound, struct ferry_served *served)
{
	ferry_list_remove(&served->link);
	outbound->served_count--;
	ferry_pool_put(&outbound->transfers->served_pool, served);
}

static void write_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
			struct ferry_extent source, void *registration)
{
	const struct ferry_remote *remote = &outbound->destination;
	const struct ferry_grant *grant = &piece->served->grant;
	struct ferry_link *link = outbound->transfers->session->link;

	piece->write = (struct ferry_write){
		.source = source,
		.bytes = piece->bytes,
		.registration = registration,
		.window = grant->window,
		.offset = piece->offset - grant->from.offset,
		.first = piece->offset,
		.areas = ferry_data_areas(outbound->source.source),
	};
	if (grant->flags & FERRY_GRANT_SCATTERED) {
		piece->write.destination = remote->all;
		piece->write.remote_areas = remote->view.bundle ? remote->areas : NULL;
	}
	piece->state = FERRY_PIECE_WRITING;
	link->ops->write(link, &piece->write);
}

static void write_from_source(struct ferry_outbound *outbound, struct ferry_piece *piece)
{
	const struct ferry_data *source = outbound->source.source;
	uint32_t area = ferry_data_within(source, piece->offset, 1).segments->area;

	write_piece(outbound, piece, ferry_data_extent(source, piece->offset, piece->bytes),
		    ferry_data_areas(source)[area].registration);
}

static enum ferry_code copy_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
				  struct ferry_status *why)
{
	const struct ferry_grant *grant = &piece->served->grant;
	const struct ferry_data *source = outbound->source.source;
	bool to_gpu = is_to_gpu(outbound, grant), for_peer = ferry_outbound_maps_peer(outbound);
	bool from_gpu = !ferry_device_is_host(piece->served->from);

	piece->copy = (struct ferry_copy){
		.to.data = to_gpu   ? ferry_gpu_bounce_window(outbound->source.gpu_bounce, grant) :
			   for_peer ? piece->bounces->memory.data + grant->window.address :
				      ferry_bounce_buffer(piece->bounces, piece->buffer),
		.from = ferry_data_extent(source, piece->offset, piece->bytes),
		.offset = piece->offset,
		.bytes = piece->bytes,
		.to_gpu = to_gpu,
		.from_gpu = from_gpu,
		.gpu = to_gpu ? outbound->source.gpu_bounce->device : piece->served->from,
		.paired = for_peer,
		.for_peer = for_peer,
		/* Only a GPU cares, since a CPU's stores into a buffer should stay in its cache. */
		.whole_bytes = from_gpu || to_gpu ? source->bytes : 0,
	};
	return ferry_copy_start(&outbound->transfers->copies, &piece->copy, why);
}

/* A node's link to itself has one set for both directions, which can be pinned only once. */
static struct ferry_bounces *bounces_of(struct ferry_transfers *transfers)
{
	struct ferry_bounces *in = &transfers->bounces_in, *out = &transfers->bounces_out;

	return out->shared && out->shared == in->shared ? in : out;
}

static enum ferry_poll_result begin_piece(struct ferry_outbound *outbound,
					  struct ferry_served *served, struct ferry_status *why)
{
	const struct ferry_grant *grant = &served->grant;
	struct ferry_bounces *bounces = bounces_of(outbound->transfers);
	bool direct = outbound->source.source->paths[!ferry_device_is_host(served->from)] &
		      FERRY_DIRECT_PATHS;
	size_t bytes = grant->bytes - served->begun;
	enum ferry_poll_result prepared;
	int buffer = FERRY_NO_BUFFER;
	struct ferry_piece *piece;

	if (!direct && !is_to_gpu(outbound, grant)) {
		prepared = ferry_bounces_prepare(bounces, served->from, why);
		if (prepared != FERRY_POLL_DONE)
			return prepared;
	}
	if (!direct && !ferry_outbound_maps_peer(outbound)) {
		buffer = ferry_bounces_take(bounces, &outbound->turn);
		if (buffer == FERRY_NO_BUFFER)
			return FERRY_POLL_IDLE;
		bytes = MIN(bytes, bounces->memory.buffer_bytes);
	}
	if (ferry_data_check_range(outbound->source.source, grant->from.offset + served->begun,
				   bytes, why)) {
		ferry_bounces_put(bounces, buffer);
		return FERRY_POLL_FAILED;
	}
	piece = ferry_piece_new(outbound->transfers, &outbound->pieces, bounces, buffer);
	if (!piece) {
		ferry_fail_no_memory(why, "a write");
		return FERRY_POLL_FAILED;
	}
	piece->served = served;
	piece->offset = grant->from.offset + served->begun;
	piece->bytes = bytes;
	served->begun += bytes;
	if (!direct)
		return copy_piece(outbound, piece, why) ? FERRY_POLL_FAILED : FERRY_POLL_MOVED;
	write_from_source(outbound, piece);
	return FERRY_POLL_MOVED;
}

static enum ferry_code count_issued(struct ferry_outbound *outbound, struct ferry_piece *piece,
				    struct ferry_status *why)
{
	enum ferry_code code =
		ferry_data_check_range(outbound->source.source, piece->offset, piece->bytes, why);
	struct ferry_served *served = piece->served;
	union ferry_message_body body;

	if (code)
		return code;
	piece->state = FERRY_PIECE_WRITTEN;
	outbound->transfers->moved = true;
	served->issued += piece->bytes;
	if (served->issued < served->grant.bytes)
		return FERRY_OK;
	body.place = served->grant.from;
	ferry_session_send(outbound->transfers->session,
			   &(struct ferry_message){ FERRY_MESSAGE_WRITTEN, &body });
	free_served(outbound, served);
	return FERRY_OK;
}

static enum ferry_code advance_piece(struct ferry_outbound *outbound, struct ferry_piece *piece,
				     struct ferry_status *why)
{
	struct ferry_transfers *transfers = outbound->transfers;
	enum ferry_code code = FERRY_OK;
	bool done;

	if (piece->state == FERRY_PIECE_COPYING) {
		if (!ferry_copy_done(&piece->copy, &code, why) || code)
			return code;
		transfers->moved = true;
		if (ferry_outbound_maps_peer(outbound)) {
			code = count_issued(outbound, piece, why);
			ferry_piece_free(transfers, piece);
			return code;
		}
		write_piece(outbound, piece, piece->copy.to, piece->bounces->memory.registration);
	}
	/* Read first, because the link sets it last. */
	done = piece->write.done;
	/* A NIC may not have read what is issued, and memory that can move is checked after that. */
	if (piece->state == FERRY_PIECE_WRITING && piece->write.issued &&
	    (done || !outbound->source.source->movable))
		code = count_issued(outbound, piece, why);
	if (done && !code)
		ferry_piece_free(transfers, piece);
	return code;
}

enum ferry_code ferry_writes_advance(struct ferry_outbound *outbound, struct ferry_status *why)
{
	enum ferry_poll_result result = FERRY_POLL_MOVED;
	struct ferry_piece *piece, *next;
	struct ferry_served *served;

	ferry_list_for_each(served, &outbound->served, link) {
		while (served->begun < served->grant.bytes && result == FERRY_POLL_MOVED)
			result = begin_piece(outbound, served, why);
	}
	if (result == FERRY_POLL_FAILED)
		return why->code;
	ferry_list_for_each_safe(piece, next, &outbound->pieces, link)
		if (advance_piece(outbound, piece, why))
			return why->code;
	return FERRY_OK;
}

void ferry_writes_cancel(struct ferry_outbound *outbound)
{
	struct ferry_link *link = outbound->transfers->session->link;
	struct ferry_served *served;
	struct ferry_piece *piece;

	ferry_list_remove(&outbound->turn);
	while ((served = ferry_list_first(&outbound->served, struct ferry_served, link)))
		free_served(outbound, served);
	ferry_list_for_each(piece, &outbound->pieces, link)
		if (piece->state != FERRY_PIECE_COPYING && !piece->write.done)
			link->ops->cancel_write(link, &piece->write);
}

bool ferry_writes_drain(struct ferry_outbound *outbound)
{
	struct ferry_piece *piece, *next;

	ferry_list_for_each_safe(piece, next, &outbound->pieces, link)
		if (piece->state == FERRY_PIECE_COPYING ? ferry_copy_cancel(&piece->copy) :
							  piece->write.done)
			ferry_piece_free(outbound->transfers, piece);
	return ferry_list_empty(&outbound->pieces);
}
