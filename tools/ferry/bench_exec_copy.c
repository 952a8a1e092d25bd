// SPDX-License-Identifier: MIT
/* ferry bench gpu-copy. Each round is one copy and the wait for it; Ferry's bytes are checked. */
#include <stdlib.h>
#include <string.h>

#include "measure.h"

#if FERRY_WITH_CUDA
#include "bench_exec.h"

/* The targets are for a copy of at least this size. */
#define TARGET_BYTES (256 * MIB)

enum direction {
	TO_DEVICE,
	TO_HOST,
	ON_DEVICE
};

struct copy {
	enum direction direction;
	char *host;
	struct ferry_buffer first, second;
};

static enum ferry_code copy_with_ferry(struct gpu_bench *bench, const struct copy *copy)
{
	if (copy->direction == TO_DEVICE)
		return ferry_copy_to_device(bench->executor, copy->first, copy->host, bench->bytes,
					    PATIENCE_NS, &bench->why);
	if (copy->direction == TO_HOST)
		return ferry_copy_to_host(bench->executor, copy->host, copy->second, bench->bytes,
					  PATIENCE_NS, &bench->why);
	return ferry_copy_on_device(bench->executor, copy->second, copy->first, bench->bytes,
				    PATIENCE_NS, &bench->why);
}

static enum ferry_code copy_with_driver(struct gpu_bench *bench, const struct copy *copy)
{
	CUdeviceptr first = (uintptr_t)copy->first.data, second = (uintptr_t)copy->second.data;
	enum ferry_code code;

	if (copy->direction == TO_DEVICE)
		code = BARE(bench, cuMemcpyHtoDAsync, first, copy->host, bench->bytes,
			    bench->native);
	else if (copy->direction == TO_HOST)
		code = BARE(bench, cuMemcpyDtoHAsync, copy->host, second, bench->bytes,
			    bench->native);
	else
		code = BARE(bench, cuMemcpyDtoDAsync, second, first, bench->bytes, bench->native);
	return code ? code : BARE(bench, cuStreamSynchronize, bench->native);
}

static enum ferry_code time_copy(struct gpu_bench *bench, void *copy, bool ferry, double *speed)
{
	uint64_t start = monotonic_ns();
	enum ferry_code code = ferry ? copy_with_ferry(bench, copy) : copy_with_driver(bench, copy);

	*speed = (double)bench->bytes * NS_PER_SECOND / (double)(monotonic_ns() - start);
	return code;
}

/* Writes fresh random bytes to the host memory, or says whether it still has them. */
static bool scan(char *host, size_t bytes, uint64_t state, bool write)
{
	for (size_t at = 0; at < bytes; at += sizeof(state)) {
		size_t part = bytes - at < sizeof(state) ? bytes - at : sizeof(state);

		state = state * 6364136223846793005u + 1442695040888963407u;
		if (write)
			memcpy(host + at, &state, part);
		else if (memcmp(host + at, &state, part) != 0)
			return false;
	}
	return true;
}

static enum ferry_code check_round_trip(struct gpu_bench *bench, struct copy copy)
{
	static const enum direction trip[] = { TO_DEVICE, ON_DEVICE, TO_HOST };
	uint64_t seed = monotonic_ns();
	enum ferry_code code = FERRY_OK;

	scan(copy.host, bench->bytes, seed, true);
	for (size_t i = 0; !code && i < ARRAY_SIZE(trip); i++) {
		copy.direction = trip[i];
		code = copy_with_ferry(bench, &copy);
		if (copy.direction == TO_DEVICE)
			memset(copy.host, 0, bench->bytes);
	}
	if (!code && !scan(copy.host, bench->bytes, seed, false))
		return fail(&bench->why, FERRY_DATA_LOSS, "the bytes came back changed");
	return code;
}

static enum ferry_code measure_rows(struct gpu_bench *bench, struct copy copy, char *pinned,
				    char *pageable)
{
	const struct {
		const char *work;
		enum direction direction;
		char *host;
		double target;
	} rows[] = {
		{ "pageable to GPU", TO_DEVICE, pageable, 4 },
		{ "GPU to pageable", TO_HOST, pageable, 2.5 },
		{ "pinned to GPU", TO_DEVICE, pinned, 0.98 },
		{ "GPU to pinned", TO_HOST, pinned, 0.98 },
		{ "GPU to GPU", ON_DEVICE, pinned, 0.98 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct comparison comparison = { rows[i].work, SPEED,
						 bench->bytes < TARGET_BYTES ? 0 : rows[i].target };
		enum ferry_code code = FERRY_OK;

		copy.direction = rows[i].direction;
		copy.host = rows[i].host;
		if (copy.direction == TO_DEVICE)
			code = check_round_trip(bench, copy);
		if (!code)
			code = compare(bench, time_copy, &copy, &comparison);
		if (code)
			return code;
		report(bench, &comparison);
	}
	return FERRY_OK;
}

enum ferry_code measure_copies(struct gpu_bench *bench)
{
	struct ferry_buffer pinned;
	struct copy copy = { 0 };
	char *pageable;
	enum ferry_code code = ferry_buffer_alloc(bench->executor, FERRY_SPACE_DEVICE, bench->bytes,
						  &copy.first, &bench->why);

	if (!code)
		code = ferry_buffer_alloc(bench->executor, FERRY_SPACE_DEVICE, bench->bytes,
					  &copy.second, &bench->why);
	if (!code)
		code = ferry_buffer_alloc(bench->executor, FERRY_SPACE_PINNED, bench->bytes,
					  &pinned, &bench->why);
	if (code)
		return code;
	pageable = malloc(bench->bytes);
	if (!pageable)
		return fail_errno(&bench->why, "allocating %s", format_size(bench->bytes).text);
	code = measure_rows(bench, copy, pinned.data, pageable);
	free(pageable);
	return code;
}

#endif
