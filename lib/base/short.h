/* SPDX-License-Identifier: MIT */
/* memcpy() and memcmp() for a few words, where the call would cost more than the work. */
#ifndef FERRY_BASE_SHORT_H
#define FERRY_BASE_SHORT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t ferry_load64(const void *from)
{
	uint64_t word;

	memcpy(&word, from, sizeof(word));
	return word;
}

/* Up to 8 bytes as a number, which tells apart any two strings of that length. */
static inline uint64_t ferry_load_short(const void *from, size_t size)
{
	const unsigned char *bytes = from;
	uint32_t low, high;

	if (size < sizeof(low))
		return size ? bytes[0] | bytes[size / 2] << 8 | bytes[size - 1] << 16 : 0;
	memcpy(&low, bytes, sizeof(low));
	memcpy(&high, bytes + size - sizeof(high), sizeof(high));
	return (uint64_t)high << 32 | low;
}

/* The two ends of a copy of @piece to 2 * @piece bytes. */
#define ferry_copy_ends(to, from, size, piece)                                                   \
	do {                                                                                     \
		memcpy(to, from, piece);                                                         \
		memcpy((char *)(to) + (size) - (piece), (const char *)(from) + (size) - (piece), \
		       piece);                                                                   \
	} while (0)

static inline void ferry_copy_short(void *to, const void *from, size_t size)
{
	if (size - 8 <= 8)
		ferry_copy_ends(to, from, size, 8);
	else if (size - 4 <= 4)
		ferry_copy_ends(to, from, size, 4);
	else if (size - 32 <= 32)
		ferry_copy_ends(to, from, size, 32);
	else
		memcpy(to, from, size);
}

static inline bool ferry_same_short(const void *left, const void *right, size_t size)
{
	const char *a = left, *b = right;

	if (size <= 8)
		return ferry_load_short(a, size) == ferry_load_short(b, size);
	for (size_t at = 0; at < size - 8; at += 8)
		if (ferry_load64(a + at) != ferry_load64(b + at))
			return false;
	return ferry_load64(a + size - 8) == ferry_load64(b + size - 8);
}

#endif
