/* SPDX-License-Identifier: MIT */
/*
 * The header of a safetensors file. It accepts what the safetensors library accepts, and no more.
 * A file is 8 bytes that give the header's length, the header in JSON, and the tensors' bytes.
 */
#ifndef FERRY_TOOL_SAFETENSORS_H
#define FERRY_TOOL_SAFETENSORS_H

#include <ferry/tensor.h>

#define SAFETENSORS_PREFIX_BYTES 8
#define SAFETENSORS_MAX_HEADER_BYTES 100000000

struct safetensors_dtype {
	const char *name;
	struct ferry_dtype dtype;
};

struct safetensors_entry {
	char *name; /* may hold NULs */
	size_t name_length;
	const struct safetensors_dtype *type;
	int64_t *shape; /* NULL for a scalar, and if @flat */
	uint32_t rank;
	bool flat; /* a ferry_tensor cannot hold the shape */
	bool overflows; /* @elements does not fit in 64 bits */
	uint64_t elements;
	uint64_t begin, end; /* from the end of the header */
	size_t position; /* among the header's entries */
};

struct safetensors {
	struct safetensors_entry *entries; /* by offset, without gaps */
	size_t count;
	uint64_t data_bytes;
};

/* Parses and checks a header. Release @file with safetensors_release(), after a failure too. */
enum ferry_code safetensors_parse(const char *header, size_t length, struct safetensors *file,
				  struct ferry_status *why);
void safetensors_release(struct safetensors *file);

/* The first half of safetensors_parse(): the entries as they are written, unchecked. */
enum ferry_code safetensors_read_json(const char *header, size_t length, struct safetensors *file,
				      struct ferry_status *why);
const struct safetensors_dtype *safetensors_find_dtype(const char *name, size_t length);

#endif
