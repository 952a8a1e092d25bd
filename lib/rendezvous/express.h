/* SPDX-License-Identifier: MIT */
/*
 * The express lane, for the commonest small message: a dense host tensor with a short key and no
 * options but a step. Each function does what the general code would, or returns false and has done
 * nothing. So the general code alone finds and describes what is wrong with a call or a message.
 *
 * An operation writes down the bytes that its message begins with. A send copies them, and a receive
 * compares them with what comes, in place of decoding that.
 */
#ifndef FERRY_RENDEZVOUS_EXPRESS_H
#define FERRY_RENDEZVOUS_EXPRESS_H

#include "rendezvous/wire.h"

struct ferry_peer;

#define FERRY_EXPRESS_RANK 6
#define FERRY_EXPRESS_KEY_LENGTH 119
/* Every link carries this much inline. */
#define FERRY_EXPRESS_BYTES KIB

struct ferry_preamble {
	struct ferry_wire_head head;
	struct ferry_wire_label label;
	/* The shape, and then the key with a terminator that is not sent. */
	int64_t rest[FERRY_EXPRESS_RANK + (FERRY_EXPRESS_KEY_LENGTH + 1) / sizeof(int64_t)];
};

/*
 * Receives into the same memory share one hold on it, which spares them the index's lock. A hold on
 * a small allocation outlasts its users until the next sweep, which nobody can tell.
 */
struct ferry_shared_hold {
	unsigned int users;
	struct ferry_region *region; /* NULL if Ferry does not know the memory */
	uint64_t allocation;
	uintptr_t start, end;
	bool lingers;
};

/* These two take the lock themselves. */
bool ferry_express_send(struct ferry_peer *peer, const char *key, const struct ferry_tensor *tensor,
			const struct ferry_op_options *options, struct ferry_op **handle);
bool ferry_express_recv(struct ferry_peer *peer, const char *key, const struct ferry_tensor *into,
			const struct ferry_op_options *options, struct ferry_op **handle);

/* Completes the receive that a message is for. */
bool ferry_express_deliver(struct ferry_peer *peer, const void *message, size_t size);

/* Lets go of a hold that has no users. */
void ferry_shared_hold_drop(struct ferry_shared_hold *hold);

/* As a receive that shares its peer's hold completes. */
static inline void ferry_shared_hold_put(struct ferry_shared_hold *hold)
{
	if (!--hold->users && !hold->lingers)
		ferry_shared_hold_drop(hold);
}

#endif
