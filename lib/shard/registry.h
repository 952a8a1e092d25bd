/* SPDX-License-Identifier: MIT */
/*
 * The relaying readers of one version, which its first owner keeps. Each is given an earlier one as its
 * upstream, so they form no cycle. The caller has a lock.
 */
#ifndef FERRY_SHARD_REGISTRY_H
#define FERRY_SHARD_REGISTRY_H

#include "shard/requests.h"

/* All zeros is an empty one. */
struct ferry_registry {
	struct ferry_bytes readers;
	uint32_t count;
};

void ferry_registry_join(struct ferry_registry *registry, const struct ferry_join *join,
			 struct ferry_writer *reply);
void ferry_registry_leave(struct ferry_registry *registry, const struct ferry_leave *leave,
			  struct ferry_writer *reply);

#endif
