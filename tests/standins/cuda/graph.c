// SPDX-License-Identifier: GPL-2.0-only
/* Graphs. A graph has no edges, so a node's handle means nothing. */
#include "stream.h"

CUgraph new_graph(void)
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

void free_graph(CUgraph graph)
{
	empty(graph);
	free(graph);
	driver.live--;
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
