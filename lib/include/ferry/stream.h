/* SPDX-License-Identifier: MIT */
/*
 * A stream runs what is queued on it in order. Several threads may queue on one stream, except
 * while it is being captured or destroyed.
 *
 * A stream fails when the driver refuses or fails its work, when one of its host calls fails, or
 * when it is made to follow a failed stream. From then on every call on it queues nothing and
 * returns that first failure. An argument that Ferry refuses leaves the stream as it was.
 */
#ifndef FERRY_STREAM_H
#define FERRY_STREAM_H

#include <ferry/buffer.h>

FERRY_BEGIN_DECLS

struct ferry_stream;

/**
 * struct ferry_stream_options - What kind of stream. Zero means the default.
 * @size: The size of this struct.
 * @name: For messages. It is copied, up to 47 bytes.
 * @priority: Higher runs sooner. It is cut to the device's range, whose lowest is 0.
 * @flags: None yet.
 */
struct ferry_stream_options {
	size_t size;
	const char *name;
	int32_t priority;
	uint32_t flags;
};

/**
 * ferry_stream_create() - Make a stream. It does not synchronise with CUDA's default stream.
 * @executor: Its owner.
 * @options: May be NULL.
 * @stream: Receives it. Release it with ferry_stream_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_create(struct ferry_executor *executor,
					      const struct ferry_stream_options *options,
					      struct ferry_stream **stream,
					      struct ferry_status *why);

/**
 * ferry_stream_adopt() - Queue on a CUstream or cudaStream_t that the caller keeps.
 * @executor: An executor on the stream's GPU.
 * @native: The stream, which must outlive the result. NULL is CUDA's default stream.
 * @stream: Receives it. Release it with ferry_stream_destroy(), which leaves @native.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT if @native belongs to another context.
 */
FERRY_API enum ferry_code ferry_stream_adopt(struct ferry_executor *executor, void *native,
					     struct ferry_stream **stream,
					     struct ferry_status *why);

/**
 * ferry_stream_destroy() - Wait for a stream's work, then release it, its sub-streams and scratch.
 * @stream: May be NULL. An adopted stream is waited for only if it has callbacks or resources.
 *          A sub-stream is given back instead.
 */
FERRY_API void ferry_stream_destroy(struct ferry_stream *stream);

/**
 * ferry_stream_native() - A stream's CUstream; NULL on the host platform.
 * @stream: A stream.
 */
FERRY_API void *ferry_stream_native(const struct ferry_stream *stream);

/**
 * ferry_stream_executor() - A stream's owner.
 * @stream: A stream.
 */
FERRY_API struct ferry_executor *ferry_stream_executor(const struct ferry_stream *stream);

/**
 * ferry_stream_id() - A number, never 0, that no other stream of this process has had.
 * @stream: A stream.
 */
FERRY_API uint64_t ferry_stream_id(const struct ferry_stream *stream);

/**
 * ferry_stream_priority() - A stream's priority, after it was cut to the device's range.
 * @stream: A stream.
 */
FERRY_API int32_t ferry_stream_priority(const struct ferry_stream *stream);

/**
 * ferry_stream_check() - Give a stream's failure, if one is known, without asking the device.
 * @stream: A stream.
 * @why: Its first failure.
 */
FERRY_API enum ferry_code ferry_stream_check(struct ferry_stream *stream, struct ferry_status *why);

/**
 * ferry_stream_fail() - Fail a stream, as a library does whose call on the native stream failed.
 * @stream: If it has already failed, it keeps that failure.
 * @cause: The failure.
 */
FERRY_API void ferry_stream_fail(struct ferry_stream *stream, const struct ferry_status *cause);

/**
 * ferry_stream_poll() - Ask, without blocking, whether all that is queued has run.
 * @stream: A stream.
 * @idle: Receives the answer.
 * @why: The stream's failure.
 */
FERRY_API enum ferry_code ferry_stream_poll(struct ferry_stream *stream, bool *idle,
					    struct ferry_status *why);

/**
 * ferry_stream_wait() - Block until a stream and its borrowed sub-streams have run their work.
 * @stream: A failed stream is drained too, so that its buffers may be freed afterwards.
 * @timeout_ns: How long to wait. Running out does not fail the stream.
 * @why: The failure of the stream or of a sub-stream.
 */
FERRY_API enum ferry_code ferry_stream_wait(struct ferry_stream *stream, uint64_t timeout_ns,
					    struct ferry_status *why);

/**
 * ferry_stream_follow() - Make later work wait for what other streams have queued so far.
 * @stream: The stream that waits. The caller does not.
 * @others: Streams of the same platform. @stream itself may be among them.
 * @count: The length of @others.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_follow(struct ferry_stream *stream,
					      struct ferry_stream *const *others, size_t count,
					      struct ferry_status *why);

/**
 * ferry_stream_borrow() - Take a sub-stream, which starts behind what its parent has queued.
 * @stream: The parent, which keeps idle sub-streams for reuse.
 * @child: Receives it. Give it back with ferry_stream_return().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_borrow(struct ferry_stream *stream,
					      struct ferry_stream **child,
					      struct ferry_status *why);

/**
 * ferry_stream_return() - Give a sub-stream back. Its parent's later work waits for it.
 * @child: It is given back even on failure.
 * @why: The failure of either. A failed sub-stream fails its parent.
 */
FERRY_API enum ferry_code ferry_stream_return(struct ferry_stream *child, struct ferry_status *why);

