// SPDX-License-Identifier: MIT
#include "transfer/gpu_slots.h"

#include <stdlib.h>

#include "exec/interop.h"

static struct ferry_gpu_slots *slots_on(struct ferry_route *route, struct ferry_device device)
{
	struct ferry_gpu_slots *slots;

	ferry_list_for_each(slots, &route->gpu_slots, link)
		if (slots->device.ordinal == device.ordinal)
			return slots;
	slots = malloc(sizeof(*slots));
	if (!slots)
		return NULL;
	*slots = (struct ferry_gpu_slots){ .device = device, .id = ferry_region_new_id() };
	ferry_list_append(&route->gpu_slots, &slots->link);
	return slots;
}

struct ferry_gpu_slots *ferry_gpu_slots_offer(struct ferry_route *route,
					      const struct ferry_end *source,
					      struct ferry_offer *offer)
{
	struct ferry_gpu_slots *slots = slots_on(route, source->device);

	if (!slots) {
		offer->paths &= ~FERRY_PATH_BIT(FERRY_PATH_CUDA_STAGED);
		return NULL;
	}
	slots->offers++;
	offer->gpu_slots = slots->id;
	return slots;
}

void ferry_gpu_slots_put(struct ferry_gpu_slots *slots)
{
	if (slots)
		slots->offers--;
}

static void mark_used(struct ferry_gpu_slots *slots)
{
	slots->used = true;
	slots->flushes = ferry_cache_flushes();
}

char *ferry_gpu_slots_window(struct ferry_gpu_slots *slots, const struct ferry_grant *grant)
{
	uint64_t offset = grant->window.address;

	if (!slots || !slots->data || offset > FERRY_GPU_STAGING_BYTES ||
	    grant->bytes > FERRY_GPU_STAGING_BYTES - offset)
		return NULL;
	mark_used(slots);
	return slots->data + offset;
}

struct ferry_gpu_slots *ferry_gpu_slots_find(struct ferry_route *route, uint64_t id)
{
	struct ferry_gpu_slots *slots;

	ferry_list_for_each(slots, &route->gpu_slots, link)
		if (slots->id == id)
			break;
	return slots;
}

enum ferry_code ferry_gpu_slots_allocate(struct ferry_gpu_slots *slots, struct ferry_status *why)
{
	struct ferry_executor *executor;
	void *data = slots->data;
	enum ferry_code code = ferry_executor_get(slots->device, &executor, why);

	if (!code && !data)
		code = ferry_gpu_alloc(executor, FERRY_GPU_STAGING_BYTES, &data, why);
	if (code)
		return code;
	slots->data = data;
	mark_used(slots);
	return FERRY_OK;
}

static void destroy(struct ferry_route *route, struct ferry_gpu_slots *slots)
{
	struct ferry_executor *executor;

	if (slots->data && !route->severed)
		route->hooks->forget(route, slots->id);
	if (slots->data && !ferry_executor_get(slots->device, &executor, NULL))
		ferry_gpu_free(executor, slots->data);
	ferry_list_remove(&slots->link);
	free(slots);
}

static bool has_expired(const struct ferry_gpu_slots *slots, uint64_t now)
{
	return slots->data && (slots->flushes != ferry_cache_flushes() ||
			       now - slots->idle_since >= ferry_cache_idle_timeout_ns());
}

void ferry_gpu_slots_sweep(struct ferry_route *route, uint64_t now)
{
	struct ferry_gpu_slots *slots, *next;

	ferry_list_for_each_safe(slots, next, &route->gpu_slots, link) {
		if (slots->used)
			slots->idle_since = now;
		slots->used = false;
		if (!slots->offers && (route->severed || has_expired(slots, now)))
			destroy(route, slots);
	}
}
