/* SPDX-License-Identifier: GPL-2.0-only */
/* What the libFuzzer targets share: reading their input as a script, and failing. */
#ifndef FERRY_FUZZ_INPUT_H
#define FERRY_FUZZ_INPUT_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

struct input {
	const uint8_t *at;
	size_t left;
};

/* A number of up to 8 bytes. Past the end of the input they are zeros. */
static inline uint64_t take(struct input *input, unsigned int bytes)
{
	uint64_t number = 0;

	for (; bytes && input->left; bytes--, input->left--)
		number = number << 8 | *input->at++;
	return number;
}

#define require(condition)                                                                  \
	do {                                                                                \
		if (!(condition)) {                                                         \
			fprintf(stderr, "%s:%d: not %s\n", __FILE__, __LINE__, #condition); \
			abort();                                                            \
		}                                                                           \
	} while (0)

#endif
