// SPDX-License-Identifier: MIT
#include "base/stream_copy.h"

#include <stdint.h>
#include <string.h>

#include "base/macros.h"

#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx"))) static void stream_lines(char *to, const char *from, size_t bytes)
{
	for (size_t at = 0; at < bytes; at += CACHE_LINE) {
		__m256i low = _mm256_loadu_si256((const __m256i *)(from + at));
		__m256i high = _mm256_loadu_si256((const __m256i *)(from + at + 32));

		_mm256_stream_si256((__m256i *)(to + at), low);
		_mm256_stream_si256((__m256i *)(to + at + 32), high);
	}
	/* These stores are not ordered by a later lock or release. */
	_mm_sfence();
}

void ferry_stream_copy(void *to, const void *from, size_t bytes)
{
	size_t head = MIN(bytes, -(uintptr_t)to % CACHE_LINE);
	size_t body = ALIGN_DOWN(bytes - head, CACHE_LINE);

	if (!__builtin_cpu_supports("avx")) {
		memcpy(to, from, bytes);
		return;
	}
	memcpy(to, from, head);
	stream_lines((char *)to + head, (const char *)from + head, body);
	memcpy((char *)to + head + body, (const char *)from + head + body, bytes - head - body);
}
#else
void ferry_stream_copy(void *to, const void *from, size_t bytes)
{
	memcpy(to, from, bytes);
}
#endif
