/* SPDX-License-Identifier: MIT */
/*
 * Writing and reading a record whose fields each begin on a multiple of 8 bytes, so that they can be
 * used where they lie. Both ends note their first failure, and the caller asks once, at the end.
 */
#ifndef FERRY_BASE_WORDS_H
#define FERRY_BASE_WORDS_H

#include <stdint.h>
#include <string.h>

#include "base/bytes.h"

/* All zeros is an empty one. */
struct ferry_writer {
	struct ferry_bytes bytes;
	size_t size;
	bool lacks_memory;
};

static inline void ferry_put(struct ferry_writer *writer, const void *from, size_t size)
{
	size_t padded = ALIGN_UP(size, 8);
	char *to;

	writer->lacks_memory |= !ferry_bytes_fit(&writer->bytes, writer->size + padded);
	if (writer->lacks_memory || !size)
		return;
	to = mempcpy((char *)writer->bytes.data + writer->size, from, size);
	memset(to, 0, padded - size);
	writer->size += padded;
}

static inline void ferry_put_word(struct ferry_writer *writer, uint64_t word)
{
	ferry_put(writer, &word, sizeof(word));
}

static inline void ferry_writer_free(struct ferry_writer *writer)
{
	free(writer->bytes.data);
	*writer = (struct ferry_writer){ 0 };
}

struct ferry_reader {
	const char *at; /* aligned */
	size_t left;
	bool has_ended; /* too soon */
};

static inline struct ferry_reader ferry_reader_of(const struct ferry_writer *writer)
{
	return (struct ferry_reader){ writer->bytes.data, writer->size };
}

/* NULL once it has ended. */
static inline const void *ferry_take(struct ferry_reader *reader, uint64_t size)
{
	const char *start = reader->at;

	reader->has_ended |= size > reader->left || ALIGN_UP(size, 8) > reader->left;
	if (reader->has_ended)
		return NULL;
	reader->at += ALIGN_UP(size, 8);
	reader->left -= ALIGN_UP(size, 8);
	return start;
}

/* 0 once it has ended. */
static inline uint64_t ferry_take_word(struct ferry_reader *reader)
{
	const uint64_t *word = ferry_take(reader, sizeof(*word));

	return word ? *word : 0;
}

#endif
