/* SPDX-License-Identifier: MIT */
/* Reads JSON as a stream of tokens, exactly as strictly as Rust's serde_json does. */
#ifndef FERRY_TOOL_JSON_READER_H
#define FERRY_TOOL_JSON_READER_H

#include <ferry/status.h>

enum json_kind {
	JSON_NULL,
	JSON_BOOL,
	JSON_NUMBER,
	JSON_STRING,
	JSON_KEY,
	JSON_OBJECT, /* its opening brace */
	JSON_ARRAY,
	JSON_CLOSE, /* of either */
};

/* @depth counts the objects and arrays around it, so brackets lie outside what they enclose. */
struct json_token {
	enum json_kind kind;
	unsigned int depth;
	const char *text; /* a decoded string or key, or a number as written; not terminated */
	size_t length;
};

typedef enum ferry_code json_token_fn(const struct json_token *token, void *context,
				      struct ferry_status *why);

enum ferry_code json_read(const char *text, size_t length, json_token_fn *take, void *context,
			  struct ferry_status *why);

/* False unless the token is plain digits that fit in 64 bits. */
bool json_token_unsigned(const struct json_token *token, uint64_t *value);

#endif
