/* SPDX-License-Identifier: MIT */
/*
 * One public call, from its checks to its library and back. A call keeps its first failure, and
 * every step after that does nothing, so steps are written one after another with no test between.
 */
#ifndef FERRY_MATH_CALL_H
#define FERRY_MATH_CALL_H

#include <ferry/math/types.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

struct ferry_call {
	const char *name;
	const char *detail; /* for the trace */
	struct ferry_stream *stream;
	const struct ferry_element *element;
	struct ferry_math_session *session; /* while the library's part runs */
	struct ferry_scratch *scratch;
	size_t scratch_limit_bytes;
	bool breaks_stream; /* the failure may have left work half queued */
	struct ferry_status status;
};

/* The library's part of a call. It runs in the executor's context, alone on its session. */
typedef void ferry_call_fn(struct ferry_call *call, void *arguments);

void ferry_call_begin(struct ferry_call *call, const char *name, struct ferry_stream *stream);

/* Runs @work if the checks have passed, and ends the call. */
enum ferry_code ferry_call_run(struct ferry_call *call, enum ferry_library library,
			       ferry_call_fn *work, void *arguments, struct ferry_status *why);

/* Ends a call that runs nothing on a stream. */
enum ferry_code ferry_call_end(struct ferry_call *call, struct ferry_status *why);

static inline bool ferry_call_ok(const struct ferry_call *call)
{
	return !call->status.code;
}

__attribute__((format(printf, 5, 6), cold)) void ferry_call_fail_from(struct ferry_call *call,
								      enum ferry_code code,
								      enum ferry_source source,
								      int native,
								      const char *format, ...);

#define ferry_call_fail(call, code, ...) \
	ferry_call_fail_from(call, code, FERRY_SOURCE_FERRY, 0, __VA_ARGS__)

/* Refuses an argument unless @condition holds. */
#define ferry_require(call, condition, ...) \
	((condition) ? (void)0 : ferry_call_fail(call, FERRY_INVALID_ARGUMENT, __VA_ARGS__))

/* Makes a call of libferry's, whose last argument is the status, as one step. */
#define ferry_call_step(call, function, ...) \
	(ferry_call_ok(call) ? (void)function(__VA_ARGS__, &(call)->status) : (void)0)

/* Describes a library's failure. One that is not a mere refusal fails the stream too. */
void ferry_call_library_failed(struct ferry_call *call, enum ferry_code code,
			       enum ferry_source source, int native, const char *function,
			       const char *text);

enum ferry_code ferry_out_of_memory(struct ferry_status *why);

/* Zeroed host memory, or NULL with the call failed. */
void *ferry_call_alloc(struct ferry_call *call, size_t count, size_t size);

/* Device memory for the work that this call queues. It counts against the call's limit. */
struct ferry_buffer ferry_call_scratch(struct ferry_call *call, size_t bytes);

/* Fails the call if its stream is being captured, since @what cannot be part of a graph. */
void ferry_call_refuse_capture(struct ferry_call *call, const char *what);

#endif
