/* SPDX-License-Identifier: MIT */
/*
 * Checksums of tensors, which tell of accidents and not of attacks. A tensor counts as its elements in
 * row-major order, so its strides and its device do not matter. Each 8 bytes are mixed with their
 * position, and the results are added. Unlike a library's hash, a GPU computes that in any order.
 */
#ifndef FERRY_COPY_CHECKSUM_H
#define FERRY_COPY_CHECKSUM_H

#include <ferry/tensor.h>

#include "base/bytes.h"

/* Its arguments are an address that is a multiple of 8, a number of bytes, a seed and the sum's address. */
#define FERRY_CHECKSUM_KERNEL "ferry_checksum"

/* The finaliser of SplitMix64, which is one to one. The last word is filled up with zeros. */
static inline uint64_t ferry_checksum_word(uint64_t word, uint64_t position)
{
	word += position * 0x9e3779b97f4a7c15;
	word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9;
	word = (word ^ word >> 27) * 0x94d049bb133111eb;
	return word ^ word >> 31;
}

/* All zeros is one of no tensors. */
struct ferry_checksum {
	uint64_t sum;
	struct ferry_bytes packed; /* on the host */
	struct ferry_checksum_gpu *gpu; /* that has the rest of the sum, and is locked meanwhile */
};

/* These two may block. A tensor's positions count from @seed. */
enum ferry_code ferry_checksum_add(struct ferry_checksum *checksum,
				   const struct ferry_tensor *tensor, uint64_t seed,
				   struct ferry_status *why);
/* Also after a failure. */
enum ferry_code ferry_checksum_end(struct ferry_checksum *checksum, uint64_t *sum,
				   struct ferry_status *why);

#endif
