// SPDX-License-Identifier: MIT
/* The ferry command: a table of subcommands. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "commands.h"

static const struct command commands[] = {
	{ "send", "send the tensors of a safetensors file", send_main },
	{ "recv", "receive them, and write the file", recv_main },
	{ "bench", "measure transfers and the executor", bench_main },
	{ "doctor", "check this machine, or the paths to another", doctor_main },
	{ "devices", "list GPUs and NICs, and how far apart they are", devices_main },
	{ "link", "add or remove a Soft-RoCE device", link_main },
	{ "stats", "show the counters and peers of running nodes", stats_main },
	{ "regions", "list the memory that the kernel module holds", regions_main },
	{ NULL },
};

static const struct command_group ferry = {
	.summary = "Move tensors between processes, GPUs and hosts.",
	.noun = "COMMAND",
	.commands = commands,
	.notes = "Sizes follow coreutils: 64M and 64MiB are powers of two, and 64MB of ten.\n"
		 "A time is in seconds unless it has a unit: 0.5, 250ms, 2m.\n"
		 "The exit status is 0 on success, 1 on a failure and 2 on bad usage.\n\n"
		 "Environment:\n"
		 "  FERRY_SECRET   what peers must prove they know; needed beyond loopback\n"
		 "  FERRY_LOG      error, warning, info or debug: log to standard error\n"
		 "  RDMA_DEVICE    the RDMA devices to use, between commas\n",
	.examples = "  ferry doctor\n"
		    "  ferry recv --listen 127.0.0.1:7400 -o copy.safetensors\n"
		    "  ferry send model.safetensors --to 127.0.0.1:7400\n"
		    "  ferry bench bandwidth --size 64M\n",
};

/* Or a file that a command opens could take the number of standard error, and get its text. */
static bool fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
			return false;
	return true;
}

int main(int argc, char **argv)
{
	if (!fill_standard_descriptors())
		return EXIT_FAILURE;
	if (argc > 1 && strcmp(argv[1], "--write-manual") == 0)
		return manual_main(&ferry, argc - 1, argv + 1);
	if (argc > 1 && strcmp(argv[1], "--complete") == 0)
		return complete_main(&ferry, argc - 1, argv + 1);
	return cli_dispatch(&ferry, argc, argv);
}
