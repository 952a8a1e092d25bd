/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The fixture `on`: an executor, a stream and the test kernels, on the host, the stand-in and a real
 * GPU in turn. On the stand-in, closing the executor must leave nothing in the driver. Define
 * RIG_WITHOUT_HOST or RIG_WITHOUT_GPU first to leave those out.
 */
#ifndef TESTS_EXEC_RIG_H
#define TESTS_EXEC_RIG_H

#include <ferry/event.h>
#include <ferry/graph.h>
#include <stdatomic.h>

#include "checks.h"
#include "support/exec/twins.h"

#define WORDS 1000

enum place {
	ON_HOST,
	ON_STANDIN,
	ON_GPU
};

FIXTURE(on)
{
	const struct cuda_standin *standin;
	struct ferry_device device;
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	struct ferry_program *kernels;
	struct ferry_buffer words; /* WORDS of them, all 0 */
};

FIXTURE_VARIANT(on)
{
	enum place place;
};

/* clang-format off */
#ifndef RIG_WITHOUT_HOST
FIXTURE_VARIANT_ADD(on, host) { ON_HOST };
#endif
#if FERRY_WITH_CUDA
FIXTURE_VARIANT_ADD(on, standin) { ON_STANDIN };
#ifndef RIG_WITHOUT_GPU
FIXTURE_VARIANT_ADD(on, gpu) { ON_GPU };
#endif
#endif
/* clang-format on */

FIXTURE_SETUP(on)
{
	struct ferry_kernel *kernel;
	int32_t gpus;

	self->device.platform =
		variant->place == ON_HOST ? FERRY_PLATFORM_HOST : FERRY_PLATFORM_CUDA;
	if (variant->place == ON_STANDIN) {
		self->standin = standin_with_twins();
		ASSERT_NE(NULL, self->standin);
	}
	if (variant->place == ON_GPU && ferry_device_count(FERRY_PLATFORM_CUDA, &gpus, &why))
		SKIP(return, "needs gpu: %.*s", (int)strcspn(why.message, ";\n"), why.message);
	OK(ferry_executor_open(self->device, NULL, &self->executor, &why));
	OK(ferry_stream_create(self->executor, NULL, &self->stream, &why));
	OK(load_kernels(self->executor, &self->kernels, &why));
	/* CUDA loads a kernel when it is first asked for, and waits for the GPU to do so. */
	OK(ferry_program_kernel(self->kernels, "add_to_all", &kernel, &why));
	OK(ferry_program_kernel(self->kernels, "take_time", &kernel, &why));
	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, WORDS * sizeof(uint32_t),
			      &self->words, &why));
	OK(ferry_fill(self->executor, self->words, 0, 1, PATIENCE, &why));
}

FIXTURE_TEARDOWN(on)
{
	/* After a failed assertion, a stream may be stuck. */
	if (!__test_passed(_metadata))
		return;
	ferry_executor_close(self->executor);
	if (self->standin)
		EXPECT_EQ(0, self->standin->live());
}

/* The value that every word of a buffer has, or -1. */
static inline int64_t common_word(struct ferry_executor *executor, struct ferry_buffer buffer)
{
	uint32_t *words = malloc(buffer.bytes);
	int64_t common = -1;

	if (!ferry_copy_to_host(executor, words, buffer, buffer.bytes, PATIENCE, &why) &&
	    !memcmp(words, words + 1, buffer.bytes - sizeof(*words)))
		common = *words;
	free(words);
	return common;
}

#define EXPECT_WORDS(value) EXPECT_EQ(value, common_word(self->executor, self->words))
#define ADD(stream, amount) OK(add_to_all(self->kernels, stream, self->words, amount, &why))
#define FINISH(stream) OK(ferry_stream_wait(stream, PATIENCE, &why))

/* A gate stops a stream until it is opened. */
static atomic_bool gate_open;

static inline enum ferry_code wait_at_gate(const struct ferry_status *failure, void *unused,
					   struct ferry_status *cause)
{
	uint64_t deadline = ferry_deadline(PATIENCE / 4);

	while (!gate_open && ferry_time_left(deadline))
		usleep(100);
	return gate_open ? FERRY_OK : FERRY_DEADLINE_EXCEEDED;
}

#define STOP_AT_GATE(stream) OK(ferry_stream_call(stream, wait_at_gate, NULL, &why))

#define EXPECT_STUCK(stream)                           \
	FAILS(FERRY_DEADLINE_EXCEEDED, "not finished", \
	      ferry_stream_wait(stream, 20 * NS_PER_MS, &why))

static inline void fail_stream(struct ferry_stream *stream)
{
	ferry_stream_fail(stream, &(struct ferry_status){ FERRY_DATA_LOSS, FERRY_SOURCE_APPLICATION,
							  7, "the first failure" });
}

#define FAILS_AS_STREAM_DID(call) FAILS(FERRY_DATA_LOSS, "the first failure", call)

#endif
