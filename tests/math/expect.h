/* SPDX-License-Identifier: GPL-2.0-only */
/* What the tests of libferry-math share. Each test is a process, so they share variables too. */
#ifndef FERRY_TESTS_MATH_EXPECT_H
#define FERRY_TESTS_MATH_EXPECT_H

#include <ferry/ferry.h>
#include <ferry/math/math.h>
#include <string.h>

#include <kselftest_harness.h>

static struct ferry_status why;
static struct ferry_executor *executor;
static struct ferry_stream *stream;

/* Calls ferry_NAME on the stream. Its message must hold @text. */
#define EXPECT_FAILS(expected, text, name, ...)                                       \
	do {                                                                          \
		why = (struct ferry_status){ 0 };                                     \
		EXPECT_EQ(expected, ferry_##name(stream, __VA_ARGS__, &why))          \
		TH_LOG("%s", why.message);                                            \
		EXPECT_NE(NULL, strstr(why.message, text)) TH_LOG("%s", why.message); \
	} while (0)

#define EXPECT_REFUSED(...) EXPECT_FAILS(FERRY_INVALID_ARGUMENT, __VA_ARGS__)
#define EXPECT_OUT_OF_RANGE(...) EXPECT_FAILS(FERRY_OUT_OF_RANGE, __VA_ARGS__)
/* On the host, this is what arguments get that have passed every check. */
#define EXPECT_VALID(...) \
	EXPECT_FAILS(FERRY_UNIMPLEMENTED, "not implemented on the host", __VA_ARGS__)

#define ASSERT_DONE(call) ASSERT_EQ(FERRY_OK, call) TH_LOG("%s", why.message)

#define OPEN_STREAM(platform)                                                            \
	do {                                                                             \
		ASSERT_DONE(ferry_executor_open((struct ferry_device){ platform }, NULL, \
						&executor, &why));                       \
		ASSERT_DONE(ferry_stream_create(executor, NULL, &stream, &why));         \
	} while (0)

/* A fixture with a stream on the host. */
#define HOST_FIXTURE(name)                                             \
	FIXTURE(name){};                                               \
	FIXTURE_SETUP(name)                                            \
	{                                                              \
		OPEN_STREAM(FERRY_PLATFORM_HOST);                      \
	}                                                              \
	FIXTURE_TEARDOWN(name)                                         \
	{                                                              \
		EXPECT_EQ(FERRY_OK, ferry_stream_check(stream, NULL)); \
		ferry_executor_close(executor);                        \
	}

/* A buffer at an address of its own. Nothing on the host reads it. */
static inline struct ferry_buffer bytes(size_t count)
{
	static _Alignas(256) char arena[1024][256];
	static size_t used;

	return (struct ferry_buffer){ arena[used++ % 1024], count };
}

static inline struct ferry_buffer floats(size_t count)
{
	return bytes(count * sizeof(float));
}

#endif
