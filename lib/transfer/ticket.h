/* SPDX-License-Identifier: MIT */
/*
 * Tickets settle a pull. The sender may withdraw at any moment without waiting for the receiver, and
 * may then change its source. So the receiver, after its copy, takes the ticket with one atomic
 * step: if that succeeds, the sender had not withdrawn and every byte was read in time.
 *
 * Within one process a withdrawn source could be unmapped under the copy, so there the receiver
 * also holds the ticket while it copies, and the sender waits for it.
 */
#ifndef FERRY_TRANSFER_TICKET_H
#define FERRY_TRANSFER_TICKET_H

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include "base/thread.h"
#include "transfer/transfer.h"
#include "transport/shm/shm.h"

/* A ticket is the upper half of its send's id, its state, and the path that took it. */
enum ferry_ticket_state {
	FERRY_TICKET_WITHDRAWN = 0,
	FERRY_TICKET_OFFERED = 1,
	FERRY_TICKET_HELD = 2,
	FERRY_TICKET_TAKEN = 3,
};

/*
 * Two nodes of one process map a ticket at two addresses, so ThreadSanitizer cannot see that it
 * orders their accesses to a source. This tells it so.
 */
static inline void ferry_ticket_show_order(void)
{
#ifdef __SANITIZE_THREAD__
	__tsan_acquire(&ferry_fork_generation);
	__tsan_release(&ferry_fork_generation);
#endif
}

static inline _Atomic uint64_t *ferry_ticket_of(struct ferry_shm_inbox *inbox, uint64_t send)
{
	return &inbox->tickets[send % FERRY_MAX_PENDING];
}

static inline uint64_t ferry_ticket_value(uint64_t send, enum ferry_ticket_state state,
					  enum ferry_path path)
{
	return (send & ~(uint64_t)UINT32_MAX) | (uint64_t)path << 8 | state;
}

static inline void ferry_ticket_offer(struct ferry_shm_inbox *inbox, uint64_t send)
{
	ferry_ticket_show_order();
	atomic_store_explicit(ferry_ticket_of(inbox, send),
			      ferry_ticket_value(send, FERRY_TICKET_OFFERED, 0),
			      memory_order_release);
}

/* For the receiver. Returns false if the ticket was not in the state @from. */
static inline bool ferry_ticket_move(struct ferry_shm_inbox *inbox, uint64_t send,
				     enum ferry_ticket_state from, enum ferry_ticket_state to,
				     enum ferry_path path)
{
	uint64_t expected = ferry_ticket_value(send, from, 0);

	ferry_ticket_show_order();
	return atomic_compare_exchange_strong(ferry_ticket_of(inbox, send), &expected,
					      ferry_ticket_value(send, to, path));
}

/* For the sender. Returns the state that the ticket is left in, with the path if it was taken. */
static inline enum ferry_ticket_state ferry_ticket_withdraw(struct ferry_shm_inbox *inbox,
							    uint64_t send, enum ferry_path *path)
{
	uint64_t found = ferry_ticket_value(send, FERRY_TICKET_OFFERED, 0);
	bool withdrawn = atomic_compare_exchange_strong(ferry_ticket_of(inbox, send), &found, 0);

	ferry_ticket_show_order();
	if (withdrawn)
		return FERRY_TICKET_WITHDRAWN;
	*path = (uint8_t)(found >> 8);
	if (found == ferry_ticket_value(send, FERRY_TICKET_HELD, 0))
		return FERRY_TICKET_HELD;
	if (found == ferry_ticket_value(send, FERRY_TICKET_TAKEN, *path) && *path < FERRY_PATHS)
		return FERRY_TICKET_TAKEN;
	return FERRY_TICKET_WITHDRAWN;
}

#endif
