// SPDX-License-Identifier: GPL-2.0-only
/*
 * Stream capture, and what spoils one, after cuda.h. NVIDIA lists neither the "potentially unsafe"
 * calls nor the questions that a capturing stream refuses, so in doubt a call counts as such.
 */
#include "stream.h"

/* By how their names begin. */
static const char *const unsafe_calls[] = {
	"cuCtxEnablePeerAccess",
	"cuDevicePrimaryCtx",
	"cuEventElapsedTime",
	"cuEventQuery",
	"cuFlush",
	"cuGraphExec",
	"cuGraphInstantiate",
	"cuIpc",
	"cuMemAddress",
	"cuMemAlloc",
	"cuMemCreate",
	"cuMemExport",
	"cuMemFree",
	"cuMemGet",
	"cuMemHost",
	"cuMemImport",
	"cuMemMap",
	"cuMemPool",
	"cuMemRelease",
	"cuMemRetain",
	"cuMemSetAccess",
	"cuMemUnmap",
	"cuModule",
	"cuPointerSetAttribute",
	"cuStreamQuery",
	"cuStreamSynchronize",
};

static struct ferry_list captures = FERRY_LIST_INIT(captures);
static uint64_t last_capture_id;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool is_unsafe(const char *function)
{
	for (size_t i = 0; i < ARRAY_SIZE(unsafe_calls); i++)
		if (!strncmp(function, unsafe_calls[i], strlen(unsafe_calls[i])))
			return true;
	return false;
}

static bool binds_this_thread(const struct capture *capture)
{
	if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
		return false;
	if (pthread_equal(capture->thread, pthread_self()))
		return capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
	return capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
	       thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

CUresult spoil(struct capture *capture, CUresult error)
{
	capture->spoilt = true;
	return error;
}

CUresult check_capture_modes(const char *function)
{
	CUresult result = CUDA_SUCCESS;
	struct capture *capture;

	ferry_list_for_each(capture, &captures, link)
		if (binds_this_thread(capture) && is_unsafe(function))
			result = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	return result;
}

/* The capture on which work in @stream would depend without saying so. */
static struct capture *implied_capture(CUstream stream)
{
	CUstream other;

	if (ferry_list_empty(&captures) || stream != stream->context->legacy_stream)
		return NULL;
	ferry_list_for_each(other, &streams, link)
		if (other->capture && other->blocking && other->context == stream->context)
			return other->capture;
	return NULL;
}

CUresult check_implicit_capture(CUstream stream)
{
	struct capture *capture = implied_capture(stream);

	return capture ? spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult check_not_capturing(CUstream stream)
{
	return stream->capture ? spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) :
				 CUDA_SUCCESS;
}

struct capture *capture_numbered(uint64_t id)
{
	struct capture *capture;

	ferry_list_for_each(capture, &captures, link)
		if (capture->id == id)
			break;
	return capture;
}

bool is_capturing(CUstream stream)
{
	stream = resolve(stream);
	return stream && stream->capture;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	CUstreamCaptureMode previous = thread_mode;

	CALL(NEEDS_INIT);
	thread_mode = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}

/* It conflicts with a capture in every mode. */
CUresult cuCtxSynchronize(void)
{
	CALL(NEEDS_CONTEXT);
	CUstream stream;

	ferry_list_for_each(stream, &streams, link)
		if (stream->capture && stream->context == current_context())
			return check_not_capturing(stream);
	drain_all();
	return driver.fault;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	CALL(NEEDS_CONTEXT);
	struct capture *capture;

	REQUIRE(stream > CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
	stream = resolve(stream);
	REQUIRE(stream && !stream->capture, ILLEGAL_STATE);
	stream->capture = capture = zeroed(sizeof(*capture));
	capture->id = ++last_capture_id;
	capture->mode = mode;
	capture->thread = pthread_self();
	capture->origin = stream;
	capture->graph = new_graph();
	ferry_list_append(&captures, &capture->link);
	return CUDA_SUCCESS;
}

static CUresult dissolve(struct capture *capture)
{
	CUresult result = CUDA_SUCCESS;
	CUstream stream;

	ferry_list_for_each(stream, &streams, link) {
		if (stream->capture != capture)
			continue;
		if (stream != capture->origin && stream->followed < stream->captured)
			result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
		stream->capture = NULL;
		stream->followed = stream->captured;
	}
	if (capture->spoilt)
		result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
	ferry_list_remove(&capture->link);
	free(capture);
	return result;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	RELEASE_CALL();
	struct capture *capture;
	CUresult result;

	stream = resolve(stream);
	REQUIRE(stream && stream->capture, ILLEGAL_STATE);
	capture = stream->capture;
	REQUIRE(capture->origin == stream, STREAM_CAPTURE_UNMATCHED);
	REQUIRE(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
			pthread_equal(capture->thread, pthread_self()),
		STREAM_CAPTURE_WRONG_THREAD);
	*graph = capture->graph;
	result = dissolve(capture);
	if (!entered && !result)
		return CUDA_SUCCESS;
	free_graph(*graph);
	*graph = NULL;
	return entered ?: result;
}

static CUresult read_status(CUstream stream, CUstreamCaptureStatus *status)
{
	REQUIRE(stream, INVALID_HANDLE);
	REQUIRE(!implied_capture(stream), STREAM_CAPTURE_IMPLICIT);
	*status = !stream->capture	  ? CU_STREAM_CAPTURE_STATUS_NONE :
		  stream->capture->spoilt ? CU_STREAM_CAPTURE_STATUS_INVALIDATED :
					    CU_STREAM_CAPTURE_STATUS_ACTIVE;
	return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
	CALL(NEEDS_CONTEXT);
	return read_status(resolve(stream), status);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **nodes, size_t *count)
{
	CALL(NEEDS_CONTEXT);
	CUresult result;

	stream = resolve(stream);
	result = read_status(stream, status);
	if (result || *status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return result;
	if (id)
		*id = stream->capture->id;
	if (graph)
		*graph = stream->capture->graph;
	if (nodes)
		*nodes = NULL;
	if (count)
		*count = 0;
	return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *nodes, size_t count,
					   unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(is_capturing(stream), ILLEGAL_STATE);
	return CUDA_SUCCESS;
}