/**
 * ferry_stream_copy_to_device() - Queue a copy from the host.
 * @stream: Where.
 * @to: The destination.
 * @from: It must stay until the copy has run. Pinned memory is read in stream order. Pageable
 *        memory must hold its bytes now, and the call may block until the copy has run.
 * @bytes: How much.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_stream_copy_to_device(struct ferry_stream *stream,
						      struct ferry_buffer to, const void *from,
						      size_t bytes, struct ferry_status *why);

/**
 * ferry_stream_copy_to_host() - Queue a copy to the host.
 * @stream: Where.
 * @to: The destination. If it is pageable, the call may block until the copy has run.
 * @from: The source.
 * @bytes: How much.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_stream_copy_to_host(struct ferry_stream *stream, void *to,
						    struct ferry_buffer from, size_t bytes,
						    struct ferry_status *why);

/**
 * ferry_stream_copy_on_device() - Queue a copy between buffers that do not overlap.
 * @stream: Where.
 * @to: The destination.
 * @from: The source.
 * @bytes: How much.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_stream_copy_on_device(struct ferry_stream *stream,
						      struct ferry_buffer to,
						      struct ferry_buffer from, size_t bytes,
						      struct ferry_status *why);

/**
 * ferry_stream_fill() - Queue a fill of a whole buffer.
 * @stream: Where.
 * @buffer: Its address and length are multiples of @width.
 * @pattern: The value, which must fit in @width bytes.
 * @width: 1, 2 or 4.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_fill(struct ferry_stream *stream, struct ferry_buffer buffer,
					    uint32_t pattern, size_t width,
					    struct ferry_status *why);

/**
 * ferry_stream_alloc() - Take device memory from the executor's pool, for work queued after this.
 * @stream: Where. Running out of memory does not fail it.
 * @bytes: How much. 0 gives an empty view.
 * @buffer: Receives it. Release it with ferry_stream_free() or ferry_buffer_free().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_alloc(struct ferry_stream *stream, size_t bytes,
					     struct ferry_buffer *buffer, struct ferry_status *why);

/**
 * ferry_stream_free() - Give memory back to the pool once the work queued so far has run.
 * @stream: Any stream of the same executor, even a failed one.
 * @buffer: From ferry_stream_alloc(). An empty one is ignored.
 * @why: The cause of a failure.
 *
 * Return: FERRY_INVALID_ARGUMENT for a view, a buffer that is free, or one of another kind.
 */
FERRY_API enum ferry_code ferry_stream_free(struct ferry_stream *stream, struct ferry_buffer buffer,
					    struct ferry_status *why);

/**
 * ferry_stream_call() - Queue a host function. Later work waits for it.
 * @stream: Where.
 * @function: Called exactly once if this succeeds, even after a kernel fault. @failure is the
 *            stream's, or NULL. To fail the stream it returns a code, and may describe it in @why.
 *            It must make no call that reaches a GPU or waits for a stream.
 * @context: Passed to it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_call(
	struct ferry_stream *stream,
	enum ferry_code (*function)(const struct ferry_status *failure, void *context,
				    struct ferry_status *why),
	void *context, struct ferry_status *why);

/**
 * ferry_stream_notify() - Run a task once the work queued so far has run. Later work does not wait.
 * @stream: Where.
 * @task: Called exactly once if this succeeds, on the executor's own thread, in the stream's order.
 *        @failure is the stream's, or NULL. It may queue work, but must not destroy a stream, wait
 *        for the executor or close it.
 * @context: Passed to it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_notify(struct ferry_stream *stream,
					      void (*task)(const struct ferry_status *failure,
							   void *context),
					      void *context, struct ferry_status *why);

/**
 * ferry_stream_resource() - A stream's resource of a type, created on first use.
 * @stream: The owner.
 * @type: Which resource.
 * @resource: Receives it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_stream_resource(struct ferry_stream *stream,
						const struct ferry_resource_type *type,
						void **resource, struct ferry_status *why);

/* Working memory for calls on one stream, under a limit. One thread uses it at a time. */
struct ferry_scratch;

/**
 * ferry_scratch_create() - Make a source of scratch memory, which comes from the pool.
 * @stream: Where the memory is used.
 * @limit_bytes: The most that it hands out at once. 0 means 4 GiB.
 * @scratch: Receives it. Release it with ferry_scratch_destroy(), or leave it to the stream.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_scratch_create(struct ferry_stream *stream, size_t limit_bytes,
					       struct ferry_scratch **scratch,
					       struct ferry_status *why);

/**
 * ferry_scratch_take() - Take memory for work queued from now until the next release.
 * @scratch: The source.
 * @bytes: How much.
 * @buffer: Receives a view.
 * @why: The cause of a failure.
 *
 * Return: FERRY_RESOURCE_EXHAUSTED past the limit or the device's memory.
 */
FERRY_API enum ferry_code ferry_scratch_take(struct ferry_scratch *scratch, size_t bytes,
					     struct ferry_buffer *buffer, struct ferry_status *why);

/**
 * ferry_scratch_left() - How much more the limit allows.
 * @scratch: The source.
 */
FERRY_API size_t ferry_scratch_left(const struct ferry_scratch *scratch);

/**
 * ferry_scratch_release() - Give back all that was taken, once the work queued so far has run.
 * @scratch: The source. The call does not block.
 */
FERRY_API void ferry_scratch_release(struct ferry_scratch *scratch);

/**
 * ferry_scratch_destroy() - Release a source's memory, and the source.
 * @scratch: May be NULL.
 */
FERRY_API void ferry_scratch_destroy(struct ferry_scratch *scratch);

FERRY_END_DECLS

#endif
