// SPDX-License-Identifier: MIT
/* ferry bench: a table of cases, each with options of its own. */
#include "cli.h"
#include "commands.h"

static const struct command cases[] = {
	{ "latency", "the time from one process to another", bench_latency_main },
	{ "bandwidth", "bytes per second between two processes", bench_bandwidth_main },
	{ "rate", "messages per second between two processes", bench_rate_main },
	{ "blocks", "bytes per second for a list of scattered blocks", bench_blocks_main },
	{ "borrow", "the time to borrow a tensor", bench_borrow_main },
	{ "gpu-copy", "the executor's copies, beside the driver's", bench_gpu_copy_main },
	{ "gpu-launch", "the cost of a launch, beside the driver's", bench_gpu_launch_main },
	{ "gpu-pool", "the cost of pool memory, beside the driver's", bench_gpu_pool_main },
	{ "gpu-timer", "a timer and bare events, beside CUPTI", bench_gpu_timer_main },
	{ NULL },
};

static const struct command_group bench = {
	.summary = "Measure Ferry on this machine, or between two.",
	.noun = "CASE",
	.commands = cases,
	.examples = "  ferry bench latency --transport tcp\n"
		    "  ferry bench bandwidth --size 256M --memory cuda --json\n",
};

int bench_main(int argc, char **argv)
{
	return cli_dispatch(&bench, argc, argv);
}
