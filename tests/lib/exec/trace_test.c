// SPDX-License-Identifier: GPL-2.0-only
/* Trace listeners. programs_test.py reads the file that one of them writes. */
#include <ferry/trace.h>
#include <stdatomic.h>

#include "checks.h"

static atomic_int inside, heard;

static void emit(void)
{
	ferry_trace_emit(&(struct ferry_span){ sizeof(struct ferry_span), .start_ns = 1, 2 });
}

static void count_and_emit(const struct ferry_span *span, void *count)
{
	*(int *)count += span->end_ns ? 10 : 1;
	emit();
}

TEST(listeners_come_and_go_and_do_not_hear_themselves)
{
	struct ferry_listener_options options = { sizeof(options) };
	struct ferry_listener *listeners[17];
	int counts[17] = { 0 };

	FAILS(FERRY_INVALID_ARGUMENT, "function", ferry_trace_listen(&options, listeners, &why));
	options.begin = options.end = count_and_emit;
	for (int i = 0; i < 16; i++) {
		options.context = &counts[i];
		OK(ferry_trace_listen(&options, &listeners[i], &why));
	}
	FAILS(FERRY_ALREADY_EXISTS, "already", ferry_trace_listen(&options, &listeners[16], &why));
	options.context = &counts[16];
	FAILS(FERRY_RESOURCE_EXHAUSTED, "16", ferry_trace_listen(&options, &listeners[16], &why));
	emit();
	for (int i = 0; i < 16; i++) {
		EXPECT_TRUE(ferry_trace_enabled());
		ferry_listener_remove(listeners[i]);
	}
	EXPECT_FALSE(ferry_trace_enabled());
	emit();
	for (int i = 0; i < 16; i++)
		EXPECT_EQ(11, counts[i]);
	FAILS(FERRY_NOT_FOUND, "/nowhere/t", ferry_trace_to_file("/nowhere/t", listeners, &why));
}

static void linger(const struct ferry_span *span, void *unused)
{
	inside++;
	usleep(50000);
	heard++;
}

static void *emit_once(void *unused)
{
	emit();
	return NULL;
}

TEST(a_removal_waits_for_the_calls_that_are_running)
{
	struct ferry_listener_options options = { sizeof(options), .end = linger };
	struct ferry_listener *listener;
	pthread_t threads[2];

	OK(ferry_trace_listen(&options, &listener, &why));
	for (int i = 0; i < 2; i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, emit_once, NULL));
	while (inside < 2)
		usleep(100);
	ferry_listener_remove(listener);
	EXPECT_EQ(2, (int)heard);
	for (int i = 0; i < 2; i++)
		pthread_join(threads[i], NULL);
}

TEST_HARNESS_MAIN
