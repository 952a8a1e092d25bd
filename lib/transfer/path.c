// SPDX-License-Identifier: MIT
/* The one table of paths: what each needs of an end, and which is best for two ends. */
#include <string.h>

#include "base/status.h"
#include "base/tensor.h"
#include "memory/pages.h"
#include "transfer/transfer.h"
#include "transport/shm/shm.h"

/* Below this a system call copies the bytes sooner than a peer can map them. */
#define SHARE_BYTES (64 * KIB)
/* Below this, staging is cheaper than registering for one transfer. */
#define REGISTER_ONCE_BYTES (256 * KIB)
/*
 * process_vm_readv() pins and copies a page at a time, at a third of the speed of a plain copy.
 * Staging makes two plain copies side by side, and wins until the reader has more threads than
 * the slots can keep busy. A publisher is spared, since it would copy for each of its readers.
 */
#define STAGE_RATHER_BYTES (4 * MIB)
#define STAGE_RATHER_THREADS (FERRY_STAGING_SLOTS / 2)

/* Up to these, two copies across the bus take less time than one, or two, changes of turn on a GPU. */
#define ONE_TURN_BYTES (2 * MIB)
#define TWO_TURNS_BYTES (6 * MIB)

#define FORCED "this node was opened with FERRY_NODE_FORCE_COPY"

/* An end while it is prepared. */
struct candidate {
	const struct ferry_route *route;
	const struct ferry_end *end;
	bool destination, on_host;
	const char *trouble; /* why it has no region or no registration */
};

/* Each returns what keeps the end from a path, or NULL. */

static const char *any_end(const struct candidate *it)
{
	return NULL;
}

static const char *host_end(const struct candidate *it)
{
	return it->on_host ? NULL : "the tensor is on a GPU";
}

static const char *local_end(const struct candidate *it)
{
	return it->route->same_process ? NULL : "the peer is another process";
}

static const char *mapped_end(const struct candidate *it)
{
	const struct ferry_region *region = it->end->region;

	if (it->destination)
		return NULL;
	if (it->route->force_copy)
		return FORCED;
	if (!region || region->kind != FERRY_MEMORY_ALLOCATED || !it->on_host)
		return "the source is not host memory from ferry_alloc()";
	return region->memfd < 0 ?
		       "the allocation is small, is a receive's, or was made with no descriptor to spare" :
		       NULL;
}

static const char *shared_end(const struct candidate *it)
{
	const struct ferry_region *region = it->end->region;

	if (!it->on_host || it->destination)
		return host_end(it);
	if (it->route->force_copy)
		return FORCED;
	if (!region)
		return it->trouble;
	return ferry_pin_held(&region->pin) ? NULL : "the module does not hold the source";
}

static const char *read_end(const struct candidate *it)
{
	if (!it->on_host)
		return host_end(it);
	if (!it->destination)
		return it->route->force_copy ? FORCED : NULL;
	if (it->route->shm->read_error)
		return "the receiver may not read the sender's memory: that takes the right to ptrace it and a common PID namespace";
	return NULL;
}

static const char *gpu_end(const struct candidate *it)
{
	if (it->on_host)
		return "the tensor is not on a GPU";
	return it->route->same_process ? "the peer is this process" : NULL;
}

static const char *ipc_end(const struct candidate *it)
{
	if (it->destination || gpu_end(it))
		return gpu_end(it);
	if (it->route->force_copy)
		return FORCED;
	return it->end->region->ipc_capable ?
		       NULL :
		       "the source is neither from cuMemAlloc() nor VMM memory that was created shareable";
}

static const char *registered_end(const struct candidate *it)
{
	if (it->route->force_copy)
		return FORCED;
	return it->end->registration ? NULL : it->trouble;
}

/* The best first. */
static const struct path {
	enum ferry_path path;
	enum ferry_transport transport;
	const char *name;
	const char *(*obstacle)(const struct candidate *it);
	bool pulls;
} paths[] = {
	{ FERRY_PATH_LOCAL, FERRY_TRANSPORT_SHM, "local", local_end, true },
	{ FERRY_PATH_CUDA_IPC, FERRY_TRANSPORT_SHM, "cuda-ipc", ipc_end, true },
	{ FERRY_PATH_CUDA_STAGED, FERRY_TRANSPORT_SHM, "cuda-staged", gpu_end },
	{ FERRY_PATH_SHM_MAP, FERRY_TRANSPORT_SHM, "shm-map", mapped_end, true },
	{ FERRY_PATH_SHM_SHARE, FERRY_TRANSPORT_SHM, "shm-share", shared_end, true },
	{ FERRY_PATH_SHM_READ, FERRY_TRANSPORT_SHM, "shm-read", read_end, true },
	{ FERRY_PATH_SHM_STAGED, FERRY_TRANSPORT_SHM, "shm-staged", any_end },
	{ FERRY_PATH_VERBS, FERRY_TRANSPORT_VERBS, "verbs", registered_end },
	{ FERRY_PATH_VERBS_STAGED, FERRY_TRANSPORT_VERBS, "verbs-staged", any_end },
	{ FERRY_PATH_TCP, FERRY_TRANSPORT_TCP, "tcp", host_end },
	{ FERRY_PATH_TCP_STAGED, FERRY_TRANSPORT_TCP, "tcp-staged", any_end },
};

