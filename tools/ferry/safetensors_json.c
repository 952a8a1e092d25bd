// SPDX-License-Identifier: MIT
/*
 * Turns a safetensors header's tokens into entries. Besides the usual form, the library's derived
 * parser takes an entry as an array of its three fields, and a type as {"F32": null}; so does this.
 */
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "json_reader.h"
#include "safetensors.h"
#include "text.h"

#define METADATA_KEY "__metadata__"

/* The depths of tokens: {"name": {"shape": [2, 3]}} */
enum {
	DEPTH_HEADER,
	DEPTH_ENTRY,
	DEPTH_FIELD,
	DEPTH_ELEMENT
};

enum field {
	FIELD_DTYPE,
	FIELD_SHAPE,
	FIELD_OFFSETS,
	FIELD_UNKNOWN
};

static const char *const field_names[] = { "dtype", "shape", "data_offsets" };

struct parser {
	struct safetensors *file;
	size_t capacity;
	bool seen_metadata;
	struct safetensors_entry *entry; /* NULL within the metadata */
	bool positional; /* the entry is an array */
	unsigned int fields_seen; /* a bit for each */
	enum field field;
	size_t elements; /* of the field, so far */
	int64_t shape[FERRY_MAX_RANK];
};

static enum ferry_code damaged(struct ferry_status *why, const char *reason)
{
	return fail(why, FERRY_DATA_LOSS, "%s", reason);
}

static enum ferry_code take_type(struct parser *parser, const struct json_token *token,
				 struct ferry_status *why)
{
	parser->entry->type = safetensors_find_dtype(token->text, token->length);
	if (!parser->entry->type)
		return fail(why, FERRY_DATA_LOSS, "unknown dtype %s",
			    QUOTED(token->text, token->length));
	return FERRY_OK;
}

static enum ferry_code take_dtype(struct parser *parser, const struct json_token *token,
				  struct ferry_status *why)
{
	bool named = parser->entry->type;

	if (token->depth == DEPTH_FIELD) {
		if (token->kind == JSON_STRING)
			return take_type(parser, token, why);
		if (token->kind == (named ? JSON_CLOSE : JSON_OBJECT))
			return FERRY_OK;
	} else if (token->kind == (named ? JSON_NULL : JSON_KEY)) {
		return named ? FERRY_OK : take_type(parser, token, why);
	}
	return damaged(why, "dtype is not a string");
}

static void add_dimension(struct parser *parser, uint64_t size)
{
	struct safetensors_entry *entry = parser->entry;

	entry->overflows |= __builtin_mul_overflow(entry->elements, size, &entry->elements);
	entry->flat |= entry->rank == FERRY_MAX_RANK || size > INT64_MAX;
	if (!entry->flat)
		parser->shape[entry->rank++] = size;
}

static enum ferry_code keep_shape(struct parser *parser, struct ferry_status *why)
{
	struct safetensors_entry *entry = parser->entry;

	if (entry->flat || !entry->rank)
		return FERRY_OK;
	entry->shape = calloc(entry->rank, sizeof(*entry->shape));
	if (!entry->shape)
		return fail_errno(why, "cannot keep the shape");
	memcpy(entry->shape, parser->shape, entry->rank * sizeof(*entry->shape));
	return FERRY_OK;
}

/* The shape or the offsets. */
static enum ferry_code take_numbers(struct parser *parser, const struct json_token *token,
				    struct ferry_status *why)
{
	uint64_t number;

	if (token->depth == DEPTH_FIELD && token->kind == JSON_ARRAY)
		return FERRY_OK;
	if (token->kind == JSON_CLOSE && parser->field == FIELD_SHAPE)
		return keep_shape(parser, why);
	if (token->kind == JSON_CLOSE)
		return parser->elements == 2 ? FERRY_OK :
					       damaged(why, "data_offsets is not a pair");
	if (token->depth != DEPTH_ELEMENT || !json_token_unsigned(token, &number))
		return fail(why, FERRY_DATA_LOSS, "%s is not an array of unsigned 64-bit integers",
			    field_names[parser->field]);
	if (parser->field == FIELD_SHAPE)
		add_dimension(parser, number);
	else if (parser->elements++ == 0)
		parser->entry->begin = number;
	else
		parser->entry->end = number;
	return FERRY_OK;
}

static enum ferry_code begin_field(struct parser *parser, enum field field,
				   struct ferry_status *why)
{
	parser->field = field;
	parser->elements = 0;
	if (field == FIELD_UNKNOWN)
		return parser->positional ? damaged(why, "it has more than three parts") : FERRY_OK;
	if (parser->fields_seen & 1u << field)
		return fail(why, FERRY_DATA_LOSS, "%s is given twice", field_names[field]);
	parser->fields_seen |= 1u << field;
	return FERRY_OK;
}

