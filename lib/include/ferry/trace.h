/* SPDX-License-Identifier: MIT */
/*
 * Spans of time, and listeners that are told of them. With no listener, tracing costs one load.
 * FERRY_TRACE=FILE starts ferry_trace_to_file(). Every call is thread-safe.
 */
#ifndef FERRY_TRACE_H
#define FERRY_TRACE_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

/**
 * struct ferry_span - Something that took time. Listeners must copy what they keep.
 * @size: The size of this struct.
 * @category: Such as "copy", "launch" or "wait".
 * @name: Such as "host to device", or a kernel's name.
 * @detail: Free text, or NULL.
 * @track: NULL if the calling thread did the work; else the timeline's name, such as "stream 7".
 * @device: Where the work ran.
 * @stream: The ferry_stream_id() it was queued on, or 0.
 * @bytes: How much it moved, or 0.
 * @id: Set by Ferry. The same at the begin and the end, and unique in the process.
 * @start_ns: On the clock of ferry_trace_now().
 * @end_ns: Likewise; 0 at the begin.
 * @status: At the end, the status that the caller got, or NULL for success.
 */
struct ferry_span {
	size_t size;
	const char *category;
	const char *name;
	const char *detail;
	const char *track;
	struct ferry_device device;
	uint64_t stream;
	uint64_t bytes;
	uint64_t id;
	uint64_t start_ns;
	uint64_t end_ns;
	const struct ferry_status *status;
};

/**
 * struct ferry_listener_options - What to call. Both run on the traced thread, under no lock.
 * @size: The size of this struct.
 * @begin: Called when a span begins. May be NULL.
 * @end: Called when it ends. A listener added in between gets only this.
 * @context: Passed to both.
 */
struct ferry_listener_options {
	size_t size;
	void (*begin)(const struct ferry_span *span, void *context);
	void (*end)(const struct ferry_span *span, void *context);
	void *context;
};

struct ferry_listener;

/**
 * ferry_trace_listen() - Add a listener for the whole process.
 * @options: What to call. What a listener itself does is not traced.
 * @listener: Receives it. Release it with ferry_listener_remove().
 * @why: The cause of a failure.
 *
 * Return: FERRY_ALREADY_EXISTS for the same functions and context again, FERRY_RESOURCE_EXHAUSTED
 * past 16 listeners.
 */
FERRY_API enum ferry_code ferry_trace_listen(const struct ferry_listener_options *options,
					     struct ferry_listener **listener,
					     struct ferry_status *why);

/**
 * ferry_trace_to_file() - Add a listener that writes JSON which Perfetto opens.
 * @path: The file. Processes that write it at the same time share it; otherwise it is replaced.
 * @listener: Receives it. The file is finished by ferry_listener_remove(), or at exit.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_trace_to_file(const char *path, struct ferry_listener **listener,
					      struct ferry_status *why);

/**
 * ferry_listener_remove() - Remove a listener, and wait for its calls on other threads to return.
 * @listener: May be NULL. A listener must not remove itself.
 */
FERRY_API void ferry_listener_remove(struct ferry_listener *listener);

/** ferry_trace_enabled() - Whether anything listens, and so whether a span is worth filling. */
FERRY_API bool ferry_trace_enabled(void);

/** ferry_trace_now() - The time on the traces' clock, which is CLOCK_MONOTONIC, in nanoseconds. */
FERRY_API uint64_t ferry_trace_now(void);

/**
 * ferry_trace_begin() - Begin a span now.
 * @span: Filled by the caller up to @bytes. Its id and start are set.
 */
FERRY_API void ferry_trace_begin(struct ferry_span *span);

/**
 * ferry_trace_end() - End a span now.
 * @span: As given to ferry_trace_begin().
 * @status: The failure, or NULL.
 */
FERRY_API void ferry_trace_end(struct ferry_span *span, const struct ferry_status *status);

/**
 * ferry_trace_emit() - Report a span that was timed elsewhere, such as on the GPU.
 * @span: Filled by the caller, with both times. Listeners get its begin and then its end.
 */
FERRY_API void ferry_trace_emit(const struct ferry_span *span);

FERRY_END_DECLS

#endif
