// SPDX-License-Identifier: MIT
/* The options that `ferry send` and `ferry recv` share. */
#include <string.h>

#include "cli.h"
#include "pipeline.h"
#include "text.h"
#include "units.h"

#define DEFAULT_BUFFER_BYTES GIB
#define MIN_BUFFER_BYTES (4 * KIB)

enum {
	OPTION_DEVICE = 0x100,
	OPTION_BUFFER,
	OPTION_JSON
};

static const struct argp_option option_list[] = {
	{ "device", OPTION_DEVICE, "DEVICE", 0,
	  "whose memory the tensors pass through: cpu (the default) or cuda:N" },
	{ "buffer", OPTION_BUFFER, "SIZE", 0,
	  "the most memory for tensors in flight (1G); a larger tensor goes in pieces" },
	{ "json", OPTION_JSON, NULL, 0, "print the result as a JSON object" },
	{ NULL },
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct pipeline_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->channel;
		options->buffer_bytes = DEFAULT_BUFFER_BYTES;
		return 0;
	case OPTION_DEVICE:
		if (!parse_device(text, &options->device))
			argp_error(state, "--device takes cpu or cuda:N, not %s",
				   QUOTED(text, strlen(text)));
		return 0;
	case OPTION_BUFFER:
		options->buffer_bytes = cli_size(state, "--buffer", text);
		if (options->buffer_bytes < MIN_BUFFER_BYTES)
			argp_error(state, "--buffer takes at least %s",
				   format_size(MIN_BUFFER_BYTES).text);
		return 0;
	case OPTION_JSON:
		options->json = true;
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_child children[] = { { &channel_argp }, { NULL } };
static const struct argp pipeline_argp = { option_list, parse_option, .children = children };

const struct argp_child pipeline_argp_children[] = { { &pipeline_argp }, { NULL } };
