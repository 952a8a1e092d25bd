// SPDX-License-Identifier: MIT
/* Writes one JSON object, on one line of standard output. */
#include "json.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <yajl/yajl_gen.h>

#include "cli.h"
#include "text.h"

struct json {
	yajl_gen generator;
};

static void print(void *context, const char *text, size_t length)
{
	fwrite(text, 1, length, stdout);
}

struct json *json_begin(void)
{
	struct json *json = malloc(sizeof(*json));

	if (json)
		json->generator = yajl_gen_alloc(NULL);
	if (!json || !json->generator) {
		cli_say("out of memory");
		exit(EXIT_FAILURE);
	}
	yajl_gen_config(json->generator, yajl_gen_print_callback, print, NULL);
	json_open_object(json, NULL);
	return json;
}

void json_end(struct json *json)
{
	json_close_object(json);
	putchar('\n');
	yajl_gen_free(json->generator);
	free(json);
}

static void write_text(struct json *json, const char *text)
{
	char escaped[4 * FERRY_STATUS_MESSAGE_SIZE];
	size_t length = strlen(text);

	if (text_valid_length(text, length) < length)
		text = text_escape(text, length, escaped, sizeof(escaped));
	yajl_gen_string(json->generator, (const unsigned char *)text, strlen(text));
}

/* Returns the generator, ready for the key's value. */
static yajl_gen write_key(struct json *json, const char *key)
{
	if (key)
		write_text(json, key);
	return json->generator;
}

void json_string(struct json *json, const char *key, const char *value)
{
	write_key(json, key);
	write_text(json, value);
}

void json_integer(struct json *json, const char *key, int64_t value)
{
	yajl_gen_integer(write_key(json, key), value);
}

void json_number(struct json *json, const char *key, double value)
{
	char text[32];

	if (isfinite(value))
		yajl_gen_number(write_key(json, key), text,
				snprintf(text, sizeof(text), "%.6g", value));
	else
		yajl_gen_null(write_key(json, key));
}

void json_bool(struct json *json, const char *key, bool value)
{
	yajl_gen_bool(write_key(json, key), value);
}

void json_null(struct json *json, const char *key)
{
	yajl_gen_null(write_key(json, key));
}

void json_string_or_null(struct json *json, const char *key, const char *value)
{
	if (*value)
		json_string(json, key, value);
	else
		json_null(json, key);
}

void json_open_object(struct json *json, const char *key)
{
	yajl_gen_map_open(write_key(json, key));
}

void json_close_object(struct json *json)
{
	yajl_gen_map_close(json->generator);
}

void json_open_array(struct json *json, const char *key)
{
	yajl_gen_array_open(write_key(json, key));
}

void json_close_array(struct json *json)
{
	yajl_gen_array_close(json->generator);
}
