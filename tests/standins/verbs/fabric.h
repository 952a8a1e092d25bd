/* SPDX-License-Identifier: GPL-2.0-only */
/* What the stand-in's two halves share: devices.c has devices and memory, queues.c the traffic. */
#ifndef FERRY_TESTS_STANDINS_VERBS_FABRIC_H
#define FERRY_TESTS_STANDINS_VERBS_FABRIC_H

#include <stdio.h>
#include <stdlib.h>

#include "base/list.h"
#include "standin.h"

extern struct standin verbs_standin;

/* Each entry point holds the one lock until it returns. */
int standin_lock(void);
void standin_unlock(const int *unused);
#define LOCKED() __attribute__((cleanup(standin_unlock), unused)) int locked_ = standin_lock()

static inline void standin_require(bool condition, const char *rule)
{
	if (condition)
		return;
	fprintf(stderr, "# the stand-in libibverbs requires that %s\n", rule);
	abort();
}

void *standin_new(size_t bytes);
void standin_delete(void *object);

static inline struct standin_device *standin_device_of(const struct ibv_context *context)
{
	return container_of(context->device, struct standin_device, ibv);
}

/* Where the NIC finds a range, or NULL if @key does not allow @access to all of it. */
char *standin_translate(const struct ibv_pd *pd, uint32_t key, uint64_t address, size_t bytes,
			int access);
void standin_post_event(struct ibv_context *context, struct ibv_async_event event);

extern const struct ibv_context_ops standin_queue_ops;
void standin_release(struct standin_device *device);
void standin_fail_held(struct standin_device *device, enum ibv_wc_status status);

#endif
