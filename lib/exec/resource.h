/* SPDX-License-Identifier: MIT */
/* State that is attached to an executor or a stream, and made on first use. */
#ifndef FERRY_EXEC_RESOURCE_H
#define FERRY_EXEC_RESOURCE_H

#include <ferry/executor.h>
#include <pthread.h>

struct ferry_resources {
	pthread_mutex_t lock; /* held to create; recursive, because one resource may need another */
	struct ferry_resource *_Atomic newest;
};

void ferry_resources_init(struct ferry_resources *resources);

enum ferry_code ferry_resources_get(struct ferry_resources *resources,
				    struct ferry_executor *executor, void *owner,
				    const struct ferry_resource_type *type, void **resource,
				    struct ferry_status *why);

/* Destroys them all. The set can still be used. */
void ferry_resources_clear(struct ferry_resources *resources, struct ferry_executor *executor);

#endif
