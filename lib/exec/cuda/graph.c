// SPDX-License-Identifier: MIT
/* CUDA graphs. The description is kept beside the executable, so that it can be nested. */
#include <stdlib.h>

#include "exec/cuda/driver.h"

struct cuda_graph {
	CUgraph description;
	CUgraphExec executable;
};

/* Another failure is left for the stream's next use to report. */
static uint64_t cuda_foreign_capture(const struct ferry_stream *stream)
{
	CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
	cuuint64_t id = 0;
	CUresult result = CUDA_RESULT(ferry_owner(stream), StreamGetCaptureInfo, stream->native,
				      &status, &id, NULL, NULL, NULL);

	if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
		return FERRY_CAPTURE_IMPLICIT;
	return result || status == CU_STREAM_CAPTURE_STATUS_NONE ? 0 : FERRY_CAPTURE_FOREIGN | id;
}

/* In the relaxed mode, no call on another stream or thread can spoil the capture. */
static enum ferry_code cuda_begin(struct ferry_stream *stream, struct ferry_status *why)
{
	return CUDA_CALL(ferry_owner(stream), why, StreamBeginCapture, stream->native,
			 CU_STREAM_CAPTURE_MODE_RELAXED);
}

static void cuda_destroy(struct ferry_executor *executor, void *native)
{
	struct cuda_graph *graph = native;

	if (graph->executable)
		CUDA_RELEASE(executor, GraphExecDestroy, graph->executable);
	if (graph->description)
		CUDA_RELEASE(executor, GraphDestroy, graph->description);
	free(graph);
}

static enum ferry_code make_executable(struct ferry_executor *executor, struct cuda_graph *graph,
				       struct cuda_graph *old, struct ferry_status *why)
{
	CUgraphExecUpdateResultInfo details;

	if (old) {
		CUresult result = CUDA_RESULT(executor, GraphExecUpdate, old->executable,
					      graph->description, &details);

		if (!result) {
			graph->executable = old->executable;
			old->executable = NULL;
		}
		if (result != CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
			return ferry_cuda_check(result, "cuGraphExecUpdate", why);
	}
	return CUDA_CALL(executor, why, GraphInstantiateWithFlags, &graph->executable,
			 graph->description, 0);
}

static enum ferry_code cuda_end(struct ferry_stream *stream, void **native,
				struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	struct cuda_graph *graph = native ? calloc(1, sizeof(*graph)) : NULL;
	CUgraph description = NULL;
	enum ferry_code code =
		CUDA_UNDO(executor, why, StreamEndCapture, stream->native, &description);

	if (!graph) {
		if (description)
			CUDA_RELEASE(executor, GraphDestroy, description);
		return native ? ferry_fail_no_memory(why, "a graph") : code;
	}
	graph->description = description;
	if (!code)
		code = make_executable(executor, graph, *native, why);
	if (code) {
		cuda_destroy(executor, graph);
		return code;
	}
	if (*native)
		cuda_destroy(executor, *native);
	*native = graph;
	return FERRY_OK;
}

static enum ferry_code nest(struct ferry_stream *stream, CUgraph child, struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	CUstreamCaptureStatus status;
	const CUgraphNode *before;
	CUgraphNode node;
	CUgraph parent;
	size_t count;
	enum ferry_code code = CUDA_CALL(executor, why, StreamGetCaptureInfo, stream->native,
					 &status, NULL, &parent, &before, &count);

	if (code)
		return code;
	if (status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the capture has been spoilt");
	code = CUDA_CALL(executor, why, GraphAddChildGraphNode, &node, parent, before, count,
			 child);
	if (code)
		return code;
	return CUDA_CALL(executor, why, StreamUpdateCaptureDependencies, stream->native, &node, 1,
			 CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

static enum ferry_code cuda_launch(struct ferry_stream *stream, void *native,
				   struct ferry_status *why)
{
	struct cuda_graph *graph = native;

	if (ferry_capture_of(stream))
		return nest(stream, graph->description, why);
	return CUDA_CALL(ferry_owner(stream), why, GraphLaunch, graph->executable, stream->native);
}

const struct ferry_graph_ops ferry_cuda_graphs = {
	.foreign_capture = cuda_foreign_capture,
	.begin = cuda_begin,
	.end = cuda_end,
	.launch = cuda_launch,
	.destroy = cuda_destroy,
};
