// SPDX-License-Identifier: MIT
/*
 * ferry --complete WORD... START: what may follow those words and begins with START, a line each,
 * for completion.bash. The line ":files" leaves it to the shell.
 */
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"
#include "commands.h"

static const char *start;

static void offer(const char *word)
{
	if (strncmp(word, start, strlen(start)) == 0)
		puts(word);
}

static void complete_group(const char *name, const struct command_group *group, int argc,
			   char **argv)
{
	if (argc > 1 && (*argv[1] == '-' || strcmp(argv[1], "help") == 0))
		exit(EXIT_SUCCESS);
	if (argc > 1)
		return;
	for (const struct command *command = group->commands; command->name; command++)
		offer(command->name);
	if (*start == '-') {
		offer("--help");
		offer("--version");
	}
	exit(EXIT_SUCCESS);
}

static void offer_choices(const char *(*name_of)(int value))
{
	for (int value = 0; name_of(value); value++)
		offer(name_of(value));
}

static void offer_interfaces(void)
{
	struct if_nameindex *interfaces = if_nameindex();

	for (size_t i = 0; interfaces && interfaces[i].if_name; i++)
		offer(interfaces[i].if_name);
	if (interfaces)
		if_freenameindex(interfaces);
}

/* By what the usage calls the value. Returns false if that says nothing. */
static bool offer_values(const char *kind)
{
	if (strncmp(kind, "FILE", strlen("FILE")) == 0)
		puts(":files");
	else if (strcmp(kind, "NETDEV") == 0)
		offer_interfaces();
	else
		return false;
	return true;
}

static void offer_option(const struct argp_option *option, void *context)
{
	offer(FORMAT("--%s", option->name));
}

struct previous {
	const char *word;
	const struct argp_option *takes_value;
};

static void match_previous(const struct argp_option *option, void *context)
{
	struct previous *previous = context;
	const char *word = previous->word;

	if (option->arg && word[0] == '-' &&
	    (word[1] == '-' ? strcmp(word + 2, option->name) == 0 :
			      word[1] == option->key && !word[2]))
		previous->takes_value = option;
}

static void complete_options(const struct argp *argp, int argc, char **argv, void *input)
{
	struct previous previous = { argv[argc - 1] };

	cli_visit_options(argp, match_previous, &previous);
	if (previous.takes_value) {
		/* An option of fixed words asks cli_choice() about any value, and that offers them. */
		if (!offer_values(previous.takes_value->arg))
			argp_parse(argp, 3, (char *[]){ argv[0], argv[argc - 1], "", NULL },
				   ARGP_SILENT, NULL, input);
	} else if (*start == '-' || !offer_values(argp->args_doc ?: "")) {
		cli_visit_options(argp, offer_option, NULL);
		offer("--help");
		offer("--version");
	}
	exit(EXIT_SUCCESS);
}

int complete_main(const struct command_group *ferry, int argc, char **argv)
{
	static const struct cli_reader reader = { complete_group, complete_options, offer_choices };

	if (argc < 2)
		return EXIT_USAGE;
	start = argv[argc - 1];
	cli_set_reader(&reader);
	return cli_dispatch(ferry, argc - 1, argv);
}
