/* SPDX-License-Identifier: MIT */
/* Writes one JSON object, on one line of standard output. @key is NULL inside an array. */
#ifndef FERRY_TOOL_JSON_H
#define FERRY_TOOL_JSON_H

#include <stdbool.h>
#include <stdint.h>

struct json;

/* Opens the outermost object. Exits if there is no memory. */
struct json *json_begin(void);
void json_end(struct json *json);

/* Text that is not UTF-8 is written with its broken bytes as \xNN. */
void json_string(struct json *json, const char *key, const char *value);
void json_integer(struct json *json, const char *key, int64_t value);
/* Six significant digits; null if it is not finite. */
void json_number(struct json *json, const char *key, double value);
void json_bool(struct json *json, const char *key, bool value);
void json_null(struct json *json, const char *key);
/* null in place of "". */
void json_string_or_null(struct json *json, const char *key, const char *value);

void json_open_object(struct json *json, const char *key);
void json_close_object(struct json *json);
void json_open_array(struct json *json, const char *key);
void json_close_array(struct json *json);

#endif
