// SPDX-License-Identifier: MIT
/*
 * Reads JSON as a stream of tokens. Unlike the usual tree parsers, yajl keeps NULs in keys, repeated
 * keys and all 64 bits of a number. What it lets through and serde_json does not is refused here.
 */
#include "json_reader.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <yajl/yajl_parse.h>

#include "cli.h"
#include "text.h"

#define MAX_DEPTH 127

struct reader {
	json_token_fn *take;
	void *context;
	unsigned int depth;
	enum ferry_code code;
	struct ferry_status *why;
};

bool json_token_unsigned(const struct json_token *token, uint64_t *value)
{
	uint64_t sum = 0;

	if (token->kind != JSON_NUMBER)
		return false;
	for (size_t i = 0; i < token->length; i++)
		if (!isdigit((unsigned char)token->text[i]) ||
		    __builtin_mul_overflow(sum, 10, &sum) ||
		    __builtin_add_overflow(sum, token->text[i] - '0', &sum))
			return false;
	*value = sum;
	return true;
}

static enum ferry_code check_number(const struct json_token *token, struct ferry_status *why)
{
	uint64_t integer;
	double value;
	char *text;

	if (json_token_unsigned(token, &integer))
		return FERRY_OK;
	text = strndup(token->text, token->length);
	if (!text)
		return fail_errno(why, "cannot read a number");
	value = strtod(text, NULL);
	free(text);
	if (isinf(value))
		return fail(why, FERRY_DATA_LOSS, "the number %s is out of range",
			    QUOTED(token->text, token->length));
	return FERRY_OK;
}

/* Returns what yajl expects of a callback: whether to go on. */
static int emit(struct reader *reader, enum json_kind kind, const void *text, size_t length)
{
	struct json_token token = { kind, reader->depth, text, length };

	if (kind == JSON_CLOSE)
		token.depth = --reader->depth;
	else if (kind == JSON_NUMBER)
		reader->code = check_number(&token, reader->why);
	else if ((kind == JSON_OBJECT || kind == JSON_ARRAY) && ++reader->depth > MAX_DEPTH)
		reader->code = fail(reader->why, FERRY_DATA_LOSS,
				    "the JSON is nested more than %d deep", MAX_DEPTH);
	if (!reader->code)
		reader->code = reader->take(&token, reader->context, reader->why);
	return !reader->code;
}

static int on_null(void *reader)
{
	return emit(reader, JSON_NULL, NULL, 0);
}

static int on_bool(void *reader, int value)
{
	return emit(reader, JSON_BOOL, NULL, 0);
}

static int on_number(void *reader, const char *text, size_t length)
{
	return emit(reader, JSON_NUMBER, text, length);
}

static int on_string(void *reader, const unsigned char *text, size_t length)
{
	return emit(reader, JSON_STRING, text, length);
}

static int on_key(void *reader, const unsigned char *text, size_t length)
{
	return emit(reader, JSON_KEY, text, length);
}

static int on_object(void *reader)
{
	return emit(reader, JSON_OBJECT, NULL, 0);
}

static int on_array(void *reader)
{
	return emit(reader, JSON_ARRAY, NULL, 0);
}

static int on_close(void *reader)
{
	return emit(reader, JSON_CLOSE, NULL, 0);
}

static const yajl_callbacks callbacks = {
	.yajl_null = on_null,
	.yajl_boolean = on_bool,
	.yajl_number = on_number,
	.yajl_string = on_string,
	.yajl_map_key = on_key,
	.yajl_start_map = on_object,
	.yajl_start_array = on_array,
	.yajl_end_map = on_close,
	.yajl_end_array = on_close,
};

#define ESCAPE_LENGTH (sizeof("\\uD800") - 1)

/* Whether text[at] begins the escape of a surrogate whose second digit is one of @digits. */
static bool is_surrogate(const char *text, size_t length, size_t at, const char *digits)
{
	return at + ESCAPE_LENGTH <= length && text[at] == '\\' && text[at + 1] == 'u' &&
	       tolower((unsigned char)text[at + 2]) == 'd' && text[at + 3] &&
	       strchr(digits, tolower((unsigned char)text[at + 3]));
}

static enum ferry_code check_characters(const char *text, size_t length, struct ferry_status *why)
{
	size_t valid = text_valid_length(text, length);
	bool in_string = false;

	if (valid < length)
		return fail(why, FERRY_DATA_LOSS, "invalid UTF-8 at byte %zu of the JSON", valid);
	for (size_t i = 0; i < length; i++) {
		if (text[i] == '\v' || text[i] == '\f' || !text[i])
			return fail(why, FERRY_DATA_LOSS,
				    "invalid JSON at byte %zu: a control character", i);
		in_string ^= text[i] == '"';
		if (text[i] != '\\')
			continue;
		if (is_surrogate(text, length, i, "89ab") &&
		    is_surrogate(text, length, i + ESCAPE_LENGTH, "cdef"))
			i += ESCAPE_LENGTH;
		else if (is_surrogate(text, length, i, "89abcdef"))
			return fail(why, FERRY_DATA_LOSS,
				    "invalid JSON at byte %zu: half of a surrogate pair", i);
		i++;
	}
	/* yajl overlooks an unfinished string after the last value. */
	if (in_string)
		return fail(why, FERRY_DATA_LOSS, "invalid JSON: a string does not end");
	return FERRY_OK;
}

static enum ferry_code explain(yajl_handle parser, size_t offset, struct ferry_status *why)
{
	char *error = (char *)yajl_get_error(parser, 0, NULL, 0);
	const char *cause = error ?: "out of memory";

	describe_failure(why, FERRY_DATA_LOSS, "invalid JSON at byte %zu: %.*s", offset,
			 (int)strcspn(cause, "\n"), cause);
	yajl_free_error(parser, (unsigned char *)error);
	return FERRY_DATA_LOSS;
}

enum ferry_code json_read(const char *text, size_t length, json_token_fn *take, void *context,
			  struct ferry_status *why)
{
	struct reader reader = { .take = take, .context = context, .why = why };
	enum ferry_code code = check_characters(text, length, why);
	yajl_handle parser;
	yajl_status status;
	size_t offset;

	if (code)
		return code;
	parser = yajl_alloc(&callbacks, NULL, &reader);
	if (!parser)
		return fail_errno(why, "cannot start the JSON parser");
	status = yajl_parse(parser, (const unsigned char *)text, length);
	offset = yajl_get_bytes_consumed(parser);
	if (status == yajl_status_ok)
		status = yajl_complete_parse(parser);
	if (status != yajl_status_ok)
		code = reader.code ?: explain(parser, offset, why);
	yajl_free(parser);
	return code;
}
