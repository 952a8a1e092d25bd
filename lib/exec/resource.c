// SPDX-License-Identifier: MIT
/* The list only grows while its owner lives, so a resource that exists is found under no lock. */
#include "exec/resource.h"

#include <stdlib.h>

#include "base/options.h"
#include "base/status.h"

struct ferry_resource {
	struct ferry_resource *older;
	const struct ferry_resource_type *type;
	void (*destroy)(void *resource);
	void *value;
};

void ferry_resources_init(struct ferry_resources *resources)
{
	*resources = (struct ferry_resources){ PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP };
}

static bool find(struct ferry_resources *resources, const struct ferry_resource_type *type,
		 void **value)
{
	for (struct ferry_resource *at = resources->newest; at; at = at->older) {
		if (at->type == type) {
			*value = at->value;
			return true;
		}
	}
	return false;
}

static enum ferry_code create(struct ferry_resources *resources, struct ferry_executor *executor,
			      void *owner, const struct ferry_resource_type *type, void **value,
			      struct ferry_status *why)
{
	struct ferry_resource_type own;
	struct ferry_resource *made;
	enum ferry_code code =
		ferry_options_read(&own, sizeof(own), type, "ferry_resource_type", why);

	if (code)
		return code;
	if (!own.create)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the resource's type has no create function");
	made = calloc(1, sizeof(*made));
	if (!made)
		return ferry_fail_no_memory(why, "a resource");
	code = ferry_executor_enter(executor, why);
	if (!code) {
		code = own.create(owner, &made->value, why);
		ferry_executor_leave(executor);
	}
	if (code) {
		free(made);
		return code;
	}
	made->type = type;
	made->destroy = own.destroy;
	made->older = resources->newest;
	resources->newest = made;
	*value = made->value;
	return FERRY_OK;
}

enum ferry_code ferry_resources_get(struct ferry_resources *resources,
				    struct ferry_executor *executor, void *owner,
				    const struct ferry_resource_type *type, void **resource,
				    struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (find(resources, type, resource))
		return FERRY_OK;
	pthread_mutex_lock(&resources->lock);
	if (!find(resources, type, resource))
		code = create(resources, executor, owner, type, resource, why);
	pthread_mutex_unlock(&resources->lock);
	return code;
}

void ferry_resources_clear(struct ferry_resources *resources, struct ferry_executor *executor)
{
	bool entered = resources->newest && !ferry_executor_enter(executor, NULL);

	while (resources->newest) {
		struct ferry_resource *resource = resources->newest;

		resources->newest = resource->older;
		if (resource->destroy)
			resource->destroy(resource->value);
		free(resource);
	}
	if (entered)
		ferry_executor_leave(executor);
}