#define for_each_path() for (const struct path *row = paths; row < paths + ARRAY_SIZE(paths); row++)

static const struct path *row_of(enum ferry_path path)
{
	for_each_path()
		if (row->path == path)
			return row;
	return NULL;
}

static const char *obstacle(const struct path *row, const struct candidate *it)
{
	return ferry_layout_obstacle(it->end, row->path, it->destination) ?: row->obstacle(it);
}

const char *ferry_path_name(enum ferry_path path)
{
	const struct path *row = row_of(path);

	if (row)
		return row->name;
	if (path == FERRY_PATH_BORROWED)
		return "borrowed";
	return path == FERRY_PATH_AUTO ? "auto" : path == FERRY_PATH_INLINE ? "inline" : NULL;
}

bool ferry_path_pulls(enum ferry_path path)
{
	return row_of(path)->pulls;
}

bool ferry_paths_are_direct(uint32_t bits)
{
	return bits & (FERRY_PATH_BIT(FERRY_PATH_VERBS) | FERRY_PATH_BIT(FERRY_PATH_TCP));
}

static bool allows(const struct ferry_end *end, enum ferry_path path)
{
	return !end->demand || end->demand == path;
}

/* A whole pool is not registered for the sake of a few blocks. */
static bool worth_registering_once(const struct ferry_end *end)
{
	return end->demand ||
	       (end->bytes >= REGISTER_ONCE_BYTES && end->bytes >= ferry_end_extent(end) / 4);
}

static enum ferry_code register_end(struct ferry_route *route, struct ferry_end *end,
				    bool destination, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (!end->region)
		code = ferry_region_get(end->data, ferry_end_extent(end), end->device, true,
					&end->region, why);
	if (code == FERRY_INVALID_ARGUMENT && why->source == FERRY_SOURCE_FERRY)
		return code;
	if (code && worth_registering_once(end)) {
		code = ferry_region_get_once(end->data, ferry_end_extent(end), end->device,
					     &end->region, why);
		if (!code)
			end->region->can_be_staged = true;
	}
	if (code)
		return code;
	return ferry_route_register(route, end->region, destination, &end->registration, why);
}

enum ferry_code ferry_route_register(struct ferry_route *route, struct ferry_region *region,
				     bool destination, void **registration,
				     struct ferry_status *why)
{
	struct ferry_link *link = route->link;
	enum ferry_code code =
		link->ops->register_region(link, region, destination, registration, why);

	if (code == FERRY_RESOURCE_EXHAUSTED && region->bytes <= ferry_memlock_limit() &&
	    ferry_cache_make_room())
		code = link->ops->register_region(link, region, destination, registration, why);
	return code;
}

static bool worth_sharing(const struct ferry_route *route, const struct ferry_end *source)
{
	if (!route->shm)
		return false;
	if (source->demand)
		return source->demand == FERRY_PATH_SHM_SHARE;
	return source->bytes >= SHARE_BYTES && !route->same_process && ferry_module_present();
}

/* Gets what the zero-copy paths need. A failure only rules those out. */
static enum ferry_code reach(struct ferry_route *route, struct ferry_end *end, bool destination,
			     struct ferry_status *why)
{
	/* A small host tensor travels inside a message, unless the receiver is far behind. */
	bool small = !end->demand && !end->region && end->bytes <= route->link->inline_limit;
	bool exposed = !route->force_copy && !small;

	if (exposed && route->link->ops->register_region && allows(end, FERRY_PATH_VERBS) &&
	    !ferry_layout_obstacle(end, FERRY_PATH_VERBS, destination))
		return register_end(route, end, destination, why);
	if (end->region)
		return FERRY_OK;
	/* Whatever the path, holding an allocation keeps ferry_free() from pulling it away. */
	return ferry_region_get(end->data, ferry_end_extent(end), end->device,
				exposed && !destination && worth_sharing(route, end), &end->region,
				why);
}

static enum ferry_code refuse_demand(const struct candidate *it, struct ferry_status *why)
{
	const struct path *row = row_of(it->end->demand);
	enum ferry_transport transport = it->route->link->transport;

	if (row->transport != transport)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the path %s is not available: the peer is connected over %s",
				  row->name, ferry_transport_name(transport));
	return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the path %s is not available: %s",
			  row->name, obstacle(row, it));
}

