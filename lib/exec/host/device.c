// SPDX-License-Identifier: MIT
/* The host as one device, described from what the kernel tells. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/thread.h"
#include "exec/host/host.h"

/* Kernels have the limits of a GPU, so that a launch that passes here passes there. */
#define MAX_THREADS 1024

/* Gives the value of the first line "KEY: value" in a file of /proc, or "". */
static void read_value(const char *path, const char *key, char *value, size_t size)
{
	FILE *file = fopen(path, "re");
	char line[256];

	*value = '\0';
	while (file && fgets(line, sizeof(line), file)) {
		const char *text = strchr(line, ':');

		if (text && !strncmp(line, key, strlen(key))) {
			text += 1 + strspn(text + 1, " \t");
			snprintf(value, size, "%.*s", (int)strcspn(text, "\n"), text);
			break;
		}
	}
	if (file)
		fclose(file);
}

uint64_t ferry_host_available_bytes(void)
{
	char kibibytes[32];

	read_value("/proc/meminfo", "MemAvailable", kibibytes, sizeof(kibibytes));
	if (*kibibytes)
		return strtoull(kibibytes, NULL, 10) * KIB;
	return (uint64_t)sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

static enum ferry_code count_one(int32_t *count, struct ferry_status *why)
{
	*count = 1;
	return FERRY_OK;
}

static enum ferry_code describe(int32_t ordinal, struct ferry_device_info *info,
				struct ferry_status *why)
{
	struct utsname system = { 0 };
	char megahertz[32];

	*info = (struct ferry_device_info){
		.size = sizeof(*info),
		.numa_node = access("/sys/devices/system/node/node1", F_OK) ? 0 : -1,
		.features = FERRY_FEATURE_POOLS | FERRY_FEATURE_VMM | FERRY_FEATURE_MANAGED |
			    FERRY_FEATURE_READ_ONLY_REGISTER,
		.memory_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE),
		.address_bits = 8 * sizeof(void *),
		.multiprocessors = ferry_cpu_count(),
		.l2_cache_bytes = MAX(sysconf(_SC_LEVEL2_CACHE_SIZE), 0),
		.max_grid = { INT32_MAX, UINT16_MAX, UINT16_MAX },
		.max_block = { MAX_THREADS, MAX_THREADS, 64 },
		.threads_per_block = MAX_THREADS,
		.threads_per_multiprocessor = MAX_THREADS,
		.threads_per_warp = 1,
		.blocks_per_multiprocessor = 1,
		.shared_bytes_per_multiprocessor = FERRY_HOST_SHARED_BYTES,
		.shared_bytes_per_block = FERRY_HOST_SHARED_BYTES,
	};
	uname(&system);
	snprintf(info->driver_version, sizeof(info->driver_version), "%s", system.release);
	read_value("/proc/cpuinfo", "vendor_id", info->vendor, sizeof(info->vendor));
	read_value("/proc/cpuinfo", "model name", info->name, sizeof(info->name));
	if (!*info->name)
		snprintf(info->name, sizeof(info->name), "%s", system.machine);
	read_value("/proc/cpuinfo", "cpu MHz", megahertz, sizeof(megahertz));
	info->clock_khz = strtoul(megahertz, NULL, 10) * 1000;
	return FERRY_OK;
}

static const struct ferry_device_ops devices = { .count = count_one, .describe = describe };

/* A waiter that spins takes a CPU from the work that it waits for. */
const struct ferry_platform_ops ferry_host_platform = {
	.spin_ns = 10 * NS_PER_US,
	.device = &devices,
	.memory = &ferry_host_memory,
	.stream = &ferry_host_streams,
	.program = &ferry_host_programs,
	.graph = &ferry_host_graphs,
	.vmm = &ferry_host_vmm,
};
