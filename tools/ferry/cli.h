/* SPDX-License-Identifier: MIT */
/* What every subcommand shares: tables of commands, option values, and ending with a cause. */
#ifndef FERRY_TOOL_CLI_H
#define FERRY_TOOL_CLI_H

#include <argp.h>
#include <sys/param.h>

#include <ferry/status.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define EXIT_USAGE 2
/* Lasts until the end of the enclosing block. A line that is too long is cut. */
#define FORMAT(...) cli_format((char[FORMAT_SIZE]){ 0 }, __VA_ARGS__)
#define FORMAT_SIZE 1024

/* @run gets the words after its name, with the whole command ("ferry send") as argv[0]. */
struct command {
	const char *name;
	const char *summary;
	int (*run)(int argc, char **argv);
};

/* @commands ends with an empty entry. @noun is what --help calls one of them. @notes may be NULL. */
struct command_group {
	const char *summary;
	const char *noun;
	const struct command *commands;
	const char *examples;
	const char *notes;
};

/* Is shown the tables that --help is made from. A hook that returns lets the command go on. */
struct cli_reader {
	void (*group)(const char *name, const struct command_group *group, int argc, char **argv);
	void (*options)(const struct argp *argp, int argc, char **argv, void *input);
	void (*choices)(const char *(*name_of)(int value)); /* may be NULL */
};

void cli_set_reader(const struct cli_reader *new_reader);

/* Visits the options that --help shows, those of child parsers too. */
void cli_visit_options(const struct argp *argp,
		       void (*visit)(const struct argp_option *option, void *context),
		       void *context);

/* Runs the command that argv[1] names, and returns its exit status. */
int cli_dispatch(const struct command_group *group, int argc, char **argv);

/* Parses a command's options, before it does anything. Exits for --help, --version and bad usage. */
void cli_parse(const struct argp *argp, int argc, char **argv, void *input);

/* An option's value, for argp parsers. Each exits with a usage error that names @option. */
uint64_t cli_size(struct argp_state *state, const char *option, const char *text);
uint64_t cli_duration_ns(struct argp_state *state, const char *option, const char *text);
uint64_t cli_count(struct argp_state *state, const char *option, const char *text, uint64_t max);
/* The first value from 0 up whose name is @text. @name_of gives NULL past the last one. */
int cli_choice(struct argp_state *state, const char *option, const char *text,
	       const char *(*name_of)(int value));

/* Each describes a failure in @why and returns its code. fail_errno() adds errno's text. */
#define fail(why, code, ...) (describe_failure(why, code, __VA_ARGS__), (enum ferry_code)(code))
#define fail_errno(why, ...) (describe_errno(why, __VA_ARGS__), FERRY_UNKNOWN)
/* Puts context in front of a failure that is already described. */
#define fail_within(why, code, ...) (prefix_failure(why, __VA_ARGS__), (enum ferry_code)(code))

__attribute__((format(printf, 3, 4))) void describe_failure(struct ferry_status *why,
							    enum ferry_code code,
							    const char *format, ...);
__attribute__((format(printf, 2, 3))) void describe_errno(struct ferry_status *why,
							  const char *format, ...);
__attribute__((format(printf, 2, 3))) void prefix_failure(struct ferry_status *why,
							  const char *format, ...);

__attribute__((format(printf, 2, 3))) const char *cli_format(char out[FORMAT_SIZE],
							     const char *format, ...);

/* A message on standard error, after the command's name. Control characters are escaped. */
__attribute__((format(printf, 1, 2))) void cli_say(const char *format, ...);

/* As calloc() and reallocarray(), but they exit if there is no memory. */
void *cli_allocate(size_t count, size_t size);
void *cli_grow(void *things, size_t count, size_t size);

/* A command's exit status. Prints the cause if it failed, or if its output was lost. */
int cli_finish(enum ferry_code code, const struct ferry_status *why);

#endif
