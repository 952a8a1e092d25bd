// SPDX-License-Identifier: MIT
#include "transfer/path.h"

#include "base/tensor.h"
#include "exec/interop.h"
#include "transfer/mapping/import.h"

/*
 * process_vm_readv() pins and copies a page at a time, at a third of the speed of a plain copy.
 * Staging makes two plain copies side by side, and wins until the reader has more threads than
 * the bounce buffers can keep busy. A publisher is spared, since it would copy for each reader.
 */
#define STAGE_RATHER_BYTES (4 * MIB)
#define STAGE_RATHER_THREADS (FERRY_BOUNCE_BUFFERS / 2)

/* Up to these, two copies across the bus take less time than one, or two, changes of turn on a GPU. */
#define ONE_TURN_BYTES (2 * MIB)
#define TWO_TURNS_BYTES (6 * MIB)

/* A work request, or one more range for a socket, costs about as much as copying this. */
#define SHORTEST_WRITTEN_RUN KIB
/* The kernel pins each range that it reads from another process. */
#define SHORTEST_READ_RUN (4 * KIB)

#define FORCED "this node was opened with FERRY_NODE_FORCE_COPY"
#define STAGED ", which are staged unless both ends demand this path"

/* One area of an end, while the paths are worked out for those on the host or for those on GPUs. */
struct candidate {
	const struct ferry_transfers *transfers;
	const struct ferry_data *data;
	bool destination, on_host;
	const char *trouble; /* why it has no region or no registration */
	const struct ferry_area *area;
};

/* Each returns what keeps the area from a path, or NULL. */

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
	return it->transfers->mappings.same_process ? NULL : "the peer is another process";
}

static const char *mapped_end(const struct candidate *it)
{
	const struct ferry_region *region = it->area->region;

	if (it->destination)
		return NULL;
	if (it->transfers->force_copy)
		return FORCED;
	if (!region || region->kind != FERRY_MEMORY_ALLOCATED || !it->on_host)
		return "the source is not host memory from ferry_alloc()";
	return region->memfd < 0 ?
		       "the allocation is small, is a receive's, or was made with no descriptor to spare" :
		       NULL;
}

static const char *shared_end(const struct candidate *it)
{
	const struct ferry_region *region = it->area->region;

	if (!it->on_host || it->destination)
		return host_end(it);
	if (it->transfers->force_copy)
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
		return it->transfers->force_copy ? FORCED : NULL;
	if (!ferry_mappings_can_read(&it->transfers->mappings))
		return "the receiver may not read the sender's memory: that takes the right to ptrace it and a common PID namespace";
	return NULL;
}

static const char *gpu_end(const struct candidate *it)
{
	if (it->on_host && !it->data->pinned)
		return "the tensor is not on a GPU, and is not pinned";
	return it->transfers->mappings.same_process ? "the peer is this process" : NULL;
}

static const char *ipc_end(const struct candidate *it)
{
	if (it->destination || gpu_end(it))
		return gpu_end(it);
	if (it->on_host)
		return "the source is not on a GPU";
	if (it->transfers->force_copy)
		return FORCED;
	return it->area->region->ipc_capable ?
		       NULL :
		       "the source is neither from cuMemAlloc() nor VMM memory that was created shareable";
}

/* An offer names the bounce buffers of one GPU. */
static const char *gpu_staged_end(const struct candidate *it)
{
	const struct ferry_members *members = it->destination ? NULL : it->data->members;

	if (members && (members->arrangement->on_several_gpus ||
			(it->on_host && !ferry_data_on_host(it->data))))
		return "the source is on several devices";
	return gpu_end(it);
}

static const char *registered_end(const struct candidate *it)
{
	if (it->transfers->force_copy)
		return FORCED;
	return it->area->registration ? NULL : it->trouble;
}

