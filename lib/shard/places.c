// SPDX-License-Identifier: MIT
#include "shard/places.h"

#include <inttypes.h>

#include "base/status.h"
#include "base/tensor.h"

/* Its offset, its shape, the whole tensor's if it has that, and its name follow. */
struct record {
	struct ferry_dtype dtype;
	uint32_t tie;
	uint32_t name_bytes; /* with the terminator */
	uint16_t rank, has_whole;
};

const int64_t ferry_origin[FERRY_MAX_RANK];

bool ferry_box_holds(uint32_t rank, struct ferry_box outer, struct ferry_box inner)
{
	for (uint32_t i = 0; i < rank; i++)
		if (inner.offset[i] < outer.offset[i] || inner.shape[i] < 0 ||
		    inner.shape[i] > outer.shape[i] ||
		    inner.offset[i] - outer.offset[i] > outer.shape[i] - inner.shape[i])
			return false;
	return true;
}

int ferry_box_compare(uint32_t rank, struct ferry_box a, struct ferry_box b)
{
	for (uint32_t i = 0; i < 2 * rank; i++) {
		int64_t first = i < rank ? a.offset[i] : a.shape[i - rank];
		int64_t second = i < rank ? b.offset[i] : b.shape[i - rank];

		if (first != second)
			return first < second ? -1 : 1;
	}
	return 0;
}

void ferry_status_append_box(struct ferry_status *why, uint32_t rank, struct ferry_box box)
{
	ferry_status_append(why, "[");
	for (uint32_t i = 0; i < rank; i++)
		ferry_status_append(why, "%s%" PRId64 ":%" PRId64, i ? ", " : "", box.offset[i],
				    (int64_t)((uint64_t)box.offset[i] + box.shape[i]));
	ferry_status_append(why, "]");
}

static enum ferry_code check(const struct ferry_placed *placed, struct ferry_status *why)
{
	const struct ferry_tensor *whole = &placed->whole;
	char text[FERRY_TENSOR_TEXT_SIZE];
	enum ferry_code code;
	size_t bytes;

	if (!placed->name ||
	    strnlen(placed->name, FERRY_MAX_MEMBER_NAME_LENGTH + 1) > FERRY_MAX_MEMBER_NAME_LENGTH)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a place has no name, or one above the limit of %d bytes",
				  FERRY_MAX_MEMBER_NAME_LENGTH);
	if (!whole->shape)
		return FERRY_OK;
	code = ferry_tensor_bytes(whole, &bytes, why);
	if (!code && !ferry_box_is_empty(whole->rank, placed->box) &&
	    !ferry_box_holds(whole->rank, (struct ferry_box){ ferry_origin, whole->shape },
			     placed->box)) {
		code = ferry_fail(why, FERRY_INVALID_ARGUMENT, "%s has no ",
				  ferry_tensor_format(whole, text, sizeof(text)));
		ferry_status_append_box(why, whole->rank, placed->box);
	}
	return ferry_while(code, why, "\"%.200s\"", placed->name);
}

static void write_placed(const struct ferry_placed *placed, struct ferry_writer *to)
{
	const struct record record = { placed->whole.dtype, placed->tie, strlen(placed->name) + 1,
				       placed->whole.rank, !!placed->whole.shape };
	size_t size = record.rank * sizeof(int64_t);

	ferry_put(to, &record, sizeof(record));
	ferry_put(to, placed->box.offset, size);
	ferry_put(to, placed->box.shape, size);
	ferry_put(to, placed->whole.shape, record.has_whole ? size : 0);
	ferry_put(to, placed->name, record.name_bytes);
}

enum ferry_code ferry_places_write(const struct ferry_bundle *bundle,
				   const struct ferry_shard_place *places, bool is_source,
				   struct ferry_writer *to, struct ferry_status *why)
{
	if (!bundle || (bundle->count && !places))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it needs a bundle, and a place for each member");
	ferry_put_word(to, bundle->count);
	for (uint32_t i = 0; i < bundle->count; i++) {
		const struct ferry_tensor *own = &bundle->members[i].tensor;
		const int64_t *unsaid_shape = is_source ? own->shape : NULL;
		const struct ferry_placed placed = {
			places[i].name,
			{ .dtype = own->dtype, own->rank, places[i].shape ?: unsaid_shape },
			{ places[i].offset ?: ferry_origin, own->shape },
			bundle->facts[i].tie,
		};
		enum ferry_code code = check(&placed, why);

		if (code)
			return code;
		write_placed(&placed, to);
	}
	return to->lacks_memory ? ferry_fail_no_memory(why, "the places") : FERRY_OK;
}

bool ferry_places_read(struct ferry_reader *from, struct ferry_placed *placed)
{
	const struct record *record = ferry_take(from, sizeof(*record));
	size_t size;

	if (!record || record->rank > FERRY_MAX_RANK)
		return false;
	size = record->rank * sizeof(int64_t);
	*placed = (struct ferry_placed){ .whole = { .dtype = record->dtype, record->rank },
					 .tie = record->tie };
	placed->box.offset = ferry_take(from, size);
	placed->box.shape = ferry_take(from, size);
	placed->whole.shape = record->has_whole ? ferry_take(from, size) : NULL;
	placed->name = ferry_take(from, record->name_bytes);
	return placed->name &&
	       strnlen(placed->name, record->name_bytes) + 1 == record->name_bytes &&
	       !check(placed, NULL);
}
