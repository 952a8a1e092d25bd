// SPDX-License-Identifier: MIT
/* What is rare in a request's source or destination: strides, blocks and bundles. None of it needs the lock. */
#include <string.h>

#include "base/tensor.h"
#include "op/request.h"

/* Until it is described to a peer, or if it never is. */
#define UNDESCRIBED UINT64_MAX

static enum ferry_code pick(struct ferry_op *op, const struct ferry_request *request,
			    struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	uint64_t pool_blocks = UINT64_MAX;
	struct ferry_blocks blocks;
	enum ferry_code code = ferry_blocks_read(&blocks, options->blocks, why);

	if (!code && options->bundle)
		code = ferry_bundle_check_pools(options->bundle, blocks.axis, &pool_blocks, why);
	else if (!code)
		code = ferry_pool_check(request->tensor, blocks.axis, &pool_blocks, why);
	code = code  ?:
		       ferry_blocks_pick(&blocks, pool_blocks, !op->kind->sends, &op->data.store,
					 why);
	if (code || !blocks.table)
		return code;
	return ferry_block_table_queue(&op->pool->ops->block_tables, &blocks, options->stream,
				       &op->order.table, why);
}

static enum ferry_code take_bundle(struct ferry_op *op, struct ferry_bundle *bundle,
				   const struct ferry_picks *picks, struct ferry_header *header,
				   int64_t *shape, struct ferry_status *why)
{
	enum ferry_code code =
		op->kind->sends ? FERRY_OK : ferry_bundle_check_disjoint(bundle, why);

	code = code ?: ferry_data_set_bundle(&op->data, bundle, picks, why);
	if (code)
		return code;
	if (picks)
		ferry_layout_of_picks(op->data.store);
	*shape = op->data.bytes;
	header->tensor = (struct ferry_tensor){
		NULL, ferry_data_device(&op->data), { FERRY_DTYPE_UINT, 8, 1 }, 1, shape
	};
	header->description = UNDESCRIBED;
	header->members = op->data.members->view;
	return FERRY_OK;
}

static enum ferry_code take_tensor(struct ferry_op *op, struct ferry_tensor *tensor, bool is_picked,
				   int64_t *shape, struct ferry_status *why)
{
	struct ferry_data *data = &op->data;
	struct ferry_picks picks;
	enum ferry_code code;

	data->store = data->store ?: ferry_layout_store_get(0);
	if (!data->store)
		return ferry_fail_no_memory(why, "a layout");
	picks = data->store->picks;
	if (!is_picked)
		data->store->picks.axis = FERRY_NO_AXIS;
	code = ferry_data_segment_lay_out(&data->only, tensor, data->store, shape, why);
	data->store->picks = picks;
	data->bytes = data->only.bytes;
	if (!code && data->only.layout && !op->kind->sends)
		code = ferry_layout_check_disjoint(data->only.layout, why);
	return code;
}

enum ferry_code ferry_request_lay_out(struct ferry_op *op, const struct ferry_request *request,
				      struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	enum ferry_code code = options->blocks ? pick(op, request, why) : FERRY_OK;
	bool is_picked = op->data.store && !op->kind->is_publication;
	struct ferry_header header = op->entry.header;
	int64_t shape[FERRY_MAX_RANK];

	/* Setting the entry again overwrites what its header points to. */
	header.key = request->key;
	if (!code && options->bundle) {
		code = take_bundle(op, options->bundle, is_picked ? &op->data.store->picks : NULL,
				   &header, shape, why);
	} else if (!code) {
		header.tensor = *request->tensor;
		code = take_tensor(op, &header.tensor, is_picked, shape, why);
	}
	header.bytes = op->data.bytes;
	if (!code && !ferry_entry_set(&op->entry, &header))
		return ferry_fail_no_memory(why, "an operation");
	return code;
}
