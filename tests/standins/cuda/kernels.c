// SPDX-License-Identifier: GPL-2.0-only
/* C twins of the kernels that Ferry itself launches. Each is called once for each block. */
#include <stdatomic.h>

#include "inside.h"

#define ARGUMENT(type, index) (*(type *)block->arguments[index])

static void hold(const struct ferry_host_block *block)
{
	_Atomic uint32_t *words = reach(ARGUMENT(void *, 0), 2 * sizeof(*words));
	uint64_t deadline = ferry_deadline(ARGUMENT(uint64_t, 2));
	uint32_t turn = ARGUMENT(uint32_t, 1);

	while (words && (int32_t)(words[0] - turn) < 0) {
		if (!ferry_time_left(deadline)) {
			words[1] = turn;
			break;
		}
		usleep(20);
	}
}

/* The benchmarks' kernel. */
static void spin(const struct ferry_host_block *block)
{
	uint64_t deadline = ferry_deadline(ARGUMENT(uint64_t, 0));

	while (ferry_time_left(deadline))
		cpu_relax();
}

const struct ferry_host_kernel ferry_twins[] = {
	{ sizeof(*ferry_twins), "spin", spin, (const size_t[]){ 8 }, 1 },
	{ sizeof(*ferry_twins), "ferry_hold", hold, (const size_t[]){ 8, 4, 8 }, 3 },
	{ 0 },
};