enum ferry_code ferry_end_prepare(struct ferry_route *route, struct ferry_end *end,
				  bool destination, struct ferry_status *why)
{
	struct candidate it = { route, end, destination, ferry_device_is_host(end->device) };
	struct ferry_status trouble;
	enum ferry_code code = ferry_end_check(end, why);

	if (code)
		return code;
	/* This also checks that a GPU tensor lies where it says. */
	if (!it.on_host) {
		code = ferry_region_get(end->data, ferry_end_extent(end), end->device, false,
					&end->region, why);
		if (code)
			return code;
	}
	trouble.message[0] = '\0';
	it.trouble = trouble.message;
	code = reach(route, end, destination, &trouble);
	/* Memory that Ferry knows to be a GPU's would fault under a host copy. */
	if (code == FERRY_INVALID_ARGUMENT && trouble.source == FERRY_SOURCE_FERRY && !end->region)
		return ferry_fail_with(why, &trouble);
	code = destination ? ferry_region_check_writable(end->region, why) : FERRY_OK;
	if (code) {
		ferry_end_release(end);
		return code;
	}
	/* A link whose transport is gone serves only what has arrived already. */
	if (end->demand == FERRY_PATH_INLINE || !route->link->transport)
		return FERRY_OK;

	for_each_path()
		if (row->transport == route->link->transport && allows(end, row->path) &&
		    !obstacle(row, &it))
			end->paths |= FERRY_PATH_BIT(row->path);
	if (end->paths)
		return FERRY_OK;
	code = refuse_demand(&it, why);
	ferry_end_release(end);
	return code;
}

void ferry_end_release(struct ferry_end *end)
{
	ferry_region_put(end->region);
	end->region = NULL;
	end->registration = NULL;
	end->paths = 0;
}

static void append_names(struct ferry_status *why, const char *whose, uint32_t bits)
{
	const char *separator = "";

	ferry_status_append(why, "%s", whose);
	for_each_path() {
		if (bits & FERRY_PATH_BIT(row->path)) {
			ferry_status_append(why, "%s %s", separator, row->name);
			separator = ",";
		}
	}
}

/* The best of the offered paths tells why the destination cannot take it. */
static void append_obstacle(const struct ferry_route *route, uint32_t offered,
			    const struct ferry_end *end, struct ferry_status *why)
{
	const struct candidate it = { route, end, true, ferry_device_is_host(end->device),
				      "the destination could not be registered with the NIC" };

	for_each_path() {
		if (offered & FERRY_PATH_BIT(row->path) &&
		    row->transport == route->link->transport && allows(end, row->path) &&
		    obstacle(row, &it)) {
			ferry_status_append(why, ": %s", obstacle(row, &it));
			return;
		}
	}
}

/*
 * Processes that share a GPU take turns at it, and a copy within the GPU waits for its process's
 * turn. A copy to or from the host does not, unless gaps make it a kernel.
 */
static bool host_is_faster(const struct ferry_route *route, const struct ferry_offer *offer,
			   const struct ferry_end *destination, uint32_t common)
{
	if (!offer->on_gpu || offer->span || destination->layout ||
	    offer->on_gpu != ferry_offer_gpu(destination))
		return false;
	/* Tensors that come together share their turns. */
	if (!(common & FERRY_PATH_BIT(FERRY_PATH_CUDA_IPC)))
		return destination->bytes <= TWO_TURNS_BYTES / route->receiving_count;
	/* The receiver of a stream keeps its turn. */
	return destination->bytes <= ONE_TURN_BYTES && route->sent_last && !destination->fetched &&
	       route->receiving_count == 1;
}

enum ferry_code ferry_path_choose(const struct ferry_route *route, const struct ferry_offer *offer,
				  const struct ferry_end *destination, enum ferry_path *path,
				  struct ferry_status *why)
{
	uint32_t offered = offer->paths, common = offered & destination->paths;
	bool source_on_gpu = offer->on_gpu;

	/* Between a GPU and pageable memory the driver would stage the copy, and block. */
	if (source_on_gpu == ferry_device_is_host(destination->device))
		common &= ~FERRY_PATH_BIT(FERRY_PATH_LOCAL);
	if (common & FERRY_PATH_BIT(FERRY_PATH_SHM_STAGED) && !destination->fetched &&
	    destination->bytes >= STAGE_RATHER_BYTES &&
	    route->copier.threads <= STAGE_RATHER_THREADS)
		common &= ~FERRY_PATH_BIT(FERRY_PATH_SHM_READ);
	if (common & FERRY_PATH_BIT(FERRY_PATH_SHM_STAGED) &&
	    host_is_faster(route, offer, destination, common))
		common &= ~(FERRY_PATH_BIT(FERRY_PATH_CUDA_IPC) |
			    FERRY_PATH_BIT(FERRY_PATH_CUDA_STAGED));
	for_each_path() {
		if (common & FERRY_PATH_BIT(row->path)) {
			*path = row->path;
			return FERRY_OK;
		}
	}
	ferry_fail(why, FERRY_FAILED_PRECONDITION, "the demanded path is not available");
	append_names(why, ": the sender can use", offered);
	if (destination->demand)
		ferry_status_append(why, " and the receiver demands %s",
				    ferry_path_name(destination->demand));
	else
		append_names(why, " and the receiver", destination->paths);
	append_obstacle(route, offered, destination, why);
	return FERRY_FAILED_PRECONDITION;
}
