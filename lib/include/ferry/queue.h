/* SPDX-License-Identifier: MIT */
/* Completion queues, for event loops and for waiting on many operations at once. Thread-safe. */
#ifndef FERRY_QUEUE_H
#define FERRY_QUEUE_H

#include <ferry/op.h>

FERRY_BEGIN_DECLS

/**
 * ferry_queue_open() - Make a queue that operations can name in their options.
 * @node: The node whose operations it takes.
 * @queue: Receives the queue. End it with ferry_queue_close().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_queue_open(struct ferry_node *node, struct ferry_queue **queue,
					   struct ferry_status *why);

/**
 * ferry_queue_close() - Free a queue and what it holds. Pending operations go on without it.
 * @queue: May be NULL.
 *
 * A tensor for which Ferry has allocated, and to which no handle is left, goes to the next receive.
 */
FERRY_API void ferry_queue_close(struct ferry_queue *queue);

/**
 * ferry_queue_add() - Give a queue an operation that was posted with neither queue nor callback.
 * @queue: The queue. It gets the operation when that completes, or at once if it has.
 * @op: The operation. The caller keeps its handle.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_queue_add(struct ferry_queue *queue, struct ferry_op *op,
					  struct ferry_status *why);

/**
 * ferry_queue_fd() - A descriptor for poll or epoll, readable while the queue is not empty.
 * @queue: The queue, which owns the descriptor. Do not read or close it.
 */
FERRY_API int ferry_queue_fd(struct ferry_queue *queue);

/**
 * ferry_queue_next() - Take the operation that completed first.
 * @queue: The queue.
 * @timeout_ns: How long to wait for one.
 * @op: Receives a handle for ferry_op_release(), in addition to any that posting gave.
 * @why: The cause of a failure.
 *
 * Return: FERRY_OK whatever the operation's outcome, or FERRY_DEADLINE_EXCEEDED.
 */
FERRY_API enum ferry_code ferry_queue_next(struct ferry_queue *queue, uint64_t timeout_ns,
					   struct ferry_op **op, struct ferry_status *why);

FERRY_END_DECLS

#endif