/* The best first. */
static const struct path {
	enum ferry_path path;
	enum ferry_transport transport;
	const char *name;
	const char *(*obstacle)(const struct candidate *it);
} paths[] = {
	{ FERRY_PATH_LOCAL, FERRY_TRANSPORT_SHM, "local", local_end },
	{ FERRY_PATH_CUDA_IPC, FERRY_TRANSPORT_SHM, "cuda-ipc", ipc_end },
	{ FERRY_PATH_CUDA_STAGED, FERRY_TRANSPORT_SHM, "cuda-staged", gpu_staged_end },
	{ FERRY_PATH_SHM_MAP, FERRY_TRANSPORT_SHM, "shm-map", mapped_end },
	{ FERRY_PATH_SHM_SHARE, FERRY_TRANSPORT_SHM, "shm-share", shared_end },
	{ FERRY_PATH_SHM_READ, FERRY_TRANSPORT_SHM, "shm-read", read_end },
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

const char *ferry_path_name(enum ferry_path path)
{
	const struct path *row = row_of(path);

	if (row)
		return row->name;
	if (path == FERRY_PATH_BORROWED)
		return "borrowed";
	return path == FERRY_PATH_AUTO ? "auto" : path == FERRY_PATH_INLINE ? "inline" : NULL;
}

const char *ferry_path_runs_obstacle(const struct ferry_data *data, bool gpus, enum ferry_path path,
				     bool destination)
{
	size_t runs = ferry_data_runs_on(data, gpus), mean_run;

	if (runs <= 1 || data->demand)
		return NULL;
	mean_run = ferry_data_bytes_on(data, gpus) / runs;
	if (FERRY_PATH_BIT(path) & FERRY_DIRECT_PATHS && mean_run < SHORTEST_WRITTEN_RUN)
		return "the tensor lies in runs of less than 1 KiB" STAGED;
	if (path == FERRY_PATH_SHM_READ && !destination && mean_run < SHORTEST_READ_RUN)
		return "the source lies in runs of less than 4 KiB" STAGED;
	return NULL;
}

/* What keeps any of those areas from a path, or NULL. */
static const char *obstacle(const struct path *row, struct candidate *it)
{
	const char *found =
		ferry_path_runs_obstacle(it->data, !it->on_host, row->path, it->destination);

	if (!it->destination && FERRY_PATH_BIT(row->path) & FERRY_MAPPED_PATHS &&
	    ferry_data_area_count(it->data) > FERRY_MAX_IMPORTS)
		return "the source lies in more allocations than a process maps";
	ferry_data_for_each_area(it->area, it->data) {
		if (found)
			break;
		if (ferry_device_is_host(it->area->device) == it->on_host)
			found = row->obstacle(it);
	}
	return found;
}

static bool is_open_to(const struct path *row, const struct candidate *it)
{
	return row->transport == it->transfers->session->transport &&
	       ferry_data_allows(it->data, row->path);
}

static enum ferry_code list_paths(struct candidate *it, uint32_t *found, struct ferry_status *why)
{
	const struct path *demanded;

	for_each_path()
		if (is_open_to(row, it) && !obstacle(row, it))
			*found |= FERRY_PATH_BIT(row->path);
	if (*found)
		return FERRY_OK;
	demanded = row_of(it->data->demand);
	if (!is_open_to(demanded, it))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the path %s is not available: the peer is connected over %s",
				  demanded->name,
				  ferry_transport_name(it->transfers->session->transport));
	return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the path %s is not available: %s",
			  demanded->name, obstacle(demanded, it));
}

enum ferry_code ferry_paths_list(const struct ferry_transfers *transfers, struct ferry_data *data,
				 bool destination, const char *trouble, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	data->paths[false] = data->paths[true] = 0;
	for (int gpus = false; !code && gpus <= true; gpus++)
		if (ferry_data_bytes_on(data, gpus))
			code = list_paths(
				&(struct candidate){ transfers, data, destination, !gpus, trouble },
				&data->paths[gpus], why);
	if (code)
		data->paths[false] = 0;
	return code;
}

