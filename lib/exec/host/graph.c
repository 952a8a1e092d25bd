// SPDX-License-Identifier: MIT
/* Host graphs: lists of work that run in order. Each queued launch holds its list. */
#include <stdlib.h>

#include "exec/host/host.h"

struct graph_work {
	struct ferry_host_work work;
	struct ferry_host_graph *graph;
};

static void host_destroy(struct ferry_executor *executor, void *native)
{
	struct ferry_host_graph *graph = native;

	if (!graph || --graph->holders)
		return;
	while (!ferry_list_empty(&graph->works))
		ferry_host_work_free(ferry_list_pop(&graph->works, struct ferry_host_work, link));
	free(graph);
}

static enum ferry_code host_begin(struct ferry_stream *stream, struct ferry_status *why)
{
	struct ferry_host_graph *graph = malloc(sizeof(*graph));

	if (!graph)
		return ferry_fail_no_memory(why, "a graph");
	*graph = (struct ferry_host_graph){ FERRY_LIST_INIT(graph->works), 1 };
	stream->recording = graph;
	return FERRY_OK;
}

static enum ferry_code host_end(struct ferry_stream *stream, void **graph, struct ferry_status *why)
{
	host_destroy(NULL, graph ? *graph : stream->recording);
	if (graph)
		*graph = stream->recording;
	return FERRY_OK;
}

static void run_graph(const struct ferry_host_work *launch)
{
	struct ferry_host_graph *graph = ((const struct graph_work *)launch)->graph;
	struct ferry_host_work *work;

	ferry_list_for_each(work, &graph->works, link)
		work->run(work);
}

static void drop_graph(struct ferry_host_work *launch)
{
	host_destroy(NULL, ((struct graph_work *)launch)->graph);
}

static enum ferry_code host_launch(struct ferry_stream *stream, void *graph,
				   struct ferry_status *why)
{
	struct graph_work queued = { { .run = run_graph, .drop = drop_graph }, graph };
	enum ferry_code code;

	queued.graph->holders++;
	code = ferry_host_queue(stream, &queued.work, sizeof(queued), why);
	if (code)
		queued.graph->holders--;
	return code;
}

const struct ferry_graph_ops ferry_host_graphs = {
	.begin = host_begin,
	.end = host_end,
	.launch = host_launch,
	.destroy = host_destroy,
};
