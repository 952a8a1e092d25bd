/* SPDX-License-Identifier: MIT */
/* Steps: groups of keys that fail and are cleaned up together. Thread-safe. */
#ifndef FERRY_STEP_H
#define FERRY_STEP_H

#include <ferry/node.h>

FERRY_BEGIN_DECLS

/* How many aborted steps a node remembers. Beyond that it forgets the oldest. */
#define FERRY_MAX_ABORTED_STEPS 4096

/* A job's own messages travel in this step. Do not use, abort or clean it up. */
#define FERRY_JOB_STEP UINT64_MAX

/**
 * ferry_step_abort() - Fail a step on this node and on every connected peer. Does not wait.
 * @node: The node.
 * @step: The step.
 * @cause: What its operations fail with; its code must not be FERRY_OK. The first abort wins.
 * @why: The cause of a failure.
 *
 * Pending operations fail, tensors that arrived and were not received are dropped, and later sends
 * and receives in the step fail at once, until ferry_step_cleanup().
 */
FERRY_API enum ferry_code ferry_step_abort(struct ferry_node *node, uint64_t step,
					   const struct ferry_status *cause,
					   struct ferry_status *why);

/**
 * ferry_step_cleanup() - Forget a step on this node, so that its number is as new.
 * @node: The node.
 * @step: The step; an unknown one is ignored.
 *
 * Its pending operations, and peers' sends that wait here, fail with FERRY_ABORTED. Tensors that
 * arrived and were not received are dropped.
 */
FERRY_API void ferry_step_cleanup(struct ferry_node *node, uint64_t step);

/**
 * ferry_step_cleanup_all() - ferry_step_cleanup() for every step but FERRY_JOB_STEP.
 * @node: The node.
 */
FERRY_API void ferry_step_cleanup_all(struct ferry_node *node);

FERRY_END_DECLS

#endif
