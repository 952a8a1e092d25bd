// SPDX-License-Identifier: MIT
#include "transfer/import.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/clock.h"
#include "base/counters.h"
#include "base/log.h"
#include "base/tensor.h"
#include "exec/interop.h"
#include "memory/pages.h"
#include "transport/shm/shm.h"

#define ANY_DEVICE INT32_MIN

static struct ferry_import *find(struct ferry_route *route, uint64_t region, int32_t device)
{
	struct ferry_hash_node *node = NULL;

	while ((node = ferry_hash_find(&route->imports, ferry_hash_number(region), node))) {
		struct ferry_import *import = container_of(node, struct ferry_import, node);

		if (device == ANY_DEVICE || import->device == device)
			return import;
	}
	return NULL;
}

static void ask(struct ferry_route *route, const struct ferry_import *import)
{
	route->hooks->import(
		route, &(struct ferry_import_request){ import->send, import->region, import->device,
						       import->mirrored.count,
						       ferry_mirrored_next_id(&import->mirrored) });
}

static struct ferry_import *get(struct ferry_route *route, const struct ferry_offer *offer,
				int32_t device)
{
	struct ferry_import *import = find(route, offer->region, device);

	if (!import) {
		import = calloc(1, sizeof(*import));
		if (!import)
			return NULL;
		import->device = device;
		import->region = offer->region;
		import->send = offer->send;
		ferry_hash_add(&route->imports, &import->node, ferry_hash_number(offer->region));
		ferry_list_append(&route->import_list, &import->link);
		ask(route, import);
	}
	import->users++;
	import->used = true;
	import->flushes = ferry_cache_flushes();
	return import;
}

struct ferry_import *ferry_import_get(struct ferry_route *route, const struct ferry_offer *offer,
				      struct ferry_device destination)
{
	return get(route, offer,
		   ferry_device_is_host(destination) ? FERRY_IMPORT_FOR_HOST : destination.ordinal);
}

struct ferry_import *ferry_import_get_descriptor(struct ferry_route *route,
						 const struct ferry_offer *offer)
{
	return get(route, offer, FERRY_IMPORT_FOR_BORROW);
}

enum ferry_code ferry_import_locate(const struct ferry_import *import,
				    const struct ferry_offer *offer, size_t bytes, size_t *start,
				    struct ferry_status *why)
{
	if (__builtin_add_overflow(import->offset, offer->region_offset, start) ||
	    *start > import->length || bytes > import->length - *start)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer offers %zu bytes at offset %" PRIu64
				  " of a region of %zu",
				  bytes, offer->region_offset, import->length);
	return FERRY_OK;
}

static void unmap(struct ferry_import *import)
{
	if (import->device == FERRY_IMPORT_FOR_BORROW) {
		close(import->fd);
		return;
	}
	if (import->mirrored.mirror)
		return;
	if (import->from_gpu) {
		ferry_gpu_ipc_close(import->executor, import->mapping);
		return;
	}
	if (import->executor)
		ferry_gpu_unpin(import->executor, import->mapping);
	munmap(import->mapping, import->length);
}

void ferry_import_put(struct ferry_import *import)
{
	if (!import || --import->users || !ferry_list_empty(&import->link))
		return;
	if (import->state == FERRY_IMPORT_MAPPED) {
		unmap(import);
		ferry_count(FERRY_COUNTER_IMPORTS_CLOSED, 1);
	}
	ferry_mirrored_release(&import->mirrored);
	ferry_cause_free(import->failure);
	free(import);
}

static void unlist(struct ferry_route *route, struct ferry_import *import)
{
	if (import->state == FERRY_IMPORT_ASKED)
		import->state = FERRY_IMPORT_ASK_AGAIN;
	ferry_hash_remove(&route->imports, &import->node);
	ferry_list_remove(&import->link);
}

static void drop(struct ferry_route *route, struct ferry_import *import)
{
	unlist(route, import);
	import->users++;
	ferry_import_put(import);
}

void ferry_import_put_descriptor(struct ferry_route *route, struct ferry_import *import)
{
	if (import && import->users == 1 && !ferry_list_empty(&import->link))
		unlist(route, import);
	ferry_import_put(import);
}

static enum ferry_code executor_of(const struct ferry_import *import,
				   struct ferry_executor **executor, struct ferry_status *why)
{
	return ferry_executor_get((struct ferry_device){ FERRY_PLATFORM_CUDA, import->device },
				  executor, why);
}

static enum ferry_code map_from_host(struct ferry_import *import, int fd, struct ferry_status *why)
{
	struct ferry_executor *executor;
	void *mapping = NULL;
	enum ferry_code code = ferry_pages_map(fd, import->length, false, &mapping, why);

	import->mapping = mapping;
	if (code || import->device < 0)
		return code;
	code = executor_of(import, &executor, why);
	if (!code)
		code = ferry_gpu_pin(executor, mapping, import->length, FERRY_PIN_READ_ONLY, why);
	if (code)
		unmap(import);
	else
		import->executor = executor;
	return code;
}

