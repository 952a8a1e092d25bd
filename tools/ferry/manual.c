// SPDX-License-Identifier: MIT
/*
 * ferry --write-manual DIRECTORY: a man page for each command, from the tables behind --help. A
 * command hands its table over only when it runs, so each is started in a child that ends there.
 */
#include <ctype.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <ferry/version.h>

#include "cli.h"
#include "commands.h"

/* The day of the release: the same sources give the same pages. */
#define DATE "2026-12-25"

static const char *directory;
/* Of the page being written. */
static const char *summary = "move tensors between processes, GPUs and hosts";
static const char *parent;

/* "ferry bench" has the page "ferry-bench". */
static const char *page_name(const char *command, char out[FORMAT_SIZE])
{
	snprintf(out, FORMAT_SIZE, "%s", command);
	for (char *space = out; (space = strchr(space, ' '));)
		*space = '-';
	return out;
}

#define PAGE_NAME(command) page_name(command, (char[FORMAT_SIZE]){ 0 })

/* One line of text, in which `words` are bold. */
static void write_line(const char *text, size_t length)
{
	bool bold = false;

	if (*text == '.')
		fputs("\\&", stdout);
	for (const char *at = text; at < text + length; at++) {
		if (*at == '`')
			fputs((bold = !bold) ? "\\fB" : "\\fR", stdout);
		else if (*at == '-')
			fputs("\\-", stdout);
		else if (*at == '\\')
			fputs("\\e", stdout);
		else if (*at == '\'')
			fputs("\\(aq", stdout);
		else
			putchar(*at);
	}
	putchar('\n');
}

static void write_string(const char *text)
{
	write_line(text, strlen(text));
}

static void write_capitals(const char *text, size_t length)
{
	for (size_t i = 0; i < length; i++)
		putchar(toupper((unsigned char)text[i]));
}

/* A line such as "Examples:" opens a section, and indented lines are kept as they are. */
static void write_prose(const char *text)
{
	bool verbatim = false, fresh = true, gap = false;

	for (size_t length; *text; text += length + (text[length] != '\0')) {
		bool indented = strncmp(text, "  ", 2) == 0;

		length = strcspn(text, "\n\v");
		if (verbatim && !indented)
			puts(".EE");
		if (length && text[length - 1] == ':' && !memchr(text, ' ', length)) {
			fputs(".SH ", stdout);
			write_capitals(text, length - 1);
			putchar('\n');
			fresh = true;
		} else if (length) {
			if (!fresh && (gap || indented != verbatim))
				puts(".PP");
			if (indented && !verbatim)
				puts(".EX");
			write_line(text + (indented ? 2 : 0), length - (indented ? 2 : 0));
			fresh = false;
		}
		verbatim = indented;
		gap = !length || text[length] == '\v';
	}
	if (verbatim)
		puts(".EE");
}

static void begin_page(const char *command, const char *usage)
{
	const char *page = PAGE_NAME(command), *path = FORMAT("%s/%s.1", directory, page);
	struct ferry_status why;

	if (!freopen(path, "w", stdout))
		exit(cli_finish(fail_errno(&why, "cannot write %s", path), &why));
	fputs(".TH ", stdout);
	write_capitals(page, strlen(page));
	printf(" 1 " DATE " \"Ferry %s\" \"User Commands\"\n.nh\n.ad l\n.SH NAME\n",
	       ferry_version());
	write_string(FORMAT("%s - %s", page, summary));
	puts(".SH SYNOPSIS");
	write_string(FORMAT("`%s` %s", command, usage));
	puts(".SH DESCRIPTION");
}

static void end_page(void)
{
	puts(".SH SEE ALSO");
	write_string(parent ? FORMAT("`%s`(1)", PAGE_NAME(parent)) : "`ferry`(7)");
	if (cli_finish(FERRY_OK, NULL))
		exit(EXIT_FAILURE);
}

static void write_option(const struct argp_option *option, void *context)
{
	bool has_letter = option->key > 0 && option->key < 0x80 && isalnum(option->key);

	puts(".TP");
	write_string(FORMAT("%s`--%s`%s%s", has_letter ? FORMAT("`-%c`, ", option->key) : "",
			    option->name, option->arg ? " " : "", option->arg ?: ""));
	write_string(option->doc ?: "");
}

static void write_command_page(const struct argp *argp, int argc, char **argv, void *input)
{
	const char *doc = argp->doc ?: "", *examples = strstr(doc, "Examples:\n");
	char *description = strndupa(doc, examples ? (size_t)(examples - doc) : strlen(doc));

	begin_page(argv[0],
		   FORMAT("[OPTION...]%s%s", argp->args_doc ? " " : "", argp->args_doc ?: ""));
	write_prose(description);
	puts(".SH OPTIONS");
	cli_visit_options(argp, write_option, NULL);
	write_option(&(struct argp_option){ "help", .doc = "print the help" }, NULL);
	write_option(&(struct argp_option){ "version", 'V', .doc = "print the version" }, NULL);
	write_prose(examples ?: "");
	end_page();
	exit(EXIT_SUCCESS);
}

static bool write_pages_under(const struct command_group *group, const struct command *command)
{
	pid_t child = fork();
	int status;

	if (!child) {
		summary = command->summary;
		exit(cli_dispatch(group, 2, (char *[]){ "", (char *)command->name, NULL }));
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

static void write_group_pages(const char *name, const struct command_group *group, int argc,
			      char **argv)
{
	if (argc > 1)
		return;
	begin_page(name, FORMAT("%s [OPTION...]", group->noun));
	write_prose(group->summary);
	for (const struct command *command = group->commands; command->name; command++) {
		puts(".TP");
		write_string(FORMAT("`%s`", command->name));
		write_string(FORMAT("%s; see `%s-%s`(1)", command->summary, PAGE_NAME(name),
				    command->name));
	}
	if (group->notes) {
		puts(".PP");
		write_prose(group->notes);
	}
	puts(".SH EXAMPLES");
	write_prose(group->examples);
	end_page();

	parent = strdupa(name);
	for (const struct command *command = group->commands; command->name; command++)
		if (!write_pages_under(group, command))
			exit(EXIT_FAILURE);
	exit(EXIT_SUCCESS);
}

int manual_main(const struct command_group *ferry, int argc, char **argv)
{
	static const struct cli_reader reader = { write_group_pages, write_command_page };

	if (argc != 2) {
		cli_say("--write-manual takes a directory");
		return EXIT_USAGE;
	}
	directory = argv[1];
	signal(SIGCHLD, SIG_DFL);
	cli_set_reader(&reader);
	return cli_dispatch(ferry, 1, argv);
}
