/* SPDX-License-Identifier: MIT */
/*
 * The memory at one end of a transfer, as one operation holds it: segments, whose bytes travel one
 * after another, and the areas that they lie in. A lone tensor has one of each, stored in place.
 * Nothing here needs a lock.
 */
#ifndef FERRY_BUFFER_DATA_H
#define FERRY_BUFFER_DATA_H

#include <ferry/op.h>

#include "buffer/bundle.h"

#define FERRY_PATHS (FERRY_PATH_CUDA_STAGED + 1)
#define FERRY_PATH_BIT(path) (1u << (path))

/* One operation's use of a bundle. */
struct ferry_members {
	struct ferry_bundle_view view;
	struct ferry_arrangement *arrangement; /* the bundle's, unless there are blocks */
	unsigned int watchers; /* threads that wait for some to land; under the node's lock */
	uint32_t by_path[FERRY_PATHS]; /* how many have landed */
	struct ferry_area areas[];
};

struct ferry_data {
	/* With a bundle, only this one's device counts: the first GPU, if any member is on one. */
	struct ferry_data_segment only;
	struct ferry_area area;
	struct ferry_members *members;
	struct ferry_layout_store *store; /* NULL without blocks or gaps */
	size_t bytes;

	/* The FERRY_PATH_BIT of each path that it can and may take, once known: on the host, on GPUs. */
	uint32_t paths[2];
	enum ferry_path demand;
	bool fetched; /* a destination whose source serves any number of readers */
	bool exposed; /* the destination of a peer's write */
	bool movable; /* its owner may free or move the memory */
	bool pinned; /* a GPU can reach all that is on the host */
	int32_t pinned_by; /* one GPU that has pinned some of that */
	ferry_intact_fn *intact;
	void *context;
};

/* Makes data that has no layout, no members and no regions one range. */
static inline void ferry_data_init(struct ferry_data *data, void *start, size_t bytes,
				   struct ferry_device device)
{
	data->only.data = start;
	data->only.bytes = data->bytes = bytes;
	data->only.device = device;
	data->paths[0] = data->paths[1] = 0;
	data->fetched = data->pinned = false;
}

static inline struct ferry_extent ferry_data_segments(const struct ferry_data *data)
{
	const struct ferry_arrangement *arrangement =
		data->members ? data->members->arrangement : NULL;

	if (arrangement)
		return (struct ferry_extent){ NULL, arrangement->segments, arrangement->count };
	return (struct ferry_extent){ NULL, &data->only, !!data->bytes };
}

/* The segments that hold a range. */
static inline struct ferry_extent ferry_data_within(const struct ferry_data *data, size_t offset,
						    size_t bytes)
{
	struct ferry_extent all = ferry_data_segments(data);

	return ferry_segments_within(all.segments, all.count, offset, bytes);
}

static inline struct ferry_extent ferry_data_extent(const struct ferry_data *data, size_t offset,
						    size_t bytes)
{
	struct ferry_extent all = ferry_data_segments(data);

	return ferry_extent_of(all.segments, all.count, offset, bytes);
}

static inline struct ferry_area *ferry_data_areas(const struct ferry_data *data)
{
	return data->members ? data->members->areas : (struct ferry_area *)&data->area;
}

static inline uint32_t ferry_data_area_count(const struct ferry_data *data)
{
	return !data->bytes ? 0 : data->members ? data->members->view.bundle->area_count : 1;
}

#define ferry_data_for_each_area(area, data)  \
	for ((area) = ferry_data_areas(data); \
	     (area) < ferry_data_areas(data) + ferry_data_area_count(data); (area)++)

static inline bool ferry_data_is_contiguous(const struct ferry_data *data)
{
	return likely(!((uintptr_t)data->only.layout | (uintptr_t)data->members));
}

static inline struct ferry_device ferry_data_device(const struct ferry_data *data)
{
	return data->only.device;
}

/* Whether all of it is. */
static inline bool ferry_data_on_host(const struct ferry_data *data)
{
	return data->only.device.platform == FERRY_PLATFORM_HOST;
}

/* Those that any part of it can take. */
static inline uint32_t ferry_data_paths(const struct ferry_data *data)
{
	return data->paths[0] | data->paths[1];
}

/* How many of the bytes that travel are on GPUs, or on the host; and in how many runs. */
size_t ferry_data_bytes_on(const struct ferry_data *data, bool gpus);
size_t ferry_data_runs_on(const struct ferry_data *data, bool gpus);

/* The layout that a peer needs besides a header and a bundle's description, or NULL. */
static inline const struct ferry_layout *ferry_data_wire_layout(const struct ferry_data *data)
{
	if (!data->members)
		return data->only.layout;
	return data->store && data->bytes ? &data->store->layout : NULL;
}

/* Fails if the memory of a range has been freed or moved. Of a bundle, it asks only about that. */
enum ferry_code ferry_data_ask_intact(const struct ferry_data *data, size_t offset, size_t bytes,
				      struct ferry_status *why);

static inline enum ferry_code ferry_data_check_range(const struct ferry_data *data, size_t offset,
						     size_t bytes, struct ferry_status *why)
{
	return likely(!data->movable) ? FERRY_OK : ferry_data_ask_intact(data, offset, bytes, why);
}

static inline enum ferry_code ferry_data_check(const struct ferry_data *data,
					       struct ferry_status *why)
{
	return ferry_data_check_range(data, 0, data->bytes, why);
}

/* Gives data that has no regions a bundle, with the picks of its store if it has one. */
enum ferry_code ferry_data_set_bundle(struct ferry_data *data, struct ferry_bundle *bundle,
				      const struct ferry_picks *picks, struct ferry_status *why);
/* @engine is that whose lock the caller has, or NULL. Accepts NULL. */
void ferry_members_free(struct ferry_members *members, struct ferry_engine *engine);

/*
 * Checks that the memory lies where it says, and that a destination may be written, and keeps
 * ferry_free() from pulling it away. May block.
 */
enum ferry_code ferry_data_hold(struct ferry_data *data, bool destination,
				struct ferry_status *why);
/* Takes the holds that it can without blocking. Returns whether that is all of them. */
bool ferry_data_try_hold(struct ferry_data *data);
/* These two spare a look-up, which on a GPU could block. Data's bundle is @from's, or has views of it. */
void ferry_area_share_region(struct ferry_area *area, const struct ferry_area *from);
void ferry_data_share_regions(struct ferry_data *data, const struct ferry_data *from);
/* The size of a bundle that outlasts this operation, and so can keep its regions; otherwise 0. */
size_t ferry_data_lasting_bytes(const struct ferry_data *data);
/* Has such a bundle keep an area's region for the operations to come. */
void ferry_data_keep_region(const struct ferry_data *data, const struct ferry_area *area);

/* Lets go of its regions, and with them of its paths. May block. */
void ferry_data_release(struct ferry_data *data);
/* The same, as far as that does not block. Returns whether that is all. */
bool ferry_data_try_release(struct ferry_data *data);

/* Frees what describes it. @engine is as above. */
void ferry_data_destroy(struct ferry_data *data, struct ferry_engine *engine);

/* These two copy between host data and @bytes, which has all that travels and no gaps. */
void ferry_data_pack(const struct ferry_data *data, char *bytes);
void ferry_data_unpack(const struct ferry_data *data, const char *bytes);

#endif
