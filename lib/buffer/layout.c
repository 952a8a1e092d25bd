// SPDX-License-Identifier: MIT
/* From a caller's strides and blocks to a layout with as few and as long runs as there can be. */
#include "buffer/layout.h"

#include <inttypes.h>
#include <string.h>

#include "base/status.h"
#include "base/tensor.h"

/* A layout in the making. Its run and strides count elements, until they are made bytes. */
struct draft {
	struct ferry_layout *layout;
	const struct ferry_tensor *pool;
	const struct ferry_picks *picks;
	int64_t first; /* the element at which consecutive blocks begin */
};

bool ferry_layout_measure(struct ferry_layout *layout)
{
	int64_t bytes = 0, span = 0, reach = 0;
	bool overflow = __builtin_add_overflow(layout->run_bytes, 0, &bytes);

	span = bytes;
	layout->origin = 0;
	for (uint32_t i = 0; i < layout->rank; i++) {
		const struct ferry_dimension *dimension = &layout->dimensions[i];

		overflow |= __builtin_mul_overflow(bytes, dimension->count, &bytes);
		overflow |= __builtin_mul_overflow(ferry_dimension_distance(dimension),
						   ferry_layout_places(layout, i) - 1, &reach);
		overflow |= __builtin_add_overflow(span, reach, &span);
		layout->origin += dimension->stride < 0 ? (size_t)reach : 0;
	}
	layout->bytes = bytes;
	layout->span = span;
	return !overflow;
}

enum ferry_code ferry_tensor_check(const struct ferry_tensor *tensor, size_t *bytes,
				   struct ferry_status *why)
{
	enum ferry_code code =
		ferry_tensor_bytes(tensor, bytes, why) ?: ferry_device_check(tensor->device, why);

	if (!code && *bytes && (!tensor->data || *bytes > UINTPTR_MAX - (uintptr_t)tensor->data))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the tensor has %zu bytes at %p",
				  *bytes, tensor->data);
	return code;
}

enum ferry_code ferry_tensor_pick(struct ferry_tensor *tensor, uint32_t axis, size_t count,
				  int64_t *shape, struct ferry_status *why)
{
	uint64_t pool_blocks = UINT64_MAX;
	enum ferry_code code;

	if (axis == FERRY_NO_AXIS)
		return FERRY_OK;
	code = ferry_pool_check(tensor, axis, &pool_blocks, why);
	if (code)
		return code;
	tensor->shape = memcpy(shape, tensor->shape, tensor->rank * sizeof(*shape));
	shape[axis] = count;
	return FERRY_OK;
}

static enum ferry_code refuse_reach(struct ferry_status *why)
{
	return ferry_fail(why, FERRY_INVALID_ARGUMENT,
			  "the tensor's strides reach outside the address space");
}

/* Adds the next dimension outwards, as part of the last or of the run if it continues that. */
static void add_dimension(struct ferry_layout *layout, uint64_t count, int64_t stride)
{
	struct ferry_dimension *next = &layout->dimensions[layout->rank];

	if (count == 1)
		return;
	if (!layout->rank && stride > 0 && (uint64_t)stride == layout->run_bytes) {
		layout->run_bytes *= count;
	} else if (layout->rank && layout->axis != layout->rank - 1 &&
		   (__int128)next[-1].stride * (__int128)next[-1].count == stride) {
		next[-1].count *= count;
	} else {
		*next = (struct ferry_dimension){ count, stride };
		layout->rank++;
	}
}

static bool add_dimensions(struct draft *draft)
{
	struct ferry_layout *layout = draft->layout;
	const struct ferry_tensor *pool = draft->pool;
	const struct ferry_picks *picks = draft->picks;
	size_t count = picks->count;
	uint64_t row_major = 1;

	layout->run_bytes = 1;
	layout->pool_blocks = layout->rank = 0;
	layout->axis = FERRY_NO_AXIS;
	for (uint32_t i = pool->rank; i--; row_major *= pool->shape[i]) {
		int64_t stride = pool->strides ? pool->strides[i] : (int64_t)row_major;

		if (i != picks->axis) {
			add_dimension(layout, pool->shape[i], stride);
		} else if (!picks->is_known || picks->successors + 1 < count) {
			layout->axis = layout->rank;
			layout->pool_blocks = pool->shape[i];
			layout->dimensions[layout->rank++] =
				(struct ferry_dimension){ count, stride };
		} else {
			if (__builtin_mul_overflow(stride, picks->indices[0], &draft->first))
				return false;
			add_dimension(layout, count, stride);
		}
	}
	return true;
}

