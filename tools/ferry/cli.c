// SPDX-License-Identifier: MIT
/* What every subcommand shares: tables of commands, option values, and ending with a cause. */
#include "cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ferry/version.h>

#include "text.h"
#include "units.h"

/* The words that chose the running command. */
static char command_name[64] = "ferry";
static const struct cli_reader *reader;

void cli_set_reader(const struct cli_reader *new_reader)
{
	reader = new_reader;
}

void cli_visit_options(const struct argp *argp,
		       void (*visit)(const struct argp_option *option, void *context),
		       void *context)
{
	for (const struct argp_option *it = argp->options; it && (it->name || it->doc); it++)
		if (it->name && !(it->flags & OPTION_HIDDEN))
			visit(it, context);
	for (const struct argp_child *child = argp->children; child && child->argp; child++)
		cli_visit_options(child->argp, visit, context);
}

static void print_version(FILE *stream, struct argp_state *state)
{
	fprintf(stream, "ferry %s\n", ferry_version());
}

static void print_group_help(const struct command_group *group, FILE *stream)
{
	fprintf(stream, "Usage: %s %s [OPTION...]\n%s\n\n", command_name, group->noun,
		group->summary);
	for (const struct command *command = group->commands; command->name; command++)
		fprintf(stream, "  %-14s %s\n", command->name, command->summary);
	fprintf(stream, "\n'%s %s --help' lists the options.\n\n", command_name, group->noun);
	if (group->notes)
		fprintf(stream, "%s\n", group->notes);
	fprintf(stream, "Examples:\n%s", group->examples);
}

static bool is_either(const char *word, const char *one, const char *other)
{
	return strcmp(word, one) == 0 || strcmp(word, other) == 0;
}

int cli_dispatch(const struct command_group *group, int argc, char **argv)
{
	size_t used = strlen(command_name);

	if (reader)
		reader->group(command_name, group, argc, argv);
	if (argc < 2) {
		print_group_help(group, stderr);
		return EXIT_USAGE;
	}
	if (argc > 2 && strcmp(argv[1], "help") == 0) {
		memmove(argv + 1, argv + 2, (argc - 2) * sizeof(*argv));
		argv[argc - 1] = "--help";
	}
	if (is_either(argv[1], "--help", "help") || is_either(argv[1], "-h", "-?")) {
		print_group_help(group, stdout);
		return cli_finish(FERRY_OK, NULL);
	}
	if (is_either(argv[1], "--version", "-V")) {
		print_version(stdout, NULL);
		return cli_finish(FERRY_OK, NULL);
	}
	for (const struct command *command = group->commands; command->name; command++) {
		if (strcmp(command->name, argv[1]) != 0)
			continue;
		snprintf(command_name + used, sizeof(command_name) - used, " %s", command->name);
		argv[1] = command_name;
		return command->run(argc - 1, argv + 1);
	}
	cli_say("'%s' is not a %s; '%s --help' lists them", argv[1], group->noun, command_name);
	return EXIT_USAGE;
}

void cli_parse(const struct argp *argp, int argc, char **argv, void *input)
{
	int error;

	if (reader)
		reader->options(argp, argc, argv, input);
	argp_err_exit_status = EXIT_USAGE;
	argp_program_version_hook = print_version;
	error = argp_parse(argp, argc, argv, 0, NULL, input);
	if (error) {
		cli_say("cannot read the options: %s", strerror(error));
		exit(EXIT_FAILURE);
	}
}

static void refuse_value(struct argp_state *state, const char *option, const char *text,
			 const char *expected)
{
	argp_error(state, "%s takes %s, not %s", option, expected, QUOTED(text, strlen(text)));
}

uint64_t cli_size(struct argp_state *state, const char *option, const char *text)
{
	uint64_t bytes = 0;

	if (!parse_size(text, &bytes))
		refuse_value(state, option, text, "a whole number of bytes, such as 512 or 64M");
	return bytes;
}

