/* SPDX-License-Identifier: MIT */
/* The steps that have been aborted. A node keeps its own, and each peer's apart. */
#ifndef FERRY_RENDEZVOUS_STEP_H
#define FERRY_RENDEZVOUS_STEP_H

#include <ferry/step.h>

#include "base/hash.h"
#include "base/list.h"

struct ferry_aborts {
	struct ferry_hash by_step;
	struct ferry_list oldest_first;
};

void ferry_aborts_init(struct ferry_aborts *aborts);
void ferry_aborts_clear(struct ferry_aborts *aborts);

/* Fails with the cause if this node or this peer has aborted the step. */
enum ferry_code ferry_step_check(struct ferry_peer *peer, uint64_t step, struct ferry_status *why);

/* The same for this node alone. */
enum ferry_code ferry_step_check_node(struct ferry_node *node, uint64_t step,
				      struct ferry_status *why);

/* The same for a send that arrives, which is also refused if it crossed an abort since cleaned up. */
enum ferry_code ferry_step_check_arrival(struct ferry_peer *peer, uint64_t step,
					 struct ferry_status *why);
void ferry_step_abort_answered(struct ferry_peer *peer, uint64_t step);

/* Tells a new peer of the steps that this node has aborted. */
void ferry_steps_introduce(struct ferry_peer *peer);

enum ferry_code ferry_step_aborted_by(struct ferry_peer *peer, uint64_t step,
				      const struct ferry_status *cause, struct ferry_status *why);

#endif