static enum ferry_code map_from_gpu(struct ferry_import *import, const struct ferry_export *export,
				    struct ferry_status *why)
{
	enum ferry_code code = executor_of(import, &import->executor, why);
	struct ferry_ipc_handle handle;
	void *mapping = NULL;

	memcpy(handle.bytes, export->ipc_handle, sizeof(handle.bytes));
	if (!code)
		code = ferry_gpu_ipc_open(import->executor, &handle, &mapping, why);
	import->mapping = mapping;
	import->from_gpu = true;
	return code;
}

static enum ferry_code join_mirror(struct ferry_route *route, struct ferry_import *import,
				   const struct ferry_export *export, struct ferry_status *why)
{
	enum ferry_code code = executor_of(import, &import->executor, why);
	struct ferry_import *other;

	if (code)
		return code;
	ferry_list_for_each(other, &route->import_list, link)
		if (other->device == import->device &&
		    ferry_mirrored_join(&import->mirrored, other->mirrored.mirror, export))
			return FERRY_OK;
	return ferry_mirrored_begin(&import->mirrored, import->executor, export, why);
}

/* Leaves the mapping NULL until the last segment is there. */
static enum ferry_code map_segment(struct ferry_route *route, struct ferry_import *import,
				   const struct ferry_export *export, int fd,
				   struct ferry_status *why)
{
	enum ferry_code code =
		import->mirrored.mirror ? FERRY_OK : join_mirror(route, import, export, why);

	if (!code)
		code = ferry_mirrored_extend(&import->mirrored, &export->segment, fd, why);
	import->from_gpu = true;
	import->mapping = code ? NULL : ferry_mirrored_data(&import->mirrored, import->length);
	return code;
}

static enum ferry_code map(struct ferry_route *route, struct ferry_import *import,
			   const struct ferry_export *export, int fd, struct ferry_status *why)
{
	import->length = export->length;
	import->offset = export->offset;
	if (export->kind == FERRY_EXPORT_SEGMENT && import->device >= 0)
		return map_segment(route, import, export, fd, why);
	if (export->kind == FERRY_EXPORT_IPC && import->device >= 0 && !import->mirrored.mirror)
		return map_from_gpu(import, export, why);
	if (export->kind == FERRY_EXPORT_HOST && fd >= 0 && !import->mirrored.mirror)
		return map_from_host(import, fd, why);
	return ferry_fail(why, FERRY_DATA_LOSS,
			  "the peer's export of kind %u is not what was asked for", export->kind);
}

static void settle(struct ferry_import *import, const struct ferry_status *failure)
{
	if (!failure) {
		import->state = FERRY_IMPORT_MAPPED;
		ferry_count(FERRY_COUNTER_IMPORTS, 1);
		return;
	}
	ferry_log(FERRY_LOG_INFO, "a peer's memory cannot be mapped: %s", failure->message);
	ferry_mirrored_release(&import->mirrored);
	import->state = FERRY_IMPORT_FAILED;
	import->failure = ferry_cause_keep(failure);
}

/* Takes @fd over. */
static void keep_descriptor(struct ferry_import *import, const struct ferry_export *export, int *fd)
{
	import->length = export->length;
	import->offset = export->offset;
	import->fd = *fd;
	*fd = -1;
	settle(import, NULL);
}

void ferry_import_answered(struct ferry_route *route, const struct ferry_export *export,
			   const struct ferry_status *failure)
{
	struct ferry_import *import = find(route, export->region, export->device);
	struct ferry_status why;
	int fd = -1;

	/* Taken even if nobody wants it, to keep the descriptors in step with the messages. */
	if (!failure && export->has_descriptor && ferry_shm_take_descriptor(route->shm, &fd, &why))
		failure = &why;
	/* An answer to an earlier import of the region may still come, and be for another segment. */
	if (import && import->state == FERRY_IMPORT_ASKED &&
	    export->index == import->mirrored.count) {
		if (export->gone)
			drop(route, import);
		else if (failure)
			settle(import, failure);
		else if (import->device == FERRY_IMPORT_FOR_BORROW && fd >= 0)
			keep_descriptor(import, export, &fd);
		else if (map(route, import, export, fd, &why))
			settle(import, &why);
		else if (import->mapping)
			settle(import, NULL);
		else
			ask(route, import);
	}
	if (fd >= 0)
		close(fd);
}

void ferry_import_forget(struct ferry_route *route, uint64_t region)
{
	struct ferry_import *import;

	while ((import = find(route, region, ANY_DEVICE)))
		drop(route, import);
}

void ferry_imports_sweep(struct ferry_route *route, uint64_t now)
{
	struct ferry_import *import, *next;

	ferry_list_for_each_safe(import, next, &route->import_list, link) {
		if (import->used || import->users)
			import->idle_since = now;
		import->used = false;
		if (route->severed || import->state == FERRY_IMPORT_FAILED ||
		    (!import->users && import->flushes != ferry_cache_flushes()) ||
		    now - import->idle_since >= ferry_cache_idle_timeout_ns())
			drop(route, import);
	}
}
