// SPDX-License-Identifier: GPL-2.0-only
/* Timers. Times are bounded only by what the wall clock saw, so a busy machine fails nothing. */
#include "rig.h"

#define WORK_NS (5 * NS_PER_MS)
#define QUEUING_NS (10 * NS_PER_MS)

TEST_F(on, a_timer_covers_the_work_and_no_more_than_the_wall_clock)
{
	struct ferry_timer *timer;
	uint64_t ns, again;

	OK(ferry_timer_create(self->executor, 0, &timer, &why));
	for (int round = 0; round < 2; round++) {
		uint64_t before = ferry_now();

		OK(ferry_timer_start(timer, self->stream, &why));
		OK(take_time(self->kernels, self->stream, WORK_NS, &why));
		OK(ferry_timer_stop(timer, &why));
		OK(ferry_timer_read(timer, PATIENCE, &ns, &why));
		EXPECT_GE(ns, WORK_NS * 99 / 100);
		EXPECT_LE(ns, ferry_now() - before);
		OK(ferry_timer_read(timer, 0, &again, &why));
		EXPECT_EQ(ns, again);
		EXPECT_FALSE(ferry_timer_held(timer));
	}
	ferry_timer_destroy(timer);
}

TEST_F(on, a_hold_keeps_the_queuing_out)
{
	struct ferry_timer *timer;
	uint64_t ns, before_stop;
	int tries = 0;

	OK(ferry_timer_create(self->executor, FERRY_TIMER_HOLD, &timer, &why));
	do {
		ASSERT_LT(tries++, 20);
		OK(ferry_timer_start(timer, self->stream, &why));
		usleep(QUEUING_NS / NS_PER_US);
		OK(take_time(self->kernels, self->stream, WORK_NS, &why));
		before_stop = ferry_now();
		OK(ferry_timer_stop(timer, &why));
		OK(ferry_timer_read(timer, PATIENCE, &ns, &why));
	} while (!ferry_timer_held(timer));
	EXPECT_GE(ns, WORK_NS * 99 / 100);
	EXPECT_LE(ns, ferry_now() - before_stop);
}

TEST_F(on, a_hold_gives_up_and_says_so)
{
	struct ferry_timer *timer;
	uint64_t ns;

	OK(ferry_timer_create(self->executor, FERRY_TIMER_HOLD, &timer, &why));
	OK(ferry_timer_start(timer, self->stream, &why));
	FINISH(self->stream);
	OK(ferry_timer_stop(timer, &why));
	OK(ferry_timer_read(timer, PATIENCE, &ns, &why));
	EXPECT_FALSE(ferry_timer_held(timer));
}

TEST_F(on, a_timer_can_go_while_its_hold_is_queued)
{
	struct ferry_timer *timer;

	OK(take_time(self->kernels, self->stream, QUEUING_NS, &why));
	for (int i = 0; i < 3; i++) {
		OK(ferry_timer_create(self->executor, FERRY_TIMER_HOLD, &timer, &why));
		OK(ferry_timer_start(timer, self->stream, &why));
		ADD(self->stream, 1);
		ferry_timer_destroy(timer);
	}
	FINISH(self->stream);
	EXPECT_WORDS(3);
}

TEST_F(on, no_number_is_made_up)
{
	struct ferry_timer *timer;
	uint64_t ns = 77;

	FAILS(FERRY_INVALID_ARGUMENT, "flags 0x2",
	      ferry_timer_create(self->executor, 2, &timer, &why));
	OK(ferry_timer_create(self->executor, 0, &timer, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "not been started", ferry_timer_read(timer, 0, &ns, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "not running", ferry_timer_stop(timer, &why));
	STOP_AT_GATE(self->stream);
	OK(ferry_timer_start(timer, self->stream, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "already running",
	      ferry_timer_start(timer, self->stream, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "still running", ferry_timer_read(timer, 0, &ns, &why));
	OK(ferry_timer_stop(timer, &why));
	FAILS(FERRY_DEADLINE_EXCEEDED, "reading a timer", ferry_timer_read(timer, 0, &ns, &why));
	gate_open = true;

	OK(ferry_timer_start(timer, self->stream, &why));
	fail_stream(self->stream);
	FAILS_AS_STREAM_DID(ferry_timer_stop(timer, &why));
	FAILS(FERRY_FAILED_PRECONDITION, "not been started", ferry_timer_read(timer, 0, &ns, &why));
	EXPECT_EQ(77, ns);
}

TEST_HARNESS_MAIN
