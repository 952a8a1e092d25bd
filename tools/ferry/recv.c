// SPDX-License-Identifier: MIT
/* ferry recv: writes what `ferry send` sends, and names the file once it is whole and on disk. */
#include <endian.h>
#include <inttypes.h>
#include <stdlib.h>

#include "cli.h"
#include "commands.h"
#include "interrupt.h"
#include "output_file.h"
#include "pipeline.h"

struct recv_options {
	struct pipeline_options pipeline;
	const char *output;
};

enum {
	OPTION_LISTEN = 0x100
};

static const struct argp_option option_list[] = {
	{ "listen", OPTION_LISTEN, "HOST:PORT", 0,
	  "where to wait for `ferry send`; beyond loopback it needs a secret" },
	{ "output", 'o', "FILE", 0, "the file to write" },
	{ NULL },
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct recv_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->pipeline;
		return 0;
	case OPTION_LISTEN:
		options->pipeline.channel.listen = text;
		return 0;
	case 'o':
		options->output = text;
		return 0;
	case ARGP_KEY_END:
		if (!options->output || !options->pipeline.channel.listen)
			argp_error(state, "%s is missing", options->output ? "--listen" : "-o");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp recv_argp = {
	option_list,
	parse_option,
	"--listen HOST:PORT -o FILE.safetensors",
	"Receive one safetensors file from `ferry send`. After a failure there is no partial file, "
	"and an earlier one is as it was.\v"
	"Examples:\n"
	"  ferry recv --listen 127.0.0.1:7400 -o copy.safetensors\n"
	"  ferry recv --listen 0.0.0.0:7400 -o copy.safetensors --secret-file key",
	pipeline_argp_children,
};

/* The pipeline hands over the chunks in the file's order. */
static enum ferry_code write_chunk(void *chunk, size_t bytes, uint64_t offset, void *file,
				   struct ferry_status *why)
{
	return output_file_append(file, chunk, bytes, why);
}

static enum ferry_code store_header(const char *header, uint64_t length, struct output_file *file,
				    struct safetensors *contents, struct ferry_status *why)
{
	enum ferry_code code = safetensors_parse(header, length, contents, why);
	const uint64_t prefix = htole64(length);

	if (code)
		return fail_within(why, code, "the header that was sent is not valid");
	code = output_file_reserve(file, sizeof(prefix) + length + contents->data_bytes, why);
	if (!code)
		code = output_file_append(file, &prefix, sizeof(prefix), why);
	return code ?: output_file_append(file, header, length, why);
}

static enum ferry_code receive_header(struct channel *channel, struct output_file *file,
				      struct safetensors *contents, struct ferry_status *why)
{
	enum ferry_code code;
	uint64_t length;
	char *header;

	code = channel_get(channel, "header length", &length, sizeof(length), why);
	if (code)
		return code;
	if (length > SAFETENSORS_MAX_HEADER_BYTES)
		return fail(why, FERRY_OUT_OF_RANGE,
			    "a header of %" PRIu64 " bytes is on offer, and the limit is %d",
			    length, SAFETENSORS_MAX_HEADER_BYTES);
	header = malloc(length + 1);
	if (!header)
		return fail_errno(why, "cannot hold a header of %" PRIu64 " bytes", length);
	code = channel_get(channel, "header", header, length, why);
	if (!code)
		code = store_header(header, length, file, contents, why);
	free(header);
	return code;
}

static enum ferry_code receive_contents(struct pipeline *pipeline, struct output_file *file,
					struct safetensors *contents, struct ferry_status *why)
{
	struct channel *channel = &pipeline->channel;
	enum ferry_code code;

	channel_say_address(channel);
	code = channel_meet(channel, (struct channel_roles){ "recv", "send" }, why);
	if (!code)
		code = receive_header(channel, file, contents, why);
	if (!code)
		code = pipeline_run(pipeline, contents, write_chunk, file, why);
	if (!code)
		code = output_file_sync(file, why);
	/* The sender vouches that its file did not change meanwhile. */
	if (!code)
		code = channel_await_success(channel, why);
	if (!code)
		code = output_file_commit(file, why);
	if (code)
		return code;
	/* The file is in place, so this end has succeeded whether or not the sender hears it. */
	if (channel_tell_success(channel, why)) {
		tally_clear_progress(&pipeline->tally);
		cli_say("%s is complete, but the sender was not told: %s", file->path,
			why->message);
	}
	return FERRY_OK;
}

static enum ferry_code receive_file(const struct pipeline_options *options,
				    struct output_file *file, struct ferry_status *why)
{
	struct safetensors contents = { 0 };
	struct pipeline pipeline;
	enum ferry_code code = pipeline_open(&pipeline, options, RECEIVING, why);

	if (!code)
		code = receive_contents(&pipeline, file, &contents, why);
	pipeline_close(&pipeline, code, why);
	safetensors_release(&contents);
	return code;
}

int recv_main(int argc, char **argv)
{
	struct recv_options options = { 0 };
	struct output_file file;
	struct ferry_status why;
	enum ferry_code code;

	cli_parse(&recv_argp, argc, argv, &options);
	code = output_file_open(&file, options.output, &why);
	if (!code)
		code = receive_file(&options.pipeline, &file, &why);
	output_file_close(&file);
	return interrupt_exit(cli_finish(code, &why));
}