uint64_t cli_duration_ns(struct argp_state *state, const char *option, const char *text)
{
	uint64_t ns = 0;

	if (!parse_duration(text, &ns) || !ns)
		refuse_value(state, option, text, "a time above zero, such as 30, 500ms or 2m");
	return ns;
}

uint64_t cli_count(struct argp_state *state, const char *option, const char *text, uint64_t max)
{
	char expected[64];
	uint64_t count = 0;

	snprintf(expected, sizeof(expected), "a number from 1 to %" PRIu64, max);
	if (!parse_count(text, &count) || !count || count > max)
		refuse_value(state, option, text, expected);
	return count;
}

int cli_choice(struct argp_state *state, const char *option, const char *text,
	       const char *(*name_of)(int value))
{
	char expected[512] = "";

	if (reader && reader->choices)
		reader->choices(name_of);
	for (int value = 0; name_of(value); value++) {
		const char *separator = name_of(value + 1) ? ", " : " or ";
		size_t used = strlen(expected);

		if (strcasecmp(name_of(value), text) == 0)
			return value;
		snprintf(expected + used, sizeof(expected) - used, "%s%s", value ? separator : "",
			 name_of(value));
	}
	refuse_value(state, option, text, expected);
	return 0;
}

/* @tail may be the message that @why holds now. */
__attribute__((format(printf, 3, 0))) static void write_message(struct ferry_status *why,
								const char *tail,
								const char *format,
								va_list arguments)
{
	char message[sizeof(why->message)];
	size_t used = vsnprintf(message, sizeof(message), format, arguments);

	if (tail && used < sizeof(message))
		used += snprintf(message + used, sizeof(message) - used, ": %s", tail);
	if (used >= sizeof(message))
		memcpy(message + sizeof(message) - sizeof("..."), "...", sizeof("..."));
	snprintf(why->message, sizeof(why->message), "%s", message);
}

void describe_failure(struct ferry_status *why, enum ferry_code code, const char *format, ...)
{
	va_list arguments;

	why->code = code;
	why->source = FERRY_SOURCE_FERRY;
	why->native = 0;
	va_start(arguments, format);
	write_message(why, NULL, format, arguments);
	va_end(arguments);
}

void describe_errno(struct ferry_status *why, const char *format, ...)
{
	va_list arguments;

	why->code = FERRY_UNKNOWN;
	why->source = FERRY_SOURCE_SYSTEM;
	why->native = errno;
	va_start(arguments, format);
	write_message(why, strerror(why->native), format, arguments);
	va_end(arguments);
}

void prefix_failure(struct ferry_status *why, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_message(why, why->message, format, arguments);
	va_end(arguments);
}

const char *cli_format(char out[FORMAT_SIZE], const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(out, FORMAT_SIZE, format, arguments);
	va_end(arguments);
	return out;
}

void cli_say(const char *format, ...)
{
	char text[2 * FERRY_STATUS_MESSAGE_SIZE], safe[2 * sizeof(text)];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	/* The library lists details on indented lines. Any other line break is escaped. */
	for (const char *line = text, *end; line; line = end ? end + 1 : NULL) {
		end = strstr(line, "\n  ");
		text_escape(line, end ? (size_t)(end - line) : strlen(line), safe, sizeof(safe));
		if (line == text)
			fprintf(stderr, "%s: %s\n", command_name, safe);
		else
			fprintf(stderr, "%s\n", safe);
	}
}

static void *or_exit(void *memory)
{
	if (memory)
		return memory;
	cli_say("out of memory");
	exit(EXIT_FAILURE);
}

void *cli_allocate(size_t count, size_t size)
{
	return or_exit(calloc(count, size));
}

void *cli_grow(void *things, size_t count, size_t size)
{
	return or_exit(reallocarray(things, count, size));
}

int cli_finish(enum ferry_code code, const struct ferry_status *why)
{
	if (code) {
		cli_say("%s", why->message);
		return EXIT_FAILURE;
	}
	if (fflush(stdout) || ferror(stdout)) {
		cli_say("cannot write to standard output: %s", strerror(errno));
		return EXIT_FAILURE;
	}
	return EXIT_SUCCESS;
}
