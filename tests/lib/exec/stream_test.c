// SPDX-License-Identifier: GPL-2.0-only
/* Order within and between streams, callbacks, events, and the sticky failure. */
#include "rig.h"

TEST_F(on, priority_is_cut_to_the_range)
{
	struct ferry_stream_options options = { sizeof(options), "urgent", INT32_MAX };
	struct ferry_stream *high, *low, *child;

	OK(ferry_stream_create(self->executor, &options, &high, &why));
	options.priority = INT32_MIN;
	OK(ferry_stream_create(self->executor, &options, &low, &why));
	EXPECT_EQ(0, ferry_stream_priority(low));
	EXPECT_EQ(variant->place != ON_HOST, ferry_stream_priority(high) > 0);
	EXPECT_LT(ferry_stream_priority(high), 100);
	OK(ferry_stream_borrow(high, &child, &why));
	EXPECT_EQ(ferry_stream_priority(high), ferry_stream_priority(child));
	EXPECT_NE(ferry_stream_id(high), ferry_stream_id(low));

	STOP_AT_GATE(high);
	EXPECT_STUCK(high);
	CONTAINS(why.message, "stream \"urgent\"");
	gate_open = true;
}

TEST_F(on, a_follower_waits_and_its_caller_does_not)
{
	struct ferry_stream *follower, *both[2] = { self->stream };
	bool idle;

	OK(ferry_stream_create(self->executor, NULL, &follower, &why));
	both[1] = follower;
	STOP_AT_GATE(self->stream);
	OK(ferry_stream_fill(self->stream, self->words, 10, 4, &why));
	OK(ferry_stream_follow(follower, both, 2, &why));
	ADD(follower, 1);
	EXPECT_STUCK(follower);
	OK(ferry_stream_poll(follower, &idle, &why));
	EXPECT_FALSE(idle);
	gate_open = true;
	FINISH(follower);
	OK(ferry_stream_poll(follower, &idle, &why));
	EXPECT_TRUE(idle);
	EXPECT_WORDS(11);
}

TEST_F(on, an_event_is_followed_as_it_was_recorded)
{
	struct ferry_stream *follower, *idle;
	struct ferry_event *event;
	bool reached;

	OK(ferry_stream_create(self->executor, NULL, &follower, &why));
	OK(ferry_stream_create(self->executor, NULL, &idle, &why));
	OK(ferry_event_create(self->executor, &event, &why));
	OK(ferry_event_wait(event, 0, &why));
	STOP_AT_GATE(self->stream);
	OK(ferry_stream_fill(self->stream, self->words, 20, 4, &why));
	OK(ferry_event_record(event, self->stream, &why));
	OK(ferry_event_poll(event, &reached, &why));
	EXPECT_FALSE(reached);
	FAILS(FERRY_DEADLINE_EXCEEDED, "an event", ferry_event_wait(event, NS_PER_MS, &why));

	OK(ferry_stream_follow_event(follower, event, &why));
	OK(ferry_event_record(event, idle, &why));
	OK(ferry_event_wait(event, PATIENCE, &why));
	ferry_event_destroy(event);
	ADD(follower, 2);
	EXPECT_STUCK(follower);
	gate_open = true;
	FINISH(follower);
	EXPECT_WORDS(22);
}

TEST_F(on, sub_streams_fork_join_and_are_reused)
{
	struct ferry_stream *child, *second, *again;
	struct ferry_buffer joined;

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, self->words.bytes, &joined,
			      &why));
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	OK(ferry_stream_fill(self->stream, self->words, 100, 4, &why));
	OK(ferry_stream_borrow(self->stream, &child, &why));
	OK(ferry_stream_borrow(self->stream, &second, &why));
	EXPECT_NE(child, second);
	ADD(child, 1);
	FINISH(self->stream);
	EXPECT_WORDS(101);
	STOP_AT_GATE(child);
	EXPECT_STUCK(self->stream);
	ADD(child, 100);
	OK(ferry_stream_return(child, &why));
	OK(ferry_stream_copy_on_device(self->stream, joined, self->words, joined.bytes, &why));
	gate_open = true;
	FINISH(self->stream);
	EXPECT_EQ(201, common_word(self->executor, joined));
	OK(ferry_stream_borrow(self->stream, &again, &why));
	EXPECT_EQ(child, again);
	FAILS(FERRY_INVALID_ARGUMENT, "not borrowed", ferry_stream_return(self->stream, &why));

	fail_stream(second);
	FAILS_AS_STREAM_DID(ferry_stream_wait(self->stream, PATIENCE, &why));
	FAILS_AS_STREAM_DID(ferry_stream_return(second, &why));
}

TEST_F(on, the_first_failure_sticks_and_spreads)
{
	struct ferry_stream *follower, *event_follower;
	struct ferry_event *event;
	bool reached;

	OK(ferry_stream_create(self->executor, NULL, &follower, &why));
	OK(ferry_stream_create(self->executor, NULL, &event_follower, &why));
	OK(ferry_event_create(self->executor, &event, &why));
	OK(take_time(self->kernels, self->stream, 10 * NS_PER_MS, &why));
	ADD(self->stream, 1);
	fail_stream(self->stream);
	ferry_stream_fail(self->stream, &(struct ferry_status){ FERRY_INTERNAL });

	FAILS_AS_STREAM_DID(add_to_all(self->kernels, self->stream, self->words, 5, &why));
	FAILS_AS_STREAM_DID(ferry_stream_fill(self->stream, self->words, 9, 4, &why));
	FAILS_AS_STREAM_DID(ferry_stream_call(self->stream, wait_at_gate, NULL, &why));
	FAILS_AS_STREAM_DID(ferry_stream_wait(self->stream, PATIENCE, &why));
	EXPECT_TRUE(why.source == FERRY_SOURCE_APPLICATION && why.native == 7);
	EXPECT_WORDS(1);

	FAILS_AS_STREAM_DID(ferry_stream_follow(follower, &self->stream, 1, &why));
	FAILS_AS_STREAM_DID(ferry_stream_check(follower, &why));
	FAILS_AS_STREAM_DID(ferry_event_record(event, self->stream, &why));
	FAILS_AS_STREAM_DID(ferry_event_poll(event, &reached, &why));
	FAILS_AS_STREAM_DID(ferry_stream_follow_event(event_follower, event, &why));
	FAILS_AS_STREAM_DID(ferry_stream_check(event_follower, &why));
}

