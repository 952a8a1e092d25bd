// SPDX-License-Identifier: GPL-2.0-only
/* A kernel writes where it may not. Everything that waits must be told, and nothing may hang. */
#define RIG_WITHOUT_HOST
#include <cuda.h>

#include "exec/rig.h"

enum waiter {
	CALL,
	TASK,
	STREAM,
	FOLLOWER,
	EVENT,
	TIMER,
	EXECUTOR,
	WAITERS
};

static struct ferry_status told[WAITERS];
static atomic_int callbacks;
static struct ferry_stream *faulty, *follower;
static struct ferry_event *event;
static struct ferry_timer *timer;

static void task(const struct ferry_status *failure, void *waiter)
{
	callbacks++;
	if (failure)
		told[(uintptr_t)waiter] = *failure;
}

static enum ferry_code call(const struct ferry_status *failure, void *waiter,
			    struct ferry_status *cause)
{
	task(failure, waiter);
	return FERRY_OK;
}

static void *wait_as(void *waiter)
{
	struct ferry_status *status = &told[(uintptr_t)waiter];
	uint64_t ns;

	if (waiter == (void *)EVENT)
		ferry_event_wait(event, FERRY_FOREVER, status);
	else if (waiter == (void *)TIMER)
		ferry_timer_read(timer, FERRY_FOREVER, &ns, status);
	else if (waiter == (void *)EXECUTOR)
		ferry_executor_wait(ferry_stream_executor(faulty), FERRY_FOREVER, status);
	else
		ferry_stream_wait(waiter == (void *)STREAM ? faulty : follower, FERRY_FOREVER,
				  status);
	return NULL;
}

TEST_F(on, every_waiter_gets_the_error)
{
	pthread_t threads[WAITERS];
	struct ferry_buffer buffer;

	faulty = self->stream;
	OK(ferry_stream_create(self->executor, NULL, &follower, &why));
	OK(ferry_event_create(self->executor, &event, &why));
	OK(ferry_timer_create(self->executor, 0, &timer, &why));
	STOP_AT_GATE(faulty);
	OK(ferry_timer_start(timer, faulty, &why));
	OK(add_to_all(self->kernels, faulty, (struct ferry_buffer){ (void *)4096, 4 }, 1, &why));
	OK(ferry_timer_stop(timer, &why));
	OK(ferry_event_record(event, faulty, &why));
	OK(ferry_stream_follow(follower, &faulty, 1, &why));
	OK(ferry_stream_call(faulty, call, (void *)CALL, &why));
	OK(ferry_stream_notify(follower, task, (void *)TASK, &why));
	for (uintptr_t waiter = STREAM; waiter < WAITERS; waiter++)
		ASSERT_EQ(0, pthread_create(&threads[waiter], NULL, wait_as, (void *)waiter));
	gate_open = true;
	for (int waiter = STREAM; waiter < WAITERS; waiter++)
		pthread_join(threads[waiter], NULL);

	EXPECT_EQ(2, (int)callbacks);
	/* compute-sanitizer stops the kernel itself, with the second of these. */
	EXPECT_TRUE(told[STREAM].native == CUDA_ERROR_ILLEGAL_ADDRESS ||
		    told[STREAM].native == CUDA_ERROR_LAUNCH_FAILED);
	for (int waiter = 0; waiter < WAITERS; waiter++) {
		EXPECT_EQ(FERRY_ABORTED, told[waiter].code) TH_LOG("waiter %d", waiter);
		EXPECT_EQ(FERRY_SOURCE_CUDA, told[waiter].source);
		EXPECT_EQ(told[STREAM].native, told[waiter].native);
	}
	FAILS(FERRY_ABORTED, "cannot use the GPU again",
	      ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, MIB, &buffer, &why));
	FAILS(FERRY_ABORTED, "filling 4000 bytes",
	      ferry_fill(self->executor, self->words, 0, 1, PATIENCE, &why));
}

TEST_HARNESS_MAIN
