// SPDX-License-Identifier: GPL-2.0-only
/* Copies and fills, and what their failures say. */
#include <ferry/trace.h>

#include "rig.h"

/* Several rounds of the staging slots, and no whole number of pieces. */
#define LARGE (19 * MIB + 13)
#define GUARD 0x5a

static char *random_bytes(size_t bytes, uint64_t seed)
{
	uint64_t *words = malloc(ALIGN_UP(bytes, sizeof(*words)));

	for (size_t i = 0; i < DIV_ROUND_UP(bytes, sizeof(*words)); i++)
		words[i] = seed = seed * 6364136223846793005u + 1442695040888963407u;
	return (char *)words;
}

TEST_F(on, every_size_makes_the_round_trip)
{
	static const size_t sizes[] = { 1, 4097, 2 * MIB - 1, 2 * MIB, LARGE };
	char *back = malloc(LARGE + 4);
	struct ferry_buffer first, second;

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, LARGE, &first, &why));
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, LARGE, &second, &why));
	for (size_t i = 0; i < 2 * ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i / 2];
		char *sent = random_bytes(bytes + 1, i);

		memset(back, GUARD, bytes + 4);
		if (i % 2) {
			OK(ferry_stream_copy_to_device(self->stream, first, sent + 1, bytes, &why));
			OK(ferry_stream_copy_on_device(self->stream, second, first, bytes, &why));
			OK(ferry_stream_copy_to_host(self->stream, back + 3, second, bytes, &why));
			FINISH(self->stream);
		} else {
			OK(ferry_copy_to_device(self->executor, first, sent + 1, bytes, PATIENCE,
						&why));
			OK(ferry_copy_on_device(self->executor, second, first, bytes, PATIENCE,
						&why));
			OK(ferry_copy_to_host(self->executor, back + 3, second, bytes, PATIENCE,
					      &why));
		}
		EXPECT_EQ(0, memcmp(sent + 1, back + 3, bytes)) TH_LOG("round %zu", i);
		EXPECT_TRUE(back[2] == GUARD && back[bytes + 3] == GUARD);
		free(sent);
	}
	free(back);
}

TEST_F(on, a_large_pageable_copy_keeps_stream_order)
{
	struct ferry_buffer buffer;
	uint32_t *host = calloc(4, MIB);

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, 4 * MIB, &buffer, &why));
	OK(take_time(self->kernels, self->stream, 20 * NS_PER_MS, &why));
	OK(ferry_stream_fill(self->stream, buffer, 5, 4, &why));
	OK(ferry_stream_copy_to_host(self->stream, host, buffer, buffer.bytes, &why));
	FINISH(self->stream);
	EXPECT_TRUE(host[0] == 5 && host[MIB - 1] == 5);

	OK(take_time(self->kernels, self->stream, 20 * NS_PER_MS, &why));
	OK(ferry_stream_fill(self->stream, buffer, 6, 4, &why));
	OK(ferry_stream_copy_to_device(self->stream, buffer, host, buffer.bytes, &why));
	FINISH(self->stream);
	EXPECT_EQ(5, common_word(self->executor, buffer));
	free(host);
}

static void *round_trip(void *executor)
{
	const size_t bytes = 5 * MIB;
	char *sent = random_bytes(bytes, gettid()), *back = malloc(bytes);
	struct ferry_buffer buffer;
	bool same = !ferry_buffer_alloc(executor, FERRY_SPACE_DEVICE, bytes, &buffer, NULL) &&
		    !ferry_copy_to_device(executor, buffer, sent, bytes, PATIENCE, NULL) &&
		    !ferry_copy_to_host(executor, back, buffer, bytes, PATIENCE, NULL) &&
		    !memcmp(sent, back, bytes);

	free(sent);
	free(back);
	return same ? executor : NULL;
}

TEST_F(on, more_threads_than_slots_copy_at_once)
{
	struct ferry_executor_options options = { sizeof(options), .copy_threads = 2 };
	struct ferry_executor *executor;
	pthread_t threads[6];
	void *result;

	OK(ferry_executor_open(self->device, &options, &executor, &why));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, round_trip, executor));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++) {
		pthread_join(threads[i], &result);
		EXPECT_EQ(executor, result);
	}
	ferry_executor_close(executor);
}

