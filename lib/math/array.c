// SPDX-License-Identifier: MIT
/* Checks arrays. One that fails is replaced by a harmless one, so later checks need no care. */
#include <string.h>

#include "math/dnn.h"

static const struct ferry_array harmless = { .rank = 2, .shape = { 1, 1 }, .strides = { 1, 1 } };

static struct ferry_array_layout layout_of(struct ferry_call *call, const char *name,
					   const struct ferry_array *array)
{
	struct ferry_array_layout layout = { array->rank };
	bool has_strides = false;
	uint64_t packed = 1;

	for (unsigned int i = 0; i < array->rank; i++)
		has_strides |= array->strides[i] != 0;
	for (unsigned int i = array->rank; i--;) {
		ferry_require(call, array->shape[i] >= 1, "dimension %u of %s is %" PRId64, i, name,
			      array->shape[i]);
		ferry_require(call, !has_strides || array->strides[i] >= 1,
			      "stride %u of %s is %" PRId64, i, name, array->strides[i]);
		layout.shape[i] = array->shape[i];
		layout.strides[i] = has_strides ? (uint64_t)array->strides[i] : packed;
		packed = ferry_product(packed, layout.shape[i]);
		if (packed > INT32_MAX || layout.strides[i] > INT32_MAX)
			ferry_call_fail(call, FERRY_OUT_OF_RANGE,
					"%s has a size or a stride of 2^31 elements or more", name);
	}
	if (ferry_layout_span(&layout) > INT32_MAX)
		ferry_call_fail(call, FERRY_OUT_OF_RANGE, "%s spans 2^31 elements or more", name);
	return layout;
}

struct ferry_array ferry_check_array(struct ferry_call *call, const char *name,
				     const struct ferry_array *given,
				     enum ferry_operand_access access,
				     const struct ferry_array *first)
{
	struct ferry_array_layout layout;
	struct ferry_array array;

	ferry_require(call, given, "%s is NULL", name);
	if (!given)
		return harmless;
	ferry_require(call, given->rank >= 2 && given->rank <= FERRY_ARRAY_MAX_RANK,
		      "%s has rank %u, which is not from 2 to 5", name, given->rank);
	ferry_require(call, given->rank == first->rank, "%s has rank %u, and the other arrays %u",
		      name, given->rank, first->rank);
	ferry_require(call,
		      given->dtype.code == first->dtype.code &&
			      given->dtype.bits == first->dtype.bits && given->dtype.lanes <= 1,
		      "%s is not %s, as the other arrays are", name, call->element->name);
	if (!ferry_call_ok(call))
		return harmless;
	layout = layout_of(call, name, given);
	ferry_check_buffer(call, name, given->buffer, ferry_layout_span(&layout),
			   call->element->bytes);
	if (access != READ)
		ferry_check_writable(call, name, &layout);
	array = (struct ferry_array){ given->buffer, given->dtype, given->rank };
	for (unsigned int i = 0; i < layout.rank; i++) {
		array.shape[i] = (int64_t)layout.shape[i];
		array.strides[i] = (int64_t)layout.strides[i];
	}
	return ferry_call_ok(call) ? array : harmless;
}

struct ferry_array ferry_check_first_array(struct ferry_call *call, const char *name,
					   const struct ferry_array *given,
					   enum ferry_operand_access access)
{
	if (given)
		ferry_check_dtype(call, given->dtype, DNN_ELEMENTS);
	return ferry_check_array(call, name, given, access, given);
}

void ferry_check_shape(struct ferry_call *call, const char *name, const struct ferry_array *array,
		       const int64_t *shape)
{
	struct ferry_tensor has = { .dtype = array->dtype,
				    .rank = array->rank,
				    .shape = array->shape };
	struct ferry_tensor needs = { .dtype = array->dtype, .rank = array->rank, .shape = shape };
	char has_text[128], needs_text[128];

	ferry_require(call, !memcmp(array->shape, shape, array->rank * sizeof(*shape)),
		      "%s is %s, and the other operands call for %s", name,
		      ferry_tensor_format(&has, has_text, sizeof(has_text)),
		      ferry_tensor_format(&needs, needs_text, sizeof(needs_text)));
}

void ferry_check_apart(struct ferry_call *call, const char *name, const struct ferry_array *output,
		       const struct ferry_array *input)
{
	ferry_require(call, output->buffer.data != input->buffer.data, "%s is also an input", name);
}

int64_t ferry_check_window(struct ferry_call *call, const struct ferry_array *x,
			   unsigned int spatial, uint64_t reach, int32_t padding, int32_t stride)
{
	int64_t padded = x->shape[FIRST_SPATIAL + spatial] + 2 * (int64_t)padding;

	ferry_require(call, padding >= 0 && stride >= 1,
		      "spatial dimension %u has a negative padding or stride", spatial);
	ferry_require(call, padded <= INT32_MAX, "spatial dimension %u is padded past 2^31",
		      spatial);
	ferry_require(call, reach >= 1 && reach <= (uint64_t)padded,
		      "a window of %" PRIu64 " does not fit spatial dimension %u, which is %" PRId64
		      " with its padding",
		      reach, spatial, padded);
	return ferry_call_ok(call) ? (padded - (int64_t)reach) / stride + 1 : 0;
}

bool ferry_array_is_packed(const struct ferry_array *array, bool channels_last)
{
	int64_t expected = channels_last ? array->shape[1] : 1;

	if (channels_last && array->shape[1] > 1 && array->strides[1] != 1)
		return false;
	for (unsigned int i = array->rank; i--;) {
		if (channels_last && i == 1)
			continue;
		if (array->shape[i] > 1 && array->strides[i] != expected)
			return false;
		expected *= array->shape[i];
	}
	return true;
}
