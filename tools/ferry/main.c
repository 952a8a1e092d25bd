// SPDX-License-Identifier: MIT
/* The ferry command: a table of subcommands. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"
#include "commands.h"

static const struct command commands[] = {
	{ "send", "send the tensors of a safetensors file", send_main },
	{ "recv", "receive them, and write the file", recv_main },
	{ "bench", "measure transfers and the executor", bench_main },
	{ "regions", "list the memory that the kernel module holds", regions_main },
	{ NULL },
};

static const struct command_group ferry = {
	.summary = "Move tensors between processes, GPUs and hosts.",
	.noun = "COMMAND",
	.commands = commands,
	.examples = "  ferry recv --listen 127.0.0.1:7400 -o copy.safetensors\n"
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
	return cli_dispatch(&ferry, argc, argv);
}