TEST_F(on, fills_write_whole_patterns_and_no_more)
{
	static const uint32_t expected[] = { 0, 0x12345678, 0xbeefbeef, 0x00777700, 0 };
	char *at = self->words.data;
	uint32_t got[5];

	OK(ferry_fill(self->executor, (struct ferry_buffer){ at + 4, 4 }, 0x12345678, 4, PATIENCE,
		      &why));
	OK(ferry_stream_fill(self->stream, (struct ferry_buffer){ at + 8, 4 }, 0xbeef, 2, &why));
	OK(ferry_stream_fill(self->stream, (struct ferry_buffer){ at + 13, 2 }, 0x77, 1, &why));
	FINISH(self->stream);
	OK(ferry_copy_to_host(self->executor, got, self->words, sizeof(got), PATIENCE, &why));
	EXPECT_EQ(0, memcmp(expected, got, sizeof(got)));

	FAILS(FERRY_INVALID_ARGUMENT, "width is 3",
	      ferry_stream_fill(self->stream, self->words, 0, 3, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "does not fit",
	      ferry_stream_fill(self->stream, self->words, 256, 1, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "no multiple of 4",
	      ferry_stream_fill(self->stream, (struct ferry_buffer){ at, 6 }, 0, 4, &why));
}

TEST_F(on, a_refused_copy_says_what_it_was_and_leaves_the_stream_sound)
{
	struct ferry_buffer small = { self->words.data, 8 };
	char host[16], addresses[80];

	snprintf(addresses, sizeof(addresses), "9 bytes device to host, from %p to %p", small.data,
		 (void *)host);
	FAILS(FERRY_OUT_OF_RANGE, addresses,
	      ferry_stream_copy_to_host(self->stream, host, small, 9, &why));
	CONTAINS(why.message, "the source has 8 bytes");
	FAILS(FERRY_OUT_OF_RANGE, "the destination has 8 bytes",
	      ferry_copy_to_device(self->executor, small, host, SIZE_MAX, PATIENCE, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "the source is NULL",
	      ferry_stream_copy_to_device(self->stream, small, NULL, 8, &why));
	FAILS(FERRY_INVALID_ARGUMENT, "overlap",
	      ferry_stream_copy_on_device(self->stream, small, self->words, 8, &why));
	OK(ferry_stream_copy_to_host(self->stream, NULL, (struct ferry_buffer){ 0 }, 0, &why));
	FINISH(self->stream);
}

TEST_F(on, a_blocking_copy_waits_for_no_stream)
{
	STOP_AT_GATE(self->stream);
	OK(ferry_stream_fill(self->stream, self->words, 1, 4, &why));
	EXPECT_WORDS(0);
	gate_open = true;
	FINISH(self->stream);
	EXPECT_WORDS(1);
}

static struct ferry_span began, ended;
static struct ferry_status heard;

static void note_begin(const struct ferry_span *span, void *unused)
{
	began = *span;
}

static void note_end(const struct ferry_span *span, void *unused)
{
	ended = *span;
	heard = span->status ? *span->status : (struct ferry_status){ 0 };
}

TEST_F(on, listeners_hear_what_the_caller_is_told)
{
	struct ferry_listener_options options = { sizeof(options), note_begin, note_end };
	/* Only a driver can tell that nothing is there. */
	struct ferry_buffer bad = { (void *)4096, variant->place == ON_HOST ? 4 : 8 };
	struct ferry_listener *listener;
	char host[8] = "";

	OK(ferry_trace_listen(&options, &listener, &why));
	OK(ferry_copy_to_device(self->executor, self->words, host, 8, PATIENCE, &why));
	EXPECT_STREQ("host to device", ended.name);
	EXPECT_TRUE(began.id == ended.id && ended.bytes == 8 && !ended.status);
	EXPECT_GE(ended.end_ns, began.start_ns);

	for (int direction = 0; direction < 3; direction++) {
		if (direction == 0)
			ferry_copy_to_device(self->executor, bad, host, 8, PATIENCE, &why);
		else if (direction == 1)
			ferry_copy_to_host(self->executor, host, bad, 8, PATIENCE, &why);
		else
			ferry_stream_copy_on_device(self->stream, self->words, bad, 8, &why);
		EXPECT_NE(FERRY_OK, heard.code);
		EXPECT_TRUE(heard.code == why.code && heard.native == why.native);
		EXPECT_STREQ(why.message, heard.message);
		CONTAINS(heard.message, ended.name);
		CONTAINS(heard.message, "0x1000");
		if (variant->place != ON_HOST) {
			CONTAINS(heard.message, "CUDA_ERROR_INVALID_VALUE");
			EXPECT_TRUE(heard.source == FERRY_SOURCE_CUDA && heard.native == 1);
		}
	}
	EXPECT_EQ(ferry_stream_id(self->stream), ended.stream);
	ferry_stream_wait(self->stream, PATIENCE, NULL);
	EXPECT_STREQ("wait", ended.category);
	EXPECT_EQ(variant->place == ON_HOST ? FERRY_OK : FERRY_INVALID_ARGUMENT, heard.code);
	ferry_listener_remove(listener);
}

TEST_HARNESS_MAIN