static enum ferry_code to_bytes(int64_t *elements, struct ferry_dtype dtype,
				struct ferry_status *why)
{
	unsigned int element_bits = dtype.bits * MAX(dtype.lanes, 1u);
	__int128 bits = (__int128)*elements * element_bits;

	if (bits % 8)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"the tensor has gaps inside a byte: its elements have %u bits, and its strides or blocks part them after %" PRId64,
			element_bits, *elements);
	if (bits / 8 > INT64_MAX || bits / 8 < INT64_MIN)
		return refuse_reach(why);
	*elements = bits / 8;
	return FERRY_OK;
}

static enum ferry_code count_in_bytes(struct draft *draft, struct ferry_status *why)
{
	struct ferry_layout *layout = draft->layout;
	struct ferry_dtype dtype = draft->pool->dtype;
	int64_t run = 0;
	enum ferry_code code = __builtin_add_overflow(layout->run_bytes, 0, &run) ?
				       refuse_reach(why) :
				       to_bytes(&run, dtype, why);

	layout->run_bytes = run;
	for (uint32_t i = 0; i < layout->rank && !code; i++)
		code = to_bytes(&layout->dimensions[i].stride, dtype, why);
	return code ? code : to_bytes(&draft->first, dtype, why);
}

static size_t count_merged_runs(const struct draft *draft)
{
	const struct ferry_layout *layout = draft->layout;
	size_t runs = layout->bytes / layout->run_bytes;

	if (layout->axis || (uint64_t)layout->dimensions[0].stride != layout->run_bytes)
		return runs;
	return runs - runs / layout->dimensions[0].count * draft->picks->successors;
}

enum ferry_code ferry_layout_make(struct ferry_layout *layout, const struct ferry_tensor *pool,
				  const struct ferry_picks *picks, char **lowest,
				  struct ferry_status *why)
{
	struct draft draft = { layout, pool, picks };
	enum ferry_code code =
		add_dimensions(&draft) ? count_in_bytes(&draft, why) : refuse_reach(why);
	__int128 address;

	if (code)
		return code;
	if (!ferry_layout_measure(layout))
		return refuse_reach(why);
	address = (__int128)(uintptr_t)pool->data + draft.first - layout->origin;
	if (address <= 0 || address + layout->span > UINTPTR_MAX)
		return refuse_reach(why);
	layout->indices = picks->indices;
	layout->merged_runs = count_merged_runs(&draft);
	*lowest = (char *)(uintptr_t)address;
	return FERRY_OK;
}

enum ferry_code ferry_data_segment_lay_out(struct ferry_data_segment *segment,
					   struct ferry_tensor *tensor,
					   struct ferry_layout_store *store, int64_t *shape,
					   struct ferry_status *why)
{
	const struct ferry_picks *picks = &store->picks;
	const struct ferry_tensor pool = *tensor;
	enum ferry_code code = ferry_tensor_pick(tensor, picks->axis, picks->count, shape, why);

	code = code ?: ferry_tensor_bytes(tensor, &segment->bytes, why);
	if (!code && segment->bytes)
		code = ferry_layout_make(&store->layout, &pool, picks, &segment->data, why);
	if (code)
		return code;
	segment->layout = store->layout.rank ? &store->layout : NULL;
	/* What travels is a view of the caller's memory only if one set of strides describes it. */
	tensor->strides = NULL;
	if (!segment->layout)
		tensor->data = segment->data;
	else if (picks->axis != FERRY_NO_AXIS)
		tensor->data = NULL;
	else
		tensor->strides = memcpy(store->strides, pool.strides, pool.rank * sizeof(int64_t));
	return FERRY_OK;
}

void ferry_layout_of_picks(struct ferry_layout_store *store)
{
	struct ferry_layout *layout = &store->layout;

	layout->run_bytes = layout->rank = 1;
	layout->axis = 0;
	layout->pool_blocks = store->picks.pool_blocks;
	layout->dimensions[0] = (struct ferry_dimension){ store->picks.count, 1 };
}
