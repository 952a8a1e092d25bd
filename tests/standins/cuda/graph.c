// SPDX-License-Identifier: GPL-2.0-only
/* Captures and graphs. A graph has no edges, so a node's handle means nothing. */
#include "stream.h"

static CUgraph new_graph(void)
{
	CUgraph graph = zeroed(sizeof(*graph));

	ferry_list_init(&graph->works);
	driver.live++;
	return graph;
}

static struct work *copy_of(const struct work *work)
{
	return memcpy(zeroed(work->size), work, work->size);
}

static void append_copy(CUgraph to, CUgraph from)
{
	struct work *work;

	ferry_list_for_each(work, &from->works, link)
		ferry_list_append(&to->works, &copy_of(work)->link);
}

static void empty(CUgraph graph)
{
	while (!ferry_list_empty(&graph->works))
		free(ferry_list_pop(&graph->works, struct work, link));
}

static void free_graph(CUgraph graph)
{
	empty(graph);
	free(graph);
	driver.live--;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
	static __thread CUstreamCaptureMode own;
	CUstreamCaptureMode previous = own;

	CALL(NEEDS_INIT);
	own = *mode;
	*mode = previous;
	return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(stream > CU_STREAM_LEGACY, STREAM_CAPTURE_UNSUPPORTED);
	stream = resolve(stream);
	REQUIRE(stream && !stream->capture, ILLEGAL_STATE);
	stream->capture = new_graph();
	stream->capture->origin = stream;
	return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
	RELEASE_CALL();
	stream = resolve(stream);
	REQUIRE(stream && stream->capture && stream->capture->origin == stream, ILLEGAL_STATE);
	*graph = stream->capture;
	leave_capture(*graph);
	if (!entered && !(*graph)->spoilt)
		return CUDA_SUCCESS;
	free_graph(*graph);
	*graph = NULL;
	return entered ? entered : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
				   CUgraph *graph, const CUgraphNode **nodes, size_t *count)
{
	CALL(NEEDS_CONTEXT);
	stream = resolve(stream);
	REQUIRE(stream, INVALID_HANDLE);
	*status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
	if (id)
		*id = (uintptr_t)stream->capture;
	if (graph)
		*graph = stream->capture;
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

CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *before,
				  size_t count, CUgraph child)
{
	CALL(NEEDS_HEALTH);
	append_copy(graph, child);
	*node = NULL;
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
				     unsigned long long flags)
{
	CALL(NEEDS_CONTEXT);
	*executable = (CUgraphExec)new_graph();
	append_copy((CUgraph)*executable, graph);
	return CUDA_SUCCESS;
}

static bool same_shape(CUgraph a, CUgraph b)
{
	struct ferry_list *at = a->works.next, *other = b->works.next;

	for (; at != &a->works && other != &b->works; at = at->next, other = other->next)
		if (((struct work *)at)->run != ((struct work *)other)->run)
			return false;
	return at == &a->works && other == &b->works;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph,
			   CUgraphExecUpdateResultInfo *details)
{
	CALL(NEEDS_CONTEXT);
	REQUIRE(same_shape((CUgraph)executable, graph), GRAPH_EXEC_UPDATE_FAILURE);
	empty((CUgraph)executable);
	append_copy((CUgraph)executable, graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	struct work *work;

	REQUIRE(!is_capturing(stream), STREAM_CAPTURE_UNSUPPORTED);
	ferry_list_for_each(work, &((CUgraph)executable)->works, link)
		REQUIRE(!queue_work(stream, copy_of(work)), INVALID_HANDLE);
	return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
	RELEASE_CALL();
	free_graph((CUgraph)executable);
	return entered;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	RELEASE_CALL();
	free_graph(graph);
	return entered;
}
