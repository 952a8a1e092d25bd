// SPDX-License-Identifier: MIT
/* The platforms, their devices, and what follows from a device's description. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/options.h"
#include "exec/executor.h"

static const struct {
	const char *name;
	const struct ferry_platform_ops *ops;
} platforms[] = {
	[FERRY_PLATFORM_HOST] = { "host", &ferry_host_platform },
	[FERRY_PLATFORM_CUDA] = { "cuda", &ferry_cuda_platform },
};

const char *ferry_platform_name(enum ferry_platform platform)
{
	return (size_t)platform < ARRAY_SIZE(platforms) ? platforms[platform].name : NULL;
}

enum ferry_code ferry_platform_find(const char *name, enum ferry_platform *platform,
				    struct ferry_status *why)
{
	for (size_t i = 0; name && i < ARRAY_SIZE(platforms); i++) {
		if (!strcasecmp(name, platforms[i].name)) {
			*platform = i;
			return FERRY_OK;
		}
	}
	return ferry_fail(why, FERRY_NOT_FOUND, "there is no platform \"%s\": use host or cuda",
			  name ? name : "");
}

enum ferry_code ferry_device_count(enum ferry_platform platform, int32_t *count,
				   struct ferry_status *why)
{
	if (!ferry_platform_name(platform))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no platform number %d",
				  platform);
	return platforms[platform].ops->device->count(count, why);
}

enum ferry_code ferry_platform_of(struct ferry_device device, const struct ferry_platform_ops **ops,
				  struct ferry_status *why)
{
	int32_t count;
	enum ferry_code code = ferry_device_count(device.platform, &count, why);

	if (code)
		return code;
	if (device.ordinal < 0 || device.ordinal >= count)
		return ferry_fail(why, FERRY_NOT_FOUND, "there is no %s:%d: the last is %s:%d",
				  platforms[device.platform].name, device.ordinal,
				  platforms[device.platform].name, count - 1);
	*ops = platforms[device.platform].ops;
	return FERRY_OK;
}

enum ferry_code ferry_device_describe(struct ferry_device device, struct ferry_device_info *info,
				      struct ferry_status *why)
{
	struct ferry_device_info own = { .size = sizeof(own) };
	const struct ferry_platform_ops *ops;
	enum ferry_code code = ferry_platform_of(device, &ops, why);

	if (!code)
		code = ops->device->describe(device.ordinal, &own, why);
	if (code)
		return code;
	return ferry_options_write(info, &own, sizeof(own), "ferry_device_info", why);
}

enum ferry_code ferry_device_on_numa_node(enum ferry_platform platform, int32_t numa_node,
					  struct ferry_device *device, struct ferry_status *why)
{
	struct ferry_device_info info = { .size = sizeof(info) };
	int32_t count = 0;
	enum ferry_code code = ferry_device_count(platform, &count, why);

	for (struct ferry_device at = { platform }; !code && at.ordinal < count; at.ordinal++) {
		code = ferry_device_describe(at, &info, why);
		if (!code && info.numa_node == numa_node) {
			*device = at;
			return FERRY_OK;
		}
	}
	if (code)
		return code;
	return ferry_fail(why, FERRY_NOT_FOUND, "NUMA node %d has no %s device", numa_node,
			  platforms[platform].name);
}

enum ferry_code ferry_device_can_access(struct ferry_device device, struct ferry_device peer,
					bool *can, struct ferry_status *why)
{
	const struct ferry_platform_ops *ops, *peer_ops;
	enum ferry_code code = ferry_platform_of(device, &ops, why);

	if (!code)
		code = ferry_platform_of(peer, &peer_ops, why);
	if (code)
		return code;
	if (ops == peer_ops && device.ordinal != peer.ordinal)
		return ops->device->can_access(device.ordinal, peer.ordinal, can, why);
	*can = ops == peer_ops;
	return FERRY_OK;
}

enum field_type {
	TEXT,
	UUID,
	SIGNED,
	UNSIGNED,
	LONG,
	FEATURES,
	DIMENSIONS
};

#define FIELD(type, name)                                                \
	{                                                                \
		"" #name, type, offsetof(struct ferry_device_info, name) \
	}

static const struct {
	const char *name;
	enum field_type type;
	size_t offset;
} fields[] = {
	FIELD(TEXT, name),
	FIELD(TEXT, vendor),
	FIELD(TEXT, driver_version),
	FIELD(TEXT, pci_address),
	FIELD(UUID, uuid),
	FIELD(UNSIGNED, platform_version),
	FIELD(UNSIGNED, build_version),
	FIELD(UNSIGNED, compute_capability),
	FIELD(SIGNED, numa_node),
	FIELD(FEATURES, features),
	FIELD(LONG, memory_bytes),
	FIELD(UNSIGNED, address_bits),
	FIELD(UNSIGNED, multiprocessors),
	FIELD(UNSIGNED, clock_khz),
	FIELD(UNSIGNED, memory_clock_khz),
	FIELD(UNSIGNED, memory_bus_bits),
	FIELD(UNSIGNED, l2_cache_bytes),
	FIELD(DIMENSIONS, max_grid),
	FIELD(DIMENSIONS, max_block),
	FIELD(UNSIGNED, threads_per_block),
	FIELD(UNSIGNED, threads_per_multiprocessor),
	FIELD(UNSIGNED, threads_per_warp),
	FIELD(UNSIGNED, blocks_per_multiprocessor),
	FIELD(UNSIGNED, registers_per_multiprocessor),
	FIELD(UNSIGNED, registers_per_block),
	FIELD(UNSIGNED, registers_per_thread),
	FIELD(UNSIGNED, shared_bytes_per_multiprocessor),
	FIELD(UNSIGNED, shared_bytes_per_block),
	FIELD(UNSIGNED, shared_bytes_reserved),
	FIELD(UNSIGNED, register_granularity),
	FIELD(UNSIGNED, warp_granularity),
	FIELD(UNSIGNED, shared_granularity),
};

static void write_uuid(char *text, const uint8_t *uuid)
{
	for (int i = 0; i < 16; i++)
		text += sprintf(text, "%s%02x", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "",
				uuid[i]);
}

static void write_features(char *text, uint64_t features)
{
	static const char *const names[] = { "ecc",	 "pools",	"vmm",
					     "managed",	 "dma-buf",	"gpudirect-rdma",
					     "clusters", "cooperative", "read-only-register" };
	char *end = text;

	for (size_t bit = 0; bit < ARRAY_SIZE(names); bit++)
		if (features >> bit & 1)
			end += sprintf(end, "%s%s", end == text ? "" : " ", names[bit]);
}

/* The caller's description, which may be of another version. All zeros if its size is wrong. */
static struct ferry_device_info whole(const struct ferry_device_info *info)
{
	struct ferry_device_info own;