static enum ferry_code double_word(const struct ferry_status *failure, void *word,
				   struct ferry_status *cause)
{
	*(uint32_t *)word *= 2;
	return FERRY_OK;
}

TEST_F(on, host_calls_run_in_stream_order)
{
	struct ferry_buffer word;

	OK(ferry_buffer_alloc(self->executor, FERRY_SPACE_PINNED, 4, &word, &why));
	*(uint32_t *)word.data = 0;
	for (int i = 0; i < 20; i++) {
		OK(ferry_stream_call(self->stream, double_word, word.data, &why));
		OK(add_to_all(self->kernels, self->stream, word, 1, &why));
	}
	FINISH(self->stream);
	EXPECT_EQ((1 << 20) - 1, *(uint32_t *)word.data);
	FAILS(FERRY_INVALID_ARGUMENT, "NULL", ferry_stream_call(self->stream, NULL, NULL, &why));
}

static enum ferry_code fail_call(const struct ferry_status *failure, void *unused,
				 struct ferry_status *cause)
{
	snprintf(cause->message, sizeof(cause->message), "the first failure");
	return FERRY_DATA_LOSS;
}

static void note_failure(const struct ferry_status *failure, void *code)
{
	*(enum ferry_code *)code = failure ? failure->code : FERRY_OK;
}

static enum ferry_code note_failure_in_call(const struct ferry_status *failure, void *code,
					    struct ferry_status *cause)
{
	note_failure(failure, code);
	return FERRY_OK;
}

TEST_F(on, a_failed_call_fails_the_stream_and_later_callbacks_know)
{
	enum ferry_code call_saw = FERRY_OK, task_saw = FERRY_OK;

	STOP_AT_GATE(self->stream);
	OK(ferry_stream_call(self->stream, fail_call, NULL, &why));
	OK(ferry_stream_call(self->stream, note_failure_in_call, &call_saw, &why));
	OK(ferry_stream_notify(self->stream, note_failure, &task_saw, &why));
	gate_open = true;
	FAILS_AS_STREAM_DID(ferry_stream_wait(self->stream, PATIENCE, &why));
	CONTAINS(why.message, "a host call on stream");
	EXPECT_EQ(FERRY_DATA_LOSS, call_saw);
	ferry_stream_destroy(self->stream);
	EXPECT_EQ(FERRY_DATA_LOSS, task_saw);
}

struct reading {
	FIXTURE_DATA(on) * rig;
	int64_t word;
};

static void read_at_gate(const struct ferry_status *failure, void *context)
{
	struct reading *reading = context;

	wait_at_gate(NULL, NULL, NULL);
	reading->word = common_word(reading->rig->executor, reading->rig->words);
}

TEST_F(on, a_task_holds_nothing_up_and_may_use_the_device)
{
	struct reading reading = { self };

	ADD(self->stream, 1);
	OK(ferry_stream_notify(self->stream, read_at_gate, &reading, &why));
	ADD(self->stream, 1);
	FINISH(self->stream);
	FAILS(FERRY_DEADLINE_EXCEEDED, "all streams", ferry_executor_wait(self->executor, 0, &why));
	gate_open = true;
	OK(ferry_executor_wait(self->executor, PATIENCE, &why));
	EXPECT_EQ(2, reading.word);
}

static atomic_int tasks_run;

static void count_task(const struct ferry_status *failure, void *unused)
{
	tasks_run += !failure;
}

static void *queue_many(void *context)
{
	FIXTURE_DATA(on) *rig = context;

	for (int i = 0; i < 100; i++)
		if (add_to_all(rig->kernels, rig->stream, rig->words, 1, NULL) ||
		    ferry_stream_notify(rig->stream, count_task, NULL, NULL))
			break;
	return NULL;
}

TEST_F(on, threads_share_a_stream)
{
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, queue_many, self));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	ferry_stream_destroy(self->stream);
	EXPECT_EQ(400, (int)tasks_run);
	EXPECT_WORDS(400);
}

TEST_F(on, a_stuck_stream_does_not_hang_its_destroyer)
{
	struct ferry_executor_options options = { sizeof(options),
						  .stall_timeout_ns = 200 * NS_PER_MS };
	struct ferry_executor *executor;
	struct ferry_stream *stream;

	OK(ferry_executor_open(self->device, &options, &executor, &why));
	OK(ferry_stream_create(executor, NULL, &stream, &why));
	STOP_AT_GATE(stream);
	ferry_stream_destroy(stream);
	ferry_executor_close(executor);
	gate_open = true;
	OK(ferry_executor_wait(executor, PATIENCE, &why));
	ferry_executor_close(executor);
}

TEST_HARNESS_MAIN
