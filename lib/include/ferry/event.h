/* SPDX-License-Identifier: MIT */
/*
 * Events mark a point in a stream, and timers measure between two. Any number of threads may poll
 * or wait for an event, but not while it is being recorded. One thread uses a timer at a time.
 */
#ifndef FERRY_EVENT_H
#define FERRY_EVENT_H

#include <ferry/stream.h>

FERRY_BEGIN_DECLS

struct ferry_event;
struct ferry_timer;

/**
 * ferry_event_create() - Make an event. Until it is recorded it counts as reached.
 * @executor: Its owner.
 * @event: Receives it. Release it with ferry_event_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_event_create(struct ferry_executor *executor,
					     struct ferry_event **event, struct ferry_status *why);

/**
 * ferry_event_destroy() - Release an event, reached or not. Streams that follow it still do.
 * @event: May be NULL.
 */
FERRY_API void ferry_event_destroy(struct ferry_event *event);

/**
 * ferry_event_native() - An event's CUevent; NULL on the host platform.
 * @event: An event.
 */
FERRY_API void *ferry_event_native(const struct ferry_event *event);

/**
 * ferry_event_record() - Move an event behind what a stream has queued so far.
 * @event: An event.
 * @stream: A stream on the same device.
 * @why: The cause of a failure, which does not fail the stream. The event keeps it for its waiters.
 */
FERRY_API enum ferry_code ferry_event_record(struct ferry_event *event, struct ferry_stream *stream,
					     struct ferry_status *why);

/**
 * ferry_event_poll() - Ask, without blocking, whether an event has been reached.
 * @event: An event.
 * @reached: Receives the answer.
 * @why: Why it never will be, such as a kernel's fault.
 */
FERRY_API enum ferry_code ferry_event_poll(struct ferry_event *event, bool *reached,
					   struct ferry_status *why);

/**
 * ferry_event_wait() - Block until an event has been reached.
 * @event: An event.
 * @timeout_ns: How long to wait.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_event_wait(struct ferry_event *event, uint64_t timeout_ns,
					   struct ferry_status *why);

/**
 * ferry_stream_follow_event() - Make later work wait for an event, as it is recorded now.
 * @stream: The stream that waits. The caller does not.
 * @event: An event of the same platform.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_follow_event(struct ferry_stream *stream,
						    struct ferry_event *event,
						    struct ferry_status *why);

/* Hold the stream from start to stop, so that the time to queue the work is not measured. */
#define FERRY_TIMER_HOLD 0x1u

/**
 * ferry_timer_create() - Make a timer, which can be started any number of times.
 * @executor: Its owner.
 * @flags: FERRY_TIMER_HOLD or 0. A hold gives up after 100 ms, so that it cannot deadlock.
 * @timer: Receives it. Release it with ferry_timer_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_timer_create(struct ferry_executor *executor, uint32_t flags,
					     struct ferry_timer **timer, struct ferry_status *why);

/**
 * ferry_timer_destroy() - Release a timer, and the stream if it is held.
 * @timer: May be NULL.
 */
FERRY_API void ferry_timer_destroy(struct ferry_timer *timer);

/**
 * ferry_timer_start() - Start timing behind what a stream has queued so far.
 * @timer: A timer that is not running.
 * @stream: A stream on the same device, which must last until the stop.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_timer_start(struct ferry_timer *timer, struct ferry_stream *stream,
					    struct ferry_status *why);

/**
 * ferry_timer_stop() - Stop timing behind what has been queued since. It does not block.
 * @timer: A running timer. It is stopped, and the stream let go, even on failure.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_timer_stop(struct ferry_timer *timer, struct ferry_status *why);

/**
 * ferry_timer_read() - Wait for the stop, and give the time since the start.
 * @timer: A stopped timer.
 * @timeout_ns: How long to wait.
 * @elapsed_ns: Receives the time. CUDA reports it to 24 significant bits.
 * @why: The cause of a failure.
 *
 * Return: FERRY_FAILED_PRECONDITION unless the timer was started and stopped with success.
 */
FERRY_API enum ferry_code ferry_timer_read(struct ferry_timer *timer, uint64_t timeout_ns,
					   uint64_t *elapsed_ns, struct ferry_status *why);

/**
 * ferry_timer_held() - Whether the time just read is free of the time to queue the work.
 * @timer: A timer that has been read.
 *
 * Return: false if it has no hold, or the hold gave up before the stop.
 */
FERRY_API bool ferry_timer_held(const struct ferry_timer *timer);

FERRY_END_DECLS

#endif
