// SPDX-License-Identifier: MIT
/* CUDA streams and events, and the kernel that holds a stream for a timer. */
#include "exec/cuda/driver.h"

/* One thread spins until hold->released reaches its turn, or else notes that it gave up. */
static const char hold_ptx[] =
	".version 6.0\n"
	".target sm_50\n"
	".address_size 64\n"
	".visible .entry ferry_hold(.param .u64 p_hold, .param .u32 p_turn, .param .u64 p_limit)\n"
	"{\n"
	"	.reg .pred over;\n"
	"	.reg .b32 turn, ahead;\n"
	"	.reg .b64 hold, limit, deadline, now;\n"
	"	ld.param.u64 hold, [p_hold];\n"
	"	ld.param.u32 turn, [p_turn];\n"
	"	ld.param.u64 limit, [p_limit];\n"
	"	mov.u64 now, %globaltimer;\n"
	"	add.u64 deadline, now, limit;\n"
	"look:\n"
	"	ld.volatile.u32 ahead, [hold];\n"
	"	sub.s32 ahead, ahead, turn;\n"
	"	setp.ge.s32 over, ahead, 0;\n"
	"	@over ret;\n"
	"	mov.u64 now, %globaltimer;\n"
	"	setp.ge.u64 over, now, deadline;\n"
	"	@!over bra look;\n"
	"	st.volatile.u32 [hold + 4], turn;\n"
	"	ret;\n"
	"}\n";

static enum ferry_code cuda_create(struct ferry_stream *stream, struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);

	stream->priority = MIN(MAX(stream->priority, 0), ferry_cuda_of(executor)->highest_priority);
	return CUDA_CALL(executor, why, StreamCreateWithPriority, (CUstream *)&stream->native,
			 CU_STREAM_NON_BLOCKING, -stream->priority);
}

static enum ferry_code cuda_adopt(struct ferry_stream *stream, void *native,
				  struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	CUcontext context;
	int priority = 0;
	enum ferry_code code;

	stream->native = native;
	stream->legacy = !native || native == CU_STREAM_LEGACY;
	/* The driver may refuse questions about a stream that is captured, and spoil the graph. */
	if (ferry_capture_of(stream))
		return FERRY_OK;
	code = CUDA_CALL(executor, why, StreamGetCtx, native, &context);
	if (code)
		return code;
	if (context != ferry_cuda_of(executor)->context)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it is not in this GPU's primary context");
	code = CUDA_CALL(executor, why, StreamGetPriority, native, &priority);
	stream->priority = -priority;
	return code;
}

static void cuda_destroy(struct ferry_stream *stream)
{
	CUDA_RELEASE(ferry_owner(stream), StreamDestroy, stream->native);
}

static enum ferry_code read_answer(CUresult answer, const char *call, bool *done,
				   struct ferry_status *why)
{
	if (answer && answer != CUDA_ERROR_NOT_READY)
		return ferry_cuda_check(answer, call, why);
	*done = !answer;
	return FERRY_OK;
}

static enum ferry_code cuda_poll(struct ferry_stream *stream, bool *idle, struct ferry_status *why)
{
	return read_answer(CUDA_RESULT(ferry_owner(stream), StreamQuery, stream->native),
			   "cuStreamQuery", idle, why);
}

static enum ferry_code cuda_call(struct ferry_stream *stream, void (*function)(void *),
				 void *context, struct ferry_status *why)
{
	return CUDA_CALL(ferry_owner(stream), why, LaunchHostFunc, stream->native, function,
			 context);
}

static enum ferry_code load_hold(struct ferry_executor *executor, struct ferry_status *why)
{
	struct ferry_cuda *cuda = ferry_cuda_of(executor);
	enum ferry_code code = FERRY_OK;
	CUfunction hold;

	if (!cuda->hold_module)
		code = CUDA_CALL(executor, why, ModuleLoadDataEx, &cuda->hold_module, hold_ptx, 0,
				 NULL, NULL);
	if (!code)
		code = CUDA_CALL(executor, why, ModuleGetFunction, &hold, cuda->hold_module,
				 "ferry_hold");
	if (!code)
		cuda->hold = hold;
	return code;
}

static enum ferry_code cuda_hold(struct ferry_stream *stream, struct ferry_hold *hold,
				 uint32_t turn, uint64_t limit_ns, struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	struct ferry_cuda *cuda = ferry_cuda_of(executor);
	void *arguments[] = { &hold, &turn, &limit_ns };
	enum ferry_code code = FERRY_OK;

	if (!cuda->hold) {
		pthread_mutex_lock(&cuda->lock);
		if (!cuda->hold)
			code = load_hold(executor, why);
		pthread_mutex_unlock(&cuda->lock);
	}
	if (code)
		return code;
	return CUDA_CALL(executor, why, LaunchKernel, cuda->hold, 1, 1, 1, 1, 1, 1, 0,
			 stream->native, arguments, NULL);
}

static enum ferry_code cuda_event_create(struct ferry_executor *executor, bool timed, void **event,
					 struct ferry_status *why)
{
	CUevent made;
	enum ferry_code code = CUDA_CALL(executor, why, EventCreate, &made,
					 timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING);

	if (!code)
		*event = made;
	return code;
}

static void cuda_event_destroy(struct ferry_executor *executor, void *event)
{
	CUDA_RELEASE(executor, EventDestroy, event);
}

static enum ferry_code cuda_record(struct ferry_stream *stream, void *event,
				   struct ferry_status *why)
{
	return CUDA_CALL(ferry_owner(stream), why, EventRecord, event, stream->native);
}

static enum ferry_code cuda_follow(struct ferry_stream *stream, void *event,
				   struct ferry_status *why)
{
	return CUDA_CALL(ferry_owner(stream), why, StreamWaitEvent, stream->native, event, 0);
}

static enum ferry_code cuda_event_poll(struct ferry_executor *executor, void *event, bool *reached,
				       struct ferry_status *why)
{
	return read_answer(CUDA_RESULT(executor, EventQuery, event), "cuEventQuery", reached, why);
}

static enum ferry_code cuda_elapsed(struct ferry_executor *executor, void *start, void *stop,
				    uint64_t *ns, struct ferry_status *why)
{
	const double ns_per_ms = 1e6, longest_ms = 1e12;
	float ms;
	enum ferry_code code = CUDA_CALL(executor, why, EventElapsedTime, &ms, start, stop);

	if (code)
		return code;
	if (!(ms >= 0 && ms < longest_ms))
		return ferry_fail(why, FERRY_INTERNAL, "cuEventElapsedTime gave %g ms", ms);
	/* Rounded, because the nearest float to a whole number of nanoseconds may lie below it. */
	*ns = (uint64_t)(2 * ms * ns_per_ms + 1) / 2;
	return FERRY_OK;
}

const struct ferry_stream_ops ferry_cuda_streams = {
	.create = cuda_create,
	.adopt = cuda_adopt,
	.destroy = cuda_destroy,
	.poll = cuda_poll,
	.call = cuda_call,
	.hold = cuda_hold,
	.event_create = cuda_event_create,
	.event_destroy = cuda_event_destroy,
	.record = cuda_record,
	.follow = cuda_follow,
	.event_poll = cuda_event_poll,
	.elapsed = cuda_elapsed,
};
