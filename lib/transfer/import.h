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
	int32_t device; /* the GPU that will copy from it, or -1 */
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

	/* VMM memory, which is asked for segment by segment. */
	uint64_t region, send;
	struct ferry_mirrored mirrored;
};

/* Asks the peer if it has to. NULL if there is no memory. */
struct ferry_import *ferry_import_get(struct ferry_route *route, const struct ferry_offer *offer,
				      struct ferry_device destination);
/* Accepts NULL. */
void ferry_import_put(struct ferry_import *import);

/* Closes those that failed or have been idle for too long or since a flush; all of them once the route is severed. */
void ferry_imports_sweep(struct ferry_route *route, uint64_t now);

#endif
