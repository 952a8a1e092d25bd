/* SPDX-License-Identifier: MIT */
/* Text that came from a user, a file or a peer: checking it, and making it safe to print. */
#ifndef FERRY_TOOL_TEXT_H
#define FERRY_TOOL_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

/* Whether @length bytes, which may hold NULs, are exactly @word. */
bool text_equals(const char *text, size_t length, const char *word);

/* How many of the first @length bytes are whole, valid UTF-8 characters. */
size_t text_valid_length(const char *text, size_t length);

/* Writes control characters and broken UTF-8 as \xNN, and ends in "..." if @size is too small. */
const char *text_escape(const char *text, size_t length, char *out, size_t size);

/* The same, in a buffer that holds any node's name and lasts until the end of the enclosing block. */
#define ESCAPED_SIZE 1040
#define ESCAPED(text) text_escape(text, strlen(text), (char[ESCAPED_SIZE]){ 0 }, ESCAPED_SIZE)

/* The same in quotes, in a buffer that lasts until the end of the enclosing block. */
#define QUOTED_SIZE 256
#define QUOTED(text, length) text_quote(text, length, (char[QUOTED_SIZE]){ 0 })
const char *text_quote(const char *text, size_t length, char out[QUOTED_SIZE]);

#endif