uint32_t ferry_data_gpu_name(const struct ferry_data *data)
{
	const struct ferry_device_info *info;
	struct ferry_executor *executor;

	if (ferry_data_on_host(data))
		return 0;
	if (ferry_executor_get(ferry_data_device(data), &executor, NULL))
		return 1;
	info = ferry_executor_info(executor);
	return ferry_hash_bytes(info->uuid, sizeof(info->uuid), 0) | 1;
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
static void append_obstacle(const struct ferry_transfers *transfers, uint32_t offered,
			    const struct ferry_data *data, bool to_gpu, struct ferry_status *why)
{
	struct candidate it = { transfers, data, true, !to_gpu,
				"the destination could not be registered with the NIC" };

	for_each_path() {
		if (offered & FERRY_PATH_BIT(row->path) && is_open_to(row, &it) &&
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
static bool host_is_faster(const struct ferry_transfers *transfers, const struct ferry_offer *offer,
			   const struct ferry_data *destination, uint32_t common)
{
	if (!offer->on_gpu || offer->tensor.span || !ferry_data_is_contiguous(destination) ||
	    offer->on_gpu != ferry_data_gpu_name(destination))
		return false;
	/* Tensors that come together share their turns. */
	if (!(common & FERRY_PATH_BIT(FERRY_PATH_CUDA_IPC)))
		return destination->bytes <= TWO_TURNS_BYTES / transfers->receiving_count;
	/* The receiver of a stream keeps its turn. */
	return destination->bytes <= ONE_TURN_BYTES && transfers->sent_last &&
	       !destination->fetched && transfers->receiving_count == 1;
}

/* Those of the paths that both ends have, each for itself, which do not serve the two together. */
static uint32_t unsuited_paths(const struct ferry_offer *offer,
			       const struct ferry_data *destination,
			       const struct ferry_section *section, uint32_t common)
{
	const uint32_t on_gpu = FERRY_PATH_BIT(FERRY_PATH_CUDA_STAGED),
		       in_process = FERRY_PATH_BIT(FERRY_PATH_LOCAL);

	/* Between a GPU and pageable memory the driver would stage the copy, and block. */
	if (section->from_gpu)
		return ferry_section_to_gpu(section) || destination->pinned ? 0 : in_process;
	if (!ferry_section_to_gpu(section))
		return on_gpu;
	/* Bounce buffers on the GPU spare a pinned source the CPU's copy, but cost two turns there. */
	if (common & FERRY_PATH_BIT(FERRY_PATH_SHM_MAP) ||
	    (common & ~on_gpu && section->end - section->start <= TWO_TURNS_BYTES))
		return on_gpu | (offer->flags & FERRY_OFFER_PINNED ? 0 : in_process);
	return offer->flags & FERRY_OFFER_PINNED ? 0 : in_process;
}

enum ferry_code ferry_path_choose(const struct ferry_transfers *transfers,
				  const struct ferry_offer *offer,
				  const struct ferry_data *destination,
				  const struct ferry_section *section, enum ferry_path *path,
				  struct ferry_status *why)
{
	uint32_t offered = offer->paths[section->from_gpu];
	uint32_t own = destination->paths[ferry_section_to_gpu(section)], common = offered & own;

	common &= ~unsuited_paths(offer, destination, section, common);
	if (common & FERRY_PATH_BIT(FERRY_PATH_SHM_STAGED) && !destination->fetched &&
	    section->end - section->start >= STAGE_RATHER_BYTES &&
	    transfers->copies.copier->threads <= STAGE_RATHER_THREADS)
		common &= ~FERRY_PATH_BIT(FERRY_PATH_SHM_READ);
	if (common & FERRY_PATH_BIT(FERRY_PATH_SHM_STAGED) &&
	    host_is_faster(transfers, offer, destination, common))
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
		append_names(why, " and the receiver", own);
	append_obstacle(transfers, offered, destination, ferry_section_to_gpu(section), why);
	return FERRY_FAILED_PRECONDITION;
}
