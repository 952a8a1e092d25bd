// SPDX-License-Identifier: MIT
/* Completion queues. A queue that is closed lasts until its pending operations have completed. */
#include <errno.h>
#include <ferry/queue.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "rendezvous/op.h"

struct ferry_queue {
	struct ferry_list in_node;
	struct ferry_node *node;
	struct ferry_list completed;
	size_t pending;
	bool closed;
	int fd;
	/* Keeping the descriptor true costs system calls, so it starts when someone asks for it. */
	bool fd_in_use, fd_readable;
};

static void update_fd(struct ferry_queue *queue)
{
	bool readable = queue->fd_in_use && !ferry_list_empty(&queue->completed);
	eventfd_t count;

	if (readable && !queue->fd_readable)
		eventfd_write(queue->fd, 1);
	else if (!readable && queue->fd_readable)
		eventfd_read(queue->fd, &count);
	queue->fd_readable = readable;
}

enum ferry_code ferry_queue_open(struct ferry_node *node, struct ferry_queue **opened,
				 struct ferry_status *why)
{
	struct ferry_queue *queue;
	enum ferry_code code;

	if (!node || !opened)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the node or the queue's place is NULL");
	code = ferry_node_check_process(node, why);
	if (code)
		return code;
	queue = calloc(1, sizeof(*queue));
	if (!queue)
		return ferry_fail_no_memory(why, "a queue");
	queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->fd < 0) {
		code = ferry_fail_errno(why, errno, "making a queue's descriptor");
		free(queue);
		return code;
	}
	queue->node = node;
	ferry_list_init(&queue->completed);
	ferry_node_lock(node);
	ferry_list_append(&node->queues, &queue->in_node);
	ferry_node_unlock(node);
	*opened = queue;
	return FERRY_OK;
}

static void destroy(struct ferry_queue *queue)
{
	close(queue->fd);
	free(queue);
}

static bool is_unowned(const struct ferry_op *op)
{
	return op->references == 1 && op->claim == FERRY_OP_UNSEEN && op->allocates &&
	       !op->options.allocator;
}

static void empty_closed_queue(struct ferry_queue *queue)
{
	struct ferry_op *op;

	while ((op = ferry_list_pop(&queue->completed, struct ferry_op, notice.link))) {
		if (is_unowned(op))
			ferry_give_back_unowned(op);
		ferry_op_put(op);
	}
	if (queue->pending)
		return;
	ferry_list_remove(&queue->in_node);
	destroy(queue);
}

void ferry_queue_close(struct ferry_queue *queue)
{
	struct ferry_node *node = queue ? queue->node : NULL;
	struct ferry_op *op;

	if (!node || ferry_node_inherited(node))
		return;
	ferry_node_lock(node);
	while ((op = ferry_list_pop(&queue->completed, struct ferry_op, notice.link))) {
		if (is_unowned(op))
			ferry_give_back(op, NULL, NULL);
		ferry_op_put(op);
	}
	queue->closed = true;
	empty_closed_queue(queue);
	ferry_node_unlock(node);
}

void ferry_queues_destroy(struct ferry_node *node)
{
	struct ferry_queue *queue;

	while ((queue = ferry_list_pop(&node->queues, struct ferry_queue, in_node)))
		destroy(queue);
}

enum ferry_code ferry_queue_attach(struct ferry_queue *queue, struct ferry_node *node,
				   struct ferry_status *why)
{
	if (queue->node != node)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the queue belongs to another node");
	queue->pending++;
	return FERRY_OK;
}

void ferry_queue_push(struct ferry_queue *queue, struct ferry_op *op)
{
	queue->pending--;
	ferry_list_append(&queue->completed, &op->notice.link);
	if (queue->closed)
		empty_closed_queue(queue);
	else
		update_fd(queue);
}

enum ferry_code ferry_queue_add(struct ferry_queue *queue, struct ferry_op *op,
				struct ferry_status *why)
{
	enum ferry_code code;

	if (!queue || !op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the queue or the operation is NULL");
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	ferry_node_lock(op->node);
	if (op->options.callback || op->options.queue)
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the operation has a callback or a queue already");
	else
		code = ferry_queue_attach(queue, op->node, why);
	if (!code)
		op->options.queue = queue;
	if (!code && op->done) {
		op->references++;
		ferry_queue_push(queue, op);
	}
	ferry_node_unlock(op->node);
	return code;
}

int ferry_queue_fd(struct ferry_queue *queue)
{
	if (ferry_node_inherited(queue->node))
		return -1;
	ferry_node_lock(queue->node);
	queue->fd_in_use = true;
	update_fd(queue);
	ferry_node_unlock(queue->node);
	return queue->fd;
}

static bool has_news(void *argument)
{
	struct ferry_queue *queue = argument;

	return !ferry_list_empty(&queue->completed) || queue->node->closing;
}

enum ferry_code ferry_queue_next(struct ferry_queue *queue, uint64_t timeout_ns,
				 struct ferry_op **op, struct ferry_status *why)
{
	struct ferry_op *next = NULL;
	enum ferry_code code;

	if (!queue || !op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the queue or the operation's place is NULL");
	code = ferry_node_check_process(queue->node, why);
	if (code)
		return code;
	ferry_node_enter(queue->node);
	/* An event loop will go back to its own sleep, so it must not pass for a thread that drives. */
	if (timeout_ns || !queue->fd_in_use)
		ferry_node_wait(queue->node, &(struct ferry_wait){ has_news, queue, timeout_ns });
	/* An operation that closing has cancelled may be about to be freed, unless that is over. */
	if (!queue->node->closing || queue->node->shut_down)
		next = ferry_list_pop(&queue->completed, struct ferry_op, notice.link);
	update_fd(queue);
	if (next)
		*op = next;
	else if (queue->node->closing)
		code = ferry_fail_closing(queue->node, why);
	else
		code = ferry_fail(why, FERRY_DEADLINE_EXCEEDED,
				  "no operation completed within %g s", ferry_seconds(timeout_ns));
	ferry_node_leave(queue->node);
	return code;
}