static enum field find_field(const struct json_token *key)
{
	enum field field = FIELD_DTYPE;

	while (field < FIELD_UNKNOWN && !text_equals(key->text, key->length, field_names[field]))
		field++;
	return field;
}

static enum ferry_code check_complete(const struct parser *parser, struct ferry_status *why)
{
	for (enum field field = FIELD_DTYPE; field < FIELD_UNKNOWN; field++)
		if (!(parser->fields_seen & 1u << field))
			return fail(why, FERRY_DATA_LOSS, "it has no %s", field_names[field]);
	return FERRY_OK;
}

static enum ferry_code take_in_entry(struct parser *parser, const struct json_token *token,
				     struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (token->depth == DEPTH_ENTRY) {
		if (token->kind == JSON_CLOSE)
			return check_complete(parser, why);
		parser->positional = token->kind == JSON_ARRAY;
		if (!parser->positional && token->kind != JSON_OBJECT)
			return damaged(why, "it is not an object");
		return FERRY_OK;
	}
	if (token->depth == DEPTH_FIELD && token->kind == JSON_KEY)
		return begin_field(parser, find_field(token), why);
	if (token->depth == DEPTH_FIELD && token->kind != JSON_CLOSE && parser->positional)
		code = begin_field(parser, __builtin_popcount(parser->fields_seen), why);
	if (code || parser->field == FIELD_UNKNOWN)
		return code;
	if (parser->field == FIELD_DTYPE)
		return take_dtype(parser, token, why);
	return take_numbers(parser, token, why);
}

static enum ferry_code take_in_metadata(const struct json_token *token, struct ferry_status *why)
{
	enum json_kind kind = token->kind;

	if (token->depth == DEPTH_ENTRY ?
		    kind == JSON_NULL || kind == JSON_OBJECT || kind == JSON_CLOSE :
		    kind == JSON_KEY || kind == JSON_STRING)
		return FERRY_OK;
	return damaged(why, METADATA_KEY " is not an object of strings");
}

static enum ferry_code begin_entry(struct parser *parser, const struct json_token *key,
				   struct ferry_status *why)
{
	struct safetensors *file = parser->file;
	char *name;

	if (file->count == parser->capacity) {
		size_t capacity = 2 * parser->capacity + 64;
		void *entries = reallocarray(file->entries, capacity, sizeof(*file->entries));

		if (!entries)
			return fail_errno(why, "cannot keep %zu entries", capacity);
		file->entries = entries;
		parser->capacity = capacity;
	}
	name = calloc(1, key->length + 1);
	if (!name)
		return fail_errno(why, "cannot keep a name of %zu bytes", key->length);
	parser->entry = &file->entries[file->count];
	*parser->entry = (struct safetensors_entry){
		.name = memcpy(name, key->text, key->length),
		.name_length = key->length,
		.elements = 1,
		.position = file->count++,
	};
	parser->fields_seen = 0;
	return FERRY_OK;
}

static enum ferry_code take_name(struct parser *parser, const struct json_token *key,
				 struct ferry_status *why)
{
	if (!text_equals(key->text, key->length, METADATA_KEY))
		return begin_entry(parser, key, why);
	if (parser->seen_metadata)
		return damaged(why, METADATA_KEY " is given twice");
	parser->seen_metadata = true;
	parser->entry = NULL;
	return FERRY_OK;
}

static enum ferry_code take(const struct json_token *token, void *context, struct ferry_status *why)
{
	struct parser *parser = context;
	const struct safetensors_entry *entry = parser->entry;
	enum ferry_code code;

	if (token->depth == DEPTH_HEADER) {
		if (token->kind != JSON_OBJECT && token->kind != JSON_CLOSE)
			return damaged(why, "the header is not a JSON object");
		return FERRY_OK;
	}
	if (token->depth == DEPTH_ENTRY && token->kind == JSON_KEY)
		return take_name(parser, token, why);
	if (!entry)
		return take_in_metadata(token, why);
	code = take_in_entry(parser, token, why);
	if (code)
		return fail_within(why, code, "tensor %s", QUOTED(entry->name, entry->name_length));
	return FERRY_OK;
}

enum ferry_code safetensors_read_json(const char *header, size_t length, struct safetensors *file,
				      struct ferry_status *why)
{
	struct parser parser = { .file = file };

	return json_read(header, length, take, &parser, why);
}