	ferry_options_read(&own, sizeof(own), info, "ferry_device_info", NULL);
	return own;
}

const char *ferry_device_info_field(const struct ferry_device_info *info, size_t index, char *value,
				    size_t size)
{
	struct ferry_device_info own = whole(info);
	const struct ferry_dim3 *dimensions;
	char text[128] = "";
	const void *field;

	if (index >= ARRAY_SIZE(fields))
		return NULL;
	field = (const char *)&own + fields[index].offset;
	switch (fields[index].type) {
	case TEXT:
		snprintf(text, sizeof(text), "%.127s", (const char *)field);
		break;
	case UUID:
		write_uuid(text, field);
		break;
	case SIGNED:
		sprintf(text, "%d", *(const int32_t *)field);
		break;
	case UNSIGNED:
		sprintf(text, "%u", *(const uint32_t *)field);
		break;
	case LONG:
		sprintf(text, "%" PRIu64, *(const uint64_t *)field);
		break;
	case FEATURES:
		write_features(text, own.features);
		break;
	case DIMENSIONS:
		dimensions = field;
		sprintf(text, "%ux%ux%u", dimensions->x, dimensions->y, dimensions->z);
		break;
	}
	snprintf(value, size, "%s", text);
	return fields[index].name;
}

static uint64_t round_up(uint64_t value, uint32_t unit)
{
	return unit ? DIV_ROUND_UP(value, unit) * unit : value;
}

static uint64_t blocks_by_registers(const struct ferry_device_info *info, uint64_t warps,
				    uint32_t registers)
{
	uint64_t per_warp =
		round_up((uint64_t)registers * info->threads_per_warp, info->register_granularity);
	uint64_t resident;

	if (!per_warp || !info->registers_per_multiprocessor)
		return UINT64_MAX;
	if (registers > info->registers_per_thread ||
	    per_warp * round_up(warps, info->warp_granularity) > info->registers_per_block)
		return 0;
	resident = info->registers_per_multiprocessor / per_warp;
	return (resident - resident % MAX(info->warp_granularity, 1)) / warps;
}

uint32_t ferry_device_occupancy(const struct ferry_device_info *info, uint32_t threads,
				uint32_t registers, uint32_t shared_bytes)
{
	struct ferry_device_info own = whole(info);
	uint64_t warps, blocks, by_registers, shared;

	if (!threads || threads > own.threads_per_block || !own.threads_per_warp ||
	    shared_bytes > own.shared_bytes_per_block)
		return 0;
	warps = DIV_ROUND_UP(threads, own.threads_per_warp);
	blocks = MIN(own.blocks_per_multiprocessor,
		     own.threads_per_multiprocessor / own.threads_per_warp / warps);
	by_registers = blocks_by_registers(&own, warps, registers);
	blocks = MIN(blocks, by_registers);
	shared = round_up(shared_bytes + own.shared_bytes_reserved, own.shared_granularity);
	return shared ? MIN(blocks, own.shared_bytes_per_multiprocessor / shared) : blocks;
}

uint32_t ferry_device_register_cap(const struct ferry_device_info *info, uint32_t threads,
				   uint32_t shared_bytes, uint32_t blocks)
{
	uint32_t registers = whole(info).registers_per_thread;

	while (registers && ferry_device_occupancy(info, threads, registers, shared_bytes) < blocks)
		registers--;
	return registers;
}
