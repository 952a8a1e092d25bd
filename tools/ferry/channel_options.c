// SPDX-License-Identifier: MIT
/* A channel's options, and the node that they open. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "channel.h"
#include "cli.h"
#include "units.h"

#define DEFAULT_TIMEOUT_NS (60 * NS_PER_SECOND)
#define MIN_PEER_TIMEOUT_NS (15 * NS_PER_SECOND)
#define MAX_COPY_THREADS 64

enum {
	OPTION_TRANSPORT = 0x100,
	OPTION_TIMEOUT,
	OPTION_PATH,
	OPTION_THREADS,
	OPTION_SECRET_FILE,
	OPTION_SECRET,
	OPTION_TLS,
};

static const struct argp_option trust_options[] = {
	{ "secret-file", OPTION_SECRET_FILE, "FILE", 0,
	  "holds the secret that both ends share (by default it is in FERRY_SECRET)" },
	/* Or argp would take it as short for the above, and print the secret as a missing file. */
	{ "secret", OPTION_SECRET, NULL, OPTION_HIDDEN },
	{ "tls", OPTION_TLS, NULL, 0, "encrypt what crosses TCP; both ends need it, and a secret" },
	{ NULL },
};

static error_t parse_trust_option(int key, char *text, struct argp_state *state)
{
	struct channel_options *options = state->input;

	switch (key) {
	case OPTION_SECRET_FILE:
		options->secret_file = text;
		return 0;
	case OPTION_SECRET:
		argp_error(state, "a secret goes in FERRY_SECRET or --secret-file, never on the "
				  "command line, which other users can read");
		return 0;
	case OPTION_TLS:
		options->tls = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

const struct argp trust_argp = { trust_options, parse_trust_option };

static const struct argp_option option_list[] = {
	{ "transport", OPTION_TRANSPORT, "NAME", 0, "auto (the default), shm, tcp or verbs" },
	{ "timeout", OPTION_TIMEOUT, "TIME", 0,
	  "how long to wait for the other end to appear, and then for each tensor (60s)" },
	{ "path", OPTION_PATH, "NAME", 0, "fail rather than take another path, such as shm-map" },
	{ "copy-threads", OPTION_THREADS, "N", 0, "threads that share a large copy" },
	{ NULL },
};

static const char *transport_name(int value)
{
	return ferry_transport_name(value);
}

static const char *path_name(int value)
{
	return ferry_path_name(value);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct channel_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = options;
		options->timeout_ns = DEFAULT_TIMEOUT_NS;
		return 0;
	case OPTION_TRANSPORT:
		options->transport = cli_choice(state, "--transport", text, transport_name);
		return 0;
	case OPTION_TIMEOUT:
		options->timeout_ns = cli_duration_ns(state, "--timeout", text);
		return 0;
	case OPTION_PATH:
		options->path = cli_choice(state, "--path", text, path_name);
		return 0;
	case OPTION_THREADS:
		options->copy_threads = cli_count(state, "--copy-threads", text, MAX_COPY_THREADS);
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_child children[] = { { &trust_argp }, { NULL } };
const struct argp channel_argp = { option_list, parse_option, .children = children };

enum ferry_code channel_read_secret(const char *path, char secret[SECRET_SIZE],
				    struct ferry_status *why)
{
	const size_t size = SECRET_SIZE;
	FILE *file = fopen(path, "re");
	size_t length = file ? fread(secret, 1, size, file) : 0;
	enum ferry_code code = FERRY_OK;

	if (!file || ferror(file))
		code = fail_errno(why, "cannot read the secret from %s", path);
	if (file)
		fclose(file);
	if (code)
		return code;
	if (length == size)
		return fail(why, FERRY_INVALID_ARGUMENT, "%s is longer than a secret's %zu bytes",
			    path, size - 1);
	secret[length] = '\0';
	if (strlen(secret) != length)
		return fail(
			why, FERRY_INVALID_ARGUMENT,
			"the secret in %s holds a NUL byte, and must be text, such as UTF-8 and not UTF-16",
			path);
	/* The library, which drops the line ends, would not name the file. */
	if (strspn(secret, "\r\n") == length)
		return fail(why, FERRY_INVALID_ARGUMENT, "the secret in %s is empty", path);
	return FERRY_OK;
}

enum ferry_code channel_open(struct channel *channel, const struct channel_options *options,
			     struct ferry_status *why)
{
	bool reads = options->secret_file && !options->secret;
	char secret[SECRET_SIZE];
	const struct ferry_node_options node_options = {
		.size = sizeof(node_options),
		.name = options->name,
		.listen = options->listen,
		.secret = reads ? secret : options->secret,
		.transport = options->transport,
		.flags = options->tls ? FERRY_NODE_TLS : 0,
		.copy_threads = options->copy_threads,
		/* A peer that is only paused gets all the time that the user has allowed. */
		.peer_timeout_ns = MAX(options->timeout_ns, MIN_PEER_TIMEOUT_NS),
	};
	enum ferry_code code = FERRY_OK;

	*channel = (struct channel){
		.options = *options,
		.data_options = { .size = sizeof(channel->data_options), .path = options->path },
	};
	if (reads)
		code = channel_read_secret(options->secret_file, secret, why);
	if (!code)
		code = ferry_node_open(&node_options, &channel->node, why);
	explicit_bzero(secret, sizeof(secret));
	return code;
}

void channel_say_address(const struct channel *channel)
{
	const char *given = channel->options.listen, *bound = ferry_node_address(channel->node);
	bool on_loopback = !strncmp(bound, "127.", 4) || !strncmp(bound, "[::1]", 5);
	int length = strcspn(given, ":");

	cli_say("listening on %s", bound);
	if (on_loopback && isalpha((unsigned char)*given) &&
	    strncasecmp(given, "localhost", 9) != 0)
		cli_say("%.*s is loopback here; other hosts need a secret, and this host's own name or address",
			length, given);
}
