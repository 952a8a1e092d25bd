// SPDX-License-Identifier: MIT
/*
 * Timers: two timed events, and optionally a hold in front of the first. A hold that is still
 * queued reads its word after the timer has gone, so words go back to the executor and not to the
 * driver, and their turns only ever rise.
 */
#include <stdlib.h>

#include "base/clock.h"
#include "exec/stream.h"

#define HOLD_LIMIT_NS (100 * NS_PER_MS)

struct hold {
	struct ferry_list link;
	struct ferry_hold *word;
	uint32_t turn;
};

struct ferry_timer {
	struct ferry_object object;
	void *start, *stop;
	struct hold *hold;
	struct ferry_stream *running_on;
	bool stopped;
};

static enum ferry_code take_hold(struct ferry_executor *executor, struct hold **hold,
				 struct ferry_status *why)
{
	enum ferry_code code;
	struct hold *made;
	void *word;

	pthread_mutex_lock(&executor->lock);
	*hold = ferry_list_pop(&executor->idle_holds, struct hold, link);
	pthread_mutex_unlock(&executor->lock);
	if (*hold)
		return FERRY_OK;
	made = calloc(1, sizeof(*made));
	if (!made)
		return ferry_fail_no_memory(why, "a timer's hold");
	code = executor->ops.memory->alloc(executor, FERRY_SPACE_PINNED, sizeof(*made->word), &word,
					   why);
	if (code) {
		free(made);
		return code;
	}
	made->word = word;
	made->word->released = 0;
	made->word->expired = 0;
	*hold = made;
	return FERRY_OK;
}

void ferry_holds_release(struct ferry_executor *executor)
{
	struct hold *hold;

	while ((hold = ferry_list_pop(&executor->idle_holds, struct hold, link))) {
		executor->ops.memory->free(executor, FERRY_BUFFER_PINNED, hold->word);
		free(hold);
	}
}

static void let_go(struct ferry_timer *timer)
{
	if (timer->hold)
		timer->hold->word->released = timer->hold->turn;
	timer->running_on = NULL;
}

static void release(struct ferry_object *object)
{
	struct ferry_timer *timer = (struct ferry_timer *)object;
	struct ferry_executor *executor = object->executor;

	ferry_object_disown(object);
	let_go(timer);
	if (timer->hold) {
		pthread_mutex_lock(&executor->lock);
		ferry_list_append(&executor->idle_holds, &timer->hold->link);
		pthread_mutex_unlock(&executor->lock);
	}
	if (timer->start)
		executor->ops.stream->event_destroy(executor, timer->start);
	if (timer->stop)
		executor->ops.stream->event_destroy(executor, timer->stop);
	free(timer);
}

static const struct ferry_object_type timer_type = { "timer", release };

enum ferry_code ferry_timer_create(struct ferry_executor *executor, uint32_t flags,
				   struct ferry_timer **timer, struct ferry_status *why)
{
	struct ferry_timer *made;
	enum ferry_code code;

	if (flags & ~FERRY_TIMER_HOLD)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the timer's flags %#x are unknown",
				  flags);
	made = calloc(1, sizeof(*made));
	if (!made)
		return ferry_fail_no_memory(why, "a timer");
	ferry_object_adopt(&made->object, executor, &timer_type);
	code = executor->ops.stream->event_create(executor, true, &made->start, why);
	if (!code)
		code = executor->ops.stream->event_create(executor, true, &made->stop, why);
	if (!code && flags)
		code = take_hold(executor, &made->hold, why);
	if (code)
		release(&made->object);
	else
		*timer = made;
	return ferry_while(code, why, "creating a timer on %s", executor->name);
}

void ferry_timer_destroy(struct ferry_timer *timer)
{
	if (timer)
		release(&timer->object);
}

enum ferry_code ferry_timer_start(struct ferry_timer *timer, struct ferry_stream *stream,
				  struct ferry_status *why)
{
	const struct ferry_stream_ops *ops = ferry_owner(stream)->ops.stream;
	enum ferry_code code;

	if (timer->running_on)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the timer is already running");
	timer->stopped = false;
	code = ferry_check_device(timer->object.executor, ferry_owner(stream), "timer", why);
	if (!code)
		code = ferry_stream_live(stream, "a timer", why);
	if (code)
		return code;
	if (timer->hold)
		code = ops->hold(stream, timer->hold->word, ++timer->hold->turn, HOLD_LIMIT_NS,
				 why);
	if (!code)
		code = ops->record(stream, timer->start, why);
	if (code)
		let_go(timer);
	else
		timer->running_on = stream;
	return ferry_while(code, why, "starting a timer on %s", stream->name);
}

enum ferry_code ferry_timer_stop(struct ferry_timer *timer, struct ferry_status *why)
{
	struct ferry_stream *stream = timer->running_on;
	enum ferry_code code;

	if (!stream)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the timer is not running");
	code = ferry_stream_live(stream, "a timer", why);
	if (!code)
		code = ferry_while(
			ferry_owner(stream)->ops.stream->record(stream, timer->stop, why), why,
			"stopping a timer on %s", stream->name);
	let_go(timer);
	timer->stopped = !code;
	return code;
}

enum ferry_code ferry_timer_read(struct ferry_timer *timer, uint64_t timeout_ns,
				 uint64_t *elapsed_ns, struct ferry_status *why)
{
	struct ferry_executor *executor = timer->object.executor;
	enum ferry_code code;

	if (!timer->stopped)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the timer %s",
				  timer->running_on ? "is still running" :
						      "has not been started and stopped");
	code = ferry_await_event(executor, timer->stop, timeout_ns, why);
	if (!code)
		code = executor->ops.stream->elapsed(executor, timer->start, timer->stop,
						     elapsed_ns, why);
	return ferry_while(code, why, "reading a timer on %s", executor->name);
}

bool ferry_timer_held(const struct ferry_timer *timer)
{
	return timer->stopped && timer->hold && timer->hold->word->expired != timer->hold->turn;
}
