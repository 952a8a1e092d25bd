// SPDX-License-Identifier: MIT
/* Making the send that answers a peer's fetch or read. */
#include "publish/offered.h"

/* Whether it is given the pages themselves. Any other borrow gets a copy. */
static bool borrows(const struct ferry_served_fetch *served, const struct ferry_offered *offered)
{
	size_t bytes = 0;

	if (served->wanted.path != FERRY_PATH_BORROWED || offered->bundle || offered->picked ||
	    offered->whole->strides)
		return false;
	ferry_tensor_bytes(offered->whole, &bytes, NULL);
	return bytes && ferry_publication_lends(served->publication, ferry_served_area(served));
}

static enum ferry_code check_loan(const struct ferry_publication *publication,
				  const struct ferry_offered *offered, struct ferry_status *why)
{
	if (!ferry_device_is_host(offered->whole->device))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "it is on a GPU, and only a host tensor can be borrowed");
	if (publication->flags & FERRY_OP_NO_LENDING)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "it was published with FERRY_OP_NO_LENDING");
	return FERRY_OK;
}

static bool is_intact(void *context)
{
	const struct ferry_served_fetch *served = context;
	const struct ferry_data *data = &served->publication->op.data;

	if (ferry_data_check_range(data, 0, 0, NULL))
		return false;
	return served->member == FERRY_NO_MEMBER || !data->members->view.bundle->options.intact ||
	       !ferry_bundle_check_member(data->members->view.bundle, served->member, NULL);
}

/* Takes the blocks over that were picked. */
static enum ferry_code begin(struct ferry_served_fetch *served, const struct ferry_op_kind *kind,
			     const struct ferry_offered *offered, struct ferry_status *why)
{
	const struct ferry_op *published = &served->publication->op;
	const struct ferry_header *header = &published->entry.header;
	bool asks_loan = served->wanted.path == FERRY_PATH_BORROWED,
	     lends = borrows(served, offered);
	const struct ferry_op_options options = {
		.size = sizeof(options),
		.step = served->number,
		.path = lends	  ? FERRY_PATH_SHM_MAP :
			asks_loan ? FERRY_PATH_AUTO :
				    served->wanted.path,
		/* A fetch counts only once its reader has it. */
		.flags = served->publication->readers_left ? FERRY_OP_CONFIRM : 0,
		.note = header->note,
		.note_bytes = header->note_bytes,
		.intact = published->data.movable ? is_intact : NULL,
		.context = served,
		.bundle = offered->bundle,
	};
	struct ferry_peer *peer = served->fetches->peer;
	const struct ferry_request request = { kind,
					       &served->fetches->publisher->answers,
					       &peer->session,
					       served->entry.header.key,
					       offered->bundle ? NULL :
					       lends	       ? offered->whole :
								 &offered->view.tensor,
					       &options,
					       .picked = offered->picked };
	const char *obstacle = NULL;
	struct ferry_op *op;
	enum ferry_code code = ferry_request_read(&request, &op, why);

	if (!code) {
		op->entry.header.version = header->version;
		obstacle = ferry_inline_obstacle(&peer->session, op, options.flags);
	}
	if (obstacle)
		code = ferry_check_not_inline(&op->data, obstacle, why);
	code = code ?: ferry_peer_admit(peer, false, why);
	code = code ?: ferry_op_begin(op, &request, &peer->sends, why);
	if (code && op)
		ferry_op_discard(op);
	if (code)
		return code;
	served->answer = container_of(op, struct ferry_answer, outgoing.op);
	ferry_outgoing_init(&served->answer->outgoing, peer, !obstacle);
	served->answer->outgoing.lends = lends;
	return FERRY_OK;
}

static void share_regions(const struct ferry_served_fetch *served, struct ferry_data *data)
{
	const struct ferry_data *published = &served->publication->op.data;

	if (data->members) {
		ferry_data_share_regions(data, published);
	} else if (data->bytes && !served->query) {
		ferry_area_share_region(&data->area, ferry_served_area(served));
		data->pinned = published->pinned;
		data->pinned_by = published->pinned_by;
	}
}

enum ferry_code ferry_answer_begin(struct ferry_served_fetch *served,
				   const struct ferry_op_kind *kind, struct ferry_status *why)
{
	struct ferry_offered offered;
	enum ferry_code code = ferry_offered_select(served, &offered, why);
	struct ferry_outgoing *outgoing;

	if (!code && served->wanted.path == FERRY_PATH_BORROWED)
		code = check_loan(served->publication, &offered, why);
	if (code)
		ferry_layout_store_put(offered.picked);
	else
		code = begin(served, kind, &offered, why);
	ferry_bundle_dispose(offered.bundle, served->publication->op.engine);
	if (code)
		return code;
	outgoing = &served->answer->outgoing;
	outgoing->op.has_parts = true;
	served->answer->served = served;
	if (outgoing->lends)
		ferry_region_lend(ferry_served_area(served)->region);
	if (!outgoing->fits_inline)
		share_regions(served, &outgoing->op.data);
	return FERRY_OK;
}
