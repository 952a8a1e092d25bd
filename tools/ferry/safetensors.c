// SPDX-License-Identifier: MIT
/* The types of safetensors, and the check that a header's tensors tile the file. */
#include "safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "text.h"

static const struct safetensors_dtype dtypes[] = {
	{ "BOOL", { FERRY_DTYPE_BOOL, 8 } },
	{ "U8", { FERRY_DTYPE_UINT, 8 } },
	{ "U16", { FERRY_DTYPE_UINT, 16 } },
	{ "U32", { FERRY_DTYPE_UINT, 32 } },
	{ "U64", { FERRY_DTYPE_UINT, 64 } },
	{ "I8", { FERRY_DTYPE_INT, 8 } },
	{ "I16", { FERRY_DTYPE_INT, 16 } },
	{ "I32", { FERRY_DTYPE_INT, 32 } },
	{ "I64", { FERRY_DTYPE_INT, 64 } },
	{ "F4", { FERRY_DTYPE_FLOAT4_E2M1FN, 4 } },
	{ "F6_E2M3", { FERRY_DTYPE_FLOAT6_E2M3FN, 6 } },
	{ "F6_E3M2", { FERRY_DTYPE_FLOAT6_E3M2FN, 6 } },
	{ "F8_E4M3", { FERRY_DTYPE_FLOAT8_E4M3FN, 8 } },
	{ "F8_E4M3FNUZ", { FERRY_DTYPE_FLOAT8_E4M3FNUZ, 8 } },
	{ "F8_E5M2", { FERRY_DTYPE_FLOAT8_E5M2, 8 } },
	{ "F8_E5M2FNUZ", { FERRY_DTYPE_FLOAT8_E5M2FNUZ, 8 } },
	{ "F8_E8M0", { FERRY_DTYPE_FLOAT8_E8M0FNU, 8 } },
	{ "F16", { FERRY_DTYPE_FLOAT, 16 } },
	{ "BF16", { FERRY_DTYPE_BFLOAT, 16 } },
	{ "F32", { FERRY_DTYPE_FLOAT, 32 } },
	{ "F64", { FERRY_DTYPE_FLOAT, 64 } },
	{ "C64", { FERRY_DTYPE_COMPLEX, 64 } },
};

const struct safetensors_dtype *safetensors_find_dtype(const char *name, size_t length)
{
	for (size_t i = 0; i < ARRAY_SIZE(dtypes); i++)
		if (text_equals(name, length, dtypes[i].name))
			return &dtypes[i];
	return NULL;
}

static int compare_numbers(uint64_t a, uint64_t b)
{
	return (a > b) - (a < b);
}

static int compare_names(const struct safetensors_entry *a, const struct safetensors_entry *b)
{
	return compare_numbers(a->name_length, b->name_length) ?:
		       memcmp(a->name, b->name, a->name_length);
}

static int by_name(const void *left, const void *right)
{
	const struct safetensors_entry *a = left, *b = right;

	return compare_names(a, b) ?: compare_numbers(a->position, b->position);
}

/* Empty tensors can share an offset, and both ends must put them in the same order. */
static int by_offset(const void *left, const void *right)
{
	const struct safetensors_entry *a = left, *b = right;

	if (a->begin != b->begin)
		return compare_numbers(a->begin, b->begin);
	return compare_numbers(a->end, b->end) ?: compare_numbers(a->position, b->position);
}

static void release_entry(struct safetensors_entry *entry)
{
	free(entry->name);
	free(entry->shape);
}

/* Of entries with one name, the library keeps the last. */
static void drop_repeated_names(struct safetensors *file)
{
	struct safetensors_entry *entries = file->entries;
	size_t kept = 0;

	qsort(entries, file->count, sizeof(*entries), by_name);
	for (size_t i = 0; i < file->count; i++) {
		if (i + 1 < file->count && compare_names(&entries[i], &entries[i + 1]) == 0)
			release_entry(&entries[i]);
		else
			entries[kept++] = entries[i];
	}
	file->count = kept;
}

static enum ferry_code check_entry(const struct safetensors_entry *entry, uint64_t expected_begin,
				   struct ferry_status *why)
{
	uint64_t bits;

	if (entry->end < entry->begin)
		return fail(why, FERRY_DATA_LOSS,
			    "it ends at offset %" PRIu64 ", before it begins at %" PRIu64,
			    entry->end, entry->begin);
	if (entry->begin != expected_begin)
		return fail(why, FERRY_DATA_LOSS,
			    "it begins at offset %" PRIu64 ", not %" PRIu64 ", and so %s",
			    entry->begin, expected_begin,
			    entry->begin > expected_begin ? "leaves a gap" : "overlaps another");
	if (entry->overflows ||
	    __builtin_mul_overflow(entry->elements, entry->type->dtype.bits, &bits))
		return fail(why, FERRY_DATA_LOSS, "the size of its shape overflows 64 bits");
	if (bits % 8)
		return fail(why, FERRY_DATA_LOSS,
			    "%" PRIu64 " values of %s do not fill whole bytes", entry->elements,
			    entry->type->name);
	if (entry->end - entry->begin != bits / 8)
		return fail(why, FERRY_DATA_LOSS,
			    "its type and shape need %" PRIu64
			    " bytes, and its offsets give %" PRIu64,
			    bits / 8, entry->end - entry->begin);
	if (entry->end > INT64_MAX - SAFETENSORS_PREFIX_BYTES - SAFETENSORS_MAX_HEADER_BYTES)
		return fail(why, FERRY_DATA_LOSS, "it ends beyond the largest possible file");
	return FERRY_OK;
}

enum ferry_code safetensors_parse(const char *header, size_t length, struct safetensors *file,
				  struct ferry_status *why)
{
	enum ferry_code code;

	*file = (struct safetensors){ 0 };
	code = safetensors_read_json(header, length, file, why);
	if (code || !file->count)
		return code;
	drop_repeated_names(file);
	qsort(file->entries, file->count, sizeof(*file->entries), by_offset);
	for (size_t i = 0; i < file->count; i++) {
		const struct safetensors_entry *entry = &file->entries[i];

		code = check_entry(entry, file->data_bytes, why);
		if (code)
			return fail_within(why, code, "tensor %s",
					   QUOTED(entry->name, entry->name_length));
		file->data_bytes = entry->end;
	}
	return FERRY_OK;
}

void safetensors_release(struct safetensors *file)
{
	for (size_t i = 0; i < file->count; i++)
		release_entry(&file->entries[i]);
	free(file->entries);
	*file = (struct safetensors){ 0 };
}
