/* SPDX-License-Identifier: MIT */
/* Work captured from a stream once and queued again with one call. One thread uses it at a time. */
#ifndef FERRY_GRAPH_H
#define FERRY_GRAPH_H

#include <ferry/stream.h>

FERRY_BEGIN_DECLS

struct ferry_graph;

/**
 * ferry_graph_begin() - Record what is queued on a stream from now on, instead of running it.
 * @stream: Streams that come to follow it, such as its sub-streams, are recorded too. It must
 *          follow them in turn before the end.
 * @why: The cause of a failure.
 *
 * Launches, copies, fills, graphs and dependencies can be captured. Waits, timers, host calls,
 * tasks and the pool answer FERRY_FAILED_PRECONDITION meanwhile, and the capture goes on.
 */
FERRY_API enum ferry_code ferry_graph_begin(struct ferry_stream *stream, struct ferry_status *why);

/**
 * ferry_graph_end() - End a capture and make a graph of it.
 * @stream: As given to ferry_graph_begin(). The capture ends even on failure.
 * @graph: Receives it. Release it with ferry_graph_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_graph_end(struct ferry_stream *stream, struct ferry_graph **graph,
					  struct ferry_status *why);

/**
 * ferry_graph_update() - End a capture and put it in a graph's place, cheaply if the shape is kept.
 * @graph: Launches that are already queued keep the old work. On failure, all do.
 * @stream: As given to ferry_graph_begin(). The capture ends even on failure.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_graph_update(struct ferry_graph *graph, struct ferry_stream *stream,
					     struct ferry_status *why);

/**
 * ferry_graph_launch() - Queue a graph's work.
 * @graph: A graph.
 * @stream: A stream on the same device. If it is being captured, the graph is nested.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_graph_launch(struct ferry_graph *graph, struct ferry_stream *stream,
					     struct ferry_status *why);

/**
 * ferry_graph_destroy() - Release a graph. Launches that are already queued still run.
 * @graph: May be NULL.
 */
FERRY_API void ferry_graph_destroy(struct ferry_graph *graph);

/**
 * ferry_stream_capturing() - Whether a stream's work is being recorded, by ferry_graph_begin() or
 * by the application's own CUDA calls. CUDA's default stream counts while a blocking one does.
 * @stream: A stream.
 */
FERRY_API bool ferry_stream_capturing(const struct ferry_stream *stream);

FERRY_END_DECLS

#endif
