/* SPDX-License-Identifier: MIT */
/* The peer's regions that this process has mapped. Each is asked for when a pull first needs it. */
#ifndef FERRY_TRANSFER_IMPORT_H
#define FERRY_TRANSFER_IMPORT_H

#include "transfer/mirror.h"
#include "transfer/transfer.h"

enum ferry_import_state {
	FERRY_IMPORT_ASKED,
	FERRY_IMPORT_MAPPED,
	FERRY_IMPORT_FAILED,
	FERRY_IMPORT_ASK_AGAIN,
};

struct ferry_import {
	struct ferry_hash_node node;
	struct ferry_list link; /* in none once it can no longer be found */
	int32_t device; /* as in its request */
	enum ferry_import_state state;
	unsigned int users;
	bool used; /* since the last sweep */
	uint64_t idle_since;
	uint64_t flushes; /* of the cache, when it was last used */
	struct ferry_cause *failure;

	char *mapping;
	size_t length, offset;
	bool from_gpu;
	struct ferry_executor *executor; /* that opened or pinned it */

	int fd; /* in place of a mapping, if it is for borrowing */

	/* VMM memory, which is asked for segment by segment. */
	uint64_t region, send;
	struct ferry_mirrored mirrored;
};

/* Asks the peer if it has to. NULL if there is no memory. */
struct ferry_import *ferry_import_get(struct ferry_route *route, const struct ferry_offer *offer,
				      struct ferry_device destination);
/* Accepts NULL. */
void ferry_import_put(struct ferry_import *import);

/* The same two for borrows, which each map the descriptor themselves. The last one closes it. */
struct ferry_import *ferry_import_get_descriptor(struct ferry_route *route,
						 const struct ferry_offer *offer);
void ferry_import_put_descriptor(struct ferry_route *route, struct ferry_import *import);

/* Where the @bytes that an offer names begin in an import that is mapped. */
enum ferry_code ferry_import_locate(const struct ferry_import *import,
				    const struct ferry_offer *offer, size_t bytes, size_t *start,
				    struct ferry_status *why);

/* Closes those that failed or have been idle for too long or since a flush; all of them once the route is severed. */
void ferry_imports_sweep(struct ferry_route *route, uint64_t now);

#endif
