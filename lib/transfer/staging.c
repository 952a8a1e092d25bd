// SPDX-License-Identifier: MIT
#include "transfer/staging.h"

#include <errno.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/tensor.h"
#include "exec/interop.h"
#include "memory/pages.h"
#include "transport/shm/shm.h"

#define SLOT_BYTES MIB
/* For a NIC under a tight memlock limit: both directions together then take 1 MiB. */
#define SMALL_SLOT_BYTES (64 * KIB)
#define TIGHT_MEMLOCK_BYTES (256 * MIB)

static size_t total_bytes(const struct ferry_staging *staging)
{
	return FERRY_STAGING_SLOTS * staging->slot_bytes;
}

static enum ferry_code register_slots(struct ferry_route *route, struct ferry_staging *staging,
				      struct ferry_status *why)
{
	const struct ferry_device host = { FERRY_PLATFORM_HOST };
	enum ferry_code code = ferry_region_get_once(staging->data, total_bytes(staging), host,
						     &staging->region, why);

	if (!code)
		code = ferry_route_register(route, staging->region, staging == &route->staging_in,
					    &staging->registration, why);
	return code;
}

static enum ferry_code allocate(struct ferry_route *route, struct ferry_staging *staging,
				struct ferry_status *why)
{
	bool for_nic = route->link->ops->register_region;
	enum ferry_code code;
	void *data;

	if (route->shm) {
		staging->data =
			(staging == &route->staging_in ? route->shm->in : route->shm->out)->staging;
		staging->slot_bytes = FERRY_SHM_STAGING_BYTES / FERRY_STAGING_SLOTS;
		return FERRY_OK;
	}
	staging->slot_bytes = for_nic && ferry_memlock_limit() < TIGHT_MEMLOCK_BYTES ?
				      SMALL_SLOT_BYTES :
				      SLOT_BYTES;
	data = mmap(NULL, total_bytes(staging), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
		    -1, 0);
	if (data == MAP_FAILED)
		return ferry_fail_errno(why, errno, "allocating a staging buffer");
	madvise(data, total_bytes(staging), MADV_DONTFORK);
	staging->data = data;
	code = for_nic ? register_slots(route, staging, why) : FERRY_OK;
	if (code) {
		ferry_status_prefix(why, "staging");
		ferry_staging_release(route, staging);
	}
	return code;
}

enum ferry_code ferry_staging_prepare(struct ferry_route *route, struct ferry_staging *staging,
				      struct ferry_device device, struct ferry_status *why)
{
	enum ferry_code code = staging->data ? FERRY_OK : allocate(route, staging, why);
	struct ferry_executor *executor;

	staging->used = true;
	if (code || ferry_device_is_host(device) || staging->pinned_by)
		return code;
	/* A node's link to itself has one buffer for both directions. */
	if (route->staging_in.data == route->staging_out.data &&
	    (route->staging_in.pinned_by || route->staging_out.pinned_by))
		return FERRY_OK;
	code = ferry_executor_get(device, &executor, why);
	if (!code)
		code = ferry_gpu_pin(executor, staging->data, total_bytes(staging), 0, why);
	if (!code)
		staging->pinned_by = executor;
	return code;
}

void ferry_staging_release(struct ferry_route *route, struct ferry_staging *staging)
{
	if (!staging->data || staging->busy)
		return;
	if (staging->pinned_by)
		ferry_gpu_unpin(staging->pinned_by, staging->data);
	ferry_region_put(staging->region);
	if (!route->shm)
		munmap(staging->data, total_bytes(staging));
	/* A GPU whose driver has pinned the pages would go on using the old ones. */
	else if (staging == &route->staging_in && !route->slots_met_gpu)
		madvise(staging->data, total_bytes(staging), MADV_REMOVE);
	*staging = (struct ferry_staging){ 0 };
}

struct ferry_piece *ferry_piece_new(struct ferry_route *route, struct ferry_staging *staging,
				    struct ferry_list *pieces, size_t offset, size_t bytes)
{
	struct ferry_piece *piece = ferry_pool_get(&route->piece_pool);

	if (!piece)
		return NULL;
	*piece = (struct ferry_piece){ .offset = offset, .bytes = bytes, .slot = FERRY_NO_SLOT };
	if (staging) {
		piece->slot = __builtin_ctz(~staging->busy);
		staging->busy |= 1u << piece->slot;
	}
	ferry_list_append(pieces, &piece->link);
	return piece;
}

void ferry_piece_free(struct ferry_route *route, struct ferry_staging *staging,
		      struct ferry_piece *piece)
{
	if (piece->slot != FERRY_NO_SLOT)
		staging->busy &= ~(1u << piece->slot);
	ferry_list_remove(&piece->link);
	ferry_pool_put(&route->piece_pool, piece);
}
