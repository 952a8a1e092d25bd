// SPDX-License-Identifier: MIT
/* ferry send: the header as it is, each tensor under its name, and then the receiver's verdict. */
#include "cli.h"
#include "commands.h"
#include "input_file.h"
#include "interrupt.h"
#include "pipeline.h"

struct send_options {
	struct pipeline_options pipeline;
	const char *input;
};

enum {
	OPTION_TO = 0x100
};

static const struct argp_option option_list[] = {
	{ "to", OPTION_TO, "HOST:PORT", 0, "where `ferry recv` listens" },
	{ NULL },
};

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct send_options *options = state->input;

	switch (key) {
	case ARGP_KEY_INIT:
		state->child_inputs[0] = &options->pipeline;
		return 0;
	case OPTION_TO:
		options->pipeline.channel.to = text;
		return 0;
	case ARGP_KEY_ARG:
		if (options->input)
			argp_error(state, "it sends one file at a time");
		options->input = text;
		return 0;
	case ARGP_KEY_END:
		if (!options->input || !options->pipeline.channel.to)
			argp_error(state, "%s is missing", options->input ? "--to" : "the file");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp send_argp = {
	option_list,
	parse_option,
	"FILE.safetensors --to HOST:PORT",
	"Send each tensor of a safetensors file to `ferry recv`, which may start later. It exits "
	"with 0 only once the whole file is on the receiver's disk.\v"
	"Examples:\n"
	"  ferry send model.safetensors --to 127.0.0.1:7400\n"
	"  ferry send model.safetensors --to gpu7:7400 --device cuda:0",
	pipeline_argp_children,
};

static enum ferry_code read_chunk(void *chunk, size_t bytes, uint64_t offset, void *file,
				  struct ferry_status *why)
{
	return input_file_read_data(file, chunk, bytes, offset, why);
}

static enum ferry_code send_contents(struct pipeline *pipeline, struct input_file *file,
				     struct ferry_status *why)
{
	struct channel *channel = &pipeline->channel;
	enum ferry_code code = channel_meet(channel, (struct channel_roles){ "send", "recv" }, why);

	if (!code)
		code = channel_put(channel, "header length", &file->header_bytes,
				   sizeof(file->header_bytes), why);
	if (!code)
		code = channel_put(channel, "header", file->header, file->header_bytes, why);
	if (!code)
		code = pipeline_run(pipeline, &file->contents, read_chunk, file, why);
	if (!code)
		code = input_file_check_unchanged(file, why);
	/* This lets the receiver put the file in place. */
	if (!code)
		code = channel_tell_success(channel, why);
	if (code)
		return code;
	code = channel_await_success(channel, why);
	return code ? fail_within(why, code, "all was sent, but not confirmed") : FERRY_OK;
}

static enum ferry_code send_file(const struct pipeline_options *options, struct input_file *file,
				 struct ferry_status *why)
{
	struct pipeline pipeline;
	enum ferry_code code = pipeline_open(&pipeline, options, SENDING, why);

	if (!code)
		code = send_contents(&pipeline, file, why);
	pipeline_close(&pipeline, code, why);
	return code;
}

int send_main(int argc, char **argv)
{
	struct send_options options = { 0 };
	struct input_file file;
	struct ferry_status why;
	enum ferry_code code;

	cli_parse(&send_argp, argc, argv, &options);
	code = input_file_open(&file, options.input, &why);
	if (!code)
		code = send_file(&options.pipeline, &file, &why);
	input_file_close(&file);
	return interrupt_exit(cli_finish(code, &why));
}
