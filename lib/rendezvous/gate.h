/* SPDX-License-Identifier: MIT */
/*
 * Gates hold an operation back until the work that was queued on its stream is done. The node polls
 * an event, so no stream ever waits for Ferry, and a gated operation can be stopped at once. Later
 * operations under the same key wait behind it, in a table of their peer's.
 */
#ifndef FERRY_RENDEZVOUS_GATE_H
#define FERRY_RENDEZVOUS_GATE_H

#include <ferry/status.h>

#include "base/pool.h"
#include "rendezvous/by_step.h"

struct ferry_gate;
struct ferry_node;
struct ferry_op;
struct ferry_request;

struct ferry_gates {
	size_t count; /* of gated operations */
	/* A stream's events are reached in order, so only the first in each list is polled. */
	struct ferry_by_step by_stream;
	struct ferry_list open; /* operations whose turn has come */
	struct ferry_pool pool;
};

void ferry_gates_init(struct ferry_gates *gates);
void ferry_gates_destroy(struct ferry_gates *gates);

/* Gives a request a gate, unless its stream has no work. These two take the lock themselves. */
enum ferry_code ferry_gate_make(struct ferry_request *request, struct ferry_status *why);
void ferry_gate_discard(struct ferry_request *request);

/* Takes over the request's gate. Returns false if the new operation need not wait. */
bool ferry_gate_enter(struct ferry_op *op, struct ferry_request *request);
/* For a gated operation that is stopped. It starts no other. */
void ferry_gate_leave(struct ferry_op *op);

/* Starts the operations whose turn has come, and returns whether there were any. */
bool ferry_gates_advance(struct ferry_node *node);

#endif
